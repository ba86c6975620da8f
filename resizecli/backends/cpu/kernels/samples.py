"""Between stored samples and sums: conversion, alpha, rounding and saturation, on whole vectors."""

import numpy as np
from llvmlite import ir

from resizecli.backends.cpu.kernels.primitives import I16, I32, call, pointer, shuffle
from resizecli.backends.cpu.specs import SAMPLE_BITS, WORK_TYPES, Load, Pass, Store
from resizecli.backends.plan import MOST_MISSING, neighbours

FLOATS = {2: ir.HalfType(), 4: ir.FloatType(), 8: ir.DoubleType()}


def element(dtype: np.dtype) -> ir.Type:
    return FLOATS[dtype.itemsize] if dtype.kind == "f" else ir.IntType(8 * dtype.itemsize)


def every(kind: ir.VectorType, value: float) -> ir.Constant:
    return ir.Constant(kind, [int(value) if isinstance(kind.element, ir.IntType) else float(value)] * kind.count)


def builtin(builder: ir.IRBuilder, name: str, *vectors: ir.Value) -> ir.Value:
    kind = vectors[0].type
    return call(builder, f"llvm.{name}.v{kind.count}{kind.element.intrinsic_name}", kind, *vectors)


def load(builder: ir.IRBuilder, work: str, how: Load, lanes: int, address: ir.Value, index: ir.Value) -> ir.Value:
    values = _widened(builder, np.dtype(how.dtype), np.dtype(WORK_TYPES[work]), lanes, address, index)
    if work == "fixed":
        return builder.shl(values, every(values.type, SAMPLE_BITS))
    if how.alpha_channels:
        return builder.fmul(values, _opacities(builder, values, how.alpha_channels, how.white))
    if how.nodata:
        nodata, zeros = every(values.type, float(how.nodata)), every(values.type, 0)
        missing = builder.fcmp_unordered(*(("uno", values, zeros) if how.nodata == "nan" else ("==", values, nodata)))
        return builder.select(missing, *((every(values.type, 1), zeros) if how.marks_missing else (zeros, values)))
    return values


def store(builder: ir.IRBuilder, spec: Pass, sums: ir.Value, to: ir.Value, operand: ir.Value, at: ir.Value) -> None:
    how = spec.store
    assert how is not None
    dtype, work, lanes = np.dtype(how.dtype), np.dtype(WORK_TYPES[spec.work]), sums.type.count
    kind = ir.VectorType(element(dtype), lanes)
    other = _widened(builder, np.dtype(how.operand), work, lanes, operand, at) if how.operand else None

    if work.kind == "i":
        sums = builder.add(sums, every(sums.type, how.bias * 2**how.fraction_bits))
        sums = (builder.ashr if spec.work == "fixed" else builder.lshr)(sums, every(sums.type, how.fraction_bits))
        if how.sign:
            sums = builtin(builder, "sadd.sat" if how.sign > 0 else "ssub.sat", other, sums)
        result = _saturated(builder, sums, dtype)
    else:
        if how.alpha_channels:
            sums = _unpremultiplied(builder, sums, how)
        if how.nodata:
            sums = unrounded = builder.fdiv(sums, builder.fsub(every(sums.type, 1), other))
        if dtype.kind != "f":
            sums = builder.fadd(sums, every(sums.type, how.bias))
            if dtype.kind == "i" or how.sign:  # For unsigned results, the later truncation is enough.
                sums = builtin(builder, "floor", sums)
        if how.sign:
            sums = (builder.fadd if how.sign > 0 else builder.fsub)(other, sums)
        if dtype.kind == "f":
            result = _refloated(builder, sums, work, dtype)
        else:
            result = _whole(builder, sums, dtype, spec.skips_zeros)
        if how.nodata:
            result = _with_nodata(builder, result, unrounded, other, float(how.nodata), dtype)
    builder.store(result, pointer(builder, to, kind, at), align=1)


def _with_nodata(
    builder: ir.IRBuilder, result: ir.Value, unrounded: ir.Value, missing: ir.Value, nodata: float, dtype: np.dtype
) -> ir.Value:
    """The results, with `nodata` exactly where too much of the weight is missing."""
    marks, below, above = (every(result.type, value) for value in (nodata, *neighbours(nodata, dtype)))
    equal = (builder.fcmp_ordered if dtype.kind == "f" else builder.icmp_signed)("==", result, marks)
    beside = builder.select(builder.fcmp_ordered("<", unrounded, every(unrounded.type, nodata)), below, above)
    is_empty = builder.fcmp_ordered(">", missing, every(missing.type, MOST_MISSING))
    return builder.select(is_empty, marks, builder.select(equal, beside, result))


def _widened(
    builder: ir.IRBuilder, dtype: np.dtype, work: np.dtype, lanes: int, address: ir.Value, index: ir.Value
) -> ir.Value:
    values = builder.load(pointer(builder, address, ir.VectorType(element(dtype), lanes), index), align=1)
    return as_work(builder, values, dtype, work)


def as_work(builder: ir.IRBuilder, values: ir.Value, dtype: np.dtype, work: np.dtype) -> ir.Value:
    lanes = values.type.count
    if dtype.kind == "f":
        return _refloated(builder, values, dtype, work)
    extend = builder.sext if dtype.kind == "i" else builder.zext
    if work.kind == "i":
        return extend(values, ir.VectorType(I16, lanes))
    kind = ir.VectorType(element(work), lanes)
    if dtype.itemsize < 4:
        return builder.sitofp(extend(values, ir.VectorType(I32, lanes)), kind)
    return (builder.sitofp if dtype.kind == "i" else builder.uitofp)(values, kind)


def _refloated(builder: ir.IRBuilder, values: ir.Value, old: np.dtype, new: np.dtype) -> ir.Value:
    convert = builder.fpext if new.itemsize > old.itemsize else builder.fptrunc
    return convert(values, ir.VectorType(element(new), values.type.count))


def _whole(builder: ir.IRBuilder, values: ir.Value, dtype: np.dtype, may_be_nan: bool) -> ir.Value:
    """Floats as integers. Out of range, converting is undefined, so they are clamped."""
    if may_be_nan:
        values = builder.select(builder.fcmp_ordered("ord", values, values), values, every(values.type, 0))
    limits = np.iinfo(dtype)
    top = limits.max if dtype.itemsize < 8 else np.nextafter(float(limits.max), 0)
    for test, bound in ((">", limits.min), ("<", top)):
        bounds = every(values.type, bound)
        values = builder.select(builder.fcmp_ordered(test, values, bounds), values, bounds)
    if dtype.itemsize < 4:
        return _saturated(builder, builder.fptosi(values, ir.VectorType(I32, values.type.count)), dtype)
    convert = builder.fptosi if dtype.kind == "i" else builder.fptoui
    return convert(values, ir.VectorType(element(dtype), values.type.count))


def _saturated(builder: ir.IRBuilder, values: ir.Value, dtype: np.dtype) -> ir.Value:
    """Clamp and narrow integers, in the order that LLVM turns into packing instructions."""
    limits = np.iinfo(dtype)
    values = builtin(builder, "smax", values, every(values.type, limits.min))
    values = builtin(builder, "smin", values, every(values.type, limits.max))
    return builder.trunc(values, ir.VectorType(element(dtype), values.type.count))


def _alphas(builder: ir.IRBuilder, values: ir.Value, channels: int) -> ir.Value:
    return shuffle(builder, values, values, (k | channels - 1 for k in range(values.type.count)))


def _opacities(builder: ir.IRBuilder, values: ir.Value, channels: int, white: float) -> ir.Value:
    """For each colour its pixel's alpha over `white`, and for alpha itself 1."""
    alphas, lanes = _alphas(builder, values, channels), values.type.count
    picks = (k + lanes * (k % channels == channels - 1) for k in range(lanes))
    return shuffle(builder, builder.fmul(alphas, every(values.type, 1 / white)), every(values.type, 1), picks)


def _unpremultiplied(builder: ir.IRBuilder, sums: ir.Value, how: Store) -> ir.Value:
    channels, lanes = how.alpha_channels, sums.type.count
    floors = ir.Constant(sums.type, [-np.inf if k % channels == channels - 1 else how.faintest for k in range(lanes)])
    hidden = builder.fcmp_ordered("<", _alphas(builder, sums, channels), floors)
    straight = builder.fdiv(sums, _opacities(builder, sums, channels, how.white))
    return builder.select(hidden, every(sums.type, 0), straight)
