"""`resize` and `crop`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any, NamedTuple, Unpack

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
from resizecli.image.samples import checked_nodata
from resizecli.ops import channels
from resizecli.ops.layout import Layout
from resizecli.ops.resize import planner, routine
from resizecli.ops.resize.requests import Box, Corners, Crop, Region, Request, Resize, Size, StageKeywords
from resizecli.ops.resize.stretch import Edges, Stretch, stretch_for
from resizecli.ops.routine import Call, Routine, as_plan, run_together


@dataclass(frozen=True, eq=False)
class _Options:
    """What a call asks of all its arrays. It is hashed by identity, since hashing every option takes microseconds."""

    resize: Resize
    crop: Crop | None = None
    nodata: float | None = None


class _Target(NamedTuple):
    """What is wanted of one array, x first. It becomes a full request only if it is more than a stretch."""

    options: _Options
    rank: int
    lengths: tuple[int, ...] = ()
    edges: Edges | None = None
    box: Box | None = None

    def request(self) -> Request:
        roi = self.edges and Region(*self.edges)
        return self.options.crop or replace(self.options.resize, size=Size(self.lengths), roi=roi, crop=self.box)


def resize(
    pixels: Array | Sequence[Array],
    shape: Sequence[int] | Sequence[Sequence[int]],
    *,
    filter: str | Sequence[str] | None = None,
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
    margin: int | str | None = None,
    no_enlarge: bool = False,
    crop: Sequence[int] | None = None,
    like: str | None = None,
    labels: bool = False,
    alpha: bool = False,
    linear_light: bool = False,
    color: str | None = None,
    dtype: DTypeLike | None = None,
    range: Sequence[float] | str | None = None,
    clip: bool = False,
    nodata: float | None = None,
    device: str | None = None,
    threads: int | None = None,
    **stages: Unpack[StageKeywords],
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
        if stages:
            keywords.refuse_unknown("resize", stages.keys() - keywords.STAGES)
        options = _resizing(
            filter=tuple(filter) if isinstance(filter, list) else filter,
            down_filter=down_filter,
            up_filter=up_filter,
            cubic_a=cubic_a,
            antialias=antialias,
            coords=coords,
            rounding=rounding,
            border=border,
            fill=keywords.fill(fill),
            fit=fit,
            gravity=gravity,
            margin=margin,
            no_enlarge=no_enlarge,
            like=like,
            labels=labels,
            premultiply=alpha,
            linear_light=linear_light,
            color=color,
            clip=clip,
            nodata=None if nodata is None else keywords.nodata(nodata),
            dtype=keywords.dtype(dtype, arrays),
            range=keywords.value_range(range),
            **{name: tuple(value) if isinstance(value, list) else value for name, value in stages.items()},
        )
        made: dict[tuple[int, int], _Target] = {}  # A shape and region that serve the whole batch are read once.
        targets = []
        for one, region in zip(
            keywords.each("shape", shape, 1, len(arrays)), keywords.each("roi", roi, 2, len(arrays)), strict=True
        ):
            if (key := (id(one), id(region))) not in made:
                lengths = keywords.lengths("shape", one)[::-1]
                rank = len(lengths)
                made[key] = _Target(options, rank, lengths, keywords.edges(region, rank), keywords.box(crop, rank))
            targets.append(made[key])
        results = _run(targets, arrays, device, threads)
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
    nodata: float | None = None,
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
        keywords.refuse_unknown("crop", resizing.keys() - keywords.SAMPLING - keywords.STAGES)
        if out is not None and dtype is None:
            dtype = out.dtype
        unscaled = keywords.resize_from(
            premultiply=alpha,
            dtype=keywords.dtype(dtype, arrays),
            range=keywords.value_range(range),
            **{"fit": "fill", **resizing},
        )
        targets = []
        given = {"start": start, "end": end, "shape": shape}
        for first, last, one in zip(*(keywords.each(*pair, 1, len(arrays)) for pair in given.items()), strict=True):
            size = None if one is None else Size(keywords.lengths("shape", one)[::-1])
            scaling = replace(unscaled, size=size) if size else unscaled
            first = keywords.integers("start", first, len(size.values) if size else None)
            corners = Corners(first[::-1], keywords.integers("end", last, len(first))[::-1])
            request = Crop(corners=corners, overhang=overhang, fill=keywords.fill(fill), resize=scaling)
            targets.append(_Target(_cropping(scaling, request, keywords.nodata(nodata)), len(first)))
        results = _run(targets, arrays, device, threads)
        if out is not None:
            return _paste(
                results[0], out, keywords.integers("at", (0,) * targets[0].rank if at is None else at, targets[0].rank)
            )
    return results if batch else results[0]


_cropping = lru_cache(maxsize=256)(_Options)


@lru_cache(maxsize=256)
def _resizing(nodata: float | None, **options: Any) -> _Options:
    return _Options(keywords.resize_from(**options), nodata=nodata)


def _layout(options: _Options, shape: tuple[int, ...], dtype: np.dtype) -> Layout:
    alpha = bool(options.resize.premultiply)
    if alpha and shape[-1] < 2:
        raise RequestError("alpha=True, but the array has one channel", hint="put alpha last, after the colour")
    nodata = None if options.nodata is None else checked_nodata(options.nodata, dtype)
    return Layout(shape, dtype.newbyteorder("="), -4 if len(shape) == 4 else None, alpha, nodata=nodata)


@lru_cache(maxsize=64)
def _stretch(options: _Options, rank: int, channels: int, dtype: np.dtype) -> Stretch | None:
    try:
        return stretch_for(options.resize, _layout(options, (*[1] * rank, channels), dtype))
    except RequestError:  # The real sizes may be acceptable. If they are not, the planner says why.
        return None


@lru_cache(maxsize=256)
def _prepared(target: _Target, shape: tuple[int, ...], dtype: np.dtype) -> Plan | None:
    """None if the work is more than one plan that the shape and type decide."""
    options, rank, lengths, edges, box = target
    stretch = None if options.crop or box else _stretch(options, rank, shape[-1], dtype)
    if stretch and (plan := stretch.plan(shape, lengths, edges)):
        return plan
    return as_plan(partial(_routine, target, shape, dtype))


def _routine(target: _Target, shape: tuple[int, ...], dtype: np.dtype, array: Array) -> Routine[Array]:
    request, layout = target.request(), _layout(target.options, shape, dtype)
    array = yield from routine.resize(request, layout, array)
    if color := target.options.resize.color:
        result = planner.outline(request, layout)
        array = yield Call(channels.plan(color, Layout(result.shape, result.dtype, alpha=layout.alpha)), array)
    return array


def _run(targets: list[_Target], arrays: list[Array], device: str | None, threads: int | None) -> list[Array]:
    sources = [
        with_channels(array.view(np.uint8) if array.dtype.kind == "b" else array, target.rank)
        for target, array in zip(targets, arrays, strict=True)
    ]
    prepared = [_prepared(target, source.shape, source.dtype) for target, source in zip(targets, sources, strict=True)]
    backend = backend_for(arrays, device, threads, any_size=True)
    uploaded = backend.upload(sources)
    if None in prepared:
        results = run_together(
            backend, [_routine(t, a.shape, a.dtype, a) for t, a in zip(targets, uploaded, strict=True)]
        )
    else:
        results = backend.run(prepared, uploaded)  # type: ignore[arg-type]  # None is not among them.
    return list(map(_shaped_like, deliver(backend, results, sources), arrays, targets))


def _shaped_like(result: Array, array: Array, target: _Target) -> Array:
    if array.dtype.kind == "b" and not (target.options.resize.dtype or target.options.resize.range):
        with device_of(result):
            result = result.astype(bool)  # A filtered mask has been rounded to 0 or 1.
    has_channels = result.shape[-1] > 1 or array.shape[target.rank :] == (1,)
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
