"""`resize` and `crop`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal, TypeVar, Unpack, overload

from numpy.typing import NDArray

from resizecli.api import keywords, tensors
from resizecli.api.arrays import (
    Array,
    device_of,
    python_notation,
)
from resizecli.api.calls import as_given, call_of, run_call, run_tensors
from resizecli.api.exchange import Tensor, callers_stream, on_gpu, writable
from resizecli.api.keywords import CropKeywords, ResizeKeywords
from resizecli.api.targets import Target, crop_options, resize_options
from resizecli.errors import RequestError
from resizecli.ops.resize.requests import Corners, Crop, Size

T = TypeVar("T", bound=Tensor)
Pixels = NDArray[Any]
Points = Sequence[int] | Sequence[Sequence[int]]  # One shape or corner for all arrays, or one for each.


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
        call = call_of(members, members is pixels, stack, written, options)
        shared, count = resize_options(**options), call.length
        made: dict[tuple[int, int], Target] = {}  # A shape and region that serve the whole batch are read once.
        targets = []
        for one, region in zip(
            keywords.each("shape", shape, 1, count), keywords.each("roi", roi, 2, count), strict=True
        ):
            if (key := (id(one), id(region))) not in made:
                lengths = keywords.lengths("shape", one)[::-1]
                rank = len(lengths)
                made[key] = Target(shared, rank, lengths, keywords.edges(region, rank), keywords.box(box, rank))
            targets.append(made[key])
        if out is None:
            return as_given(run_call(call, targets), call)
        run_tensors(replace(call, stack=stack or call.is_list), targets, written)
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
        call = call_of(members, members is pixels, stack, written, options)
        shared, targets = resize_options(**options), []
        given = {"start": start, "end": end, "shape": shape}
        for first, last, one in zip(*(keywords.each(*pair, 1, call.length) for pair in given.items()), strict=True):
            size = None if one is None else Size(keywords.lengths("shape", one)[::-1])
            scaling = replace(shared.resize, size=size) if size else shared.resize
            first = keywords.integers("start", first, len(size.values) if size else None)
            corners = Corners(first[::-1], keywords.integers("end", last, len(first))[::-1])
            request = Crop(corners=corners, overhang=overhang, fill=keywords.fill(fill), resize=scaling)
            targets.append(Target(crop_options(scaling, request, shared.nodata), len(first)))
        results = run_call(call, targets)
        if out is None:
            return as_given(results, call)
        rank = targets[0].rank
        corner = dict(
            zip(tensors.SPATIAL[rank], keywords.integers("at", [0] * rank if at is None else at, rank), strict=True)
        )
        _paste(results[0], written, corner, (call.out_layout or call.layout or tensors.SPATIAL[rank]).upper())
    return out


def resample(array: Array, rank: int, options: dict[str, Any]) -> Array:
    """For one array, whose options hold all of its geometry."""
    call = call_of([array], False, False, None, options)
    return run_call(call, [Target(resize_options(**options), rank)])[0]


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
