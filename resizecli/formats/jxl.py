"""JPEG XL, through the libjxl that imagecodecs ships.

Its binding gives pixels alone, and marks 16 bits as linear light. So the library itself is called,
as jxl/decode.h and jxl/encode.h declare it.
"""

import ctypes
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from ctypes import byref, c_float, c_int64, c_size_t, c_uint32, c_void_p
from typing import Any, BinaryIO

import imagecodecs
import numpy as np
from imagecodecs import _jpegxl

from resizecli.errors import FormatError
from resizecli.formats.catalog import FORMATS
from resizecli.formats.common import extras
from resizecli.formats.common.content import Content
from resizecli.formats.common.picture import PictureReader
from resizecli.formats.fit import profiles
from resizecli.formats.fit.adapt import is_lossless
from resizecli.formats.fit.depth import packed
from resizecli.formats.heif import boxes
from resizecli.formats.metadata import exif
from resizecli.formats.options import ReadOptions, WriteOptions
from resizecli.image.header import Animation, Block, Coding, Color, Header, Metadata, Picture

DEFAULT_QUALITY = 85

_EFFORTS = {None: 4, "fast": 2, "best": 7}
_BASIC_INFO, _COLOR, _FRAME, _IMAGE, _NEEDS_ROOM, _NEEDS_IMAGE = 0x40, 0x100, 0x400, 0x1000, 2, 5
_TYPES = {"float32": 0, "uint8": 2, "uint16": 3, "float16": 5}
_AS_STORED, _AS_DECODED = 0, 1
_STRUCTURE = (b"ftyp", b"jxlc", b"jxlp", b"jxll", b"jxli", b"free")
_MAX_INFLATED = 1 << 25
# The fields of JxlBasicInfo, each of four bytes, and padding to its length.
_INFO = np.dtype([(name, "u4") for name in (
    "container", "width", "height", "bits", "exponent_bits", "intensity", "min_nits", "relative", "linear_below",
    "original_profile", "has_preview", "animated", "orientation", "colors", "extra_channels", "alpha_bits",
    "alpha_exponent_bits", "premultiplied", "preview_width", "preview_height", "ticks", "seconds", "plays",
)] + [("rest", "u4", 64)])  # fmt: skip

if sys.platform == "win32":  # There, imagecodecs keeps its copy to itself.
    from ctypes.util import find_library

    if not (_path := find_library("jxl")):
        raise FormatError("on Windows, JPEG XL needs jxl.dll", "install libjxl, and add the DLL's folder to PATH")
else:
    _path = _jpegxl.__file__
_library = ctypes.CDLL(_path)
for _function in (_library.JxlDecoderCreate, _library.JxlEncoderCreate, _library.JxlEncoderFrameSettingsCreate):
    _function.restype = c_void_p
_library.JxlEncoderDistanceFromQuality.restype = c_float
_library.JxlDecoderReleaseInput.restype = c_size_t


def _call(name: str, *arguments: Any) -> None:
    if getattr(_library, f"Jxl{name}")(*arguments):
        raise ValueError(f"libjxl failed in {name}")


@contextmanager
def _codec(kind: str) -> Iterator[c_void_p]:
    handle = c_void_p(getattr(_library, f"Jxl{kind}Create")(None))
    try:
        yield handle
    finally:
        getattr(_library, f"Jxl{kind}Destroy")(handle)


def _layout(pixels: np.ndarray) -> Any:
    return (c_uint32 * 6)(pixels.shape[-1], _TYPES[pixels.dtype.name])


def _srgb(gray: bool) -> Any:
    encoding = (ctypes.c_double * 32)()
    _library.JxlColorEncodingSetToSRGB(encoding, gray)
    return encoding


def _decode(data: bytes, frames: Sequence[np.ndarray] = ()) -> tuple[Any, bytes, tuple[int, int] | None, list[int]]:
    """Fill any frames. Returns the basic facts, the pixels' profile and any CICP codes, and each frame's ticks.

    Among the facts is "end", the offset at which the pixels end.
    """
    info, words, size = np.zeros(1, _INFO), (c_uint32 * 64)(), c_size_t()
    profile, codes, ticks = b"", None, []
    with _codec("Decoder") as decoder:
        _call("DecoderSetKeepOrientation", decoder, 1)
        _call("DecoderSetUnpremultiplyAlpha", decoder, 1)
        _call("DecoderSubscribeEvents", decoder, _BASIC_INFO | _COLOR | _FRAME | _IMAGE)
        _call("DecoderSetInput", decoder, data, c_size_t(len(data)))
        while event := _library.JxlDecoderProcessInput(decoder):
            if event == _BASIC_INFO:
                _call("DecoderGetBasicInfo", decoder, info.ctypes)
            elif event == _COLOR:
                has_icc = _library.JxlDecoderGetColorAsEncodedProfile(decoder, _AS_STORED, words)
                if has_icc and not info["original_profile"]:  # It would come as linear light, too coarse in 8 bits.
                    _call("DecoderSetPreferredColorProfile", decoder, _srgb(bool(info["colors"] == 1)))
                _call("DecoderGetICCProfileSize", decoder, _AS_DECODED, byref(size))
                buffer = ctypes.create_string_buffer(size.value)
                _call("DecoderGetColorAsICCProfile", decoder, _AS_DECODED, buffer, size)
                profile = buffer.raw
                if not _library.JxlDecoderGetColorAsEncodedProfile(decoder, _AS_DECODED, words) and words[1] == 1:
                    # The white is D65. Then come the colour model, the primaries and the transfer curve.
                    codes = 1 if words[0] else {11: 12}.get(words[6], words[6]), words[20]
            elif event == _FRAME:
                _call("DecoderGetFrameHeader", decoder, words)
                ticks.append(words[0])
            elif event == _NEEDS_IMAGE and not frames:
                _call("DecoderSkipCurrentFrame", decoder)
            elif event == _NEEDS_IMAGE:
                frame = frames[len(ticks) - 1]
                _call("DecoderSetImageOutBuffer", decoder, _layout(frame), frame.ctypes, c_size_t(frame.nbytes))
            elif event != _IMAGE:
                raise EOFError("it ends too soon, or its data is broken")
        end = len(data) - _library.JxlDecoderReleaseInput(decoder)
    facts = {name: int(info[name][0]) for name in _INFO.names or () if name != "rest"}
    return facts | {"end": end}, profile, codes, ticks


class JxlReader(PictureReader):
    format = "jxl"

    def __init__(self, content: Content) -> None:
        super().__init__(content)
        info, profile, codes, ticks = _decode(content.whole())
        alpha = bool(info["alpha_bits"])
        if info["extra_channels"] > alpha:
            raise FormatError("a JPEG XL with CMYK or extra channels is not read", "convert it to TIFF or PNG first")
        color: Color = "gray" if info["colors"] == 1 else "rgb"
        bits, floats = info["bits"], bool(info["exponent_bits"])
        dtype = np.dtype(f"f{2 if bits <= 16 else 4}" if floats else "u1" if bits <= 8 else "u2")
        frames = None
        if len(ticks) > 1:
            frames = Animation(tuple(1000 * count * info["seconds"] / info["ticks"] for count in ticks), info["plays"])
        found, blocks = self._boxes() if info["container"] else ({}, ())
        if not info["container"]:
            self.found_extras += extras.describe(content.whole()[info["end"] :])
        block = found.get(b"Exif")
        block = block and block[4 + int.from_bytes(block[:4]) :]
        cicp = (*codes, 0, 1) if codes else None
        metadata = Metadata(
            icc=None if codes == (1, 13) or profiles.is_hdr(cicp) else profiles.checked(profile, color, self.notes),
            cicp=cicp if profiles.is_hdr(cicp) else None,
            exif=block,
            xmp=found.get(b"xml "),
            dpi=exif.display(block, self.notes)[1],
            blocks=blocks,
        )
        shape = (info["height"], info["width"], info["colors"] + alpha)
        self.headers = [
            Header(
                shape=(len(ticks), *shape) if frames else shape,
                axes="TYXS" if frames else "YXS",
                dtype=dtype,
                color=color,
                alpha=alpha,
                orientation=info["orientation"],  # EXIF's own is only a copy here.
                bits=bits if bits % 8 and bits < 16 and not floats else None,
                animation=frames,
                metadata=metadata,
                coding=Coding(self.format, lossless=bool(info["original_profile"]) and b"jbrd" not in found),
            )
        ]

    def _boxes(self) -> tuple[dict[bytes, bytes], tuple[Block, ...]]:
        found, blocks = dict[bytes, bytes](), []
        rest = Content(self.content.whole()[12:])
        children = boxes.parse(rest).children
        self.found_extras += extras.describe(extras.outside(rest, 0, rest.size, (box.span for box in children)))
        for box in children:
            kind, data = box.kind, box.data
            if kind == b"brob":
                kind, data = data[:4], bytes(imagecodecs.brotli_decode(data[4:], out=_MAX_INFLATED))
            if kind == b"jhgm":
                self.found_extras.append(extras.GAIN_MAP)
            elif kind == b"jbrd":
                self.found_extras.append("the means to restore its JPEG")
            elif kind not in (*_STRUCTURE, b"Exif", b"xml ") and extras.is_content(data):
                self.found_extras += extras.describe(data, "in a private box")
            elif kind not in _STRUCTURE and (kind in found or kind not in (b"Exif", b"xml ")):
                blocks.append(Block("private boxes"))
            found.setdefault(kind, data)
        return found, tuple(blocks)

    def decode(self, series: int, reduction: int) -> np.ndarray:
        header = self.headers[0]
        pixels = np.empty(header.shape, header.dtype)
        _decode(self.content.whole(), list(pixels) if header.animation else [pixels])
        return pixels


def open_reader(content: Content, options: ReadOptions) -> JxlReader:
    return JxlReader(content)


def write(target: BinaryIO, pictures: Sequence[Picture], options: WriteOptions) -> list[str]:
    header, pixels = pictures[0].header, packed(pictures[0].array)
    metadata, (height, width, samples) = header.metadata, header.shape
    lossless, bits = is_lossless(FORMATS["jxl"], header, options), max(header.bits or 8 * pixels.itemsize, 8)
    info = np.zeros(1, _INFO)
    _library.JxlEncoderInitBasicInfo(info.ctypes)
    facts = ["width", "height", "bits", "colors", "extra_channels", "alpha_bits", "original_profile"]
    info[facts] = width, height, bits, samples - header.alpha, header.alpha, bits * header.alpha, lossless
    with _codec("Encoder") as encoder:
        if metadata.exif or metadata.xmp:
            _call("EncoderUseBoxes", encoder)
        _call("EncoderSetBasicInfo", encoder, info.ctypes)
        if metadata.icc:
            _call("EncoderSetICCProfile", encoder, metadata.icc, c_size_t(len(metadata.icc)))
        else:
            _call("EncoderSetColorEncoding", encoder, _srgb(header.color == "gray"))
        for kind, block in ((b"Exif", metadata.exif and bytes(4) + metadata.exif), (b"xml ", metadata.xmp)):
            if block:
                _call("EncoderAddBox", encoder, kind, block, c_size_t(len(block)), 0)
        settings = c_void_p(_library.JxlEncoderFrameSettingsCreate(encoder, None))
        _call("EncoderFrameSettingsSetOption", settings, 0, c_int64(_EFFORTS[options.compression]))
        if lossless:
            _call("EncoderSetFrameLossless", settings, 1)
        else:
            distance = _library.JxlEncoderDistanceFromQuality(c_float(min(options.quality or DEFAULT_QUALITY, 99)))
            _call("EncoderSetFrameDistance", settings, c_float(distance))
        _call("EncoderAddImageFrame", settings, _layout(pixels), pixels.ctypes, c_size_t(pixels.nbytes))
        _library.JxlEncoderCloseInput(encoder)
        buffer, status = ctypes.create_string_buffer(1 << 16), _NEEDS_ROOM
        while status == _NEEDS_ROOM:
            room = c_size_t(len(buffer))
            status = _library.JxlEncoderProcessOutput(encoder, byref(ctypes.cast(buffer, c_void_p)), byref(room))
            target.write(buffer.raw[: len(buffer) - room.value])
        if status:
            raise ValueError("libjxl could not finish the file")
    return []
