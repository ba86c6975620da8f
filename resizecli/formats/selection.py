"""--series, --axes, --source-spacing and --page, for the reader of any format."""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from resizecli.errors import FormatError
from resizecli.formats.common import levels
from resizecli.formats.options import ReadOptions
from resizecli.formats.reader import Reader
from resizecli.image.grid import Grid
from resizecli.image.header import Header
from resizecli.image.lazy import Arranged, LazyArray, Shape, whole
from resizecli.image.samples import plain_color
from resizecli.image.units import in_unit


@dataclass(frozen=True)
class View:
    """One of a reader's arrays, with its axes reordered or held at one index."""

    header: Header
    series: int
    order: tuple[int | None, ...]  # For each axis of the header, the stored axis, or None for a new one of length 1.
    start: tuple[int, ...]  # For each stored axis: the index, if `order` leaves it out.

    @classmethod
    def of(cls, header: Header, series: int) -> "View":
        return cls(header, series, tuple(range(len(header.shape))), (0,) * len(header.shape))

    @property
    def is_as_stored(self) -> bool:
        return self.order == tuple(range(len(self.start)))

    @property
    def keeps_plane(self) -> bool:
        """Whether its Y and X are the stored ones."""
        return self.order[-3:-1] == (len(self.start) - 3, len(self.start) - 2)


class Selection(Reader):
    def __init__(self, reader: Reader, views: Sequence[View], left_out: Sequence[str] = ()) -> None:
        self._reader, self._views, self._left_out = reader, views, left_out
        self.format, self.notes, self.streams = reader.format, reader.notes, reader.streams
        self.is_sequential = reader.is_sequential
        self.dialect, self.members, self.doubt = reader.dialect, reader.members, reader.doubt
        self.headers = [view.header for view in views]
        if all(view.is_as_stored for view in views):
            self.reductions = reader.reductions
        self.has_levels = reader.has_levels and all(view.keeps_plane for view in views)

    def best_reduction(self, allowed: int) -> int:
        return levels.choose(self, allowed) if self.has_levels else super().best_reduction(allowed)

    def levels(self, series: int) -> Collection[int]:
        return self._reader.levels(self._views[series].series)

    def read(self, series: int = 0, reduction: int = 1) -> np.ndarray:
        view = self._views[series]
        if view.is_as_stored:
            return self._reader.read(view.series, reduction)
        array = self.array(series, reduction)
        return array[whole(array.shape)]

    def array(self, series: int = 0, reduction: int = 1) -> LazyArray:
        view = self._views[series]
        stored = self._reader.array(view.series, reduction)
        return stored if view.is_as_stored else Arranged(stored, view.order, view.start)

    def grain(self, series: int) -> Shape:
        return self.array(series).grain or self.headers[series].shape

    def postpone_check(self) -> Callable[[], None]:
        return self._reader.postpone_check()

    def extras(self) -> list[str]:
        return [*self._reader.extras(), *self._left_out]

    def pyramid(self) -> tuple[Any, list[str | None]] | None:
        return self._reader.pyramid()

    def close(self) -> None:
        self._reader.close()


def select(reader: Reader, options: ReadOptions) -> Reader:
    views = [View.of(header, series) for series, header in enumerate(reader.headers)]
    left_out = []
    if options.series is not None:
        if not 0 <= options.series < len(views):
            raise _out_of_range("series", options.series, len(views))
        if len(views) > 1:
            left_out.append("other series")
        views = [views[options.series]]
    if options.axes:
        views = [relabelled(view, options.axes) for view in views]
    if options.source_spacing:
        views = [
            replace(view, header=_spaced(view.header, options.source_spacing, options.source_unit)) for view in views
        ]
    if options.page is not None:
        if sum(math.prod(view.header.shape[:-3]) for view in views) > 1:
            left_out.append(f"other {'frames' if views[0].header.animation else 'pages'}")
        views = [_page(views, options.page)]
    return Selection(reader, views, left_out)


def _out_of_range(what: str, number: int, count: int) -> FormatError:
    return FormatError(f"there is no {what} {number}: the file has {count}", f"--{what} counts from 0 to {count - 1}")


def relabelled(view: View, letters: str) -> View:
    """The array with these names for its stored axes. A last C means interleaved channels."""
    header, letters = view.header, letters.upper()
    if not (letters.isascii() and letters.isalpha() and len(set(letters)) == len(letters) and {*"XY"} <= {*letters}):
        raise FormatError(
            f"{letters!r} does not name axes", "give --axes one letter for each, with Y and X, as in ZCYX"
        )
    stored = list(range(len(header.shape)))
    if header.planar:
        stored.insert(-2, stored.pop())
    if header.shape[-1] == 1 and len(letters) != len(stored):
        stored.remove(len(stored) - 1)
    if len(letters) != len(stored):
        shape = tuple(header.shape[axis] for axis in stored)
        raise FormatError(
            f"--axes {letters} names {len(letters)} axes, but the array has {len(shape)}, of shape {shape}",
            "give one letter for each, slowest first",
        )
    if letters.endswith("C") and "S" not in letters:
        letters = letters[:-1] + "S"
    axes = "".join(letter for letter in letters if letter not in "YXS") + "YXS"
    order = [stored[letters.index(letter)] if letter in letters else None for letter in axes]
    before, header = header, header._replace(shape=tuple(1 if a is None else header.shape[a] for a in order), axes=axes)
    if order[-1] != len(before.shape) - 1:
        if before.color != "palette":
            header = header._replace(color=plain_color(header.shape[-1]), alpha=False)
        header = header._replace(metadata=replace(header.metadata, icc=None), planar=False)
    if before.animation and ("T" not in axes or order[axes.index("T")] != before.axes.index("T")):
        header = header._replace(animation=None)
    if before.grid:
        # Each axis keeps its spacing under its new name.
        was = {new: before.axes[old] for new, old in zip(axes, order, strict=True) if old is not None}
        moved = {new: was[new] for new in "XYZ" if was.get(new, "-") in "XYZ"}
        spare = [old for old in "XYZ" if old not in moved.values()]
        sources = {new: moved.get(new) or spare.pop() for new in "XYZ"}
        columns = ["XYZ".index(old) for old in sources.values()]
        known = "".join(
            new for new, old in sources.items() if old in before.grid.known and (new in moved or new == old)
        )
        affine = np.array(before.grid.affine)[:, [*columns, 3]]
        header = header._replace(grid=Grid.of(affine, before.grid.unit, known))
    if header.stored_axes:
        header = header._replace(stored_axes=letters)
    return replace(view, header=header, order=tuple(None if axis is None else view.order[axis] for axis in order))


def _spaced(header: Header, spacing: tuple[float, ...], unit: str | None) -> Header:
    """The header with this spacing along x, y and z as displayed. One value serves every axis."""
    if len(spacing) != 2 and "Z" not in header.axes and "I" in header.axes:
        header = header._replace(axes=header.axes.replace("I", "Z"))
    if len(spacing) == 1:
        spacing *= 3 if "Z" in header.axes else 2
    steps = dict(zip("YXZ" if header.transposed else "XYZ", spacing, strict=False))
    if header.grid is None:
        return header._replace(grid=Grid.along_axes(steps, unit))
    affine = np.array(header.grid.affine)
    affine[:3] *= in_unit(1, header.grid.unit, unit)
    for axis, step in steps.items():
        column = affine[:3, "XYZ".index(axis)]
        column *= step / np.linalg.norm(column)
    known = "".join(axis for axis in "XYZ" if axis in steps or axis in header.grid.known)
    return header._replace(grid=Grid.of(affine, unit or header.grid.unit, known))


def _page(views: Sequence[View], page: int) -> View:
    """One plane, counted through every array in the order stored."""
    counts = [math.prod(view.header.shape[:-3]) for view in views]
    if not 0 <= page < sum(counts):
        raise _out_of_range("page", page, sum(counts))
    number = 0
    while page >= counts[number]:
        page, number = page - counts[number], number + 1
    view = views[number]
    header = view.header
    if len(header.shape) == 3:
        return view
    index = dict(zip(header.axes, map(int, np.unravel_index(page, header.shape[:-3])), strict=False))
    held = dict(zip(view.order, index.values(), strict=False))
    if "C" in index:
        header = header._replace(channels=header.known_channels[index["C"] :][:1])
    grid = header.grid and header.grid.moved((1, 1, 1), (0, 0, -index.get("Z", 0)))
    header = header._replace(shape=header.shape[-3:], axes="YXS", animation=None, grid=grid)
    return View(header, view.series, view.order[-3:], tuple(held.get(axis, 0) for axis in range(len(view.start))))
