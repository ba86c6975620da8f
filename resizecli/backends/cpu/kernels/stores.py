"""The last step of a tensor: one channel is scaled, clipped, narrowed and laid out."""

from collections.abc import Callable

import numpy as np
from llvmlite import ir
from numba import types

from resizecli.backends.cpu.kernels.primitives import operation, pointer
from resizecli.backends.cpu.kernels.samples import element

float_at = operation(types.float32, lambda b, address, i: b.load(pointer(b, address, ir.FloatType(), i), align=1))


def channel(dtype: str, source_step: int, target_step: int) -> Callable[..., None]:
    """From float32. Steps count samples, and a constant one lets the loop vectorise; 0 takes it at run time."""
    kind = element(np.dtype(dtype))
    put = operation(types.none, lambda b, to, i, value: b.store(b.fptrunc(value, kind), pointer(b, to, kind, i), 1))

    def kernel(
        source: int, target: int, numbers: int,
        rows: int, source_pitch: int, target_pitch: int, count: int, any_source_step: int, any_target_step: int,
    ) -> None:  # fmt: skip
        scale, offset, low, high = (
            float_at(numbers, 0),
            float_at(numbers, 1),
            float_at(numbers, 2),
            float_at(numbers, 3),
        )
        reading, writing = source_step or any_source_step, target_step or any_target_step
        for row in range(rows):
            line, to = source + row * source_pitch, target + row * target_pitch
            for i in range(count):
                value = float_at(line, i * reading) * scale + offset
                value = low if value < low else value
                put(to, i * writing, high if value > high else value)

    return kernel
