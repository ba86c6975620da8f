"""What Windows does differently. No other system imports this.

Within the program a path's separator is always /, which Windows accepts too. So journals and manifests are portable.
"""

import ctypes
import msvcrt
import ntpath
import os
import re
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from ctypes import wintypes

assert sys.platform == "win32"

_kernel, _security = (ctypes.WinDLL(name, use_last_error=True) for name in ("kernel32", "advapi32"))
_kernel.CreateFileW.restype = ctypes.c_ssize_t
_READ_AND_WRITE, _READ_ATTRIBUTES, _SHARE_ALL = 0xC0000000, 0x80, 7
_CREATE_NEW, _OPEN_EXISTING, _NORMAL, _FOLDERS_TOO = 1, 3, 0x80, 0x2000000
_ACCESS_LIST = 4
_TICKS_TO_1970 = 116444736 * 10**9
_DEVICE = re.compile(r"(con|conin\$|conout\$|prn|aux|nul|(com|lpt)[0-9¹²³])(?= *(\.|$))", re.IGNORECASE)


def slashed(text: str) -> str:
    """Turn backslashes into slashes. The prefix for long paths goes, since it would forbid slashes."""
    return re.sub(r"^//\?/(?:UNC(/))?", r"\1\1", text.replace("\\", "/"))


def as_typed(path: str) -> str:
    """Read a user's path. No shell has expanded its ~, and D:name starts from that drive's current folder."""
    if path == "~" or path.startswith(("~/", "~\\")):
        path = ntpath.expanduser(path)
    if re.match(r"[A-Za-z]:(?![/\\])", path):
        path = ntpath.join(ntpath.abspath(path[:2]), path[2:])
    return slashed(path)


def _slashing(function: Callable[..., str]) -> Callable[..., str]:
    return lambda *paths: slashed(function(*paths))


abspath, join, normpath, realpath = map(_slashing, (ntpath.abspath, ntpath.join, ntpath.normpath, ntpath.realpath))


def relpath(path: str, start: str | None = None) -> str:
    """A path on another drive stays absolute."""
    try:
        return slashed(ntpath.relpath(path, start))
    except ValueError:
        return abspath(path)


def islink(path: str) -> bool:
    """A junction counts as a link."""
    with suppress(OSError, ValueError):
        return bool(os.readlink(path))
    return False


def stat(path: str) -> os.stat_result:
    """As on other systems, `st_ctime_ns` is the time of the last change. Python gives the time of creation."""
    status, times = os.stat(path), (ctypes.c_int64 * 5)()  # FILE_BASIC_INFO
    handle = _kernel.CreateFileW(path, _READ_ATTRIBUTES, _SHARE_ALL, None, _OPEN_EXISTING, _FOLDERS_TOO, None)
    if handle != -1:
        _kernel.GetFileInformationByHandleEx(wintypes.HANDLE(handle), 0, times, ctypes.sizeof(times))
        _kernel.CloseHandle(wintypes.HANDLE(handle))
    changed = 100 * (times[3] - _TICKS_TO_1970) if times[3] else status.st_ctime_ns  # FAT does not record it.
    return os.stat_result(status, {"st_mtime_ns": status.st_mtime_ns, "st_ctime_ns": changed})


def allowed_name(name: str) -> str:
    """Replace the characters that Windows refuses or drops, and keep a name such as CON from meaning a device."""
    name = re.sub(r'[<>:"|?*]|[. ]$', "_", name)
    return f"_{name}" if _DEVICE.match(name) else name


def fsdecode(content: bytes) -> str:
    """A line that is not UTF-8 is read in the code page that `dir /b > list.txt` writes."""
    with suppress(UnicodeDecodeError):
        return os.fsdecode(content)
    return "\n".join(map(fsdecode, content.split(b"\n"))) if b"\n" in content else content.decode("oem", "replace")


def create_deletable(path: str, _flags: int) -> int:
    """An opener for a new file that can be deleted while it is open."""
    handle = _kernel.CreateFileW(path, wintypes.DWORD(_READ_AND_WRITE), _SHARE_ALL, None, _CREATE_NEW, _NORMAL, None)
    if handle == -1:
        raise ctypes.WinError(ctypes.get_last_error())
    return msvcrt.open_osfhandle(handle, os.O_NOINHERIT)


def replace(new: str, old: str) -> None:
    """An open file cannot be replaced. Virus scanners and indexers hold one only for a moment, so this waits."""
    for seconds in (0.01, 0.05, 0.2):
        with suppress(PermissionError):
            return os.replace(new, old)
        time.sleep(seconds)
    return os.replace(new, old)


def copy_access_list(original: str, new: str) -> None:
    """Only a refusal is an error, since FAT has no such lists."""
    size, descriptor = wintypes.DWORD(), ctypes.create_string_buffer(1 << 17)
    has_list = _security.GetFileSecurityW(original, _ACCESS_LIST, descriptor, len(descriptor), ctypes.byref(size))
    failed = has_list and not _security.SetFileSecurityW(new, _ACCESS_LIST, descriptor)
    if failed and isinstance(error := ctypes.WinError(ctypes.get_last_error()), PermissionError):
        raise error


def lock(path: str) -> ExitStack:
    """Wait for the exclusive lock that goes with a file, and return what releases it."""
    from filelock import FileLock

    held = ExitStack()
    held.enter_context(FileLock(path + ".lock").acquire(poll_interval=0.002))
    return held


def is_running(pid: int) -> bool:
    import psutil

    return psutil.pid_exists(pid)


@contextmanager
def children_ignore_ctrl_c() -> Iterator[None]:
    """A console sends Ctrl-C to all its processes, even one that has yet to install a handler."""
    _kernel.SetConsoleCtrlHandler(None, True)
    try:
        yield
    finally:
        _kernel.SetConsoleCtrlHandler(None, False)
