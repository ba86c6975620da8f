"""Each format's read and write, in memory, beside libvips and Pillow.

Everyone reads the same bytes, as the peer's encoder wrote them. Everyone writes at our default quality and with their
own defaults otherwise, but for TIFF, where the peers are asked for the compression that we use.
"""

import io
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyvips
from PIL import AvifImagePlugin, Image

from resizecli.formats import files, webp
from resizecli.formats.heif import avif
from resizecli.formats.jpeg import codec as jpeg
from resizecli.formats.options import ReadOptions, WriteOptions
from resizecli.image.header import Header, Picture
from resizecli.locations import Piped

Call = Callable[[], object]
Settings = dict[str, Any]

# Our format and options; libvips' suffix, if its wheel has the codec; Pillow's format and settings.
FORMATS: dict[str, tuple[str, Settings, str | None, str, Settings]] = {
    "JPEG": ("jpeg", {}, f".jpg[Q={jpeg.DEFAULT_QUALITY}]", "JPEG", {"quality": jpeg.DEFAULT_QUALITY}),
    "PNG": ("png", {}, ".png", "PNG", {}),
    "WebP": ("webp", {}, f".webp[Q={webp.DEFAULT_QUALITY}]", "WEBP", {"quality": webp.DEFAULT_QUALITY}),
    "lossless WebP": ("webp", {"lossless": True}, ".webp[lossless]", "WEBP", {"lossless": True}),
    "AVIF": ("avif", {}, f".avif[Q={avif.DEFAULT_QUALITY}]", "AVIF", {"quality": avif.DEFAULT_QUALITY}),
    "GIF": ("gif", {}, ".gif", "GIF", {}),
    "BMP": ("bmp", {}, None, "BMP", {}),
    "PPM": ("pnm", {}, None, "PPM", {}),
    "TIFF": ("tiff", {"compression": "none"}, ".tif", "TIFF", {}),
    "deflate TIFF": (
        "tiff", {"compression": "deflate"}, ".tif[compression=deflate]", "TIFF", {"compression": "tiff_adobe_deflate"},
    ),
}  # fmt: skip


def cases(folder: str | Path) -> Iterator[tuple[str, Call, dict[str, Call]]]:
    pyvips.cache_set_max(0)
    AvifImagePlugin.DEFAULT_MAX_THREADS = 1  # As everyone else.
    image = _photo(Path(folder))
    pixels = np.asarray(image)
    picture = Picture(Header(pixels.shape, "YXS", pixels.dtype, "rgb"), pixels)
    for label, (format, options, suffix, pillow_format, settings) in FORMATS.items():
        writers: dict[str, Call] = {"Pillow": partial(_pillow_write, image, pillow_format, settings)}
        data = _pillow_write(image, pillow_format, settings)
        readers: dict[str, Call] = {"Pillow": partial(_pillow_read, data)}
        if suffix:
            writers["libvips"] = partial(pyvips.Image.new_from_array(pixels).write_to_buffer, suffix)
            readers["libvips"] = partial(_vips_read, data)
        yield f"read {label}", partial(_read, data), readers
        yield f"write {label}", partial(_write, format, picture, WriteOptions(**options)), writers


def _photo(folder: Path) -> Image.Image:
    for path in sorted(folder.iterdir()):
        if path.suffix.lower() in (".jpg", ".jpeg"):
            with Image.open(path) as image:
                if 1e6 <= image.width * image.height <= 5e6:
                    return Image.fromarray(np.asarray(image.convert("RGB")))
    raise FileNotFoundError(f"{folder} holds no JPEG of 1 to 5 megapixels")


def _read(data: bytes) -> np.ndarray:
    with files.open_source(Piped(data), ReadOptions()) as reader:
        return reader.read()


def _write(format: str, picture: Picture, options: WriteOptions) -> bytes:
    stream = io.BytesIO()
    files.write(stream, format, [picture], options)
    return stream.getvalue()


def _pillow_read(data: bytes) -> Image.Image:
    image = Image.open(io.BytesIO(data))
    image.load()
    return image if image.mode == "RGB" else image.convert("RGB")


def _pillow_write(image: Image.Image, format: str, settings: Settings) -> bytes:
    stream = io.BytesIO()
    image.save(stream, format, **settings)
    return stream.getvalue()


def _vips_read(data: bytes) -> object:
    return pyvips.Image.new_from_buffer(data, "", access="sequential").write_to_memory()
