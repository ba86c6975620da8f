"""Weights in fixed point. In NumPy this step would cost a small picture as much as its sums."""

from collections.abc import Callable

import numpy as np
from llvmlite import ir
from numba import types

from resizecli.backends.cpu.kernels.primitives import I32, operation, pointer, setter

float32_at = operation(types.float32, lambda b, address, i: b.load(pointer(b, address, ir.FloatType(), i)))
set_int32 = setter(I32)


def quantise() -> Callable[..., None]:
    def kernel(weights: int, to: int, outputs: int, taps: int, one: int) -> None:
        for output in range(outputs):
            # Rounding the running total, not each weight, keeps a row's sum exact, and so a flat picture flat.
            total, given = np.float64(1 << 20) + 0.5, 1 << 20
            for i in range(output * taps, (output + 1) * taps):
                total += np.float64(float32_at(weights, i)) * one
                set_int32(to, i, (int(total) - given & 0xFFFF) * 0x10001)
                given = int(total)

    return kernel
