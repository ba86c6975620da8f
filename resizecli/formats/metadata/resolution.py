"""Resolution as PNG and BMP state it."""

PIXEL_ASPECT = "a pixel aspect ratio"
_METRES_PER_INCH = 0.0254


def dots_per_inch(per_metre: int) -> float:
    """Whole dots per metre cannot say 72 or 300 exactly, so a whole number that rounds the same is preferred."""
    exact = per_metre * _METRES_PER_INCH
    return round(exact) if round(exact) and abs(round(exact) - exact) < _METRES_PER_INCH else exact


def dots_per_metre(dpi: float) -> int:
    return min(max(round(dpi / _METRES_PER_INCH), 1), 2**31 - 1)
