"""A source's header as a manifest of version 1 spells it. Earlier releases read this too, so its keys are fixed."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np

from resizecli.formats import records
from resizecli.formats.catalog import PICTURE_FORMATS
from resizecli.formats.common.documents import typed, untyped, wrong
from resizecli.formats.records import EMPTY
from resizecli.image.grid import Grid, is_invertible
from resizecli.image.header import Animation, Calibration, Channel, Coding, Gamma, Header, Metadata, TimeStep
from resizecli.image.samples import Color

_METADATA = ("icc", "cicp", "exif", "xmp", "iptc", "dpi", "text", "aspect")
_NATIVE = "source.metadata.native"
_SAMPLES = {"gray": 1, "palette": 1, "rgb": 3, "lab": 3, "cmyk": 4}
_Type = Literal[
    "uint8", "uint16", "uint32", "uint64", "int8", "int16", "int32", "int64", "float16", "float32", "float64"
]


class _Source(NamedTuple):
    shape: tuple[Annotated[int, range(1, 2**40)], ...]
    axes: str
    dtype: _Type
    color: Color
    alpha: bool
    bits: Annotated[int, range(1, 64)] | None
    animation: Animation | None
    grid: Grid | None
    metadata: Mapping[str, Any]


class _Native(NamedTuple):
    """What `native` holds beside the records."""

    values: tuple[float, float] | None = None
    nodata: float | Literal["nan", "inf", "-inf"] | None = None  # JSON has no such numbers.
    labels: bool = False
    channels: tuple[Mapping[str, Any], ...] = ()
    time: TimeStep | None = None
    png: Gamma | None = None
    tiff: Mapping[str, Any] = EMPTY
    npy: Mapping[str, str] = EMPTY


def described(header: Header) -> dict[str, Any]:
    native = {
        key: untyped(record)
        for record in header.records
        for key, kind in records.STORED.items()
        if isinstance(record, kind)
    }
    if header.planar:
        native.setdefault("tiff", {})["planar"] = True
    if header.stored_axes:
        native.setdefault("npy", {})["axes"] = header.stored_axes
    if coding := header.coding:
        native[coding.format] = {"lossless": coding.lossless, "precision": coding.precision}
    if header.nodata is not None:
        native["nodata"] = float(header.nodata) if np.isfinite(header.nodata) else str(float(header.nodata))
    native |= {
        "labels": bool(header.labels),
        "values": header.calibration and list(header.calibration),
        "channels": [
            untyped(one._replace(lut=None, optics=None))
            | _stated({"lut": one.lut and one.lut.hex(), "ome": one.optics})
            for one in header.channels
        ],
        "time": header.time and header.time._asdict(),
        "png": untyped(header.metadata.gamma),
    }
    metadata = {name: untyped(getattr(header.metadata, name)) for name in _METADATA}
    return {
        "shape": header.shape,
        "axes": header.axes,
        "dtype": header.dtype.name,
        "color": header.color,
        "alpha": bool(header.alpha),
        "bits": header.bits,
        "animation": header.animation and header.animation._asdict(),
        "grid": header.grid and header.grid._asdict(),
        "metadata": _stated(metadata | {"native": _stated(native)}),
    }


def _stated(entries: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in entries.items() if value or type(value) is float}


def header_of(description: Any) -> Header:
    """Raises FieldError for a field that is wrong."""
    source: _Source = typed(description, _Source, "source")
    _check(source)
    stated = source.metadata.get("native", {})
    native: _Native = typed(stated, _Native, _NATIVE)
    metadata = typed(
        {name: source.metadata[name] for name in _METADATA if name in source.metadata}, Metadata, "source.metadata"
    )
    if metadata.dpi and not all(0 < dots < 2**32 for dots in metadata.dpi):
        raise wrong("source.metadata.dpi", metadata.dpi, "a resolution")
    if metadata.aspect is not None and not 0.1 <= metadata.aspect <= 10:
        raise wrong("source.metadata.aspect", metadata.aspect, "from 0.1 to 10")
    if native.values and not (native.values[0] and all(abs(number) < 1e38 for number in native.values)):
        raise wrong(f"{_NATIVE}.values", native.values, "a slope and an intercept")
    coding = None
    for name in (row.name for row in PICTURE_FORMATS if row.lossy and row.name in stated):
        own = typed(stated[name], Mapping[str, Any], f"{_NATIVE}.{name}")
        coding = typed(own | {"format": name}, Coding, f"{_NATIVE}.{name}")
    return Header(
        source.shape,
        source.axes,
        np.dtype(source.dtype),
        color=source.color,
        alpha=source.alpha,
        bits=source.bits,
        animation=source.animation,
        grid=source.grid,
        metadata=replace(metadata, gamma=native.png),
        calibration=native.values and Calibration(*native.values),
        nodata=None if native.nodata is None else float(native.nodata),
        labels=native.labels,
        channels=tuple(_channel(one, f"{_NATIVE}.channels[{at}]") for at, one in enumerate(native.channels)),
        time=native.time,
        coding=coding,
        planar=bool(native.tiff.get("planar")),
        stored_axes=native.npy.get("axes"),
        records=tuple(
            typed(stated[key], kind, f"{_NATIVE}.{key}") for key, kind in records.STORED.items() if key in stated
        ),
    )


def _check(source: _Source) -> None:
    shape, axes = source.shape, source.axes
    if not (len(shape) == len(axes) == len(set(axes)) and axes.endswith("YXS")):
        raise wrong("source.axes", axes, f"a letter for each axis of source.shape, {shape}, ending in YXS")
    if _SAMPLES.get(source.color, shape[-1] - source.alpha) + source.alpha != shape[-1]:
        raise wrong("source.color", source.color, f"what source.alpha and {shape[-1]} samples allow")
    if source.bits and source.bits > np.dtype(source.dtype).itemsize * 8:
        raise wrong("source.bits", source.bits, f"a depth of {source.dtype}")
    if source.grid and not is_invertible(np.array(source.grid.affine, float)):
        raise wrong("source.grid.affine", source.grid.affine, "an invertible matrix")
    if timing := source.animation:
        if "T" not in axes or len(timing.delays) != shape[axes.index("T")]:
            raise wrong("source.animation.delays", timing.delays, "a delay for each frame")
        if not all(0 <= number < 2**31 for number in (*timing.delays, timing.plays)):
            raise wrong("source.animation", timing._asdict(), "a time for each frame and a count")


def _channel(stated: Mapping[str, Any], field: str) -> Channel:
    channel: Channel = typed({**stated, "lut": None, "optics": stated.get("ome")}, Channel, field)
    if "lut" not in stated:
        return channel
    try:
        return channel._replace(lut=np.frombuffer(bytes.fromhex(stated["lut"]), np.uint8).reshape(3, 256).tobytes())
    except (TypeError, ValueError):
        raise wrong(f"{field}.lut", stated["lut"], "768 bytes in hexadecimal") from None
