"""Frames as APNG, GIF and WebP store them: patches on a canvas. Everywhere else, a frame is the whole picture."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import pairwise
from typing import Literal, NamedTuple

import numpy as np

from resizecli.formats.fit.depth import from_unit, to_unit, white_of

Disposal = Literal["keep", "clear", "restore"]  # What happens to a patch's area before the next is drawn.
# Clear pixels scattered among many changed ones would cost more bytes than they save.
_MOST_FRESH, _SMALLEST_OVERLAY = 0.25, 1024


@dataclass(frozen=True)
class Patch:
    left: int
    top: int
    width: int
    height: int
    delay: float  # Milliseconds.
    disposal: Disposal
    blends: bool  # Drawn over the canvas, rather than replacing it.
    alpha: bool  # Its own pixels may be transparent.

    @property
    def area(self) -> tuple[slice, slice]:
        return slice(self.top, self.top + self.height), slice(self.left, self.left + self.width)

    def hides(self, other: "Patch") -> bool:
        across = self.left <= other.left and self.left + self.width >= other.left + other.width
        down = self.top <= other.top and self.top + self.height >= other.top + other.height
        return across and down and not self.alpha


def shows_through(patches: Sequence[Patch], width: int, height: int) -> bool:
    """Whether any frame may have transparent pixels. The canvas starts transparent, as in browsers."""
    canvas = Patch(0, 0, width, height, 0, "clear", blends=False, alpha=False)
    return any(
        (patch.alpha and not patch.blends)
        or (not patch.hides(before) and (before.disposal == "clear" or (index == 1 and before.disposal == "restore")))
        for index, (before, patch) in enumerate(pairwise([canvas, *patches]))
    )


def compose(
    patches: Sequence[Patch], images: Iterable[np.ndarray], shape: tuple[int, ...], dtype: np.dtype, alpha: bool
) -> np.ndarray:
    """Whole frames of this shape. Each image has the frames' colour samples, and then alpha if its patch does."""
    height, width, samples = shape[-3:]
    colors = samples - alpha
    frames = np.empty((len(patches), height, width, samples), dtype)
    canvas = np.zeros((height, width, colors + 1), dtype)
    for frame, patch, image in zip(frames, patches, images, strict=True):
        area = canvas[patch.area]
        image = image[: area.shape[0], : area.shape[1]]
        before = area.copy() if patch.disposal == "restore" else 0
        if not patch.alpha:
            area[..., :colors], area[..., colors] = image, white_of(dtype)
        elif patch.blends:
            _draw_over(area, image)
        else:
            area[...] = image
        frame[...] = canvas[..., :samples]
        if patch.disposal != "keep":
            area[...] = before
    return frames


def _draw_over(area: np.ndarray, image: np.ndarray) -> None:
    opaque = image[..., -1] == white_of(area.dtype)
    np.copyto(area, image, where=opaque[..., None])
    partial = ~opaque & (image[..., -1] > 0)
    if partial.any():
        over, under = to_unit(image[partial]), to_unit(area[partial])
        top, bottom = over[:, -1:], under[:, -1:] * (1 - over[:, -1:])
        color = (over[:, :-1] * top + under[:, :-1] * bottom) / (top + bottom)
        area[partial] = from_unit(np.hstack([color, top + bottom]), area.dtype)


class Change(NamedTuple):
    """A box that holds all that differs from the frame before. It is never empty."""

    left: int
    top: int
    pixels: np.ndarray
    fresh: np.ndarray | None = None  # The pixels that differ, if they are opaque and few enough to be drawn alone.

    def overlay(self, alpha: bool) -> np.ndarray:
        """The pixels with alpha, which is clear where the frame before shows through. `alpha`: they already have it."""
        opacity = white_of(self.pixels.dtype) if self.fresh is None else self.fresh * white_of(self.pixels.dtype)
        result = np.empty((*self.pixels.shape[:2], self.pixels.shape[2] + (not alpha)), self.pixels.dtype)
        result[..., : self.pixels.shape[2]] = self.pixels
        if self.fresh is not None or not alpha:
            result[..., -1] = opacity
        return result


def changes(frames: np.ndarray, alpha: bool, step: int = 1) -> Iterator[Change]:
    """One for each frame. Its left and top are multiples of `step`."""
    yield Change(0, 0, frames[0])
    for before, frame in pairwise(frames):
        changed = reduce(np.logical_or, np.moveaxis(before != frame, -1, 0))
        rows, columns = np.flatnonzero(changed.any(axis=1)), np.flatnonzero(changed.any(axis=0))
        if not len(rows):
            yield Change(0, 0, frame[:1, :1])
            continue
        left, top = int(columns[0]) // step * step, int(rows[0]) // step * step
        box = slice(top, rows[-1] + 1), slice(left, columns[-1] + 1)
        pixels, fresh = frame[box], changed[box]
        pays = fresh.size > _SMALLEST_OVERLAY and fresh.mean() < _MOST_FRESH
        opaque = pays and (not alpha or pixels[fresh, -1].min() == white_of(frames.dtype))
        yield Change(left, top, pixels, fresh if opaque else None)


def ticks(delays: Sequence[float], milliseconds: int, most: int) -> list[int]:
    """Delays in whole ticks. Rounding the running time, not each delay, keeps the pace."""
    ends = np.floor(np.cumsum([0, *delays]) / milliseconds + 0.5)
    return np.minimum(np.diff(ends), most).astype(int).tolist()
