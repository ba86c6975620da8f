"""PNG's row filters, undone by a kernel."""

import numpy as np

from resizecli.backends.cpu.launch import address, start
from resizecli.backends.cpu.machine_code import kernels

_LAST_FILTER = 4


def unfilter(rows: np.ndarray, pixel_bytes: int, above: np.ndarray | None = None) -> np.ndarray:
    """`rows` is contiguous bytes, and each row starts with its filter's number. `above` is the row before them."""
    if (highest := rows[:, 0].max()) > _LAST_FILTER:
        raise ValueError(f"{highest} is not a row filter")
    height, length = len(rows), rows.shape[1] - 1
    out = np.empty((1 + height, length), np.uint8)
    out[0] = 0 if above is None else above
    start(kernels(("png_filters.unfilter", (pixel_bytes,)))[0], address(rows), address(out[1:]), height, length)
    return out[1:]
