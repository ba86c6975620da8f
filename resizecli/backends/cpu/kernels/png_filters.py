"""Undoing PNG's row filters. Each byte depends on the one before, so NumPy cannot do it, and libpng is slower."""

from collections.abc import Callable

from numba import types

from resizecli.backends.cpu.kernels.primitives import I8, I64, inlined, operation, pointer, set_byte

byte_at = operation(types.int64, lambda b, address, i: b.zext(b.load(pointer(b, address, I8, i)), I64))
SUB, UP, AVERAGE, PAETH = 1, 2, 3, 4


@inlined
def paeth(left: int, above: int, corner: int) -> int:
    """Whichever is nearest to `left + above - corner`. Masks replace branches, which noisy pixels mispredict."""
    gap = left - above
    low = above + (gap & gap >> 63)
    high = left + above - low
    pivot = 3 * corner - left - above
    nearer = low ^ (low ^ corner) & (pivot - high) >> 63
    return high ^ (high ^ nearer) & (low - pivot) >> 63


def unfilter(step: int) -> Callable[..., None]:
    """`step` is the bytes in a pixel."""

    def kernel(source: int, row: int, rows: int, length: int) -> None:
        """Each source row starts with its filter's number. A row of zeros lies before `row`."""
        for _ in range(rows):
            kind, line, above = byte_at(source, 0), source + 1, row - length
            for i in range(step):
                share = byte_at(above, i) >> (kind == AVERAGE) if kind > SUB else 0
                set_byte(row, i, byte_at(line, i) + share)
            if kind == PAETH:
                for i in range(step, length):
                    guess = paeth(byte_at(row, i - step), byte_at(above, i), byte_at(above, i - step))
                    set_byte(row, i, byte_at(line, i) + guess)
            elif kind == AVERAGE:
                for i in range(step, length):
                    set_byte(row, i, byte_at(line, i) + (byte_at(row, i - step) + byte_at(above, i) >> 1))
            else:
                neighbour, mask = row - step if kind == SUB else above, 255 if kind else 0
                for i in range(step, length):
                    set_byte(row, i, byte_at(line, i) + (byte_at(neighbour, i) & mask))
            source, row = line + length, row + length

    return kernel
