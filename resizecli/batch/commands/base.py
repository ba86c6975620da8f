"""The seam between a command and the code that every writing command shares."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from math import prod
from typing import TYPE_CHECKING, Any, BinaryIO, ClassVar

from resizecli.batch.events import Outcome
from resizecli.batch.schedule.job import Job, NamedRequest, Output
from resizecli.formats.catalog import split_suffix
from resizecli.formats.options import ReadOptions, WriteOptions

if TYPE_CHECKING:
    from resizecli.backends.base import Backend
    from resizecli.formats.reader import Reader
    from resizecli.image.header import Header


@dataclass(slots=True)
class OutputFile:
    """One file of a result. Most results have one; a pyramid may have a file for each level, and a manifest."""

    headers: list["Header"]  # Of the pictures it will hold; none for a file that is no picture.
    scale: tuple[float, ...] = ()  # As in Outline, of the first picture.
    offset: tuple[float, ...] = ()
    max_reduction: int = 1
    notes: Sequence[str] = ()  # Each is said once a run.
    detail: Any = None  # The task's own.
    # These three change its name, and are heeded only where `Command.names_parts` says so.
    fields: Mapping[str, str] | None = None  # Further template fields: level.
    suffix: str | None = None  # Replaces the output's suffix, as ".json" does for a manifest.
    template: str | None = None  # A file name or template to use instead of OUT, as for a preview.
    format: str | None = None  # Left as None, it becomes the output's.
    # Set by the stages, in this order.
    path: str = ""
    pixels: list[Any] = field(default_factory=list)  # For each header: an array, or a function of a region.
    encoded: bytes | None = None  # The finished file, from a runner with its own encoder. Written as it is.


@dataclass(slots=True)
class Result:
    """A variant on its way. Its parts are all encoded first, and then put in place in order."""

    output: Output
    parts: list[OutputFile]


@dataclass(slots=True)
class JobState:
    """A job on its way through the stages."""

    job: Job
    reader: Any = None  # What `Command.open` gave.
    results: list[Result] = field(default_factory=list)  # Those still to be written.
    outlined: list[Result] = field(default_factory=list)  # Those, and the ones that are up to date.
    reduction: int = 1  # The smallest decode that the reader offers and every part allows.
    arrays: list[Any] = field(default_factory=list)  # Decoded, on the host or the device.
    outcomes: list[Outcome] = field(default_factory=list)

    def fail(self, error: Exception, result: Result | None = None) -> None:
        """Give up one result, or all that are left. Looping over `results` meanwhile is safe."""
        failed = self.results if result is None else [result]
        self.outcomes += [Outcome.failure(self.job.source, each.output.paths[0], error) for each in failed]
        self.results = [each for each in self.results if result is not None and each is not result]


@dataclass(frozen=True, kw_only=True)
class Command(ABC):
    """What a command does to each source. Its fields are its options: they are pickled, and the journal hashes them."""

    read: ReadOptions = field(default_factory=ReadOptions)
    write: WriteOptions = field(default_factory=WriteOptions)

    part_fields: ClassVar[tuple[str, ...]] = ()  # The template fields that its OutputFiles supply.
    default_suffix: ClassVar[str | None] = None  # Of outputs in a folder, without --format. None keeps the source's.
    source_suffixes: ClassVar[tuple[str, ...] | None] = None  # The files a folder gives. None: every format's.
    output_suffixes: ClassVar[Mapping[str, str]] = {}  # Beyond the catalogue's, with a format name for each.

    def names_parts(self) -> bool:
        """Whether a result has several parts even under a plain name. Planning then reads headers to name them."""
        return False

    def inputs(self, source: str) -> Sequence[str]:
        """Other files that the results depend on. No output may replace one, and a change to one redoes the work."""
        return ()

    def open(self, source: str | bytes, variant: NamedRequest) -> "Reader":
        """Read headers only. `variant` is the job's first."""
        from resizecli.formats.files import open_source

        if variant.page is None:
            return open_source(source, self.read)
        return open_source(source, replace(self.read, page=variant.page))

    @abstractmethod
    def outline(self, reader: Any, variant: NamedRequest, format: str, fields: frozenset[str]) -> list[OutputFile]:
        """The files that this variant gives, from headers alone. Raises if it is impossible or `format` cannot hold it.

        `fields` are those that the output's template uses.
        """

    def memory(self, work: JobState) -> int:
        """Bytes in flight at the peak. A codec, or a pass of a kernel, may hold a second copy."""
        parts = [part for result in work.results for part in result.parts]
        return 2 * (pixel_bytes(work.reader.headers) // work.reduction**2 + sum(pixel_bytes(p.headers) for p in parts))

    def decode(self, work: JobState) -> None:
        """Set `work.arrays`."""
        work.arrays = [work.reader.read(series, work.reduction) for series in range(len(work.reader.headers))]

    @abstractmethod
    def compute(self, backend: "Backend", works: Sequence[JobState]) -> None:
        """Upload each work's arrays, and set each part's `pixels` to the back end's arrays, without waiting for them.

        A fault of one result goes to `work.fail`. After an exception the works may be tried again, in smaller batches.
        """

    def encode(self, work: JobState, result: Result, part: OutputFile, target: BinaryIO | str) -> Sequence[str]:
        """Write one part, whose pixels are on the host, and return warnings. Every part's final `path` is known."""
        from resizecli.formats.files import write
        from resizecli.image.header import Picture

        assert part.format is not None
        pictures = list(map(Picture, part.headers, part.pixels))
        return write(target, part.format, pictures, self.options_for(part.path))

    def options_for(self, path: str) -> WriteOptions:
        """`write`, with this output's suffix."""
        return _with_suffix(self.write, split_suffix(path[path.rfind("/") + 1 :])[1])

    def streamed_memory(self, work: JobState) -> int | None:
        """Bytes that must be held whole even when the rest goes in blocks. None: this work cannot stream."""
        return None

    def reads_little(self, work: JobState) -> bool:
        """Whether streaming is best even though the work would fit, as for a small crop of a huge file."""
        return False

    def stream(self, work: JobState, backend: "Backend", memory: int, progress: Callable[[float], None]) -> None:
        """Instead of `decode` and `compute`: set each part's `pixels` to host arrays or to functions of a region.

        Blocks fit in `memory` bytes. `progress` takes the fraction of the whole work that is done.
        """
        raise NotImplementedError


def pixel_bytes(headers: Sequence["Header"]) -> int:
    return sum(prod(header.shape) * header.dtype.itemsize for header in headers)


@cache
def _with_suffix(options: WriteOptions, suffix: str) -> WriteOptions:
    return replace(options, suffix=suffix.lower() or options.suffix)


def displayed_size(headers: Sequence["Header"]) -> tuple[int, ...]:
    """Of the first picture as displayed: x, y and any z."""
    if not headers:
        return ()
    header = headers[0]
    height, width = header.shape[-3:-1]
    plane = (height, width) if header.orientation > 4 else (width, height)
    return (*plane, header.shape[header.axes.index("Z")]) if "Z" in header.axes else plane
