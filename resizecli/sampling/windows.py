"""Each output's window: its first source index, and its weights, not yet held inside the source.

These are the rules and the libraries' habits, which a `Formula` cannot express. Weights are laid out as
(taps, outputs), so that NumPy's inner loops are the long ones.
"""

import math
from collections.abc import Callable
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np
from numpy import float32
from numpy.typing import NDArray

from resizecli.backends.plan import Precision
from resizecli.filters.curves import CURVES
from resizecli.sampling.coordinates import CENTRE_RECIPES, TIE, Span

Windows = tuple[NDArray, NDArray]
_CURVE_NAMES = {"pi": math.pi, "sin": np.sin, "cos": np.cos, "exp": np.exp, "squared": np.square, "where": np.where}


class Method(NamedTuple):
    """How one axis is sampled, with nothing left to a preset."""

    filter: str  # "nearest", or a key of `CURVES` or of `RULES`.
    antialias: bool = True
    cubic_a: float = -0.5
    coords: str = "half-pixel"
    rounding: str = "half-up"
    border: str = "replicate"
    nearest: str = "exact"
    centres: str = "exact"
    precision: Precision = "float32"
    fixed_point: str | None = None  # The library whose rounding of the weights is reproduced.
    sharpening: float = 0.0  # Each weight loses this share of its neighbours, to undo a blur that the source has had.
    like_library: bool = False  # Whether a library's results are reproduced, so that no last bit may move.


def windows(span: Span, method: Method, rows: range) -> Windows:
    """These outputs' windows, normalised, and without any last tap that every window leaves at 0."""
    first, weights = RULES.get(method.filter, _filtered)(span, method, rows)
    if method.sharpening:
        _sharpen(weights, method.sharpening)
    while not np.count_nonzero(weights[-1]):
        weights = weights[:-1]
    if method.filter != "opencv-area":
        weights /= np.add.reduce(weights)
    return first, weights


def _sharpen(weights: NDArray, share: float) -> None:
    """A window's ends are near 0, so it need not grow."""
    side = weights * share
    is_used = weights[-1] != 0  # The last tap of a shorter window is padding.
    weights[1:] -= side[:-1]
    weights[:-1] -= side[1:]
    weights[-1] *= is_used


def interpolates(name: str) -> bool:
    base = CURVES.get(name.rpartition("-")[2])  # A library's own version has its name in front.
    return base is None or base.interpolates


def _stretch(span: Span, method: Method) -> float:
    return max(abs(span.step), 1.0) if method.antialias else 1.0


def _centres(span: Span, method: Method, rows: range) -> NDArray:
    return CENTRE_RECIPES[method.centres](span, method.coords, rows)


@lru_cache
def _curve(name: str) -> Callable[[NDArray, float], NDArray]:
    return eval(f"lambda d, a: {CURVES[name].curve}", _CURVE_NAMES)


def _filtered(span: Span, method: Method, rows: range) -> Windows:
    return _under(method.filter, _centres(span, method, rows), span, method)


def _under(name: str, centres: NDArray, span: Span, method: Method) -> Windows:
    """The windows under the named curve, placed at each of these centres."""
    radius, stretch = CURVES[name].radius, _stretch(span, method)
    first = np.floor(centres + (1 + TIE - radius * stretch))
    offset = first - centres
    taps = math.ceil(radius * stretch - TIE - offset.min())
    distance = np.abs((np.arange(taps)[:, None] + offset) * (1 / stretch))
    weights = _curve(name)(distance.clip(1e-15, radius), method.cubic_a)
    # Zeros must be exact, to keep a NaN out and to show a back end where each window ends.
    weights *= np.abs(weights) > 1e-12 + 4e-15 * max(abs(centres[0]), abs(centres[-1]))
    return first, weights


def _equal(first: NDArray, stop: NDArray) -> Windows:
    counts = stop - first
    return first, (np.arange(counts.max())[:, None] < counts).astype(np.float64)


def _box(span: Span, method: Method, rows: range) -> Windows:
    centres, reach = _centres(span, method, rows) + (1 + TIE), _stretch(span, method) / 2
    return _equal(np.floor(centres - reach), np.floor(centres + reach))


def _area(span: Span, method: Method, rows: range) -> Windows:
    """The share of each source pixel that the output pixel covers."""
    width = abs(span.step)
    left = _centres(span, method, rows) + (0.5 - width / 2)
    first = np.floor(left + TIE)
    edges = np.arange(math.ceil(width) + 2)[:, None] + (first - left)
    weights = np.diff(edges.clip(0, width), axis=0)
    weights *= weights > TIE * min(width, 1)
    weights[0] += ~weights.any(axis=0)  # A region too thin to measure lies in one pixel.
    return first, weights


def _pillow_box(span: Span, method: Method, rows: range) -> Windows:
    """Pillow finds the box's ends in float32, and that rounding decides whether a tap at an end is inside."""
    if method.coords != "half-pixel" or span.step < 0:
        return _box(span, method, rows)
    step = float(float32(span.hi) - float32(span.lo)) / span.outputs
    stretch = max(step, 1.0) if method.antialias else 1.0
    middle = float(float32(span.lo)) + (np.arange(rows.start, rows.stop) + 0.5) * step
    first, weights = _equal(np.floor(middle - stretch / 2 + 0.5), np.floor(middle + stretch / 2 + 0.5))
    position = (np.arange(len(weights))[:, None] + first - middle + 0.5) * (1 / stretch)
    weights *= (position > -0.5) & (position <= 0.5)
    weights[0] += ~weights.any(axis=0)
    return first, weights


def _opencv_area(span: Span, method: Method, rows: range) -> Windows:
    """OpenCV drops slivers, and does not make up their weight."""
    first, weights = _area(span, method, rows)
    return first, weights * (weights > 1e-3) / abs(span.step)


def _opencv_lanczos4(span: Span, method: Method, rows: range) -> Windows:
    centres = _centres(span, method, rows).astype(float32).astype(np.float64)
    return _under("lanczos4", centres, span, method)


def _opencv_enlarging_area(span: Span, method: Method, rows: range) -> Windows:
    j, scale = np.arange(rows.start, rows.stop), span.outputs / span.length
    first = np.floor(j * (1 / scale))
    share = np.maximum((j + 1) - (first + 1) * scale, 0).astype(float32) % 1
    return first, np.array([1 - share, share], np.float64)


def _torch_area(span: Span, method: Method, rows: range) -> Windows:
    edges = np.arange(rows.start, rows.stop + 1) * span.length
    return _equal(edges[:-1] // span.outputs, -(-edges[1:] // span.outputs))


def _tensorflow_cubic(span: Span, method: Method, rows: range) -> Windows:
    """Without antialiasing, TensorFlow reads its weights from a table of 1024 phases."""
    centres = _centres(span, method, rows)
    return _under("cubic", centres if method.antialias else np.rint(centres * 1024) / 1024, span, method)


def _tensorflow_gaussian(span: Span, method: Method, rows: range) -> Windows:
    """TensorFlow's Gaussian is wider than ours, and float32 decides whether a tap at its cut is inside."""
    step = 1 / (span.outputs / float32(span.hi - span.lo))
    stretch = max(abs(step), float32(1)) if method.antialias else float32(1)
    middle = (np.arange(rows.start, rows.stop, dtype=float32) + 0.5) * step + span.lo
    if method.coords != "half-pixel":
        middle = _centres(span, method, rows) + 0.5
    first = np.ceil(middle - 1.5 * stretch - 0.5)
    distance = np.abs((np.arange(int(3 * stretch) + 2, dtype=float32)[:, None] + first + 0.5 - middle) * (1 / stretch))
    return first, np.exp(-2 * distance**2, dtype=np.float64) * (distance < 1.5)


@lru_cache(maxsize=16)
def _hqresize_samples(name: str, cubic_a: float) -> tuple[float, NDArray]:
    radius = round(CURVES[name].radius)
    positions = np.linspace(-radius, radius, 3 if name == "linear" else 64 * radius + 1)
    samples = _curve(name)(np.maximum(np.abs(positions), 1e-15), cubic_a)
    return radius, np.append(samples * (np.abs(samples) > 1e-12), 0)


def _hqresize(name: str, span: Span, method: Method, rows: range) -> Windows:
    """HQResize interpolates a sampled curve at float32 positions, whose rounding also cuts its Gaussian."""
    if method.coords != "half-pixel":
        return _filtered(span, method._replace(filter=name), rows)
    radius, samples = _hqresize_samples(name, method.cubic_a)
    lo, intervals = float32(span.lo), float32(len(samples) - 2)
    extent, outputs = float32(span.hi) - lo, float32(span.outputs)
    reach = radius * abs(extent) / outputs if method.antialias and outputs < abs(extent) else float32(radius)
    if name == "gaussian":
        reach = float32(4 * math.sqrt(2)) * float32(float(0.5 * reach) / math.sqrt(2)) / 2
    step, per_pixel = extent / outputs, intervals / (2 * reach)
    left = np.arange(rows.start, rows.stop, dtype=float32) * step + (
        lo + (0.5 * step - 0.5 - intervals / 2 / per_pixel)
    )
    first = np.ceil(left)
    position = (first - left + np.arange(math.ceil(intervals / per_pixel), dtype=float32)[:, None]) * per_pixel
    return first, np.interp(position, np.arange(len(samples)), samples)


# Filters that are a rule of their own rather than a curve.
RULES: dict[str, Callable[[Span, Method, range], Windows]] = {
    "box": _box,
    "area": _area,
    "pillow-box": _pillow_box,
    "opencv-area": _opencv_area,
    "opencv-enlarging-area": _opencv_enlarging_area,
    "opencv-lanczos4": _opencv_lanczos4,
    "torch-area": _torch_area,
    "tensorflow-cubic": _tensorflow_cubic,
    "tensorflow-gaussian": _tensorflow_gaussian,
    **{f"hqresize-{name}": partial(_hqresize, name) for name in ("linear", "cubic", "lanczos", "gaussian")},
}
