"""ImageJ's hyperstacks: calibration in the description, and display settings in a tag of its own."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import tifffile

from resizecli.formats.records import ImageJRecord, TiffRecord
from resizecli.formats.tiff import samples, tags
from resizecli.image import units
from resizecli.image.grid import Grid
from resizecli.image.header import Calibration, Channel, Header, TimeStep

# Display settings, and the function that calibrates values.
_KEPT = ("mode", "loop", "fps", "min", "max", "cf", "c0", "c1", "c2", "c3", "c4", "vunit", "zeroclip")
TAG = 50839
_STRAIGHT_LINE = 0  # Among the calibration functions.
_EXTRAS = {"ROI": "ROIs", "Overlays": "overlays", "Plot": "a plot"}
_TIFFFILE_VERSION = "1.11a"


def _unescaped(text: object) -> str | None:
    return None if text is None else str(text).encode("latin-1", "backslashreplace").decode("unicode_escape", "ignore")


def _escaped(value: object) -> object:
    """Text as ImageJ spells it, in ASCII and on one line."""
    if not isinstance(value, str):
        return value
    return "".join(char if " " <= char <= "~" else f"\\u{ord(char):04X}" for char in value)


def _without_surrogates(text: str) -> str:
    return text.encode(errors="replace").decode()


def _is_setting(key: str, value: object) -> bool:
    """Settings are kept under every policy, so only a unit may be free text."""
    return not isinstance(value, str) or key == "vunit" or value in ("composite", "color", "grayscale", "gray")


def described(header: Header, page: Any, found: dict[str, Any]) -> Header:
    """The header, with what ImageJ's metadata adds."""
    unit = units.unit_symbol(_unescaped(found.get("unit")))
    resolution, spacing = tags.resolution_of(page), {}
    if resolution and (unit or (page.resolutionunit == 1 and (resolution != (1, 1) or "spacing" in found))):
        spacing = {"X": 1 / resolution[0], "Y": 1 / resolution[1]}
    # ImageJ leaves out a spacing of 1; other writers leave out one they do not know.
    if "spacing" in found or (unit and "Z" in header.axes and found["ImageJ"] != _TIFFFILE_VERSION):
        spacing["Z"] = abs(float(found.get("spacing", 1)))
    for axis in spacing:
        own_unit = units.unit_symbol(_unescaped(found.get(f"{axis.lower()}unit")))
        spacing[axis] = units.in_unit(spacing[axis], own_unit, unit)
    corner = {axis: -float(found.get(f"{axis.lower()}origin", 0)) * step for axis, step in spacing.items()}
    grid = Grid.along_axes(spacing, unit, corner)

    luts = found.get("LUTs", [])
    luts = luts if isinstance(luts, list) else [luts]
    if not luts and page.colormap is not None and header.color == "gray":
        luts = [samples.color_table(page, 8).T]
    ranges, labels = found.get("Ranges", ()), found.get("Labels", [])
    labels = [labels] if isinstance(labels, str) else labels
    count, channels = header.length("C"), []
    names = labels[:count]
    named = count > 1 and header.axes[-4] == "C" and labels == names * (len(labels) // count)
    named = named and len(set(names)) == count and "\n" not in "".join(names)
    for index in range(count):
        channel = Channel()
        if len(luts) == count and np.shape(luts[index]) == (3, 256):
            channel = Channel(color=tuple(luts[index][:, -1].tolist()), lut=luts[index].tobytes())
        if len(ranges) == 2 * count:
            channel = channel._replace(window=(ranges[2 * index], ranges[2 * index + 1]))
        if named:
            channel = channel._replace(name=labels[index] or None)
        channels.append(channel)
    step, time_unit = float(found.get("finterval") or 0), units.unit_symbol(_unescaped(found.get("tunit", "s")))
    settings = {key: found[key] for key in _KEPT if key in found and _is_setting(key, found[key])}
    if found.get("cf") == _STRAIGHT_LINE and header.dtype.kind != "f" and header.color == "gray":
        slope, intercept = float(found["c1"]), float(found["c0"])
        if header.dtype == np.int16:  # ImageJ holds signed samples 32768 higher, and calibrates those.
            intercept += 32768 * slope
        if slope and math.isfinite(slope + intercept) and (slope, intercept) != (1, 0):
            record = header.record(TiffRecord)._replace(calibrated=True)
            header = header._replace(calibration=Calibration(slope, intercept)).with_record(record)
    return header._replace(
        grid=grid,
        metadata=replace(header.metadata, dpi=None) if grid else header.metadata,
        channels=tuple(channels) if any(map(any, channels)) else (),
        time=TimeStep(step, time_unit) if step else None,
    ).with_record(ImageJRecord(settings, header.dtype.name, found.get("Info"), tuple(labels)))


def extras(found: object) -> list[str]:
    """Name the content among the values of ImageJ's tag."""
    return [title for key, title in _EXTRAS.items() if key in found] if isinstance(found, dict) else []


def can_hold(header: Header) -> bool:
    lead = header.axes[:-3]
    gray = header.shape[-1] == 1 and header.dtype.name in ("uint8", "uint16", "int16", "float32")
    rgb = header.shape[-1] == 3 and header.color == "rgb" and header.dtype == np.uint8
    # Its resolution is a ratio of 32-bit integers.
    fits = not header.grid or all(1e-9 < header.grid.spacing.get(axis, 1) < 1e9 for axis in "XY")
    return (gray or rgb) and fits and set(lead) <= {*"TZC"}


def _lut(channel: Channel) -> np.ndarray:
    if channel.lut:
        return np.frombuffer(channel.lut, np.uint8).reshape(3, 256)
    return (np.outer(channel.color or (255, 255, 255), np.arange(256)) // 255).astype(np.uint8)


def arguments(header: Header) -> dict[str, Any]:
    """Return the keywords for `TiffWriter.write`. The leading axes must be in the order TZC."""
    own, grid, channels = header.record(ImageJRecord), header.grid, header.known_channels
    same_values = own.dtype == header.dtype.name or own not in header.records
    settings: dict[str, Any] = {key: value for key, value in own.settings.items() if same_values or key in _KEPT[:3]}
    result: dict[str, Any] = {}
    if grid:
        spacing = grid.spacing
        if "X" in spacing and "Y" in spacing:
            result |= {"resolution": (1 / spacing["X"], 1 / spacing["Y"]), "resolutionunit": 1}
        if "Z" in spacing:
            settings["spacing"] = spacing["Z"]
        if grid.unit:
            settings["unit"] = {"µm": "um", "in": "inch"}.get(grid.unit, grid.unit)
        for axis, corner in grid.corner.items():
            if corner:
                settings[f"{axis.lower()}origin"] = round(-corner / spacing[axis], 9)
    if "T" in header.axes and (time := header.time):
        settings["finterval"] = time.step
        if time.unit and time.unit != "s":
            settings["tunit"] = time.unit

    planes, blocks = math.prod(header.shape[:-3]), dict[str, Any]()
    if any(channel.color for channel in channels) and header.color == "gray":
        if len(channels) > 1:
            blocks["LUTs"] = [_lut(channel) for channel in channels]
            settings.setdefault("mode", "composite")
        elif header.dtype == np.uint8:
            result |= {"photometric": "palette", "colormap": _lut(channels[0]).astype(np.uint16) * 257}
        else:
            result["extratags"] = [(320, 3, 768, (_lut(channels[0]).astype(np.uint16) * 257).ravel().tolist(), True)]
    if channels and same_values and all(channel.window for channel in channels):
        blocks["Ranges"] = [limit for channel in channels for limit in channel.window or ()]
    if len(own.labels) == planes:
        blocks["Labels"] = list(map(_without_surrogates, own.labels))
    elif any(channel.name for channel in channels):
        blocks["Labels"] = [_without_surrogates(channel.name or "") for channel in channels] * (planes // len(channels))
    if own.info:
        blocks["Info"] = _without_surrogates(own.info)

    settings = {key: _escaped(value) for key, value in settings.items()}
    result["description"] = tifffile.imagej_description(
        header.shape, header.axes, rgb=header.shape[-1] == 3, **settings
    )
    result["extratags"] = [*result.get("extratags", ()), *tifffile.imagej_metadata_tag(blocks, "<")]
    return result
