"""Sampling a volume along slanted lines, a vector of outputs at a time."""

from collections.abc import Callable

import numpy as np
from llvmlite import ir
from numba import types

from resizecli.backends.cpu.kernels import samples
from resizecli.backends.cpu.kernels.primitives import I32, I64, int64_at, operation, pointer, prefetch, shuffle
from resizecli.backends.cpu.kernels.samples import builtin, every
from resizecli.backends.cpu.specs import Pass
from resizecli.backends.plan import POSITION_BITS, WEIGHED_BITS

LANES = 8
INDICES, POSITIONS = ir.VectorType(I32, LANES), ir.VectorType(I64, LANES)
HALF = 1 << POSITION_BITS - 1

Taps = list[tuple[ir.Value, ir.Value | None]]  # Indices and their weights. A single tap has none.


def _spread(builder: ir.IRBuilder, value: ir.Value) -> ir.Value:
    one = builder.insert_element(ir.Constant(ir.VectorType(value.type, 1), None), value, I32(0))
    return shuffle(builder, one, one, [0] * LANES)


def _whole_part(builder: ir.IRBuilder, positions: ir.Value) -> ir.Value:
    return builder.trunc(builder.lshr(positions, every(POSITIONS, POSITION_BITS)), INDICES)


class _Sampler:
    """Writes the code for one vector of outputs."""

    def __init__(
        self, builder: ir.IRBuilder, spec: Pass, cubic_a: float, huge: bool, source: ir.Value, lengths: list[ir.Value]
    ) -> None:
        assert spec.load
        self.builder, self.spec, self.cubic_a, self.source, self.lengths = builder, spec, cubic_a, source, lengths
        self.load, self.dtype, self.offsets = spec.load, np.dtype(spec.load.dtype), POSITIONS if huge else INDICES
        self.reals = ir.VectorType(samples.element(np.dtype(spec.work)), LANES)

    def taps(self, positions: ir.Value, length: ir.Value, count: int, paired: bool) -> Taps:
        """`paired` taps are two neighbours even at an edge, where one of them takes all the weight."""
        b, ones = self.builder, every(self.reals, 1)

        def held(index: ir.Value, margin: int = 1) -> ir.Value:
            return builtin(b, "smax", builtin(b, "smin", index, b.sub(length, every(INDICES, margin))), INDICES(None))

        if count == 1:
            return [(held(_whole_part(b, b.add(positions, every(POSITIONS, HALF)))), None)]
        floor = _whole_part(b, positions)
        bits = b.lshr(b.trunc(positions, INDICES), every(INDICES, POSITION_BITS - WEIGHED_BITS))
        past = b.fmul(b.sitofp(bits, self.reals), every(self.reals, 2**-WEIGHED_BITS))
        if paired:
            first = held(floor, 2)
            past = b.select(b.icmp_signed(">", floor, first), ones, past)
            past = b.select(b.icmp_signed("<", floor, first), every(self.reals, 0), past)
            return [(first, b.fsub(ones, past)), (b.add(first, every(INDICES, 1)), past)]
        weights = [b.fsub(ones, past), past]
        if count == 4:  # Keys's cubic, in factors, so that its zeros are exact.
            both, a = b.fmul(*weights), self.cubic_a
            outer = [b.fmul(both, b.fmul(linear, every(self.reals, a))) for linear in weights]
            inner = [
                b.fadd(linear, b.fmul(both, b.fsub(ones, b.fmul(other, every(self.reals, a + 2)))))
                for linear, other in zip(weights, weights[::-1], strict=True)
            ]
            weights = [outer[0], *inner, outer[1]]
        return [(held(b.add(floor, every(INDICES, t + 1 - count // 2))), weight) for t, weight in enumerate(weights)]

    def fetch(self, row: ir.Value, column: ir.Value, count: int = 1) -> list[ir.Value]:
        """The bits of `count` neighbours. Scalar loads are used, since many processors gather more slowly."""
        b, width = self.builder, 8 * self.dtype.itemsize
        wide_row, wide_column, pitch = (b.zext(each, self.offsets) for each in (row, column, self.lengths[0]))
        offsets, run = b.add(b.mul(wide_row, pitch), wide_column), ir.IntType(width * count)
        runs = ir.Constant(ir.VectorType(run, LANES), None)
        for lane in map(I32, range(LANES)):
            place = pointer(b, self.source, ir.IntType(width), b.zext(b.extract_element(offsets, lane), I64))
            runs = b.insert_element(runs, b.load(b.bitcast(place, run.as_pointer()), align=1), lane)
        bits = ir.VectorType(ir.IntType(width), LANES)
        return [b.trunc(b.lshr(runs, every(runs.type, width * k)), bits) for k in range(count)]

    def real(self, bits: ir.Value) -> list[ir.Value]:
        """What is summed for these samples: their values, and with no-data a 1 for each that is missing."""
        b, zeros = self.builder, every(self.reals, 0)
        stored = b.bitcast(bits, ir.VectorType(samples.element(self.dtype), LANES))
        values = samples.as_work(b, stored, self.dtype, np.dtype(self.spec.work))
        if not self.load.nodata:
            return [values]
        missing = b.fcmp_unordered("uno", values, zeros)
        missing = b.or_(missing, b.fcmp_ordered("==", values, every(self.reals, float(self.load.nodata))))
        return [b.select(missing, zeros, values), b.select(missing, every(self.reals, 1), zeros)]

    def weighed(self, taps: Taps, parts: list[list[ir.Value]]) -> list[ir.Value]:
        b, zeros = self.builder, every(self.reals, 0)
        if len(taps) == 1:
            return parts[0]
        totals = [zeros] * len(parts[0])
        for (_, weight), values in zip(taps, parts, strict=True):
            if self.spec.skips_zeros:
                values = [b.select(b.fcmp_ordered("!=", weight, zeros), value, zeros) for value in values]
            totals = [builtin(b, "fmuladd", weight, value, total) for value, total in zip(values, totals, strict=True)]
        return totals

    def sample(self, positions: list[ir.Value], counts: tuple[int, ...], to: ir.Value, scratch: ir.Value) -> None:
        b, paired = self.builder, counts[0] == 2 and self.dtype.itemsize <= 4
        xs, ys, zs = map(self.taps, positions, self.lengths, counts, (paired, False, False))

        def line(y: ir.Value, z: ir.Value) -> list[ir.Value]:
            row = b.add(b.mul(z, self.lengths[1]), y)
            return self.fetch(row, xs[0][0], 2) if paired else [self.fetch(row, x)[0] for x, _ in xs]

        if self.spec.store is None:
            (bits,) = line(ys[0][0], zs[0][0])
            b.store(bits, pointer(b, to, bits.type), align=1)
            return
        planes = [self.weighed(ys, [self.weighed(xs, [*map(self.real, line(y, z))]) for y, _ in ys]) for z, _ in zs]
        sums, *missing = self.weighed(zs, planes)
        if missing:
            b.store(missing[0], pointer(b, scratch, self.reals), align=1)
        samples.store(b, self.spec, sums, to, scratch, I64(0))


def volume(spec: Pass, counts: tuple[int, int, int], cubic_a: float, huge: bool) -> Callable[..., None]:
    """`counts` are the taps along x, y and z. With no `store`, samples are copied. A `huge` source has 2**32."""
    assert spec.load
    source_size, size = (np.dtype(end.dtype).itemsize for end in (spec.load, spec.store or spec.load))
    bits = ir.VectorType(ir.IntType(8 * size), LANES)

    def emit(
        b: ir.IRBuilder, source: ir.Value, to: ir.Value, scratch: ir.Value, fill: ir.Value, *axes: ir.Value
    ) -> None:
        positions, inside = [], ir.Constant(ir.VectorType(ir.IntType(1), LANES), [1] * LANES)
        for start, step, length in zip(axes[:3], axes[3:6], axes[6:], strict=True):
            position = b.add(_spread(b, start), b.mul(_spread(b, step), POSITIONS(list(range(LANES)))))
            edge, end = b.add(position, every(POSITIONS, HALF)), _spread(b, b.shl(length, I64(POSITION_BITS)))
            inside = b.and_(inside, b.icmp_unsigned("<", edge, end))
            positions.append(position)
        mask = ir.IntType(LANES)
        with b.if_then(b.icmp_unsigned("!=", b.bitcast(inside, mask), mask(0))):
            lengths = [_spread(b, b.trunc(length, I32)) for length in axes[6:]]
            _Sampler(b, spec, cubic_a, huge, source, lengths).sample(positions, counts, to, scratch)
        place, fills = pointer(b, to, bits), _spread(b, b.trunc(fill, bits.element))
        b.store(b.select(inside, b.load(place, align=1), fills), place, align=1)

    vector = operation(types.none, emit)

    def kernel(
        source: int, nx: int, ny: int, nz: int, matrix: int, fill: int, scratch: int,
        out: int, width: int, height: int, first_row: int, end_row: int,
    ) -> None:  # fmt: skip
        """Rows are counted through all planes of the result, and are at least a vector wide."""
        dx, dy, dz = int64_at(matrix, 0), int64_at(matrix, 4), int64_at(matrix, 8)
        # No processor foresees a slanted path, so what the plane after next will read is fetched by hand.
        ax, ay, az = 2 * int64_at(matrix, 2), 2 * int64_at(matrix, 6), 2 * int64_at(matrix, 10)
        for row in range(first_row, end_row):
            j, k = row % height, row // height
            x = int64_at(matrix, 1) * j + int64_at(matrix, 2) * k + int64_at(matrix, 3)
            y = int64_at(matrix, 5) * j + int64_at(matrix, 6) * k + int64_at(matrix, 7)
            z = int64_at(matrix, 9) * j + int64_at(matrix, 10) * k + int64_at(matrix, 11)
            for column in range(0, width, LANES):
                i = min(column, width - LANES)
                to, px, py, pz = out + (row * width + i) * size, x + i * dx, y + i * dy, z + i * dz
                line = (pz + az >> POSITION_BITS) * ny + (py + ay >> POSITION_BITS)
                prefetch(source + (line * nx + (px + ax >> POSITION_BITS)) * source_size)
                vector(source, to, scratch, fill, px, py, pz, dx, dy, dz, nx, ny, nz)

    return kernel
