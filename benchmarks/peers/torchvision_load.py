"""Times torchvision from JPEG files to a normalised batch. Each line of input gives the files and the threads."""

import json
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import torch
from torchvision import io
from torchvision.transforms import v2

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
steps = v2.Compose([v2.Resize((224, 224)), v2.ToDtype(torch.float32, scale=True), v2.Normalize(MEAN, STD)])


def load(path: str) -> torch.Tensor:
    return steps(io.decode_image(path, io.ImageReadMode.RGB))


for line in sys.stdin:
    paths, threads, pooled = json.loads(line)
    torch.set_num_threads(1 if pooled else threads)
    with ThreadPoolExecutor(threads) as pool:
        start = time.perf_counter()
        torch.stack(list((pool.map if pooled else map)(load, paths)))
        print(time.perf_counter() - start, flush=True)
