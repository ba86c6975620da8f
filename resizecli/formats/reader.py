"""The seam between files and pixels: headers first, then pixels whole, reduced or by region."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cache, partial
from typing import Any, BinaryIO, NamedTuple, Self

import numpy as np

from resizecli.formats.options import WriteOptions
from resizecli.image.header import Header
from resizecli.image.lazy import LazyArray, Stored


class Members(NamedTuple):
    """The other images of a store, each of which can be opened as a source."""

    root: str  # The store's folder.
    paths: Sequence[str]  # From there.
    groups: Mapping[str, Mapping[str, Any]]  # The attributes of each group that lists them, by its path.
    title: str  # As `Reader.extras` names them.

    @property
    def is_plate(self) -> bool:
        """If so, the first is the reader's own image. If not, they are its labels."""
        return "" in self.groups


class Reader(ABC):
    """Opening one reads headers only. A file that cannot be read correctly raises FormatError."""

    format: str  # A key of `formats.catalog.FORMATS`.
    headers: list[Header]
    notes: list[str]  # Warnings for the user, such as faulty metadata.
    decoding_notes: Sequence[str] = ()  # Those of them that are not true of a copy of the coded pixels.
    dialect: str | None = None  # A variety of the format that users know by name, such as ImageJ's TIFF.
    doubt: Exception | None = None  # Why its axes are too uncertain for a command to take it as a source.
    reductions: tuple[int, ...] = (1,)  # Divisors of X and Y, rounded up, at which decoding is cheaper.
    has_levels: bool = False  # It may store lower resolutions, which then stand in for `reductions`.
    decodes_without_imports: bool = False  # If so, another thread may import during `read`.
    members: Members | None = None
    streams: bool = False  # Whether reading a region of `array` costs memory in proportion to the region.
    is_shared: bool = False  # Other jobs read its other parts, so a large one is read by region even if it fits.
    is_sequential: bool = False  # Whether a fresh reader must decode all that lies before a region.

    @abstractmethod
    def read(self, series: int = 0, reduction: int = 1) -> np.ndarray:
        """The pixels that `headers[series]` describes."""

    def array(self, series: int = 0, reduction: int = 1) -> LazyArray:
        """The same pixels, by region. Unless the reader `streams`, the first use decodes them all and keeps them."""
        header, decoded = self.headers[series], cache(partial(self.read, series, reduction))
        *frames, height, width, samples = header.shape
        shape = (*frames, -(-height // reduction), -(-width // reduction), samples)
        return Stored(lambda region: decoded()[region], shape, header.dtype)

    def best_reduction(self, allowed: int) -> int:
        """The smallest decode that is true to the picture, of those up to `allowed`."""
        return max(reduction for reduction in self.reductions if reduction <= allowed)

    def levels(self, series: int) -> Collection[int]:
        """The reductions at which a series is stored as well."""
        return ()

    def grain(self, series: int) -> tuple[int, ...]:
        """The block that is decoded whole when any sample of it is read."""
        return self.headers[series].shape

    def postpone_check(self) -> Callable[[], None]:
        """A checksum at the file's end is checked by the first read, unless the caller takes the check from here."""
        return lambda: None

    def extras(self) -> list[str]:
        """What the file holds that no result can carry, as noun phrases: "a video", "12 kB of unknown data"."""
        return []

    def pyramid(self) -> tuple[Any, list[str | None]] | None:
        """If the file is a stored pyramid: its manifest, and the name of each series that has one."""
        return None

    def can_copy(self, options: WriteOptions) -> bool:
        """Whether `copy_coded` gives what these options ask for, if the result has this file's format and pixels."""
        return False

    def copy_coded(self, target: BinaryIO, options: WriteOptions) -> list[str]:
        """Write the coded pixels unchanged, with the metadata filtered and no extras. Returns warnings."""
        raise NotImplementedError

    def close(self) -> None:  # noqa: B027
        """Release the file."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
