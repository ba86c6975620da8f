"""Choosing a palette for GIF and for `--palette`."""

import numpy as np

from resizecli.formats.common import palette
from resizecli.formats.common.pillow import Image, to_image

_SAMPLED_PIXELS = 1 << 15  # Enough to choose a palette from.
# A drawing, on which dither would show, has no more colours than this, and one of them covers this share of it.
_DRAWING_COLORS, _BACKGROUND_SHARE = 1 << 16, 0.1


def exact(pixels: np.ndarray, most: int) -> tuple[np.ndarray, bytes] | None:
    """The ids and RGBA entries of these RGB or RGBA pixels, if they have no more than `most` colours."""
    image = to_image(pixels)
    if not (counted := image.getcolors(most)):
        return None
    words = np.asarray(image.convert("RGBA")).view("<u4")[..., 0]
    entries = np.array([(*color, 255)[:4] for _, color in counted], np.uint8)  # type: ignore[misc]
    ordered = np.sort(entries.view("<u4")[:, 0])  # By alpha first, as PNG lists only the entries that are not opaque.
    return np.searchsorted(ordered, words).astype(np.uint8), ordered.tobytes()


def approximate(pixels: np.ndarray, most: int, may_dither: bool) -> tuple[np.ndarray, bytes]:
    """Ids and at most that many RGBA entries. For partial transparency, Pillow has only its octree."""
    if pixels.shape[-1] == 4 and (pixels[..., 3] % 255).any():
        chosen = to_image(pixels).quantize(most, Image.Quantize.FASTOCTREE)
        return np.array(chosen), bytes(chosen.getpalette("RGBA") or ())[: 4 * most]
    shown = pixels[..., 3] > 0 if pixels.shape[-1] == 4 and not pixels[..., 3].all() else None
    colors = pixels[..., :3]
    visible, room = (colors, most) if shown is None else (colors[shown][None], most - 1)
    if visible[..., 0].size <= _SAMPLED_PIXELS >> 3 or _is_drawing(visible):
        # Every pixel counts, so that flat areas and thin lines keep their colours.
        chosen = to_image(visible).quantize(room, Image.Quantize.MAXCOVERAGE, kmeans=1)
        ids = np.empty(colors.shape[:2], np.uint8)
        ids.reshape(-1)[... if shown is None else shown.ravel()] = np.asarray(chosen).ravel()
    else:
        chosen = _sample(visible, _SAMPLED_PIXELS).quantize(room)
        dither = Image.Dither.FLOYDSTEINBERG if may_dither else Image.Dither.NONE
        ids = np.array(to_image(colors).quantize(palette=chosen, dither=dither))
    entries = palette.from_rgb(bytes(chosen.getpalette() or ())[: 3 * room])
    if shown is None:
        return ids, entries
    ids[~shown] = len(entries) // 4
    return ids, entries + bytes(4)


def _is_drawing(colors: np.ndarray) -> bool:
    sample = _sample(colors, _SAMPLED_PIXELS >> 3)
    commonest = max(sample.getcolors(sample.width * sample.height) or ())[0]
    return commonest >= _BACKGROUND_SHARE * sample.width * sample.height and bool(
        to_image(colors).getcolors(_DRAWING_COLORS)
    )


def _sample(colors: np.ndarray, count: int) -> Image.Image:
    step = round(max(colors[..., 0].size / count, 1) ** (1 if len(colors) == 1 else 0.5))
    return to_image(colors[::step, ::step])
