"""What a schedule is made of. Jobs are small and picklable."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from resizecli.batch.events import Outcome

Stamp = tuple[int, int]  # A size, and a time of modification in nanoseconds.


class NamedRequest(NamedTuple):
    """One thing asked of a source, known before its header is read: a size, a box."""

    request: Any = None  # A frozen dataclass, or None. The journal hashes it.
    fields: Mapping[str, str] = {}  # For templates: size, index, name.
    page: int | None = None  # NamedRequests of different pages go to different jobs.


class Output(NamedTuple):
    """Where a variant goes."""

    variant: NamedRequest
    paths: tuple[str, ...]  # One for each OutputFile; none when it is up to date. "-" is standard output.
    format: str | None  # None: the source's own.
    key: str  # What the journal knows it by.


class Job(NamedTuple):
    """One source and all its outputs."""

    source: str
    outputs: tuple[Output, ...]
    stamp: Stamp  # The source's, when the job was planned.
    root: str | None = None  # The journal's folder, as a prefix of the paths. None: no journal.
    data: bytes | None = None  # The content, where the source is a pipe.

    @property
    def paths(self) -> list[str]:
        return [path for output in self.outputs for path in output.paths]

    def failures(self, error: Exception) -> list[Outcome]:
        """One for each output that was to be written."""
        return [Outcome.failure(self.source, output.paths[0], error) for output in self.outputs if output.paths]
