"""One line of a journal. docs/journal.md gives the format."""

import json
import re
from collections.abc import Sequence
from typing import NamedTuple

from xxhash import xxh3_64_hexdigest, xxh32_hexdigest

from resizecli.batch.events import Geometry
from resizecli.locations import Location

VERSION = 2
UNKNOWN = "-"  # In place of a key or a fingerprint.
LARGEST_HASHED = 2 << 30  # Bytes. One process would hash for longer than many take to do the work.

_NUMBERS = r"\[[\d.e+,-]*]"
_VERSION_1 = rf"1\t([^\t]+)\t(\d{{1,20}})\t(?:(-?\d{{1,20}})|(#\w{{32}}))\t([\w/,]+) (\[(?:{_NUMBERS},?){{4}}])"
_compact = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


class Record(NamedTuple):
    """An output as it was written."""

    name: str  # Its path from the journal's folder.
    size: int
    modified: int
    quick: str  # A hash of the options, and of the source's path, size and times.
    content: str  # Its fingerprint.
    keys: str  # Of the options. In place: of all the work that this content has been through, with commas.
    source: str = UNKNOWN  # The fingerprint of what it was made from.
    origin: str = UNKNOWN  # "in" or "out" of the journal's folder, then hashes of the source's path, with commas.
    details: str = "[]"  # JSON: the geometry, and the source's orientation.
    version: int = VERSION

    @classmethod
    def parse(cls, line: str) -> "Record | None":
        """Read a line of either version. None if it is damaged."""
        if line.startswith("2\t") and is_intact(line):
            fields = line.split("\t")
            if len(fields) == 5 and len(words := fields[4].split(" ")[:-1]) == 6:
                return cls(_unescape(fields[1]), int(fields[2]), int(fields[3]), *words)  # type: ignore[arg-type]
        elif line.startswith("1\t") and (match := re.fullmatch(_VERSION_1, line, re.ASCII)):
            name, size, modified, content, keys, details = match.groups()
            record = cls(_unescape(name), int(size), int(modified or -1), UNKNOWN, content or UNKNOWN, keys)
            return record._replace(details=details, version=1)
        return None

    def line(self) -> str:
        words = self.quick, self.content, self.keys, self.source, self.origin, self.details
        text = f"{label(self.name, self.size, self.modified)}\t{' '.join(words)}"
        return f"{text} {_checksum(text)}"

    def describes(self, file: Location) -> bool:
        """Whether the file has the recorded content, or its time if no hash was recorded."""
        if file.size != self.size:
            return False
        return file.modified == self.modified if self.content == UNKNOWN else self.content == file.digest()

    def is_made_from(self, inputs: Sequence[Location]) -> bool:
        return self.source == fingerprint(inputs, by_content=self.source[0] != "@")

    @property
    def geometry(self) -> Geometry | None:
        try:
            return tuple(json.loads(self.details)[:4]) or None
        except ValueError:  # Version 1 has no checksum.
            return None

    @property
    def orientation(self) -> int:
        return json.loads(self.details)[4]


def details_of(geometry: Geometry, orientation: int | None) -> str:
    return _compact((*geometry, orientation))


def label(name: str, size: int, modified: int) -> str:
    """Make the start of a line: all that comes before its last tab."""
    if "\\" in name or "\n" in name or "\t" in name:
        name = name.replace("\\", "\\\\").replace("\n", "\\n").replace("\t", "\\t")
    return f"2\t{name}\t{size}\t{modified}"


def name_in(line: str) -> str:
    """Read only the name of a line, which may be damaged."""
    return _unescape(line[2 : line.find("\t", 2)])


def is_intact(line: str) -> bool:
    return line[-8:] == _checksum(line[:-9]) and line[-9:-8] == " "


def fingerprint(inputs: Sequence[Location], by_content: bool) -> str:
    """Hash a source and its other inputs, or only their stamps."""
    text = " ".join([each.digest() if by_content else each.stamp for each in inputs])
    return ("" if by_content else "@") + xxh3_64_hexdigest(text.encode())


def version_1_digest(location: Location) -> str:
    from hashlib import file_digest  # It would add 2 ms to every start.

    with location.open() as stream:
        return "#" + file_digest(stream, "sha256").hexdigest()[:32]  # type: ignore[call-overload]


def _checksum(text: str) -> str:
    return xxh32_hexdigest(text.encode("utf-8", "surrogateescape"))


def _unescape(name: str) -> str:
    if "\\" not in name:
        return name
    return re.sub(r"\\(.)", lambda match: {"n": "\n", "t": "\t"}.get(match[1], match[1]), name)
