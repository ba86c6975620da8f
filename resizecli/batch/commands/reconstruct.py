"""The task of `reconstruct`."""

import json
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

from resizecli.batch.commands.base import Command, JobState, OutputFile, pixel_bytes
from resizecli.batch.schedule.job import NamedRequest
from resizecli.formats.catalog import PYRAMID_SUFFIXES

if TYPE_CHECKING:
    from resizecli.backends.base import Backend
    from resizecli.formats.pyramid.reader import StoredPyramid


@dataclass(frozen=True, kw_only=True)
class ReconstructCommand(Command):
    gains: tuple[float, ...] = ()

    default_suffix: ClassVar[str | None] = ".tif"
    source_suffixes: ClassVar[tuple[str, ...] | None] = (".tif", ".tiff", *PYRAMID_SUFFIXES)

    def inputs(self, source: str) -> Sequence[str]:
        """The levels that a manifest lists."""
        if not source.lower().endswith(".json"):
            return ()
        with open(source, "rb") as manifest:
            try:
                entries = json.load(manifest)["files"].values()
                return [os.path.join(os.path.dirname(source), entry["path"]) for entry in entries]
            except (ValueError, KeyError, TypeError, AttributeError):
                return ()  # Opening it will say what is wrong.

    def open(self, source: str | bytes, variant: NamedRequest) -> Any:
        from resizecli.formats.pyramid.reader import StoredPyramid

        return StoredPyramid(source, self.read)

    def outline(
        self, reader: "StoredPyramid", variant: NamedRequest, format: str, fields: frozenset[str]
    ) -> list[OutputFile]:
        from resizecli.formats import files
        from resizecli.ops.pyramid.routines import check_gains

        check_gains(reader.scheme, self.gains)
        files.check(format, reader.headers, self.write)
        return [OutputFile(reader.headers, *reader.scheme.placement(0))]

    def memory(self, work: JobState) -> int:
        """The parts, their copies if scaled, and the picture with an encoder's copy."""
        return work.reader.size * (2 if self.gains else 1) + 3 * pixel_bytes(work.reader.headers)

    def decode(self, work: JobState) -> None:
        from resizecli.image.lazy import whole

        work.arrays = [part[whole(part.shape)] for part in work.reader.parts.values()]

    def compute(self, backend: "Backend", works: Sequence[JobState]) -> None:
        from resizecli.ops.pyramid.routines import rebuild, run_together

        arrays = iter(backend.upload([array for work in works for array in work.arrays]))
        routines = [
            rebuild(work.reader.scheme, {name: next(arrays) for name in work.reader.parts}, self.gains)
            for work in works
        ]
        for work, picture in zip(works, run_together(backend, routines), strict=True):
            work.results[0].parts[0].pixels = [picture]

    def streamed_memory(self, work: JobState) -> int | None:
        from resizecli.batch.worker.pyramid_stream import unstreamed_memory
        from resizecli.batch.worker.stream import least_memory

        return least_memory(work.reader) + unstreamed_memory(work) if work.reader.streams else None

    def stream(self, work: JobState, backend: "Backend", memory: int, progress: Callable[[float], None]) -> None:
        from resizecli.batch.worker.pyramid_stream import stream_rebuilt

        work.results[0].parts[0].pixels = [stream_rebuilt(work, self.gains, backend, memory, progress)]
