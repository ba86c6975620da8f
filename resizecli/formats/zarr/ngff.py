"""The metadata of an OME-NGFF multiscale image, read up to version 0.6 and written as 0.4 or 0.5."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from resizecli.errors import FormatError
from resizecli.formats.common.documents import FieldError, typed, wrong
from resizecli.formats.records import ZarrRecord
from resizecli.formats.zarr import display
from resizecli.image.grid import Grid, is_invertible
from resizecli.image.header import Header, TimeStep
from resizecli.image.units import LONG_NAMES, in_unit, unit_symbol

_TYPES = {"T": "time", "C": "channel", "Z": "space", "Y": "space", "X": "space"}


class _Axis(NamedTuple):
    name: str
    type: str | None = None
    unit: str | None = None


class _System(NamedTuple):
    name: str
    axes: tuple[_Axis, ...]


class _Transformation(NamedTuple):
    type: str | None = None
    output: Any = None  # The name of a coordinate system, or an object that has it.
    transformations: tuple[Any, ...] = ()  # Of a sequence.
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
    coordinateSystems: tuple[_System, ...] = ()  # From version 0.6, in place of `axes`.


def multiscale_of(attributes: dict[str, Any]) -> Multiscale:
    """The first of a group's images, in the terms of version 0.5. This and the next two functions raise FieldError."""
    version = str(attributes.get("version", "0.5")) if "ome" in attributes else "0.4"
    if not re.match(r"0\.[1-6](?!\d)", version):
        raise FormatError(f"it is OME-NGFF {version}, and only versions up to 0.6 are read", "save it as version 0.5")
    stated = typed(attributes["multiscales"], tuple[Multiscale, ...], "multiscales")
    if not stated or not stated[0].datasets:
        raise FieldError("multiscales[0].datasets is missing or empty")
    image = stated[0]
    if not image.coordinateSystems:
        if not image.axes and version.startswith("0.6"):
            raise FieldError("multiscales[0].coordinateSystems is missing")
        return image
    # The levels lead to one system. The image's own transformations lead from there to the others.
    outputs = [step.output for step in image.datasets[0].coordinateTransformations]
    names = [output.get("name") if isinstance(output, dict) else output for output in outputs]
    system = next((one for one in image.coordinateSystems if one.name in names), image.coordinateSystems[0])
    return image._replace(axes=system.axes, coordinateTransformations=())


def _in_turn(steps: Iterable[_Transformation]) -> Iterator[_Transformation]:
    for step in steps:
        if step.type == "sequence":
            yield from _in_turn(typed(list(step.transformations), tuple[_Transformation, ...], "transformations"))
        elif step.scale is not None or step.translation is not None:
            yield step
        elif step.type != "identity":
            raise FormatError(
                f"its transformation of type {step.type!r} is not read: only listed scales and translations are",
                "give the folder of one array inside it, with --source-spacing",
            )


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
    """The header of its first level, with the image's spacing, position and time step."""
    scale, shift = np.ones(len(letters)), np.zeros(len(letters))
    for step in _in_turn((*multiscale.datasets[0].coordinateTransformations, *multiscale.coordinateTransformations)):
        for name, numbers in (("scale", step.scale), ("translation", step.translation)):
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
    else:  # A scale of 1 without a unit is no spacing, but a result must still lie over its source.
        is_stated = units["X"] or (affine != np.eye(4)).any()
        header = header._replace(grid=Grid.of(affine, units["X"], known if is_stated else ""))
    if "T" in letters:
        header = header.with_record(header.record(ZarrRecord)._replace(time_start=float(shift[letters.index("T")])))
    if "T" in letters and (units["T"] or scale[letters.index("T")] != 1):
        header = header._replace(time=TimeStep(float(scale[letters.index("T")]), units["T"]))
    return header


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
        centre = {"T": first.record(ZarrRecord).time_start}
        if grid := level.grid:
            steps = {letter: float(np.linalg.norm(np.array(grid.affine)[:3, "XYZ".index(letter)])) for letter in "XYZ"}
            centre |= {
                letter: corner + steps[letter] / 2
                for letter, corner in grid._replace(known=grid.known or "XYZ").corner.items()
            }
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
    result |= display.attributes(first, version)
    return result if version == "0.4" else {"ome": {"version": version, **result}}
