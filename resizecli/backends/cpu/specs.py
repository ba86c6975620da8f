"""The compile-time choices of each kernel, and the buffer sizes that the host and the kernels agree on."""

from typing import NamedTuple

# A strip is a group of rows that the horizontal pass transposes, so that each of its columns is one cache line.
LINE = 64  # Bytes in one column of a strip, so a strip is 32 rows of int16, or 16 of float32.
COLUMNS_IN_CACHE = 320  # The horizontal pass slides its columns back when it holds more than this.
OUTPUT_ROWS = 16  # Rows of the result made at a time, when the horizontal pass goes first.
MOST_LIVE = 6  # The most unfinished output rows that the rolling kernel can keep in registers.
ONE_PLANE = (1, 0, 0, 0, 0)  # The horizontal kernel's last arguments, when it has no rolling kernel.
WINDOW = 16  # Bytes that a gather shuffles at once.
WINDOW_RECORD = 24  # Bytes that describe one such shuffle.

# "fixed": samples enter with 7 fraction bits and weights have 14, so each pass costs one bit.
# "sixteenths": weights are whole sixteenths, so two passes over 8-bit samples fit 16 bits exactly.
WORK_TYPES = {"fixed": "int16", "sixteenths": "int16", "float32": "float32", "float64": "float64"}
SAMPLE_BITS, WEIGHT_BITS = 7, 14


class Load(NamedTuple):
    dtype: str
    alpha_channels: int = 0  # 2 or 4 to premultiply.
    white: float = 0
    nodata: str = ""  # A number as text, since no NaN equals another. Such samples load as 0,
    marks_missing: bool = False  # or else they load as 1 and all others as 0.


class Store(NamedTuple):
    dtype: str
    bias: float = 0
    fraction_bits: int = 0  # Of an int16 sum.
    alpha_channels: int = 0
    white: float = 0
    faintest: float = 0  # A pixel with less alpha than this gets colour 0.
    sign: int = 0
    operand: str = ""
    nodata: str = ""  # If there is one, the operand holds the weight that each sum is missing.


class Pass(NamedTuple):
    """One axis of a weighted sum. With no `load` or `store`, that side is the fused kernel's padded scratch."""

    work: str
    load: Load | None
    store: Store | None
    skips_zeros: bool  # Float samples may be NaN, which a zero weight must not pass on.


# A function of the `kernels` package, as "module.function", and the arguments that specialise it.
KernelSpec = tuple[str, tuple[object, ...]]
