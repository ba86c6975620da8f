"""What `resize` and `crop` want of one array, and the plan or routine that makes it. Plans are kept between calls."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from resizecli.api import keywords
from resizecli.api.arrays import (
    Array,
)
from resizecli.backends.base import Backend
from resizecli.backends.plan import Plan
from resizecli.errors import RequestError
from resizecli.image.samples import checked_nodata
from resizecli.ops import channels
from resizecli.ops.layout import Layout
from resizecli.ops.resize import planner, routine
from resizecli.ops.resize.requests import Box, Crop, Region, Request, Resize, Size
from resizecli.ops.resize.stretch import Edges, Stretch, stretch_for
from resizecli.ops.routine import Call, Routine, as_plan, run_together


@dataclass(frozen=True, eq=False)
class Options:
    """What a call asks of all its arrays. It is hashed by identity, since hashing every option takes microseconds."""

    resize: Resize
    crop: Crop | None = None
    nodata: float | None = None


class Target(NamedTuple):
    """What is wanted of one array, x first. It becomes a full request only if it is more than a stretch."""

    options: Options
    rank: int
    lengths: tuple[int, ...] = ()
    edges: Edges | None = None
    box: Box | None = None

    def request(self) -> Request:
        size, roi = Size(self.lengths) if self.lengths else None, self.edges and Region(*self.edges)
        return self.options.crop or replace(self.options.resize, size=size, roi=roi, crop=self.box)


crop_options = lru_cache(maxsize=256)(Options)


@lru_cache(maxsize=256)
def resize_options(alpha: bool = False, nodata: float | None = None, fit: str = "fill", **options: Any) -> Options:
    return Options(keywords.resize_from(premultiply=alpha, fit=fit, **options), nodata=nodata)


def _layout(options: Options, shape: tuple[int, ...], dtype: np.dtype) -> Layout:
    alpha = bool(options.resize.premultiply)
    if alpha and shape[-1] < 2:
        raise RequestError("alpha=True, but the array has one channel", hint="put alpha last, after the colour")
    nodata = None if options.nodata is None else checked_nodata(options.nodata, dtype)
    return Layout(shape, dtype.newbyteorder("="), -4 if len(shape) == 4 else None, alpha, nodata=nodata)


@lru_cache(maxsize=64)
def _stretch(options: Options, rank: int, channels: int, dtype: np.dtype) -> Stretch | None:
    try:
        return stretch_for(options.resize, _layout(options, (*[1] * rank, channels), dtype))
    except RequestError:  # The real sizes may be acceptable. If they are not, the planner says why.
        return None


@lru_cache(maxsize=256)
def plan_for(target: Target, shape: tuple[int, ...], dtype: np.dtype) -> Plan | None:
    """None if the work is more than one plan that the shape and type decide."""
    options, rank, lengths, edges, box = target
    stretch = None if options.crop or box else _stretch(options, rank, shape[-1], dtype)
    if stretch and (plan := stretch.plan(shape, lengths, edges)):
        return plan
    return as_plan(partial(_routine, target, shape, dtype))


def _routine(target: Target, shape: tuple[int, ...], dtype: np.dtype, array: Array) -> Routine[Array]:
    request, layout = target.request(), _layout(target.options, shape, dtype)
    array = yield from routine.resize(request, layout, array)
    if color := target.options.resize.color:
        result = planner.outline(request, layout)
        array = yield Call(channels.plan(color, Layout(result.shape, result.dtype, alpha=layout.alpha)), array)
    return array


def compute(
    backend: Backend, targets: Sequence[Target], plans: Sequence[Plan | None], sources: Sequence[Array]
) -> list[Array]:
    uploaded = backend.upload(sources)
    if None not in plans:
        return backend.run(plans, uploaded)  # type: ignore[arg-type]
    work = zip(targets, plans, uploaded, strict=True)
    routines = [_routine(t, a.shape, a.dtype, a) if plan is None else _following(plan, a) for t, plan, a in work]
    return run_together(backend, routines)


def _following(plan: Plan, array: Array) -> Routine[Array]:
    return (yield Call(plan, array))
