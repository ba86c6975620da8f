"""Stored levels as reduced decodes. Nothing says how a level was made, or when, so each is tried before it is used."""

import math

import numpy as np

from resizecli.errors import FormatError
from resizecli.formats.reader import Reader
from resizecli.image.lazy import LazyArray, Region, Shape, Stored, extent
from resizecli.ops.resize.reduction import LEVEL_MARGIN

_PATCHES, _PATCH_SIDE = 24, 96  # The side is in pixels of the full picture.
_STRIDES = (0.7548777, 0.5698403, 0.6180340)  # Their multiples spread evenly over y, x and any planes.
_LEAST_DECIBELS = 45  # Between the means of blocks. It leaves results above the floor of 42.


def fitted(level: LazyArray, full: Shape) -> tuple[int, LazyArray] | None:
    """A level's reduction, and the level with its sides rounded up. None if no whole number relates it to `full`."""
    if len(level.shape) != len(full) or level.shape[:-3] != full[:-3] or level.shape[-1] != full[-1]:
        return None
    sides, full_sides = level.shape[-3:-1], full[-3:-1]
    reduction = round(max(full_sides) / max(sides))
    if reduction < 2 or any(
        abs(side - length / reduction) >= 1 for side, length in zip(sides, full_sides, strict=True)
    ):
        return None

    def read(region: Region) -> np.ndarray:
        inside = tuple(slice(min(r.start, n - 1), min(r.stop, n)) for r, n in zip(region, level.shape, strict=True))
        padding = [(0, wanted - held) for wanted, held in zip(extent(region), extent(inside), strict=True)]
        return level[region] if inside == region else np.pad(level[inside], padding, mode="edge")

    shape = (*full[:-3], *(-(-length // reduction) for length in full_sides), full[-1])
    return reduction, Stored(read, shape, level.dtype, level.grain)


def choose(reader: Reader, allowed: int) -> int:
    """The coarsest reduction, up to `allowed`, at which each series has a level that is true to it."""
    every = range(len(reader.headers))
    try:
        stored = set.intersection(*(set(reader.levels(series)) for series in every))
        for reduction in sorted(stored, reverse=True):
            if reduction <= allowed and all(_agrees(reader, series, reduction, allowed) for series in every):
                return reduction
    except FormatError:
        pass  # The full picture may be sound, and reading it will tell.
    return 1


def _agrees(reader: Reader, series: int, reduction: int, allowed: int) -> bool:
    """Compare patches of the two, averaged over blocks of about a result's pixel.

    This finds a level that is stale, shifted, made by dropping pixels, or compressed too hard for this result.
    """
    full, level = reader.array(series), reader.array(series, reduction)
    block = round(LEVEL_MARGIN * allowed / reduction)  # In the level's pixels.
    size = block * reduction
    side = size * max(2, _PATCH_SIDE // size)
    *planes, height, width, samples = full.shape
    grain = full.grain or full.shape
    if side > min(height, width) or _PATCHES * math.prod(grain[-3:-1]) > height * width * math.prod(planes):
        return False  # The patches would cost as much as the picture.
    wanted, found = list[np.ndarray](), list[np.ndarray]()
    for number in range(1, _PATCHES + 1):
        down, across, deep = (number * stride % 1 for stride in _STRIDES)
        plane = [slice(at, at + 1) for at in map(int, np.unravel_index(int(deep * math.prod(planes)), planes or 1))]
        corner = [int(part * (length - side)) // reduction for part, length in ((down, height), (across, width))]
        for array, by, means in ((full, reduction, wanted), (level, 1, found)):
            window = (slice(at * by, at * by + side // reduction * by) for at in corner)
            patch = array[(*plane[: len(planes)], *window, slice(0, samples))]
            blocks = patch.reshape(side // size, block * by, side // size, block * by, samples)
            means.append(blocks.mean(1, np.float64).mean(2))
    with np.errstate(all="ignore"):
        peak = 255 if full.dtype == np.uint8 and samples > 1 else np.ptp(wanted)
        return bool(np.mean(np.subtract(found, wanted) ** 2) <= peak**2 / 10 ** (_LEAST_DECIBELS / 10))
