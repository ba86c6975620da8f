"""Stored values, and the real ones that a slope and intercept make of them."""

import numpy as np

from resizecli.image.header import Calibration, Header, Picture


def real_header(header: Header) -> Header:
    """The header once its slope and intercept have been applied."""
    if not header.calibration:
        return header
    dtype, nodata = np.result_type(header.dtype, np.float32), header.nodata
    if nodata is not None:
        nodata = to_real(header.calibration, np.array([nodata], dtype)).item()
    return header._replace(dtype=dtype, calibration=None, nodata=nodata)


def to_real(calibration: Calibration, pixels: np.ndarray) -> np.ndarray:
    return pixels.astype(np.result_type(pixels.dtype, np.float32)) * calibration.slope + calibration.intercept


def real_values(picture: Picture) -> Picture:
    if not (calibration := picture.header.calibration):
        return picture
    return picture.mapped(lambda pixels: to_real(calibration, pixels), real_header(picture.header))


def uncalibrated(header: Header) -> Header:
    """The header of values that were mapped to a new range, to which no slope or display window applies."""
    return header._replace(
        calibration=None,
        channels=tuple(channel._replace(window=None) for channel in header.channels),
        records=tuple(
            record._replace(dtype=None) if "dtype" in record._fields else record for record in header.records
        ),
    )
