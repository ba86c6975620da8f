"""IPTC-IIM records, and the Photoshop resource block that holds them in a JPEG."""

import struct
from collections.abc import Iterator

AUTHOR, COPYRIGHT, _CHARACTER_SET = (2, 80), (2, 116), (1, 90)
# With the above: record versions, dates and times of creation, credit.
_SAFE = {AUTHOR, COPYRIGHT, _CHARACTER_SET, (1, 0), (2, 0), (2, 55), (2, 60), (2, 62), (2, 63), (2, 110)}
_STALE = {(2, 125), (2, 131), (2, 200), (2, 201), (2, 202)}  # Previews and orientation.
_IPTC_RESOURCE = 0x404
# Photoshop's resources that repeat other metadata or describe the old pixels: resolution, quality, guides,
# thumbnails, profile, slices, version, EXIF, XMP, the digest of the IPTC records, and pixel aspect.
_STALE_RESOURCES = (0x3ED, 0x406, 0x408, 0x409, 0x40C, 0x40F, 0x41A, *range(0x421, 0x426), 0x428)
PATH_RESOURCES = range(2000, 3001)
NOT_SETTINGS = frozenset((_IPTC_RESOURCE, *_STALE_RESOURCES, *PATH_RESOURCES))

Record = tuple[tuple[int, int], bytes]


def filtered(block: bytes, policy: str) -> tuple[bytes | None, str, str]:
    """The records to write, and the author and copyright that they name. Raises ValueError if they are faulty."""
    kept = [(key, value) for key, value in records(block) if policy != "safe" or key in _SAFE]
    if policy == "no-location":
        kept = [(key, value) for key, value in kept if not _may_be_location(*key, value)]
    if all(key[0] == 1 or key == (2, 0) for key, _ in kept):
        return None, "", ""
    encoding = "utf-8" if (_CHARACTER_SET, b"\x1b%G") in kept else "latin-1"
    author, rights = (
        b"; ".join(value for key, value in kept if key == wanted).decode(encoding, "replace")
        for wanted in (AUTHOR, COPYRIGHT)
    )
    return b"".join(struct.pack(">BBBH", 0x1C, *key, len(value)) + value for key, value in kept), author, rights


def _may_be_location(record: int, dataset: int, value: bytes) -> bool:
    """Records after the second are opaque."""
    from resizecli.formats.metadata import location  # Its patterns take a millisecond to compile.

    return record > 2 or (record == 2 and dataset in location.IPTC_DATASETS) or location.is_in(value)


def records(block: bytes) -> list[Record]:
    """All but the stale ones. Raises ValueError if they are faulty."""
    found, at = [], 0
    while at + 5 <= len(block) and block[at] == 0x1C:
        record, dataset, length = struct.unpack_from(">BBH", block, at + 1)
        at += 5
        if length & 0x8000:  # The length of the length. Only previews are so long.
            at += (length & 0x7FFF) + int.from_bytes(block[at : at + (length & 0x7FFF)])
        else:
            found.append(((record, dataset), block[at : at + length]))
            at += length
    if at > len(block) or block[at + 4 :].strip(b"\0"):  # Photoshop may leave the start of a record at the end.
        raise ValueError("the records do not fill the block")
    return [(key, value) for key, value in found if key not in _STALE]


def resources(block: bytes) -> Iterator[tuple[int, bytes, bytes]]:
    """The number of each of Photoshop's resources, its value, and all of its bytes."""
    at = 0
    while at + 12 <= len(block):
        size_at = at + 6 + (block[at + 6] + 2) // 2 * 2  # Past a name, padded to an even length.
        start, size = size_at + 4, int.from_bytes(block[size_at : size_at + 4])
        end = start + size + size % 2
        yield block[at + 4] << 8 | block[at + 5], block[start : start + size], block[at:end]
        at = end


def from_resources(block: bytes) -> bytes | None:
    return next((value for number, value, _ in resources(block) if number == _IPTC_RESOURCE), None)


def to_resources(block: bytes) -> bytes:
    return struct.pack(">4sHHI", b"8BIM", _IPTC_RESOURCE, 0, len(block)) + block + bytes(len(block) % 2)
