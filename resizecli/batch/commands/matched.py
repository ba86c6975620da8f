"""Several files, brought to one orientation, colour space, type and set of channels, and read when they are needed."""

import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from math import prod
from typing import NoReturn

import numpy as np

from resizecli.backends.base import Array
from resizecli.batch.commands.pyramid import only_header, upright
from resizecli.errors import changed_during_run
from resizecli.formats import files
from resizecli.formats.options import ReadOptions, WriteOptions
from resizecli.formats.pyramid.arrays import naming
from resizecli.formats.pyramid.manifest import fit_header, fit_picture
from resizecli.formats.reader import Reader
from resizecli.image.calibration import real_values
from resizecli.image.header import Color, Header, Picture
from resizecli.image.lazy import LazyArray, Region, Stored, extent
from resizecli.image.samples import white_of
from resizecli.locations import Location
from resizecli.ops.pyramid.blend import check_equal
from resizecli.ops.pyramid.routines import turning
from resizecli.ops.pyramid.scheme import Scheme
from resizecli.ops.routine import Call, Input, Routine


class InputFile:
    """A file that is open only while its pixels are in use, since there may be thousands."""

    def __init__(self, source: Location | str, options: ReadOptions) -> None:
        """A job's own source is a location. Any other is a path, which its errors then give."""
        self._source, self._options = source, options
        self.name = source if isinstance(source, str) else source.path
        self._naming = partial(naming, source) if isinstance(source, str) else nullcontext
        with self.opened() as reader:
            self.stored, self.format, self.notes = only_header(reader), reader.format, reader.notes
            self.streams, self.grain = reader.streams, reader.grain(0)
        self.header = upright(self.stored)
        self.held: LazyArray | None = None

    @contextmanager
    def opened(self) -> Iterator[Reader]:
        with self._naming(), self._open() as reader:
            yield reader

    def load(self, convert: Callable[[Picture], Picture], planes: Region = ()) -> Routine[Array]:
        """The converted pixels, upright. `planes` selects along the first axes, and leaves the file open."""

        def open_planes() -> LazyArray:
            stack = self.held = self.held or self._pixels(convert)

            def read(region: Region) -> np.ndarray:
                starts = [*(part.start for part in planes), 0, 0, 0]
                return stack[tuple(slice(at + it.start, at + it.stop) for at, it in zip(starts, region, strict=True))]

            return Stored(read, (*extent(planes), *stack.shape[-3:]), stack.dtype, stack.grain)

        array = yield Input(open_planes if planes else partial(self._pixels, convert))
        turn = turning(files.layout_of(self.stored)._replace(shape=array.shape, dtype=array.dtype))
        return (yield Call(turn, array)) if turn else array

    def _pixels(self, convert: Callable[[Picture], Picture]) -> LazyArray:
        """The file is closed when this array is dropped."""

        def read(region: Region) -> np.ndarray:
            with self._naming():
                return pixels[region]

        with self._naming():
            reader = self._open()
            weakref.finalize(read, reader.close)
            if (reader.headers[0].shape, reader.headers[0].dtype) != (self.stored.shape, self.stored.dtype):
                raise changed_during_run()
            pixels = convert(Picture(self.stored, reader.array())).pixels
        return Stored(read, pixels.shape, pixels.dtype, getattr(pixels, "grain", None))

    def _open(self) -> Reader:
        if isinstance(self._source, str):
            return files.open_named(self._source, self._options)
        return files.open_source(self._source, self._options)


class MatchedPictures(Reader):
    """Its one header is what each picture is converted to, and has the first one's metadata."""

    def __init__(self, first: Location, others: Sequence[str], read: ReadOptions, write: WriteOptions) -> None:
        self.files = [InputFile(first, read), *(InputFile(path, read) for path in others)]
        self.format, self.streams = self.files[0].format, all(file.streams for file in self.files)
        headers, notes = [file.header for file in self.files], [note for file in self.files for note in file.notes]
        # Stored values can be mixed only where they have one slope and intercept.
        self._real = any(header.calibration != headers[0].calibration for header in headers)
        if self._real:
            floats = np.result_type(*{header.dtype for header in headers}, np.float32)
            headers = [header._replace(dtype=floats, calibration=None) for header in headers]
        self._options = WriteOptions(metadata=write.metadata, srgb=_colours_differ(headers))
        headers = [fit_header(header, self._options, notes) for header in headers]
        alpha, dtypes = any(header.alpha for header in headers), {header.dtype for header in headers}
        color: Color = "rgb" if {header.color for header in headers} == {"gray", "rgb"} else headers[0].color
        shapes = [
            (*it.shape[:-1], (3 if (color, it.color) == ("rgb", "gray") else it.shape[-1] - it.alpha) + alpha)
            for it in headers
        ]
        names = [file.name for file in self.files]
        check_equal("size", dict(zip(names, map(Scheme.spell, shapes), strict=True)))
        if {dtype.kind for dtype in dtypes} not in ({"u"}, {"f"}):
            check_equal("type", {name: header.dtype.name for name, header in zip(names, headers, strict=True)})
        bits = headers[0].bits if len({header.bits for header in headers}) == 1 else None
        self.headers = [
            headers[0]._replace(shape=shapes[0], dtype=np.result_type(*dtypes), color=color, alpha=alpha, bits=bits)
        ]
        self.notes = list(dict.fromkeys(notes))

    def load(self, index: int, planes: Region = ()) -> Routine[Array]:
        return self.files[index].load(self._conformed, planes)

    def read(self, series: int = 0, reduction: int = 1) -> NoReturn:
        raise TypeError("matched pictures are read by `load`")

    def grain(self, series: int) -> tuple[int, ...]:
        return max((file.grain for file in self.files), key=prod)

    def extras(self) -> list[str]:
        with self.files[0].opened() as reader:
            return reader.extras()

    def close(self) -> None:
        self.files[0].held = None

    def _conformed(self, picture: Picture) -> Picture:
        picture = fit_picture(real_values(picture) if self._real else picture, self._options)
        had, wanted = picture.header, self.headers[0]

        def conform(pixels: np.ndarray) -> np.ndarray:
            pixels = pixels.astype(wanted.dtype, copy=False)
            if wanted.dtype.kind == "u" and had.dtype != wanted.dtype:
                pixels *= int(white_of(wanted.dtype) // white_of(had.dtype))
            if (had.color, wanted.color) == ("gray", "rgb"):
                pixels = pixels[..., [0, 0, 0, 1][: 3 + had.alpha]]
            if wanted.alpha and not had.alpha:
                pixels = np.concatenate([pixels, np.full_like(pixels[..., :1], white_of(wanted.dtype))], axis=-1)
            return pixels

        return picture.mapped(conform, wanted)


def _colours_differ(headers: Sequence[Header]) -> bool:
    """Numbers can be mixed only where they mean the same colours in every picture."""
    meanings = {(header.color, header.metadata.icc, header.metadata.cicp) for header in headers}
    return len(meanings) > 1 and all(header.color != "data" for header in headers)
