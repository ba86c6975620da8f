"""A reader's headers in plain values, for `resizecli info`."""

import io
import math
from typing import Any

from resizecli.formats.files import layout_of
from resizecli.formats.reader import Reader
from resizecli.image.header import Header, Metadata


def summaries(reader: Reader) -> list[dict[str, Any]]:
    """One for each series."""
    notes = list(dict.fromkeys(reader.notes))
    if reader.streams and (extras := reader.extras()):  # Other readers would go through all of their pixels for it.
        notes.append(f"it also holds {', '.join(extras)}, which no result carries")
    return [
        {
            "format": reader.format,
            "series": series,
            "series_count": len(reader.headers),
            "dialect": reader.dialect,
            **_summary(header),
            "filter": layout_of(header, reader).default_filter(),
            "notes": notes,
        }
        for series, header in enumerate(reader.headers)
    ]


def _summary(header: Header) -> dict[str, Any]:
    grid, animation = header.grid, header.animation
    lengths = dict(zip(header.axes, header.shape, strict=True))
    displayed = ("YX" if header.transposed else "XY") + "Z" * ("Z" in lengths)
    slope, intercept = header.calibration or (None, None)
    return {
        "size": [lengths[axis] for axis in displayed],
        "axes": header.axes,
        "shape": header.shape,
        "dtype": header.dtype.name,
        "bits": header.bits,
        "color": header.color,
        "alpha": bool(header.alpha),
        "orientation": header.orientation,
        "profile": _profile_name(header.metadata),
        "dpi": header.metadata.dpi,
        "pixel_aspect": header.metadata.aspect,
        "spacing": [grid.spacing.get(axis) for axis in displayed] if grid and grid.known else None,
        "unit": grid and grid.unit,
        "affine": grid and grid.affine,
        "slope": slope,
        "intercept": intercept,
        "nodata": header.nodata if header.nodata is None or math.isfinite(header.nodata) else str(header.nodata),
        "labels": bool(header.labels),
        "channels": [channel.name for channel in header.channels] or None,
        "delays": animation and animation.delays,
        "plays": animation and animation.plays,
    }


def _profile_name(metadata: Metadata) -> str | None:
    if not metadata.icc:
        return "CICP {}/{}".format(*metadata.cicp) if metadata.cicp else None
    from PIL import ImageCms

    try:
        return ImageCms.ImageCmsProfile(io.BytesIO(metadata.icc)).profile.profile_description or "ICC"
    except OSError:
        return "faulty"
