"""A Sum as passes of direct_sum.cu, plane_sum.cu and axis_sum.cu.

The choice between them never changes a result. The exception is direct_sum's fixed point, which is therefore chosen
by taps, strides and types alone: a streamed block has the same ones as the whole picture.
"""

import math
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np

from resizecli.backends.cuda.descriptors import Descriptor, KernelSetup, KernelWork, divide_up
from resizecli.backends.cuda.sources import THREADS, KernelName, c_type
from resizecli.backends.cuda.tables import Tables, bundle_span, bundles_within
from resizecli.backends.formula_weights import FormulaWeights
from resizecli.backends.plan import CHANNELS, Light, Precision, Shape, Sum, Weights, X, Y, identity

UINT8, FLOAT32, FLOAT64 = np.dtype(np.uint8), np.dtype(np.float32), np.dtype(np.float64)
LEVELS = "white per_white bias sign"
AXIS_SUM = {
    real: Descriptor(
        tables="first weights",
        **{real.name: LEVELS},
        int64="items inner",
        int32="source_length length bundles bundle_size span channels",
    )
    for real in (FLOAT32, FLOAT64)
}
PLANE_SUM = Descriptor(
    tables="y_first y_weights x_first x_weights",
    float32=LEVELS,
    int64="source_size",
    int32="source_height source_pitch height width y_bundles y_span x_bundles x_span "
    "channels tiles_across tiles_down tile_bundles",
    uint32="per_channel",
)
DIRECT_SUM = Descriptor(
    tables="y_first y_weights x_first x_weights",
    float32=LEVELS,
    uint32="planes strips source_height source_pitch height width",
)
BUNDLE = 4
DIRECT_ROWS, DIRECT_THREADS = 16, 128
ALPHA, LINEAR, VALID, MISSING = 1, 2, 4, 8
# Samples read as denormals are 2^149 too small. Y's weights make up most of that, and X's the rest.
DENORMAL_SCALES, DENORMAL_PEAK = (2.0**100, 2.0**49), 2.0**27
FIXED_SCALES, FIXED_PEAK = (2.0**13, 2.0**100), 3  # direct_sum.cu makes up the other 2^36.


class Tiling:
    """The template arguments of the same name in plane_sum.cu."""

    def __init__(self, *, chunks: int, lane_bands: int, thread_bands: int, columns: int) -> None:
        self.threads, loads, resident, run = 128, 8, 5, 4
        self.columns, self.bands, self.elements = columns, lane_bands * thread_bands, 32 * loads * chunks
        self.shared_bytes = 16 * self.bands * (self.elements + (8 // lane_bands if lane_bands > 1 else 0))
        self.arguments = self.threads, loads, chunks, lane_bands, thread_bands, columns, resident, run

    def __str__(self) -> str:
        return f"Tiling<{', '.join(map(str, self.arguments))}>"


# Each pair is a tile of 32 KB, and one of 16 KB for cards whose multiprocessors would hold only one or two of those.
WIDE = [Tiling(chunks=chunks, lane_bands=1, thread_bands=2, columns=1) for chunks in (4, 2)]
TALL = [Tiling(chunks=chunks, lane_bands=4, thread_bands=1, columns=2) for chunks in (2, 1)]


def choose_tiling(x: Weights, channels: int, small: bool) -> Tiling:
    """Tall tiles spare shared memory's banks, but only narrow windows fit them without much overlap."""
    window = x.taps * channels
    if x.stride > 1 and window <= TALL[small].elements // 6:
        return TALL[small]
    return WIDE[small and window <= WIDE[small].elements // 3]


class Pass(NamedTuple):
    """What a kernel does besides summing."""

    template: str  # The type of this name in sums.cuh.
    real: np.dtype
    target: np.dtype
    levels: tuple[float, ...]
    as_denormal: bool  # As AS_DENORMAL in sums.cuh.
    is_plain_bytes: bool  # The source is 8-bit, and there is no light and no operand.
    may_be_fixed: bool


@lru_cache(maxsize=256)
def describe_pass(
    source: np.dtype, result: np.dtype, operand: np.dtype | None,
    precision: Precision, light: Light | None, bias: float, sign: int, first: bool, last: bool,
    nodata: tuple[int, float] | None = None,
) -> Pass:  # fmt: skip
    """Only a step's first pass loads light, and only its last one stores. `nodata` is a LOAD, and its value."""
    real = FLOAT64 if precision == "float64" else FLOAT32
    target, operand = (np.dtype(result), operand) if last else (real, None)
    light = light or Light(1.0)
    bits = ALPHA * light.alpha | LINEAR * light.linear
    load, store = bits * (first and light.loads), bits * (last and light.stores)
    levels = light.white, 1 / light.white, bias, sign
    if nodata:
        load, levels = nodata[0], (nodata[1], *levels[1:])
    types = [*map(c_type, (source, real, target)), "NoOperand" if operand is None else c_type(operand)]
    as_denormal = source in (np.uint8, np.uint16) and not load and not store
    is_plain_bytes = as_denormal and source == UINT8 and operand is None
    template = f"Pass<{', '.join(types)}, {load}, {store}>"
    return Pass(template, real, target, levels, as_denormal, is_plain_bytes, precision == "fixed" and target == UINT8)


def sum_work(tables: Tables, step: Sum, shape: Shape, dtype: np.dtype, operand: np.dtype | None) -> list[KernelWork]:
    """With no-data, the result is still to be renormalised. A new first axis holds the sums and the missing weights."""
    passes = ordered_passes(step, shape)
    done: list[KernelWork] = []

    def next_pass(nodata: tuple[int, float] | None = None) -> tuple[KernelWork, int]:
        """The work, and how many axes it sums."""
        options = dtype, step.dtype, operand, step.precision, step.light, step.bias, step.sign, not done
        if len(passes) > 1 and passes[0][0] == Y and passes[1][0] == X:
            kind = describe_pass(*options, len(passes) == 2 and not step.nodata, nodata)
            y, x = passes[0][1], passes[1][1]
            fuses = kind.real is FLOAT32 and peaks_below(DENORMAL_PEAK, y, x)
            if fuses and (work := direct_work(tables, kind, shape, y, x) or plane_work(tables, kind, shape, y, x)):
                return work, 2
        kind = describe_pass(*options, len(passes) == 1 and not step.nodata, nodata)
        return axis_work(tables, kind, shape, *passes[0]), 1

    while passes:
        if step.nodata and not done:
            work, count = next_pass((VALID, step.nodata[0]))
            work = work._replace(shape=(2, *work.shape), second=next_pass((MISSING, step.nodata[0]))[0])
        else:
            work, count = next_pass()
        done.append(work)
        passes, shape, dtype = passes[count:], work.shape, work.dtype
    return done


def ordered_passes(step: Sum, shape: Shape) -> list[tuple[int, Weights]]:
    """Whatever shrinks most goes first, with Y and X as one. Order affects rounding, so it rests on strides alone."""
    tables, groups = step.tables, []
    if X in tables and Y in tables and not tables[Y].stride < 1 < tables[X].stride / 4:
        groups.append([(Y, tables[Y]), (X, tables[X])])
        if len(tables) == 2:
            return groups[0]
    groups += [[(axis, tables[axis])] for axis in sorted(tables, reverse=True) if not groups or axis not in (X, Y)]
    groups.sort(key=lambda group: -math.prod(table.stride for _, table in group))
    passes = [entry for group in groups for entry in group]
    if not passes:
        return [(X, identity(shape[X]))]
    if step.light and CHANNELS in tables:  # A pass that mixes channels cannot also tell which is alpha.
        return [(X, identity(shape[X])), *passes, (X, identity(len(tables[X]) if X in tables else shape[X]))]
    return passes


def peaks_below(limit: float, y: Weights, x: Weights) -> bool:
    """A filter's peak is below 3 even for the sharpest cubic, and asking for it would work the weights out here."""
    return (isinstance(y, FormulaWeights) or y.peak < limit) and (isinstance(x, FormulaWeights) or x.peak < limit)


def is_sparse(table: Weights) -> bool:
    """Whether windows lie so far apart that a bundle would be mostly padding."""
    return table.stride > 4 * table.taps


def axis_work(tables: Tables, kind: Pass, shape: Shape, axis: int, table: Weights) -> KernelWork:
    size, length = 1 if is_sparse(table) else BUNDLE, table.outputs
    span, bundles = bundle_span(table, size), divide_up(length, size)
    before, after = shape[:axis], shape[axis:][1:]
    inner, descriptor = math.prod(after), AXIS_SUM[kind.real]
    items = math.prod(before) * bundles * inner
    packed = descriptor.pack(
        *tables.bundle(table, size, BUNDLE, span, kind.real), *kind.levels,
        items, inner, table.source_length, length, bundles, size, span, shape[CHANNELS],
    )  # fmt: skip
    kernel = KernelSetup(KernelName("axis_sum", kind.template), descriptor)
    return KernelWork(kernel, packed, divide_up(items, THREADS), (*before, length, *after), kind.target)


def direct_work(tables: Tables, kind: Pass, shape: Shape, y: Weights, x: Weights) -> KernelWork | None:
    """None for other pixels and longer windows, and where windows overlap enough for plane_sum to gain."""
    taps = 2 if y.taps <= 2 and x.taps <= 2 else 4
    if y.taps > 4 or x.taps > 4 or not kind.is_plain_bytes:
        return None
    *leading, source_height, source_width, channels = shape
    height, width, source_pitch = y.outputs, x.outputs, source_width * channels
    planes, strips = math.prod(leading), divide_up(height, DIRECT_ROWS)
    items = planes * strips * width
    if y.stride * x.stride * min(channels, 3) < 3 * (taps - 1):  # From the two kernels' instruction counts.
        return None
    if channels > 4 or max(source_pitch, width * channels, items) >= 2**31:
        return None
    is_fixed = taps == 4 and kind.may_be_fixed and peaks_below(FIXED_PEAK, y, x)
    y_scale, x_scale = FIXED_SCALES if is_fixed else DENORMAL_SCALES
    packed = DIRECT_SUM.pack(
        *tables.bundle(y, 1, 1, taps, FLOAT32, y_scale), *tables.bundle(x, 1, 1, taps, FLOAT32, x_scale),
        *kind.levels, planes, strips, source_height, source_pitch, height, width,
    )  # fmt: skip
    kernel, blocks = _direct_kernel(kind.target, channels, taps, is_fixed), divide_up(items, DIRECT_THREADS)
    return KernelWork(kernel, packed, blocks, (*leading, height, width, channels), kind.target)


def plane_work(tables: Tables, kind: Pass, shape: Shape, y: Weights, x: Weights) -> KernelWork | None:
    """None where the kernel's precondition does not hold, or where it would only waste work."""
    *leading, source_height, source_width, channels = shape
    height, width = y.outputs, x.outputs
    tiling = choose_tiling(x, channels, tables.gpu.has_little_shared_memory)
    columns = tiling.columns
    if is_sparse(y) or is_sparse(x) or (source_width + width) * channels * BUNDLE * tiling.bands >= 2**31:
        return None
    y_bundles, y_span = divide_up(height, BUNDLE), bundle_span(y, BUNDLE)
    x_bundles, x_span = divide_up(width, columns), bundle_span(x, columns)
    # A tile starts up to 3 elements early, on a word. `pixel_of` is exact for up to 2^16 elements.
    most = min(bundles_within(x, columns, x_span, (tiling.elements - 3) // channels), 2**16 // channels)
    if not most:
        return None
    tiles_across, tiles_down = divide_up(x_bundles, most), divide_up(y_bundles, tiling.bands)
    tile_bundles, planes = divide_up(x_bundles, tiles_across), math.prod(leading)
    y_scale, x_scale = DENORMAL_SCALES if kind.as_denormal else (1.0, 1.0)
    packed = PLANE_SUM.pack(
        *tables.bundle(y, BUNDLE, BUNDLE, y_span, FLOAT32, y_scale),
        *tables.bundle(x, columns, columns, x_span, FLOAT32, x_scale, by_tap=True),
        *kind.levels, math.prod(shape),
        source_height, source_width * channels, height, width, y_bundles, y_span, x_bundles, x_span,
        channels, tiles_across, tiles_down, tile_bundles, divide_up(2**31, channels),
    )  # fmt: skip
    kernel, blocks = _plane_kernel(kind.template, tiling), planes * tiles_down * tiles_across
    return KernelWork(kernel, packed, blocks, (*leading, height, width, channels), kind.target)


@cache
def _direct_kernel(target: np.dtype, channels: int, taps: int, is_fixed: bool) -> KernelSetup:
    name = KernelName("direct_sum", f"{c_type(target)}, {channels}, {taps}, {is_fixed:d}")
    return KernelSetup(name, DIRECT_SUM, DIRECT_THREADS)


@cache
def _plane_kernel(kind: str, tiling: Tiling) -> KernelSetup:
    return KernelSetup(KernelName("plane_sum", f"{kind}, {tiling}"), PLANE_SUM, tiling.threads, tiling.shared_bytes)
