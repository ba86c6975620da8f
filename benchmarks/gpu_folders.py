"""Whole processes, from a folder of JPEG files to another: `benchmarks.gpu_host` runs this for each row and contender.

With the argument `photographs` it times nothing, and checks the results for real photographs, one of them damaged.
"""

import os
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from benchmarks.gpu_results import TINY, failures, save, saving
from benchmarks.timing import OURS, ROOT, SCRIPTS, command, python

FILES, DISTINCT, ROUNDS = (3, 2, 1) if os.environ.get(TINY) else (20_000, 400, 2)
SCRATCH = Path(tempfile.gettempdir())  # The sitting's own, so that rows share their inputs.


class Row(NamedTuple):
    name: str
    width: int
    height: int
    spread: int  # Sides are larger by up to this much.
    size: int


ROWS = {
    "thumbnails": Row("1080p JPEGs into 256", 1920, 1080, 0, 256),
    "web": Row("1080p JPEGs into 1024", 1920, 1080, 0, 1024),  # Large enough for the GPU's encoder.
    "dataset": Row("JPEGs near 500x375 into 224", 450, 325, 100, 224),
}


def scene(width: int, height: int, seed: int) -> Image.Image:
    """Detail at every scale, as in a photograph."""
    rng, size = np.random.default_rng(seed), (width, height)
    pixels = 128 + 5 * rng.standard_normal((height, width, 1), np.float32)
    for cell, strength in ((200, 0.6), (30, 0.2), (5, 0.08)):
        coarse = Image.fromarray(rng.integers(0, 256, (height // cell + 2, width // cell + 2, 3), np.uint8))
        pixels = pixels + strength * (np.asarray(coarse.resize(size, Image.Resampling.BILINEAR), np.float32) - 128)
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


def inputs(row: Row) -> Path:
    """Files beyond the distinct ones are hard links to them."""
    folder = SCRATCH / f"{row.width}x{row.height}"
    if folder.exists():
        return folder
    partial = Path(tempfile.mkdtemp())
    extras = np.random.default_rng(0).integers(0, row.spread, (DISTINCT, 2), endpoint=True).tolist()

    def write(i: int) -> None:
        scene(row.width + extras[i][0], row.height + extras[i][1], i).save(partial / f"{i:06}.jpg", quality=90)

    with ThreadPoolExecutor() as threads:
        list(threads.map(write, range(DISTINCT)))
    for i in range(DISTINCT, FILES):
        os.link(partial / f"{i % DISTINCT:06}.jpg", partial / f"{i:06}.jpg")
    return partial.rename(folder)


def resize(source: Path, size: int, target: Path, device: str) -> list[str]:
    return python("resizecli", "resize", source, "-s", size, "-o", target, "--device", device)


def decoders(words: list[str], status: int = 0) -> str:
    """Run a command, and return its count of the files that each decoder took."""
    done = subprocess.run([*words, "-v"], capture_output=True, text=True)
    if done.returncode != status:
        raise RuntimeError(f"exit status {done.returncode}: {done.stderr[-2000:]}")
    found = re.search(r"^resizecli: JPEG decoded by (.*)", done.stderr, re.MULTILINE)
    return found[1] if found else "not reported"


def measure(row: Row, who: str) -> None:
    source, target = inputs(row), SCRATCH / "out"
    kilobytes = sum(path.stat().st_size for path in source.iterdir()) / FILES / 1000
    place = {"table": "folders", "row": f"{FILES:,} {row.name}, {kilobytes:.0f} KB each"}

    def time_once(who: str, *words: object) -> None:
        with saving(**place, who=who) as figures:
            seconds = command(*words, into=target)()
            assert len(list(target.glob("*.jpg"))) == FILES, "results are missing"
            figures["seconds"] = seconds

    if who != OURS:
        time_once(who, sys.executable, SCRIPTS / "torchvision_pool.py", source, target, row.size)
        return

    from resizecli.backends import cpu
    from resizecli.machine import cpu_count

    save(table="machine", cpus=cpu_count(), cpu=cpu.describe())
    gpu_run, cpu_run = (resize(source, row.size, target, device) for device in ("cuda", "cpu"))
    # These two runs also warm the kernel caches. The first takes every file, since the number decides how they are run.
    with saving(**place, who=OURS) as figures:
        figures["decoders"] = decoders([*gpu_run, "--overwrite"])
    command(*cpu_run, "-q", "--include", "0000*", into=target)()
    for _ in range(ROUNDS):
        time_once(OURS, *gpu_run, "-q")
        time_once("cpu", *cpu_run, "-q")


def check_photographs() -> None:
    source = Path(tempfile.mkdtemp())
    photos = sorted((ROOT / "sample_data/photos").glob("*.jpg"))
    for photo in photos:
        (source / photo.name).write_bytes(photo.read_bytes())
    data = photos[0].read_bytes()
    (source / "damaged.jpg").write_bytes(data[: len(data) // 2] + data[-2:])
    for size in (256, 640):  # Only the larger is encoded on the GPU.
        gpu, cpu = Path(tempfile.mkdtemp()), Path(tempfile.mkdtemp())
        said = decoders(resize(source, size, gpu, "cuda"), status=1)
        decoders([*resize(source, size, cpu, "cpu"), "--full-decode"], status=1)
        assert sorted(path.name for path in gpu.glob("*.jpg")) == [photo.name for photo in photos]
        pairs = ([np.asarray(Image.open(folder / photo.name), float) for folder in (gpu, cpu)] for photo in photos)
        difference = max(np.abs(a - b).mean() for a, b in pairs)
        save(check=f"photographs into {size}", decoders=said, mean_difference_from_cpu=difference)
        print(f"JPEG decoded by {said}; mean difference from the CPU {difference:.2f}")
        assert difference < 3, "more than two encoders differ by"


if __name__ == "__main__":
    if sys.argv[1] == "photographs":
        check_photographs()
    else:
        measure(ROWS[sys.argv[1]], sys.argv[2])
    sys.exit(f"failed: {failures[0]!r}" if failures else 0)
