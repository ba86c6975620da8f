"""The hidden files and folders that outputs are written under, and the removal of those left behind."""

import os
import re
import sys
import time
from collections.abc import Iterable
from contextlib import suppress
from functools import cache, partial
from itertools import count
from threading import Lock
from typing import BinaryIO
from zlib import crc32

from resizecli.locations.local import join

if sys.platform == "win32":
    from resizecli import windows

PREFIX = ".resizecli-"
_NAME = re.compile(rf"{re.escape(PREFIX)}([0-9a-f]{{8}})-(\d+)-\d+\.tmp")
_LONGEST_IDLE = 24 * 3600  # Seconds until another machine's untouched temporary counts as left behind.

_serial = count()
_live: set[str] = set()
_creating = Lock()


def name_beside(path: str) -> str:
    """Make a fresh name, which says what process on what machine it belongs to."""
    name = f"{path[: path.rfind('/') + 1]}{PREFIX}{_machine()}-{os.getpid()}-{next(_serial)}.tmp"
    _live.add(name)
    return name


def create(name: str, private: bool = False, buffering: int = 8192) -> BinaryIO:
    """Create a file, and any missing folders. Only its owner can open a `private` one."""
    opener = partial(os.open, mode=0o600) if private else None
    if sys.platform == "win32":
        opener = windows.create_deletable
    with _creating:
        try:
            return open(name, "xb+", buffering=buffering, opener=opener)
        except FileNotFoundError:
            make_folders(os.path.dirname(name))
        except FileExistsError:  # From a killed process that had this one's id.
            os.remove(name)
        return open(name, "xb+", buffering=buffering, opener=opener)


def unnamed(beside: str | None = None) -> BinaryIO:
    """Create a file that is gone once it is closed: beside this path, or else in the system's temporary folder."""
    file = create(name := name_beside(beside or system_folder()), private=True, buffering=1 << 18)
    remove(name)  # The open file lives on, and keeps the name that some encoders ask for.
    return file


def system_folder() -> str:
    import tempfile  # It would add 3 ms to every start.

    return join(tempfile.gettempdir(), "")


def make_folders(path: str) -> None:
    """Do as `os.makedirs`, whose recursion fails a thousand folders down."""
    missing = []
    while path and not os.path.exists(path):
        missing.append(path)
        path = os.path.dirname(path)
    for folder in reversed(missing):
        with suppress(FileExistsError):
            os.mkdir(folder)


def forget(name: str) -> None:
    _live.discard(name)


def remove(name: str) -> None:
    if os.path.isdir(name) and not os.path.islink(name):
        import shutil  # It would add 2 ms to every start.

        shutil.rmtree(name, ignore_errors=True)
    else:
        with suppress(OSError):
            os.remove(name)
    forget(name)


def remove_unless_forgotten(names: Iterable[str]) -> None:
    for name in _live.intersection(names):
        remove(name)


def abandon() -> None:
    """Remove this process's temporaries and let no thread make another: it is about to die."""
    _creating.acquire(timeout=0.2)
    for name in list(_live):
        remove(name)
        remove(name)  # A thread may have added to a folder meanwhile.


def sweep(prefix: str, names: Iterable[str]) -> None:
    """Remove those of a folder's names that are temporaries of processes now dead."""
    for name in names:
        if name[0] == "." and (match := _NAME.fullmatch(name)):
            with suppress(OSError):
                if match[1] == _machine():
                    is_left_behind = not _is_running(int(match[2]))
                else:
                    is_left_behind = time.time() - os.stat(prefix + name).st_ctime > _LONGEST_IDLE
                if is_left_behind:
                    remove(prefix + name)


def sweep_beside(paths: Iterable[str]) -> None:
    """Remove what killed workers were writing, in the folders of these outputs."""
    for prefix in {path[: path.rfind("/") + 1] for path in paths}:
        with suppress(OSError):
            sweep(prefix, os.listdir(prefix or "."))


@cache
def _machine() -> str:
    """Tells apart the places within which a process id has one meaning."""
    place = os.uname().nodename if hasattr(os, "uname") else os.environ.get("COMPUTERNAME", "")
    with suppress(OSError):
        place += os.readlink("/proc/self/ns/pid")
    return f"{crc32(os.fsencode(place)):08x}"


def _is_running(pid: int) -> bool:
    if sys.platform == "win32":
        return windows.is_running(pid)
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    except PermissionError:
        return True
    with suppress(OSError), open(f"/proc/{pid}/stat", "rb") as status:
        return status.read().rpartition(b")")[2].split()[0] != b"Z"  # In a container, orphans may never be reaped.
    return True
