"""The ends of a range that is given as percentiles. They are exact, as NumPy's are, and memory does not grow.

Each pass counts the next 16 bits of the samples that share the bits already found, so 16-bit samples take one pass.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from resizecli.backends.base import Array
from resizecli.image.lazy import Region
from resizecli.ops.layout import Layout
from resizecli.ops.resize.requests import Crop, scaling_of
from resizecli.ops.resize.routine import Scene
from resizecli.ops.resize.values import source_nodata
from resizecli.ops.routine import Routine, Scan

_CHUNK = 1 << 18  # Samples counted at a time.


def choose(scene: Scene, array: Array, *percents: float) -> Routine[Scene]:
    """No-data, alpha, NaN and infinities are left out. If both ends are one value, the range stays `auto`."""
    request, layout = scene.request, scene.layout
    slope, intercept = layout.calibration or (1, 0)
    stored = yield from _percentiles(array, layout, [100 - each if slope < 0 else each for each in percents])
    if len(set(stored)) < 2:
        return scene
    scaling = replace(scaling_of(request), range=(stored[0] * slope + intercept, stored[1] * slope + intercept))
    return scene._replace(request=replace(request, resize=scaling) if isinstance(request, Crop) else scaling)


def _percentiles(array: Array, layout: Layout, percents: Sequence[float]) -> Routine[list[float]]:
    bits = 8 * layout.dtype.itemsize
    digit = min(bits, 16)
    counts = yield from _count(array, layout, {0}, bits - digit, digit)
    if not (total := int(counts[0].sum())):
        return []
    places = [percent / 100 * (total - 1) for percent in percents]
    # For the samples on either side of each place: the bits found so far, and its rank among those that share them.
    sought = [(0, side(place)) for place in places for side in (math.floor, math.ceil)]
    for shift in range(bits - digit, -1, -digit):
        for i, (found, rank) in enumerate(sought):
            next_bits = int(counts[found].cumsum().searchsorted(rank, "right"))
            sought[i] = found << digit | next_bits, rank - int(counts[found][:next_bits].sum())
        if shift:
            counts = yield from _count(array, layout, {found for found, _ in sought}, shift - digit, digit)
    keys = np.array([found for found, _ in sought], f"u{bits // 8}")
    pairs = _recoded(keys, layout.dtype, back=True).view(layout.dtype).reshape(-1, 2).tolist()
    return [low + (high - low) * (place % 1) for (low, high), place in zip(pairs, places, strict=True)]


def _count(array: Array, layout: Layout, prefixes: set[int], shift: int, digit: int) -> Routine[dict[int, np.ndarray]]:
    counts, nodata = {prefix: np.zeros(1 << digit, np.int64) for prefix in prefixes}, source_nodata(layout)

    def add(_: Region, block: np.ndarray) -> None:
        pixels, step = block.reshape(-1, block.shape[-1]), -(-_CHUNK // block.shape[-1])
        for start in range(0, len(pixels), step):
            samples = pixels[start : start + step, : -1 if layout.alpha else None].astype(layout.dtype).ravel()
            samples = samples if nodata is None else samples[samples != nodata]
            samples = samples[np.isfinite(samples)] if samples.dtype.kind == "f" else samples
            keys = _recoded(samples.view(f"u{samples.itemsize}"), layout.dtype) >> shift
            for prefix, tally in counts.items():
                digits = keys[keys >> digit == prefix] & (len(tally) - 1)
                tally += np.bincount(digits.astype(np.intp), minlength=len(tally))

    yield Scan(array, add)
    return counts


def _recoded(bits: np.ndarray, dtype: np.dtype, back: bool = False) -> np.ndarray:
    """From the bits of samples to unsigned keys that sort as the samples do, or back."""
    sign = bits.dtype.type(1 << 8 * dtype.itemsize - 1)
    if dtype.kind == "f":
        return np.where((bits >= sign) != back, ~bits, bits ^ sign)
    return bits ^ sign if dtype.kind == "i" else bits
