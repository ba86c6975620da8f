"""The stored samples of a run of like pages, by region."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from tifffile import COMPRESSION

from resizecli.formats.common.raw import RawArray, truncated
from resizecli.formats.tiff import gdal, lzw
from resizecli.formats.tiff.damage import damaged
from resizecli.image.lazy import Region, Shape, extent

# By compression, the most bytes of pixels that one byte of the file can stand for.
_MOST_GROWTH = {1: 1, 5: 4096, 8: 1032, 32946: 1032, 32773: 64, 50000: 1 << 16}


class Planes:
    """An array of (pages, separate samples, depth, Y, X, interleaved samples).

    `pages` are tifffile's pages or frames. Where they are one unbroken run from `offset`, only the first is needed.
    """

    def __init__(self, stream: Any, size: int, pages: Sequence[Any], count: int, offset: int | None = None) -> None:
        self._stream, self.pages, self.key = stream, pages, pages[0].keyframe
        key = self.key
        if key.dtype is None or 0 in key.shaped:
            raise damaged(f"a page has shape {key.shape} and {key.bitspersample} bits a sample")
        self.shape: Shape = (count, *key.shaped)
        self.dtype = np.dtype(np.uint8) if key.dtype.kind == "b" else key.dtype
        self.blank: Any = key.nodata
        self._stored = self.dtype.newbyteorder(key.parent.byteorder)
        self._segment = (
            (key.tiledepth, key.tilelength, key.tilewidth) if key.is_tiled else (1, key.rowsperstrip, key.imagewidth)
        )
        self._counts = [-(-length // step) for length, step in zip(self.shape[2:5], self._segment, strict=True)]
        self.run = None if offset is None else RawArray(stream, offset, self.shape, self._stored)
        if self.run:
            self.run.check_size()
        elif len(pages) != count or any(page is None for page in pages):
            raise damaged(f"it describes {count} pages and holds {sum(page is not None for page in pages)}")
        else:
            self._raw = [self._is_raw(page) for page in pages]
            for page, raw in zip(pages, self._raw, strict=True):
                self._check(page, raw, size)

    @property
    def has_gaps(self) -> bool:
        """Whether tiles are left out, which `blank` then stands for."""
        return not self.run and not all(all(page.dataoffsets) and all(page.databytecounts) for page in self.pages)

    def _check(self, page: Any, raw: bool, size: int) -> None:
        key, offsets, counts = self.key, page.dataoffsets, page.databytecounts
        growth = _MOST_GROWTH.get(key.compression, math.inf)
        if raw:
            end = offsets[0] + key.nbytes
        else:
            if min(len(offsets), len(counts)) < self.shape[1] * math.prod(self._counts):
                raise damaged("a page lists too few strips or tiles")
            # Maps and slide scans leave out blank tiles on purpose.
            if not (all(offsets) and all(counts)):
                if not (key.is_tiled or key.is_geotiff or gdal.NODATA in key.tags):
                    raise damaged("a strip of pixels is missing")
            elif np.min(key.bitspersample).item() * key.size // 8 > sum(counts) * growth and not key.is_subsampled:
                raise damaged(f"{sum(counts)} bytes cannot hold {key.imagewidth}x{key.imagelength} pixels")
            end = max(map(sum, zip(offsets, counts, strict=False)))
        if end > size:
            raise truncated(size, end)

    def _is_raw(self, page: Any) -> bool:
        offsets, counts = page.dataoffsets, page.databytecounts
        if not (self.key.is_final and offsets and offsets[0]):
            return False
        return sum(counts) >= self.key.nbytes and all(
            start + count == after for start, count, after in zip(offsets, counts, offsets[1:], strict=False)
        )

    @property
    def grain(self) -> Shape:
        """The rows and columns that are decoded together."""
        if self.run or self.key.is_final:
            return RawArray(None, 0, self.shape, self._stored).grain()[3:5]
        return tuple(map(min, self._segment[1:], self.shape[3:5]))

    def read_into(self, out: np.ndarray, page: int, region: Region) -> None:
        """Read a region of one page, given along its five axes. `out` must be contiguous."""
        if self.run:
            self.run.read((slice(page, page + 1), *region), out)
        elif self._raw[page]:
            RawArray(self._stream, self.pages[page].dataoffsets[0], self.shape[1:], self._stored).read(region, out)
        else:
            self._decode_into(out.reshape(extent(region)), self.pages[page], region)

    def _decode_into(self, out: np.ndarray, page: Any, region: Region) -> None:
        spans = [_overlaps(part, step) for part, step in zip(region, (1, *self._segment), strict=False)]
        depths, downs, acrosses = self._counts
        decode = lzw.Decoder(self.key) if self.key.compression == COMPRESSION.LZW else self.key.decode
        for overlaps in itertools.product(*spans):
            (sample, depth, down, across), into, taken = zip(*overlaps, strict=True)
            index = ((sample * depths + depth) * downs + down) * acrosses + across
            segment = None
            if page.dataoffsets[index] and page.databytecounts[index]:
                self._stream.seek(page.dataoffsets[index])
                data = self._stream.read(page.databytecounts[index])
                segment = decode(data, index, jpegtables=page.jpegtables, jpegheader=self.key.jpegheader)[0]
            out[into] = self.blank if segment is None else segment[*taken[1:], region[4]]


def _overlaps(part: slice, step: int) -> list[tuple[int, slice, slice]]:
    """For each strip or tile that part of an axis touches: its number, and their overlap within each of them."""
    overlaps = []
    for number in range(part.start // step, (part.stop - 1) // step + 1):
        start, stop = max(part.start, number * step), min(part.stop, (number + 1) * step)
        into, taken = (slice(start - origin, stop - origin) for origin in (part.start, number * step))
        overlaps.append((number, into, taken))
    return overlaps
