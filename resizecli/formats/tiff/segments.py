"""Compressed strips and tiles, the same bytes however the pixels were computed."""

from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import imagecodecs
import numpy as np
from tifffile import COMPRESSION, TIFF

from resizecli.errors import FormatError
from resizecli.formats import pieces
from resizecli.formats.options import WriteOptions
from resizecli.formats.records import TiffRecord
from resizecli.formats.tiff import slides
from resizecli.image.header import Header, Picture
from resizecli.image.lazy import tiles, whole

_CODECS = {
    "none": (COMPRESSION.NONE, None),
    "fast": (COMPRESSION.ADOBE_DEFLATE, 1),
    "deflate": (COMPRESSION.ADOBE_DEFLATE, 3),
    "best": (COMPRESSION.ADOBE_DEFLATE, 9),
    "lzw": (COMPRESSION.LZW, None),
    "zstd": (COMPRESSION.ZSTD, 3),
    "packbits": (COMPRESSION.PACKBITS, None),
    "jpeg": (COMPRESSION.JPEG, None),
}
_AS_SOURCE: dict[int, str] = {
    COMPRESSION.NONE: "none",
    COMPRESSION.LZW: "lzw",
    COMPRESSION.ZSTD: "zstd",
    COMPRESSION.PACKBITS: "packbits",
}
_STRIP_BYTES, _TILE = 1 << 18, 256
_THREADS, _RUN = 2, 8  # That compress tiles, and the tiles that each takes at a time.


@dataclass(frozen=True)
class Encoding:
    compression: COMPRESSION
    level: int | None
    predictor: int
    tiled: bool

    @property
    def raw(self) -> bool:
        return self.compression == COMPRESSION.NONE and not self.tiled

    def rows(self, header: Header) -> int:
        height, width, samples = header.shape[-3:]
        rows = max(1, _STRIP_BYTES // (width * samples * header.dtype.itemsize))
        # JPEG strips hold whole blocks.
        return (
            _TILE if self.tiled else min(height, -(-rows // 16) * 16 if self.compression == COMPRESSION.JPEG else rows)
        )

    def arguments(self, header: Header) -> dict[str, Any]:
        """Return the keywords for `TiffWriter.write`."""
        if self.raw:  # Some programs load a strip whole.
            return {"rowsperstrip": self.rows(header) * 64}
        shape = {"tile": (_TILE, _TILE)} if self.tiled else {"rowsperstrip": self.rows(header)}
        return {"compression": self.compression, "predictor": self.predictor, **shape}


def encoding_for(header: Header, options: WriteOptions, may_tile: bool = True) -> Encoding:
    """Choose the encoding that was asked for, or else the source's. Nothing lossy is chosen unasked."""
    stored = header.record(TiffRecord)
    name = options.compression or _AS_SOURCE.get(stored.compression, "deflate")
    if name not in _CODECS:
        raise FormatError(f"TIFF has no compression {name!r}", f"give --compression one of {', '.join(_CODECS)}")
    if name == "jpeg":
        if options.labels or options.lossless:
            raise FormatError("JPEG compression would change values", "pass --compression deflate")
        if header.dtype != np.uint8 or header.color not in ("gray", "rgb") or header.alpha:
            raise FormatError("JPEG compression holds only 8-bit gray and RGB", "pass --compression deflate")
    compression, level = _CODECS[name]
    tiled = may_tile and stored.tiled and (min(header.shape[-3:-1]) > 2 * _TILE or slides.can_hold(header))
    predictor = 1
    if name not in ("none", "packbits", "jpeg") and header.color != "palette" and not options.labels:
        is_integer = header.dtype.kind in "iu"
        if tiled or name == "zstd":  # ImageJ opens neither.
            predictor = 2 if is_integer and header.dtype.itemsize <= 4 else 3 if header.dtype == np.float32 else 1
        elif (
            name == "lzw"
            and is_integer
            and (header.dtype.itemsize == 1 or header.dtype.itemsize * header.shape[-1] == 2)
        ):
            predictor = 2  # ImageJ 1.53 undoes no other, and shows noise.
    return Encoding(compression, level, predictor, tiled)


def encoded(picture: Picture, encoding: Encoding, quality: int | None) -> Iterator[bytes]:
    if not encoding.tiled:
        for band in pieces.bands(picture, encoding.rows(picture.header)):
            yield _encode(band, encoding, quality)
        return

    def encode_tiles(run: np.ndarray) -> list[bytes]:
        if any(missing := (_TILE - run.shape[0], -run.shape[1] % _TILE, 0)):
            run = np.pad(run, [(0, count) for count in missing], mode="edge")
        return [_encode(run[:, left : left + _TILE], encoding, quality) for left in range(0, run.shape[1], _TILE)]

    # Tiles are compressed while the next block is computed.
    with ThreadPoolExecutor(_THREADS) as pool:
        waiting: deque[Future[list[bytes]]] = deque()
        unit = (1,) * (len(picture.header.shape) - 3) + (_TILE, _TILE, 1)
        for region in pieces.regions(picture, unit, in_order=True):
            block, earlier = picture.pixels[region], len(waiting)
            for plane in block.reshape(-1, *block.shape[-3:]):
                runs = tiles(whole(plane.shape), (_TILE, _RUN * _TILE, plane.shape[-1]))
                waiting += [pool.submit(encode_tiles, plane[run]) for run in runs]
            del block, plane
            for _ in range(earlier):
                yield from waiting.popleft().result()
        while waiting:
            yield from waiting.popleft().result()


def _encode(segment: np.ndarray, encoding: Encoding, quality: int | None) -> bytes:
    if encoding.compression == COMPRESSION.NONE:
        return segment.tobytes()
    if encoding.compression == COMPRESSION.JPEG:
        color = {"colorspace": "RGB", "outcolorspace": "YCBCR", "subsampling": (2, 2)} if segment.shape[-1] == 3 else {}
        return bytes(imagecodecs.jpeg8_encode(segment, level=quality or 85, **color))  # type: ignore[arg-type]
    if encoding.compression == COMPRESSION.PACKBITS:
        return bytes(imagecodecs.packbits_encode(segment.reshape(len(segment), -1).view(np.uint8), axis=-1))
    if encoding.predictor > 1:
        segment = TIFF.PREDICTORS[encoding.predictor](segment, axis=-2)
    level = {"level": encoding.level} if encoding.level else {}
    return bytes(TIFF.COMPRESSORS[encoding.compression](segment, **level))
