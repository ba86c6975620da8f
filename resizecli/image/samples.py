"""What is true of samples by their type and number alone."""

from typing import Literal

import numpy as np

from resizecli.errors import FormatError

Color = Literal["gray", "rgb", "cmyk", "lab", "palette", "data"]  # "data": channels that are not a colour.
# CMYK samples are amounts of ink: 0 is bare paper. Lab is in ICC's encoding, with a and b offset by half the range.


def white_of(dtype: np.dtype) -> int:
    """The value of white, and of opaque alpha."""
    return int(np.iinfo(dtype).max) if dtype.kind in "iu" else 1


def plain_color(samples: int) -> Color:
    """What channels are taken for where the file does not say. None of them is alpha."""
    return "gray" if samples == 1 else "rgb" if samples == 3 else "data"


def sample_type(dtype: np.dtype) -> np.dtype:
    """The type that pixels of this stored type have: in native byte order, with booleans as bytes."""
    if dtype.kind not in "biuf" or dtype.itemsize > 8:
        raise FormatError(f"its values are {dtype}, not integers or floats", "save it with a plain numeric type")
    return np.dtype(f"{dtype.kind.replace('b', 'u')}{dtype.itemsize}")
