"""Putting into libavif's output what its Python binding cannot pass: a profile, EXIF, XMP, delays and a loop count.

This relies on the order and versions of the boxes that libavif writes, so imagecodecs has an upper bound.
"""

import struct
from itertools import groupby

from resizecli.formats.common import animation
from resizecli.formats.common.content import Content
from resizecli.formats.heif import boxes
from resizecli.formats.heif.boxes import Box
from resizecli.formats.metadata.resolution import aspect_terms
from resizecli.image.header import Animation, Header

SAMPLE_ENTRY = (b"mdia", b"minf", b"stbl", b"stsd", b"av01")
XMP_TYPE = b"application/rdf+xml"
_TABLES = SAMPLE_ENTRY[:3]
_PICTURE = 1  # libavif's number for the colour item, which is also the first in `ipma`.
_FOR_EVER = 2**64 - 1


def finish(encoded: bytes, header: Header) -> bytes:
    metadata = header.metadata
    if not (metadata.icc or metadata.exif or metadata.xmp or metadata.aspect or header.animation):
        return encoded
    root = boxes.parse(Content(encoded))
    root.children.pop()  # The pixel data, which libavif writes last.
    pixels_at = len(bytes(root)) + 8
    payload, meta, tracks = encoded[pixels_at:], root.one(b"meta"), root.all(b"moov", b"trak")
    if metadata.icc:
        _add_property(meta, tracks, Box(b"colr", b"prof" + metadata.icc))
    if terms := aspect_terms(metadata):
        _add_property(meta, tracks, Box(b"pasp", struct.pack(">II", *terms)))
    if header.animation:
        _set_timing(root.one(b"moov"), header.animation)

    places = {item: extents for item, (_, extents) in boxes.locations(meta).items()}
    added: dict[int, Box] = {}
    for kind, block in (
        (b"Exif\0", metadata.exif and bytes(4) + metadata.exif),
        (b"mime\0" + XMP_TYPE + b"\0", metadata.xmp),
    ):
        if block:
            item = max(places) + 1
            places[item], payload = [(pixels_at + len(payload), len(block))], payload + block
            added[item] = Box(b"infe", struct.pack(">IHH", 2 << 24, item, 0) + kind)
    indexes = [(meta, list(places))]
    if added:
        _list_items(meta, added)
        if tracks:  # Players look for a sequence's metadata in its track.
            listing = Box(b"iinf", struct.pack(">IH", 0, len(added)), list(added.values()))
            tracks[0].children.append(Box(b"meta", bytes(4), [meta.one(b"hdlr"), Box(b"iloc"), listing]))
            indexes.append((tracks[0].children[-1], list(added)))

    def locate(shift: int) -> None:
        for index, items in indexes:
            moved = {item: [(start + shift, length) for start, length in places[item]] for item in items}
            index.one(b"iloc").data = boxes.location_box(moved).data

    locate(0)  # To learn how far the pixel data moves.
    shift = len(bytes(root)) + 8 - pixels_at
    locate(shift)
    for box in root.all(b"moov", b"trak", *_TABLES, b"stco"):
        box.data = box.data[:8] + b"".join((at + shift).to_bytes(4) for (at,) in struct.iter_unpack(">I", box.data[8:]))
    return bytes(root) + bytes(Box(b"mdat", payload))


def _add_property(meta: Box, tracks: list[Box], box: Box) -> None:
    known, links = meta.one(b"iprp", b"ipco").children, meta.one(b"iprp", b"ipma")
    known.append(box)
    count = links.data[10]
    end = 11 + count
    links.data = links.data[:10] + bytes([count + 1]) + links.data[11:end] + bytes([len(known)]) + links.data[end:]
    if tracks:
        tracks[0].one(*SAMPLE_ENTRY).children.append(box)


def _list_items(meta: Box, entries: dict[int, Box]) -> None:
    listing = meta.one(b"iinf")
    listing.children += entries.values()
    listing.data = struct.pack(">IH", 0, len(listing.children))
    if not meta.all(b"iref"):
        meta.children.insert(meta.children.index(listing) + 1, Box(b"iref", bytes(4)))
    meta.one(b"iref").children += [Box(b"cdsc", struct.pack(">HHH", item, 1, _PICTURE)) for item in entries]


def _set_timing(movie: Box, timing: Animation) -> None:
    """Times are in milliseconds. Creation dates are cleared, so that a rerun gives the same bytes."""
    delays = [max(delay, 1) for delay in animation.ticks(timing.delays, 1, 2**32 - 1)]
    runs = [struct.pack(">II", len(list(run)), delay) for delay, run in groupby(delays)]
    once = sum(delays)
    total = once * timing.plays or _FOR_EVER

    def restate(box: Box, fields: bytes) -> None:
        box.data = box.data[:4] + bytes(16) + fields + box.data[20 + len(fields) :]

    restate(movie.one(b"mvhd"), struct.pack(">IQ", 1000, total))
    for track in movie.all(b"trak"):
        restate(track.one(b"tkhd"), track.one(b"tkhd").data[20:28] + total.to_bytes(8))
        restate(track.one(b"mdia", b"mdhd"), struct.pack(">IQ", 1000, once))
        track.one(b"edts", b"elst").data = struct.pack(">IIQQI", 1 << 24 | (timing.plays != 1), 1, once, 0, 1 << 16)
        track.one(*_TABLES, b"stts").data = struct.pack(">II", 0, len(runs)) + b"".join(runs)
