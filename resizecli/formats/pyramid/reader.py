"""Stored pyramids, as they were written or as someone has edited them since."""

import json
import math
import os
import zipfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any, BinaryIO

import numpy as np
from numpy.lib import format as npy_format

from resizecli.backends import open_backend
from resizecli.errors import FormatError, RequestError, ResizeError
from resizecli.formats import files
from resizecli.formats.common.content import unreadable
from resizecli.formats.common.raw import open_stream
from resizecli.formats.options import ReadOptions
from resizecli.formats.pyramid.manifest import damaged, interpret, no_pyramid
from resizecli.formats.reader import Reader
from resizecli.formats.selection import Selection, View
from resizecli.image.header import Header
from resizecli.image.lazy import Region, Stored
from resizecli.ops import channels
from resizecli.ops.layout import Layout
from resizecli.ops.pyramid.scheme import PyramidArray

_NPY_HEADER_READERS = {1: npy_format.read_array_header_1_0, 2: npy_format.read_array_header_2_0}


class StoredPyramid:
    """A Laplacian pyramid whose parts have all been found, and checked from their headers."""

    format, reductions = "tiff", (1,)

    def __init__(self, source: str | bytes, options: ReadOptions) -> None:
        self.parts: dict[str, Stored] = {}
        self.notes: list[str] = []
        self.streams = True
        self._options = ReadOptions(orient=False, max_pixels=options.max_pixels)
        with ExitStack() as self._opened, _reading():
            stream = self._opened.enter_context(open_stream(source))
            head = stream.read(64)
            stream.seek(0)
            if head.startswith(b"PK"):
                manifest, find = self._npz(stream)
            elif head.startswith((b"II", b"MM")):
                manifest, find = self._tiff(stream, source)
            elif b"{" in head[:8] or head.lstrip().startswith(b"{"):
                manifest, find = self._files(stream, os.path.dirname(source) if isinstance(source, str) else "")
            else:
                raise no_pyramid("it is neither TIFF, .npz nor JSON")
            self.scheme, self.source = interpret(manifest)
            if self.scheme.kind == "gaussian":
                raise FormatError(
                    "this is a Gaussian pyramid, which has no bands to rebuild from",
                    "its level 0 is the picture; leave --kind gaussian out to make one that can be rebuilt",
                )
            for part in self.scheme.parts:
                self.parts[part.name] = found = find(part)
                self.scheme.check(part, found.shape, found.dtype)
            self.headers = [self.source]
            self.close = self._opened.pop_all().close

    @property
    def size(self) -> int:
        return sum(math.prod(part.shape) * part.dtype.itemsize for part in self.parts.values())

    def grain(self, series: int) -> tuple[int, ...]:
        """That of the finest part."""
        return next(iter(self.parts.values())).grain or self.source.shape

    def _npz(self, stream: BinaryIO) -> tuple[Any, Callable[[PyramidArray], Stored]]:
        self.streams = False
        archive = zipfile.ZipFile(stream)

        def load(name: str) -> np.ndarray:
            with _reading(), archive.open(f"{name}.npy") as member:
                return npy_format.read_array(member, allow_pickle=False)

        def find(part: PyramidArray) -> Stored:
            if f"{part.name}.npy" not in archive.namelist():
                raise _missing(part)
            with archive.open(f"{part.name}.npy") as member:
                shape, _, dtype = _NPY_HEADER_READERS[npy_format.read_magic(member)[0]](member)
            shape = (*shape, 1) if len(shape) < len(part.shape) else shape
            return Stored(lambda region: load(part.name).reshape(shape)[region], shape, dtype.newbyteorder("="))

        return json.loads(load("manifest").item()) if "manifest.npy" in archive.namelist() else None, find

    def _tiff(self, stream: BinaryIO, source: str | bytes) -> tuple[Any, Callable[[PyramidArray], Stored]]:
        import tifffile

        reader = self._opened.enter_context(files.open_source(source, self._options))
        described: Any = tifffile.TiffFile(stream, name="source", _multifile=False).shaped_metadata or [{}]

        def find(part: PyramidArray) -> Stored:
            # A series that was saved again may have lost its name, but not its place.
            names = [series.get("name", at.name) for series, at in zip(described, self.scheme.parts, strict=False)]
            if part.name not in names[: len(reader.headers)]:
                raise _missing(part)
            return _fitted(reader, names.index(part.name), part, self.source.axes)

        return described[0].get("pyramid"), find

    def _files(self, stream: BinaryIO, folder: str) -> tuple[Any, Callable[[PyramidArray], Stored]]:
        manifest = json.load(stream)

        def find(part: PyramidArray) -> Stored:
            try:
                entry = manifest["files"][part.name]
                path, zero = os.path.join(folder, entry["path"]), int(entry["zero"])
            except (KeyError, TypeError, ValueError) as error:
                raise damaged(error) from error
            if not os.path.exists(path):
                raise _missing(part, f": there is no {path}")
            with naming(path):
                reader = self._opened.enter_context(files.open_source(path, self._options))
            self.streams &= reader.streams
            stored = _fitted(reader, 0, part, self.source.axes)
            if reader.format == "png" and stored.shape[:-1] == part.shape[:-1]:
                stored = _with_every_channel(stored, part)
            if zero and stored.dtype != np.uint16:
                raise FormatError(
                    f"{path} is now {stored.dtype}, but {part.name} needs 16 bits, with zero at {zero}",
                    "save it from the editor with 16 bits a channel",
                )
            if (
                part.role == "low"
                and self.scheme.dtype == np.uint8
                and stored.dtype == np.uint16
                and reader.format == "png"
            ):
                raise FormatError(f"{path} now has 16 bits, but low needs 8", "save it with 8 bits a channel")

            def read(region: Region) -> np.ndarray:
                with naming(path):
                    return (stored[region] - np.uint16(zero)).view(np.int16) if zero else stored[region]

            return replace(stored, read=read, dtype=np.dtype(np.int16) if zero else stored.dtype)

        return manifest, find


def _fitted(reader: Reader, series: int, part: PyramidArray, axes: str) -> Stored:
    """A series with the part's axes, if it has its size. Formats drop, add, rename and reorder axes as they must."""
    header = reader.headers[series]
    found = [axis for axis, length in enumerate(header.shape) if length > 1]
    wanted = [axis for axis, length in enumerate(part.shape) if length > 1]
    if reader.format != "npy":  # Whose axes are only guessed.
        letters = header.axes if "C" in axes or header.shape[-1] > 1 else header.axes.replace("C", "S")
        by_letter = {letters[axis]: axis for axis in found}
        if by_letter.keys() == {axes[axis] for axis in wanted}:
            found = [by_letter[axes[axis]] for axis in wanted]
    if [header.shape[axis] for axis in found] == [part.shape[axis] for axis in wanted]:
        order = tuple(map(dict(zip(wanted, found, strict=True)).get, range(len(axes))))
        view = View(Header(part.shape, axes, header.dtype), series, order, (0,) * len(header.shape))
        reader, series = Selection(reader, [view]), 0
    shape = reader.headers[series].shape
    return Stored(lambda region: reader.array(series)[region], shape, header.dtype, reader.grain(series))


def _with_every_channel(stored: Stored, part: PyramidArray) -> Stored:
    """Editors save a PNG as gray if it has no colour, and without alpha if it is opaque, as only `low` can be."""
    had, wanted = stored.shape[-1], part.shape[-1]
    had_alpha, wants_alpha = had % 2 == 0, wanted % 2 == 0
    if had >= wanted or had_alpha > wants_alpha or (had_alpha < wants_alpha and part.role != "low"):
        return stored
    source, target = (
        Layout(stored.shape, stored.dtype, alpha=had_alpha),
        Layout(part.shape, stored.dtype, alpha=wants_alpha),
    )

    def read(region: Region) -> np.ndarray:
        host, pixels = open_backend("cpu"), stored[*region[:-1], slice(0, had)]
        return host.run([(channels.widen(source, target),)], host.upload([pixels]))[0][..., region[-1]]

    return Stored(read, part.shape, stored.dtype, part.shape)


def _missing(part: PyramidArray, detail: str = "") -> FormatError:
    return FormatError(f"{part.name} is missing{detail}", "put it back; to leave a band out, give it a gain of 0")


@contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except RequestError as error:
        raise FormatError(error.message, error.hint) from error
    except Exception as error:
        raise unreadable("pyramid", error) from error


@contextmanager
def naming(path: str) -> Iterator[None]:
    """Say which file is at fault, where it is not the source."""
    try:
        yield
    except ResizeError as error:
        raise FormatError(f"{path}: {error.message}", error.hint) from error
