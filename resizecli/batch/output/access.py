"""Who may use a file that replaces another: its owner, mode, ACL and extended attributes."""

import errno
import os
import stat
import sys
from contextlib import suppress

from resizecli.errors import ResizeError

if sys.platform == "win32":
    from resizecli import windows

_ACL = "system.posix_acl_access"
_OF_THE_CONTENT = ("security.ima", "security.evm", "security.capability")  # The kernel renews or drops these itself.


def check_replaceable(path: str) -> None:
    """Raise if --in-place must leave this file alone."""
    status = os.stat(path)
    if status.st_nlink > 1:
        raise ResizeError(
            f"it has {status.st_nlink} hard links, and the others would keep the old picture",
            "pass -o, or remove the other links",
        )
    if not os.access(path, os.W_OK):
        raise ResizeError("it is not yours to write", "pass -o, or make it writable")


def copy_access(original: str, new: str) -> None:
    """Give a private new file the original's access. In this order, no step widens access."""
    if sys.platform == "win32":
        windows.copy_access_list(original, new)
        return
    old, now = os.stat(original), os.stat(new)
    if (old.st_uid, old.st_gid) != (now.st_uid, now.st_gid):
        try:
            os.chown(new, old.st_uid, old.st_gid)
        except PermissionError:
            raise ResizeError(
                "you cannot give a new file its owner and group", "pass -o, or run as its owner"
            ) from None
    wanted, inherited = _attributes(original), _attributes(new)
    if _ACL in inherited and _ACL not in wanted:  # From the folder's default ACL.
        os.removexattr(new, _ACL)
    for name in sorted(wanted, key=lambda name: name == _ACL):  # The ACL may take away the right to set others.
        if inherited.get(name) != wanted[name]:
            os.setxattr(new, name, wanted[name])
    if stat.S_IMODE(os.stat(new).st_mode) != stat.S_IMODE(old.st_mode):  # FAT has one mode, and refuses any change.
        os.chmod(new, stat.S_IMODE(old.st_mode))


def copy_mode(original: str, new: str) -> None:
    """Give a new output the mode and ACL of the one that it replaces, as far as this user can."""
    if sys.platform == "win32":
        with suppress(OSError):
            windows.copy_access_list(original, new)
        return
    old = os.stat(original)
    with suppress(OSError):
        os.chown(new, -1, old.st_gid)
        os.chown(new, old.st_uid, -1)
    if acl := _attributes(original).get(_ACL):
        os.setxattr(new, _ACL, acl)
    with suppress(PermissionError):
        os.chmod(new, stat.S_IMODE(old.st_mode))


def _attributes(path: str) -> dict[str, bytes]:
    try:
        names = os.listxattr(path) if hasattr(os, "listxattr") else []  # Python has this only on Linux.
    except OSError as error:
        if error.errno not in (errno.ENOTSUP, errno.ENOSYS):
            raise
        return {}
    return {name: os.getxattr(path, name) for name in names if name not in _OF_THE_CONTENT}
