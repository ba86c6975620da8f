"""One device, and what is kept for it between calls."""

import functools
import threading
from collections import deque
from types import ModuleType
from typing import Any

import numpy as np

from resizecli.backends.cuda.sources import KernelName, elementwise_kernel, raw_kernel

PER_THREAD_STREAM = 2


class Gpu:
    """Safe to share between threads. Callers make it CuPy's current device first."""

    def __init__(self, cupy: ModuleType, index: int) -> None:
        self.cupy, self.index = cupy, index
        self._kernels: dict[KernelName | str, Any] = {}
        self._compiling = threading.Lock()
        self._in_flight: deque[tuple[Any, np.ndarray]] = deque()
        self._releasing = threading.Lock()

    @functools.cached_property
    def has_little_shared_memory(self) -> bool:
        """Whether a multiprocessor has at most 64 KB of it, as on Turing."""
        return self.cupy.cuda.runtime.getDeviceProperties(self.index)["sharedMemPerMultiprocessor"] <= 64 << 10

    def place(self) -> tuple[Any, ...]:
        """Names the current stream. What was uploaded on one stream may not have arrived for another."""
        stream = self.cupy.cuda.get_current_stream().ptr
        return (self, stream, threading.get_ident()) if stream == PER_THREAD_STREAM else (self, stream)

    def kernel(self, name: KernelName) -> Any:
        with self._compiling:
            if name not in self._kernels:
                self._kernels[name] = raw_kernel(self.cupy, name)
            return self._kernels[name]

    def pointwise(self, name: str) -> Any:
        if name not in self._kernels:
            self._kernels[name] = elementwise_kernel(self.cupy, name)
        return self._kernels[name]

    def pinned(self, size: int) -> np.ndarray:
        """Page-locked bytes from CuPy's pool."""
        with self._releasing:
            while self._in_flight and self._in_flight[0][0].done:
                self._in_flight.popleft()
        return np.frombuffer(self.cupy.cuda.alloc_pinned_memory(size), np.uint8, size)

    def hold(self, pinned: np.ndarray) -> None:
        """Keep a buffer out of the pool until the current stream has done what is now queued."""
        self._in_flight.append((self.event(), pinned))

    def event(self) -> Any:
        return self.cupy.cuda.get_current_stream().record(self.cupy.cuda.Event(disable_timing=True))
