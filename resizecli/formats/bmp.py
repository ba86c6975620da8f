"""BMP: palettes, run-length coding, and any bit fields."""

import struct
from collections.abc import Sequence
from typing import BinaryIO

import numpy as np

from resizecli.backends import open_backend
from resizecli.backends.plan import Gather, X, Y
from resizecli.errors import FormatError
from resizecli.formats.common import extras, palette
from resizecli.formats.common.content import Content, refuse_absurd
from resizecli.formats.common.picture import PictureReader
from resizecli.formats.fit import profiles
from resizecli.formats.fit.depth import rescale
from resizecli.formats.metadata.resolution import dots_per_inch, dots_per_metre
from resizecli.formats.options import ReadOptions, WriteOptions
from resizecli.image.header import Color, Header, Metadata, Picture
from resizecli.sampling.tables import picks

_INFO_AT, _MASKS_AT = 14, 54
_PLAIN, _RLE8, _RLE4, _FIELDS, _ALPHA_FIELDS = 0, 1, 2, 3, 6
_DEPTHS = {_PLAIN: (1, 2, 4, 8, 16, 24, 32), _RLE8: (8,), _RLE4: (4,), _FIELDS: (16, 32), _ALPHA_FIELDS: (16, 32)}
_BGRA_MASKS = (0xFF0000, 0xFF00, 0xFF, 0xFF000000)
_INFO = struct.Struct("<IiiHHIIiiII")


class BmpReader(PictureReader):
    format = "bmp"

    def __init__(self, content: Content, options: ReadOptions) -> None:
        super().__init__(content)
        data = content.head
        self.pixels_at, info_size = struct.unpack_from("<II", data, 10)
        if info_size == 12:  # OS/2's.
            width, height, _, self.depth = struct.unpack_from("<4H", data, 18)
            self.coding = coded_size = x_density = y_density = count = 0
        elif info_size in (16, 40, 52, 56, 64, 108, 124):
            info = data[_INFO_AT : _INFO_AT + info_size].ljust(_INFO.size, b"\0")
            _, width, height, _, self.depth, self.coding, coded_size, x_density, y_density, count, _ = (
                _INFO.unpack_from(info)
            )
        else:
            raise ValueError(f"its header claims {info_size} bytes")
        if self.depth not in _DEPTHS.get(self.coding, ()):
            raise FormatError(
                f"a BMP of {self.depth} bits with coding {self.coding} is not supported", "convert it to PNG first"
            )
        if width < 0:
            raise ValueError("its width is negative")
        self.top_down, self.masks, self.palette = height < 0, _BGRA_MASKS[:3], b""
        color: Color = "rgb"
        if self.depth <= 8:
            step, count = 3 if info_size == 12 else 4, min(count or 256, 2**self.depth)
            count = min(count, max(self.pixels_at - _INFO_AT - info_size, 0) // step)
            stored = np.frombuffer(data, np.uint8, count * step, _INFO_AT + info_size).reshape(-1, step)
            self.palette = palette.from_rgb(stored[:, 2::-1].tobytes())
            color = "palette" if options.labels else "gray" if palette.is_gray(self.palette) else "rgb"
        elif self.coding != _PLAIN:
            masks = struct.unpack_from(
                "<4I" if info_size > 52 or self.coding == _ALPHA_FIELDS else "<3I", data, _MASKS_AT
            )
            self.masks = masks if masks[-1] else masks[:3]
        elif self.depth == 16:
            self.masks = (0x7C00, 0x3E0, 0x1F)

        if self.coding not in (_RLE8, _RLE4):
            coded_size = (width * self.depth + 31) // 32 * 4 * abs(height)
        # Masks and a palette, which even a full-colour picture may have, take at most 1,040 bytes after the header.
        icc, used = None, [(0, min(self.pixels_at, _INFO_AT + info_size + 1040)), (self.pixels_at, coded_size or 2**32)]
        if info_size == 124 and data[70:74] == b"DEBM":
            start, length = struct.unpack_from("<II", data, 126)
            icc = content.reach(_INFO_AT + start + length)[_INFO_AT + start :][:length]
            used.append((_INFO_AT + start, length))
        dpi = (dots_per_inch(x_density), dots_per_inch(y_density)) if min(x_density, y_density) > 0 else None
        header = Header(
            shape=(abs(height), width, len(self.masks) if color == "rgb" else 1),
            axes="YXS",
            dtype=np.dtype(np.uint8 if max(mask.bit_count() for mask in self.masks) <= 8 else np.uint16),
            color=color,
            alpha=len(self.masks) == 4,
            palette=self.palette if color == "palette" else None,
            metadata=Metadata(icc=profiles.checked(icc, color, self.notes), dpi=dpi),
        )
        refuse_absurd(header, content, 1 << 16 if self.coding in (_RLE8, _RLE4) else 8)
        self.headers = [header]
        self.found_extras = extras.describe(extras.outside(content, 0, content.size, used), "beside the picture")

    def decode(self, series: int, reduction: int) -> np.ndarray:
        header, data = self.headers[0], self.content.whole()
        height, width, samples = header.shape
        order = 1 if self.top_down else -1
        if self.coding in (_RLE8, _RLE4):
            ids = _expand_runs(data, self.pixels_at, width, height, self.depth)[::order]
        else:
            stride = (width * self.depth + 31) // 32 * 4
            if self.pixels_at + stride * height > len(data):
                raise EOFError("it ends too soon")
            rows = np.frombuffer(data, np.uint8, stride * height, self.pixels_at).reshape(height, stride)
            if self.depth > 8:
                return self._direct(rows, order, header)
            ids = _split_bytes(rows[::order], self.depth)[:, :width]
        return ids.copy() if header.palette else palette.expand(ids, self.palette, samples)

    def _direct(self, rows: np.ndarray, order: int, header: Header) -> np.ndarray:
        width, size = header.shape[1], self.depth // 8
        shifts = [max((mask & -mask).bit_length() - 1, 0) for mask in self.masks]
        if all(
            mask == 0xFF << shift and shift in range(0, self.depth, 8)
            for mask, shift in zip(self.masks, shifts, strict=True)
        ):
            pixels = _rearranged(rows, order, width, size, [shift // 8 for shift in shifts]).reshape(header.shape)
        else:
            pixels, words = np.empty(header.shape, header.dtype), rows[::order, : width * size].view(f"<u{size}")
            for channel, (mask, shift) in enumerate(zip(self.masks, shifts, strict=True)):
                pixels[..., channel] = rescale((words & mask) >> shift, mask >> shift or 1, np.iinfo(header.dtype).max)
        if header.alpha and not pixels[..., 3].any():  # A declared but unused alpha, which viewers take as opaque.
            pixels[..., 3] = np.iinfo(header.dtype).max
        return pixels


def _rearranged(rows: np.ndarray, order: int, width: int, size: int, places: Sequence[int], pad: int = 0) -> np.ndarray:
    """These bytes of each pixel of `size` bytes, with rows taken in `order` and followed by `pad` zeros."""
    across = np.append(np.add.outer(np.arange(width) * size, places), [-1] * pad)
    tables = {Y: picks(np.arange(len(rows))[::order], len(rows)), X: picks(across, rows.shape[1])}
    return open_backend("cpu").run([(Gather(tables, np.zeros(1, np.uint8)),)], [rows[..., None]])[0]


def _split_bytes(packed: np.ndarray, depth: int) -> np.ndarray:
    if depth == 8:
        return packed
    shifts = np.arange(8 - depth, -1, -depth, dtype=np.uint8)
    return (packed[..., None] >> shifts & 2**depth - 1).reshape(*packed.shape[:-1], -1)


def _expand_runs(data: bytes, at: int, width: int, height: int, depth: int) -> np.ndarray:
    ids, x, y = np.zeros((height, width), np.uint8), 0, 0
    while y < height:
        if at + 2 > len(data):
            raise EOFError("it ends too soon")
        count, value = data[at : at + 2]
        at += 2
        if count:
            run = bytes([value]) * count
        elif value == 0:
            x, y = 0, y + 1
        elif value == 1:
            break
        elif value == 2:
            x, y, at = x + data[at], y + data[at + 1], at + 2
        else:
            count, length = value, (value * depth + 15) // 16 * 2
            run, at = data[at : at + length], at + length
        if count:
            ids[y, x : x + count] = _split_bytes(np.frombuffer(run, np.uint8), depth)[: max(min(count, width - x), 0)]
            x += count
    if y >= height and data[at : at + 4] == bytes(4):  # Zeros read as ends of lines, and a sound file has an end mark.
        raise EOFError("it has zeros in place of its last pixels")
    return ids


def open_reader(content: Content, options: ReadOptions) -> BmpReader:
    return BmpReader(content, options)


def write(target: BinaryIO, pictures: Sequence[Picture], options: WriteOptions) -> list[str]:
    header, pixels = pictures[0].header, pictures[0].array
    height, width, samples = header.shape
    order = {1: (0,), 2: (0, 0, 0, 1), 3: (2, 1, 0), 4: (2, 1, 0, 3)}[samples]
    rows = _rearranged(pixels.reshape(height, -1), -1, width, samples, order, -width * len(order) % 4)
    extra = table = b""
    if header.alpha:
        extra = struct.pack("<4I4s48x", *_BGRA_MASKS, b"BGRs")
    elif header.palette:
        table = (
            palette.entries(header.palette, int(pixels.max()) + 1)[:256, [2, 1, 0, 3]]
            * np.array([1, 1, 1, 0], np.uint8)
        ).tobytes()
    elif samples == 1:
        table = b"".join(bytes((value, value, value, 0)) for value in range(256))
    pixels_at = _INFO_AT + _INFO.size + len(extra) + len(table)
    if pixels_at + rows.size >= 2**32:
        raise FormatError(f"{rows.size:,} bytes of pixels are over BMP's limit of 4 GB", "write PNG or TIFF")
    density = map(dots_per_metre, header.metadata.dpi) if header.metadata.dpi else (0, 0)
    coding = _FIELDS if header.alpha else _PLAIN
    info = _INFO.pack(
        _INFO.size + len(extra), width, height, 1, 8 * len(order), coding, rows.size, *density, len(table) // 4, 0
    )
    target.write(struct.pack("<2sI4xI", b"BM", pixels_at + rows.size, pixels_at) + info + extra + table)
    target.write(rows.data)
    return []
