"""A plan, a region at a time: which source samples a region reads, and what computing it costs."""

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any

import numpy as np

from resizecli.backends.base import Backend
from resizecli.backends.plan import (
    POSITION_BITS,
    Convert,
    Gather,
    Picks,
    Plan,
    Step,
    Sum,
    Warp,
    Weights,
    X,
    Y,
    result_shape,
)
from resizecli.image.lazy import LazyArray, Region, Shape, Stored, block_shape, extent, relative, tiles

MOST_READINGS = 1.9  # Of the source, by blocks that overlap. Beyond this, the work is arranged another way.
_AMPLE = 1 << 30  # Larger blocks would save nothing, and progress would stall.


def narrow(plan: Plan, region: Region) -> tuple[Region, Plan]:
    """The source region that this region of the result reads, and the plan that makes the one from the other."""
    parts, steps = list(region), list(plan)
    for number, step in reversed(list(enumerate(plan))):
        if isinstance(step, Convert):
            continue
        if isinstance(step, Warp):
            steps[number] = _narrow_warp(step, parts)
            continue
        if isinstance(step, Gather) and step.transpose:
            parts[X], parts[Y] = parts[Y], parts[X]
        tables: Any = {}
        for axis, table in step.tables.items():
            parts[axis], tables[axis] = _window(table, parts[axis])
        steps[number] = replace(step, tables=tables)
    return tuple(parts), tuple(steps)


def _narrow_warp(step: Warp, parts: list[slice]) -> Warp:
    """The step for these outputs alone. `parts` become the box of the source that holds all their taps."""
    outputs = [*(parts[axis] for axis in step.axes), slice(0, 1)][:3]
    lengths, rows, boxes = extent((*outputs,)), [], []
    for (*slopes, origin), taps, length in zip(step.matrix, step.taps, step.source_lengths, strict=True):
        origin += sum(slope * part.start for slope, part in zip(slopes, outputs, strict=True))
        moves = [slope * (n - 1) for slope, n in zip(slopes, lengths, strict=True)]
        low, high = (origin + sum(pick(move, 0) for move in moves) >> POSITION_BITS for pick in (min, max))
        start = min(max(low - taps // 4, 0), length - 1)
        boxes.append(slice(start, min(max(high + 2 + taps // 4, start + 1), length)))
        rows.append((*slopes, origin - (start << POSITION_BITS)))
    for axis, box in zip(step.axes, boxes, strict=False):
        parts[axis] = box
    return step._replace(matrix=tuple(rows), source_lengths=extent((*boxes,)), lengths=lengths)


def _window(table: Weights | Picks, outputs: slice) -> tuple[slice, Weights | Picks]:
    if isinstance(table, Weights):
        return table.window(outputs)
    index = table.index[outputs]
    inside = index[index >= 0]
    start, stop = (int(inside.min()), int(inside.max()) + 1) if inside.size else (0, 1)
    return slice(start, stop), Picks(stop - start, np.where(index < 0, index, index - start))


@dataclass(frozen=True)
class Computed(LazyArray):
    """The result of a plan on another lazy array: exactly the pixels that running it whole would give.

    A region that would need more than `budget` bytes is put together from smaller ones.
    """

    source: LazyArray
    plan: Plan
    backend: Backend
    budget: int
    operand: LazyArray | None = None  # For a last step that has a sign.
    finished: Callable[[Region], None] | None = None  # Told of each region as it is computed.

    @cached_property
    def shape(self) -> Shape:  # type: ignore[override]
        shape = self.source.shape
        for step in self.plan:
            shape = result_shape(step, shape)
        return shape

    @cached_property
    def dtype(self) -> np.dtype:  # type: ignore[override]
        return next((step.dtype for step in reversed(self.plan) if not isinstance(step, Gather)), self.source.dtype)

    def __getitem__(self, region: Region) -> np.ndarray:
        lengths = extent(region)
        if self.cost(lengths)[0] <= self.budget:
            return self._compute(region)
        spare = max(self.budget - math.prod(lengths) * self.dtype.itemsize, self.budget // 2)
        block = block_shape(self, spare, within=lengths)
        if block == lengths:
            return self._compute(region)
        return _assembled(region, tiles(region, block), self._compute, self.dtype)

    def best_block(self, unit: Shape, in_order: bool) -> Shape:
        block = block_shape(self, self.budget if in_order else min(self.budget, _AMPLE), unit, in_order)
        if not in_order or self.readings(block) <= MOST_READINGS:
            return block
        # Thin slices overlap too much. A thicker one can be put together from blocks of a better shape.
        thick = block_shape(Stored(self.__getitem__, self.shape, self.dtype), self.budget // 2, unit, in_order)
        return max(block, thick, key=math.prod)

    def readings(self, block: Shape) -> float:
        """About how many times blocks of this shape read each sample that is needed."""
        part, everything = (self.source.cost(reduce(_reach, self.plan[::-1], each))[1] for each in (block, self.shape))
        return part / everything * math.prod(-(-length // n) for length, n in zip(self.shape, block, strict=True))

    def cost(self, block: Shape) -> tuple[int, int]:
        block, sizes = (*block[:-1], self.shape[-1]), [self.source.dtype.itemsize]
        for step in self.plan:
            sizes.append(sizes[-1] if isinstance(step, Gather) else step.dtype.itemsize)
        # Writers may copy the result once.
        total = math.prod(block) * (sizes[-1] + (self.operand.dtype.itemsize if self.operand else 0))
        for step, size in zip(reversed(self.plan), reversed(sizes), strict=False):
            before = _reach(block, step)
            total += math.prod(block) * size + _scratch(step, before, block)
            block = before
        held, moved = self.source.cost(block)
        return held + total, moved + total

    def _compute(self, asked: Region) -> np.ndarray:
        region = (*asked[:-1], slice(0, self.shape[-1]))  # Channels depend on each other, through alpha.
        for number, step in enumerate(self.plan):
            if isinstance(step, Gather) and any(len(_jumps(picks)) for picks in step.tables.values()):
                pixels = self._across_jumps(number, step, region)
                break
        else:
            pixels = self._run(self.source, self.plan, region, self.operand)
        if self.finished:
            self.finished(asked)
        return pixels[..., asked[-1]]

    def _run(self, source: LazyArray, plan: Plan, region: Region, operand: LazyArray | None = None) -> np.ndarray:
        needed, part = narrow(plan, region)
        operands = self.backend.upload([operand[region]]) if operand else ()
        return self.backend.download(self.backend.run([part], self.backend.upload([source[needed]]), operands))[0]

    def _across_jumps(self, number: int, step: Gather, region: Region) -> np.ndarray:
        """A wrapped border reads both ends of an axis. Fetch them apart, not with all that lies between."""
        before = Computed(self.source, self.plan[:number], self.backend, self.budget)
        wrap, rest = replace(step, transpose=False), self.plan[number + 1 :]
        if step.transpose:
            rest = (Gather({}, transpose=True), *rest)

        def wrapped(region: Region) -> np.ndarray:
            cuts = [[part] for part in region]
            for axis, picks in step.tables.items():
                start, stop = region[axis].start, region[axis].stop
                edges = [start, *(int(jump) for jump in _jumps(picks) if start < jump < stop), stop]
                cuts[axis] = list(itertools.starmap(slice, itertools.pairwise(edges)))
            parts = itertools.product(*cuts)
            return _assembled(region, parts, lambda part: self._run(before, (wrap,), part), before.dtype)

        return self._run(Stored(wrapped, result_shape(wrap, before.shape), before.dtype), rest, region, self.operand)


def _assembled(
    region: Region, parts: Iterator[Region], compute: Callable[[Region], np.ndarray], dtype: np.dtype
) -> np.ndarray:
    result = np.empty(extent(region), dtype)
    for part in parts:
        result[relative(part, region)] = compute(part)
    return result


def _jumps(picks: Picks) -> np.ndarray:
    """The outputs at which the picks leap from one end of the source to the other, against their direction."""
    if "jumps" not in picks.derived:
        moves = np.diff(picks.index)
        moves[(picks.index[1:] < 0) | (picks.index[:-1] < 0)] = 0
        backward = moves * np.sign(np.sign(moves).sum()) < 0
        picks.derived["jumps"] = np.flatnonzero(backward & (abs(moves) > max(picks.source_length // 2, 8))) + 1
    return picks.derived["jumps"]


def _span(table: Weights | Picks, outputs: int) -> int:
    """No run of this many outputs reads more source samples."""
    if "travel" not in table.derived:
        if isinstance(table, Weights):
            moves = np.diff(table.first)
        else:
            moves = np.diff(table.index)
            moves[(table.index[1:] < 0) | (table.index[:-1] < 0)] = 0
            moves[_jumps(table) - 1] = 1
        table.derived["travel"] = np.concatenate([[0], np.cumsum(abs(moves))])
    travel = table.derived["travel"]
    distance = int((travel[outputs - 1 :] - travel[: len(travel) - outputs + 1]).max())
    return min(distance + (table.taps if isinstance(table, Weights) else 1), table.source_length)


def _reach(block: Shape, step: Step) -> Shape:
    if isinstance(step, Convert):
        return block
    lengths = list(block)
    if isinstance(step, Warp):
        for axis, slopes, taps, length in zip(step.axes, step.matrix, step.taps, step.source_lengths, strict=False):
            travel = sum(abs(slope) * (block[along] - 1) for slope, along in zip(slopes, step.axes, strict=False))
            lengths[axis] = min((travel >> POSITION_BITS) + 3 + taps // 2, length)
        return tuple(lengths)
    if isinstance(step, Gather) and step.transpose:
        lengths[X], lengths[Y] = lengths[Y], lengths[X]
    for axis, table in step.tables.items():
        lengths[axis] = _span(table, lengths[axis])
    return tuple(lengths)


def _scratch(step: Step, before: Shape, after: Shape) -> int:
    """The floats that a back end may hold between the passes of a sum."""
    if isinstance(step, Warp):  # The CPU takes channels apart, and puts them together again.
        return (math.prod(before) + math.prod(after)) * step.dtype.itemsize
    if not isinstance(step, Sum):
        return 0
    counts = [math.prod(before)]
    for axis in sorted(step.tables, key=lambda axis: after[axis] / before[axis]):
        counts.append(counts[-1] // before[axis] * after[axis])
    between = counts if step.light else counts[1:-1]
    floats = sum(sorted(between)[-2:])
    return (2 * (floats + counts[-1]) if step.nodata else floats) * (8 if step.precision == "float64" else 4)
