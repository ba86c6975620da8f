"""The job slots that GNU make shares among its recipes. A recipe has one, and reads a byte for each further one."""

import os
import re
import stat
from contextlib import suppress


class Slots:
    """With no jobserver within reach, there are as many as are asked for."""

    def __init__(self, makeflags: str) -> None:
        self._descriptor: int | None = None
        self._tokens = b""
        for fifo, inherited in re.findall(r"--jobserver-(?:auth|fds)=(?:fifo:(\S+)|(\d+),\d+)", makeflags)[-1:]:
            # Before 4.4, make closes its pipe for a recipe that does not start with +, and a pipe of our own may
            # then have its number. Opening it anew, rather than using that descriptor, leaves it blocking for make.
            with suppress(OSError):
                path = fifo or f"/proc/self/fd/{inherited}"
                if (fifo or os.get_inheritable(int(inherited))) and stat.S_ISFIFO(os.stat(path).st_mode):
                    self._descriptor = os.open(path, os.O_RDWR | os.O_NONBLOCK)

    @property
    def shared(self) -> bool:
        return self._descriptor is not None

    def take(self, total: int) -> bool:
        """Hold this many slots, if make has one to spare now."""
        if self._descriptor is not None and len(self._tokens) < total - 1:
            with suppress(BlockingIOError):
                self._tokens += os.read(self._descriptor, 1)
        return self._descriptor is None or len(self._tokens) >= total - 1

    def close(self) -> None:
        if self._descriptor is not None:
            os.write(self._descriptor, self._tokens)
            os.close(self._descriptor)
