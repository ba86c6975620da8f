"""A job on its way through the pipeline."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from resizecli.backends.base import Array
from resizecli.batch.commands.handler import OutputFile, Result, displayed_size
from resizecli.batch.events import Geometry, Outcome
from resizecli.batch.job import Job, Output
from resizecli.batch.output.delivery import PendingFile
from resizecli.formats.catalog import FORMATS, data_path
from resizecli.formats.options import WriteOptions
from resizecli.formats.reader import Reader


@dataclass(slots=True, eq=False, repr=False)
class JobState:
    job: Job
    reader: Reader
    outlined: list[Result] = field(default_factory=list)  # The results that are due, and those that are up to date.
    due: dict[Result, Output] = field(default_factory=dict)  # Those still to be written.
    reduction: int = 1  # The smallest decode that the reader offers and every result allows.
    arrays: list[Array] = field(default_factory=list)  # Decoded, on the host or the device.
    outcomes: list[Outcome] = field(default_factory=list)  # Of results that were given up or left alone.

    def fail(self, error: Exception, result: Result | None = None) -> None:
        """Give up one result, or all that are due."""
        for each in list(self.due) if result is None else [result]:
            self.outcomes.append(Outcome.failure(self.job.source.path, self.due.pop(each).paths[0], error))

    def geometry(self, file: OutputFile) -> Geometry:
        return displayed_size(self.reader.headers), displayed_size(file.headers), file.scale, file.offset

    def pending(self, file: OutputFile, encode: Callable[[Any], Sequence[str]]) -> PendingFile:
        reader = self.reader
        notes = *file.notes_with(reader), *(f"the result leaves out {extra}" for extra in file.left_out(reader))
        row, orientation = FORMATS[file.format], reader.headers[0].orientation
        is_manifest = not (row.pictures or row.pyramids) or data_path(file.path) is not None
        return PendingFile(file.path, row.is_folder, encode, self.geometry(file), orientation, notes, is_manifest)


def parts_of(file: OutputFile) -> list[OutputFile]:
    """The files on the disk, in the order of writing: itself, or a data file and then the header that names it."""
    if not (path := data_path(file.path)):
        return [file]
    from resizecli.formats.common.detached import Detached

    target: Any = Detached(path[path.rfind("/") + 1 :])

    def encode_data(_: OutputFile, stream: Any, options: WriteOptions) -> Sequence[str]:
        target.stream = stream
        return file.encode(file, target, options)

    def encode_header(_: OutputFile, stream: Any, options: WriteOptions) -> Sequence[str]:
        stream.write(target.header)
        return ()

    return [replace(file, path=path, encode=encode_data), replace(file, encode=encode_header)]
