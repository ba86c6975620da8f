"""`--gravity auto`: put the focal point where a crop keeps the most detail, saturation and skin.

The device only copies a grid of samples, and the host judges them, so every device makes the same choice.
"""

import numpy as np

from resizecli.backends.base import Array
from resizecli.backends.plan import CHANNELS, Gather, X, Y
from resizecli.ops.channels import LUMA
from resizecli.ops.layout import Layout
from resizecli.ops.resize import planner
from resizecli.ops.resize.geometry import displayed_lengths
from resizecli.ops.resize.placement import FLIPS
from resizecli.ops.resize.requests import with_gravity
from resizecli.ops.resize.routine import Scene
from resizecli.ops.routine import Call, Routine, fetch
from resizecli.sampling.tables import picks

_CELLS = 96  # Along the longer side of the map of interest.
_SAMPLES = 4  # Along each side of a cell.
_FRAMES = 4  # The most that are looked at, on each leading axis.


def choose(scene: Scene, array: Array) -> Routine[Scene]:
    layout = scene.layout
    cells = [max(round(_CELLS * length / max(layout.shape[Y:-1])), 1) for length in layout.shape[Y:-1]]
    counts = [*(min(length, _FRAMES) for length in layout.shape[:Y]), *(_SAMPLES * count for count in cells)]
    tables = {
        axis: picks((2 * np.arange(count) + 1) * layout.shape[axis] // (2 * count), layout.shape[axis])
        for axis, count in enumerate(counts, -len(layout.shape))
    }
    samples = yield from fetch((yield Call((*scene.cut, Gather(tables)), array)))
    interest = np.sum([_interest(frame) for frame in _as_rgb(samples, layout)], axis=0)
    interest = interest.T if layout.transposed else interest
    flips_x, flips_y, _ = FLIPS[layout.orientation]
    interest = interest[:: -1 if flips_y else 1, :: -1 if flips_x else 1]

    result = planner.outline(scene.request, layout)
    shown = zip((result.shape[X], result.shape[Y]), result.scale, displayed_lengths(layout), strict=False)
    width, height = (total / abs(scale * length) for total, scale, length in shown)
    return scene._replace(request=with_gravity(scene.request, _best_centre(interest, width, height)))


def _as_rgb(samples: np.ndarray, layout: Layout) -> np.ndarray:
    """Frames of three planes, from 0 to 1. What is transparent becomes flat grey."""
    values = np.moveaxis(samples.reshape(-1, *samples.shape[Y:]), CHANNELS, 1).astype(np.float32, order="C")
    if samples.dtype.kind == "f":
        np.nan_to_num(values, copy=False, posinf=0, neginf=0)
    colours = values[:, : values.shape[1] - layout.alpha]
    least, greatest = (0, 255) if samples.dtype == np.uint8 else (min(colours.min(), 0), colours.max())
    colours = (colours - least) * np.float32(1 / (greatest - least or 1))
    if layout.color == "cmyk":
        colours = (1 - colours[:, :3]) * (1 - colours[:, 3:])
    elif colours.shape[1] != 3 or layout.color == "lab":
        colours = (colours[:, :1] if layout.color == "lab" else colours.mean(axis=1, keepdims=True)).repeat(3, axis=1)
    return 0.5 + (colours - 0.5) * values[:, -1:] / (values[:, -1].max() or 1) if layout.alpha else colours


def _interest(rgb: np.ndarray) -> np.ndarray:
    """How much each cell of a frame draws the eye."""
    luma = LUMA[0] * rgb[0] + LUMA[1] * rgb[1] + LUMA[2] * rgb[2]
    padded = np.pad(luma, 1, mode="edge")
    edges = abs(4 * luma - padded[2:, 1:-1] - padded[:-2, 1:-1] - padded[1:-1, 2:] - padded[1:-1, :-2])
    detail, luma, red, blue = map(_cell_means, (edges, luma, rgb[0] - luma, rgb[2] - luma))

    # A field of grass or a blue sky is saturated too, so colour counts most where it is unusual in this picture.
    saturation = np.hypot(red, blue)
    unusual = np.sqrt(sum(gain * (it - np.median(it)) ** 2 for gain, it in ((0.1, luma), (1, red), (1, blue))))
    unusual *= np.minimum(0.3 + 3 * luma, 1)  # Shadows are rarely the subject.
    # Skin of every shade has much the same chromaticity: a little red, and less blue than grey has.
    redness, blueness = red / (luma + 0.05), blue / (luma + 0.05)
    skin = np.exp(-(((redness - 0.22) / 0.11) ** 2) - ((blueness + 0.16) / 0.10) ** 2) * (luma > 0.15)
    skin *= max(1 - 3 * skin.mean(), 0)  # Where it is everywhere, it is wood or sand.
    detail = np.sqrt(np.minimum(detail / (4 * detail.mean() + 0.02), 1))
    return (detail * (0.3 + 3 * unusual + saturation + 3 * skin) + 0.5 * unusual) ** 2


def _cell_means(plane: np.ndarray) -> np.ndarray:
    rows = sum(plane[i::_SAMPLES] for i in range(_SAMPLES))
    return np.sum([rows[:, i::_SAMPLES] for i in range(_SAMPLES)], axis=0) / _SAMPLES**2  # type: ignore[index]


def _best_centre(interest: np.ndarray, width: float, height: float) -> tuple[float, float]:
    """The centre of the best window of this size. All are fractions of the picture."""
    (ys, down), (xs, across) = _windows(interest.shape[0], height, 0.4), _windows(interest.shape[1], width, 0.5)
    excess = np.maximum(interest - np.median(interest), 0) + 0.02 * interest.mean() + 1e-9
    scores = np.einsum("yj,xj->yx", np.einsum("yi,ij->yj", down, excess), across)
    row, column = np.unravel_index(scores.argmax(), scores.shape)
    return float(xs[column]), float(ys[row])


def _windows(cells: int, share: float, usual: float) -> tuple[np.ndarray, np.ndarray]:
    """Each centre that a window may have, and how much every cell then counts."""
    share = min(max(round(share * 32), 1) / 32, 1)  # Sizes of one shape differ by rounding, which must not matter.
    centres = np.linspace(share / 2, 1 - share / 2, 33 if share < 1 else 1)
    distance = abs((np.arange(cells) + 0.5) / cells - centres[:, None]) / (share / 2)
    weights = np.maximum(1 - distance**3, 0) if share < 1 else np.ones_like(distance)  # The edge would cut a subject.
    # Photographers put the subject in the middle or a little above, so a window must earn its distance from there.
    return centres, weights * np.exp(-4 * (centres[:, None] - usual) ** 2)
