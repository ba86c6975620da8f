"""Find the files that a run takes: folders walked in sorted order, lists, globs and pipes."""

import os
import re
import stat
import sys
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from fnmatch import translate
from operator import attrgetter
from typing import BinaryIO, NamedTuple

from resizecli.batch.events import Outcome
from resizecli.batch.settings import Selection
from resizecli.errors import RequestError, ResizeError
from resizecli.formats.catalog import FOLDER_FORMATS, FOLDER_SUFFIXES, PICTURE_FORMATS, split_suffix

IMAGE_SUFFIXES = frozenset(suffix for row in PICTURE_FORMATS for suffix in row.suffixes)
STORE_SUFFIXES = FOLDER_SUFFIXES  # Folders that count as one file.
STORE_MARKS = frozenset(marker for row in FOLDER_FORMATS for marker in row.markers)
_ENDINGS_OF_DOUBLES = {suffix.rpartition(".")[2] for suffix in IMAGE_SUFFIXES if suffix.count(".") > 1}


class Source(NamedTuple):
    path: str
    folder: str  # Relative to the source folder: "" or "a/b/".
    stem: str
    suffix: str
    status: os.stat_result  # Of a folder: its files' total size and latest times.
    base: str | None = None  # The source folder, if it was found in one.
    data: bytes | None = None  # The content of a pipe.


Found = Source | Outcome
# Given a folder's real path, the names in it to pass over. It is called after the folder is listed.
Unwanted = Callable[[str], Collection[str]]


def find(
    selection: Selection,
    stack: bool = False,
    suffixes: Collection[str] = IMAGE_SUFFIXES,
    unwanted: Unwanted = lambda _: (),
) -> Iterator[Found]:
    """Each source in order, or the failure to reach it. With `stack`, a folder that holds pictures is one source."""
    if not selection.sources and selection.files_from is None:
        raise RequestError("no SOURCE is given", "name a file or a folder, or pass --files-from")
    if [*selection.sources, selection.files_from].count("-") > 1:
        raise RequestError("standard input is asked for twice", "give - only once")

    finder = _Finder(selection, stack, suffixes, unwanted)
    for name in selection.sources:
        if name == "-":
            yield _piped("-", "stdin", sys.stdin.buffer)
        elif re.search(r"[*?[]", name) and not os.path.lexists(name):
            yield from finder.expand(name)
        else:
            yield from finder.take(name)
    if selection.files_from is not None:
        for name in _listed(selection.files_from, selection.null):
            yield from finder.take(name)


def status_of(path: str) -> os.stat_result:
    """`os.stat`, but a folder has the total size and the latest times of the files within it."""
    status = os.stat(path)
    if not stat.S_ISDIR(status.st_mode):
        return status
    size = modified = changed = 0
    for folder, _, names in os.walk(path):
        for name in names:
            if name.startswith(".") and not name.startswith(".z"):  # Zarr 2 keeps its metadata in .zarray and the like.
                continue
            inner = os.stat(os.path.join(folder, name))
            size += inner.st_size
            modified, changed = max(modified, inner.st_mtime_ns), max(changed, inner.st_ctime_ns)
    return os.stat_result((*status[:6], size, 0, 0, 0), {"st_mtime_ns": modified, "st_ctime_ns": changed})


def as_prefix(folder: str) -> str:
    """A folder in the form that a name can be added to."""
    folder = os.path.dirname(os.path.join(folder, ""))
    return "" if folder in ("", ".") else os.path.join(folder, "")


class _Finder:
    def __init__(self, selection: Selection, stack: bool, suffixes: Collection[str], unwanted: Unwanted) -> None:
        self.root, self.stack, self.suffixes, self.unwanted = selection.root, stack, suffixes, unwanted
        self.included, self.excluded = _Globs(selection.include), _Globs(selection.exclude)
        self.filters = bool(selection.include or selection.exclude)
        self.relative: dict[str, str] = {}

    def expand(self, pattern: str) -> Iterator[Found]:
        from glob import glob

        matches = sorted(glob(pattern, recursive=True))
        if not matches:
            error = ResizeError("no file has that name or matches that pattern", "check the path")
            yield Outcome.failure(pattern, None, error)
        walked: set[str] = set()
        for path in matches:
            folder, name = os.path.split(path.rstrip("/"))
            if folder in walked:  # `**` gives a folder and then all that is in it.
                walked.add(path.rstrip("/"))
            elif name not in self.unwanted(os.path.realpath(folder)):
                if os.path.isdir(path):
                    walked.add(path.rstrip("/"))
                elif split_suffix(name)[1].lower() not in self.suffixes:
                    continue
                yield from self.take(path)

    def take(self, path: str) -> Iterator[Found]:
        """A path that the user named. Such a file is tried whatever its suffix."""
        try:
            status, implied = os.stat(path), ""
            if stat.S_ISDIR(status.st_mode):
                # An image within a store, such as plate.zarr/A/1/0, has no suffix of its own.
                implied = "" if path.rstrip("/").lower().endswith(STORE_SUFFIXES) else STORE_SUFFIXES[0]
                if implied and not any(os.path.isfile(os.path.join(path, mark)) for mark in STORE_MARKS):
                    folder = "" if self.root is None else self._under_root(path)
                    base = as_prefix(path)
                    yield from self._walk(base, os.path.realpath(path), folder, base, ())
                    return
                path, status = path.rstrip("/"), status_of(path)
            parent, name = os.path.split(path)
            folder = "" if self.root is None else self._under_root(parent)
            if self.filters and not (self._wanted(folder + name) and not self.excluded("/" + path)):
                return
            if stat.S_ISFIFO(status.st_mode):
                with open(path, "rb") as pipe:
                    yield _piped(path, name, pipe)
            else:
                yield Source(path, folder, *split_suffix(name + implied), status)
        except (OSError, RequestError) as error:
            yield Outcome.failure(path, None, error)

    def _walk(self, prefix: str, real: str, folder: str, base: str, above: tuple[str, ...]) -> Iterator[Found]:
        try:
            with os.scandir(prefix or ".") as listing:
                entries = sorted(listing, key=attrgetter("name"))
        except OSError as error:
            yield Outcome.failure(prefix or ".", None, error)
            return
        unwanted, suffixes, filters = self.unwanted(real), self.suffixes, self.filters
        single: dict[str, str] = {}  # The wanted suffixes met so far, by what follows the last dot.
        entries = [entry for entry in entries if (name := entry.name)[0] != "." and name not in unwanted]
        if self.stack:
            slices = [folder + e.name for e in entries if split_suffix(e.name)[1].lower() in suffixes and e.is_file()]
            if slices := [name for name in slices if not self.excluded("/" + name)]:
                yield from self._stack(prefix, folder, base, slices)
                return

        entries.reverse()
        while entries:
            entry = entries.pop()  # Each keeps its status once asked, which a million of them must not.
            name = entry.name
            stem, _, ending = name.rpartition(".")
            if not (stem and (suffix := single.get(ending))):
                stem, suffix = split_suffix(name)
                if suffix.lower() not in suffixes:
                    suffix = ""
                elif ending.lower() not in _ENDINGS_OF_DOUBLES:
                    single[ending] = suffix
            try:
                if suffix:
                    if filters and not self._wanted(folder + name):
                        continue
                    status = entry.stat()
                    if stat.S_ISREG(status.st_mode):
                        # Source(...), less the call that a rerun over a million files would feel.
                        yield tuple.__new__(Source, (prefix + name, folder, stem, suffix, status, base, None))
                        continue
                    if suffix.lower() in STORE_SUFFIXES:
                        yield Source(prefix + name, folder, stem, suffix, status_of(prefix + name), base)
                        continue
            except OSError as error:
                yield Outcome.failure(prefix + name, None, error)
                continue
            if _is_folder(entry) and not self.excluded(f"/{folder}{name}"):
                inner = os.path.realpath(entry) if entry.is_symlink() else os.path.join(real, name)
                # A link to a folder that is being walked, or to one above it, would go round for ever.
                if not any(os.path.join(seen, "").startswith(os.path.join(inner, "")) for seen in (*above, real)):
                    yield from self._walk(f"{prefix}{name}/", inner, f"{folder}{name}/", base, (*above, real))

    def _stack(self, prefix: str, folder: str, base: str, slices: list[str]) -> Iterator[Found]:
        path = prefix.rstrip("/") or "."
        parent, name = as_prefix(os.path.dirname(folder.rstrip("/"))), os.path.basename(os.path.abspath(path))
        try:
            if not self.excluded(f"/{parent}{name}") and any(map(self._wanted, [parent + name, *slices])):
                yield Source(path, parent, name, "", status_of(path), base)
        except OSError as error:
            yield Outcome.failure(path, None, error)

    def _wanted(self, relative: str) -> bool:
        return not self.excluded("/" + relative) and (self.included.pattern is None or self.included("/" + relative))

    def _under_root(self, folder: str) -> str:
        if folder not in self.relative:
            assert self.root is not None
            relative = os.path.relpath(folder or ".", self.root)
            if relative.split(os.sep)[0] == "..":
                relative = os.path.relpath(os.path.realpath(folder), os.path.realpath(self.root))
            if relative.split(os.sep)[0] == "..":
                raise RequestError(f"it is outside --root {self.root}", "give a --root that holds every source")
            self.relative[folder] = as_prefix(relative)
        return self.relative[folder]


class _Globs:
    """Globs that match a path's last components, in any letter case."""

    def __init__(self, globs: tuple[str, ...]) -> None:
        tails = [translate("*/" + glob.removeprefix("./").removeprefix("**/").strip("/")) for glob in globs]
        self.pattern = re.compile("|".join(tails), re.IGNORECASE) if globs else None

    def __call__(self, path: str) -> bool:
        return self.pattern is not None and self.pattern.match(path) is not None


def _is_folder(entry: os.DirEntry[str]) -> bool:
    return os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()


def _piped(path: str, name: str, stream: BinaryIO) -> Source:
    from zlib import crc32

    data, node = stream.read(), (0, 0)
    with suppress(OSError):  # `< a.jpg` makes that file an input, which no output may replace.
        opened = os.fstat(stream.fileno())
        node = opened.st_ino, opened.st_dev
    # A pipe has no times, so a checksum stands for them in the journal.
    status = os.stat_result((0, *node, 0, 0, 0, len(data), 0, 0, 0), {"st_mtime_ns": 0, "st_ctime_ns": crc32(data)})
    return Source(path, "", *split_suffix(name), status, data=data)


def _listed(path: str, null: bool) -> Iterator[str]:
    try:
        if path == "-":
            content = sys.stdin.buffer.read()
        else:
            with open(path, "rb") as file:
                content = file.read()
    except OSError as error:
        raise RequestError(f"--files-from {path}: {error.strerror}", "check the path") from None
    if not null and b"\0" in content:
        raise RequestError(f"--files-from {path} holds NUL bytes", "pass -0 if they separate the names")
    names = content.split(b"\0") if null else content.removeprefix(b"\xef\xbb\xbf").splitlines()
    return map(os.fsdecode, filter(None, names))
