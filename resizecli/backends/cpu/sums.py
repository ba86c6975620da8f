"""A weighted sum becomes passes of the kernels, over pieces small enough to share out and to stay in cache."""

import functools
import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from resizecli.backends.cpu import launch, pointwise, target, threads
from resizecli.backends.cpu.specs import SAMPLE_BITS, Load, Pass, Store
from resizecli.backends.plan import CHANNELS, Convert, Light, Sum, Weights, X, Y, identity, result_shape

MOST_FIXED_TAPS = 64  # Each adds a rounding error; many more, and a flat picture would not stay flat.
PIECE_BYTES = 1 << 20  # Of sums held between passes.


class Recipe(NamedTuple):
    passes: tuple[Pass, ...]
    # What the kernels read and write, when NumPy has to convert before or after them.
    before: str | None
    after: str | None
    missing: "Recipe | None" = None  # Sums the weights of samples that hold no data. Its result is this one's operand.


class FirstPass(NamedTuple):
    """How a sum begins, for a caller that does that pass itself and must get the same result."""

    axis: int
    dtype: np.dtype  # Of its totals.
    light: Light | None
    rest: Sum  # From those totals to the result.

    def load(self, samples: np.ndarray) -> np.ndarray:
        """The values that the pass adds up."""
        if not self.light:
            return samples
        linear = self.light.linear
        values = pointwise.to_linear(samples, self.light, self.dtype.name) if linear else samples.astype(self.dtype)
        if self.light.alpha:
            values[..., :-1] *= values[..., -1:]
        return values


def sums_floats(step: Sum, source: np.dtype) -> bool:
    """Whether it has a `first_pass`. Integers are summed only where windows are short."""
    return not step.sign and _work(step, source, None).startswith("float")


def first_pass(step: Sum, source: np.dtype) -> FirstPass:
    work, light = _work(step, source, None), step.light
    axes = _order(step.tables)[0]
    axis = X if len(axes) == 2 and launch.is_horizontal_first(step.tables[Y], step.tables[X]) else axes[0]
    others = {other: table for other, table in step.tables.items() if other != axis}
    loaded = light and light._replace(loads=False, white=light.white if light.linear else 1)
    rest = replace(step, tables=others, precision="float64" if work == "float64" else "float32", light=loaded)
    return FirstPass(axis, np.dtype(work), light if light and light.loads else None, rest)


def weighted_sum(step: Sum, array: np.ndarray, operand: np.ndarray | None, cores: int) -> np.ndarray:
    channels = array.shape[CHANNELS]
    if step.light and step.light.alpha and channels not in (2, 4):
        return _channel_by_channel(step, array, cores)
    if step.nodata and step.dtype == np.float16:  # Not every processor's kernels can store it.
        wide = replace(step, dtype=np.dtype(np.float32), nodata=(step.nodata[0], math.nan))
        narrowing = Convert(step.dtype, nodata=(math.nan, step.nodata[1]))
        return pointwise.convert(narrowing, weighted_sum(wide, array, None, cores))
    if not step.tables:
        step = replace(step, tables={X: identity(array.shape[X])})
    assert all(array.shape[axis] == table.source_length for axis, table in step.tables.items()), "kernels trust tables"
    out = np.empty(result_shape(step, array.shape), step.dtype)
    assert operand is None or operand.shape == out.shape
    if not out.size:
        return out

    groups = _order(step.tables)
    recipe = _recipe(
        array.dtype, step.dtype, None if operand is None else operand.dtype, _work(step, array.dtype, operand),
        len(groups), len(step.tables), channels, step.light, step.bias, step.sign,
    )  # fmt: skip
    if step.nodata:
        recipe = _skipping(recipe, *map(repr, step.nodata))
    cores = threads.worth(cores, array.nbytes + out.nbytes)
    count = cores
    if len(groups) > 1 or recipe.before or recipe.after or recipe.missing:
        count = max(cores, 4 * max(array.size, out.size) // PIECE_BYTES)
    if count == 1:
        _apply(step, recipe, groups, step.tables, array, out, operand)
        return out

    # Whole planes, or bands of one, along the outermost axis that has a table: either way, a piece is contiguous.
    axis = min(*step.tables, Y) if array.ndim > 2 else min(step.tables)
    planes = math.prod(array.shape[:axis])
    sources, results = array.reshape(planes, *array.shape[axis:]), out.reshape(planes, *out.shape[axis:])
    operands = None if operand is None else operand.reshape(results.shape)
    table = step.tables.get(axis)
    bands = threads.spans(out.shape[axis], min(-(-count // planes), _most_bands(table, axis, groups, recipe)))

    def apply(piece: tuple[slice, slice]) -> None:
        rows, tables = piece[1], step.tables
        if table is not None and len(bands) > 1:
            rows, part = _window(table, piece[1])
            tables = {**tables, axis: part}
        source = sources[piece[0], rows if len(bands) > 1 else slice(None)]
        _apply(step, recipe, groups, tables, source, results[piece], None if operands is None else operands[piece])

    plane_spans = threads.spans(planes, planes if len(bands) > 1 else count)
    threads.each(apply, [(some, band) for some in plane_spans for band in bands], cores)
    return out


def _most_bands(table: Weights | None, axis: int, groups: list[tuple[int, ...]], recipe: Recipe) -> int:
    """How many bands the axis may be cut into. Earlier passes are repeated where bands overlap, so bands are thick."""
    if table is None:
        return 1 << 30
    if axis != Y and groups[0] == (axis,) and not recipe.before:
        return -(-len(table) // 2)
    return len(table) // max(32 * (axis == Y), math.ceil(4 * table.taps / max(table.stride, 1e-3)))


def _window(table: Weights, outputs: slice) -> tuple[slice, Weights]:
    key = ("cpu band", outputs.start, outputs.stop)
    if key not in table.derived:
        table.derived[key] = table.window(outputs)
    return table.derived[key]


def _apply(
    step: Sum, recipe: Recipe, groups: list[tuple[int, ...]], tables: dict[int, Weights],
    array: np.ndarray, out: np.ndarray, operand: np.ndarray | None,
) -> None:  # fmt: skip
    linear = step.light if step.light and step.light.linear else None
    if recipe.before:
        work = recipe.before
        array = pointwise.to_linear(array, linear, work) if linear and linear.loads else array.astype(work)
    if recipe.missing:
        operand = np.empty(out.shape, recipe.passes[-1].work)
        _apply(step, recipe.missing, groups, tables, array, operand, None)
    if operand is not None and recipe.passes[-1].store:
        operand = operand.astype(recipe.passes[-1].store.operand, copy=False)
    for axes, variant in zip(groups, recipe.passes, strict=True):
        if axes is groups[-1] and not recipe.after:
            result = out
        else:
            shape = [len(tables[axis]) if axis in axes else array.shape[axis] for axis in range(-array.ndim, 0)]
            result = np.empty(shape, variant.work)
        if len(axes) == 2:
            launch.both_axes(variant, tables[Y], tables[X], array, result, operand)
        else:
            launch.one_axis(variant, axes[0], tables[axes[0]], array, result, operand)
        array = result
    if recipe.after:
        pointwise.store(pointwise.from_linear(array, linear) if linear else array, out, step.bias)


def _order(tables: dict[int, Weights]) -> list[tuple[int, ...]]:
    """The axes of each pass: whatever shrinks, then the picture's two, then whatever grows."""
    plane = tuple(axis for axis in (Y, X) if axis in tables)
    if len(plane) == len(tables):
        return [plane]
    others = sorted(tables.keys() - {Y, X})
    early, late = ([(axis,) for axis in others if (tables[axis].stride >= 1) == shrinks] for shrinks in (True, False))
    return [*early, plane, *late] if plane else [*early, *late]


def _work(step: Sum, source: np.dtype, operand: np.ndarray | None) -> str:
    tables = step.tables.values()
    is_fixed = step.precision == "fixed" and (step.sign or source == step.dtype == np.uint8)
    if (is_fixed or source == np.uint8) and not step.light and not step.nodata and step.tables.keys() <= {Y, X}:
        if is_fixed:
            if all(table.taps <= MOST_FIXED_TAPS and table.peak < 2 for table in tables):
                return "fixed"
        elif (
            step.dtype in (np.uint8, np.int16)
            and (operand is None or operand.dtype in (np.uint8, np.int16))
            and all(map(_in_sixteenths, tables))
        ):
            return "sixteenths"
    if step.precision == "float64" or (step.dtype.kind != "f" and step.dtype.itemsize >= 4):
        return "float64"
    return "float32"


def _in_sixteenths(table: Weights) -> bool:
    if "cpu sixteenths" not in table.derived:
        counts = table.weights * 16
        table.derived["cpu sixteenths"] = (
            table.taps <= 16 and bool((counts == np.rint(np.abs(counts))).all()) and counts.sum(1).max() <= 16
        )
    return table.derived["cpu sixteenths"]


@functools.lru_cache(256)
def _recipe(
    source: np.dtype, result: np.dtype, operand: np.dtype | None, work: str,
    passes: int, axes: int, channels: int, light: Light | None, bias: float, sign: int,
) -> Recipe:  # fmt: skip
    def needs_numpy(dtype: np.dtype | None) -> bool:
        return dtype == np.float16 and (work != "float32" or not target.current().converts_float16)

    linear = bool(light and light.linear)
    before, after = (work if linear or needs_numpy(dtype) else None for dtype in (source, result))
    load, store = Load(before or source.name), Store(after or result.name)
    if store.dtype.startswith(("int", "uint")):
        store = store._replace(
            bias=bias, fraction_bits={"fixed": SAMPLE_BITS - axes, "sixteenths": 4 * axes}.get(work, 0)
        )
    white = 1.0 if not light or linear or (light.loads and light.stores) else float(light.white)  # It cancels out.
    if light and light.alpha and light.loads:
        load = load._replace(alpha_channels=channels, white=white)
    if light and light.alpha and light.stores:
        faintest = float(np.finfo(result).smallest_normal) if result.kind == "f" else 1 - bias
        store = store._replace(alpha_channels=channels, white=white, faintest=max(faintest, 1e-30))
    if operand is not None:
        store = store._replace(sign=sign, operand=work if needs_numpy(operand) else operand.name)
    loads, stores = [load] + [Load(work)] * (passes - 1), [Store(work)] * (passes - 1) + [store]
    variants = (Pass(work, *ends, skips_zeros=source.kind == "f") for ends in zip(loads, stores, strict=True))
    return Recipe(tuple(variants), before, after)


@functools.lru_cache(64)
def _skipping(recipe: Recipe, source: str, result: str) -> Recipe:
    """With a no-data value the same passes run twice: for the missing weight and for the values."""
    values, missing = list(recipe.passes), [each._replace(skips_zeros=False) for each in recipe.passes]
    work, load, store = values[0].work, values[0].load, values[-1].store
    assert load and store
    values[0] = values[0]._replace(load=load._replace(nodata=source))
    values[-1] = values[-1]._replace(store=store._replace(nodata=result, operand=work))
    missing[0] = missing[0]._replace(load=load._replace(nodata=source, marks_missing=True))
    missing[-1] = missing[-1]._replace(store=Store(work))
    return Recipe(tuple(values), recipe.before, None, Recipe(tuple(missing), None, None))


def _channel_by_channel(step: Sum, array: np.ndarray, cores: int) -> np.ndarray:
    """The kernels premultiply pixels of two or four samples, so other counts pair each colour with alpha."""
    colours = range(array.shape[CHANNELS] - 1)
    if not colours:
        return weighted_sum(replace(step, light=None), array, None, cores)
    pairs = [weighted_sum(step, array.take([colour, -1], CHANNELS), None, cores) for colour in colours]
    return np.concatenate([pair[..., :1] for pair in pairs] + [pairs[0][..., 1:]], CHANNELS)
