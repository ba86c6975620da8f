"""The work of `pyramid`. A result is one file, or one for each array and then a manifest; and last, any preview."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from math import prod
from typing import Any

from resizecli.backends.base import Array
from resizecli.batch.commands.handler import Handler, OutputFile, Result, block_bytes_for, pixel_bytes
from resizecli.batch.commands.pyramid_specs import SHEET_ONLY, PyramidCommand, check_output
from resizecli.batch.job import NamedRequest
from resizecli.errors import FormatError
from resizecli.formats import files
from resizecli.formats.catalog import FORMATS, format_for_suffix, split_suffix
from resizecli.formats.options import WriteOptions
from resizecli.formats.pyramid import png_bands, writer
from resizecli.formats.pyramid.listing import MANIFEST
from resizecli.formats.pyramid.manifest import fit_header, fit_picture
from resizecli.formats.reader import Reader
from resizecli.formats.records import MemberRecord
from resizecli.image.header import Header, Picture
from resizecli.image.lazy import LazyArray
from resizecli.locations import local
from resizecli.ops.layout import Outline
from resizecli.ops.pyramid.routines import decompose, gaussian_levels, turning
from resizecli.ops.pyramid.scheme import SMALLEST_DEFAULT_SIDE, PyramidArray, Scheme, scheme_for
from resizecli.ops.routine import Extrema, Routine


class Decomposer(Handler[PyramidCommand, Reader]):
    def outline(self, reader: Reader, request: NamedRequest, format: str, fields: frozenset[str]) -> Result:
        return self._outline(reader, format, "level" in fields)

    def outline_labels(self, reader: Reader, request: NamedRequest, image: Result) -> Result:
        return self._outline(reader, reader.format, by_level=False, centred=not image.files[0].headers[0].labels)

    def _outline(self, reader: Reader, format: str, by_level: bool, centred: bool = False) -> Result:
        command, notes = self.command, list[str]()
        if command.preview != SHEET_ONLY:
            check_output(command.request, format, by_level, command.write)
        source = fit_header(upright(only_header(reader)), self._source_options, notes)
        if source.labels and command.request.kind == "gaussian" and not command.read.labels:
            notes.append("it is declared a label image, so each voxel is the commonest id of its block")
        source = source._replace(labels=source.labels or command.read.labels)
        scheme = replace(scheme_for(command.request, files.layout_of(source)), centred=centred)
        if scheme.levels == 1 and command.request.levels is None:
            notes.append(
                f"halving would take a side below {SMALLEST_DEFAULT_SIDE}, so there is one level; see --levels"
            )
        elif not command.request.volume and source.length("Z") > 1:
            notes.append("each plane of a volume has a pyramid of its own; --volume halves depth too")
        is_multiscale = scheme.kind == "gaussian" and not by_level and command.preview != SHEET_ONLY
        if is_multiscale:
            source = source.with_record(MemberRecord(is_pyramid=True))

        scales: dict[str, int] = {}  # Of PNG bands, once they are computed.
        if command.preview == SHEET_ONLY:
            held = {_preview(format, scheme, source): list(scheme.parts)}
        elif by_level:
            held = {self._level(format, scheme, source, i, scales): [part] for i, part in enumerate(scheme.parts)}
        else:
            held = {self._whole(format, scheme, source): list(scheme.parts)}
        outputs = [*held, _manifest(scheme, source, list(held), scales)] if by_level else [*held]
        if command.preview and (row := format_for_suffix(split_suffix(command.preview)[1])):
            outputs.append(_preview(row.name, scheme, source, list(held), command.preview))
        outputs[0].notes = notes
        if is_multiscale and reader.has_levels:
            outputs[0].extras = [extra for extra in reader.extras() if extra != "stored levels"]

        def compute(arrays: Sequence[Array], reduction: int) -> Routine[list[list[Array]]]:
            build = gaussian_levels if scheme.kind == "gaussian" else decompose
            made = yield from build(scheme, arrays[0], turning(files.layout_of(reader.headers[0])))
            for part in scheme.parts:
                if by_level and writer.is_scaled(format, part):
                    extrema = yield Extrema(made[part.name], skip_alpha=part.shape[-1] % 2 == 0)
                    scales[part.name] = png_bands.scale_for(extrema)
            return [[made[part.name] for part in held.get(file, ())] for file in outputs]

        # Files are encoded one after another, and only an encoder that takes its pixels whole holds copies.
        copied = max((pixel_bytes(f.headers) for f in outputs if not FORMATS[f.format].writes_regions), default=0)
        parts = sum(prod(part.shape) * part.dtype.itemsize for part in scheme.parts)
        return Result(outputs, compute, parts + 2 * copied, block_bytes=block_bytes_for(reader) if is_multiscale else 0)

    def arrays(self, reader: Reader, reduction: int) -> list[LazyArray]:
        pixels = fit_picture(Picture(reader.headers[0], reader.array()), self._source_options).pixels
        assert isinstance(pixels, LazyArray)
        return [pixels]

    @property
    def _source_options(self) -> WriteOptions:
        write = self.command.write
        return WriteOptions(metadata=write.metadata, srgb=write.srgb, dpi=write.dpi, labels=write.labels)

    def _whole(self, format: str, scheme: Scheme, source: Header) -> OutputFile:
        def encode(file: OutputFile, target: Any, options: WriteOptions) -> Sequence[str]:
            return writer.write_whole(target, format, scheme, source, file.pictures, options)

        headers = [writer.part_header(scheme, source, part) for part in scheme.parts]
        writer.check_whole(format, scheme, headers, self.command.write)
        return OutputFile(format, headers, *scheme.placement(0), encode=encode)

    def _level(self, format: str, scheme: Scheme, source: Header, index: int, scales: Mapping[str, int]) -> OutputFile:
        def encode(file: OutputFile, target: Any, options: WriteOptions) -> Sequence[str]:
            return writer.write_level(target, format, scheme, part, file.pictures[0], options, scales.get(part.name))

        part: PyramidArray = scheme.parts[index]
        header = writer.part_header(scheme, source, part)
        writer.check_level(format, scheme, part, header, self.command.write)
        fields = {"level": part.name if part.role == "correction" else str(index)}
        return OutputFile(format, [header], *scheme.placement(part.level), encode=encode, fields=fields)


def _manifest(scheme: Scheme, source: Header, levels: Sequence[OutputFile], scales: Mapping[str, int]) -> OutputFile:
    def encode(file: OutputFile, target: Any, options: WriteOptions) -> Sequence[str]:
        paths = [local.relpath(level.path, os.path.dirname(file.path) or ".") for level in levels]
        writer.write_manifest(target, scheme, source, paths, scales)
        return ()

    height, width = source.shape[-3:-1]
    fields = {"level": MANIFEST, "width": str(width), "height": str(height)}
    return OutputFile("json", [], encode=encode, fields=fields, suffix=".json")


def _preview(
    format: str, scheme: Scheme, source: Header, holders: Sequence[OutputFile] = (), template: str | None = None
) -> OutputFile:
    """`holders` are the files that are given the pyramid's arrays. If there are none, this one is."""
    from resizecli.formats.pyramid.sheet import contact_sheet, sheet_header  # It imports Pillow.

    def encode(file: OutputFile, target: Any, options: WriteOptions) -> Sequence[str]:
        headers = [writer.part_header(scheme, source, part) for part in scheme.parts]
        arrays = [array for holder in holders or [file] for array in holder.pixels]
        sheet = contact_sheet(scheme, source, list(map(Picture, headers, arrays)))
        return files.write(target, file.format, [sheet], WriteOptions(quality=options.quality, suffix=options.suffix))

    return OutputFile(format, [sheet_header(scheme)], encode=encode, template=template, extras=())


def only_header(reader: Reader) -> Header:
    if len(reader.headers) > 1:
        raise FormatError(
            f"the file holds {len(reader.headers)} separate pictures, and a pyramid is made of one",
            "choose it with --series or --page",
        )
    return reader.headers[0]


def upright(header: Header) -> Header:
    *leading, height, width, samples = header.shape
    shape = (*leading, width, height, samples) if header.transposed else header.shape
    return files.result_header(header, Outline(shape, header.dtype, (1, 1), (0, 0)))
