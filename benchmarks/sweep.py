"""Every feature beside the best peer for it, on one thread."""

from collections.abc import Callable, Iterator
from functools import partial

import cv2
import numpy as np
import pyvips
from scipy import ndimage

import resizecli
from benchmarks import codecs
from benchmarks.arrays import resamplers
from benchmarks.inputs import Inputs
from benchmarks.timing import OURS, Contender, Section, duration, fastest_peer, heading, race, row, timed

pyvips.concurrency_set(1)
pyvips.cache_set_max(0)

Case = tuple[str, dict[str, Contender | None]]
SOURCE, DOWN, UP = (1411, 2117), (523, 785), (2399, 3599)
resize = partial(resizecli.resize, device="cpu", threads=1)
crop = partial(resizecli.crop, device="cpu", threads=1)


def _against(ours: Callable[[], object], peer: str, theirs: Callable[[], object]) -> dict[str, Contender | None]:
    return {OURS: timed(ours), peer: timed(theirs)}


def _opencv(pixels: np.ndarray, shape: tuple[int, int], method: int) -> Callable[[], object]:
    if pixels.dtype == np.float16:
        return lambda: cv2.resize(pixels.astype(np.float32), shape[::-1], interpolation=method).astype(np.float16)
    return lambda: cv2.resize(pixels, shape[::-1], interpolation=method)


def _filters(inputs: Inputs) -> Iterator[Case]:
    rgb = inputs.pixels(*SOURCE)
    enlargers = {"nearest": cv2.INTER_NEAREST, "linear": cv2.INTER_LINEAR, "cubic": cv2.INTER_CUBIC}
    for filter in ("nearest", "box", "linear", "cubic", "mitchell", "lanczos"):
        for direction, shape in (("down", DOWN), ("up", UP)):
            contenders = resamplers(inputs, rgb, shape, filter)
            if filter == "nearest" or (direction == "up" and filter in enlargers):
                contenders["OpenCV"] = timed(_opencv(rgb, shape, enlargers[filter]))
            yield f"{filter}, {direction}", contenders
    yield (
        "area, down",
        _against(partial(resize, rgb, DOWN, filter="area"), "OpenCV", _opencv(rgb, DOWN, cv2.INTER_AREA)),
    )
    for shape in (DOWN, (149, 223)):
        ours = partial(resize, rgb, shape, filter="linear", antialias=False)
        label = f"linear without antialiasing, down {SOURCE[0] / shape[0]:.1f}x"
        yield label, _against(ours, "OpenCV", _opencv(rgb, shape, cv2.INTER_LINEAR))


def _types(inputs: Inputs) -> Iterator[Case]:
    for dtype, channels in (("uint8", 2), ("uint16", 1), ("uint16", 4), ("int32", 1), ("float32", 3)):
        yield f"{dtype} x {channels}", resamplers(inputs, inputs.pixels(*SOURCE, channels, dtype), DOWN)
    for dtype, channels in (("int16", 1), ("float16", 3), ("float64", 1), ("uint8", 7), ("float32", 32)):
        pixels = inputs.pixels(*SOURCE, channels, dtype)
        ours = partial(resize, pixels, DOWN, filter="cubic", antialias=False)
        yield f"{dtype} x {channels}, plain cubic", _against(ours, "OpenCV", _opencv(pixels, DOWN, cv2.INTER_CUBIC))
    for dtype, channels in (("uint8", 1), ("float16", 1), ("uint8", 4)):
        pixels = inputs.pixels(*SOURCE, channels, dtype)
        theirs = _opencv(pixels.view(np.uint16) if dtype == "float16" else pixels, DOWN, cv2.INTER_NEAREST)
        yield (
            f"{dtype} x {channels}, nearest",
            _against(partial(resize, pixels, DOWN, filter="nearest"), "OpenCV", theirs),
        )


def _sizes(inputs: Inputs) -> Iterator[Case]:
    for source, shape in (
        ((32, 32), (19, 19)),
        ((32, 32), (75, 75)),
        ((131, 197), (47, 71)),
        (SOURCE, (43, 65)),
        ((8600, 11700), (1490, 2027)),
    ):
        yield f"{source[1]}x{source[0]} to {shape[1]}x{shape[0]}", resamplers(inputs, inputs.pixels(*source), shape)


def _features(inputs: Inputs) -> Iterator[Case]:
    rgb, rgba = inputs.pixels(*SOURCE), inputs.pixels(*SOURCE, 4)
    yield "alpha, down", resamplers(inputs, rgba, DOWN, alpha=True)
    yield "alpha, up", resamplers(inputs, rgba, UP, alpha=True)
    image = pyvips.Image.new_from_array(rgb, interpretation="srgb")
    ours = partial(resize, rgb, DOWN, linear_light=True)
    yield "linear light", _against(ours, "libvips", lambda: image.thumbnail_image(DOWN[1], linear=True).numpy())
    low, high, box = (101, 203), (1300, 1902), np.s_[101:1301, 203:1903]
    yield "crop", _against(partial(crop, rgb, start=low, end=high), "NumPy", lambda: rgb[box].copy())
    yield "crop, flipped", _against(partial(crop, rgb, start=high, end=low), "OpenCV", lambda: cv2.flip(rgb[box], -1))
    ours = partial(crop, rgb, start=low, end=high, dtype="float32")
    yield "crop to float32", _against(ours, "NumPy", lambda: rgb[box].astype(np.float32))
    volume = np.random.default_rng(0).random((41, 93, 97), np.float32)
    ours = partial(resize, volume, (82, 186, 194), filter="linear")
    yield (
        "volume, up",
        _against(ours, "SciPy", lambda: ndimage.zoom(volume, 2, order=1, mode="nearest", grid_mode=True)),
    )
    ours = partial(resizecli.gaussian_pyramid, rgb, levels=4, device="cpu", threads=1)
    yield "Gaussian pyramid", _against(ours, "OpenCV", lambda: cv2.pyrDown(cv2.pyrDown(cv2.pyrDown(rgb))))


def sweep(inputs: Inputs) -> Section:
    lines = heading("Case", OURS, "Fastest peer", "Its time", "Speed / peer")
    for group in (_filters, _types, _sizes, _features):
        for label, contenders in group(inputs):
            seconds = race(contenders, rounds=5)
            peer, ratio = fastest_peer(seconds)
            lines.append(row(label, duration(seconds[OURS]), peer, duration(seconds[peer]), f"{ratio:.2f}x"))
    return Section(lines)


def formats(inputs: Inputs) -> Section:
    cases = (
        (label, {name: timed(work) for name, work in {OURS: ours, **peers}.items()})
        for label, ours, peers in codecs.cases(inputs.photos)
    )
    names = [OURS, "libvips", "Pillow"]
    lines = heading("Case", *names, "Speed / faster peer")
    for label, contenders in cases:
        seconds = race(contenders, rounds=3)
        lines.append(row(label, *(duration(seconds.get(name)) for name in names), f"{fastest_peer(seconds)[1]:.2f}x"))
    return Section(lines)
