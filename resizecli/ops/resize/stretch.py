"""The commonest request, a picture or a region stretched to an exact size, planned in a few microseconds.

A data loader asks for a new size with every picture, and `planner` would then take longer than the kernels. So the
planner is asked once, about a small picture, and only the tables are made again for each size.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from resizecli.backends.plan import CHANNELS, Plan, Shape, Sum, Weights
from resizecli.ops.layout import Layout
from resizecli.ops.resize import planner
from resizecli.ops.resize.geometry import tidy
from resizecli.ops.resize.parsing import MAX_LENGTH
from resizecli.ops.resize.requests import Resize, Size
from resizecli.sampling.axis import MOST_FLOAT32_TAPS, formula_weights, has_formula
from resizecli.sampling.coordinates import Span
from resizecli.sampling.windows import Method

Edges = tuple[tuple[float, ...], tuple[float, ...]]  # A region's lo and hi, x first.

# The options whose effect does not depend on the sizes.
_ALLOWED = ("filter", "cubic_a", "antialias", "coords", "premultiply", "linear_light", "dtype")


class Stretch(NamedTuple):
    example: Sum
    method: Method

    def plan(self, shape: Shape, lengths: Sequence[int], edges: Edges | None) -> Plan | None:
        """`lengths` are x first. None leaves the request to the planner, which also words any error."""
        example, method = self
        if edges and method.coords != "half-pixel":
            return None
        tables: dict[int, Weights] = {}
        for i, axis in enumerate(example.tables):
            length, outputs = shape[axis], lengths[i]
            lo, hi = 0.0, float(length)
            if edges:
                lo, hi = edges[0][i], edges[1][i]
                if not 0 <= lo < hi - 1 < hi <= length:
                    return None
                lo, hi = tidy(lo), tidy(hi)
            if hi - lo == outputs or outputs > MAX_LENGTH:
                return None
            table = tables[axis] = formula_weights(Span(length, outputs, lo, hi), method, range(outputs))
            if table.taps > MOST_FLOAT32_TAPS:
                return None
        return (Sum(tables, example.dtype, example.precision, example.bias, example.light, 0, example.nodata),)


def stretch_for(options: Resize, layout: Layout) -> Stretch | None:
    """For arrays like this one in all but their lengths; None if the options ask for more than a stretch."""
    if options != Resize(fit="fill", **{name: getattr(options, name) for name in _ALLOWED}) or "," in str(
        options.filter
    ):
        return None
    rank = len(layout.shape) - 1
    request, small = (
        replace(options, size=Size((2,) * rank)),
        layout._replace(shape=(*[3] * rank, layout.shape[CHANNELS])),
    )
    method = planner.methods(request, small)[0]
    if not has_formula(method) or planner.outline(request, small).needs_extrema:
        return None
    first, *others = planner.plan(request, small)
    return Stretch(first, method) if isinstance(first, Sum) and not others else None
