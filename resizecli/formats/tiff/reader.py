"""A TIFF's series as headers, and their pixels by region."""

import itertools
import json
import math
import os
import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any, BinaryIO
from xml.etree.ElementTree import ParseError

import numpy as np
import tifffile

from resizecli.formats import selection
from resizecli.formats.common import palette
from resizecli.formats.common.documents import typed
from resizecli.formats.common.raw import stream_for_reader
from resizecli.formats.common.regions import RegionReader
from resizecli.formats.metadata import exif
from resizecli.formats.options import ReadOptions
from resizecli.formats.reader import Reader
from resizecli.formats.records import GeoRecord
from resizecli.formats.tiff import gdal, imagej, ome, samples, slides, tags
from resizecli.formats.tiff.damage import complaints, damaged
from resizecli.formats.tiff.planes import Planes
from resizecli.formats.tiff.series import Series, find_series
from resizecli.formats.tiff.survey import Survey
from resizecli.image.grid import Grid, is_invertible
from resizecli.image.header import Block, Header
from resizecli.image.lazy import LazyArray, Region, Shape, Stored, extent
from resizecli.image.units import unit_symbol
from resizecli.locations import Location

_CONVERSION_SAMPLES = 1 << 20  # Converted at a time, since the floats in between are several times their size.


class TiffReader(RegionReader):
    format = "tiff"

    def __init__(self, stream: BinaryIO, name: str, labels: bool) -> None:
        self._stream, self._labels, self.notes = stream, labels, []
        with complaints(self.notes):
            # Each source is one file: tifffile is not to open the others that its metadata names.
            tiff = tifffile.TiffFile(stream, name="source", _multifile=False, is_mmstack=False, is_ndtiff=False)
            if not tiff.pages:
                raise damaged("it holds no page")
            self._tiff, self._survey, self._extras = tiff, Survey(tiff), list[str]()
            self._survey.refuse_camera_raw()
            self.series = find_series(tiff, stream, name, self.notes, self._extras)
            self._meanings = list(map(self._meaning, self.series))
            self.has_levels = any(series.levels for series in self.series)
            self.dialect = {"imagej": "ImageJ", "ome": "OME"}.get(self.series[0].kind)
            first_exif = tags.exif_of(tiff, self.notes)
            self.headers = [self._header(number, first_exif) for number in range(len(self.series))]
            try:
                self.headers = _with_dialect(tiff, self.series, self.headers)
            except (ValueError, TypeError, KeyError, IndexError, ParseError) as error:
                self.notes.append(f"the spacing and channels that it states are faulty and were left out: {error}")
            self.headers = [self._with_declarations(number) for number in range(len(self.series))]
        if any(meaning.expanded for meaning in self._meanings):
            self.notes.append(palette.EXPANDED)

    def _meaning(self, series: Series) -> samples.Meaning:
        page = series.planes.key
        count = 1 if series.samples_lead else page.samplesperpixel
        return samples.meaning_of(page, count, self._labels, measured=series.kind in ("imagej", "ome"))

    def _header(self, number: int, first_exif: bytes | None) -> Header:
        series, meaning = self.series[number], self._meanings[number]
        page = series.planes.key
        orientation = page.tags.valueof(exif.ORIENTATION, 1)
        if orientation not in range(1, 9):
            self.notes.append(f"the orientation {orientation} is not one of 1 to 8 and was ignored")
            orientation = 1
        record = meaning.record._replace(dialect=series.kind, compression=int(page.compression), tiled=page.is_tiled)
        metadata = tags.metadata_of(
            page, first_exif, plain=series.kind == "plain" and not page.flags & {"ome", "imagej", "shaped"}
        )
        return Header(
            (*series.lead, page.imagelength, page.imagewidth, meaning.samples),
            series.letters + "YXS",
            meaning.dtype,
            color=meaning.color,
            alpha=meaning.alpha,
            orientation=int(orientation),
            palette=meaning.palette,
            bits=meaning.bits,
            metadata=metadata,
            planar=page.shaped[0] > 1 and not series.samples_lead,
            records=(record,),
        )

    def _with_declarations(self, number: int) -> Header:
        """The header, with what any dialect may add: a place on a map or a slide, and which pixels are valid."""
        series, header, meaning = self.series[number], self.headers[number], self._meanings[number]
        page = series.planes.key
        try:
            header = slides.described(gdal.described(header, page, self.notes), page)
        except (ValueError, TypeError, IndexError, ParseError) as error:
            self.notes.append(f"the position or the scale of values that it states is faulty and was left out: {error}")
        if header.nodata is not None and meaning.steps:  # It stands for the same samples once they are converted.
            sample = _converted(np.full((1, page.samplesperpixel), header.nodata, series.planes.dtype), meaning)
            if meaning.expanded:
                self.notes.append("its no-data index became a colour; --labels keeps it")
            header = header._replace(nodata=None if meaning.expanded else sample.item(0))
        if series.mask:
            header = header._replace(nodata=samples.masked(meaning, header.nodata))
            if header.nodata is None and not header.alpha:
                header = header._replace(shape=(*header.shape[:-1], header.shape[-1] + 1), alpha=True)
            result = "alpha" if header.nodata is None else f"the no-data value {header.nodata:.17g}"
            self.notes.append(f"its validity mask became {result}")
        elif header.color == "rgb" and header.nodata is None and not page.is_geotiff and series.planes.has_gaps:
            series.planes.blank = samples.blank(page, meaning)
            self.notes.append(
                f"it leaves out some tiles, which were taken as {'transparent' if header.alpha else 'white'}"
            )
        return header

    def decode(self, series: int, region: Region) -> np.ndarray:
        return _decoded(self.series[series], self._meanings[series], self.headers[series].nodata, region)

    def stored_levels(self, series: int) -> Iterator[LazyArray]:
        full, header = self.series[series], self.headers[series]
        for pages in () if full.mask else full.levels:
            with complaints([]):
                level = replace(full, planes=Planes(self._stream, self._tiff.filehandle.size, list(pages), len(pages)))
            planes, meaning = level.planes, self._meaning(level)
            planes.blank = full.planes.blank
            if planes.shape[:3] == full.planes.shape[:3] and (not planes.has_gaps or full.planes.has_gaps):
                shape = (*full.lead, *planes.shape[3:5], meaning.samples)
                grain = (1,) * len(full.lead) + planes.grain + header.shape[-1:]
                yield Stored(self.guarded(partial(_decoded, level, meaning, None)), shape, meaning.dtype, grain)

    def extras(self) -> list[str]:
        tiff, planes = self._tiff, [series.planes for series in self.series]
        runs = [(one.run.offset, one.run.end - one.run.offset) for one in planes if one.run]
        read = {one.key.dataoffsets[0] for one in (*planes, *(series.mask for series in self.series)) if one}
        carried = gdal.MAP_TAGS if self.headers[0].record(GeoRecord).from_grid else ()
        found = self._extras + self._survey.extras(read, runs, carried)
        if tiff.is_ome:
            found += ome.extras(tiff.pages.first.description)
        if imagej.TAG in tiff.pages.first.tags:
            found += imagej.extras(tiff.pages.first.tags.valueof(imagej.TAG))
        if self.pyramid():
            found.append("a pyramid manifest")
        return list(dict.fromkeys(found))

    def pyramid(self) -> tuple[Any, list[str | None]] | None:
        described = [_stated_json(series.planes.key) for series in self.series]
        return (described[0]["pyramid"], [one.get("name") for one in described]) if "pyramid" in described[0] else None

    def grain(self, series: int) -> Shape:
        return (1,) * len(self.series[series].lead) + self.series[series].planes.grain + self.headers[series].shape[-1:]

    def close(self) -> None:
        self._stream.close()


def _decoded(series: Series, meaning: samples.Meaning, nodata: float | None, region: Region) -> np.ndarray:
    block = _converted(_stored(series, region), meaning)
    if series.mask:
        valid = _stored(Series(series.mask, "plain"), region[-3:]) > 0
        block = samples.apply_mask(block, valid, nodata, meaning.alpha)
    return block[..., region[-1]]


def _converted(block: np.ndarray, meaning: samples.Meaning) -> np.ndarray:
    if meaning.steps:
        pixels = block.reshape(-1, block.shape[-1])
        result = np.empty((len(pixels), meaning.samples), meaning.dtype) if meaning.expanded else pixels
        for start in range(0, len(pixels), _CONVERSION_SAMPLES):
            part = pixels[start : start + _CONVERSION_SAMPLES]
            for step in meaning.steps:
                part = step(part)
            result[start : start + _CONVERSION_SAMPLES] = part
        block = result.reshape(*block.shape[:-1], -1)
    return block


def _stored(series: Series, region: Region) -> np.ndarray:
    """The region's samples as stored, with every channel."""
    planes = series.planes
    _, separate, depth, _, _, interleaved = planes.shape
    channels = 1 if series.samples_lead else separate
    lead, (rows, columns) = region[:-3], region[-3:-1]
    out = np.empty((math.prod(extent(lead)), channels, *extent((rows, columns)), interleaved), planes.dtype)
    strides = [math.prod(series.lead[axis + 1 :]) for axis in range(len(lead))]
    steps = [range(part.start * by, part.stop * by, by) for part, by in zip(lead, strides, strict=True)]
    for plane, parts in zip(out, itertools.product(*steps), strict=True):
        page, level = divmod(sum(parts), depth)
        page, sample = divmod(page, separate // channels)
        within = (slice(sample, sample + channels), slice(level, level + 1), rows, columns, slice(0, interleaved))
        planes.read_into(plane, page, within)
    if channels > 1:  # A channel at a time, since NumPy transposes short axes slowly.
        out = np.concatenate(list(out.swapaxes(0, 1)), axis=-1)
    return out.reshape(*extent(region[:-1]), -1)


def _with_dialect(tiff: Any, found: list[Series], headers: list[Header]) -> list[Header]:
    """The headers, with the spacing and channels that the file's dialect states."""
    kind = found[0].kind
    if tiff.is_ome and kind in ("ome", "plain") and (images := ome.images_of(tiff.ome_metadata)):
        if ome.has_further_metadata(tiff.ome_metadata):
            headers = [_with_block(header, "OME's instrument and annotations") for header in headers]
        if kind == "ome" and len(images) == len(headers):
            return [ome.described(header, image) for header, image in zip(headers, images, strict=True)]
        return [ome.described(header, images[0])._replace(channels=()) for header in headers[:1]] + headers[1:]
    if kind == "imagej":
        return [imagej.described(headers[0], tiff.pages.first, tiff.imagej_metadata)]
    if kind == "shaped":
        return [
            _with_json(header, _stated_json(series.planes.key)) for header, series in zip(headers, found, strict=True)
        ]
    if kind != "plain" and tiff.pages.first.description:
        headers = [_with_block(header, "the instrument's description") for header in headers]
    spacing = {}
    if kind == "lsm":
        spacing = {axis: tiff.lsm_metadata[f"VoxelSize{axis}"] * 1e6 for axis in "XYZ"}
    elif kind == "svs" and (stated := re.search(r"MPP = ([\d.]+)", tiff.pages.first.description)):
        spacing = dict.fromkeys("XY", float(stated[1]))
    if grid := Grid.along_axes(spacing, "µm"):
        return [headers[0]._replace(grid=grid, metadata=replace(headers[0].metadata, dpi=None)), *headers[1:]]
    return headers


def _stated_json(page: Any) -> dict[str, Any]:
    """The description that tifffile writes, and to which programs add keys of their own."""
    try:
        stated = json.loads(page.shaped_description or "{}")
    except ValueError:
        return {}
    return stated if isinstance(stated, dict) else {}


def _with_block(header: Header, title: str) -> Header:
    return header._replace(metadata=replace(header.metadata, blocks=(*header.metadata.blocks, Block(title))))


def _with_json(header: Header, stated: dict[str, Any]) -> Header:
    if stated.keys() - {"shape", "axes", "truncated", "name", "pyramid", *Grid._fields}:
        header = _with_block(header, "the notes in its description")
    if "affine" not in stated:
        return header
    affine = np.array(stated["affine"], float).reshape(4, 4)
    if not is_invertible(affine):
        raise ValueError("the affine is not invertible")
    known = typed(stated.get("known", "XYZ"), str, "known")
    return header._replace(grid=Grid.of(affine, unit_symbol(stated.get("unit")), known))


def open_reader(source: Location, options: ReadOptions) -> Reader:
    with stream_for_reader(source) as stream:
        reader = TiffReader(stream, os.path.basename(source.path), options.labels)
        if options.axes or not any(series.stated_axes for series in reader.series):
            return reader
        views = [selection.View.of(header, number) for number, header in enumerate(reader.headers)]
        for number, series in enumerate(reader.series):
            if series.stated_axes:
                views[number] = selection.relabelled(views[number], series.stated_axes)
        return selection.Selection(reader, views)
