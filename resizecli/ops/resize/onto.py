"""Another grid, as seen from the source's: which axes match, and the steps that sample it at an angle."""

import math
from collections.abc import Sequence

import numpy as np

from resizecli.backends.formula_weights import FormulaWeights
from resizecli.backends.plan import POSITION_BITS, Light, NoData, Plan, Sum, Warp, Weights, X, Y
from resizecli.errors import RequestError
from resizecli.filters.curves import CURVES, NUMBERS, Formula
from resizecli.image.grid import closest_axes
from resizecli.ops.channels import summing_type
from resizecli.ops.layout import Layout
from resizecli.ops.resize.geometry import displayed_lengths
from resizecli.ops.resize.requests import Onto, Resize
from resizecli.sampling.windows import Method

TAPS = {"nearest": 1, "linear": 2, "cubic": 4}
# Files round their directions. Axes count as parallel if no sample would move further than this, in source samples.
_MOST_DRIFT = 0.005
_LEAST_SHRINK = 1.01  # Less would not repay a pass.
_FARTHEST = 2**30  # In source samples. Positions must fit 64 bits.


def align(source: np.ndarray, target: np.ndarray, lengths: Sequence[int]) -> tuple[tuple[int, ...], Onto]:
    """The source's axis that lies nearest to each of the target's, and the target once they are in that order.

    The affines are 4 x 4, and x first. With two lengths, the grids are planes and z is ignored.
    """
    matrix, rank = np.linalg.solve(source, target)[:3], len(lengths)
    if rank == 2:
        matrix[2], matrix[:2, 2] = (0, 0, 1, 0), 0
    sizes = np.linalg.norm(source[:3, :3], axis=0)
    order = closest_axes((matrix[:, :3] * sizes[:, None] / np.linalg.norm(target[:3, :3], axis=0)).T)
    matrix, lengths = matrix[list(order)], (*lengths, 1)[:3]
    if not (abs(matrix) @ [*lengths, 1] < _FARTHEST).all():
        raise RequestError(f"the reference reaches over {_FARTHEST:,} voxels away", "check the units of both grids")
    drift = abs(matrix[:, :3] * (1 - np.eye(3))) @ (np.array(lengths) - 1)
    oblique = bool(drift.max() > _MOST_DRIFT or not matrix.diagonal().all())
    return order, Onto(tuple(lengths[:rank]), tuple(map(tuple, matrix.tolist())), oblique)


def steps(
    resize: Resize,
    layout: Layout,
    methods: Sequence[Method],
    dtype: np.dtype,
    fill: np.ndarray,
    nodata: NoData | None,
    white: float,
) -> Plan:
    """From an array of this layout to a result of this type, in which opaque alpha is `white`."""
    onto, premultiplies = resize.onto, layout.alpha and resize.premultiply is not False
    assert onto
    taps = (*(TAPS[method.filter] for method in methods), 1)[:3]
    lengths, matrix = [*displayed_lengths(layout), 1][:3], np.array(onto.matrix)
    tables: dict[int, Weights] = {}
    working = summing_type(layout.dtype, dtype)
    precision = "float64" if working == np.float64 else "float32"
    for i, (axis, method) in enumerate(zip((X, Y, layout.depth_axis or 0), methods, strict=False)):
        footprint = onto.footprint(i)
        if method.antialias and taps[i] > 1 and footprint > _LEAST_SHRINK and lengths[i] > 1:
            tables[axis] = table = _smoothing(lengths[i], footprint, method, precision == "float64")
            share, lengths[i] = len(table) / lengths[i], len(table)
            matrix[i] *= share
            matrix[i, 3] += (share - 1) / 2
    rows = tuple(map(tuple, np.rint(matrix * 2**POSITION_BITS).astype(np.int64).tolist()))
    warp = Warp(
        rows, (*lengths,), (*onto.lengths, 1)[:3], layout.depth_axis, taps, dtype, (*fill.tolist(),),
        precision, methods[0].cubic_a, nodata,  # type: ignore[arg-type]
    )  # fmt: skip
    if premultiplies and not nodata and max(taps) > 1:
        light, premultiplied = Light(white, alpha=True), (*(fill[:-1] * (fill[-1] / white)).tolist(), float(fill[-1]))
        return (
            Sum(tables, working, warp.precision, light=light._replace(stores=False)),
            warp._replace(dtype=working, fill=premultiplied),
            Sum({}, dtype, warp.precision, light=light._replace(loads=False)),
        )
    if not tables:
        return (warp,)
    smooth = Sum(tables, working, warp.precision, nodata=nodata and (nodata[0], math.nan))
    return smooth, warp._replace(nodata=nodata and (math.nan, nodata[1]))


def _smoothing(length: int, footprint: float, method: Method, is_double: bool) -> Weights:
    """Widen the filter to an output's footprint. About two samples are kept for each, for the Warp to read."""
    outputs = max(1, round(length / max(1, footprint // 2)))
    step, radius = length / outputs, CURVES[method.filter].radius
    # Linear interpolation between the kept samples blurs too, so the filter is narrowed by as much.
    stretch = math.sqrt(max(footprint**2 - step**2, 0) + 1) if method.filter == "linear" else footprint
    stretch = min(stretch, length)
    formula = Formula(NUMBERS[method.filter], 0, 0, length, step, (step - 1) / 2, radius, stretch, method.cubic_a, 0.0)
    return FormulaWeights(formula, length, outputs, min(math.ceil(2 * radius * stretch), length), is_double)
