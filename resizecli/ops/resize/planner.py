"""A request and a layout become an outline of the result, or the plan that makes it."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from resizecli.backends.plan import CHANNELS, Gather, Light, Plan, Precision, Sum, Weights, X, Y
from resizecli.errors import RequestError
from resizecli.ops import channels
from resizecli.ops.layout import Layout, Outline
from resizecli.ops.resize import overhang, placement, values
from resizecli.ops.resize.geometry import Axis, lay_out
from resizecli.ops.resize.methods import methods_for
from resizecli.ops.resize.reduction import max_reduction, reduced
from resizecli.ops.resize.requests import Crop, Request, Resize
from resizecli.sampling.axis import copies, sample
from resizecli.sampling.coordinates import Span, line
from resizecli.sampling.presets import Preset, preset_for
from resizecli.sampling.windows import Method

DEPTH_NOTE = "depth is left alone; to resize it too, give three values, such as -s 256x256x64 or -s 50%x50%x50%"

_UNSCALED, _COPY, _UINT8 = Resize(), Method("nearest"), np.dtype(np.uint8)


class _Resolved(NamedTuple):
    """A request with everything decided. Lists hold x, y and perhaps z, as displayed."""

    layout: Layout  # With any channels added that the fill needs.
    resize: Resize
    preset: Preset
    axes: list[Axis]
    spans: list[Span]
    methods: list[Method]
    precision: Precision
    fill: np.ndarray | None
    outline: Outline


def outline(request: Request, layout: Layout) -> Outline:
    return _resolve(request, layout).outline


def methods(request: Request, layout: Layout) -> list[Method]:
    """How x, y and perhaps z are sampled."""
    return _resolve(request, layout).methods


@lru_cache(maxsize=64)
def plan(request: Request, layout: Layout, reduction: int = 1, extrema: values.Extrema | None = None) -> Plan:
    """The steps from the array as stored, and decoded at that reduction, to the upright result."""
    job = _resolve(request, layout)
    if job.layout != layout:
        return channels.widen(layout, job.layout), *plan(request, job.layout, reduction, extrema)
    flips = placement.FLIPS[layout.orientation]
    parts: list[placement.AxisTables] = []
    for axis, span, method, flipped in zip(job.axes, job.spans, job.methods, flips, strict=False):
        length, window = axis.length, axis.window
        if reduction > 1 and len(parts) < 2:
            span, method = reduced(span, method, reduction, flipped)
            length, window = span.length, range(span.length)
        picks, weights = sample(span, method, axis.rows or range(1))
        parts.append(placement.AxisTables(length, window, flipped, picks, weights, axis.rows, axis.shift, axis.total))
    before, tables, after = placement.arrange(parts, layout)
    dtype = job.outline.dtype
    if dtype == layout.dtype and not values.is_mapped(job.resize, layout):
        return *_filled(before, job, dtype), *_sums(tables, job, layout, dtype), *_filled(after, job, dtype)
    return *_converting(before, tables, job, layout, extrema), *_filled(after, job, dtype)


def _converting(
    before: Gather | None, tables: dict[int, Weights], job: _Resolved, layout: Layout, extrema: values.Extrema | None
) -> Plan:
    """The gather and the sum, with a change of type or range put where it touches the fewest samples."""
    resize, source, dtype = job.resize, layout.dtype, job.outline.dtype
    scale, offset = values.mapping(resize, layout, extrema)
    working = channels.summing_type(source, dtype) if tables else dtype
    # The fill is of the result's type, and the sRGB curve is of its range: both need converted samples.
    padded = before and placement.pads(before)
    if not tables or padded or _is_wide_integer(source) or (resize.range and resize.linear_light):
        take, pad = placement.split(before) if before else (None, None)
        converted = values.conversion(resize, layout, scale, offset, source, working)
        summed = _sums(tables, job, layout, dtype, mapped=True)
        return *_filled(take, job, source), *converted, *_filled(pad, job, working), *summed
    if not values.is_mapped(resize, layout):
        return *_filled(before, job, source), *_sums(tables, job, layout, dtype)
    converted = values.conversion(resize, layout, scale, offset, working, dtype)
    return *_filled(before, job, source), *_sums(tables, job, layout, working), *converted


def _is_wide_integer(dtype: np.dtype) -> bool:
    return dtype.itemsize == 8 and dtype.kind != "f"


def _filled(gather: Gather | None, job: _Resolved, dtype: np.dtype) -> Plan:
    if gather is None:
        return ()
    if not placement.pads(gather):
        return (gather,)
    fill = np.zeros(job.outline.shape[CHANNELS], dtype) if job.fill is None else job.fill.astype(dtype)
    return (Gather(gather.tables, fill, gather.transpose),)


def _sums(tables: dict[int, Weights], job: _Resolved, layout: Layout, dtype: np.dtype, mapped: bool = False) -> Plan:
    """`mapped` says that the values have already been through any range."""
    if not tables:
        return ()
    resize, preset = job.resize, job.preset
    alpha = layout.alpha and (preset.premultiply if resize.premultiply is None else resize.premultiply)
    light = None
    if alpha or resize.linear_light:
        white = values.full_span(dtype if mapped and resize.range else layout.dtype)[1]
        light = Light(white, layout.alpha, resize.linear_light)
    rounds_between = preset.passes and dtype == layout.dtype and dtype.kind != "f" and not resize.linear_light
    if not rounds_between or not tables.keys() <= {X, Y}:
        return (Sum(tables, dtype, job.precision, light=light),)

    narrower, shorter = (span.length - span.outputs for span in job.spans[:2])
    y_first = preset.passes == "pillow" and shorter > max(0, 2 * narrower)
    order = reversed(tables) if y_first else tables  # They are listed as displayed, x first.
    passes = tuple(Sum({axis: tables[axis]}, dtype, job.precision) for axis in order)
    if light is None:
        return passes
    premultiply, restore = (
        Sum({}, dtype, job.precision, light=light._replace(loads=up, stores=not up)) for up in (True, False)
    )
    return premultiply, *passes, restore


@lru_cache(maxsize=256)
def _resolve(request: Request, layout: Layout) -> _Resolved:
    if isinstance(request, Crop):
        crop, resize = request, request.resize or _UNSCALED
        fill = resize.fill if request.fill is None else request.fill
    else:
        crop, resize, fill = None, request, request.fill
    if fill is not None:
        layout = values.holding(fill, layout, resize.color)
    preset = preset_for(resize.like, resize.antialias, resize.coords)
    axes = lay_out(crop, resize, preset, layout, fill is not None)
    dtype = values.result_type(resize, layout)
    precision = _precision(resize, preset, layout, dtype)
    spans = [Span(len(axis.window), axis.scaled, axis.lo, axis.hi) for axis in axes]
    resampled = [span for span, axis in zip(spans, axes, strict=True) if axis.resampled]
    methods = methods_for(resize, preset, resampled, precision, layout.dtype, dtype)
    methods += [_COPY] * (len(axes) - len(resampled))
    if crop or resize.roi:
        overhang.check(layout, axes, spans, methods)
    if _is_wide_integer(dtype) and not all(map(copies, spans, methods)):
        raise RequestError(
            f"{dtype} values cannot be filtered without losing precision",
            hint="pass --labels or --filter nearest to copy them, or --dtype float64 to filter them",
        )
    if resize.linear_light and layout.color == "cmyk":
        raise RequestError(
            "--linear-light needs grey or RGB, but the picture is CMYK", hint="convert it first, with --srgb"
        )

    shape = list(layout.shape)
    for position, axis in zip((X, Y, layout.depth_axis or 0), axes, strict=False):
        shape[position] = axis.total
    scale, offset = zip(*map(_movement, axes, spans, methods), strict=True)
    needs_extrema = values.needs_extrema(resize, layout)
    left_alone = resize.size and len(axes) == 3 and not axes[2].resampled and axes[2].total > 1
    promise = Outline(
        tuple(shape),
        dtype,
        scale,
        offset,
        1 if crop or needs_extrema else max_reduction(resize, layout, spans, methods),
        needs_extrema,
        (DEPTH_NOTE,) if left_alone else (),
    )
    fill_values = None if fill is None else values.fill_for(fill, layout, dtype, resize.range is not None)
    return _Resolved(layout, resize, preset, axes, spans, methods, precision, fill_values, promise)


def _precision(resize: Resize, preset: Preset, layout: Layout, dtype: np.dtype) -> Precision:
    source = layout.dtype
    if preset.passes == "pillow" and dtype.kind != "f":  # An error of 1 after the first pass can be 2 after the second.
        return "float64"
    if source == dtype == _UINT8:
        return "float32" if resize.like or values.is_mapped(resize, layout) else "fixed"
    return "float64" if channels.summing_type(source, dtype) == np.float64 else "float32"


def _movement(axis: Axis, span: Span, method: Method) -> tuple[float, float]:
    """The scale and offset from the source's pixel edges to the result's."""
    if method.coords == "half-pixel":
        slope, origin = span.step, span.lo
    else:
        slope, intercept = line(span, method.coords)
        slope = slope or span.step  # One pixel, spread between aligned corners.
        origin = intercept + 0.5 - slope / 2
    direction = axis.window.step
    window_edge = axis.window.start + (direction < 0)
    return direction / slope, axis.shift - (origin + direction * window_edge) / slope
