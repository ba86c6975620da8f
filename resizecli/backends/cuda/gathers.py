"""A Gather as passes of gather.cu."""

import math
from dataclasses import replace

import numpy as np

from resizecli.backends.cuda.sources import THREADS, Variant
from resizecli.backends.cuda.tasks import Table, Task, descriptor_layout, divide_up
from resizecli.backends.plan import Gather, Picks, Shape, Y, result_shape

ROWS, LEADING_AXES = 16, 5
GATHER = descriptor_layout("28i8")

Axis = tuple[Table | int, int, int]  # Picks or 0, stride in the source, length in the result.


def gather_tasks(step: Gather, shape: Shape, dtype: np.dtype) -> list[Task]:
    # Leading axes with no table merge, so a pass can always follow two that have one.
    later = sorted(axis for axis in step.tables if axis < Y)[:-2]
    now = replace(step, tables={axis: picks for axis, picks in step.tables.items() if axis not in later})
    task = gather_task(now, shape, dtype)
    if not later:
        return [task]
    return [task, *gather_tasks(Gather({axis: step.tables[axis] for axis in later}, step.fill), task.shape, dtype)]


def picks_table(picks: Picks) -> Table:
    if "cuda" not in picks.derived:
        picks.derived["cuda"] = Table(np.ascontiguousarray(picks.index, np.int32))
    return picks.derived["cuda"]


def gather_task(step: Gather, shape: Shape, dtype: np.dtype) -> Task:
    axes: list[Axis] = []
    stride = 1
    for axis, length in zip(range(-1, -len(shape) - 4, -1), (*reversed(shape), 1, 1, 1), strict=True):
        if axis in step.tables:
            axes.append((picks_table(step.tables[axis]), stride, len(step.tables[axis])))
        elif axis < Y - 1 and not axes[-1][0]:
            axes[-1] = (0, axes[-1][1], axes[-1][2] * length)
        else:
            axes.append((0, stride, length))
        stride *= length
    channels, x, y, *leading = axes
    if step.transpose:
        x, y = y, x
    leading = [axis for axis in leading if axis[0] or axis[2] != 1]

    row_groups = divide_up(y[2], ROWS)
    items = row_groups * math.prod(axis[2] for axis in (channels, x, *leading))
    fill = 0 if step.fill is None else Table(np.ascontiguousarray(np.broadcast_to(step.fill, channels[2]), dtype))
    unused = [(0, 0, 1)] * (LEADING_AXES - len(leading))
    fields = (*(n for axis in (channels, x, y, *leading, *unused) for n in axis), fill, items, row_groups, len(leading))
    variant = Variant("gather", f"u{8 * dtype.itemsize}")
    return Task(variant, GATHER, fields, divide_up(items, THREADS), result_shape(step, shape), dtype)
