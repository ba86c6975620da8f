"""`resize` and `crop`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from resizecli.api import keywords
from resizecli.api.arrays import (
    Array,
    as_array,
    backend_for,
    deliver,
    device_of,
    on_gpu,
    python_notation,
    with_channels,
)
from resizecli.backends.plan import Plan
from resizecli.errors import RequestError
from resizecli.ops import channels
from resizecli.ops.layout import Layout
from resizecli.ops.resize import planner
from resizecli.ops.resize.requests import Corners, Crop, Request, Resize, Size


@dataclass(frozen=True, eq=False)
class _Task:
    """Hashed by identity, for on a GPU the Python spent on each member of a batch can outlast the kernels."""

    request: Request
    rank: int
    options: Resize


def resize(
    pixels: Array | Sequence[Array],
    shape: Sequence[int] | Sequence[Sequence[int]],
    *,
    filter: str | None = None,
    down_filter: str | None = None,
    up_filter: str | None = None,
    cubic_a: float | None = None,
    antialias: bool | None = None,
    coords: str | None = None,
    rounding: str | None = None,
    border: str | None = None,
    fill: float | Sequence[float] | str | None = None,
    roi: Sequence[Any] | None = None,
    fit: str = "fill",
    gravity: str | None = None,
    no_enlarge: bool = False,
    crop: Sequence[int] | None = None,
    like: str | None = None,
    labels: bool = False,
    alpha: bool = False,
    linear_light: bool = False,
    color: str | None = None,
    dtype: DTypeLike | None = None,
    range: Sequence[float] | str | None = None,
    device: str | None = None,
    threads: int | None = None,
) -> Any:
    """Resample an array of `[D]HW[C]` to exactly `shape`, or each array of a list.

    `len(shape)` says how many leading axes are spatial. One further axis is channels, which are independent unless
    `alpha` says that the last is straight alpha. `roi` is `(lo, hi)`, in pixel edges and NumPy's order. A list may
    have one shape and region for all its arrays, or one for each. CuPy arrays stay on their GPU, and the work is queued
    on the current stream. The other keywords mirror the flags of `resizecli resize`.
    """
    with python_notation():
        batch = isinstance(pixels, list | tuple)
        arrays = [as_array(member) for member in (pixels if batch else [pixels])]
        options: dict[str, Any] = {
            "filter": filter,
            "down_filter": down_filter,
            "up_filter": up_filter,
            "cubic_a": cubic_a,
            "antialias": antialias,
            "coords": coords,
            "rounding": rounding,
            "border": border,
            "fill": keywords.fill(fill),
            "fit": fit,
            "gravity": gravity,
            "no_enlarge": no_enlarge,
            "like": like,
            "labels": labels,
            "premultiply": alpha,
            "linear_light": linear_light,
            "color": color,
            "dtype": keywords.dtype(dtype, arrays),
            "range": keywords.value_range(range),
        }
        made: dict[tuple[int, int], _Task] = {}  # A shape and region that serve the whole batch are read once.
        tasks = []
        for one, region in zip(
            keywords.each("shape", shape, 1, len(arrays)), keywords.each("roi", roi, 2, len(arrays)), strict=True
        ):
            if (key := (id(one), id(region))) not in made:
                lengths = keywords.lengths("shape", one)
                rank = len(lengths)
                place = {"roi": keywords.region(region, rank), "crop": keywords.box(crop, rank)}
                made[key] = _resizing(lengths, **place, **options)
            tasks.append(made[key])
        results = _run(tasks, arrays, device, threads)
    return results if batch else results[0]


def crop(
    pixels: Array | Sequence[Array],
    start: Sequence[int] | Sequence[Sequence[int]],
    end: Sequence[int] | Sequence[Sequence[int]],
    *,
    shape: Sequence[int] | Sequence[Sequence[int]] | None = None,
    fill: float | Sequence[float] | str | None = None,
    overhang: str | None = None,
    dtype: DTypeLike | None = None,
    range: Sequence[float] | str | None = None,
    out: Array | None = None,
    at: Sequence[int] | None = None,
    alpha: bool = False,
    device: str | None = None,
    threads: int | None = None,
    **resizing: Any,
) -> Any:
    """Copy the pixels from `start` to `end`, both included, out of an array of `[D]HW[C]` or each array of a list.

    A reversed pair flips that axis. Negative positions lie before the array; they do not count from its end. With
    `shape`, the crop is then resized, taking the sampling keywords of `resize`. With `out`, it is written there, with
    its first pixel at `at`, the rest of `out` is untouched, and `out` is returned.
    """
    with python_notation():
        batch = isinstance(pixels, list | tuple)
        arrays = [as_array(member) for member in (pixels if batch else [pixels])]
        if (out is None and at is not None) or (out is not None and batch):
            raise RequestError("`at` is a place in `out`, which takes one crop", hint="pass one array, with `out`")
        if unknown := resizing.keys() - keywords.SAMPLING:
            raise TypeError(f"crop() got an unexpected keyword argument {min(unknown)!r}")
        if out is not None and dtype is None:
            dtype = out.dtype
        unscaled = Resize(
            premultiply=alpha,
            dtype=keywords.dtype(dtype, arrays),
            range=keywords.value_range(range),
            **{"fit": "fill", **resizing},
        )
        tasks = []
        given = {"start": start, "end": end, "shape": shape}
        for first, last, one in zip(*(keywords.each(*pair, 1, len(arrays)) for pair in given.items()), strict=True):
            size = None if one is None else Size(keywords.lengths("shape", one)[::-1])
            scaling = replace(unscaled, size=size) if size else unscaled
            first = keywords.integers("start", first, len(size.values) if size else None)
            corners = Corners(first[::-1], keywords.integers("end", last, len(first))[::-1])
            request = Crop(corners=corners, overhang=overhang, fill=keywords.fill(fill), resize=scaling)
            tasks.append(_cropping(request, len(first), scaling))
        results = _run(tasks, arrays, device, threads)
        if out is not None:
            return _paste(
                results[0], out, keywords.integers("at", (0,) * tasks[0].rank if at is None else at, tasks[0].rank)
            )
    return results if batch else results[0]


_cropping = lru_cache(maxsize=256)(_Task)


@lru_cache(maxsize=256)
def _resizing(lengths: tuple[int, ...], **options: Any) -> _Task:
    request = Resize(Size(lengths[::-1]), **options)
    return _Task(request, len(lengths), request)


@lru_cache(maxsize=256)
def _prepared(task: _Task, shape: tuple[int, ...], dtype: np.dtype) -> tuple[Layout, Plan | None]:
    """The plan is None if it depends on the values."""
    alpha = bool(task.options.premultiply)
    if alpha and shape[-1] < 2:
        raise RequestError("alpha=True, but the array has one channel", hint="put alpha last, after the colour")
    layout = Layout(shape, dtype.newbyteorder("="), -4 if task.rank == 3 else None, alpha)
    return layout, None if planner.outline(task.request, layout).needs_extrema else _plan(task, layout)


def _plan(task: _Task, layout: Layout, extrema: tuple[float, float] | None = None) -> Plan:
    plan = planner.plan(task.request, layout, 1, extrema)
    if task.options.color is None:
        return plan
    result = planner.outline(task.request, layout)
    return *plan, *channels.plan(task.options.color, Layout(result.shape, result.dtype, alpha=layout.alpha))


def _run(tasks: list[_Task], arrays: list[Array], device: str | None, threads: int | None) -> list[Array]:
    sources = [
        with_channels(array.view(np.uint8) if array.dtype.kind == "b" else array, task.rank)
        for task, array in zip(tasks, arrays, strict=True)
    ]
    prepared = [_prepared(task, source.shape, source.dtype) for task, source in zip(tasks, sources, strict=True)]
    backend = backend_for(arrays, device, threads)
    uploaded = backend.upload(sources)
    plans = [
        _plan(task, layout, planner.extrema(task.request, layout, backend, array)) if plan is None else plan
        for task, (layout, plan), array in zip(tasks, prepared, uploaded, strict=True)
    ]
    return list(map(_shaped_like, deliver(backend, backend.run(plans, uploaded), sources), arrays, tasks))


def _shaped_like(result: Array, array: Array, task: _Task) -> Array:
    if array.dtype.kind == "b" and not (task.options.dtype or task.options.range):
        with device_of(result):
            result = result.astype(bool)  # A filtered mask has been rounded to 0 or 1.
    has_channels = result.shape[-1] > 1 or array.shape[task.rank :] == (1,)
    return result if has_channels else result.reshape(result.shape[:-1])


def _paste(result: Array, out: Array, at: tuple[int, ...]) -> Array:
    window = tuple(slice(start, start + length) for start, length in zip(at, result.shape, strict=False))
    if min(at) < 0 or out.ndim != result.ndim or out[window].shape != result.shape:
        raise RequestError(
            f"a crop of shape {result.shape} at {at} does not fit in `out`, of shape {out.shape}",
            hint="move it with `at`, or pass a larger `out` with the same channels",
        )
    if on_gpu(out) != on_gpu(result) or out.dtype.name != result.dtype.name:
        raise RequestError(
            f"`out` is a {type(out).__module__} array of {out.dtype}, "
            f"but the crop is a {type(result).__module__} array of {result.dtype}",
            hint="pass an `out` of the crop's type, on the same device as the pixels",
        )
    with device_of(out):
        out[window] = result
    return out
