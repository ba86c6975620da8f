"""JPEG files through torchvision's CUDA codecs: python torchvision_pool.py SOURCE TARGET SIZE"""

import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import torch
from torchvision import io

BATCH, PROCESSES = 64, 6
SOURCE, TARGET, SIZE = Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3])


def resize(paths: list[Path]) -> None:
    results = []
    for image in io.decode_jpeg([io.read_file(path) for path in paths], device="cuda"):
        shape = [round(side * SIZE / max(image.shape[1:])) for side in image.shape[1:]]
        small = torch.nn.functional.interpolate(image[None].float(), shape, mode="bicubic", antialias=True)
        results.append(small[0].round_().clamp_(0, 255).to(torch.uint8))
    for path, encoded in zip(paths, io.encode_jpeg(results, quality=85), strict=True):
        (TARGET / path.name).write_bytes(encoded.cpu().numpy().tobytes())


if __name__ == "__main__":
    files = sorted(SOURCE.iterdir())
    with ProcessPoolExecutor(PROCESSES) as workers:
        list(workers.map(resize, (files[start : start + BATCH] for start in range(0, len(files), BATCH))))
