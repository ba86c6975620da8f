"""Drive routines on lazy arrays, for pictures larger than the memory budget.

A call becomes another lazy array, so little is computed until a writer asks for it. Only extrema, scans, strong
shrinks and results that a routine keeps take a pass of their own.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from resizecli.backends.base import Backend
from resizecli.backends.cpu import CpuBackend
from resizecli.image.lazy import LazyArray, Region, Shape, block_shape, extent, tiles, whole
from resizecli.ops.blocks import Computed, narrow
from resizecli.ops.levels import LevelArray
from resizecli.ops.routine import Call, Extrema, Input, Level, Nested, Pointwise, Routine, Scan, Step, T, drive
from resizecli.ops.slabs import SlabSum, Spool, strong_step


class Combined(LazyArray):
    """The result of a pointwise step on lazy arrays."""

    def __init__(self, step: Pointwise, backend: Backend) -> None:
        self._step, self._backend, first = step, backend, step.arrays[0]
        self._block = (step.block or (1,) * len(first.shape))[:-1]
        sides = (length // size for length, size in zip(first.shape, self._block, strict=False))
        self.shape, self.dtype = (*sides, step.channels or first.shape[-1]), step.dtype or first.dtype
        self.grain = first.grain and (*first.grain[:-1], self.shape[-1])

    def __getitem__(self, region: Region) -> np.ndarray:
        read = [slice(part.start * size, part.stop * size) for part, size in zip(region, self._block, strict=False)]
        blocks = self._backend.upload([array[(*read, slice(0, array.shape[-1]))] for array in self._step.arrays])
        return self._backend.download([self._step.function(self._backend, *blocks)])[0][..., region[-1]]

    def cost(self, block: Shape) -> tuple[int, int]:
        result = math.prod(block) * self.dtype.itemsize
        read = [length * size for length, size in zip(block, self._block, strict=False)]
        held, moved = zip(*(array.cost((*read, array.shape[-1])) for array in self._step.arrays), strict=True)
        return result + sum(held), result + sum(moved)


class LazyDriver:
    """No block needs more than `budget` bytes. `samples` are those that the writers will ask for."""

    def __init__(
        self, backend: Backend, budget: int, spool: Spool, samples: int, progress: Callable[[float], None]
    ) -> None:
        self._backend, self._budget, self._spool = backend, budget, spool
        self._samples, self._progress = samples, progress
        self._unallotted = 1.0  # The fraction of the work that no pass has taken.
        self._written = 0
        self._extrema: dict[tuple[int, bool], tuple[float, float]] = {}
        self._writers = WeakKeyDictionary[LazyArray, Callable[[Region, np.ndarray], None]]()  # Of kept arrays.

    def run(self, routine: Routine[T]) -> T:
        return drive(routine, lambda steps: [self._answer(step) for step in steps])

    def for_writing(self, array: LazyArray, at_end: Callable[[], None]) -> LazyArray:
        """A routine's result, which reports progress as it is read, and calls `at_end` when its last pixel is."""

        def count(region: Region) -> None:
            if all(part.stop == length for part, length in zip(region, array.shape[:-1], strict=False)):
                at_end()
            self._written += math.prod(extent(region))
            self._progress(1 - self._unallotted * max(0, 1 - self._written / self._samples))

        computed = array if isinstance(array, Computed) else Computed(array, (), self._backend, self._budget)
        return replace(computed, finished=count)

    def _answer(self, step: Step) -> Any:
        if isinstance(step, Extrema):
            if (key := (id(step.array), step.skip_alpha)) not in self._extrema:  # Several sizes ask the same.
                self._extrema[key] = self._find_extrema(step)
            return self._extrema[key]
        if isinstance(step, Scan):
            return self._pass_over(step.array, step.take)
        if isinstance(step, Input):
            return step.open()
        if isinstance(step, Level):
            return LevelArray(step.array, step.finer, self._spool, self._pass_over, self._budget)
        if isinstance(step, Nested):
            return self.run(step.routine)
        if isinstance(step, Pointwise):
            combined = Combined(step, self._backend)
            if not step.overwrites:
                return self.keep(combined) if step.kept else combined
            self._pass_over(combined, self._writers[step.arrays[0]])
            return step.arrays[0]
        # An operand's block is held while the other is computed, and a kept array's while it is written.
        budget = self._budget // 2 if step.kept or step.operand is not None else self._budget
        result = Computed(step.array, step.plan, self._backend, budget, step.operand)
        while (number := strong_step(result)) is not None:
            slabs = SlabSum(result, number, self._backend if self._backend.name == "cpu" else CpuBackend(), self._spool)
            self._pass_over(slabs.source, slabs.add, slabs.regions())
            result = slabs.result
        return self.keep(result) if step.kept else result

    def keep(self, array: LazyArray) -> LazyArray:
        stored, self._writers[stored] = self._spool(array.shape, array.dtype)
        self._pass_over(array, self._writers[stored])
        return stored

    def _find_extrema(self, step: Extrema) -> tuple[float, float]:
        ends: list[float] = []

        def note(_: Region, block: np.ndarray) -> None:
            block = block[..., : -1 if step.skip_alpha else None]
            if step.nodata is not None:
                block = block[block != step.nodata]
            if (block := block[np.isfinite(block)] if block.dtype.kind == "f" else block).size:
                ends.extend((block.min().item(), block.max().item()))

        self._pass_over(step.array, note)
        return min(ends, default=0), max(ends, default=0)

    def _pass_over(
        self, array: LazyArray, take: Callable[[Region, np.ndarray], None], regions: Iterable[Region] = ()
    ) -> None:
        """How many passes will follow is unknown, so each gets a share of the progress that is left."""
        samples = math.prod(array.shape)
        per_sample = self._unallotted / (samples + self._samples)
        for region in regions or tiles(whole(array.shape), block_shape(array, self._budget // 2)):
            take(region, array[region])
            self._unallotted -= per_sample * math.prod(extent(region))
            self._progress(1 - self._unallotted)


class _NeedsPass(Exception):
    pass


def bytes_read(routine: Routine[Any], sources: Sequence[LazyArray], backend: Backend, budget: int) -> int | None:
    """What a routine would read of its sources, found without reading. None if it needs a whole pass over an array."""
    total = 0

    def answer(step: Step) -> LazyArray:
        nonlocal total
        if isinstance(step, Input | Level):
            return step.open() if isinstance(step, Input) else step.array
        if isinstance(step, Pointwise) and step.block:
            return Combined(step, backend)
        if not isinstance(step, Call) or step.kept or step.operand is not None:
            raise _NeedsPass
        result = Computed(step.array, step.plan, backend, budget)
        if strong_step(result) is not None:
            raise _NeedsPass
        if any(step.array is source for source in sources):
            total += step.array.cost(extent(narrow(step.plan, whole(result.shape))[0]))[1]
        return result

    try:
        drive(routine, lambda steps: [answer(step) for step in steps])
    except _NeedsPass:
        return None
    return total
