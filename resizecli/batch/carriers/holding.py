"""Run jobs whose results are held for their carrier, and not put in place."""

import io
import shutil
from collections.abc import Sequence
from typing import BinaryIO, NamedTuple

from resizecli.batch.events import Outcome, Progress
from resizecli.batch.job import Job, Pipeline
from resizecli.batch.output import temporaries
from resizecli.batch.output.delivery import PendingFile
from resizecli.batch.worker.link import Link
from resizecli.formats.catalog import format_for_suffix

_IN_MEMORY = 1 << 20  # Bytes. A larger result waits on the disk.


class Held(NamedTuple):
    outcome: Outcome
    content: BinaryIO | None  # None unless it was written. Whoever takes it closes it.


class Holder(Link):
    """The link and the sink of such jobs."""

    def __init__(self, outer: Link, pipeline: Pipeline, beside: str | None = None) -> None:
        """Large results are held beside this path, or else in the system's temporary folder."""
        super().__init__()
        self._outer, self._pipeline, self._beside = outer, pipeline, beside
        self._contents: dict[str | None, BinaryIO] = {}

    def run(self, jobs: Sequence[Job]) -> dict[str | None, Held]:
        """Return what became of each output, by its path."""
        self._outer.begin_commit()  # It raises if the run has been stopped.
        self._outer.end_commit()
        self._pipeline([job._replace(sink=self._keep) for job in jobs], self)
        return {each.output: Held(each, self._contents.pop(each.output, None)) for each in self.take()}

    def _keep(self, file: PendingFile) -> tuple[int, Sequence[str]]:
        row = format_for_suffix(file.path.rpartition(".")[2])
        content = io.BytesIO() if row and not row.writes_regions else temporaries.unnamed(self._beside)
        warnings = file.encode(content)
        size = content.seek(0, io.SEEK_END)
        if (size <= _IN_MEMORY) != isinstance(content, io.BytesIO):
            with content as first:
                content = io.BytesIO() if size <= _IN_MEMORY else temporaries.unnamed(self._beside)
                first.seek(0)
                shutil.copyfileobj(first, content)
        self._contents[file.path] = content
        return size, warnings

    def reserve(self, need: int) -> None:
        self._outer.reserve(need)

    def progress(self, progress: Progress) -> None:
        """The carrier reports its own."""

    def flush(self) -> None:
        """Outcomes wait for `run`."""
