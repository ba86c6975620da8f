"""Pillow, for the codecs that only it has. Importing this module costs start-up, so do it where it is needed."""

import io
import warnings
from typing import Any

import numpy as np
from PIL import Image

Image.MAX_IMAGE_PIXELS = None  # --max-pixels is checked from the header instead.
warnings.filterwarnings("ignore", module=r"PIL\.")

_MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}


def to_image(pixels: np.ndarray, mode: str | None = None) -> Image.Image:
    height, width, samples = pixels.shape
    mode = mode or _MODES[samples]
    return Image.frombuffer(mode, (width, height), np.ascontiguousarray(pixels).data, "raw", mode, 0, 1)  # type: ignore[arg-type]


def encode(image: Image.Image, format: str, **settings: Any) -> bytes:
    stream = io.BytesIO()
    image.save(stream, format, **settings)
    return stream.getvalue()
