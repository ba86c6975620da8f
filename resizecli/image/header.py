"""The one description of pixels, axes and metadata that every format reads into and writes from."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np

from resizecli.image.lazy import Arranged, Mapped, Pixels, Stored, whole

Color = Literal["gray", "rgb", "cmyk", "lab", "palette", "data"]  # "data": channels that are not a colour.
# CMYK samples are amounts of ink: 0 is bare paper. Lab is in ICC's encoding, with a and b offset by half the range.


class Block(NamedTuple):
    """A piece of metadata that is not parsed. Only `--metadata all` keeps it, and only in its own format."""

    title: str  # For messages, such as "private segments".
    format: str = ""  # Empty if it would be untrue in any result.
    data: bytes = b""  # As that format stores it, with its framing.


@dataclass(frozen=True)
class Metadata:
    """What the file says beside its pixels, unfiltered. `--metadata` is applied on writing."""

    icc: bytes | None = None
    cicp: tuple[int, int, int, int] | None = None  # Primaries, transfer, matrix, full range.
    exif: bytes | None = None  # A TIFF structure, without the "Exif\0\0" prefix.
    xmp: bytes | None = None
    iptc: bytes | None = None  # Bare IIM records.
    dpi: tuple[float, float] | None = None
    text: Mapping[str, str] = field(default_factory=dict)
    blocks: tuple[Block, ...] = ()
    # What only one family of formats knows, under its name. JSON values only, so that pyramid files can hold it.
    native: Mapping[str, Any] = field(default_factory=dict)


class Animation(NamedTuple):
    delays: tuple[float, ...]  # Milliseconds, one for each frame of the T axis.
    plays: int = 0  # 0 is for ever.


class Grid(NamedTuple):
    """Where samples lie in physical space."""

    affine: tuple[tuple[float, ...], ...]  # 4x4, from the index (x, y, z, 1) of a sample's centre.
    unit: str | None = None
    known: str = "XYZ"  # The axes whose spacing the file really states.

    @property
    def spacing(self) -> dict[str, float]:
        lengths = np.linalg.norm(np.array(self.affine)[:3, :3], axis=0)
        return {axis: float(length) for axis, length in zip("XYZ", lengths, strict=True) if axis in self.known}

    def upright(self, orientation: int, width: int, height: int) -> "Grid":
        """The grid after a stored picture of this size is turned as its EXIF orientation says."""
        to_stored = np.eye(4)
        if orientation in (2, 3, 7, 8):
            to_stored[0] = -1, 0, 0, width - 1
        if orientation in (3, 4, 6, 7):
            to_stored[1] = 0, -1, 0, height - 1
        known = self.known
        if orientation > 4:
            to_stored = to_stored[:, [1, 0, 2, 3]]
            known = "".join(sorted(known.translate(str.maketrans("XY", "YX"))))
        return Grid(tuple(map(tuple, (np.array(self.affine) @ to_stored).tolist())), self.unit, known)

    def moved(self, scale: tuple[float, ...], offset: tuple[float, ...]) -> "Grid":
        """The grid after `output = source * scale + offset`, in pixel edges, for x, y and perhaps z."""
        to_source = np.eye(4)
        for axis, (factor, shift) in enumerate(zip(scale, offset, strict=True)):
            to_source[axis, axis], to_source[axis, 3] = 1 / factor, (0.5 - shift) / factor - 0.5
        return Grid(tuple(map(tuple, (np.array(self.affine) @ to_source).tolist())), self.unit, self.known)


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
