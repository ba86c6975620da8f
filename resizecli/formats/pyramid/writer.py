"""A pyramid as one TIFF, one .npz, one multiscale OME-Zarr, or a file for each level with a manifest."""

import json
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, BinaryIO

import numpy as np

from resizecli.errors import FormatError
from resizecli.formats import files
from resizecli.formats.catalog import FORMATS
from resizecli.formats.fit import adapt
from resizecli.formats.interface import PyramidWriting
from resizecli.formats.options import WriteOptions
from resizecli.formats.pyramid import png_bands
from resizecli.formats.pyramid.manifest import describe
from resizecli.image.header import Header, Picture
from resizecli.ops.layout import Outline
from resizecli.ops.pyramid.scheme import PyramidArray, Scheme


def part_header(scheme: Scheme, source: Header, part: PyramidArray) -> Header:
    """A Gaussian level is a picture like any other. The rest are bare numbers, which no writer may convert."""
    header = files.result_header(source, Outline(part.shape, part.dtype, *scheme.placement(part.level)))
    if part.role == "level":
        return header
    color = source.color if source.color in ("gray", "rgb") else "data"
    return Header(
        header.shape,
        header.axes,
        header.dtype,
        color,
        source.alpha and color != "data",
        animation=header.animation,
        grid=header.grid,
    )


def check_whole(format: str, scheme: Scheme, headers: Sequence[Header], options: WriteOptions) -> None:
    files.check(format, headers[:1], _options(scheme, options))


def write_whole(
    target: Any, format: str, scheme: Scheme, source: Header, pictures: Sequence[Picture], options: WriteOptions
) -> list[str]:
    """`pictures` are the scheme's parts. Returns warnings."""
    row, options, warnings = FORMATS[format], _options(scheme, options), list[str]()
    arrays = {}
    for part, picture in zip(scheme.parts, pictures, strict=True):
        still = Picture(picture.header._replace(animation=None), picture.pixels)
        arrays[part.name] = adapt.apply(row, still, options, warnings) if row.pictures else still
    module: PyramidWriting = files.module_of(format)
    return list(dict.fromkeys(warnings + module.write_pyramid(target, arrays, describe(scheme, source), options)))


def check_level(format: str, scheme: Scheme, part: PyramidArray, header: Header, options: WriteOptions) -> None:
    files.check(format, [_level_header(format, scheme, part, header)], _options(scheme, options))


def write_level(
    target: BinaryIO | str, format: str, scheme: Scheme, part: PyramidArray, picture: Picture, options: WriteOptions,
    scale: int | None,
) -> list[str]:  # fmt: skip
    """A part that `is_scaled` has a scale."""
    header = _level_header(format, scheme, part, picture.header)
    if scale:
        picture = picture.mapped(partial(png_bands.encode, scale=scale, alpha=header.alpha), header)
    return files.write(target, format, [picture._replace(header=header)], _options(scheme, options))


def write_manifest(
    target: BinaryIO, scheme: Scheme, source: Header, paths: Sequence[str], scales: Mapping[str, int]
) -> None:
    """`paths` lead from the manifest's folder to the scheme's parts, and `scales` are by their names."""
    listed = {
        name: {"path": path, "zero": png_bands.MID_GREY if name in scales else 0, "scale": scales.get(name, 1)}
        for name, path in zip((part.name for part in scheme.parts), paths, strict=True)
    }
    target.write(json.dumps(describe(scheme, source) | {"files": listed}, indent=2).encode() + b"\n")


def is_scaled(format: str, part: PyramidArray) -> bool:
    """Whether the part is signed and the format is not, so that it is stored as `png_bands` says."""
    return bool(FORMATS[format].dtypes) and part.role in ("band", "correction")


def _options(scheme: Scheme, options: WriteOptions) -> WriteOptions:
    """Drop the colour options for bands, which they would spoil. They were already applied to the source."""
    if options.depth or (options.palette and scheme.kind != "gaussian"):
        flag = "--depth" if options.depth else "--palette"
        raise FormatError(
            f"{flag} would change the values that this pyramid must keep", "give it to reconstruct instead"
        )
    if scheme.kind == "gaussian":
        return options
    return WriteOptions(compression=options.compression, suffix=options.suffix, lossless=True, metadata="all")


def _level_header(format: str, scheme: Scheme, part: PyramidArray, header: Header) -> Header:
    if part.role == "level":
        return header
    if not FORMATS[format].dtypes:
        return header._replace(animation=None)
    channels = header.shape[-1]
    if scheme.dtype != np.uint8 or channels > 4:
        raise FormatError(
            f"{FORMATS[format].title} would clip the bands of {channels}-channel {scheme.dtype}: "
            "it holds those of uint8 pictures only",
            "write the levels as .tif or .npy",
        )
    dtype = np.dtype(np.uint16 if is_scaled(format, part) else np.uint8)
    return header._replace(dtype=dtype, color="rgb" if channels > 2 else "gray", alpha=channels % 2 == 0, grid=None)
