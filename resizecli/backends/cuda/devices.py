"""Finding GPUs, and saying what is missing when none can be used."""

import ctypes
import functools
import re
import sys
from types import ModuleType
from typing import TYPE_CHECKING

from resizecli.errors import DeviceError

if TYPE_CHECKING:
    from resizecli.backends.cuda.backend import CudaBackend

INSTALL = "install resizecli[cuda13], or resizecli[cuda12] for a driver older than 580 or a card older than Turing"
OR_CPU = "or pass --device cpu"
INSUFFICIENT_DRIVER, NO_DEVICE = 35, 100


def driver_is_installed() -> bool:
    """Costs a millisecond, imports nothing, and leaves the process free to fork."""
    try:
        ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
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
    """At least 1, or DeviceError. This starts the driver, so the process must not fork afterwards."""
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


def open_device(name: str) -> "CudaBackend":
    """The back end for `cuda:N`, or for `cuda`, which is CuPy's current device."""
    match = re.fullmatch(r"cuda(?::([0-9]+))?", name)
    if not match:
        raise DeviceError(f"{name!r} is not a device", "use auto, cpu, cuda or cuda:N")
    cupy, count = import_cupy(), count_gpus()
    index = cupy.cuda.runtime.getDevice() if match[1] is None else int(match[1])
    if index >= count:
        only = "the only GPU is cuda:0" if count == 1 else f"the GPUs are cuda:0 to cuda:{count - 1}"
        raise DeviceError(f"there is no {name}: {only}", "`resizecli devices` lists them")
    return _open(cupy, index)


@functools.cache
def _open(cupy: ModuleType, index: int) -> "CudaBackend":
    import numpy as np

    from resizecli.backends.cuda.backend import CudaBackend

    try:
        backend = CudaBackend(cupy, index)
        backend.extrema(backend.upload([np.zeros(1, np.uint8)])[0])  # A missing compiler shows only when it is used.
    except Exception as error:
        reason = str(error).strip().partition("\n")[0]
        if "out of memory" in reason:
            raise DeviceError(
                f"cuda:{index} has no free memory", f"see what uses it with nvidia-smi, {OR_CPU}"
            ) from error
        raise DeviceError(f"cuda:{index} cannot compile and run kernels: {reason}", f"{INSTALL}; {OR_CPU}") from error
    return backend
