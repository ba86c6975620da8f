"""The work of `blend`."""

from collections.abc import Sequence
from math import prod

import numpy as np

from resizecli.backends.base import Array
from resizecli.batch.commands.blend_inputs import BlendInputs
from resizecli.batch.commands.handler import Handler, OutputFile, Result
from resizecli.batch.commands.specs import BlendCommand
from resizecli.batch.schedule.job import NamedRequest
from resizecli.formats import files
from resizecli.locations import Location
from resizecli.ops.pyramid.blend import blend
from resizecli.ops.pyramid.scheme import scheme_for
from resizecli.ops.routine import Routine

_FLOAT_COPIES = 6  # Of the picture, at the peak: two pyramids, the mask's, and the mixed one.


class Blender(Handler[BlendCommand, BlendInputs]):
    streams = False  # The mask is judged as a whole.

    def open(self, source: Location, request: NamedRequest) -> BlendInputs:
        return BlendInputs(source, self.command.b, self.command.mask, self.command.read, self.command.write)

    def outline(self, reader: BlendInputs, request: NamedRequest, format: str, fields: frozenset[str]) -> Result:
        (header,) = reader.headers
        scheme = scheme_for(self.command.request, files.layout_of(header))
        files.check(format, [header], self.command.write)

        def compute(arrays: Sequence[Array], reduction: int) -> Routine[list[list[Array]]]:
            return [[(yield from blend(scheme, *arrays))]]

        memory = prod(header.shape) * _FLOAT_COPIES * (4 if header.dtype.itemsize < 4 else 8)
        return Result([OutputFile(format, [header], *scheme.placement(0))], compute, memory)

    def decode(self, reader: BlendInputs, reduction: int) -> list[np.ndarray]:
        return [reader.read(), reader.read_b(), reader.read_shares()]
