"""The kernels of `backends/pixels.py` as steps of a routine."""

from collections.abc import Callable

import numpy as np

from resizecli.backends.base import Array, Backend
from resizecli.backends.pixels import Form
from resizecli.ops.routine import Pointwise

Kernel = Callable[..., None]


def mapped(kernel: Kernel, form: Form, *arrays: Array, channels: int, dtype: np.dtype) -> Pointwise:
    """A new array, which the kernel fills from these."""

    def function(backend: Backend, *blocks: Array) -> Array:
        return backend.per_pixel(
            kernel.__name__, form, [backend.zeros((*blocks[0].shape[:-1], channels), dtype), *blocks]
        )

    return Pointwise(function, arrays, channels, dtype)


def accumulated(
    kernel: Kernel, form: Form, total: Array | None, *arrays: Array, channels: int, dtype: np.dtype
) -> Pointwise:
    """`total`, which the kernel changes where it lies. None stands for zeros."""
    if total is None:
        return mapped(kernel, form, *arrays, channels=channels, dtype=dtype)._replace(kept=True)
    return Pointwise(
        lambda backend, *blocks: backend.per_pixel(kernel.__name__, form, blocks), (total, *arrays), overwrites=True
    )
