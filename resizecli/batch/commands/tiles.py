"""The work of `crop --tile`. A large source is read in blocks of neighbouring tiles, and each block is a job."""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from math import prod

import numpy as np

from resizecli.batch.commands.handler import Result, displayed_size, pixel_bytes
from resizecli.batch.commands.resize import Resizer
from resizecli.batch.commands.tiling import TileCommand
from resizecli.batch.job import NamedRequest, Output
from resizecli.formats.reader import Reader
from resizecli.formats.selection import Selection, View
from resizecli.image.lazy import LazyArray, Region, relative
from resizecli.locations import Location
from resizecli.ops.resize.placement import FLIPS
from resizecli.ops.resize.requests import scaling_of

AMPLE_BYTES, MOST_BYTES = 16 << 20, 256 << 20  # Of a block. It outgrows the first only to save reading twice.
_AMPLE_TILES = 256
_TOLERATED_READINGS = 1.3


class Tiler(Resizer):
    command: TileCommand

    def open(self, source: Location, request: NamedRequest) -> Reader:
        reader = super().open(source, request)
        try:
            return _BlockReader(reader, self.command) if reader.streams else reader
        except BaseException:
            reader.close()
            raise

    def outline(self, reader: Reader, request: NamedRequest, format: str, fields: frozenset[str]) -> Result:
        """For a tile with depth, {z} is its corner and does not split it into planes."""
        return super().outline(reader, request, format, fields.difference(request.fields))

    def outline_members(self, reader: Reader, request: NamedRequest, format: str, fields: frozenset[str]) -> Result:
        """Each tile opens a store's other images for itself, so they must not be read in blocks."""
        return Resizer(self.command).outline_members(reader, request, format, fields.difference(request.fields))

    def size_of(self, source: Location, request: NamedRequest) -> tuple[int, ...]:
        with super().open(source, request) as reader:
            return displayed_size(reader.headers)

    def divide(self, source: Location, due: Sequence[Output]) -> list[Sequence[Output]]:
        """The outputs of each job."""
        scaling = scaling_of(due[0].asked.request)
        with self.open(source, due[0].asked) as reader:
            if not isinstance(reader, _BlockReader):
                return [due]
        blocks: dict[tuple[int, ...], list[Output]] = {}
        for output in due:
            block = tuple(map(bisect_right, reader.starts, output.asked.request.box.offset))
            blocks.setdefault(block, []).append(output)
        if reader.is_shared and not (scaling.range or scaling.clip):  # Those may need a pass over the whole source.
            return list(blocks.values())
        return [[output for block in blocks.values() for output in block]]


class _BlockReader(Selection):
    """A reader whose first array is read a block at a time."""

    def __init__(self, reader: Reader, command: TileCommand) -> None:
        super().__init__(reader, [View.of(header, series) for series, header in enumerate(reader.headers)])
        header, size = reader.headers[0], displayed_size(reader.headers)
        last = len(header.shape) - 1
        axes = [last - 2, last - 1] if header.transposed else [last - 1, last - 2]
        axes = [*axes, header.axes.find("Z")][: len(command.tile)]  # The stored axes of x, y and any z.
        starts, grain = command.starts(size), reader.grain(0)
        spans = [
            [slice(at, min(at + side, length)) for at in each]
            for each, side, length in zip(starts, command.tile, size, strict=False)
        ]
        depth = pixel_bytes([header]) // prod(size[: len(axes)])
        # A sequential reader cannot go back for the rest of a row, and would hold the whole source instead.
        most = min(MOST_BYTES, command.memory // 4) if command.memory and not reader.is_sequential else MOST_BYTES
        counts = _tiles_in_a_block(spans, [grain[axis] for axis in axes], depth, most)

        self.starts = [each[::count] for each, count in zip(starts, counts, strict=True)]  # Of blocks, as displayed.
        self.is_shared = not reader.is_sequential and max(map(len, self.starts)) > 1
        stored = [[slice(0, length)] for length in header.shape]
        for axis, each, count, flipped in zip(axes, spans, counts, FLIPS[header.orientation], strict=False):
            joined, end = _joined(each, count), header.shape[axis]
            stored[axis] = [slice(end - it.stop, end - it.start) for it in reversed(joined)] if flipped else joined
        fits = prod(_lengths(spans, counts)) * depth <= most
        self._first = _Blocks(reader.array(), stored) if fits else reader.array()

    def array(self, series: int = 0, reduction: int = 1) -> LazyArray:
        return self._first if (series, reduction) == (0, 1) else super().array(series, reduction)

    def grain(self, series: int) -> tuple[int, ...]:
        return self._reader.grain(series)

    def postpone_check(self) -> Callable[[], None]:
        """Check now. The first tile to be finished would ask for it, and leave a sequential reader at the end."""
        self._reader.postpone_check()()
        self._reader.postpone_check()
        return lambda: None

    def close(self) -> None:
        if isinstance(self._first, _Blocks):
            self._first.held = None
        super().close()


def _joined(spans: list[slice], count: int) -> list[slice]:
    return [slice(spans[at].start, spans[at : at + count][-1].stop) for at in range(0, len(spans), count)]


def _lengths(spans: list[list[slice]], counts: list[int]) -> list[int]:
    return [each[:count][-1].stop for each, count in zip(spans, counts, strict=True)]


def _tiles_in_a_block(spans: list[list[slice]], grain: list[int], depth: int, most: int) -> list[int]:
    """Grow a block along the axis on which most would be decoded twice. `depth` is the bytes at each position."""

    def readings(axis: int, count: int) -> float:
        step, blocks = grain[axis], _joined(spans[axis], count)
        return sum(-(-it.stop // step) - it.start // step for it in blocks) / -(-blocks[-1].stop // step)

    counts = [1] * len(spans)
    while growing := [axis for axis, count in enumerate(counts) if count < len(spans[axis])]:
        axis = max(growing, key=lambda axis: readings(axis, counts[axis]))
        grown = [count * 2 if each == axis else count for each, count in enumerate(counts)]
        held = prod(_lengths(spans, grown)) * depth
        is_ample = held > AMPLE_BYTES or prod(counts) >= _AMPLE_TILES
        if held > most or (is_ample and prod(map(readings, range(len(spans)), counts)) <= _TOLERATED_READINGS):
            break
        counts = grown
    return counts


class _Blocks(LazyArray):
    """An array that reads the whole block round a region, and holds it. `spans` are those of blocks, for each axis."""

    def __init__(self, source: LazyArray, spans: list[list[slice]]) -> None:
        self._source, self._spans, self.shape, self.dtype = source, spans, source.shape, source.dtype
        self.held: tuple[Region, np.ndarray] | None = None

    def __getitem__(self, region: Region) -> np.ndarray:
        if not (self.held and _holds(self.held[0], region)):
            block = tuple(
                spans[bisect_right(spans, part.start, key=lambda span: span.start) - 1]
                for spans, part in zip(self._spans, region, strict=True)
            )
            if not _holds(block, region):
                return self._source[region]
            self.held = block, self._read(block)
        return self.held[1][relative(region, self.held[0])]

    def _read(self, block: Region) -> np.ndarray:
        """What overlaps the block before is kept, since a sequential reader would have to start again to go back."""
        before = self.held[0] if self.held else block
        axis, *others = [axis for axis, part in enumerate(block) if part != before[axis]] or [0]
        old, new = before[axis], block[axis]
        if not self.held or others or not old.start < new.start < old.stop:
            self.held = None
            return self._source[block]
        kept, self.held = self.held[1].take(range(new.start - old.start, old.stop - old.start), axis), None
        rest = self._source[(*block[:axis], slice(old.stop, new.stop), *block[axis + 1 :])]
        return np.concatenate([kept, rest], axis)


def _holds(block: Region, region: Region) -> bool:
    return all(
        outer.start <= inner.start and inner.stop <= outer.stop for outer, inner in zip(block, region, strict=True)
    )
