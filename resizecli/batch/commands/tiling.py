"""`crop --tile`: one request stands for a grid of crops. No array library is imported here."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

from resizecli.batch.commands.base import ResizeCommand
from resizecli.batch.job import NamedRequest
from resizecli.errors import RequestError
from resizecli.ops.resize.parsing import Box

MOST_TILES = 2_000_000  # Of one source. The schedule holds about 2 kB for each.


@dataclass(frozen=True, kw_only=True)
class TileCommand(ResizeCommand):
    """Each request is the first tile's. A tile is an ordinary crop, so these fields are not in the journal's key."""

    tile: tuple[int, ...]
    overlap: int = 0
    memory: int | None = None

    handler_name = "tiles.Tiler"
    builder_name = "tiled.TilesBuilder"

    def __post_init__(self) -> None:
        if self.overlap >= min((side for side in self.tile if side > 1), default=1):
            problem = f"--overlap {self.overlap} leaves no step between tiles of {Box(self.tile)}"
            raise RequestError(problem, "give an overlap that is less than each side of the tile")

    def starts(self, size: Sequence[int]) -> list[list[int]]:
        """Where tiles start along x, y and any z. The last on each axis is moved in to end with the source."""
        if len(size) < len(self.tile):
            hint = "give 2 values, or name the depth axis with --axes, as in --axes ZYX"
            raise RequestError(f"--tile {Box(self.tile)} has 3 values, but the picture has no depth axis", hint)
        found, count = [], 1
        for length, side in zip(size, self.tile, strict=False):
            last = max(length - side, 0)
            earlier = range(0, last, max(side - self.overlap, 1))
            if (count := count * (len(earlier) + 1)) > MOST_TILES:
                raise RequestError(f"it would give over {MOST_TILES:,} tiles", "give a larger tile or less overlap")
            found.append([*earlier, last])
        return found

    def expand(self, requests: Sequence[NamedRequest], size: Sequence[int]) -> list[NamedRequest]:
        corners = (corner[::-1] for corner in product(*self.starts(size)[::-1]))
        return [self.at(corner, index, each) for index, corner in enumerate(corners) for each in requests]

    def at(self, corner: tuple[int, ...], index: int, named: NamedRequest) -> NamedRequest:
        fields = {**named.fields, **dict(zip("xyz", map(str, corner), strict=False)), "index": str(index)}
        return named._replace(request=replace(named.request, box=Box(self.tile, corner)), fields=fields)


def tiled(
    command: ResizeCommand, flags: Mapping[str, Any], crops: Mapping[str, Sequence[NamedRequest]]
) -> tuple[TileCommand, dict[str, list[NamedRequest]]]:
    """The command for these flags, and these crops of each file as its first tile."""
    box = flags["tile"]
    if box.offset:
        raise RequestError(f"--tile {box} has an offset, but tiles cover the whole source", "give only the size")
    if flags["in_place"]:
        raise RequestError("--in-place has room for one result of each source, but --tile gives several", "pass -o")
    if flags["trim"] or flags["trim_tolerance"] is not None:
        hint = "trim with `resizecli resize --trim`, and tile its results"
        raise RequestError("tiles are named before any pixel is read, so --trim cannot place them", hint)
    overlap, memory = flags["overlap"] or 0, flags["memory"]
    tiling = TileCommand(read=command.read, write=command.write, tile=box.lengths, overlap=overlap, memory=memory)
    corner = (0,) * len(box.lengths)
    return tiling, {file: [tiling.at(corner, 0, each) for each in named] for file, named in crops.items()}
