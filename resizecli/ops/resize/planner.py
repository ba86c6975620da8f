"""A request and a layout become an outline of the result, or the plan that makes it."""

import math
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from resizecli.backends.plan import (
    CHANNELS,
    NAN_STAYS,
    UNBOUNDED,
    Convert,
    Gather,
    Light,
    NoData,
    Plan,
    Precision,
    Sum,
    Weights,
    X,
    Y,
)
from resizecli.errors import RequestError
from resizecli.ops import channels
from resizecli.ops.layout import Layout, Outline
from resizecli.ops.resize import overhang, placement, values
from resizecli.ops.resize.geometry import Axis, lay_out
from resizecli.ops.resize.methods import methods_for
from resizecli.ops.resize.reduction import max_reduction, reduced
from resizecli.ops.resize.requests import Crop, Request, Resize
from resizecli.sampling.axis import MOST_8_BIT_TAPS, MOST_FLOAT32_TAPS, copies, most_taps, sample
from resizecli.sampling.coordinates import Span, line
from resizecli.sampling.presets import Preset, preset_for
from resizecli.sampling.windows import Method

DEPTH_NOTE = "depth is left alone; to resize it too, give three values, such as -s 256x256x64 or -s 50%x50%x50%"
LABELS_NOTE = "it is declared a label image, so its ids are kept, as with --labels"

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
    nodata: NoData | None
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
    if job.resize.onto and job.resize.onto.oblique:
        return _at_an_angle(job, extrema)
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
        steps = *_filled(before, job, dtype), *_sums(tables, job, dtype, job.nodata)
    else:
        steps = _converting(before, tables, job, extrema)
    if tables and (job.resize.clip or job.resize.range):
        bounds = values.bounds(job.resize, layout, extrema)
        steps = _clipped(steps, job, dtype, _with_fill(bounds, job) if before and placement.pads(before) else bounds)
    return *steps, *_filled(after, job, dtype)


def _converting(
    before: Gather | None, tables: dict[int, Weights], job: _Resolved, extrema: values.Extrema | None
) -> Plan:
    """The gather and the sum, with a change of type or range put where it touches the fewest samples."""
    resize, layout, source, dtype = job.resize, job.layout, job.layout.dtype, job.outline.dtype
    scale, offset = values.mapping(resize, layout, extrema)
    working = channels.summing_type(source, dtype) if tables else dtype
    old, new = job.nodata or NAN_STAYS
    # The fill is of the result's type, and the sRGB curve is of its range: both need converted samples.
    padded = before and placement.pads(before)
    if not tables or padded or _is_wide_integer(source) or (resize.range and resize.linear_light):
        take, pad = placement.split(before) if before else (None, None)
        converted = values.conversion(resize, layout, Convert(working, scale, offset, nodata=(old, new)), source)
        bounds = values.bounds(resize, layout, None)
        if not tables or _with_fill(bounds, job) != bounds:  # Clipping after the sum would have to spare the fill.
            converted = _clipped(converted, job, working, bounds)
        summed = _sums(tables, job, dtype, job.nodata and (new, new), mapped=True)
        return *_filled(take, job, source), *converted, *_filled(pad, job, working), *summed
    if not values.is_mapped(resize, layout):
        return *_filled(before, job, source), *_sums(tables, job, dtype, job.nodata)
    converted = values.conversion(resize, layout, Convert(dtype, scale, offset, nodata=(math.nan, new)), working)
    return *_filled(before, job, source), *_sums(tables, job, working, job.nodata and (old, math.nan)), *converted


def _at_an_angle(job: _Resolved, extrema: values.Extrema | None) -> Plan:
    """Values are converted first, since the fill is of the result's type."""
    from resizecli.ops.resize import onto  # Only another grid needs it.

    resize, layout, dtype, nodata = job.resize, job.layout, job.outline.dtype, job.nodata
    assert resize.onto
    filters, steps = any(method.filter != "nearest" for method in job.methods), Plan()
    white = values.full_span(dtype if resize.range else layout.dtype)[1]
    if dtype != layout.dtype or values.is_mapped(resize, layout):
        working = channels.summing_type(layout.dtype, dtype) if filters else dtype
        convert = Convert(working, *values.mapping(resize, layout, extrema), nodata=nodata or NAN_STAYS)
        steps, bounds = values.conversion(resize, layout, convert, layout.dtype), values.bounds(resize, layout, None)
        if not filters or _with_fill(bounds, job) != bounds:
            steps = _clipped(steps, job, working, bounds)
        layout, nodata = layout._replace(dtype=working), nodata and (nodata[1], nodata[1])
    fill = np.zeros(layout.shape[CHANNELS], dtype) if job.fill is None else job.fill
    steps += onto.steps(resize, layout, job.methods, dtype, fill, nodata, white)
    bounds = _with_fill(values.bounds(resize, job.layout, extrema), job)
    return _clipped(steps, job, dtype, bounds) if filters else steps


def _clipped(steps: Plan, job: _Resolved, dtype: np.dtype, bounds: values.Extrema) -> Plan:
    if bounds == UNBOUNDED:
        return steps
    if steps and isinstance(last := steps[-1], Convert):
        steps = steps[:-1]
    else:
        last = Convert(dtype, nodata=(job.nodata[1], job.nodata[1]) if job.nodata else NAN_STAYS)
    return *steps, last._replace(clip=bounds, alpha=job.layout.alpha and job.resize.clip)


def _with_fill(bounds: values.Extrema, job: _Resolved) -> values.Extrema:
    fills = [0] if job.fill is None else job.fill[: len(job.fill) - job.layout.alpha].tolist()
    ends = [*bounds, *(fill for fill in fills if not math.isnan(fill) and not (job.nodata and fill == job.nodata[1]))]
    return min(ends), max(ends)


def _is_wide_integer(dtype: np.dtype) -> bool:
    return dtype.itemsize == 8 and dtype.kind != "f"


def _filled(gather: Gather | None, job: _Resolved, dtype: np.dtype) -> Plan:
    if gather is None:
        return ()
    if not placement.pads(gather):
        return (gather,)
    fill = np.zeros(job.outline.shape[CHANNELS], dtype) if job.fill is None else job.fill.astype(dtype)
    return (Gather(gather.tables, fill, gather.transpose),)


def _sums(
    tables: dict[int, Weights], job: _Resolved, dtype: np.dtype, nodata: NoData | None, mapped: bool = False
) -> Plan:
    """`mapped` says that the values have already been through any range."""
    if not tables:
        return ()
    if nodata:  # Alpha is then one more channel.
        return (Sum(tables, dtype, job.precision, nodata=nodata),)
    resize, layout, preset = job.resize, job.layout, job.preset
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
    notes = []
    if layout.labels and not resize.labels:
        resize = _for_labels(resize)
        notes.append(LABELS_NOTE)
    if fill is not None:
        layout = values.holding(fill, layout, resize.color)
    preset = preset_for(resize.like, resize.antialias, resize.coords)
    axes = lay_out(crop, resize, preset, layout, fill is not None)
    if layout.origin != "array" and not resize.like:
        resamples_depth = len(axes) == 3 and axes[2].resampled and axes[2].length > 1
        preset = preset._replace(filter=layout.default_filter(resamples_depth))
    if (oblique := bool(resize.onto and resize.onto.oblique)) and preset.filter == "lanczos":
        preset = preset._replace(filter="cubic")
    dtype, nodata = values.result_type(resize, layout), values.nodata_for(resize, layout)
    precision = _precision(resize, preset, layout, dtype)
    spans = [Span(len(axis.window), axis.scaled, axis.lo, axis.hi) for axis in axes]
    resampled = [span for span, axis in zip(spans, axes, strict=True) if axis.resampled]
    methods = methods_for(resize, preset, resampled, precision, layout.dtype, dtype)
    is_8_bit = layout.dtype.itemsize == dtype.itemsize == 1 and not resize.range
    longest = MOST_8_BIT_TAPS if is_8_bit else MOST_FLOAT32_TAPS
    if max(layout.shape) > longest and max(map(most_taps, resampled, methods), default=0) > longest:
        precision, methods = "float64", [method._replace(precision="float64") for method in methods]
    methods += [_COPY] * (len(axes) - len(resampled))
    if crop or resize.roi:
        overhang.check(layout, axes, spans, methods)
    if oblique:
        _check_oblique(resize, methods)
    filters = any(it.filter != "nearest" for it in methods) if oblique else not all(map(copies, spans, methods))
    if filters and _is_wide_integer(dtype):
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
    needs_extrema = values.maps_by_extrema(resize, layout) or (resize.clip and filters)
    if resize.size and len(axes) == 3 and not axes[2].resampled and axes[2].total > 1 and scale[:2] != (1, 1):
        notes.append(DEPTH_NOTE)
    if nodata and str(nodata[0]) != str(nodata[1]):
        notes.append(f"the no-data value {nodata[0]:.10g} is {nodata[1]:.10g} in the result")
    reduction = 1 if crop or oblique or needs_extrema or nodata else max_reduction(resize, layout, spans, methods)
    names = " and ".join({method.filter: None for method in methods[: len(resampled)]})
    promise = Outline(
        tuple(shape), dtype, scale, offset, reduction, needs_extrema, tuple(notes), nodata[1] if nodata else None, names
    )
    if resize.onto:
        promise = promise._replace(
            grid=resize.onto.grid, scale=() if oblique else scale, offset=() if oblique else offset
        )
    fills = values.fill_for(fill, resize, layout, nodata)
    return _Resolved(layout, resize, preset, axes, spans, methods, precision, fills, nodata, promise)


def _check_oblique(resize: Resize, methods: list[Method]) -> None:
    others = {method.filter for method in methods} - {"nearest", "linear", "cubic"}
    if others or resize.linear_light:
        raise RequestError(
            f"the grids are at an angle, where {min(others, default='--linear-light')} cannot be used",
            hint="use nearest, linear or cubic" if others else "leave it out",
        )


def _for_labels(resize: Resize) -> Resize:
    try:
        return replace(resize, labels=True)
    except RequestError as error:
        hint = "leave out --filter and --range, or --exclude the label images and resize them apart"
        raise RequestError(f"it is declared a label image: {error.message}", hint) from None


def _precision(resize: Resize, preset: Preset, layout: Layout, dtype: np.dtype) -> Precision:
    source = layout.dtype
    if preset.passes == "pillow" and dtype.kind != "f":  # An error of 1 after the first pass can be 2 after the second.
        return "float64"
    if source == dtype == _UINT8:
        return "float32" if resize.like or layout.nodata is not None or values.is_mapped(resize, layout) else "fixed"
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
