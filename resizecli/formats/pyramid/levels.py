"""A pyramid as a file for each level, and a manifest that lists them."""

import json
import os
from contextlib import ExitStack

import numpy as np

from resizecli.errors import FormatError
from resizecli.formats import files
from resizecli.formats.options import ReadOptions
from resizecli.formats.pyramid.arrays import Container, damaged, fitted, missing, naming
from resizecli.formats.pyramid.listing import level_files
from resizecli.image.lazy import LazyArray, Mapped, Region, Stored
from resizecli.image.samples import white_of
from resizecli.locations import Location
from resizecli.ops.pyramid.scheme import PyramidArray, Scheme


def open_pyramid(source: Location, options: ReadOptions, opened: ExitStack) -> Container:
    with source.open() as stream:
        manifest = json.load(stream)

    def find(scheme: Scheme, part: PyramidArray, axes: str) -> LazyArray:
        listed = level_files(manifest, source.path if source.is_file else "")
        if part.name not in listed:
            raise damaged(f"files.{part.name} is missing")
        path, zero = listed[part.name]
        if not (os.path.isfile(path) or os.path.isdir(path)):
            raise missing(part, f": there is no {path}")
        with naming(path):
            reader = opened.enter_context(files.open_named(path, options))
        array = fitted(reader, 0, part, axes)
        if not reader.streams:  # A picture, which an editor may have saved in another way.
            if array.shape[:-1] == part.shape[:-1]:
                array = _with_every_channel(array, part)
            if part.role == "low" and (scheme.dtype, array.dtype) == (np.uint8, np.uint16):
                raise FormatError(f"{path} now has 16 bits, but low needs 8", "save it with 8 bits a channel")
        if zero and array.dtype != np.uint16:
            raise FormatError(
                f"{path} is now {array.dtype}, but {part.name} needs 16 bits, with zero at {zero}",
                "save it from the editor with 16 bits a channel",
            )

        def read(region: Region) -> np.ndarray:
            with naming(path):
                return (array[region] - np.uint16(zero)).view(np.int16) if zero else array[region]

        streaming.append(reader.streams)
        return Stored(read, array.shape, np.dtype(np.int16) if zero else array.dtype, array.grain)

    streaming: list[bool] = []
    return Container(manifest, find, streaming)


def _with_every_channel(array: LazyArray, part: PyramidArray) -> LazyArray:
    """Editors save a PNG as gray if it has no colour, and without alpha if it is opaque, as only `low` can be."""
    had, wanted = array.shape[-1], part.shape[-1]
    had_alpha, wants_alpha = had % 2 == 0, wanted % 2 == 0
    if had >= wanted or wanted > 4 or had_alpha > wants_alpha or (had_alpha < wants_alpha and part.role != "low"):
        return array

    def widen(pixels: np.ndarray) -> np.ndarray:
        result = np.empty((*pixels.shape[:-1], wanted), pixels.dtype)
        result[..., -1] = pixels[..., -1] if had_alpha else white_of(pixels.dtype)
        result[..., : wanted - wants_alpha] = pixels[..., : had - had_alpha]
        return result

    return Mapped(array, widen, array.dtype, wanted)
