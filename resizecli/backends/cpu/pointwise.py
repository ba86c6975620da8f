"""Steps that treat each sample alone, in NumPy."""

import functools

import numpy as np

from resizecli.backends.plan import CHANNELS, MOST_MISSING, NAN_STAYS, UNBOUNDED, Convert, Light, neighbours

CHUNK = 1 << 15  # Samples whose float64 copies stay in cache.


def convert(step: Convert, array: np.ndarray) -> np.ndarray:
    is_cast = step == Convert(step.dtype) and (step.dtype.kind == "f" or np.can_cast(array.dtype, step.dtype))
    if is_cast:
        with np.errstate(over="ignore"):
            return array.astype(step.dtype, order="C")
    out = np.empty(array.shape, step.dtype)
    pixels, results = array.reshape(-1, array.shape[CHANNELS]), out.reshape(-1, array.shape[CHANNELS])
    count = -(-CHUNK // array.shape[CHANNELS])
    for start in range(0, len(pixels), count):
        with np.errstate(over="ignore", invalid="ignore"):
            _convert_chunk(step, pixels[start : start + count], results[start : start + count])
    return out


def _convert_chunk(step: Convert, pixels: np.ndarray, out: np.ndarray) -> None:
    values = np.multiply(pixels, step.scale, dtype=np.float64)
    values += step.offset
    if step.clip != UNBOUNDED:
        colours = values[:, : -1 if step.alpha else None]
        np.clip(colours, *step.clip, out=colours)
    if step.nodata == NAN_STAYS:
        store(values, out)
        return
    source, result = step.nodata
    is_below = values < result
    store(values, out)
    equal = out == result
    out[equal] = np.where(is_below[equal], *neighbours(result, out.dtype))
    out[(pixels == source) | np.isnan(pixels)] = result


def split_missing(nodata: float, work: np.dtype, pixels: np.ndarray) -> np.ndarray:
    """What a sum with no-data adds up, as twice the channels: the valid values, and then a 1 for each missing one."""
    missing = (pixels == nodata) | np.isnan(pixels)
    return np.concatenate([np.where(missing, 0, pixels), missing], CHANNELS, dtype=work)


def renormalize(nodata: float, dtype: np.dtype, sums: np.ndarray) -> np.ndarray:
    """The result of a sum with no-data, from the sums of those channels."""
    values, missing = np.split(sums, 2, CHANNELS)
    means = values / np.where(missing > MOST_MISSING, np.nan, 1 - missing)
    return convert(Convert(dtype, nodata=(np.nan, nodata)), means)


def store(values: np.ndarray, out: np.ndarray, bias: float = 0.5) -> None:
    """Round and saturate `values` into `out`. This overwrites `values`."""
    if out.dtype.kind != "f":
        limits = np.iinfo(out.dtype)
        values += bias
        np.floor(values, out=values)
        top = float(limits.max) if out.itemsize < 8 else np.nextafter(float(limits.max), 0)
        np.clip(values, limits.min, top, out=values)
        values[np.isnan(values)] = 0
    with np.errstate(over="ignore"):
        np.copyto(out, values, "unsafe")


def _linear(values: np.ndarray, white: float) -> np.ndarray:
    v = values / white
    return white * np.where(v <= 0.04045, v / 12.92, (np.abs(v + 0.055) / 1.055) ** 2.4)


@functools.lru_cache(8)
def _linear_table(levels: int, white: float, work: str) -> np.ndarray:
    return _linear(np.arange(levels), white).astype(work)


def to_linear(array: np.ndarray, light: Light, work: str) -> np.ndarray:
    if array.dtype.kind == "u" and array.itemsize <= 2:
        values = _linear_table(256**array.itemsize, light.white, work).take(array, mode="wrap")
    else:
        values = _linear(array.astype(work), light.white)
    if light.alpha:
        values[..., -1] = array[..., -1]
    return values


def from_linear(values: np.ndarray, light: Light) -> np.ndarray:
    v = values / light.white
    encoded = light.white * np.where(v <= 0.0031308, v * 12.92, 1.055 * np.abs(v) ** (1 / 2.4) - 0.055)
    if light.alpha:
        encoded[..., -1] = values[..., -1]
    return encoded
