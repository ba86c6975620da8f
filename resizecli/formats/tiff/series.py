"""Which pages of a TIFF belong together, and along which axes."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any
from xml.etree.ElementTree import ParseError

from resizecli.formats.tiff import ome
from resizecli.formats.tiff.damage import complaints, damaged
from resizecli.formats.tiff.planes import Planes
from resizecli.formats.tiff.survey import LEVELS
from resizecli.image.lazy import Shape

_PREVIEW, _DOCUMENT_PAGE, _MASK = 1, 2, 4  # Bits of a page's kind.
_PREVIEW_OR_MASK = _PREVIEW | _MASK
_PAGE_NUMBER = 297
_PAGE_TRAITS = (274, 282, 283, 292, 34675)  # Orientation, resolution, fax options and profile.
_DIALECTS = (
    "shaped", "lsm", "ome", "imagej", "fluoview", "stk", "sis", "svs", "scn", "qpi", "bif", "philips", "nih",
    "scanimage", "ndpi",
)  # fmt: skip
_UNREAD_DIALECTS = ("micromanager", "avs", "eer", "mdgel", "indica", "metaseries")
_SLIDE_EXTRAS = {"Thumbnail": LEVELS, "Label": "a slide's label"} | dict.fromkeys(
    ("Macro", "Overview", "Map"), "an overview"
)
_GUESSED = "its description does not fit its pages, so their axes are a guess; --axes names them"


@dataclass(frozen=True)
class Series:
    planes: Planes
    kind: str  # tifffile's name for the dialect, or "plain".
    lead: Shape = ()  # The axes before Y: over the pages, then over the depth of each.
    letters: str = ""
    samples_lead: bool = False  # Separate samples are the last of `lead`, not channels of a pixel.
    stated_axes: str | None = None  # Where the file's own axes put Y and X elsewhere than its pages do.
    mask: Planes | None = None  # Zero where a pixel is invalid.
    levels: Sequence[Sequence[Any]] = ()  # The pages of each lower resolution, as yet unchecked.


def find_series(tiff: Any, stream: Any, name: str, notes: list[str], extras: list[str]) -> list[Series]:
    size, count = tiff.filehandle.size, len(tiff.pages)
    if not count or tiff.pages.next_page_offset + tiff.tiff.offsetsize > size:
        raise damaged("its list of pages is incomplete")
    if not _has_own_series(tiff, name, notes):
        return _plain(tiff, stream, size)
    every = tiff.series
    kept = [series for series in every if not _is_extra(series)] or every
    if any(series.is_pyramidal for series in kept):
        extras.append(LEVELS)
    extras += [_SLIDE_EXTRAS[series.name] for series in every if series not in kept and series.name in _SLIDE_EXTRAS]
    found = [replace(_described(series, stream, size), levels=series.levels[1:]) for series in kept]
    return [replace(one, levels=one.levels or _sub_pages(one.planes.pages)) for one in found]


def _has_own_series(tiff: Any, name: str, notes: list[str]) -> bool:
    """Whether the file's dialect says how its pages fit together."""
    try:
        if tiff.is_ome:
            xml = tiff.ome_metadata
            tiff._omexml = ome.own_part(xml, name)
            if ome.spans_files(xml):
                guess = "; their axes are a guess, and --axes names them" * (not tiff._omexml and len(tiff.pages) > 1)
                notes.append(f"this is one file of an OME data set, and only its own pages were read{guess}")
            if not tiff._omexml:
                return False
            ome.refuse_absurd(tiff._omexml, len(tiff.pages))
    except ParseError:
        notes += [_GUESSED] * (len(tiff.pages) > 1)
        return False  # The reader notes the fault, when it looks for the spacing.
    if not any(getattr(tiff, f"is_{dialect}") for dialect in _DIALECTS):
        for dialect in _UNREAD_DIALECTS if len(tiff.pages) > 1 else ():
            if getattr(tiff, f"is_{dialect}"):
                notes.append(f"its {dialect} metadata is not read, so its axes are a guess; --axes names them")
        return False
    if _was_copied_to_levels(tiff, notes):
        return False
    kind = tiff.series[0].kind
    # A tool may have appended pages and left the description as it was.
    stated = sum(level.size // level.keyframe.size for series in tiff.series for level in series.levels)
    if kind in ("generic", "uniform") or (kind in ("shaped", "imagej") and len(tiff.pages) > stated):
        notes += [_GUESSED] * (len(tiff.pages) > 1 and not tiff.pages.get(1).subfiletype & _PREVIEW_OR_MASK)
        return False
    return True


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
        notes.append(_GUESSED)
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

    runs = [list(run) for _, run in itertools.groupby(pages, likeness)]
    found = [replace(_stacked(Planes(stream, size, run, len(run)), "plain"), levels=_sub_pages(run)) for run in runs]
    if len(pages) > 1:
        return found
    # The other pages can only be about the one picture.
    others = [*(page for page in every if page is not pages[0]), *(level[0] for level in found[0].levels)]
    masks = [page for page in others if page.subfiletype == _MASK and page.shape == pages[0].shaped[2:4]]
    mask = Planes(stream, size, masks[:1], 1) if masks else None
    return [replace(found[0], mask=mask, levels=[[page] for page in others if not page.subfiletype & _MASK])]


def _sub_pages(pages: Sequence[Any]) -> list[Sequence[Any]]:
    """The sub-pages of a single page. Nothing needs them, so a fault in them is no reason to refuse the file."""
    try:
        with complaints([]):
            return [[page] for page in pages[0].pages] if len(pages) == 1 and pages[0].subifds else []
    except Exception:
        return []
