"""Views of a reader's arrays at one position of some axes, or with their voxel axes in another order."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from resizecli.errors import FormatError
from resizecli.formats.options import ReadOptions
from resizecli.formats.reader import Reader
from resizecli.formats.records import NiftiRecord, OmeRecord
from resizecli.formats.selection import Selection, View
from resizecli.image.grid import Grid, closest_axes
from resizecli.image.header import Header
from resizecli.image.lazy import LazyArray, Region, Stored, whole


def apply(reader: Reader, options: ReadOptions) -> Reader:
    """--select, and then --reorient."""
    if options.select:
        index = dict(options.select)
        cuts = any(positions_on(header, axis) > 1 for header in reader.headers for axis in index)
        views = [held(View.of(header, series), index) for series, header in enumerate(reader.headers)]
        reader = Selection(reader, views, ["the positions that --select leaves out"] * cuts)
    return _Reoriented(reader, options.reorient) if options.reorient else reader


def positions_on(header: Header, axis: str) -> int:
    return header.length(_letter(header, axis))


def _letter(header: Header, axis: str) -> str:
    """Channels may be stored together, and pages stand in for depth."""
    stand_in = {"C": "S", "Z": "I"}.get(axis, axis)
    return stand_in if header.length(axis) == 1 < header.length(stand_in) else axis


def held(view: View, positions: Mapping[str, int]) -> View:
    """The array at these positions, without their axes. An axis that it lacks has only position 0."""
    header = view.header
    for axis, at in positions.items():
        if at >= (count := positions_on(header, axis)):
            raise FormatError(
                f"there is no {axis.lower()}={at}: its axes are {header.axes}, of lengths {header.shape}",
                f"{axis.lower()} counts from 0 to {count - 1}; --axes can name the axes otherwise",
            )
    index = {_letter(header, axis): at for axis, at in positions.items()}
    kept = [axis for axis, letter in enumerate(header.axes) if letter not in index and letter != "S"]
    starts = {stored: index[letter] for stored, letter in zip(view.order, header.axes, strict=True) if letter in index}
    if "C" in index:
        header = header._replace(channels=header.known_channels[index["C"] :][:1])
    if "S" in index and header.shape[-1] > 1:
        header = header._replace(color="gray", alpha=False, planar=False, metadata=replace(header.metadata, icc=None))
    if "T" in index:
        header = header._replace(animation=None)
        if times := header.record(OmeRecord).times:
            header = header.with_record(header.record(OmeRecord)._replace(times={"0": times.get(str(index["T"]), {})}))
    header = header._replace(
        shape=(*(header.shape[axis] for axis in kept), 1 if "S" in index else header.shape[-1]),
        axes="".join(header.axes[axis] for axis in kept) + "S",
        grid=header.grid and header.grid.moved((1, 1, 1), (0, 0, -index.get("Z", 0))),
        stored_axes=None,
    )
    order = (*(view.order[axis] for axis in kept), None if "S" in index else view.order[-1])
    return View(header, view.series, order, tuple(starts.get(axis, at) for axis, at in enumerate(view.start)))


def placed_grid(header: Header, flag: str) -> Grid:
    """The grid of a file that says where its samples lie."""
    own = header.record(NiftiRecord)
    if own in header.records and own.lengths and not (own.qform_code or own.sform_code):
        problem, hint = "has neither an sform nor a qform", "give it one, as nibabel's set_sform does"
    elif header.grid is None or not {*"XY"} <= {*header.grid.known}:
        problem, hint = "states no spacing or position", "use a format that does, or state it with --source-spacing"
    else:
        return header.grid
    raise FormatError(f"it {problem}, and {flag} must know where it lies", hint)


def turned(header: Header, series: int, order: Sequence[int], with_depth: bool = False) -> View:
    """The array whose x, y and z are these of its own. A plane gains a depth of 1 if that is needed or asked for."""
    assert header.grid
    stored = {letter: axis for axis, letter in enumerate(header.axes)}
    axes = header.axes
    if "Z" not in axes and (with_depth or order[2] != 2):
        axes = f"{axes[:-3]}ZYXS"
    was = {new: "XYZ"[old] for new, old in zip("XYZ", order, strict=True)}
    letters = [was.get(letter, letter) for letter in axes]
    known = "".join(new for new, old in was.items() if old in header.grid.known)
    grid = Grid.of(np.array(header.grid.affine)[:, [*order, 3]], header.grid.unit, known)
    start, shape = (0,) * len(header.shape), tuple(map(header.length, letters))
    header = header._replace(shape=shape, axes=axes, grid=grid, orientation=1)  # The grid is of the stored pixels.
    if dim_info := (own := header.record(NiftiRecord)).dim_info:  # The axes of frequency, phase and slices, from 1.
        numbers = [0, *(order.index(axis) + 1 for axis in range(3))]
        header = header.with_record(own._replace(dim_info=sum(numbers[dim_info >> n & 3] << n for n in (0, 2, 4))))
    return View(header, series, tuple(map(stored.get, letters)), start)


class _Reoriented(Selection):
    def __init__(self, reader: Reader, letters: str) -> None:
        # Each letter names the side that its axis runs toward. World space is RAS.
        toward = np.array(
            [[(letter == up) - (letter == down) for up, down in ("RL", "AP", "SI")] for letter in letters]
        )
        views, self._flipped = [], []
        for series, header in enumerate(reader.headers):
            along = toward @ np.array(placed_grid(header, "--reorient").affine)[:3, :3]
            order = closest_axes(along)
            view = turned(header, series, order)
            header, signs = view.header, [1 if along[new, old] > 0 else -1 for new, old in enumerate(order)]
            assert header.grid
            ends = tuple(header.length(axis) * (sign < 0) for axis, sign in zip("XYZ", signs, strict=True))
            views.append(replace(view, header=header._replace(grid=header.grid.moved((*signs,), ends))))
            self._flipped.append([axis in "XYZ" and signs["XYZ".index(axis)] < 0 for axis in header.axes])
        super().__init__(reader, views)
        self.reductions, self.has_levels = (1,), False

    def read(self, series: int = 0, reduction: int = 1) -> np.ndarray:
        return self.array(series)[whole(self.headers[series].shape)]

    def array(self, series: int = 0, reduction: int = 1) -> LazyArray:
        array, flipped = super().array(series), self._flipped[series]

        def read(region: Region) -> np.ndarray:
            parts = zip(region, array.shape, flipped, strict=True)
            mirror = tuple(slice(n - part.stop, n - part.start) if flips else part for part, n, flips in parts)
            return np.flip(array[mirror], (*np.flatnonzero(flipped),))

        return Stored(read, array.shape, array.dtype, array.grain)
