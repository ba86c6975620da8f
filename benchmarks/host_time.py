"""What sizes that were never seen before cost: `python -m benchmarks.host_time [gpu] [cpu]`.

`gpu` is the host's time for a call. It needs CuPy but no card: the arrays are CuPy's own, and allocations, copies and
launches do nothing. `cpu` races one thread against Pillow-SIMD, which builds its weights in every call too.
"""

import contextlib
import json
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Any
from unittest import mock

import numpy as np

import resizecli
from benchmarks.timing import SCRIPTS, Section, duration, heading, peer_python, row, timed
from resizecli.backends.cuda.backend import CudaBackend

BATCH, CALLS, ROUNDS = 64, 200, 9
SHAPE = 224, 224


@contextlib.contextmanager
def _instant_gpu() -> Iterator[Callable[..., Any]]:
    """Send CuPy arrays to a GPU that takes no time. It gives the function that makes such an array."""
    import cupy

    def nothing(*_: object, **__: object) -> None:
        pass

    def empty(shape: Any, dtype: Any, kind: type = cupy.ndarray) -> Any:
        return kind(shape, dtype, cupy.cuda.MemoryPointer(cupy.cuda.UnownedMemory(1 << 40, 1 << 40, None, 0), 0))

    allocation = type("Allocation", (cupy.ndarray,), {"set": nothing})
    stream = SimpleNamespace(ptr=0, record=lambda _: SimpleNamespace(done=True))
    cuda = SimpleNamespace(
        Device=contextlib.nullcontext,
        Event=nothing,
        get_current_stream=lambda: stream,
        alloc_pinned_memory=bytearray,
        memory=cupy.cuda.memory,
        runtime=SimpleNamespace(getDeviceProperties=lambda _: {"sharedMemPerMultiprocessor": 228 << 10}),
    )
    stand_in: Any = SimpleNamespace(
        cuda=cuda,
        ndarray=cupy.ndarray,
        empty=lambda shape, dtype: empty(shape, dtype, allocation),
        RawModule=lambda **_: SimpleNamespace(get_function=lambda _: nothing),
    )
    backend = CudaBackend(stand_in, 0)
    with mock.patch("resizecli.api.arrays.open_backend", lambda _: backend):
        yield empty


def _regions(rng: np.random.Generator, shapes: list[Any]) -> list[Any]:
    """About 200 pixels each way, with fractional edges."""
    extents = rng.uniform(180, 220, (len(shapes), 2))
    corners = rng.uniform(0, np.array(shapes) - extents)
    return np.stack([corners, corners + extents], axis=1).tolist()


def gpu_calls(empty: Callable[..., Any], work: str, calls: int = CALLS) -> Iterator[Callable[[], object]]:
    rng = np.random.default_rng(len(work))
    for call in range(calls):
        if not call or work != "known sizes":
            shapes = rng.integers((720, 1280), (1440, 2560), (BATCH, 2)).tolist()
            frames = [empty((*shape, 3), np.uint8) for shape in shapes]
        shape = rng.integers(160, 640, (BATCH, 2)).tolist() if work == "new sizes, in and out" else SHAPE
        roi = _regions(rng, shapes) if work == "new regions" else None
        yield lambda frames=frames, shape=shape, roi=roi: resizecli.resize(frames, shape, roi=roi)


def gpu() -> Section:
    lines = heading(f"{BATCH} RGB frames, Lanczos", "Host time for a call, median", "Mean")
    with _instant_gpu() as empty:
        for work in ("known sizes", "new sizes", "new sizes, in and out", "new regions"):
            seconds = [timed(call)() for call in gpu_calls(empty, work)][1:]
            lines.append(row(work, duration(statistics.median(seconds)), duration(statistics.mean(seconds))))
    return Section(lines)


def _ours(pictures: list[np.ndarray], regions: list[Any], as_list: bool) -> float:
    options: dict[str, Any] = {"filter": "linear", "device": "cpu", "threads": 1}
    resizecli.resize(pictures[0][1:], SHAPE, **options)  # The peer warms up too.
    start = time.perf_counter()
    if as_list:
        resizecli.resize(pictures, SHAPE, roi=regions if regions[0] else None, **options)
    else:
        for pixels, region in zip(pictures, regions, strict=True):
            resizecli.resize(pixels, SHAPE, roi=region, **options)
    return time.perf_counter() - start


def _pillow(shapes: list[Any], regions: list[Any], as_list: bool) -> float:
    if not (python := peer_python("simd", "PIL")):
        return float("nan")
    request = json.dumps([shapes, regions, SHAPE, as_list])
    return float(subprocess.check_output([python, SCRIPTS / "fresh.py"], input=request, text=True))


def cpu() -> Section:
    """Every round has new sizes, and the figures are medians over the rounds. For a list, both keep every result."""
    section, rng = Section(heading("Row", "resizecli", "Pillow-SIMD", "Speed / peer")), np.random.default_rng(0)
    for work in ("fresh sizes", "fresh regions"):
        for as_list in (False, True):
            rounds = []
            for _ in range(ROUNDS):
                shapes = rng.integers(250, 641, (BATCH, 2)).tolist()
                regions = _regions(rng, shapes) if work == "fresh regions" else [None] * BATCH
                peer = _pillow(shapes, regions, as_list)
                pictures = [rng.integers(0, 256, (*shape, 3), np.uint8) for shape in shapes]
                rounds.append((_ours(pictures, regions, as_list), peer))
            ours, peer = (statistics.median(seconds) / BATCH for seconds in zip(*rounds, strict=True))
            name = f"{work}, {f'as a list of {BATCH}' if as_list else 'a call each'}"
            section.ratios[name] = peer / ours
            section.lines.append(row(name, f"{ours * 1e6:.0f} us", f"{peer * 1e6:.0f} us", f"**{peer / ours:.1f}x**"))
    return section


if __name__ == "__main__":
    for part in sys.argv[1:] or ("gpu", "cpu"):
        print(*{"gpu": gpu, "cpu": cpu}[part]().lines, "", sep="\n")
