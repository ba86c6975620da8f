# ruff: noqa: RUF005 (Numba joins tuples with +, and cannot unpack into one.)
"""Both image axes in one sweep: the two plain kernels take turns on a tile that stays in cache.

`vertical` and `horizontal` are those kernels' addresses, so one copy of this code serves every type. `size` is the
bytes of a sum. `buffer` has rows `pitch` samples apart, which must hold a tile and one more line.
"""

from collections.abc import Callable

from resizecli.backends.cpu.kernels.passes import reach, slide
from resizecli.backends.cpu.kernels.primitives import invoke
from resizecli.backends.cpu.specs import LINE, ONE_PLANE, OUTPUT_ROWS


def both_axes() -> Callable[..., None]:
    def kernel(
        source: int, to: int, operand: int, scratch: int, buffer: int,
        y_first: int, y_weights: int, y_taps: int, rows: int, source_rows: int,
        x_first: int, x_weights: int, x_taps: int, columns: int, source_columns: int,
        planes: int, channels: int, vertical: int, horizontal: int, size: int, tiles: int, pitch: int, room: int,
    ) -> None:  # fmt: skip
        """`room` is the rows that the buffer holds if the horizontal pass goes first, and otherwise 0."""
        height, weight_size = LINE // size, max(size, 4)
        source_pitch, to_pitch = source_columns * channels, columns * channels
        for plane in range(planes):
            for tile in range(tiles):
                left, right = tile * columns // tiles, (tile + 1) * columns // tiles
                source_at, to_at = plane * source_rows * source_pitch, plane * rows * to_pitch + left * channels
                across = (x_first + left * 4, x_weights + left * x_taps * weight_size, x_taps, right - left)
                start, stop = reach(x_first, left, right, x_taps)
                top = base = filled = 0
                while top < rows:
                    count = min(OUTPUT_ROWS if room else height, rows - top)
                    down = (y_first + top * 4, y_weights + top * y_taps * weight_size, y_taps, count)
                    output = (to, operand, to_at + top * to_pitch, to_pitch)
                    if room:
                        low, high = reach(y_first, top, top + count, y_taps)
                        base, filled = slide(buffer, pitch * size, room, base, filled, low, high)
                        while filled < high:
                            more = min(height, source_rows - filled)
                            strip = (source, source_at + filled * source_pitch, source_pitch)
                            into = (buffer, 0, (filled - base) * pitch, pitch)
                            invoke(horizontal, *(strip + into + across + (more, channels, scratch) + ONE_PLANE))
                            filled += more
                        width = (right - left) * channels
                        invoke(vertical, *((buffer, -base * pitch, pitch) + output + down + (width, 1, 0)))
                    else:
                        strip = (source, source_at + start * channels, source_pitch)
                        width = (stop - start) * channels
                        invoke(vertical, *(strip + (buffer, 0, 0, pitch) + down + (width, 1, 0)))
                        strip = (buffer, -start * channels, pitch)
                        invoke(horizontal, *(strip + output + across + (count, channels, scratch) + ONE_PLANE))
                    top += count

    return kernel
