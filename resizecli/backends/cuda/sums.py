"""A Sum as passes of axis_sum.cu and plane_sum.cu."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from resizecli.backends.cuda.bundles import bundled
from resizecli.backends.cuda.sources import THREADS, Variant, c_type
from resizecli.backends.cuda.tasks import Task, descriptor_layout, divide_up
from resizecli.backends.plan import CHANNELS, Shape, Sum, Weights, X, Y, identity

FLOAT32, FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)
AXIS_SUM = {FLOAT32: descriptor_layout("4i8 6i4", "4f4"), FLOAT64: descriptor_layout("4i8 6i4", "4f8")}
PLANE_SUM = descriptor_layout("5i8 10u4 3i4", "4f4")
BUNDLE = 4
ALPHA, LINEAR = 1, 2
# Samples read as denormals are 2^149 too small. Y's weights make up most of that, and X's the rest.
DENORMAL_SCALES, DENORMAL_PEAK = (2.0**100, 2.0**49), 2.0**27


class Tiling(NamedTuple):
    """The template arguments of the same name in plane_sum.cu."""

    threads: int
    loads: int
    chunks: int
    lane_bands: int
    thread_bands: int
    columns: int
    resident: int
    run: int

    @property
    def bands(self) -> int:
        return self.lane_bands * self.thread_bands

    @property
    def elements(self) -> int:
        return 32 * self.loads * self.chunks

    @property
    def shared_bytes(self) -> int:
        return 16 * self.bands * (self.elements + (8 // self.lane_bands if self.lane_bands > 1 else 0))

    def __str__(self) -> str:
        return f"Tiling<{', '.join(map(str, self))}>"


TILINGS = {"wide": Tiling(128, 8, 4, 1, 2, 1, 5, 4), "tall": Tiling(128, 8, 2, 4, 1, 2, 5, 4)}


def choose_tiling(x: Weights, channels: int) -> Tiling:
    """Tall tiles spare shared memory's banks, but only narrow windows fit them without much overlap."""
    return TILINGS["tall" if x.stride > 1 and x.taps * channels <= TILINGS["tall"].elements // 6 else "wide"]


@dataclass(frozen=True)
class Pass:
    """What a kernel does besides summing. Only a step's first pass loads light, and only its last one stores."""

    step: Sum
    shape: Shape
    source: np.dtype
    operand: np.dtype | None
    first: bool
    last: bool

    @property
    def real(self) -> np.dtype:
        return FLOAT64 if self.step.precision == "float64" else FLOAT32

    @property
    def target(self) -> np.dtype:
        return self.step.dtype if self.last else self.real

    @property
    def light(self) -> tuple[int, int]:
        light = self.step.light
        if not light:
            return 0, 0
        bits = ALPHA * light.alpha | LINEAR * light.linear
        return bits * (self.first and light.loads), bits * (self.last and light.stores)

    @property
    def levels(self) -> tuple[float, ...]:
        white = self.step.light.white if self.step.light else 1.0
        return white, 1 / white, self.step.bias, self.step.sign

    def __str__(self) -> str:
        operand = c_type(self.operand) if self.last and self.operand is not None else "NoOperand"
        load, store = self.light
        return f"Pass<{c_type(self.source)}, {c_type(self.real)}, {c_type(self.target)}, {operand}, {load}, {store}>"


def sum_tasks(step: Sum, shape: Shape, dtype: np.dtype, operand: np.dtype | None) -> list[Task]:
    passes = ordered_passes(step, shape)
    tasks: list[Task] = []
    while passes:
        task = None
        if [axis for axis, _ in passes[:2]] == [Y, X]:
            task = plane_task(
                Pass(step, shape, dtype, operand, not tasks, len(passes) == 2), passes[0][1], passes[1][1]
            )
        if task:
            passes = passes[2:]
        else:
            task = axis_task(Pass(step, shape, dtype, operand, not tasks, len(passes) == 1), *passes[0])
            passes = passes[1:]
        tasks.append(task)
        shape, dtype = task.shape, task.dtype
    return tasks


def ordered_passes(step: Sum, shape: Shape) -> list[tuple[int, Weights]]:
    """Whatever shrinks most goes first, with Y and X as one. Order affects rounding, so it rests on strides alone."""
    tables = dict(sorted(step.tables.items(), reverse=True))
    groups = [[entry] for entry in tables.items()]
    if X in tables and Y in tables and not tables[Y].stride < 1 < tables[X].stride / 4:
        groups = [[(Y, tables[Y]), (X, tables[X])], *(group for group in groups if group[0][0] not in (X, Y))]
    groups.sort(key=lambda group: -math.prod(table.stride for _, table in group))
    passes = [entry for group in groups for entry in group]
    if not passes:
        return [(X, identity(shape[X]))]
    if step.light and CHANNELS in tables:  # A pass that mixes channels cannot also tell which is alpha.
        return [(X, identity(shape[X])), *passes, (X, identity(len(tables[X]) if X in tables else shape[X]))]
    return passes


def is_sparse(table: Weights) -> bool:
    """Whether windows lie so far apart that a bundle would be mostly padding."""
    return table.stride > 4 * table.taps


def axis_task(kind: Pass, axis: int, table: Weights) -> Task:
    bundles = bundled(table, 1 if is_sparse(table) else BUNDLE, BUNDLE, kind.real)
    before, after = kind.shape[:axis], kind.shape[axis:][1:]
    inner = math.prod(after)
    items = math.prod(before) * bundles.count * inner
    fields = (
        *(bundles.first, bundles.weights, items, inner),
        *(table.source_length, len(table), bundles.count, bundles.size, bundles.span, kind.shape[CHANNELS]),
        *kind.levels,
    )
    variant, shape = Variant("axis_sum", str(kind)), (*before, len(table), *after)
    return Task(variant, AXIS_SUM[kind.real], fields, divide_up(items, THREADS), shape, kind.target)


def plane_task(kind: Pass, y: Weights, x: Weights) -> Task | None:
    """None where the fused kernel's precondition does not hold, or where it would only waste work."""
    *leading, source_height, source_width, channels = kind.shape
    tiling = choose_tiling(x, channels)
    if kind.real != FLOAT32 or is_sparse(y) or is_sparse(x) or max(x.peak, y.peak) >= DENORMAL_PEAK:
        return None
    if max(source_width, len(x)) * channels * BUNDLE * tiling.bands >= 2**31:
        return None
    denormal = kind.source in (np.uint8, np.uint16) and kind.light == (0, 0)
    y_scale, x_scale = DENORMAL_SCALES if denormal else (1.0, 1.0)
    across = bundled(x, tiling.columns, tiling.columns, FLOAT32, x_scale, by_tap=True)
    # A tile starts up to 3 elements early, on a word. `pixel_of` is exact for the items of a tile this size.
    tile_bundles = min(across.per_tile((tiling.elements - 3) // channels), 2**16 // channels)
    if not tile_bundles:
        return None
    down = bundled(y, BUNDLE, BUNDLE, FLOAT32, y_scale)
    tiles_across, tiles_down = divide_up(across.count, tile_bundles), divide_up(down.count, tiling.bands)
    fields = (
        *(down.first, down.weights, across.first, across.weights, math.prod(kind.shape)),
        *(source_height, source_width * channels, len(y), len(x)),
        *(down.count, down.span, across.count, across.span),
        *(channels, divide_up(2**31, channels), tiles_across, tiles_down, tile_bundles),
        *kind.levels,
    )
    return Task(
        Variant("plane_sum", f"{kind}, {tiling}"),
        PLANE_SUM,
        fields,
        math.prod(leading) * tiles_down * tiles_across,
        (*leading, len(y), len(x), channels),
        kind.target,
        tiling.threads,
        tiling.shared_bytes,
    )
