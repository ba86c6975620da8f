"""What happens to sample values: the result's type, the range that is mapped onto it, no-data, and the fill."""

import math
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from resizecli.backends.plan import CHANNELS, NAN_STAYS, UNBOUNDED, Convert, NoData, Plan
from resizecli.errors import RequestError
from resizecli.image.samples import as_sample
from resizecli.ops import channels
from resizecli.ops.layout import Layout
from resizecli.ops.resize.parsing import Fill, rgba_of
from resizecli.ops.resize.requests import Resize

Extrema = tuple[float, float]


@lru_cache(maxsize=32)
def limits(dtype: np.dtype) -> tuple[float, float]:
    if dtype.kind == "f":
        return float(np.finfo(dtype).min), float(np.finfo(dtype).max)
    return np.iinfo(dtype).min, np.iinfo(dtype).max


def full_span(dtype: np.dtype) -> tuple[float, float]:
    """Black and white."""
    return (0, 1) if dtype.kind == "f" else limits(dtype)


def result_type(resize: Resize, layout: Layout) -> np.dtype:
    return layout.dtype if resize.dtype is None else np.dtype(resize.dtype)


def source_nodata(layout: Layout) -> float | None:
    """None also where a file declares a value that none of its samples can have."""
    return None if layout.nodata is None else as_sample(layout.nodata, layout.dtype)


def nodata_for(resize: Resize, layout: Layout) -> NoData | None:
    """The source's value is kept, unless the result's type lacks it or needs it for the mapped range."""
    if (source := source_nodata(layout)) is None:
        return None
    if resize.linear_light or (resize.range and layout.alpha):
        flag = "--linear-light" if resize.linear_light else "--range of a picture with alpha"
        raise RequestError(f"{flag} cannot leave out the no-data value {source:.10g}", hint="resize without it")
    dtype = result_type(resize, layout)
    black, white = full_span(dtype)
    if as_sample(source, dtype) == source and not (resize.range and black < source < white):
        return source, source
    return source, math.nan if dtype.kind == "f" else black if resize.range or black else white


def _room(resize: Resize, layout: Layout) -> tuple[float, float]:
    """The values that the result's type can keep. Labels must not be rounded into one another, or into no-data."""
    dtype = result_type(resize, layout)
    if resize.labels and dtype.kind == "f":
        exact = 2 ** (np.finfo(dtype).nmant + 1)
        return -exact, exact
    low, high = limits(dtype)
    source, result = nodata_for(resize, layout) or NAN_STAYS
    return (low, high) if source == result else (low + (result == low), high - (result == high))


def _real(ends: Extrema, calibration: tuple[float, float] | None) -> Extrema:
    if not calibration:
        return ends
    slope, intercept = calibration
    least, greatest = sorted(end * slope + intercept for end in ends)
    return least, greatest


def is_mapped(resize: Resize, layout: Layout) -> bool:
    return bool(resize.range or layout.calibration)


def maps_by_extrema(resize: Resize, layout: Layout) -> bool:
    if resize.range or resize.dtype is None or (resize.dtype == layout.dtype and not layout.calibration):
        return isinstance(resize.range, str)
    (least, greatest), (low, high) = _real(limits(layout.dtype), layout.calibration), _room(resize, layout)
    return least < low or greatest > high


def mapping(resize: Resize, layout: Layout, extrema: Extrema | None) -> tuple[float, float]:
    """The scale and offset from source values to the result's."""
    dtype, (slope, intercept) = result_type(resize, layout), layout.calibration or (1, 0)
    if maps_by_extrema(resize, layout):
        if extrema is None:
            raise TypeError("this plan needs the source's extrema")
        extrema = _real(extrema, layout.calibration)
        if not resize.range:
            _check_room(extrema, resize, layout)
    span = extrema if isinstance(resize.range, str) else resize.range
    if resize.range is None or span is None:
        return slope, intercept
    black, white = full_span(dtype)
    scale = (white - black) / (span[1] - span[0]) if span[0] != span[1] else 0.0
    return slope * scale, black + (intercept - span[0]) * scale


def bounds(resize: Resize, layout: Layout, extrema: Extrema | None) -> Extrema:
    """What results are held to: 0 to 1 for a range of floats, and the source's own range for `clip`."""
    low, high = (0, 1) if resize.range and result_type(resize, layout).kind == "f" else UNBOUNDED
    if not (resize.clip and extrema):
        return low, high
    scale, offset = mapping(resize, layout, extrema)
    least, greatest = sorted(min(max(end * scale + offset, low), high) for end in extrema)
    return least, greatest


def _check_room(extrema: Extrema, resize: Resize, layout: Layout) -> None:
    dtype, (low, high) = result_type(resize, layout), _room(resize, layout)
    margin = 0 if dtype.kind == "f" else 0.5
    if extrema[0] < low - margin or extrema[1] - high > margin - 1e-9 * bool(margin):
        raise RequestError(
            f"values run from {extrema[0]:.10g} to {extrema[1]:.10g}, but {dtype} holds {low:.10g} to {high:.10g}",
            hint="choose a wider --dtype" + ("" if resize.labels else ", or pass --range LO:HI or --range auto"),
        )


def conversion(resize: Resize, layout: Layout, step: Convert, source: np.dtype) -> Plan:
    """The step, for an array of this type, unless it would change nothing. Alpha stays as opaque as it was."""
    if resize.range and layout.alpha:
        dtype, colours = result_type(resize, layout), layout.shape[CHANNELS] - 1
        opacity = full_span(dtype)[1] / full_span(layout.dtype)[1]
        if (opacity, 0) != (step.scale, step.offset):
            scales, offsets = [*[step.scale] * colours, opacity], [*[step.offset] * colours, 0]
            return channels.rescale(scales, offsets, channels.summing_type(layout.dtype, dtype), step.dtype)
    return () if step == Convert(source) else (step,)


def holding(fill: Fill, layout: Layout, color: str | None) -> Layout:
    """The layout, with the channels that this fill needs: RGB where `color` allows that, and alpha."""
    if color == "rgb" and _needs_colour(fill, layout):
        layout = layout._replace(shape=(*layout.shape[:-1], 3 + layout.alpha), color="rgb")
    if isinstance(fill, str) and rgba_of(fill)[3] < 255 and not layout.alpha and layout.color in ("gray", "rgb"):
        layout = layout._replace(shape=(*layout.shape[:-1], layout.shape[CHANNELS] + 1), alpha=True)
    return layout


def _needs_colour(fill: Fill, layout: Layout) -> bool:
    """Whether this is a grey picture with a fill that only RGB can hold."""
    if layout.shape[CHANNELS] - layout.alpha != 1 or layout.color == "palette":
        return False
    return len(set(rgba_of(fill)[:3])) > 1 if isinstance(fill, str) else len(fill) == 3 + layout.alpha


def fill_for(fill: Fill | None, resize: Resize, layout: Layout, nodata: NoData | None) -> NDArray | None:
    """A stored value of the result's type for each channel. None stands for zeros."""
    count, dtype = layout.shape[CHANNELS], result_type(resize, layout)
    if fill is None:
        if nodata:
            value = nodata[1]
        elif layout.kept_calibration:
            (value,) = _stored((0,), layout.kept_calibration, dtype)
            value = min(max(value, limits(dtype)[0]), limits(dtype)[1])
        else:
            return None
        return np.array([value] * (count - layout.alpha) + [0] * layout.alpha, dtype)
    if isinstance(fill, str):  # Unless values are mapped to the type's span, white is the source's.
        white = full_span(dtype)[1] if resize.range else min(full_span(layout.dtype)[1], limits(dtype)[1])
        values = np.array(_shares(fill, layout)) * min(white, 2**53)
        return (values if dtype.kind == "f" else np.floor(values + 0.5)).astype(dtype)
    if len(fill) not in (1, count):
        raise RequestError(
            f"--fill has {len(fill)} values, but the picture has {count} channel{'s' * (count > 1)}",
            hint="give one value for all channels, one for each, or a colour's name",
        )
    (low, high), calibration = limits(dtype), layout.kept_calibration
    stored = _stored(fill, calibration, dtype) if calibration else fill
    for given, value in zip(fill, stored, strict=True):
        if as_sample(value, dtype) is not None:
            continue
        held = "which holds" if dtype.kind == "f" else "which holds whole numbers from"
        if calibration:
            held, (low, high) = "which with this slope and intercept holds", _real((low, high), calibration)
        raise RequestError(
            f"fill {given:.10g} is not a value of {dtype}, {held} {low:.10g} to {high:.10g}",
            hint="give a fill in the result's type, or change that with --dtype",
        )
    return np.array(stored * (count // len(stored)), dtype)


def _stored(real: tuple[float, ...], calibration: tuple[float, float], dtype: np.dtype) -> tuple[float, ...]:
    """The nearest stored values, which may lie outside the type."""
    stored = (np.array(real, float) - calibration[1]) / calibration[0]
    return tuple((stored if dtype.kind == "f" else np.floor(stored + 0.5)).tolist())


def _shares(name: str, layout: Layout) -> list[float]:
    """The colour in the layout's channels, from 0 to 1."""
    *rgb, alpha = (value / 255 for value in rgba_of(name))
    colours = layout.shape[CHANNELS] - layout.alpha
    if layout.model:  # Extra channels, such as a spot colour, stay empty.
        count = {"gray": 1, "cmyk": 4}.get(layout.model, 3)
        plain = layout._replace(shape=(count + layout.alpha,), color=layout.model, model=None)
        shares = _shares(name, plain)[:count] + [0.0] * (colours - count)
    elif layout.color == "cmyk":
        if not layout.alpha:  # Bare paper shows through.
            rgb = [1 - alpha * (1 - value) for value in rgb]
        brightest = max(rgb)
        shares = [*(1 - value / brightest if brightest else 0 for value in rgb), 1 - brightest]
    elif layout.color == "palette" or (colours not in (1, 3) and len(set(rgb)) > 1):
        held = "palette indices" if layout.color == "palette" else f"{colours} channels that are not a colour"
        raise RequestError(f"fill {name!r} is a colour, but the picture holds {held}", hint="give the fill as numbers")
    elif len(set(rgb)) == 1:
        shares = rgb[:1] * colours
    else:
        shares = rgb if colours == 3 else [float(np.dot(rgb, channels.LUMA))]
    return [*shares, alpha] if layout.alpha else shares
