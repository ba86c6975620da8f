"""Times Pillow on pictures of the sizes and regions that standard input gives, each resized once."""

import json
import sys
import time

import numpy as np
from PIL import Image

shapes, regions, (height, width) = json.load(sys.stdin)
rng = np.random.default_rng(0)
images = [Image.fromarray(rng.integers(0, 256, (*shape, 3), np.uint8)).copy() for shape in shapes]
boxes = [region and (*region[0][::-1], *region[1][::-1]) for region in regions]
images[0].resize((width, height), Image.BILINEAR)
start = time.perf_counter()
for image, box in zip(images, boxes, strict=True):
    image.resize((width, height), Image.BILINEAR, box)
print(time.perf_counter() - start)
