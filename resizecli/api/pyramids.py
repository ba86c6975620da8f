"""Pyramids, blending and fusion, on arrays.

Arrays are HW or HWC. With `volume=True` they are DHW or DHWC; without it, DHWC is a stack of separate planes.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import pairwise
from typing import Any, overload

import numpy as np
from numpy.typing import DTypeLike

from resizecli.api import keywords
from resizecli.api.arrays import Array, as_array, backend_for, deliver, python_notation, with_channels
from resizecli.api.exchange import gives_same_kind
from resizecli.errors import RequestError
from resizecli.image.lazy import Stored
from resizecli.image.samples import checked_nodata, white_of
from resizecli.ops.layout import Layout
from resizecli.ops.pyramid import blend as blending
from resizecli.ops.pyramid import fusion
from resizecli.ops.pyramid.request import PyramidRequest
from resizecli.ops.pyramid.routines import Parts, decompose, gaussian_levels, rebuild
from resizecli.ops.pyramid.scheme import Scheme, scheme_for
from resizecli.ops.routine import Input, Routine, run_together


@dataclass(eq=False)
class Pyramid:
    """A Laplacian pyramid. Its arrays may be changed or replaced before `reconstruct`, as long as shapes are kept."""

    bands: list[Array]  # Finest first; signed, and twice as wide as integer pixels.
    low: Array
    dtype: DTypeLike  # Of the picture.
    volume: bool = False
    like: str = "opencv"
    # What Arm's bands lack to rebuild the picture. Without these, `reconstruct` gives Arm's own lossy result.
    corrections: list[Array] = field(default_factory=list)


@gives_same_kind
def laplacian_pyramid(
    pixels: Any,
    levels: int | None = None,
    *,
    like: str = "opencv",
    volume: bool = False,
    alpha: bool = False,
    border: str | None = None,
    fill: int | None = None,
    device: str | None = None,
    threads: int | None = None,
) -> Any:
    """The `Pyramid` of a picture, from which `reconstruct` gets it back; for a list of pictures, a list.

    `levels` counts resolutions, the full one included; by default the shorter side stays at least 16. Bands equal
    those of OpenCV's pyrDown and pyrUp, or with `like="acl"` those of Arm's CLLaplacianPyramid, which alone takes
    `border` and `fill`. With `alpha`, the last channel is straight alpha, and coarse levels are filtered premultiplied.
    """
    with python_notation():
        request = PyramidRequest("laplacian", levels, like, volume, border, fill)
        pyramids = []
        for scheme, parts in _decompose(request, pixels, alpha, device, threads):
            bands = [parts[part.name] for part in scheme.parts if part.role == "band"]
            corrections = [parts[part.name] for part in scheme.parts if part.role == "correction"]
            pyramids.append(Pyramid(bands, parts["low"], scheme.dtype, volume, like, corrections))
    return pyramids if isinstance(pixels, list) else pyramids[0]


@gives_same_kind
def gaussian_pyramid(
    pixels: Any,
    levels: int | None = None,
    *,
    like: str = "opencv",
    volume: bool = False,
    alpha: bool = False,
    border: str | None = None,
    fill: int | None = None,
    nodata: float | None = None,
    labels: bool = False,
    device: str | None = None,
    threads: int | None = None,
) -> list[Any]:
    """A picture and its halvings, finest first; for a list of pictures, a list of those. See `laplacian_pyramid`.

    With `labels`, each pixel of a level is the commonest id of its block in the level before.
    """
    with python_notation():
        request = PyramidRequest("gaussian", levels, like, volume, border, fill)
        made = _decompose(request, pixels, alpha, device, threads, nodata=nodata, labels=labels)
        pyramids = [list(parts.values()) for _, parts in made]
    return pyramids if isinstance(pixels, list) else pyramids[0]


@overload
def reconstruct(
    pyramid: Pyramid, gains: Sequence[float] = (), *, device: str | None = None, threads: int | None = None
) -> Array: ...
@overload
def reconstruct(
    pyramid: list[Pyramid], gains: Sequence[float] = (), *, device: str | None = None, threads: int | None = None
) -> list[Array]: ...
@gives_same_kind
def reconstruct(
    pyramid: Pyramid | list[Pyramid],
    gains: Sequence[float] = (),
    *,
    device: str | None = None,
    threads: int | None = None,
) -> Any:
    """The picture of a pyramid, saturated to its type. `gains` scale the bands, finest first; the rest keep 1."""
    pyramids = pyramid if isinstance(pyramid, list) else [pyramid]
    with python_notation():
        checked = [_parts_of(each) for each in pyramids]
        lows = [as_array(each.low) for each in pyramids]
        backend = backend_for([array for _, parts in checked for array in parts.values()], device, threads)
        routines = [
            rebuild(scheme, dict(zip(parts, backend.upload([*parts.values()]), strict=True)), [*map(float, gains)])
            for scheme, parts in checked
        ]
        pictures = deliver(backend, run_together(backend, routines), lows)
    pictures = [_shaped_like(picture, low) for picture, low in zip(pictures, lows, strict=True)]
    return pictures if isinstance(pyramid, list) else pictures[0]


@gives_same_kind
def blend(
    a: Any,
    b: Any,
    mask: Any,
    levels: int | None = None,
    *,
    volume: bool = False,
    alpha: bool = False,
    device: str | None = None,
    threads: int | None = None,
) -> Array:
    """`a` where the mask is white and `b` where it is black, each band mixed over a distance that suits its scale.

    White is True, 1.0, or an integer type's greatest value. The mask has one channel, or as many as the pictures,
    and is resized to fit them.
    """
    with python_notation():
        a, b, mask = as_array(a), as_array(b), as_array(mask)
        first, second = _with_channels(a, volume), _with_channels(b, volume)
        scheme = scheme_for(PyramidRequest(levels=levels, volume=volume), _layout(first, alpha))
        _check_alike({"A": first, "B": second})
        shares = mask if mask.ndim >= first.ndim else mask[..., None]
        backend = backend_for([a, b, mask], device, threads)
        blending.check_mask(first.shape, shares.shape)
        arrays = backend.upload([first, second, shares.view(np.uint8) if shares.dtype == bool else shares])
        routine = blending.blend(scheme, arrays[0], arrays[1], arrays[2], white_of(mask.dtype))
        (mixed,) = deliver(backend, run_together(backend, [routine]), [a])
    return _shaped_like(mixed, a)


@gives_same_kind
def fuse(
    pictures: Iterable[Any],
    by: str = "exposure",
    *,
    alpha: bool = False,
    device: str | None = None,
    threads: int | None = None,
) -> Array:
    """One picture from several aligned ones of one size and type, or from the planes of a stack.

    `by="exposure"` takes what is best exposed, as OpenCV's MergeMertens(1, 1, 1) does; floats run from 0 to 1.
    `by="focus"` takes what is sharpest. With `alpha`, the last channel is straight alpha, and weighs each pixel.
    """
    with python_notation():
        sources = [as_array(each) for each in pictures]
        if not sources:
            raise RequestError("there are no pictures to fuse", "pass a list of arrays")
        arrays = [_with_channels(source, volume=False) for source in sources]
        _check_alike({f"picture {number}": array for number, array in enumerate(arrays)})
        scheme = fusion.fusion_scheme(by, _layout(arrays[0], alpha))
        backend = backend_for(sources, device, threads)

        def load(array: Array) -> Routine[Array]:
            return (yield Input(lambda: Stored(array.__getitem__, array.shape, scheme.dtype)))

        routine = fusion.fuse(by, scheme, [partial(load, array) for array in arrays])
        (fused,) = deliver(backend, run_together(backend, [routine]), sources[:1])
    return _shaped_like(fused, sources[0])


def _check_alike(pictures: Mapping[str, Array]) -> None:
    blending.check_equal("size", {name: Scheme.spell(array.shape) for name, array in pictures.items()})
    blending.check_equal("type", {name: array.dtype.name for name, array in pictures.items()})


def _decompose(
    request: PyramidRequest, pixels: Any, alpha: bool, device: str | None, threads: int | None,
    nodata: Any = None, labels: bool = False,
) -> list[tuple[Scheme, Parts]]:  # fmt: skip
    sources = [as_array(each) for each in (pixels if isinstance(pixels, list) else [pixels])]
    pictures = [_with_channels(source, request.volume) for source in sources]
    layouts = [_layout(picture, alpha, keywords.nodata(nodata))._replace(labels=labels) for picture in pictures]
    schemes = [scheme_for(request, layout) for layout in layouts]
    backend = backend_for(sources, device, threads)
    pyramids = run_together(
        backend, list(map(gaussian_levels if labels else decompose, schemes, backend.upload(pictures)))
    )
    origins = [source for source, parts in zip(sources, pyramids, strict=True) for _ in parts]
    arrays = iter(deliver(backend, [array for parts in pyramids for array in parts.values()], origins))
    return [
        (scheme, {name: _shaped_like(next(arrays), source) for name in parts})
        for scheme, parts, source in zip(schemes, pyramids, sources, strict=True)
    ]


def _parts_of(pyramid: Pyramid) -> tuple[Scheme, Parts]:
    if not isinstance(pyramid, Pyramid):
        raise RequestError(f"a {type(pyramid).__name__} is no Pyramid", "pass what laplacian_pyramid returned")
    named = {f"band{level}": band for level, band in enumerate(pyramid.bands)} | {"low": pyramid.low}
    named |= {f"correction{level}": correction for level, correction in enumerate(pyramid.corrections)}
    parts = {name: _with_channels(as_array(array), pyramid.volume) for name, array in named.items()}
    request = PyramidRequest("laplacian", len(pyramid.bands) + (pyramid.like != "acl"), pyramid.like, pyramid.volume)
    finest = next(iter(parts.values()))
    scheme = scheme_for(request, Layout(finest.shape, np.dtype(pyramid.dtype), -4 if pyramid.volume else None))
    if pyramid.volume:  # Each axis may have stopped on its own.
        steps = list(pairwise(array.shape for array in parts.values()))
        halvings = tuple(tuple(axis for axis in scheme.axes if fine[axis] != coarse[axis]) for fine, coarse in steps)
        scheme = replace(scheme, halvings=tuple(axes or scheme.axes for axes in halvings))
    expected = [part for part in scheme.parts if part.role != "correction" or pyramid.corrections]
    if len(expected) != len(parts):
        raise RequestError(
            f"{len(pyramid.corrections)} corrections do not go with these {len(pyramid.bands)} bands",
            "keep those that laplacian_pyramid gave, or none",
        )
    for part in expected:
        scheme.check(part, parts[part.name].shape, parts[part.name].dtype)
    return scheme, parts


def _with_channels(array: Array, volume: bool) -> Array:
    if volume and array.ndim < 3:
        raise RequestError(f"an array of shape {array.shape} has no depth to halve", "leave --volume out")
    return with_channels(array, 3 if volume or array.ndim > 3 else 2)


def _layout(picture: Array, alpha: bool, nodata: float | None = None) -> Layout:
    if alpha and picture.shape[-1] < 2:
        raise RequestError("a picture of one channel has no alpha", "leave --alpha out")
    nodata = None if nodata is None else checked_nodata(nodata, picture.dtype)
    return Layout(
        picture.shape, picture.dtype.newbyteorder("="), -4 if picture.ndim == 4 else None, alpha, nodata=nodata
    )


def _shaped_like(array: Array, source: Array) -> Array:
    return array if array.ndim == source.ndim else array[..., 0]
