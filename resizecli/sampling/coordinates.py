"""Where each output sample lies in the source. Pixel i is centred on coordinate i, and has edges i and i + 1."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy import float32
from numpy.typing import NDArray

TIE = 1e-9  # Coordinates this close are taken to be equal, as they would be in exact arithmetic.


class Span(NamedTuple):
    """One axis: `outputs` samples, spread between the edges `lo` and `hi` of a source of this length."""

    length: int
    outputs: int
    lo: float
    hi: float

    @property
    def step(self) -> float:
        """Source pixels for each output; negative when flipped."""
        return (self.hi - self.lo) / self.outputs

    @property
    def overhangs(self) -> bool:
        return min(self.lo, self.hi) < 0 or max(self.lo, self.hi) > self.length


def line(span: Span, coords: str) -> tuple[float, float]:
    """The slope and intercept that take an output's index to its coordinate."""
    _, outputs, lo, hi = span
    step = (hi - lo) / outputs
    if coords == "half-pixel" or (coords == "pytorch-half-pixel" and outputs > 1):
        return step, lo + 0.5 * step - 0.5
    return (hi - lo - 1) / (outputs - 1) if coords == "align-corners" and outputs > 1 else step, lo


def centres(span: Span, coords: str, rows: range) -> NDArray[np.float64]:
    slope, intercept = line(span, coords)
    result = np.arange(rows.start, rows.stop, dtype=np.float64)
    result *= slope
    result += intercept
    return result


def float32_centres(span: Span, coords: str, rows: range) -> NDArray[np.float64]:
    """The centres as libraries that work in float32 find them. On a long axis their drift shows in 16-bit results."""
    j, ratio = np.arange(rows.start, rows.stop, dtype=float32), float32(line(span, coords)[0])
    result = (j + 0.5) * ratio - 0.5 if _on_half_pixels(span, coords) else j * ratio
    return result.astype(np.float64) + span.lo


def nearest(span: Span, coords: str, rounding: str, recipe: str = "exact") -> NDArray[np.int64]:
    """The source index of every output. It is not yet held inside the source."""
    return NEAREST_RECIPES[recipe](span, coords, rounding).astype(np.int64)


def _on_half_pixels(span: Span, coords: str) -> bool:
    return coords == "half-pixel" or (coords == "pytorch-half-pixel" and span.outputs > 1)


def _rounded(coordinates: NDArray, rounding: str, tie: float) -> NDArray:
    if rounding in ("half-up", "floor"):
        return np.floor(coordinates + (0.5 * (rounding == "half-up") + tie))
    return np.ceil(coordinates - (0.5 * (rounding == "half-down") + tie))


def _exact(span: Span, coords: str, rounding: str) -> NDArray:
    # The allowance grows with float64's own error, and stays far below the least true gap, 1 / (2 * outputs).
    tie = TIE + 1e-15 * max(abs(span.lo), abs(span.hi))
    return _rounded(centres(span, coords, range(span.outputs)), rounding, tie)


def _running_sum(span: Span, coords: str, rounding: str) -> NDArray:
    """Pillow adds the step up, output by output. So does OpenCV's NEAREST_EXACT."""
    if (coords, rounding) != ("half-pixel", "half-up"):
        return _exact(span, coords, rounding)
    step = float(float32(span.hi) - float32(span.lo)) / span.outputs
    terms = np.full(span.outputs, step)
    terms[0] = float(float32(span.lo)) + step / 2
    return np.floor(terms.cumsum())


def _float64(span: Span, coords: str, rounding: str) -> NDArray:
    """For 16-bit pictures, Pillow multiplies instead."""
    if (coords, rounding) != ("half-pixel", "half-up"):
        return _exact(span, coords, rounding)
    return np.floor((np.arange(span.outputs) + 0.5) * span.step + span.lo)


def _opencv(span: Span, coords: str, rounding: str) -> NDArray:
    if (coords, rounding) != ("asymmetric", "floor"):
        return _running_sum(span, coords, rounding)
    return np.floor(np.arange(span.outputs) * (1 / (span.outputs / span.length)))


def _float32(span: Span, coords: str, rounding: str) -> NDArray:
    """PyTorch, TensorFlow and Arm work in float32."""
    if _on_half_pixels(span, coords) and rounding == "half-up":
        return np.floor((np.arange(span.outputs, dtype=float32) + 0.5) * float32(span.step) + float32(span.lo))
    return _rounded(float32_centres(span, coords, range(span.outputs)), rounding, 0)


def _hqresize(span: Span, coords: str, rounding: str) -> NDArray:
    if (coords, rounding) != ("half-pixel", "half-up"):
        return _exact(span, coords, rounding)
    step = (float32(span.hi) - float32(span.lo)) / float32(span.outputs)
    return np.floor(np.arange(span.outputs, dtype=float32) * step + (float32(span.lo) + 0.5 * step))


def onnx_centres(span: Span, coords: str, rows: range) -> NDArray[np.float64]:
    """ONNX Runtime divides by the float32 scale, where others multiply by its inverse."""
    j, extent = np.arange(rows.start, rows.stop, dtype=float32), float32(span.hi - span.lo)
    scale = float32(span.outputs) / extent
    result: NDArray
    if _on_half_pixels(span, coords):
        result = (j + 0.5) / scale - 0.5
    else:
        result = j * (extent - 1) / max(span.outputs - 1, 1) if coords == "align-corners" else j / scale
    return result.astype(np.float64) + span.lo


def _onnx(span: Span, coords: str, rounding: str) -> NDArray:
    """ONNX Runtime takes anything within a millionth of a half for a tie, but is strict at whole numbers."""
    return _rounded(onnx_centres(span, coords, range(span.outputs)), rounding, 1e-6 if "half" in rounding else 0)


NEAREST_RECIPES: dict[str, Callable[[Span, str, str], NDArray]] = {
    "exact": _exact,
    "running-sum": _running_sum,
    "float64": _float64,
    "opencv": _opencv,
    "float32": _float32,
    "hqresize": _hqresize,
    "onnx": _onnx,
}
CENTRE_RECIPES = {"exact": centres, "float32": float32_centres, "onnx": onnx_centres}
