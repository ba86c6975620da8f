"""A formula becomes a table on the host, in one call to a kernel."""

import ctypes
import functools
import struct

import numpy as np

from resizecli.backends.cpu.machine_code import Kernel, kernels
from resizecli.filters.curves import Formula, rows_source

ARGUMENTS = struct.Struct("4q 6d 6q")


@functools.cache
def _kernel() -> Kernel:
    return kernels(("formulas.evaluate", (rows_source(),)))[0]


def evaluate(formula: Formula, outputs: int, taps: int, is_double: bool) -> tuple[np.ndarray, np.ndarray, float]:
    """The `first`, `weights` and `peak` of a table."""
    first, weights = np.empty(outputs, np.int32), np.zeros((outputs, taps), np.float64 if is_double else np.float32)
    peak, address, view = ctypes.c_double(), ctypes.addressof, ctypes.c_char.from_buffer  # Quicker than `.ctypes`.
    results = address(view(first.data)), address(view(weights.data)), address(peak)
    _kernel().call(ARGUMENTS.pack(*formula, outputs, taps, is_double, *results))
    return first, weights, peak.value
