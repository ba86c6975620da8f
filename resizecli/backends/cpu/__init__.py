"""The CPU back end: vector kernels compiled by Numba, and kept on disk as machine code."""

from collections.abc import Callable, Sequence
from typing import Any, assert_never

import numpy as np

from resizecli.backends.cpu import pointwise, target, threads
from resizecli.backends.cpu.gathers import box, gather
from resizecli.backends.cpu.sums import weighted_sum
from resizecli.backends.plan import Convert, Gather, Plan, Shape, Step, Sum, Warp


def describe() -> str:
    processor = target.current()
    return f"{processor.cpu}, {8 * processor.register_bytes}-bit vectors"


class CpuBackend:
    name = "cpu"

    def __init__(self, threads: int = 1, prepare: Callable[[Step, np.ndarray], None] | None = None) -> None:
        """`prepare` is called before each step."""
        self.threads, self._prepare = threads, prepare

    def upload(self, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        return [_plain(array) for array in arrays]

    def download(self, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        return list(arrays)

    def run(
        self, plans: Sequence[Plan], arrays: Sequence[np.ndarray], operands: Sequence[np.ndarray] = ()
    ) -> list[np.ndarray]:
        results = list(arrays)
        # Enough arrays are shared out whole; a few are each split between the threads.
        sharing = len(arrays) >= 2 * self.threads > 2
        outer = threads.worth(self.threads, sum(array.nbytes for array in arrays)) if sharing else 1
        inner = self.threads if outer == 1 else 1

        def apply(i: int) -> None:
            array, is_view = arrays[i], False
            for step in plans[i]:
                if self._prepare:
                    self._prepare(step, array)
                slices = box(step) if isinstance(step, Gather) else None
                if slices:  # The next step may read a crop where it lies.
                    array = array[slices]
                elif isinstance(step, Sum):
                    array = weighted_sum(step, _plain(array), _plain(operands[i]) if step.sign else None, inner)
                elif isinstance(step, Gather):
                    array = gather(step, _plain(array), inner)
                elif isinstance(step, Convert):
                    array = pointwise.convert(step, array)
                elif isinstance(step, Warp):
                    from resizecli.backends.cpu.warps import warp  # A plain resize does not load it.

                    array = warp(step, array, inner)
                else:
                    assert_never(step)
                is_view = bool(slices)
            results[i] = array.copy() if is_view else array

        if len(arrays) == 1:  # Sharing out costs a small picture 5% of its time.
            apply(0)
        else:
            threads.each(apply, range(len(arrays)), outer)
        return results

    def mix(self, a: np.ndarray, b: np.ndarray, mask: np.ndarray) -> np.ndarray:
        mixed = a - b
        mixed *= mask
        mixed += b
        return mixed

    def zeros(self, shape: Shape, dtype: np.dtype) -> np.ndarray:
        return np.zeros(shape, dtype)

    def empty(self, shape: Shape, dtype: np.dtype) -> np.ndarray:
        return np.empty(shape, dtype)

    def store(self, arrays: Sequence[np.ndarray], outs: Sequence[np.ndarray], maps: Sequence[Any]) -> None:
        from resizecli.backends.cpu.stores import store  # Only tensors need it.

        store(arrays, outs, maps, self.threads)

    def per_pixel(self, name: str, form: Any, arrays: Sequence[np.ndarray]) -> np.ndarray:
        from resizecli.backends.cpu.per_pixel import run  # Only pyramids need it.

        run(name, form, plain := self.upload(arrays), self.threads)
        return plain[0]

    def without_holes(self, array: np.ndarray) -> np.ndarray | None:
        return None if np.isfinite(array).all() else np.nan_to_num(array, posinf=0, neginf=0)

    def extrema(self, array: np.ndarray, nodata: float | None = None) -> tuple[float, float]:
        if not array.size:
            return 0, 0
        ends = array.min().item(), array.max().item()
        if not np.isfinite(ends).all():
            return self.extrema(array[np.isfinite(array)], nodata)
        return self.extrema(array[array != nodata]) if nodata in ends else ends


def _plain(array: np.ndarray) -> np.ndarray:
    """Contiguous and in native byte order, as the kernels need."""
    if array.flags.c_contiguous and array.dtype.isnative:
        return array
    return np.ascontiguousarray(array, array.dtype.newbyteorder("="))
