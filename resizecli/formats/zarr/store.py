"""OME-Zarr images, and bare Zarr arrays. Of a multiscale image, the finest level is read."""

import itertools
import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import zarr
from zarr.storage import LocalStore

from resizecli.errors import FormatError
from resizecli.formats import pieces, selection
from resizecli.formats.common.axes import guess_axes, named_axes
from resizecli.formats.common.regions import RegionReader
from resizecli.formats.options import ReadOptions, WriteOptions
from resizecli.formats.reader import Reader
from resizecli.formats.records import ZarrRecord
from resizecli.formats.zarr import ngff
from resizecli.image.header import Header, Picture
from resizecli.image.lazy import Region, Shape
from resizecli.image.samples import sample_type

# For Zarr 3 (NGFF 0.5), and for Zarr 2 (NGFF 0.4).
_ZSTD = {"level": 1, "checksum": True}
_BLOSC = {"cname": "zstd", "clevel": 1}
_CODECS: dict[str, tuple[dict | None, dict | None]] = {
    "none": (None, None),
    "fast": ({"name": "zstd", "configuration": _ZSTD}, {"id": "zstd", "level": 1}),
    "zstd": ({"name": "zstd", "configuration": _ZSTD}, {"id": "zstd", "level": 1}),
    "best": ({"name": "zstd", "configuration": _ZSTD | {"level": 12}}, {"id": "zstd", "level": 12}),
    "blosc": ({"name": "blosc", "configuration": _BLOSC | {"shuffle": "shuffle"}}, {"id": "blosc", **_BLOSC}),
}
_PLANE_CHUNK, _VOLUME_CHUNK = {"Y": 1024, "X": 1024}, {"Z": 16, "Y": 256, "X": 256}

# Each chunk in flight is held twice, and each thread keeps what it has freed.
zarr.config.set({"async.concurrency": 3, "threading.max_workers": 3})


class ZarrReader(RegionReader):
    """Each array as stored, with an axis of length 1 added. `open_reader` then names the axes."""

    format = "zarr"

    def __init__(self, arrays: list[Any]) -> None:
        self._arrays, self.notes = arrays, []
        self.headers = []
        for array in arrays:
            dtype = sample_type(array.dtype)
            self.headers.append(Header((*array.shape, 1), "IJKLYX"[-array.ndim :] + "S", dtype, "gray"))

    def decode(self, series: int, region: Region) -> np.ndarray:
        return self._arrays[series][region[:-1]].astype(self.headers[series].dtype, copy=False)[..., None]

    def grain(self, series: int) -> Shape:
        return (*self._arrays[series].chunks, 1)


def _attributes(node: Any) -> dict[str, Any]:
    return node.attrs.get("ome") or dict(node.attrs)


def _images(root: Any) -> list[tuple[Any, dict[str, Any]]]:
    """The finest array of each image, with its group's attributes."""
    if isinstance(root, zarr.Array):
        return [(root, {})]
    groups = [root]
    if "bioformats2raw.layout" in _attributes(root):
        groups = list(itertools.takewhile(lambda group: group is not None, map(root.get, map(str, itertools.count()))))
    if not groups or not all("multiscales" in _attributes(group) for group in groups):
        raise FormatError("this Zarr group is no OME-Zarr image", "give the folder of one image or array inside it")
    return [
        (group[_attributes(group)["multiscales"][0]["datasets"][0]["path"]], _attributes(group)) for group in groups
    ]


def open_reader(source: str | bytes, options: ReadOptions) -> Reader:
    try:
        root = zarr.open(store=LocalStore(os.fsdecode(source), read_only=True), mode="r")
    except FileNotFoundError as error:
        raise FormatError("this folder is no Zarr store", "pass --stack to read its slices as one volume") from error
    images = _images(root)
    guesses = [guess_axes(array.shape) for array, _ in images]
    reader, views = ZarrReader([array for array, _ in images]), []
    for number, (array, attributes) in enumerate(images):
        multiscale = attributes.get("multiscales", [{}])[0]
        if attributes:
            letters = ngff.axes_of(multiscale, array.ndim)
        else:  # A guess keeps the stored order, to which --axes refers.
            letters = (not options.axes and _dimension_letters(array)) or guesses[number]
        header = reader.headers[number].with_record(
            ZarrRecord("0.4" if array.metadata.zarr_format == 2 else "0.5", multiscale.get("name"))
        )
        view = selection.relabelled(selection.View.of(header, number), letters)
        if attributes:
            try:
                view = replace(view, header=ngff.described(view.header, attributes, letters))
            except (ValueError, TypeError, KeyError, AttributeError) as error:
                reader.notes.append(f"the spacing and channels that it states are faulty and were left out: {error}")
            if len(multiscale["datasets"]) > 1:
                reader.notes.append(
                    "only the finest level of an OME-Zarr is read; pyramid --kind gaussian makes levels"
                )
        views.append(view if options.axes else _colors_together(view))
    if isinstance(root, zarr.Group) and "labels" in root:
        reader.notes.append("the labels inside an OME-Zarr are not carried over; resize each with --labels")
    return selection.Selection(reader, views)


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


def _letters(header: Header) -> str:
    """What each of the header's axes is to NGFF."""
    if header.shape[-1] == 1:
        return named_axes(header, "ZTC", "OME-Zarr") + "YXS"
    return named_axes(header, "ZT", "OME-Zarr") + "YXC"


def _stored_axes(header: Header) -> str:
    return "".join(letter for letter in "TCZYX" if letter in _letters(header))


def chunk_shape(header: Header) -> Shape:
    """Along the header's axes. Regions made of whole chunks can be filled by several processes at once."""
    letters = _letters(header)
    sides = _VOLUME_CHUNK if "Z" in letters and header.shape[letters.index("Z")] > 1 else _PLANE_CHUNK
    return tuple(min(length, sides.get(letter, 1)) for letter, length in zip(letters, header.shape, strict=True))


def check(headers: Sequence[Header], options: WriteOptions) -> None:
    if (options.compression or "zstd") not in _CODECS:
        raise FormatError(
            f"Zarr has no compression {options.compression!r}", f"give --compression one of {', '.join(_CODECS)}"
        )
    for header in headers:
        _letters(header)


def create(path: str, levels: Sequence[Header], options: WriteOptions) -> list[str]:
    """An image with these levels, finest first, and as yet no pixels. Returns warnings."""
    check(levels, options)
    first = levels[0]
    letters, version = _stored_axes(first), first.record(ZarrRecord).version
    order = [_letters(first).index(letter) for letter in letters]
    old = version == "0.4"
    attributes = ngff.attributes(levels, letters, version)
    group = zarr.create_group(LocalStore(path), zarr_format=2 if old else 3, attributes=attributes)
    layout: dict[str, Any] = (
        {"chunk_key_encoding": {"name": "v2", "separator": "/"}} if old else {"dimension_names": list(letters.lower())}
    )
    for number, level in enumerate(levels):
        group.create_array(
            str(number),
            shape=tuple(level.shape[axis] for axis in order),
            chunks=tuple(chunk_shape(level)[axis] for axis in order),
            dtype=level.dtype,
            compressors=_CODECS[options.compression or "zstd"][old],
            fill_value=0,
            **layout,
        )
    if first.grid and len(first.grid.corner) < len(first.grid.known):
        return ["OME-Zarr holds the spacing of flipped or oblique axes, but not their direction or position"]
    return []


def fill(path: str, level: int, picture: Picture, regions: Iterable[Region] | None = None) -> list[str]:
    """Store these regions of a level, or all of it. Returns warnings."""
    header = picture.header
    array = zarr.open_array(LocalStore(path), path=str(level), mode="r+")
    order = [_letters(header).index(letter) for letter in _stored_axes(header)]
    for region in pieces.regions(picture, chunk_shape(header)) if regions is None else regions:
        block = picture.pixels[region]
        array[tuple(region[axis] for axis in order)] = (block[..., 0] if header.shape[-1] == 1 else block).transpose(
            order
        )
        del block
    return []


def write_levels(path: str, levels: Sequence[Picture], options: WriteOptions) -> list[str]:
    """One multiscale image. Each level's grid says where its samples lie; without one, they are every second."""
    notes = create(path, [level.header for level in levels], options)
    for number, level in enumerate(levels):
        notes += fill(path, number, level)
    return notes


def write(target: str, pictures: Sequence[Picture], options: WriteOptions) -> list[str]:
    return write_levels(target, pictures[:1], options)
