"""PNG's row filters, undone by a kernel."""

import numpy as np

from resizecli.backends.cpu.launch import address, start
from resizecli.backends.cpu.machine_code import kernels


def unfilter(rows: np.ndarray, pixel_bytes: int) -> np.ndarray:
    """`rows` is contiguous bytes, and each row starts with its filter's number."""
    height, length = len(rows), rows.shape[1] - 1
    out = np.empty((1 + height, length), np.uint8)
    out[0] = 0
    start(kernels(("png_filters.unfilter", (pixel_bytes,)))[0], address(rows), address(out[1:]), height, length)
    return out[1:]
