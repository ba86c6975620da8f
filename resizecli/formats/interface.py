"""What a format's module defines. Its row in the catalogue says which of these it is."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Protocol

from resizecli.formats.options import ReadOptions, WriteOptions
from resizecli.formats.reader import Reader
from resizecli.image.header import Header, Picture
from resizecli.locations import Location


class Reading(Protocol):
    """A row of `pictures`."""

    def open_reader(self, source: Any, options: ReadOptions) -> Reader:
        """Read the headers of a `Content`, or with `reads_regions`, of the source itself."""


class Gathering(Protocol):
    """The module that a row `gathers` with. Finding sources must not import NumPy, at least on a rerun."""

    def gather(self, files: Sequence[Location]) -> Iterable[Location]:
        """Make sources of some files of one folder. A source's path gives its results their names."""


class Writing(Protocol):
    """A row of `pictures` that is `writable`."""

    def write(self, target: Any, pictures: Sequence[Picture], options: WriteOptions) -> list[str]:
        """Encode pictures that already fit the row, into an open file or a folder's path. Returns warnings."""


class RegionWriting(Writing, Protocol):
    """One that also `writes_regions`, and so is given lazy pixels."""

    def check(self, headers: Sequence[Header], options: WriteOptions) -> None:
        """Raise FormatError for what the row allows and the format still cannot hold."""


class SharedWriting(RegionWriting, Protocol):
    """One that also `is_folder`, and so can be filled by several processes at once."""

    def create(self, path: str, headers: Sequence[Header], options: WriteOptions) -> list[str]:
        """Make the folder, with an array for each header and no pixels. Returns warnings."""

    def stored_arrays(self, path: str, headers: Sequence[Header], options: WriteOptions) -> Sequence[Any]:
        """Those arrays, as lazy ones that can be assigned to. Regions filled at the same time must be whole grains."""

    def finish(self, path: str, headers: Sequence[Header], options: WriteOptions) -> None:
        """Add what depends on all of the pixels."""


class PyramidWriting(Protocol):
    """A row with `pyramids`."""

    def write_pyramid(
        self, target: Any, arrays: Mapping[str, Picture], manifest: dict[str, Any], options: WriteOptions
    ) -> list[str]:
        """Write the named arrays, finest first, as one file. Returns warnings."""
