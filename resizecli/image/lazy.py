"""Arrays that give any region of themselves on demand. Readers give them, operations wrap them, writers take them."""

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

Shape = tuple[int, ...]
Region = tuple[slice, ...]  # A start and a stop for each axis.

_BLOCK_OVERHEAD = 1 << 18  # What starting a block costs, as the bytes that could be moved meanwhile.
_DEFAULT_BUDGET = 32 << 20


def whole(shape: Shape) -> Region:
    return tuple(slice(0, length) for length in shape)


def extent(region: Region) -> Shape:
    return tuple(part.stop - part.start for part in region)


def relative(part: Region, region: Region) -> Region:
    """Where the part lies in an array that holds only the region."""
    return tuple(slice(p.start - r.start, p.stop - r.start) for p, r in zip(part, region, strict=True))


def tiles(region: Region, block: Shape) -> Iterator[Region]:
    """The region cut into blocks, in C order."""
    cuts = (
        [slice(start, min(start + step, part.stop)) for start in range(part.start, part.stop, step)]
        for part, step in zip(region, block, strict=True)
    )
    return itertools.product(*cuts)


class LazyArray(ABC):
    """`array[region]` reads or computes that region, just as it would slice a NumPy array. The last axis is samples."""

    shape: Shape
    dtype: np.dtype
    grain: Shape | None = None  # The block that is decoded whole when any sample of it is read.

    @abstractmethod
    def __getitem__(self, region: Region) -> np.ndarray: ...

    def cost(self, block: Shape) -> tuple[int, int]:
        """For a region of this shape, wherever it lies: the bytes held at once, and the bytes moved."""
        grain = self.grain or (1,) * len(block)
        decoded = math.prod(min(n + step - 1, full) for n, step, full in zip(block, grain, self.shape, strict=True))
        # A reader that reorders axes leaves the back end a copy to make.
        return 2 * math.prod(block) * self.dtype.itemsize, decoded * self.dtype.itemsize

    def best_block(self, unit: Shape, in_order: bool) -> Shape:
        """The block that a writer should ask for. `block_shape` explains the arguments."""
        return block_shape(self, _DEFAULT_BUDGET, unit, in_order)


Pixels = np.ndarray | LazyArray


@dataclass(frozen=True)
class Stored(LazyArray):
    """An array whose regions a function reads, as from a file."""

    read: Callable[[Region], np.ndarray]
    shape: Shape
    dtype: np.dtype
    grain: Shape | None = None

    def __getitem__(self, region: Region) -> np.ndarray:
        return self.read(region)


class Mapped(LazyArray):
    """A function of each pixel of another array. The function sees every sample, and may change their number."""

    def __init__(
        self, source: LazyArray, function: Callable[[np.ndarray], np.ndarray], dtype: np.dtype, samples: int = 0
    ) -> None:
        self._source, self._function, self.dtype = source, function, dtype
        self.shape = (*source.shape[:-1], samples or source.shape[-1])
        self.grain = source.grain and (*source.grain[:-1], self.shape[-1])

    def __getitem__(self, region: Region) -> np.ndarray:
        return self._function(self._source[(*region[:-1], slice(0, self._source.shape[-1]))])[..., region[-1]]

    def cost(self, block: Shape) -> tuple[int, int]:
        of_source = self._source.cost((*block[:-1], self._source.shape[-1]))
        return max(of_source, super().cost(block))

    def best_block(self, unit: Shape, in_order: bool) -> Shape:
        return (*self._source.best_block(unit, in_order)[:-1], self.shape[-1])


class Arranged(LazyArray):
    """Another array with its axes reordered.

    `order` gives the source's axis for each new one, or None for an axis of length 1. A source axis that it leaves out
    is held at its index in `start`, or at 0.
    """

    def __init__(self, source: LazyArray, order: Sequence[int | None], start: Shape | None = None) -> None:
        self._source, self._order, self._start = source, order, start or (0,) * len(source.shape)
        self.shape, self.dtype = self._reordered(source.shape), source.dtype
        self.grain = source.grain and self._reordered(source.grain)

    def _reordered(self, lengths: Shape) -> Shape:
        return tuple(1 if axis is None else lengths[axis] for axis in self._order)

    def __getitem__(self, region: Region) -> np.ndarray:
        asked = dict(zip(self._order, region, strict=True))
        block = self._source[tuple(asked.get(axis, slice(at, at + 1)) for axis, at in enumerate(self._start))]
        kept = [axis for axis in self._order if axis is not None]
        return block.transpose(kept + [axis for axis in range(block.ndim) if axis not in kept]).reshape(extent(region))

    def best_block(self, unit: Shape, in_order: bool) -> Shape:
        asked = dict(zip(self._order, unit, strict=True))
        source_unit = tuple(asked.get(axis, 1) for axis in range(len(self._start)))
        block = self._reordered(self._source.best_block(source_unit, in_order))
        if not in_order:
            return block
        last_cut = max((axis for axis, length in enumerate(block) if length < self.shape[axis]), default=0)
        return (1,) * last_cut + block[last_cut:]


def block_shape(
    array: LazyArray, budget: int, unit: Shape | None = None, in_order: bool = False, within: Shape | None = None
) -> Shape:
    """The block that fits the budget and wastes least on reading its neighbours' samples again.

    Its sides are multiples of `unit`, and channels stay together. With `in_order`, blocks follow on in C order.
    Where nothing fits, it is the smallest allowed.
    """
    shape = within or array.shape
    unit = (*(unit or (1,) * len(shape))[:-1], shape[-1])
    units = [-(-length // step) for length, step in zip(shape, unit, strict=True)]

    def cut(block: Shape, axis: int) -> Shape:
        """Somewhat shorter on this axis, in parts of nearly equal length."""
        count = -(-block[axis] // unit[axis])
        parts = -(-units[axis] // (count * 4 // 5))
        return (*block[:axis], -(-units[axis] // parts) * unit[axis], *block[axis + 1 :])

    def price(block: Shape) -> tuple[int, float]:
        held, moved = array.cost(block)
        return held, (moved + _BLOCK_OVERHEAD) / math.prod(block)

    block = shape
    held, rate = price(block)
    while held > budget and (axes := [axis for axis, length in enumerate(block) if length > unit[axis]]):
        choices = []
        for axis in axes[:1] if in_order else axes:
            smaller = cut(block, axis)
            new_held, new_rate = price(smaller)
            # Extra work for the memory saved; on a tie the outermost axis, which keeps runs in the file long.
            waste = math.log(new_rate / rate) / max(math.log(held / new_held), 1e-9)
            choices.append((round(waste, 3), axis, smaller, new_held, new_rate))
        _, _, block, held, rate = min(choices)
    return block
