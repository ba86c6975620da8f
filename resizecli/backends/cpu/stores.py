"""Results are written into arrays of any strides, and normalised on the way."""

import functools
from collections.abc import Sequence

import numpy as np

from resizecli.backends.base import ChannelMaps
from resizecli.backends.cpu import launch, target, threads
from resizecli.backends.cpu.machine_code import Kernel, kernels
from resizecli.backends.plan import Shape

_MOST_CONSTANT_STEP = 4


def store(
    arrays: Sequence[np.ndarray], outs: Sequence[np.ndarray], maps: Sequence[ChannelMaps | None], cores: int
) -> None:
    pieces = list(zip(arrays, outs, maps, strict=True))
    cores = threads.worth(cores, sum(array.nbytes for array in arrays))
    if len(pieces) < cores:
        pieces = [(a[part], out[part], each) for a, out, each in pieces for part in threads.spans(len(a), cores)]
    threads.each(lambda piece: _store(*piece), pieces, cores)


def _store(array: np.ndarray, out: np.ndarray, maps: ChannelMaps | None) -> None:
    if maps is None:
        np.copyto(out, array, "unsafe")
    elif out.flags.aligned and (out.dtype == "f4" or (out.dtype == "f2" and target.current().converts_float16)) and (
        np.can_cast(array.dtype, np.float32)
    ):  # fmt: skip
        array = np.require(array, np.float32, "A")
        kernel, starts, lengths, numbers = _loops(array.shape, array.strides, out.strides, out.dtype, maps)
        source, to, numbers_at = array.ctypes.data, out.ctypes.data, launch.address(numbers)
        for source_start, target_start, channel in starts:
            launch.start(kernel, source + source_start, to + target_start, numbers_at + 16 * channel, *lengths)
    else:
        scales, offsets, lows, highs = np.array(maps).T
        with np.errstate(over="ignore"):
            np.copyto(out, np.clip(array * scales + offsets, lows, highs), "unsafe")


@functools.lru_cache(64)
def _loops(
    shape: Shape, reading: Shape, writing: Shape, dtype: np.dtype, maps: ChannelMaps
) -> tuple[Kernel, list[tuple[int, int, int]], tuple[int, ...], np.ndarray]:
    """The kernel, where each call starts, the two loops that it runs, and its numbers."""
    loops: list[tuple[int, int, int]] = []  # A length and two strides, innermost first.
    for length, read, written in sorted(zip(shape[:-1], reading, writing, strict=False), key=lambda it: abs(it[2])):
        if loops and (read, written) == (loops[-1][0] * loops[-1][1], loops[-1][0] * loops[-1][2]):
            loops[-1] = (loops[-1][0] * length, *loops[-1][1:])
        elif length > 1:
            loops.append((length, read, written))
    (count, read, written), rows, *outer = loops + [(1, 0, 0)] * (2 - len(loops))
    starts = [(channel * reading[-1], channel * writing[-1], channel) for channel in range(shape[-1])]
    for length, *strides in outer:
        starts = [(a + i * strides[0], b + i * strides[1], c) for i in range(length) for a, b, c in starts]
    steps = read // 4, written // dtype.itemsize
    constants = (step if 0 < step <= _MOST_CONSTANT_STEP else 0 for step in steps)
    (kernel,) = kernels(("stores.channel", (dtype.name, *constants)))
    return kernel, starts, (*rows, count, *steps), np.array(maps, np.float32)
