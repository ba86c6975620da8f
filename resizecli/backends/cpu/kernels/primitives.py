"""Operations on raw addresses that Numba lacks, written as LLVM instructions."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

Compiled = Any  # Callable only from Numba code.
I1, I8, I16, I32, I64 = (ir.IntType(bits) for bits in (1, 8, 16, 32, 64))


def inlined(function: Callable[..., Any]) -> Compiled:
    options: Any = {"_nrt": False, "no_cpython_wrapper": True, "no_cfunc_wrapper": True, "error_model": "numpy"}
    return numba.jit(function, nopython=True, forceinline=True, **options)


def operation(result: types.Type, emit: Callable[..., ir.Value | None]) -> Compiled:
    """A function for Numba code, whose body is what `emit(builder, *arguments)` writes."""

    def generate(context: Any, builder: ir.IRBuilder, _: object, values: list[ir.Value]) -> ir.Value:
        value = emit(builder, *cgutils.unpack_tuple(builder, values[0]))
        return context.get_dummy_value() if result is types.none else value

    return intrinsic(lambda _, *arguments: (result(types.StarArgTuple.from_types(arguments)), generate))


def pointer(builder: ir.IRBuilder, address: ir.Value, kind: ir.Type, index: ir.Value | None = None) -> ir.Value:
    """Where a `kind` lies, `index` of its elements past `address`."""
    element = getattr(kind, "element", kind)
    start = builder.inttoptr(address, element.as_pointer())
    return builder.bitcast(start if index is None else builder.gep(start, [index]), kind.as_pointer())


def call(builder: ir.IRBuilder, name: str, result: ir.Type, *arguments: ir.Value) -> ir.Value:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def shuffle(builder: ir.IRBuilder, a: ir.Value, b: ir.Value, picks: Iterable[int]) -> ir.Value:
    picks = list(picks)
    return builder.shuffle_vector(a, b, ir.Constant(ir.VectorType(I32, len(picks)), picks))


def split(builder: ir.IRBuilder, vector: ir.Value, lanes: int) -> list[ir.Value]:
    return [shuffle(builder, vector, vector, range(k, k + lanes)) for k in range(0, vector.type.count, lanes)]


def join(builder: ir.IRBuilder, parts: list[ir.Value]) -> ir.Value:
    while len(parts) > 1:
        parts = [shuffle(builder, a, b, range(2 * a.type.count)) for a, b in zip(parts[::2], parts[1::2], strict=True)]
    return parts[0]


def _prefetch(locality: int, builder: ir.IRBuilder, address: ir.Value) -> None:
    call(builder, "llvm.prefetch.p0", ir.VoidType(), pointer(builder, address, I8), I32(0), I32(locality), I32(1))


def _move(builder: ir.IRBuilder, to: ir.Value, source: ir.Value, size: ir.Value) -> None:
    to, source = pointer(builder, to, I8), pointer(builder, source, I8)
    call(builder, "llvm.memmove.p0.p0.i64", ir.VoidType(), to, source, size, I1(0))


def _invoke(builder: ir.IRBuilder, kernel: ir.Value, *arguments: ir.Value) -> None:
    buffer = cgutils.alloca_once_value(builder, cgutils.pack_array(builder, arguments))
    builder.call(builder.inttoptr(kernel, ir.FunctionType(ir.VoidType(), [buffer.type]).as_pointer()), [buffer])


def _setter(kind: ir.IntType) -> Compiled:
    """set(address, index, value)"""
    return operation(types.none, lambda b, to, i, value: b.store(b.trunc(value, kind), pointer(b, to, kind, i)))


int32_at = operation(types.int64, lambda b, address, i: b.sext(b.load(pointer(b, address, I32, i)), I64))
int64_at = operation(types.int64, lambda b, address, i: b.load(pointer(b, address, I64, i)))
set_byte, set_int32 = _setter(I8), _setter(I32)
prefetch = operation(types.none, partial(_prefetch, 2))  # Into the second-level cache.
prefetch_near = operation(types.none, partial(_prefetch, 3))  # Into the first.
move = operation(types.none, _move)  # (to, source, bytes)
invoke = operation(types.none, _invoke)  # (address of another kernel, *its arguments)
