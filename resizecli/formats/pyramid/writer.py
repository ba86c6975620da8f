"""A pyramid as one TIFF, one .npz, one multiscale OME-Zarr, or a file for each level with a manifest."""

import json
import zipfile
from collections.abc import Mapping, Sequence
from typing import Any, BinaryIO

import numpy as np
from numpy.lib import format as npy_format

from resizecli.errors import FormatError
from resizecli.formats import files, pieces
from resizecli.formats.catalog import FORMATS
from resizecli.formats.common.raw import bytes_of
from resizecli.formats.fit import adapt
from resizecli.formats.options import WriteOptions
from resizecli.formats.pyramid.manifest import describe
from resizecli.image.header import Header, Picture
from resizecli.ops.layout import Outline
from resizecli.ops.pyramid.scheme import PyramidArray, Scheme

PNG_ZERO = 32768  # PNG has no sign, so a band's zero is mid-grey.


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
    if format != "npz":
        files.check(format, headers[:1], _options(scheme, options))
    elif options.compression not in (None, "none", "deflate"):
        raise FormatError(f".npz has no compression {options.compression!r}", "give --compression none or deflate")


def write_whole(
    target: Any, format: str, scheme: Scheme, source: Header, pictures: Sequence[Picture], options: WriteOptions
) -> list[str]:
    """`pictures` are the scheme's parts. Returns warnings."""
    options, warnings = _options(scheme, options), list[str]()
    if format == "zarr":
        levels = [adapt.apply(FORMATS[format], picture, options, warnings) for picture in pictures]
        return warnings + files.module_of(format).write_levels(target, levels, options)
    named = {part.name: picture for part, picture in zip(scheme.parts, pictures, strict=True)}
    if format == "npz":
        _write_npz(target, named, describe(scheme, source), options)
        return warnings
    series = [
        adapt.apply(FORMATS[format], Picture(p.header._replace(animation=None), p.pixels), options, warnings)
        for p in pictures
    ]
    stated: list[dict[str, Any]] = [{"name": name} for name in named]
    stated[0]["pyramid"] = describe(scheme, source)
    return warnings + files.module_of(format).write(target, series, options, stated)


def check_level(format: str, scheme: Scheme, part: PyramidArray, header: Header, options: WriteOptions) -> None:
    files.check(format, [_level_header(format, scheme, part, header)], _options(scheme, options))


def write_level(
    target: BinaryIO | str, format: str, scheme: Scheme, part: PyramidArray, picture: Picture, options: WriteOptions
) -> list[str]:
    header, zero = _level_header(format, scheme, part, picture.header), _zero(format, part)
    if header.dtype != picture.header.dtype:
        picture = picture.mapped(lambda block: block.astype(header.dtype) + zero, header)  # Wraps round, as it must.
    return files.write(target, format, [picture._replace(header=header)], _options(scheme, options))


def write_manifest(target: BinaryIO, format: str, scheme: Scheme, source: Header, paths: Sequence[str]) -> None:
    """`paths` lead from the manifest's folder to the scheme's parts."""
    listed = {
        part.name: {"path": path, "zero": _zero(format, part)} for part, path in zip(scheme.parts, paths, strict=True)
    }
    target.write(json.dumps(describe(scheme, source) | {"files": listed}, indent=2).encode() + b"\n")


def _options(scheme: Scheme, options: WriteOptions) -> WriteOptions:
    """Colour options were applied to the source. Applied to bands, they would spoil them."""
    if scheme.kind == "gaussian":
        return options
    return WriteOptions(compression=options.compression, suffix=options.suffix, lossless=True, metadata="all")


def _zero(format: str, part: PyramidArray) -> int:
    return PNG_ZERO if format == "png" and part.role in ("band", "correction") else 0


def _level_header(format: str, scheme: Scheme, part: PyramidArray, header: Header) -> Header:
    if part.role == "level":
        return header
    if format != "png":
        return header._replace(animation=None)
    channels = header.shape[-1]
    if scheme.dtype != np.uint8 or channels > 4:
        raise FormatError(
            f"PNG would clip the bands of {channels}-channel {scheme.dtype}: it holds those of uint8 pictures only",
            "write the levels as .tif or .npy",
        )
    dtype = np.dtype(np.uint16 if _zero(format, part) else np.uint8)
    return header._replace(dtype=dtype, color="rgb" if channels > 2 else "gray", alpha=channels % 2 == 0, grid=None)


def _write_npz(target: BinaryIO, named: Mapping[str, Picture], manifest: dict[str, Any], options: WriteOptions) -> None:
    def member(name: str) -> Any:
        entry = zipfile.ZipInfo(f"{name}.npy")  # With its fixed date, the same pixels give the same bytes.
        entry.compress_type = zipfile.ZIP_DEFLATED if options.compression == "deflate" else zipfile.ZIP_STORED
        return archive.open(entry, "w", force_zip64=True)

    with zipfile.ZipFile(target, "w") as archive:
        for name, picture in named.items():
            shape, dtype = picture.header.shape, picture.header.dtype.newbyteorder("<")
            described = {"descr": dtype.str, "fortran_order": False, "shape": shape if shape[-1] > 1 else shape[:-1]}
            with member(name) as stream:
                npy_format.write_array_header_1_0(stream, described)
                for region in pieces.regions(picture, in_order=True):
                    stream.write(bytes_of(np.ascontiguousarray(picture.pixels[region], dtype)))
        with member("manifest") as stream:
            npy_format.write_array(stream, np.array(json.dumps(manifest).encode()), allow_pickle=False)
