"""What one kernel does to one array, worked out on the host."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from resizecli.backends.cuda.sources import THREADS, Variant
from resizecli.backends.plan import Shape


@dataclass(eq=False)
class Table:
    """Numbers that a kernel reads, and their copies on devices, which last as long as the table does."""

    values: np.ndarray
    copies: dict[Any, tuple[int, Any]] = field(default_factory=dict)  # By device and stream: address and owner.


@dataclass(frozen=True, eq=False)
class Task:
    variant: Variant
    layout: np.dtype  # Of the kernel's descriptor.
    fields: tuple[Any, ...]  # The descriptor's numbers. A Table stands for its address on the device.
    blocks: int
    shape: Shape  # Of the result.
    dtype: np.dtype
    threads: int = THREADS
    shared_bytes: int = 0


def descriptor_layout(*formats: str) -> np.dtype:
    """A C struct with 16-byte alignment, from runs of fields such as `4i8`. Each run starts on such a boundary."""
    types, offsets, size = [], [], 0
    for run in formats:
        size = round_up(size, 16)
        for part in run.split():
            dtype = np.dtype(part[-2:])
            for _ in range(int(part[:-2])):
                types.append(dtype)
                offsets.append(size)
                size += dtype.itemsize
    names = [f"f{i}" for i in range(len(types))]
    return np.dtype({"names": names, "formats": types, "offsets": offsets, "itemsize": round_up(size, 16)})


def divide_up(count: int, size: int) -> int:
    return -(-count // size)


def round_up(count: int, size: int) -> int:
    return divide_up(count, size) * size
