"""The tables for one axis."""

import math
from functools import lru_cache

import numpy as np

from resizecli.backends.formula_weights import FormulaWeights
from resizecli.backends.plan import Picks, Weights
from resizecli.filters.curves import CURVES, NUMBERS, Formula
from resizecli.sampling import tables
from resizecli.sampling.coordinates import TIE, Span, line, nearest
from resizecli.sampling.windows import Method, interpolates, windows

# Each tap that is added in float32 may cost 1/500 of a 16-bit level, or 1/130000 of an 8-bit one.
MOST_FLOAT32_TAPS, MOST_8_BIT_TAPS = 256, 32768


def most_taps(span: Span, method: Method) -> float:
    """About how many samples an output reads."""
    if method.filter == "nearest" or not (method.antialias or method.filter.endswith("area")):
        return 1
    curve = CURVES.get(method.filter.rpartition("-")[2])
    return min(span.length, abs(span.step) * (2 * curve.radius if curve else 1))


def copies(span: Span, method: Method) -> bool:
    """Whether every output is one source sample, unchanged."""
    if method.filter == "nearest":
        return True
    return abs(span.hi - span.lo) == span.outputs and span.lo % 1 == 0 and interpolates(method.filter)


def has_formula(method: Method) -> bool:
    return method.filter in CURVES and method.border == "replicate" and not method.like_library


def formula_weights(span: Span, method: Method, rows: range) -> FormulaWeights:
    """The table of a method that `has_formula`. No weight is worked out here, so a new size costs little."""
    slope, intercept = line(span, method.coords)
    length, outputs, lo, hi = span
    step = abs(hi - lo) / outputs
    radius, stretch = CURVES[method.filter].radius, step if step > 1 and method.antialias else 1.0
    reach = radius * stretch - TIE
    # With a whole step every window has the same phase. Otherwise some window is as long as any can be.
    taps = math.ceil(2 * reach) if slope % 1 else math.ceil(intercept + reach) - math.floor(intercept + 1 - reach)
    number = NUMBERS[method.filter]
    formula = Formula(
        number, rows.start, 0, length, slope, intercept, radius, stretch, method.cubic_a, method.sharpening
    )
    return FormulaWeights(formula, length, len(rows), taps if taps < length else length, method.precision == "float64")


@lru_cache(maxsize=256)
def sample(span: Span, method: Method, rows: range) -> tuple[Picks | None, Weights | None]:
    """The tables of a gather and then a sum, which make these outputs. Either is None if it would change nothing."""
    if copies(span, method):
        return _picked(span, method, rows), None
    if has_formula(method):
        return None, formula_weights(span, method, rows)
    first, weights = windows(span, method, rows)
    dtype = np.float64 if method.precision == "float64" else np.float32
    stride = abs(line(span, method.coords)[0])
    arguments = first.astype(np.int32), weights.T, span.length, method.border, stride, dtype
    # Reflected windows far outside the source would run to and fro, which no kernel is tuned for.
    repeats = method.border == "wrap" or (method.border == "reflect" and span.overhangs)
    # A window as long as the source is folded onto it, since padding would be many times its size.
    if method.border == "constant" or (repeats and len(weights) < span.length):
        picks, table = tables.pad(*arguments)
    else:
        picks, table = None, tables.fold(*arguments)
    if method.fixed_point:
        _round_weights(table.weights, method.fixed_point)
    return picks, table


def _picked(span: Span, method: Method, rows: range) -> Picks | None:
    if len(rows) == span.outputs == span.length == span.hi and span.lo == 0:
        return None
    if method.filter == "nearest":
        index = nearest(span, method.coords, method.rounding, method.nearest)[rows.start : rows.stop]
    else:
        index = nearest(span, "half-pixel", "half-up")[rows.start : rows.stop]
    # Libraries hold an index inside the source when only its rounding took it out.
    border = "replicate" if method.like_library and not span.overhangs else method.border
    return tables.picks(tables.inside(index, span.length, border), span.length)


def _round_weights(weights: np.ndarray, library: str) -> None:
    """Pillow keeps 22 bits of each weight, and PyTorch as many as let the largest fit in an int16."""
    bits = 22
    while library == "torch" and bits and int(0.5 + float(weights.max()) * 2**bits) >= 2**15:
        bits -= 1
    weights[:] = np.trunc(weights * 2**bits + np.copysign(0.5, weights)) / 2**bits
