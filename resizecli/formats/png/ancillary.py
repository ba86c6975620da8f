"""PNG's ancillary chunks, to and from `Metadata`."""

import re
import struct
import zlib
from collections.abc import Sequence
from typing import Any

from resizecli.formats.common import extras
from resizecli.formats.fit import profiles
from resizecli.formats.metadata import iptc
from resizecli.formats.metadata.resolution import aspect_of, bare_density, dots_per_inch, dots_per_metre
from resizecli.formats.png.scanlines import Buffer, chunk
from resizecli.image.header import Block, Gamma, Metadata

# These only describe how the pixels were stored, or when. The first three are copied with the coded pixels.
WITH_PIXELS = (b"sBIT", b"bKGD", b"hIST")
_ABOUT_ENCODING = (*WITH_PIXELS, b"sPLT", b"tIME", b"iDOT", b"vpAg", b"caNv", b"orNT")
_ABOUT_POSITIONS = {b"oFFs": "a page position", b"sCAL": "a physical scale", b"sTER": "a stereo layout"}
_ABOUT_VALUES = {b"mDCV": "HDR light levels", b"cLLI": "HDR light levels", b"pCAL": "a calibration"}

Chunk = tuple[bytes, bytes | None]  # A name, and the data if its checksum is right.

_XMP_KEYWORD, _RAW_PROFILE = "XML:com.adobe.xmp", "Raw profile type "
_MAX_INFLATED = 1 << 25  # For all of a file's chunks together.


def read(chunks: Sequence[Chunk], color: str, notes: list[str], found_extras: list[str]) -> Metadata:
    blocks: list[Block] = []
    private: dict[bytes, list[bytes]] = {}
    fields: dict[str, Any] = {}
    text: dict[str, str] = {}
    tags: dict[str, Any] = {}  # sRGB, gAMA and cHRM, as stored.
    room = _MAX_INFLATED

    def inflate(stream: bytes) -> bytes:
        nonlocal room
        inflater = zlib.decompressobj()
        result = inflater.decompress(stream, max(room, 1))
        room -= len(result)
        if not inflater.eof:
            raise ValueError("cut short, or too large")
        return result

    for name, data in chunks:
        try:
            if data is None:
                raise ValueError("its checksum is wrong")
            if name == b"iCCP":
                fields["icc"] = inflate(data.split(b"\0", 1)[1][1:])
            elif name == b"cICP":
                fields["cicp"] = struct.unpack("4B", data)
            elif name == b"sRGB":
                tags["intent"] = data[0] % 4
            elif name == b"gAMA":
                tags["gamma"] = struct.unpack(">I", data)[0]
            elif name == b"cHRM":
                tags["chromaticities"] = struct.unpack(">8I", data)
            elif name == b"pHYs":
                x, y, unit = struct.unpack(">IIB", data)
                if unit > 1 or max(x, y) >= 2**31:
                    raise ValueError("not a resolution")
                fields["aspect"] = aspect_of(y, x) if unit == 0 else None
                fields["dpi"] = (dots_per_inch(x), dots_per_inch(y)) if x and y and unit == 1 else None
            elif name == b"eXIf":
                fields["exif"] = data.removeprefix(b"Exif\0\0")
            elif name in (b"tEXt", b"zTXt", b"iTXt"):
                keyword, rest = data.split(b"\0", 1)
                if name == b"iTXt":
                    body = rest[2:].split(b"\0", 2)[2]
                    value = (inflate(body) if rest[0] else body).decode(errors="replace")
                else:
                    value = (inflate(rest[1:]) if name == b"zTXt" else rest).decode("latin-1")
                if not _take_text(keyword.decode("latin-1"), value, fields, text, blocks):
                    private.setdefault(name, []).append(data)
            elif name in _ABOUT_POSITIONS:
                blocks.append(Block(_ABOUT_POSITIONS[name]))
            elif name not in _ABOUT_ENCODING:
                private.setdefault(name, []).append(data)
        except (ValueError, IndexError, struct.error, zlib.error):
            what = "the resolution in the pHYs chunk" if name == b"pHYs" else f"the {name.decode()} chunk"
            notes.append(f"{what} is faulty and was left out")
            blocks.append(Block(f"a faulty {name.decode()} chunk"))
    for name, bodies in private.items():
        if extras.is_content(data := b"".join(bodies)):
            found_extras += extras.describe(data, f"in {name.decode()} chunks")
        else:  # By PNG's rule, a chunk whose name ends in a small letter stays true when the pixels change.
            home = "png" if name[3:].islower() or name in _ABOUT_VALUES else ""
            title = _ABOUT_VALUES.get(name, "private chunks")
            blocks += [Block(title, home, b"".join(chunk(name, body))) for body in bodies]
    fields["icc"] = profiles.checked(fields.get("icc"), color, notes)
    return Metadata(**fields, text=text, blocks=tuple(blocks), gamma=Gamma(**tags) if tags else None)


def _take_text(keyword: str, value: str, fields: dict[str, Any], text: dict[str, str], blocks: list[Block]) -> bool:
    """Put the value where it belongs. Returns False for a raw profile of an unknown kind."""
    if keyword == _XMP_KEYWORD:
        fields["xmp"] = value.encode()
    elif keyword.startswith(_RAW_PROFILE):  # A line with a title, a line with a length, and then hexadecimal.
        digits = value.removeprefix("\n").split("\n", 2)[2]
        kind, block = keyword.removeprefix(_RAW_PROFILE).lower(), bytes.fromhex("".join(digits.split()))
        if kind in ("exif", "app1"):
            fields.setdefault("exif", block.removeprefix(b"Exif\0\0"))
        elif kind in ("iptc", "8bim") and block.startswith(b"8BIM"):
            fields.setdefault("iptc", iptc.from_resources(block))
            numbers = {number for number, _, _ in iptc.resources(block)}
            if numbers - iptc.NOT_SETTINGS or numbers.intersection(iptc.PATH_RESOURCES):
                blocks.append(Block("Photoshop settings"))
        elif kind == "iptc":
            fields.setdefault("iptc", block)
        elif kind in ("xmp", "icc", "icm"):
            fields.setdefault(kind.replace("icm", "icc"), block)
        else:
            return False
    elif not keyword.startswith(("exif:", "Thumb::")):  # Copies of the size and orientation, which would go stale.
        text[keyword] = f"{text[keyword]}\n{value}" if text.get(keyword, value) != value else value
    return True


def write(metadata: Metadata) -> list[Buffer]:
    pieces: list[Buffer] = []
    tags = metadata.gamma or Gamma()
    if metadata.cicp:
        pieces += chunk(b"cICP", bytes((*metadata.cicp[:2], 0, 1)))  # Narrow ranges are widened on reading.
    if metadata.icc:
        pieces += chunk(b"iCCP", b"ICC profile\0\0", zlib.compress(metadata.icc))
    elif tags.intent is not None:
        pieces += chunk(b"sRGB", bytes([tags.intent]))
    if tags.gamma is not None:
        pieces += chunk(b"gAMA", struct.pack(">I", tags.gamma))
    if tags.chromaticities:
        pieces += chunk(b"cHRM", struct.pack(">8I", *tags.chromaticities))
    if density := bare_density(metadata):
        pieces += chunk(b"pHYs", struct.pack(">IIB", *density, 0))
    elif metadata.dpi:
        pieces += chunk(b"pHYs", struct.pack(">IIB", *map(dots_per_metre, metadata.dpi), 1))
    if metadata.exif:
        pieces += chunk(b"eXIf", metadata.exif)
    if metadata.xmp:
        pieces += chunk(b"iTXt", _XMP_KEYWORD.encode(), bytes(5), metadata.xmp)
    if metadata.iptc:  # As ImageMagick and ExifTool store it.
        block = iptc.to_resources(metadata.iptc)
        pieces += chunk(b"tEXt", f"{_RAW_PROFILE}iptc\0\nIPTC profile\n{len(block):8}\n{block.hex()}\n".encode())
    pieces += [block.data for block in metadata.blocks]
    for key, value in metadata.text.items():
        keyword = re.sub("[^ -~\xa1-\xff]", "?", key)[:79].strip().encode("latin-1") or b"Comment"
        value = value.replace("\0", "")
        if value.isascii():
            pieces += chunk(b"tEXt", keyword, b"\0", value.encode())
        else:
            pieces += chunk(b"iTXt", keyword, bytes(5), value.encode(errors="replace"))
    return pieces
