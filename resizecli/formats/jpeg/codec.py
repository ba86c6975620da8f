"""JPEG. simplejpeg serves ordinary files; imagecodecs the deep, the lossless and the oddly sampled."""

import re
import struct
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property, partial
from typing import Any, BinaryIO

import numpy as np
import simplejpeg

from resizecli.errors import FormatError
from resizecli.formats.catalog import FORMATS
from resizecli.formats.common import extras
from resizecli.formats.common.content import Content, refuse_absurd
from resizecli.formats.common.picture import CopyingReader
from resizecli.formats.fit import profiles
from resizecli.formats.fit.adapt import is_lossless
from resizecli.formats.fit.depth import packed, rescale, white_of
from resizecli.formats.jpeg import scans, segments
from resizecli.formats.jpeg.segments import END, START, with_metadata
from resizecli.formats.metadata import exif, iptc
from resizecli.formats.metadata.comments import comment_text
from resizecli.formats.options import ReadOptions, WriteOptions
from resizecli.image.header import Block, Coding, Color, Header, Metadata, Picture

DEFAULT_QUALITY = 85

_UINT8, _UINT16 = np.dtype(np.uint8), np.dtype(np.uint16)
_COLORS: dict[int, Color] = {1: "gray", 3: "rgb", 4: "cmyk"}
_SPACES = {"gray": "GRAY", "rgb": "RGB", "cmyk": "CMYK"}
_FULL_CHROMA_QUALITY = 90
# For `--compression best`: Nicolas Robidoux's table, as in mozjpeg, with a finer first step against banding.
_BEST_TABLE = [
    10, 16, 16, 18, 25, 37, 56, 85,  16, 17, 20, 27, 34, 40, 53, 75,  16, 20, 24, 31, 43, 62, 91, 135,
    18, 27, 31, 40, 53, 74, 106, 156,  25, 34, 43, 53, 69, 94, 131, 189,  37, 40, 62, 74, 94, 124, 169, 238,
    56, 53, 91, 106, 131, 169, 226, 311,  85, 75, 135, 156, 189, 238, 311, 418,
]  # fmt: skip
_SEQUENTIAL, _PROGRESSIVE, _HUFFMAN, _LOSSLESS = (0xC0, 0xC1), 0xC2, (0xC0, 0xC1, 0xC2), 0xC3
# Each component's sampling factors, for the layouts that TurboJPEG has a name for.
_USUAL_SAMPLING = frozenset(
    [bytes([luma]) for luma in b"\x11\x21\x22\x12"]
    + [bytes([luma, 0x11, 0x11, *black]) for luma in b"\x11\x21\x22\x12\x41" for black in ((), (luma,))]
)
_frame = struct.Struct(">BHHB").unpack_from


class JpegReader(CopyingReader):
    format = "jpeg"
    _allowed = 1

    def __init__(self, content: Content) -> None:
        super().__init__(content)
        self.segments = found = segments.walk(content)
        if len(found.frame) < 9:
            raise ValueError("it has no frame header")
        precision, height, width, components = _frame(found.frame)
        color = _COLORS.get(components)
        if color is None or not 2 <= precision <= 16:
            raise FormatError(
                f"a JPEG of {components} components and {precision} bits is not supported", "convert it to TIFF first"
            )
        lossless = found.process == _LOSSLESS
        self.precision = precision
        self.turbo = precision == 8 and not lossless and found.frame[7::3] in _USUAL_SAMPLING
        gray_or_ycbcr = components == 1 or (components == 3 and not found.stores_rgb and found.frame[6::3] != b"RGB")
        self.plain = self.turbo and gray_or_ycbcr and found.process in _HUFFMAN  # What GPU decoders take.
        self.decodes_without_imports = self.plain
        if self.turbo and (width >= 32 or height >= 32):  # Below that, TurboJPEG's scales are ambiguous.
            self.reductions = (1, 2, 4, 8)

        orientation, dpi = exif.display(found.exif, self.notes)
        blocks: list[Block] = []
        if found.others or found.photoshop or found.stray:
            blocks, self.found_extras = segments.sort_others(found)
        metadata = Metadata(
            icc=profiles.checked(found.icc(), color, self.notes) if found.icc_parts else None,
            exif=found.exif,
            xmp=found.xmp,
            iptc=iptc.from_resources(found.photoshop) if found.photoshop else None,
            dpi=found.dpi() or dpi,
            text=comment_text(found.comments) if found.comments else {},
            blocks=tuple(blocks),
            aspect=found.aspect() if found.jfif[8:10] != found.jfif[10:12] else None,
        )
        dtype, bits = _UINT16 if precision > 8 else _UINT8, precision if precision % 8 else None
        header = Header(
            shape=(height, width, components),
            axes="YXS",
            dtype=dtype,
            color=color,
            orientation=orientation,
            bits=bits,
            metadata=metadata,
            even_chroma=found.frame[7] in (0x11, 0x22),
            coding=Coding(self.format, lossless, precision) if precision != 8 or lossless else None,
        )
        if found.process <= _LOSSLESS:
            refuse_absurd(header, content, 2048)  # Huffman codes spend at least a bit on each block.
        self.headers = [header]

    def best_reduction(self, allowed: int) -> int:
        """Where more than 1/4 is allowed but not 1/8, a progressive file is decoded at 1/4 without its fine detail."""
        self._allowed = allowed
        return super().best_reduction(allowed)

    def decode(self, series: int, reduction: int) -> np.ndarray:
        data = self.content.whole()
        if not self.turbo:
            pixels = self._decode_unusual(data)
        else:
            is_coarse = self.segments.process == _PROGRESSIVE and (reduction == 8 or reduction == 4 < self._allowed)
            try:
                coarse = is_coarse and scans.without_detail(data, self.segments, reduction)
                pixels = self._decode_strictly(coarse or data, reduction)
            except ValueError:
                pixels = self._decode_untidy(data, reduction)
        # Every writer of CMYK follows Adobe in storing it inverted.
        return np.invert(pixels, out=pixels) if self.headers[0].color == "cmyk" else pixels

    def _decode_strictly(self, data: bytes, reduction: int, strict: bool = True) -> np.ndarray:
        header = self.headers[0]
        height, width = (0, 0) if reduction == 1 else (-(-side // reduction) for side in header.shape[:2])
        return simplejpeg.decode_jpeg(data, _SPACES[header.color], False, False, height, width, strict=strict)

    def _decode_untidy(self, data: bytes, reduction: int) -> np.ndarray:
        """libjpeg warns alike of damage and of harmless quirks. Remove the quirks, and any warning left is damage."""
        found = self.segments
        parts, end = scans.split(data, found.scan_at)
        if found.process in _SEQUENTIAL:
            parts[0] = parts[0][:-3] + b"\0\x3f\0"  # Unused here, and some cameras write zeros.
        # If one scan holds everything, libjpeg knows whether it is short. Otherwise whole scans may be missing.
        if end is None and not (found.process in _SEQUENTIAL and parts[0][4] == self.headers[0].shape[-1]):
            raise EOFError("it ends too soon")
        start = START + (segments.jfif(None) if found.jfif else b"") + self._tables(data)

        def decode(parts: list[bytes], strict: bool = True) -> np.ndarray:
            return self._decode_strictly(b"".join([start, *parts, END]), reduction, strict)

        if end is None:  # Zeros here may stand for data that never arrived.
            parts[-1] = scans.unpadded(parts[-1], keep=2)
        try:
            return decode(parts)
        except ValueError as error:
            # simplejpeg passes on only the text of libjpeg's first warning.
            spare = re.search(r"(\d+) extraneous bytes", str(error))
            if not spare or not (found.process in _SEQUENTIAL or scans.is_complete(parts, self.headers[0].shape[-1])):
                raise
            with suppress(ValueError):
                return decode(scans.map_codes(scans.unpadded, parts))
            if int(spare[1]) > max(len(codes) - len(scans.unpadded(codes)) for codes in parts[1::2]):
                raise
        # Real codes may end in a few bytes that look like padding. With those kept, nothing after them may matter.
        parts = scans.map_codes(partial(scans.unpadded, keep=4), parts)
        pixels = decode(parts, strict=False)
        if not np.array_equal(pixels, decode(scans.with_spare_data(parts), strict=False)):
            raise EOFError("part of its pixel data is missing")
        return pixels

    def _decode_unusual(self, data: bytes) -> np.ndarray:
        import imagecodecs

        header, start = self.headers[0], data[: self.segments.scan_at]
        parts, end = scans.split(data, len(start))
        if end is None:  # imagecodecs would make up the rest.
            raise EOFError("it ends too soon")

        def decode(parts: list[bytes]) -> np.ndarray:
            space = "CMYK" if header.color == "cmyk" else None
            return imagecodecs.jpeg8_decode(b"".join([start, *parts, END]), outcolorspace=space)

        pixels = decode(parts)
        # imagecodecs hides libjpeg's warnings. But in a sound file, bytes after a scan never matter and its last do.
        if self.segments.process <= _LOSSLESS:  # Not so with arithmetic coding, which leaves out its last zeros.
            if not np.array_equal(pixels, decode(scans.with_spare_data(parts))):
                raise EOFError("part of its pixel data is missing")
            spoilt = scans.with_spoilt_end(parts)
            if spoilt and np.array_equal(pixels, decode(spoilt)):
                raise ValueError("its pixels end before their data does")
        return rescale(pixels, 2**self.precision - 1, white_of(header.dtype))

    def _tables(self, data: bytes) -> bytes:
        return b"".join(data[start:end] for start, end in self.segments.decoding)

    def later_extras(self) -> list[str]:
        return self._later_extras

    @cached_property  # Each size of a picture asks.
    def _later_extras(self) -> list[str]:
        data, found = self.content.whole(), self.segments
        if scans.is_last(data, found.scan_at):
            return []
        parts, end = scans.split(data, found.scan_at)
        inside = b"".join(part[4:] for part in parts[::2] if scans.is_metadata(part))
        gain_map = found.gain_map or b"/hdr-gain-map/" in (found.xmp or b"")
        after = extras.outside(self.content, end or len(data), len(data), [] if gain_map else segments.previews(found))
        names = extras.describe(inside, "between scans") + extras.describe(after.replace(END, b"\0\0"))
        return [extras.GAIN_MAP if gain_map and name == extras.SECOND_PICTURE else name for name in names]

    def with_metadata(self, metadata: Metadata, warnings: list[str]) -> bytes:
        data, found = self.content.whole(), self.segments
        parts = (
            [memoryview(data)[found.scan_at : -2]]
            if scans.is_last(data, found.scan_at)
            else scans.kept(data, found.scan_at)
        )
        return b"".join([segments.heading(metadata, bool(found.jfif), warnings), self._tables(data), *parts, END])


def open_reader(content: Content, options: ReadOptions) -> JpegReader:
    return JpegReader(content)


def settings_for(options: WriteOptions) -> tuple[int, str]:
    """The quality, and the chroma sampling of RGB pictures."""
    quality = DEFAULT_QUALITY if options.quality is None else max(options.quality, 1)
    return quality, options.chroma or ("444" if quality >= _FULL_CHROMA_QUALITY else "420")


def write(target: BinaryIO, pictures: Sequence[Picture], options: WriteOptions) -> list[str]:
    header, pixels = pictures[0].header, pictures[0].array
    quality, chroma = settings_for(options)
    chroma = {"gray": "Gray", "rgb": chroma, "cmyk": "444"}[header.color]
    warnings: list[str] = []
    lossless = is_lossless(FORMATS["jpeg"], header, options)
    if lossless or header.dtype != _UINT8:
        encoded = _encode_deep(header, pixels, quality, chroma, lossless)
        if options.progressive:
            warnings.append("a deep or lossless JPEG cannot be written progressively")
    elif options.progressive or options.compression == "best":
        from resizecli.formats.common import pillow

        image = pillow.to_image(pixels, "CMYK" if header.color == "cmyk" else None)
        settings: dict[str, Any] = {"progressive": options.progressive, "subsampling": 2 if chroma == "420" else 0}
        if options.compression == "best":
            settings["qtables"] = [_BEST_TABLE]
        encoded = pillow.encode(image, "JPEG", quality=quality, optimize=True, **settings)
    else:
        pixels = ~pixels if header.color == "cmyk" else pixels
        encoded = simplejpeg.encode_jpeg(packed(pixels), quality, _SPACES[header.color], chroma, False)
    target.write(b"".join(with_metadata(encoded, header.metadata, warnings)))
    return warnings


def _encode_deep(header: Header, pixels: np.ndarray, quality: int, chroma: str, lossless: bool) -> bytes:
    import imagecodecs

    bits = (header.bits or 16) if header.dtype == _UINT16 else 8
    pixels = rescale(~pixels if header.color == "cmyk" else pixels, white_of(header.dtype), 2**bits - 1)
    space = "GRAYSCALE" if header.color == "gray" else _SPACES[header.color]
    return bytes(
        imagecodecs.jpeg8_encode(
            packed(pixels), quality, colorspace=space, outcolorspace=space if lossless else None,
            lossless=lossless, bitspersample=bits, optimize=True,
            subsampling=chroma if header.color == "rgb" and not lossless else None,
        )
    )  # fmt: skip
