"""EXIF as tables of raw entries. Writing always rebuilds it, so only what was chosen survives."""

import struct
from dataclasses import dataclass, field
from typing import Any

Entry = tuple[int, int, bytes]  # TIFF type, count, and the value in the block's byte order.
Table = dict[int, Entry]

ORIENTATION, X_RESOLUTION, Y_RESOLUTION, RESOLUTION_UNIT = 0x0112, 0x011A, 0x011B, 0x0128
ARTIST, COPYRIGHT, MAKER_NOTE, PIXEL_WIDTH, PIXEL_HEIGHT = 0x013B, 0x8298, 0x927C, 0xA002, 0xA003
_PHOTO, _GPS, _INTEROP = 0x8769, 0x8825, 0xA005
_ASCII, _SHORT, _LONG, _RATIONAL = 2, 3, 4, 5
_SIZES = {1: 1, 2: 1, 3: 2, 4: 4, 5: 8, 6: 1, 7: 1, 8: 2, 9: 4, 10: 8, 11: 4, 12: 8, 13: 4, 129: 1}
_ORDERS = {b"II*\0": "<", b"MM\0*": ">"}
_ENTRY = {order: struct.Struct(order + "HHII") for order in "<>"}
_MAX_PADDING = 16384
FAULTY = "part of the EXIF metadata is faulty and was left out"

# fmt: off
SAFE = frozenset((
    0x010F, 0x0110, 0xA433, 0xA434, 0xA432,  # Make and model of camera and lens. No serial numbers.
    0x829A, 0x829D, 0x8822, 0x8827, 0x9204, 0x9207, 0x9209, 0x920A, 0xA405,  # Exposure, flash, focal length.
    0x0132, 0x9003, 0x9004, 0x9010, 0x9011, 0x9012, 0x9290, 0x9291, 0x9292,  # Times.
    ARTIST, COPYRIGHT, 0x9C9D, 0xA437,  # Author, as Windows and EXIF 3 put it too.
    0x013E, 0x013F, 0xA001, 0xA500, 0x0001,  # Colour: white, primaries, space, gamma, and Adobe RGB's index.
    0x9000,  # Version.
))
COLOR = frozenset((0x012D, 0x013E, 0x013F, 0xA001, 0xA500))
# True only of the pixels as they were stored; pointers to them or to previews; and blocks with a policy of their own.
STALE = frozenset((
    *range(0x00FE, 0x010A), 0x010A, 0x0111, ORIENTATION, *range(0x0115, 0x011A), 0x011C, 0x013D, *range(0x0140, 0x0146),
    0x014A, *range(0x0152, 0x0156), 0x015B, *range(0x0200, 0x020A), *range(0x0211, 0x0215), 0x02BC, 0x83BB, 0x8649,
    0x8773, 0x935C, 0x9102, 0x9214, 0xA214, 0xA20E, 0xA20F, 0xA210, 0x1001, 0x1002, 0xC634, 0xEA1C,
    *range(0x5012, 0x503C),
))
# fmt: on
DISPLAY = frozenset((ORIENTATION, X_RESOLUTION, Y_RESOLUTION, RESOLUTION_UNIT))


@dataclass
class Exif:
    order: str = "<"
    main: Table = field(default_factory=dict)
    photo: Table = field(default_factory=dict)
    gps: Table = field(default_factory=dict)
    interop: Table = field(default_factory=dict)
    maker_note_at: int = 0  # Many maker notes hold offsets that are right only there.
    faulty: bool = False

    def number(self, tag: int) -> float | None:
        kind, count, value = self.main.get(tag, (0, 0, b""))
        if count and kind in (_SHORT, _LONG):
            return struct.unpack_from(self.order + ("H" if kind == _SHORT else "I"), value)[0]
        if count and kind == _RATIONAL:
            top, bottom = struct.unpack_from(self.order + "II", value)
            return top / bottom if bottom else None
        return None

    def text(self, tag: int) -> str:
        return self.main.get(tag, (0, 0, b""))[2].decode(errors="replace").strip("\0 ")

    def set_text(self, tag: int, text: str) -> None:
        value = text.encode(errors="replace") + b"\0"
        self.main[tag] = _ASCII, len(value), value

    def set_dpi(self, dpi: tuple[float, float]) -> None:
        for tag, value in zip((X_RESOLUTION, Y_RESOLUTION), dpi, strict=True):
            ratio = min(max(round(value), 1), 2**32 - 1), 1
            if value % 1 and 0.01 < value < 2**32 / 100:
                from fractions import Fraction  # Deferred: few files need it, and every run would pay.

                ratio = Fraction(value).limit_denominator(100).as_integer_ratio()
            self.main[tag] = _RATIONAL, 1, struct.pack(self.order + "II", *ratio)
        self.main[RESOLUTION_UNIT] = _SHORT, 1, struct.pack(self.order + "H", 2)

    def set_size(self, width: int, height: int) -> None:
        """Correct the size, where one is stated."""
        for table in (self.main, self.photo):
            for tag, value in ((PIXEL_WIDTH, width), (PIXEL_HEIGHT, height)):
                if tag in table:
                    table[tag] = _LONG, 1, struct.pack(self.order + "I", value)


def parse(block: Any, only: frozenset[int] | None = None, main_only: bool = False) -> Exif:
    """The sound entries of a classic TIFF structure (bytes or a memory map), but for STALE ones; or `only` these."""
    order = _ORDERS.get(block[:4])
    if order is None or len(block) < 8:
        return Exif(faulty=True)
    exif, length = Exif(order), len(block)
    links: dict[int, int] = {}
    room = 2 * length  # Entries may overlap, so a small block could otherwise claim any amount of memory.

    def read(table: Table, start: int) -> None:
        nonlocal room
        count = struct.unpack_from(order + "H", block, start)[0] if 8 <= start <= length - 2 else -1
        if not 0 <= count <= (length - start - 2) // 12:
            exif.faulty, count = True, min(count, (length - start - 2) // 12)
        if count <= 0:
            return
        inline = start - 2
        for tag, kind, number, offset in _ENTRY[order].iter_unpack(block[start + 2 : start + 2 + 12 * count]):
            inline += 12
            if tag in (_PHOTO, _GPS, _INTEROP):
                links[tag] = offset
            elif (tag not in STALE) if only is None else (tag in only):
                size = _SIZES.get(kind, length + 1) * number
                at = inline if size <= 4 else offset
                if at + size > length or size > room or kind not in _SIZES:
                    exif.faulty = True
                elif kind != 13:  # A pointer to a table that would not move with it.
                    room -= size
                    table[tag] = kind, number, block[at : at + size]
                    if tag == MAKER_NOTE:
                        exif.maker_note_at = at

    read(exif.main, struct.unpack_from(order + "I", block, 4)[0])
    if not main_only:
        for tag, table in ((_PHOTO, exif.photo), (_INTEROP, exif.interop), (_GPS, exif.gps)):
            if links.get(tag) and (tag != _GPS or only is None):
                read(table, links[tag])
    return exif


def display(block: bytes | None, notes: list[str]) -> tuple[int, tuple[float, float] | None]:
    """The orientation and the dots per inch that a block states."""
    if not block:
        return 1, None
    exif = parse(block, DISPLAY, main_only=True)
    if exif.faulty:
        notes.append(FAULTY)
    orientation = exif.number(ORIENTATION) or 1
    if orientation not in range(1, 9):
        notes.append(f"the EXIF orientation {orientation} is not one of 1 to 8 and was ignored")
        orientation = 1
    x, y, unit = exif.number(X_RESOLUTION), exif.number(Y_RESOLUTION), exif.number(RESOLUTION_UNIT) or 2
    per_inch = 2.54 if unit == 3 else 1
    return int(orientation), (x * per_inch, (y or x) * per_inch) if x and unit in (2, 3) else None


def build(exif: Exif) -> bytes | None:
    """A TIFF structure with no thumbnail, or None if there is nothing to say."""
    if not (exif.main or exif.photo or exif.gps):
        return None
    order, pack = exif.order, _ENTRY[exif.order].pack
    out = bytearray(b"II*\0\0\0\0\0" if order == "<" else b"MM\0*\0\0\0\0")
    pinned = MAKER_NOTE in exif.photo and 8 <= exif.maker_note_at <= _MAX_PADDING
    if pinned:
        out += bytes(exif.maker_note_at - 8) + exif.photo[MAKER_NOTE][2]

    def append(table: Table) -> Entry:
        out.extend(bytes(len(out) % 2))
        start = len(out)
        entries, values, values_at = [struct.pack(order + "H", len(table))], bytearray(), start + 6 + 12 * len(table)
        for tag, (kind, count, value) in sorted(table.items()):
            if len(value) <= 4:
                entries.append(pack(tag, kind, count, 0)[:8] + value.ljust(4, b"\0"))
            elif pinned and tag == MAKER_NOTE:
                entries.append(pack(tag, kind, count, exif.maker_note_at))
            else:
                entries.append(pack(tag, kind, count, values_at + len(values)))
                values += value + bytes(len(value) % 2)
        out.extend(b"".join(entries) + bytes(4) + values)
        return _LONG, 1, struct.pack(order + "I", start)

    main, photo = dict(exif.main), dict(exif.photo)
    for parent, tag, table in ((photo, _INTEROP, exif.interop), (main, _PHOTO, photo), (main, _GPS, exif.gps)):
        if table:
            parent[tag] = append(table)
    out[4:8] = append(main)[2]
    return bytes(out)
