"""OME-Zarr images. The folder is made first, so that several processes can fill it."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import zarr
from zarr.storage import LocalStore

from resizecli.errors import FormatError
from resizecli.formats import pieces
from resizecli.formats.common.axes import named_axes
from resizecli.formats.options import WriteOptions
from resizecli.formats.records import ZarrRecord
from resizecli.formats.zarr import ngff
from resizecli.image.header import Header, Picture
from resizecli.image.lazy import Region, Shape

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


def _declared(header: Header) -> dict[str, Any]:
    """A no-data value under CF's name, which xarray heeds. That must be a number, and JSON has no NaN."""
    if header.nodata is None:
        return {}
    return {"missing_value": header.nodata} if math.isfinite(header.nodata) else {"nodata": str(header.nodata)}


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
            fill_value=level.dtype.type(level.nodata or 0),
            attributes=_declared(level),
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


def write_pyramid(
    path: str, arrays: Mapping[str, Picture], manifest: dict[str, Any], options: WriteOptions
) -> list[str]:
    """One multiscale image. Each level's grid says where its samples lie; without one, they are every second."""
    levels = list(arrays.values())
    notes = create(path, [level.header for level in levels], options)
    for number, level in enumerate(levels):
        notes += fill(path, number, level)
    return notes


def write(target: str, pictures: Sequence[Picture], options: WriteOptions) -> list[str]:
    return write_pyramid(target, {"0": pictures[0]}, {}, options)
