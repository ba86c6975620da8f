"""What came through a pipe. It is held in memory, because readers seek."""

import io
import os
from contextlib import suppress
from typing import BinaryIO, Self

from resizecli.locations.base import Location
from resizecli.locations.local import LocalFile


class Piped(Location):
    __slots__ = ("content",)

    def __init__(self, content: bytes, path: str = "-") -> None:
        self.content, self.path, self.size, self.modified, self.identity = content, path, len(content), 0, None
        self.note_content(content)

    @classmethod
    def read(cls, path: str, stream: BinaryIO) -> Self:
        piped = cls(stream.read(), path)
        with suppress(OSError):  # `< a.jpg` makes that file an input, which no output may replace.
            piped.identity = LocalFile(path, os.fstat(stream.fileno())).identity
        return piped

    def open(self, buffered: bool = True) -> BinaryIO:
        return io.BytesIO(self.content)
