"""Which part of the displayed source goes where in the result, axis by axis. Plain arithmetic; no tables."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from resizecli.errors import RequestError
from resizecli.ops.layout import Layout
from resizecli.ops.resize.parsing import MAX_LENGTH, Gravity, Margin
from resizecli.ops.resize.requests import Box, Crop, Onto, Region, Resize, Size
from resizecli.sampling.presets import Preset

_NAMES, _EXTENTS = "xyz", ("wide", "high", "deep")
MAX_OVERHANG = 2**20  # A table has a tap for every pixel of a region or a box, inside the picture or not.


@dataclass(slots=True)
class Axis:
    """The source is cut to a window, a region of that is scaled, and some of its rows are placed in the result."""

    length: int
    window: range  # Source indices, perhaps descending, perhaps outside the source.
    lo: float
    hi: float
    scaled: int
    rows: range  # Those of the scaled region that show.
    shift: int  # Row j is at j + shift in the result.
    total: int
    resampled: bool = False  # False for a depth that the request leaves alone.

    def cut(self, window: range) -> None:
        self.window, self.hi = window, len(window)
        self.scale_to(len(window))

    def scale_to(self, length: int) -> None:
        self.scaled, self.rows, self.total = length, range(length), length

    def frame(self, start: int, length: int) -> None:
        """Keep this part of the result so far. Whatever lies outside it is fill."""
        self.shift -= start
        self.rows = range(max(self.rows.start, -self.shift), min(self.rows.stop, length - self.shift))
        self.total = length

    def position(self, fraction: float) -> float:
        """Where the point at this fraction of the source lies in the result so far."""
        in_window = (fraction * self.length - self.window.start - (self.window.step < 0)) * self.window.step
        return (in_window - self.lo) / (self.hi - self.lo) * self.scaled + self.shift


def displayed_lengths(layout: Layout) -> list[int]:
    height, width = layout.shape[-3:-1]
    lengths = [height, width] if layout.transposed else [width, height]
    return lengths if layout.depth_axis is None else [*lengths, layout.shape[layout.depth_axis]]


def lay_out(crop: Crop | None, resize: Resize, preset: Preset, layout: Layout, has_fill: bool) -> list[Axis]:
    """x, y and, if the layout has depth, z."""
    axes = [Axis(n, range(n), 0, n, n, range(n), 0, n) for n in displayed_lengths(layout)]
    if crop:
        _cut(axes, crop, has_fill, preset)
    if resize.roi:
        _place_region(axes, resize.roi)
    if resize.size:
        _fit(axes, resize.size, resize, preset, layout)
    elif resize.spacing:
        _space(axes, resize.spacing, resize, layout)
    elif resize.onto:
        _place_on_grid(axes, resize.onto)
    if resize.margin and not resize.size:
        _pad(axes, _margin_width(resize.margin, [axis.total for axis in axes[:2]]))
    if resize.crop:
        _crop_result(axes, resize.crop, resize.gravity, preset, has_fill or preset.torchvision_rounding)
    if crop and crop.canvas:
        _place_on_canvas(axes, crop.canvas, crop)
    return axes


def _needs_depth(axes: list[Axis], values: int, what: str) -> None:
    if values > len(axes):
        raise RequestError(
            f"{what} has 3 values, but the picture has no depth axis",
            hint="give 2 values, or name the depth axis with --axes, as in --axes ZYX",
        )


def _start(axes: list[Axis], i: int, length: int, gravity: Gravity | None, preset: Preset) -> int:
    """Where gravity puts a frame of this length on axis i. A frame that is longer than the picture starts before it."""
    spare = axes[i].total - length
    if isinstance(gravity, tuple) and i < 2:
        wanted = math.floor(axes[i].position(gravity[i]) - length / 2 + 0.5 - 1e-9)
        return sorted((0, wanted, spare))[1]
    if isinstance(gravity, str) and i < 2:
        if ("west", "north")[i] in gravity:
            return 0
        if ("east", "south")[i] in gravity:
            return spare
    if spare < 0:
        return -(-spare // 2)
    return round(spare / 2) if preset.torchvision_rounding else spare // 2


def _starts(axes: list[Axis], box: Box, gravity: Gravity | None, preset: Preset) -> tuple[int, ...]:
    _needs_depth(axes, len(box.lengths), f"box {box}")
    return box.offset or tuple(_start(axes, i, n, gravity, preset) for i, n in enumerate(box.lengths))


def _edges(region: Region, axes: list[Axis]) -> list[tuple[float, float]]:
    _needs_depth(axes, len(region.lo), f"region {region}")
    units = [axis.total if region.normalized else 1 for axis in axes]
    return [(tidy(lo * unit), tidy(hi * unit)) for lo, hi, unit in zip(region.lo, region.hi, units, strict=False)]


def tidy(edge: float) -> float:
    """0.07 * 100 is 7, and must not round outward to 8."""
    return round(edge) if abs(edge - round(edge)) < 1e-7 else edge


def _windows(axes: list[Axis], crop: Crop, preset: Preset) -> list[range]:
    if crop.box:
        starts = _starts(axes, crop.box, crop.gravity, preset)
        return [range(start, start + length) for start, length in zip(starts, crop.box.lengths, strict=True)]
    if crop.corners:
        _needs_depth(axes, len(crop.corners.start), f"corner {crop.corners}")
        pairs = zip(crop.corners.start, crop.corners.end, strict=True)
        return [range(a, b + 1) if a <= b else range(a, b - 1, -1) for a, b in pairs]
    assert crop.region
    windows = []
    for lo, hi in _edges(crop.region, axes):
        start = math.floor(min(lo, hi))
        window = range(start, max(math.ceil(max(lo, hi)), start + 1))
        windows.append(window if lo <= hi else window[::-1])
    return windows


def _outside(what: str, axis: int, start: int, stop: int, length: int, whole: str) -> str:
    if start < 0:
        return f"{what} starts at {_NAMES[axis]}={start}, but {whole} starts at 0"
    return f"{what} ends at {_NAMES[axis]}={stop}, but {whole} is {length} {_EXTENTS[axis]}"


def _cut(axes: list[Axis], crop: Crop, has_fill: bool, preset: Preset) -> None:
    overhang = crop.overhang or ("fill" if has_fill else "error")
    for i, (axis, window) in enumerate(zip(axes, _windows(axes, crop, preset), strict=False)):
        start, stop = min(window[0], window[-1]), max(window[0], window[-1]) + 1
        if start < 0 or stop > axis.length:
            what = f"crop {crop.box or crop.corners or crop.region}"
            problem = _outside(what, i, start, stop, axis.length, "the picture")
            if overhang == "error":
                raise RequestError(problem, hint="narrow the box, or pass --fill, --overhang fill or --overhang clip")
            if overhang == "clip":
                window = range(max(start, 0), min(stop, axis.length))[:: window.step]
                if not window:
                    raise RequestError(
                        f"{problem}, and clipping leaves nothing", hint="move the box, or pass --overhang fill"
                    )
            elif max(-start, stop, stop - start) > MAX_LENGTH:
                raise RequestError(f"{what} reaches beyond {MAX_LENGTH}", hint="narrow the box")
        axis.cut(window)


def _place_region(axes: list[Axis], roi: Region) -> None:
    for name, axis, (lo, hi) in zip(_NAMES, axes, _edges(roi, axes), strict=False):
        if lo == hi:
            raise RequestError(f"region {roi} has no extent in {name}", hint="move its edges apart")
        if min(lo, hi) < -MAX_OVERHANG or max(lo, hi) > axis.total + MAX_OVERHANG:
            raise RequestError(
                f"region {roi} overhangs the picture by more than {MAX_OVERHANG} pixels in {name}",
                hint="give its edges in pixels of the picture",
            )
        axis.lo, axis.hi, axis.resampled = lo, hi, True
        axis.scale_to(_whole(abs(hi - lo)))


def _whole(length: float, truncate: bool = False) -> int:
    """Halves round up, even where float64 has fallen just short of one. No side goes below 1."""
    if not length < MAX_LENGTH + 0.5:
        raise RequestError(
            f"the result would have a side of {length:.0f}, above the limit of {MAX_LENGTH}", hint="ask for less"
        )
    return max(math.floor(length * (1 + 1e-14) + (0 if truncate else 0.5)), 1)


def _fit(axes: list[Axis], size: Size, resize: Resize, preset: Preset, layout: Layout) -> None:
    values = size.values
    if len(values) > len(axes) and values[2] == (100 if size.percent[2] else 1):
        values = values[:2]  # A picture is a volume one plane deep.
    _needs_depth(axes, len(values), f"size {size}")
    extents = [abs(axis.hi - axis.lo) * by for axis, by in zip(axes[: len(values)], (*layout.stretch, 1), strict=False)]
    box = [
        value and (extent * value / 100 if percent else value)
        for value, percent, extent in zip(values, size.percent, extents, strict=False)
    ]
    fit = resize.fit or size.fit or ("fill" if len(size.values) == 3 or any(size.percent) else "inside")
    margin = _margin_width(resize.margin, [side for side in box[:2] if side]) if resize.margin else 0
    if margin:
        if any(side and side < 2 * margin + 1 for side in box[:2]):
            problem = f"a margin of {margin} pixels on each side leaves no room in size {size}"
            raise RequestError(problem, hint="give a smaller --margin, or a larger size")
        box[:2] = [side and side - 2 * margin for side in box[:2]]
        if not (resize.fit or size.fit) and size.percent[0] and len(set(values)) == 1 == len(values) - 1:
            fit = "inside"  # One factor must not distort the picture.
    factors = [side / extent for side, extent in zip(box, extents, strict=True) if side]
    if fit != "fill" or len(factors) < len(box):
        factors = [(max if fit in ("outside", "cover") else min)(factors)] * len(box)
    no_enlarge = resize.no_enlarge or size.no_enlarge
    truncate = preset.torchvision_rounding and not any(size.percent)
    for i, (axis, extent, factor, side) in enumerate(zip(axes, extents, factors, box, strict=False)):
        axis.resampled = True
        axis.scale_to(_whole(extent * (min(factor, 1) if no_enlarge else factor), truncate))
        if side and fit in ("cover", "contain"):
            length = min(_whole(side), axis.total) if fit == "cover" else _whole(side)
            axis.frame(_start(axes, i, length, resize.gravity, preset), length)
    if margin:
        _pad(axes, margin)


def _margin_width(margin: Margin, sides: Sequence[float]) -> int:
    """A percentage is of the shorter side, so that the margin is even all round."""
    width, is_percent = margin
    return math.floor((min(sides) * width / 100 if is_percent else width) + 0.5)


def _pad(axes: list[Axis], width: int) -> None:
    for axis in axes[:2]:
        axis.frame(-width, _whole(axis.total + 2 * width))


def _space(axes: list[Axis], targets: tuple[float, ...], resize: Resize, layout: Layout) -> None:
    from resizecli.image.units import METRES, in_unit  # A plain resize does not load it.

    _needs_depth(axes, len(targets), "--spacing")
    known = list(layout.spacing)
    if layout.transposed:
        known[:2] = known[1], known[0]
    # Other libraries, and other rules for coordinates, can only stretch one extent onto another.
    keeps_extent = resize.fit == "fill" or resize.like or resize.coords not in (None, "half-pixel")
    if len(targets) == 1:
        targets *= 3 if len(axes) == 3 and axes[2].length > 1 else 2
    for name, axis, spacing, target in zip(_NAMES, axes, known, targets, strict=False):
        if not spacing:
            raise RequestError(
                f"--spacing needs the voxel size, but the file gives none for {name}",
                hint="state it with --source-spacing, such as --source-spacing 0.5x0.5x2, or use --size",
            )
        if resize.spacing_unit and layout.unit not in METRES:
            stated = f"is in {layout.unit!r}" if layout.unit else "has no unit"
            raise RequestError(
                f"--spacing is in {resize.spacing_unit}, but the file's voxel size {stated}",
                hint="leave the unit out, or state the size with its unit, such as --source-spacing 0.5um",
            )
        spacing = in_unit(spacing, layout.unit, resize.spacing_unit)
        factor = min(spacing / target, 1) if resize.no_enlarge else spacing / target
        axis.resampled = True
        # Files hold spacing in float32, which would leave a half just short.
        axis.scale_to(_whole(abs(axis.hi - axis.lo) * float(f"{factor:.7g}")))
        reached = axis.total / abs(axis.hi - axis.lo)
        if not (keeps_extent or math.isclose(reached, factor, rel_tol=1e-6 if reached == 1 else 2**-25)):
            centre, half = (axis.lo + axis.hi) / 2, (axis.hi - axis.lo) / 2 * reached / factor
            axis.lo, axis.hi = centre - half, centre + half


def _place_on_grid(axes: list[Axis], onto: Onto) -> None:
    """The outputs whose centres lie in the source are sampled, and the others are fill."""
    for i, (axis, total) in enumerate(zip(axes, onto.lengths, strict=True)):
        axis.resampled = True
        axis.scale_to(total)
        if onto.oblique:  # No table will be made, but the choice of a filter rests on the factor.
            axis.hi = total * (onto.footprint(i) or 1)
            continue
        *slopes, origin = onto.matrix[i]
        middle = origin + 0.5 + sum(slope * (n - 1) / 2 for slope, n in zip(slopes, onto.lengths, strict=False))
        lo, hi = (_snapped(middle + side * slopes[i] * total / 2) for side in (-1, 1))
        step = (hi - lo) / total or slopes[i]
        at_start, at_end = ((edge - lo) / step - 0.5 for edge in (0, axis.length))
        ends = (math.ceil(at_start), math.ceil(at_end)) if step > 0 else (at_end // 1 + 1, at_start // 1 + 1)
        first, stop = (int(min(max(end, 0), total)) for end in ends)
        if first >= stop:
            axis.lo, axis.hi, axis.rows = lo, lo + total * step, range(0)
            continue
        axis.lo, axis.hi = lo + first * step, lo + stop * step
        axis.scale_to(stop - first)
        axis.frame(-first, total)


def _snapped(edge: float) -> float:
    """Files round their grids, so an edge that is very near a simple fraction is taken to be on it."""
    simple = round(edge * 4) / 4
    return simple if abs(edge - simple) < 2e-4 + 1e-6 * abs(edge) else edge


def _crop_result(axes: list[Axis], box: Box, gravity: Gravity | None, preset: Preset, pads: bool) -> None:
    for i, (axis, start, length) in enumerate(
        zip(axes, _starts(axes, box, gravity, preset), box.lengths, strict=False)
    ):
        if not pads and (start < 0 or start + length > axis.total):
            problem = (
                _outside(f"--crop {box}", i, start, start + length, axis.total, "the resized picture")
                if box.offset
                else f"--crop {box} is {length} {_EXTENTS[i]}, but the resized picture is {axis.total}"
            )
            raise RequestError(problem, hint="crop less, resize with --fit outside, or pass --fill to pad")
        axis.frame(start, length)


def _place_on_canvas(axes: list[Axis], canvas: Box, crop: Crop) -> None:
    starts = _starts(axes, canvas, crop.gravity, Preset())
    for i, (axis, start, length) in enumerate(zip(axes, starts, canvas.lengths, strict=False)):
        at = start if canvas.offset else -start
        if (at < 0 or at + axis.total > length) and crop.overhang != "clip":
            raise RequestError(
                _outside("the crop", i, at, at + axis.total, length, f"canvas {canvas}"),
                hint="enlarge the canvas, move the crop, or pass --overhang clip",
            )
        axis.frame(-at, length)
