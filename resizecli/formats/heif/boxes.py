"""The container of AVIF and HEIC (ISO/IEC 14496-12 and 23008-12): a tree of boxes, some of which describe items."""

import struct
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice

from resizecli.formats.common.content import Content

# Boxes that hold boxes, and the bytes that come before the first of them.
_PARENTS = {b"meta": 4, b"iref": 4, b"stsd": 8, b"av01": 78} | dict.fromkeys(
    (b"iprp", b"ipco", b"moov", b"trak", b"edts", b"mdia", b"minf", b"stbl"), 0
)
_MAX_DEPTH = 12


@dataclass
class Box:
    kind: bytes
    data: bytes = b""
    children: list["Box"] = field(default_factory=list)
    span: tuple[int, int] = (0, 0)  # The offset and length in the file, with its header.

    def all(self, *path: bytes) -> list["Box"]:
        found = [child for child in self.children if child.kind == path[0]]
        return [box for child in found for box in child.all(*path[1:])] if path[1:] else found

    def one(self, *path: bytes) -> "Box":
        if found := self.all(*path):
            return found[0]
        raise ValueError(f"it has no {path[-1].decode()} box")

    def __bytes__(self) -> bytes:
        body = self.data + b"".join(map(bytes, self.children))
        return struct.pack(">I4s", 8 + len(body), self.kind) + body if self.kind else body


def parse(content: Content) -> Box:
    """The whole file, as a box with no kind. Pixel data is left out. Raises EOFError if a box is cut short."""
    return Box(b"", b"", list(_boxes(content, 0, content.size, 0)))


def _boxes(content: Content, at: int, end: int, depth: int) -> Iterator[Box]:
    while at + 8 <= end:
        size, kind = struct.unpack(">I4s", content.part(at, at + 8))
        if kind == b"ftyp" and at:  # Another file starts here.
            return
        first, start = at, at + (16 if size == 1 else 8)
        at = at + int.from_bytes(content.part(at + 8, start)) if size == 1 else at + size if size else end
        if not start <= at <= end or depth > _MAX_DEPTH:
            if depth == 0 and not kind.isalpha():  # Some phones append data of their own.
                return
            raise EOFError("it ends too soon")
        span = first, at - first
        skip = (6 if content.part(start, start + 1) == b"\0" else 8) if kind == b"iinf" else _PARENTS.get(kind)
        if skip is None:
            yield Box(kind, b"" if kind == b"mdat" else content.part(start, at), span=span)
        else:
            yield Box(kind, content.part(start, start + skip), list(_boxes(content, start + skip, at, depth + 1)), span)


class Fields:
    """Big-endian numbers, one after another."""

    def __init__(self, data: bytes) -> None:
        self.data, self.at = data, 0

    def take(self, size: int) -> int:
        self.at += size
        if self.at > len(self.data):
            raise ValueError("a box is too short")
        return int.from_bytes(self.data[self.at - size : self.at])


def primary_item(meta: Box) -> int:
    return int.from_bytes(meta.one(b"pitm").data[4:])


def properties(meta: Box, item: int) -> list[Box]:
    known = meta.one(b"iprp", b"ipco").children
    for box in meta.all(b"iprp", b"ipma"):
        fields = Fields(box.data)
        version, wide = fields.take(1), fields.take(3) & 1
        for _ in range(fields.take(4)):
            owner = fields.take(4 if version else 2)
            numbers = [fields.take(1 + wide) & (0x7FFF if wide else 0x7F) for _ in range(fields.take(1))]
            if owner == item:
                return [known[number - 1] for number in numbers if number]
    return []


def references(meta: Box, kind: bytes) -> dict[int, list[int]]:
    """For each item that refers in this way to others, those others."""
    found = {}
    for parent in meta.all(b"iref"):
        size = 4 if parent.data[0] else 2
        for box in parent.all(kind):
            fields = Fields(box.data)
            source = fields.take(size)
            found[source] = [fields.take(size) for _ in range(fields.take(2))]
    return found


def item_types(meta: Box) -> dict[int, bytes]:
    """Each item's four-letter type, followed by its name and any content type."""
    types = {}
    for box in meta.all(b"iinf", b"infe"):
        size = 4 if box.data[0] > 2 else 2
        types[int.from_bytes(box.data[4 : 4 + size])] = box.data[6 + size :]
    return types


def hidden_items(meta: Box) -> set[int]:
    """The items that are not for showing."""
    entries = meta.all(b"iinf", b"infe")
    return {int.from_bytes(box.data[4 : 8 if box.data[0] > 2 else 6]) for box in entries if box.data[3] & 1}


Extents = list[tuple[int, int]]  # Offsets and lengths.


def locations(meta: Box) -> dict[int, tuple[bool, Extents]]:
    """For each item: whether it lies in the `idat` box rather than the file, and where."""
    fields, found = Fields(meta.one(b"iloc").data), {}
    version, sizes = fields.take(4) >> 24, fields.take(2)
    offset_size, length_size, base_size, index_size = (sizes >> shift & 15 for shift in (12, 8, 4, 0))
    for _ in range(fields.take(4 if version == 2 else 2)):
        item = fields.take(4 if version == 2 else 2)
        inside = bool(version and fields.take(2) & 15)
        fields.take(2)
        base, extents = fields.take(base_size), []
        for _ in range(min(fields.take(2), 0xFFFF if length_size else 1)):
            fields.take(index_size if version else 0)
            extents.append((base + fields.take(offset_size), fields.take(length_size)))
        found[item] = inside, extents
    return found


def item_data(content: Content, meta: Box, item: int) -> bytes:
    inside, extents = locations(meta)[item]
    source = Content(meta.one(b"idat").data) if inside else content
    if any(start + length > source.size for start, length in extents) or sum(n for _, n in extents) > source.size:
        raise EOFError("it ends too soon")
    return b"".join(source.part(start, start + length) for start, length in extents)


def track_extents(track: Box) -> Extents:
    """Where each run of a track's samples lies."""
    table = track.one(b"mdia", b"minf", b"stbl")
    starts = [
        start
        for kind, layout in ((b"stco", ">I"), (b"co64", ">Q"))
        for box in table.all(kind)
        for (start,) in struct.iter_unpack(layout, box.data[8:])
    ]
    counts = {first: count for first, count, _ in struct.iter_unpack(">III", table.one(b"stsc").data[8:])}
    sizes = table.one(b"stsz").data
    each, listed = int.from_bytes(sizes[4:8]), (size for (size,) in struct.iter_unpack(">I", sizes[12:]))
    extents, count = [], 0
    for number, start in enumerate(starts, 1):
        count = counts.get(number, count)
        extents.append((start, each * count or sum(islice(listed, count))))
    return extents


def location_box(places: dict[int, Extents]) -> Box:
    rows = [
        struct.pack(">HHH", item, 0, len(extents)) + b"".join(struct.pack(">II", *extent) for extent in extents)
        for item, extents in places.items()
    ]
    return Box(b"iloc", struct.pack(">IBBH", 0, 0x44, 0, len(rows)) + b"".join(rows))
