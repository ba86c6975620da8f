"""Runs of sums held in registers. LLVM lowers them to AVX-512, AVX2, SSE2 or NEON."""

import functools

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import models, register_model

from resizecli.backends.cpu import target
from resizecli.backends.cpu.kernels import samples
from resizecli.backends.cpu.kernels.primitives import (
    I16,
    I32,
    I64,
    Compiled,
    call,
    join,
    operation,
    pointer,
    shuffle,
    split,
)
from resizecli.backends.cpu.specs import LINE, WORK_TYPES, Pass

REGISTER = target.current().register_bytes


class Registers(types.Type):
    """An array of native vectors. One wide vector would do, but LLVM scalarises those that are three wide."""

    def __init__(self, register: ir.VectorType, count: int) -> None:
        self.llvm = ir.ArrayType(register, count)
        super().__init__(f"Registers{self.llvm}")


@register_model(Registers)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: object, kind: Registers) -> None:
        super().__init__(manager, kind, kind.llvm)


class Vectors:
    """The operations of a pass on `lanes` samples at once. Addresses are in bytes, and indices in samples."""

    def __init__(self, spec: Pass, lanes: int) -> None:
        self.spec, self.lanes = spec, lanes
        work = np.dtype(WORK_TYPES[spec.work])
        self.register = ir.VectorType(samples.element(work), min(lanes, REGISTER // work.itemsize))
        self.kind = kind = Registers(self.register, lanes // self.register.count)
        self.zeros = operation(kind, lambda *_: ir.Constant(kind.llvm, None))
        self.load = operation(kind, self._load)
        self.store = operation(types.none, self._store)
        self.add_product = operation(kind, self._add_product)

    def _scratch(self, builder: ir.IRBuilder, address: ir.Value, index: ir.Value) -> list[ir.Value]:
        starts = range(0, self.lanes, self.register.count)
        return [pointer(builder, address, self.register, builder.add(index, I64(k))) for k in starts]

    def _load(self, builder: ir.IRBuilder, address: ir.Value, index: ir.Value) -> ir.Value:
        if self.spec.load is None:
            registers = [builder.load(place, align=1) for place in self._scratch(builder, address, index)]
        else:
            loaded = samples.load(builder, self.spec.work, self.spec.load, self.lanes, address, index)
            registers = split(builder, loaded, self.register.count)
        return cgutils.pack_array(builder, registers)

    def _store(self, builder: ir.IRBuilder, to: ir.Value, operand: ir.Value, index: ir.Value, sums: ir.Value) -> None:
        registers = cgutils.unpack_tuple(builder, sums)
        if self.spec.store is None:
            for register, place in zip(registers, self._scratch(builder, to, index), strict=True):
                builder.store(register, place, align=1)
        else:
            samples.store(builder, self.spec, join(builder, registers), to, operand, index)

    def _add_product(
        self, builder: ir.IRBuilder, sums: ir.Value, values: ir.Value, weights: ir.Value, index: ir.Value
    ) -> ir.Value:
        weight = self._spread(builder, weights, index)
        pairs = zip(cgutils.unpack_tuple(builder, sums), cgutils.unpack_tuple(builder, values), strict=True)
        return cgutils.pack_array(builder, [self._step(builder, total, value, weight) for total, value in pairs])

    def _spread(self, builder: ir.IRBuilder, weights: ir.Value, index: ir.Value) -> ir.Value:
        """One weight in every lane. An int16 is stored twice, since broadcasting 32 bits needs no shuffle."""
        lanes = self.register.count
        if self.spec.work.startswith("float"):
            weight = builder.load(pointer(builder, weights, ir.VectorType(self.register.element, 1), index), align=1)
            return shuffle(builder, weight, weight, [0] * lanes)
        pair = builder.load(pointer(builder, weights, ir.VectorType(I32, 1), index), align=1)
        count = max(lanes // 2, 1)
        pairs = builder.bitcast(shuffle(builder, pair, pair, [0] * count), ir.VectorType(I16, 2 * count))
        return shuffle(builder, pairs, pairs, range(lanes))

    def _step(self, builder: ir.IRBuilder, total: ir.Value, value: ir.Value, weight: ir.Value) -> ir.Value:
        if self.spec.work == "fixed":
            return builder.add(total, _rounded_product(builder, value, weight))
        if self.spec.work == "sixteenths":
            return builder.add(total, builder.mul(value, weight))
        if self.spec.skips_zeros:
            zero = samples.every(value.type, 0)
            value = builder.select(builder.fcmp_unordered("!=", weight, zero), value, zero)
        return samples.builtin(builder, "fmuladd", weight, value, total)


def _rounded_product(builder: ir.IRBuilder, a: ir.Value, b: ir.Value) -> ir.Value:
    """(a * b + 2**14) >> 15."""
    native = {16: "llvm.x86.avx2.pmul.hr.sw", 32: "llvm.x86.avx512.pmul.hr.sw.512"}
    if target.current().has("ssse3"):
        native[8] = "llvm.x86.ssse3.pmul.hr.sw.128"
    elif target.current().has("neon"):
        native = {lanes: f"llvm.aarch64.neon.sqrdmulh.v{lanes}i16" for lanes in (4, 8)}
    if a.type.count in native:
        return call(builder, native[a.type.count], a.type, a, b)
    wide = ir.VectorType(I32, a.type.count)
    product = builder.mul(builder.sext(a, wide), builder.sext(b, wide))
    rounded = builder.ashr(builder.add(product, samples.every(wide, 1 << 14)), samples.every(wide, 15))
    return builder.trunc(rounded, a.type)


@functools.cache
def transposer(work: np.dtype) -> Compiled:
    """transpose(source, source_pitch, to, to_pitch): 16 bytes of each of a strip's rows become that many lines.

    Pitches are in bytes. Loads make the moves between 128-bit lanes, so every shuffle stays in one, where it is cheap.
    """
    n, lanes = 16 // work.itemsize, REGISTER // work.itemsize
    piece, register = (ir.VectorType(samples.element(work), count) for count in (n, lanes))
    halves = [[k // n * n + n // 2 * half + k % n // 2 + lanes * (k % 2) for k in range(lanes)] for half in (0, 1)]

    def emit(builder: ir.IRBuilder, source: ir.Value, source_pitch: ir.Value, to: ir.Value, to_pitch: ir.Value) -> None:
        def at(start: ir.Value, pitch: ir.Value, row: int, kind: ir.Type) -> ir.Value:
            return pointer(builder, builder.add(start, builder.mul(pitch, I64(row))), kind)

        for top in range(0, LINE // work.itemsize, lanes):
            pieces = [builder.load(at(source, source_pitch, top + row, piece), align=1) for row in range(lanes)]
            rows = [join(builder, pieces[k::n]) for k in range(n)]
            for _ in range(n.bit_length() - 1):
                rows = [shuffle(builder, rows[k // 2], rows[(k + n) // 2], halves[k % 2]) for k in range(n)]
            start = builder.add(to, I64(top * work.itemsize))
            for k, row in enumerate(rows):
                builder.store(row, at(start, to_pitch, k, register), align=1)

    return operation(types.none, emit)
