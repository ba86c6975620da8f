"""The segments before a JPEG's first scan: reading them, and putting metadata among them."""

import re
import struct
from dataclasses import dataclass, field

from resizecli.formats.common.content import Content
from resizecli.formats.metadata import iptc
from resizecli.image.header import Metadata

START, END = b"\xff\xd8", b"\xff\xd9"
FURTHER_PICTURES = "further pictures"
_JFIF, _EXIF_OR_XMP, _ICC, _PHOTOSHOP, _ADOBE, _COMMENT, _SCAN = 0xE0, 0xE1, 0xE2, 0xED, 0xEE, 0xFE, 0xDA
_FRAMES = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_EXIF_NAME, _XMP_NAME = b"Exif\0\0", b"http://ns.adobe.com/xap/1.0/\0"
_ICC_NAME, _PHOTOSHOP_NAME = b"ICC_PROFILE\0", b"Photoshop 3.0\0"
_EXTENDED_XMP_NAME, _GAIN_MAP_NAME = b"http://ns.adobe.com/xmp/extension/\0", b"urn:iso:std:iso:ts:21496:-1\0"
_MAX_PAYLOAD, _LONGEST_SCAN_HEADER = 65533, 16
_marker_and_length = struct.Struct(">BBH").unpack_from
_next_marker = re.compile(rb"\xff[\xc0-\xcf\xda-\xfe]").search
_any_marker = re.compile(rb"\xff{1,16}[\xc0-\xfe]").search
_FIRST_RESTART, _SPARE = 0xD0, b"\xaa\x55" * 4


@dataclass(slots=True)
class Segments:
    process: int = 0  # The frame's marker.
    frame: bytes = b""
    scan_at: int = 0
    decoding: list[tuple[int, int]] = field(default_factory=list)  # Where the segments that a decoder needs lie.
    stores_rgb: bool = False  # By Adobe's segment: three components are not YCbCr.
    jfif: bytes = b""
    exif: bytes | None = None
    xmp: bytes | None = None
    icc_parts: list[bytes] = field(default_factory=list)
    photoshop: bytes = b""
    comment: bytes = b""
    gain_map: bool = False
    unread: tuple[str, ...] = ()

    def icc(self) -> bytes:
        return b"".join([part[2:] for part in sorted(set(self.icc_parts))])  # Each starts with its number.

    def dpi(self) -> tuple[float, float] | None:
        if len(self.jfif) < 12:
            return None
        unit, x, y = struct.unpack_from(">BHH", self.jfif, 7)
        per_inch = 2.54 if unit == 2 else 1
        return (x * per_inch, y * per_inch) if x and y and unit in (1, 2) else None


def walk(content: Content) -> Segments:
    found, data, at = Segments(), content.head, 2
    while True:
        if at + 4 > len(data):
            data = content.reach(at + 4)
        lead, marker, length = _marker_and_length(data, at)
        if lead != 0xFF or marker == 0xFF or marker < 0xC0 or 0xD0 <= marker <= 0xD9:
            data = content.whole()  # Some writers pad between segments.
            if not (match := _next_marker(data, at + 1)):
                raise EOFError("it ends before its pixels")
            at = match.start()
            continue
        if marker == _SCAN:
            found.scan_at = at
            return found
        start, at = at + 4, at + 2 + max(length, 2)
        if at > len(data):
            data = content.reach(at)
        if marker < _JFIF or marker == _ADOBE:
            found.decoding.append((start - 4, at))
            if marker in _FRAMES:
                found.process, found.frame = marker, data[start:at]
            elif marker == _ADOBE:
                found.stores_rgb = data[start + 11 : start + 12] == b"\0"
        elif marker == _JFIF:
            if data.startswith(b"JFIF\0", start):
                found.jfif = data[start : min(at, start + 12)]
                found.gain_map |= data.endswith(b"AMPF", start, at)  # Apple's mark.
        elif marker == _EXIF_OR_XMP:
            if data.startswith(b"Exif\0", start):
                found.exif = found.exif or data[start + len(_EXIF_NAME) : at]
            elif data.startswith(_XMP_NAME, start):
                found.xmp = found.xmp or data[start + len(_XMP_NAME) : at]
            elif data.startswith(_EXTENDED_XMP_NAME, start):
                found.unread += ("extended XMP",)
        elif marker == _ICC:
            if data.startswith(_ICC_NAME, start):
                found.icc_parts.append(data[start + len(_ICC_NAME) : at])
            elif data.startswith(b"MPF\0", start):
                found.unread += (FURTHER_PICTURES,)
            elif data.startswith(_GAIN_MAP_NAME, start):
                found.gain_map = True
        elif marker == _PHOTOSHOP:
            if data.startswith(_PHOTOSHOP_NAME, start):
                found.photoshop += data[start + len(_PHOTOSHOP_NAME) : at]
        elif marker == _COMMENT:
            found.comment = data[start:at]


def with_spare_data(data: bytes, at: int) -> bytes:
    """The picture, with more coded data after each scan and restart interval from `at` on, and one interval more."""
    pieces, copied, restarts = list[bytes](), 0, None
    while match := _any_marker(data, at):
        marker, at = data[match.end() - 1], match.end()
        if restarts is not None:  # Within a scan.
            due = _FIRST_RESTART + restarts % 8
            pieces += data[copied : match.start()], _SPARE
            copied, restarts = match.start(), restarts + 1
            if marker == due:
                continue
            if _FIRST_RESTART <= marker < _FIRST_RESTART + 8:
                if data.startswith(END, at):  # Some writers end the last interval with any such marker.
                    continue
                raise ValueError("its restart markers are out of order")
            pieces += bytes((0xFF, due)), _SPARE
        if marker == END[1]:
            break
        at += int.from_bytes(data[at : at + 2])
        restarts = 0 if marker == _SCAN else None
    return b"".join([*pieces, data[copied:at]])


def with_spoilt_end(data: bytes, at: int) -> bytes | None:
    """The picture, with the end of its last scan changed. None if that is padding, or too plain to show a change."""
    end = data.find(END, at)
    start = end - 4 * len(_SPARE)
    if len(set(data[start:end])) < 20 or start < data.rfind(bytes((0xFF, _SCAN)), at, end) + _LONGEST_SCAN_HEADER:
        return None
    return None if _any_marker(data, start, end) else data[:start].rstrip(b"\xff") + 4 * _SPARE + END


def segment(marker: int, payload: bytes) -> bytes:
    return struct.pack(">BBH", 0xFF, marker, len(payload) + 2) + payload


def jfif(dpi: tuple[float, float] | None) -> bytes:
    x, y = (min(max(round(value), 1), 0xFFFF) for value in dpi) if dpi else (1, 1)
    return segment(_JFIF, struct.pack(">7sBHHH", b"JFIF\0\1\1", dpi is not None, x, y, 0))


def with_metadata(encoded: bytes, metadata: Metadata, warnings: list[str]) -> list[bytes | memoryview]:
    """The pieces of a file, in order: an encoder's bare JPEG, with this metadata in it."""
    if not (metadata.exif or metadata.icc or metadata.dpi or metadata.xmp or metadata.iptc or metadata.text):
        return [encoded]
    has_jfif = encoded[3] == _JFIF
    head = [START]
    # JFIF declares gray or YCbCr, which decoders assume without it, unless Adobe's segment says otherwise.
    if has_jfif or (metadata.dpi and encoded[3] != _ADOBE):
        head.append(jfif(metadata.dpi))
    elif metadata.dpi and not metadata.exif:
        from resizecli.formats.metadata import exif

        tags = exif.Exif()
        tags.set_dpi(metadata.dpi)
        head.append(segment(_EXIF_OR_XMP, _EXIF_NAME + (exif.build(tags) or b"")))
    comment = metadata.text.get("Comment")
    for title, marker, name, block in (
        ("EXIF metadata", _EXIF_OR_XMP, _EXIF_NAME, metadata.exif),
        ("XMP metadata", _EXIF_OR_XMP, _XMP_NAME, metadata.xmp),
        ("IPTC metadata", _PHOTOSHOP, _PHOTOSHOP_NAME, metadata.iptc and iptc.to_resources(metadata.iptc)),
        ("comment", _COMMENT, b"", comment and comment.encode(errors="replace")),
    ):
        if block and len(name) + len(block) > _MAX_PAYLOAD:
            warnings.append(f"the {title} is larger than JPEG's 64 KB and was left out")
        elif block:
            head.append(segment(marker, name + block))
    if metadata.icc:
        head += _icc_segments(metadata.icc, warnings)
    body_at = 4 + int.from_bytes(encoded[4:6]) if has_jfif else 2
    return [b"".join(head), memoryview(encoded)[body_at:]]


def _icc_segments(icc: bytes, warnings: list[str]) -> list[bytes]:
    step = _MAX_PAYLOAD - len(_ICC_NAME) - 2
    count = -(-len(icc) // step)
    if count > 255:
        warnings.append("the colour profile is larger than JPEG's 16 MB and was left out")
        return []
    return [segment(_ICC, _ICC_NAME + bytes((i + 1, count)) + icc[i * step : (i + 1) * step]) for i in range(count)]
