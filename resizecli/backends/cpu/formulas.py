"""A formula becomes a table on the host, in one call to a kernel."""

import functools
import struct

import numpy as np

from resizecli.backends.cpu.launch import address
from resizecli.backends.cpu.machine_code import Kernel, kernels
from resizecli.filters.curves import Formula, rows_source

ARGUMENTS = struct.Struct("4q 6d 8q")
GROUP_TAPS = 1024  # Curves are evaluated about this many points at a time.


@functools.cache
def kernel() -> Kernel:
    return kernels(("formulas.evaluate", (rows_source(),)))[0]


def evaluate(formula: Formula, outputs: int, taps: int, is_double: bool) -> tuple[np.ndarray, np.ndarray, float]:
    """The `first`, `weights` and `peak` of a table."""
    first, weights = np.empty(outputs, np.int32), np.zeros((outputs, taps), np.float64 if is_double else np.float32)
    pitch = int(2 * formula.radius * formula.stretch) + 1  # No window is longer.
    group = GROUP_TAPS // pitch + 1
    scratch = np.empty(group * pitch)
    arrays = address(first), address(weights), address(scratch)
    kernel().call(ARGUMENTS.pack(*formula, outputs, taps, is_double, *arrays, pitch, group))
    return first, weights, scratch.item(0)
