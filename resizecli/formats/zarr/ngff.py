"""The metadata of an OME-NGFF multiscale image, versions 0.4 and 0.5."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from resizecli.formats.common.documents import FieldError, typed, wrong
from resizecli.formats.records import ZarrRecord
from resizecli.image.grid import Grid, is_invertible
from resizecli.image.header import Channel, Header, TimeStep
from resizecli.image.units import LONG_NAMES, in_unit, unit_symbol

_TYPES = {"T": "time", "C": "channel", "Z": "space", "Y": "space", "X": "space"}


class _Axis(NamedTuple):
    name: str
    type: str | None = None
    unit: str | None = None


class _Transformation(NamedTuple):
    scale: tuple[float, ...] | None = None
    translation: tuple[float, ...] | None = None


class _Dataset(NamedTuple):
    path: str
    coordinateTransformations: tuple[_Transformation, ...] = ()


class Multiscale(NamedTuple):
    datasets: tuple[_Dataset, ...]
    axes: tuple[_Axis | str, ...] = ()  # Bare names before version 0.4.
    name: str | None = None
    coordinateTransformations: tuple[_Transformation, ...] = ()


class _Window(NamedTuple):
    start: float | None = None
    end: float | None = None


class _Rendering(NamedTuple):
    label: str | None = None
    color: str | None = None
    window: _Window = _Window()


class _Omero(NamedTuple):
    channels: tuple[_Rendering, ...] = ()


def multiscale_of(attributes: dict[str, Any]) -> Multiscale:
    """The first of a group's images. This and the next two functions raise FieldError."""
    stated = typed(attributes["multiscales"], tuple[Multiscale, ...], "multiscales")
    if not stated or not stated[0].datasets:
        raise FieldError("multiscales[0].datasets is missing or empty")
    return stated[0]


def _axes(multiscale: Multiscale, count: int) -> list[_Axis]:
    axes = [_Axis(axis) if isinstance(axis, str) else axis for axis in multiscale.axes or "tczyx"[-count:]]
    if len(axes) != count:
        raise wrong("multiscales[0].axes", [axis.name for axis in axes], f"the {count} axes of its array")
    return axes


def axes_of(multiscale: Multiscale, count: int) -> str:
    """A letter for each axis. Their names are free, so their types and their order decide."""
    axes = _axes(multiscale, count)
    letters = [axis.name.upper() for axis in axes]
    if not set(letters) <= set(_TYPES):
        space = iter("XYZ")
        letters = [
            next(space, "X") if axis.type == "space" else "T" if axis.type == "time" else "C" for axis in axes[::-1]
        ][::-1]
    if len(set(letters)) < count or not {"Y", "X"} <= set(letters):
        raise wrong("multiscales[0].axes", [axis.name for axis in axes], "y and x with at most one each of t, c and z")
    return "".join(letters)


def placed(header: Header, multiscale: Multiscale, letters: str, notes: list[str]) -> Header:
    """The header of the finest level, with the image's spacing, position and time step."""
    scale, shift = np.ones(len(letters)), np.zeros(len(letters))
    for step in (*multiscale.datasets[0].coordinateTransformations, *multiscale.coordinateTransformations):
        for name, numbers in step._asdict().items():
            if numbers is not None and not (len(numbers) == len(letters) and np.isfinite(numbers).all()):
                raise wrong(f"the {name} of coordinateTransformations", numbers, f"{len(letters)} numbers")
        with np.errstate(over="ignore", invalid="ignore"):
            scale, shift = scale * (step.scale or 1), shift * (step.scale or 1) + (step.translation or 0)
    units = {
        letter: unit_symbol(axis.unit) for letter, axis in zip(letters, _axes(multiscale, len(letters)), strict=True)
    }
    affine, known = np.eye(4), ""
    for row, letter in enumerate("XYZ"):
        if (at := letters.find(letter)) < 0 or (units["X"] and not units[letter] and scale[at] == 1):
            continue
        affine[row, [row, 3]] = [in_unit(value[at], units[letter], units["X"]) for value in (scale, shift)]
        known += letter
    if not is_invertible(affine):
        notes.append(f"its scale of {scale.tolist()} is faulty and was left out")
    elif units["X"] or (affine != np.eye(4)).any():
        header = header._replace(grid=Grid.of(affine, units["X"], known))
    if "T" in letters and (units["T"] or scale[letters.index("T")] != 1):
        header = header._replace(time=TimeStep(float(scale[letters.index("T")]), units["T"]))
    return header


def channels_of(attributes: dict[str, Any], notes: list[str]) -> tuple[Channel, ...]:
    """These only say how to display the image, so a fault in them is no reason to refuse it."""
    try:
        stated = typed(attributes.get("omero") or {}, _Omero, "omero").channels
        return tuple(_channel(channel, f"omero.channels[{at}]") for at, channel in enumerate(stated))
    except FieldError as error:
        notes.append(f"the channels that it states are faulty and were left out: {error}")
        return ()


def _channel(stated: _Rendering, field: str) -> Channel:
    start, end = stated.window
    channel = Channel(stated.label or None, window=None if start is None or end is None else (start, end))
    if not stated.color:
        return channel
    try:
        red, green, blue = bytes.fromhex(stated.color.removeprefix("#"))[:3]
    except ValueError:
        raise wrong(f"{field}.color", stated.color, "six hexadecimal digits") from None
    return channel._replace(color=(red, green, blue))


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
        scale = [(time.step or 1.0) if letter == "T" else steps.get(letter, 1.0) for letter in letters]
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
