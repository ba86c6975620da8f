"""Tables made for the displayed picture are fitted to the stored array: its orientation, a crop's window, and padding.

The costly step is the sum, so it reads the stored array directly whenever it can, and only the result is turned.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from resizecli.backends.plan import Gather, Picks, Weights, X, Y
from resizecli.ops.layout import Layout
from resizecli.sampling import tables

# By EXIF orientation: whether the displayed x, y and z run against the stored axes that they come from.
FLIPS = {orientation: (orientation in (2, 3, 6, 7), orientation in (3, 4, 7, 8), False) for orientation in range(1, 9)}

_mirrored = lru_cache(maxsize=64)(tables.mirrored)


class AxisTables(NamedTuple):
    """The tables of one displayed axis, and where their source and their outputs lie."""

    length: int
    window: range  # The displayed indices that `picks` or `weights` read as their source.
    flipped: bool
    picks: Picks | None
    weights: Weights | None
    rows: range  # The outputs that they make, of which row j goes to j + shift in the result.
    shift: int
    total: int


def arrange(parts: list[AxisTables], layout: Layout) -> tuple[Gather | None, dict[int, Weights], Gather | None]:
    """The gather before the sum, the sum's tables, and the gather after it. Fills are left unset."""
    transposed = layout.transposed
    displayed = (X, Y, layout.depth_axis or 0)
    stored = (Y, X, displayed[2]) if transposed else displayed
    sums = any(part.weights for part in parts)
    turn_first = layout.orientation > 1 and (not sums or _enlarges(parts))

    before: dict[int, Picks] = {}
    weighted: dict[int, Weights] = {}
    after: dict[int, Picks] = {}
    for part, stored_axis, displayed_axis in zip(parts, stored, displayed, strict=False):
        axis = displayed_axis if turn_first else stored_axis
        window, weights, backwards = _stored_window(part), part.weights, False
        ends = window[0], window[-1]
        direct = part.picks is None and min(ends) >= 0 and max(ends) < part.length
        if weights and direct and not (turn_first and window.step < 0):
            backwards = window.step < 0
            weights = tables.shifted(_mirrored(weights) if backwards else weights, min(ends), part.length)
        elif part.picks or window != range(part.length):
            before[stored_axis] = _through(window, part.picks, part.length)
        if weights:
            weighted[axis] = weights
        if backwards or len(part.rows) != part.total:
            after[axis] = _placed(part, backwards)
    return _gather(before, transposed and turn_first), weighted, _gather(after, transposed and not turn_first)


def pads(gather: Gather) -> bool:
    return any(picks.index.min() < 0 for picks in gather.tables.values())


def split(gather: Gather) -> tuple[Gather, Gather | None]:
    """The same in two gathers, of which only the second needs a fill."""
    take, pad = dict(gather.tables), {}
    for axis, picks in gather.tables.items():
        within = picks.index >= 0
        if not within.all():
            kept = picks.index[within] if within.any() else np.zeros(1)
            take[axis] = tables.picks(kept, picks.source_length)
            turned = {X: Y, Y: X}.get(axis, axis) if gather.transpose else axis
            pad[turned] = tables.picks(np.where(within, within.cumsum() - 1, -1), len(kept))
    return Gather(take, transpose=gather.transpose), _gather(pad, False)


def _gather(picks: dict[int, Picks], transpose: bool) -> Gather | None:
    return Gather(picks, transpose=transpose) if picks or transpose else None


def _enlarges(parts: list[AxisTables]) -> bool:
    return math.prod(part.total for part in parts) > math.prod(part.length for part in parts)


def _stored_window(part: AxisTables) -> range:
    window, last = part.window, part.length - 1
    return range(last - window.start, last - window.stop, -window.step) if part.flipped else window


def _through(window: range, picks: Picks | None, length: int) -> Picks:
    """Picks from the window, as picks from the source."""
    if picks is None:
        index = np.arange(window.start, window.stop, window.step)
    elif window == range(length):
        return picks
    else:
        index = np.where(picks.index < 0, -1, window.start + window.step * picks.index.astype(np.int64))
    return tables.picks(tables.inside(index, length, "constant"), length)


def _placed(part: AxisTables, backwards: bool) -> Picks:
    count = len(part.rows)
    index = np.full(part.total, -1, np.int32)
    if count:
        start = part.rows.start + part.shift
        index[start : start + count] = np.arange(count)[:: -1 if backwards else 1]
    return Picks(max(count, 1), index)
