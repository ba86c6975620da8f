"""LZW strips and tiles, decoded by libtiff. imagecodecs' own decoder follows a damaged code into unset memory."""

import copy
import struct
from typing import Any

import imagecodecs
import numpy as np

from resizecli.formats.tiff.damage import damaged

_PIXELS_AT = 8 + 2 + 8 * 12 + 4  # After a header, and a directory of eight tags.


class Decoder:
    """Decodes the segments of a page, as tifffile's `page.decode` does."""

    def __init__(self, page: Any) -> None:
        self._page, self._plain = page, copy.copy(page)
        self._plain.compression = self._plain.fillorder = 1
        for cached in ("hash", "decode"):
            vars(self._plain).pop(cached, None)
        bits = page.bitspersample
        self._pixel_bits = sum(bits) if isinstance(bits, tuple) else bits * page.shaped[-1]

    def __call__(self, data: bytes, index: int, **_: Any) -> tuple:
        _, (_, *start, _), (*full, _) = self._plain.decode(None, index)
        inside = [min(n, length - at) for n, length, at in zip(full, self._page.shaped[1:4], start, strict=True)]
        # Some writers cut the tiles at the picture's edge short.
        for depth, rows, columns in (full, (*inside[:2], full[2]), inside):
            try:
                expanded = _expand(data, depth * rows * -(-columns * self._pixel_bits // 8), self._page.fillorder)
            except imagecodecs.TiffError as error:
                reason = error
            else:
                return self._plain.decode(expanded, index)
        raise damaged(f"its LZW data is faulty ({reason})")


def _expand(data: bytes, size: int, fill_order: int) -> np.ndarray:
    """libtiff reads only whole files, so the data becomes a picture of one row of bytes."""
    tags = {256: size, 257: 1, 258: 8, 259: 5, 262: 1, 266: fill_order, 273: _PIXELS_AT, 279: len(data)}
    entries = (struct.pack("<HHII", code, 4, 1, value) for code, value in tags.items())
    return imagecodecs.tiff_decode(b"".join([b"II*\0\x08\0\0\0\x08\0", *entries, bytes(4), data])).ravel()
