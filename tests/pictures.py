"""Pictures made for the format tests, and short ways to write and read them."""

import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from resizecli.formats import files
from resizecli.formats.fit import profiles
from resizecli.formats.options import ReadOptions, WriteOptions
from resizecli.image.header import Animation, Header, Metadata, Picture
from resizecli.locations import Piped, locate

DISPLAY_P3 = profiles.from_cicp((12, 13, 0, 1), "rgb")


def location(source):
    return Piped(source) if isinstance(source, bytes) else locate(str(source))


def noise(*shape, dtype=np.uint8, seed=0):
    return np.random.default_rng(seed).integers(0, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def smooth(height=40, width=56, samples=3, dtype=np.uint8):
    """Gentle waves, which lossy codecs keep, and which no flip or swap of channels leaves the same."""
    y, x, channel = np.ogrid[:height, :width, :samples]
    waves = 0.5 + 0.2 * np.sin(x / 17 + channel * 1.3) + 0.2 * np.cos(y / 13 + channel * 2.1)
    return (waves * np.iinfo(dtype).max).astype(dtype)


def described(pixels, color=None, delays=None, plays=0, palette=None, bits=None, **metadata):
    samples = pixels.shape[-1]
    color = color or ("palette" if palette else "gray" if samples < 3 else "rgb")
    alpha = samples % 2 == 0 and color in ("gray", "rgb")
    timing = Animation(tuple(delays), plays) if delays else None
    axes = "TYXS"[-pixels.ndim :]
    return Picture(
        Header(pixels.shape, axes, pixels.dtype, color, alpha, 1, palette, bits, timing, None, Metadata(**metadata)),
        pixels,
    )


def encode(format, picture, warnings=None, **options):
    if format == "heic":
        pytest.importorskip("pillow_heif")
    stream = io.BytesIO()
    pictures = (
        picture if isinstance(picture, list) else [picture if isinstance(picture, Picture) else described(picture)]
    )
    said = files.write(stream, format, pictures, WriteOptions(**options))
    if warnings is not None:
        warnings += said
    return stream.getvalue()


def decode(source, notes=None, **options):
    with files.open_source(location(source), ReadOptions(**options)) as reader:
        picture = Picture(reader.headers[0], reader.read())
        if notes is not None:
            notes += reader.notes
    assert (picture.pixels.shape, picture.pixels.dtype) == (picture.header.shape, picture.header.dtype)
    return picture


def saved(image, format, **settings):
    """As Pillow writes it."""
    stream = io.BytesIO()
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(stream, format, **settings)
    return stream.getvalue()


def opened(data):
    return Image.open(io.BytesIO(data))


def png_chunk(name, data):
    return struct.pack(">I4s", len(data), name) + data + zlib.crc32(name + data).to_bytes(4)


def with_chunks(png, *chunks):
    return png[:33] + b"".join(png_chunk(*chunk) for chunk in chunks) + png[33:]


def visible(pixels):
    """Without the colour under clear pixels, on which decoders differ."""
    return pixels * (pixels[..., -1:] > 0) if pixels.shape[-1] % 2 == 0 else pixels


def error_between(a, b):
    """The mean difference."""
    return np.abs(np.asarray(a, float) - np.asarray(b, float)).mean()
