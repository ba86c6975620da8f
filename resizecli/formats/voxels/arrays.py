"""What these formats share: one array, plain or deflated, with its axes in any order."""

import itertools
import math
import os
from collections.abc import Callable, Iterable
from functools import cache
from typing import Any, BinaryIO

import numpy as np

from resizecli.errors import FormatError
from resizecli.formats import pieces
from resizecli.formats.catalog import FORMATS
from resizecli.formats.common.raw import RawArray, bytes_of, truncated, unknown_bytes
from resizecli.formats.common.regions import RegionReader
from resizecli.formats.nifti import gzipped
from resizecli.formats.options import WriteOptions
from resizecli.formats.voxels import text
from resizecli.image.grid import Grid, is_invertible
from resizecli.image.header import Header, Picture
from resizecli.image.lazy import Region, Shape, extent, whole
from resizecli.image.samples import sample_type
from resizecli.locations import Location

LPS = np.diag([-1.0, -1, 1, 1])  # Between ITK's world and a grid's, which is NIfTI's, in either direction.


class VoxelReader(RegionReader):
    """A subclass parses the header, and then calls `find_voxels`."""

    def __init__(self, source: Location) -> None:
        self.notes, self._source = [], source
        self._file: BinaryIO = source.open()
        try:
            self.headers = [self.read_header()]
        except BaseException:
            self.close()
            raise

    def read_header(self) -> Header:
        raise NotImplementedError

    def follow(self, data_name: str | None) -> None:
        """Go on in the data file, if the header names one."""
        if data_name is not None:
            self._file.close()
            self._file = text.data_file(self._source, data_name).open()

    def find_voxels(self, lengths: dict[str, int], stored: np.dtype, skip: int = 0, deflated: bool = False) -> Header:
        """`lengths` has the axes fastest first. They start `skip` bytes on, or if that is -1, they end the file."""
        self._start, size = self._file.tell(), self._file.seek(0, os.SEEK_END)
        shape, self._letters = tuple(lengths.values())[::-1], "".join(lengths)[::-1]
        count = math.prod(shape) * stored.itemsize
        if deflated and skip < 0:
            raise FormatError("its header does not say where the compressed voxels start", "save it as one file")
        self._unverified = gzipped.Inflated(self._file, self._start) if deflated else None
        offset = skip if deflated else self._start + skip if skip >= 0 else max(size - count, self._start)
        self._array, self.is_sequential = RawArray(self._unverified or self._file, offset, shape, stored), deflated
        if self._array.end > size * (gzipped.MOST_INFLATION if deflated else 1):
            raise truncated(size, self._array.end)
        axes = "".join(letter for letter in self._letters if letter not in "YXS") + "YXS"
        shape = tuple(lengths.get(axis, 1) for axis in axes)
        return Header(shape, axes, sample_type(stored), "gray" if shape[-1] == 1 else "data")

    def decode(self, series: int, region: Region) -> np.ndarray:
        array, axes, data = self._array, self.headers[0].axes, None
        stored = tuple(region[axes.index(letter)] for letter in self._letters)
        if self.is_sequential and stored == whole(array.shape) and array.dtype.isnative and not array.offset:
            data = gzipped.inflate_whole(self._file, array.end, self._start)
        if data is None:
            block = array.read(stored)
            self.postpone_check()()
        else:
            block = data.view(array.dtype).reshape(array.shape)
        order = [self._letters.index(axis) for axis in axes if axis in self._letters]
        return block.transpose(order).reshape(extent(region))

    def postpone_check(self) -> Callable[[], None]:
        stream, self._unverified = self._unverified, None
        return cache(stream.verify) if stream else super().postpone_check()

    def grain(self, series: int) -> Shape:
        grain = self._array.grain(gzipped.mark_gap(self._array.end)) if self.is_sequential else self._array.grain()
        return tuple(dict(zip(self._letters, grain, strict=True)).get(axis, 1) for axis in self.headers[0].axes)

    def extras(self) -> list[str]:
        return [] if self.is_sequential else unknown_bytes(self._file, self._array.end)

    def close(self) -> None:
        self._file.close()


def placed(steps: Any, origin: Any, unit: str | None, to_world: np.ndarray, notes: list[str]) -> Grid | None:
    """The grid with these steps along x, y and perhaps z, each a vector of two or three numbers."""
    affine = np.eye(4)
    steps, origin = np.array(steps, float)[:3, :3], origin[:3]
    affine[: steps.shape[1], : len(steps)], affine[: len(origin), 3] = steps.T, origin
    with np.errstate(all="ignore"):
        if len(steps) == 2 and affine[2, :2].any():
            normal = np.cross(affine[:3, 0], affine[:3, 1])
            affine[:3, 2] = normal / np.linalg.norm(normal)
        if is_invertible(affine) and abs(affine).max() < 1e30:
            return Grid.of(to_world @ affine + 0.0, unit, "XYZ"[: len(steps)])
    notes.append("its spacing or position is faulty and was left out")
    return None


def stored_axes(header: Header, title: str) -> dict[str, int | None]:
    """ITK's order, fastest first, with the header's axis for each: components S, then X, Y, any Z, and any T."""
    found: dict[str, int | None] = {axis: at for at, axis in enumerate(header.axes) if header.shape[at] > 1}
    found |= {axis: header.axes.index(axis) for axis in "XYZ" if axis in header.axes}
    for axis in [axis for axis in reversed(found) if axis not in "SXYZT"]:
        if not (free := [letter for letter in ("ST" if axis == "C" else "ZT") if letter not in found]):
            raise FormatError(f"{title} cannot hold the axes {header.axes}", "write TIFF or .npy")
        found[free[0]] = found.pop(axis)
    # A single slice needs a third axis to say where it lies.
    if "T" in found or (header.grid and any(header.grid.affine[2][column] for column in (0, 1, 3))):
        found.setdefault("Z", None)
    return {axis: found[axis] for axis in "SXYZT" if axis in found}


def check(name: str, header: Header, options: WriteOptions) -> None:
    title = FORMATS[name].title
    if header.dtype == np.float16:
        raise FormatError(f"{title} cannot hold float16", "pass --dtype float32")
    if options.compression not in gzipped.LEVELS:
        raise FormatError(f"{title} has no compression {options.compression!r}", "give none, fast, best or 0 to 9")
    stored_axes(header, title)


def write_voxels(
    target: Any, picture: Picture, axes: dict[str, int | None], level: int | None, as_gzip: bool = True
) -> None:
    """Write in the order of `stored_axes`, deflated at this level if there is one."""
    axes = {"S": None} | axes
    picture = picture.arranged(list(axes.values())[::-1], "".join(axes)[::-1])
    if level is None:
        target.seek(pieces.write_raw(picture, target, target.tell()))
    else:
        rows = max(1, (1 << 20) // (math.prod(picture.header.shape[-2:]) * picture.header.dtype.itemsize))
        gzipped.write(target, map(bytes_of, pieces.bands(picture, rows)), level, as_gzip)


def spelled(numbers: Iterable[Any], between: str = " ") -> str:
    return between.join(repr(float(number) + 0.0).removesuffix(".0") for number in numbers)


def lines(*parts: Iterable[str]) -> bytes:
    """Text from a source stays on its own line, whatever it holds."""
    every = (" ".join(line.replace("\0", "").splitlines()) + "\n" for line in itertools.chain(*parts))
    return "".join(every).encode(errors="surrogateescape")
