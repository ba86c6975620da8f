"""A labelled contact sheet of a pyramid, every level drawn at one size."""

import math
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from resizecli.backends.plan import X, Y
from resizecli.formats.options import WriteOptions
from resizecli.formats.pyramid.manifest import fit_picture
from resizecli.image.header import Header, Picture
from resizecli.image.samples import white_of
from resizecli.ops.pyramid.scheme import Scheme

TILE, MARGIN, LABEL_HEIGHT, NARROWEST_CELL = 400, 12, 24, 260
PAPER, INK, CHECKS = (24, 24, 24), (235, 235, 235), (150, 200)


def sheet_header(scheme: Scheme) -> Header:
    _, cell, columns, rows = _arrangement(scheme)
    return Header((rows * cell[1] + MARGIN, columns * cell[0] + MARGIN, 3), "YXS", np.dtype(np.uint8), "rgb")


def _arrangement(scheme: Scheme) -> tuple[tuple[int, int], tuple[int, int], int, int]:
    """The size of a tile, that of its cell, and the numbers of columns and rows."""
    count = sum(part.role != "correction" for part in scheme.parts)
    zoom = TILE / max(scheme.shape[X], scheme.shape[Y])
    size = max(round(scheme.shape[X] * zoom), 1), max(round(scheme.shape[Y] * zoom), 1)
    cell = max(size[0], NARROWEST_CELL) + MARGIN, size[1] + LABEL_HEIGHT + MARGIN
    rows = math.ceil(count / 4)
    return size, cell, math.ceil(count / rows), rows


def contact_sheet(scheme: Scheme, header: Header, pictures: Sequence[Picture]) -> Picture:
    """Draw the scheme's parts, for a source with this header. A stack or an animation shows its middle plane."""
    shown = [(part, picture) for part, picture in zip(scheme.parts, pictures, strict=True) if part.role != "correction"]
    size, cell, columns, _ = _arrangement(scheme)
    described = sheet_header(scheme)
    sheet = Image.new("RGB", (described.shape[X], described.shape[Y]), PAPER)
    pen, font = ImageDraw.Draw(sheet), ImageFont.load_default(15)
    for index, (part, picture) in enumerate(shown):
        label = f"{part.name}   {'x'.join(str(part.shape[axis]) for axis in scheme.axes)}"
        if part.role == "band":
            tile, reach = _band_tile(_sample(picture, size), header)
            label += f"   grey is 0, range ±{reach:.3g}" if reach < 1000 else f"   grey is 0, range ±{reach:.0f}"
        else:
            tile = _level_tile(_sample(picture, (3 * size[0], 3 * size[1])), header)
        # Coarse levels are enlarged into blocks, so that their true resolution shows.
        method = Image.Resampling.LANCZOS if tile.width > size[0] else Image.Resampling.NEAREST
        left, top = MARGIN + index % columns * cell[0], MARGIN + index // columns * cell[1]
        pen.text((left, top + 2), label, INK, font)
        sheet.paste(tile.resize(size, method), (left, top + LABEL_HEIGHT))
    return Picture(described, np.asarray(sheet))


def _sample(picture: Picture, size: tuple[int, int]) -> np.ndarray:
    """Pick at most `size` of the middle plane's pixels. Averaging would flatten a band to grey."""
    *leading, height, width, channels = picture.header.shape
    plane = tuple(slice(length // 2, length // 2 + 1) for length in leading)
    columns, rows = (
        np.linspace(0, length - 1, min(length, most)).round().astype(int)
        for length, most in zip((width, height), size, strict=True)
    )
    lines = (picture.pixels[*plane, slice(row, row + 1), slice(0, width), slice(0, channels)] for row in rows)
    return np.stack([line.reshape(width, channels)[columns] for line in lines]).astype(np.float64)


def _band_tile(values: np.ndarray, header: Header) -> tuple[Image.Image, float]:
    """The band stretched until its strongest edges saturate, and the value at which they do."""
    colours = np.nan_to_num(_colours(values, header), posinf=0, neginf=0)
    strengths = abs(colours[colours != 0])
    reach = float(np.percentile(strengths, 98)) if strengths.size else 1.0
    return _image(0.5 + colours / (2 * reach)), reach


def _level_tile(values: np.ndarray, header: Header) -> Image.Image:
    if header.dtype.kind == "u" and header.color in ("rgb", "cmyk", "lab"):
        plane = header._replace(shape=values.shape, axes="YXS", animation=None)
        shown = fit_picture(Picture(plane, values.astype(header.dtype)), WriteOptions(srgb=True))
        values, header = shown.array.astype(np.float64), shown.header
    colours = _colours(values, header)
    finite = colours[np.isfinite(colours)]
    if header.dtype == np.uint8 or (header.dtype == np.uint16 and header.color == "rgb"):
        shades = colours / white_of(header.dtype)
    else:  # Measurements seldom fill their type.
        shades = (colours - finite.min()) / (np.ptp(finite) or 1) if finite.size else colours
    if header.alpha:
        y, x = np.indices(values.shape[:2]) * 24 // max(values.shape[:2])
        opacity = values[..., -1:] / white_of(header.dtype)
        shades = opacity * shades + (1 - opacity) * np.take(CHECKS, (x + y) % 2)[..., None] / 255
    return _image(shades)


def _colours(values: np.ndarray, header: Header) -> np.ndarray:
    """Return three channels or one, whose values are greater where the picture is brighter."""
    if header.color == "cmyk":
        return -(values[..., :3] + values[..., 3:4])
    if header.color == "lab":
        return values[..., :1]
    colours = values[..., :-1] if header.alpha else values
    return colours if colours.shape[-1] == 3 else colours.mean(axis=-1, keepdims=True)


def _image(shades: np.ndarray) -> Image.Image:
    levels = (np.nan_to_num(shades).clip(0, 1) * 255).round().astype(np.uint8)
    return Image.fromarray(np.broadcast_to(levels, (*levels.shape[:2], 3)))
