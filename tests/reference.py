"""The meaning of a plan, in slow and obvious NumPy. Both back ends are held to it."""

import numpy as np

from resizecli.backends.plan import MOST_MISSING, Convert, Gather, X, Y, neighbours


def stored(values, dtype, bias=0.5):
    if dtype.kind == "f":
        with np.errstate(over="ignore"):
            return values.astype(dtype)
    limits = np.iinfo(dtype)
    return np.clip(np.floor(np.nan_to_num(values) + bias), limits.min, limits.max).astype(dtype)


def marked(values, missing, nodata, dtype, bias=0.5):
    """Stored values, with `nodata` where they are missing and nowhere else."""
    result = stored(np.where(missing, nodata, values), dtype, bias)
    equal = (result == nodata) & ~missing
    if equal.any():
        result[equal] = np.where(values[equal] < nodata, *neighbours(nodata, dtype))
    return result


def convert(step, array):
    with np.errstate(over="ignore"):
        values = array.astype(np.float64) * step.scale + step.offset
    colour = slice(-1 if step.alpha else None)
    values[..., colour] = values[..., colour].clip(*step.clip)
    return marked(values, (array == step.nodata[0]) | np.isnan(array), step.nodata[1], step.dtype)


def sum_without_nodata(step, array):
    """The mean of the valid samples under the filter, or no data where they have under half of the weight."""
    missing = (array == step.nodata[0]) | np.isnan(array)
    values, lost = np.where(missing, 0, array).astype(np.float64), missing.astype(np.float64)
    for axis, table in step.tables.items():
        values, lost = along(values, axis, table), along(lost, axis, table)
    empty = lost > MOST_MISSING
    return marked(values / np.where(empty, 1, 1 - lost), empty, step.nodata[1], step.dtype, step.bias)


def along(array, axis, table):
    lines = np.moveaxis(array, axis, -1)
    windows = lines[..., table.first[:, None] + np.arange(table.taps)]
    with np.errstate(invalid="ignore"):
        return np.moveaxis((np.where(table.weights != 0, windows, 0) * table.weights).sum(-1), -1, axis)


def weighted_sum(step, array, operand):
    values, light = array.astype(np.float64), step.light
    colour = slice(-1 if light and light.alpha else None)
    if light and light.linear:
        v = values[..., colour] / light.white
        values[..., colour] = light.white * np.where(v <= 0.04045, v / 12.92, (abs(v + 0.055) / 1.055) ** 2.4)
    if light and light.alpha and light.loads:
        values[..., :-1] *= values[..., -1:] / light.white
    for axis, table in step.tables.items():
        values = along(values, axis, table)
    if light and light.alpha and light.stores:
        alpha = values[..., -1:]
        visible = stored(alpha, step.dtype, step.bias) > 0
        values[..., :-1] *= np.where(visible, light.white / np.where(visible, alpha, 1), 0)
    if light and light.linear:
        v = values[..., colour] / light.white
        values[..., colour] = light.white * np.where(v <= 0.0031308, v * 12.92, 1.055 * abs(v) ** (1 / 2.4) - 0.055)
    if step.sign:
        rounded = values if step.dtype.kind == "f" else np.floor(values + step.bias)
        return stored(operand + step.sign * rounded, step.dtype)
    return stored(values, step.dtype, step.bias)


def gather(step, array):
    outside = np.zeros([1] * array.ndim, bool)
    for axis, picks in step.tables.items():
        array = np.take(array, np.maximum(picks.index, 0), axis)
        outside = outside | (picks.index < 0).reshape(-1, *[1] * (-axis - 1))
    if outside.any():
        array = np.where(outside, step.fill, array)
    return array.swapaxes(X, Y) if step.transpose else array


class ReferenceBackend:
    name = "reference"

    def upload(self, arrays):
        return [array.astype(array.dtype.newbyteorder("=")) for array in arrays]

    def download(self, arrays):
        return list(arrays)

    def run(self, plans, arrays, operands=()):
        results = []
        for i, (plan, array) in enumerate(zip(plans, arrays, strict=True)):
            for step in plan:
                if isinstance(step, Convert):
                    array = convert(step, array)
                elif isinstance(step, Gather):
                    array = gather(step, array)
                elif step.nodata:
                    array = sum_without_nodata(step, array)
                else:
                    array = weighted_sum(step, array, operands[i] if step.sign else None)
            results.append(np.ascontiguousarray(array))
        return results

    def mix(self, a, b, mask):
        return b + mask * (a - b)

    def without_holes(self, array):
        return np.where(np.isfinite(array), array, array.dtype.type(0))

    def extrema(self, array, nodata=None):
        finite = array[np.isfinite(array) & (array != nodata)]
        return (finite.min().item(), finite.max().item()) if finite.size else (0, 0)
