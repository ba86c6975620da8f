"""What scientific formats share beyond the header's own fields, so that it survives a change of format.

In `Metadata.native`:
    "channels": a dict for each channel, with any of "name", "color" ([r, g, b]), "window" ([low, high]), "ome"
    "time":     {"step": between frames, "unit": "s", ...}
    "values":   [slope, intercept], where real values are `stored * slope + intercept`
"""

from dataclasses import replace
from typing import Any

import numpy as np

from resizecli.errors import FormatError
from resizecli.image.header import Color, Grid, Header, Picture

METRES = {"km": 1e3, "m": 1, "cm": 1e-2, "mm": 1e-3, "µm": 1e-6, "nm": 1e-9, "Å": 1e-10, "pm": 1e-12, "in": 0.0254}
SECONDS = {"h": 3600, "min": 60, "s": 1, "ms": 1e-3, "µs": 1e-6, "ns": 1e-9}
LONG_NAMES = {
    "km": "kilometer", "m": "meter", "cm": "centimeter", "mm": "millimeter", "µm": "micrometer", "nm": "nanometer",
    "Å": "angstrom", "pm": "picometer", "in": "inch",
    "h": "hour", "min": "minute", "s": "second", "ms": "millisecond", "µs": "microsecond", "ns": "nanosecond",
}  # fmt: skip
_SYMBOLS = {name: symbol for symbol, name in LONG_NAMES.items()} | {
    "um": "µm", "\u03bcm": "µm", "micron": "µm", "microns": "µm", "sec": "s", "msec": "ms", "usec": "µs", "us": "µs",
    "pixel": None, "pixels": None, "unknown": None, "": None,
}  # fmt: skip


def unit_symbol(name: object) -> str | None:
    """One spelling for each unit. An unfamiliar one is kept as it is."""
    text = "" if name is None else str(name).strip()
    return _SYMBOLS.get(text.lower(), text)


def in_unit(length: float, unit: str | None, wanted: str | None) -> float:
    return length * METRES[unit] / METRES[wanted] if unit != wanted and unit in METRES and wanted in METRES else length


def upright_grid(spacing: dict[str, float], unit: str | None, corner: dict[str, float] | None = None) -> Grid | None:
    """A grid along the world's axes. `corner` is where the outer corner of the first sample lies."""
    spacing = {axis: step for axis, step in spacing.items() if 0 < step < np.inf}
    if not spacing:
        return None
    affine = np.eye(4)
    for index, axis in enumerate("XYZ"):
        step = spacing.get(axis, 1.0)
        affine[index, index], affine[index, 3] = step, (corner or {}).get(axis, 0.0) + step / 2
    return grid_of(affine, unit, "".join(axis for axis in "XYZ" if axis in spacing))


def grid_of(affine: np.ndarray, unit: str | None, known: str) -> Grid:
    return Grid(tuple(map(tuple, affine.tolist())), unit, known)


def corner_of(grid: Grid) -> dict[str, float]:
    """The least corner of the first sample, along each known axis that runs with the world's."""
    affine = np.array(grid.affine)
    return {
        axis: round(float(affine[index, 3] - step / 2), 12)
        for index, axis in enumerate("XYZ")
        if (step := grid.spacing.get(axis)) and np.isclose(affine[index, index], step, rtol=1e-9, atol=0)
    }


def plain_color(samples: int) -> Color:
    """What channels are taken for where the file does not say. None is alpha."""
    return "gray" if samples == 1 else "rgb" if samples == 3 else "data"


def sample_type(dtype: np.dtype) -> np.dtype:
    """The type in native byte order, if pixels can have it."""
    if dtype.kind not in "iuf" or dtype.itemsize > 8:
        raise FormatError(f"its values are {dtype}, not integers or floats", "save it with a plain numeric type")
    return np.dtype(f"{dtype.kind}{dtype.itemsize}")


def with_native(header: Header, **entries: Any) -> Header:
    """The header with these entries of its native metadata replaced, or removed where they are None."""
    native = {key: value for key, value in {**header.metadata.native, **entries}.items() if value is not None}
    return header._replace(metadata=replace(header.metadata, native=native))


def channels_of(header: Header) -> list[dict[str, Any]]:
    """What is known of each channel; nothing if the channels are no longer those described."""
    channels = header.metadata.native.get("channels", [])
    count = header.shape[header.axes.index("C")] if "C" in header.axes else 1
    return channels if len(channels) == count else []


def real_type(header: Header) -> np.dtype:
    return np.result_type(header.dtype, np.float32) if "values" in header.metadata.native else header.dtype


def real_values(picture: Picture) -> tuple[Picture, list[str]]:
    """Apply the slope and intercept, for a format that has nowhere to keep them."""
    if "values" not in picture.header.metadata.native:
        return picture, []
    slope, intercept = picture.header.metadata.native["values"]
    dtype = real_type(picture.header)
    picture = picture._replace(header=with_native(picture.header, values=None))
    note = f"the format holds no slope and intercept, so they were applied and the values are {dtype}"
    return picture.mapped(
        lambda block: block.astype(dtype) * slope + intercept, picture.header._replace(dtype=dtype)
    ), [note]


def named_axes(header: Header, letters: str, format_name: str) -> str:
    """The leading axes as some of `letters`. Pages and other axes take the letters left over, in that order."""
    lead = header.axes[:-3]
    free = [letter for letter in letters if letter not in lead]
    if sum(axis not in letters for axis in lead) > len(free):
        raise FormatError(
            f"{format_name} cannot hold the axes {header.axes}", "write plain TIFF or .npy, or name them with --axes"
        )
    return "".join([axis if axis in letters else free.pop(0) for axis in reversed(lead)][::-1])


def uncalibrated(header: Header) -> Header:
    """The header of values that were mapped to a new range, to which no slope or display window applies."""
    native = header.metadata.native
    channels = [{key: value for key, value in one.items() if key != "window"} for one in native.get("channels", ())]
    # Writers keep what depends on the values only while these state the same type.
    own = {name: {**native[name], "dtype": None} for name in ("imagej", "nifti") if name in native}
    return with_native(header, values=None, channels=channels or None, **own)
