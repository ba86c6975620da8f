"""The Python API on arrays that are already on the GPU."""

import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import resizecli
from benchmarks import gpu_peers as peers
from benchmarks.timing import OURS, race
from resizecli.backends import open_backend

FRAME, CALLS = (1080, 1920), 8
# CV-CUDA's bench/config/operators/hqresize.json (commit 5ac8708b): microseconds on an H100 PCIe locked at 1095 MHz.
# Each row is scaled to an H100 SXM by what binds it: memory (3.35 to 2.04 TB/s), or the rate of instructions.
MEMORY, INSTRUCTIONS = 3.35 / 2.04, 132 * 1980 / (114 * 1095)
PUBLISHED = [
    ("64 RGB float32, halved, linear, no antialiasing", 64, 3, "float32", (540, 960), "linear", False, 1095, MEMORY),
    ("64 RGB uint8, halved, linear, no antialiasing", 64, 3, "uint8", (540, 960), "linear", False, 390, INSTRUCTIONS),
    ("64 gray uint8, halved, cubic", 64, 1, "uint8", (540, 960), "cubic", True, 1045, INSTRUCTIONS),
    ("64 gray float32, halved, cubic", 64, 1, "float32", (540, 960), "cubic", True, 1219, INSTRUCTIONS),
    ("40 RGB uint8 to 864x480, cubic, no antialiasing", 40, 3, "uint8", (480, 864), "cubic", False, 652, INSTRUCTIONS),
    ("16 RGB uint8, doubled, cubic", 16, 3, "uint8", (2160, 3840), "cubic", True, 2183, INSTRUCTIONS),
]

Work = Callable[[], Any]


class Row(NamedTuple):
    name: str
    inputs: list[Any]
    ours: Work
    peers: dict[str, Work | None]


def noise(shape: tuple[int, ...], dtype: str) -> Any:
    import cupy

    return (cupy.random.random(shape, "float32") * (65535 if dtype == "uint16" else 255)).astype(dtype)


def rows() -> Iterator[Row]:
    frames = noise((64, *FRAME, 3), "uint8")
    ragged = [
        noise((*size, 3), "uint8")
        for size in np.add(FRAME, np.random.default_rng(0).integers(-200, 200, (64, 2))).tolist()
    ]
    for label, shape, filter in (
        ("224x224", (224, 224), "lanczos"),
        ("960x540", (540, 960), "lanczos"),
        ("3840x2160", (2160, 3840), "cubic"),
    ):
        ours = partial(resizecli.resize, shape=shape, filter=filter)
        others = {
            "PyTorch": peers.torch_resize([frames], shape),
            "JAX": peers.jax_resize(frames, (64, *shape, 3), filter),
        }
        yield Row(f"64 RGB 1080p frames to {label}, {filter}", [frames], partial(ours, list(frames)), others)
        others = {"PyTorch": peers.torch_resize([frame[None] for frame in ragged], shape)}
        yield Row(f"64 ragged frames to {label}, {filter}", ragged, partial(ours, ragged), others)

    volume, half = noise((512,) * 3, "uint16"), (256,) * 3
    others = {"JAX": peers.jax_resize(volume, half, "lanczos")}
    yield Row("512³ uint16 to 256³, lanczos", [volume], partial(resizecli.resize, volume, half), others)
    others = {"PyTorch": peers.torch_volume(volume, half), "cupyx": peers.cupyx_zoom(volume, 0.5)}
    linear = partial(resizecli.resize, volume, half, filter="linear", antialias=False)
    yield Row("512³ uint16 to 256³, linear, no antialiasing", [volume], linear, others)

    photo = noise((3000, 4000, 3), "uint8")
    others = {
        "PyTorch": peers.torch_pyramid(photo, 6),
        "JAX": peers.jax_pyramid(photo, 6),
        "cupyx": peers.cupyx_pyramid(photo, 6),
    }

    def pyramid() -> list[Any]:
        made = resizecli.laplacian_pyramid(photo, 6)
        return [*made.bands, made.low]

    yield Row("Laplacian pyramid of 12 MP RGB, 6 levels", [photo], pyramid, others)


def steady_loop(work: Work) -> float:
    """Seconds a call, by the host's clock, so whichever of host and device is slower sets the pace."""
    import cupy

    cupy.cuda.Device().synchronize()
    start = time.perf_counter()
    for _ in range(CALLS):
        result = work()
    peers.wait(result)
    cupy.cuda.Device().synchronize()
    return (time.perf_counter() - start) / CALLS


def on_device(work: Work, ballast: Work) -> float:
    """Seconds a call, by device events. The calls queue up behind the ballast, so the host's time does not count."""
    import cupy

    start, end, times = cupy.cuda.Event(), cupy.cuda.Event(), []
    for _ in range(5):
        for _ in range(30):
            ballast()
        start.record()
        for _ in range(CALLS):
            work()
        end.record()
        end.synchronize()
        times.append(cupy.cuda.get_elapsed_time(start, end) / 1000 / CALLS)
    return min(times)


def measure() -> dict:
    card = open_backend("cuda").describe().partition(",")[0]
    import cupy

    source, target = noise((1 << 30,), "uint8"), cupy.empty(1 << 30, "uint8")
    copy = partial(cupy.copyto, target, source)
    figures: dict = {"card": card, "copy": 2 * source.nbytes / on_device(copy, copy), "rows": {}, "published": {}}
    for row in rows():
        result = row.ours()
        moved = sum(array.nbytes for array in [*row.inputs, *(result if isinstance(result, list) else [result])])
        works = {OURS: row.ours, **row.peers}
        seconds = race({name: work and partial(steady_loop, work) for name, work in works.items()}, rounds=3)
        figures["rows"][row.name] = {"seconds": seconds, "kernels": on_device(row.ours, copy), "bytes": moved}
    for name, count, channels, dtype, shape, filter, antialias, microseconds, scale in PUBLISHED:
        frames = list(noise((count, *FRAME, channels), dtype))
        ours = partial(resizecli.resize, frames, shape, filter=filter, antialias=antialias, like="hqresize")
        published = microseconds / 1e6
        figures["published"][name] = {
            "kernels": on_device(ours, copy),
            "published": published,
            "scaled": published / scale,
        }
    return figures
