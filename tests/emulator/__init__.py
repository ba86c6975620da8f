"""A stand-in for CuPy that runs the unmodified .cu files and the real host code on the CPU.

It reports bad and misaligned addresses, races on shared memory, divergent barriers, signed overflow and wrong
argument types. It does not model warp intrinsics, atomics, races between blocks or flushing denormals to zero.
"""

import contextlib
import sys
from types import ModuleType

from tests.emulator import arrays, kernels, model
from tests.emulator.kernels import KernelFault
from tests.emulator.model import current, machine

__all__ = ["KernelFault", "cupy", "installed", "machine"]


def getDeviceCount():
    if machine.status:
        raise model.CUDARuntimeError(machine.status)
    return machine.count


def getDevice():
    return current.device


def driverGetVersion():
    return machine.driver


def memGetInfo():
    return machine.memory - get_default_memory_pool().total_bytes(), machine.memory


def getDeviceProperties(device):
    return {"name": b"Emulated GPU", "major": 9, "minor": 0, "totalGlobalMem": machine.memory}


def get_default_memory_pool():
    return machine.cards[current.device]


def module(name, *members):
    made = ModuleType(name)
    for member in members:
        setattr(made, member.__name__.rpartition(".")[2], member)
    return made


cupy = module(
    "cupy",
    *(arrays.ndarray, arrays.empty, arrays.asarray, arrays.ascontiguousarray, arrays.asnumpy),
    *(kernels.RawModule, kernels.ElementwiseKernel, get_default_memory_pool),
    module(
        "cupy.cuda",
        *(model.Device, model.Stream, model.Event, model.get_current_stream, model.alloc_pinned_memory),
        module("cupy.cuda.memory", model.OutOfMemoryError, model.MemoryPointer),
        module(
            "cupy.cuda.runtime",
            *(model.CUDARuntimeError, getDeviceCount, getDevice, driverGetVersion, memGetInfo, getDeviceProperties),
        ),
    ),
)


@contextlib.contextmanager
def installed():
    """Make `import cupy` give the emulator. On leaving, whatever is still queued runs, so that its faults show."""
    real = sys.modules.get("cupy")
    sys.modules["cupy"] = cupy
    machine.reset()
    try:
        yield machine
    finally:
        sys.modules.pop("cupy")
        if real is not None:
            sys.modules["cupy"] = real
        for card in machine.cards:
            card.free_all_blocks()
