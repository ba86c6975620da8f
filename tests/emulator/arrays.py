"""Arrays on an emulated device. Stricter than CuPy's: they offer no arithmetic."""

import math

import numpy as np

from tests.emulator.model import Device, Memory, MemoryPointer, current, current_card, get_current_stream, pinned_view


class ndarray:
    def __init__(self, shape, dtype=float, memptr=None, strides=None):
        shape, dtype = tuple(np.atleast_1d(shape).astype(int).tolist()), np.dtype(dtype)
        if not dtype.isnative:
            raise TypeError("device arrays are in native byte order")
        memptr = memptr or MemoryPointer(Memory(current_card(), math.prod(shape) * dtype.itemsize), 0)
        self._memory = memptr.mem
        self._values = np.ndarray(shape, dtype, memptr.mem._bytes, memptr.ptr - memptr.mem.ptr, strides)

    shape = property(lambda self: self._values.shape)
    dtype = property(lambda self: self._values.dtype)
    ndim = property(lambda self: self._values.ndim)
    size = property(lambda self: self._values.size)
    nbytes = property(lambda self: self._values.nbytes)
    itemsize = property(lambda self: self._values.itemsize)
    strides = property(lambda self: self._values.strides)
    flags = property(lambda self: self._values.flags)
    device = property(lambda self: Device(self._memory._card.index))
    data = property(lambda self: MemoryPointer(self._memory, self._values.ctypes.data - self._memory.ptr))

    @property
    def __cuda_array_interface__(self):
        return {"shape": self.shape, "typestr": self.dtype.str, "data": (self.data.ptr, False), "version": 3}

    def __array__(self, *_, **__):
        raise TypeError("Implicit conversion to a NumPy array is not allowed. Please use `.get()`.")

    def __len__(self):
        return len(self._values)

    def _viewed(self, values):
        if values.size and not np.may_share_memory(values, self._values):
            raise NotImplementedError("the emulator has basic indexing only")
        view = object.__new__(ndarray)
        view._memory, view._values = self._memory, values
        return view

    def _here(self):
        if self.device.id != current.device:
            raise ValueError(f"this array is on device {self.device.id}, but {current.device} is current")
        return self._values

    def __getitem__(self, key):
        key = key if isinstance(key, tuple) else (key,)
        return self._viewed(self._values[key if any(part is Ellipsis for part in key) else (*key, ...)])

    def __setitem__(self, key, value):
        target, source = self[key]._here(), value._here() if isinstance(value, ndarray) else np.array(value).item()
        get_current_stream()._submit(lambda: np.copyto(target, source, casting="unsafe"))

    def reshape(self, *shape):
        try:
            return self._viewed(self._values.reshape(*shape))
        except NotImplementedError:
            return self.copy().reshape(*shape)

    def view(self, dtype=None):
        return self._viewed(self._values.view(dtype or self.dtype))

    def transpose(self, *axes):
        return self._viewed(self._values.transpose(*axes))

    def swapaxes(self, axis1, axis2):
        return self._viewed(self._values.swapaxes(axis1, axis2))

    def copy(self, order="C"):
        return self.astype(self.dtype)

    def astype(self, dtype):
        result = ndarray(self.shape, dtype)
        result[...] = self
        return result

    def set(self, arr, stream=None):
        """From pinned memory the copy happens later, and keeps nothing alive."""
        if (arr.shape, arr.dtype) != (self.shape, self.dtype) or not self.flags.c_contiguous:
            raise ValueError("set() needs a contiguous array of the same shape and type")
        target, source = self._here(), pinned_view(arr)
        source = arr.copy() if source is None else source
        (stream or get_current_stream())._submit(lambda: np.copyto(target, source))

    def get(self, stream=None, order="C", out=None, blocking=True):
        out = np.empty(self.shape, self.dtype) if out is None else out
        if (out.shape, out.dtype) != (self.shape, self.dtype):
            raise ValueError("get() needs an array of the same shape and type")
        source, pinned, stream = self._values, pinned_view(out), stream or get_current_stream(self.device.id)
        target = out if pinned is None else pinned
        stream._submit(lambda: np.copyto(target, source))
        if blocking or pinned is None:
            stream.synchronize()
        return out


def empty(shape, dtype=float, order="C"):
    return ndarray(shape, dtype)


def zeros(shape, dtype=float):
    result = ndarray(shape, dtype)
    result[...] = 0
    return result


def asarray(a, dtype=None, order=None):
    if not isinstance(a, ndarray):
        host = np.asarray(a, dtype)
        host = host.astype(host.dtype.newbyteorder("="))
    elif dtype is not None and dtype != a.dtype:
        raise NotImplementedError("the emulator does not convert types")
    elif a.device.id == current.device:
        return ascontiguousarray(a) if order == "C" else a
    else:
        host = a.get()
    result = ndarray(host.shape, host.dtype)
    result.set(host)
    return result


def ascontiguousarray(a, dtype=None):
    return a if a.flags.c_contiguous else a.copy()


def asnumpy(a, stream=None, order="C", out=None):
    return a.get(stream, order, out) if isinstance(a, ndarray) else np.asarray(a)
