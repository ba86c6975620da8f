"""The vertical pass of a shrink, reading each sample once.

It goes down a column one line wide, adding each row to the few outputs whose windows hold it. Their sums stay in
registers, and the oldest is stored when its window ends. Taps are added in the plain kernel's order, so the two agree.
"""

from collections.abc import Callable

import numpy as np
from llvmlite import ir
from numba.core import cgutils

from resizecli.backends.cpu.kernels.primitives import I64, int32_at, operation, prefetch_near
from resizecli.backends.cpu.kernels.vectors import Registers, Vectors, transposer
from resizecli.backends.cpu.specs import LINE, WORK_TYPES, Pass

SAMPLES_AHEAD = 128  # How far to prefetch. The processor's own prefetcher cannot follow so many rows.


class _Sums(Vectors):
    """A line of sums for each of `live` outputs, oldest first."""

    def __init__(self, spec: Pass, lanes: int, live: int) -> None:
        super().__init__(spec, lanes * live)
        self.each = lanes // self.register.count
        self.add_row = operation(self.kind, self._add_row)
        self.advance = operation(self.kind, self._advance)
        self.oldest = operation(Registers(self.register, self.each), self._oldest)

    def _add_row(self, builder: ir.IRBuilder, sums: ir.Value, row: ir.Value, weights: ir.Value) -> ir.Value:
        totals, values = cgutils.unpack_tuple(builder, sums), cgutils.unpack_tuple(builder, row)
        for k, total in enumerate(totals):
            weight = self._spread(builder, weights, I64(k // self.each))
            totals[k] = self._step(builder, total, values[k % self.each], weight)
        return cgutils.pack_array(builder, totals)

    def _advance(self, builder: ir.IRBuilder, sums: ir.Value) -> ir.Value:
        fresh = [ir.Constant(self.register, None)] * self.each
        return cgutils.pack_array(builder, cgutils.unpack_tuple(builder, sums)[self.each :] + fresh)

    def _oldest(self, builder: ir.IRBuilder, sums: ir.Value) -> ir.Value:
        return cgutils.pack_array(builder, cgutils.unpack_tuple(builder, sums)[: self.each])


def columns(spec: Pass, live: int) -> Callable[..., None]:
    """Makes a strip's transposed columns as the horizontal kernel asks for them, so that they stay in cache."""
    work = np.dtype(WORK_TYPES[spec.work])
    size, height, turned = work.itemsize, LINE // work.itemsize, 16 // work.itemsize
    assert spec.load and not spec.store
    sample_size, transpose = np.dtype(spec.load.dtype).itemsize, transposer(work)
    line, sums = Vectors(spec, height), _Sums(spec._replace(load=None), height, live)
    load, store, ahead = line.load, line.store, SAMPLES_AHEAD * sample_size
    zeros, resume, keep = sums.zeros, sums.load, sums.store
    add_row, advance, oldest = sums.add_row, sums.advance, sums.oldest

    def kernel(
        source: int, at: int, pitch: int, start: int, stop: int, to: int, tile: int,
        ends: int, carried: int, top: int, all_rows: int,
    ) -> None:  # fmt: skip
        """Samples `start` to `stop` of the strip at `top`. `carried` holds unfinished sums for the next strip."""
        weights, first_row = ends + 4 * (all_rows + 1), int32_at(ends, top)
        for left in range(start, stop, height):
            x = min(left, pitch - height)
            totals = resume(carried, left * live) if top else zeros(0)
            here, weight = source + (at + first_row * pitch + x) * sample_size, weights + first_row * live * 4
            for row in range(top, min(top + height, all_rows)):
                end = weights + int32_at(ends, row + 1) * live * 4
                while weight < end:
                    prefetch_near(here + ahead)
                    totals = add_row(totals, load(here, 0), weight)
                    here += pitch * sample_size
                    weight += live * 4
                store(tile, 0, (row - top) * height, oldest(totals))
                totals = advance(totals)
            keep(carried, 0, left * live, totals)
            for k in range(0, height, turned):
                transpose(tile + k * size, LINE, to + (x + k) * LINE, LINE)

    return kernel
