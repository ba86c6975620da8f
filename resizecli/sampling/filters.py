"""A filter is a curve and a radius. Weights are normalised later, so a curve's height is free."""

from collections.abc import Callable
from functools import lru_cache
from math import pi
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Curve = Callable[[NDArray], NDArray]


class Filter(NamedTuple):
    radius: float  # In source pixels; widened by the factor when antialiasing.
    curve: Curve  # Of a distance above 0, up to the radius, where it is 0. It keeps the distance's type.
    interpolates: bool = True  # Whether sampling at a pixel's centre gives that pixel.


def _lanczos(lobes: int) -> Filter:
    """Duchon (1979)."""

    def curve(d: NDArray) -> NDArray:
        angle = d * pi
        height = np.sin(angle)
        angle *= 1 / lobes
        height *= np.sin(angle)
        angle *= angle
        height /= angle
        return height

    return Filter(lobes, curve)


@lru_cache(maxsize=16)
def cubic(a: float) -> Filter:
    """Keys (1981)."""
    return Filter(2, lambda d: np.where(d < 1, ((a + 2) * d - (a + 3)) * d * d + 1, a * (d - 1) * (d - 2) ** 2))


def _mitchell(d: NDArray) -> NDArray:
    """Mitchell and Netravali (1988), with B = C = 1/3."""
    return np.where(d < 1, (7 / 6 * d - 2) * d * d + 8 / 9, (2 - d) ** 2 * (4 / 9 - 7 / 18 * d))


_GAUSSIAN_CUT = 1 + 2**-14  # Just past 1, so that a tap exactly there is kept on both sides.


FILTERS = {
    "linear": Filter(1, lambda d: 1 - d),
    "cubic": cubic(-0.5),
    "lanczos2": _lanczos(2),
    "lanczos": _lanczos(3),
    "lanczos4": _lanczos(4),
    "lanczos5": _lanczos(5),
    "hamming": Filter(1, lambda d: np.sin(pi * d) / d * (0.54 + 0.46 * np.cos(pi * d))),
    "mitchell": Filter(2, _mitchell, interpolates=False),
    "gaussian": Filter(_GAUSSIAN_CUT, lambda d: np.exp(-4 * d * d) * (d < _GAUSSIAN_CUT), interpolates=False),
}
