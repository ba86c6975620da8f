"""Resolution and the shape of pixels, as files state them."""

from resizecli.image.header import Metadata

_MOST_OBLONG = 10  # Any more is a writer's mistake.
_METRES_PER_INCH = 0.0254


def aspect_of(width: float, height: float) -> float | None:
    """`Metadata.aspect`, from the sides of a pixel in any unit."""
    return width / height if width != height and max(width, height) <= _MOST_OBLONG * min(width, height) else None


def aspect_terms(metadata: Metadata) -> tuple[int, int] | None:
    """A pixel's width and height in whole numbers, for writing."""
    if not metadata.aspect:
        return None
    from fractions import Fraction  # Deferred: few files need it, and every run would pay.

    return Fraction(metadata.aspect).limit_denominator(1000).as_integer_ratio()


def bare_density(metadata: Metadata) -> tuple[int, int] | None:
    """Pixels per no unit along x and y, where only those can state the aspect."""
    if not metadata.aspect or (metadata.dpi and metadata.dpi[0] != metadata.dpi[1]):
        return None
    return (aspect_terms(metadata) or (1, 1))[::-1]


def dots_per_inch(per_metre: int) -> float:
    """Whole dots per metre cannot say 72 or 300 exactly, so a whole number that rounds the same is preferred."""
    exact = per_metre * _METRES_PER_INCH
    return round(exact) if round(exact) and abs(round(exact) - exact) < _METRES_PER_INCH else exact


def dots_per_metre(dpi: float) -> int:
    return min(max(round(dpi / _METRES_PER_INCH), 1), 2**31 - 1)
