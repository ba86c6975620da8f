"""ImageJ's hyperstacks: calibration in the description, and display settings in a tag of its own."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import tifffile

from resizecli.formats import science
from resizecli.formats.tiff import samples, tags
from resizecli.image.header import Header

# Display settings, and the function that calibrates values.
_KEPT = ("mode", "loop", "fps", "min", "max", "cf", "c0", "c1", "c2", "c3", "c4", "vunit", "zeroclip")
_TIFFFILE_VERSION = "1.11a"


def _unescaped(text: object) -> str | None:
    return None if text is None else str(text).encode("latin-1", "backslashreplace").decode("unicode_escape", "ignore")


def _escaped(value: object) -> object:
    """Text as ImageJ spells it, in ASCII and on one line."""
    if not isinstance(value, str):
        return value
    return "".join(char if " " <= char <= "~" else f"\\u{ord(char):04X}" for char in value)


def described(header: Header, page: Any, found: dict[str, Any]) -> Header:
    """The header, with what ImageJ's metadata adds."""
    unit = science.unit_symbol(_unescaped(found.get("unit")))
    resolution, spacing = tags.resolution_of(page), {}
    if resolution and (unit or (page.resolutionunit == 1 and (resolution != (1, 1) or "spacing" in found))):
        spacing = {"X": 1 / resolution[0], "Y": 1 / resolution[1]}
    # ImageJ leaves out a spacing of 1; other writers leave out one they do not know.
    if "spacing" in found or (unit and "Z" in header.axes and found["ImageJ"] != _TIFFFILE_VERSION):
        spacing["Z"] = abs(float(found.get("spacing", 1)))
    for axis in spacing:
        own_unit = science.unit_symbol(_unescaped(found.get(f"{axis.lower()}unit")))
        spacing[axis] = science.in_unit(spacing[axis], own_unit, unit)
    corner = {axis: -float(found.get(f"{axis.lower()}origin", 0)) * step for axis, step in spacing.items()}
    grid = science.upright_grid(spacing, unit, corner)

    luts = found.get("LUTs", [])
    luts = luts if isinstance(luts, list) else [luts]
    if not luts and page.colormap is not None and header.color == "gray":
        luts = [samples.color_table(page, 8).T]
    ranges, labels = found.get("Ranges", ()), found.get("Labels", [])
    labels = [labels] if isinstance(labels, str) else labels
    count = header.shape[header.axes.index("C")] if "C" in header.axes else 1
    channels: list[dict[str, Any]] = [{} for _ in range(count)]
    for index, channel in enumerate(channels):
        if len(luts) == count and np.shape(luts[index]) == (3, 256):
            channel |= {"color": luts[index][:, -1].tolist(), "lut": luts[index].tobytes().hex()}
        if len(ranges) == 2 * count:
            channel["window"] = list(ranges[2 * index : 2 * index + 2])
        if count > 1 and header.axes[-4] == "C" and len(set(labels[index::count])) == 1 and labels[index]:
            channel["name"] = labels[index]
    time = (
        {"step": float(found["finterval"]), "unit": science.unit_symbol(_unescaped(found.get("tunit", "s")))}
        if found.get("finterval")
        else None
    )
    own = {
        "settings": {key: found[key] for key in _KEPT if key in found},
        "dtype": header.dtype.name,
        "info": found.get("Info"),
        "labels": labels,
    }
    header = header._replace(grid=grid, metadata=replace(header.metadata, dpi=None) if grid else header.metadata)
    return science.with_native(header, imagej=own, channels=channels if any(channels) else None, time=time)


def can_hold(header: Header) -> bool:
    lead = header.axes[:-3]
    gray = header.shape[-1] == 1 and header.dtype.name in ("uint8", "uint16", "int16", "float32")
    rgb = header.shape[-1] == 3 and header.color == "rgb" and header.dtype == np.uint8
    return (gray or rgb) and set(lead) <= {*"TZC"}


def _lut(channel: dict[str, Any]) -> np.ndarray:
    if "lut" in channel:
        return np.frombuffer(bytes.fromhex(channel["lut"]), np.uint8).reshape(3, 256)
    return (np.outer(channel.get("color", (255, 255, 255)), np.arange(256)) // 255).astype(np.uint8)


def arguments(header: Header) -> dict[str, Any]:
    """For `TiffWriter.write`. The leading axes must be in the order TZC."""
    native, grid = header.metadata.native, header.grid
    own, channels = native.get("imagej", {}), science.channels_of(header)
    same_values = own.get("dtype", header.dtype.name) == header.dtype.name
    settings = {key: value for key, value in own.get("settings", {}).items() if same_values or key in _KEPT[:3]}
    result: dict[str, Any] = {}
    if grid:
        spacing = grid.spacing
        if "X" in spacing and "Y" in spacing:
            result |= {"resolution": (1 / spacing["X"], 1 / spacing["Y"]), "resolutionunit": 1}
        if "Z" in spacing:
            settings["spacing"] = spacing["Z"]
        if grid.unit:
            settings["unit"] = {"µm": "um", "in": "inch"}.get(grid.unit, grid.unit)
        for axis, corner in science.corner_of(grid).items():
            if corner:
                settings[f"{axis.lower()}origin"] = round(-corner / spacing[axis], 9)
    if "T" in header.axes and (time := native.get("time")):
        settings["finterval"] = time["step"]
        if time["unit"] not in ("s", None):
            settings["tunit"] = time["unit"]

    planes, blocks = math.prod(header.shape[:-3]), {}
    if any("color" in channel for channel in channels) and header.color == "gray":
        if len(channels) > 1:
            blocks["LUTs"] = [_lut(channel) for channel in channels]
            settings.setdefault("mode", "composite")
        elif header.dtype == np.uint8:
            result |= {"photometric": "palette", "colormap": _lut(channels[0]).astype(np.uint16) * 257}
        else:
            result["extratags"] = [(320, 3, 768, (_lut(channels[0]).astype(np.uint16) * 257).ravel().tolist(), True)]
    if channels and same_values and all("window" in channel for channel in channels):
        blocks["Ranges"] = [limit for channel in channels for limit in channel["window"]]
    if len(own.get("labels", ())) == planes:
        blocks["Labels"] = own["labels"]
    elif any("name" in channel for channel in channels):
        blocks["Labels"] = [channel.get("name", "") for channel in channels] * (planes // len(channels))
    if own.get("info"):
        blocks["Info"] = own["info"]

    settings = {key: _escaped(value) for key, value in settings.items()}
    result["description"] = tifffile.imagej_description(
        header.shape, header.axes, rgb=header.shape[-1] == 3, **settings
    )
    result["extratags"] = [*result.get("extratags", ()), *tifffile.imagej_metadata_tag(blocks, "<")]
    return result
