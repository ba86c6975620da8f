"""The interface of every kind of location."""

import re
from collections.abc import Hashable
from typing import BinaryIO, Self

from xxhash import xxh3_64, xxh3_64_hexdigest

_URL = re.compile(r"[a-z][a-z0-9+.-]+://", re.IGNORECASE)  # One letter is a drive.
_READ_BYTES = 1 << 18  # Small enough to be hashed from the processor's cache.


class Location:
    """A file, a folder or a pipe's content, as it was when it was found. It is small and picklable."""

    __slots__ = ("identity", "known_digest", "modified", "path", "size")

    path: str  # As messages show it.
    size: int  # In bytes.
    modified: int  # In nanoseconds; 0 where there is no such time.
    identity: Hashable  # The same under each of a file's names.
    known_digest: str | None  # Once the content has been hashed.

    is_folder = False
    is_file = False  # A regular one.
    cheap_bytes = 1 << 62  # Beyond this many bytes of pixels, even a small source is read by region.

    @property
    def stamp(self) -> str:
        """Text that changes whenever the content may have."""
        return self.digest()

    def open(self, buffered: bool = True) -> BinaryIO:
        """Open a seekable stream of the content."""
        raise NotImplementedError

    def open_in_order(self) -> BinaryIO:
        """Open a seekable stream that will be read from start to end."""
        return self.open()

    def listing(self) -> dict[str, bool]:
        """List a folder: each name, and whether it is a folder itself."""
        raise NotADirectoryError(self.path)

    def child(self, name: str) -> "Location":
        raise NotADirectoryError(self.path)

    def stamped(self) -> Self:
        """Look again, and return the location with its present size, time and stamp."""
        return self

    def absolute(self) -> Self:
        """Return the location as a process with another working directory can reach it."""
        return self

    def resolved(self) -> str:
        """Return the path without links or relative parts."""
        return self.path

    def digest(self) -> str:
        """Hash the content, once."""
        self.known_digest = self.known_digest or self._hash()
        return self.known_digest

    def note_content(self, content: bytes) -> None:
        """Hash bytes that were just read or written, so that `digest` need not read them again."""
        self.known_digest = xxh3_64_hexdigest(content)

    def _hash(self) -> str:
        total = xxh3_64()
        with self.open(buffered=False) as stream:
            while block := stream.read(_READ_BYTES):
                total.update(block)
        return total.hexdigest()


def is_url(name: str) -> bool:
    return _URL.match(name) is not None


def shown(name: str) -> str:
    """Leave out any user and password, and put a short hash for any query, so that two URLs still differ."""
    if not is_url(name):
        return name
    scheme, _, rest = name.partition("://")
    is_web = scheme.lower() not in ("s3", "gs")
    address, _, query = rest.partition("?") if is_web or re.search(r"\?.*=", rest) else (rest, "", "")
    address = re.sub(r"^[^/]*@|^[^/@:]*:(?!\d+(/|$)).*?@", "", address.partition("#")[0] if is_web else address)
    return f"{scheme}://{address}" + (f"?{xxh3_64_hexdigest(query.encode('utf-8', 'replace'))[:8]}" if query else "")
