"""What is true of samples by their type and number alone."""

import math
from contextlib import suppress
from typing import Literal

import numpy as np

from resizecli.errors import FormatError, RequestError

Color = Literal["gray", "rgb", "cmyk", "lab", "palette", "data"]  # "data": channels that are not a colour.
# CMYK samples are amounts of ink: 0 is bare paper. Lab is in ICC's encoding, with a and b offset by half the range.


def white_of(dtype: np.dtype) -> int:
    """The value of white, and of opaque alpha."""
    return int(np.iinfo(dtype).max) if dtype.kind in "iu" else 1


def as_sample(value: float, dtype: np.dtype) -> float | None:
    """The value as this type would store it, or None if it cannot."""
    if dtype.kind != "f":
        return int(value) if np.iinfo(dtype).min <= value <= np.iinfo(dtype).max and value % 1 == 0 else None
    if math.isnan(value):
        return math.nan  # Always the same object, which a cache can recognise.
    with np.errstate(over="ignore"):
        stored = float(dtype.type(value))
    return stored if math.isfinite(stored) == math.isfinite(value) else None


def checked_nodata(value: float, dtype: np.dtype) -> float:
    """A no-data value that the user gave."""
    if (stored := as_sample(value, dtype)) is None:
        hint = "give the value that is stored where there is no data"
        raise RequestError(f"--nodata is {value:.10g}, which is not a value of {dtype}", hint)
    return stored


def plain_color(samples: int) -> Color:
    """What channels are taken for where the file does not say. None of them is alpha."""
    return "gray" if samples == 1 else "rgb" if samples == 3 else "data"


def looks_channels_first(shape: tuple[int, ...]) -> bool:
    """Whether an array that names no axes more likely has its channels on its first axis than on its last."""
    return shape[0] <= 4 and shape[-1] > 16


def sample_type(dtype: np.dtype) -> np.dtype:
    """The type that pixels of this stored type have: in native byte order, with booleans as bytes."""
    if dtype.kind not in "biuf" or dtype.itemsize > 8:
        raise FormatError(f"its values are {dtype}, not integers or floats", "save it with a plain numeric type")
    return np.dtype(f"{dtype.kind.replace('b', 'u')}{dtype.itemsize}")


def held_value(stated: object, dtype: np.dtype, notes: list[str]) -> float | None:
    """A file's no-data value as its samples hold it, or None with a note if they cannot."""
    with suppress(ValueError):
        value = float(str(stated).replace(",", "."))
        if dtype == np.float32 and math.isclose(abs(value), 3.402823e38, rel_tol=1e-5):
            value = math.copysign(np.finfo(dtype).max, value)  # It is often printed with too few digits.
        if (held := as_sample(value, dtype)) is not None:
            return held
    notes.append(f"its no-data value {stated!r} is no value of {dtype} and was left out")
    return None
