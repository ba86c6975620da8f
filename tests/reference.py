"""The meaning of a plan, in slow and obvious NumPy. Both back ends are held to it."""

import itertools

import numpy as np

from resizecli.backends.plan import MOST_MISSING, POSITION_BITS, WEIGHED_BITS, Convert, Gather, Warp, X, Y, neighbours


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


def warp_taps(position, taps, a):
    """Each tap's index and weight, at these positions along one axis."""
    if taps == 1:
        return [(np.floor(position + 0.5), np.ones(position.shape))]
    position = np.floor(position * 2**WEIGHED_BITS) / 2**WEIGHED_BITS
    indices = [np.floor(position) + tap + 1 - taps // 2 for tap in range(taps)]
    distances = [abs(index - position) for index in indices]
    if taps == 2:
        return [(index, 1 - d) for index, d in zip(indices, distances, strict=True)]
    cubics = [np.where(d < 1, ((a + 2) * d - (a + 3)) * d * d + 1, a * (d - 1) * (d - 2) ** 2) for d in distances]
    return list(zip(indices, cubics, strict=True))


def warp(step, array):
    spatial = (X, Y, step.depth_axis or 0)
    volume = np.moveaxis(array if step.depth_axis else array[None], spatial, (0, 1, 2))
    assert volume.shape[:3] == step.source_lengths
    grid = np.stack([*np.indices(step.lengths), np.ones(step.lengths, int)])
    positions = np.tensordot(np.array(step.matrix), grid, 1) / 2**POSITION_BITS
    each = (..., *[None] * (volume.ndim - 3))
    values = lost = 0
    for taps in itertools.product(*map(warp_taps, positions, step.taps, [step.cubic_a] * 3)):
        samples = volume[tuple(at.astype(int).clip(0, n - 1) for (at, _), n in zip(taps, volume.shape, strict=False))]
        weight = np.prod([weight for _, weight in taps], axis=0)[each]
        missing = (samples == step.nodata[0]) | np.isnan(samples) if step.nodata else False
        values = values + weight * np.where(missing | (weight == 0), 0, samples)
        lost = lost + weight * missing
    if step.taps == (1, 1, 1):
        result = samples
    elif step.nodata:
        empty = lost > MOST_MISSING
        result = marked(values / np.where(empty, 1, 1 - lost), empty, step.nodata[1], step.dtype)
    else:
        result = stored(values, step.dtype)
    inside = np.all([(at >= -0.5) & (at < n - 0.5) for at, n in zip(positions, volume.shape, strict=False)], axis=0)
    result = np.moveaxis(np.where(inside[each], result, np.array(step.fill, step.dtype)), (0, 1, 2), spatial)
    return result if step.depth_axis else result[0]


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
                elif isinstance(step, Warp):
                    array = warp(step, array)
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
