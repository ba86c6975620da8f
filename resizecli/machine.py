"""How many CPUs and how much memory this process may use. A container's limits count as the machine's."""

import math
import os
import re
import sys
from collections.abc import Iterator
from functools import cache

_UNITS = "BKMGT"


def cache_folder() -> str:
    if chosen := os.environ.get("RESIZECLI_CACHE_DIR"):
        return chosen
    import platformdirs

    return platformdirs.user_cache_dir("resizecli")


def cpu_count(root: str = "") -> int:
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min([count, *_cpu_quotas(root)])


@cache
def _cpu_quotas(root: str) -> list[int]:
    """Read once, since the Python API asks in every call."""
    quotas = []
    for folder in _control_groups("cpu", root):
        quota = _numbers(folder + "/cpu.max") or [
            *_numbers(folder + "/cpu.cfs_quota_us"),
            *_numbers(folder + "/cpu.cfs_period_us"),
        ]
        if len(quota) == 2 and quota[0] > 0:
            quotas.append(math.ceil(quota[0] / quota[1]))
    return quotas


def available_memory(root: str = "") -> int:
    if sys.platform != "linux":
        import psutil

        return psutil.virtual_memory().available

    import resource

    free = re.search(r"MemAvailable:\s*(\d+)", _text(root + "/proc/meminfo"))
    limits = [int(free[1]) << 10 if free else os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for folder in _control_groups("memory", root):
        limits += _numbers(folder + "/memory.max") or _numbers(folder + "/memory.limit_in_bytes")
        limits += _numbers(folder + "/memory.high")  # Above it, the kernel slows the group to a crawl.
    limits += [resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA)]
    return min(limit for limit in limits if limit > 0)


def keep_freed_memory(budget: int) -> None:
    """Have glibc reuse pixel buffers: fresh pages from the kernel for each picture cost as much as resizing it."""
    if sys.platform == "linux":
        import ctypes

        trim_threshold, mmap_threshold = -1, -3
        if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
            mallopt(mmap_threshold, min(budget, 32 << 20))  # The most that glibc accepts.
            mallopt(trim_threshold, min(budget, 64 << 20))


def parse_bytes(text: str) -> int:
    """Such as 512M, 1.5G or 2GiB. Raises ValueError."""
    match = re.fullmatch(r"(\d+\.?\d*|\.\d+)\s*(?:([KMGT])I?)?B?", text.strip().upper())
    if not match:
        raise ValueError(f"{text!r} is not an amount of memory; write it as in 512M or 4G")
    return int(float(match[1]) * 1024 ** _UNITS.index(match[2] or "B"))


def format_bytes(count: float) -> str:
    power = min(len(_UNITS) - 1, int(math.log(max(count, 1), 1024)))
    return f"{count / 1024**power:.1f}".removesuffix(".0") + _UNITS[power]


def _control_groups(controller: str, root: str) -> Iterator[str]:
    """The folders of this process's control group and of those above it, in either version of the hierarchy."""
    for line in _text(root + "/proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            names = path.rstrip("/").split("/")
            for depth in range(len(names)):
                yield f"{root}/sys/fs/cgroup/{controllers and controller}" + "/".join(names[: depth + 1])


def _numbers(path: str) -> list[int]:
    """Those in a control file; none where it is missing or says that there is no limit."""
    words = _text(path).split()
    return [] if "max" in words else [int(word) for word in words]


def _text(path: str) -> str:
    try:
        with open(path, "rb", buffering=0) as file:
            return os.fsdecode(file.read())
    except OSError:
        return ""
