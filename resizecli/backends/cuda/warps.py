"""A Warp as a pass of warp.cu."""

import math

import numpy as np

from resizecli.backends.cuda.descriptors import Descriptor, KernelSetup, KernelWork, divide_up
from resizecli.backends.cuda.sources import THREADS, KernelName, c_type
from resizecli.backends.cuda.tables import Tables
from resizecli.backends.plan import CHANNELS, MOST_MISSING, Shape, Warp, Y, neighbours, result_shape

WARP = Descriptor(
    tables="fill",
    int64="matrix[12] source_lengths[3] lengths[3] channels planes items",
    float64="cubic_a most_missing source_nodata nodata below above",
)


def warp_work(tables: Tables, step: Warp, shape: Shape, dtype: np.dtype) -> KernelWork:
    assert all(shape[axis] == n for axis, n in zip(step.axes, step.source_lengths, strict=False)), (
        "the kernel trusts it"
    )
    planes = math.prod(shape[step.depth_axis + 1 : Y]) if step.depth_axis else 1
    result = result_shape(step, shape)
    items, fill = math.prod(result), tables.store(np.array(step.fill, step.dtype), step.dtype)
    counts = *step.source_lengths, *step.lengths, shape[CHANNELS], planes, items
    nodata = (MOST_MISSING, *step.nodata, *neighbours(step.nodata[1], step.dtype)) if step.nodata else (0,) * 5
    packed = WARP.pack(fill, *(number for row in step.matrix for number in row), *counts, step.cubic_a, *nodata)
    types = [np.dtype(f"u{dtype.itemsize}")] * 2 if step.taps == (1, 1, 1) else [dtype, step.dtype]
    name = KernelName("warp", ", ".join([*map(c_type, (*types, np.dtype(step.precision))), *map(str, step.taps)]))
    return KernelWork(KernelSetup(name, WARP), packed, divide_up(items, THREADS), result, step.dtype)
