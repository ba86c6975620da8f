"""`resize` and `crop`."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from resizecli.api import keywords
from resizecli.api.arrays import Array, as_array, backend_for, deliver, on_gpu, python_notation, with_channels
from resizecli.errors import RequestError
from resizecli.ops import planner
from resizecli.ops.layout import Layout
from resizecli.ops.requests import Corners, Crop, Request, Resize, Size

_resize_request = lru_cache(maxsize=64)(Resize)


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
            "dtype": keywords.dtype(dtype),
            "range": keywords.value_range(range),
        }
        shapes = [keywords.lengths("shape", each) for each in keywords.each("shape", shape, 1, len(arrays))]
        regions = keywords.each("roi", roi, 2, len(arrays))
        requests = [
            _resize_request(
                Size(lengths[::-1]),
                roi=keywords.region(region, len(lengths)),
                crop=keywords.box(crop, len(lengths)),
                **options,
            )
            for lengths, region in zip(shapes, regions, strict=True)
        ]
        results = _run(requests, arrays, [len(lengths) for lengths in shapes], alpha, device, threads)
    return results if batch else results[0]


def crop(
    pixels: Array | Sequence[Array],
    start: Sequence[int] | Sequence[Sequence[int]],
    end: Sequence[int] | Sequence[Sequence[int]],
    *,
    shape: Sequence[int] | None = None,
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
        if out is not None and dtype is None and out.dtype.name != arrays[0].dtype.name:
            dtype = out.dtype
        size = None if shape is None else Size(keywords.lengths("shape", shape)[::-1])
        scaling = Resize(
            size,
            premultiply=alpha,
            dtype=keywords.dtype(dtype),
            range=keywords.value_range(range),
            **{"fit": "fill", **resizing},
        )
        requests, ranks = [], []
        pairs = zip(
            keywords.each("start", start, 1, len(arrays)), keywords.each("end", end, 1, len(arrays)), strict=True
        )
        for first, last in pairs:
            first = keywords.integers("start", first, len(size.values) if size else None)
            corners = Corners(first[::-1], keywords.integers("end", last, len(first))[::-1])
            requests.append(Crop(corners=corners, overhang=overhang, fill=keywords.fill(fill), resize=scaling))
            ranks.append(len(first))
        results = _run(requests, arrays, ranks, alpha, device, threads)
        if out is not None:
            return _paste(results[0], out, keywords.integers("at", (0,) * ranks[0] if at is None else at, ranks[0]))
    return results if batch else results[0]


def _run(
    requests: Sequence[Request],
    arrays: list[Array],
    ranks: list[int],
    alpha: bool,
    device: str | None,
    threads: int | None,
) -> list[Array]:
    sources, layouts = [], []
    for request, array, rank in zip(requests, arrays, ranks, strict=True):
        source = with_channels(array, rank)
        if source.dtype.kind == "b":
            source = source.view(np.uint8)
        if alpha and source.shape[-1] < 2:
            raise RequestError(
                f"alpha=True, but an array of shape {array.shape} has one channel",
                hint="put alpha last, after the colour",
            )
        layout = Layout(source.shape, source.dtype.newbyteorder("="), -4 if rank == 3 else None, alpha)
        planner.outline(request, layout)  # Refuse what is impossible before anything is copied.
        sources.append(source)
        layouts.append(layout)
    backend = backend_for(arrays, device, threads)
    uploaded = backend.upload(sources)
    plans = [
        planner.plan(request, layout, 1, planner.extrema(request, layout, backend, array))
        for request, layout, array in zip(requests, layouts, uploaded, strict=True)
    ]
    results = deliver(backend, backend.run(plans, uploaded), sources)
    return [_shaped_like(*each) for each in zip(results, arrays, requests, ranks, strict=True)]


def _shaped_like(result: Array, array: Array, request: Request, rank: int) -> Array:
    options = request.resize if isinstance(request, Crop) else request
    if array.dtype.kind == "b" and options and not (options.dtype or options.range):
        result = result.astype(bool)  # A filtered mask has been rounded to 0 or 1.
    return result if array.ndim > rank else result.reshape(result.shape[:-1])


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
    out[window] = result
    return out
