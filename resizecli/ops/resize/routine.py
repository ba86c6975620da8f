"""Resizing or cropping one array, as a routine.

Further operations are the request's `stages`. Each is a module of `ops`, which is imported only when it is used:

- one that chooses has `choose(scene, array, *values)`, a routine that looks at the source and returns a new Scene;
- any other has `finish(layout, array, *values)`, a routine that returns new pixels for the result, before padding.

`normalize` is the exception. It takes the request apart, and its step follows all the rest.
"""

from importlib import import_module
from types import ModuleType
from typing import NamedTuple

from resizecli.backends.base import Array
from resizecli.backends.plan import CHANNELS, Gather, Plan, Shape, result_shape
from resizecli.errors import RequestError
from resizecli.ops.layout import Layout, Outline
from resizecli.ops.resize import placement, planner
from resizecli.ops.resize.requests import Request, Stage, scaling_of
from resizecli.ops.resize.values import source_nodata
from resizecli.ops.routine import Call, Extrema, Routine


class Scene(NamedTuple):
    """The part of a source that is to be resized, and how. Until a stage chooses otherwise, it is the whole source."""

    request: Request
    layout: Layout  # Of that part.
    cut: Plan = ()  # Takes that part from the source.
    origin: tuple[int, int] = (0, 0)  # Where its first displayed pixel lies in the source, x first.


def outline(scene: Scene) -> Outline:
    """The result of `render`, with its scale and offset from the whole source."""
    request, layout, _, origin = scene
    if (scaling := scaling_of(request)).stages and scaling.normalizes:
        plain, normalization = _module(scaling.stages[-1]).split(request, layout)
        found = outline(scene._replace(request=plain))
        normalization.maps(found.shape[CHANNELS], _has_alpha(found.shape, layout))  # It checks the channels.
        return found._replace(dtype=normalization.dtype)
    found = planner.outline(request, layout)
    if scene.cut:
        x, y = (found.offset[i] - origin[i] * found.scale[i] for i in (0, 1))
        found = found._replace(offset=(x, y, *found.offset[2:]))
    for stage in scaling.stages:
        if stage.chooses:  # It must see the same pixels, whatever sizes are asked for.
            found = found._replace(max_reduction=1)
        elif layout.labels or layout.nodata is not None or scaling.labels:
            held = "labels" if layout.nodata is None else "a no-data value"
            raise RequestError(f"--{stage.name} would change {held}", hint=f"leave out --{stage.name}")
    return found


def resize(request: Request, layout: Layout, array: Array, reduction: int = 1) -> Routine[Array]:
    """`array` is what `layout` describes, decoded at that reduction."""
    scene = yield from choose(Scene(request, layout), array)
    return (yield from render(scene, array, reduction))


def choose(scene: Scene, array: Array) -> Routine[Scene]:
    """Run the stages that come before the resize."""
    for stage in scaling_of(scene.request).stages:
        if stage.chooses:
            scene = yield from _module(stage).choose(scene, array, *stage.values)
    return scene


def render(scene: Scene, array: Array, reduction: int = 1) -> Routine[Array]:
    """Resize, run the stages that come after, and pad."""
    request, layout, cut, _ = scene
    scaling, promised, extrema = scaling_of(request), outline(scene), None
    if scaling.stages and scaling.normalizes:
        plain, normalization = _module(scaling.stages[-1]).split(request, layout)
        array = yield from render(scene._replace(request=plain), array, reduction)
        return (yield normalization.step(array, _has_alpha(promised.shape, layout)))
    if promised.needs_extrema:
        if cut:
            array, cut = (yield Call(cut, array)), ()
        extrema = yield Extrema(array, bool(layout.alpha and (scaling.range or scaling.clip)), source_nodata(layout))
    plan = planner.plan(request, layout, reduction, extrema)
    if not scaling.stages or all(stage.chooses for stage in scaling.stages):
        return (yield Call(cut + plan, array))

    plan, padding = _split_padding(plan)
    *frames, height, width, channels = layout.shape
    shape = (*frames, -(-height // reduction), -(-width // reduction), channels)
    for step in plan:
        shape = result_shape(step, shape)
    array = yield Call(cut + plan, array, kept=bool(plan))
    for stage in scaling.stages:
        if not stage.chooses:
            result = Layout(shape, promised.dtype, layout.depth_axis, _has_alpha(shape, layout))
            array = yield from _module(stage).finish(result, array, *stage.values)
    return (yield Call(padding, array)) if padding else array


def keeps_every_pixel(scene: Scene) -> bool:
    """Whether `render` gives the source as displayed, untouched."""
    request, layout, cut, _ = scene
    if cut or not all(stage.chooses for stage in scaling_of(request).stages):
        return False
    if layout.transposed:
        *leading, height, width, channels = layout.shape
        layout = layout._replace(shape=(*leading, width, height, channels))
    upright = layout._replace(orientation=1)
    promised = planner.outline(request, upright)
    return promised.shape == upright.shape and not promised.needs_extrema and not planner.plan(request, upright)


def _has_alpha(shape: Shape, source: Layout) -> bool:
    """Of a result of this shape. A fill may have added it."""
    return shape[CHANNELS] % 2 == 0 if shape[CHANNELS] > source.shape[CHANNELS] else source.alpha


def _module(stage: Stage) -> ModuleType:
    return import_module(f"resizecli.ops.{stage.name}")


def _split_padding(plan: Plan) -> tuple[Plan, Plan]:
    last = plan[-1] if plan else None
    if not isinstance(last, Gather) or CHANNELS in last.tables:
        return plan, ()
    take, pad = placement.split(last)
    return ((*plan[:-1], take), (Gather(pad.tables, last.fill),)) if pad else (plan, ())
