"""Remove a border of the corners' colour, or a transparent one. All frames and planes share one window."""

from collections.abc import Mapping, Sequence

import numpy as np

from resizecli.backends.base import Array
from resizecli.backends.plan import Gather, X, Y
from resizecli.image.lazy import Region
from resizecli.ops.layout import Layout
from resizecli.ops.resize.geometry import displayed_lengths
from resizecli.ops.resize.placement import FLIPS
from resizecli.ops.resize.requests import scaling_of, with_gravity
from resizecli.ops.resize.routine import Scene
from resizecli.ops.resize.values import full_span
from resizecli.ops.routine import Call, Extrema, Routine, Scan, fetch
from resizecli.sampling.tables import picks

_BAND = 32  # Rows that are compared at once.
_BLOCK, _STRIP = 16, 24  # JPEG's ringing stays within a block, so a strip of more lines reaches the real content.


def choose(scene: Scene, array: Array, tolerance: float) -> Routine[Scene]:
    """`tolerance` is a percentage: of white in an 8-bit picture, and otherwise of the range of its values."""
    request, layout = scene.request, scene.layout
    height, width = layout.shape[Y:-1]
    corners = {axis: [0] for axis in range(-len(layout.shape), Y)} | {Y: [0, height - 1], X: [0, width - 1]}
    colours = yield from fetch((yield Call((_gather(corners, layout),), array)))
    if layout.labels or scaling_of(request).labels or layout.color == "palette":
        tolerance = 0
    least, greatest = (0, 255) if layout.dtype == np.uint8 else (yield Extrema(array, layout.alpha))
    border = _border(colours.reshape(4, -1).astype(np.float64), layout, tolerance / 100, greatest - least)
    if border is None:
        return scene
    content = _Content(layout, *border)
    yield Scan(array, content.add)
    rows, columns = _span(content.rows), _span(content.columns)
    if (len(rows), len(columns)) == (height, width):
        return scene
    if layout.dtype == np.uint8 and len(layout.shape) == 3 and not layout.alpha:  # It may have been a JPEG.
        window = {Y: rows, X: columns}
        for axis, span in dict(window).items():
            ends = [*span[:_STRIP], *span[::-1][:_STRIP]]
            strips = yield from fetch((yield Call((_gather({**window, axis: ends}, layout),), array)))
            first, last = (_ringing(strip, *border) for strip in np.split(np.moveaxis(strips, axis, 0), 2))
            span = span[first * (span.start > 0) : len(span) - last * (span.stop < layout.shape[axis])]
            window[axis] = span or window[axis]
        rows, columns = window[Y], window[X]

    trimmed = layout._replace(shape=(*layout.shape[:Y], len(rows), len(columns), layout.shape[-1]))
    before, after = displayed_lengths(layout), displayed_lengths(trimmed)
    x, y = (
        length - span.stop if flipped else span.start
        for span, length, flipped in zip(
            (rows, columns) if layout.transposed else (columns, rows), before, FLIPS[layout.orientation], strict=False
        )
    )
    if isinstance(point := scaling_of(request).gravity, tuple):  # A focal point is given in the whole picture.
        request = with_gravity(request, ((point[0] * before[0] - x) / after[0], (point[1] * before[1] - y) / after[1]))
    return Scene(request, trimmed, (_gather({Y: rows, X: columns}, layout),), (x, y))


def _gather(indices: Mapping[int, Sequence[int]], layout: Layout) -> Gather:
    return Gather({axis: picks(np.array(index), layout.shape[axis]) for axis, index in indices.items()})


def _border(corners: np.ndarray, layout: Layout, share: float, span: float) -> tuple[np.ndarray, np.ndarray] | None:
    """The least and the greatest value of each channel in the border. None if no two corners agree."""
    slack = np.full(corners.shape[1], share * span)
    if layout.alpha:
        slack[-1] = share * full_span(layout.dtype)[1]
        if (corners[:, -1] <= slack[-1]).sum() >= 2:  # Any colour may hide under it.
            return np.full_like(slack, -np.inf), np.array([*[np.inf] * (len(slack) - 1), slack[-1]])
    if np.isnan(corners).all(axis=1).sum() >= 2:  # No number lies within these bounds.
        return np.full_like(slack, np.inf), np.full_like(slack, -np.inf)
    agree = (abs(corners[:, None] - corners) <= slack).all(axis=2)
    alike = corners[agree[agree.sum(axis=1).argmax()]]
    return None if len(alike) < 2 else (np.median(alike, axis=0) - slack, np.median(alike, axis=0) + slack)


def _ringing(strip: np.ndarray, low: np.ndarray, high: np.ndarray) -> int:
    """How many of these lines, from the outside in, hold only the ripples that JPEG leaves beside a sharp edge.

    Ripples are faint, and gaps part them from the content. A soft shadow has no gaps, and a drawn line no noise.
    """
    slack, colour = float(high[0] - low[0]) / 2, np.rint((low + high) / 2).astype(np.int16)
    deviation = np.max([abs(strip[..., channel] - colour[channel]) for channel in range(len(colour))], axis=0)
    real = deviation > 5 * slack
    real[-1] = deviation[-1] > slack
    for line in reversed(range(len(real) - 1)):
        real[line] |= real[line + 1] & (deviation[line] > slack)
    count = int(real.any(axis=1).argmax())
    is_noisy = ((deviation[:count] > 0) & (deviation[:count] <= slack)).any()
    return count if is_noisy and count < _BLOCK else 0


class _Content:
    """The stored rows and columns that are known to hold more than border. NaN is always border."""

    def __init__(self, layout: Layout, low: np.ndarray, high: np.ndarray) -> None:
        self.rows, self.columns = np.zeros(layout.shape[Y], bool), np.zeros(layout.shape[X], bool)
        if layout.dtype.kind != "f":  # Comparing in the picture's own type is several times quicker.
            limits = np.iinfo(layout.dtype)
            top = min(limits.max, 2**62)
            low, high = (np.clip(end, limits.min, top).astype(layout.dtype) for end in (np.ceil(low), np.floor(high)))
        self._low, self._high = low, high

    def add(self, region: Region, block: np.ndarray) -> None:
        height, width, channels = block.shape[Y:]
        low, high = np.tile(self._low, width), np.tile(self._high, width)
        least, most = (np.fmin, np.fmax) if block.dtype.kind == "f" else (np.minimum, np.maximum)
        for plane in block.reshape(-1, height, width * channels):
            found, tops = np.zeros(width * channels, bool), []
            for top in range(0, height, _BAND):
                band = plane[top : top + _BAND]
                differs = (least.reduce(band) < low) | (most.reduce(band) > high)
                if differs.any():
                    found |= differs
                    tops.append(top)
            self.columns[region[X]] |= found.reshape(width, channels).any(axis=1)
            for top in tops[:1] + tops[-1:]:  # Only the first and the last row matter.
                band = plane[top : top + _BAND]
                self.rows[region[Y]][top : top + _BAND] |= ((band < low) | (band > high)).any(axis=1)


def _span(has_content: np.ndarray) -> range:
    """From the first to the last that has content. A blank picture is kept whole."""
    return range(int(has_content.argmax()), len(has_content) - int(has_content[::-1].argmax()))
