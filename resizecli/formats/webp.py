"""WebP, lossy or lossless, still or animated."""

import struct
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import BinaryIO

import imagecodecs
import numpy as np

from resizecli.formats.catalog import FORMATS
from resizecli.formats.common import animation, extras
from resizecli.formats.common.animation import Patch
from resizecli.formats.common.content import Content
from resizecli.formats.common.picture import CopyingReader
from resizecli.formats.fit import profiles
from resizecli.formats.fit.adapt import is_lossless
from resizecli.formats.fit.depth import packed
from resizecli.formats.metadata import exif
from resizecli.formats.options import ReadOptions, WriteOptions
from resizecli.image.header import Animation, Block, Coding, Header, Metadata, Picture

DEFAULT_QUALITY = 85

_METHODS = {None: 2, "fast": 0, "best": 6}
_LOSSLESS_EFFORTS = {None: (25, 1), "fast": (0, 0), "best": (90, 5)}  # libwebp's quality and method.
_ANIMATED, _XMP, _EXIF, _ALPHA, _ICC = 2, 4, 8, 16, 32
_CLEARS, _REPLACES = 1, 2
_MAX_SIDE = 16384
_PIXELS, _IMAGE_HEAD = (b"VP8 ", b"VP8L", b"ALPH"), 10
_KNOWN = (*_PIXELS, b"VP8X", b"ANIM", b"ANMF", b"ICCP", b"EXIF", b"XMP ")
_ZEROS = bytes(16)  # More than an encoder leaves unused at the end of an image.


class WebpReader(CopyingReader):
    format = "webp"

    def __init__(self, content: Content) -> None:
        super().__init__(content)
        end = 8 + int.from_bytes(content.head[4:8], "little")
        if end > content.size:
            raise EOFError("it ends too soon")
        listed = [
            (name, memoryview(content.part(start, min(stop, start + _IMAGE_HEAD) if name in _PIXELS else stop)))
            for name, start, stop in _spans(content.part, 12, end)
        ]
        self.chunks = chunks = dict(reversed(listed))
        self.frames = [body for name, body in listed if name == b"ANMF"]
        if bytes(4) in chunks and (self.frames or chunks.get(b"VP8X", b"\0")[0] & (_EXIF | _XMP)):
            raise EOFError("it has zeros in place of its last chunks")
        self.end = end
        self.found_extras = extras.describe(content.part(end, content.size))
        blocks = self._sort_unknown(listed + [chunk for body in self.frames for chunk in _chunks(body[16:])])
        self.patches = [_patch(body) for body in self.frames]
        frames = None
        if self.frames:
            width, height = (1 + side for side in _triples(chunks[b"VP8X"][4:10]))
            if max(width, height) > _MAX_SIDE:
                raise ValueError(f"it claims {width}x{height} pixels, and no frame can pass {_MAX_SIDE} a side")
            if any(p.left + p.width > width or p.top + p.height > height for p in self.patches):
                raise ValueError("a frame lies outside the picture")
            alpha = animation.shows_through(self.patches, width, height)
            lossless = all(b"VP8L" in dict(_chunks(body[16:])) for body in self.frames)
            if len(self.frames) > 1:
                frames = Animation(
                    tuple(p.delay for p in self.patches), struct.unpack_from("<H", chunks[b"ANIM"], 4)[0]
                )
        else:
            (width, height, alpha), lossless = _image_facts(chunks), b"VP8L" in chunks

        icc, block, xmp = (bytes(chunks.get(name, b"")) or None for name in (b"ICCP", b"EXIF", b"XMP "))
        block = block and block.removeprefix(b"Exif\0\0")
        orientation, dpi = exif.display(block, self.notes)
        metadata = Metadata(
            icc=profiles.checked(icc, "rgb", self.notes),
            exif=block,
            xmp=xmp,
            dpi=dpi,
            blocks=blocks,
        )
        shape = (*([len(self.frames)] if frames else []), height, width, 3 + alpha)
        axes, dtype = "TYXS" if frames else "YXS", np.dtype(np.uint8)
        self.headers = [
            Header(
                shape,
                axes,
                dtype,
                "rgb",
                alpha=alpha,
                orientation=orientation,
                animation=frames,
                metadata=metadata,
                coding=Coding(self.format, lossless=True) if lossless else None,
            )
        ]

    def _sort_unknown(self, chunks: list[tuple[bytes, memoryview]]) -> tuple[Block, ...]:
        """The unknown chunks that are small enough for metadata. The others are extras."""
        unknown = [(name, bytes(body)) for name, body in chunks if name not in _KNOWN]
        if sum(name in (b"VP8 ", b"VP8L") for name, _ in chunks) > max(len(self.frames), 1):
            self.found_extras.append(extras.SECOND_PICTURE)
        if extras.is_content(data := b"".join(body for _, body in unknown)):
            self.found_extras += extras.describe(data, "in private chunks")
            return ()
        return tuple(Block("private chunks", "webp", _chunk(*one)) for one in unknown if not extras.is_padding(one[1]))

    def _body(self) -> memoryview:
        return memoryview(self.content.whole())[12 : self.end]

    def decode(self, series: int, reduction: int) -> np.ndarray:
        header = self.headers[0]
        if not self.frames:
            _refuse_zeroed(self._body())
            return imagecodecs.webp_decode(self.content.whole(), hasalpha=header.alpha)
        _refuse_zeroed(self.frames[-1][16:])
        images = (
            imagecodecs.webp_decode(_riff(_canvas(_ALPHA * p.alpha, p.width, p.height), body[16:]), hasalpha=p.alpha)
            for p, body in zip(self.patches, self.frames, strict=True)
        )
        return animation.compose(self.patches, images, header.shape, header.dtype, header.alpha)

    def with_metadata(self, metadata: Metadata, warnings: list[str]) -> bytes:
        header = self.headers[0]
        if not self.frames:
            return _file(header._replace(metadata=metadata), [_image(self._body())], _ALPHA * header.alpha)
        frames = [_chunk(b"ANMF", bytes(body[:16]) + _image(body[16:])) for body in self.frames]
        flags = _ANIMATED | self.chunks[b"VP8X"][0] & _ALPHA
        timing = _chunk(b"ANIM", self.chunks.get(b"ANIM", bytes(6))[:6])
        return _file(header._replace(metadata=metadata), [timing, *frames], flags)


def _refuse_zeroed(chunks: memoryview) -> None:
    """Zeros decode without complaint, but to fewer bytes than they replaced: a sound image needs all of its own."""
    for name, body in _chunks(chunks):
        if name in (b"VP8 ", b"VP8L") and body[-len(_ZEROS) :] == _ZEROS:
            try:
                imagecodecs.webp_decode(_riff(_chunk(name, body[: -len(_ZEROS) // 2])))
            except imagecodecs.WebpError:
                return
            raise EOFError("it has zeros in place of its last pixels")


def _image(chunks: memoryview) -> bytes:
    """The chunks of the first coded image among these."""
    found = dict(reversed(list(_chunks(chunks))))
    return b"".join(_chunk(name, found.get(name)) for name in ([b"VP8L"] if b"VP8L" in found else [b"ALPH", b"VP8 "]))


def _spans(part: Callable[[int, int], bytes | memoryview], at: int, end: int) -> Iterator[tuple[bytes, int, int]]:
    while at + 8 <= end:
        name, length = struct.unpack("<4sI", part(at, at + 8))
        if at + 8 + length > end:
            raise EOFError("it ends too soon")
        yield name, at + 8, at + 8 + length
        at += 8 + length + length % 2


def _chunks(data: memoryview) -> Iterator[tuple[bytes, memoryview]]:
    return ((name, data[start:stop]) for name, start, stop in _spans(lambda a, b: data[a:b], 0, len(data)))


def _triples(data: memoryview) -> list[int]:
    return [int.from_bytes(data[at : at + 3], "little") for at in range(0, len(data), 3)]


def _image_facts(chunks: dict[bytes, memoryview]) -> tuple[int, int, bool]:
    """The width and height of one coded image, and whether it has alpha."""
    if b"VP8L" in chunks:
        (bits,) = struct.unpack_from("<I", chunks[b"VP8L"], 1)
        return 1 + (bits & 0x3FFF), 1 + (bits >> 14 & 0x3FFF), bool(bits >> 28 & 1)
    width, height = struct.unpack_from("<HH", chunks[b"VP8 "], 6)
    return width & 0x3FFF, height & 0x3FFF, b"ALPH" in chunks


def _patch(frame: memoryview) -> Patch:
    (left, top, _, _, delay), flags = _triples(frame[:15]), frame[15]
    width, height, alpha = _image_facts(dict(_chunks(frame[16:])))
    return Patch(
        2 * left, 2 * top, width, height, delay, "clear" if flags & _CLEARS else "keep", not flags & _REPLACES, alpha
    )


def open_reader(content: Content, options: ReadOptions) -> WebpReader:
    return WebpReader(content)


def _chunk(name: bytes, body: bytes | memoryview | None) -> bytes:
    return b"".join([name, len(body).to_bytes(4, "little"), body, bytes(len(body) % 2)]) if body else b""


def _riff(*chunks: bytes | memoryview) -> bytes:
    return _chunk(b"RIFF", b"".join([b"WEBP", *chunks]))


def _pack_triples(*values: int) -> bytes:
    return b"".join(value.to_bytes(3, "little") for value in values)


def _canvas(flags: int, width: int, height: int) -> bytes:
    return _chunk(b"VP8X", flags.to_bytes(4, "little") + _pack_triples(width - 1, height - 1))


def _encode(pixels: np.ndarray, lossless: bool, options: WriteOptions) -> bytes:
    """The chunks of one coded image."""
    if lossless:
        quality, method = _LOSSLESS_EFFORTS[options.compression]
    else:
        quality, method = DEFAULT_QUALITY if options.quality is None else options.quality, _METHODS[options.compression]
    encoded = imagecodecs.webp_encode(packed(pixels), quality, lossless=lossless, method=method)
    return _image(memoryview(encoded)[12:])


def write(target: BinaryIO, pictures: Sequence[Picture], options: WriteOptions) -> list[str]:
    header, pixels = pictures[0].header, pictures[0].array
    timing, lossless = header.animation, is_lossless(FORMATS["webp"], header, options)
    encode = partial(_encode, lossless=lossless, options=options)
    alpha = header.alpha and pixels[..., -1].min() < 255
    if timing:
        body = [_chunk(b"ANIM", struct.pack("<IH", 0, min(timing.plays, 0xFFFF)))]
        delays = animation.ticks(timing.delays, 1, 2**24 - 1)
        for delay, change in zip(delays, animation.changes(pixels, header.alpha, step=2), strict=True):
            patch, blends = change.pixels, change.fresh is not None
            if blends:  # Only a lossless encoder spends bytes on the colour under clear pixels.
                patch, alpha = change.overlay(header.alpha), True
                patch *= (patch[..., -1:] > 0) | (not lossless)
            place = _pack_triples(change.left // 2, change.top // 2, patch.shape[1] - 1, len(patch) - 1, delay)
            body.append(_chunk(b"ANMF", place + bytes([0 if blends else _REPLACES]) + encode(patch)))
    else:
        body = [encode(pixels)]
    target.write(_file(header, body, (_ANIMATED if timing else 0) | (_ALPHA if alpha else 0)))
    return []


def _file(header: Header, body: list[bytes], flags: int) -> bytes:
    """The coded chunks, with the header's metadata round them."""
    metadata = header.metadata
    flags |= sum(flag for flag, part in ((_XMP, metadata.xmp), (_EXIF, metadata.exif), (_ICC, metadata.icc)) if part)
    if flags or metadata.blocks:
        body = [_canvas(flags, header.shape[-2], header.shape[-3]), _chunk(b"ICCP", metadata.icc), *body]
    private = (block.data for block in metadata.blocks)
    return _riff(*body, _chunk(b"EXIF", metadata.exif), _chunk(b"XMP ", metadata.xmp), *private)
