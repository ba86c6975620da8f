"""What a back end is told to do. Geometry arrives as a table per axis, so no summing kernel knows about filters.

Every array has its interleaved channels on the last axis, even when there is only one. Steps name axes from the
end: X is -2, Y is -3, and depth is wherever the file keeps it. An axis with no table is left alone.
"""

import math
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

CHANNELS, X, Y = -1, -2, -3

Shape = tuple[int, ...]
Precision = Literal["fixed", "float32", "float64"]
# The values that mean "no data" in a step's source and in its result. Each is a value of its array's type. A NaN in the
# source is no data too. A valid result that would equal the second value becomes the nearer of its `neighbours`.
NoData = tuple[float, float]
NAN_STAYS: NoData = (math.nan, math.nan)
UNBOUNDED = (-math.inf, math.inf)
MOST_MISSING = 0.5 + 2**-14  # Of an output's weight. The margin keeps rounding from deciding an exact half.
POSITION_BITS, WEIGHED_BITS = 32, 24  # The fraction bits of a Warp's positions, and those that decide its weights.


@dataclass(eq=False)
class Weights:
    """Output j is the sum over t of `weights[j, t] * source[first[j] + t]`.

    Every window lies inside the source. `first` may run either way. A weight of exactly zero gives no part in the
    result to its sample, even a NaN.
    """

    source_length: int
    first: NDArray[np.int32]  # (outputs,), contiguous
    weights: NDArray[np.float32]  # (outputs, taps), contiguous; float64 where the sum's precision is
    # Of the whole axis, and kept by `window`: a choice that affects rounding may rest only on these and `taps`.
    stride: float  # Source samples per output; never negative.
    peak: float  # No output's absolute weights add up to more.
    derived: dict[Any, Any] = field(default_factory=dict, init=False, repr=False)  # Back ends' own packings.

    def __post_init__(self) -> None:
        self.outputs, self.taps = self.weights.shape

    def __len__(self) -> int:
        return self.outputs

    def window(self, outputs: slice) -> tuple[slice, "Weights"]:
        """The source samples that these outputs read, and the table for those samples alone."""
        first = self.first[outputs]
        start, stop = int(first.min()), int(first.max()) + self.taps
        return slice(start, stop), Weights(stop - start, first - start, self.weights[outputs], self.stride, self.peak)


def identity(length: int) -> Weights:
    """For a sum that moves nothing, and only loads and stores."""
    return Weights(length, np.arange(length, dtype=np.int32), np.ones((length, 1), np.float32), 1.0, 1.0)


@dataclass(frozen=True, eq=False)
class Picks:
    """Output j is a copy of `source[index[j]]`, or the fill where that is -1."""

    source_length: int
    index: NDArray[np.int32]
    derived: dict[Any, Any] = field(default_factory=dict, init=False, repr=False)

    def __len__(self) -> int:
        return len(self.index)


class Light(NamedTuple):
    """How samples are loaded before a sum, and stored after it. Values keep their scale throughout."""

    white: float  # The value of full brightness, and of opaque alpha.
    alpha: bool = False  # The last channel is straight alpha: premultiply. Colour under zero alpha is stored as 0.
    linear: bool = False  # Undo the sRGB curve of every channel but alpha.
    # Pillow rounds after premultiplying and before undoing it, so for it each is a step of its own. Alpha only.
    loads: bool = True  # False: the samples are already premultiplied.
    stores: bool = True  # False: leave them premultiplied.


@dataclass(eq=False, slots=True)  # Never changed, but freezing would triple the time to make one.
class Sum:
    """Weighted sums along one axis after another, rounded only once, at the end."""

    tables: dict[int, Weights]  # By axis. The back end orders the passes.
    dtype: np.dtype
    # "fixed" is float32, with leave to be within 1 of it from uint8 to uint8. With a sign, the operand is
    # uint8, and the source and the result may also be differences of bytes, in int16.
    precision: Precision = "float32"
    bias: float = 0.5  # An integer result is floor(sum + bias), saturated.
    light: Light | None = None
    # +1 or -1: the result is `operand + sign * sum`. An integer sum is rounded first, saturated last.
    sign: int = 0
    # The sum leaves such samples out, and is divided by 1 less their weight. It then has no `light` and no `sign`.
    nodata: NoData | None = None


@dataclass(frozen=True, eq=False)
class Gather:
    """An exact copy of the samples that the tables pick."""

    tables: dict[int, Picks]
    fill: NDArray[Any] | None = None  # One value per output channel, in the array's type.
    transpose: bool = False  # Swap Y and X afterwards.


class Convert(NamedTuple):
    """`sample * scale + offset`. Into integers it is rounded halves up and saturated, and NaN becomes 0."""

    dtype: np.dtype
    scale: float = 1.0
    offset: float = 0.0
    clip: tuple[float, float] = UNBOUNDED  # Holds the values before they are rounded.
    alpha: bool = False  # The last channel is not clipped.
    nodata: NoData = NAN_STAYS


class Warp(NamedTuple):
    """Output (i, j, k) is interpolated at `matrix @ (i, j, k, 1)`, where source sample n lies at n. All is x first.

    Positions are in fixed point, so every block and device finds the same ones. An output whose nearest sample would be
    outside the source is the fill. Taps outside it repeat its edge. Zero weights and no-data are as in a Sum.
    """

    matrix: tuple[tuple[int, ...], ...]  # 3 x 4
    source_lengths: tuple[int, ...]
    lengths: tuple[int, ...]  # Of the result.
    depth_axis: int | None  # With none, the source and the result are one plane deep.
    taps: tuple[int, ...]  # Along each axis of the source: 1 is nearest, 2 linear and 4 cubic. All 1 is an exact copy.
    dtype: np.dtype
    fill: tuple[float, ...]  # For each channel.
    precision: Precision = "float32"
    cubic_a: float = -0.5
    nodata: NoData | None = None

    @property
    def axes(self) -> tuple[int, ...]:
        return (X, Y, self.depth_axis) if self.depth_axis else (X, Y)


Step = Sum | Gather | Convert | Warp
Plan = tuple[Step, ...]


def neighbours(value: float, dtype: np.dtype) -> tuple[float, float]:
    """The type's next values below and above this one. At an end of the type, both lie on the inner side."""
    if dtype.kind != "f":
        limits, below, above = np.iinfo(dtype), value - 1, value + 1
    elif value == 0:  # A GPU would take anything smaller for 0.
        return -float(np.finfo(dtype).smallest_normal), float(np.finfo(dtype).smallest_normal)
    else:
        limits = np.finfo(dtype)  # type: ignore[assignment]
        below, above = (float(np.nextafter(dtype.type(value), end)) for end in (limits.min, limits.max))
    return above if value <= float(limits.min) else below, below if value >= float(limits.max) else above


def result_shape(step: Step, shape: Shape) -> Shape:
    if isinstance(step, Convert):
        return shape
    lengths = list(shape)
    if isinstance(step, Warp):
        for axis, length in zip(step.axes, step.lengths, strict=False):
            lengths[axis] = length
        return tuple(lengths)
    for axis, table in step.tables.items():
        lengths[axis] = len(table)
    if isinstance(step, Gather) and step.transpose:
        lengths[X], lengths[Y] = lengths[Y], lengths[X]
    return tuple(lengths)
