"""Sharing one large array between cores. Kernels release the GIL."""

import functools
import os
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from concurrent.futures import ThreadPoolExecutor

Item = TypeVar("Item")
BYTES_PER_THREAD = 1 << 20  # Less than this is done before another thread would wake.


def worth(threads: int, size: int) -> int:
    """How many threads `size` bytes of work repay."""
    return max(1, min(threads, size // BYTES_PER_THREAD))


def spans(length: int, count: int) -> list[slice]:
    count = max(1, min(count, length))
    return [slice(i * length // count, (i + 1) * length // count) for i in range(count)]


@functools.cache
def _pool(process: int, helpers: int) -> "ThreadPoolExecutor":
    """Keyed by process, since threads do not survive a fork."""
    from concurrent.futures import ThreadPoolExecutor

    return ThreadPoolExecutor(helpers, "resizecli")


def each(work: Callable[[Item], object], items: Sequence[Item], threads: int) -> None:
    """Do `work` on every item, in this thread and `threads - 1` others."""
    waiting = iter(items)

    def drain() -> None:
        for item in waiting:
            work(item)

    helpers = [_pool(os.getpid(), threads - 1).submit(drain) for _ in range(min(threads, len(items)) - 1)]
    drain()
    for helper in helpers:
        helper.result()
