"""Calls to the summing kernels: their arguments, packed weights and scratch memory. Arrays are contiguous."""

import functools
import math
import struct
import threading
from typing import NamedTuple

import numpy as np

from resizecli.backends.cpu.machine_code import Kernel, kernels
from resizecli.backends.cpu.variants import COLUMNS_IN_CACHE, LINE, OUTPUT_ROWS, WEIGHT_BITS, WORK_TYPES, Pass, Variant
from resizecli.backends.plan import CHANNELS, Weights, X, Y

TILE_BYTES = 8192  # Of sums in a row of a tile, so that a strip and its source stay in the second-level cache.
WORK_SIZES = {work: np.dtype(dtype).itemsize for work, dtype in WORK_TYPES.items()}
QUANTISE: Variant = ("tables.quantise", ())

_per_thread = threading.local()


class Packed(NamedTuple):
    arguments: tuple[int, int, int, int]  # first, weights, taps, outputs
    jump: int  # The most that a window moves from one output to the next.
    weights: np.ndarray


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
        (kernel,) = _kernels(variant.work, ("passes.horizontal", (variant,)))
        memory = scratch(_horizontal_bytes(table, packed, inner, variant.work))
        pitch, out_pitch = table.source_length * inner, len(table) * inner
        start(kernel, address(source), 0, pitch, *ends, out_pitch, *packed.arguments, outer, inner, memory)
    else:
        (kernel,) = _kernels(variant.work, ("passes.vertical", (variant,)))
        start(kernel, address(source), 0, inner, *ends, inner, *packed.arguments, inner, outer, table.source_length)


def both_axes(
    variant: Pass, y: Weights, x: Weights, source: np.ndarray, out: np.ndarray, operand: np.ndarray | None
) -> None:
    horizontal_first = _horizontal_first(y, x)
    driver, vertical, horizontal = _fused_kernels(variant, horizontal_first)
    down, across = _packed(y, variant.work), _packed(x, variant.work)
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
def _kernels(work: str, *variants: Variant) -> list[Kernel]:
    return kernels(*variants, *[QUANTISE] * (WORK_TYPES[work] == "int16"))[: len(variants)]


@functools.cache
def _fused_kernels(variant: Pass, horizontal_first: bool) -> list[Kernel]:
    early, late = variant._replace(store=None), variant._replace(load=None)
    vertical, horizontal = (late, early) if horizontal_first else (early, late)
    variants = ("fused.both_axes", ()), ("passes.vertical", (vertical,)), ("passes.horizontal", (horizontal,))
    return _kernels(variant.work, *variants)


def _packed(table: Weights, work: str) -> Packed:
    if packed := table.derived.get(("cpu", work)):
        return packed
    if WORK_TYPES[work] == "int16":
        floats, weights = np.ascontiguousarray(table.weights, np.float32), np.empty(table.weights.shape, np.int32)
        one = 1 << WEIGHT_BITS if work == "fixed" else 16
        start(_kernels("float32", QUANTISE)[0], address(floats), address(weights), *weights.shape, one)
    else:
        weights = np.ascontiguousarray(table.weights, work)
    first = table.first
    assert first.dtype == np.int32 and first.flags.c_contiguous
    jump = int(np.abs(first[1:] - first[:-1]).max(initial=0))
    # If two threads get here together, both must use the copy that the table keeps alive.
    packed = Packed((address(first), address(weights), table.taps, len(table)), jump, weights)
    return table.derived.setdefault(("cpu", work), packed)


def scratch(size: int) -> int:
    """This thread's, kept between calls so that its pages are touched only once."""
    if getattr(_per_thread, "size", 0) < size:
        _per_thread.memory = np.zeros(size + LINE, np.uint8)
        _per_thread.size, _per_thread.address = size, -(-address(_per_thread.memory) // LINE) * LINE
    return _per_thread.address
