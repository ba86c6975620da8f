"""Calls to the summing kernels: their arguments, packed weights and scratch memory. Arrays are contiguous."""

import ctypes
import functools
import math
import threading
from typing import NamedTuple

import numpy as np

from resizecli.backends.cpu.machine_code import Kernel, kernels
from resizecli.backends.cpu.specs import (
    COLUMNS_IN_CACHE,
    LINE,
    MOST_LIVE,
    ONE_PLANE,
    OUTPUT_ROWS,
    WEIGHT_BITS,
    WORK_TYPES,
    KernelSpec,
    Pass,
)
from resizecli.backends.plan import CHANNELS, Weights, X, Y

TILE_BYTES = 8192  # Of sums in a row of a tile, so that a strip and its source stay in the second-level cache.
WORK_SIZES = {work: np.dtype(dtype).itemsize for work, dtype in WORK_TYPES.items()}
ONES = {"fixed": 1 << WEIGHT_BITS, "sixteenths": 16}  # A weight of 1, where weights are integers.
PACK: KernelSpec = ("tables.pack", ())

_per_thread = threading.local()


class Packed(NamedTuple):
    """A table of weights in the form that the kernels read."""

    arguments: tuple[int, int, int, int]  # first, weights, taps, outputs
    jump: int  # The most that a window moves from one output to the next.
    advances: bool  # No window starts before the one before it.
    ends: int  # The address of the rolling kernel's table, or 0.
    live: int  # The most outputs whose windows hold one source row.
    memory: object  # Keeps alive the arrays that these addresses point into.


def address(array: np.ndarray | None) -> int:
    try:  # This is three times as quick as `ctypes.data`, but needs an array that is writable and not empty.
        return 0 if array is None else ctypes.addressof(ctypes.c_char.from_buffer(array))  # type: ignore[arg-type]
    except (TypeError, ValueError):
        return array.ctypes.data  # type: ignore[union-attr]


def start(kernel: Kernel, *arguments: int) -> None:
    kernel.call(kernel.arguments.pack(*arguments))


def one_axis(
    spec: Pass, axis: int, table: Weights, source: np.ndarray, out: np.ndarray, operand: np.ndarray | None
) -> None:
    outer, inner = math.prod(source.shape[:axis]), math.prod(source.shape[axis:][1:])
    packed, ends = _packed(table, spec.work), (address(out), address(operand), 0)
    if axis in (X, CHANNELS):
        (kernel,) = _kernels(("passes.horizontal", (spec,)))
        memory = scratch(_horizontal_bytes(table, packed, inner, spec.work))
        pitch, out_pitch = table.source_length * inner, len(table) * inner
        start(kernel, address(source), 0, pitch, *ends, out_pitch, *packed.arguments, outer, inner, memory, *ONE_PLANE)
    else:
        (kernel,) = _kernels(("passes.vertical", (spec,)))
        start(kernel, address(source), 0, inner, *ends, inner, *packed.arguments, inner, outer, table.source_length)


def both_axes(
    spec: Pass, y: Weights, x: Weights, source: np.ndarray, out: np.ndarray, operand: np.ndarray | None
) -> None:
    work = spec.work
    # The rolling kernel converts each sample once, which helps only integers. It reads every row, used or not.
    suits = source.dtype.kind != "f" and work in ("fixed", "float32") and 1 <= y.stride <= y.taps
    rolls = suits and x.source_length * source.shape[CHANNELS] * WORK_SIZES[work] >= LINE
    down, across = _packed(y, work, by_row=rolls), _packed(x, work)
    run = _rolled if rolls and down.live <= MOST_LIVE and across.advances else _tiled
    run(spec, y, x, down, across, source, out, operand)


def _rolled(
    spec: Pass, y: Weights, x: Weights, down: Packed, across: Packed,
    source: np.ndarray, out: np.ndarray, operand: np.ndarray | None,
) -> None:  # fmt: skip
    rolling, horizontal = _rolling_kernels(spec, down.live)
    channels = source.shape[CHANNELS]
    pitch, horizontal_bytes = x.source_length * channels, _horizontal_bytes(x, across, channels, spec.work)
    memory = scratch(horizontal_bytes + (pitch * WORK_SIZES[spec.work] + LINE) * down.live)
    start(
        horizontal, address(source), 0, pitch, address(out), address(operand), 0, len(x) * channels,
        *across.arguments, len(y), channels, memory,
        math.prod(source.shape[:Y]), y.source_length, rolling.address, down.ends, memory + horizontal_bytes,
    )  # fmt: skip


def _tiled(
    spec: Pass, y: Weights, x: Weights, down: Packed, across: Packed,
    source: np.ndarray, out: np.ndarray, operand: np.ndarray | None,
) -> None:  # fmt: skip
    horizontal_first = is_horizontal_first(y, x)
    driver, vertical, horizontal = _tiled_kernels(spec, horizontal_first)
    size, channels = WORK_SIZES[spec.work], source.shape[CHANNELS]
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
    pitch = ((tile * channels // height + 2) | 1) * height  # An odd number of lines, so rows spread over the cache.

    horizontal_bytes = _horizontal_bytes(x, across, channels, spec.work)
    memory = scratch(horizontal_bytes + rows * pitch * size)
    start(
        driver, address(source), address(out), address(operand), memory, memory + horizontal_bytes,
        *down.arguments, y.source_length, *across.arguments, x.source_length,
        math.prod(source.shape[:Y]), channels, vertical.address, horizontal.address, size, tiles, pitch, room,
    )  # fmt: skip


def is_horizontal_first(y: Weights, x: Weights) -> bool:
    """Whether that order is the cheaper one. Costs count taps for each output; transposing a sample costs four."""
    horizontal = 4 * (x.stride + 1) + x.taps
    return y.stride * horizontal + y.taps < x.stride * y.taps + horizontal and y.stride < 1


def _span(table: Weights, packed: Packed, outputs: int) -> int:
    """The longest stretch of the source that this many neighbouring outputs can read."""
    return min(table.source_length, (outputs - 1) * packed.jump + table.taps)


def _horizontal_bytes(table: Weights, packed: Packed, channels: int, work: str) -> int:
    height = LINE // WORK_SIZES[work]
    columns = max(_span(table, packed, height) * channels, COLUMNS_IN_CACHE)
    return ((channels + 5) * height + columns) * LINE


@functools.cache
def _kernels(*specs: KernelSpec) -> list[Kernel]:
    return kernels(*specs)


@functools.cache
def _tiled_kernels(spec: Pass, horizontal_first: bool) -> list[Kernel]:
    early, late = spec._replace(store=None), spec._replace(load=None)
    vertical, horizontal = (late, early) if horizontal_first else (early, late)
    return kernels(("fused.both_axes", ()), ("passes.vertical", (vertical,)), ("passes.horizontal", (horizontal,)))


@functools.cache
def _rolling_kernels(spec: Pass, live: int) -> list[Kernel]:
    early, late = spec._replace(store=None), spec._replace(load=None)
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
    memory = np.empty(3 + fixed_size + by_row_size, np.int32)  # The kernel reports in the first three.
    first_at, floats_at, report = address(first), address(floats), address(memory)
    fixed = report + 12 if one else 0
    ends = report + 12 + 4 * fixed_size if by_row else 0
    start(_kernels(PACK)[0], first_at, floats_at, taps, outputs, one, fixed, ends, report)
    least, most, live = memory[:3].tolist()
    arguments = first_at, fixed or floats_at, taps, outputs
    packed = Packed(arguments, max(-least, most), least == 0, ends, live, (floats, memory))
    # If two threads get here together, both must use the copy that the table keeps alive.
    return table.derived.setdefault(("cpu", work, by_row), packed)


def scratch(size: int) -> int:
    """The address of this thread's scratch memory. It is kept between calls, to avoid new page faults."""
    if getattr(_per_thread, "size", 0) < size:
        _per_thread.memory = np.zeros(size + LINE, np.uint8)
        _per_thread.size, _per_thread.address = size, -(-address(_per_thread.memory) // LINE) * LINE
    return _per_thread.address
