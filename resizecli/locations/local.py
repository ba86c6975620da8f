"""Files and folders of this machine's file system."""

import os
import sys
from collections.abc import Iterator, Sequence
from copy import copy
from stat import S_IFDIR, S_IFMT, S_IFREG
from typing import Any, BinaryIO, Self

from xxhash import xxh3_64_hexdigest

from resizecli.locations.base import Location

# A path that is compared, taken apart or stored has only / for a separator. These keep it so.
if sys.platform == "win32":
    from resizecli.windows import abspath, as_typed, fsdecode, islink, join, normpath, realpath, relpath, slashed, stat
else:
    from os import fsdecode, stat  # noqa: F401
    from os.path import abspath, islink, join, normpath, realpath, relpath  # noqa: F401

    as_typed = slashed = str


class LocalFile(Location):
    __slots__ = ("changed",)
    is_file = True

    def __init__(self, path: str, status: os.stat_result) -> None:
        self.path, self.identity = path, status.st_dev << 64 | status.st_ino
        self.size, self.modified, self.changed = status.st_size, status.st_mtime_ns, status.st_ctime_ns
        self.known_digest = None

    def __getstate__(self) -> tuple[object, ...]:  # Pickle's own way with slots takes three times as long.
        return self.path, self.identity, self.size, self.modified, self.changed, self.known_digest

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.path, self.identity, self.size, self.modified, self.changed, self.known_digest = state

    @property
    def stamp(self) -> str:
        return f"{self.size}/{self.modified}/{self.changed}"

    def open(self, buffered: bool = True) -> BinaryIO:
        return open(self.path, "rb", buffering=-1 if buffered else 0)

    def stamped(self) -> Self:
        return type(self)(self.path, stat(self.path))

    def absolute(self) -> Self:
        moved = copy(self)
        moved.path = join(os.getcwd(), self.path)
        return moved

    def resolved(self) -> str:
        return realpath(self.path)


class LocalStream(LocalFile):
    """A named pipe or a device."""

    __slots__ = ()
    is_file = False


class LocalFolder(LocalFile):
    """Once `stamped`, it has the total size and the latest times of the files within it."""

    __slots__ = ()
    is_folder, is_file = True, False

    def __init__(self, path: str, status: os.stat_result) -> None:
        super().__init__(without_slash(path), status)

    def listing(self) -> dict[str, bool]:
        with os.scandir(self.path) as entries:
            return {entry.name: os.path.isdir(entry) if entry.is_symlink() else entry.is_dir() for entry in entries}

    def child(self, name: str) -> LocalFile:
        return at(name if self.path == "." else f"{self.path.removesuffix('/')}/{name}")

    def files(self) -> Iterator[tuple[str, LocalFile]]:
        """Yield each file at any depth with its relative path. Of hidden files, only Zarr 2's .z* count."""
        for folder, _, names in os.walk(self.path):
            for name in names:
                if not name.startswith(".") or name.startswith(".z"):
                    path = join(folder, name)
                    yield path[len(self.path) :].lstrip("/"), at(path)

    def stamped(self) -> Self:
        folder = super().stamped()
        folder.size = folder.modified = folder.changed = 0
        for _, file in self.files():
            folder.size += file.size
            folder.modified, folder.changed = max(folder.modified, file.modified), max(folder.changed, file.changed)
        return folder

    def _hash(self) -> str:
        return xxh3_64_hexdigest(ascii(sorted((name, file.digest()) for name, file in self.files())).encode())


_KINDS = {S_IFREG: LocalFile, S_IFDIR: LocalFolder}


def at(path: str) -> LocalFile:
    """Find the file or folder at a path, through any link."""
    status = stat(path)
    return _KINDS.get(S_IFMT(status.st_mode), LocalStream)(path, status)


def whole(path: str) -> LocalFile | None:
    """Find a file, or a folder that counts as one file. None if the path leads nowhere."""
    try:
        found = at(path)
        return found.stamped() if found.is_folder else found
    except OSError:
        return None


def files_of(source: Location) -> Sequence[Location]:
    """The members of a FileSet, or else the source itself."""
    return getattr(source, "members", (source,))


def as_prefix(folder: str) -> str:
    """Put a folder's path in the form that a name can be added to."""
    folder = os.path.dirname(join(folder, ""))
    return "" if folder in ("", ".") else join(folder, "")


def without_slash(folder: str) -> str:
    """Drop the slashes at a path's end, unless it is / or C:/."""
    bare = folder.rstrip("/")
    return bare + "/" if bare == os.path.splitdrive(bare)[0] else bare


def prefix_of(path: str) -> str:
    """Return all that comes before a path's last name."""
    return path[: path.rfind("/") + 1]
