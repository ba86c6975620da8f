"""The tables that a batch's kernels read. One launch of bundles.cu makes all the weights, on the device.

Weights are read in bundles: runs of neighbouring outputs that share one window of `span` samples, so that each sample
is loaded once for all of them. Where an output's own window is shorter, its weights are padded with zeros.
"""

import math
from typing import Any

import numpy as np

from resizecli.backends.cuda.descriptors import Descriptor, divide_up
from resizecli.backends.cuda.gpu import Gpu
from resizecli.backends.cuda.sources import THREADS, KernelName
from resizecli.backends.cuda.transfers import upload_packed
from resizecli.backends.formula_weights import FormulaWeights
from resizecli.backends.plan import Weights
from resizecli.filters.curves import Formula

BUNDLES = KernelName("bundles", str(THREADS))
BUNDLING = Descriptor(
    tables="first weights stored_first stored_weights",
    int64="curve first_output start length",
    float64="slope intercept radius stretch cubic_a sharpening scale",
    int32="source_length outputs taps size width span by_tap is_double",
)
_NO_FORMULA = (0,) * len(Formula._fields)


class Tables:
    """Until `send`, a table is known by an offset: above 0 if the host uploads it, below 0 if the device makes it."""

    def __init__(self, gpu: Gpu) -> None:
        self.gpu = gpu
        self._stored, self._offsets = bytearray(16), dict[int, tuple[int, np.ndarray]]()
        self._made_bytes, self._bundlings = 0, list[bytes]()

    def store(self, values: np.ndarray, dtype: Any) -> int:
        """Have these numbers uploaded. Those that several arrays share are uploaded once."""
        values = np.ascontiguousarray(values, dtype)
        if id(values) not in self._offsets:
            self._offsets[id(values)] = len(self._stored), values
            self._stored += values.tobytes() + bytes(-values.nbytes % 16)
        return self._offsets[id(values)][0]

    def bundle(
        self, table: Weights, size: int, width: int, span: int, real: np.dtype, scale: float = 1.0, by_tap: bool = False
    ) -> tuple[int, int]:
        """Have bundles of `size` outputs made, and return the offsets of their first samples and of their weights.

        Weights are multiplied by `scale`, and laid out as [bundle][tap][width], or `by_tap` as [tap][bundle][width].
        """
        count, itemsize = -(-table.outputs // size), real.itemsize
        first = (-self._made_bytes - 4 * count) // 16 * 16
        weights = (first - count * span * width * itemsize) // 16 * 16
        self._made_bytes = -weights
        origin: tuple[float, ...]
        if isinstance(table, FormulaWeights):
            origin = (0, 0, *table.formula)
        else:
            origin = (self.store(table.first, np.int32), self.store(table.weights, real), *_NO_FORMULA)
        lengths = table.source_length, table.outputs, table.taps
        self._bundlings.append(
            BUNDLING.pack(first, weights, *origin, scale, *lengths, size, width, span, by_tap, itemsize == 8)
        )
        return first, weights

    def send(self, launches: list[tuple[Descriptor, list[bytes]]]) -> list[Any]:
        """Queue the making of every table, and return each launch's descriptors on the device."""
        self._made = self.gpu.cupy.empty(self._made_bytes, np.uint8)
        self._uploaded = upload_packed(self.gpu, [np.frombuffer(self._stored, np.uint8)] if self._offsets else [])
        records = [self.with_addresses(*launch) for launch in [(BUNDLING, self._bundlings), *launches]]
        bundlings, *descriptors = upload_packed(self.gpu, records)
        if self._bundlings:
            self.gpu.kernel(BUNDLES)((len(self._bundlings),), (THREADS,), (bundlings,))
        del self._stored, self._offsets, self._bundlings
        return descriptors

    def with_addresses(self, descriptor: Descriptor, packed: list[bytes]) -> np.ndarray:
        records = np.frombuffer(bytearray().join(packed), np.int64).reshape(-1, descriptor.size // 8)
        offsets = records[:, : descriptor.table_count]
        uploaded = self._uploaded[0].data.ptr if self._uploaded else 0
        offsets += np.where(offsets < 0, self._made.data.ptr + self._made_bytes, (offsets > 0) * uploaded)
        return records


def bundle_span(table: Weights, size: int) -> int:
    """The samples that hold the windows of any one bundle."""
    if isinstance(table, FormulaWeights):
        span = math.ceil((size - 1) * table.stride - 1e-12) + table.taps
        return span if span < table.source_length else table.source_length
    if ("cuda span", size) not in table.derived:
        starts = np.arange(0, len(table), size)
        spread = np.maximum.reduceat(table.first, starts) - np.minimum.reduceat(table.first, starts)
        table.derived["cuda span", size] = int(spread.max()) + table.taps
    return table.derived["cuda span", size]


def bundles_within(table: Weights, size: int, span: int, samples: int) -> int:
    """How many bundles in a row always lie within that many samples; 0 if none do, or if windows turn back."""
    count, travel = divide_up(table.outputs, size), samples - span
    if travel < 1:
        return 0
    if isinstance(table, FormulaWeights):  # One sample is left for rounding.
        return count if table.source_length <= samples else int((travel - 1) / (size * table.stride + 1e-9)) + 1
    first = np.minimum(np.minimum.reduceat(table.first, np.arange(0, len(table), size)), table.source_length - span)
    rising = first if first[0] <= first[-1] else first[::-1]
    if (rising[1:] < rising[:-1]).any():
        return 0
    ends = np.searchsorted(rising, rising + travel, side="right")
    return int(np.min(ends - np.arange(count), where=ends < count, initial=count))
