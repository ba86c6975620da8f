"""The hidden file that records what was written in a folder.

A writer holds a shared lock from appending a record until it has renamed its file. So under the exclusive lock of a
compaction, the journal agrees with the disk.
"""

import os
import re
import stat
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress

from resizecli.batch.events import explain
from resizecli.batch.output import temporaries
from resizecli.batch.output.records import UNKNOWN, VERSION, Record, is_intact, label, name_in
from resizecli.errors import ResizeError
from resizecli.locations import local
from resizecli.locations.local import LocalFile

if sys.platform == "win32":
    from resizecli import windows
else:
    import fcntl

NAME = ".resizecli-journal"
IN_PLACE_NAME = ".resizecli-in-place"
_UNFLUSHED = 300 * 10**9  # Nanoseconds for which a file may be only in memory. Linux takes 30 seconds.


class Journal:
    """A journal as one run reads it. The records that it adds are kept in memory until `save`."""

    def __init__(self, root: str, name: str = NAME, check_all: bool = False) -> None:
        """Without `check_all`, a line's checksum is tested only when more than its start is needed."""
        self.root, self.path, self._check_all = root, root + name, check_all
        self.exists = False
        self.lines: list[str] = []
        self._latest: dict[str, str] = {}  # Lines by their label.
        self._by_name: dict[str, list[str]] = {}
        self._by_quick: dict[str, list[Record]] | None = None
        self._indexed = self._bytes_read = self._inode = 0
        self._unsaved: list[Record] = []
        self._written = 0  # When it was last written. A file that has changed since then is checked by its content.
        self._needs_touch = False
        self.refresh()

    def refresh(self) -> None:
        """Take in what other processes have added."""
        try:
            with open(self.path, "rb") as file:
                status = os.fstat(file.fileno())
                file.seek(self._bytes_read if status.st_ino == self._inode else 0)
                content = file.read()
                end = content.rfind(b"\n") + 1
                self._bytes_read = file.tell() - len(content) + end
        except (FileNotFoundError, NotADirectoryError):
            return
        except OSError as error:
            raise explain(error, f"cannot read {self.path}: ") from error
        self.exists, self._inode, self._written = True, status.st_ino, status.st_mtime_ns
        lines = list(filter(None, local.fsdecode(content[:end]).split("\n")))
        others = [line for line in lines if line[:2] != "2\t"]
        self._refuse_later_versions(others, alone=len(others) == len(lines))
        self._take([line for line in lines if Record.parse(line)] if self._check_all else lines)

    def _refuse_later_versions(self, lines: list[str], alone: bool) -> None:
        """A damaged line may start with any number, so a later version is known by its checksum or by being alone."""
        later = [line for line in lines if line[:2] != "1\t" and re.match(r"[1-9]\d{0,3}\t", line)]
        for line in later:
            if is_intact(line) or (alone and len(later) == len(lines) and not is_intact("2" + line[1:])):
                found = line.partition("\t")[0]
                message = f"{self.path} has records of version {found}, and this release reads up to {VERSION}"
                raise ResizeError(message, "upgrade resizecli")

    def _take(self, lines: list[str]) -> None:
        self.lines += lines
        self._latest.update({line.rpartition("\t")[0]: line for line in lines})

    def add(self, record: Record) -> str:
        self._unsaved.append(record)
        self._take([line := record.line()])
        return line

    def latest(self, name: str, size: int, modified: int, changed: int) -> str:
        """The quick path: find the line for a file that has not been touched since. Empty if there is none."""
        return self._latest.get(label(name, size, modified), "") if changed <= self._written else ""

    def by_name(self) -> dict[str, list[str]]:
        for line in self.lines[self._indexed :]:
            self._by_name.setdefault(name_in(line), []).append(line)
        self._indexed = len(self.lines)
        return self._by_name

    def records(self, name: str) -> list[Record]:
        """Find the records of a name, latest first."""
        return list(filter(None, map(Record.parse, reversed(self.by_name().get(name, ())))))

    def record_of(self, name: str, file: LocalFile) -> Record | None:
        """Find the record of a file's present content. None if it was edited, or never written by a run."""
        records = self.records(name)
        with suppress(OSError):
            if found := next((record for record in records if record.describes(file)), None):
                return found
        self._distrust(self._latest.get(label(name, file.size, file.modified), ""))
        return None

    def with_quick(self, quick: str) -> list[Record]:
        """Find the records that have this quick key, for outputs whose names depend on headers."""
        if self._by_quick is None:
            self._by_quick = {}
            for record in filter(None, map(Record.parse, self._latest.values())):
                for token in record.quick.split(","):
                    self._by_quick.setdefault(token.partition("/")[0], []).append(record)
        return self._by_quick.get(quick, [])

    def files(self) -> Iterator[tuple[str, LocalFile]]:
        """Yield each recorded name that exists, with its file."""
        for name in list(self.by_name()):
            if name and "\0" not in name and (file := local.whole(local.join(self.root, name))):
                yield name, file

    def check_after_restart(self) -> None:
        """Check the last files written before a restart: a power cut may leave only their sizes and times."""
        if self.exists and self._written < time.time_ns() - time.monotonic_ns():
            self._needs_touch = True
            for name, file in self.files():
                if file.changed > self._written - _UNFLUSHED:
                    self.record_of(name, file)

    def _distrust(self, line: str) -> None:
        """Keep a file off the quick path: it has a record's size and time, but other content."""
        if (record := Record.parse(line)) and record.quick != UNKNOWN:
            self.add(record._replace(quick=UNKNOWN))

    def save(self) -> None:
        """Append the added records. They only spare work, so a journal that cannot be written is no error here."""
        if self._unsaved:
            with suppress(OSError, ResizeError):
                self.make_writable()
                with Locked(self.path, exclusive=True) as descriptor:
                    append(descriptor, self._unsaved)
            self._unsaved, self._needs_touch = [], True

    def make_writable(self) -> None:
        """Replace a colleague's journal with a copy that all who can write in its folder can write."""
        if not self.exists:
            return
        self._needs_touch = True
        try:
            try:
                os.close(os.open(self.path, os.O_RDWR))
            except PermissionError:
                with (lock := Locked(self.path, exclusive=True, flags=os.O_RDONLY)):
                    shared = os.stat(self.root or ".").st_mode & 0o066
                    lock.rewrite(Journal(self.root, os.path.basename(self.path)).lines, 0o600 | shared)
        except OSError as error:
            hint = "ask its owner to let you write it, or choose another OUT"
            raise ResizeError(f"cannot write the journal {self.path}: {error.strerror}", hint) from error

    def close(self, compact: bool = False) -> None:
        """End a run. Touch the journal, to cover the run's renames. Compact it if its size passed a power of two."""
        with suppress(OSError, ResizeError):
            if self._needs_touch or not self.exists:
                os.utime(self.path)
            grown = self._bytes_read.bit_length() < os.path.getsize(self.path).bit_length()
            if self.exists and (compact or (grown and self._needs_touch)):
                with (lock := Locked(self.path, exclusive=True)):
                    if lock.is_held:
                        lock.rewrite(list(Journal(self.root, os.path.basename(self.path))._live_lines()))

    def _live_lines(self) -> Iterator[str]:
        if self.path.endswith(IN_PLACE_NAME):  # Its files may have been renamed, so only repeats can go.
            parsed = [(line, record) for line in self.lines if (record := Record.parse(line))]
            kept = {(it.name, it.content, it.keys) if it.version > 1 else line: line for line, it in parsed}
            yield from kept.values()
            return
        for name, file in self.files():
            parsed = [(line, record) for line in self._by_name[name] if (record := Record.parse(line))]
            if current := [line for line, it in parsed if (it.size, it.modified) == (file.size, file.modified)]:
                yield current[-1]
            else:  # It was copied or edited.
                yield from {
                    it.content: line for line, it in parsed if it.size == file.size or it is parsed[-1][1]
                }.values()


class Locked:
    """A context that gives a journal's descriptor. Over NFS, only an exclusive lock keeps appends apart."""

    def __init__(self, path: str, exclusive: bool, flags: int = os.O_RDWR | os.O_APPEND | os.O_CREAT) -> None:
        self._path, self._exclusive, self._flags = path, exclusive, flags
        self.is_held = False  # Some cluster file systems have no locks, and make appends atomic themselves.

    def __enter__(self) -> int:
        if sys.platform == "win32":  # Appends are not atomic there, so every lock is exclusive.
            with windows.lock(self._path) as held:
                self._file = held.enter_context(open(os.open(self._path, self._flags | os.O_BINARY), "rb"))
                self._held, self.is_held = held.pop_all(), True
            return self._file.fileno()
        while True:
            self._descriptor = descriptor = os.open(self._path, self._flags, 0o666)
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX if self._exclusive else fcntl.LOCK_SH)
                self.is_held = os.fstat(descriptor).st_ino == os.stat(self._path).st_ino
            except FileNotFoundError:
                pass
            except OSError:
                return descriptor
            if self.is_held:
                return descriptor
            os.close(descriptor)  # It was compacted during the wait.

    def __exit__(self, *_: object) -> None:
        if sys.platform == "win32":
            self._held.close()
        else:
            os.close(self._descriptor)

    def rewrite(self, lines: list[str], more_rights: int = 0) -> None:
        if sys.platform == "win32":
            self._file.close()  # An open file cannot be replaced.
        _rewrite(self._path, lines, more_rights)


def append(descriptor: int, records: Iterable[Record], sync: bool = False) -> None:
    """Make one write, which a local file system never mingles with another."""
    # The empty line parts these from a torn record before them.
    content = os.fsencode("\n" + "\n".join(map(Record.line, records)) + "\n")
    while os.write(descriptor, content) < len(content):
        pass  # The disk is nearly full: the next attempt says so, or succeeds whole.
    if sync:
        os.fsync(descriptor)


def name_of(root: str, path: str) -> str:
    name = path.removeprefix(root)
    return local.relpath(path, root) if root and name == path else name


def _rewrite(path: str, lines: list[str], more_rights: int = 0) -> None:
    old, name = os.stat(path), temporaries.name_beside(path)
    try:
        with temporaries.create(name) as file:
            file.write(os.fsencode("".join(line + "\n" for line in lines)))
            file.flush()
            os.fsync(file.fileno())
        with suppress(OSError, AttributeError):  # Windows has no chown.
            os.chmod(name, stat.S_IMODE(old.st_mode) | more_rights)
            os.chown(name, -1, os.stat(os.path.dirname(path) or ".").st_gid if more_rights else old.st_gid)
            os.chown(name, old.st_uid, -1)  # Only root can, and it must not take a user's journal away.
        os.replace(name, path)
    finally:
        temporaries.remove(name)
