"""What an operation knows before it sees pixels, and what it promises about its result."""

from typing import Literal, NamedTuple

import numpy as np

from resizecli.image.grid import TRANSPOSING, Grid


class Layout(NamedTuple):
    """An array as stored: any leading axes, then Y, X and channels."""

    shape: tuple[int, ...]
    dtype: np.dtype
    depth_axis: int | None = None  # Counted from the end, so -4 or less.
    alpha: bool = False
    orientation: int = 1  # EXIF's. Requests refer to the picture as displayed, and results are upright.
    spacing: tuple[float | None, ...] = (None, None, None)  # x, y, z
    color: str = "data"  # As in a header. It says what a colour's name means as a fill.
    model: str | None = None  # That of the first channels, where `color` is "data" because extra ones follow.
    even_chroma: bool = False  # Known not to be a JPEG whose colour is coarser one way than the other, as in 4:2:2.
    has_levels: bool = False  # A reduced decode would read a stored level.
    calibration: tuple[float, float] | None = None  # A slope and intercept that a change of type or range applies.
    nodata: float | None = None  # These two are as in a header.
    labels: bool = False
    kept_calibration: tuple[float, float] | None = None  # One that the result declares too. A fill is a real value.
    unit: str | None = None  # Of `spacing`.
    origin: Literal["array", "file", "scientific file"] = "array"
    stretch: tuple[float, float] = (1, 1)  # Along the displayed x and y: what makes its pixels square, for a size.

    @property
    def transposed(self) -> bool:
        """Whether the stored rows are displayed as columns."""
        return self.orientation in TRANSPOSING

    def default_filter(self, resamples_depth: bool = False) -> str:
        """Measurements must not ring. An array declares nothing, so it is taken for a picture."""
        if self.labels:
            return "nearest"
        is_8_bit, is_rgb = self.dtype == np.uint8, self.color == "rgb"
        is_measurement = (
            (self.origin == "scientific file" and not (is_8_bit and is_rgb))
            or self.dtype.kind != "u"
            or (self.color in ("gray", "data") and not is_8_bit)
            or resamples_depth
        )
        return "linear" if is_measurement and self.origin != "array" else "lanczos"


class Outline(NamedTuple):
    """A result, as far as the layout and the request decide it."""

    shape: tuple[int, ...]
    dtype: np.dtype
    # output = displayed source * scale + offset, in pixel edges; x, y and, with a depth axis, z.
    scale: tuple[float, ...]
    offset: tuple[float, ...]
    max_reduction: int = 1  # The smallest decode that keeps the quality floor.
    needs_extrema: bool = False  # Whether the plan depends on the source's least and greatest values.
    notes: tuple[str, ...] = ()  # For the user, each said once a run.
    nodata: float | None = None  # The result's. None leaves it as the source declares it.
    filter: str = ""  # For the user: what samples the axes that are resized.
    grid: Grid | None = None  # The result's, where the request states it. At an angle, there is no scale or offset.
