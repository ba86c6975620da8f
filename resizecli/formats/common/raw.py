"""Uncompressed arrays in files, by region. Nothing is mapped: mapped pages would count as resident memory."""

import itertools
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, BinaryIO

import numpy as np

from resizecli.errors import FormatError
from resizecli.formats.common import extras
from resizecli.image.lazy import Region, Shape, extent
from resizecli.locations import Location

# A read shorter than this costs more in calls than in bytes.
_SHORT_READ = 16384
_LONGEST_PADDING = 1 << 20


@contextmanager
def stream_for_reader(source: Location) -> Iterator[BinaryIO]:
    """A stream for the reader that is made in this block. It is closed here only if that fails."""
    stream = source.open()
    try:
        yield stream
    except BaseException:
        stream.close()
        raise


def truncated(size: int, needed: int) -> FormatError:
    return FormatError(
        f"the file is cut short: it holds {size} bytes, and its pixels end at byte {needed}", "copy or export it again"
    )


def unknown_bytes(stream: Any, end: int) -> list[str]:
    """For `Reader.extras`: what follows the byte at which a file should end, unless it is padding."""
    stream.seek(end)
    data = stream.read(_LONGEST_PADDING)
    if len(data) < _LONGEST_PADDING:
        return extras.describe(data, "after the pixels")
    return [f"over {_LONGEST_PADDING:,} bytes of unknown data after the pixels"]


def bytes_of(array: np.ndarray) -> memoryview:
    """The bytes of a contiguous array, without a copy."""
    return array.reshape(-1).view(np.uint8).data


@dataclass(frozen=True)
class RawArray:
    """An array in C order at an offset of a seekable stream."""

    stream: Any
    offset: int
    shape: Shape
    dtype: np.dtype  # In the file's byte order.

    @property
    def end(self) -> int:
        return self.offset + math.prod(self.shape) * self.dtype.itemsize

    def grain(self, shortest_read: int = _SHORT_READ) -> Shape:
        lengths, room = [], shortest_read // self.dtype.itemsize
        for length in reversed(self.shape):
            lengths.append(max(1, min(length, room)))
            room //= length
        return tuple(reversed(lengths))

    def check_size(self) -> None:
        size = self.stream.seek(0, os.SEEK_END)
        if size < self.end:
            raise truncated(size, self.end)

    def read(self, region: Region, out: np.ndarray | None = None) -> np.ndarray:
        """The region in native byte order. `out` must be contiguous."""
        if out is None:
            out = np.empty(extent(region), self.dtype.newbyteorder("="))
        for position, run in self._runs(region, bytes_of(out)):
            self.stream.seek(position)
            if (count := self.stream.readinto(run)) < len(run):
                raise truncated(position + count, self.end)
        return out if self.dtype.isnative else out.byteswap(inplace=True)

    def write(self, region: Region, block: np.ndarray) -> None:
        for position, run in self._runs(region, bytes_of(np.ascontiguousarray(block, self.dtype))):
            self.stream.seek(position)
            self.stream.write(run)

    def _runs(self, region: Region, buffer: memoryview) -> Iterator[tuple[int, memoryview]]:
        """Each unbroken stretch of the region: where it lies in the file, and its part of the buffer."""
        lengths = extent(region)
        strides = [math.prod(self.shape[axis + 1 :]) * self.dtype.itemsize for axis in range(len(lengths))]
        cut = max((axis for axis, length in enumerate(lengths) if length < self.shape[axis]), default=0)
        first, size = self.offset + region[cut].start * strides[cut], lengths[cut] * strides[cut]
        steps = [range(part.start * by, part.stop * by, by) for part, by in zip(region[:cut], strides, strict=False)]
        for number, parts in enumerate(itertools.product(*steps)):
            yield first + sum(parts), buffer[number * size : (number + 1) * size]
