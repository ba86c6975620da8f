"""Where sources are. A kind of location is a module here, and a line of `locate` or of a folder's `child`."""

import os
import re
import sys
from stat import S_ISFIFO

from resizecli.errors import RequestError
from resizecli.locations import local
from resizecli.locations.base import Location
from resizecli.locations.piped import Piped

__all__ = ["Location", "Piped", "locate", "refuse_url"]

_URL = re.compile(r"[a-z][a-z0-9+.-]+://", re.IGNORECASE)  # One letter is a drive.


def locate(name: str) -> Location:
    """Find what a user's name stands for. A pipe is read to its end. Raises OSError if nothing is there."""
    if name == "-":
        return Piped.read(name, sys.stdin.buffer)
    refuse_url(name)
    location = local.at(name)
    if isinstance(location, local.LocalStream) and S_ISFIFO(os.stat(name).st_mode):
        with location.open() as pipe:
            return Piped.read(name, pipe)
    return location


def refuse_url(name: str) -> None:
    if _URL.match(name):
        raise RequestError(
            f"{name} is a URL, and only local paths work", "copy the files, or mount the bucket as a folder"
        )
