"""Calls to the summing kernels: their arguments, packed weights and scratch memory. Arrays are contiguous."""

import functools
import math
import struct
import threading
from typing import NamedTuple

import numpy as np

from resizecli.backends.cpu.machine_code import Kernel, kernels
from resizecli.backends.cpu.variants import (
    COLUMNS_IN_CACHE,
    LINE,
    MOST_LIVE,
    ONE_PLANE,
    OUTPUT_ROWS,
    WEIGHT_BITS,
    WORK_TYPES,
    Pass,
    Variant,
)
from resizecli.backends.plan import CHANNELS, Weights, X, Y

TILE_BYTES = 8192  # Of sums in a row of a tile, so that a strip and its source stay in the second-level cache.
WORK_SIZES = {work: np.dtype(dtype).itemsize for work, dtype in WORK_TYPES.items()}
ONES = {"fixed": 1 << WEIGHT_BITS, "sixteenths": 16}  # A weight of 1, where weights are integers.
PACK: Variant = ("tables.pack", ())

_per_thread = threading.local()


class Packed(NamedTuple):
    arguments: tuple[int, int, int, int]  # first, weights, taps, outputs
    jump: int  # The most that a window moves from one output to the next.
    advances: bool  # No window starts before the one before it.
    ends: int  # The rolling kernel's table, if it was asked for, and how many outputs it must keep live.
    live: int
    memory: object  # What those addresses point into.


def address(array: np.ndarray | None) -> int:
    return 0 if array is None else array.ctypes.data


def start(kernel: Kernel, *arguments: int) -> None:
    kernel.call(struct.pack(f"{len(arguments)}q", *arguments))


def one_axis(
    variant: Pass, axis: int, table: Weights, source: np.ndarray, out: np.ndarray, operand: np.ndarray | None
) -> None:
    outer, inner = math.prod(source.shape[:axis]), math.prod(source.shape[axis:][1:])
    packed, ends = _packed(table, variant.work), (address(out), address(operand), 0)
    if axis in (X, CHANNELS):
        (kernel,) = _kernels(("passes.horizontal", (variant,)))
        memory = scratch(_horizontal_bytes(table, packed, inner, variant.work))
        pitch, out_pitch = table.source_length * inner, len(table) * inner
        start(kernel, address(source), 0, pitch, *ends, out_pitch, *packed.arguments, outer, inner, memory, *ONE_PLANE)
    else:
        (kernel,) = _kernels(("passes.vertical", (variant,)))
        start(kernel, address(source), 0, inner, *ends, inner, *packed.arguments, inner, outer, table.source_length)


def both_axes(
    variant: Pass, y: Weights, x: Weights, source: np.ndarray, out: np.ndarray, operand: np.ndarray | None
) -> None:
    work = variant.work
    # Rolling saves converting a sample more than once, which floats do not need, and it reads every row.
    suits = source.dtype.kind != "f" and work in ("fixed", "float32") and 1 <= y.stride <= y.taps
    rolls = suits and x.source_length * source.shape[CHANNELS] * WORK_SIZES[work] >= LINE
    down, across = _packed(y, work, by_row=rolls), _packed(x, work)
    run = _rolled if rolls and down.live <= MOST_LIVE and across.advances else _tiled
    run(variant, y, x, down, across, source, out, operand)


def _rolled(
    variant: Pass, y: Weights, x: Weights, down: Packed, across: Packed,
    source: np.ndarray, out: np.ndarray, operand: np.ndarray | None,
) -> None:  # fmt: skip
    rolling, horizontal = _rolling_kernels(variant, down.live)
    channels = source.shape[CHANNELS]
    pitch, horizontal_bytes = x.source_length * channels, _horizontal_bytes(x, across, channels, variant.work)
    memory = scratch(horizontal_bytes + (pitch * WORK_SIZES[variant.work] + LINE) * down.live)
    start(
        horizontal, address(source), 0, pitch, address(out), address(operand), 0, len(x) * channels,
        *across.arguments, len(y), channels, memory,
        math.prod(source.shape[:Y]), y.source_length, rolling.address, down.ends, memory + horizontal_bytes,
    )  # fmt: skip


def _tiled(
    variant: Pass, y: Weights, x: Weights, down: Packed, across: Packed,
    source: np.ndarray, out: np.ndarray, operand: np.ndarray | None,
) -> None:  # fmt: skip
    horizontal_first = _horizontal_first(y, x)
    driver, vertical, horizontal = _tiled_kernels(variant, horizontal_first)
    size, channels = WORK_SIZES[variant.work], source.shape[CHANNELS]
    height = LINE // size

    width = len(x) if horizontal_first else min(x.source_length, _span(x, across, len(x)))
    few_rows = horizontal_first or y.taps <= 8  # Then a wider tile fits, and memory is read in longer runs.
    tiles = min(len(x), -(-width * channels * size // (TILE_BYTES * (4 if few_rows else 1))))
    tile = -(-len(x) // tiles)
    if horizontal_first:
        room = _span(y, down, OUTPUT_ROWS) + height
        rows = room + 2 * height
    else:
        room, rows, tile = 0, height, _span(x, across, tile)
    pitch = (tile * channels // height + 2 | 1) * height  # An odd number of lines, so rows spread over the cache.

    horizontal_bytes = _horizontal_bytes(x, across, channels, variant.work)
    memory = scratch(horizontal_bytes + rows * pitch * size)
    start(
        driver, address(source), address(out), address(operand), memory, memory + horizontal_bytes,
        *down.arguments, y.source_length, *across.arguments, x.source_length,
        math.prod(source.shape[:Y]), channels, vertical.address, horizontal.address, size, tiles, pitch, room,
    )  # fmt: skip


def _horizontal_first(y: Weights, x: Weights) -> bool:
    """Costs are in taps for each output. Turning a sample costs about four."""
    horizontal = 4 * (x.stride + 1) + x.taps
    return y.stride * horizontal + y.taps < x.stride * y.taps + horizontal and y.stride < 1


def _span(table: Weights, packed: Packed, outputs: int) -> int:
    """No run of this many outputs reads more of the source."""
    return min(table.source_length, (outputs - 1) * packed.jump + table.taps)


def _horizontal_bytes(table: Weights, packed: Packed, channels: int, work: str) -> int:
    height = LINE // WORK_SIZES[work]
    columns = max(_span(table, packed, height) * channels, COLUMNS_IN_CACHE)
    return ((channels + 5) * height + columns) * LINE


@functools.cache
def _kernels(*variants: Variant) -> list[Kernel]:
    return kernels(*variants)


@functools.cache
def _tiled_kernels(variant: Pass, horizontal_first: bool) -> list[Kernel]:
    early, late = variant._replace(store=None), variant._replace(load=None)
    vertical, horizontal = (late, early) if horizontal_first else (early, late)
    return kernels(("fused.both_axes", ()), ("passes.vertical", (vertical,)), ("passes.horizontal", (horizontal,)))


@functools.cache
def _rolling_kernels(variant: Pass, live: int) -> list[Kernel]:
    early, late = variant._replace(store=None), variant._replace(load=None)
    return kernels(("rolling.columns", (early, live)), ("passes.horizontal", (late,)))


def _packed(table: Weights, work: str, by_row: bool = False) -> Packed:
    if packed := table.derived.get(("cpu", work, by_row)):
        return packed
    first, one = table.first, ONES.get(work, 0)
    assert first.dtype == np.int32 and first.flags.c_contiguous
    floats = np.ascontiguousarray(table.weights, np.float32 if one else work)
    outputs, taps = floats.shape
    fixed_size = floats.size if one else 0
    by_row_size = outputs + 1 + MOST_LIVE * table.source_length if by_row else 0
    memory = np.empty(3 + fixed_size + by_row_size, np.int32)  # The kernel's report comes first.
    first_at, floats_at, report = address(first), address(floats), address(memory)
    fixed, ends = report + 12 if one else 0, report + 12 + 4 * fixed_size if by_row else 0
    start(_kernels(PACK)[0], first_at, floats_at, taps, outputs, one, fixed, ends, report)
    least, most, live = memory[:3].tolist()
    arguments = first_at, fixed or floats_at, taps, outputs
    packed = Packed(arguments, max(-least, most), least == 0, ends, live, (floats, memory))
    # If two threads get here together, both must use the copy that the table keeps alive.
    return table.derived.setdefault(("cpu", work, by_row), packed)


def scratch(size: int) -> int:
    """This thread's, kept between calls so that its pages are touched only once."""
    if getattr(_per_thread, "size", 0) < size:
        _per_thread.memory = np.zeros(size + LINE, np.uint8)
        _per_thread.size, _per_thread.address = size, -(-address(_per_thread.memory) // LINE) * LINE
    return _per_thread.address
