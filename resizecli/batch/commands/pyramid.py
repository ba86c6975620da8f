"""The task of `pyramid`."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, BinaryIO, ClassVar, NamedTuple

from resizecli.batch.commands.base import Command, JobState, OutputFile, Result, pixel_bytes
from resizecli.batch.schedule.job import NamedRequest
from resizecli.errors import FormatError, RequestError
from resizecli.formats.catalog import FORMATS, format_for_suffix, split_suffix
from resizecli.formats.options import WriteOptions
from resizecli.ops.pyramid.request import PyramidRequest

if TYPE_CHECKING:
    from resizecli.backends.base import Backend
    from resizecli.formats.reader import Reader
    from resizecli.image.header import Header
    from resizecli.ops.pyramid.scheme import PyramidArray, Scheme

MANIFEST = "manifest"  # Its value of {level}.
_BAND_FORMATS = ("png", "tiff", "npy", "nifti", "zarr")


class Contents(NamedTuple):
    """The `detail` of each file: its pyramid, and the parts of it that the file holds."""

    scheme: "Scheme"
    source: "Header"  # Upright, and after the colour and metadata options.
    held: "Sequence[PyramidArray]" = ()


def check_output(kind: str, format: str, by_level: bool, options: WriteOptions) -> None:
    """Refuse what no picture's pyramid could be written as."""
    title = FORMATS[format].title if format in FORMATS else ".npz"
    if kind == "laplacian" and (options.compression == "jpeg" or (format in FORMATS and FORMATS[format].lossy)):
        raise RequestError(
            f"{'JPEG compression' if format == 'tiff' else title} is lossy, and bands must be kept exactly",
            "write .tif or .npz, or a .png for each {level}; --preview shows the bands",
        )
    if by_level:
        if format == "npz":
            raise RequestError(".npz holds a whole pyramid", "leave {level} out, or write .npy")
        if kind == "laplacian" and format not in _BAND_FORMATS:
            raise RequestError(f"{title} would clip the bands, which are signed", "write .png, .tif or .npy levels")
    elif format not in ("tiff", "npz") and (format, kind) != ("zarr", "gaussian"):
        raise RequestError(
            f"one {title} file cannot hold a {kind.title()} pyramid",
            "write .tif or .npz, or a file for each level, as in -o 'out/{stem}-{level}.png'",
        )
    elif format == "tiff" and options.suffix.startswith(".ome."):
        raise RequestError("a pyramid's TIFF is no OME-TIFF", "end its name in .tif, or write .ome.zarr")


@dataclass(frozen=True, kw_only=True)
class PyramidCommand(Command):
    """A result is one file, or one for each part and then a manifest; and last, any preview."""

    request: PyramidRequest
    preview: str | None = None

    part_fields: ClassVar[tuple[str, ...]] = ("level",)
    default_suffix: ClassVar[str | None] = ".tif"
    output_suffixes: ClassVar[Mapping[str, str]] = {".npz": "npz"}

    def names_parts(self) -> bool:
        return self.preview is not None

    def outline(self, reader: "Reader", variant: NamedRequest, format: str, fields: frozenset[str]) -> list[OutputFile]:
        from resizecli.formats.pyramid import writer

        check_output(self.request.kind, format, "level" in fields, self.write)
        notes: list[str] = []
        scheme, source = self._scheme(reader, notes)
        headers = [writer.part_header(scheme, source, part) for part in scheme.parts]
        if "level" in fields:
            parts = []
            for number, (part, header) in enumerate(zip(scheme.parts, headers, strict=True)):
                writer.check_level(format, scheme, part, header, self.write)
                level = {"level": part.name if part.role == "correction" else str(number)}
                parts.append(OutputFile([header], *scheme.placement(part.level), detail=[part], fields=level))
            height, width = source.shape[-3:-1]
            named = {"level": MANIFEST, "width": str(width), "height": str(height)}
            parts.append(OutputFile([], detail=[], fields=named, suffix=".json", format="json"))
        else:
            writer.check_whole(format, scheme, headers, self.write)
            parts = [OutputFile(headers, *scheme.placement(0), detail=scheme.parts)]
        if self.preview is not None:
            from resizecli.formats.pyramid.sheet import sheet_header

            row = format_for_suffix(split_suffix(self.preview)[1])
            assert row is not None
            parts.append(OutputFile([sheet_header(scheme)], detail=[], template=self.preview, format=row.name))
        for each in parts:
            each.detail = Contents(scheme, source, each.detail)
        parts[0].notes = notes
        return parts

    def _scheme(self, reader: "Reader", notes: list[str]) -> "tuple[Scheme, Header]":
        from resizecli.formats import files
        from resizecli.formats.pyramid.manifest import settled_header
        from resizecli.ops.pyramid.scheme import SMALLEST_DEFAULT_SIDE, scheme_for

        source = settled_header(upright(only_header(reader)), self._source_options, notes)
        scheme = scheme_for(self.request, files.layout_of(source))
        if scheme.levels == 1 and self.request.levels is None:
            notes.append(
                f"halving would take a side below {SMALLEST_DEFAULT_SIDE}, so there is one level; see --levels"
            )
        elif not self.request.volume and "Z" in source.axes and source.shape[source.axes.index("Z")] > 1:
            notes.append("each plane of a volume has a pyramid of its own; --volume halves depth too")
        return scheme, source

    @property
    def _source_options(self) -> WriteOptions:
        return WriteOptions(metadata=self.write.metadata, srgb=self.write.srgb, dpi=self.write.dpi)

    def decode(self, work: JobState) -> None:
        from resizecli.formats.pyramid.manifest import settled
        from resizecli.image.header import Picture

        picture = Picture(work.reader.headers[0], work.reader.read())
        work.arrays = [settled(picture, self._source_options).pixels]

    def compute(self, backend: "Backend", works: Sequence[JobState]) -> None:
        from resizecli.formats.files import layout_of
        from resizecli.ops.pyramid.routines import decompose_all, turning

        schemes = [work.results[0].parts[0].detail.scheme for work in works]
        turns = [turning(layout_of(work.reader.headers[0])) for work in works]
        pyramids = decompose_all(backend, schemes, [work.arrays[0] for work in works], turns)
        for work, arrays in zip(works, pyramids, strict=True):
            _share_out(work, arrays)

    def streamed_memory(self, work: JobState) -> int | None:
        from resizecli.batch.worker.pyramid_stream import unstreamed_memory
        from resizecli.batch.worker.stream import least_memory

        return least_memory(work.reader) + unstreamed_memory(work)

    def stream(self, work: JobState, backend: "Backend", memory: int, progress: Callable[[float], None]) -> None:
        from resizecli.batch.worker.pyramid_stream import stream_pyramid

        _share_out(work, stream_pyramid(work, self._source_options, backend, memory, progress))

    def memory(self, work: JobState) -> int:
        """The source and a codec's copy of it, the parts, and what an encoder holds."""
        from resizecli.batch.worker.pyramid_stream import unstreamed_memory

        parts = sum(pixel_bytes(part.headers) for part in work.results[0].parts)
        return 2 * pixel_bytes(work.reader.headers) + parts + unstreamed_memory(work)

    def encode(self, work: JobState, result: Result, part: OutputFile, target: BinaryIO | str) -> Sequence[str]:
        from resizecli.formats import files
        from resizecli.formats.pyramid import writer
        from resizecli.image.header import Picture

        scheme, source, held = part.detail
        holders = [each for each in result.parts if each.detail.held]
        format = holders[0].format
        assert part.format is not None and format is not None
        if part.format == "json":
            assert not isinstance(target, str)
            folder = os.path.dirname(part.path) or "."
            writer.write_manifest(target, format, scheme, source, [os.path.relpath(h.path, folder) for h in holders])
            return ()
        pictures = [
            Picture(header, pixels)
            for each in ([part] if held else holders)
            for header, pixels in zip(each.headers, each.pixels, strict=True)
        ]
        if not held:
            from resizecli.formats.pyramid.sheet import contact_sheet

            options = WriteOptions(quality=self.write.quality, suffix=self.options_for(part.path).suffix)
            return files.write(target, part.format, [contact_sheet(scheme, source, pictures)], options)
        options = self.options_for(part.path)
        if part.fields:
            return writer.write_level(target, format, scheme, held[0], pictures[0], options)
        return writer.write_whole(target, format, scheme, source, pictures, options)


def only_header(reader: "Reader") -> "Header":
    if len(reader.headers) > 1:
        raise FormatError(
            f"the file holds {len(reader.headers)} separate pictures, and a pyramid is made of one",
            "choose it with --series or --page",
        )
    return reader.headers[0]


def upright(header: "Header") -> "Header":
    from resizecli.formats.files import result_header
    from resizecli.ops.layout import Outline

    *leading, height, width, samples = header.shape
    shape = (*leading, width, height, samples) if header.orientation > 4 else header.shape
    return result_header(header, Outline(shape, header.dtype, (1, 1), (0, 0)))


def _share_out(work: JobState, arrays: Mapping[str, object]) -> None:
    for file in work.results[0].parts:
        file.pixels = [arrays[part.name] for part in file.detail.held]
