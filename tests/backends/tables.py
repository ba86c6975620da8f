"""Tables and pixels for the back-end tests, made without the package's own sampling code."""

import numpy as np

from resizecli.backends.plan import Picks, Weights


def table_of(length, first, weights, precision="float32"):
    weights = np.ascontiguousarray(weights, np.float64 if precision == "float64" else np.float32)
    first = np.ascontiguousarray(first, np.int32)
    return Weights(length, first, weights, length / len(first), float(abs(weights).sum(1).max()))


def lanczos(length, outputs, precision="float32", lobes=3, antialias=True, flip=False):
    """Taps beyond an edge fold onto it."""
    stretch = max(length / outputs, 1) if antialias else 1
    centre = (np.arange(outputs) + 0.5) * length / outputs - 0.5
    index = np.floor(centre - lobes * stretch).astype(int)[:, None] + 1 + np.arange(int(np.ceil(2 * lobes * stretch)))
    distance = (index - centre[:, None]) / stretch
    raw = np.sinc(distance) * np.sinc(distance / lobes) * (abs(distance) < lobes)
    taps = min(index.shape[1], length)
    first = np.clip(index[:, 0], 0, length - taps)
    weights = np.zeros((outputs, taps))
    np.add.at(weights, (np.arange(outputs)[:, None], index.clip(0, length - 1) - first[:, None]), raw)
    weights /= weights.sum(1, keepdims=True)
    weights[abs(weights) < 1e-12] = 0
    order = slice(None, None, -1 if flip else 1)
    return table_of(length, first[order], weights[order], precision)


def dyadic(length, outputs, rng, precision="float32"):
    """Sixteenths, as in a pyramid, so that sums of small integers are exact."""
    taps = min(5, length)
    first = np.linspace(0, length - taps, outputs).round()
    return table_of(length, first, rng.multinomial(16, np.ones(taps) / taps, outputs) / 16, precision)


def picks(length, index):
    return Picks(length, np.ascontiguousarray(index, np.int32))


def noise(rng, shape, dtype):
    """Over an integer type's whole range, but within what float64 holds exactly; floats lie in 0 to 1."""
    dtype = np.dtype(dtype)
    if dtype.kind == "f":
        return rng.random(shape).astype(dtype)
    limits = np.iinfo(dtype)
    return rng.integers(max(limits.min, -(2**40)), min(limits.max, 2**40), shape, dtype, endpoint=True)
