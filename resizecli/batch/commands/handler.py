"""The seam between the pipeline and a command: from a source's headers to output files, and a routine to fill them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from importlib import import_module
from math import prod
from typing import Any, BinaryIO, Generic, TypeVar, cast

import numpy as np

from resizecli.backends.base import Array
from resizecli.batch.commands.base import Command
from resizecli.batch.job import NamedRequest
from resizecli.errors import RequestError, ResizeError
from resizecli.formats import files
from resizecli.formats.catalog import FORMATS, split_suffix
from resizecli.formats.fit import adapt
from resizecli.formats.options import WriteOptions
from resizecli.formats.reader import Reader
from resizecli.image.header import Header, Picture
from resizecli.image.lazy import LazyArray, whole
from resizecli.locations import Location
from resizecli.ops.routine import Routine, together

C = TypeVar("C", bound=Command)
R = TypeVar("R", bound=Reader)
Encoder = Callable[["OutputFile", BinaryIO | str, WriteOptions], Sequence[str]]  # Returns warnings.


def _encode_pictures(file: "OutputFile", target: BinaryIO | str, options: WriteOptions) -> Sequence[str]:
    if options.max_bytes:
        from resizecli.formats.limit import write_within  # Only this option needs it.

        return write_within(target, file.format, file.pictures, options)
    return files.write(target, file.format, file.pictures, options)


@dataclass(slots=True, eq=False, repr=False)
class OutputFile:
    """Most results are one file. A pyramid may have one for each level, a manifest and a preview."""

    format: str
    headers: list[Header]  # Of the pictures that it will hold.
    scale: tuple[float, ...] = ()  # As in Outline, of the first picture.
    offset: tuple[float, ...] = ()
    notes: Sequence[str] = ()
    encode: Encoder = _encode_pictures  # When it is called, every file of the result has its path and its pixels.
    extras: Sequence[str] | None = None  # What it leaves out of the source, if not all of `Reader.extras`.
    # These three change its name, and are heeded only where `Command.names_parts` says so.
    fields: Mapping[str, str] | None = None  # Further template fields: level.
    suffix: str | None = None  # Replaces the output's suffix, as ".json" does for a manifest.
    template: str | None = None  # A file name or template to use instead of OUT, as for a preview.
    # The pipeline sets the rest.
    path: str = ""
    pixels: list[Array] = field(default_factory=list)  # For each header: an array, or a lazy one.
    encoded: bytes | None = None  # The finished file, where a GPU has encoded it.
    is_copy: bool = False  # Of the source's coded pixels.

    @property
    def pictures(self) -> list[Picture]:
        return list(map(Picture, self.headers, self.pixels))

    def notes_with(self, reader: Reader) -> tuple[str, ...]:
        notes = (*reader.notes, *self.notes)
        return tuple(note for note in notes if note not in reader.decoding_notes) if self.is_copy else notes

    def left_out(self, reader: Reader) -> Sequence[str]:
        return reader.extras() if self.extras is None else self.extras

    def fitted(self, options: WriteOptions, warnings: list[str]) -> list[Picture]:
        """Its pictures, as a format that holds them all in a folder takes them."""
        row, for_labels = FORMATS[self.format], options.for_labels()
        return [adapt.apply(row, one, for_labels if one.header.labels else options, warnings) for one in self.pictures]

    def check_pixels(self, limit: int) -> None:
        for header in self.headers:
            height, width = header.shape[-3:-1]
            if width * height > limit:
                raise RequestError(
                    f"the result would be {width}x{height}, which is {width * height:,} pixels; the limit is {limit:,}",
                    "ask for a smaller size, or raise --max-pixels",
                )

    def options(self, given: WriteOptions) -> WriteOptions:
        return _for_file(given, self.format, split_suffix(self.path[self.path.rfind("/") + 1 :])[1])


@dataclass(slots=True, eq=False, repr=False)
class Result:
    """What one request gives for one source. Its files are all encoded first, and then put in place in order."""

    files: list[OutputFile]
    # From the source's arrays, and the reduction that they were decoded at, to the arrays of each file.
    # Results with equal ones are computed once.
    compute: Callable[[Sequence[Array], int], Routine[list[list[Array]]]]
    memory: int  # Bytes at its peak in memory, beside the decoded source.
    max_reduction: int = 1  # The smallest decode that it allows.
    block_bytes: int = 0  # If set, it is as quick in blocks of this size, and a large one always streams.
    unchanged: bool = False  # It shows exactly the source's pixels.
    may_cascade: bool = False  # It may be made from a larger result, or serve a smaller one.
    # Set while the geometry is only a guess, which pixels will decide. It is told what they decided.
    revise: Callable[["Result", Any], None] | None = None
    error: ResizeError | None = None  # Why its routine gave up.


class Handler(ABC, Generic[C, R]):
    """Does a command's work. A new command needs only `outline`."""

    uses_gpu_codecs = False  # Whether its routines take and give plain pictures, as a GPU's JPEG codecs do.

    def __init__(self, command: C) -> None:
        self.command = command

    def open(self, source: Location, request: NamedRequest) -> R:
        """Read headers only. `request` is the job's first."""
        options = self.command.read if request.page is None else replace(self.command.read, page=request.page)
        reader = files.open_source(source, options)
        if reader.doubt:
            reader.close()
            raise reader.doubt
        return cast(R, reader)

    @abstractmethod
    def outline(self, reader: R, request: NamedRequest, format: str, fields: frozenset[str]) -> Result:
        """From headers alone. Raises if the request is impossible, or `format` cannot hold the result.

        `fields` are those that the output's template uses.
        """

    def outline_members(self, reader: R, request: NamedRequest, format: str, fields: frozenset[str]) -> Result:
        """Instead of `outline`, for a reader with `members`."""
        return import_module(f"{__package__}.members").outline(self, reader, request, format, fields)

    def outline_labels(self, reader: R, request: NamedRequest, image: Result) -> Result:
        """For labels that lie on the grid of the picture that gives `image`, and must lie on its result's."""
        return self.outline(reader, request, reader.format, frozenset())

    def outline_for_naming(self, reader: R, request: NamedRequest, format: str, fields: frozenset[str]) -> Result:
        """The same, with a true value for each of these fields, even if that takes reading the pixels."""
        return self.outline(reader, request, format, fields)

    def settle(self, reader: R, result: Result) -> None:
        """Read the pixels now, on the CPU, to correct a result that has `revise`."""
        raise NotImplementedError

    def arrays(self, reader: R, reduction: int) -> list[LazyArray]:
        """What the routines start from."""
        return [reader.array(series, reduction) for series in range(len(reader.headers))]

    def decode(self, reader: R, reduction: int) -> list[np.ndarray]:
        return [array[whole(array.shape)] for array in self.arrays(reader, reduction)]

    def needs_exact_decode(self, request: NamedRequest) -> bool:
        """A GPU's JPEG decoder differs from libjpeg by a few levels."""
        return True

    def run(
        self, due: Sequence[Result], outlined: Sequence[Result], reader: R, arrays: Sequence[Array], reduction: int
    ) -> Routine[None]:
        """Give each due result its pixels or its error. `outlined` has the source's other results as well."""
        yield from together([_fill(results, arrays, reduction) for results in alike(due)])


def alike(results: Sequence[Result]) -> list[Sequence[Result]]:
    """Group the results that have the same pixels, such as one size in several formats."""
    if len(results) == 1:
        return [results]
    groups: dict[object, list[Result]] = {}
    for result in results:
        groups.setdefault(result.compute, []).append(result)
    return list(groups.values())


def _fill(results: Sequence[Result], arrays: Sequence[Array], reduction: int) -> Routine[None]:
    try:
        made = yield from results[0].compute(arrays, reduction)
    except ResizeError as error:
        for result in results:
            result.error = error
        return
    for result in results:
        for file, pixels in zip(result.files, made, strict=True):
            file.pixels = pixels


@cache
def _for_file(options: WriteOptions, format: str, suffix: str) -> WriteOptions:
    return replace(options.for_format(format), suffix=suffix.lower() or options.suffix)


def block_bytes_for(reader: Reader) -> int:
    """Room for several of the source's strips or chunks. If they are whole rows, it holds a row of a result's tiles."""
    header, grain = reader.headers[0], reader.grain(0)
    rows = 1024 * prod(header.shape[-2:]) if grain[-2] == header.shape[-2] else 0
    return max(48 << 20, max(rows, 4 * prod(grain)) * header.dtype.itemsize)


def pixel_bytes(headers: Sequence[Header]) -> int:
    return sum(prod(header.shape) * header.dtype.itemsize for header in headers)


def displayed_size(headers: Sequence[Header]) -> tuple[int, ...]:
    """Of the first picture as displayed: x, y and any z."""
    if not headers:
        return ()
    header = headers[0]
    height, width = header.shape[-3:-1]
    plane = (height, width) if header.transposed else (width, height)
    return (*plane, header.shape[header.axes.index("Z")]) if "Z" in header.axes else plane
