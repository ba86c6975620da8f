"""Which pages of a TIFF belong together, and along which axes."""

import itertools
from dataclasses import dataclass
from typing import Any
from xml.etree.ElementTree import ParseError

from resizecli.formats.tiff import ome
from resizecli.formats.tiff.damage import damaged
from resizecli.formats.tiff.planes import Planes
from resizecli.formats.tiff.survey import LEVELS
from resizecli.image.lazy import Shape

_PREVIEW_OR_MASK, _DOCUMENT_PAGE = 0b101, 0b010
_PAGE_NUMBER = 297
_PAGE_TRAITS = (274, 282, 283, 292, 34675)  # Orientation, resolution, fax options and profile.
_DIALECTS = (
    "shaped", "lsm", "ome", "imagej", "fluoview", "stk", "sis", "svs", "scn", "qpi", "bif", "philips", "nih",
    "scanimage",
)  # fmt: skip
_SLIDE_EXTRAS = {"Thumbnail": LEVELS, "Label": "a slide's label", "Macro": "an overview", "Overview": "an overview"}


@dataclass(frozen=True)
class Series:
    planes: Planes
    kind: str  # tifffile's name for the dialect, or "plain".
    lead: Shape = ()  # The axes before Y: over the pages, then over the depth of each.
    letters: str = ""
    samples_lead: bool = False  # Separate samples are the last of `lead`, not channels of a pixel.
    stated_axes: str | None = None  # Where the file's own axes put Y and X elsewhere than its pages do.


def find_series(tiff: Any, stream: Any, notes: list[str], extras: list[str]) -> list[Series]:
    size, count = tiff.filehandle.size, len(tiff.pages)
    if not count or tiff.pages.next_page_offset + tiff.tiff.offsetsize > size:
        raise damaged("its list of pages is incomplete")
    if not _has_own_series(tiff, notes):
        return _plain(tiff, stream, size)
    every = tiff.series
    kept = [series for series in every if not _is_extra(series)] or every
    if any(series.is_pyramidal for series in kept):
        extras.append(LEVELS)
    extras += [_SLIDE_EXTRAS[series.name] for series in every if series not in kept and series.name in _SLIDE_EXTRAS]
    return [_described(series, stream, size) for series in kept]


def _has_own_series(tiff: Any, notes: list[str]) -> bool:
    """Whether the file's dialect says how its pages fit together."""
    try:
        if tiff.is_ome and ome.spans_files(tiff.ome_metadata):
            notes.append("this is one file of an OME data set, and only its own pages were read")
            return False
        if tiff.is_ome:
            ome.refuse_absurd(tiff.ome_metadata, len(tiff.pages))
    except ParseError:
        return False  # The reader notes it, when it looks for the spacing.
    if not any(getattr(tiff, f"is_{name}") for name in _DIALECTS) or _was_copied_to_levels(tiff, notes):
        return False
    if tiff.series[0].kind in ("generic", "uniform"):
        return False
    # A tool may have appended pages and left the description as it was.
    stated = sum(level.size // level.keyframe.size for series in tiff.series for level in series.levels)
    return tiff.series[0].kind not in ("shaped", "imagej") or len(tiff.pages) <= stated


def _was_copied_to_levels(tiff: Any, notes: list[str]) -> bool:
    """Whether a tool such as libvips added lower resolutions, and kept a description that knows nothing of them."""
    if not (tiff.is_shaped or tiff.is_imagej or tiff.is_ome) or len(tiff.pages) < 2:
        return False
    first, last = tiff.pages.first, tiff.pages.get(len(tiff.pages) - 1)
    if not last.subfiletype & _PREVIEW_OR_MASK or last.shape == first.shape:
        return False
    if tiff.is_shaped and last.is_shaped and last.description != first.description:
        return False  # Each level describes itself.
    if not tiff.pages.get(1).subfiletype & _PREVIEW_OR_MASK:
        notes.append("its description does not fit its pages, so their axes are a guess; --axes names them")
    return True


def _is_extra(series: Any) -> bool:
    """Whether a series is an instrument's preview, or its photograph of a slide's label."""
    own = series.kind in ("shaped", "ome")
    return not own and bool(series.name in _SLIDE_EXTRAS or series.keyframe.subfiletype & _PREVIEW_OR_MASK)


def _described(series: Any, stream: Any, size: int) -> Series:
    key, shape, axes = series.keyframe, series.shape, series.axes
    count, offset = series.size // max(key.size, 1), series.dataoffset
    if series.kind in ("shaped", "imagej") and offset is not None:
        planes = Planes(stream, size, [key], count, offset)
    else:
        planes = Planes(stream, size, list(series), count, offset)
    _, separate, depth, height, width, interleaved = planes.shape
    # What is left of the series' shape without the page's.
    lead, letters, stated = list(shape), list(axes), None
    plane = [height, width, interleaved] if interleaved > 1 else [height, width]
    for _ in shape[2:]:  # tifffile leaves the last axes out of its pages while they are 1 long.
        if lead[-1] == 1 and (lead[-len(plane) :] != plane or letters[-1] in "SC"):
            length, letter = lead.pop(), letters.pop()
            if letter in "YXZT":
                lead, letters = [length, *lead], [letter, *letters]
    if lead[-len(plane) :] != plane or (separate > 1 and separate not in lead[: -len(plane)]):
        return _stacked(planes, series.kind)
    if {*"YX"} <= {*letters} and len({*letters}) == len(letters) and letters[-len(plane) :][:2] != ["Y", "X"]:
        # Only a C that the file itself puts last means interleaved channels.
        planar_channels = letters[-1] == "C" and axes[-1] != "C" and interleaved == 1
        stated = "".join(letters) + ("S" if planar_channels else "")
    elif interleaved > 1 and letters[-1] not in "SCQ":
        return _stacked(planes, series.kind)
    del lead[-len(plane) :], letters[-len(plane) :]
    samples_lead = False
    if separate > 1:
        if depth > 1:
            return _stacked(planes, series.kind)
        samples_lead = letters[-1] not in "SQ" or stated is not None
        if not samples_lead:
            del lead[-1], letters[-1]
    return Series(planes, series.kind, tuple(lead), _named(letters, stated), samples_lead, stated)


def _named(letters: list[str], stated: str | None) -> str:
    """Give each axis a letter of its own. One axis that the file leaves unnamed is depth, as in a bare array."""
    unnamed = [number for number, letter in enumerate(letters) if letter in "QIYXS" or letter in letters[:number]]
    may_be_depth = len(unnamed) == 1 and not stated
    spare = (letter for letter in ("Z" if may_be_depth else "") + "IJKLMNOUVWABDFG" if letter not in letters)
    return "".join(next(spare) if number in unnamed else letter for number, letter in enumerate(letters))


def _stacked(planes: Planes, kind: str) -> Series:
    """Stack pages that say nothing of their axes. Gray ones are slices, unless they are marked as a document's."""
    key = planes.key
    document = key.subfiletype & _DOCUMENT_PAGE or _PAGE_NUMBER in key.tags
    slices = key.samplesperpixel == 1 and key.photometric == 1 and key.bitspersample >= 8 and not document
    lead = {"Z" if slices and key.imagedepth == 1 else "I": planes.shape[0]}
    lead.setdefault("Z", key.imagedepth)
    lead = {letter: length for letter, length in lead.items() if length > 1}
    return Series(planes, kind, tuple(lead.values()), "".join(lead))


def _plain(tiff: Any, stream: Any, size: int) -> list[Series]:
    tiff.pages.useframes = False
    every = [tiff.pages.get(index) for index in range(len(tiff.pages))]
    pages = [page for page in every if not page.subfiletype & _PREVIEW_OR_MASK] or every

    def likeness(page: Any) -> tuple:
        palette = None if page.colormap is None else page.colormap.tobytes()
        return page.hash, palette, *(page.tags.valueof(code) for code in _PAGE_TRAITS)

    runs = (list(run) for _, run in itertools.groupby(pages, likeness))
    return [_stacked(Planes(stream, size, run, len(run)), "plain") for run in runs]
