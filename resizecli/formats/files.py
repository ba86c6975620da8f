"""The way in to every format: open a source by its content, and write pictures as the output can hold them."""

import os
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from importlib import import_module
from types import ModuleType
from typing import BinaryIO

from resizecli.errors import FormatError, ResizeError
from resizecli.formats.catalog import FORMATS, Format
from resizecli.formats.common.content import DAMAGE_HINT, Content, unreadable
from resizecli.formats.fit import adapt
from resizecli.formats.options import ReadOptions, WriteOptions
from resizecli.formats.reader import Reader
from resizecli.image.header import Header, Picture
from resizecli.ops.layout import Layout, Outline

_SIGNATURES = (
    ("jpeg", b"\xff\xd8\xff"),
    ("png", b"\x89PNG\r\n\x1a\n"),
    ("tiff", (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")),
    ("gif", (b"GIF87a", b"GIF89a")),
    ("npy", b"\x93NUMPY"),
    # The lengths of its two headers in either byte order, and gzip, which wraps no other format.
    ("nifti", (b"\x5c\1\0\0", b"\0\0\1\x5c", b"\x1c\2\0\0", b"\0\0\2\x1c", b"\x1f\x8b")),
    ("bmp", b"BM"),
    ("pnm", (b"P1", b"P2", b"P3", b"P4", b"P5", b"P6")),
    ("pfm", (b"PF", b"Pf")),
)


def sniff(head: bytes) -> Format:
    for name, signatures in _SIGNATURES:
        if head.startswith(signatures):
            return FORMATS[name]
    if head.startswith(b"RIFF") and head[8:12] == b"WEBP":
        return FORMATS["webp"]
    if head[4:8] == b"ftyp":
        brands = head[8 : int.from_bytes(head[:4])]
        if b"avif" in brands or b"avis" in brands:
            return FORMATS["avif"]
        if any(brand in brands for brand in (b"hei", b"hev", b"mif1", b"msf1")):
            return FORMATS["heic"]
    if not head:
        raise FormatError("the file is empty", DAMAGE_HINT)
    known = ", ".join(row.title for row in FORMATS.values())
    raise FormatError("not an image in a known format", f"convert it to one of {known}")


@cache
def module_of(name: str) -> ModuleType:
    row = FORMATS[name]
    try:
        return import_module(f"resizecli.formats.{row.module}")
    except ImportError as error:
        if row.extra is None:
            raise
        hint = f"pip install 'resizecli[{row.extra}]'"
        raise FormatError(f"{row.title} needs the {row.extra} extra, which is not installed", hint) from error


def open_source(source: str | bytes, options: ReadOptions) -> Reader:
    """Read the headers of a path, or of standard input's bytes. Content decides the format, never the name."""
    reader = _open(source, options)
    try:
        for header in reader.headers:
            _check_size(header, options.max_pixels)
        if not options.orient:
            reader.headers = [header._replace(orientation=1) for header in reader.headers]
        if options.page is not None or options.series is not None or options.axes or options.source_spacing:
            from resizecli.formats.selection import select

            return select(reader, options)
    except BaseException:
        reader.close()
        raise
    return reader


def _open(source: str | bytes, options: ReadOptions) -> Reader:
    title, content = "image", None
    try:
        try:
            content = Content(source)
        except IsADirectoryError:
            return _open_folder(os.fsdecode(source), options)
        row = sniff(content.head)
        title = row.title
        if not row.streams:
            return module_of(row.name).open_reader(content, options)
        content.close()
        return module_of(row.name).open_reader(source, options)
    except Exception as error:
        if content:
            content.close()
        raise unreadable(title, error) from error


def _open_folder(path: str, options: ReadOptions) -> Reader:
    if options.stack and not path.rstrip("/").lower().endswith(FORMATS["zarr"].suffixes):
        from resizecli.formats import stack

        return stack.open_reader(path, options)
    return module_of("zarr").open_reader(path, options)


def _check_size(header: Header, max_pixels: int) -> None:
    height, width = header.shape[-3:-1]
    if 0 in header.shape:
        raise FormatError(f"it holds no pixels: its shape is {'x'.join(map(str, header.shape))}", DAMAGE_HINT)
    if width * height > max_pixels:
        raise FormatError(
            f"{width}x{height} is {width * height:,} pixels, over the limit of {max_pixels:,}",
            "raise --max-pixels if the size is right",
        )


def layout_of(header: Header) -> Layout:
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
        even_chroma=header.even_chroma,
    )


def result_header(header: Header, outline: Outline) -> Header:
    """The header of a result: upright, and with its grid where the operation put it."""
    grid, metadata = header.grid, header.metadata
    if grid:
        grid = grid.upright(header.orientation, header.shape[-2], header.shape[-3]).moved(outline.scale, outline.offset)
    if header.orientation > 4 and metadata.dpi:
        metadata = replace(metadata, dpi=(metadata.dpi[1], metadata.dpi[0]))
    color, alpha = header.color, header.alpha
    if outline.shape[-1] > header.shape[-1]:  # The plan added RGB or alpha, to hold the fill.
        alpha = outline.shape[-1] % 2 == 0
        if color == "gray" and outline.shape[-1] > 2:
            color, metadata = "rgb", replace(metadata, icc=None)
    if color == "lab" and (header.dtype.kind == "f") != (outline.dtype.kind == "f"):
        raise FormatError("Lab has other units in floats than in integers", "convert it to a TIFF with --srgb first")
    bits = header.bits if outline.dtype == header.dtype else None
    return Header(
        outline.shape, header.axes, outline.dtype, color, alpha, 1, header.palette, bits,
        header.animation, grid, metadata,
    )  # fmt: skip


def check(format: str | Format, headers: Sequence[Header], options: WriteOptions) -> None:
    """Raise FormatError, from headers alone, if the format cannot hold these results."""
    row = FORMATS[format] if isinstance(format, str) else format
    module = module_of(row.name)
    kept = headers[: adapt.count_kept(row, headers, [])]
    if row.streams:
        module.check([adapt.plan(row, header, options, [])[0] for header in kept], options)
    else:
        for header in kept:
            adapt.fit_pixels(row, header, options, [])


def write(
    target: BinaryIO | str, format: str | Format, pictures: Sequence[Picture], options: WriteOptions
) -> list[str]:
    """Adapt the pictures to the format, apply the metadata policy, encode, and return warnings."""
    row = FORMATS[format] if isinstance(format, str) else format
    warnings: list[str] = []
    kept = adapt.count_kept(row, [picture.header for picture in pictures], warnings)
    adapted = [adapt.apply(row, picture, options, warnings) for picture in pictures[:kept]]
    try:
        warnings += module_of(row.name).write(target, adapted, options)
    except (ResizeError, MemoryError):
        raise
    except Exception as error:
        if row.streams or (isinstance(error, OSError) and error.errno):  # The disk's fault, or the computation's.
            raise
        raise FormatError(f"the {row.title} encoder failed: {error}", "write another --format") from error
    return list(dict.fromkeys(warnings))
