"""Where sources are. A kind of location is a module here, and a line of `locate` or of a folder's `child`."""

import os
import sys
from stat import S_ISFIFO

from resizecli.errors import RequestError
from resizecli.locations import local
from resizecli.locations.base import Location, is_url, shown
from resizecli.locations.piped import Piped

__all__ = ["Location", "Piped", "is_url", "locate", "refuse_url", "shown"]


def locate(name: str) -> Location:
    """Find what a user's name stands for. A pipe is read to its end. Raises OSError if nothing is there."""
    if name == "-":
        return Piped.read(name, sys.stdin.buffer)
    if is_url(name):
        from resizecli.locations import remote  # Only a URL needs it.

        return remote.at(name)
    location = local.at(name)
    if isinstance(location, local.LocalStream) and S_ISFIFO(os.stat(name).st_mode):
        with location.open() as pipe:
            return Piped.read(name, pipe)
    return location


def refuse_url(name: str) -> None:
    if is_url(name):
        raise RequestError(f"{shown(name)} is a URL, and only a local file works here", "copy it to this machine")
