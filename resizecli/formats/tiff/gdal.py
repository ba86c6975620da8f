"""The tags of GDAL and GeoTIFF: a no-data value, a slope and intercept, and the place on a map."""

from dataclasses import replace
from typing import Any
from xml.etree import ElementTree

import numpy as np

from resizecli.formats.records import GeoRecord, TiffRecord
from resizecli.image.grid import Grid, is_invertible
from resizecli.image.header import Calibration, Header
from resizecli.image.samples import held_value

_SCALE, _TIEPOINTS, _MATRIX, _KEYS, _NUMBERS, _NAMES = MAP_TAGS = 33550, 33922, 34264, 34735, 34736, 34737
_METADATA, NODATA = 42112, 42113
_PIXEL_IS_POINT, _IN_METRES = (1025, 0, 1, 2), (3076, 0, 1, 9001)  # Entries of the key directory.
_TEXT, _SHORT, _DOUBLE = 2, 3, 12


def described(header: Header, page: Any, notes: list[str]) -> Header:
    """The header, with what these tags add."""
    if NODATA in page.tags:
        header = header._replace(nodata=held_value(page.tags.valueof(NODATA), header.dtype, notes))
    if _METADATA in page.tags and not header.calibration:
        header = _calibrated(header, page.tags.valueof(_METADATA), notes)
    if (to_map := _to_map(page)) is None:
        return header
    keys = _values(page, _KEYS)
    steps = dict(zip("XY", np.linalg.norm(to_map[:2, :2], axis=0).tolist(), strict=True))
    grid = header.grid or Grid.along_axes(steps, "m" if _has_key(keys, _IN_METRES) else None)
    assert grid
    from_grid = to_map @ _from_centres(keys) @ np.linalg.inv(grid.affine)
    record = GeoRecord(tuple(from_grid.ravel().tolist()), keys, _values(page, _NUMBERS), page.tags.valueof(_NAMES, ""))
    return header._replace(grid=grid, metadata=replace(header.metadata, dpi=None)).with_record(record)


def _values(page: Any, code: int) -> tuple:
    return tuple(np.ravel(page.tags.valueof(code, ())).tolist())


def _has_key(keys: tuple[int, ...], entry: tuple[int, ...]) -> bool:
    return any(keys[at : at + 4] == entry for at in range(4, len(keys), 4))


def _from_centres(keys: tuple[int, ...]) -> np.ndarray:
    """From a sample's index to GeoTIFF's raster space, which starts at the first pixel's corner or at its centre."""
    shift = np.eye(4)
    shift[:2, 3] = 0 if _has_key(keys, _PIXEL_IS_POINT) else 0.5
    return shift


def _to_map(page: Any) -> np.ndarray | None:
    """The affine from raster space. Ground control points give none."""
    matrix, scale, tiepoints = (_values(page, code) for code in (_MATRIX, _SCALE, _TIEPOINTS))
    to_map = np.eye(4)
    if len(matrix) == 16:
        to_map[:2, [0, 1, 3]] = np.reshape(matrix, (4, 4))[:2, [0, 1, 3]]
    elif len(scale) >= 2 and len(tiepoints) == 6:
        column, row, _, x, y, _ = tiepoints
        to_map[:2] = (scale[0], 0, 0, x - column * scale[0]), (0, -scale[1], 0, y + row * scale[1])
    else:
        return None
    return to_map if is_invertible(to_map) else None


def _calibrated(header: Header, xml: str, notes: list[str]) -> Header:
    """GDAL states a scale and an offset for each band, and a header has one pair for all."""
    bands = [{"scale": 1.0, "offset": 0.0} for _ in range(header.shape[-1])]
    for item in ElementTree.fromstring(xml):
        if item.get("role") in ("scale", "offset"):
            bands[int(item.get("sample", 0))][item.attrib["role"]] = float(item.text or "")
    calibration, *others = {Calibration(*band.values()) for band in bands}
    if others or not (np.isfinite(calibration).all() and calibration.slope):
        notes.append("the scales and offsets of its bands differ or are faulty, and no result states them")
    elif calibration != (1, 0):
        return header._replace(calibration=calibration).with_record(header.record(TiffRecord)._replace(calibrated=True))
    return header


def extra_tags(header: Header, with_calibration: bool) -> list[tuple]:
    """For tifffile's `extratags`."""
    tags: list[tuple[int, int, Any]] = []
    if header.nodata is not None:
        tags.append(
            (NODATA, _TEXT, repr(float(header.nodata)) if header.dtype.kind == "f" else str(int(header.nodata)))
        )
    if header.calibration and with_calibration:
        items = (
            f'<Item name="{role.upper()}" sample="{band}" role="{role}">{float(value)}</Item>'
            for band in range(header.shape[-1])
            for role, value in zip(("scale", "offset"), header.calibration, strict=True)
        )
        tags.append((_METADATA, _TEXT, f"<GDALMetadata>{''.join(items)}</GDALMetadata>"))
    from_grid, keys, numbers, names = header.record(GeoRecord)
    if from_grid and header.grid:
        to_map = np.reshape(from_grid, (4, 4)) @ header.grid.affine @ np.linalg.inv(_from_centres(keys))
        (across, skew_x, _, x), (skew_y, down, _, y) = to_map[:2].tolist()
        if skew_x == skew_y == 0 and down < 0 < across:
            tags += [(_SCALE, _DOUBLE, (across, -down, 0)), (_TIEPOINTS, _DOUBLE, (0, 0, 0, x, y, 0))]
        else:
            tags.append((_MATRIX, _DOUBLE, (across, skew_x, 0, x, skew_y, down, 0, y, *[0] * 7, 1)))
        tags += [(_KEYS, _SHORT, keys), (_NUMBERS, _DOUBLE, numbers), (_NAMES, _TEXT, names.encode(errors="replace"))]
    return [(code, kind, len(value), value, True) for code, kind, value in tags if value]
