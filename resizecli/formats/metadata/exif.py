"""EXIF as tables of raw entries. Writing always rebuilds it, so only what was chosen survives."""

import struct
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, Literal

Entry = tuple[int, int, bytes]  # TIFF type, count, and the value in the block's byte order.
Table = dict[int, Entry]

ORIENTATION, X_RESOLUTION, Y_RESOLUTION, RESOLUTION_UNIT = 0x0112, 0x011A, 0x011B, 0x0128
ARTIST, COPYRIGHT, MAKER_NOTE, PIXEL_WIDTH, PIXEL_HEIGHT = 0x013B, 0x8298, 0x927C, 0xA002, 0xA003
PHOTO, GPS, INTEROP = 0x8769, 0x8825, 0xA005
_WHITE, _PRIMARIES, _SPACE, _GAMMA, _INDEX = 0x013E, 0x013F, 0xA001, 0xA500, 0x0001
_ADOBE_RGB = (0.3127, 0.3290, 0.64, 0.33, 0.21, 0.71, 0.15, 0.06), 563 / 256
_ASCII, _SHORT, _LONG, _RATIONAL = 2, 3, 4, 5
_SIZES = {1: 1, 2: 1, 3: 2, 4: 4, 5: 8, 6: 1, 7: 1, 8: 2, 9: 4, 10: 8, 11: 4, 12: 8, 13: 4, 129: 1}
_POINTER = 13
_ENDIAN: dict[str, Literal["little", "big"]] = {"<": "little", ">": "big"}
_LAYOUTS = {b"II*\0": ("<", 4), b"MM\0*": (">", 4), b"II+\0": ("<", 8), b"MM\0+": (">", 8)}
# By byte order and the size of an offset, which is 8 in BigTIFF: a table's count of entries, and an entry.
_COUNT = {(order, word): struct.Struct(order + "HQ"[word // 8]) for order, word in _LAYOUTS.values()}
_ENTRY = {(order, word): struct.Struct(f"{order}HH{'IQ'[word // 8]}{word}s") for order, word in _LAYOUTS.values()}
_MAX_PADDING = 16384
FAULTY = "part of the EXIF metadata is faulty and was left out"

# fmt: off
SAFE = frozenset((
    0x010F, 0x0110, 0xA433, 0xA434, 0xA432,  # Make and model of camera and lens. No serial numbers.
    0x829A, 0x829D, 0x8822, 0x8827, 0x9204, 0x9207, 0x9209, 0x920A, 0xA405,  # Exposure, flash, focal length.
    0x0132, 0x9003, 0x9004, 0x9010, 0x9011, 0x9012, 0x9290, 0x9291, 0x9292,  # Times.
    ARTIST, COPYRIGHT, 0x9C9D, 0xA437,  # Author, as Windows and EXIF 3 put it too.
    _WHITE, _PRIMARIES, _SPACE, _GAMMA, _INDEX,
    0x9000,  # Version.
))
COLOR = frozenset((0x012D, _WHITE, _PRIMARIES, _SPACE, _GAMMA))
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

    def numbers(self, tag: int) -> tuple[float, ...]:
        kind, _, value = self.main.get(tag) or self.photo.get(tag, (0, 0, b""))
        if kind == _RATIONAL:
            return tuple(top / bottom for top, bottom in struct.iter_unpack(self.order + "II", value) if bottom)
        code = {_SHORT: "H", _LONG: "I"}.get(kind)
        return tuple(number for (number,) in struct.iter_unpack(self.order + code, value)) if code else ()

    def number(self, tag: int) -> float | None:
        return next(iter(self.numbers(tag)), None)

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

    def set_orientation(self, orientation: int) -> None:
        self.main[ORIENTATION] = _SHORT, 1, struct.pack(self.order + "H", orientation)

    def set_size(self, width: int, height: int) -> None:
        """Correct the size, where one is stated."""
        for table in (self.main, self.photo):
            for tag, value in ((PIXEL_WIDTH, width), (PIXEL_HEIGHT, height)):
                if tag in table:
                    table[tag] = _LONG, 1, struct.pack(self.order + "I", value)


def parse(
    block: Any, only: frozenset[int] | None = None, main_only: bool = False, in_main: frozenset[int] | None = None
) -> Exif:
    """The sound entries of a TIFF structure (bytes, or whatever slices like them), but for STALE ones.

    `only` lists the tags to take instead, and leaves out the GPS table. `in_main` does so for the main table alone.
    """
    layout, length = _LAYOUTS.get(block[:4]), len(block)
    if layout is None or length < 2 * layout[1]:
        return Exif(faulty=True)
    (order, word), counter, entry = layout, _COUNT[layout], _ENTRY[layout]
    exif, endian = Exif(order), _ENDIAN[order]
    links: dict[int, int] = {}
    room = 2 * length  # Entries may overlap, so a small block could otherwise claim any amount of memory.

    def read(table: Table, start: int, wanted: frozenset[int] | None) -> None:
        nonlocal room
        first = start + counter.size
        count = counter.unpack(block[start:first])[0] if start >= 8 and first <= length else -1
        fits = min((length - first) // entry.size, 0xFFFF)
        if not 0 <= count <= fits:
            exif.faulty, count = True, min(count, fits)
        for tag, kind, number, value in entry.iter_unpack(
            block[first : first + entry.size * count] if count > 0 else b""
        ):
            if tag in (PHOTO, GPS, INTEROP):
                links[tag] = int.from_bytes(value if kind >= 16 else value[:4], endian)
            elif (tag not in STALE) if wanted is None else (tag in wanted):
                size = _SIZES.get(kind, length + 1) * number
                at = 0 if size <= word else int.from_bytes(value, endian)
                if at + size > length or size > room or kind not in _SIZES:
                    exif.faulty = True
                elif kind != _POINTER:  # Its table would not move with it.
                    room -= size
                    table[tag] = kind, number, value[:size] if size <= word else block[at : at + size]
                    if tag == MAKER_NOTE:
                        exif.maker_note_at = at

    read(exif.main, int.from_bytes(block[word : 2 * word], endian), in_main or only)
    if not main_only:
        for tag, table in ((PHOTO, exif.photo), (INTEROP, exif.interop), (GPS, exif.gps)):
            if links.get(tag) and (tag != GPS or only is None):
                read(table, links[tag], only)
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


@lru_cache(maxsize=1)  # Each size of a picture asks.
def color_space(block: bytes) -> tuple[tuple[float, ...], float | None]:
    """The x and y of white, red, green and blue, and any gamma, if a block states a colour space other than sRGB."""
    tags = parse(block, COLOR | {_INDEX})
    space = tags.number(_SPACE)
    if space == 1:
        return (), None
    if space == 2 or tags.interop.get(_INDEX, (0, 0, b""))[2].startswith(b"R03"):
        return _ADOBE_RGB
    gamma = tags.number(_GAMMA)
    return tags.numbers(_WHITE) + tags.numbers(_PRIMARIES), gamma if gamma and 0.5 < gamma < 4 else None


def directory(table: Table, start: int, order: str, word: int = 4, maker_note_at: int = 0) -> bytes:
    """A table and its values, to be stored at the offset `start`. A maker note may already be stored elsewhere."""
    entry, entries, values = _ENTRY[order, word], [_COUNT[order, word].pack(len(table))], bytearray()
    values_at = start + len(entries[0]) + entry.size * len(table) + word
    for tag, (kind, count, value) in sorted(table.items()):
        if len(value) > word and tag == MAKER_NOTE and maker_note_at:
            value = maker_note_at.to_bytes(word, _ENDIAN[order])
        elif len(value) > word:
            at = values_at + len(values)
            values += value + bytes(len(value) % 2)
            value = at.to_bytes(word, _ENDIAN[order])
        entries.append(entry.pack(tag, kind, count, value))
    return b"".join(entries) + bytes(word) + values


def build(exif: Exif) -> bytes | None:
    """A TIFF structure with no thumbnail, or None if there is nothing to say."""
    if not (exif.main or exif.photo or exif.gps):
        return None
    order = exif.order
    out = bytearray(b"II*\0\0\0\0\0" if order == "<" else b"MM\0*\0\0\0\0")
    pinned = MAKER_NOTE in exif.photo and 8 <= exif.maker_note_at <= _MAX_PADDING
    if pinned:
        out += bytes(exif.maker_note_at - 8) + exif.photo[MAKER_NOTE][2]

    def append(table: Table) -> Entry:
        out.extend(bytes(len(out) % 2))
        start = len(out)
        out.extend(directory(table, start, order, maker_note_at=exif.maker_note_at if pinned else 0))
        return _LONG, 1, struct.pack(order + "I", start)

    main, photo = dict(exif.main), dict(exif.photo)
    for parent, tag, table in ((photo, INTEROP, exif.interop), (main, PHOTO, photo), (main, GPS, exif.gps)):
        if table:
            parent[tag] = append(table)
    out[4:8] = append(main)[2]
    return bytes(out)
