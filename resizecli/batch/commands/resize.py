"""The work of `resize` and `crop`. Each request is a Resize or a Crop, and its result is one file."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from resizecli.backends.base import Array
from resizecli.batch.commands import cascade
from resizecli.batch.commands.handler import Handler, OutputFile, Result, displayed_size, pixel_bytes
from resizecli.batch.commands.specs import ResizeCommand
from resizecli.batch.schedule.job import NamedRequest
from resizecli.errors import RequestError
from resizecli.formats import files
from resizecli.formats.catalog import FORMATS
from resizecli.formats.reader import Reader
from resizecli.image.calibration import uncalibrated
from resizecli.image.header import Header
from resizecli.ops.layout import Layout
from resizecli.ops.resize import planner, routine
from resizecli.ops.resize.requests import Crop, Request, Resize
from resizecli.ops.routine import Routine, together

SQUARED_NOTE = "its pixels are not square, so the size is of the picture as displayed, and the result's are square"


class Resizer(Handler[ResizeCommand, Reader]):
    uses_gpu_codecs = True

    def outline(self, reader: Reader, request: NamedRequest, format: str, fields: frozenset[str]) -> Result:
        if request.source_size:
            _check_size(request.source_size, reader.headers, self.command.read.orient)
        asked, scaling = request.request, _scaling(request.request)
        layouts, outlines, headers, notes = [], [], [], []
        for header in reader.headers:
            layout = files.layout_of(header)
            if header.pixel_aspect != 1 and scaling.size and not scaling.like:
                layout, header = _squared(layout, header)
                notes.append(SQUARED_NOTE)
            # A slope and intercept are applied when a range is mapped, or the new type cannot keep them beside it.
            lost = header.calibration and scaling.dtype and "calibration" not in FORMATS[format].carries
            if scaling.range or lost:
                layout, header = layout._replace(calibration=header.calibration), uncalibrated(header)
            layouts.append(layout)
            outlines.append(planner.outline(asked, layout))
            headers.append(files.result_header(header, outlines[-1]))
        files.check(format, headers, self.command.write)
        first = outlines[0]
        notes += [note for outline in outlines for note in outline.notes]
        return Result(
            [OutputFile(format, headers, first.scale, first.offset, notes)],
            partial(_resize_each, asked, layouts),
            memory=2 * pixel_bytes(headers),
            max_reduction=min(outline.max_reduction for outline in outlines),
            unchanged=first.scale[0] == 1 and all(routine.keeps_every_pixel(asked, layout) for layout in layouts),
            may_cascade=len(reader.reductions) > 1 and cascade.is_plain(asked),
        )

    def decode(self, reader: Reader, reduction: int) -> list[np.ndarray]:
        """Straight from the reader, which saves a folder of small files about 1%."""
        return [reader.read(series, reduction) for series in range(len(reader.headers))]

    def needs_exact_decode(self, request: NamedRequest) -> bool:
        scaling = _scaling(request.request)
        return bool(scaling.like or scaling.full_decode or scaling.labels)

    def run(
        self, due: Sequence[Result], outlined: Sequence[Result], reader: Reader, arrays: Sequence[Array], reduction: int
    ) -> Routine[None]:
        direct, links = cascade.split(due, outlined, reader.headers, reduction)
        yield from super().run(direct, outlined, reader, arrays, reduction)
        yield from cascade.follow(links)


_UNSCALED = Resize()


def _scaling(request: Request) -> Resize:
    return (request.resize or _UNSCALED) if isinstance(request, Crop) else request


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


def _resize_each(
    request: Request, layouts: Sequence[Layout], arrays: Sequence[Array], reduction: int
) -> Routine[list[list[Array]]]:
    series = zip(layouts, arrays, strict=True)
    return [(yield from together([routine.resize(request, layout, array, reduction) for layout, array in series]))]
