"""What every function of the Python API does with its arguments: arrays in and out, and the choice of device."""

import re
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import lru_cache
from typing import Any

import numpy as np

from resizecli.api.exchange import borrow, is_foreign, on_gpu
from resizecli.backends import open_backend
from resizecli.backends.base import Backend
from resizecli.errors import RequestError
from resizecli.machine import cpu_count

Array = Any  # NumPy's or CuPy's.


def device_of(array: Array) -> AbstractContextManager[Any]:
    """Makes the array's GPU current, since CuPy's own operations run on the current one."""
    return array.device if on_gpu(array) else nullcontext()


def as_array(pixels: Any) -> Array:
    """A NumPy or CuPy array of numbers, without a copy where there need be none."""
    if type(pixels) is np.ndarray or on_gpu(pixels):
        array = pixels
    else:
        array = borrow(pixels) if is_foreign(pixels) else np.asarray(pixels)
    if array.dtype.kind not in "buif" or array.dtype.itemsize > 8:
        raise RequestError(f"pixels of type {array.dtype} are not supported", hint="pass integers or floats")
    if not array.size:
        raise RequestError(f"an array of shape {array.shape} has no pixels", hint="every axis must be at least 1 long")
    return array


def with_channels(array: Array, spatial: int) -> Array:
    """A view with the channel axis that plans expect."""
    if array.ndim not in (spatial, spatial + 1):
        raise RequestError(
            f"an array of shape {array.shape} has {array.ndim} axes, but {spatial} spatial axes allow "
            f"only {spatial}, or {spatial + 1} with channels",
            hint="pass a batch as a list, or name its axes with `layout`; give a volume three lengths",
        )
    return array if array.ndim > spatial else array[..., None]


def backend_for(
    arrays: Sequence[Array], device: str | None = None, threads: int | None = None, any_size: bool = False
) -> Backend:
    """By default, work is done where the arrays are: a copy to the GPU and back costs more than it saves.

    With `any_size`, the CPU compiles at once the kernels that other sizes would need.
    """
    if device in (None, "auto"):
        device = next((f"cuda:{array.device.id}" for array in arrays if on_gpu(array)), "cpu")
    if device != "cpu":
        if not isinstance(device, str) or not re.fullmatch(r"cuda(:\d+)?", device):
            raise RequestError(f"unknown device {device!r}", hint="choose from auto, cpu, cuda and cuda:N")
        return open_backend(device)
    if any(map(on_gpu, arrays)):
        raise RequestError(
            "device is 'cpu', but the pixels are on a GPU",
            hint="leave device out, or bring the pixels to the CPU first",
        )
    if threads is None:
        threads = cpu_count()
    if threads < 1:
        raise RequestError(f"threads is {threads}, but must be at least 1", hint="leave it out to use every CPU")
    return _cpu(threads, any_size)


@lru_cache(maxsize=8)
def _cpu(threads: int, any_size: bool) -> Backend:
    from resizecli.backends.cpu import CpuBackend, ahead

    return CpuBackend(threads, ahead.compile_for if any_size else None)


def deliver(backend: Backend, results: Sequence[Array], sources: Sequence[Array]) -> list[Array]:
    """Each result on the side that its source is on, and never in its source's memory."""
    delivered = list(results)
    for_host = backend.name != "cpu" and [i for i, source in enumerate(sources) if not on_gpu(source)]
    if for_host:
        for i, result in zip(for_host, backend.download([results[i] for i in for_host]), strict=True):
            delivered[i] = result
    for i, (result, source) in enumerate(zip(delivered, sources, strict=True)):
        if aliases(result, source):
            with device_of(result):
                delivered[i] = result.copy()
    return delivered


def aliases(result: Array, source: Array) -> bool:
    return result.data.mem is source.data.mem if on_gpu(source) else np.may_share_memory(result, source)


class python_notation:
    """Within this, errors name keywords rather than flags. A generator would cost each call a microsecond more."""

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, RequestError):
            raise RequestError(in_keywords(error.message), error.hint and in_keywords(error.hint)) from None


def in_keywords(text: str) -> str:
    text = re.sub(
        r"--(color|coords|overhang|dtype|filter|fit|range) (?!(?:is|runs|would)\b)([a-z][\w-]*)", r"\1='\2'", text
    )
    text = re.sub(r"--range LO:HI", "range=(lo, hi)", text)
    return re.sub(r"--([a-z][a-z-]*)", lambda flag: f"`{flag[1].replace('-', '_')}`", text)
