"""`resize` and `crop`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any, Literal, NamedTuple, TypeVar, Unpack, overload

import numpy as np
from numpy.typing import NDArray

from resizecli.api import keywords, tensors
from resizecli.api.arrays import (
    Array,
    aliases,
    as_array,
    backend_for,
    deliver,
    device_of,
    python_notation,
    with_channels,
)
from resizecli.api.exchange import Tensor, callers_stream, of_same_kind, on_gpu, writable
from resizecli.api.keywords import CropKeywords, ResizeKeywords
from resizecli.backends.base import Backend
from resizecli.backends.plan import Plan
from resizecli.errors import RequestError
from resizecli.image.samples import checked_nodata, looks_channels_first
from resizecli.ops import channels, normalize
from resizecli.ops.layout import Layout
from resizecli.ops.resize import planner, routine
from resizecli.ops.resize.requests import Box, Corners, Crop, Region, Request, Resize, Size, scaling_of
from resizecli.ops.resize.stretch import Edges, Stretch, stretch_for
from resizecli.ops.routine import Call, Routine, as_plan, run_together

T = TypeVar("T", bound=Tensor)
Pixels = NDArray[Any]
Points = Sequence[int] | Sequence[Sequence[int]]  # One shape or corner for all arrays, or one for each.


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
        size, roi = Size(self.lengths) if self.lengths else None, self.edges and Region(*self.edges)
        return self.options.crop or replace(self.options.resize, size=size, roi=roi, crop=self.box)


@dataclass(slots=True)
class _Call:
    """The arrays of one call, and how its results are to be given."""

    members: Sequence[Any]  # As they were passed.
    arrays: list[Array]
    is_list: bool
    layout: str | None
    out_layout: str | None
    stack: bool
    device: str | None
    threads: int | None

    @property
    def length(self) -> int:
        """The number of pictures or volumes."""
        if not self.layout or "N" not in (layout := str(self.layout).upper()):
            return len(self.arrays)
        if self.is_list:
            raise RequestError(f"the layout {layout} has N, but so has a list", "pass one array, or leave out the N")
        return len(tensors.as_batch(self.arrays[0], tensors.checked_layout("layout", layout, 2 + ("D" in layout))))


# fmt: off
@overload
def resize(pixels: Tensor | Sequence[Tensor], shape: Points, *, out: T, stack: bool = ...,
           **options: Unpack[ResizeKeywords]) -> T: ...
@overload
def resize(pixels: Pixels, shape: Points, *, stack: bool = ..., **options: Unpack[ResizeKeywords]) -> Pixels: ...
@overload
def resize(pixels: T, shape: Points, *, stack: bool = ..., **options: Unpack[ResizeKeywords]) -> T: ...
@overload
def resize(pixels: Sequence[Pixels], shape: Points, *, stack: Literal[True],
           **options: Unpack[ResizeKeywords]) -> Pixels: ...
@overload
def resize(pixels: Sequence[Pixels], shape: Points, *, stack: Literal[False] = ...,
           **options: Unpack[ResizeKeywords]) -> list[Pixels]: ...
@overload
def resize(pixels: Sequence[T], shape: Points, *, stack: Literal[True], **options: Unpack[ResizeKeywords]) -> T: ...
@overload
def resize(pixels: Sequence[T], shape: Points, *, stack: Literal[False] = ...,
           **options: Unpack[ResizeKeywords]) -> list[T]: ...
# fmt: on
def resize(pixels: Any, shape: Points, *, out: Any = None, stack: bool = False, **options: Any) -> Any:
    """Resample a picture or a volume to `shape`, or each one of a batch.

    >>> resize(pictures, (224, 224), stack=True, out_layout="NCHW", mean=0.5, std=0.25)

    Args:
        pixels: An array of NumPy, CuPy, PyTorch or JAX, or a list of them, which may differ in shape and type.
        shape: `(height, width)` or `(depth, height, width)`, in this order whatever the layout. A batch may have a
            list with one for each.
        layout: A letter for each axis, from N, C, D, H and W, as in "NCHW". The default is `[D]HW[C]`.
        out_layout: The same for the result. The default is `layout`.
        stack: Give one array for a list, with N first unless `out_layout` places it.
        out: An array of the result's shape to write into. It sets the type, and a list is stacked in it.
        roi: `(lo, hi)`, the region to take, in pixel edges. A batch may have a list with one for each.
        fit: "fill", the default, stretches. "inside", "outside", "cover" and "contain" keep the aspect ratio.
        crop: The `(height, width)` to keep after resizing, at `gravity`.
        filter: "lanczos" by default. `like="pillow"` and so on reproduce another library.
        dtype: The result's type. Values are kept, unless `range=(lo, hi)` or "auto" maps them.
        mean, std: One number, or one for each channel. The result is (value scaled to 0 to 1 - mean) / std, in
            float32 unless `dtype` names another float.
        alpha: The last channel is straight alpha. Otherwise channels are independent.
        device, threads: By default, work is done where the arrays are, on every CPU or on the current stream.
        **options: The others mirror the flags of `resizecli resize`. `ResizeKeywords` lists them.

    Returns:
        A new array of the source's kind and on its device, or a list of them, or `out`.

    Raises:
        RequestError: The request is impossible, or an array looks channels-first and has no `layout`.
        DeviceError: The device cannot be used.
    """
    keywords.refuse_unknown("resize", options, ResizeKeywords.__optional_keys__)
    members = pixels if isinstance(pixels, (list, tuple)) else [pixels]
    with python_notation(), callers_stream(members, out):
        roi, box = options.pop("roi", None), options.pop("crop", None)
        written = None if out is None else writable(out)
        call = _call(members, members is pixels, stack, written, options)
        shared, count = _resizing(**options), call.length
        made: dict[tuple[int, int], _Target] = {}  # A shape and region that serve the whole batch are read once.
        targets = []
        for one, region in zip(
            keywords.each("shape", shape, 1, count), keywords.each("roi", roi, 2, count), strict=True
        ):
            if (key := (id(one), id(region))) not in made:
                lengths = keywords.lengths("shape", one)[::-1]
                rank = len(lengths)
                made[key] = _Target(shared, rank, lengths, keywords.edges(region, rank), keywords.box(box, rank))
            targets.append(made[key])
        if out is None:
            return _as_given(_run(call, targets), call)
        _run_tensors(replace(call, stack=stack or call.is_list), targets, written)
    return out


# fmt: off
@overload
def crop(pixels: Tensor, start: Points, end: Points, *, out: T, **options: Unpack[CropKeywords]) -> T: ...
@overload
def crop(pixels: Pixels, start: Points, end: Points, *, stack: bool = ...,
         **options: Unpack[CropKeywords]) -> Pixels: ...
@overload
def crop(pixels: T, start: Points, end: Points, *, stack: bool = ..., **options: Unpack[CropKeywords]) -> T: ...
@overload
def crop(pixels: Sequence[Pixels], start: Points, end: Points, *, stack: Literal[True],
         **options: Unpack[CropKeywords]) -> Pixels: ...
@overload
def crop(pixels: Sequence[Pixels], start: Points, end: Points, *, stack: Literal[False] = ...,
         **options: Unpack[CropKeywords]) -> list[Pixels]: ...
@overload
def crop(pixels: Sequence[T], start: Points, end: Points, *, stack: Literal[True],
         **options: Unpack[CropKeywords]) -> T: ...
@overload
def crop(pixels: Sequence[T], start: Points, end: Points, *, stack: Literal[False] = ...,
         **options: Unpack[CropKeywords]) -> list[T]: ...
# fmt: on
def crop(pixels: Any, start: Points, end: Points, *, out: Any = None, stack: bool = False, **options: Any) -> Any:
    """Copy the pixels from `start` to `end`, both included, out of a picture or a volume, or each one of a batch.

    Args:
        pixels: As in `resize`.
        start, end: `([z,] y, x)`, whatever the layout. A reversed pair flips that axis. Negative positions lie before
            the array; they do not count from its end. A batch may have a list with one for each.
        fill, overhang: For a box that leaves the array, which is otherwise an error.
        shape: Resize the crop to this. The filter stops at the box.
        out, at: Write the crop into `out`, in its type, with the first pixel at `at`. The rest is untouched.
        **options: Those of `resize`, but for `roi` and `crop`. `CropKeywords` lists them.

    Returns:
        A new array of the source's kind and on its device, or a list of them, or `out`.

    Raises:
        RequestError: The request is impossible, or an array looks channels-first and has no `layout`.
        DeviceError: The device cannot be used.
    """
    keywords.refuse_unknown("crop", options, CropKeywords.__optional_keys__)
    members = pixels if isinstance(pixels, (list, tuple)) else [pixels]
    with python_notation(), callers_stream(members, out):
        shape, overhang, at, fill = (options.pop(name, None) for name in ("shape", "overhang", "at", "fill"))
        if (out is None and at is not None) or (out is not None and (members is pixels or stack)):
            raise RequestError("`at` is a place in `out`, which takes one crop", hint="pass one array, with `out`")
        written = None if out is None else writable(out)
        call = _call(members, members is pixels, stack, written, options)
        shared, targets = _resizing(**options), []
        given = {"start": start, "end": end, "shape": shape}
        for first, last, one in zip(*(keywords.each(*pair, 1, call.length) for pair in given.items()), strict=True):
            size = None if one is None else Size(keywords.lengths("shape", one)[::-1])
            scaling = replace(shared.resize, size=size) if size else shared.resize
            first = keywords.integers("start", first, len(size.values) if size else None)
            corners = Corners(first[::-1], keywords.integers("end", last, len(first))[::-1])
            request = Crop(corners=corners, overhang=overhang, fill=keywords.fill(fill), resize=scaling)
            targets.append(_Target(_cropping(scaling, request, shared.nodata), len(first)))
        results = _run(call, targets)
        if out is None:
            return _as_given(results, call)
        rank = targets[0].rank
        corner = dict(
            zip(tensors.SPATIAL[rank], keywords.integers("at", [0] * rank if at is None else at, rank), strict=True)
        )
        _paste(results[0], written, corner, (call.out_layout or call.layout or tensors.SPATIAL[rank]).upper())
    return out


def resample(array: Array, rank: int, options: dict[str, Any]) -> Array:
    """For one array, whose options hold all of its geometry."""
    call = _call([array], False, False, None, options)
    return _run(call, [_Target(_resizing(**options), rank)])[0]


def _call(members: Sequence[Any], is_list: bool, stack: bool, out: Array | None, options: dict[str, Any]) -> _Call:
    """Take from `options` what concerns the whole call, and leave the rest fit for `_resizing`."""
    arrays, take = list(map(as_array, members)), options.pop
    if stack and not arrays:
        raise RequestError("there are no arrays to stack", hint="pass at least one")
    if out is not None and options.get("dtype") is None:
        options["dtype"] = out.dtype
    keywords.hashable(options, arrays)
    layout, out_layout = take("layout", None), take("out_layout", None)
    return _Call(members, arrays, is_list, layout, out_layout, stack, take("device", None), take("threads", None))


def _as_given(results: list[Array], call: _Call) -> Any:
    if call.is_list and not call.stack:
        triples = zip(results, call.members, call.arrays, strict=True)
        return [result if member is array else of_same_kind(result, member) for result, member, array in triples]
    return results[0] if call.members[0] is call.arrays[0] else of_same_kind(results[0], call.members[0])


_cropping = lru_cache(maxsize=256)(_Options)


@lru_cache(maxsize=256)
def _resizing(alpha: bool = False, nodata: float | None = None, fit: str = "fill", **options: Any) -> _Options:
    return _Options(keywords.resize_from(premultiply=alpha, fit=fit, **options), nodata=nodata)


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


def _run(call: _Call, targets: list[_Target]) -> list[Array]:
    if not targets:
        return []
    if call.layout or call.out_layout or call.stack or targets[0].options.resize.normalizes:
        return _run_tensors(call, targets)
    arrays = call.arrays
    sources = list(map(_channels_last, arrays, targets))
    prepared = [_prepared(target, source.shape, source.dtype) for target, source in zip(targets, sources, strict=True)]
    backend = backend_for(arrays, call.device, call.threads, any_size=True)
    results = _compute(backend, targets, prepared, sources)
    return list(map(_shaped_like, deliver(backend, results, sources), arrays, targets))


def _channels_last(array: Array, target: _Target) -> Array:
    source = with_channels(array.view(np.uint8) if array.dtype.kind == "b" else array, target.rank)
    if looks_channels_first(source.shape):
        spatial = tensors.SPATIAL[target.rank]
        raise RequestError(
            f"an array of shape {array.shape} looks channels-first, but without `layout` channels are last",
            hint=f"pass layout='C{spatial}', or layout='{spatial}C' if it really has {array.shape[-1]} channels",
        )
    return source


def _compute(
    backend: Backend, targets: Sequence[_Target], plans: Sequence[Plan | None], sources: Sequence[Array]
) -> list[Array]:
    uploaded = backend.upload(sources)
    if None not in plans:
        return backend.run(plans, uploaded)  # type: ignore[arg-type]
    work = zip(targets, plans, uploaded, strict=True)
    routines = [_routine(t, a.shape, a.dtype, a) if plan is None else _following(plan, a) for t, plan, a in work]
    return run_together(backend, routines)


def _following(plan: Plan, array: Array) -> Routine[Array]:
    return (yield Call(plan, array))


class _Piece(NamedTuple):
    """Pictures of one array that share a target, as they lie in memory."""

    owner: int  # The number of that array.
    start: int  # The first picture's number in the call.
    target: _Target  # Without any normalisation.
    normalization: normalize.Normalization | None
    plan: Plan | None
    source: Array
    order: tuple[int, ...] | None  # As in `tensors.memory_order`. None is one picture, with channels last.

    def as_batch(self, result: Array) -> Array:
        if self.order is None:
            return result[None]
        result = result[..., 0] if result.ndim > len(self.order) else result
        return result.transpose([self.order.index(axis) for axis in range(result.ndim)])


@lru_cache(maxsize=256)
def _unnormalized(options: _Options, dtype: np.dtype) -> tuple[_Options, normalize.Normalization | None]:
    if not options.resize.normalizes:
        return options, None
    layout = Layout((), dtype.newbyteorder("="), nodata=options.nodata)
    plain, normalization = normalize.split(options.crop or options.resize, layout)
    return _Options(scaling_of(plain), plain if isinstance(plain, Crop) else None), normalization


def _pieces(owner: int, start: int, batch: Array, targets: list[_Target]) -> list[_Piece]:
    if batch.dtype.kind == "b":
        with device_of(batch):
            batch = batch.astype(np.float32) if targets[0].options.resize.normalizes else batch.view(np.uint8)
    if len(set(targets)) == 1:
        options, normalization = _unnormalized(targets[0].options, batch.dtype)
        target, scaling = targets[0]._replace(options=options), options.resize
        fill = options.crop.fill if options.crop else scaling.fill
        mixes_channels = scaling.premultiply or scaling.color or isinstance(fill, str) or len(fill or ()) > 1
        order = tensors.memory_order(batch, not mixes_channels)
        source, shape = batch.transpose(order), batch.shape[1:]
        if order[-1] != batch.ndim - 1:  # Each plane is resized as a picture of its own.
            source, shape = source[..., None], (*shape[:-1], 1)
        if (plan := _prepared(target, shape, batch.dtype)) is not None:
            return [_Piece(owner, start, target, normalization, tensors.reordered(plan, order), source, order)]
        if len(batch) == 1:
            return [_Piece(owner, start, target, normalization, None, batch[0], None)]
    return [piece for i, one in enumerate(targets) for piece in _pieces(owner, start + i, batch[i : i + 1], [one])]


def _run_tensors(call: _Call, targets: list[_Target], out: Array | None = None) -> list[Array]:
    """The arrays are read where they lie. One more pass over the results normalises, converts and arranges them."""
    if not targets:
        raise RequestError("there are no arrays to write into `out`", hint="pass at least one")
    backend = backend_for([*call.arrays, out], call.device, call.threads, any_size=True)
    count, pieces, places = len(targets) // len(call.arrays), [], list[tensors.Destination]()
    for owner, array in enumerate(call.arrays):
        own = targets[owner * count : (owner + 1) * count]
        rank, spatial = own[0].rank, tensors.SPATIAL[own[0].rank]
        if any(target.rank != rank for target in (targets if call.stack and not owner else own)):
            raise RequestError("pictures and volumes cannot share an array", hint="give each as many lengths")
        if call.layout:
            layout = tensors.checked_layout("layout", call.layout, rank)
        else:
            _channels_last(array, own[0])
            layout = spatial + "C" * (array.ndim > rank)
        pieces += _pieces(owner, owner * call.stack, tensors.as_batch(array, layout), own)
        if not (call.stack and places):
            keeps_c = "C" in layout and bool(call.layout or array.shape[-1] == 1)
            total = len(targets) if call.stack else count
            places.append(
                tensors.Destination(backend, total, layout, call.out_layout, call.stack, call.is_list, keeps_c, out)
            )

    results = _compute(backend, *zip(*[(it.target, it.plan, it.source) for it in pieces], strict=True))
    stores = []
    for piece, result in zip(pieces, results, strict=True):
        scaling, normalization = piece.target.options.resize, piece.normalization
        batch, place = piece.as_batch(result), places[0 if call.stack else piece.owner]
        is_mask = call.arrays[piece.owner].dtype.kind == "b" and not (scaling.dtype or scaling.range)
        dtype = normalization.dtype if normalization else np.dtype(bool) if is_mask else result.dtype
        maps = normalization and normalization.maps(batch.shape[-1], bool(scaling.premultiply))
        if on_gpu(result) == on_gpu(piece.source) and aliases(result, piece.source):  # `out` may overlap it.
            with device_of(batch):
                batch = batch.copy()
        if maps or not place.adopts(batch, dtype):
            stores.append((batch, place.part_for(piece.start, batch, dtype), maps))
    if stores:
        backend.store(*zip(*stores, strict=True))
    return [place.finish(on_host=not on_gpu(array)) for place, array in zip(places, call.arrays, strict=False)]


def _shaped_like(result: Array, array: Array, target: _Target) -> Array:
    if array.dtype.kind == "b" and not (target.options.resize.dtype or target.options.resize.range):
        with device_of(result):
            result = result.astype(bool)  # A filtered mask has been rounded to 0 or 1.
    has_channels = result.shape[-1] > 1 or array.shape[target.rank :] == (1,)
    return result if has_channels else result.reshape(result.shape[:-1])


def _paste(result: Array, out: Array, corner: dict[str, int], layout: str) -> None:
    window = tuple(
        slice(corner[letter], corner[letter] + length) if letter in corner else slice(None)
        for letter, length in zip(layout, result.shape, strict=False)
    )
    if min(at := tuple(corner.values())) < 0 or out.ndim != result.ndim or out[window].shape != result.shape:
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
