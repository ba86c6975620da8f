"""The way in to every format: open a source by its content, and write pictures as the output can hold them."""

import re
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from functools import cache
from importlib import import_module
from typing import Any, BinaryIO

from resizecli.errors import FormatError, ResizeError
from resizecli.formats.catalog import (
    CAMERA_RAW,
    FOLDER_FORMATS,
    FOLDER_SUFFIXES,
    FORMATS,
    PICTURE_FORMATS,
    Format,
    camera_raw,
)
from resizecli.formats.common.content import DAMAGE_HINT, Content, unreadable
from resizecli.formats.fit import adapt
from resizecli.formats.interface import Reading, RegionWriting, Writing
from resizecli.formats.options import ReadOptions, WriteOptions
from resizecli.formats.reader import Reader
from resizecli.formats.records import TiffRecord
from resizecli.image.header import Header, Picture
from resizecli.image.samples import checked_nodata
from resizecli.locations import Location, locate
from resizecli.ops.layout import Layout, Outline


@cache
def _signatures() -> list[tuple[re.Pattern[bytes], Format]]:
    return [(re.compile(row.signature, re.DOTALL), row) for row in FORMATS.values() if row.signature]


def recognise(head: bytes) -> Format | None:
    """The format of a file that starts with these bytes."""
    for signature, row in _signatures():
        if signature.match(head):
            return row
    return None


def sniff(head: bytes) -> Format:
    """The picture format of a file that starts with these bytes."""
    if (row := recognise(head)) and row.pictures:
        return row
    if not head:
        raise FormatError("the file is empty", DAMAGE_HINT)
    if head[257:262] == b"ustar":
        raise FormatError("this is a tar file", "resize and crop take a shard that is named x.tar, with -o")
    if re.match(CAMERA_RAW, head, re.DOTALL):
        raise camera_raw()
    known = ", ".join(row.title for row in PICTURE_FORMATS)
    raise FormatError("not an image in a known format", f"convert it to one of {known}")


@cache
def module_of(name: str) -> Any:
    """A format's module, which has the parts of `formats.interface` that its row promises."""
    row = FORMATS[name]
    try:
        return import_module(f"resizecli.formats.{row.module}")
    except ImportError as error:
        if row.extra is None:
            raise
        hint = f"pip install 'resizecli[{row.extra}]'"
        raise FormatError(f"{row.title} needs the {row.extra} extra, which is not installed", hint) from error


def open_source(source: Location, options: ReadOptions) -> Reader:
    """Read a source's headers. Content decides the format, never the name."""
    reader = _open(source, options)
    try:
        for header in reader.headers:
            _check_size(header, options.max_pixels)
        if not options.orient:
            reader.headers = [header._replace(orientation=1) for header in reader.headers]
        if options.nodata is not None:
            reader.headers = [one._replace(nodata=checked_nodata(options.nodata, one.dtype)) for one in reader.headers]
        if options.page is not None or options.series is not None or options.axes or options.source_spacing:
            from resizecli.formats.selection import select

            reader = select(reader, options)
        if options.select or options.reorient:
            from resizecli.formats import turning

            reader = turning.apply(reader, options)
    except BaseException:
        reader.close()
        raise
    return reader


def open_named(path: str, options: ReadOptions) -> Reader:
    """Open a file that an option or another file names."""
    try:
        source = locate(path)
    except OSError as error:
        raise unreadable("image", error) from error
    return open_source(source, options)


def _open(source: Location, options: ReadOptions) -> Reader:
    title, content = "image", None
    try:
        if source.is_folder:
            return _open_folder(source, options)
        content = Content(source=source)
        row = sniff(content.head)
        title = row.title
        module: Reading = module_of(row.name)
        if row.reads_regions:
            content.close()
        return module.open_reader(source if row.reads_regions else content, options)
    except Exception as error:
        if content:
            content.close()
        raise unreadable(title, error) from error


def _open_folder(folder: Location, options: ReadOptions) -> Reader:
    if options.stack and not folder.path.lower().endswith(FOLDER_SUFFIXES):
        from resizecli.formats.stack import StackReader

        return StackReader(folder, options, open_named)
    for row in FOLDER_FORMATS:
        if not folder.listing().keys().isdisjoint(row.markers):
            return module_of(row.name).open_reader(folder, options)
    for row in (row for row in PICTURE_FORMATS if row.by_content):  # An option may name the folder of a series.
        inside = map(folder.child, sorted(name for name in folder.listing() if name[0] != "."))
        if own := [file for file in inside if file.is_file and _format_of(file) is row]:
            found = [*import_module(f"resizecli.formats.{row.gathers}").gather(own)]
            if len(series := [each for each in found if each not in own] or found) != 1:
                raise FormatError(f"this folder holds {len(series)} {row.title} series", "give a folder that holds one")
            return _open(series[0], options)
    known = " or ".join(row.title for row in FOLDER_FORMATS)
    raise FormatError(f"this folder is no {known} store", "pass --stack to read its slices as one volume")


def _format_of(file: Location) -> Format | None:
    with closing(Content(source=file)) as content:
        return recognise(content.head)


def _check_size(header: Header, max_pixels: int) -> None:
    height, width = header.shape[-3:-1]
    if 0 in header.shape:
        raise FormatError(f"it holds no pixels: its shape is {'x'.join(map(str, header.shape))}", DAMAGE_HINT)
    if width * height > max_pixels:
        raise FormatError(
            f"{width}x{height} is {width * height:,} pixels, over the limit of {max_pixels:,}",
            "raise --max-pixels if the size is right",
        )


def layout_of(header: Header, reader: Reader | None = None) -> Layout:
    """With a reader, the layout also says whether the file is in a scientific format, and has stored levels."""
    is_scientific = reader and (FORMATS[reader.format].colors is None or reader.dialect in ("ImageJ", "OME"))
    depth_axis = header.axes.index("Z") - len(header.axes) if "Z" in header.axes else None
    spacing = tuple(map(header.grid.spacing.get, "XYZ")) if header.grid else (None, None, None)
    return Layout(
        header.shape,
        header.dtype,
        depth_axis,
        header.alpha,
        header.orientation,
        spacing,
        color=header.color,
        model=header.record(TiffRecord).model if header.color == "data" else None,
        even_chroma=header.even_chroma,
        has_levels=bool(reader and reader.has_levels),
        nodata=header.nodata,
        labels=header.labels,
        kept_calibration=header.calibration,
        unit=header.grid and header.grid.unit,
        origin="scientific file" if is_scientific else "file",
    )


def result_header(header: Header, outline: Outline) -> Header:
    """The header of a result: upright, and with its grid where the operation put it."""
    grid, metadata = header.grid, header.metadata
    if outline.grid:
        grid = outline.grid
    elif grid:
        grid = grid.upright(header.orientation, header.shape[-2], header.shape[-3]).moved(outline.scale, outline.offset)
    if header.transposed and metadata.dpi:
        metadata = replace(metadata, dpi=(metadata.dpi[1], metadata.dpi[0]))
    if header.transposed and metadata.aspect:
        metadata = replace(metadata, aspect=1 / metadata.aspect)
    if metadata.xmp and outline.scale and _has_positions(metadata.xmp):
        from resizecli.formats.metadata import positions

        sizes = header.shape[-2:-4:-1], outline.shape[-2:-4:-1]
        move = positions.Move(*sizes, header.orientation, outline.scale[:2], outline.offset[:2])
        metadata = positions.moved(metadata, move)
    color, alpha = header.color, header.alpha
    if outline.shape[-1] > header.shape[-1]:  # The plan added RGB or alpha, to hold the fill.
        alpha = outline.shape[-1] % 2 == 0
        if color == "gray" and outline.shape[-1] > 2:
            color, metadata = "rgb", replace(metadata, icc=None)
    if color == "lab" and (header.dtype.kind == "f") != (outline.dtype.kind == "f"):
        raise FormatError("Lab has other units in floats than in integers", "convert it to a TIFF with --srgb first")
    bits = header.bits if outline.dtype == header.dtype else None
    return header._replace(
        shape=outline.shape, dtype=outline.dtype, color=color, alpha=alpha, orientation=1, bits=bits, grid=grid,
        metadata=metadata, even_chroma=False, nodata=header.nodata if outline.nodata is None else outline.nodata,
    )  # fmt: skip


def _has_positions(xmp: bytes) -> bool:
    """Whether it is worth parsing. Once Camera Raw has applied its settings, they are only a record."""
    pending = b"camera-raw-settings" in xmp and not re.search(rb"AlreadyApplied\W+True", xmp)
    return pending or b"/panorama/" in xmp or b"Region" in xmp


def check(format: str, headers: Sequence[Header], options: WriteOptions) -> None:
    """Raise FormatError, from headers alone, if the format cannot hold these results."""
    row = FORMATS[format]
    if not row.writable:
        raise FormatError(f"{row.title} is read, but not written", "choose another with --format")
    if headers and headers[0].labels:
        options = replace(options, labels=True)
    kept = headers[: adapt.count_kept(row, headers, [])]
    if row.writes_regions:
        writer: RegionWriting = module_of(row.name)
        writer.check([adapt.plan(row, header, options, [])[0] for header in kept], options)
    else:
        for header in kept:
            adapt.fit_pixels(row, header, options, [])


def write(target: BinaryIO | str, format: str, pictures: Sequence[Picture], options: WriteOptions) -> list[str]:
    """Adapt the pictures to the format, apply the metadata policy, encode, and return warnings."""
    row = FORMATS[format]
    warnings: list[str] = []
    if pictures[0].header.labels:
        options = replace(options, labels=True)
    kept = adapt.count_kept(row, [picture.header for picture in pictures], warnings)
    adapted = [adapt.apply(row, picture, options, warnings) for picture in pictures[:kept]]
    writer: Writing = module_of(row.name)
    try:
        warnings += writer.write(target, adapted, options)
    except (ResizeError, MemoryError):
        raise
    except Exception as error:
        if row.writes_regions or (isinstance(error, OSError) and error.errno):
            raise  # The disk's fault, or the computation's.
        raise FormatError(f"the {row.title} encoder failed: {error}", "write another --format") from error
    return list(dict.fromkeys(warnings))
