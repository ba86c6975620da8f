"""Arrays whose axes are named by a layout, such as NCHW, and the place where a call's results are put together.

Within the API such an array is a *batch*: a view with the axes N, [D,] H, W and C, whatever its order in memory.
"""

import threading
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from resizecli.api.arrays import Array
from resizecli.api.exchange import on_gpu
from resizecli.backends.base import Backend
from resizecli.backends.plan import Convert, Plan, Shape
from resizecli.errors import RequestError

SPATIAL = {2: "HW", 3: "DHW"}


def checked_layout(name: str, layout: Any, rank: int) -> str:
    letters, spatial = str(layout).upper(), SPATIAL[rank]
    if len(set(letters)) < len(letters) or set(letters) - {*"NC"} != set(spatial):
        raise RequestError(
            f"`{name}` is {layout!r}, but must have each of {spatial} once, and may have N and C",
            hint=f"name each axis in order, as in NC{spatial} or {spatial}C; a volume takes three lengths",
        )
    return letters


def as_batch(array: Array, layout: str) -> Array:
    if array.ndim != len(layout):
        raise RequestError(
            f"the layout {layout} names {len(layout)} axes, but the array has {array.ndim}, of shape {array.shape}",
            hint="give one letter for each axis; the members of a list have no N",
        )
    missing = "".join(letter for letter in "NC" if letter not in layout)
    letters = layout + missing
    return array[(..., *[None] * len(missing))].transpose([letters.index(it) for it in "NDHWC" if it in letters])


def _in_layout(batch: Array, layout: str) -> Array:
    letters = [letter for letter in "NDHWC" if letter in layout or letter in "NC"]
    dropped = [letter for letter in letters if letter not in layout]
    return batch.transpose([*map(letters.index, (*dropped, *layout))])[(0,) * len(dropped)]


def memory_order(batch: Array, splits_channels: bool) -> tuple[int, ...]:
    """The batch's axes from slowest to fastest. If the last is not C, a channel axis of length 1 is to follow."""
    free = range(batch.ndim - (not splits_channels or batch.shape[-1] == 1))
    order = sorted(free, key=lambda axis: (axis > 0 or len(batch) > 1, -abs(batch.strides[axis])))
    return (*order, *range(len(free), batch.ndim))


@lru_cache(maxsize=256)
def reordered(plan: Plan, order: tuple[int, ...]) -> Plan:
    """A plan for [D]HWC, for an array that lies in this order."""
    count = len(order) + (order[-1] != len(order) - 1)
    places = {axis - len(order): place - count for place, axis in enumerate(order)}
    if all(places[axis] == axis for axis in range(1 - len(order), -1)):
        return plan
    steps: Sequence[Any] = plan
    return tuple(
        step if isinstance(step, Convert) else replace(step, tables={places[a]: t for a, t in step.tables.items()})
        for step in steps
    )


class Destination:
    """One array that takes `count` results. Threads may put theirs at the same time."""

    def __init__(
        self, backend: Backend, count: int, layout: str, out_layout: str | None,
        stack: bool, is_list: bool, keeps_c: bool, out: Array | None,
    ) -> None:  # fmt: skip
        """Without `out_layout`, results follow `layout`. They then have C if they need it, or with `keeps_c`."""
        if out_layout:
            layout, keeps_c = checked_layout("out_layout", out_layout, 2 + ("D" in layout)), True
            if "N" in layout and is_list and not stack:
                raise RequestError(f"`out_layout` is {layout}, but a list gives a list", hint="pass stack=True")
        elif "C" not in layout:
            layout += "C"
        self._layout = "N" * (stack and "N" not in layout) + layout
        self._backend, self._count, self._out, self._keeps_c = backend, count, out, keeps_c
        self._array: Array = None
        self._batch: Array = None
        self._making = threading.Lock()

    def part_for(self, start: int, result: Array, dtype: np.dtype) -> Array:
        """The part that a batch of results goes to, which is of this type."""
        with self._making:
            if self._batch is None:
                self._make((self._count, *result.shape[1:]), dtype)
        if result.shape[1:] != self._batch.shape[1:] or dtype != self._batch.dtype:
            raise RequestError(
                f"results of shape {self._batch.shape[1:]} in {self._batch.dtype} and of {result.shape[1:]} in {dtype} "
                "cannot be stacked",
                hint="make them alike, with fit='cover', color='rgb' or `dtype`",
            )
        return self._batch[start : start + len(result)]

    def adopts(self, result: Array, dtype: np.dtype) -> bool:
        """Take a result that is already all that is wanted, so that it need not be copied."""
        if self._out is not None or len(result) != self._count or result.dtype != dtype:
            return False
        array = _in_layout(result, self._letters(result.shape))
        self._array = array if array.flags.c_contiguous else None
        return self._array is not None

    def finish(self, on_host: bool) -> Array:
        """`on_host` says where the array is wanted, unless `out` does."""
        if self._out is None:
            return self._backend.download([self._array])[0] if on_host else self._array
        if self._array is not self._out:
            np.copyto(self._out, self._backend.download([self._array])[0])
        return self._out

    def _letters(self, shape: Shape) -> str:
        if not self._keeps_c and shape[-1] == 1:
            return self._layout.replace("C", "")
        for letter, length in (("N", shape[0]), ("C", shape[-1])):
            if length > 1 and letter not in self._layout:
                raise RequestError(
                    f"the layout {self._layout} has no {letter}, but that axis of the result is {length} long",
                    hint=f"add {letter} to `out_layout`",
                )
        return self._layout

    def _make(self, batch_shape: Shape, dtype: np.dtype) -> None:
        layout, out = self._letters(batch_shape), self._out
        lengths = dict(zip(f"N{SPATIAL[len(batch_shape) - 2]}C", batch_shape, strict=True))
        shape = tuple(lengths[letter] for letter in layout)
        if out is not None and (out.shape, out.dtype) != (shape, dtype):
            raise RequestError(
                f"`out` is {out.shape} in {out.dtype}, but the result is {shape} in {dtype}, laid out as {layout}",
                hint="pass an `out` of that shape and type, or change `out_layout`",
            )
        if out is not None and on_gpu(out) and f"cuda:{out.device.id}" != self._backend.name:
            raise RequestError(
                f"`out` is on cuda:{out.device.id}, but the work is on {self._backend.name}", "use one device for both"
            )
        is_direct = out is not None and on_gpu(out) == (self._backend.name != "cpu")
        self._array = out if is_direct else self._backend.empty(shape, dtype)
        self._batch = as_batch(self._array, layout)
