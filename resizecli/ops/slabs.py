"""A strong shrink of a large source, whose outputs each read too much of it to be computed a block at a time.

The sum's first pass is done on its own instead. The source is read once, and each slab is added to the totals of the
outputs that it reaches. Taps are added in the order that the CPU adds them in memory, so the result is the same.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from resizecli.backends.base import Backend
from resizecli.backends.cpu.pointwise import renormalize, split_missing
from resizecli.backends.cpu.sums import first_pass, sums_floats
from resizecli.backends.plan import Sum, Weights, result_shape
from resizecli.image.lazy import LazyArray, Mapped, Region, Shape, Stored, block_shape, extent, relative, tiles, whole
from resizecli.ops.blocks import MOST_READINGS, Computed, narrow

# Makes room for an array outside memory. It returns the array, and a function that writes a region of it.
Spool = Callable[[Shape, np.dtype], tuple[LazyArray, Callable[[Region, np.ndarray], None]]]

_STRONG = 4  # Source samples for each output.
_THICKNESS = 64  # Of a slab. The totals are read and written once for each, so a thinner one would be slower.
_SLAB_BYTES = 2 << 20  # So that its floats stay in the cache.


def strong_step(array: Computed) -> int | None:
    """The place in its plan of a shrink for which blocks would not fit, or would read the source many times over."""
    for number, step in enumerate(array.plan):
        if isinstance(step, Sum) and any(table.stride >= _STRONG for table in step.tables.values()):
            summed, budget = replace(array, plan=array.plan[: number + 1], operand=None), array.budget * 3 // 4
            block = block_shape(summed, budget)
            wasteful = summed.cost(block)[0] > budget or summed.readings(block) > MOST_READINGS
            if wasteful and sums_floats(step, replace(array, plan=array.plan[:number]).dtype):
                return number
    return None


class SlabSum:
    """Give `add` each of the `regions` of `source` in turn. Then `result` is the array that it stands in for."""

    def __init__(self, array: Computed, number: int, cpu: Backend, spool: Spool) -> None:
        step, self._cpu, self._budget = array.plan[number], cpu, array.budget
        before = Computed(array.source, array.plan[:number], array.backend, array.budget // 2)
        self.source = before if number else array.source
        self._grain = array.source.grain or (1,) * len(before.shape)
        if number:  # Padding moves strips and chunks, but a line or a plane that was decoded whole still is.
            lengths = zip(self._grain, array.source.shape, before.shape, strict=True)
            self._grain = tuple(new if grain >= old else min(grain, new) for grain, old, new in lengths)
        assert isinstance(step, Sum)
        nodata, dtype, channels = step.nodata, step.dtype, before.shape[-1]
        if nodata:
            step = replace(step, dtype=first_pass(step, before.dtype).dtype, nodata=None)
            self.source = Mapped(self.source, partial(split_missing, nodata[0], step.dtype), step.dtype, 2 * channels)
            self._grain = (*self._grain[:-1], 2 * channels)
        self._window, (step,) = narrow((step,), whole(result_shape(step, self.source.shape)))
        assert isinstance(step, Sum)
        self._first = first = first_pass(step, self.source.dtype)
        self._table = step.tables[first.axis]
        shape = result_shape(Sum({first.axis: self._table}, first.dtype), extent(self._window))
        self._totals, self._write = spool(shape, first.dtype)
        for region in tiles(whole(shape), block_shape(self._totals, self._budget // 2)):
            self._write(region, np.zeros(extent(region), first.dtype))
        self.result = replace(array, source=self._totals, plan=(first.rest, *array.plan[number + 1 :]), backend=cpu)
        if nodata:
            sums = Computed(self._totals, (first.rest,), cpu, array.budget // 2)
            summed = Mapped(sums, partial(renormalize, nodata[1], dtype), dtype, channels)
            self.result = replace(self.result, source=summed, plan=array.plan[number + 1 :])

    def regions(self) -> Iterator[Region]:
        """They begin where the source's strips or chunks do, so that none is decoded twice."""
        axis, grain, budget = self._first.axis, self._grain, self._budget // 2
        aligned = tuple(slice(at.start - at.start % n, at.stop) for at, n in zip(self._window, grain, strict=True))
        unit, thickness = list(grain), min(_THICKNESS, self.source.shape[axis])
        while unit[axis] < thickness and 8 * self.source.cost((*unit,))[0] <= budget:
            unit[axis] *= 2
        for region in tiles(aligned, block_shape(self.source, budget, (*unit,), within=extent(aligned))):
            yield tuple(slice(max(a.start, b.start), a.stop) for a, b in zip(region, self._window, strict=True))

    def add(self, region: Region, block: np.ndarray) -> None:
        axis, lengths = self._first.axis, list(block.shape)
        lengths[axis] = min(lengths[axis], _THICKNESS)
        unit = [1] * block.ndim
        unit[axis] = lengths[axis]
        floats = Stored(block.__getitem__, (*lengths,), self._first.dtype)
        slab = block_shape(floats, min(self._budget // 4, 2 * _SLAB_BYTES), (*unit,))
        for part in tiles(region, slab):
            self._add_slab(relative(part, self._window), block[relative(part, region)])

    def _add_slab(self, region: Region, samples: np.ndarray) -> None:
        """The totals so far go before the samples, each with a weight of 1 for its own output."""
        axis, table, dtype = self._first.axis, self._table, self._first.dtype
        start, stop = region[axis].start, region[axis].stop
        reached = np.flatnonzero((table.first < stop) & (table.first + table.taps > start))
        if not len(reached):
            return
        outputs = slice(int(reached[0]), int(reached[-1]) + 1)
        count, taps = outputs.stop - outputs.start, np.arange(start, stop) - table.first[outputs, None]
        weights = np.take_along_axis(table.weights[outputs], taps % table.taps, 1) * (taps // table.taps == 0)
        weights = np.hstack([np.eye(count, dtype=weights.dtype), weights])
        resumed = Weights(weights.shape[1], np.zeros(count, np.int32), weights, table.stride, table.peak)
        where = (*region[:axis], outputs, *region[axis:][1:])
        joined = np.concatenate([self._totals[where], self._first.load(samples)], axis, dtype=dtype, casting="unsafe")
        step = Sum({axis: resumed}, dtype, self._first.rest.precision)
        self._write(where, self._cpu.run([(step,)], [joined])[0])
