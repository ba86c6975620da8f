"""A source's bytes, read no further than they are needed."""

import os

from resizecli.errors import FormatError, ResizeError
from resizecli.image.header import Header
from resizecli.locations import Location

HEAD_BYTES = 8192
DAMAGE_HINT = "restore the file from its source, or leave it out with --exclude"


class Content:
    """`head` is the start of the file, and grows on demand."""

    def __init__(self, head: bytes = b"", source: Location | None = None) -> None:
        """Without a `source` to read it from, `head` is all that there is."""
        self._source, self._file = source, source and source.open(buffered=False)
        self.head = self._file.read(HEAD_BYTES) if self._file else head

    @property
    def size(self) -> int:
        return self._file.seek(0, os.SEEK_END) if self._file else len(self.head)

    def reach(self, end: int) -> bytes:
        """The head, grown to `end` bytes at least. Raises EOFError if the file is shorter."""
        if end > len(self.head) and self._file:
            self.head += self._read(len(self.head), end + HEAD_BYTES)
        if end > len(self.head):
            raise EOFError("it ends too soon")
        return self.head

    def part(self, start: int, end: int) -> bytes:
        """These bytes, or as many as there are, without what lies before them."""
        if end <= len(self.head) or not self._file:
            return self.head[start:end]
        return self._read(start, end)

    def _read(self, start: int, end: int) -> bytes:
        assert self._file
        size = self.size
        self._file.seek(min(start, size))
        return self._file.read(max(0, min(end, size) - start))

    def whole(self) -> bytes:
        if self._source and self._file:
            self._file.seek(0)  # Reading the head again is cheaper than joining it to the rest.
            self.head = self._file.read()
            self._source.note_content(self.head)
            self._file.close()
            self._file = None
        return self.head

    def close(self) -> None:
        if self._file:
            self._file.close()


def unreadable(title: str, error: Exception) -> ResizeError:
    """Codecs raise every kind of exception on bad data, so each is caught whole and reported as this."""
    if isinstance(error, ResizeError):
        return error
    if isinstance(error, MemoryError):
        return FormatError(f"this {title} file needs more memory than is free", "free some, or use a larger machine")
    if isinstance(error, OSError) and error.strerror:
        return FormatError(f"cannot be read: {error.strerror}", "check the path and its permissions")
    cause = "its structure is broken" if isinstance(error, LookupError) else str(error).strip()
    return FormatError(f"truncated or damaged {title} file: {cause}", DAMAGE_HINT)


def refuse_absurd(header: Header, content: Content, pixels_per_byte: int) -> None:
    """Fail a file too short for its stated size at the format's best compression, before any pixel is allocated."""
    height, width = header.shape[-3:-1]
    if width * height > pixels_per_byte * len(content.head) and width * height > pixels_per_byte * content.size:
        raise EOFError(f"{content.size} bytes cannot hold the {width}x{height} pixels that its header claims")
