"""What a TIFF holds beside the pixels that are read: a camera's raw data, further content, and unclaimed bytes."""

import itertools
import re
import struct
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from resizecli.formats.catalog import CAMERA_RAW, camera_raw
from resizecli.formats.common import extras
from resizecli.formats.common.raw import unknown_bytes
from resizecli.formats.metadata import iptc
from resizecli.formats.tiff import tags

LEVELS = "stored levels"
_KIND, _COMPRESSION, _PHOTOMETRIC, _SUB_PAGES, _LEAF_DATA = 254, 259, 262, 330, 34310
_REDUCED, _MASK = 1, 4  # Bits of a page's kind.
_SEGMENTS = ((273, 279), (324, 325), (513, 514))  # The tags of offsets and lengths: strips, tiles, old JPEG.
_RAW_PHOTOMETRICS = {32803, 34892}  # A colour filter array, and DNG's linear raw.
_RAW_COMPRESSIONS = {32767, 32769, 32770, 34713, 65535}  # Sony, Epson, Samsung, Nikon, Pentax.
_SIZES = dict(enumerate((0, 1, 1, 2, 4, 8, 1, 1, 2, 4, 8, 4, 8, 4, 0, 0, 8, 8, 8)))  # By a tag's type.
_WORDS = {1: "B", 2: "H", 4: "I", 8: "Q"}
_SLACK = 64  # Writers align values, GDAL frames each tile, and tifffile leaves spare values after directories.


class _Directory(NamedTuple):
    entries: dict[int, tuple[int, int, int]]  # By tag: where its values lie, the bytes of each, and their number.
    spans: list[tuple[int, int]]  # The offset and length of the directory, and of the values outside it.
    is_page: bool  # Else one of EXIF's tables.


class Survey:
    """Walks the directories itself, since tifffile leaves most of a stack's unread, and is slow to read them."""

    def __init__(self, tiff: Any) -> None:
        self._file, self._layout, self._first = tiff.filehandle, tiff.tiff, tiff.pages.first.offset
        self._entry = struct.Struct(tiff.byteorder + ("HHQQ" if tiff.is_bigtiff else "HHII"))

    def refuse_camera_raw(self) -> None:
        """A raw file starts with a preview, which would pass for its picture."""
        if re.match(CAMERA_RAW, self._read(0, 16), re.DOTALL) or any(
            _LEAF_DATA in page.entries
            or _RAW_PHOTOMETRICS.intersection(self._numbers(page, _PHOTOMETRIC))
            or _RAW_COMPRESSIONS.intersection(self._numbers(page, _COMPRESSION))
            for page in itertools.islice(self._directories(), 12)
            if page.is_page
        ):
            raise camera_raw()

    def extras(self, pixels_read: set[int], runs: Iterable[tuple[int, int]], carried: Iterable[int]) -> list[str]:
        """`pixels_read` has the first offset of each series. `runs` are spans of pixels that pages may not list.

        `carried` are the tags, beyond those always understood, that a result can state.
        """
        found, used = [], [(0, 2 * self._layout.offsetsize), *runs]
        for directory in self._directories():
            used += directory.spans
            if not directory.is_page:
                continue
            for offsets, lengths in _SEGMENTS:
                if offsets in directory.entries:
                    used += zip(
                        starts := self._numbers(directory, offsets), self._numbers(directory, lengths), strict=False
                    )
                    kind = sum(self._numbers(directory, _KIND))
                    if kind & (_REDUCED | _MASK) and pixels_read.isdisjoint(starts[:1]):
                        found.append(LEVELS if kind & _REDUCED else "a transparency mask")
            for code in directory.entries.keys() - {*tags.UNDERSTOOD, *carried}:
                found += self._in_tag(code, *directory.entries[code])
        return found + self._unclaimed(used)

    def _in_tag(self, code: int, offset: int, size: int, count: int) -> list[str]:
        if code in tags.CONTENT:
            return [tags.CONTENT[code]]
        if code == _SUB_PAGES:
            return [LEVELS]
        data = self._read(offset, min(size * count, 1 << 24))
        if code == tags.PHOTOSHOP:
            return ["Photoshop paths" for number, _, _ in iptc.resources(data) if number in iptc.PATH_RESOURCES]
        return [f"unknown data in TIFF tag {code}"] if extras.is_content(data) else []

    def _unclaimed(self, used: list[tuple[int, int]]) -> list[str]:
        """Editors leave a dead directory or description behind, so between used bytes only bulk counts."""
        gaps, end = [], 0
        for offset, length in sorted(used):
            if offset > end + _SLACK:
                gaps.append((end, offset))
            if offset + length > end:
                end = offset + length
        dead = b"".join(self._read(start, min(stop - start, 1 << 20)).strip(b"\0") for start, stop in gaps[:4096])
        inside = (
            [f"{sum(stop - start for start, stop in gaps):,} bytes of unknown data"] if extras.is_content(dead) else []
        )
        return inside + unknown_bytes(self._file, min(end + _SLACK, self._file.size))

    def _read(self, offset: int, length: int) -> bytes:
        if offset >= self._file.size:
            return b""
        self._file.seek(offset)
        return self._file.read(min(length, self._file.size - offset))

    def _numbers(self, directory: _Directory, code: int) -> list[int]:
        offset, size, count = directory.entries.get(code, (0, 0, 0))
        if not size or len(data := self._read(offset, size * count)) < size * count:
            return []
        return np.frombuffer(data, self._layout.byteorder + _WORDS[size]).tolist()

    def _directories(self) -> Iterator[_Directory]:
        """Each page, followed by the pages and tables that it links to. Faulty links lead nowhere."""
        layout, word = self._layout, self._layout.offsetsize
        pending, seen = [(self._first, True)], {0}
        while pending:
            start, is_page = pending.pop()
            if start in seen or len(head := self._read(start, layout.tagnosize)) < layout.tagnosize:
                continue
            seen.add(start)
            length = struct.unpack(layout.tagnoformat, head)[0] * layout.tagsize
            if (
                length > 4096 * layout.tagsize
                or len(body := self._read(start + len(head), length + word)) < length + word
            ):
                continue
            directory, at = _Directory({}, [(start, len(head) + len(body))], is_page), start + len(head) - word
            for code, kind, count, offset in self._entry.iter_unpack(body[:length]):
                at, size = at + layout.tagsize, _SIZES.get(kind, 0)
                if size * count > word:
                    directory.spans.append((offset, size * count))
                directory.entries[code] = offset if size * count > word else at, size, count
            yield directory
            pending.append((struct.unpack(layout.offsetformat, body[length:])[0] if is_page else 0, True))
            for code in directory.entries.keys() & {_SUB_PAGES, *tags.EXIF_LINKS}:
                pending += [(offset, code == _SUB_PAGES) for offset in self._numbers(directory, code)[:64]]
