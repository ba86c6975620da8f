"""The work of `fuse`."""

from collections.abc import Sequence
from functools import partial

from resizecli.backends.base import Array
from resizecli.batch.commands.handler import Handler, OutputFile, Result
from resizecli.batch.commands.matched import MatchedPictures
from resizecli.batch.commands.pyramid_specs import FuseCommand
from resizecli.batch.job import NamedRequest
from resizecli.errors import FormatError
from resizecli.formats import files
from resizecli.image.header import Header
from resizecli.image.lazy import LazyArray, Region, extent, tiles, whole
from resizecli.locations import Location
from resizecli.ops.pyramid.fusion import fuse, fusion_scheme, peak_bytes
from resizecli.ops.routine import Routine


class Fuser(Handler[FuseCommand, MatchedPictures]):
    def open(self, source: Location, request: NamedRequest) -> MatchedPictures:
        return MatchedPictures(source, self.command.others, self.command.read, self.command.write)

    def outline(self, reader: MatchedPictures, request: NamedRequest, format: str, fields: frozenset[str]) -> Result:
        (header,), by = reader.headers, self.command.by
        pictures = [partial(reader.load, index) for index in range(len(reader.files))]
        if len(pictures) == 1:
            planes = _planes(header)
            pictures = [partial(reader.load, 0, each) for each in planes]
            header = header._replace(shape=(*extent(planes[0]), *header.shape[-3:]), animation=None)
        scheme = fusion_scheme(by, files.layout_of(header))
        files.check(format, [header], self.command.write)

        def compute(arrays: Sequence[Array], reduction: int) -> Routine[list[list[Array]]]:
            return [[(yield from fuse(by, scheme, pictures))]]

        return Result([OutputFile(format, [header], *scheme.placement(0))], compute, peak_bytes(scheme))

    def arrays(self, reader: MatchedPictures, reduction: int) -> list[LazyArray]:
        return []  # The routine loads each in its turn.


def _planes(header: Header) -> list[Region]:
    """The pictures of a stack: along its depth, or else its pages or frames."""
    long_axes = [axis for axis in header.axes[:-3] if axis != "C" and header.length(axis) > 1]
    if not long_axes:
        raise FormatError("there is only one picture to fuse", "give two or more, a folder of them, or a stack")
    along = "Z" if "Z" in long_axes else long_axes[0]
    block = tuple(1 if axis == along else header.length(axis) for axis in header.axes[:-3])
    return list(tiles(whole(header.shape[:-3]), block))
