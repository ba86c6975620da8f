"""The hidden files and folders that outputs are written under, and the removal of those left behind."""

import os
import re
import time
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from itertools import count
from threading import Lock
from typing import BinaryIO
from zlib import crc32

PREFIX = ".resizecli-"
_NAME = re.compile(rf"{re.escape(PREFIX)}([0-9a-f]{{8}})-(\d+)-\d+\.tmp")
_PATIENCE = 24 * 3600  # Seconds until another machine's untouched temporary counts as left behind.

_serial = count()
_live: set[str] = set()
_creating = Lock()


def name_beside(path: str) -> str:
    """A fresh name, which says what process on what machine it belongs to."""
    name = f"{path[: path.rfind('/') + 1]}{PREFIX}{_machine()}-{os.getpid()}-{next(_serial)}.tmp"
    _live.add(name)
    return name


def create(name: str) -> BinaryIO:
    with _creating:
        try:
            return open(name, "xb+", buffering=8192)
        except FileNotFoundError:
            os.makedirs(os.path.dirname(name), exist_ok=True)
        except FileExistsError:  # From a killed process that had this one's id.
            os.remove(name)
        return open(name, "xb+", buffering=8192)


def forget(name: str) -> None:
    _live.discard(name)


def remove(name: str) -> None:
    if os.path.isdir(name) and not os.path.islink(name):
        import shutil

        shutil.rmtree(name, ignore_errors=True)
    else:
        with suppress(OSError):
            os.remove(name)
    forget(name)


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
                here = match[1] == _machine()
                if (
                    not _is_running(int(match[2]))
                    if here
                    else time.time() - os.stat(prefix + name).st_mtime > _PATIENCE
                ):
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
    if os.name != "posix":
        return True  # There, os.kill cannot ask without killing.
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    except PermissionError:
        return True
    with suppress(OSError), open(f"/proc/{pid}/stat", "rb") as status:
        return status.read().rpartition(b")")[2].split()[0] != b"Z"  # In a container, orphans may never be reaped.
    return True
