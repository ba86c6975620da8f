"""How writers take a picture apart, whether its pixels are an array or are computed on demand."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from resizecli.formats.common.raw import RawArray
from resizecli.image.header import Picture
from resizecli.image.lazy import Region, Shape, tiles, whole


def regions(picture: Picture, unit: Shape | None = None, in_order: bool = False) -> Iterator[Region]:
    """Regions that cover the picture, each a multiple of `unit`. With `in_order` they follow on in C order."""
    shape, pixels = picture.header.shape, picture.pixels
    block = shape if isinstance(pixels, np.ndarray) else pixels.best_block(unit or (1,) * len(shape), in_order)
    return tiles(whole(shape), block)


def write_raw(picture: Picture, stream: Any, offset: int, order: Sequence[int] | None = None) -> int:
    """Store the samples uncompressed and little-endian, with their axes in `order`. Returns where they end."""
    header = picture.header
    order = order or range(len(header.shape))
    array = RawArray(stream, offset, tuple(header.shape[axis] for axis in order), header.dtype.newbyteorder("<"))
    for region in regions(picture):
        array.write(tuple(region[axis] for axis in order), picture.pixels[region].transpose(order))
    return array.end


def bands(picture: Picture, rows: int) -> Iterator[np.ndarray]:
    """Each plane in turn, `rows` rows at a time, however the pixels were computed."""
    height, width, samples = picture.header.shape[-3:]
    band, filled, top = None, 0, 0
    for region in regions(picture, (1,) * (len(picture.header.shape) - 2) + (width, samples), in_order=True):
        lines = picture.pixels[region].reshape(-1, width, samples)
        while len(lines):
            wanted = min(rows, height - top)
            if band is None:
                band = np.empty((wanted, width, samples), lines.dtype)
            count = min(wanted - filled, len(lines))
            band[filled : filled + count], lines = lines[:count], lines[count:]
            filled += count
            if filled == wanted:
                yield band
                band, filled, top = None, 0, (top + wanted) % height
        del lines  # An empty view would keep its block alive while the next is computed.
