"""The task of `resize` and `crop`. Each variant's request is a Resize or a Crop."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from resizecli.batch.commands.base import Command, JobState, OutputFile
from resizecli.batch.schedule.job import NamedRequest
from resizecli.errors import ResizeError
from resizecli.formats.catalog import FORMATS

if TYPE_CHECKING:
    from resizecli.backends.base import Backend
    from resizecli.formats.reader import Reader


@dataclass(frozen=True, kw_only=True)
class ResizeCommand(Command):
    """A result is one part, whose `detail` holds a layout and an outline for each series."""

    def outline(self, reader: "Reader", variant: NamedRequest, format: str, fields: frozenset[str]) -> list[OutputFile]:
        from resizecli.formats import files
        from resizecli.ops.resize import planner

        detail, headers, max_reduction = [], [], 8
        notes: list[str] = []
        resize = getattr(variant.request, "resize", variant.request)
        for header in reader.headers:
            layout, scaling = files.layout_of(header), header.calibration
            # A slope and intercept stay beside the values only in NIfTI, and only while no range is mapped.
            if resize and (resize.range or (scaling and resize.dtype and "calibration" not in FORMATS[format].carries)):
                from resizecli.image.calibration import uncalibrated

                layout, header = layout._replace(calibration=scaling), uncalibrated(header)
            outline = planner.outline(variant.request, layout)
            detail.append((layout, outline))
            headers.append(files.result_header(header, outline))
            notes += outline.notes
            max_reduction = min(max_reduction, outline.max_reduction)
        files.check(format, headers, self.write)
        first = detail[0][1]
        return [OutputFile(headers, first.scale, first.offset, max_reduction, notes, detail)]

    def compute(self, backend: "Backend", works: Sequence[JobState]) -> None:
        from resizecli.ops.resize import planner

        uploaded = iter(backend.upload([array for work in works for array in work.arrays]))
        parts, plans, arrays = [], [], []
        links: list[tuple[OutputFile, OutputFile]] = []
        for work in works:
            sources = [next(uploaded) for _ in work.arrays]
            direct = work.results
            if len(work.outlined) > 1 and len(work.reader.reductions) > 1:
                from resizecli.batch.commands import cascade

                direct, own_links = cascade.split(work)
                links += own_links
            for result in direct:
                request, part, own = result.output.variant.request, result.parts[0], []
                try:
                    for (layout, outline), source in zip(part.detail, sources, strict=True):
                        extrema = planner.extrema(request, layout, backend, source) if outline.needs_extrema else None
                        own.append(planner.plan(request, layout, work.reduction, extrema))
                except ResizeError as error:
                    work.fail(error, result)
                    continue
                parts.append(part)
                plans += own
                arrays += sources
        computed = iter(backend.run(plans, arrays))
        for part in parts:
            part.pixels = [next(computed) for _ in part.headers]
        if links:
            cascade.follow(backend, links)

    def streamed_memory(self, work: JobState) -> int | None:
        from resizecli.batch.worker.stream import streamed_memory

        return streamed_memory(work)

    def reads_little(self, work: JobState) -> bool:
        if not work.reader.streams:
            return False
        from resizecli.batch.worker.stream import reads_little

        return reads_little(work)

    def stream(self, work: JobState, backend: "Backend", memory: int, progress: Callable[[float], None]) -> None:
        from resizecli.batch.worker.stream import stream_resize

        stream_resize(work, backend, memory, progress)
