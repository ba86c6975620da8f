"""Sharing one large array between cores. Kernels release the GIL."""

import functools
import os
from collections.abc import Callable, Sequence
from queue import SimpleQueue
from threading import Thread
from typing import TypeVar

Item = TypeVar("Item")
BYTES_PER_THREAD = 1 << 20  # Less work than this is finished before another thread would wake.


def worth(threads: int, size: int) -> int:
    """How many threads are worth using for `size` bytes of work."""
    return max(1, min(threads, size // BYTES_PER_THREAD))


def spans(length: int, count: int) -> list[slice]:
    count = max(1, min(count, length))
    return [slice(i * length // count, (i + 1) * length // count) for i in range(count)]


@functools.cache
def _helpers(process: int, count: int) -> SimpleQueue[Callable[[], None]]:
    """A queue that `count` threads serve. `process` is in the cache's key because threads do not survive a fork.

    `concurrent.futures` would do, but importing it takes longer than resizing a photograph.
    """
    calls: SimpleQueue[Callable[[], None]] = SimpleQueue()

    def serve() -> None:
        while True:
            calls.get()()

    for _ in range(count):
        Thread(target=serve, name="resizecli", daemon=True).start()
    return calls


def each(work: Callable[[Item], object], items: Sequence[Item], threads: int) -> None:
    """Do `work` on every item, in this thread and `threads - 1` others."""
    waiting, helpers = iter(items), range(min(threads, len(items)) - 1)
    finished: SimpleQueue[None] = SimpleQueue()
    errors: list[BaseException] = []

    def drain() -> None:
        for item in waiting:
            work(item)

    def assist() -> None:
        try:
            drain()
        except BaseException as error:
            errors.append(error)
        finished.put(None)

    for _ in helpers:
        _helpers(os.getpid(), threads - 1).put(assist)
    drain()
    for _ in helpers:
        finished.get()
    if errors:
        raise errors.pop()
