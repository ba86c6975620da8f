"""Arrays of other libraries, such as PyTorch and JAX. They cross by DLPack, so none of those is imported here."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import is_dataclass, replace
from functools import wraps
from types import SimpleNamespace
from typing import Any, Protocol, TypeVar, cast

import numpy as np

from resizecli.backends import open_backend
from resizecli.errors import RequestError, ResizeError

Function = TypeVar("Function", bound=Callable[..., Any])

_CUDA_KINDS = (2, 13)  # DLPack's codes for device memory and managed memory.
_NOTHING = nullcontext()


class Tensor(Protocol):
    """An array of CuPy, PyTorch, JAX or any other library that speaks DLPack."""

    def __dlpack_device__(self) -> Any: ...


def on_gpu(array: Any) -> bool:
    cupy = sys.modules.get("cupy")  # Whoever has a CuPy array has imported CuPy.
    return cupy is not None and isinstance(array, cupy.ndarray)


def is_foreign(array: Any) -> bool:
    return not isinstance(array, np.ndarray) and not on_gpu(array) and hasattr(array, "__dlpack_device__")


def borrow(tensor: Any) -> Any:
    """A NumPy or CuPy array in the tensor's own memory."""
    try:
        if (index := _gpu_index(tensor)) is None:
            return np.from_dlpack(tensor)
        cupy = _cupy(index)
        with cupy.cuda.Device(index):
            return cupy.from_dlpack(tensor)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        if isinstance(error, ResizeError):
            raise
        hint = "pass a dense array of a type that NumPy has, on the CPU or one CUDA device, with no gradient"
        raise RequestError(f"this {type(tensor).__name__} cannot be read: {error}", hint) from error


def of_same_kind(result: Any, source: Any) -> Any:
    """The result as an array of its source's library, without a copy."""
    if not is_foreign(source):
        return result
    if hasattr(source, "__array_namespace__"):
        return source.__array_namespace__().from_dlpack(result)
    for kind in type(source).__mro__:  # PyTorch has no namespace, and its tensors have subclasses in other packages.
        if convert := getattr(sys.modules.get(kind.__module__.partition(".")[0]), "from_dlpack", None):
            return convert(result)
    return result


def gives_same_kind(function: Function) -> Function:
    """Run it on its first array's stream, and make the arrays that it gives of that one's kind."""

    @wraps(function)
    def wrapper(*arguments: Any, **keywords: Any) -> Any:
        first = next(iter((*arguments, *keywords.values())), None)
        while isinstance(first, list | tuple) and first:
            first = first[0]
        first = getattr(first, "low", first)  # Of a pyramid.
        if not is_foreign(first):
            return function(*arguments, **keywords)
        with callers_stream([first]):
            return _each_of_same_kind(function(*arguments, **keywords), first)

    return cast(Function, wrapper)


def _each_of_same_kind(value: Any, source: Any) -> Any:
    if isinstance(value, list):
        return [_each_of_same_kind(each, source) for each in value]
    if is_dataclass(value) and not isinstance(value, type):
        return replace(value, **{name: _each_of_same_kind(each, source) for name, each in vars(value).items()})
    return of_same_kind(value, source) if isinstance(value, np.ndarray) or on_gpu(value) else value


def writable(out: Any) -> Any:
    """`out` as a NumPy or CuPy array."""
    array = borrow(out) if is_foreign(out) else out
    is_jax = type(out).__module__.startswith("jax")  # CuPy would not notice that it is read-only.
    if is_jax or not (on_gpu(array) or (isinstance(array, np.ndarray) and array.flags.writeable)):
        raise RequestError(
            f"`out` is a {type(out).__name__} that cannot be written", "pass a writable NumPy, CuPy or PyTorch array"
        )
    return array


def callers_stream(arrays: Sequence[Any], out: Any = None) -> AbstractContextManager[None]:
    """Within this, GPU work is in order with that of the library that these arrays belong to."""
    for array in (*arrays, out):
        is_plain = type(array) is np.ndarray or array is None
        if not is_plain and is_foreign(array) and (index := _gpu_index(array)) is not None:
            return _stream_of(array, index)
    return _NOTHING


@contextmanager
def _stream_of(tensor: Any, index: int) -> Iterator[None]:
    cuda, torch = _cupy(index).cuda, sys.modules.get("torch")
    with cuda.Device(index):
        if torch and isinstance(tensor, torch.Tensor):
            handle = torch.cuda.current_stream(index).cuda_stream
            with cuda.Stream.from_external(SimpleNamespace(__cuda_stream__=lambda: (0, handle))):
                yield
        else:
            # JAX shows no stream. DLPack puts our work after its own, but it could free a source still in use.
            yield
            cuda.get_current_stream().synchronize()


def _gpu_index(tensor: Any) -> int | None:
    kind, index = tensor.__dlpack_device__()
    return index if kind in _CUDA_KINDS else None


def _cupy(index: int) -> Any:
    return open_backend(f"cuda:{index}").cupy  # type: ignore[attr-defined]  # It explains a missing CuPy or driver.
