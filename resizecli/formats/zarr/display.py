"""How an OME-NGFF image is to be shown: its `omero` settings, and the colours and properties of labels."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from resizecli.formats.common.documents import FieldError, typed, untyped, wrong
from resizecli.formats.records import LabelColor, Omero, OmeroChannel, ZarrRecord
from resizecli.image.header import Channel, Header

_Object = Mapping[str, Any]
RGB = Channel("R", (255, 0, 0)), Channel("G", (0, 255, 0)), Channel("B", (0, 0, 255))


def described(header: Header, attributes: dict[str, Any], notes: list[str]) -> Header:
    """A fault in these is no reason to refuse the image."""
    record = header.record(ZarrRecord)._replace(dtype=header.dtype.name)
    try:
        stated = attributes.get("omero") or {}
        omero = typed(stated, Omero, "omero")
        channels = [_channel(one, f"omero.channels[{at}]") for at, one in enumerate(stated.get("channels", ()))]
        header, record = header._replace(channels=tuple(channels)), record._replace(omero=omero)
        if omero.rdefs and omero.rdefs.defaultZ is not None and header.grid:
            _, _, step, start = header.grid.affine[2]
            record = record._replace(shown_depth=start + omero.rdefs.defaultZ * step)
    except FieldError as error:
        notes.append(f"the channels that it states are faulty and were left out: {error}")
    if "image-label" in attributes:
        header = header._replace(labels=True)
        try:
            record = _with_legend(record, attributes["image-label"])
        except FieldError as error:
            notes.append(f"the colours and properties of its labels are faulty and were left out: {error}")
    return header.with_record(record)


def _channel(stated: dict[str, Any], field: str) -> Channel:
    label, color = (typed(stated.get(key), str | None, f"{field}.{key}") for key in ("label", "color"))
    window = stated.get("window") or {}
    start, end = (typed(window.get(key), float | None, f"{field}.window.{key}") for key in ("start", "end"))
    channel = Channel(label or None, window=None if start is None or end is None else (start, end))
    if not color:
        return channel
    try:
        red, green, blue = bytes.fromhex(color.removeprefix("#"))[:3]
    except ValueError:
        raise wrong(f"{field}.color", color, "six hexadecimal digits") from None
    return channel._replace(color=(red, green, blue))


def _with_legend(record: ZarrRecord, stated: Any) -> ZarrRecord:
    stated = typed(stated, _Object, "image-label")
    colors, properties = (
        typed(stated.get(key) or [], tuple[_Object, ...], f"image-label.{key}") for key in ("colors", "properties")
    )
    legend = [{"value": color.get("label-value"), "rgba": color.get("rgba")} for color in colors]
    return record._replace(
        label_colors=typed(legend, tuple[LabelColor, ...], "image-label.colors"), label_properties=properties
    )


def is_rgb(header: Header) -> bool:
    """NGFF has no interleaved channels, so a colour picture is three that are named or tinted for their colours."""
    channels = header.known_channels
    names = [(channel.name or "").lower() for channel in channels]
    tinted = [channel.color for channel in channels] == [channel.color for channel in RGB]
    named = names == ["red", "green", "blue"] or (tinted and not any(names))
    return header.shape[-1] == 1 and (names == ["r", "g", "b"] or (named and header.dtype == np.uint8))


def attributes(header: Header, version: str, measured: Sequence[Channel] = ()) -> dict[str, Any]:
    """`measured` are its channels, with windows that were taken from the pixels."""
    own = header.record(ZarrRecord)
    result: dict[str, Any] = {}
    if channels := _channels(header, own, measured):
        result["omero"] = {"channels": channels}
        if defaults := own.omero and own.omero.rdefs:
            depth = None
            if own.shown_depth is not None and header.grid and (step := header.grid.affine[2][2]):
                depth = round(min(max((own.shown_depth - header.grid.affine[2][3]) / step, 0), header.length("Z") - 1))
            time = defaults.defaultT and min(defaults.defaultT, header.length("T") - 1)
            result["omero"]["rdefs"] = untyped(defaults._replace(defaultZ=depth, defaultT=time))
    if header.labels:
        legend = {
            "version": version,
            "colors": [
                {"label-value": value} | ({"rgba": rgba} if rgba else {}) for value, rgba in own.label_colors or ()
            ],
            "properties": list(own.label_properties or ()),
        }
        result["image-label"] = {key: value for key, value in legend.items() if value}
    return result


def _channels(header: Header, own: ZarrRecord, measured: Sequence[Channel]) -> list[dict[str, Any]]:
    channels = header.known_channels if header.shape[-1] == 1 else ()
    if header.color == "rgb" and header.shape[-1] == 3:
        channels = header.channels if len(header.channels) == 3 else RGB
    if channels and measured:
        measured = [one._replace(window=other.window) for one, other in zip(channels, measured, strict=True)]
    channels = tuple(measured) or channels
    limits = [0, 1] if header.dtype.kind == "f" else [np.iinfo(header.dtype).min, np.iinfo(header.dtype).max]
    settings = own.omero.channels if own.omero else ()
    if len(settings) != len(channels):
        settings = (OmeroChannel(),) * len(channels)
    rendering = []
    for channel, kept in zip(channels, settings, strict=True):
        start, end = channel.window or limits
        window = {"min": min(limits[0], start), "max": max(limits[1], end), "start": start, "end": end}
        if own.dtype == header.dtype.name and kept.window:
            window |= untyped(kept.window)
        color = bytes(channel.color or (255, 255, 255)).hex().upper()
        rendering.append(
            untyped(kept) | {"color": color, "window": window} | ({"label": channel.name} if channel.name else {})
        )
    return rendering
