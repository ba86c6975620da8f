"""The task of `blend`. Its source is A."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from typing import TYPE_CHECKING, Any

from resizecli.batch.commands.base import Command, JobState, OutputFile
from resizecli.batch.schedule.job import NamedRequest
from resizecli.ops.pyramid.request import PyramidRequest

if TYPE_CHECKING:
    from resizecli.backends.base import Backend
    from resizecli.batch.commands.blend_inputs import BlendInputs

_FLOAT_COPIES = 7  # Of the picture, at the peak: two pyramids, the mask's, and the mixed one.


@dataclass(frozen=True, kw_only=True)
class BlendCommand(Command):
    b: str
    mask: str
    request: PyramidRequest

    def inputs(self, source: str) -> Sequence[str]:
        return self.b, self.mask

    def open(self, source: str | bytes, variant: NamedRequest) -> Any:
        from resizecli.batch.commands.blend_inputs import BlendInputs

        return BlendInputs(source, self.b, self.mask, self.read, self.write)

    def outline(
        self, reader: "BlendInputs", variant: NamedRequest, format: str, fields: frozenset[str]
    ) -> list[OutputFile]:
        from resizecli.formats import files
        from resizecli.ops.pyramid.scheme import scheme_for

        scheme = scheme_for(self.request, files.layout_of(reader.headers[0]))
        files.check(format, reader.headers, self.write)
        return [OutputFile(reader.headers, *scheme.placement(0), detail=scheme)]

    def memory(self, work: JobState) -> int:
        header = work.reader.headers[0]
        return prod(header.shape) * _FLOAT_COPIES * (4 if header.dtype.itemsize < 4 else 8)

    def decode(self, work: JobState) -> None:
        work.arrays = work.reader.read()

    def compute(self, backend: "Backend", works: Sequence[JobState]) -> None:
        from resizecli.ops.pyramid.blend import blend

        for work in works:
            part = work.results[0].parts[0]
            part.pixels = [blend(backend, part.detail, *work.arrays)]
