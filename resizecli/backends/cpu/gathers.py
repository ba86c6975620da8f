"""A gather becomes byte offsets for the copying kernel, or a NumPy slice when that is all it is."""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from resizecli.backends.cpu import launch, threads
from resizecli.backends.cpu.launch import address
from resizecli.backends.cpu.machine_code import Kernel, kernels
from resizecli.backends.cpu.specs import WINDOW, WINDOW_RECORD
from resizecli.backends.plan import CHANNELS, Gather, Picks, Shape, X, Y, result_shape

OUTSIDE = -(1 << 58)  # Stays negative when offsets along the other axes are added.
COMMON_PIXEL_BYTES = (1, 2, 3, 4, 6, 8, 12, 16)
TRANSPOSE_BLOCK = 64  # Source rows whose cache lines are kept while they are read across.


class Copy(NamedTuple):
    """The kernel's arguments, but for the arrays."""

    kernel: Kernel
    lines: np.ndarray
    columns: np.ndarray
    fill: np.ndarray | None  # A whole line of it.
    pixel_bytes: int
    run: tuple[int, int]
    block: int
    line_bytes: int  # Of the source; 0 unless it is read by windows.


@functools.lru_cache(32)
def box(step: Gather) -> tuple[Any, ...] | None:
    """The slices that this gather amounts to, if it is a plain crop."""
    if step.transpose or any(_run(picks) != (0, len(picks)) for picks in step.tables.values()):
        return None
    slices = {axis: slice(picks.index[0], picks.index[-1] + 1) for axis, picks in step.tables.items()}
    return (..., *(slices.get(axis, slice(None)) for axis in range(min(slices, default=0), 0)))


def gather(step: Gather, array: np.ndarray, cores: int) -> np.ndarray:
    out = np.empty(result_shape(step, array.shape), array.dtype)
    if not out.size:
        return out
    how = _prepare(step, array.shape, array.dtype)
    width = len(how.columns)

    def copy(part: slice) -> None:
        ends = address(array), address(out) + part.start * width * how.pixel_bytes, address(how.fill)
        tables = address(how.lines) + 8 * part.start, part.stop - part.start, address(how.columns), width
        records = launch.scratch(width * WINDOW_RECORD) if how.line_bytes else 0
        launch.start(how.kernel, *ends, *tables, how.pixel_bytes, *how.run, how.block, records, how.line_bytes)

    cores = threads.worth(cores, 2 * out.nbytes)
    threads.each(copy, threads.spans(len(how.lines), cores), cores)
    return out


@functools.lru_cache(8)
def _prepare(step: Gather, shape: Shape, dtype: np.dtype) -> Copy:
    assert all(shape[axis] == picks.source_length for axis, picks in step.tables.items()), "kernels trust tables"
    axes = list(range(-len(shape), 0 if CHANNELS in step.tables else CHANNELS))
    if step.transpose:
        axes[Y + len(shape)], axes[X + len(shape)] = X, Y
    *outer, columns = (_offsets(shape, dtype.itemsize, axis, step.tables.get(axis)) for axis in axes)
    lines = functools.reduce(lambda a, b: np.add.outer(a, b).ravel(), outer or [np.zeros(1, np.int64)])
    samples = 1 if CHANNELS in step.tables else shape[CHANNELS]
    size = samples * dtype.itemsize

    fill = None if step.fill is None else np.resize(np.asarray(step.fill, dtype), len(columns) * samples)
    assert fill is not None or min(lines.min(), columns.min()) >= 0
    run, block, line_bytes = (0, 0), TRANSPOSE_BLOCK, 0
    if not step.transpose:
        run, block = _run(step.tables[axes[-1]]) if axes[-1] in step.tables else (0, len(columns)), len(columns)
        length = shape[axes[-1]]
        narrow = size in COMMON_PIXEL_BYTES and 2 * size <= WINDOW <= length * size
        if narrow and not run[1] and max(length, len(columns)) * size < 1 << 31:
            run, line_bytes = (int((columns >= 0).argmax()), 0), length * size
    return Copy(kernel_for(size), lines, columns, fill, size, run, block, line_bytes)


@functools.cache
def kernel_for(pixel_bytes: int) -> Kernel:
    return kernels(("copies.gather", (pixel_bytes if pixel_bytes in COMMON_PIXEL_BYTES else 0,)))[0]


def _offsets(shape: Shape, sample_bytes: int, axis: int, picks: Picks | None) -> np.ndarray:
    stride = np.int64(math.prod(shape[axis:][1:]) * sample_bytes)
    if picks is None:
        return np.arange(shape[axis]) * stride
    return np.where(picks.index < 0, OUTSIDE, picks.index * stride)


def _run(picks: Picks) -> tuple[int, int]:
    """The longest stretch of outputs that are neighbours in the source, if it is a good part of them; else (0, 0)."""
    index = picks.index
    edges = np.flatnonzero(np.concatenate(([True], (np.diff(index) != 1) | (index[:-1] < 0), [True])))
    longest = int(np.diff(edges).argmax())
    start, stop = edges[longest : longest + 2].tolist()
    return (start, stop) if index[start] >= 0 and 2 * (stop - start) > np.count_nonzero(index >= 0) else (0, 0)
