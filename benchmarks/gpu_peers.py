"""Other libraries doing the same work on the GPU, casts included. Each function returns the call to time."""

import functools
import os
from collections.abc import Callable
from typing import Any

import numpy as np

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
BINOMIAL = np.array([1, 4, 6, 4, 1], np.float32) / 16


def wait(result: Any) -> None:
    """JAX queues work on threads of its own, which waiting for the device would miss."""
    last = result[-1] if isinstance(result, list) else result
    if hasattr(last, "block_until_ready"):
        last.block_until_ready()


def torch_resize(batches: list[Any], shape: tuple[int, int]) -> Callable:
    """Bicubic, since it has no Lanczos; antialiased only when shrinking, where that matters."""
    import torch

    tensors = [torch.as_tensor(batch, device="cuda").permute(0, 3, 1, 2) for batch in batches]
    resize = functools.partial(
        torch.nn.functional.interpolate, size=shape, mode="bicubic", antialias=shape[0] < tensors[0].shape[2]
    )
    return lambda: [resize(tensor.float()).round_().clamp_(0, 255).to(torch.uint8) for tensor in tensors]


def torch_volume(volume: Any, shape: tuple[int, ...]) -> Callable:
    import torch

    tensor = torch.as_tensor(volume, device="cuda")[None, None]
    return lambda: torch.nn.functional.interpolate(tensor.float(), shape, mode="trilinear").round_().to(torch.uint16)


def torch_pyramid(photo: Any, levels: int) -> Callable:
    import torch
    from torch.nn import functional

    tensor = torch.as_tensor(photo, device="cuda").permute(2, 0, 1)[None]
    kernel = torch.as_tensor(np.outer(BINOMIAL, BINOMIAL), device="cuda").expand(3, 1, 5, 5).contiguous()

    def pyramid() -> list[Any]:
        level, bands = tensor.contiguous().float(), []
        for _ in range(levels - 1):
            low = functional.conv2d(level, kernel, stride=2, padding=2, groups=3).round_()
            extra = [1 - side % 2 for side in level.shape[2:]]
            high = functional.conv_transpose2d(low, 4 * kernel, stride=2, padding=2, output_padding=extra, groups=3)
            bands.append((level - high.round_()).to(torch.int16))
            level = low
        return [*bands, level.to(torch.uint8)]

    return pyramid


def jax_resize(array: Any, shape: tuple[int, ...], filter: str) -> Callable:
    import jax

    method, top = {"lanczos": "lanczos3", "cubic": "cubic"}[filter], np.iinfo(array.dtype).max
    resize = jax.jit(
        lambda x: jax.image.resize(x.astype("float32"), shape, method).round().clip(0, top).astype(x.dtype)
    )
    return functools.partial(resize, jax.numpy.asarray(array.get()))


def jax_pyramid(photo: Any, levels: int) -> Callable:
    import jax

    def blur(x: Any, axis: int, step: int) -> Any:
        padded = jax.numpy.pad(x, [(2 * (i == axis),) * 2 for i in range(3)], "reflect")
        return sum(w * jax.lax.slice_in_dim(padded, t, t + x.shape[axis], step, axis) for t, w in enumerate(BINOMIAL))

    def pyramid(x: Any) -> list[Any]:
        level, bands = x.astype("float32"), []
        for _ in range(levels - 1):
            low = blur(blur(level, 0, 2), 1, 2).round()
            spread = jax.lax.pad(4 * low, 0.0, [(0, 1 - side % 2, 1) for side in level.shape[:2]] + [(0, 0, 0)])
            bands.append((level - blur(blur(spread, 0, 1), 1, 1).round()).astype("int16"))
            level = low
        return [*bands, level.astype("uint8")]

    return functools.partial(jax.jit(pyramid), jax.numpy.asarray(photo.get()))


def cupyx_zoom(volume: Any, factor: float) -> Callable:
    from cupyx.scipy import ndimage

    return lambda: ndimage.zoom(volume, factor, order=1, mode="nearest", grid_mode=True)


def cupyx_pyramid(photo: Any, levels: int) -> Callable:
    import cupy
    from cupyx.scipy import ndimage

    blur = functools.partial(ndimage.correlate1d, weights=cupy.asarray(BINOMIAL), mode="mirror")

    def pyramid() -> list[Any]:
        level, bands = photo.astype("float32"), []
        for _ in range(levels - 1):
            low, spread = cupy.rint(blur(blur(level, axis=0)[::2], axis=1)[:, ::2]), cupy.zeros_like(level)
            spread[::2, ::2] = 4 * low
            bands.append((level - cupy.rint(blur(blur(spread, axis=0), axis=1))).astype("int16"))
            level = low
        return [*bands, level.astype("uint8")]

    return pyramid
