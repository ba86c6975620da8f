"""A gzip file as a stream that can seek, and as one that is written the same way every time."""

import bisect
import os
import zlib
from collections.abc import Iterable
from typing import Any, BinaryIO

import numpy as np
from isal import isal_zlib

from resizecli.errors import FormatError
from resizecli.formats.common.content import DAMAGE_HINT

LEVELS = {None: 1, "deflate": 1, "fast": 1, "best": 9, "none": 0} | {str(level): level for level in range(10)}
MOST_INFLATION = 1032  # Deflate cannot compress by more.
_ZLIB, _GZIP, _EITHER = 15, 31, 47  # zlib's window sizes for each wrapper, whose checksum it then verifies.
_INPUT, _OUTPUT = 1 << 16, 1 << 20
_MOST_MARKS = 512  # Each holds a decompressor's state, of about 40 kB.


def mark_gap(size: int) -> int:
    """About how many bytes a seek inflates and throws away, in a stream of this size."""
    return max(_OUTPUT, size // _MOST_MARKS)


class Inflated:
    """The decompressed bytes. Marks left on the way make it cheap to go back; only zlib can save its state so."""

    def __init__(self, stream: BinaryIO, start: int = 0) -> None:
        self._stream = stream
        self._gap = _OUTPUT
        self._marks: list[tuple[int, int, Any]] = [(0, start, zlib.decompressobj(_EITHER))]
        self._return_to(self._marks[0])

    def _return_to(self, mark: tuple[int, int, Any]) -> None:
        self._position, self._inflater, self._pending = mark[0], mark[2].copy(), b""
        self._stream.seek(mark[1])

    def _next(self, most: int) -> bytes:
        """Inflate some more bytes. None are returned only at the end."""
        while True:
            self._pending = self._pending or self._stream.read(_INPUT)
            if self._inflater.eof:
                if not self._pending.strip(b"\0"):
                    return b""
                self._inflater = zlib.decompressobj(_GZIP)  # Parallel compressors write many members.
            starved = not self._pending
            try:
                data = self._inflater.decompress(self._pending, min(most, _OUTPUT))
            except zlib.error as error:
                raise FormatError(f"the gzip data is damaged: {error}", DAMAGE_HINT) from error
            self._pending = self._inflater.unused_data if self._inflater.eof else self._inflater.unconsumed_tail
            if data:
                self._position += len(data)
                self._leave_mark()
                return data
            if starved and not self._inflater.eof:
                raise FormatError("the gzip data is cut short", DAMAGE_HINT)

    def _leave_mark(self) -> None:
        if self._position >= self._marks[-1][0] + self._gap and not self._inflater.eof:
            self._marks.append((self._position, self._stream.tell() - len(self._pending), self._inflater.copy()))
            if len(self._marks) > _MOST_MARKS:
                self._marks, self._gap = self._marks[::2], self._gap * 2

    def seek(self, position: int) -> None:
        mark = self._marks[bisect.bisect(self._marks, position, key=lambda mark: mark[0]) - 1]
        if not mark[0] <= self._position <= position:
            self._return_to(mark)
        while self._position < position and self._next(position - self._position):
            pass

    def readinto(self, buffer: memoryview) -> int:
        filled = 0
        while filled < len(buffer) and (data := self._next(len(buffer) - filled)):
            buffer[filled : filled + len(data)] = data
            filled += len(data)
        return filled

    def read(self, count: int) -> bytes:
        parts = []
        while count > 0 and (data := self._next(count)):
            parts.append(data)
            count -= len(data)
        return b"".join(parts)

    def verify(self) -> None:
        """Go on to the end, where the checksum is."""
        while self._next(_OUTPUT):
            pass


def states_length(stream: BinaryIO, length: int) -> bool:
    """Whether the file's last four bytes give this length, as they do if it is one member that holds so many."""
    resume = stream.tell()
    stream.seek(-4, os.SEEK_END)
    stated = int.from_bytes(stream.read(4), "little")
    stream.seek(resume)
    return stated == length % 2**32


def inflate_whole(stream: BinaryIO, size: int, start: int = 0) -> np.ndarray | None:
    """Inflate with libdeflate, which is faster than zlib. Returns None unless the file is one member of this size."""
    import imagecodecs

    resume, out = stream.tell(), np.empty(size, np.uint8)
    stream.seek(start)
    try:
        data = stream.read()
        decode = imagecodecs.gzip_decode if data.startswith(b"\x1f\x8b") else imagecodecs.deflate_decode
        return out if len(decode(data, out=out.data)) == size else None
    except RuntimeError:
        return None
    finally:
        stream.seek(resume)


def write(target: BinaryIO, parts: Iterable[bytes | memoryview], level: int, as_gzip: bool = True) -> None:
    """No name or time goes into the header. ISA-L has only the quickest level, at five times zlib's speed."""
    deflater = (isal_zlib if level == 1 else zlib).compressobj(level, wbits=_GZIP if as_gzip else _ZLIB)
    for part in parts:
        target.write(deflater.compress(part))
    target.write(deflater.flush())
