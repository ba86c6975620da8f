"""A plan, a region at a time: which source samples a region reads, and the blocks that fit a budget."""

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from resizecli.backends.base import Backend
from resizecli.backends.plan import Convert, Gather, Picks, Plan, Step, Sum, Weights, X, Y, result_shape

Shape = tuple[int, ...]
Region = tuple[slice, ...]  # A start and a stop for each axis.

_BLOCK_OVERHEAD = 1 << 18  # What starting a block costs, as the bytes that could be moved meanwhile.
_AMPLE = 1 << 30  # Larger blocks would save nothing, and progress would stall.


def whole(shape: Shape) -> Region:
    return tuple(slice(0, length) for length in shape)


def extent(region: Region) -> Shape:
    return tuple(part.stop - part.start for part in region)


def tiles(region: Region, block: Shape) -> Iterator[Region]:
    """The region cut into blocks, in C order."""
    cuts = (
        [slice(start, min(start + step, part.stop)) for start in range(part.start, part.stop, step)]
        for part, step in zip(region, block, strict=True)
    )
    return itertools.product(*cuts)


def narrow(plan: Plan, region: Region) -> tuple[Region, Plan]:
    """The source region that this region of the result reads, and the plan that makes the one from the other."""
    parts, steps = list(region), list(plan)
    for number, step in reversed(list(enumerate(plan))):
        if isinstance(step, Convert):
            continue
        if isinstance(step, Gather) and step.transpose:
            parts[X], parts[Y] = parts[Y], parts[X]
        tables: Any = {}
        for axis, table in step.tables.items():
            parts[axis], tables[axis] = _window(table, parts[axis])
        steps[number] = replace(step, tables=tables)
    return tuple(parts), tuple(steps)


def _window(table: Weights | Picks, outputs: slice) -> tuple[slice, Weights | Picks]:
    if isinstance(table, Weights):
        return table.window(outputs)
    index = table.index[outputs]
    inside = index[index >= 0]
    start, stop = (int(inside.min()), int(inside.max()) + 1) if inside.size else (0, 1)
    return slice(start, stop), Picks(stop - start, np.where(index < 0, index, index - start))


class Lazy(Protocol):
    """An array that gives any region of itself on demand. It can serve as `Picture.pixels`."""

    @property
    def shape(self) -> Shape: ...

    @property
    def dtype(self) -> np.dtype: ...

    def __call__(self, region: Region) -> np.ndarray: ...

    def cost(self, block: Shape) -> tuple[int, int]:
        """For a region of this shape, wherever it lies: the bytes held at once, and the bytes moved."""


@dataclass(frozen=True)
class Stored:
    """An array in a file."""

    read: Callable[[Region], np.ndarray]
    shape: Shape
    dtype: np.dtype
    grain: Shape | None = None  # What is decoded whole when any sample of it is read.

    def __call__(self, region: Region) -> np.ndarray:
        return self.read(region)

    def cost(self, block: Shape) -> tuple[int, int]:
        grain = self.grain or (1,) * len(block)
        decoded = math.prod(min(n + step - 1, full) for n, step, full in zip(block, grain, self.shape, strict=True))
        # A reader that reorders axes leaves the back end a copy to make.
        return 2 * math.prod(block) * self.dtype.itemsize, decoded * self.dtype.itemsize


@dataclass(frozen=True)
class Computed:
    """The result of a plan on another lazy array: exactly the pixels that running it whole would give.

    A region that would need more than `budget` bytes is put together from smaller ones.
    """

    source: Lazy
    plan: Plan
    backend: Backend
    budget: int
    operand: Lazy | None = None  # For a last step that has a sign.
    finished: Callable[[Region], None] | None = None  # Told of each region as it is computed.

    @cached_property
    def shape(self) -> Shape:
        shape = self.source.shape
        for step in self.plan:
            shape = result_shape(step, shape)
        return shape

    @cached_property
    def dtype(self) -> np.dtype:
        return next((step.dtype for step in reversed(self.plan) if not isinstance(step, Gather)), self.source.dtype)

    def __call__(self, region: Region) -> np.ndarray:
        lengths = extent(region)
        if self.cost(lengths)[0] <= self.budget:
            return self._compute(region)
        block = block_shape(self, self.budget, within=lengths)
        if block == lengths:
            return self._compute(region)
        return _assembled(region, tiles(region, block), self._compute, self.dtype)

    def block(self, unit: Shape, in_order: bool) -> Shape:
        """For `Picture.block`."""
        return block_shape(self, self.budget if in_order else min(self.budget, _AMPLE), unit, in_order)

    def cost(self, block: Shape) -> tuple[int, int]:
        block, sizes = (*block[:-1], self.shape[-1]), [self.source.dtype.itemsize]
        for step in self.plan:
            sizes.append(sizes[-1] if isinstance(step, Gather) else step.dtype.itemsize)
        # Writers may copy the result once.
        total = math.prod(block) * (sizes[-1] + (self.operand.dtype.itemsize if self.operand else 0))
        for step, size in zip(reversed(self.plan), reversed(sizes), strict=False):
            before = _reach(step, block)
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

    def _run(self, source: Callable, plan: Plan, region: Region, operand: Lazy | None = None) -> np.ndarray:
        needed, part = narrow(plan, region)
        operands = self.backend.upload([operand(region)]) if operand else ()
        return self.backend.download(self.backend.run([part], self.backend.upload([source(needed)]), operands))[0]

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

        return self._run(wrapped, rest, region, self.operand)


def _assembled(
    region: Region, parts: Iterator[Region], compute: Callable[[Region], np.ndarray], dtype: np.dtype
) -> np.ndarray:
    result = np.empty(extent(region), dtype)
    for part in parts:
        at = tuple(slice(p.start - r.start, p.stop - r.start) for p, r in zip(part, region, strict=True))
        result[at] = compute(part)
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


def _reach(step: Step, block: Shape) -> Shape:
    if isinstance(step, Convert):
        return block
    lengths = list(block)
    if isinstance(step, Gather) and step.transpose:
        lengths[X], lengths[Y] = lengths[Y], lengths[X]
    for axis, table in step.tables.items():
        lengths[axis] = _span(table, lengths[axis])
    return tuple(lengths)


def _scratch(step: Step, before: Shape, after: Shape) -> int:
    """The floats that a back end may hold between the passes of a sum."""
    if not isinstance(step, Sum):
        return 0
    counts = [math.prod(before)]
    for axis in sorted(step.tables, key=lambda axis: after[axis] / before[axis]):
        counts.append(counts[-1] // before[axis] * after[axis])
    between = counts if step.light else counts[1:-1]
    return sum(sorted(between)[-2:]) * (8 if step.precision == "float64" else 4)


def block_shape(
    array: Lazy, budget: int, unit: Shape | None = None, in_order: bool = False, within: Shape | None = None
) -> Shape:
    """The block that fits the budget and wastes least on reading its neighbours' samples again.

    Its sides are multiples of `unit`, and channels stay together. With `in_order`, blocks follow on in C order.
    Where nothing fits, it is the smallest allowed.
    """
    shape = within or array.shape
    unit = (*(unit or (1,) * len(shape))[:-1], shape[-1])
    units = [-(-length // step) for length, step in zip(shape, unit, strict=True)]

    def cut(block: Shape, axis: int) -> Shape:
        """Somewhat shorter on this axis, in parts of nearly equal length."""
        count = -(-block[axis] // unit[axis])
        parts = -(-units[axis] // (count * 4 // 5))
        return (*block[:axis], -(-units[axis] // parts) * unit[axis], *block[axis + 1 :])

    def price(block: Shape) -> tuple[int, float]:
        held, moved = array.cost(block)
        return held, (moved + _BLOCK_OVERHEAD) / math.prod(block)

    block = shape
    held, rate = price(block)
    while held > budget and (axes := [axis for axis, length in enumerate(block) if length > unit[axis]]):
        choices = []
        for axis in axes[:1] if in_order else axes:
            smaller = cut(block, axis)
            new_held, new_rate = price(smaller)
            # Extra work for the memory saved; on a tie the outermost axis, which keeps runs in the file long.
            waste = math.log(new_rate / rate) / max(math.log(held / new_held), 1e-9)
            choices.append((round(waste, 3), axis, smaller, new_held, new_rate))
        _, _, block, held, rate = min(choices)
    return block


def extrema(array: Lazy, budget: int, skip_alpha: bool, finished: Callable[[Region], None]) -> tuple[float, float]:
    """The least and the greatest finite value, or (0, 0) if there is none."""
    low, high = math.inf, -math.inf
    for region in tiles(whole(array.shape), block_shape(array, budget // 2)):
        block = array(region)[..., : -1 if skip_alpha else None]
        if block.dtype.kind == "f":
            block = block[np.isfinite(block)]
        if block.size:
            low, high = min(low, block.min().item()), max(high, block.max().item())
        del block
        finished(region)
    return (low, high) if low <= high else (0, 0)
