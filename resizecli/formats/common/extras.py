"""Names for the bytes of a file that are neither its picture nor metadata that is understood."""

import re
from collections.abc import Iterable

from resizecli.formats.common.content import Content

VIDEO, SECOND_PICTURE, GAIN_MAP, DEPTH_MAP = "a video", "a second picture", "an HDR gain map", "a depth map"
# A private block of more bytes than this is too large for settings, and may be a map, a layer or a sound.
_LARGEST_METADATA = 4096
_PADDING = b"\0\xff\x1a \t\r\n"
_find_video = re.compile(rb"ftyp(?:mp4|iso|qt  |M4V|3gp|avc)").search
_PICTURES = (b"\xff\xd8\xff\xdb", b"\xff\xd8\xff\xe0", b"\xff\xd8\xff\xe1", b"\xff\xd8\xff\xe2", b"\x89PNG\r\n")
_find_in_xmp = re.compile(rb"G([A-Z]\w+):\w*Data[=>]").findall
_IN_XMP = {b"Depth": DEPTH_MAP, b"Audio": "a sound recording"}


def is_padding(data: bytes) -> bool:
    return not data.strip(_PADDING)


def holds_picture(data: bytes) -> bool:
    return any(signature in data for signature in _PICTURES)


def is_content(data: bytes) -> bool:
    """Whether a private block holds more than metadata."""
    return len(data.strip(_PADDING)) > _LARGEST_METADATA or holds_picture(data)


def describe(data: bytes, place: str = "after the picture") -> list[str]:
    """What these bytes look like. Padding is nothing."""
    if is_padding(data):
        return []
    video = _find_video(data)
    pictures = [SECOND_PICTURE] if holds_picture(data[: video.start()] if video else data) else []
    return pictures + ([VIDEO] if video else []) or [f"{len(data):,} bytes of unknown data {place}"]


def outside(content: Content, start: int, end: int, used: Iterable[tuple[int, int]]) -> bytes:
    """The bytes from `start` to `end` that no span in `used`, each an offset and a length, covers."""
    gaps = []
    for offset, length in sorted([*used, (end, 0)]):
        if start < min(offset, end):
            gaps.append(content.part(start, min(offset, end)))
        start = max(start, offset + length)
    return b"".join(gaps)


def in_xmp(packet: bytes | None) -> list[str]:
    """Google's cameras store whole files as XMP properties."""
    if not packet or b"ns.google.com/photos/" not in packet:
        return []
    return [_IN_XMP.get(kind, SECOND_PICTURE) for kind in _find_in_xmp(packet)]
