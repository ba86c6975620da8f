# ruff: noqa: RUF005 (Numba joins tuples with +, and cannot unpack into one.)
"""The plain one-axis kernels, right for every shape. Each output adds its taps in order, so the two agree exactly.

`first` and `weights` point at the row of the table for the first output. Pitches and `*_at` count samples.
Inner functions are cached so that kernels compiled in one process share them: Numba takes 0.1 s for each.
"""

import functools
from collections.abc import Callable

import numpy as np

from resizecli.backends.cpu.kernels.primitives import Compiled, inlined, int32_at, invoke, move, prefetch
from resizecli.backends.cpu.kernels.vectors import REGISTER, Vectors, transposer
from resizecli.backends.cpu.specs import COLUMNS_IN_CACHE, LINE, WORK_TYPES, Pass


@inlined
def reach(first: int, start: int, stop: int, taps: int) -> tuple[int, int]:
    """The span of the source that these outputs read."""
    low = high = int32_at(first, start)
    for output in range(start + 1, stop):
        low, high = min(low, int32_at(first, output)), max(high, int32_at(first, output))
    return low, high + taps


@inlined
def slide(buffer: int, size: int, room: int, base: int, filled: int, low: int, high: int) -> tuple[int, int]:
    """A buffer holds items `base` to `filled`. Make room for `low` to `high`, keeping those that it has."""
    if low < base or low >= filled:
        return low, low
    if high - base > room and low > base:
        move(buffer, buffer + (low - base) * size, (filled - low) * size)
        return low, filled
    return base, filled


def _pixel_lanes(spec: Pass) -> int:
    """The fewest lanes that a vector may have: one, or a whole pixel if alpha is applied."""
    return max(1, *(side.alpha_channels if side else 0 for side in (spec.load, spec.store)))


def _fetchers(spec: Pass, lanes: int) -> list[Compiled]:
    """Functions fetch(address, index) that prefetch `lanes` samples of the source, the result and the operand."""
    load, store = spec.load, spec.store
    dtypes = load and load.dtype, store and store.dtype, store and store.operand
    sizes = (np.dtype(dtype).itemsize if dtype else 0 for dtype in dtypes)
    return [_fetcher(size, lanes * size) if lanes * size >= 16 else _fetcher(0, 0) for size in sizes]


@functools.cache
def _fetcher(sample_bytes: int, count: int) -> Compiled:
    @inlined
    def fetch(address: int, index: int) -> None:
        for offset in range(0, count, LINE):
            prefetch(address + index * sample_bytes + offset)

    return fetch


def _two_rows(spec: Pass, lanes: int) -> Compiled:
    vectors = Vectors(spec, lanes)
    zeros, load, store, add_product = vectors.zeros, vectors.load, vectors.store, vectors.add_product
    fetch, fetch_result, fetch_operand = _fetchers(spec, lanes)

    @inlined
    def fetch_ends(to: int, operand: int, at: int) -> None:
        fetch_result(to, at)
        fetch_operand(operand, at)

    @inlined
    def two_rows(
        source: int, at: int, gap: int, pitch: int, to: int, operand: int, upper_to: int, lower_to: int,
        width: int, weights: int, upper_weight: int, lower_weight: int, taps: int,
    ) -> None:  # fmt: skip
        """Two outputs, whose windows start `gap` rows apart, share each load where they overlap."""
        alone = min(gap, taps)
        for left in range(0, width, lanes):
            x = min(left, width - lanes)
            upper = lower = zeros(0)
            here = at + x
            for tap in range(alone):
                fetch(source, here + (gap + max(gap, taps)) * pitch)  # Rows that the next pair is first to read.
                upper = add_product(upper, load(source, here), weights, upper_weight + tap)
                here += pitch
            here = at + x + gap * pitch
            for tap in range(taps - alone):
                values = load(source, here)
                upper = add_product(upper, values, weights, upper_weight + alone + tap)
                lower = add_product(lower, values, weights, lower_weight + tap)
                here += pitch
            for tap in range(taps - alone, taps):
                fetch(source, here + 2 * gap * pitch)
                lower = add_product(lower, load(source, here), weights, lower_weight + tap)
                here += pitch
            fetch_ends(to, operand, 2 * lower_to - upper_to + x)
            fetch_ends(to, operand, 3 * lower_to - 2 * upper_to + x)
            store(to, operand, upper_to + x, upper)
            store(to, operand, lower_to + x, lower)

    return two_rows


def vertical(spec: Pass) -> Callable[..., None]:
    """Sum whole rows: any axis but the last two."""
    lanes = 4 * REGISTER // np.dtype(WORK_TYPES[spec.work]).itemsize
    wide, narrow = _two_rows(spec, lanes), _two_rows(spec, _pixel_lanes(spec))

    def kernel(
        source: int, source_at: int, source_pitch: int, to: int, operand: int, to_at: int, to_pitch: int,
        first: int, weights: int, taps: int, outputs: int, width: int, planes: int, source_rows: int,
    ) -> None:  # fmt: skip
        for _ in range(planes):
            for output in range(0, outputs, 2):
                upper, lower = output, min(output + 1, outputs - 1)
                if int32_at(first, upper) > int32_at(first, lower):
                    upper, lower = lower, upper
                top = int32_at(first, upper)
                arguments = (
                    source, source_at + top * source_pitch, int32_at(first, lower) - top, source_pitch,
                    to, operand, to_at + upper * to_pitch, to_at + lower * to_pitch,
                    width, weights, upper * taps, lower * taps, taps,
                )  # fmt: skip
                if width >= lanes:
                    wide(*arguments)
                else:
                    narrow(*arguments)
            source_at += source_rows * source_pitch
            to_at += outputs * to_pitch

    return kernel


@functools.cache
def _column_sums(spec: Pass, height: int, group: int) -> Compiled:
    vectors = Vectors(spec, height * group)
    zeros, load, store, add_product = vectors.zeros, vectors.load, vectors.store, vectors.add_product

    @inlined
    def column_sums(
        columns: int, to: int, first: int, weights: int, taps: int, start: int, stop: int, channels: int
    ) -> None:
        """Sums two output pixels at a time. Each load of a weight serves `group` channels."""
        step = channels * height
        for left in range(start, stop, 2):
            right = min(left + 1, stop - 1)
            for lane in range(0, step, height * group):
                left_at, right_at = int32_at(first, left) * step + lane, int32_at(first, right) * step + lane
                a = b = zeros(0)
                for tap in range(taps):
                    a = add_product(a, load(columns, left_at + tap * step), weights, left * taps + tap)
                    b = add_product(b, load(columns, right_at + tap * step), weights, right * taps + tap)
                store(to, 0, (left - start) * step + lane, a)
                store(to, 0, (right - start) * step + lane, b)

    return column_sums


@functools.cache
def _row_copier(spec: Pass, height: int) -> Compiled:
    """Copies up to `height` samples of each row, converting them as the spec says."""
    narrow = _pixel_lanes(spec)
    block, pixel = Vectors(spec, height), Vectors(spec, narrow)
    fetch, fetch_result, _ = _fetchers(spec, height)
    load_block, store_block, load_pixel, store_pixel = block.load, block.store, pixel.load, pixel.store

    @inlined
    def copy(
        source: int, at: int, pitch: int, to: int, operand: int, to_at: int, to_pitch: int, rows: int, width: int
    ) -> None:
        if width >= height:
            for row in range(rows):
                fetch(source, at + row * pitch + 4 * height)
                fetch_result(to, to_at + row * to_pitch + 4 * height)
                store_block(to, operand, to_at + row * to_pitch, load_block(source, at + row * pitch))
        else:
            for row in range(rows):
                for x in range(0, width, narrow):
                    store_pixel(to, operand, to_at + row * to_pitch + x, load_pixel(source, at + row * pitch + x))

    return copy


def horizontal(spec: Pass) -> Callable[..., None]:
    """Sum along rows. Each strip is transposed so that a vector is one column, for any number of channels."""
    work = np.dtype(WORK_TYPES[spec.work])
    size, height, turned = work.itemsize, LINE // work.itemsize, 16 // work.itemsize
    transpose = transposer(work)
    ones, twos, threes = (_column_sums(spec._replace(load=None, store=None), height, group) for group in (1, 2, 3))
    copy_in = _row_copier(spec._replace(store=None), height)
    copy_out = _row_copier(spec._replace(load=None), height)
    loads, stores = spec.load is not None, spec.store is not None

    def kernel(
        source: int, source_at: int, source_pitch: int, to: int, operand: int, to_at: int, to_pitch: int,
        first: int, weights: int, taps: int, outputs: int, all_rows: int, channels: int, scratch: int,
        planes: int, source_rows: int, rolling: int, ends: int, carried: int,
    ) -> None:  # fmt: skip
        """If `rolling` is a kernel's address, that kernel first shrinks the source vertically, strip by strip."""
        tile, sums = scratch, scratch + height * LINE
        columns = sums + (channels + 2) * height * LINE  # A row's last tile may start up to a tile before this.
        strips = (all_rows + height - 1) // height
        for strip in range(planes * strips):
            plane, top = strip // strips, strip % strips * height
            plane_at, rows = source_at + plane * source_rows * source_pitch, min(height, all_rows - top)
            at, out_at = plane_at + top * source_pitch, to_at + (plane * all_rows + top) * to_pitch
            base = filled = 0
            for left in range(0, outputs, height):
                stop = min(left + height, outputs)
                # A short last run steps back far enough to fill a tile.
                start = max(min(left, stop - (height + channels - 1) // channels), 0)
                if rolling:  # The windows are then known to be in order.
                    low, high = int32_at(first, start), int32_at(first, stop - 1) + taps
                else:
                    low, high = reach(first, start, stop, taps)
                low, high = low * channels, high * channels
                base, filled = slide(columns, LINE, COLUMNS_IN_CACHE, base, filled, low, high)
                origin = columns - base * LINE
                while filled < high:
                    if loads:
                        x = max(min(filled, source_pitch - height), 0)
                        copy_in(source, at + x, source_pitch, tile, 0, 0, height, rows, source_pitch)
                        for k in range(0, min(height, source_pitch), turned):
                            transpose(tile + k * size, LINE, origin + (x + k) * LINE, LINE)
                        filled = min(x + height, source_pitch)
                    elif rolling:
                        span = (source, plane_at, source_pitch, filled, high, origin, tile)
                        invoke(rolling, *(span + (ends, carried, top, all_rows)))
                        filled += (high - filled + height - 1) // height * height
                    else:
                        transpose(source + (at + filled) * size, source_pitch * size, origin + filled * LINE, LINE)
                        filled += turned

                arguments = (origin, sums, first, weights, taps, start, stop, channels)
                if channels % 3 == 0:
                    threes(*arguments)
                elif channels % 2 == 0:
                    twos(*arguments)
                else:
                    ones(*arguments)

                width, row_at = (stop - start) * channels, out_at + start * channels
                for sample in range(0, width, height):
                    x = max(min(sample, width - height), 0)
                    for k in range(0, rows, turned):
                        if stores:
                            transpose(sums + x * LINE + k * size, LINE, tile + k * LINE, LINE)
                        else:
                            row = to + (row_at + k * to_pitch + x) * size
                            transpose(sums + x * LINE + k * size, LINE, row, to_pitch * size)
                    if stores:
                        copy_out(tile, 0, height, to, operand, row_at + x, to_pitch, rows, width)

    return kernel
