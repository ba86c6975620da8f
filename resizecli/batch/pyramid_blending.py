"""The task of `blend`. Its source is A."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from typing import TYPE_CHECKING, Any

from resizecli.batch.task import Part, Task, Variant, Work
from resizecli.ops.pyramid_request import PyramidRequest

if TYPE_CHECKING:
    from resizecli.backends.base import Backend
    from resizecli.batch.pyramid_blend_inputs import BlendInputs

_FLOAT_COPIES = 7  # Of the picture, at the peak: two pyramids, the mask's, and the mixed one.


@dataclass(frozen=True, kw_only=True)
class BlendTask(Task):
    b: str
    mask: str
    request: PyramidRequest

    def inputs(self, source: str) -> Sequence[str]:
        return self.b, self.mask

    def open(self, source: str | bytes, variant: Variant) -> Any:
        from resizecli.batch.pyramid_blend_inputs import BlendInputs

        return BlendInputs(source, self.b, self.mask, self.read, self.write)

    def outline(self, reader: "BlendInputs", variant: Variant, format: str, fields: frozenset[str]) -> list[Part]:
        from resizecli.formats import files
        from resizecli.ops.pyramid_scheme import scheme_for

        scheme = scheme_for(self.request, files.layout_of(reader.headers[0]))
        files.check(format, reader.headers, self.write)
        return [Part(reader.headers, *scheme.placement(0), detail=scheme)]

    def memory(self, work: Work) -> int:
        header = work.reader.headers[0]
        return prod(header.shape) * _FLOAT_COPIES * (4 if header.dtype.itemsize < 4 else 8)

    def decode(self, work: Work) -> None:
        work.arrays = work.reader.read()

    def compute(self, backend: "Backend", works: Sequence[Work]) -> None:
        from resizecli.ops.blend import blend

        for work in works:
            part = work.results[0].parts[0]
            part.pixels = [blend(backend, part.detail, *work.arrays)]
