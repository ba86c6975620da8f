"""A gather becomes byte offsets for the copying kernel, or a NumPy slice when that is all it is."""

import functools

import numpy as np

from resizecli.backends.cpu import threads
from resizecli.backends.cpu.launch import address, start
from resizecli.backends.cpu.machine_code import Kernel, kernels
from resizecli.backends.plan import CHANNELS, Gather, Picks, X, Y, result_shape

OUTSIDE = -(1 << 58)  # Stays negative when offsets along the other axes are added.
COMMON_PIXEL_BYTES = (1, 2, 3, 4, 6, 8, 12, 16)
TRANSPOSE_BLOCK = 64  # Source rows whose cache lines are kept while they are read across.


def gather(step: Gather, array: np.ndarray, cores: int) -> np.ndarray:
    for axis, picks in step.tables.items():
        assert picks.source_length == array.shape[axis], "kernels trust their tables"
    out = np.empty(result_shape(step, array.shape), array.dtype)
    if not out.size:
        return out
    cores = threads.worth(cores, 2 * out.nbytes)
    if not step.transpose and all(_run(picks) == (0, len(picks)) for picks in step.tables.values()):
        starts = {axis: int(picks.index[0]) for axis, picks in step.tables.items()}
        box = array[tuple(slice(at := starts.get(axis, 0), at + out.shape[axis]) for axis in range(-out.ndim, 0))]
        threads.each(lambda part: np.copyto(out[part], box[part]), threads.spans(len(out), cores), cores)
        return out

    axes = list(range(-array.ndim, 0 if CHANNELS in step.tables else CHANNELS))
    if step.transpose:
        axes[Y + array.ndim], axes[X + array.ndim] = X, Y
    *outer, columns = (_offsets(array, axis, step.tables.get(axis)) for axis in axes)
    lines = functools.reduce(lambda a, b: np.add.outer(a, b).ravel(), outer or [np.zeros(1, np.int64)])
    pitch = out.nbytes // len(lines)
    size = pitch // len(columns)

    fill = None
    if step.fill is not None:
        fill = np.empty((pitch // out.itemsize // out.shape[CHANNELS], out.shape[CHANNELS]), out.dtype)
        fill[:] = step.fill
    assert fill is not None or min(lines.min(), columns.min()) >= 0
    run, block = (0, 0), TRANSPOSE_BLOCK
    if not step.transpose:
        run, block = _run(step.tables[axes[-1]]) if axes[-1] in step.tables else (0, len(columns)), len(columns)
    kernel = _kernel(size if size in COMMON_PIXEL_BYTES else 0)

    def copy(part: slice) -> None:
        ends = address(array), address(out) + part.start * pitch, address(fill)
        tables = address(lines[part]), part.stop - part.start, address(columns), len(columns)
        start(kernel, *ends, *tables, size, *run, block)

    threads.each(copy, threads.spans(len(lines), cores), cores)
    return out


@functools.cache
def _kernel(pixel_bytes: int) -> Kernel:
    return kernels(("copies.gather", (pixel_bytes,)))[0]


def _offsets(array: np.ndarray, axis: int, picks: Picks | None) -> np.ndarray:
    stride = np.int64(array.strides[axis])
    if picks is None:
        return np.arange(array.shape[axis]) * stride
    return np.where(picks.index < 0, OUTSIDE, picks.index * stride)


def _run(picks: Picks) -> tuple[int, int]:
    """The longest stretch of outputs that are neighbours in the source, or (0, 0) if none is worth a block copy."""
    if "cpu run" not in picks.derived:
        index = picks.index
        edges = np.flatnonzero(np.concatenate(([True], (np.diff(index) != 1) | (index[:-1] < 0), [True])))
        longest = int(np.diff(edges).argmax())
        start, stop = edges[longest : longest + 2].tolist()
        picks.derived["cpu run"] = (
            (start, stop) if index[start] >= 0 and stop - start >= min(16, len(index)) else (0, 0)
        )
    return picks.derived["cpu run"]
