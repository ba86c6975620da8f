"""OME-Zarr images, and bare Zarr arrays. Of a multiscale image, the finest level is read."""

import itertools
import os
import time
from dataclasses import replace
from typing import Any

import numpy as np
import zarr
from zarr.storage import LocalStore

from resizecli.errors import FormatError
from resizecli.formats import selection
from resizecli.formats.common.axes import guess_axes
from resizecli.formats.common.documents import FieldError, wrong
from resizecli.formats.common.regions import RegionReader
from resizecli.formats.options import ReadOptions
from resizecli.formats.reader import Reader
from resizecli.formats.records import ZarrRecord
from resizecli.formats.zarr import ngff
from resizecli.image.header import Block, Header, Metadata
from resizecli.image.lazy import Region, Shape
from resizecli.image.samples import sample_type
from resizecli.locations import Location

_SERIES = "bioformats2raw.layout"
_UNDERSTOOD = {"multiscales", "omero", "version", "ome", "_creator", "_ARRAY_DIMENSIONS", _SERIES}


class _WatchedStore(LocalStore):
    """Zarr takes a missing chunk for a blank one, which is wrong if the chunk went while it was being read."""

    since: int | None = None  # When the headers had been read, in nanoseconds.

    async def get(self, key: str, *arguments: Any, **keywords: Any) -> Any:
        found = await super().get(key, *arguments, **keywords)
        if found is None and self.since:
            folder = next(parent for parent in (self.root / key).parents if parent.exists())
            if not folder.is_relative_to(self.root) or self.since <= folder.stat().st_mtime_ns <= time.time_ns():
                raise FormatError("it changed during the run", "run again")
        return found


class ZarrReader(RegionReader):
    """Each array as stored, with an axis of length 1 added. `open_reader` then names the axes."""

    format = "zarr"

    def __init__(self, arrays: list[Any], extras: list[str]) -> None:
        self._arrays, self._extras, self.notes = arrays, extras, []
        self.headers = []
        for array in arrays:
            guess_axes(array.shape)  # Refuses too few axes, or too many.
            dtype = sample_type(array.dtype)
            self.headers.append(Header((*array.shape, 1), "IJKLYX"[-array.ndim :] + "S", dtype, "gray"))

    def decode(self, series: int, region: Region) -> np.ndarray:
        return self._arrays[series][region[:-1]].astype(self.headers[series].dtype, copy=False)[..., None]

    def extras(self) -> list[str]:
        return self._extras

    def grain(self, series: int) -> Shape:
        return (*self._arrays[series].chunks, 1)


def open_reader(source: Location, options: ReadOptions) -> Reader:
    store = _WatchedStore(os.path.abspath(source.path), read_only=True)
    try:
        reader = _open(zarr.open(store=store, mode="r"), source.path, options)
    except FieldError as error:
        raise FormatError(
            f"its OME-Zarr metadata is faulty: {error}", "correct that field, or give the folder of one array inside it"
        ) from error
    store.since = time.time_ns()
    return reader


def _open(root: Any, path: str, options: ReadOptions) -> Reader:
    if isinstance(root, zarr.Array):
        reader = ZarrReader([root], [])
        # A guess keeps the stored order, to which --axes refers.
        letters = (not options.axes and _dimension_letters(root)) or guess_axes(root.shape)
        return selection.Selection(reader, [_view(reader, 0, root, letters, None)])
    groups = [root]
    if _SERIES in _attributes(root):
        groups = list(itertools.takewhile(lambda group: group is not None, map(root.get, map(str, itertools.count()))))
    if not groups or not all(isinstance(group, zarr.Group) and "multiscales" in _attributes(group) for group in groups):
        raise FormatError("this Zarr group is no OME-Zarr image", "give the folder of one image or array inside it")
    images = [ngff.multiscale_of(_attributes(group)) for group in groups]
    arrays = list(map(_finest, groups, images))
    reader, views = ZarrReader(arrays, _extras(path, groups, images)), []
    for number, (group, image, array) in enumerate(zip(groups, images, arrays, strict=True)):
        letters = ngff.axes_of(image, array.ndim)
        view = _view(reader, number, group, letters, image.name)
        header = view.header._replace(channels=ngff.channels_of(_attributes(group), reader.notes))
        view = replace(view, header=ngff.placed(header, image, letters, reader.notes))
        views.append(view if options.axes else _colors_together(view))
    return selection.Selection(reader, views)


def _attributes(node: Any) -> dict[str, Any]:
    stated = dict(node.attrs)
    if not isinstance(stated.get("ome", {}), dict):
        raise wrong("ome", stated["ome"], "an object")
    return stated | stated.get("ome", {})


def _finest(group: Any, image: ngff.Multiscale) -> Any:
    path = image.datasets[0].path
    if {".", ".."} & {*path.split("/")} or not isinstance(array := group.get(path), zarr.Array):
        raise wrong("multiscales[0].datasets[0].path", path, "an array in this group")
    return array


def _view(reader: ZarrReader, number: int, node: Any, letters: str, name: str | None) -> selection.View:
    header = reader.headers[number].with_record(ZarrRecord("0.4" if node.metadata.zarr_format == 2 else "0.5", name))
    if _attributes(node).keys() - _UNDERSTOOD:
        header = header._replace(metadata=Metadata(blocks=(Block("further Zarr attributes"),)))
    return selection.relabelled(selection.View.of(header, number), letters)


def _extras(path: str, groups: list[Any], images: list[ngff.Multiscale]) -> list[str]:
    """The levels that are not read, and each member of a group that is neither a level nor a series."""
    found = ["stored levels"] if any(len(image.datasets) > 1 for image in images) else []
    known = {"": {group.path for group in groups}}
    for group, image in zip(groups, images, strict=True):
        known[group.path] = {dataset.path.strip("/").partition("/")[0] for dataset in image.datasets}
    for folder, members in known.items():
        for name in sorted({*os.listdir(os.path.join(path, folder))} - members - {"zarr.json"}):
            if not name.startswith("."):
                found.append("label images" if name == "labels" else f"the member {name!r}")
    return list(dict.fromkeys(found))


def _dimension_letters(array: Any) -> str | None:
    letters = [str(name).upper() for name in getattr(array.metadata, "dimension_names", None) or ()]
    return "".join(letters) if len({*letters}) == array.ndim and {*"YX"} <= {*letters} <= {*"TCZYX"} else None


def _colors_together(view: selection.View) -> selection.View:
    """NGFF has no interleaved channels, so a colour picture is stored as three, named for their colours."""
    header = view.header
    if header.shape[-1] > 1 or [channel.name for channel in header.known_channels] != ["R", "G", "B"]:
        return view
    view = selection.relabelled(view, header.axes[:-1].replace("C", "S"))
    return replace(view, header=view.header._replace(channels=()))
