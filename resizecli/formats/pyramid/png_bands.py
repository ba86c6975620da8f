"""The bands of a uint8 picture as 16-bit pictures, which can be seen and painted on.

A colour is stored as `zero + scale * value`. From format version 2, the band of the alpha channel is stored as 65535
less the value's place in the series 0, -1, 1, -2, 2, ... So the picture looks opaque, and opaque paint means no detail.
"""

from collections.abc import Sequence

import numpy as np

MID_GREY = 0x8080  # What editors write for #808080.
_OPAQUE = 0xFFFF


def scale_for(extrema: Sequence[float]) -> int:
    """The greatest whole scale at which a band with these extreme colours fits."""
    return (_OPAQUE - MID_GREY) // int(max(1, *map(abs, extrema)))


def encode(band: np.ndarray, scale: int, alpha: bool) -> np.ndarray:
    # A negative value wraps round in the cast and again in the sum, and so ends below mid-grey.
    stored = band.astype(np.uint16) * np.uint16(scale) + np.uint16(MID_GREY)
    if alpha:
        stored[..., -1] = ~(band[..., -1] << 1 ^ band[..., -1] >> 15).astype(np.uint16)
    return stored


def decode(stored: np.ndarray, zero: int, scale: int, alpha: bool) -> np.ndarray:
    """Edited values are rounded to whole ones. Version 1 stored alpha as a colour, so for it `alpha` is False."""
    band = ((np.arange(1 << 16) - zero + scale // 2) // scale).astype(np.int16)[stored]
    if alpha:
        place = ~stored[..., -1]
        band[..., -1] = (place >> 1 ^ -(place & 1)).view(np.int16)
    return band
