"""Compile every kernel that a type can need, so that no later size stalls a loop.

Which kernels a sum runs depends on its tables. So a tiny sum is run with each kind of table.
"""

import itertools
from dataclasses import replace

import numpy as np

from resizecli.backends.cpu import formulas, gathers, machine_code
from resizecli.backends.cpu.sums import weighted_sum
from resizecli.backends.plan import CHANNELS, Step, Sum, Weights, X, Y

_LENGTHS = {-4: 4, Y: 24, X: 32}
_Kind = tuple[float, int] | None  # A table's stride and taps, or no table.
_DEPTHS: tuple[_Kind, ...] = (None, (2, 2), (0.5, 2))
_HEIGHTS: tuple[_Kind, ...] = (None, (2, 4), (2, 8), (2, 12), (2, 1), (0.5, 2))  # Three roll, and two are tiled.
_WIDTHS: tuple[_Kind, ...] = (None, (2, 4))
_WEIGHTS = ((1 / 16, 1), (0.07, 1), (0.07, 2))  # Each with its peak. They choose the arithmetic for 8-bit samples.

_done: set[object] = set()


def compile_for(step: Step, array: np.ndarray) -> None:
    """Load all that steps like this one need, on arrays like this one of any size."""
    options = None
    if isinstance(step, Sum) and step.tables and CHANNELS not in step.tables:
        options = step.dtype, step.precision, step.bias, step.light, step.nodata and repr(step.nodata)  # It may be NaN.
    if (key := (options, array.dtype, array.shape[CHANNELS], array.ndim)) in _done:
        return
    with machine_code.one_compiler():
        gathers.kernel_for(array.itemsize * array.shape[CHANNELS])
        if isinstance(step, Sum) and options:
            gathers.kernel_for(step.dtype.itemsize * array.shape[CHANNELS])
            formulas.kernel()
            _run_examples(step, array)
    _done.add(key)


def _run_examples(step: Sum, like: np.ndarray) -> None:
    pixels = np.zeros((*_LENGTHS.values(), like.shape[CHANNELS]), like.dtype.name)
    depths, weights = _DEPTHS if like.ndim > 3 else [None], _WEIGHTS if like.dtype == np.uint8 else _WEIGHTS[:1]
    for kinds, (weight, peak) in itertools.product(itertools.product(depths, _HEIGHTS, _WIDTHS), weights):
        axes = zip(_LENGTHS.items(), kinds, strict=True)
        if tables := {axis: _table(length, kind, weight, peak) for (axis, length), kind in axes if kind}:
            weighted_sum(replace(step, tables=tables), pixels, None, 1)


def _table(length: int, kind: tuple[float, int], weight: float, peak: float) -> Weights:
    stride, taps = kind
    first = np.arange(0, length - taps + 1, stride).astype(np.int32)
    return Weights(length, first, np.full((len(first), taps), weight, np.float32), stride, peak)
