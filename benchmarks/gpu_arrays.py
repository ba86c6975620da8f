"""Arrays that are already on the GPU: `benchmarks.gpu_host` runs this once for each contender, by name."""

import itertools
import math
import os
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import resizecli
from benchmarks import gpu_peers as peers
from benchmarks.gpu_results import TINY, failures, save, saving
from benchmarks.timing import OURS

SHRINK = 20 if os.environ.get(TINY) else 1  # Of every side and count, for a rehearsal.
FRAME, SPREAD = (1080, 1920), 200
CALLS, ROUNDS = (8, 4) if SHRINK == 1 else (1, 1)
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
Size = tuple[int, ...]


class Row(NamedTuple):
    name: str
    input_bytes: int
    contenders: dict[str, Callable[[], Work]]  # Each prepares a call, which is then timed.
    repeats: bool = True  # One prepared call serves every time.


def scaled(*lengths: int) -> Size:
    return tuple(max(1, length // SHRINK) for length in lengths)


def noise(shape: Size, dtype: str) -> Any:
    """Made on the host, since CuPy's generators need cuRAND."""
    import cupy

    whole = np.dtype("uint16" if dtype == "uint16" else "uint8")
    samples = np.frombuffer(np.random.default_rng(0).bytes(math.prod(shape) * whole.itemsize), whole)
    return cupy.asarray(samples.reshape(shape).astype(dtype, copy=False))


def unseen_sizes(count: int, frame: Size, spread: int, shape: Size) -> Iterator[tuple[list[list[int]], Size]]:
    """Batches of sizes near `frame`, with an output near `shape`. No axis meets the same pair of lengths twice."""
    rng = np.random.default_rng(0)
    for nudge in itertools.count():
        sizes = np.stack([side - spread + rng.permutation(2 * spread) for side in frame], 1).tolist()
        for start in range(0, len(sizes) - count + 1, count):
            yield sizes[start : start + count], tuple(side + nudge for side in shape)


def ours(arrays: Any, shape: Size, **options: Any) -> Work:
    return partial(resizecli.resize, arrays, shape, **options)


def frame_rows(frames: Any, larger: Any, shape: Size, filter: str) -> Iterator[Row]:
    """Ragged frames are views of the start of each of `larger`."""
    label, shape = f"{shape[1]}x{shape[0]}, {filter}", scaled(*shape)
    uniform = {
        OURS: lambda: ours(list(frames), shape, filter=filter),
        "PyTorch": lambda: peers.torch_resize([frames], shape),
        "JAX": lambda: peers.jax_resize(frames, (len(frames), *shape, 3), filter),
    }
    yield Row(f"64 RGB 1080p frames to {label}", frames.nbytes, uniform)

    batches = unseen_sizes(len(frames), scaled(*FRAME), SPREAD // SHRINK, shape)

    def next_batch(*leading: int) -> tuple[list[Any], Size]:
        sizes, shape = next(batches)
        return [larger[i, : h * w * 3].reshape(*leading, h, w, 3) for i, (h, w) in enumerate(sizes)], shape

    ragged = {OURS: lambda: ours(*next_batch(), filter=filter), "PyTorch": lambda: peers.torch_resize(*next_batch(1))}
    yield Row(f"64 frames of unseen sizes to {label}", frames.nbytes, ragged, repeats=False)


def rows() -> Iterator[Row]:
    frames = noise((*scaled(64, *FRAME), 3), "uint8")
    larger = noise((len(frames), 3 * math.prod(scaled(*(side + SPREAD for side in FRAME)))), "uint8")
    for shape, filter in (((224, 224), "lanczos"), ((540, 960), "lanczos"), ((2160, 3840), "cubic")):
        yield from frame_rows(frames, larger, shape, filter)

    volume, half = noise(scaled(512, 512, 512), "uint16"), scaled(256, 256, 256)
    lanczos = {OURS: lambda: ours(volume, half), "JAX": lambda: peers.jax_resize(volume, half, "lanczos")}
    yield Row("512³ uint16 to 256³, lanczos", volume.nbytes, lanczos)
    linear = {
        OURS: lambda: ours(volume, half, filter="linear", antialias=False),
        "PyTorch": lambda: peers.torch_volume(volume, half),
        "cupyx": lambda: peers.cupyx_zoom(volume, 0.5),
    }
    yield Row("512³ uint16 to 256³, linear, no antialiasing", volume.nbytes, linear)

    photo = noise((*scaled(3000, 4000), 3), "uint8")

    def pyramid() -> list[Any]:
        made = resizecli.laplacian_pyramid(photo, 6)
        return [*made.bands, made.low]

    pyramids = {
        OURS: lambda: pyramid,
        "PyTorch": lambda: peers.torch_pyramid(photo, 6),
        "JAX": lambda: peers.jax_pyramid(photo, 6),
        "cupyx": lambda: peers.cupyx_pyramid(photo, 6),
    }
    yield Row("Laplacian pyramid of 12 MP RGB, 6 levels", photo.nbytes, pyramids)


def steady_loop(calls: Iterator[Work]) -> float:
    """Seconds a call, by the host's clock, so whichever of host and device is slower sets the pace."""
    import cupy

    prepared = list(itertools.islice(calls, CALLS))
    cupy.cuda.Device().synchronize()
    start = time.perf_counter()
    for work in prepared:
        result = work()
    peers.wait(result)
    cupy.cuda.Device().synchronize()
    return (time.perf_counter() - start) / CALLS


def on_device(calls: Iterator[Work], ballast: Work) -> float:
    """Seconds a call, by device events. The calls queue up behind the ballast, so the host's time does not count."""
    import cupy

    stream, times = cupy.cuda.get_current_stream(), []
    for _ in range(ROUNDS):
        prepared = list(itertools.islice(calls, CALLS))
        for _ in range(100 // SHRINK):
            ballast()
        start = stream.record(cupy.cuda.Event())
        for work in prepared:
            work()
        end = stream.record(cupy.cuda.Event())
        end.synchronize()
        milliseconds = cupy.cuda.get_elapsed_time(start, end) if SHRINK == 1 else math.nan  # The emulator has no clock.
        times.append(milliseconds / 1000 / CALLS)
    return min(times)


def measure_copy() -> Work:
    """Save the card's name and the speed of a copy on it, and return that copy."""
    import cupy

    from resizecli.backends import open_backend

    card = open_backend("cuda").describe().partition(",")[0]
    source = noise(scaled(1024, 1024, 1024), "uint8")
    copy = partial(cupy.empty(source.shape, source.dtype).__setitem__, ..., source)
    save(table="machine", card=card, copy=2 * source.nbytes / on_device(itertools.repeat(copy), copy))
    return copy


def measure_published(copy: Work) -> None:
    for name, count, channels, dtype, shape, filter, antialias, microseconds, scale in PUBLISHED:
        with saving(table="published", row=name, who=OURS) as figures:
            frames = list(noise((*scaled(count, *FRAME), channels), dtype))
            work = ours(frames, scaled(*shape), filter=filter, antialias=antialias, like="hqresize")
            work()  # Compiles.
            figures["kernels"] = on_device(itertools.repeat(work), copy)
            figures |= {"published": microseconds / 1e6, "scaled": microseconds / 1e6 / scale}


def measure(who: str) -> None:
    copy = measure_copy() if who == OURS else None
    for row in rows():
        if prepare := row.contenders.get(who):
            with saving(table="arrays", row=row.name, who=who) as figures:
                calls = itertools.repeat(prepare()) if row.repeats else iter(prepare, None)
                result = next(calls)()  # Compiles.
                peers.wait(result)
                figures["seconds"] = min(steady_loop(calls) for _ in range(ROUNDS))
                if copy:
                    made = result if isinstance(result, list) else [result]
                    figures["bytes"] = row.input_bytes + sum(array.nbytes for array in made)
                    figures["kernels"] = on_device(calls, copy)
    if copy:
        measure_published(copy)


if __name__ == "__main__":
    measure(sys.argv[1])
    sys.exit(f"{len(failures)} rows failed: {failures[0]!r}" if failures else 0)
