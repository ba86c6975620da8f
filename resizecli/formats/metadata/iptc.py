"""IPTC-IIM records, and the Photoshop resource block that holds them in a JPEG."""

import struct

AUTHOR, COPYRIGHT, _CHARACTER_SET = (2, 80), (2, 116), (1, 90)
# With the above: record versions, dates and times of creation, credit.
_SAFE = {AUTHOR, COPYRIGHT, _CHARACTER_SET, (1, 0), (2, 0), (2, 55), (2, 60), (2, 62), (2, 63), (2, 110)}
_STALE = {(2, 125), (2, 131), (2, 200), (2, 201), (2, 202)}  # Previews and orientation.
_RESOURCE = b"8BIM\4\4"

Record = tuple[tuple[int, int], bytes]


def filtered(block: bytes, everything: bool) -> tuple[bytes | None, str, str]:
    """The records to write, and the author and copyright that they name. Raises ValueError if they are faulty."""
    records = [(key, value) for key, value in _records(block) if (key not in _STALE if everything else key in _SAFE)]
    if all(key[0] == 1 or key == (2, 0) for key, _ in records):
        return None, "", ""
    encoding = "utf-8" if (_CHARACTER_SET, b"\x1b%G") in records else "latin-1"
    author, rights = (
        b"; ".join(value for key, value in records if key == wanted).decode(encoding, "replace")
        for wanted in (AUTHOR, COPYRIGHT)
    )
    return b"".join(struct.pack(">BBBH", 0x1C, *key, len(value)) + value for key, value in records), author, rights


def _records(block: bytes) -> list[Record]:
    records, at = [], 0
    while at + 5 <= len(block) and block[at] == 0x1C:
        record, dataset, length = struct.unpack_from(">BBH", block, at + 1)
        at += 5
        if length & 0x8000:  # The length of the length. Only previews are so long.
            at += (length & 0x7FFF) + int.from_bytes(block[at : at + (length & 0x7FFF)])
        else:
            records.append(((record, dataset), block[at : at + length]))
            at += length
    if at > len(block) or block[at + 4 :].strip(b"\0"):  # Photoshop may leave the start of a record at the end.
        raise ValueError("the records do not fill the block")
    return records


def from_resources(resources: bytes) -> bytes | None:
    at = 0
    while at + 12 <= len(resources):
        size_at = at + 6 + (resources[at + 6] + 2) // 2 * 2  # Past a name, padded to an even length.
        size = int.from_bytes(resources[size_at : size_at + 4])
        if resources.startswith(_RESOURCE, at):
            return resources[size_at + 4 : size_at + 4 + size]
        at = size_at + 4 + size + size % 2
    return None


def to_resources(block: bytes) -> bytes:
    return _RESOURCE + b"\0\0" + len(block).to_bytes(4) + block + bytes(len(block) % 2)
