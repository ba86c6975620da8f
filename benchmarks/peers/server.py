"""Times a peer in its own environment. A request sets up new work, or is empty to repeat the last."""

import json
import sys
import time
from collections.abc import Callable

import numpy as np


def pillow(pixels: np.ndarray, shape: list[int], filter: str, alpha: bool) -> Callable[[], object]:
    from PIL import Image

    pixels = pixels[..., 0] if pixels.shape[-1] == 1 else pixels
    mode = "CMYK" if pixels.shape[-1] == 4 and not alpha else None  # Four independent channels.
    image = Image.fromarray(pixels, mode).copy()
    return lambda: image.resize(shape[::-1], getattr(Image, filter))


def trilinear(pixels: np.ndarray, shape: list[int]) -> Callable[[], object]:
    import torch

    torch.set_num_threads(1)
    volume = torch.from_numpy(pixels)[None, None]
    return lambda: torch.nn.functional.interpolate(volume.float(), shape, mode="trilinear").round_().to(volume.dtype)


for line in sys.stdin:
    if request := json.loads(line):
        name, path, *arguments = request
        work = {"pillow": pillow, "trilinear": trilinear}[name](np.load(path), *arguments)
    start = time.perf_counter()
    work()
    print(time.perf_counter() - start, flush=True)
