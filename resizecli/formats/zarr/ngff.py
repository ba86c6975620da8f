"""The metadata of an OME-NGFF multiscale image, versions 0.4 and 0.5."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from resizecli.formats.records import ZarrRecord
from resizecli.image.grid import Grid, is_invertible
from resizecli.image.header import Channel, Header, TimeStep
from resizecli.image.units import LONG_NAMES, in_unit, unit_symbol

_TYPES = {"T": "time", "C": "channel", "Z": "space", "Y": "space", "X": "space"}


def axes_of(multiscale: dict[str, Any], count: int) -> str:
    """A letter for each axis. Their names are free, so their types and their order decide."""
    axes = [axis if isinstance(axis, dict) else {"name": axis} for axis in multiscale.get("axes", "tczyx"[-count:])]
    names = [str(axis["name"]).upper() for axis in axes]
    if set(names) <= set(_TYPES):
        return "".join(names)
    space = list("XYZ")
    letters = [
        space.pop(0) if axis.get("type") == "space" else "T" if axis.get("type") == "time" else "C"
        for axis in reversed(axes)
    ]
    return "".join(reversed(letters))


def described(header: Header, attributes: dict[str, Any], letters: str) -> Header:
    """The header of the finest level, with the image's spacing, position and channels."""
    multiscale = attributes["multiscales"][0]
    scale, shift = np.ones(len(letters)), np.zeros(len(letters))
    for holder in (multiscale["datasets"][0], multiscale):
        for step in holder.get("coordinateTransformations", ()):
            scale, shift = scale * step.get("scale", 1), shift * step.get("scale", 1) + step.get("translation", 0)
    stated = [axis if isinstance(axis, dict) else {} for axis in multiscale.get("axes", letters)]
    units = {letter: unit_symbol(axis.get("unit")) for letter, axis in zip(letters, stated, strict=True)}
    space = [letter for letter in "XYZ" if letter in letters]
    affine, known = np.eye(4), ""
    for letter in space:
        row, at = "XYZ".index(letter), letters.index(letter)
        if units["X"] and not units[letter] and scale[at] == 1:
            continue
        affine[row, [row, 3]] = [in_unit(value[at], units[letter], units["X"]) for value in (scale, shift)]
        known += letter
    if not is_invertible(affine):
        raise ValueError(f"the scale is {scale.tolist()}")
    grid = Grid.of(affine, units["X"], known) if units["X"] or (affine != np.eye(4)).any() else None
    time = None
    if "T" in letters and (units["T"] or scale[letters.index("T")] != 1):
        time = TimeStep(float(scale[letters.index("T")]), units["T"])
    channels = [_channel(channel) for channel in attributes.get("omero", {}).get("channels", ())]
    return header._replace(grid=grid, channels=tuple(channels), time=time)


def _channel(stated: dict[str, Any]) -> Channel:
    color, window = bytes.fromhex(stated.get("color", "").removeprefix("#")), stated.get("window", {})
    limits = (window["start"], window["end"]) if {"start", "end"} <= window.keys() else None
    return Channel(stated.get("label") or None, (color[0], color[1], color[2]) if len(color) > 2 else None, limits)


def attributes(levels: Sequence[Header], letters: str, version: str) -> dict[str, Any]:
    """For the group that holds these levels, finest first, as the arrays 0, 1, ... with these axes."""
    first = levels[0]
    time = first.time or TimeStep(1.0)
    axes = [{"name": letter.lower(), "type": _TYPES[letter]} for letter in letters]
    for axis, letter in zip(axes, letters, strict=True):
        unit = first.grid.unit if first.grid and letter in first.grid.known else time.unit if letter == "T" else None
        if unit in LONG_NAMES:
            axis["unit"] = LONG_NAMES[unit]

    datasets, steps = [], dict.fromkeys("XYZ", 1.0)
    for number, level in enumerate(levels):
        centre = {}
        if grid := level.grid:
            steps = {letter: float(np.linalg.norm(np.array(grid.affine)[:3, "XYZ".index(letter)])) for letter in "XYZ"}
            centre = {letter: corner + steps[letter] / 2 for letter, corner in grid.corner.items()}
        elif number:
            for letter, length, before in zip(level.axes, level.shape, levels[number - 1].shape, strict=True):
                if letter in steps and length < before:
                    steps[letter] *= 2
        scale = [steps.get(letter, time.step or 1.0 if letter == "T" else 1.0) for letter in letters]
        moves = [
            {"type": "scale", "scale": scale},
            {"type": "translation", "translation": [round(centre.get(letter, 0.0), 12) for letter in letters]},
        ]
        datasets.append({"path": str(number), "coordinateTransformations": moves})

    multiscale = {"name": first.record(ZarrRecord).name or "image", "axes": axes, "datasets": datasets}
    result: dict[str, Any] = {"multiscales": [multiscale | ({"version": version} if version == "0.4" else {})]}
    if channels := _rendering(first):
        result["omero"] = {"channels": channels}
    return result if version == "0.4" else {"ome": {"version": version, **result}}


def _rendering(header: Header) -> list[dict[str, Any]]:
    channels = header.known_channels if header.shape[-1] == 1 else ()
    if header.color == "rgb" and header.shape[-1] == 3:
        channels = Channel("R", (255, 0, 0)), Channel("G", (0, 255, 0)), Channel("B", (0, 0, 255))
    limits = [0, 1] if header.dtype.kind == "f" else [np.iinfo(header.dtype).min, np.iinfo(header.dtype).max]
    rendering = []
    for channel in channels:
        start, end = channel.window or limits
        window = {"min": min(limits[0], start), "max": max(limits[1], end), "start": start, "end": end}
        color = bytes(channel.color or (255, 255, 255)).hex().upper()
        rendering.append(
            {"active": True, "color": color, "window": window} | ({"label": channel.name} if channel.name else {})
        )
    return rendering
