"""Fitting a picture to what a format can hold: converted where the look survives, refused where it would not."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from math import prod

import numpy as np

from resizecli.errors import FormatError
from resizecli.formats.catalog import Format
from resizecli.formats.fit import color
from resizecli.formats.fit.color import RANGE_HINT, Step
from resizecli.formats.fit.depth import rescale, to_unit, white_of
from resizecli.formats.metadata import policy
from resizecli.formats.options import WriteOptions
from resizecli.formats.records import GeoRecord, ImageJRecord, NrrdRecord, TiffRecord
from resizecli.image.calibration import real_header, to_real, uncalibrated
from resizecli.image.header import Coding, Header, Picture
from resizecli.image.samples import Color

_UINT8, _UINT16, _FLOAT32 = np.dtype(np.uint8), np.dtype(np.uint16), np.dtype(np.float32)
_SUFFIX_MODELS: dict[str, Color] = {".pgm": "gray", ".pbm": "gray", ".ppm": "rgb"}
_AXIS_NAMES = {"T": "frames", "Z": "slices", "C": "channel planes"}


def count_kept(row: Format, headers: Sequence[Header], warnings: list[str]) -> int:
    """Count the source's pictures that go into one file of this format."""
    if row.pages or len(headers) == 1:
        return len(headers)
    if all(header.secondary for header in headers[1:]):
        warnings.append("only the primary picture of the collection was written; --page takes another")
        return 1
    raise FormatError(
        f"{row.title} holds one picture, and this has {len(headers)}",
        "take one with --page N or --series N, or write TIFF",
    )


def is_lossless(row: Format, header: Header, options: WriteOptions) -> bool:
    """A source that was stored losslessly in this format stays so, unless `--quality` is given."""
    if not row.lossy or (options.lossless and row.lossless):
        return True
    return options.quality is None and _own_coding(row, header).lossless


def _own_coding(row: Format, header: Header) -> Coding:
    return header.coding if header.coding and header.coding.format == row.name else Coding(row.name)


def apply(row: Format, picture: Picture, options: WriteOptions, warnings: list[str]) -> Picture:
    source = picture.header
    header, steps = plan(row, source, options, warnings)
    if not steps:
        return picture if header is source else Picture(header, picture.pixels)

    def convert(pixels: np.ndarray) -> np.ndarray:
        for step in steps:
            pixels = step(pixels)
        return pixels

    return picture.mapped(convert, header) if row.writes_regions else Picture(header, convert(picture.array))


def plan(row: Format, header: Header, options: WriteOptions, warnings: list[str]) -> tuple[Header, list[Step]]:
    """The header as it will be written, and what must be done to the pixels. Raises FormatError if nothing will do."""
    header, steps, recolored = fit_pixels(row, header, options, warnings)
    return policy.applied(row, header, options, recolored, warnings), steps


def fit_pixels(
    row: Format, header: Header, options: WriteOptions, warnings: list[str]
) -> tuple[Header, list[Step], bool]:
    """Do the part of `plan` that can fail. The last value says whether a profile was converted away."""
    steps: list[Step] = []
    _check_options(row, header, options, warnings)
    if len(header.shape) > 3:
        header = _fit_axes(row, header, steps, warnings)
    if header.calibration and not _keeps_calibration(row, header, options):
        steps.append(partial(to_real, header.calibration))
        header = real_header(header)
        if row.volumes:
            warnings.append(
                f"the format holds no slope and intercept, so they were applied and the values are {header.dtype}"
            )
    if header.records or header.labels or header.nodata is not None:
        warnings += _meanings_lost(row, header, options)
    if header.color == "data" and header.record(TiffRecord).model:
        if options.color or options.srgb or (row.colors and "data" not in row.colors):
            header = _without_extra_channels(header, steps, warnings)
    elif header.color == "data" and (options.color or (row.colors and "data" not in row.colors)):
        header = _as_picture(row, header, options)
    if header.color == "palette":
        header = _fit_palette(row, header, options, warnings)

    model = _model(row, header, options)
    flattens = header.alpha and (not row.alpha or options.color is not None)
    if options.labels and (flattens or (model != header.color and header.color != "gray")):
        raise FormatError("writing these labels so would change their values", "write PNG or TIFF, without --color")
    if flattens and model == "gray" and len(set(color.background_of(options.background))) > 1:
        between: Color = "rgb"  # A coloured background needs colour, if only until it is turned to gray again.
        model = model if options.color or options.suffix in _SUFFIX_MODELS else "rgb"
    else:
        between = model if header.color == "gray" or model != "gray" else "rgb"
    tagged = header.metadata
    header = color.fit_space(row, header, options, model if between == header.color else between, steps, warnings)
    recolored = header.metadata is not tagged and not header.metadata.icc
    if header.color != between:
        header = color.change_model(header, between, steps)
    if flattens:
        header = color.flatten(header, options, steps, warnings)
    if header.color != model:
        header = color.change_model(header, model, steps)
    if options.depth or (options.palette and row.quantises):
        return _to_depth(row, header, options.depth or 8, steps), steps, recolored
    if row.dtypes and (header.dtype != _UINT8 or row.dtypes[0] != "uint8"):
        header = _fit_depth(row, header, options, steps, warnings)
    return header, steps, recolored


def _check_options(row: Format, header: Header, options: WriteOptions, warnings: list[str]) -> None:
    if options.palette and not row.quantises:
        warnings.append(f"--palette is for PNG and GIF, and was ignored for {row.title}")
    if options.chroma and options.chroma not in row.chromas:
        warnings.append(f"{row.title} has no --chroma {options.chroma}, so it was ignored")
    if options.palette and row.quantises and (options.depth or 8) > 8:
        raise FormatError(f"a palette has 8 bits, not --depth {options.depth}", "leave one of the two out")
    if (options.depth and (options.labels or header.calibration)) or (options.palette and options.labels):
        what = "labels" if options.labels else "values that have a slope and intercept"
        raise FormatError(f"--{'depth' if options.depth else 'palette'} would change {what}", "use --dtype instead")
    height, width = header.shape[-3:-1]
    if row.max_side and max(width, height) > row.max_side:
        raise FormatError(
            f"{width}x{height} is over {row.title}'s limit of {row.max_side} a side",
            "use a smaller size, or write TIFF",
        )
    if options.labels and not is_lossless(row, header, options):
        hint = "write PNG or TIFF" + (", or add --lossless" if row.lossless else "")
        raise FormatError(f"{row.title} is lossy and would change the labels", hint)
    if options.lossless and not is_lossless(row, header, options):
        raise FormatError(f"{row.title} cannot be written with --lossless", "use --format png, webp or tiff")
    if options.compression and row.compressions and options.compression not in row.compressions:
        raise FormatError(
            f"{row.title} has no --compression {options.compression}", f"choose from {', '.join(row.compressions)}"
        )


def _fit_axes(row: Format, header: Header, steps: list[Step], warnings: list[str]) -> Header:
    if row.volumes:
        if header.animation:
            warnings.append(f"{row.title} keeps an animation's frames, but not their delays or the loop count")
        return header
    count = prod(header.shape[:-3])
    if count == 1:
        steps.append(lambda pixels: pixels.reshape(pixels.shape[-3:]))
        return header._replace(shape=header.shape[-3:], axes="YXS", animation=None)
    if row.frames and header.animation and len(header.shape) == 4:
        return header
    axes = [axis for axis, length in zip(header.axes[:-3], header.shape, strict=False) if length > 1]
    what = _AXIS_NAMES.get(axes[0], "pages") if len(axes) == 1 else "planes"
    others = "GIF, WebP, PNG or AVIF" if header.animation else "TIFF"
    raise FormatError(f"{row.title} cannot hold these {count} {what}", f"take one with --page N, or write {others}")


def _keeps_calibration(row: Format, header: Header, options: WriteOptions) -> bool:
    """Few programs heed a TIFF's slope, so a TIFF states one only where its source was a TIFF that did."""
    is_own = row.name == "tiff" and not options.suffix.startswith(".ome.") and header.record(TiffRecord).calibrated
    return is_own or "calibration" in row.carries


def _meanings_lost(row: Format, header: Header, options: WriteOptions) -> Iterator[str]:
    if header.nodata is not None and "nodata" not in row.carries:
        yield f"{row.title} cannot declare the no-data value {header.nodata:.10g}; TIFF and Zarr can"
    if header.labels and "labels" not in row.carries:
        yield f"{row.title} cannot say that the values are labels; pass --labels to read them"
    if row.name != "tiff" and header.record(GeoRecord).from_grid:
        yield f"{row.title} holds no map coordinates; TIFF does"
    if row.name != "nrrd" and (nrrd := header.record(NrrdRecord)) != NrrdRecord():
        if nrrd.own_frame and row.volumes:
            raise FormatError(f"{row.title} cannot state the frame of these {nrrd.kind} components", "write NRRD")
        if nrrd.meanings or nrrd.unit or "matrix" in nrrd.kind:
            yield f"{row.title} holds no NRRD gradients, segments, tensor layout or unit of values; NRRD does"
    if header.record(ImageJRecord).settings.get("cf") and (row.name != "tiff" or options.suffix.startswith(".ome.")):
        yield "the result has the stored values, without ImageJ's calibration curve"


def _without_extra_channels(header: Header, steps: list[Step], warnings: list[str]) -> Header:
    stored = header.record(TiffRecord)
    fitted = color.with_samples(header, stored.model or "rgb", header.alpha)
    kept = [*range(fitted.shape[-1] - header.alpha), *[-1] * header.alpha]
    steps.append(lambda pixels: pixels.take(kept, axis=-1))
    warnings.append("extra channels that are not alpha, such as spot colours or saved selections, were left out")
    return fitted.with_record(stored._replace(model=None))


def _as_picture(row: Format, header: Header, options: WriteOptions) -> Header:
    """Take plain channels for gray or RGB. A second or fourth channel becomes alpha, which keeps its values."""
    samples = header.shape[-1]
    if samples > 4 or (samples % 2 == 0 and not header.alpha and (options.color or not row.alpha)):
        subject = f"--color {options.color}" if options.color else row.title
        raise FormatError(f"{subject} cannot take {samples} channels that are not a colour", "write TIFF or .npy as is")
    return color.with_samples(header, "gray" if samples < 3 else "rgb", samples % 2 == 0)


def _fit_palette(row: Format, header: Header, options: WriteOptions, warnings: list[str]) -> Header:
    if row.colors and "palette" in row.colors and not options.color and (header.dtype == _UINT8 or row.dtypes is None):
        return header
    if row.colors:
        warnings.append(f"the ids were written as gray values, without their palette, to {row.title}")
    return header._replace(color="gray", palette=None, metadata=replace(header.metadata, icc=None))


def _model(row: Format, header: Header, options: WriteOptions) -> Color:
    if options.color:
        return options.color
    if options.palette and row.quantises:
        return "rgb"
    if options.suffix in _SUFFIX_MODELS:
        return _SUFFIX_MODELS[options.suffix]
    if header.color in ("cmyk", "lab") and not options.labels:
        loses_profile = options.metadata == "none" and header.metadata.icc and row.colors
        if options.srgb or loses_profile:
            return "rgb"
    return header.color if row.colors is None or header.color in row.colors else "rgb"


def _fit_depth(row: Format, header: Header, options: WriteOptions, steps: list[Step], warnings: list[str]) -> Header:
    dtype = header.dtype
    if row.dtypes == ("float32",):
        return _to_float(header, options, steps, warnings)
    if dtype.kind != "u":
        hint = "convert them with --dtype uint8 or uint16, or write TIFF" if options.labels else RANGE_HINT
        raise FormatError(f"{row.title} cannot hold {dtype} samples", hint)
    had = header.bits or dtype.itemsize * 8
    bits = _bits_held(row, header, options)
    if options.labels and bits < dtype.itemsize * 8:
        raise FormatError(
            f"{row.title} holds {bits} bits here, and scaling would change these {dtype} labels",
            "write TIFF, or convert them with --dtype",
        )
    if bits < had:
        warnings.append(f"{had}-bit samples were scaled to {bits} bits for {row.title}")
    target = _UINT8 if bits == 8 else _UINT16
    steps.append(partial(rescale, white=white_of(dtype), new_white=white_of(target)))
    return header._replace(dtype=target, bits=bits if bits % 8 else None)


def _to_depth(row: Format, header: Header, bits: int, steps: list[Step]) -> Header:
    if header.dtype.kind != "u":
        raise FormatError(f"{header.dtype} samples have no white to scale to {bits} bits", RANGE_HINT)
    held = {*row.bit_depths, *(row.own_depths or ())[:1]} if row.dtypes else {8, 16}
    if row.dtypes == ("float32",):
        raise FormatError(f"{row.title} holds floats, which have no --depth", "leave it out, or write another --format")
    if bits not in held:
        hint = f"choose from {', '.join(map(str, sorted(held)))}, or write another --format"
        raise FormatError(f"{row.title} cannot hold --depth {bits}", hint)
    target = _UINT8 if bits == 8 else _UINT16
    if target != header.dtype:
        steps.append(partial(rescale, white=white_of(header.dtype), new_white=white_of(target)))
        header = uncalibrated(header)
    return header._replace(dtype=target, bits=bits if bits % 8 else None)


def _bits_held(row: Format, header: Header, options: WriteOptions) -> int:
    if row.own_depths and (precision := _own_coding(row, header).precision) > 8:
        return min(precision, row.own_depths[is_lossless(row, header, options)])
    needed = max(header.bits or header.dtype.itemsize * 8, 9)  # Samples wider than a byte stay so.
    return next((bits for bits in row.bit_depths if bits >= needed), row.bit_depths[-1])


def _to_float(header: Header, options: WriteOptions, steps: list[Step], warnings: list[str]) -> Header:
    dtype = header.dtype
    if dtype == _FLOAT32:
        return header
    if dtype.kind == "u" and not options.labels:
        warnings.append(f"{dtype} samples were scaled to 0..1 for PFM; --dtype float32 keeps their values")
        steps.append(to_unit)
    elif np.can_cast(dtype, _FLOAT32):
        steps.append(lambda pixels: pixels.astype(_FLOAT32))
    else:
        raise FormatError(f"PFM cannot hold {dtype} samples", "pass --dtype float32, with --range if need be")
    return header._replace(dtype=_FLOAT32, bits=None)
