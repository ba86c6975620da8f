"""What the user asked of readers and writers. No array library is imported here."""

from dataclasses import dataclass, replace
from typing import Literal

Policy = Literal["safe", "no-location", "all", "none"]


@dataclass(frozen=True)
class ReadOptions:
    labels: bool = False  # Keep palette indices rather than expand them.
    orient: bool = True  # False: report orientation 1.
    axes: str | None = None
    page: int | None = None
    series: int | None = None
    select: tuple[tuple[str, int], ...] | None = None  # Axes by letter, each with the one position to take.
    reorient: str | None = None  # The sides that x, y and z are to run toward, as in RAS.
    stack: bool = False  # The source is a folder of slices.
    slices: tuple[tuple[str, ...], tuple[str, ...]] = ((), ())  # Globs: those to include, and those to exclude.
    source_spacing: tuple[float, ...] | None = None
    source_unit: str | None = None  # Of `source_spacing`. None is the file's own.
    nodata: float | None = None  # Declare this stored value, in place of any that the file declares.
    max_pixels: int = 10**10


@dataclass(frozen=True)
class WriteOptions:
    quality: int | None = None
    qualities: tuple[tuple[str, int], ...] = ()  # Of particular formats, by name.
    max_bytes: int | None = None
    lossless: bool = False
    progressive: bool = False
    compression: str | None = None
    chroma: str | None = None  # "444" or "420".
    zarr_chunks: tuple[int, ...] | None = None  # x, y and perhaps z.
    zarr_shards: tuple[int, ...] | None = None
    ngff: str | None = None  # None is the source's version, or else 0.5.
    palette: int | None = None  # The most colours.
    depth: int | None = None  # Bits a sample.
    dpi: float | None = None
    metadata: Policy = "safe"
    srgb: bool = False
    color: Literal["rgb", "gray"] | None = None
    background: str = "white"
    labels: bool = False  # Values are ids: refuse anything that would change one.
    suffix: str = ""  # The output's, in lower case with its dot: it tells `.nii.gz` from `.nii`, `.pgm` from `.ppm`.

    def for_labels(self) -> "WriteOptions":
        """Return the options for labels that go with a picture, to which its colour and depth do not apply."""
        return replace(self, labels=True, color=None, depth=None, palette=None, srgb=False)

    def for_format(self, name: str) -> "WriteOptions":
        return replace(self, quality=dict(self.qualities).get(name, self.quality), qualities=())
