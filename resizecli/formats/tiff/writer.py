"""Pictures as a TIFF: in the source's dialect where that can hold them, or else the plainest that can."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, BinaryIO

import numpy as np
import tifffile
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC

from resizecli.errors import FormatError
from resizecli.formats import pieces
from resizecli.formats.metadata.resolution import bare_density
from resizecli.formats.options import WriteOptions
from resizecli.formats.records import GeoRecord, TiffRecord
from resizecli.formats.tiff import gdal, imagej, ome, samples, segments, slides, tags
from resizecli.image import units
from resizecli.image.header import Header, Picture

_CLASSIC_LIMIT = 2**32 - 2**26
_PHOTOMETRIC = {
    "rgb": PHOTOMETRIC.RGB,
    "cmyk": PHOTOMETRIC.SEPARATED,
    "palette": PHOTOMETRIC.PALETTE,
    "lab": PHOTOMETRIC.CIELAB,
}


def dialect_for(headers: Sequence[Header], options: WriteOptions) -> str:
    source = headers[0].record(TiffRecord).dialect
    if options.suffix.startswith(".ome."):
        return "ome"
    if source == "ome" and all(map(ome.can_hold, headers)):
        return "ome"
    hyperstack = len(headers) == 1 and imagej.can_hold(headers[0])
    if source == "imagej" and hyperstack:
        return "imagej"
    stays_slide = source == "plain" or not options.suffix.startswith(".tif")
    if all((stays_slide and slides.can_hold(header)) or _is_map(header) for header in headers):
        return "plain"
    if any((header.grid and header.grid.known) or header.known_channels for header in headers):
        # ImageJ has one order of axes, and an array should come back in its own.
        if hyperstack and headers[0].axes[:-3] == _in_imagej_order(headers[0]):
            return "imagej"
        return "ome" if all(map(ome.can_hold, headers)) else "shaped"
    pages = ("", "I", "Z") if source == "plain" else ("", "I")
    return "plain" if all(header.axes[:-3] in pages or header.animation for header in headers) else "shaped"


def _is_map(header: Header) -> bool:
    return bool(header.record(GeoRecord).from_grid) and header.axes == "YXS"


def _in_imagej_order(header: Header) -> str:
    return "".join(axis for axis in "TZC" if axis in header.axes)


def check(headers: Sequence[Header], options: WriteOptions) -> None:
    for header in headers:
        if options.suffix.startswith(".ome."):
            ome.check(header)
        segments.encoding_for(header, options)


def write(
    target: BinaryIO, pictures: Sequence[Picture], options: WriteOptions, stated: Sequence[dict[str, Any]] = (),
    are_levels: bool = False,
) -> list[str]:  # fmt: skip
    """`stated` gives each picture further keys for a description in JSON, as a pyramid has.

    With `are_levels`, all are tiled, and those after the first are its lower resolutions, in SubIFDs.
    """
    check([picture.header for picture in pictures], options)
    dialect = "shaped" if stated else dialect_for([picture.header for picture in pictures], options)
    prepared = [_as_stored(picture, dialect, options) for picture in pictures]
    headers = [picture.header for picture in prepared]
    big = sum(_most_bytes(header, options) for header in headers) > _CLASSIC_LIMIT

    unfilled = []
    handle = tifffile.FileHandle(target, "wb", name="result")
    with tifffile.TiffWriter(handle, bigtiff=big, byteorder="<", ome=False, shaped=False) as writer:
        for number, picture in enumerate(prepared):
            header = picture.header
            arguments = _page_arguments(header)
            if dialect == "imagej":
                arguments |= imagej.arguments(header)
            elif dialect == "shaped":
                arguments["description"] = _json_description(header, stated[number] if stated else {})
            elif dialect == "ome" and number == 0:
                arguments["description"] = ome.description(headers[:1] if are_levels else headers)
            elif dialect == "plain" and (caption := tags.caption(header.metadata)):
                arguments["description"] = caption.encode(errors="replace")
            if dialect == "plain" and header.grid and slides.can_hold(header):
                arguments |= slides.arguments(header.grid)
            arguments["extratags"] = [
                *arguments.get("extratags", ()),
                *tags.extra_tags(header.metadata, number == 0),
                *gdal.extra_tags(header, with_calibration=dialect != "imagej"),
            ]
            if dialect == "plain" and header.axes == "IYXS":
                arguments["subfiletype"] = tifffile.FILETYPE.PAGE
            if header.planar:
                lead = range(len(header.shape) - 3)
                picture = picture.arranged(
                    [*lead, len(lead) + 2, len(lead), len(lead) + 1, None], header.axes[:-3] + "_YXS"
                )
            encoding = segments.encoding_for(header, options, may_tile=dialect != "imagej")
            if are_levels:
                arguments |= (
                    {"subfiletype": tifffile.FILETYPE.REDUCEDIMAGE} if number else {"subifds": len(headers) - 1}
                )
                arguments |= slides.resolution(header.grid)
                encoding = replace(encoding, tiled=True)
            data = None if encoding.raw else segments.encoded(picture, encoding, options.quality)
            place = writer.write(data, returnoffset=True, **arguments, **encoding.arguments(picture.header))
            if encoding.raw and place:
                unfilled.append((picture, place[0]))
    for picture, offset in unfilled:
        pieces.write_raw(picture, target, offset)
    tags.append_exif_tables(target, headers[0].metadata, big)
    target.seek(0, 2)
    return _losses(headers, dialect)


def write_pyramid(
    target: BinaryIO, arrays: Mapping[str, Picture], manifest: dict[str, Any], options: WriteOptions
) -> list[str]:
    if options.suffix.startswith(".ome."):
        if len({level.header.shape[:-3] for level in arrays.values()}) > 1:
            raise FormatError("each level of an OME-TIFF has every plane", "drop --volume, or write .ome.zarr")
        if not all(name.startswith("level") for name in arrays):
            raise FormatError("OME-TIFF holds no bands", "pass --kind gaussian, or write .tif")
        return write(target, list(arrays.values()), options, are_levels=True)
    stated: list[dict[str, Any]] = [{"name": name} for name in arrays]
    stated[0]["pyramid"] = manifest
    return write(target, list(arrays.values()), options, stated)


def _most_bytes(header: Header, options: WriteOptions) -> float:
    """Bound the file's size. Noise grows when it is compressed, by half under LZW."""
    compression = segments.encoding_for(header, options).compression
    growth = {COMPRESSION.NONE: 1, COMPRESSION.LZW: 1.5}.get(compression, 1.02)
    return math.prod(header.shape) * header.dtype.itemsize * growth + 1024 * math.prod(header.shape[:-3])


def _as_stored(picture: Picture, dialect: str, options: WriteOptions) -> Picture:
    header = picture.header
    if dialect == "imagej" or options.compression == "jpeg" or header.shape[-1] == 1:
        picture = picture._replace(header=header._replace(planar=False))
    if header.alpha and header.record(TiffRecord).premultiplied:
        picture = picture.mapped(samples.premultiply)
    if _model(header) == "lab" and header.dtype.kind == "u":
        picture = picture.mapped(samples.flip_lab_signs)
    if (alpha_at := _alpha_at(header)) is not None and alpha_at < header.shape[-1] - 1:
        picture = picture.mapped(partial(samples.move_sample, -1, alpha_at))
    if dialect == "imagej" and (axes := _in_imagej_order(header) + "YXS") != header.axes:
        picture = picture.arranged([header.axes.index(axis) for axis in axes], axes)
    return picture


def _model(header: Header) -> str:
    """The colour model of the first samples."""
    stored = header.record(TiffRecord)
    model = stored.model or ("rgb" if stored.rgb else "gray")
    fits = header.shape[-1] - header.alpha > tifffile.TIFF.PHOTOMETRIC_SAMPLES[_PHOTOMETRIC.get(model, 1)]
    return model if header.color == "data" and fits else header.color


def _alpha_at(header: Header) -> int | None:
    if not header.alpha:
        return None
    return (_model(header) != header.color and header.record(TiffRecord).alpha_at) or header.shape[-1] - 1


def _array_axes(header: Header) -> dict[str, int]:
    """The axes as tifffile takes and gives them."""
    axes = header.axes[:-3] + ("SYX" if header.planar else "YXS" if header.shape[-1] > 1 else "YX")
    return {axis: header.shape[header.axes.index(axis)] for axis in axes}


def _page_arguments(header: Header) -> dict[str, Any]:
    stored, count = header.record(TiffRecord), header.shape[-1]
    photometric = _PHOTOMETRIC.get(_model(header), PHOTOMETRIC.MINISBLACK)
    if header.color == "gray" and stored.inverted:
        photometric = PHOTOMETRIC.MINISWHITE
    extra = [EXTRASAMPLE.UNSPECIFIED] * (count - tifffile.TIFF.PHOTOMETRIC_SAMPLES[photometric])
    if (alpha_at := _alpha_at(header)) is not None:
        extra[alpha_at - count] = EXTRASAMPLE.ASSOCALPHA if stored.premultiplied else EXTRASAMPLE.UNASSALPHA
    arguments: dict[str, Any] = {
        "shape": tuple(_array_axes(header).values()),
        "dtype": header.dtype,
        "photometric": photometric,
        "planarconfig": None if count == 1 else "separate" if header.planar else "contig",
        "extrasamples": extra or None,
        "iccprofile": header.metadata.icc,
        "metadata": None,
        "software": False,
    }
    if density := bare_density(header.metadata):
        arguments |= {"resolution": density, "resolutionunit": 1}
    elif header.metadata.dpi:
        arguments |= {"resolution": header.metadata.dpi, "resolutionunit": "inch"}
    if header.palette and header.color == "palette":
        table = np.frombuffer(header.palette, np.uint8).reshape(-1, 4)[:, :3].T.astype(np.uint16) * 257
        arguments["colormap"] = np.pad(table, ((0, 0), (0, 256**header.dtype.itemsize - table.shape[1])))
    return arguments


def _json_description(header: Header, further: dict[str, Any]) -> str:
    """Describe the array in tifffile's own way, which can state any axes."""
    axes = _array_axes(header)
    stated: dict[str, Any] = {"shape": list(axes.values()), "axes": "".join(axes)}
    if grid := header.grid:
        stated |= {"affine": grid.affine, "unit": grid.unit, "known": grid.known}
    return json.dumps(stated | further)


def _losses(headers: Sequence[Header], dialect: str) -> list[str]:
    notes = []
    for header in headers:
        if (
            header.grid
            and dialect != "shaped"
            and not _is_map(header)
            and len(header.grid.corner) < len(header.grid.known)
        ):
            notes.append("TIFF holds the spacing of flipped or oblique axes, but not their direction or position")
        if header.grid and header.grid.known and dialect == "ome" and header.grid.unit not in units.METRES:
            notes.append("the spacing is in no unit that OME knows, and readers will take it for µm")
    return notes
