"""GIF. Frames are composed as browsers do it; Pillow only packs and unpacks each frame's ids."""

import io
import struct
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import BinaryIO

import numpy as np

from resizecli.errors import FormatError
from resizecli.formats.common import animation, extras, palette, quantise
from resizecli.formats.common.animation import Change, Disposal, Patch
from resizecli.formats.common.content import Content, refuse_absurd
from resizecli.formats.common.picture import PictureReader
from resizecli.formats.common.pillow import Image, encode, to_image
from resizecli.formats.fit import profiles
from resizecli.formats.metadata.comments import comment_text
from resizecli.formats.options import ReadOptions, WriteOptions
from resizecli.image.header import Animation, Block, Color, Header, Metadata, Picture

_EXTENSION, _IMAGE, _TRAILER = 0x21, 0x2C, 0x3B
_CONTROL, _COMMENT, _APPLICATION = 0xF9, 0xFE, 0xFF
_DISPOSALS: dict[int, Disposal] = {2: "clear", 3: "restore", 4: "restore"}
_HAS_TABLE, _INTERLACED = 0x80, 0x40
_GRAYS = np.arange(256, dtype=np.uint8).repeat(3).tobytes()
_XMP_NAME = b"\x0bXMP DataXMP"
_XMP_END = (
    b"\1" + bytes(range(255, -1, -1)) + b"\0"
)  # XMP is stored bare. This leads any reader of blocks to their end.
_FEW_PIXELS = 1024
_SQUARE = (0, 49)  # Any other code is 64 times the aspect of the pixels, less 15.


@dataclass(frozen=True)
class _Frame:
    patch: Patch
    palette: bytes
    interlaced: int
    coded: bytes


@dataclass
class _Parts:
    frames: list[_Frame] = field(default_factory=list)
    plays: int = 1
    icc: bytes | None = None
    xmp: bytes | None = None
    comments: list[bytes] = field(default_factory=list)
    blocks: list[Block] = field(default_factory=list)
    extras: list[str] = field(default_factory=list)


class GifReader(PictureReader):
    format = "gif"

    def __init__(self, content: Content, options: ReadOptions) -> None:
        super().__init__(content)
        data = content.whole()
        parts = _parse(data)
        self.frames, self.found_extras = parts.frames, parts.extras
        patches = [frame.patch for frame in self.frames]
        first = patches[0]
        width, height = struct.unpack_from("<HH", data, 6)
        width, height = max(width, first.left + first.width), max(height, first.top + first.height)
        alpha = animation.shows_through(patches, width, height)
        frames = Animation(tuple(patch.delay for patch in patches), parts.plays) if len(patches) > 1 else None
        keeps_ids = options.labels and not frames and (first.width, first.height) == (width, height)
        color: Color = "palette" if keeps_ids else "rgb"
        shape = (height, width, 1 if keeps_ids else 3 + alpha)
        header = Header(
            shape=(len(patches), *shape) if frames else shape,
            axes="TYXS" if frames else "YXS",
            dtype=np.dtype(np.uint8),
            color=color,
            alpha=alpha and not keeps_ids,
            palette=self.frames[0].palette if keeps_ids else None,
            animation=frames,
            metadata=Metadata(
                icc=profiles.checked(parts.icc, color, self.notes),
                xmp=parts.xmp,
                text=comment_text(parts.comments),
                blocks=tuple(parts.blocks),
                aspect=None if data[12] in _SQUARE else (data[12] + 15) / 64,
            ),
        )
        refuse_absurd(header, content, 1 << 16)  # Far past LZW's best, since a canvas may be mostly bare.
        self.headers = [header]

    def decode(self, series: int, reduction: int) -> np.ndarray:
        header, first = self.headers[0], self.frames[0]
        if header.palette:
            return np.array(_ids(first))
        if not header.animation and header.shape[:2] == (first.patch.height, first.patch.width):
            return _colors(first)
        images = (_colors(frame) for frame in self.frames)
        return animation.compose([f.patch for f in self.frames], images, header.shape, header.dtype, header.alpha)


def _table(data: bytes, at: int, flags: int) -> bytes:
    return data[at : at + 3 * (2 << (flags & 7))] if flags & _HAS_TABLE else b""


def _blocks_end(data: bytes, at: int) -> int:
    try:
        while length := data[at]:
            at += 1 + length
    except IndexError:
        raise EOFError("it ends too soon") from None
    return at + 1


def _joined(blocks: bytes) -> bytes:
    stream = io.BytesIO(blocks)
    return b"".join(iter(lambda: stream.read(stream.read(1)[0]), b""))


def _parse(data: bytes) -> _Parts:
    shared, parts = _table(data, 13, data[10]), _Parts()
    at, control, kind = 13 + len(shared), (0, 0, 0), 0
    while at < len(data) and (kind := data[at]) != _TRAILER:
        if kind == _EXTENSION:
            start, at = at + 2, _blocks_end(data, at + 2)
            if data[start - 1] == _CONTROL:
                control = struct.unpack_from("<BHB", _joined(data[start:at]))
            else:
                _take_extension(data[start - 2 : at], parts)
        elif kind == _IMAGE:
            left, top, width, height, flags = struct.unpack_from("<HHHHB", data, at + 1)
            own = _table(data, at + 10, flags)
            start = at + 10 + len(own)
            at = _blocks_end(data, start + 1)
            if width * height > 4096 * (at - start):
                raise EOFError(f"{at - start} bytes cannot hold a frame of {width}x{height}")
            (settings, delay, clear_id), control = control, (0, 0, 0)
            alpha, disposal = bool(settings & 1), _DISPOSALS.get(settings >> 2 & 7, "keep")
            alphas = b"\xff" * clear_id + b"\0" if alpha else b""
            entries = palette.from_rgb((own or shared or _GRAYS).ljust(3 * len(alphas), b"\0"), alphas)
            patch = Patch(left, top, width, height, 10 * delay, disposal, True, alpha)
            parts.frames.append(_Frame(patch, entries, flags & _INTERLACED, data[start:at]))
        elif kind == 0:  # Padding, from some old writers.
            at += 1
        else:
            raise ValueError(f"{kind:#x} does not start a block")
    if at >= len(data) and kind != _IMAGE:  # Some writers stop after the last frame, with no trailer.
        raise EOFError("it ends too soon")
    parts.extras += extras.describe(data[at:].lstrip(b";"))
    return parts


def _take_extension(whole: bytes, parts: _Parts) -> None:
    label, body = whole[1], _joined(whole[2:])
    if label == _COMMENT:
        parts.comments.append(body)
    elif label == _APPLICATION and body.startswith((b"NETSCAPE2.0\1", b"ANIMEXTS1.0\1")):
        repeats = int.from_bytes(body[12:14], "little")
        parts.plays = repeats and repeats + 1
    elif label == _APPLICATION and body.startswith(b"ICCRGBG1012"):
        parts.icc = body[11:]
    elif label == _APPLICATION and whole.startswith(_XMP_NAME, 2):
        parts.xmp = whole[2 + len(_XMP_NAME) : -len(_XMP_END)]
    elif label != _APPLICATION or extras.is_content(body):
        parts.extras += extras.describe(body, "in an extension")
    elif not body.startswith((b"NETSCAPE2.0", b"ImageMagick")):  # A buffer's size, and the encoder's gamma.
        parts.blocks.append(Block("private extensions", "gif", whole))


def _ids(frame: _Frame) -> Image.Image:
    """Pillow has no public LZW codec, and composes frames its own way, so each is given to it as a GIF of its own."""
    size = frame.patch.width, frame.patch.height
    alone = struct.pack("<6sHH3xB4xHHB", b"GIF89a", *size, _IMAGE, *size, frame.interlaced) + frame.coded
    return Image.open(io.BytesIO(alone), formats=["GIF"])


def _colors(frame: _Frame) -> np.ndarray:
    image = _ids(frame)
    image.putpalette(frame.palette, "RGBA")
    return np.asarray(image.convert("RGBA" if frame.patch.alpha else "RGB"))


def open_reader(content: Content, options: ReadOptions) -> GifReader:
    return GifReader(content, options)


def write(target: BinaryIO, pictures: Sequence[Picture], options: WriteOptions) -> list[str]:
    header, pixels = pictures[0].header, pictures[0].array
    height, width = header.shape[-3:-1]
    timing, warnings = header.animation, list[str]()
    frames = pixels.reshape(-1, *header.shape[-3:])
    delays = [0]
    if timing:
        shown = _schedule(timing, options, warnings)
        frames, delays = frames if len(shown) == len(frames) else frames[list(shown)], list(shown.values())
    transparent = header.alpha and frames[..., -1].min() < 128
    if header.alpha and (frames[..., -1] % 255).any():
        _lose("GIF has no partial transparency, so each pixel became opaque or clear", options, warnings)
    if header.alpha and not transparent:
        frames = frames[..., :-1]

    shared, blocks = b"", []
    if timing and timing.plays != 1:
        blocks.append(struct.pack("<16sHx", b"\x21\xff\x0bNETSCAPE2.0\3\1", min(max(timing.plays - 1, 0), 0xFFFF)))
    if comment := header.metadata.text.get("Comment", "").encode(errors="replace"):
        parts = (comment[at : at + 255] for at in range(0, len(comment), 255))
        blocks += [bytes([_EXTENSION, _COMMENT]), *(bytes([len(part)]) + part for part in parts), b"\0"]
    if header.metadata.xmp:
        blocks += [bytes([_EXTENSION, _APPLICATION]), _XMP_NAME, header.metadata.xmp, _XMP_END]
    blocks += [block.data for block in header.metadata.blocks]
    # A pixel can only turn clear again if the whole frame before it is cleared.
    changes = (Change(0, 0, frame) for frame in frames) if transparent else animation.changes(frames, alpha=False)
    for delay, change in zip(delays, changes, strict=True):
        ids, entries = (
            (change.pixels[..., 0], header.palette)
            if header.palette
            else _quantise(change, not timing, options, warnings)
        )
        table = palette.entries(entries, int(ids.max()) + 1)[:256]
        clear = np.flatnonzero(table[:, 3] == 0)
        if timing or len(clear):
            settings = (2 if transparent else 1) << 2 | bool(len(clear))
            blocks.append(
                struct.pack("<4BHBx", _EXTENSION, _CONTROL, 4, settings, delay, clear[0] if len(clear) else 0)
            )
        size_code = max((len(table) - 1).bit_length() - 1, 0)
        colors = bytes([_HAS_TABLE | size_code]) + table[:, :3].tobytes().ljust(6 << size_code, b"\0")
        shared = shared or colors
        blocks.append(struct.pack("<BHHHH", _IMAGE, change.left, change.top, ids.shape[1], len(ids)))
        blocks += [b"\0" if colors == shared else colors, _pack(ids)]
    aspect = header.metadata.aspect and min(max(round(64 * header.metadata.aspect - 15), 1), 255)
    screen = struct.pack("<6sHHBxB", b"GIF89a", width, height, shared[0] | 0x70, aspect or 0)
    target.write(b"".join([screen, shared[1:], *blocks, bytes([_TRAILER])]))
    return warnings


def _lose(what: str, options: WriteOptions, warnings: list[str]) -> None:
    if options.labels or options.lossless:
        raise FormatError(f"{what}, which --{'labels' if options.labels else 'lossless'} forbids", "write PNG")
    warnings.append(what)


def _schedule(timing: Animation, options: WriteOptions, warnings: list[str]) -> dict[int, int]:
    """The frames to write, each with its delay in ticks of 10 ms. Browsers show a frame of one tick or none for ten."""
    if min(timing.delays) <= 10:
        warnings.append("frames of 10 ms or less were written as the 100 ms for which browsers show them")
    ticks = animation.ticks([100 if delay <= 10 else delay for delay in timing.delays], 10, 0xFFFF)
    ends, starts, earliest = np.cumsum(ticks).tolist(), {}, 0
    for index, (count, end) in enumerate(zip(ticks, ends, strict=True)):
        if earliest < end:
            starts[index] = max(end - count, earliest)
            earliest = starts[index] + 2
    if len(starts) < len(ticks):
        _lose("GIF shows at most 50 frames a second, so some were left out to keep the pace", options, warnings)
    return dict(zip(starts, np.diff([*starts.values(), max(ends[-1], earliest)]).clip(2, 0xFFFF).tolist(), strict=True))


def _quantise(change: Change, still: bool, options: WriteOptions, warnings: list[str]) -> tuple[np.ndarray, bytes]:
    """Ids and their palette, which are exact where the colours fit."""
    pixels, most = change.pixels, options.palette or 256
    if pixels.shape[-1] == 1 and most == 256:  # Pillow misreads a clear entry among plain grays.
        return pixels[..., 0], palette.from_rgb(_GRAYS)
    approximated = f"GIF holds {most} colours a frame, so the others were approximated"
    # Where colours are being lost anyway, a small change gets a small table, since a full one would outweigh it.
    if change.fresh is not None and approximated in warnings and change.fresh.sum() < _FEW_PIXELS:
        most = min(most, 64)
    choices = [_as_rgb(pixels)] if change.fresh is None else [_as_rgb(change.overlay(False)), _as_rgb(pixels)]
    for choice in choices:  # The clear entry may be one too many.
        if fitting := quantise.exact(choice, most):
            return fitting
    _lose(approximated, options, warnings)
    return quantise.approximate(choices[0], most, may_dither=still)  # In an animation, dither would shimmer.


def _as_rgb(pixels: np.ndarray) -> np.ndarray:
    """Also with any alpha made opaque or clear, and no colour where it is clear."""
    samples = pixels.shape[-1]
    if samples % 2:
        return pixels if samples == 3 else pixels.repeat(3, axis=-1)
    words = np.asarray(to_image(pixels).convert("RGBA")).view("<u4")
    return np.where(words >= 1 << 31, words | 0xFF000000, 0).astype("<u4").view(np.uint8)


def _pack(ids: np.ndarray) -> bytes:
    """The LZW codes, taken from a GIF that Pillow writes for this frame alone."""
    return _parse(encode(to_image(ids[..., None]), "GIF", optimize=False, interlace=False)).frames[0].coded
