"""The gather kernel. Tables hold byte offsets, so flips, crops and transposes are all the same loop."""

from collections.abc import Callable

from resizecli.backends.cpu.kernels.primitives import inlined, int64_at, move


def gather(pixel_bytes: int) -> Callable[..., None]:
    """A constant `pixel_bytes` makes each copy a plain load and store; 0 takes the size at run time."""

    @inlined
    def pick(line: int, to: int, columns: int, start: int, stop: int, size: int, fill: int) -> None:
        for x in range(start, stop):
            offset = int64_at(columns, x)
            move(to + x * size, line + offset if offset >= 0 else fill + x * size, size)

    def kernel(
        source: int, to: int, fill: int, lines: int, line_count: int, columns: int, width: int, any_size: int,
        run_start: int, run_stop: int, block: int,
    ) -> None:  # fmt: skip
        """Columns `run_start` to `run_stop` are adjacent in the source. A transpose works `block` columns at a time."""
        size = pixel_bytes or any_size
        pitch = width * size
        left = 0
        while left < width:
            right = min(left + block, width)
            for y in range(line_count):
                offset, row = int64_at(lines, y), to + y * pitch
                if offset < 0:
                    move(row + left * size, fill + left * size, (right - left) * size)
                elif y and offset == int64_at(lines, y - 1):
                    move(row + left * size, row - pitch + left * size, (right - left) * size)
                elif run_stop:
                    pick(source + offset, row, columns, 0, run_start, size, fill)
                    start = source + offset + int64_at(columns, run_start)
                    move(row + run_start * size, start, (run_stop - run_start) * size)
                    pick(source + offset, row, columns, run_stop, width, size, fill)
                else:
                    pick(source + offset, row, columns, left, right, size, fill)
            left = right

    return kernel
