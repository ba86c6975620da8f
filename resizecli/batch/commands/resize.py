"""The work of `resize` and `crop`. Each request is a Resize or a Crop, and its result is one file."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from importlib import import_module
from types import ModuleType

import numpy as np

from resizecli.backends.base import Array
from resizecli.batch.commands import cascade
from resizecli.batch.commands.base import ResizeCommand
from resizecli.batch.commands.handler import Handler, OutputFile, Result, displayed_size, pixel_bytes
from resizecli.batch.events import Detail
from resizecli.batch.job import NamedRequest
from resizecli.errors import RequestError
from resizecli.formats import files
from resizecli.formats.catalog import FORMATS
from resizecli.formats.reader import Reader
from resizecli.formats.records import NpyRecord
from resizecli.image.calibration import uncalibrated
from resizecli.image.header import Header
from resizecli.locations import Location
from resizecli.ops.layout import Layout
from resizecli.ops.resize import routine
from resizecli.ops.resize.requests import scaling_of
from resizecli.ops.resize.routine import Scene
from resizecli.ops.routine import Routine, together

SQUARED_NOTE = "its pixels are not square, so the size is of the picture as displayed, and the result's are square"
_SLICED = frozenset(ResizeCommand.part_fields)


class Resizer(Handler[ResizeCommand, Reader]):
    uses_gpu_codecs = True

    def open(self, source: Location, request: NamedRequest) -> Reader:
        reader = super().open(source, request)
        if scaling_of(request.request).normalizes:  # Its results are no longer colours, so those are converted first.
            from resizecli.formats.fitted import as_numbers

            return as_numbers(reader, self.command.write, normalized=True)
        return reader

    def outline(self, reader: Reader, request: NamedRequest, format: str, fields: frozenset[str]) -> Result:
        if request.source_size:
            _check_size(request.source_size, reader.headers, self.command.read.orient)
        asked, scaling = request.request, scaling_of(request.request)
        scenes, sources, notes = [], [], list[str]()
        for header in reader.headers:
            layout = files.layout_of(header, reader)
            if header.pixel_aspect != 1 and scaling.size and not scaling.like:
                layout, header = _squared(layout, header)
                notes.append(SQUARED_NOTE)
            # A slope and intercept are applied when a range is mapped, or the new type cannot keep them beside it.
            lost = header.calibration and scaling.dtype and "calibration" not in FORMATS[format].carries
            was_boolean = scaling.dtype and header.record(NpyRecord).dtype
            if scaling.range or lost or was_boolean:
                layout = layout._replace(calibration=header.calibration, kept_calibration=None)
                header = uncalibrated(header)
            scenes.append(Scene(asked, layout))
            sources.append(header)
        result = Result([OutputFile(format, [])], _Rendering(()), 0)
        describe = partial(self._describe, sources, notes, fields & _SLICED)
        describe(result, tuple(scenes))
        if len(reader.reductions) > 1 and layout.nodata is None and layout.default_filter() == "lanczos":
            result.may_cascade = cascade.is_plain(asked) and _SLICED.isdisjoint(fields)
        if scaling.stages and scaling.stages[0].chooses:
            is_same = result.unchanged and format == reader.format
            may_copy = is_same and reader.can_copy(self.command.write.for_format(format))
            result.revise, result.unchanged = describe, False
            result.memory *= 2  # A trimmed picture may fill more of its box than the whole one.
            if may_copy:  # Choose now, so that a picture that stays as it is will not be compressed again.
                self.settle(reader, result)
        return result

    def _describe(
        self, sources: list[Header], notes: list[str], sliced: frozenset[str], result: Result, scenes: tuple[Scene, ...]
    ) -> None:
        """Make the result that of these scenes, one for each of the source's pictures. `sliced` are axes' fields."""
        file, outlines = result.files[0], list(map(routine.outline, scenes))
        file.headers = list(map(files.result_header, sources, outlines))
        file.check_pixels(self.command.read.max_pixels)
        file.scale, file.offset = outlines[0].scale, outlines[0].offset
        file.notes = notes + [note for outline in outlines for note in outline.notes] + [Detail(outlines[0].filter)]
        result.compute, result.memory = _Rendering(scenes), 2 * pixel_bytes(file.headers)
        result.max_reduction = min(outline.max_reduction for outline in outlines)
        result.unchanged = file.scale[:1] == (1,) and all(map(routine.keeps_every_pixel, scenes))
        if sliced:
            import_module(f"{__package__}.slices").split(result, sliced)
        files.check(file.format, file.headers, self.command.write)

    def outline_for_naming(self, reader: Reader, request: NamedRequest, format: str, fields: frozenset[str]) -> Result:
        result = self.outline(reader, request, format, fields)
        if result.revise and _choices().may_change(result.compute[0], fields):  # type: ignore[index]
            self.settle(reader, result)
        return result

    def settle(self, reader: Reader, result: Result) -> None:
        _choices().settle_now(reader, result)

    def decode(self, reader: Reader, reduction: int) -> list[np.ndarray]:
        """Straight from the reader, which saves a folder of small files about 1%."""
        return [reader.read(series, reduction) for series in range(len(reader.headers))]

    def needs_exact_decode(self, request: NamedRequest) -> bool:
        scaling = scaling_of(request.request)
        needs_values = scaling.labels or self.command.read.nodata is not None
        return bool(scaling.like or scaling.full_decode or needs_values or any(it.chooses for it in scaling.stages))

    def run(
        self, due: Sequence[Result], outlined: Sequence[Result], reader: Reader, arrays: Sequence[Array], reduction: int
    ) -> Routine[None]:
        if guessed := [result for result in due if result.revise]:
            yield from _choices().settle(guessed, arrays)
            due = [result for result in due if not result.error]
        direct, links = cascade.split(due, outlined, reader.headers, reduction)
        yield from super().run(direct, outlined, reader, arrays, reduction)
        yield from cascade.follow(links)


class _Rendering(tuple[Scene, ...]):
    """A result's `compute`: a scene for each of the source's pictures."""

    def __call__(self, arrays: Sequence[Array], reduction: int) -> Routine[list[list[Array]]]:
        series = zip(self, arrays, strict=True)
        return [(yield from together([routine.render(scene, array, reduction) for scene, array in series]))]


def _check_size(stated: tuple[int, int], headers: Sequence[Header], orient: bool) -> None:
    """Boxes that were drawn on a picture of another size would cut out the wrong things."""
    found = displayed_size(headers)[:2]
    if found == stated:
        return
    hint = "use the pictures that the boxes were drawn on, or correct the table"
    if found[::-1] == stated and headers[0].transposed:
        hint = "the boxes are of the picture as stored, before EXIF turns it: pass --no-orient"
    elif found[::-1] == stated and not orient:
        hint = "the boxes may be of the picture as EXIF turns it: leave out --no-orient"
    raise RequestError("it is {}x{}, but the table says {}x{}".format(*found, *stated), hint)


def _squared(layout: Layout, header: Header) -> tuple[Layout, Header]:
    """The coarser axis is stretched to match the finer one, whose resolution then holds for both."""
    aspect, dpi = header.pixel_aspect ** (-1 if header.transposed else 1), header.metadata.dpi
    metadata = replace(header.metadata, aspect=None, dpi=dpi and (max(dpi), max(dpi)))
    return layout._replace(stretch=(max(aspect, 1), max(1 / aspect, 1))), header._replace(metadata=metadata)


def _choices() -> ModuleType:
    return import_module(f"{__package__}.choices")  # Only some operations need it.
