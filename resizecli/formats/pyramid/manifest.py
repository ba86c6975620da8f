"""The JSON that every stored pyramid carries: a version, the scheme, and all that was known of the source."""

from dataclasses import replace
from typing import Any, Literal, NamedTuple

from resizecli.errors import FormatError, RequestError
from resizecli.formats.catalog import FORMATS
from resizecli.formats.common.documents import FieldError, typed, wrong
from resizecli.formats.files import layout_of
from resizecli.formats.fit import adapt
from resizecli.formats.options import WriteOptions
from resizecli.formats.pyramid.source import described, header_of
from resizecli.image.header import Header, Picture
from resizecli.ops.pyramid.request import PyramidRequest
from resizecli.ops.pyramid.scheme import Scheme, scheme_for

NAME, VERSION = "resizecli-pyramid", 2
# A manifest as a format, for the colour options and the metadata policy: it can hold whatever a source says.
_AS_FORMAT = FORMATS["tiff"]._replace(carries=(*FORMATS["tiff"].carries, "cicp", "calibration", "labels"))


class _Manifest(NamedTuple):
    kind: Literal["laplacian", "gaussian"]
    like: Literal["opencv", "acl"]
    levels: int
    volume: bool
    fill: float | None
    source: Any
    halves: tuple[str, ...] | None = None  # Without it, as in version 1, each level halves every axis.


def no_pyramid(why: str) -> FormatError:
    return FormatError(
        f"this is no pyramid: {why}", "give the .tif, the .npz or the .json manifest that `resizecli pyramid` wrote"
    )


def fit_header(header: Header, options: WriteOptions, warnings: list[str]) -> Header:
    """A source's header after the colour options and the metadata policy."""
    adapted, _ = adapt.plan(_AS_FORMAT, header._replace(animation=None), options, warnings)
    return adapted._replace(animation=header.animation)


def fit_picture(picture: Picture, options: WriteOptions) -> Picture:
    """The pixels that go with `fit_header`."""
    return adapt.apply(_AS_FORMAT, picture, options, [])


def describe(scheme: Scheme, source: Header) -> dict[str, Any]:
    return {
        "format": NAME,
        "version": VERSION,
        "kind": scheme.kind,
        "like": scheme.like,
        "levels": scheme.levels,
        "volume": len(scheme.axes) == 3,
        "halves": [_letters(scheme, scheme.halved(level)) for level in range(scheme.levels - 1)],
        "fill": scheme.fill,
        "source": described(source),
    }


def _letters(scheme: Scheme, axes: tuple[int, ...]) -> str:
    return "".join(letter for letter, axis in zip("xyz", scheme.axes, strict=False) if axis in axes)


def interpret(manifest: Any) -> tuple[Scheme, Header]:
    """Raises FieldError for a field that is wrong."""
    if not isinstance(manifest, dict) or manifest.get("format") != NAME:
        raise no_pyramid("it has no pyramid manifest")
    if (version := typed(manifest.get("version"), int, "version")) > VERSION:
        raise FormatError(
            f"the pyramid's format version is {version}, and this release reads up to {VERSION}", "upgrade resizecli"
        )
    stated = typed(manifest, _Manifest)
    source = header_of(stated.source)
    try:
        request = PyramidRequest(stated.kind, stated.levels, stated.like, stated.volume, fill=stated.fill)
        scheme = scheme_for(request, layout_of(source))
    except RequestError as error:
        raise FieldError(error.message) from error
    if stated.halves is None or not stated.volume:
        return replace(scheme, halvings=None), source
    halvings = tuple(tuple(axis for axis in scheme.axes if _letters(scheme, (axis,)) in each) for each in stated.halves)
    if len(halvings) != scheme.levels - 1 or not all(halvings):
        raise wrong("halves", list(stated.halves), f'a list of {scheme.levels - 1} such as "xy" or "xyz"')
    return replace(scheme, halvings=halvings), source
