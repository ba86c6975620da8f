"""`regrid`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from resizecli.api import keywords
from resizecli.api.arrays import Array, as_array, backend_for, deliver, device_of, python_notation, with_channels
from resizecli.errors import RequestError
from resizecli.image.grid import is_invertible
from resizecli.image.samples import checked_nodata
from resizecli.ops.layout import Layout
from resizecli.ops.resize import routine
from resizecli.ops.resize.onto import align
from resizecli.ops.routine import run_together


def regrid(
    pixels: Array,
    affine: ArrayLike,
    shape: Sequence[int],
    new_affine: ArrayLike,
    *,
    filter: str | Sequence[str] | None = None,
    antialias: bool | None = None,
    cubic_a: float | None = None,
    fill: float | Sequence[float] | str | None = None,
    labels: bool = False,
    nodata: float | None = None,
    alpha: bool = False,
    dtype: DTypeLike | None = None,
    range: Sequence[float] | str | None = None,
    clip: bool = False,
    device: str | None = None,
    threads: int | None = None,
) -> Any:
    """Resample an array that lies at `affine` onto the grid of this shape that lies at `new_affine`.

    Each affine takes an index, in its array's own order of axes, to the sample's centre in world space, as nibabel's
    do. It is 4 x 4, or 3 x 3 for a plane. One further axis of `pixels` is channels. The default filter is linear, and
    what lies outside the source gets `fill`.
    """
    with python_notation():
        array, lengths = as_array(pixels), keywords.lengths("shape", shape)
        rank = len(lengths)
        source = with_channels(array.view(np.uint8) if array.dtype.kind == "b" else array, rank)
        affines = _x_first("affine", affine, rank), _x_first("new_affine", new_affine, rank)
        order, onto = align(*affines, lengths[::-1])
        request = keywords.resize_from(
            onto=onto,
            filter=filter or (None if labels else "linear"),
            antialias=antialias,
            cubic_a=cubic_a,
            fill=keywords.fill(fill),
            labels=labels,
            premultiply=alpha,
            dtype=keywords.dtype(dtype, [array]),
            range=keywords.value_range(range),
            clip=clip,
        )
        source = source.transpose(*(rank - 1 - axis for axis in order[:rank][::-1]), rank)
        if (nodata := keywords.nodata(nodata)) is not None:
            nodata = checked_nodata(nodata, source.dtype)
        depth_axis, alpha = -4 if rank == 3 else None, alpha and source.shape[-1] > 1
        layout = Layout(source.shape, source.dtype.newbyteorder("="), depth_axis, alpha, nodata=nodata)
        backend = backend_for([array], device, threads)
        made = run_together(backend, [routine.resize(request, layout, *backend.upload([source]))])
        (result,) = deliver(backend, made, [source])
    if array.dtype.kind == "b" and not (request.dtype or request.range):
        with device_of(result):
            result = result.astype(bool)
    return result if array.ndim > rank else result.reshape(lengths)


def _x_first(name: str, given: ArrayLike, rank: int) -> np.ndarray:
    """As a 4 x 4 matrix whose first column is the array's last spatial axis."""
    try:
        affine = np.array(given, float)
    except (TypeError, ValueError):
        affine = np.zeros(0)
    size = rank + 1
    if affine.shape != (size, size) or not is_invertible(affine) or (affine[-1] != np.eye(size)[-1]).any():
        raise RequestError(
            f"`{name}` is not an invertible {size} x {size} affine",
            hint=f"give a matrix from an index to world space, whose last row is {[0] * rank + [1]}",
        )
    matrix = np.eye(4)
    matrix[:rank, :rank], matrix[:rank, 3] = affine[:rank, rank - 1 :: -1], affine[:rank, rank]
    return matrix
