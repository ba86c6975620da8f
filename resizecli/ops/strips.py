"""Drive a routine in memory, but a strip at a time, so that only the arrays that it keeps are ever held whole."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from resizecli.backends.base import Array, Backend
from resizecli.backends.cpu import CpuBackend, threads
from resizecli.backends.cpu.machine_code import one_compiler
from resizecli.image.lazy import LazyArray, Region, Shape, Stored, block_shape, tiles, whole
from resizecli.ops.lazily import LazyDriver
from resizecli.ops.routine import Input, Routine, Step, run_together

_STRIP_BYTES = 32 << 20  # As `cost` counts them, which is several times what a strip holds at once.


def in_strips(backend: Backend, routine: Routine[Array]) -> Array:
    """The routine's arrays all come from `Input` steps, and it asks for no extrema or scan. A GPU holds them whole."""
    if not isinstance(backend, CpuBackend):
        return run_together(backend, [routine])[0]
    with one_compiler():
        driver = _StripDriver(backend.threads)
        result = driver.keep(driver.run(routine))
    return result[whole(result.shape)]


class _StripDriver(LazyDriver):
    """Each thread takes whole strips."""

    def __init__(self, cores: int) -> None:
        super().__init__(CpuBackend(), 1 << 62, _new_array, samples=1, progress=lambda _: None)
        self._cores = cores

    def _answer(self, step: Step) -> Any:
        if not isinstance(step, Input):
            return super()._answer(step)
        array = step.open()  # Threads cannot share a reader.
        return Stored(array[whole(array.shape)].__getitem__, array.shape, array.dtype)

    def _pass_over(
        self, array: LazyArray, take: Callable[[Region, np.ndarray], None], regions: Iterable[Region] = ()
    ) -> None:
        strips = tiles(whole(array.shape), block_shape(array, _STRIP_BYTES, in_order=True))
        threads.each(lambda strip: take(strip, array[strip]), list(regions or strips), self._cores)


def _new_array(shape: Shape, dtype: np.dtype) -> tuple[LazyArray, Callable[[Region, np.ndarray], None]]:
    array = np.empty(shape, dtype)
    return Stored(array.__getitem__, shape, dtype), array.__setitem__
