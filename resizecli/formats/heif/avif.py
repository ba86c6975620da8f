"""AVIF, of 8, 10 or 12 bits, still or animated."""

import struct
from collections.abc import Sequence
from dataclasses import replace
from typing import BinaryIO

import imagecodecs
import numpy as np

from resizecli.formats.catalog import FORMATS
from resizecli.formats.common.content import Content
from resizecli.formats.common.picture import PictureReader
from resizecli.formats.fit import profiles
from resizecli.formats.fit.adapt import is_lossless
from resizecli.formats.fit.depth import packed, rescale, white_of
from resizecli.formats.heif import boxes, muxing
from resizecli.formats.heif.boxes import Box, Fields
from resizecli.formats.heif.muxing import SAMPLE_ENTRY, XMP_TYPE
from resizecli.formats.heif.survey import AVIF_ALPHA, survey
from resizecli.formats.metadata import exif
from resizecli.formats.metadata.resolution import aspect_of
from resizecli.formats.options import ReadOptions, WriteOptions
from resizecli.image.header import Animation, Coding, Color, Header, Metadata, Picture

DEFAULT_QUALITY = 70

_SPEEDS = {None: 6, "fast": 9, "best": 5}  # From 7 on, libaom takes shortcuts that cost a sixth more bytes.
_LOSSLESS_QUALITY = 100
# EXIF's orientation, by mirror (none, top with bottom, left with right) and then by anticlockwise quarter turns.
_ORIENTATIONS = ((1, 8, 3, 6), (4, 5, 2, 7), (2, 7, 4, 5))


class AvifReader(PictureReader):
    format = "avif"

    def __init__(self, content: Content) -> None:
        super().__init__(content)
        root, still = boxes.parse(content), content.head[8:12] == b"avif"
        tracks = [track for track in root.all(b"moov", b"trak") if track.all(*SAMPLE_ENTRY) and not still]
        self.survey = survey(content, root, tracks, reads_all_pictures=False)
        self.found_extras = self.survey.extras
        if tracks:
            track = next((track for track in tracks if not track.all(*SAMPLE_ENTRY, b"auxi")), tracks[0])
            traits, frames = track.one(*SAMPLE_ENTRY), _timing(track, content.size)
            width, height = struct.unpack_from(">HH", traits.data, 24)
            alpha = any(track.all(*SAMPLE_ENTRY, b"auxi") for track in tracks)
            metas = track.all(b"meta") + root.all(b"meta")
        else:
            metas, frames = root.all(b"meta"), None
            traits, alpha = _primary_item(root.one(b"meta"))
            width, height = struct.unpack_from(">II", traits.one(b"ispe").data, 4)

        self.stored_size, self.window = (height, width), (slice(None), slice(None))
        for aperture in traits.all(b"clap"):
            (left, width), (top, height) = _clean_aperture(aperture.data, width, height)
            self.window = slice(top, top + height), slice(left, left + width)
        flags = traits.one(b"av1C").data[2]
        self.bits = 8 if not flags & 0x40 else 12 if flags & 0x20 else 10
        color: Color = "gray" if flags & 0x10 else "rgb"
        turns = next((box.data[0] & 3 for box in traits.all(b"irot")), 0)
        mirror = next((1 + (box.data[0] & 1) for box in traits.all(b"imir")), 0)
        aspect = next((aspect_of(*struct.unpack(">II", box.data)) for box in traits.all(b"pasp")), None)
        shape = (height, width, (1 if color == "gray" else 3) + alpha)
        colors = {box.data[:4]: box.data[4:] for box in traits.all(b"colr")}
        tags = struct.unpack_from(">HHHB", colors.get(b"nclx", b"\0\2\0\2\0\2\x80"))
        self.headers = [
            Header(
                shape=(len(frames.delays), *shape) if frames else shape,
                axes="TYXS" if frames else "YXS",
                dtype=np.dtype(np.uint8 if self.bits == 8 else np.uint16),
                color=color,
                alpha=alpha,
                orientation=_ORIENTATIONS[mirror][turns],  # EXIF's own is only a copy here.
                bits=self.bits if self.bits > 8 else None,
                animation=frames,
                metadata=replace(self._metadata(colors, tags, metas, color), aspect=aspect),
                coding=Coding(self.format, lossless=tags[2] == 0),  # RGB is stored as such for no other reason.
            )
        ]

    def _metadata(self, colors: dict[bytes, bytes], tags: tuple[int, ...], metas: list[Box], color: str) -> Metadata:
        primaries, transfer, matrix, full = tags
        exif_block = xmp = None
        for meta in metas:
            for item, kind in boxes.item_types(meta).items():
                if kind.startswith(b"Exif") and not exif_block:
                    block = boxes.item_data(self.content, meta, item)
                    exif_block = block[4 + int.from_bytes(block[:4]) :]
                elif kind.startswith(b"mime") and XMP_TYPE in kind and not xmp:
                    xmp = boxes.item_data(self.content, meta, item)
        return Metadata(
            icc=profiles.checked(colors.get(b"prof") or colors.get(b"rICC"), color, self.notes),
            cicp=profiles.notable((primaries, transfer, matrix, full >> 7)),
            exif=exif_block,
            blocks=self.survey.blocks,
            xmp=xmp,
            dpi=exif.display(exif_block, self.notes)[1],
        )

    def decode(self, series: int, reduction: int) -> np.ndarray:
        header = self.headers[0]
        self.survey.refuse_zeroed(self.content.whole())
        pixels = imagecodecs.avif_decode(self.content.whole(), numthreads=1)
        pixels = pixels.reshape(*header.shape[:-3], *self.stored_size, -1)[(..., *self.window, slice(None))]
        return rescale(pixels, 2**self.bits - 1, white_of(header.dtype))


def _primary_item(meta: Box) -> tuple[Box, bool]:
    """Its properties, and whether it has alpha. A grid leaves some of both to its tiles."""
    primary = boxes.primary_item(meta)
    parts = [primary, *boxes.references(meta, b"dimg").get(primary, [])[:1]]
    traits = boxes.properties(meta, primary)
    traits += [box for box in boxes.properties(meta, parts[-1]) if box.kind == b"av1C"]
    alpha = any(
        box.kind == b"auxC" and AVIF_ALPHA in box.data
        for item, owners in boxes.references(meta, b"auxl").items()
        if set(owners) & set(parts)
        for box in boxes.properties(meta, item)
    )
    return Box(b"", b"", traits), alpha


def _clean_aperture(data: bytes, *sides: int) -> list[tuple[int, int]]:
    """The start and length, along x and then y, of the part that is shown."""
    width, height, *shifts = (top / bottom for top, bottom in struct.iter_unpack(">iI", data))
    spans = [(round((s - n) / 2 + shift), round(n)) for s, n, shift in zip(sides, (width, height), shifts, strict=True)]
    if not all(length > 0 and 0 <= start <= side - length for (start, length), side in zip(spans, sides, strict=True)):
        raise ValueError("its visible area lies outside its pixels")
    return spans


def _timing(track: Box, file_size: int) -> Animation | None:
    media, delays = track.one(b"mdia", b"mdhd").data, list[float]()
    per_second = struct.unpack_from(">I", media, 20 if media[0] else 12)[0]
    for count, delay in struct.iter_unpack(">II", track.one(*SAMPLE_ENTRY[:3], b"stts").data[8:]):
        if len(delays) + count > file_size:
            raise ValueError("it claims more frames than it has bytes")
        delays += [1000 * delay / per_second] * count
    plays = 0
    for edits in track.all(b"edts", b"elst"):
        fields, stated = Fields(edits.data), track.one(b"tkhd").data
        wide, repeats = fields.take(1), fields.take(3) & 1
        fields.take(4)
        once, total = fields.take(8 if wide else 4), stated[28:36] if stated[0] else stated[20:24]
        plays = 1 if not repeats else -(-int.from_bytes(total) // once) if total.strip(b"\xff") else 0
    return Animation(tuple(delays), plays if plays < 2**31 else 0) if len(delays) > 1 else None


def open_reader(content: Content, options: ReadOptions) -> AvifReader:
    return AvifReader(content)


def write(target: BinaryIO, pictures: Sequence[Picture], options: WriteOptions) -> list[str]:
    header, pixels = pictures[0].header, pictures[0].array
    bits = (header.bits or 12) if header.dtype == np.uint16 else 8
    pixels = rescale(pixels, white_of(header.dtype), 2**bits - 1)
    lossless = is_lossless(FORMATS["avif"], header, options)
    quality = DEFAULT_QUALITY if options.quality is None else min(options.quality, _LOSSLESS_QUALITY - 1)
    if header.color == "gray" and not lossless:  # imagecodecs takes any single channel as lossless.
        pixels = pixels[..., [0, 0, 0, 1][: 3 + header.alpha]]
    primaries, transfer, *_ = header.metadata.cicp or ((2, 2) if header.metadata.icc else (1, 13))
    encoded = imagecodecs.avif_encode(
        packed(pixels),
        _LOSSLESS_QUALITY if lossless else quality,
        speed=_SPEEDS[options.compression],
        bitspersample=bits,
        pixelformat=None if lossless else "yuv400" if header.color == "gray" else f"yuv{options.chroma or 444}",
        primaries=primaries,
        transfer=transfer,
        numthreads=1,  # Files are the unit of parallel work, and the bytes must not depend on -j.
    )
    target.write(muxing.finish(bytes(encoded), header))
    return []
