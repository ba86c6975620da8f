"""OME-Zarr images. The folder is made first, so that several processes can fill it."""

import math
import operator
from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import groupby
from typing import Any, TypeVar

import numpy as np
import zarr
from zarr.storage import LocalStore

from resizecli.errors import FormatError
from resizecli.formats import pieces
from resizecli.formats.common.axes import named_axes
from resizecli.formats.options import WriteOptions
from resizecli.formats.records import MemberRecord, ZarrRecord
from resizecli.formats.zarr import display, members, ngff, windows
from resizecli.image.header import Header, Picture
from resizecli.image.lazy import LazyArray, Region, Shape, extent

T = TypeVar("T")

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


def _letters(header: Header) -> str:
    """What each of the header's axes is to NGFF."""
    if header.shape[-1] == 1:
        return named_axes(header, "ZTC", "OME-Zarr") + "YXS"
    return named_axes(header, "ZT", "OME-Zarr") + "YXC"


def _stored_axes(header: Header) -> str:
    return "".join(letter for letter in "TCZYX" if letter in _letters(header))


def _sides(header: Header, given: Sequence[int] | None) -> Shape:
    """Along the header's axes: the lengths that are given x first, or else the usual ones."""
    letters = _letters(header)
    usual = _VOLUME_CHUNK if "Z" in letters and header.shape[letters.index("Z")] > 1 else _PLANE_CHUNK
    sides = dict(zip("XYZ", given, strict=False)) if given else usual
    return tuple(sides.get(letter, 1) for letter in letters)


def _chunking(header: Header, options: WriteOptions) -> tuple[Shape, Shape | None]:
    """A chunk and any shard, no larger than the array needs."""
    chunk = _sides(header, options.zarr_chunks)
    if not options.zarr_shards:
        return tuple(map(min, chunk, header.shape)), None
    shard = _sides(header, options.zarr_shards)
    chunk = chunk if options.zarr_chunks else tuple(map(math.gcd, chunk, shard))
    if len(options.zarr_shards) == 2:  # Without a depth, a shard is as deep as a chunk.
        shard = tuple(map(max, shard, chunk))
    counts = [
        min(whole // part, -(-length // part)) for whole, part, length in zip(shard, chunk, header.shape, strict=True)
    ]
    chunk = tuple(map(min, chunk, header.shape))
    return chunk, tuple(map(operator.mul, chunk, counts))


def check(headers: Sequence[Header], options: WriteOptions) -> None:
    if (options.compression or "zstd") not in _CODECS:
        raise FormatError(
            f"Zarr has no compression {options.compression!r}", f"give --compression one of {', '.join(_CODECS)}"
        )
    for header in headers:
        _letters(header)


def _declared(header: Header) -> dict[str, Any]:
    """A no-data value under CF's name, which xarray heeds. That must be a number, and JSON has no NaN."""
    if header.nodata is None:
        return {}
    return {"missing_value": header.nodata} if math.isfinite(header.nodata) else {"nodata": str(header.nodata)}


def _images(headers: Sequence[Header]) -> dict[str, list[Header]]:
    """The levels of each image, by its path."""
    return {path: list(levels) for path, levels in groupby(headers, lambda header: header.record(MemberRecord).path)}


def _image_attributes(path: str, levels: Sequence[Header], version: str) -> dict[str, Any]:
    attributes = ngff.attributes(levels, _stored_axes(levels[0]), version)
    if "labels" in path.split("/"):
        depth = path.split("/")[::-1].index("labels") + 1
        attributes.get("ome", attributes)["image-label"]["source"] = {"image": "../" * depth}
    return attributes


def create(path: str, headers: Sequence[Header], options: WriteOptions) -> list[str]:
    """A store with an array for each header, and as yet no pixels. Returns warnings."""
    check(headers, options)
    version = options.ngff or ("0.5" if options.zarr_shards else headers[0].record(ZarrRecord).version)
    old, images = version == "0.4", _images(headers)
    groups = {
        name: members.group_attributes(stated, version, options.metadata != "none")
        for name, stated in headers[0].record(MemberRecord).groups.items()
    } | {name: _image_attributes(name, levels, version) for name, levels in images.items()}
    for name in sorted(groups):  # A group comes before its members.
        group = zarr.create_group(LocalStore(path), path=name, zarr_format=2 if old else 3, attributes=groups[name])
        for number, level in enumerate(images.get(name, ())):
            layout: dict[str, Any] = {"dimension_names": list(_stored_axes(level).lower())}
            chunk, shard = _chunking(level, options)
            group.create_array(
                str(number),
                shape=_as_stored(level, level.shape),
                chunks=_as_stored(level, chunk),
                shards=shard and _as_stored(level, shard),
                dtype=level.dtype,
                compressors=_CODECS[options.compression or "zstd"][old],
                fill_value=level.dtype.type(level.nodata or 0),
                attributes=_declared(level),
                **({"chunk_key_encoding": {"name": "v2", "separator": "/"}} if old else layout),
            )
    if any(header.grid and len(header.grid.corner) < len(header.grid.known) for header in headers):
        return ["OME-Zarr holds the spacing of flipped or oblique axes, but not their direction or position"]
    return []


def _as_stored(header: Header, along_axes: Sequence[T]) -> tuple[T, ...]:
    return tuple(along_axes[_letters(header).index(letter)] for letter in _stored_axes(header))


class StoredArray(LazyArray):
    """An array that `create` made, along its header's axes. Processes may fill different grains at the same time."""

    grain: Shape

    def __init__(self, path: str, name: str, header: Header, options: WriteOptions) -> None:
        self._path, self._name, self._header = path, name, header
        self._order = _as_stored(header, range(len(header.shape)))
        chunk, shard = _chunking(header, options)
        self.shape, self.dtype, self.grain = header.shape, header.dtype, shard or chunk

    @cached_property
    def _array(self) -> Any:
        return zarr.open_array(LocalStore(self._path), path=self._name, mode="r+")

    def __getitem__(self, region: Region) -> np.ndarray:
        return self._array[_as_stored(self._header, region)].transpose(np.argsort(self._order)).reshape(extent(region))

    def __setitem__(self, region: Region, block: np.ndarray) -> None:
        block = block[..., 0] if self.shape[-1] == 1 else block
        self._array[_as_stored(self._header, region)] = block.transpose(self._order)


def stored_arrays(path: str, headers: Sequence[Header], options: WriteOptions) -> list[StoredArray]:
    return [
        StoredArray(path, f"{name}/{number}".lstrip("/"), level, options)
        for name, levels in _images(headers).items()
        for number, level in enumerate(levels)
    ]


def finish(path: str, headers: Sequence[Header], options: WriteOptions) -> None:
    """Give each pyramid a display range for the channels that state none."""
    for name, levels in _images(headers).items():
        first = levels[0]
        is_picture = first.color == "rgb" and first.dtype == np.uint8
        if first.record(MemberRecord).is_pyramid and not (first.labels or is_picture):
            channels = windows.channels_for(first, _letters(first), stored_arrays(path, levels, options))
            group = zarr.open_group(LocalStore(path), path=name, mode="r+")
            version = "0.4" if group.metadata.zarr_format == 2 else "0.5"
            attributes = _image_attributes(name, levels, version)
            attributes.get("ome", attributes).update(display.attributes(first, version, channels))
            group.attrs.put(attributes)


def write(target: str, pictures: list[Picture], options: WriteOptions) -> list[str]:
    """Each level's grid says where its samples lie; without one, they are every second.

    Pictures are taken out of the list as they are written, which frees what they hold.
    """
    headers = [picture.header for picture in pictures]
    warnings = create(target, headers, options)
    for array in stored_arrays(target, headers, options):
        picture = pictures.pop(0)
        for region in pieces.regions(picture, array.grain):
            array[region] = picture.pixels[region]
    finish(target, headers, options)
    return warnings


def write_pyramid(
    path: str, arrays: Mapping[str, Picture], manifest: dict[str, Any], options: WriteOptions
) -> list[str]:
    return write(path, list(arrays.values()), options)
