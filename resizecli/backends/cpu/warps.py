"""A Warp as calls to its kernel, which takes one volume of one channel at a time."""

import math
from functools import partial

import numpy as np

from resizecli.backends.cpu import launch, threads
from resizecli.backends.cpu.launch import address
from resizecli.backends.cpu.machine_code import Kernel, kernels
from resizecli.backends.cpu.specs import LINE, Load, Pass, Store
from resizecli.backends.plan import Warp, X, Y

_LEAST_WIDTH = 8  # One vector.


def warp(step: Warp, array: np.ndarray, cores: int) -> np.ndarray:
    spatial = (step.depth_axis or 0, Y, X)
    volumes = np.moveaxis(array if step.depth_axis else array[None], spatial, (-3, -2, -1))
    width, height, depth = step.lengths
    out = np.empty((*volumes.shape[:-3], depth, height, max(width, _LEAST_WIDTH)), step.dtype)
    kernel, matrix = _kernel(step, np.dtype(array.dtype.name)), np.array(step.matrix, np.int64)
    fills = np.array(step.fill, step.dtype).view(f"i{step.dtype.itemsize}").tolist()

    def make(source: np.ndarray, target: np.ndarray, fill: int, rows: slice) -> None:
        reads = address(source), *source.shape[::-1], address(matrix), fill, launch.scratch(LINE)
        launch.start(kernel, *reads, address(target), target.shape[-1], height, rows.start, rows.stop)

    for index in np.ndindex(volumes.shape[:-3]):  # Its last number is the channel.
        source, count = np.ascontiguousarray(volumes[index], array.dtype.name), threads.worth(cores, out[index].nbytes)
        threads.each(
            partial(make, source, out[index], fills[index[-1]]), threads.spans(depth * height, 4 * count), count
        )
    result = np.ascontiguousarray(np.moveaxis(out[..., :width], (-3, -2, -1), spatial))
    return result if step.depth_axis else result[0]


def _kernel(step: Warp, source: np.dtype) -> Kernel:
    taps = (
        step.taps if step.source_lengths[0] > 1 or step.taps[0] != 2 else (1, *step.taps[1:])
    )  # A pair is read at once.
    if step.taps == (1, 1, 1):
        spec = Pass("float32", Load(f"uint{8 * source.itemsize}"), None, False)
    else:
        old, new = (repr(float(value)) for value in step.nodata) if step.nodata else ("", "")
        store = Store(step.dtype.name, 0.5, operand=step.precision if new else "", nodata=new)
        spec = Pass(step.precision, Load(source.name, nodata=old), store, source.kind == "f")
    return kernels(
        ("warps.volume", (spec, taps, step.cubic_a if 4 in taps else 0, math.prod(step.source_lengths) >= 2**32))
    )[0]
