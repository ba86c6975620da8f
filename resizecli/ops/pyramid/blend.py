"""Multi-band blending (Burt and Adelson, 1983): each band is mixed through the mask at that band's own scale."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from resizecli.backends.base import Array, Backend
from resizecli.backends.plan import Convert, Shape
from resizecli.errors import RequestError
from resizecli.image.samples import white_of
from resizecli.ops.channels import summing_type
from resizecli.ops.pyramid.routines import converted, decompose, rebuild
from resizecli.ops.pyramid.scheme import Scheme
from resizecli.ops.routine import Call, Pointwise, Routine, together


def check_shapes(a: Shape, b: Shape, mask: Shape) -> None:
    """The mask may have a single channel."""
    if a != b:
        raise RequestError(
            f"the pictures differ in size: A is {Scheme.spell(a)}, and B is {Scheme.spell(b)}",
            "resize or crop one of them to match the other",
        )
    if mask[:-1] != a[:-1] or mask[-1] not in (1, a[-1]):
        raise RequestError(
            f"the mask is {Scheme.spell(mask)}, but the pictures are {Scheme.spell(a)}",
            "give a mask of their size, with one channel or with theirs",
        )


def blend(scheme: Scheme, a: Array, b: Array, mask: Array, mask_white: float = 1.0) -> Routine[Array]:
    """`a` where the mask is white and `b` where it is black, in the type of `scheme`."""
    if scheme.labels:
        raise RequestError("it is declared a label image, and blending would invent ids", "blend the pictures instead")
    real, nodata = summing_type(scheme.dtype), scheme.nodata
    bands = replace(scheme, dtype=real, alpha=False, nodata=None)
    if nodata is not None:  # Where only one picture has data, both get it. Bands keep a NaN where it is.
        a, b = yield [Call((Convert(real, nodata=(nodata, math.nan)),), each) for each in (a, b)]
        a, b = yield [Pointwise(_patched, pair) for pair in ((a, b), (b, a))]
    elif scheme.alpha:  # Colour that nobody could see must not show through, so the bands are premultiplied.
        a, b = yield from together([converted(a, real), converted(b, real)])
        a, b = yield [Pointwise(partial(_on_host, _premultiply, scheme.dtype), (each,)) for each in (a, b)]
    from_a, from_b = yield from together([decompose(bands, a), decompose(bands, b)])
    mask = yield from converted(mask, real, 1 / mask_white)
    shares = yield from decompose(replace(bands, shape=mask.shape, kind="gaussian"), mask)
    mixed = {}
    for part in bands.parts:
        mixed[part.name] = yield Pointwise(
            _mix, (from_a.pop(part.name), from_b.pop(part.name), shares[f"level{part.level}"])
        )
    picture = yield from rebuild(bands, mixed)
    if nodata is not None:
        return (yield Call((Convert(scheme.dtype, nodata=(math.nan, nodata)),), picture))
    if scheme.alpha:
        picture = yield Pointwise(partial(_on_host, _unpremultiply, scheme.dtype), (picture,))
    return (yield from converted(picture, scheme.dtype))


def _mix(backend: Backend, a: Array, b: Array, shares: Array) -> Array:
    return backend.mix(a, b, shares)


def _patched(backend: Backend, array: Array, other: Array) -> Array:
    values, others = backend.download([array, other])
    return backend.upload([np.where(np.isnan(values), others, values)])[0]


def _on_host(
    function: Callable[[np.ndarray, np.dtype], np.ndarray], dtype: np.dtype, backend: Backend, array: Array
) -> Array:
    return backend.upload([function(backend.download([array])[0], dtype)])[0]


def _premultiply(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    alpha = values[..., -1:]
    return np.concatenate([values[..., :-1] * (alpha / white_of(dtype)), alpha], axis=-1)


def _unpremultiply(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    alpha = values[..., -1:]
    visible = alpha >= (1e-6 if dtype.kind == "f" else 0.5)
    colour = values[..., :-1] * np.divide(white_of(dtype), alpha, out=np.zeros_like(alpha), where=visible)
    return np.concatenate([colour, alpha.clip(0, white_of(dtype))], axis=-1)
