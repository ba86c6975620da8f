"""Weights as the summing kernels read them. In NumPy, packing them takes as long as resizing a small picture."""

from collections.abc import Callable

import numpy as np
from llvmlite import ir
from numba import types

from resizecli.backends.cpu.kernels.primitives import inlined, int32_at, operation, pointer, set_int32
from resizecli.backends.cpu.specs import MOST_LIVE

float32_at = operation(types.float32, lambda b, address, i: b.load(pointer(b, address, ir.FloatType(), i)))
ALL_BUT_SIGN = 0x7FFFFFFF


@inlined
def quantise(weights: int, to: int, outputs: int, taps: int, one: int) -> None:
    for output in range(outputs):
        # Rounding the running total, not each weight, keeps a row's sum exact, and so a flat picture flat.
        total, given = np.float64(1 << 20) + 0.5, 1 << 20
        for i in range(output * taps, (output + 1) * taps):
            total += np.float64(float32_at(weights, i)) * one
            set_int32(to, i, (int(total) - given & 0xFFFF) * 0x10001)
            given = int(total)


@inlined
def find_ends(first: int, weights: int, taps: int, outputs: int, ends: int) -> int:
    """Fill `ends`: no output reads above row `ends[0]`, and output j reads only rows before `ends[j + 1]`.

    Returns the most outputs that are unfinished ("live") at one row.
    """
    top, bottom, live = int32_at(first, 0) + taps, 0, 2
    for output in range(outputs):
        start, stop = output * taps, (output + 1) * taps
        to_row = int32_at(first, output) - start
        while start < stop - 1 and not int32_at(weights, start) & ALL_BUT_SIGN:
            start += 1
        while start < stop - 1 and not int32_at(weights, stop - 1) & ALL_BUT_SIGN:
            stop -= 1
        top, bottom = min(top, start + to_row), max(bottom, stop + to_row)
        set_int32(ends, output + 1, bottom)
        while live <= min(output, MOST_LIVE) and int32_at(ends, output + 1 - live) > start + to_row:
            live += 2  # Only even counts, since each count needs its own kernel.
    set_int32(ends, 0, top)
    return live


@inlined
def list_by_row(first: int, weights: int, taps: int, outputs: int, ends: int, live: int) -> None:
    """After the ends come each source row's weights, for the outputs that are live there."""
    to = ends + 4 * (outputs + 1)
    for oldest in range(outputs):
        for k in range(live):
            output = min(oldest + k, outputs - 1)
            for row in range(int32_at(ends, oldest), int32_at(ends, oldest + 1)):
                tap = row - int32_at(first, output)
                set_int32(to, row * live + k, int32_at(weights, output * taps + tap) if 0 <= tap < taps else 0)


def pack() -> Callable[..., None]:
    def kernel(
        first: int, weights: int, taps: int, outputs: int, one: int, fixed: int, by_row: int, report: int
    ) -> None:
        """Fills `fixed` and `by_row`, if given. Reports a window's least and greatest move, and how many are live."""
        least = most = live = 0
        for output in range(1, outputs):
            move = int32_at(first, output) - int32_at(first, output - 1)
            least, most = min(least, move), max(most, move)
        if fixed:
            quantise(weights, fixed, outputs, taps, one)
            weights = fixed
        if by_row:
            live = find_ends(first, weights, taps, outputs, by_row)
            if live <= MOST_LIVE:
                list_by_row(first, weights, taps, outputs, by_row, live)
        set_int32(report, 0, least)
        set_int32(report, 1, most)
        set_int32(report, 2, live)

    return kernel
