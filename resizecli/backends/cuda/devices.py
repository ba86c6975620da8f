"""Finding GPUs, and saying what is missing when none can be used."""

import functools
import re
import sys
from ctypes import CDLL
from types import ModuleType
from typing import TYPE_CHECKING

from resizecli.errors import DeviceError

if TYPE_CHECKING:
    from resizecli.backends.cuda.backend import CudaBackend

INSTALL = "install resizecli[cuda13], or resizecli[cuda12] for a driver older than 580 or a card older than Turing"
OR_CPU = "or pass --device cpu"
INSUFFICIENT_DRIVER, UNAVAILABLE, NO_DEVICE = 35, 46, 100


def driver_is_installed() -> bool:
    """Look for the driver without starting it, so that the process may still fork."""
    try:
        CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return False
    return True


def import_cupy() -> ModuleType:
    try:
        import cupy
    except ModuleNotFoundError as error:
        raise DeviceError("CuPy is not installed", f"{INSTALL}; {OR_CPU}") from error
    except ImportError as error:
        raise DeviceError(f"CuPy does not load: {error}", f"{INSTALL}; {OR_CPU}") from error
    except OSError as error:
        raise DeviceError(
            f"CuPy does not load: {error}", "set CUPY_CACHE_DIR to a folder that can be written"
        ) from error
    return cupy


def count_gpus() -> int:
    """Raises DeviceError if there is none. This starts the driver, so the process must not fork afterwards."""
    runtime = import_cupy().cuda.runtime
    try:
        return runtime.getDeviceCount()
    except runtime.CUDARuntimeError as error:
        driver = runtime.driverGetVersion()
        if driver == 0:
            message, hint = "no NVIDIA driver was found", "install one (in a container, start it with --gpus all)"
        elif error.status == INSUFFICIENT_DRIVER:
            message = f"the driver supports CUDA {driver // 1000}.{driver % 1000 // 10}, which is too old for this CuPy"
            hint = "update the driver, or install resizecli[cuda12]"
        elif error.status == NO_DEVICE:
            message, hint = "the NVIDIA driver sees no GPU", "check nvidia-smi and CUDA_VISIBLE_DEVICES"
        else:
            message, hint = f"CUDA does not start: {error}", "check nvidia-smi"
        raise DeviceError(message, f"{hint}, {OR_CPU}") from error


def open_device(name: str, *, bind: bool = True) -> "CudaBackend":
    """The tested back end for `cuda:N`, or for `cuda`, which is CuPy's current device.

    With `bind`, that GPU becomes the calling thread's own and no other is opened. Each new thread must do this
    first, since the back end's methods end by going back to the thread's GPU, which opens it, and that starts as GPU 0.
    Without it, the thread's current device stays as it was, which a library's caller expects.
    """
    match = re.fullmatch(r"cuda(?::([0-9]+))?", name)
    if not match:
        raise DeviceError(f"{name!r} is not a device", "use auto, cpu, cuda or cuda:N")
    cupy, count = import_cupy(), count_gpus()
    index = cupy.cuda.runtime.getDevice() if match[1] is None else int(match[1])
    if index >= count:
        only = "the only GPU is cuda:0" if count == 1 else f"the GPUs are cuda:0 to cuda:{count - 1}"
        raise DeviceError(f"there is no {name}: {only}", "`resizecli devices` lists them")
    try:
        if bind:
            cupy.cuda.Device(index).use()
        return _open(cupy, index)
    except Exception as error:
        raise _why_unusable(f"cuda:{index}", error) from error


@functools.cache
def _open(cupy: ModuleType, index: int) -> "CudaBackend":
    from resizecli.backends.cuda.backend import CudaBackend
    from resizecli.backends.cuda.selfcheck import probe

    backend = CudaBackend(cupy, index)
    probe(backend)  # A compiler that is missing, or does not know this card, shows only when it is used.
    return backend


def first_line(error: Exception) -> str:
    """A compiler's message runs to pages."""
    return str(error).strip().partition("\n")[0]


def _why_unusable(name: str, error: Exception) -> DeviceError:
    reason, see_who = first_line(error), f"see what uses it with nvidia-smi, {OR_CPU}"
    if "out of memory" in reason:
        return DeviceError(f"{name} has no free memory", see_who)
    if getattr(error, "status", None) == UNAVAILABLE:
        return DeviceError(f"{name} is busy, or is held by another process in exclusive mode", see_who)
    return DeviceError(f"{name} cannot compile and run kernels: {reason}", f"{INSTALL}; {OR_CPU}")
