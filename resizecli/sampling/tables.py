"""Raw windows, which may leave the source, become tables that never do."""

import numpy as np
from numpy.typing import DTypeLike, NDArray

from resizecli.backends.formula_weights import FormulaWeights
from resizecli.backends.plan import Picks, Weights


def inside(index: NDArray, length: int, border: str) -> NDArray:
    """The sample that stands in for each index; -1 for the constant border's fill."""
    if border == "constant":
        return np.where((index >= 0) & (index < length), index, -1)
    if border == "wrap":
        return index % length
    if border == "reflect":
        period = max(2 * length - 2, 1)
        index = index % period
        return np.minimum(index, period - index)
    return np.minimum(np.maximum(index, 0), length - 1)


def picks(index: NDArray, length: int) -> Picks:
    return Picks(length, np.ascontiguousarray(index, np.int32))


def fold(
    first: NDArray, weights: NDArray, length: int, border: str, stride: float, dtype: DTypeLike = np.float32
) -> Weights:
    """The table for `weights[j, t]` on sample `first[j] + t`, under the replicate, reflect or renormalize border.

    Wrap will do too, if the windows are no shorter than the source.
    """
    taps = weights.shape[1]
    kept = min(taps, length)
    table = np.array(weights[:, :kept], dtype, order="C")
    starts = np.minimum(np.maximum(first, 0), length - kept)
    edge = (starts != first).nonzero()[0] if kept == taps else np.arange(len(first))
    if len(edge):
        index, rows = first[edge, None] + np.arange(taps), weights[edge]
        target = inside(index, length, border)
        if border == "renormalize":
            rows = _renormalized(rows, target == index)
        elif border == "reflect":
            starts[edge] = np.minimum(target.min(axis=1), length - kept)
        target += (np.arange(0, len(edge) * kept, kept) - starts[edge])[:, None]
        table[edge] = np.bincount(target.ravel(), rows.ravel(), len(edge) * kept).reshape(-1, kept)
    return Weights(length, starts.astype(np.int32, copy=False), table, stride, _peak(table))


def pad(
    first: NDArray, weights: NDArray, length: int, border: str, stride: float, dtype: DTypeLike = np.float32
) -> tuple[Picks | None, Weights]:
    """The same for any border, as a gather that pads the source, where one is needed, and a table for its result."""
    start, stop = int(first.min()), int(first.max()) + weights.shape[1]
    if start >= 0 and stop <= length:
        return None, fold(first, weights, length, "replicate", stride, dtype)
    if border == "constant":  # One sample of fill at each end stands for all the rest.
        start, stop = min(max(start, -1), length), max(min(stop, length + 1), 0)
    padded = picks(inside(np.arange(start, stop), length, border), length)
    return padded, fold(first - start, weights, stop - start, "replicate", stride, dtype)


def shifted(table: Weights, start: int, length: int) -> Weights:
    """The table for a source of this length, which holds the table's own from `start` on."""
    if length == table.source_length:
        return table
    if isinstance(table, FormulaWeights):
        return FormulaWeights(table.formula._replace(start=start), length, len(table), table.taps, table.is_double)
    return Weights(length, table.first + np.int32(start), table.weights, table.stride, table.peak)


def mirrored(table: Weights) -> Weights:
    """The table that takes the mirrored source to the mirrored result."""
    first = table.source_length - table.taps - table.first[::-1]
    return Weights(table.source_length, first, table.weights[::-1, ::-1].copy(), table.stride, table.peak)


def _renormalized(rows: NDArray, within: NDArray) -> NDArray:
    kept = rows * within
    total = kept.sum(axis=1, keepdims=True)
    # Well outside the source only lobes are left, which may cancel. There the edge is replicated.
    sound = total > 0.25 * np.abs(kept).sum(axis=1, keepdims=True)
    return np.where(sound, kept / np.where(sound, total, 1), rows)


def _peak(table: NDArray) -> float:
    return float(np.einsum("jt->j", np.abs(table)).max())  # Several times quicker than `sum` on short rows.
