"""The members of a tar file.

Headers are parsed here, because `tarfile` takes several times as long for each, and takes a damaged one for the end.
"""

import io
import tarfile
from collections.abc import Callable, Iterator
from typing import BinaryIO, cast
from zlib import adler32

from resizecli.errors import FormatError, changed_during_run
from resizecli.locations.base import Location
from resizecli.locations.ranges import RangeReader

BLOCK = 512
END = bytes(2 * BLOCK)
_EXTENSIONS = b"xXLK"  # Headers that only add to the next: pax attributes, and GNU's long names.
_WITHOUT_DATA = b"123456"  # Links, devices, folders and pipes.
_LONGEST_EXTENSION = 16 << 20
_READ_AT_ONCE = 1 << 20
_HINT = "copy or download the shard again"


class Member(Location):
    """It can be read while the archive's stream is open."""

    __slots__ = ("_stream", "headers", "is_file", "name", "offset")

    def __init__(self, archive: str, stream: BinaryIO, name: str, headers: bytes, offset: int, size: int) -> None:
        """`headers` are its blocks as stored, and `offset` is where its data starts."""
        self._stream, self.name, self.headers, self.offset, self.size = stream, name, headers, offset, size
        self.path, self.modified, self.identity, self.known_digest = f"{archive}/{name}", 0, None, None
        self.is_file = headers[156 - BLOCK] in b"07\0" and b"GNU.sparse" not in headers

    @property
    def is_link(self) -> bool:
        return self.headers[156 - BLOCK] in b"12"

    @property
    def sample(self) -> str | None:
        """WebDataset's key: the name up to the first dot after its last slash. Hidden files and folders have none."""
        folder, slash, last = self.name.rpartition("/")
        stem, dot, _ = last.partition(".")
        return folder + slash + stem if stem and dot else None

    def read(self, start: int, end: int) -> bytes:
        self._stream.seek(self.offset + start)
        if len(data := self._stream.read(end - start)) < end - start:
            raise changed_during_run()
        return data

    def open(self, buffered: bool = True) -> BinaryIO:
        if self.size <= _READ_AT_ONCE:
            return io.BytesIO(self.read(0, self.size))
        return io.BufferedReader(RangeReader(self.read, self.size))

    def headers_for(self, name: str, size: int) -> bytes:
        """Make the headers of a file that takes this member's place, with its mode, owner and time."""
        if name == self.name and size < 8**11 and b" size=" not in self.headers:
            block = bytearray(self.headers[-BLOCK:])
            block[124:136], block[148:156] = b"%011o\0" % size, b" " * 8
            block[148:156] = b"%06o\0 " % sum(block)
            return self.headers[:-BLOCK] + block
        return self._rebuilt(name=name, size=size)

    def headers_of_link(self, rename: Callable[[str], str]) -> bytes:
        """Make the headers of this link for an archive whose files were renamed."""
        target = self._parsed().linkname
        return self._rebuilt(name=rename(self.name), linkname=rename(target))

    def _parsed(self) -> tarfile.TarInfo:
        return cast(tarfile.TarInfo, tarfile.TarFile(fileobj=io.BytesIO(self.headers), encoding="utf-8").next())

    def _rebuilt(self, **changes: object) -> bytes:
        info = self._parsed()
        for name, value in changes.items():
            setattr(info, name, value)
        info.pax_headers = {key: it for key, it in info.pax_headers.items() if key not in ("path", "linkpath", "size")}
        return info.tobuf(tarfile.PAX_FORMAT, "utf-8")


def padding(size: int) -> bytes:
    return bytes(-size % BLOCK)


def members(path: str, stream: BinaryIO, start: int, end: int) -> Iterator[Member]:
    """Yield the members between two offsets. End markers are passed over, so files joined by `cat` lose nothing."""
    headers, stated = b"", dict[bytes, bytes]()
    while start < end or headers or not end:
        stream.seek(start)
        block = stream.read(BLOCK)
        if block and not headers and END.startswith(block):
            start += BLOCK
            continue
        try:
            # Adler-32 starts with the sum of the bytes. Each half of a block is too short to overflow it.
            total = (adler32(block[:256]) & 0xFFFF) + (adler32(block[256:]) & 0xFFFF) - 2 - sum(block[148:156]) + 256
            if len(block) < BLOCK or total != _number(block[148:156]):
                raise ValueError
            kind, size = block[156], _number(block[124:136])
            if kind in _EXTENSIONS:
                if len(headers) + size > _LONGEST_EXTENSION:
                    raise ValueError
                block += stream.read(size + -size % BLOCK)
                stated |= _attributes(kind, block[BLOCK : BLOCK + size])
                headers, start = headers + block, start + len(block)
                continue
            size = 0 if kind in _WITHOUT_DATA else int(stated.get(b"size", size))
            if size < 0:
                raise ValueError
        except ValueError:
            if start == 0:
                raise FormatError("this is no plain tar file", "if it is compressed, decompress it first") from None
            raise FormatError(f"truncated or damaged tar file: no valid header at byte {start:,}", _HINT) from None
        name = block[:100].partition(b"\0")[0]
        if block[345] and block[257:263] == b"ustar\0":
            name = block[345:500].partition(b"\0")[0] + b"/" + name
        text = stated.get(b"path", name).decode("utf-8", "surrogateescape")
        if start + BLOCK + size > end:
            raise FormatError(f"truncated tar file: it ends within {text}", _HINT)
        yield Member(path, stream, text, headers + block, start + BLOCK, size)
        headers, stated, start = b"", {}, start + BLOCK + size + -size % BLOCK


def _number(field: bytes) -> int:
    return int.from_bytes(field[1:]) if field[0] == 0x80 else int(field.strip(b"\0 ") or b"0", 8)


def _attributes(kind: int, data: bytes) -> dict[bytes, bytes]:
    if kind in b"LK":
        return {b"path": data.rstrip(b"\0")} if kind == ord("L") else {}
    found, start = {}, 0
    while start < len(data) and data[start]:
        space = data.index(b" ", start)
        if (end := start + int(data[start:space])) <= space:
            raise ValueError
        key, _, found[key] = data[space + 1 : end - 1].partition(b"=")
        start = end
    return found
