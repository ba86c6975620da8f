"""A Gather as passes of gather.cu."""

import math
from dataclasses import replace

import numpy as np

from resizecli.backends.cuda.descriptors import Descriptor, KernelSetup, KernelWork, divide_up
from resizecli.backends.cuda.sources import THREADS, KernelName
from resizecli.backends.cuda.tables import Tables
from resizecli.backends.plan import Gather, Shape, Y, result_shape

ROWS, AXES = 16, 8
GATHER = Descriptor(tables=f"picks[{AXES}] fill", int64=f"strides[{AXES}] lengths[{AXES}] items row_groups axes")

Axis = tuple[int, int, int]  # The offset of its picks or 0, its stride in the source, and its length in the result.


def gather_work(tables: Tables, step: Gather, shape: Shape, dtype: np.dtype) -> list[KernelWork]:
    # Leading axes with no table merge, so a pass can always follow two that have one.
    later = sorted(axis for axis in step.tables if axis < Y)[:-2]
    now = replace(step, tables={axis: picks for axis, picks in step.tables.items() if axis not in later})
    work = _one_pass(tables, now, shape, dtype)
    if not later:
        return [work]
    rest = Gather({axis: step.tables[axis] for axis in later}, step.fill)
    return [work, *gather_work(tables, rest, work.shape, dtype)]


def _one_pass(tables: Tables, step: Gather, shape: Shape, dtype: np.dtype) -> KernelWork:
    axes: list[Axis] = []
    stride = 1
    for axis, length in zip(range(-1, -len(shape) - 4, -1), (*reversed(shape), 1, 1, 1), strict=True):
        if axis in step.tables:
            axes.append((tables.store(step.tables[axis].index, np.int32), stride, len(step.tables[axis])))
        elif axis < Y - 1 and not axes[-1][0]:
            axes[-1] = (0, axes[-1][1], axes[-1][2] * length)
        else:
            axes.append((0, stride, length))
        stride *= length
    channels, x, y, *leading = axes
    if step.transpose:
        x, y = y, x
    axes = [channels, x, y, *(axis for axis in leading if axis[0] or axis[2] != 1)]
    picks, strides, lengths = zip(*axes, *[(0, 0, 1)] * (AXES - len(axes)), strict=True)

    row_groups = divide_up(y[2], ROWS)
    items = row_groups * math.prod(lengths[:2] + lengths[3:])
    fill = 0 if step.fill is None else tables.store(np.broadcast_to(step.fill, channels[2]), dtype)
    packed = GATHER.pack(*picks, fill, *strides, *lengths, items, row_groups, len(axes))
    kernel = KernelSetup(KernelName("gather", f"u{8 * dtype.itemsize}"), GATHER)
    return KernelWork(kernel, packed, divide_up(items, THREADS), result_shape(step, shape), dtype)
