"""One PNG image's pixels, to and from its compressed rows. libdeflate does the compression both ways."""

import ctypes
import struct
import zlib
from collections.abc import Sequence
from typing import Any

import imagecodecs
import numpy as np

from resizecli.backends.cpu.png_filters import unfilter

SIGNATURE = b"\x89PNG\r\n\x1a\n"
GRAY, RGB, PALETTE, GRAY_ALPHA, RGB_ALPHA = 0, 2, 3, 4, 6
SAMPLES = {GRAY: 1, RGB: 3, PALETTE: 1, GRAY_ALPHA: 2, RGB_ALPHA: 4}

Buffer = Any  # Anything with the buffer protocol, which has no name before Python 3.12.

_NONE, _PAETH = 0, 4
_ADAM7 = ((0, 8, 0, 8), (0, 8, 4, 8), (4, 8, 0, 4), (0, 4, 2, 4), (2, 4, 0, 2), (0, 2, 1, 2), (1, 2, 0, 1))
_BAND_BYTES = 1 << 16  # Filtering this much at a time keeps the temporaries in cache.
_MAX_INFLATED = 1 << 27  # Larger pictures go straight through libpng, which needs no copies.
_LEVELS = {"none": 0, "fast": 1, "best": 10} | {str(level): level for level in range(10)}


def chunk(name: bytes, *parts: Buffer) -> list[Buffer]:
    crc = zlib.crc32(name)
    for part in parts:
        crc = imagecodecs.deflate_crc32(part, crc) if len(part) else crc
    return [struct.pack(">I4s", sum(map(len, parts)), name), *parts, crc.to_bytes(4)]


def image_header(width: int, height: int, depth: int, kind: int, interlaced: int) -> list[Buffer]:
    return [SIGNATURE, *chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, depth, kind, 0, 0, interlaced))]


def decode(
    parts: Sequence[Buffer], width: int, height: int, depth: int, kind: int, interlaced: int, colors: Sequence[Buffer]
) -> np.ndarray:
    """Pixels of 8 or 16 bits. `colors` is the PLTE and tRNS chunks, and expands them.

    The usual kinds are decoded here, at twice libpng's speed. libpng takes the rest.
    """
    passes = [  # The rows in each, and the bytes in a row.
        (len(range(top, height, down)), 1 + (len(range(left, width, across)) * SAMPLES[kind] * depth + 7) // 8)
        for top, down, left, across in (_ADAM7 if interlaced else [(0, 1, 0, 1)])
        if left < width
    ]
    if (size := sum(count * length for count, length in passes)) <= _MAX_INFLATED:
        rows = _inflate(b"".join(parts), size)
        if depth >= 8 and not (interlaced or colors):
            lines = np.frombuffer(rows, np.uint8).reshape(height, -1)
            samples = unfilter(lines, SAMPLES[kind] * depth // 8) if lines[:, 0].any() else lines[:, 1:].copy()
            return samples.view(f">u{depth // 8}").astype(f"u{depth // 8}", copy=False).reshape(height, width, -1)
        parts = [imagecodecs.deflate_encode(rows, 0)]  # libpng inflates three times slower, so it gets bare rows.
        del rows
    pieces = [*image_header(width, height, depth, kind, interlaced), *colors]
    data = b"".join([*pieces, *(piece for part in parts for piece in chunk(b"IDAT", part)), *chunk(b"IEND")])
    del parts
    try:
        return imagecodecs.png_decode(data).reshape(height, width, -1)
    except Exception:
        # Each failure inside imagecodecs' libpng drops a reference to None, and enough of those crash Python 3.11.
        # From 3.12 on None is immortal (https://peps.python.org/pep-0683/), so this can go with support for 3.11.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(None))
        raise


def _inflate(stream: bytes, size: int) -> Buffer:
    """The rows, each with its filter's number first."""
    try:
        rows = imagecodecs.deflate_decode(stream, out=size)
    except imagecodecs.DeflateError:  # zlib can stop short of surplus rows, and explains anything worse.
        rows = zlib.decompressobj().decompress(stream, size)
    if len(rows) < size:
        raise EOFError("its rows end too soon")
    return rows


def encode(pixels: np.ndarray, depth: int, compression: str | None, interlaced: bool) -> Buffer:
    """The compressed rows. Below 8 bits, `pixels` holds values of that depth."""
    step = max(pixels.shape[-1] * depth // 8, 1)
    images = [pixels[top::down, left::across] for top, down, left, across in _ADAM7] if interlaced else [pixels]
    passes = [_rows(image, depth) for image in images if image.size]
    method, level = (_NONE, 0) if _LEVELS.get(compression or "") == 0 else _choose(passes[-1], step)
    filtered = [_filter(rows, step, method).ravel() for rows in passes]
    stream = b"".join(filtered) if interlaced else filtered[0]
    return imagecodecs.deflate_encode(stream, _LEVELS.get(compression or "", level))


def _rows(pixels: np.ndarray, depth: int) -> np.ndarray:
    if depth < 8:
        return np.packbits(np.unpackbits(pixels, axis=-1)[..., 8 - depth :].reshape(len(pixels), -1), axis=-1)
    return np.ascontiguousarray(pixels, f">u{depth // 8}").reshape(len(pixels), -1).view(np.uint8)


def _choose(rows: np.ndarray, step: int) -> tuple[int, int]:
    """The filter and level, by a trial on a few bands of rows.

    Photographs need prediction and gain little from a longer search. Screenshots and line art repeat themselves
    exactly, which prediction spoils, and there a long search is both quick and worth while.
    """
    band = max(4, 4096 // rows.shape[1])
    starts = np.linspace(0, len(rows), 7)[1:-1].astype(int)
    trial = rows if len(rows) <= 10 * band else np.concatenate([rows[start : start + band] for start in starts])
    plain, predicted = (len(imagecodecs.deflate_encode(_filter(trial, step, f).ravel(), 1)) for f in (_NONE, _PAETH))
    if plain <= predicted:
        return _NONE, 6
    return _PAETH, 6 if predicted < trial.size / 8 or rows.size < _BAND_BYTES else 1


def _filter(rows: np.ndarray, step: int, method: int) -> Buffer:
    height, length = rows.shape
    out = np.empty((height, 1 + length), np.uint8)
    out[:, 0] = method
    if method == _NONE:
        out[:, 1:] = rows
        return out
    out[0, 1 + step :] = rows[0, step:] - rows[0, :-step]
    out[0, 1 : 1 + step] = rows[0, :step]
    out[1:, 1 : 1 + step] = rows[1:, :step] - rows[:-1, :step]
    band = max(_BAND_BYTES // length, 1)
    for top in range(1, height, band):
        block = rows[top - 1 : top + band]
        left, above, corner = block[1:, :-step], block[:-1, step:], block[:-1, :-step]
        # Paeth's predictor without leaving 8 bits: the neighbour further from the corner, if twice as far; else it.
        low, high = np.minimum(left, above), np.maximum(left, above)
        middle = np.minimum(np.maximum(corner, low), high)
        down, up = middle - low, high - middle
        middle += up * (down <= up >> 1).view(np.uint8)
        middle -= down * (up <= down >> 1).view(np.uint8)
        np.subtract(block[1:, step:], middle, out=out[top : top + band, 1 + step :])
    return out
