"""PNG and APNG."""

import logging
import struct
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from fractions import Fraction
from functools import partial
from typing import TYPE_CHECKING, BinaryIO

import imagecodecs
import numpy as np

from resizecli.errors import FormatError
from resizecli.formats.common import animation, extras, palette
from resizecli.formats.common.animation import Change, Disposal, Patch
from resizecli.formats.common.content import Content, refuse_absurd
from resizecli.formats.common.picture import CopyingReader
from resizecli.formats.fit.depth import widen_range
from resizecli.formats.metadata import exif
from resizecli.formats.options import ReadOptions, WriteOptions
from resizecli.formats.png import ancillary, scanlines
from resizecli.formats.png.scanlines import GRAY, GRAY_ALPHA, PALETTE, RGB, RGB_ALPHA, Buffer, chunk
from resizecli.image.header import Animation, Color, Header, Metadata, Picture
from resizecli.image.lazy import LazyArray, Shape, Stored, whole

if TYPE_CHECKING:
    from resizecli.formats.png.top_down import TopDown

logging.getLogger("imagecodecs").addHandler(logging.NullHandler())  # libpng's warnings.

_DEPTHS = {GRAY: (1, 2, 4, 8, 16), RGB: (8, 16), PALETTE: (1, 2, 4, 8), GRAY_ALPHA: (8, 16), RGB_ALPHA: (8, 16)}
_KINDS = {1: GRAY, 2: GRAY_ALPHA, 3: RGB, 4: RGB_ALPHA}
_DISPOSALS: tuple[Disposal, ...] = ("keep", "clear", "restore")
_STRUCTURE = (b"IHDR", b"PLTE", b"tRNS", b"acTL")
_CODED = frozenset((*_STRUCTURE, b"IDAT", b"fcTL", b"fdAT", *ancillary.WITH_PIXELS))
_FRAME_CONTROL = struct.Struct(">IIIIIHHBB")
_LARGE = 1 << 26  # Bytes of pixels, above which rows are decoded in bands. That is a little slower.
_MAX_CHUNK = 1 << 22

Span = tuple[int, int]  # Of a chunk's name and data, which its checksum covers.


class PngReader(CopyingReader):
    format = "png"

    def __init__(self, content: Content, options: ReadOptions) -> None:
        super().__init__(content)
        self.images: list[list[Span]] = [[]]
        self.coded: list[Span] = []  # The chunks that a copy of the pixels needs.
        structure, described, controls = self._walk()
        width, height, self.depth, self.kind, *methods, self.interlaced = struct.unpack(">IIBBBBB", structure[b"IHDR"])
        if self.depth not in _DEPTHS.get(self.kind, ()) or any(methods) or self.interlaced > 1:
            raise ValueError(f"colour type {self.kind} at {self.depth} bits is not valid")

        transparency = structure.get(b"tRNS", b"")
        if self.kind == PALETTE:
            if len(structure.get(b"PLTE", b"")) not in range(3, 769, 3):
                raise ValueError("its palette is missing or broken")
            transparency = transparency[: len(structure[b"PLTE"]) // 3].rstrip(b"\xff")
        elif len(transparency) != {GRAY: 2, RGB: 6}.get(self.kind):
            transparency = b""
        self.colors = chunk(b"PLTE", structure[b"PLTE"]) if self.kind == PALETTE else []
        self.colors += chunk(b"tRNS", transparency) if transparency else []
        alpha = bool(transparency) or self.kind in (GRAY_ALPHA, RGB_ALPHA)

        self.patches, frames = [], None
        if b"acTL" in structure and controls:
            count, plays = struct.unpack(">II", structure[b"acTL"])
            if count != len(controls):
                raise ValueError(f"it holds {len(controls)} of its {count} frames")
            self.patches = [_patch(control, width, height, alpha) for control in controls]
            alpha = alpha or animation.shows_through(self.patches, width, height)
            frames = Animation(tuple(patch.delay for patch in self.patches), plays) if count > 1 else None
        # A first image with no frame control is only for older viewers.
        self.has_fallback = len(self.images) > max(len(self.patches), 1)
        self.images = self.images[-len(self.patches) :]
        if self.has_fallback:
            self.found_extras.append(extras.SECOND_PICTURE)

        color: Color = "gray" if self.kind in (GRAY, GRAY_ALPHA) else "rgb"
        if self.kind == PALETTE and options.labels and not self.patches:
            color, alpha = "palette", False
        elif self.kind == PALETTE and not options.labels:
            self.notes.append(palette.EXPANDED)
            self.decoding_notes = (palette.EXPANDED,)
        metadata = ancillary.read(described, color, self.notes, self.found_extras)
        self.narrow = metadata.cicp is not None and not metadata.cicp[3] and not options.labels
        orientation, dpi = exif.display(metadata.exif, self.notes)
        shape = (height, width, (3 if color == "rgb" else 1) + alpha)
        header = Header(
            shape=(len(self.patches), *shape) if frames else shape,
            axes="TYXS" if frames else "YXS",
            dtype=np.dtype(np.uint16 if self.depth == 16 else np.uint8),
            color=color,
            alpha=alpha,
            orientation=orientation,
            palette=palette.from_rgb(structure[b"PLTE"], transparency) if color == "palette" else None,
            bits=self.depth if self.depth < 8 and self.kind == GRAY else None,
            animation=frames,
            metadata=replace(metadata, dpi=dpi) if dpi and not metadata.dpi else metadata,
        )
        refuse_absurd(header, content, 1032 * 8 // self.depth)  # Deflate's best ratio.
        self.headers = [header]
        is_plain = self.depth >= 8 and not (self.interlaced or self.colors or self.patches or self.narrow)
        self.streams = self.is_sequential = is_plain and height * width * shape[-1] * self.depth > 8 * _LARGE
        self._streamed: TopDown | None = None

    def _walk(self) -> tuple[dict[bytes, bytes], list[ancillary.Chunk], list[bytes]]:
        structure: dict[bytes, bytes] = {}
        described, controls = list[ancillary.Chunk](), []
        for name, span in self._chunks():
            if name in _CODED:
                self.coded.append(span)
            if name in (b"IDAT", b"fdAT"):
                self.images[0 if name == b"IDAT" else -1].append(span)
            elif name == b"fcTL":
                controls.append(bytes(self._verified(span)))
                if self.images[0]:
                    self.images.append([])
            elif name in _STRUCTURE:
                structure.setdefault(name, bytes(self._verified(span)))
            elif name == b"CgBI":
                raise FormatError("this is Apple's private variant of PNG", "revert it with Xcode's pngcrush first")
            elif not (name.isalpha() and name[:1].islower()):
                raise ValueError(f"{name!r} is not a known chunk")
            else:
                try:
                    described.append((name, bytes(self._verified(span))))
                except ValueError:
                    described.append((name, None))
        return structure, described, controls

    def _chunks(self) -> Iterator[tuple[bytes, Span]]:
        at, size = len(scanlines.SIGNATURE), self.content.size
        while at + 12 <= size:  # To the end, since metadata may follow the pixels.
            length, name = struct.unpack(">I4s", self.content.part(at, at + 8))
            if name == b"IEND":
                if at + 12 < size:
                    self.found_extras += extras.describe(self.content.part(at + 12, size))
                return
            if at + 12 + length > size:
                break
            yield name, (at + 4, at + 8 + length)
            at += 12 + length
        raise EOFError("it ends too soon")

    def _verified(self, span: Span) -> memoryview:
        data: Buffer = memoryview(self.content.part(span[0], span[1] + 4))
        if imagecodecs.deflate_crc32(data[:-4]) != int.from_bytes(data[-4:]):
            raise ValueError("a checksum does not match")
        return data[8 if data[:4] == b"fdAT" else 4 : -4]

    def decode(self, series: int, reduction: int) -> np.ndarray:
        header = self.headers[0]
        if self.streams:
            return self._top_down().read(whole(header.shape))
        if self.patches:
            images = (self._image(spans, p.width, p.height) for spans, p in zip(self.images, self.patches, strict=True))
            pixels = animation.compose(self.patches, images, header.shape, header.dtype, header.alpha)
        else:
            pixels = self._image(self.images[0], header.shape[1], header.shape[0])
        return widen_range(pixels, header.alpha) if self.narrow else pixels

    def _top_down(self) -> "TopDown":
        from resizecli.formats.png.top_down import TopDown  # It imports ISA-L.

        return TopDown(partial(map, self._verified, self.images[0]), self.headers[0])

    def array(self, series: int = 0, reduction: int = 1) -> LazyArray:
        """Rows are dropped once they are read only for a caller who will check the rest of the file."""
        kept = super().array()
        if not self.streams:
            return kept
        return Stored(
            lambda region: self._streamed.read(region) if self._streamed else kept[region],
            kept.shape,
            kept.dtype,
            self.grain(series),
        )

    def grain(self, series: int) -> Shape:
        shape = self.headers[0].shape
        return (1, *shape[1:]) if self.streams else shape

    def postpone_check(self) -> Callable[[], None]:
        if not self.streams:
            return super().postpone_check()
        self._streamed = self._top_down()
        return self._streamed.verify

    def _image(self, spans: list[Span], width: int, height: int) -> np.ndarray:
        parts = [self._verified(span) for span in spans]
        if not self.headers[0].palette:
            return scanlines.decode(parts, width, height, self.depth, self.kind, self.interlaced, self.colors)
        scaled = scanlines.decode(parts, width, height, self.depth, GRAY, self.interlaced, ())
        return scaled // (255 // (2**self.depth - 1))  # As grays, the ids were scaled to fill a byte.

    def can_copy(self, options: WriteOptions) -> bool:
        return not (self.has_fallback or self.narrow) and super().can_copy(options)

    def with_metadata(self, metadata: Metadata, warnings: list[str]) -> bytes:
        first, *rest = (self.content.part(start - 4, end + 4) for start, end in self.coded)
        return b"".join([scanlines.SIGNATURE, first, *ancillary.write(metadata), *rest, *chunk(b"IEND")])


def _patch(control: bytes, canvas_width: int, canvas_height: int, alpha: bool) -> Patch:
    _, width, height, left, top, numerator, denominator, disposal, blends = _FRAME_CONTROL.unpack(control)
    if not (0 < width <= canvas_width - left and 0 < height <= canvas_height - top):
        raise ValueError("a frame lies outside the picture")
    delay = 1000 * numerator / (denominator or 100)
    return Patch(left, top, width, height, delay, _DISPOSALS[disposal], bool(blends), alpha)


def open_reader(content: Content, options: ReadOptions) -> PngReader:
    return PngReader(content, options)


def write(target: BinaryIO, pictures: Sequence[Picture], options: WriteOptions) -> list[str]:
    header, pixels = pictures[0].header, pictures[0].array
    height, width = header.shape[-3:-1]
    colors = header.palette
    if options.palette and not colors:
        pixels, colors = _quantised(pixels, options.palette, not header.animation)
    changes = list(animation.changes(pixels, header.alpha and not colors)) if header.animation else []
    # Frames that show the last one through need alpha, which is worth its bytes if they outweigh the other frames.
    saved = sum(change.pixels.size * (-1 if change.fresh is None else 1) for change in changes)
    overlays = not colors and bool(changes) and (header.alpha or saved > 0)
    samples = pixels.shape[-1] + (overlays and not header.alpha)
    depth, kind = header.dtype.itemsize * 8, PALETTE if colors else _KINDS[samples]
    if options.palette and colors:
        depth = next(bits for bits in _DEPTHS[PALETTE] if max(len(colors) // 4 - 1, pixels.max()) < 2**bits)
    if options.labels and kind == GRAY and header.bits in (1, 2, 4) and not changes:  # Ids are stored as they were.
        ids, remainder = np.divmod(pixels, 255 // (2**header.bits - 1))
        if not remainder.any():
            pixels, depth = ids, header.bits

    pieces = scanlines.image_header(width, height, depth, kind, options.progressive)
    pieces += ancillary.write(header.metadata)
    if colors:
        entries = palette.entries(colors, int(pixels.max()) + 1)[:256]
        pieces += chunk(b"PLTE", entries[:, :3].tobytes())
        if alphas := entries[:, 3].tobytes().rstrip(b"\xff"):
            pieces += chunk(b"tRNS", alphas)
    if header.animation:
        changes = [_overlaid(one, header.alpha) if overlays else one._replace(fresh=None) for one in changes]
        pieces += _frames(changes, header.animation, depth, options)
    else:
        for part in _encode(pixels, depth, options):
            pieces += chunk(b"IDAT", part)
    target.write(b"".join(pieces + chunk(b"IEND")))
    return []


def _quantised(pixels: np.ndarray, most: int, still: bool) -> tuple[np.ndarray, bytes]:
    """Ids, and one palette for all frames."""
    from resizecli.formats.common import quantise  # It loads Pillow.

    stacked = pixels.reshape(-1, *pixels.shape[-2:])
    if stacked.shape[-1] == 1:
        stacked = stacked.repeat(3, axis=-1)
    ids, colors = quantise.exact(stacked, most) or quantise.approximate(stacked, most, may_dither=still)
    return ids.reshape(*pixels.shape[:-1], 1), colors


def _overlaid(change: Change, alpha: bool) -> Change:
    pixels = change.overlay(alpha)
    return change._replace(pixels=pixels if change.fresh is None else pixels * change.fresh[..., None])


def _encode(pixels: np.ndarray, depth: int, options: WriteOptions) -> list[memoryview]:
    stream = memoryview(scanlines.encode(pixels, depth, options.compression, options.progressive))
    return [stream[at : at + _MAX_CHUNK] for at in range(0, len(stream), _MAX_CHUNK)]


def _frames(frames: list[Change], timing: Animation, depth: int, options: WriteOptions) -> list[Buffer]:
    pieces, number = chunk(b"acTL", struct.pack(">II", len(frames), timing.plays)), 0
    for delay, (left, top, patch, fresh) in zip(timing.delays, frames, strict=True):
        seconds = min(delay / 1000, 0xFFFF)
        ratio = Fraction(seconds).limit_denominator(int(0xFFFF / max(seconds, 1))).as_integer_ratio()
        first = number == 0
        place = patch.shape[1], len(patch), left, top
        pieces += chunk(b"fcTL", _FRAME_CONTROL.pack(number, *place, *ratio, 0, fresh is not None))
        number += 1
        for part in _encode(patch, depth, options):
            pieces += chunk(b"IDAT", part) if first else chunk(b"fdAT", number.to_bytes(4), part)
            number += not first
    return pieces
