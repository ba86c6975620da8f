"""An unsharp mask in the plane: r + amount * (r - Gaussian(r)). Edge pixels are repeated, and alpha is left alone."""

from functools import lru_cache

import numpy as np

from resizecli.backends.base import Array
from resizecli.backends.plan import CHANNELS, Light, Precision, Sum, Weights, X, Y
from resizecli.ops.channels import summing_type
from resizecli.ops.layout import Layout
from resizecli.ops.resize.values import full_span
from resizecli.ops.routine import Call, Routine
from resizecli.sampling.tables import fold


def finish(layout: Layout, array: Array, amount: float, sigma: float) -> Routine[Array]:
    take_detail, add_detail = _sums(layout, amount, sigma)
    detail = yield Call((take_detail,), array, operand=array)
    return (yield Call((add_detail,), detail, operand=array))


@lru_cache(maxsize=64)
def _sums(layout: Layout, amount: float, sigma: float) -> tuple[Sum, Sum]:
    real, channels = summing_type(layout.dtype), layout.shape[CHANNELS]
    precision: Precision = "float64" if real == np.float64 else "float32"
    blur = {axis: _gaussian(layout.shape[axis], sigma, real) for axis in (Y, X)}
    if layout.alpha:  # The blur is weighted by alpha, or the hidden colour around a cut-out would give it a halo.
        light = Light(full_span(layout.dtype)[1], alpha=True) if channels in (2, 4) else None
        gains = {CHANNELS: _gains([*[amount] * (channels - 1), 0], real)}
    else:
        light, gains = None, {Y: _gains([amount] * layout.shape[Y], real)}
    if layout.dtype == np.uint8 and not layout.alpha and amount <= 1:
        # Whole levels of detail take half the time. A larger amount would magnify their rounding beyond one level.
        real, precision = np.dtype(np.int16), "fixed"
    return Sum(blur, real, precision, light=light, sign=-1), Sum(gains, layout.dtype, precision, sign=1)


def _gaussian(length: int, sigma: float, dtype: np.dtype) -> Weights:
    radius = int(4 * sigma + 0.5)  # As in SciPy.
    weights = np.exp(-0.5 * (np.arange(-radius, radius + 1) / sigma) ** 2)
    return fold(
        np.arange(length) - radius, np.tile(weights / weights.sum(), (length, 1)), length, "replicate", 1, dtype
    )


def _gains(factors: list[float], dtype: np.dtype) -> Weights:
    return fold(np.arange(len(factors)), np.array(factors)[:, None], len(factors), "replicate", 1, dtype)
