"""Resizing or cropping one array, as a routine."""

from resizecli.backends.base import Array
from resizecli.ops.layout import Layout
from resizecli.ops.resize import planner
from resizecli.ops.resize.requests import Crop, Request
from resizecli.ops.routine import Call, Extrema, Routine


def resize(request: Request, layout: Layout, array: Array, reduction: int = 1) -> Routine[Array]:
    """`array` is what `layout` describes, decoded at that reduction. The result is as `planner.outline` promises."""
    extrema = None
    if planner.outline(request, layout).needs_extrema:
        scaling = request.resize if isinstance(request, Crop) else request
        extrema = yield Extrema(array, skip_alpha=bool(layout.alpha and scaling and scaling.range))
    return (yield Call(planner.plan(request, layout, reduction, extrema), array))


def keeps_every_pixel(request: Request, layout: Layout) -> bool:
    """Whether the result is the picture as displayed, untouched."""
    if layout.transposed:
        *leading, height, width, channels = layout.shape
        layout = layout._replace(shape=(*leading, width, height, channels))
    upright = layout._replace(orientation=1)
    outline = planner.outline(request, upright)
    return outline.shape == upright.shape and not outline.needs_extrema and not planner.plan(request, upright)
