"""Times Pillow on pictures of the sizes and regions that standard input gives, each resized once."""

import json
import sys
import time

import numpy as np
from PIL import Image

shapes, regions, (height, width), as_list = json.load(sys.stdin)
rng = np.random.default_rng(0)
images = [Image.fromarray(rng.integers(0, 256, (*shape, 3), np.uint8)).copy() for shape in shapes]
boxes = [region and (*region[0][::-1], *region[1][::-1]) for region in regions]
images[0].resize((width, height), Image.BILINEAR)
results = []
start = time.perf_counter()
for image, box in zip(images, boxes, strict=True):
    results.append(image.resize((width, height), Image.BILINEAR, box))
    if not as_list:
        results.clear()
print(time.perf_counter() - start)
