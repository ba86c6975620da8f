"""Work on one pixel at a time. Numba compiles this text for the CPU, and `cuda/translation.py` turns it into CUDA.

So it keeps to scalar arithmetic in float64, `range` loops and one type for each variable. A kernel takes the pixel's
number, a `Form`, the array that it changes, and the arrays that it reads. Arrays are flat, with channels interleaved.
A "total" has the colours and then a weight. A "plane" has one channel.
"""

from math import sqrt
from typing import Any, NamedTuple

from numpy import float32


class Form(NamedTuple):
    """Of the pictures. A kernel is compiled for each number of channels."""

    channels: int
    colours: int  # One less than `channels`, if the last is alpha.
    white: float = 1.0


def premultiply(i: int, f: Form, out: Any, picture: Any) -> None:
    alpha = float(picture[i * f.channels + f.colours])
    for c in range(f.colours):
        out[i * f.channels + c] = picture[i * f.channels + c] * (alpha / f.white)
    out[i * f.channels + f.colours] = alpha


def unpremultiply(i: int, f: Form, out: Any, picture: Any) -> None:
    alpha = float(picture[i * f.channels + f.colours])
    faintest = 0.5 if f.white > 1 else 1e-6
    for c in range(f.colours):
        out[i * f.channels + c] = 0.0 if alpha < faintest else picture[i * f.channels + c] * (f.white / alpha)
    out[i * f.channels + f.colours] = min(max(alpha, 0.0), f.white)


def patch(i: int, f: Form, out: Any, picture: Any, other: Any) -> None:
    """Replace each NaN with the other picture's sample."""
    for at in range(i * f.channels, (i + 1) * f.channels):
        out[at] = picture[at] if picture[at] == picture[at] else other[at]


def with_opacity(i: int, f: Form, out: Any, picture: Any) -> None:
    """Give the colours and an alpha from 0 to 1. A pixel that is hidden, or has a NaN or an infinity, is all 0."""
    opacity = min(picture[i * f.channels + f.colours] / f.white, 1.0) if f.colours < f.channels else 1.0
    for c in range(f.colours):
        sample = float(picture[i * f.channels + c])
        opacity = opacity if sample - sample == 0 else 0.0
    for c in range(f.colours):
        out[i * (f.colours + 1) + c] = float(picture[i * f.channels + c]) if opacity > 0 else 0.0
    out[i * (f.colours + 1) + f.colours] = opacity if opacity > 0 else 0.0


def opacity_at(i: int, f: Form, picture: Any) -> float:
    """The picture has no alpha, or comes from `with_opacity`."""
    return float(picture[i * f.channels + f.colours]) if f.colours < f.channels else 1.0


def greatest_opacity(i: int, f: Form, plane: Any, picture: Any) -> None:
    plane[i] = max(float(plane[i]), opacity_at(i, f, picture))


def with_coverage(i: int, f: Form, out: Any, colours: Any, coverage: Any) -> None:
    """Undo `with_opacity`. Without alpha, a pixel that no picture covered is NaN."""
    uncovered = 0.0 if f.colours < f.channels else 0.0 / coverage[i]
    for c in range(f.colours):
        out[i * f.channels + c] = float(colours[i * f.colours + c]) if coverage[i] > 0 else uncovered
    if f.colours < f.channels:
        out[i * f.channels + f.colours] = coverage[i] * f.white


def grey(i: int, f: Form, plane: Any, picture: Any) -> None:
    """BT.601's luma times 1000, which is exact for 8 bits. Rounding noise would count as contrast."""
    total = 0.0
    for c in range(f.colours):
        luma = 299.0 if c == 0 else 587.0 if c == 1 else 114.0
        total = total + picture[i * f.channels + c] * (luma if f.colours == 3 else 1000 / f.colours)
    plane[i] = total


def decay(x: float) -> float:
    """exp(-x), by a series that vectorises and gives the same bits on every device."""
    small = min(x, 64.0) * (1 / 64)
    power = 1 - small * (1 - small * (1 / 2 - small * (1 / 6 - small * (1 / 24 - small * (1 / 120)))))
    for _ in range(6):
        power = power * power
    return power


def exposure_weight(i: int, f: Form, plane: Any, picture: Any, contrast: Any) -> None:
    """Contrast times saturation times well-exposedness, with OpenCV's constants. `contrast` is in `grey`'s units."""
    # Between neutral pixels, the rounding of OpenCV's float32 mean is all the saturation there is, so it is reproduced.
    unit = float(float32(1 / f.white))
    total = 0.0
    for c in range(f.colours):
        total = float(float32(total + float32(picture[i * f.channels + c] * unit)))
    mean = float(float32(total * float32(1 / f.colours)))
    spread = 0.0
    from_middle = 0.0
    for c in range(f.colours):
        sample = float(float32(picture[i * f.channels + c] * unit))
        spread = spread + (sample - mean) * (sample - mean)
        from_middle = from_middle + (sample - 0.5) * (sample - 0.5)
    saturation = sqrt(spread) if f.colours > 1 else 1.0
    weight = abs(float(contrast[i])) * (0.001 / f.white) * saturation * decay(from_middle * 12.5)
    plane[i] = (weight + 1e-12) * opacity_at(i, f, picture)


def add_weighted(i: int, f: Form, total: Any, picture: Any, weights: Any) -> None:
    at = i * (f.colours + 1)
    weight = float(weights[i])
    for c in range(f.colours):
        total[at + c] = total[at + c] + weight * picture[i * f.channels + c]
    total[at + f.colours] = total[at + f.colours] + weight


def share_of_total(i: int, f: Form, plane: Any, weights: Any, total: Any) -> None:
    plane[i] = weights[i] / max(float(total[i * (f.colours + 1) + f.colours]), 1e-300)


def weighted_mean(i: int, f: Form, out: Any, total: Any) -> None:
    inverse = 1 / max(float(total[i * (f.colours + 1) + f.colours]), 1e-300)
    for c in range(f.colours):
        out[i * f.colours + c] = total[i * (f.colours + 1) + c] * inverse


def amplitude(i: int, f: Form, plane: Any, band: Any) -> None:
    energy = 0.0
    for c in range(f.colours):
        energy = energy + float(band[i * f.channels + c]) * band[i * f.channels + c]
    plane[i] = sqrt(energy)


def product(i: int, f: Form, plane: Any, first: Any, second: Any) -> None:
    plane[i] = float(first[i]) * second[i]


def keep_sharper(i: int, f: Form, best: Any, band: Any, sharpness: Any) -> None:
    """`best` has the colours of the sharpest band so far, and then its sharpness."""
    at = i * (f.colours + 1)
    wins = sharpness[i] > best[at + f.colours]
    for c in range(f.colours):
        offered = float(band[i * f.channels + c])
        held = float(best[at + c])
        best[at + c] = offered if wins else held
    best[at + f.colours] = max(float(sharpness[i]), float(best[at + f.colours]))


def colours_of(i: int, f: Form, out: Any, best: Any) -> None:
    for c in range(f.colours):
        out[i * f.colours + c] = best[i * (f.colours + 1) + c]


def commonest(i: int, f: Form, out: Any, members: Any, shares: Any) -> None:
    """`members` has several pixels of `colours` samples for each pixel of `out`. Their `shares` add up to 1."""
    at = i * f.channels
    best = 0
    most = 0.0
    for one in range(f.channels // f.colours):
        if most < 0.5:
            votes = 0.0
            for other in range(f.channels // f.colours):
                vote = float(shares[other])
                for c in range(f.colours):
                    vote = vote if members[at + one * f.colours + c] == members[at + other * f.colours + c] else 0.0
                votes = votes + vote
            best = one if votes > most else best
            most = max(most, votes)
    for c in range(f.colours):
        out[i * f.colours + c] = members[at + best * f.colours + c]
