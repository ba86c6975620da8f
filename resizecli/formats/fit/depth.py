"""Samples as codecs want them: packed, and scaled between depths so that white stays white."""

from functools import lru_cache

import numpy as np

from resizecli.image.samples import white_of


def packed(pixels: np.ndarray) -> np.ndarray:
    """Contiguous, and with the usual strides even on axes of length 1, which some codecs insist on."""
    return pixels.ravel().reshape(pixels.shape)


def rescale(pixels: np.ndarray, white: int, new_white: int) -> np.ndarray:
    """Unsigned samples of 0 to `white` as 0 to `new_white`, rounded, in the narrowest type that holds them."""
    if white == new_white:
        return pixels
    if white <= 0xFFFF:
        return _table(white, new_white).take(pixels, mode="clip")
    return (pixels * (new_white / white) + 0.5).astype(np.min_scalar_type(new_white))


def widen_range(pixels: np.ndarray, alpha: bool) -> np.ndarray:
    """Video's narrow range, in which black is 16 and white 235 of 256, as the full one."""
    white = white_of(pixels.dtype)
    table = from_unit((np.arange(white + 1) * 256 / (white + 1) - 16) / 219, pixels.dtype)
    result = table.take(pixels)
    if alpha:
        result[..., -1] = pixels[..., -1]
    return result


@lru_cache(8)
def _table(white: int, new_white: int) -> np.ndarray:
    return ((np.arange(white + 1) * 2 * new_white + white) // (2 * white)).astype(np.min_scalar_type(new_white))


def to_unit(pixels: np.ndarray) -> np.ndarray:
    """As float32, with white at 1."""
    return pixels.astype(np.float32) / np.float32(white_of(pixels.dtype))


def from_unit(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    if dtype.kind == "f":
        return values.astype(dtype)
    wide = np.float32 if dtype.itemsize <= 2 else np.float64
    return (np.clip(values, 0, 1).astype(wide) * white_of(dtype) + 0.5).astype(dtype)
