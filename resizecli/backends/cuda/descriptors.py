"""What one kernel does to one array, worked out on the host and packed as a C struct."""

import struct
from typing import NamedTuple

import numpy as np

from resizecli.backends.cuda.sources import THREADS, KernelName
from resizecli.backends.plan import Shape

_CODES = {"tables": "q", "int64": "q", "int32": "i", "uint32": "I", "float32": "f", "float64": "d"}


class Descriptor:
    """A struct of a kernel's, with 16-byte alignment. Each keyword is a type, and names the next fields of that type.

    Pointers to `tables` come first. They are packed as offsets, which `Tables.with_addresses` replaces.
    """

    def __init__(self, **runs: str) -> None:
        self.names, codes = [], ""
        for kind, fields in runs.items():
            for field in fields.split():
                name, _, count = field.rstrip("]").partition("[")
                self.names.append(name)
                codes += _CODES[kind] * int(count or 1)
            if kind == "tables":
                self.table_count = len(codes)
        self.size = round_up(struct.calcsize(codes), 16)
        self.pack = struct.Struct(f"{codes}{self.size - struct.calcsize(codes)}x").pack


class KernelSetup(NamedTuple):
    """What all the arrays of one launch have in common."""

    name: KernelName
    descriptor: Descriptor
    threads: int = THREADS
    shared_bytes: int = 0


class KernelWork(NamedTuple):
    kernel: KernelSetup
    packed: bytes  # The descriptor of this array.
    blocks: int
    shape: Shape  # Of the result.
    dtype: np.dtype
    second: "KernelWork | None" = None  # Reads the same source, and makes the second half of the result.


def divide_up(count: int, size: int) -> int:
    return -(-count // size)


def round_up(count: int, size: int) -> int:
    return -(-count // size) * size
