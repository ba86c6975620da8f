"""`regrid`."""

from collections.abc import Sequence
from typing import Any, Unpack

import numpy as np
from numpy.typing import ArrayLike

from resizecli.api import keywords
from resizecli.api.arrays import as_array, python_notation, with_channels
from resizecli.api.exchange import callers_stream, of_same_kind
from resizecli.api.keywords import RegridKeywords
from resizecli.api.resizing import resample
from resizecli.errors import RequestError
from resizecli.image.grid import is_invertible
from resizecli.ops.resize.onto import align


def regrid(
    pixels: Any, affine: ArrayLike, shape: Sequence[int], new_affine: ArrayLike, **options: Unpack[RegridKeywords]
) -> Any:
    """Resample a picture or a volume onto another grid, in world space.

    Args:
        pixels: An array of NumPy, CuPy, PyTorch or JAX. One axis beyond those of `shape` is channels.
        affine: From an index of `pixels`, in its own order of axes, to that sample's centre in world space, as in
            nibabel. It is 4 x 4, or 3 x 3 for a plane.
        shape, new_affine: The same of the result.
        **options: As in `resize`. The default filter is "linear", and what lies outside the source gets `fill`.

    Returns:
        A new array of the source's kind and on its device.

    Raises:
        RequestError: The request is impossible.
        DeviceError: The device cannot be used.
    """
    keywords.refuse_unknown("regrid", options, RegridKeywords.__optional_keys__)
    with python_notation(), callers_stream([pixels], None):
        array, lengths = as_array(pixels), keywords.lengths("shape", shape)
        rank = len(lengths)
        with_channels(array, rank)
        order, onto = align(_x_first("affine", affine, rank), _x_first("new_affine", new_affine, rank), lengths[::-1])
        turned = array.transpose(*(rank - 1 - axis for axis in order[:rank][::-1]), *range(rank, array.ndim))
        filter = options.get("filter") or (None if options.get("labels") else "linear")
        result = resample(turned, rank, {**options, "filter": filter, "onto": onto})
        return result if pixels is array else of_same_kind(result, pixels)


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
