"""--stack: a folder of numbered slices as one volume."""

import itertools
import os
import re
from collections.abc import Callable

import numpy as np

from resizecli.errors import FormatError, ResizeError
from resizecli.formats.catalog import format_for_suffix, split_suffix
from resizecli.formats.common.regions import RegionReader
from resizecli.formats.options import ReadOptions
from resizecli.formats.reader import Reader
from resizecli.image.header import Header
from resizecli.image.lazy import Region, Shape, extent
from resizecli.locations import Location, local
from resizecli.locations.globs import Globs

_HINT = "choose one volume's slices with --include or --exclude"


def _matching(folder: Location, names: list[str], globs: tuple[str, ...]) -> set[str]:
    """The names that a glob matches. It sees as many of the path's last components as it has itself."""
    parents, found = local.abspath(folder.path).split("/"), set()
    for glob in globs:
        depth, pattern = glob.removeprefix("./").removeprefix("**/").strip("/").count("/"), Globs([glob])
        found |= {name for name in names if pattern.match("/".join([*parents, name][-1 - depth :]))}
    return found


def slices_in(folder: Location, include: tuple[str, ...], exclude: tuple[str, ...]) -> list[str]:
    """The names of the folder's pictures, in the order of the one number in which they differ."""
    files_in_it = [name for name, is_folder in folder.listing().items() if not (is_folder or name.startswith("."))]
    names = [name for name in files_in_it if format_for_suffix(split_suffix(name)[1])]
    # Where no slice matches --include, the folder was taken by its own name.
    names = sorted((_matching(folder, names, include) or set(names)) - _matching(folder, names, exclude))
    if not names:
        raise FormatError("the folder holds no slices", "give the folder that holds the pictures themselves")
    parts = {name: re.split(r"([0-9]+)", split_suffix(name)[0]) for name in names}
    for name in names:
        if parts[name][::2] != parts[names[0]][::2]:
            raise FormatError(f"{names[0]} and {name} differ by more than a number", _HINT)
    numbers = {name: [int(digits) for digits in parts[name][1::2]] for name in names}
    varying = sum(len(set(column)) > 1 for column in zip(*numbers.values(), strict=True))
    names.sort(key=numbers.__getitem__)
    if varying > 1:
        raise FormatError(f"{varying} numbers vary from {names[0]} to {names[-1]}, so their order is unclear", _HINT)
    for before, after in itertools.pairwise(names):
        step = sum(numbers[after]) - sum(numbers[before])
        if step == 0:
            raise FormatError(f"{before} and {after} have the same number", _HINT)
        if step > 1:
            raise FormatError(
                f"the numbering skips from {before} to {after}", "restore the missing slices, or renumber"
            )
    return names


def _summary(header: Header) -> str:
    size = "x".join(map(str, header.shape[-2::-1]))
    turned = f", orientation {header.orientation}" if header.orientation > 1 else ""
    return f"{size} {header.axes[-2::-1]} {header.dtype} {header.color} with {header.shape[-1]} samples{turned}"


class StackReader(RegionReader):
    """Slices are opened as they are read, since there may be more of them than files that can be open."""

    format = "tiff"  # What the volume is written as, unless told otherwise.

    def __init__(
        self, folder: Location, options: ReadOptions, open_slice: Callable[[str, ReadOptions], Reader]
    ) -> None:
        self._open_slice = open_slice
        self._paths = [local.join(folder.path, name) for name in slices_in(folder, *options.slices)]
        self._options = ReadOptions(labels=options.labels, orient=options.orient, max_pixels=options.max_pixels)
        notes: dict[str, None] = {}
        self._extras: dict[str, None] = {}
        for number, path in enumerate(self._paths):
            name = os.path.basename(path)
            with self._open(path) as reader:
                header = reader.headers[0]
                notes |= dict.fromkeys(reader.notes)
                self._extras |= dict.fromkeys(reader.extras())
                if len(reader.headers) > 1 or header.length("Z") > 1 or header.animation:
                    raise FormatError(f"{name} holds more than one slice", "leave out --stack")
                if not number:
                    self._slice, self._grain, self.dialect = header, reader.grain(0), reader.dialect
                elif _summary(header) != _summary(self._slice):
                    first = os.path.basename(self._paths[0])
                    raise FormatError(f"{name} is {_summary(header)}, but {first} is {_summary(self._slice)}", _HINT)
                elif header.calibration != self._slice.calibration:
                    raise FormatError(f"{name} has a slope and intercept of its own", _HINT)
                elif str(header.nodata) != str(self._slice.nodata):  # As text, NaN equals itself.
                    raise FormatError(f"{name} has a no-data value of its own", _HINT)
        first_slice = self._slice
        self._kept = [axis for axis, letter in enumerate(first_slice.axes) if letter != "Z"]
        shape = (len(self._paths), *(first_slice.shape[axis] for axis in self._kept))
        self.headers = [first_slice._replace(shape=shape, axes="Z" + first_slice.axes.replace("Z", ""))]
        self.notes = list(notes)

    def _open(self, path: str) -> Reader:
        try:
            return self._open_slice(path, self._options)
        except ResizeError as error:
            raise _named(path, error) from error

    def decode(self, series: int, region: Region) -> np.ndarray:
        out = np.empty(extent(region), self._slice.dtype)
        asked = dict(zip(self._kept, region[1:], strict=True))
        within = tuple(asked.get(axis, slice(0, 1)) for axis in range(len(self._slice.shape)))
        for plane, path in zip(out, self._paths[region[0]], strict=True):
            with self._open(path) as reader:
                try:
                    plane[...] = reader.array()[within].reshape(plane.shape)
                except ResizeError as error:
                    raise _named(path, error) from error
        return out

    def extras(self) -> list[str]:
        return list(self._extras)

    def grain(self, series: int) -> Shape:
        return (1, *(self._grain[axis] for axis in self._kept))


def _named(path: str, error: ResizeError) -> FormatError:
    return FormatError(f"{os.path.basename(path)}: {error.message}", error.hint)
