"""Go through a run's sources and their requests. Subclasses say where results go, and which are up to date."""

import os
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property

from resizecli.batch.commands.base import Command
from resizecli.batch.events import Outcome
from resizecli.batch.job import EVERY_OTHER, Job, NamedRequest, Output
from resizecli.batch.output.journal import Journal
from resizecli.batch.schedule.claims import Claims
from resizecli.batch.schedule.earlier import EarlierOutputs
from resizecli.batch.schedule.keys import Keys
from resizecli.batch.schedule.naming import Template
from resizecli.batch.schedule.sources import IMAGE_SUFFIXES, Finder, Found, Source, with_its_data
from resizecli.batch.settings import Selection, Settings
from resizecli.errors import ResizeError
from resizecli.formats.catalog import SCAN_SUFFIXES
from resizecli.locations import Location, local, refuse_url, shown

# For every source, or from a table: by the source's relative path.
Requests = Sequence[NamedRequest] | Mapping[str, Sequence[NamedRequest]]
Keyed = list[tuple[NamedRequest, str]]  # The requests of one job, each with its key.


@dataclass
class Schedule:
    jobs: list[Job] = field(default_factory=list)
    failures: list[Outcome] = field(default_factory=list)
    up_to_date: list[tuple[str, str, str]] = field(default_factory=list)  # A source, an output and its journal line.
    notes: list[tuple[str, str]] = field(default_factory=list)  # A source, and a warning about it.
    passed_over: Counter[str] = field(default_factory=Counter)  # Files that walks did not take, by suffix.
    shards: set[str] = field(default_factory=set)  # The sources of jobs that are tar shards.
    has_urls: bool = False  # Among its sources.
    journals: list[Journal] = field(default_factory=list)  # Those that the run may write.


class ScheduleBuilder(ABC):
    other_suffixes: tuple[str, ...] = ()  # Of the files that a folder gives, beside pictures.

    def __init__(
        self, command: Command, requests: Requests, settings: Settings, claims: Claims, journal: Journal | None
    ) -> None:
        self.command, self.requests, self.settings, self.claims = command, requests, settings, claims
        self.schedule, self.keys, self.earlier = Schedule(), Keys(command), EarlierOutputs(journal)
        self.in_shard = True  # Of the source in hand.
        self.inputs: dict[str, tuple[Location, ...]] = {}  # The other inputs of each source that has any.
        self._companion = Template.of_input(text) if (text := command.companion()) else None
        self._table = requests if isinstance(requests, Mapping) else {}
        self._unmatched = set(self._table) - {EVERY_OTHER}
        self.table_sources: list[Source] = []  # Every source of a run that has a table, with or without rows.
        if isinstance(requests, Mapping):
            from resizecli.batch.schedule.names import TableNames  # Only a run with a table needs it.

            self._names = TableNames(requests, command.read.labels)

    @abstractmethod
    def key(self, request: NamedRequest) -> str: ...

    @abstractmethod
    def add(self, source: Source, requests: Keyed) -> None:
        """Claim the outputs of a source, and schedule those that are needed."""

    @abstractmethod
    def finish(self, selection: Selection) -> None:
        """Raise if the run must be refused."""

    def build(self, selection: Selection) -> Schedule:
        command, schedule, add_input = self.command, self.schedule, self.claims.inputs.append
        share, shares = self.settings.shard or (0, 1)
        common = None if isinstance(self.requests, Mapping) else [self._keyed(self.requests)]
        finder = Finder(selection, command.read.stack, command.source_suffixes or IMAGE_SUFFIXES, self.earlier)
        finder.take_too(self.other_suffixes)
        found: Iterable[Found] = finder.find()
        if self._companion or command.read.stack or type(command).inputs is not Command.inputs:
            found = self._with_inputs(found)

        position = -1
        for source in found:
            if isinstance(source, Outcome):
                self._unmatched.discard(os.path.basename(source.source))
                position += 1
                if position % shares == share:
                    schedule.failures.append(source)
                continue
            add_input(source.location)
            if jobs := common or self._rows_of(source):
                position += 1
                self.in_shard = position % shares == share
            for requests in jobs:
                if self._companion:
                    path = local.join(os.getcwd(), self._companion.beside(source))
                    requests = self._keyed([request._replace(companion=path) for request, _ in requests])
                self.add(source, requests)

        if self._unmatched and share == 0 and not (selection.include or selection.exclude):
            self._report_unmatched(selection)
        if position < 0 and not schedule.failures:
            places = ", ".join([*map(shown, selection.sources), selection.files_from or ""][:3]).removesuffix(", ")
            raise ResizeError(
                f"no image was found in {places}",
                "a folder gives the files whose suffix is a known format's, but not hidden ones or earlier outputs",
            )
        schedule.passed_over, schedule.has_urls = +finder.passed_over, finder.has_urls
        self.finish(selection)
        for job in [job for job in schedule.jobs if job.source.path.endswith(SCAN_SUFFIXES)]:
            schedule.notes += [(job.source.path, note) for note in self._sidecar_notes(job)]
        if not self.settings.dry_run:
            self.claims.sweep()
            for journal in schedule.journals:
                journal.save()
        return schedule

    def add_job(self, source: Location, outputs: Iterable[Output], root: str | None, origin: str) -> None:
        if self.settings.dry_run:  # What only writing needs is a quarter of a job's memory.
            outputs, origin = [Output(*output[:3]) for output in outputs], ""
        self.schedule.jobs.append(Job(source, tuple(outputs), root, self.inputs.get(source.path, ()), origin))

    def _sidecar_notes(self, job: Job) -> Iterable[str]:
        from resizecli.batch.schedule.sidecars import notes_about  # Only scans need it.

        is_mirrored = job.root is not None and not self.settings.in_place
        return notes_about(job.source.path, is_mirrored, bool(self.command.read.reorient))

    def _keyed(self, requests: Sequence[NamedRequest]) -> Keyed:
        return [(request, self.key(request)) for request in requests]

    @cached_property
    def _unlisted(self) -> list[Keyed]:
        return [self._keyed(self._table[EVERY_OTHER])]

    def _rows_of(self, source: Source) -> list[Keyed]:
        """Find a source's rows in the table, by page."""
        self.table_sources.append(source)
        names = [source.place.folder + source.stem + source.suffix]
        if source.place.base is None:
            names.insert(0, local.normpath(source.location.path))
        matched = self._names.of(source.location.path, names)
        if not matched and EVERY_OTHER in self._table:
            return self._unlisted
        pages: dict[int | None, list[NamedRequest]] = {}
        for name in matched:
            self._unmatched.discard(name)
            for request in self._table[name]:
                pages.setdefault(request.page, []).append(request)
        return [self._keyed(requests) for requests in pages.values()]

    def _report_unmatched(self, selection: Selection) -> None:
        """Where files were named one by one, as by make, the table's other rows are no concern of this run."""
        if len(self._unmatched) == len(self._table) or any(map(os.path.isdir, selection.sources)):
            error = ResizeError(
                "the table names it, but no source has that path",
                "write names relative to the source folder, or to --root",
            )
            self.schedule.failures += [Outcome.failure(name, None, error) for name in sorted(self._unmatched)]

    def _with_inputs(self, found: Iterable[Found]) -> list[Found]:
        """Note each source's other inputs, and pass over the files of a folder that are such inputs."""
        checked: list[Found] = []
        for source in found:
            try:
                if isinstance(source, Source):
                    self._note_inputs(source.location, [self._companion.beside(source)] if self._companion else [])
                checked.append(source)
            except (OSError, ResizeError) as error:
                assert isinstance(source, Source)
                checked.append(Outcome.failure(source.location.path, None, error))
        others = {local.normpath(each.path) for inputs in self.inputs.values() for each in inputs}
        if self._companion:
            return checked
        return [
            source
            for source in checked
            if isinstance(source, Outcome)
            or source.place.base is None
            or local.normpath(source.location.path) not in others
        ]

    def _note_inputs(self, source: Location, more: list[str]) -> None:
        paths = [*self.command.inputs(source.path), *more]
        for path in paths:
            refuse_url(path)
        # If one is missing, the command says so when it opens the source.
        self.inputs[source.path] = tuple(map(with_its_data, filter(None, map(local.whole, paths))))
        self.claims.inputs += self.inputs[source.path]
        if self.command.read.stack and source.is_folder:
            with suppress(OSError):  # Reading the stack will report it.
                self.claims.inputs += [
                    source.child(name) for name, is_folder in source.listing().items() if not is_folder
                ]
