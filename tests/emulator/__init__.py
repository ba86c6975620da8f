"""Stand-ins for CuPy and nvImageCodec that run the unmodified .cu files and the real host code on the CPU.

They report bad and misaligned addresses, races on shared memory, divergent barriers, signed overflow and wrong
argument types. They do not model atomics, races between blocks or flushing denormals to zero.

The `emulator` fixture gives a new machine, on which no card is open yet. Set its switches before the work starts:

    count = 2               Visible cards: 1 or 2.
    memory = 100_000        The bytes that each card has, for each process.
    architecture = 61       The compute capability, 90 by default. Below 70, `__grid_constant__` does not compile.
    driver, status          The driver's version (0: there is none), and the error that counting cards gives.
    reverse = True          Blocks and threads run last to first.
    exclusive = True        Exclusive-process mode: a card refuses every process but the one that has it open.
    context_limit = 2       So many processes fit on a card. The next one gets "out of memory".
    taken = [0]             Cards that another program holds, and that nobody can open.
    compile_error = "u16"   Kernels whose name, such as `plane_sum<u16, ...>`, matches this pattern do not compile.
    error_at = 5            That launch on a card raises, once. Opening a card makes launch 1; see `cards[i].launches`.
    sticky_error_at = 5     That launch fails at the next wait, and so does every later call on the card.
    jpeg = ["hybrid"]       What works in nvImageCodec, of "hardware", "hybrid" and "encoder" (all, by default).
                            Without "hardware" the card has no JPEG engines. None: the library is not installed.
    jpeg_scratch = 9_000    Bytes that the codecs need outside CuPy's pool. Without them they give None.

Afterwards, `contexts()` says which cards each process opened, `refusals` counts allocations that failed, and
`jpeg_calls` counts the files that each codec took in this process, and the library's own allocations.

Other processes: call `emulator.share()` after setting the switches. Every Python process started later in the test
(spawned workers, `resizecli` itself, Dask workers) then has the emulator, with a copy of the switches and its own
launch counts. `share(sticky_error_at=3)` changes a switch for those processes alone. It sets environment variables
until the test ends, and returns them for a caller that passes `env=`: `spawn(..., env=ENVIRONMENT | emulator.share())`.
"""

import contextlib
import json
import os
import sys
import tempfile
from types import ModuleType
from unittest import mock

from resizecli.backends.cuda import devices
from tests.emulator import arrays, jpeg, kernels, model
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
    return machine.memory - model.current_card().total_bytes(), machine.memory


def getDeviceProperties(device):
    major, minor = divmod(machine.architecture, 10)
    shared = (64 if machine.architecture in (60, 75) else 96) << 10
    sizes = {"totalGlobalMem": machine.memory, "sharedMemPerMultiprocessor": shared}
    return {"name": b"Emulated GPU", "major": major, "minor": minor, **sizes}


def get_default_memory_pool():
    return machine.cards[current.device]


def module(name, *members):
    made = ModuleType(name)
    for member in members:
        setattr(made, member.__name__.rpartition(".")[2], member)
    return made


cupy = module(
    "cupy",
    *(arrays.ndarray, arrays.empty, arrays.zeros, arrays.asarray, arrays.ascontiguousarray, arrays.asnumpy),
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


def load_driver(name):
    if not machine.driver:
        raise OSError(f"{name}: cannot open shared object file")


def forget_devices():
    """What the program keeps for the life of a process belongs to one machine."""
    devices._open.cache_clear()
    if nvjpeg := sys.modules.get("resizecli.formats.jpeg.nvjpeg"):
        nvjpeg._import_quietly.cache_clear()


def restore_variable(name, value):
    if value is None:
        os.environ.pop(name, None)
    else:
        os.environ[name] = value


@contextlib.contextmanager
def installed():
    """Make `import cupy` and `from nvidia import nvimgcodec` give the stand-ins, on a new machine."""
    stand_ins = {"cupy": cupy, "nvidia": jpeg.Package("nvidia")}
    real = {name: sys.modules[name] for name in stand_ins if name in sys.modules}
    with contextlib.ExitStack() as stack:
        machine.reset(stack.enter_context(tempfile.TemporaryDirectory()))
        stack.enter_context(mock.patch.object(devices, "CDLL", load_driver))
        for name in ("PYTHONPATH", model.SETTINGS_VARIABLE):  # `share()` sets them.
            stack.callback(restore_variable, name, os.environ.get(name))
        for card in machine.cards:
            stack.callback(card.close)
        sys.modules.update(stand_ins)
        forget_devices()
        try:
            yield machine
        finally:
            forget_devices()
            for name in stand_ins:
                sys.modules.pop(name)
            sys.modules.update(real)


def install_shared():
    """For the rest of a process that was started after `share()`."""
    folder, settings = json.loads(os.environ[model.SETTINGS_VARIABLE])
    machine.reset(folder)
    vars(machine).update(settings)
    sys.modules.update(cupy=cupy, nvidia=jpeg.Package("nvidia"))
    devices.CDLL = load_driver
