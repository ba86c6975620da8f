"""The work of `resize` and `crop`. Each request is a Resize or a Crop, and its result is one file."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from resizecli.backends.base import Array
from resizecli.batch.commands import cascade
from resizecli.batch.commands.handler import Handler, OutputFile, Result, pixel_bytes
from resizecli.batch.commands.specs import ResizeCommand
from resizecli.batch.schedule.job import NamedRequest
from resizecli.formats import files
from resizecli.formats.catalog import FORMATS
from resizecli.formats.reader import Reader
from resizecli.image.calibration import uncalibrated
from resizecli.ops.layout import Layout
from resizecli.ops.resize import planner, routine
from resizecli.ops.resize.requests import Crop, Request, Resize
from resizecli.ops.routine import Routine, together


class Resizer(Handler[ResizeCommand, Reader]):
    uses_gpu_codecs = True

    def outline(self, reader: Reader, request: NamedRequest, format: str, fields: frozenset[str]) -> Result:
        asked, scaling = request.request, _scaling(request.request)
        layouts, outlines, headers = [], [], []
        for header in reader.headers:
            layout = files.layout_of(header)
            # A slope and intercept are applied when a range is mapped, or the new type cannot keep them beside it.
            lost = header.calibration and scaling.dtype and "calibration" not in FORMATS[format].carries
            if scaling.range or lost:
                layout, header = layout._replace(calibration=header.calibration), uncalibrated(header)
            layouts.append(layout)
            outlines.append(planner.outline(asked, layout))
            headers.append(files.result_header(header, outlines[-1]))
        files.check(format, headers, self.command.write)
        first, notes = outlines[0], [note for outline in outlines for note in outline.notes]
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


def _resize_each(
    request: Request, layouts: Sequence[Layout], arrays: Sequence[Array], reduction: int
) -> Routine[list[list[Array]]]:
    series = zip(layouts, arrays, strict=True)
    return [(yield from together([routine.resize(request, layout, array, reduction) for layout, array in series]))]
