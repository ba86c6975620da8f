"""Copies between host and device, through pinned buffers of a bounded size, on the current stream."""

import itertools
import math
from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from resizecli.backends.cuda.descriptors import round_up
from resizecli.backends.cuda.gpu import Gpu

ALIGNMENT = 256
STAGING_BYTES = 8 << 20  # While one buffer crosses the bus, the host fills or empties the next.


def as_bytes(array: np.ndarray) -> np.ndarray:
    return array.reshape(-1).view(np.uint8)


def staging_buffers(
    offsets: Sequence[int], arrays: Sequence[np.ndarray]
) -> Iterator[tuple[int, list[tuple[int, np.ndarray]]]]:
    """Cut host arrays laid out at these offsets into buffers: each one's start, and its parts with their starts."""

    def parts() -> Iterator[tuple[int, np.ndarray]]:
        for offset, array in zip(offsets, arrays, strict=False):
            rest = as_bytes(array)
            while rest.size:
                room = STAGING_BYTES - offset % STAGING_BYTES
                yield offset, rest[:room]
                offset, rest = offset + room, rest[room:]

    for _, group in itertools.groupby(parts(), lambda part: part[0] // STAGING_BYTES):
        inside = list(group)
        yield inside[0][0], [(offset - inside[0][0], part) for offset, part in inside]


def allocate_packed(gpu: Gpu, forms: Sequence[tuple[tuple[int, ...], np.dtype]]) -> tuple[list[Any], Any, list[int]]:
    """Device arrays of these shapes and types, the one allocation that holds them, and their offsets in it."""
    sizes = (round_up(math.prod(shape) * dtype.itemsize, ALIGNMENT) for shape, dtype in forms)
    *offsets, total = itertools.accumulate(sizes, initial=0)
    memory = gpu.cupy.empty(total, np.uint8)
    view, base = gpu.cupy.ndarray, memory.data
    return [view(*form, base + offset) for form, offset in zip(forms, offsets, strict=True)], memory, offsets


def upload_packed(gpu: Gpu, arrays: Sequence[np.ndarray]) -> list[Any]:
    """Copy arrays into one allocation, without waiting. The host arrays may be changed as soon as this returns."""
    if not arrays:
        return []
    arrays = [np.asarray(array, array.dtype.newbyteorder("="), order="C") for array in arrays]
    uploaded, memory, offsets = allocate_packed(gpu, [(array.shape, array.dtype) for array in arrays])
    for start, parts in staging_buffers(offsets, arrays):
        staged = gpu.pinned(parts[-1][0] + parts[-1][1].size)
        for offset, part in parts:
            staged[offset : offset + part.size] = part
        memory[start : start + staged.size].set(staged, stream=gpu.cupy.cuda.get_current_stream())
        gpu.hold(staged)
    return uploaded


def adjacent_runs(arrays: Sequence[Any]) -> Iterator[list[Any]]:
    """Group the arrays that follow one another in one allocation, as a batch's results do."""
    run: list[Any] = []
    for array in arrays:
        if run:
            gap = array.data.ptr - run[-1].data.ptr - run[-1].nbytes
            if array.data.mem is not run[-1].data.mem or not 0 <= gap < ALIGNMENT:
                yield run
                run = []
        run.append(array)
    if run:
        yield run


def download_packed(gpu: Gpu, arrays: Sequence[Any]) -> list[np.ndarray]:
    """Copy arrays into ordinary memory, so that results that are kept pin nothing."""
    results: list[np.ndarray] = []
    arriving: deque[tuple[Any, np.ndarray, list[tuple[int, np.ndarray]]]] = deque()

    def collect() -> None:
        event, staged, parts = arriving.popleft()
        event.synchronize()
        for offset, part in parts:
            part[:] = staged[offset : offset + part.size]

    for run in adjacent_runs(arrays):
        hosts = [np.empty(array.shape, array.dtype) for array in run]
        results += hosts
        for start, parts in staging_buffers([array.data.ptr - run[0].data.ptr for array in run], hosts):
            staged = gpu.pinned(parts[-1][0] + parts[-1][1].size)
            gpu.cupy.ndarray(staged.shape, np.uint8, run[0].data + start).get(out=staged, blocking=False)
            arriving.append((gpu.event(), staged, parts))
            if len(arriving) > 2:
                collect()
    while arriving:
        collect()
    return results
