"""The spacing of a slide, which a plain TIFF states as a resolution far finer than any print's."""

from dataclasses import replace
from typing import Any

from resizecli.formats.records import TiffRecord
from resizecli.image.grid import Grid
from resizecli.image.header import Header
from resizecli.image.units import METRES, in_unit

DIALECTS = ("svs", "scn", "qpi", "bif", "philips", "ndpi")
_POSITIONS = {"X": 286, "Y": 287}
_CENTIMETRE, _RATIONAL = 3, 5
# In µm. No film scanner is as fine as the first. The second is for tiles measured in centimetres, as slides are.
_COARSEST, _COARSEST_TILED = 2, 50


def described(header: Header, page: Any) -> Header:
    """The header, with its resolution as a spacing if it is a slide's."""
    if header.grid or not header.metadata.dpi:
        return header
    spacing = {axis: round(25400 / dpi, 12) for axis, dpi in zip("XY", header.metadata.dpi, strict=True)}
    metric = page.resolutionunit == _CENTIMETRE
    if max(spacing.values()) > (_COARSEST_TILED if metric and page.is_tiled else _COARSEST):
        return header
    ratios = {axis: page.tags.valueof(code, (0, 1)) for axis, code in _POSITIONS.items()}
    corner = {axis: above / (below or 1) * (10000 if metric else 25400) for axis, (above, below) in ratios.items()}
    return header._replace(grid=Grid.along_axes(spacing, "µm", corner), metadata=replace(header.metadata, dpi=None))


def can_hold(header: Header) -> bool:
    """Whether this is a slide's result, whose spacing and position `described` would read back."""
    grid = header.grid
    if not (grid and grid.known == "XY" and grid.unit in METRES and header.axes == "YXS") or header.metadata.dpi:
        return False
    stored = header.record(TiffRecord)
    coarsest = _COARSEST_TILED if stored.tiled else _COARSEST
    return (
        stored.dialect in ("plain", *DIALECTS)
        and all(1e-3 < in_unit(step, grid.unit, "µm") <= coarsest for step in grid.spacing.values())
        and all(0 <= in_unit(start, grid.unit, "cm") < 40 for start in grid.corner.values())
    )


def arguments(grid: Grid) -> dict[str, Any]:
    """Return the keywords for `TiffWriter.write`. OpenSlide takes its microns per pixel from these."""
    positions = [
        (_POSITIONS[axis], _RATIONAL, 1, (round(in_unit(start, grid.unit, "cm") * 10**8), 10**8), True)
        for axis, start in grid.corner.items()
        if start
    ]
    return resolution(grid) | {"extratags": positions}


def resolution(grid: Grid | None) -> dict[str, Any]:
    """The keywords that state the spacing of a plane, if it is known and TIFF's fractions can hold it."""
    if not (grid and grid.unit in METRES and {*"XY"} <= {*grid.known}):
        return {}
    counts = [1 / in_unit(grid.spacing[axis], grid.unit, "cm") for axis in "XY"]
    return {"resolution": counts, "resolutionunit": _CENTIMETRE} if all(1e-3 < n < 1e9 for n in counts) else {}
