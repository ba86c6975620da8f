"""What happens to sample values: the result's type, the range that is mapped onto it, and the fill."""

import math
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from resizecli.backends.plan import CHANNELS, Convert, Plan
from resizecli.errors import RequestError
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


def _room(resize: Resize, dtype: np.dtype) -> tuple[float, float]:
    """The values that the type can keep. Labels must not be rounded into one another."""
    if resize.labels and dtype.kind == "f":
        exact = 2 ** (np.finfo(dtype).nmant + 1)
        return -exact, exact
    return limits(dtype)


def _real(ends: Extrema, layout: Layout) -> Extrema:
    if not layout.calibration:
        return ends
    slope, intercept = layout.calibration
    least, greatest = sorted(end * slope + intercept for end in ends)
    return least, greatest


def is_mapped(resize: Resize, layout: Layout) -> bool:
    return bool(resize.range or layout.calibration)


def needs_extrema(resize: Resize, layout: Layout) -> bool:
    if resize.range or resize.dtype is None or (resize.dtype == layout.dtype and not layout.calibration):
        return resize.range == "auto"
    (least, greatest), (low, high) = _real(limits(layout.dtype), layout), _room(resize, np.dtype(resize.dtype))
    return least < low or greatest > high


def mapping(resize: Resize, layout: Layout, extrema: Extrema | None) -> tuple[float, float]:
    """The scale and offset from source values to the result's."""
    dtype, (slope, intercept) = result_type(resize, layout), layout.calibration or (1, 0)
    if needs_extrema(resize, layout):
        if extrema is None:
            raise TypeError("this plan needs the source's extrema")
        extrema = _real(extrema, layout)
        if not resize.range:
            _check_room(extrema, resize, dtype)
    span = extrema if resize.range == "auto" else resize.range
    if resize.range is None or span is None:
        return slope, intercept
    black, white = full_span(dtype)
    scale = (white - black) / (span[1] - span[0]) if span[0] != span[1] else 0.0
    return slope * scale, black + (intercept - span[0]) * scale


def _check_room(extrema: Extrema, resize: Resize, dtype: np.dtype) -> None:
    low, high = _room(resize, dtype)
    margin = 0 if dtype.kind == "f" else 0.5
    if extrema[0] < low - margin or extrema[1] - high > margin - 1e-9 * bool(margin):
        raise RequestError(
            f"values run from {extrema[0]:.10g} to {extrema[1]:.10g}, but {dtype} holds {low:.10g} to {high:.10g}",
            hint="choose a wider --dtype" + ("" if resize.labels else ", or pass --range LO:HI or --range auto"),
        )


def conversion(resize: Resize, layout: Layout, scale: float, offset: float, source: np.dtype, target: np.dtype) -> Plan:
    """Apply that mapping, from an array of one type to another. Alpha stays as opaque as it was."""
    if resize.range and layout.alpha:
        dtype, colours = result_type(resize, layout), layout.shape[CHANNELS] - 1
        opacity = full_span(dtype)[1] / full_span(layout.dtype)[1]
        if (opacity, 0) != (scale, offset):
            working = channels.summing_type(layout.dtype, dtype)
            return channels.rescale([*[scale] * colours, opacity], [*[offset] * colours, 0], working, target)
    return () if source == target and (scale, offset) == (1, 0) else (Convert(target, scale, offset),)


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


def fill_for(fill: Fill | None, layout: Layout, dtype: np.dtype, mapped: bool = False) -> NDArray:
    """A value of this type for each channel. Unless values are `mapped` to the type's span, white is the source's."""
    count = layout.shape[CHANNELS]
    if fill is None:
        return np.zeros(count, dtype)
    if isinstance(fill, str):
        white = full_span(dtype)[1] if mapped else min(full_span(layout.dtype)[1], limits(dtype)[1])
        values = np.array(_shares(fill, layout)) * min(white, 2**53)
        return (values if dtype.kind == "f" else np.floor(values + 0.5)).astype(dtype)
    if len(fill) not in (1, count):
        raise RequestError(
            f"--fill has {len(fill)} values, but the picture has {count} channel{'s' * (count > 1)}",
            hint="give one value for all channels, one for each, or a colour's name",
        )
    low, high = limits(dtype)
    for value in fill:
        if not (low <= value <= high and value % 1 == 0 if dtype.kind != "f" else not high < abs(value) < math.inf):
            raise RequestError(
                f"fill {value:.10g} is not a value of {dtype}, which holds "
                f"{'' if dtype.kind == 'f' else 'whole numbers from '}{low:.10g} to {high:.10g}",
                hint="give a fill in the result's type, or change that with --dtype",
            )
    return np.array(fill * (count // len(fill)), dtype)


def _shares(name: str, layout: Layout) -> list[float]:
    """The colour in the layout's channels, from 0 to 1."""
    *rgb, alpha = (value / 255 for value in rgba_of(name))
    colours = layout.shape[CHANNELS] - layout.alpha
    if layout.color == "cmyk":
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
