"""Weight tables repacked so that neighbouring outputs share each load of a sample."""

from dataclasses import dataclass, field

import numpy as np

from resizecli.backends.cuda.tasks import Table, divide_up
from resizecli.backends.plan import Weights


@dataclass(frozen=True, eq=False)
class Bundles:
    """Runs of `size` outputs, each with one window of `span` samples inside the source and zero-padded weights."""

    size: int
    count: int
    span: int
    first: Table
    weights: Table
    tile_sizes: dict[int, int] = field(default_factory=dict)

    def per_tile(self, samples: int) -> int:
        """How many bundles in a row always lie within that many samples; 0 if none do, or if windows turn back."""
        if samples not in self.tile_sizes:
            self.tile_sizes[samples] = self._per_tile(samples - self.span)
        return self.tile_sizes[samples]

    def _per_tile(self, travel: int) -> int:
        first = self.first.values
        rising = first if first[0] <= first[-1] else first[::-1]
        if travel < 0 or (rising[1:] < rising[:-1]).any():
            return 0
        ends = np.searchsorted(rising, rising + travel, side="right")
        most = int(np.min(ends - np.arange(self.count), where=ends < self.count, initial=self.count))
        return divide_up(self.count, divide_up(self.count, most))  # Tiles of equal width.


def bundled(table: Weights, size: int, width: int, real: np.dtype, scale: float = 1.0, by_tap: bool = False) -> Bundles:
    """Weights are laid out as [bundle][tap][width], or with `by_tap` as [tap][bundle][width]."""
    key = ("cuda", size, width, real, scale, by_tap)
    if key not in table.derived:
        table.derived[key] = _bundled(table, size, width, real, scale, by_tap)
    return table.derived[key]


def _bundled(table: Weights, size: int, width: int, real: np.dtype, scale: float, by_tap: bool) -> Bundles:
    outputs = np.arange(len(table))
    bundle = outputs // size
    starts = outputs[::size]
    first = np.minimum.reduceat(table.first, starts)
    span = int((np.maximum.reduceat(table.first, starts) - first).max()) + table.taps
    first = np.minimum(first, table.source_length - span).astype(np.int32)

    bundle_step, tap_step = (width, len(starts) * width) if by_tap else (span * width, width)
    corner = bundle * (bundle_step - size) + outputs + (table.first - first[bundle]).astype(np.intp) * tap_step
    weights = np.zeros(len(starts) * span * width, real)
    weights[corner[:, None] + np.arange(table.taps) * tap_step] = table.weights * scale
    return Bundles(size, len(starts), span, Table(first), Table(weights))
