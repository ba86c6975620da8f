"""Whole processes, from a folder of JPEG files to another. As a script, it is the torchvision peer."""

import os
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.timing import OURS, command, race

FILES, DISTINCT, BATCH, PEER_PROCESSES = 20_000, 400, 64, 6
# Name: the least width and height, how much larger a file may be, and the size asked for.
ROWS = {
    "20,000 1080p JPEGs into 256": (1920, 1080, 1, 256),
    "20,000 JPEGs near 500x375 into 224": (450, 325, 100, 224),
}


def scene(width: int, height: int, seed: int) -> Image.Image:
    """Detail at every scale, as in a photograph."""
    rng, size = np.random.default_rng(seed), (width, height)
    pixels = 128 + 5 * rng.standard_normal((height, width, 1), np.float32)
    for cell, strength in ((200, 0.6), (30, 0.2), (5, 0.08)):
        coarse = Image.fromarray(rng.integers(0, 256, (height // cell + 2, width // cell + 2, 3), np.uint8))
        pixels = pixels + strength * (np.asarray(coarse.resize(size, Image.Resampling.BILINEAR), np.float32) - 128)
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


def fill(folder: Path, count: int, width: int, height: int, spread: int) -> None:
    """Files beyond the distinct ones are hard links to them."""
    folder.mkdir()
    distinct = min(count, DISTINCT)
    extras = np.random.default_rng(0).integers(0, spread, (distinct, 2)).tolist()

    def write(i: int) -> None:
        scene(width + extras[i][0], height + extras[i][1], i).save(folder / f"{i:06}.jpg", quality=90)

    with ThreadPoolExecutor() as threads:
        list(threads.map(write, range(distinct)))
    for i in range(distinct, count):
        os.link(folder / f"{i % distinct:06}.jpg", folder / f"{i:06}.jpg")


def measure() -> dict:
    from resizecli.backends import cpu, open_backend
    from resizecli.machine import cpu_count

    card = open_backend("cuda").describe().partition(",")[0]
    figures: dict = {"card": card, "cpus": cpu_count(), "cpu": cpu.describe(), "rows": {}}
    for name, (*shape, size) in ROWS.items():
        with tempfile.TemporaryDirectory() as scratch:
            source, target = Path(scratch, "in"), Path(scratch, "out")
            fill(source, FILES, *shape)
            ours = partial(
                command,
                sys.executable,
                "-m",
                "resizecli",
                "resize",
                source,
                "-s",
                size,
                "-o",
                target,
                "-q",
                into=target,
            )
            for device in ("cuda", "cpu"):  # Warm the kernel caches.
                ours("--device", device, "--include", "00000*")()
            peer = command(sys.executable, "-m", __name__, source, target, size, into=target)
            seconds = race({OURS: ours("--device", "cuda"), "cpu": ours("--device", "cpu")}, rounds=2)
            seconds |= race({"torchvision": peer if find_spec("torchvision") else None}, rounds=1)
            kilobytes = sum(path.stat().st_size for path in source.iterdir()) / FILES / 1000
        figures["rows"][f"{name}, {kilobytes:.0f} KB each"] = seconds
    return figures


def torchvision_batch(target: Path, size: int, paths: list[Path]) -> None:
    import torch
    from torchvision import io

    results = []
    for image in io.decode_jpeg([io.read_file(path) for path in paths], device="cuda"):
        shape = [round(side * size / max(image.shape[1:])) for side in image.shape[1:]]
        small = torch.nn.functional.interpolate(image[None].float(), shape, mode="bicubic", antialias=True)
        results.append(small[0].round_().clamp_(0, 255).to(torch.uint8))
    for path, encoded in zip(paths, io.encode_jpeg(results, quality=85), strict=True):
        (target / path.name).write_bytes(encoded.cpu().numpy().tobytes())


if __name__ == "__main__":
    import torchvision  # noqa: F401  Loaded once, before the workers are forked.

    files = sorted(Path(sys.argv[1]).iterdir())
    with ProcessPoolExecutor(PEER_PROCESSES) as workers:
        work = partial(torchvision_batch, Path(sys.argv[2]), int(sys.argv[3]))
        list(workers.map(work, (files[start : start + BATCH] for start in range(0, len(files), BATCH))))
