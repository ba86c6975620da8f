"""Multi-band blending (Burt and Adelson, 1983): each band is mixed through the mask at that band's own scale."""

from dataclasses import replace

import numpy as np

from resizecli.backends.base import Array, Backend
from resizecli.backends.plan import Shape
from resizecli.errors import RequestError
from resizecli.image.samples import white_of
from resizecli.ops.channels import summing_type
from resizecli.ops.pyramid.routines import converted, decompose_all, rebuild, run_together
from resizecli.ops.pyramid.scheme import Scheme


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


def blend(backend: Backend, scheme: Scheme, a: Array, b: Array, mask: Array) -> Array:
    """`a` where the mask is white and `b` where it is black, on the device, in the type of `scheme`."""
    check_shapes(a.shape, b.shape, mask.shape)
    real = summing_type(scheme.dtype)
    if not scheme.alpha:
        mixed = _blend_floats(backend, scheme, real, a, b, mask)
    else:
        # Colour that nobody could see must not show through, so the bands are those of premultiplied pictures.
        a, b = (_premultiply(pixels, real) for pixels in backend.download(backend.upload([a, b])))
        (mixed,) = backend.download([_blend_floats(backend, scheme, real, a, b, mask)])
        (mixed,) = backend.upload([_unpremultiply(mixed, scheme.dtype)])
    return run_together(backend, [converted(mixed, scheme.dtype)])[0]


def _blend_floats(backend: Backend, scheme: Scheme, real: np.dtype, a: Array, b: Array, mask: Array) -> Array:
    bands = replace(scheme, dtype=real, alpha=False)
    from_a, from_b = decompose_all(backend, [bands, bands], [a, b])
    scale, numbers = 1 / white_of(mask.dtype), mask.view(np.uint8) if mask.dtype == bool else mask
    (mask,) = run_together(backend, [converted(backend.upload([numbers])[0], real, scale)])
    (shares,) = decompose_all(backend, [replace(bands, shape=mask.shape, kind="gaussian")], [mask])
    mixed = {
        part.name: backend.mix(from_a.pop(part.name), from_b.pop(part.name), shares[f"level{part.level}"])
        for part in bands.parts
    }
    return run_together(backend, [rebuild(bands, mixed)])[0]


def _premultiply(pixels: np.ndarray, real: np.dtype) -> np.ndarray:
    values = pixels.astype(real)
    values[..., :-1] *= values[..., -1:] / white_of(pixels.dtype)
    return values


def _unpremultiply(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    alpha = values[..., -1:]
    visible = alpha >= (1e-6 if dtype.kind == "f" else 0.5)
    colour = values[..., :-1] * np.divide(white_of(dtype), alpha, out=np.zeros_like(alpha), where=visible)
    return np.concatenate([colour, alpha.clip(0, white_of(dtype))], axis=-1)
