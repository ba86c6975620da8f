"""A series of halvings that is written in blocks, finest first.

Each block of a level also gives its part of the next level, so the source is read only once.
"""

import math
import weakref
from collections.abc import Callable

import numpy as np

from resizecli.image.lazy import LazyArray, Region, Shape, extent, relative
from resizecli.ops.blocks import Computed
from resizecli.ops.slabs import Spool

Write = Callable[[Region, np.ndarray], None]

_REACH = 2  # Sample j of a level is made from none before 2j - _REACH of the finer one, and none after 2j + _REACH + 1.
_MARGIN = 2 * _REACH + 1  # So this many samples before a block complete the windows that end in it.


class LevelArray(LazyArray):
    """`computed`, which is kept in a spool if it is made from a `finer` level. Regions may be read in any order."""

    def __init__(
        self, computed: LazyArray, finer: "LevelArray | None", spool: Spool,
        pass_over: Callable[[LazyArray, Write], None], budget: int,
    ) -> None:  # fmt: skip
        self.shape, self.dtype, self.grain = computed.shape, computed.dtype, computed.grain
        self._computed, self._finer, self._spool, self._pass_over = computed, finer, spool, pass_over
        self._budget = budget
        self.depth: int = finer.depth + 1 if finer else 0  # How many levels must be there before it.
        self._pixels = None if finer else computed  # Once they are all there.
        self._room: tuple[LazyArray, Write] | None = None
        self._missing = math.prod(self.shape)
        self._coarser: Callable[[], LevelArray | None] = lambda: None
        self._latest: list[int] = []  # Where the latest block starts.
        self._margins: dict[object, np.ndarray] = {}  # The ends of earlier blocks, for the blocks that follow them.
        self._held: tuple[Region, np.ndarray] | None = None  # The block in hand, with its margins.
        if finer:
            finer._coarser = weakref.ref(self)

    def detach(self, stored: LazyArray | None) -> None:
        """For work that processes share: read the level where it is stored, or else compute just what is asked for."""
        self._pixels, self._coarser = stored or self._computed, lambda: None
        self.grain = self._pixels.grain

    def cost(self, block: Shape) -> tuple[int, int]:
        return self._pixels.cost(block) if self._pixels else super().cost(block)

    def __getitem__(self, region: Region) -> np.ndarray:
        if self._held:
            held, block = self._held
            is_inside = all(a.start <= b.start and b.stop <= a.stop for a, b in zip(held, region, strict=True))
            return block[relative(region, held)] if is_inside else self._complete()[region]
        block, start = self._complete()[region], [part.start for part in region]
        if (coarser := self._coarser()) and start > self._latest and block.shape[-1] == self.shape[-1]:
            self._latest = start
            self._pass_on(region, block, coarser)
        return block

    def _complete(self) -> LazyArray:
        if not self._pixels:
            assert self._finer
            self._finer._stop_passing_on()
            if self._missing:
                self._pass_over(self._computed, self._write)
            assert self._room
            self._pixels = self._room[0]
        return self._pixels

    def _write(self, region: Region, block: np.ndarray) -> None:
        self._room = self._room or self._spool(self.shape, self.dtype)
        self._room[1](region, block)
        self._missing -= block.size

    def _stop_passing_on(self) -> None:
        self._coarser, self._margins = lambda: None, {}

    def _pass_on(self, region: Region, block: np.ndarray, coarser: "LevelArray") -> None:
        """Make the samples of the next level whose windows end in this block."""
        held, made = list(region), list(region)
        for axis in reversed(range(len(region))):
            if coarser.shape[axis] == self.shape[axis]:
                continue
            start, stop, is_last = region[axis].start, region[axis].stop, region[axis].stop == self.shape[axis]
            across = axis, *((part.start, part.stop) for other, part in enumerate(region) if other != axis)
            if start:
                if (margin := self._margins.pop((start, across), None)) is None:
                    self._stop_passing_on()
                    return
                block, held[axis] = np.concatenate([margin, block], axis), slice(start - margin.shape[axis], stop)
            if not is_last:
                self._margins[stop, across] = block[(slice(None),) * axis + (slice(-_MARGIN, None),)].copy()
            first, last = (max(0, (end - _REACH) // 2) for end in (start, stop))
            made[axis] = slice(first, coarser.shape[axis] if is_last else last)
        if sum(margin.nbytes for margin in self._margins.values()) > self._budget:
            self._stop_passing_on()
        elif all(extent(part := tuple(made))):
            self._held = tuple(held), block
            coarser._write(part, coarser._computed[part])
            self._held = None


def level_behind(written: LazyArray) -> LevelArray | None:
    """The level that a writer's array shows, if it shows one."""
    source = written.source if isinstance(written, Computed) and not written.plan else None
    return source if isinstance(source, LevelArray) else None
