"""OME-Zarr images, and bare Zarr arrays."""

import base64
import itertools
import math
import os
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np
import zarr
from zarr.storage import LocalStore

from resizecli.errors import FormatError, ResizeError, changed_during_run
from resizecli.formats import selection
from resizecli.formats.common.axes import guess_axes
from resizecli.formats.common.documents import FieldError, typed, wrong
from resizecli.formats.common.regions import LazyArray, RegionReader
from resizecli.formats.options import ReadOptions
from resizecli.formats.reader import Reader
from resizecli.formats.records import ZarrRecord
from resizecli.formats.zarr import display, members, ngff
from resizecli.image.header import Block, Calibration, Header, Metadata
from resizecli.image.lazy import Region, Shape
from resizecli.image.samples import held_value, sample_type
from resizecli.locations import Location, is_url, locate

_SERIES = "bioformats2raw.layout"
_DIMENSIONS = {"time": "T", "band": "C", "channel": "C", "lat": "Y", "latitude": "Y", "lon": "X", "longitude": "X"}
_NODATA = ("_FillValue", "missing_value", "nodata")
_SCALING = {"scale_factor": 1, "add_offset": 0}
_UNDERSTOOD = {
    "multiscales",
    "omero",
    "version",
    "ome",
    "_creator",
    "_ARRAY_DIMENSIONS",
    "image-label",
    _SERIES,
    *_NODATA,
    *_SCALING,
}


class _WatchedStore(LocalStore):
    """Zarr takes a missing chunk for a blank one, which is wrong if the chunk went while it was being read."""

    since: int | None = None  # When the headers had been read, in nanoseconds.

    async def get(self, key: str, *arguments: Any, **keywords: Any) -> Any:
        found = await super().get(key, *arguments, **keywords)
        if found is None and self.since:
            folder = next(parent for parent in (self.root / key).parents if parent.exists())
            if not folder.is_relative_to(self.root) or self.since <= folder.stat().st_mtime_ns <= time.time_ns():
                raise changed_during_run()
        return found


class ZarrReader(RegionReader):
    """Each array as stored, with an axis of length 1 added. `open_reader` then names the axes."""

    format = "zarr"

    def __init__(self, arrays: list[Any], extras: list[str], coarser: Sequence[tuple[Any, list[str]]] = ()) -> None:
        """`coarser` has, for each array, its group and the paths of its lower resolutions."""
        self._arrays, self._extras, self._coarser, self.notes = arrays, extras, coarser, []
        self.has_levels = any(paths for _, paths in coarser)
        self.headers = []
        for array in arrays:
            guess_axes(array.shape)  # Refuses too few axes, or too many.
            dtype = sample_type(array.dtype)
            header = Header((*array.shape, 1), "IJKLYX"[-array.ndim :] + "S", dtype, "gray")
            self.headers.append(_with_declarations(header, array, self.notes))

    def decode(self, series: int, region: Region) -> np.ndarray:
        return self._arrays[series][region[:-1]].astype(self.headers[series].dtype, copy=False)[..., None]

    def stored_levels(self, series: int) -> Iterator[LazyArray]:
        group, paths = self._coarser[series]
        for path in paths:
            yield ZarrReader([_level(group, path)], []).array()

    def extras(self) -> list[str]:
        return self._extras

    def grain(self, series: int) -> Shape:
        return (*self._arrays[series].chunks, 1)


def _with_declarations(header: Header, array: Any, notes: list[str]) -> Header:
    """The header, with the no-data value, slope and intercept that xarray, GDAL and the CF conventions state."""
    stated = dict(array.attrs)
    nodata = next((stated[key] for key in _NODATA if stated.get(key) is not None), None)
    if isinstance(nodata, str) and len(nodata) == 12 and nodata.endswith("="):  # xarray's spelling of a float.
        nodata = np.frombuffer(base64.b64decode(nodata), "<f8").item()
    if nodata is None and "_ARRAY_DIMENSIONS" in stated:  # A fill value of 0 is every writer's default.
        nodata = array.metadata.fill_value or None
    if nodata is not None:
        header = header._replace(nodata=held_value(nodata, header.dtype, notes))
    slope, intercept = (typed(stated.get(key, usual), float, key) for key, usual in _SCALING.items())
    is_scaled = slope and math.isfinite(slope + intercept) and (slope, intercept) != (1, 0)
    return header._replace(calibration=Calibration(slope, intercept)) if is_scaled else header


def open_reader(source: Location, options: ReadOptions) -> Reader:
    store = _store_at(source.path)
    try:
        root = zarr.open(store=store, mode="r")
        attributes = cache(partial(_member_attributes, root))
        if isinstance(root, zarr.Group) and "plate" in _attributes(root):
            plate = members.fields_of(source.path, attributes)
            first = _open(root.get(plate.paths[0]), os.path.join(source.path, plate.paths[0]), options)
            reader: Reader = selection.Selection(first, [selection.View.of(first.headers[0], 0)], [plate.title])
            reader.members = plate
        else:
            reader = _open(root, source.path, options)
            if members.LABELS in reader.extras() and _SERIES not in _attributes(root):
                reader.members = members.labels_of(source.path, attributes)
    except FieldError as error:
        raise FormatError(
            f"its OME-Zarr metadata is faulty: {error}", "correct that field, or give the folder of one array inside it"
        ) from error
    store.since = time.time_ns()
    return reader


def _store_at(path: str) -> Any:
    if is_url(path):
        from resizecli.formats.zarr.remote import RemoteStore  # Only a URL needs it.

        return RemoteStore(path)
    return _WatchedStore(os.path.abspath(path), read_only=True)


def _open(root: Any, path: str, options: ReadOptions) -> Reader:
    if isinstance(root, zarr.Array):
        reader = ZarrReader([root], [])
        try:
            if found := _parent_image(path):
                return selection.Selection(reader, [_image_view(reader, 0, *found, options)])
        except (FieldError, FormatError) as error:
            reason = error.message if isinstance(error, FormatError) else error
            reader.notes.append(f"it was read as a bare array, since its group is not understood: {reason}")
        # A guess keeps the stored order, to which --axes refers.
        letters = (not options.axes and _dimension_letters(root)) or guess_axes(root.shape)
        return selection.Selection(reader, [_view(reader, 0, root, letters, None)])
    groups = [root]
    if root is not None and _SERIES in _attributes(root):
        groups = list(itertools.takewhile(lambda group: group is not None, map(root.get, map(str, itertools.count()))))
    if not groups or not all(isinstance(group, zarr.Group) and "multiscales" in _attributes(group) for group in groups):
        raise FormatError("this Zarr group is no OME-Zarr image", "give the folder of one image or array inside it")
    images = [ngff.multiscale_of(_attributes(group)) for group in groups]
    arrays = [_level(group, image.datasets[0].path) for group, image in zip(groups, images, strict=True)]
    coarser = [(group, [one.path for one in image.datasets[1:]]) for group, image in zip(groups, images, strict=True)]
    reader = ZarrReader(arrays, _extras(path, groups, images, groups[0] is not root), coarser)
    views = [_image_view(reader, number, groups[number], image, options) for number, image in enumerate(images)]
    return selection.Selection(reader, views)


def _parent_image(path: str) -> tuple[Any, ngff.Multiscale] | None:
    """The group that lists this array as a level, and its image with only that level."""
    level = path if is_url(path) else os.path.abspath(path)
    for folder in (parent := os.path.dirname(level), os.path.dirname(parent)):
        try:
            if is_url(path) and not is_url(folder):
                break
            group = zarr.open_group(_store_at(folder), mode="r")
        except (OSError, ValueError, ResizeError):
            continue
        if "multiscales" in _attributes(group):
            image = ngff.multiscale_of(_attributes(group))
            for dataset in image.datasets:
                if os.path.join(folder, dataset.path.strip("/")) == level:
                    return group, image._replace(datasets=(dataset,))
    return None


def _image_view(
    reader: ZarrReader, number: int, group: Any, image: ngff.Multiscale, options: ReadOptions
) -> selection.View:
    letters = ngff.axes_of(image, len(reader.headers[number].shape) - 1)
    view = _view(reader, number, group, letters, image.name)
    header = display.described(ngff.placed(view.header, image, letters, reader.notes), _attributes(group), reader.notes)
    view = replace(view, header=header)
    if options.axes or not display.is_rgb(header):
        return view
    return selection.relabelled(view, header.axes[:-1].replace("C", "S"))


def _attributes(node: Any) -> dict[str, Any]:
    stated = dict(node.attrs)
    if not isinstance(stated.get("ome", {}), dict):
        raise wrong("ome", stated["ome"], "an object")
    return stated | stated.get("ome", {})


def _member_attributes(root: Any, path: str) -> dict[str, Any]:
    return _attributes(node) if isinstance(node := root.get(path) if path else root, zarr.Group) else {}


def _level(group: Any, path: str) -> Any:
    if {".", ".."} & {*path.split("/")} or not isinstance(array := group.get(path), zarr.Array):
        raise wrong("multiscales[0].datasets[0].path", path, "an array in this group")
    return array


def _view(reader: ZarrReader, number: int, node: Any, letters: str, name: str | None) -> selection.View:
    header = reader.headers[number].with_record(ZarrRecord("0.4" if node.metadata.zarr_format == 2 else "0.5", name))
    if _attributes(node).keys() - _UNDERSTOOD:
        header = header._replace(metadata=Metadata(blocks=(Block("further Zarr attributes"),)))
    return selection.relabelled(selection.View.of(header, number), letters)


def _extras(path: str, groups: list[Any], images: list[ngff.Multiscale], is_series: bool) -> list[str]:
    """The levels that are not read, and each member of a group that is neither a level nor a series."""
    found = ["stored levels"] if any(len(image.datasets) > 1 for image in images) else []
    if any(len(image.coordinateSystems) > 1 for image in images):
        found.append("further coordinate systems")
    if any(len(_attributes(group)["multiscales"]) > 1 for group in groups):
        found.append("further images")
    folders = list(map(str, range(len(groups)))) if is_series else [""]
    known = {"": set(folders)}
    for folder, image in zip(folders, images, strict=True):
        known[folder] = {dataset.path.strip("/").partition("/")[0] for dataset in image.datasets}
    for folder, names in known.items():
        for name in sorted({*locate(os.path.join(path, folder)).listing()} - names - {"zarr.json"}):
            if not name.startswith("."):
                found.append(members.LABELS if name == "labels" else f"the member {name!r}")
    return list(dict.fromkeys(found))


def _dimension_letters(array: Any) -> str | None:
    names = getattr(array.metadata, "dimension_names", None) or array.attrs.get("_ARRAY_DIMENSIONS") or ()
    letters = [_DIMENSIONS.get(str(name).lower(), str(name).upper()) for name in names]
    return "".join(letters) if len({*letters}) == array.ndim and {*"YX"} <= {*letters} <= {*"TCZYX"} else None
