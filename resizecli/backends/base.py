"""The interface that the CPU and CUDA back ends share."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from resizecli.backends.plan import Plan, Shape

Array = Any  # The back end's own kind: NumPy's or CuPy's, in native byte order.
ChannelMaps = tuple[tuple[float, float, float, float], ...]  # For each channel: scale, offset, and the result's bounds.


class Backend(Protocol):
    """Every call takes a batch, whose members may differ in shape, type and plan. Inputs are not changed."""

    name: str  # As `--device` spells it.

    def upload(self, arrays: Sequence[Any]) -> list[Array]:
        """Bring arrays to the device; those already there stay. Any strides and byte order will do."""

    def download(self, arrays: Sequence[Array]) -> list[np.ndarray]:
        """Wait for these arrays, and bring them to the host."""

    def run(self, plans: Sequence[Plan], arrays: Sequence[Array], operands: Sequence[Array] = ()) -> list[Array]:
        """Apply each plan to its array. `operands` serve the steps that have a `sign`. An empty plan is no copy."""

    def mix(self, a: Array, b: Array, mask: Array) -> Array:
        """`b + mask * (a - b)`, on floats of one type. The mask has one channel, or as many as `a`."""

    def zeros(self, shape: Shape, dtype: np.dtype) -> Array:
        """A new array."""

    def empty(self, shape: Shape, dtype: np.dtype) -> Array:
        """A new array, whose values are not set."""

    def store(self, arrays: Sequence[Array], outs: Sequence[Array], maps: Sequence[ChannelMaps | None]) -> None:
        """Write each array into one of its shape, through its maps if it has any. Both may have any strides."""

    def per_pixel(self, name: str, form: Any, arrays: Sequence[Array]) -> Array:
        """Run this kernel of `pixels.py` with its `Form`. It changes the first array, which is returned."""

    def without_holes(self, array: Array) -> Array | None:
        """Floats with 0 for each NaN and infinity; or None, if it is known without waiting that there is none."""

    def extrema(self, array: Array, nodata: float | None = None) -> tuple[float, float]:
        """The least and the greatest finite value but `nodata`, or (0, 0) if there is none. This waits."""
