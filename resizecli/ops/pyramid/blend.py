"""Multi-band blending (Burt and Adelson, 1983): each band is mixed through the mask at that band's own scale."""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from resizecli.backends import pixels
from resizecli.backends.base import Array, Backend
from resizecli.backends.plan import Convert, Shape, Sum
from resizecli.errors import RequestError
from resizecli.image.samples import white_of
from resizecli.ops.channels import summing_type
from resizecli.ops.pyramid.per_pixel import mapped
from resizecli.ops.pyramid.routines import converted, decompose, rebuild
from resizecli.ops.pyramid.scheme import Scheme
from resizecli.ops.routine import Call, Pointwise, Routine, together
from resizecli.sampling.axis import sample
from resizecli.sampling.coordinates import Span
from resizecli.sampling.windows import Method

_HINTS = {
    "size": "align them and crop them to one size first, as Hugin's align_image_stack does",
    "type": "convert some first, with `resize -s 100% --dtype TYPE` and perhaps --range",
}


def check_equal(quality: str, described: Mapping[str, str]) -> None:
    """Refuse pictures whose size or type differ, naming a few of each kind."""
    kinds: dict[str, list[str]] = {}
    for name, kind in described.items():
        kinds.setdefault(kind, []).append(name)
    if len(kinds) > 1:
        groups = []
        for kind, names in kinds.items():
            rest = f" and {len(names) - 3} more" if names[3:] else ""
            groups.append(f"{', '.join(names[:3])}{rest} {'are' if names[1:] else 'is'} {kind}")
        raise RequestError(f"the pictures differ in {quality}: {', and '.join(groups)}", _HINTS[quality])


def check_mask(pictures: Shape, mask: Shape) -> None:
    if len(mask) != len(pictures) or mask[-1] not in (1, pictures[-1]):
        raise RequestError(
            f"the mask is {Scheme.spell(mask)}, but the pictures are {Scheme.spell(pictures)}",
            "give a mask with their axes, and with one channel or with theirs",
        )


def blend(scheme: Scheme, a: Array, b: Array, mask: Array, mask_white: float = 1.0) -> Routine[Array]:
    """`a` where the mask is white and `b` where it is black, in the type of `scheme`. The mask may have any size."""
    if scheme.labels:
        raise RequestError("it is declared a label image, and blending would invent ids", "blend the pictures instead")
    real, nodata = summing_type(scheme.dtype), scheme.nodata
    bands = replace(scheme, dtype=real, alpha=False, nodata=None)
    channels = scheme.shape[-1]
    form = pixels.Form(channels, channels - scheme.alpha, white_of(scheme.dtype))
    each_pixel = partial(mapped, channels=channels, dtype=real)
    if nodata is not None:  # Where only one picture has data, both get it. Bands keep a NaN where it is.
        a, b = yield [Call((Convert(real, nodata=(nodata, math.nan)),), each) for each in (a, b)]
        a, b = yield [each_pixel(pixels.patch, form, *pair) for pair in ((a, b), (b, a))]
    elif scheme.alpha:  # Colour that nobody could see must not show through, so the bands are premultiplied.
        a, b = yield from together([converted(a, real), converted(b, real)])
        a, b = yield [each_pixel(pixels.premultiply, form, each) for each in (a, b)]
    from_a, from_b = yield from together([decompose(bands, a), decompose(bands, b)])
    mask = yield from converted(mask, real, 1 / mask_white)
    mask = yield from _fitted(mask, scheme.shape, real)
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
        picture = yield each_pixel(pixels.unpremultiply, form, picture)
    return (yield from converted(picture, scheme.dtype))


def _mix(backend: Backend, a: Array, b: Array, shares: Array) -> Array:
    return backend.mix(a, b, shares)


def _fitted(mask: Array, shape: Shape, real: np.dtype) -> Routine[Array]:
    """The mask, stretched linearly along each axis whose length is not the pictures'."""
    method = Method("linear", precision="float64" if real == np.float64 else "float32")
    tables = {}
    for axis in range(-len(shape), -1):
        had, wanted = mask.shape[axis], shape[axis]
        if weights := sample(Span(had, wanted, 0, had), method, range(wanted))[1]:
            tables[axis] = weights
    return (yield Call((Sum(tables, real, method.precision),), mask)) if tables else mask
