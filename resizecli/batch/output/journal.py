"""The hidden, append-only record of what was written. docs/files.md gives its format."""

import hashlib
import json
import os
import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import fields, is_dataclass
from functools import lru_cache
from itertools import islice
from threading import Lock
from typing import Any

from resizecli.batch.events import Geometry, explain
from resizecli.batch.schedule.job import Stamp
from resizecli.errors import ResizeError

NAME = ".resizecli-journal"
IN_PLACE_NAME = ".resizecli-in-place"
_lock = Lock()


class Journal:
    """`entries` maps a file as it was written (see `label`) to its keys and geometry. The latest record wins."""

    def __init__(self, root: str, name: str = NAME) -> None:
        self.root, self.path = root, root + name
        self.entries: dict[str, str] = {}
        self._read = 0
        self._by_key: dict[str, set[str]] | None = None
        self._by_folder: dict[str, set[str]] = {}
        self._in_folders = 0  # How many entries that covers.
        self.refresh()

    def refresh(self) -> None:
        """Take in what other processes have added."""
        try:
            with _lock, open(self.path, "rb") as file:
                file.seek(self._read)
                content = file.read()
                content = content[: content.rfind(b"\n") + 1]
                self._read += len(content)
                self._take(content)
        except (FileNotFoundError, NotADirectoryError):
            pass
        except OSError as error:
            raise explain(error, f"cannot read {self.path}: ") from error

    def _take(self, content: bytes) -> None:
        if newer := re.search(rb"\n([2-9]|[1-9]\d+)\t", b"\n" + content):
            raise ResizeError(
                f"{self.path} has records of format {int(newer[1])}, and this release reads only format 1",
                "upgrade resizecli",
            )
        # A record that a crash or a full disk cut short lacks its closing brackets.
        lines = os.fsdecode(content).split("\n")
        for line in lines:
            if line[-2:] == "]]" and line.count("\t") == 4:
                mark, _, entry = line.rpartition("\t")
                self.entries[mark] = entry
        if content:
            self._by_key = None

    def wrote(self, path: str, stamp: Stamp) -> bool:
        """Whether the file is as some run left it."""
        mark = label(name_of(self.root, path), stamp)
        if mark not in self.entries:
            self.refresh()
        return mark in self.entries

    def recall(self, key: str) -> Iterator[tuple[str, Stamp, int, str]]:
        """The files ever written for a key: path, stamp, the number of files that make up the result, and entry."""
        if self._by_key is None:
            self._by_key = {}
            for mark, entry in self.entries.items():
                for token in entry.partition(" ")[0].split(","):
                    self._by_key.setdefault(token.partition("/")[0], set()).add(mark)
        for mark in sorted(self._by_key.get(key, ())):
            _, name, size, modified = mark.split("\t")
            entry = self.entries[mark]
            count = entry.partition(" ")[0].rpartition("/")[2]
            path = os.path.join(self.root, _unescape(name))
            yield (
                os.path.normpath(path) if name.startswith("../") else path,
                (int(size), int(modified)),
                int(count),
                entry,
            )

    def names_in(self, folder: str) -> Collection[str]:
        """The outputs in a folder, which is given relative to the root: "" or "a/b"."""
        self.refresh()
        for mark in islice(reversed(self.entries), len(self.entries) - self._in_folders):
            parent, _, name = _unescape(mark.split("\t")[1]).rpartition("/")
            self._by_folder.setdefault(parent, set()).add(name)
        self._in_folders = len(self.entries)
        return self._by_folder.get(folder, ())

    def stamped_keys(self) -> set[str]:
        """For in-place work, which follows a file through a change of name: size, then time, digest or "", and key."""
        found = set()
        for mark, entry in self.entries.items():
            size, version = mark.split("\t")[2:]
            key = entry.partition(" ")[0]
            found |= {f"{size}\t{version}\t{key}", f"{size}\t\t{key}"}
        return found


def digest_of(path: str) -> str:
    """What stands for the time of modification in a file that was copied or touched."""
    with open(path, "rb") as file:
        return "#" + hashlib.file_digest(file, "sha256").hexdigest()[:32]


def label(name: str, stamp: tuple[int, int | str]) -> str:
    if "\\" in name or "\n" in name or "\t" in name:
        name = name.replace("\\", "\\\\").replace("\n", "\\n").replace("\t", "\\t")
    return f"1\t{name}\t{stamp[0]}\t{stamp[1]}"


def name_of(root: str, path: str) -> str:
    name = path.removeprefix(root)
    return os.path.relpath(path, root) if root and name == path else name


def record(name: str, stamp: tuple[int, int | str], keys: str, geometry: Geometry) -> str:
    return f"{label(name, stamp)}\t{keys} {_compact(geometry)}\n"


def geometry_of(entry: str) -> Geometry:
    return tuple(json.loads(entry.partition(" ")[2]))


def append(path: str, records: str, lock: bool, sync: bool) -> None:
    """One write, which a local file system never mingles with another. NFS needs `lock` for that."""
    content = os.fsencode("\n" + records)  # The empty line parts these from a torn record before them.
    descriptor = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o666)
    try:
        if lock:
            _wait_for_lock(descriptor)
        while os.write(descriptor, content) < len(content):
            pass  # The disk is nearly full: the next attempt says so, or succeeds whole.
        if sync:
            os.fsync(descriptor)
    finally:
        os.close(descriptor)


def describe(options: Any) -> str:
    """A frozen dataclass as text to hash. Defaults are left out, so a later release's new option changes nothing."""
    pairs = []
    for field in fields(options) if is_dataclass(options) else ():
        value = getattr(options, field.name)
        if field.compare and value != field.default:
            pairs.append(f"{field.name}={_describe_part(value) if is_dataclass(value) else repr(value)}")
    return f"({','.join(sorted(pairs))})" if is_dataclass(options) else repr(options)


# A table's boxes share their other options.
_describe_part: Callable[[Any], str] = lru_cache(maxsize=16)(describe)
shared = lru_cache(maxsize=16)(Journal)  # A forked worker inherits what planning has read.
_compact = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


def _unescape(name: str) -> str:
    return (
        re.sub(r"\\(.)", lambda match: {"n": "\n", "t": "\t"}.get(match[1], match[1]), name) if "\\" in name else name
    )


def _wait_for_lock(descriptor: int) -> None:
    import fcntl
    from contextlib import suppress

    with suppress(OSError):  # Some cluster file systems have no locks, and make appends atomic themselves.
        fcntl.lockf(descriptor, fcntl.LOCK_EX)
