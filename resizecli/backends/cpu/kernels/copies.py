"""The gather kernel. Tables hold byte offsets, so flips, crops and transposes are all the same loop."""

from collections.abc import Callable

from llvmlite import ir
from numba import types

from resizecli.backends.cpu.kernels.primitives import (
    I8,
    I32,
    inlined,
    int32_at,
    int64_at,
    move,
    operation,
    pointer,
    set_byte,
    set_int32,
)
from resizecli.backends.cpu.specs import WINDOW, WINDOW_RECORD


def _permute(builder: ir.IRBuilder, to: ir.Value, source: ir.Value, picks: ir.Value) -> None:
    """Reorder 16 bytes. LLVM turns this loop into one instruction, on x86 and on Arm."""
    kind = ir.VectorType(I8, WINDOW)
    values, order = (builder.load(pointer(builder, address, kind), align=1) for address in (source, picks))
    result = ir.Constant(kind, None)
    for k in map(I32, range(WINDOW)):
        result = builder.insert_element(result, builder.extract_element(values, builder.extract_element(order, k)), k)
    builder.store(result, pointer(builder, to, kind), align=1)


permute = operation(types.none, _permute)


@inlined
def plan_windows(records: int, columns: int, start: int, width: int, size: int, line_bytes: int) -> tuple[int, int]:
    """Write a record for each group of columns that one 16-byte load holds, from column `start` on.

    A record says where to load, where to store, and the order of the bytes. A store may run past its group, and the
    next one overwrites the excess. Returns the address after the last record, and the first column not covered.
    """
    x = start
    while x * size + WINDOW <= width * size and int64_at(columns, x) >= 0:
        low = high = int64_at(columns, x)
        stop = x + 1
        while (stop + 1 - x) * size <= WINDOW:
            offset = int64_at(columns, stop)
            if offset < 0 or max(high, offset) + size - min(low, offset) > WINDOW:
                break
            low, high, stop = min(low, offset), max(high, offset), stop + 1
        low = min(low, line_bytes - WINDOW)
        set_int32(records, 0, low)
        set_int32(records, 1, x * size)
        for k in range(WINDOW):
            set_byte(records + 8, k, int64_at(columns, min(x + k // size, stop - 1)) + k % size - low)
        records, x = records + WINDOW_RECORD, stop
    return records, x


@inlined
def shuffle_rows(records: int, end: int, line: int, row: int, second_line: int, second_row: int) -> None:
    for record in range(records, end, WINDOW_RECORD):
        source, to = line + int32_at(record, 0), row + int32_at(record, 1)
        permute(to, source, record + 8)
        permute(to + second_row, source + second_line, record + 8)


def gather(pixel_bytes: int) -> Callable[..., None]:
    """A constant `pixel_bytes` makes each copy a plain load and store; 0 takes the size at run time."""

    @inlined
    def pick(line: int, to: int, columns: int, start: int, stop: int, size: int, fill: int) -> None:
        for x in range(start, stop):
            offset = int64_at(columns, x)
            move(to + x * size, line + offset if offset >= 0 else fill + x * size, size)

    def kernel(
        source: int, to: int, fill: int, lines: int, line_count: int, columns: int, width: int, any_size: int,
        run_start: int, run_stop: int, block: int, records: int, line_bytes: int,
    ) -> None:  # fmt: skip
        """Pixels are copied one by one, except for a run of columns that starts at `run_start`.

        With scratch memory at `records`, the run is shuffled by windows. Without, it is one plain copy that ends at
        `run_stop`. A transpose has no run, and works `block` columns at a time.
        """
        size = pixel_bytes or any_size
        pitch, records_end = width * size, records
        if pixel_bytes and records:
            records_end, run_stop = plan_windows(records, columns, run_start, width, size, line_bytes)
        left, done = 0, -1
        while left < width:
            right = min(left + block, width)
            for y in range(line_count):
                offset, row = int64_at(lines, y), to + y * pitch
                line = source + offset
                if offset < 0:
                    move(row + left * size, fill + left * size, (right - left) * size)
                elif y and offset == int64_at(lines, y - 1):
                    move(row + left * size, row - pitch + left * size, (right - left) * size)
                else:
                    if records:
                        if y != done:  # Two rows share the reading of each record.
                            done = y + 1 if y + 1 < line_count and 0 <= int64_at(lines, y + 1) != offset else y
                            shuffle_rows(
                                records, records_end, line, row, int64_at(lines, done) - offset, (done - y) * pitch
                            )
                    elif run_stop:
                        start = line + int64_at(columns, run_start)
                        move(row + run_start * size, start, (run_stop - run_start) * size)
                    pick(line, row, columns, 0, run_start, size, fill)
                    pick(line, row, columns, max(left, run_stop), right, size, fill)
            left = right

    return kernel
