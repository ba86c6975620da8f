"""PBM, PGM and PPM, plain or raw, and their floating-point cousin PFM."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from typing import BinaryIO

import numpy as np

from resizecli.formats.common import extras
from resizecli.formats.common.content import Content
from resizecli.formats.common.picture import PictureReader
from resizecli.formats.fit.depth import rescale, white_of
from resizecli.formats.metadata.comments import comment_text
from resizecli.formats.options import ReadOptions, WriteOptions
from resizecli.formats.records import PnmRecord
from resizecli.image.header import Color, Header, Metadata, Picture

_GAP = rb"(?:\s|#[^\r\n]*+)++"
_SIZE = rb"%b(\d{1,10})%b(\d{1,10})" % (_GAP, _GAP)
_HEADER = re.compile(rb"P(?:([14])%b|([2356Ff])%b%b([-+.\deE]{1,32}))(?:#[^\r\n]*+)?\s" % (_SIZE, _SIZE, _GAP))
_COMMENT = re.compile(rb"# ?([^\r\n]*)")
_PLAIN, _BILEVEL, _COLOR, _FLOAT = b"123", b"14", b"36F", b"Ff"


@dataclass(frozen=True)
class _Raster:
    kind: bytes
    start: int
    stored: np.dtype
    maxval: int


class PnmReader(PictureReader):
    def __init__(self, content: Content, options: ReadOptions) -> None:
        super().__init__(content)
        self.labels, self.headers, self.rasters = options.labels, [], list[_Raster]()
        match = _HEADER.match(content.head) or _HEADER.match(content.whole())
        if not match:
            raise ValueError("its header is not whole")
        self.format = "pfm" if match[0][1:2] in _FLOAT else "pnm"
        while match:  # One file may hold a run of pictures.
            end = self._add(match)
            if end > content.size:
                raise EOFError(f"it has {content.size} of the {end} bytes that its header claims")
            more = self.rasters[-1].kind not in _PLAIN and end < content.size
            match = _HEADER.match(content.whole(), end) if more else None
            if more and not match and content.head.startswith(b"P", end):
                raise EOFError("it ends too soon")
            if more and not match:
                self.found_extras = extras.describe(content.head[end:])

    def later_extras(self) -> list[str]:
        raster, count = self.rasters[-1], prod(self.headers[-1].shape)
        if raster.kind not in _PLAIN:
            return []
        text = _COMMENT.sub(b"", self.content.whole()[raster.start :])
        if raster.kind == b"1":
            return extras.describe(b"".join(text.split())[count:])
        return extras.describe(b"".join(text.split(maxsplit=min(count, len(text)))[count:]))

    def _add(self, match: re.Match[bytes]) -> int:
        """Take in one picture's header, and return the earliest that its samples can end."""
        kind, *numbers = (group for group in match.groups() if group)
        width, height, limit = int(numbers[0]), int(numbers[1]), float(numbers[2]) if numbers[2:] else 1
        if kind in _FLOAT:
            stored: np.dtype = np.dtype("<f4" if limit < 0 else ">f4")
        elif 1 <= limit <= 0xFFFF:
            stored = np.dtype(">u2" if limit > 255 else "u1")
        else:
            raise ValueError(f"its maximum value {limit:g} is not from 1 to 65535")
        maxval = 1 if kind in _FLOAT else int(limit)
        color: Color = "rgb" if kind in _COLOR else "gray"
        samples = 3 if color == "rgb" else 1
        scaled = 255 < maxval < 0xFFFF and not self.labels
        bits = maxval.bit_length() if scaled and maxval < 0x8000 else None
        metadata = Metadata(text=comment_text(_COMMENT.findall(match[0])))
        records = (PnmRecord(maxval),) if scaled else ()
        self.headers.append(
            Header(
                (height, width, samples),
                "YXS",
                stored.newbyteorder("="),
                color,
                bits=bits,
                metadata=metadata,
                records=records,
            )
        )
        self.rasters.append(_Raster(kind, match.end(), stored, maxval))
        row = (width + 7) // 8 if kind == b"4" else width * samples * (1 if kind in _PLAIN else stored.itemsize)
        return match.end() + height * row

    def decode(self, series: int, reduction: int) -> np.ndarray:
        header, raster, data = self.headers[series], self.rasters[series], self.content.whole()
        height, width, samples = header.shape
        count = height * width * samples
        if raster.kind == b"4":
            packed = np.frombuffer(data, np.uint8, height * ((width + 7) // 8), raster.start)
            values = np.unpackbits(packed.reshape(height, -1), axis=1, count=width)
        elif raster.kind in _PLAIN:
            values = _parse_plain(_COMMENT.sub(b"", data[raster.start :]), raster, count)
        else:
            values = np.frombuffer(data, raster.stored, count, raster.start)
        if raster.kind in _FLOAT:
            return values.reshape(header.shape)[::-1].astype(header.dtype)  # Its rows run upward.
        may_exceed = raster.kind in _PLAIN or raster.maxval != white_of(header.dtype)
        if may_exceed and not 0 <= values.min() <= values.max() <= raster.maxval:
            raise ValueError(f"a sample is outside 0 to {raster.maxval}")
        values = values.astype(header.dtype, copy=False)
        if raster.kind in _BILEVEL:
            return (1 - values) * np.uint8(255)  # A set bit is black.
        return values if self.labels else rescale(values, raster.maxval, white_of(header.dtype))


def _parse_plain(text: bytes, raster: _Raster, count: int) -> np.ndarray:
    if raster.kind == b"1":
        values = np.frombuffer(b"".join(text.split())[:count], np.uint8) - ord("0")
    else:
        words = text.split(maxsplit=count)
        values = np.fromiter(map(int, words[:count]), np.int64)
        if len(words) == count and text[-1:].isdigit() and 0 < values[-1] * 10 <= raster.maxval:
            raise EOFError("its last number may be cut short, as no space or line end follows it")
    if len(values) < count:
        raise EOFError("it ends too soon")
    return values


def open_reader(content: Content, options: ReadOptions) -> PnmReader:
    return PnmReader(content, options)


def write(target: BinaryIO, pictures: Sequence[Picture], options: WriteOptions) -> list[str]:
    header, pixels = pictures[0].header, pictures[0].array
    height, width, samples = header.shape
    if header.dtype.kind == "f":
        kind, limit, raster = "F" if samples == 3 else "f", "-1.0\n", np.ascontiguousarray(pixels[::-1], "<f4")
    elif options.suffix == ".pbm" and samples == 1 and not (pixels % white_of(header.dtype)).any():
        kind, limit, raster = "4", "", np.packbits(pixels[..., 0] == 0, axis=1)
    else:
        white = white_of(header.dtype)
        maxval = min(header.record(PnmRecord).maxval, white)
        kind, limit = "6" if samples == 3 else "5", f"{maxval}\n"
        raster = np.ascontiguousarray(rescale(pixels, white, maxval), header.dtype.newbyteorder(">"))
    comments = "".join(f"# {line}\n" for line in header.metadata.text.get("Comment", "").splitlines())
    target.write(f"P{kind}\n{comments}{width} {height}\n{limit}".encode(errors="replace"))
    target.write(raster.data)
    return []
