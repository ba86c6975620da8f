"""NumPy's .npy. Only the header is parsed; nothing is ever unpickled."""

import tokenize
from collections.abc import Sequence
from typing import Any, BinaryIO

import numpy as np
from numpy.lib import format as npy_format

from resizecli.errors import FormatError
from resizecli.formats import pieces
from resizecli.formats.common.axes import guess_axes
from resizecli.formats.common.raw import RawArray, stream_for_reader, unknown_bytes
from resizecli.formats.common.regions import RegionReader
from resizecli.formats.options import ReadOptions, WriteOptions
from resizecli.formats.reader import Reader
from resizecli.formats.records import NpyRecord
from resizecli.image.header import Header, Picture
from resizecli.image.lazy import Region, Shape
from resizecli.image.samples import looks_channels_first, plain_color, sample_type
from resizecli.locations import Location


def read_header(stream: Any) -> tuple[Shape, bool, np.dtype]:
    """The shape, whether the order is Fortran's, and the stored type."""
    try:
        major, _ = npy_format.read_magic(stream)
        return (npy_format.read_array_header_1_0 if major == 1 else npy_format.read_array_header_2_0)(stream)
    except (ValueError, SyntaxError, TypeError, tokenize.TokenError) as error:
        raise FormatError(f"the .npy header is damaged: {error}", "copy or save the file again") from error


class NpyReader(RegionReader):
    format = "npy"

    def __init__(self, stream: BinaryIO) -> None:
        shape, self._fortran, stored = read_header(stream)
        axes = stored_axes = guess_axes(shape)
        if not axes.endswith("S"):
            shape, axes = (*shape, 1), axes + "S"
        self.headers = [Header(shape, axes, sample_type(stored), plain_color(shape[-1]), stored_axes=stored_axes)]
        self.notes = []
        self._boolean = stored.kind == "b"
        if self._boolean:
            self.headers[0], stored = self.headers[0].with_record(NpyRecord("uint8")), np.dtype(np.uint8)
        self._array = RawArray(stream, stream.tell(), shape[::-1] if self._fortran else shape, stored)
        self._array.check_size()

    def decode(self, series: int, region: Region) -> np.ndarray:
        block = self._array.read(region[::-1]).T if self._fortran else self._array.read(region)
        return np.minimum(block, 1, out=block) if self._boolean else block

    def grain(self, series: int) -> Shape:
        return self._array.grain()[:: -1 if self._fortran else 1]

    def extras(self) -> list[str]:
        stream, end = self._array.stream, self._array.end
        stream.seek(end)
        return ["further arrays"] if stream.read(6) == npy_format.MAGIC_PREFIX else unknown_bytes(stream, end)

    def close(self) -> None:
        self._array.stream.close()


def open_reader(source: Location, options: ReadOptions) -> Reader:
    with stream_for_reader(source) as stream:
        reader = NpyReader(stream)
    header = reader.headers[0]
    shape = header.shape[: len(header.stored_axes or "")]
    if len(shape) in (3, 4) and looks_channels_first(shape) and not options.axes:
        planar, others = ("CYX", "ZYX or YXC") if len(shape) == 3 else ("CZYX", "ZYXC")
        reader.doubt = FormatError(
            f"an array of shape {shape} looks channels-first, and .npy does not name its axes",
            f"pass --axes {planar} if it is, or else the right axes, such as {others}",
        )
    return reader


def check(headers: Sequence[Header], options: WriteOptions) -> None:
    """Any array will do."""


def write(target: BinaryIO, pictures: Sequence[Picture], options: WriteOptions) -> list[str]:
    picture, header = pictures[0], pictures[0].header
    stored = header.dtype.newbyteorder("<")
    if header.record(NpyRecord).dtype == header.dtype.name:
        picture, stored = picture.mapped(lambda block: np.minimum(block, 1)), np.dtype(bool)
    # An array goes back in the order it came in, since nothing in the file could say that it had changed.
    axes = header.stored_axes or ""
    needed = header.axes if header.shape[-1] > 1 else header.axes[:-1]
    axes = "".join(axis for axis in axes if axis in header.axes) if set(needed) <= set(axes) else needed
    order = [header.axes.index(axis) for axis in axes]
    shape = tuple(header.shape[axis] for axis in order)
    description = {"descr": stored.str, "fortran_order": False, "shape": shape}
    npy_format.write_array_header_1_0(target, description)
    order += [axis for axis in range(len(header.shape)) if axis not in order]
    target.seek(pieces.write_raw(picture, target, target.tell(), order))
    return (
        [".npy holds no spacing or position; TIFF, NIfTI and OME-Zarr do"] if header.grid and header.grid.known else []
    )
