"""How writers take a picture apart, whether its pixels are an array or are computed on demand."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from resizecli.formats.common.raw import RawArray
from resizecli.image.header import Picture
from resizecli.ops.blocks import Region, Shape, Stored, block_shape, tiles, whole

_DEFAULT_BLOCK_BYTES = 32 << 20


def region_of(picture: Picture, region: Region) -> np.ndarray:
    return picture.pixels(region) if callable(picture.pixels) else picture.pixels[region]


def _block(picture: Picture, unit: Shape, in_order: bool) -> Shape:
    header = picture.header
    if not callable(picture.pixels):
        return header.shape
    if picture.block:
        return picture.block(unit, in_order)
    return block_shape(Stored(picture.pixels, header.shape, header.dtype), _DEFAULT_BLOCK_BYTES, unit, in_order)


def regions(picture: Picture, unit: Shape | None = None, in_order: bool = False) -> Iterator[Region]:
    """Regions that cover the picture, each a multiple of `unit`. With `in_order` they follow on in C order."""
    shape = picture.header.shape
    return tiles(whole(shape), _block(picture, unit or (1,) * len(shape), in_order))


def write_raw(picture: Picture, stream: Any, offset: int, order: Sequence[int] | None = None) -> int:
    """Store the samples uncompressed and little-endian, with their axes in `order`. Returns where they end."""
    header = picture.header
    order = order or range(len(header.shape))
    array = RawArray(stream, offset, tuple(header.shape[axis] for axis in order), header.dtype.newbyteorder("<"))
    for region in regions(picture):
        array.write(tuple(region[axis] for axis in order), region_of(picture, region).transpose(order))
    return array.end


def bands(picture: Picture, rows: int) -> Iterator[np.ndarray]:
    """Each plane in turn, `rows` rows at a time, however the pixels were computed."""
    height, width, samples = picture.header.shape[-3:]
    band, filled, top = None, 0, 0
    for region in regions(picture, (1,) * (len(picture.header.shape) - 2) + (width, samples), in_order=True):
        lines = region_of(picture, region).reshape(-1, width, samples)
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


def mapped(picture: Picture, function: Callable[[np.ndarray], np.ndarray], **changes: Any) -> Picture:
    """The picture with a point-wise function applied to its pixels, and these changes to its header."""
    pixels = picture.pixels
    return picture._replace(
        header=picture.header._replace(**changes),
        pixels=(lambda region: function(pixels(region))) if callable(pixels) else function(pixels),
    )


def arranged(picture: Picture, order: Sequence[int | None], axes: str) -> Picture:
    """The picture with its axes in another order. None adds an axis of length 1; any left out must be that long."""
    shape = picture.header.shape
    moves = [axis for axis in order if axis is not None]
    moves += [axis for axis in range(len(shape)) if axis not in moves]
    header = picture.header._replace(shape=tuple(1 if axis is None else shape[axis] for axis in order), axes=axes)

    def pixels(region: Region) -> np.ndarray:
        asked = dict(zip(order, region, strict=True))
        block = region_of(picture, tuple(asked.get(axis, slice(0, 1)) for axis in range(len(shape))))
        return block.transpose(moves).reshape([part.stop - part.start for part in region])

    def block(unit: Shape, in_order: bool) -> Shape:
        asked = dict(zip(order, unit, strict=True))
        best = _block(picture, tuple(asked.get(axis, 1) for axis in range(len(shape))), in_order)
        lengths = [1 if axis is None else best[axis] for axis in order]
        if in_order:
            cut = max((axis for axis, length in enumerate(lengths) if length < header.shape[axis]), default=0)
            lengths[:cut] = [1] * cut
        return tuple(lengths)

    return Picture(header, pixels, block) if callable(picture.pixels) else Picture(header, pixels(whole(header.shape)))
