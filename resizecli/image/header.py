"""The one description of pixels, axes and metadata that every format reads into and writes from."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, NamedTuple, TypeVar

import numpy as np

from resizecli.image.grid import TRANSPOSING, Grid
from resizecli.image.lazy import Arranged, Mapped, Pixels, Stored, whole
from resizecli.image.samples import Color

Byte = Annotated[int, range(256)]
_Word = Annotated[int, range(2**32)]
_Record = TypeVar("_Record")


class Block(NamedTuple):
    """A piece of metadata that is not parsed. Only `--metadata all` keeps it, and only in its own format."""

    title: str  # For messages, such as "private segments".
    format: str = ""  # Empty if it would be untrue in any result.
    data: bytes = b""  # As that format stores it, with its framing.


class Gamma(NamedTuple):
    """A colour space as PNG's sRGB, gAMA and cHRM chunks state it, in their units."""

    intent: Annotated[int, range(4)] | None = None
    gamma: _Word | None = None
    chromaticities: tuple[_Word, _Word, _Word, _Word, _Word, _Word, _Word, _Word] | None = None


@dataclass(frozen=True)
class Metadata:
    """What the file says beside its pixels, unfiltered. `--metadata` is applied on writing."""

    icc: bytes | None = None
    cicp: tuple[Byte, Byte, Byte, Byte] | None = None  # Primaries, transfer, matrix, full range.
    exif: bytes | None = None  # A TIFF structure, without the "Exif\0\0" prefix.
    xmp: bytes | None = None
    iptc: bytes | None = None  # Bare IIM records.
    dpi: tuple[float, float] | None = None
    text: Mapping[str, str] = field(default_factory=dict)
    blocks: tuple[Block, ...] = ()
    gamma: Gamma | None = None
    aspect: float | None = None  # A stored pixel's width over its height, where a picture says that they differ.


class Animation(NamedTuple):
    delays: tuple[float, ...]  # Milliseconds, one for each frame of the T axis.
    plays: int = 0  # 0 is for ever.


class Calibration(NamedTuple):
    """Real values are `stored * slope + intercept`."""

    slope: float
    intercept: float


class Channel(NamedTuple):
    name: str | None = None
    color: tuple[Byte, Byte, Byte] | None = None
    window: tuple[float, float] | None = None  # The values that are displayed as black and as `color`.
    lut: bytes | None = None  # 256 reds, then greens, then blues.
    optics: Mapping[str, str] | None = None  # Wavelengths and the like, by OME's names.


class TimeStep(NamedTuple):
    """From one frame of the T axis to the next."""

    step: float
    unit: str | None = None


class Coding(NamedTuple):
    """How a format that is usually lossy stored the pixels. A result in the same format keeps it."""

    format: str
    lossless: bool = False
    precision: int = 8


class Header(NamedTuple):
    """One array of a file, as stored. Pages of different sizes, and series, have a header each."""

    shape: tuple[int, ...]
    # A letter for each axis, always ending in YXS. S is interleaved samples, and is there even when it is 1 long.
    # Before them: Z depth, T time or frames, C planar channels, I pages; any other letter is carried along.
    axes: str
    dtype: np.dtype  # In native byte order. 10- and 12-bit pictures are scaled to fill it.
    color: Color = "data"
    alpha: bool = False  # The last sample is straight alpha.
    orientation: int = 1  # EXIF's 1 to 8. Readers never turn pixels; the plan does, and results have 1.
    palette: bytes | None = None  # RGBA entries, when `color` is "palette".
    bits: int | None = None  # The depth stored, where it is less than the type's.
    animation: Animation | None = None
    grid: Grid | None = None
    metadata: Metadata = Metadata()
    even_chroma: bool = False  # A JPEG whose colour is sampled alike along x and y: it decodes reduced with less loss.
    # What the values mean. These pass to results in every format that can state them.
    calibration: Calibration | None = None
    nodata: float | None = None  # The stored value, perhaps NaN, of a sample that holds no measurement.
    labels: bool = False  # The file declares that its values are ids, which must not be filtered.
    channels: tuple[Channel, ...] = ()  # Along the C axis; see `known_channels`.
    time: TimeStep | None = None
    # How they were stored.
    coding: Coding | None = None
    planar: bool = False  # The S axis comes before Y in the file, and to `--axes`.
    stored_axes: str | None = None  # Their order in a file that does not name them, and so must get it back.
    secondary: bool = False  # Not the primary picture of a collection, so a format that holds one leaves it out.
    records: tuple[Any, ...] = ()  # What only one format reads; see `formats.records`.

    @property
    def transposed(self) -> bool:
        """Whether the stored rows are displayed as columns."""
        return self.orientation in TRANSPOSING

    @property
    def pixel_aspect(self) -> float:
        """`metadata.aspect` if it is over 5% from square, and otherwise 1. Measurements go by their spacing."""
        aspect = self.metadata.aspect
        return aspect if aspect and not self.grid and not 1 / 1.05 <= aspect <= 1.05 else 1

    @property
    def known_channels(self) -> tuple[Channel, ...]:
        """`channels`, or nothing if the array's channels are no longer those described."""
        return self.channels if len(self.channels) == self.length("C") else ()

    def length(self, axis: str) -> int:
        """The length of the axis with this letter, or 1 if there is none."""
        return self.shape[self.axes.index(axis)] if axis in self.axes else 1

    def record(self, kind: type[_Record]) -> _Record:
        """The record of this kind, or one with its defaults."""
        return next((record for record in self.records if isinstance(record, kind)), None) or kind()

    def with_record(self, record: Any) -> "Header":
        others = (other for other in self.records if type(other) is not type(record))
        return self._replace(records=(*others, record))


class Picture(NamedTuple):
    """A header and its pixels, ready to write."""

    header: Header
    pixels: Pixels

    @property
    def array(self) -> np.ndarray:
        """All of the pixels, at once."""
        return self.pixels if isinstance(self.pixels, np.ndarray) else self.pixels[whole(self.pixels.shape)]

    def mapped(self, function: Callable[[np.ndarray], np.ndarray], header: Header | None = None) -> "Picture":
        """The picture with a function applied to each pixel, giving what `header` describes. Lazy pixels stay lazy."""
        header = header or self.header
        if isinstance(self.pixels, np.ndarray):
            return Picture(header, function(self.pixels))
        return Picture(header, Mapped(self.pixels, function, header.dtype, header.shape[-1]))

    def arranged(self, order: Sequence[int | None], axes: str) -> "Picture":
        """The picture with its axes in another order, as in `lazy.Arranged`, and named so."""
        pixels = self.pixels
        if isinstance(pixels, np.ndarray):
            view = Arranged(Stored(pixels.__getitem__, pixels.shape, pixels.dtype), order)
            return Picture(self.header._replace(shape=view.shape, axes=axes), view[whole(view.shape)])
        view = Arranged(pixels, order)
        return Picture(self.header._replace(shape=view.shape, axes=axes), view)
