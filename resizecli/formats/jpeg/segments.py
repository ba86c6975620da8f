"""A JPEG's segments: reading them, and putting metadata among them."""

import re
import struct
from dataclasses import dataclass, field

from resizecli.formats.common import extras
from resizecli.formats.common.content import Content
from resizecli.formats.metadata import exif, iptc
from resizecli.formats.metadata.resolution import aspect_of, bare_density
from resizecli.image.header import Block, Metadata

START, END = b"\xff\xd8", b"\xff\xd9"
_JFIF, _EXIF_OR_XMP, _ICC, _PHOTOSHOP, _ADOBE, _COMMENT, _SCAN = 0xE0, 0xE1, 0xE2, 0xED, 0xEE, 0xFE, 0xDA
_FRAMES = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_EXIF_NAME, _XMP_NAME = b"Exif\0\0", b"http://ns.adobe.com/xap/1.0/\0"
_ICC_NAME, _PHOTOSHOP_NAME = b"ICC_PROFILE\0", b"Photoshop 3.0\0"
_EXTENDED_XMP_NAME, _GAIN_MAP_NAME = b"http://ns.adobe.com/xmp/extension/\0", b"urn:iso:std:iso:ts:21496:-1\0"
_MAX_PAYLOAD = 65533
# Thumbnails, a mark of Motion JPEG, and the quality that Photoshop's "Save for Web" used.
_ABOUT_ENCODING = re.compile(rb"JFXX\0|AVI1|Ducky\0\x01\0\x04.{4}\0*\Z", re.DOTALL)
_PREVIEW_TYPES = range(0x010001, 0x010006)  # "Large thumbnails", in the table of further pictures.
_marker_and_length = struct.Struct(">BBH").unpack_from
_next_marker = re.compile(rb"\xff[\xc0-\xcf\xda-\xfe]").search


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
    comments: tuple[bytes, ...] = ()
    gain_map: bool = False
    picture_table: tuple[int, bytes] | None = None  # Where the table of further pictures (MPF) lies, and its bytes.
    others: tuple[tuple[int, bytes], ...] = ()  # The marker and payload of each segment that is not named above.
    stray: bytes = b""  # Between segments.

    def icc(self) -> bytes:
        return b"".join([part[2:] for part in sorted(set(self.icc_parts))])  # Each starts with its number.

    def aspect(self) -> float | None:
        unit, x, y = struct.unpack_from(">BHH", self.jfif.ljust(12, b"\0"), 7)
        return None if unit else aspect_of(y, x)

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
            found.stray += data[at : match.start()]
            at = match.start()
            continue
        if marker == _SCAN:
            found.scan_at = at
            return found
        start, at = at + 4, at + 2 + max(length, 2)
        if at > len(data):
            data = content.reach(at)
        if marker < _JFIF:
            found.decoding.append((start - 4, at))
            if marker in _FRAMES:
                found.process, found.frame = marker, data[start:at]
        elif marker == _JFIF and data.startswith(b"JFIF\0", start):
            found.jfif = data[start : min(at, start + 12)]
            found.gain_map |= data.endswith(b"AMPF", start, at)  # Apple's mark.
        elif marker == _ADOBE and data.startswith(b"Adobe", start):
            found.decoding.append((start - 4, at))
            found.stores_rgb = data[start + 11 : start + 12] == b"\0"
        elif marker == _EXIF_OR_XMP and data.startswith(b"Exif\0", start) and not found.exif:
            found.exif = data[start + len(_EXIF_NAME) : at]
        elif marker == _EXIF_OR_XMP and data.startswith(_XMP_NAME, start) and not found.xmp:
            found.xmp = data[start + len(_XMP_NAME) : at]
        elif marker == _ICC and data.startswith(_ICC_NAME, start):
            found.icc_parts.append(data[start + len(_ICC_NAME) : at])
        elif marker == _ICC and data.startswith(b"MPF\0", start):
            found.picture_table = start + 4, data[start + 4 : at]
        elif marker == _ICC and data.startswith(_GAIN_MAP_NAME, start):
            found.gain_map = True
        elif marker == _PHOTOSHOP and data.startswith(_PHOTOSHOP_NAME, start):
            found.photoshop += data[start + len(_PHOTOSHOP_NAME) : at]
        elif marker == _COMMENT:
            found.comments += (data[start:at],)
        else:
            found.others += ((marker, data[start:at]),)


def sort_others(found: Segments) -> tuple[list[Block], list[str]]:
    """Sort the unnamed segments and Photoshop's resources into metadata and extras. Extended XMP joins `found.xmp`."""
    blocks, contents, extension = list[Block](), list[str](), list[bytes]()
    by_marker: dict[int, list[bytes]] = {}
    for marker, payload in found.others:
        if payload.startswith(_EXTENDED_XMP_NAME):
            extension.append(payload[len(_EXTENDED_XMP_NAME) :])
        elif payload.startswith((b"Exif\0", _XMP_NAME)):
            if payload not in (_EXIF_NAME + (found.exif or b""), _XMP_NAME + (found.xmp or b"")):
                blocks.append(Block("a second EXIF or XMP block"))
        elif payload.startswith(b"FLIR\0"):
            contents.append("a thermal map")
        elif payload.startswith(b"JP") and b"c2pa" in payload:
            contents.append("content credentials")  # They sign the old bytes.
        elif not (extras.is_padding(payload) or _ABOUT_ENCODING.match(payload)):
            by_marker.setdefault(marker, []).append(payload)
    for marker, payloads in by_marker.items():
        if extras.is_content(data := b"".join(payloads)):
            contents += extras.describe(data, f"in APP{marker - _JFIF} segments")
        else:
            blocks += [Block("private segments", "jpeg", segment(marker, payload)) for payload in payloads]
    if extension:
        from resizecli.formats.metadata import xmp

        try:  # Each part starts with a digest, the whole length and its own offset, so they sort into order.
            found.xmp = xmp.joined(found.xmp or b"", b"".join(part[40:] for part in sorted(set(extension))))
        except ValueError:
            blocks.append(Block("faulty extended XMP"))

    resources = list(iptc.resources(found.photoshop))
    if any(number in iptc.PATH_RESOURCES for number, _, _ in resources):
        blocks.append(Block("Photoshop paths"))
    settings = b"".join([whole for number, _, whole in resources if number not in iptc.NOT_SETTINGS])
    if extras.holds_picture(settings):
        contents.append(extras.SECOND_PICTURE)
    elif settings:
        blocks.insert(0, Block("Photoshop settings", "jpeg", _segments(_PHOTOSHOP, _PHOTOSHOP_NAME, settings)))
    return blocks, contents + extras.describe(found.stray, "between segments")


def previews(found: Segments) -> list[tuple[int, int]]:
    """The offset and length of each smaller copy of the picture that the camera appended."""
    start, table = found.picture_table or (0, b"")
    tags = exif.parse(table, frozenset([0xB002]))
    entries = tags.main.get(0xB002, (0, 0, b""))[2]
    rows = struct.iter_unpack(tags.order + "III4x", entries[: len(entries) // 16 * 16])
    return [(start + offset, length) for kind, length, offset in rows if kind & 0xFFFFFF in _PREVIEW_TYPES]


def segment(marker: int, payload: bytes) -> bytes:
    return struct.pack(">BBH", 0xFF, marker, len(payload) + 2) + payload


def jfif(dpi: tuple[float, float] | None, density: tuple[int, int] | None = None) -> bytes:
    x, y = (min(max(round(value), 1), 0xFFFF) for value in dpi) if dpi else density or (1, 1)
    return segment(_JFIF, struct.pack(">7sBHHH", b"JFIF\0\1\1", dpi is not None, x, y, 0))


def with_metadata(encoded: bytes, metadata: Metadata, warnings: list[str]) -> list[bytes | memoryview]:
    """The pieces of a file, in order: an encoder's bare JPEG, with this metadata in it."""
    if not metadata.aspect and not any(
        (metadata.exif, metadata.icc, metadata.dpi, metadata.xmp, metadata.iptc, metadata.text, metadata.blocks)
    ):
        return [encoded]
    has_jfif = encoded[3] == _JFIF
    # JFIF declares gray or YCbCr, which decoders assume without it, unless Adobe's segment says otherwise.
    start = heading(metadata, has_jfif or (bool(metadata.dpi or metadata.aspect) and encoded[3] != _ADOBE), warnings)
    return [start, memoryview(encoded)[4 + int.from_bytes(encoded[4:6]) if has_jfif else 2 :]]


def heading(metadata: Metadata, with_jfif: bool, warnings: list[str]) -> bytes:
    """The start of a file, as far as its tables."""
    head, tags, packet, extension = [START], metadata.exif, metadata.xmp, list[bytes]()
    if with_jfif:
        density = bare_density(metadata)
        head.append(jfif(None if density else metadata.dpi, density))
    elif metadata.dpi and not tags:
        resolution = exif.Exif()
        resolution.set_dpi(metadata.dpi)
        tags = exif.build(resolution)
    if packet and len(_XMP_NAME) + len(packet) > _MAX_PAYLOAD:
        packet, extension = _extended_xmp(packet)
    for title, name, block in (("EXIF", _EXIF_NAME, tags), ("XMP", _XMP_NAME, packet)):
        if block and len(name) + len(block) > _MAX_PAYLOAD:
            warnings.append(f"the {title} metadata is larger than JPEG's 64 KB and was left out")
        elif block:
            head.append(segment(_EXIF_OR_XMP, name + block))
    head += extension
    if metadata.icc:
        head += _icc_segments(metadata.icc, warnings)
    if metadata.iptc:
        head.append(_segments(_PHOTOSHOP, _PHOTOSHOP_NAME, iptc.to_resources(metadata.iptc)))
    head += [block.data for block in metadata.blocks]  # Photoshop's come first, as they continue the IPTC segment.
    if comment := metadata.text.get("Comment"):
        head.append(_segments(_COMMENT, b"", comment.encode(errors="replace")))
    return b"".join(head)


def _segments(marker: int, name: bytes, data: bytes) -> bytes:
    step = _MAX_PAYLOAD - len(name)
    return b"".join(segment(marker, name + data[at : at + step]) for at in range(0, len(data), step))


def _extended_xmp(packet: bytes) -> tuple[bytes, list[bytes]]:
    """The main packet, and the segments that hold the rest."""
    from resizecli.formats.metadata import xmp

    main, rest, digest = xmp.split(packet, _MAX_PAYLOAD - len(_XMP_NAME))
    name = _EXTENDED_XMP_NAME + digest + len(rest).to_bytes(4)
    step = _MAX_PAYLOAD - len(name) - 4
    return main, [
        segment(_EXIF_OR_XMP, name + at.to_bytes(4) + rest[at : at + step]) for at in range(0, len(rest), step)
    ]


def _icc_segments(icc: bytes, warnings: list[str]) -> list[bytes]:
    step = _MAX_PAYLOAD - len(_ICC_NAME) - 2
    count = -(-len(icc) // step)
    if count > 255:
        warnings.append("the colour profile is larger than JPEG's 16 MB and was left out")
        return []
    return [segment(_ICC, _ICC_NAME + bytes((i + 1, count)) + icc[i * step : (i + 1) * step]) for i in range(count)]
