"""The arrays of one call of `resize` or `crop`: in from any layout, and out in the form that was asked for."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from resizecli.api import keywords, tensors
from resizecli.api.arrays import (
    Array,
    aliases,
    as_array,
    backend_for,
    deliver,
    device_of,
    with_channels,
)
from resizecli.api.exchange import of_same_kind, on_gpu
from resizecli.api.targets import Options, Target, compute, plan_for
from resizecli.backends.plan import Plan
from resizecli.errors import RequestError
from resizecli.image.samples import looks_channels_first
from resizecli.ops import normalize
from resizecli.ops.layout import Layout
from resizecli.ops.resize.requests import Crop, scaling_of


@dataclass(slots=True)
class ArrayCall:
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


def call_of(
    members: Sequence[Any], is_list: bool, stack: bool, out: Array | None, options: dict[str, Any]
) -> ArrayCall:
    """Take from `options` what concerns the whole call, and leave the rest fit for `resize_options`."""
    arrays, take = list(map(as_array, members)), options.pop
    if stack and not arrays:
        raise RequestError("there are no arrays to stack", hint="pass at least one")
    if out is not None and options.get("dtype") is None:
        options["dtype"] = out.dtype
    keywords.hashable(options, arrays)
    layout, out_layout = take("layout", None), take("out_layout", None)
    return ArrayCall(members, arrays, is_list, layout, out_layout, stack, take("device", None), take("threads", None))


def as_given(results: list[Array], call: ArrayCall) -> Any:
    if call.is_list and not call.stack:
        triples = zip(results, call.members, call.arrays, strict=True)
        return [result if member is array else of_same_kind(result, member) for result, member, array in triples]
    return results[0] if call.members[0] is call.arrays[0] else of_same_kind(results[0], call.members[0])


def run_call(call: ArrayCall, targets: list[Target]) -> list[Array]:
    if not targets:
        return []
    if call.layout or call.out_layout or call.stack or targets[0].options.resize.normalizes:
        return run_tensors(call, targets)
    arrays = call.arrays
    sources = list(map(_channels_last, arrays, targets))
    prepared = [plan_for(target, source.shape, source.dtype) for target, source in zip(targets, sources, strict=True)]
    backend = backend_for(arrays, call.device, call.threads, any_size=True)
    results = compute(backend, targets, prepared, sources)
    return list(map(_shaped_like, deliver(backend, results, sources), arrays, targets))


def _channels_last(array: Array, target: Target) -> Array:
    source = with_channels(array.view(np.uint8) if array.dtype.kind == "b" else array, target.rank)
    if looks_channels_first(source.shape):
        spatial = tensors.SPATIAL[target.rank]
        raise RequestError(
            f"an array of shape {array.shape} looks channels-first, but without `layout` channels are last",
            hint=f"pass layout='C{spatial}', or layout='{spatial}C' if it really has {array.shape[-1]} channels",
        )
    return source


class _Piece(NamedTuple):
    """Pictures of one array that share a target, as they lie in memory."""

    owner: int  # The number of that array.
    start: int  # The first picture's number in the call.
    target: Target  # Without any normalisation.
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
def _unnormalized(options: Options, dtype: np.dtype) -> tuple[Options, normalize.Normalization | None]:
    if not options.resize.normalizes:
        return options, None
    layout = Layout((), dtype.newbyteorder("="), nodata=options.nodata)
    plain, normalization = normalize.split(options.crop or options.resize, layout)
    return Options(scaling_of(plain), plain if isinstance(plain, Crop) else None), normalization


def _pieces(owner: int, start: int, batch: Array, targets: list[Target]) -> list[_Piece]:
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
        if (plan := plan_for(target, shape, batch.dtype)) is not None:
            return [_Piece(owner, start, target, normalization, tensors.reordered(plan, order), source, order)]
        if len(batch) == 1:
            return [_Piece(owner, start, target, normalization, None, batch[0], None)]
    return [piece for i, one in enumerate(targets) for piece in _pieces(owner, start + i, batch[i : i + 1], [one])]


def run_tensors(call: ArrayCall, targets: list[Target], out: Array | None = None) -> list[Array]:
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

    results = compute(backend, *zip(*[(it.target, it.plan, it.source) for it in pieces], strict=True))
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


def _shaped_like(result: Array, array: Array, target: Target) -> Array:
    if array.dtype.kind == "b" and not (target.options.resize.dtype or target.options.resize.range):
        with device_of(result):
            result = result.astype(bool)  # A filtered mask has been rounded to 0 or 1.
    has_channels = result.shape[-1] > 1 or array.shape[target.rank :] == (1,)
    return result if has_channels else result.reshape(result.shape[:-1])
