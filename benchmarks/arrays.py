"""Rows that time the Python API on one thread."""

import statistics
import tracemalloc
from collections.abc import Callable

import cv2
import cykooz_resizer as fir
import numpy as np

import resizecli
from benchmarks.inputs import Inputs
from benchmarks.timing import (
    OURS,
    RESIZECLI,
    Contender,
    Section,
    command,
    duration,
    elsewhere,
    fastest_peer,
    heading,
    peer_python,
    race,
    row,
    timed,
)
from resizecli.api import targets
from resizecli.ops.resize import planner
from resizecli.sampling import axis

cv2.setNumThreads(1)

FIR_FILTERS = {
    "box": "box",
    "linear": "bilinear",
    "cubic": "catmull_rom",
    "mitchell": "mitchell",
    "lanczos": "lanczos3",
}
PILLOW_FILTERS = {"nearest": "NEAREST", "box": "BOX", "linear": "BILINEAR", "cubic": "BICUBIC", "lanczos": "LANCZOS"}

PLANES = [  # Type, channels, source and output (height, width).
    ("uint8", 3, (3000, 4000), (513, 684)),
    ("uint8", 3, (1600, 2560), (531, 850)),
    ("uint8", 3, (1080, 1920), (521, 926)),
    ("uint8", 3, (375, 500), (170, 227)),
    ("uint8", 3, (600, 800), (1380, 1840)),
    ("uint8", 1, (1600, 2560), (531, 850)),
    ("uint8", 4, (1600, 2560), (531, 850)),
    ("uint16", 3, (1600, 2560), (531, 850)),
    ("float32", 1, (1600, 2560), (531, 850)),
]


def _with_new_tables(contender: Contender) -> Contender:
    """The peers work out their weights in each call, so ours are forgotten before each."""

    def afresh() -> float:
        for cached in (targets.plan_for, planner.plan, planner._resolve, axis.sample):
            cached.cache_clear()
        return contender()

    return afresh


def resamplers(
    inputs: Inputs, pixels: np.ndarray, shape: tuple[int, int], filter: str = "lanczos", alpha: bool = False
) -> dict[str, Contender | None]:
    """Ours, and each peer that antialiases and has this filter and type."""
    height, width, channels = pixels.shape
    ours = timed(lambda: resizecli.resize(pixels, shape, filter=filter, alpha=alpha, device="cpu", threads=1))
    contenders: dict[str, Contender | None] = {OURS: _with_new_tables(ours)}
    name = f"{pixels.dtype.kind.upper()}{8 * pixels.itemsize}" + f"x{channels}" * (channels > 1)
    if hasattr(fir.PixelType, name) and filter in (*FIR_FILTERS, "nearest"):
        kind, resizer = getattr(fir.PixelType, name), fir.Resizer()
        source, out = fir.ImageData(width, height, kind, pixels.tobytes()), fir.ImageData(*shape[::-1], kind)
        method = fir.ResizeAlg.nearest()
        if filter != "nearest":
            method = fir.ResizeAlg.convolution(getattr(fir.FilterType, FIR_FILTERS[filter]))
        options = fir.ResizeOptions(method, use_alpha=alpha)
        contenders["fast_image_resize"] = timed(lambda: resizer.resize(source, out, options))
    if filter in PILLOW_FILTERS and name in ("U8", "U8x3", "U8x4", "F32"):
        arguments = shape, PILLOW_FILTERS[filter], alpha
        contenders["Pillow-SIMD"] = elsewhere(peer_python("simd", "PIL"), "pillow", pixels, inputs.scratch, *arguments)
    return contenders


def planes(inputs: Inputs) -> Section:
    names = [OURS, "fast_image_resize", "Pillow-SIMD"]
    lines, ratios = heading("Samples", "From", "To", *names, "Speed / fastest peer"), []
    for dtype, channels, source, shape in PLANES:
        seconds = race(resamplers(inputs, inputs.pixels(*source, channels, dtype), shape), rounds=7)
        ratios.append(fastest_peer(seconds)[1])
        sizes = (f"{width}x{height}" for height, width in (source, shape))
        times = (duration(seconds.get(name)) for name in names)
        lines.append(row(f"{dtype} x {channels}", *sizes, *times, f"**{ratios[-1]:.1f}x**"))
    mean = statistics.geometric_mean(ratios)
    return Section([*lines, row("Geometric mean", *[""] * 5, f"**{mean:.1f}x**")], {"planes": mean})


def _peak_bytes(work: Callable[[], object]) -> int:
    tracemalloc.start()
    work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def _opencv_pyramid(pixels: np.ndarray, levels: int) -> list[np.ndarray]:
    bands = []
    for _ in range(levels - 1):
        low = cv2.pyrDown(pixels)
        bands.append(cv2.subtract(pixels, cv2.pyrUp(low, dstsize=pixels.shape[1::-1]), dtype=cv2.CV_16S))
        pixels = low
    return [*bands, pixels]


def _opencv_rebuild(levels: list[np.ndarray]) -> np.ndarray:
    pixels = levels[-1]
    for band in levels[-2::-1]:
        pixels = cv2.add(band, cv2.pyrUp(pixels, dstsize=band.shape[1::-1]), dtype=cv2.CV_8U)
    return pixels


def volumes_and_pyramids(inputs: Inputs) -> Section:
    section = Section(heading("Row", OURS, "Peer", "Its time", "Speed / peer", "Peak memory / (input + output)"))

    def add(
        name: str, work: Callable[[], object], peer: str, contender: Contender | None, held: int, made: int
    ) -> None:
        seconds = race({OURS: timed(work), peer: contender}, rounds=7)
        section.ratios[name] = ratio = seconds.get(peer, float("nan")) / seconds[OURS]
        memory = (held + _peak_bytes(work)) / (held + made)
        cells = duration(seconds[OURS]), peer, duration(seconds.get(peer)), f"**{ratio:.1f}x**", f"{memory:.2f}"
        section.lines.append(row(name, *cells))

    volume, shape = np.random.default_rng(0).integers(0, 4096, (128, 512, 512), np.uint16), (61, 250, 262)
    torch = elsewhere(peer_python("torch", "torch"), "trilinear", volume, inputs.scratch, shape)
    options = {"device": "cpu", "threads": 1}
    sizes = volume.nbytes, 2 * int(np.prod(shape))
    add("volume", lambda: resizecli.resize(volume, shape, filter="linear", **options), "PyTorch", torch, *sizes)

    photo = inputs.pixels(3000, 4000)
    pyramid, levels = resizecli.laplacian_pyramid(photo, levels=6), _opencv_pyramid(photo, 6)
    stored = sum(level.nbytes for level in levels)
    build, rebuild = timed(lambda: _opencv_pyramid(photo, 6)), timed(lambda: _opencv_rebuild(levels))
    add(
        "pyramid",
        lambda: resizecli.laplacian_pyramid(photo, levels=6, **options),
        "OpenCV",
        build,
        photo.nbytes,
        stored,
    )
    add("rebuild", lambda: resizecli.reconstruct(pyramid, **options), "OpenCV", rebuild, stored, photo.nbytes)

    source, file = next(inputs.identical(1, 3000, 4000).iterdir()), inputs.scratch / "pyramid.tif"
    flags = "--device", "cpu", "-q", "-o"
    commands = {
        "`pyramid`, JPEG to TIFF, whole process": command(RESIZECLI, "pyramid", source, "--levels", 6, *flags, file),
        "`reconstruct`, TIFF to JPEG": command(RESIZECLI, "reconstruct", file, *flags, file.with_suffix(".jpg")),
    }
    section.lines += [row(label, duration(time), *"----") for label, time in race(commands, 3).items()]
    return section
