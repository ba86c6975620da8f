"""A volume ten times the memory budget: peak memory, and time against the in-memory run and dask.array with SciPy."""

import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import tifffile

from benchmarks.timing import RESIZECLI, Contender, command, duration, heading, race, row

# Halves a volume by antialiased linear interpolation, which is [1 3 3 1] / 8 along each axis.
DASK = """
import os, sys
import dask.array, numpy as np, scipy.ndimage

source, target, budget = sys.argv[1], sys.argv[2], int(sys.argv[3])

class Mapped:
    \"\"\"Mapped afresh for each block, so that pages do not stay resident.\"\"\"
    def __init__(self, path):
        array = np.load(path, mmap_mode="r")
        self.path, self.shape, self.dtype, self.ndim = path, array.shape, array.dtype, array.ndim
    def __getitem__(self, region):
        return np.array(np.load(self.path, mmap_mode="r")[region])
    def __setitem__(self, region, block):
        np.load(self.path, mmap_mode="r+")[region] = block

def halve(block):
    for axis in range(3):
        block = scipy.ndimage.correlate1d(block, [0.125, 0.375, 0.375, 0.125], axis, np.float32, origin=-1)
        block = block[(slice(None),) * axis + (slice(2, -2, 2),)]
    return (block + 0.5).astype(np.uint16)

volume = Mapped(source)
# A thread holds its block three times over, and once more as floats.
side = max(8, int((budget / len(os.sched_getaffinity(0)) / 12 / volume.shape[2]) ** 0.5) // 8 * 8)
blocks = dask.array.from_array(volume, (side, side, -1), meta=np.empty((0, 0, 0), volume.dtype))
chunks = tuple(tuple(length // 2 for length in lengths) for lengths in blocks.chunks)
result = dask.array.overlap.overlap(blocks, 2, "nearest").map_blocks(halve, chunks=chunks, dtype=np.uint16)
np.lib.format.open_memmap(target, "w+", result.dtype, result.shape)
dask.array.store(result, Mapped(target), lock=False)
"""

# Started from a small process: a child's peak includes what its parent held when it forked.
PEAK = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def peak_megabytes(*words: object) -> int:
    """Resident, with mapped pages."""
    done = subprocess.run([sys.executable, "-c", PEAK, *map(str, words)], check=True, stdout=subprocess.PIPE)
    return round(int(done.stdout) * 1024 / 1e6)


def make_volume(path: Path, shape: tuple[int, ...]) -> None:
    if path.exists():
        return
    partial = path.with_stem("partial")
    array = (
        np.lib.format.open_memmap(partial, "w+", np.uint16, shape)
        if path.suffix == ".npy"
        else tifffile.memmap(partial, shape=shape, dtype=np.uint16)
    )
    samples, noise = array.reshape(-1), np.random.default_rng(0).integers(0, 4096, 1_000_003, np.uint16)
    for start in range(0, samples.size, noise.size):
        samples[start : start + noise.size] = noise[: samples.size - start]
    array.flush()
    partial.rename(path)


def measure(scratch: Path, side: int = 1024, rounds: int = 3) -> list[str]:
    """Whole processes. The volume is `side` square and 5/8 as deep."""
    volume = (side * 5 // 8, side, side)
    plane = (side * side * 5 // 256, side * 32)
    budget, out = 2 * int(np.prod(volume)) // 10, scratch / "streamed"
    lines = heading(
        f"uint16, halved within {budget / 1e6:.0f} MB",
        "Peak",
        "Streamed",
        "In memory",
        "Ratio",
        "Dask + SciPy",
        "Speed",
    )
    for shape, suffix, kind in (
        (volume, "npy", "linear"),
        (volume, "npy", "lanczos"),
        (volume, "tif", "lanczos"),
        (plane, "tif", "lanczos"),
    ):
        size = "x".join(map(str, shape[::-1]))
        source = scratch / f"streaming-{size}.{suffix}"
        make_volume(source, shape)
        halves = "x".join(["50%"] * len(shape))
        ours = (RESIZECLI, "resize", source, "-s", halves, "--filter", kind, "--device", "cpu", "-q")
        ours += ("-o", out / f"ours.{suffix}", "--memory")
        contenders: dict[str, Contender | None] = {
            "streamed": command(*ours, budget, into=out),
            "whole": command(*ours, 30 * budget, into=out),
        }
        theirs = (sys.executable, "-c", DASK, source, out / "dask.npy", budget)
        if kind == "linear" and find_spec("dask"):
            contenders["dask"] = command(*theirs, into=out)
        seconds = race(contenders, rounds)
        peak, peer = peak_megabytes(*ours, budget), ["-", "-"]
        if "dask" in seconds:
            peer = [
                f"{duration(seconds['dask'])}, {peak_megabytes(*theirs)} MB",
                f"{seconds['dask'] / seconds['streamed']:.1f}x",
            ]
            mine, other = (np.load(out / name, mmap_mode="r")[::7] for name in ("ours.npy", "dask.npy"))
            assert np.abs(mine.astype(np.int32) - other).max() <= 1, "both must do the same work"
        streamed, whole = seconds["streamed"], seconds["whole"]
        label = f"{size} .{suffix}, {kind}"
        lines.append(row(label, f"{peak} MB", duration(streamed), duration(whole), f"{streamed / whole:.2f}", *peer))
    return lines
