"""A pyramid as a file for each level, and a manifest that lists them."""

import json
import os
from contextlib import ExitStack
from functools import partial

import numpy as np

from resizecli.errors import FormatError
from resizecli.formats import files
from resizecli.formats.options import ReadOptions
from resizecli.formats.pyramid import png_bands
from resizecli.formats.pyramid.arrays import Container, damaged, fitted, missing, naming
from resizecli.formats.pyramid.listing import level_files
from resizecli.image.lazy import LazyArray, Mapped, Region, Stored
from resizecli.image.samples import white_of
from resizecli.locations import Location
from resizecli.ops.pyramid.scheme import PyramidArray, Scheme

_DEEPER = "save it from the editor with 16 bits a channel"


def open_pyramid(source: Location, options: ReadOptions, opened: ExitStack) -> Container:
    with source.open() as stream:
        manifest = json.load(stream)
    streaming: list[bool] = []
    notes: list[str] = []

    def find(scheme: Scheme, part: PyramidArray, axes: str) -> LazyArray:
        listed = level_files(manifest, source.path if source.is_file else "")
        if part.name not in listed:
            raise damaged(f"files.{part.name} is missing")
        path, zero, scale = listed[part.name]
        if not (os.path.isfile(path) or os.path.isdir(path)):
            raise missing(part, f": there is no {path}")
        with naming(path):
            reader = opened.enter_context(files.open_named(path, options))
        is_picture = reader.format == "png" or not reader.streams
        streaming.append(not is_picture)
        array, by_eye = fitted(reader, 0, part, axes), manifest["version"] > 1
        alpha_band = by_eye and part.shape[-1] % 2 == 0
        if is_picture:  # An editor may have saved it in another way.
            if array.shape[:-1] == part.shape[:-1]:
                array = _with_its_channels(array, part.shape[-1], may_add_alpha=by_eye or part.role == "low")
            if part.role == "low" and (scheme.dtype, array.dtype) == (np.uint8, np.uint16):
                raise FormatError(f"{path} now has 16 bits, but low needs 8", "save it with 8 bits a channel")
        if zero and by_eye and array.dtype == np.uint8:  # ImageMagick saves a flat band so, unasked.
            notes.append(f"{path} now has 8 bits, so its values are rounded; save bands with 16 to keep them exact")
            array = Mapped(array, partial(_in_16_bits, alpha=alpha_band), np.dtype(np.uint16))
        if zero and array.dtype != np.uint16:
            raise FormatError(
                f"{path} is now {array.dtype}, but {part.name} needs 16 bits, with zero at {zero}", _DEEPER
            )
        if zero:
            array = Mapped(array, partial(png_bands.decode, zero=zero, scale=scale, alpha=alpha_band), np.dtype("i2"))

        def read(region: Region) -> np.ndarray:
            with naming(path):
                return array[region]

        return Stored(read, array.shape, array.dtype, array.grain)

    return Container(manifest, find, streaming, notes)


def _in_16_bits(pixels: np.ndarray, alpha: bool) -> np.ndarray:
    if alpha and (pixels[..., -1] != 255).any():
        raise FormatError("8 bits cannot hold the band of the alpha channel", _DEEPER)
    return pixels * np.uint16(257)


def _with_its_channels(array: LazyArray, wanted: int, may_add_alpha: bool) -> LazyArray:
    """Editors save a picture as grey if it has no colour, and add or drop an alpha channel that is opaque."""
    had = array.shape[-1]
    had_alpha, wants_alpha = had % 2 == 0, wanted % 2 == 0
    if had == wanted or max(had, wanted) > 4 or (wants_alpha and not had_alpha and not may_add_alpha):
        return array

    def restore(pixels: np.ndarray) -> np.ndarray:
        colours, opaque = pixels[..., : had - had_alpha], white_of(pixels.dtype)
        if had_alpha and not wants_alpha and (pixels[..., -1] != opaque).any():
            raise FormatError("it now has transparent pixels, but the picture has no alpha", "flatten it onto #808080")
        if wanted < 3 and (colours != colours[..., :1]).any():
            raise FormatError("it now has colour, but the picture is grey", "save it as grey")
        result = np.empty((*pixels.shape[:-1], wanted), pixels.dtype)
        result[..., -1] = pixels[..., -1] if had_alpha else opaque
        result[..., : wanted - wants_alpha] = colours[..., : wanted - wants_alpha]
        return result

    return Mapped(array, restore, array.dtype, wanted)
