"""What a schedule is made of. Jobs are small and picklable."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from resizecli.batch.events import Outcome
from resizecli.batch.settings import Settings
from resizecli.locations import Location

EVERY_OTHER = ""  # Among requests by source: those of the sources that are not listed.


class NamedRequest(NamedTuple):
    """One thing that is asked of a source, and is known before its header is read: a size, a box."""

    request: Any = None  # A frozen dataclass, or None.
    fields: Mapping[str, str] = {}  # For templates: size, index, name.
    page: int | None = None  # Requests for different pages go to different jobs.
    source_size: tuple[int, int] | None = None  # The width and height that a table says the source has.
    companion: str = ""  # The absolute path that `Command.companion` gives for this source.


class Output(NamedTuple):
    """Where the result of a request goes, and what the journal is to record of it."""

    asked: NamedRequest
    paths: tuple[str, ...]  # One for each OutputFile; none when it is up to date. "-" is standard output.
    format: str | None  # None: the source's own.
    keys: str = ""  # As in a journal's Record.
    quick: str = ""  # Likewise.
    step: str = ""  # In place: one more key, which is recorded only if the source is replaced.
    replaces: tuple[str, ...] = ()  # The stamps of the files at these paths that are known to be earlier outputs.
    doubted: bool = False  # Some file at these paths is not, and may be replaced only if it is part of the result.


class Job(NamedTuple):
    """One source and all its outputs."""

    source: Location  # As it was when the job was scheduled.
    outputs: tuple[Output, ...]
    root: str | None = None  # The journal's folder, as a prefix of the paths. None: no journal.
    inputs: tuple[Location, ...] = ()  # The other files that its results depend on.
    origin: str = ""  # As in a journal's Record.
    carrier: "Carrier | None" = None
    sink: Callable[[Any], tuple[int, Sequence[str]]] | None = None  # Takes each PendingFile; gives size and warnings.

    @property
    def paths(self) -> list[str]:
        return [path for output in self.outputs for path in output.paths]

    def failures(self, error: Exception) -> list[Outcome]:
        """Make a failure for each output that was to be written."""
        return [Outcome.failure(self.source.path, output.paths[0], error) for output in self.outputs if output.paths]


Pipeline = Callable[[Sequence[Job], Any], None]  # Does plain jobs, and reports to a worker's Link.


class Carrier:
    """Stands between a job and the pipeline, where the source must be unpacked or fetched, or the results packed."""

    def carry(self, jobs: Sequence[Job], pipeline: Pipeline, link: Any, settings: Settings) -> None:
        """In a worker: do the jobs by giving plain ones to the pipeline, and add their outcomes to the link."""
        raise NotImplementedError

    def wants_more(self, files: int, size: int) -> bool:
        """Whether a batch of this many files and bytes should grow, although it is large enough for plain jobs."""
        return False
