"""A source as bare numbers: what a .npy result would hold, worked out as the source is read and not afterwards."""

from dataclasses import replace
from functools import partial, reduce

import numpy as np

from resizecli.formats.catalog import FORMATS
from resizecli.formats.fit import adapt
from resizecli.formats.fit.color import Step
from resizecli.formats.options import WriteOptions
from resizecli.formats.reader import Reader
from resizecli.formats.records import NpyRecord
from resizecli.formats.selection import Selection, View
from resizecli.image.calibration import uncalibrated
from resizecli.image.header import Header
from resizecli.image.lazy import LazyArray, Mapped


class _Fitted(Selection):
    def __init__(self, reader: Reader, headers: list[Header], steps: list[list[Step]]) -> None:
        super().__init__(reader, list(map(View.of, headers, range(len(headers)))))
        self._converters = [partial(reduce, lambda pixels, step: step(pixels), each) for each in steps]

    def read(self, series: int = 0, reduction: int = 1) -> np.ndarray:
        return self._converters[series](super().read(series, reduction))

    def array(self, series: int = 0, reduction: int = 1) -> LazyArray:
        header = self.headers[series]
        return Mapped(super().array(series, reduction), self._converters[series], header.dtype, header.shape[-1])


def as_numbers(reader: Reader, options: WriteOptions, normalized: bool) -> Reader:
    """Apply `color`, `srgb` and any slope. CMYK and Lab become RGB. It closes the reader if it fails."""
    headers, steps = [], []
    try:
        for header in reader.headers:
            asked = WriteOptions(
                color=options.color,
                srgb=options.srgb or header.color in ("cmyk", "lab"),
                background=options.background,
                labels=options.labels or header.labels,
            )
            fitted, needed, _ = adapt.fit_pixels(FORMATS["npy"], header, asked, reader.notes)
            if fitted.metadata.icc or fitted.metadata.cicp or fitted.metadata.gamma:
                fitted = fitted._replace(metadata=replace(fitted.metadata, icc=None, cicp=None, gamma=None))
            if normalized and fitted.record(NpyRecord).dtype:  # Booleans, whose white is 1.
                fitted, needed = fitted._replace(dtype=np.dtype("f4")), [*needed, partial(np.asarray, dtype="f4")]
            headers.append(uncalibrated(fitted) if normalized else fitted)
            steps.append(needed)
    except BaseException:
        reader.close()
        raise
    if any(steps):
        return _Fitted(reader, headers, steps)
    reader.headers = headers
    return reader
