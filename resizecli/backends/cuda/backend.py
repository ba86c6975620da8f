"""The Backend protocol on one GPU. Work is queued on the caller's current stream."""

import contextlib
import functools
import math
from collections.abc import Iterator, Sequence
from types import ModuleType
from typing import Any

import numpy as np

from resizecli.backends.base import Array, ChannelMaps
from resizecli.backends.cuda.descriptors import divide_up
from resizecli.backends.cuda.gpu import Gpu
from resizecli.backends.cuda.huffman import Scan, check_scans
from resizecli.backends.cuda.programs import Member, Program
from resizecli.backends.cuda.sources import THREADS, KernelName, c_type
from resizecli.backends.cuda.transfers import allocate_packed, download_packed, upload_packed
from resizecli.backends.plan import Plan, Shape
from resizecli.errors import DeviceError

EXTREMA_BLOCKS = 1024
PROGRAMS_KEPT = 64


class DeviceMemoryError(DeviceError, MemoryError):
    """The GPU has too little free memory."""


class CudaBackend:
    """Safe to share between threads."""

    def __init__(self, cupy: ModuleType, index: int) -> None:
        self.name, self.index, self.cupy = f"cuda:{index}", index, cupy
        self._gpu = Gpu(cupy, index)
        self._program = functools.lru_cache(PROGRAMS_KEPT)(self._make_program)
        self._columns = functools.lru_cache(PROGRAMS_KEPT)(lambda _place, maps: self.upload([*np.array(maps, float).T]))

    def upload(self, arrays: Sequence[Any]) -> list[Array]:
        with self._current():
            on_device = [isinstance(a, self.cupy.ndarray) or hasattr(a, "__cuda_array_interface__") for a in arrays]
            on_host = [np.asarray(array) for array, there in zip(arrays, on_device, strict=True) if not there]
            uploaded = iter(upload_packed(self._gpu, on_host))
            return [self._resident(a) if there else next(uploaded) for a, there in zip(arrays, on_device, strict=True)]

    def download(self, arrays: Sequence[Array]) -> list[np.ndarray]:
        with self._current():
            return download_packed(self._gpu, self._contiguous(arrays))

    def run(self, plans: Sequence[Plan], arrays: Sequence[Array], operands: Sequence[Array] = ()) -> list[Array]:
        with self._current():
            arrays, operands = self._contiguous(arrays), self._contiguous(operands)
            forms = [(array.shape, array.dtype) for array in arrays]
            operand_forms = [(array.shape, array.dtype) for array in operands] if operands else [None for _ in arrays]
            members = tuple(zip(map(tuple, plans), forms, operand_forms, strict=True))
            return self._program(self._gpu.place(), members).run(arrays, operands)

    def mix(self, a: Array, b: Array, mask: Array) -> Array:
        with self._current():
            return self._gpu.pointwise("mix")(a, b, mask, self.cupy.empty(a.shape, a.dtype))

    def zeros(self, shape: Shape, dtype: np.dtype) -> Array:
        with self._current():
            return self.cupy.zeros(shape, dtype)

    def empty(self, shape: Shape, dtype: np.dtype) -> Array:
        with self._current():
            return self.cupy.empty(shape, dtype)

    def store(self, arrays: Sequence[Array], outs: Sequence[Array], maps: Sequence[ChannelMaps | None]) -> None:
        no_alpha, no_nodata = np.int64(0), [np.float64(np.nan)] * 4
        with self._current():
            for array, out, each in zip(arrays, outs, maps, strict=True):
                if each is None:
                    out[...] = array
                else:
                    scales, offsets, lows, highs = self._columns(self._gpu.place(), each)
                    self._gpu.pointwise("convert")(array, scales, offsets, no_alpha, lows, highs, *no_nodata, out)

    def per_pixel(self, name: str, form: Any, arrays: Sequence[Array]) -> Array:
        with self._current():
            arrays = self._contiguous(arrays)
            three, count = [arrays[index] for index in (0, 1, -1)], math.prod(arrays[0].shape[:-1])
            choices = [f"pixels::Kernel_{name}", form.channels, form.colours, *(c_type(each.dtype) for each in three)]
            kernel = self._gpu.kernel(KernelName("per_pixel", ", ".join(map(str, choices))))
            numbers = np.int64(count), np.float64(form.white)
            kernel((divide_up(count, THREADS),), (THREADS,), (*numbers, *three))
            return arrays[0]

    def without_holes(self, array: Array) -> Array:
        with self._current():
            return self._gpu.pointwise("fill_holes")(array, self.cupy.empty(array.shape, array.dtype))

    def extrema(self, array: Array, nodata: float | None = None) -> tuple[float, float]:
        with self._current():
            blocks = max(1, min(divide_up(array.size, 16 * THREADS), EXTREMA_BLOCKS))
            bounds = self.cupy.empty((blocks, 2), np.float64)
            kernel = self._gpu.kernel(KernelName("extrema", c_type(array.dtype)))
            kernel(
                (blocks,),
                (THREADS,),
                (
                    *self._contiguous([array]),
                    np.int64(array.size),
                    np.float64(np.nan if nodata is None else nodata),
                    bounds,
                ),
                shared_mem=16 * THREADS,
            )
            found = self.download([bounds])[0]
        least, greatest = float(found[:, 0].min()), float(found[:, 1].max())
        return (least, greatest) if least <= greatest else (0, 0)

    def free_memory(self) -> int:
        """Bytes that can still be allocated, those idle in CuPy's pool included."""
        with self._current():
            pool = self.cupy.get_default_memory_pool()
            free, limit = self.cupy.cuda.runtime.memGetInfo()[0] + pool.free_bytes(), pool.get_limit()
            return min(free, limit - pool.used_bytes()) if limit else free

    def describe(self) -> str:
        card = self.cupy.cuda.runtime.getDeviceProperties(self.index)
        return (
            f"{card['name'].decode()}, compute capability {card['major']}.{card['minor']}, "
            f"{self.free_memory() / 2**30:.1f} of {card['totalGlobalMem'] / 2**30:.1f} GiB free"
        )

    def check_scans(self, scans: Sequence[Scan]) -> list[bool]:
        """Whether each JPEG scan is sound. This waits for the device."""
        with self._current():
            return check_scans(self._gpu, scans)

    def new_stream(self) -> Any:
        """A stream whose work overlaps that of every other."""
        with self._current():
            return self.cupy.cuda.Stream(non_blocking=True)

    def empty_pictures(self, shapes: Sequence[tuple[int, ...]]) -> list[Array]:
        """Arrays of uint8 in one allocation, for a decoder to fill."""
        with self._current():
            return allocate_packed(self._gpu, [(shape, np.dtype(np.uint8)) for shape in shapes])[0]

    def release_idle_memory(self) -> None:
        """Give back what CuPy's pool holds and does not use, so that other libraries can allocate it."""
        with self._current():
            self.cupy.get_default_memory_pool().free_all_blocks()

    @contextlib.contextmanager
    def using(self, stream: Any) -> Iterator[None]:
        """Make this device and that stream current in the calling thread."""
        with self._current(), stream:
            yield

    @contextlib.contextmanager
    def _current(self) -> Iterator[None]:
        with self.cupy.cuda.Device(self.index):
            try:
                yield
            except self.cupy.cuda.memory.OutOfMemoryError as error:
                hint = "free some of its memory, lower --memory, or pass --device cpu"
                raise DeviceMemoryError(f"{self.name} ran out of memory", hint) from error

    def _make_program(self, _place: tuple[Any, ...], members: tuple[Member, ...]) -> Program:
        return Program(self._gpu, members)

    def _resident(self, array: Any) -> Array:
        """Other libraries' device arrays are wrapped, and those of another GPU are copied over."""
        if type(array) is self.cupy.ndarray and array.device.id == self.index and array.flags.c_contiguous:
            return array
        return self.cupy.asarray(array, order="C")

    def _contiguous(self, arrays: Sequence[Array]) -> list[Array]:
        return [array if array.flags.c_contiguous else self.cupy.ascontiguousarray(array) for array in arrays]
