"""A whole pyramid as one .npz, written and read without pickle."""

import json
import zipfile
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from typing import Any, BinaryIO

import numpy as np
from numpy.lib import format as npy_format

from resizecli.formats import npy, pieces
from resizecli.formats.common.raw import bytes_of
from resizecli.formats.options import ReadOptions, WriteOptions
from resizecli.formats.pyramid.arrays import Container, missing, reading
from resizecli.image.header import Header, Picture
from resizecli.image.lazy import Stored
from resizecli.locations import Location
from resizecli.ops.pyramid.scheme import PyramidArray, Scheme


def open_pyramid(source: Location, options: ReadOptions, opened: ExitStack) -> Container:
    archive = zipfile.ZipFile(opened.enter_context(source.open()))

    def load(name: str) -> np.ndarray:
        with reading(), archive.open(f"{name}.npy") as member:
            return npy_format.read_array(member, allow_pickle=False)

    def find(scheme: Scheme, part: PyramidArray, axes: str) -> Stored:
        if f"{part.name}.npy" not in archive.namelist():
            raise missing(part)
        with archive.open(f"{part.name}.npy") as member:
            shape, _, dtype = npy.read_header(member)
        shape = (*shape, 1) if len(shape) < len(part.shape) else shape
        return Stored(lambda region: load(part.name).reshape(shape)[region], shape, dtype.newbyteorder("="), shape)

    return Container(
        json.loads(load("manifest").item()) if "manifest.npy" in archive.namelist() else None, find, [False]
    )


def check(headers: Sequence[Header], options: WriteOptions) -> None:
    """Any arrays will do."""


def write_pyramid(
    target: BinaryIO, arrays: Mapping[str, Picture], manifest: dict[str, Any], options: WriteOptions
) -> list[str]:
    def member(name: str) -> Any:
        entry = zipfile.ZipInfo(f"{name}.npy")  # With its fixed date, the same pixels give the same bytes.
        entry.compress_type = zipfile.ZIP_DEFLATED if options.compression == "deflate" else zipfile.ZIP_STORED
        return archive.open(entry, "w", force_zip64=True)

    with zipfile.ZipFile(target, "w") as archive:
        for name, picture in arrays.items():
            shape, dtype = picture.header.shape, picture.header.dtype.newbyteorder("<")
            described = {"descr": dtype.str, "fortran_order": False, "shape": shape if shape[-1] > 1 else shape[:-1]}
            with member(name) as stream:
                npy_format.write_array_header_1_0(stream, described)
                for region in pieces.regions(picture, in_order=True):
                    stream.write(bytes_of(np.ascontiguousarray(picture.pixels[region], dtype)))
        with member("manifest") as stream:
            npy_format.write_array(stream, np.array(json.dumps(manifest).encode()), allow_pickle=False)
    return []
