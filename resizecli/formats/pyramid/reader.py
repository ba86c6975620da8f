"""Stored pyramids, as they were written or as someone has edited them since."""

import math
from contextlib import ExitStack
from typing import NoReturn

from resizecli.errors import FormatError
from resizecli.formats import files
from resizecli.formats.common.content import HEAD_BYTES
from resizecli.formats.options import ReadOptions
from resizecli.formats.pyramid.arrays import Container, fitted, missing, reading
from resizecli.formats.pyramid.manifest import interpret, no_pyramid
from resizecli.formats.reader import Reader
from resizecli.image.lazy import LazyArray
from resizecli.locations import Location
from resizecli.ops.pyramid.scheme import PyramidArray, Scheme


class StoredPyramid(Reader):
    """A Laplacian pyramid whose parts have all been found, and checked from their headers."""

    format = "tiff"

    def __init__(self, source: Location, options: ReadOptions) -> None:
        self.parts: dict[str, LazyArray] = {}
        with ExitStack() as opened, reading():
            container = _open(source, ReadOptions(orient=False, max_pixels=options.max_pixels), opened)
            self.scheme, self.source = interpret(container.manifest)
            if self.scheme.kind == "gaussian":
                raise FormatError(
                    "this is a Gaussian pyramid, which has no bands to rebuild from",
                    "its level 0 is the picture; leave --kind gaussian out to make one that can be rebuilt",
                )
            for part in self.scheme.parts:
                self.parts[part.name] = found = container.find(self.scheme, part, self.source.axes)
                self.scheme.check(part, found.shape, found.dtype)
            self.headers, self.streams = [self.source], all(container.streaming)
            self.notes = list(container.notes)
            self._opened = opened.pop_all()

    def read(self, series: int = 0, reduction: int = 1) -> NoReturn:
        raise TypeError("a pyramid is read by its `parts`")

    @property
    def size(self) -> int:
        return sum(math.prod(part.shape) * part.dtype.itemsize for part in self.parts.values())

    def grain(self, series: int) -> tuple[int, ...]:
        """That of the finest part."""
        return next(iter(self.parts.values())).grain or self.source.shape

    def close(self) -> None:
        self._opened.close()


def _open(source: Location, options: ReadOptions, opened: ExitStack) -> Container:
    with source.open() as stream:
        row = files.recognise(stream.read(HEAD_BYTES))
    if row and not row.pictures:
        return files.module_of(row.name).open_pyramid(source, options, opened)
    if row and row.pyramids:
        return _in_series(opened.enter_context(files.open_source(source, options)))
    raise no_pyramid("it is neither TIFF, .npz nor JSON")


def _in_series(reader: Reader) -> Container:
    manifest, stated = reader.pyramid() or (None, [])

    def find(scheme: Scheme, part: PyramidArray, axes: str) -> LazyArray:
        # A series that was saved again may have lost its name, but not its place.
        names = [name or expected.name for name, expected in zip(stated, scheme.parts, strict=False)]
        if part.name not in names:
            raise missing(part)
        return fitted(reader, names.index(part.name), part, axes)

    return Container(manifest, find, [reader.streams])
