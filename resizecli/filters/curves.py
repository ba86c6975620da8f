"""A filter is a row of this table. No array library is imported here."""

import os
from typing import NamedTuple


class Filter(NamedTuple):
    """The curve is an expression in the distance `d`, from above 0 to the radius, and the cubic's parameter `a`.

    It may use `pi`, `sin`, `cos`, `exp`, `squared` and `where`. Weights are normalised later, so its height is free.
    """

    radius: float  # In source pixels; widened by the factor when antialiasing.
    curve: str
    interpolates: bool = True  # Whether sampling at a pixel's centre gives that pixel.
    smooths: bool = False  # Whether it keeps the quality floor after a JPEG was decoded at reduced size.


def _lanczos(lobes: int) -> Filter:
    """Duchon (1979)."""
    return Filter(lobes, f"sin(d * pi) * sin(d * pi * (1 / {lobes})) / squared(d * pi * (1 / {lobes}))", smooths=True)


_GAUSSIAN_CUT = 1 + 2**-14  # Just past 1, so that a tap exactly there is kept on both sides.

CURVES = {
    "linear": Filter(1, "1 - d"),
    # Keys (1981).
    "cubic": Filter(2, "where(d < 1, ((a + 2) * d - (a + 3)) * d * d + 1, a * (d - 1) * squared(d - 2))", smooths=True),
    "lanczos": _lanczos(3),
    "gaussian": Filter(_GAUSSIAN_CUT, f"exp(-4 * d * d) * (d < {_GAUSSIAN_CUT})", interpolates=False),
    "hamming": Filter(1, "sin(pi * d) / d * (0.54 + 0.46 * cos(pi * d))"),
    # Mitchell and Netravali (1988), with B = C = 1/3.
    "mitchell": Filter(
        2,
        "where(d < 1, (7 / 6 * d - 2) * d * d + 8 / 9, squared(2 - d) * (4 / 9 - 7 / 18 * d))",
        interpolates=False,
        smooths=True,
    ),
    "lanczos2": _lanczos(2),
    "lanczos4": _lanczos(4),
    "lanczos5": _lanczos(5),
}
NUMBERS = {name: number for number, name in enumerate(CURVES)}
NAMES = ("nearest", *CURVES, "area", "box")  # The three without a curve are rules, in `sampling`.


class Formula(NamedTuple):
    """All that `rows.py` needs to work out an axis's weights. The border is replicated."""

    curve: int  # One of `NUMBERS`.
    first_output: int
    start: int  # The filter sees `length` samples of the source, from this one on.
    length: int
    slope: float  # Output j is centred on j * slope + intercept, counted from `start`.
    intercept: float
    radius: float
    stretch: float
    cubic_a: float
    sharpening: float  # Each weight loses this share of its two neighbours.


def rows_source() -> str:
    """The text of `rows.py` with every curve filled in, for a back end to compile."""
    curves = "".join(f"{row.curve} if number == {NUMBERS[name]} else " for name, row in CURVES.items())
    with open(os.path.join(os.path.dirname(__file__), "rows.py"), encoding="utf-8") as file:
        return file.read().replace("NotImplemented", f"{curves}0.0")
