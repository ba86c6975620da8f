"""The work of `reconstruct`."""

from collections.abc import Sequence

from resizecli.backends.base import Array
from resizecli.batch.commands.handler import Handler, OutputFile, Result, pixel_bytes
from resizecli.batch.commands.pyramid_specs import ReconstructCommand
from resizecli.batch.job import NamedRequest
from resizecli.formats import files
from resizecli.formats.pyramid.reader import StoredPyramid
from resizecli.image.lazy import LazyArray
from resizecli.locations import Location
from resizecli.ops.pyramid.routines import check_gains, rebuild
from resizecli.ops.routine import Routine


class Rebuilder(Handler[ReconstructCommand, StoredPyramid]):
    def open(self, source: Location, request: NamedRequest) -> StoredPyramid:
        return StoredPyramid(source, self.command.read)

    def outline(self, reader: StoredPyramid, request: NamedRequest, format: str, fields: frozenset[str]) -> Result:
        scheme, gains = reader.scheme, self.command.gains
        check_gains(scheme, gains)
        files.check(format, reader.headers, self.command.write)

        def compute(arrays: Sequence[Array], reduction: int) -> Routine[list[list[Array]]]:
            return [[(yield from rebuild(scheme, dict(zip(reader.parts, arrays, strict=True)), gains))]]

        memory = reader.size * (2 if gains else 1) + pixel_bytes(reader.headers)  # Scaled bands are copies.
        return Result([OutputFile(format, reader.headers, *scheme.placement(0))], compute, memory)

    def arrays(self, reader: StoredPyramid, reduction: int) -> list[LazyArray]:
        return list(reader.parts.values())
