"""What `--metadata no-location` takes for a location: a field named for one, coordinates, and whatever is opaque."""

import re
from typing import Any

from resizecli.formats.metadata import exif

IPTC_DATASETS = frozenset((26, 27, 90, 92, 95, 100, 101))
OPEN_BLOCKS = ("HDR light levels", "a calibration")  # The titles of the blocks whose layout has no room for a place.
# The EXIF tags that are stored as plain bytes and are understood: versions, settings and comments.
_OPEN_TAGS = frozenset((0x9000, 0x9101, 0x9286, 0xA000, 0xA300, 0xA301, 0xA302, *range(0x9C9B, 0x9CA0)))
_BYTE_TYPES, _TEXT_TYPES = (1, 6, 7), (2, 129)
_WORD_START = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])|[\W_\d]+")
_NAME = re.compile(
    r"gps|gnss|location|latitude|longt?itude|altitude|coordinates|country|province|landmark|address|postal|maker ?note"
    r"|\b(lat|lon|lng|geo|geotag\w*|city|town|places?|adr|coverage|spatial|utm|rtk)\b|(world|licensor) region|^state$"
)
_COORDINATES = re.compile(
    r"(gps|(?<![a-z])(lat|latitude|lon|lng|longt?itude|geo))\W{0,4}[nsew]?\s?\d"  # lat=48.85, geo:48.85
    r"|(?<![\d.])(?!0\.\d+\W+0\.)\d\d?\.\d{3,}[^\d.]{1,6}\d{1,3}\.\d{3}"  # 48.8584, 2.2945, but no two fractions of 1.
    r"|\d\s?(°|º|deg)\s?\d\d?(\.\d+)?\s?['\u2032\u2019]|\d(\.\d+\s?°?|°)\s?[ns]\b",  # 48°51', 48.85N
    re.IGNORECASE,
)


def is_name(name: str) -> bool:
    return bool(_NAME.search(_WORD_START.sub(" ", name).lower()))


def is_in(text: str | bytes) -> bool:
    """Whether the text has coordinates. Bytes may be UTF-8, Latin-1 or UTF-16."""
    if isinstance(text, bytes):
        text = text.replace(b"\0", b"").replace("°".encode(), b"\xb0").decode("latin-1")
    return bool(_COORDINATES.search(text))


def remove_from_exif(tags: exif.Exif) -> None:
    tags.gps.clear()
    for table in (tags.main, tags.photo, tags.interop):
        for tag, (kind, count, value) in list(table.items()):
            opaque = tag == exif.MAKER_NOTE or (kind in _BYTE_TYPES and count > 4 and tag not in _OPEN_TAGS)
            if opaque or (kind in _BYTE_TYPES + _TEXT_TYPES and is_in(value)):
                del table[tag]


def is_plain_text(value: Any) -> bool:
    """Whether a field of a record is text, or a list of texts, with no coordinates."""
    return all(isinstance(part, str) and not is_in(part) for part in (value if isinstance(value, tuple) else [value]))
