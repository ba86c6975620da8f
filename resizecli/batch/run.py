"""One run of a writing command: schedule it, choose where it runs, and yield what happens."""

import gc
import sys
import time
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from importlib import import_module

from resizecli.batch.commands.base import Command
from resizecli.batch.events import Event, Outcome
from resizecli.batch.output import access, journal
from resizecli.batch.output.prune import prune
from resizecli.batch.output.records import Record
from resizecli.batch.runners import choice
from resizecli.batch.schedule.builder import Requests, ScheduleBuilder
from resizecli.batch.schedule.in_place import InPlaceBuilder
from resizecli.batch.schedule.naming import Destination
from resizecli.batch.schedule.outputs import OutputsBuilder
from resizecli.batch.settings import Selection, Settings
from resizecli.errors import RequestError, ResizeError
from resizecli.formats.catalog import format_for_suffix
from resizecli.locations import is_url, local, shown


class Run:
    """Making a run schedules it, and raises if it must be refused. No result is written until `events` is read."""

    def __init__(
        self, command: Command, requests: Requests, selection: Selection, settings: Settings, numbered: bool = False
    ) -> None:
        """`numbered` puts {index} in the names that a folder OUT gives."""
        self.settings, self.began = settings, time.monotonic()
        fields: frozenset[str] = frozenset()
        self.root: str | None = None  # The folder of the outputs, unless OUT is one file.
        if settings.in_place:
            _check_in_place(command, requests, settings)
            builder: ScheduleBuilder = InPlaceBuilder(command, requests, settings, selection.root)
        else:
            formats = settings.formats or [None]
            destinations = [_destination(command, requests, selection, settings, numbered, each) for each in formats]
            builder = _builder_for(command, settings.output or "")(command, requests, settings, destinations)
            fields = destinations[0].template.fields
            self.root = destinations[0].template.root if fields else None
            if settings.output == "-":
                command = replace(command, write=replace(command.write, suffix=destinations[0].kind("")[0]))

        gc.disable()  # Scheduling makes millions of objects and no garbage.
        try:
            self.schedule = builder.build(selection)
        finally:
            gc.freeze()
            gc.enable()
        # Two options need the claims. A rerun keeps them too, since freeing 100,000 would take it 10 ms.
        self.claims = builder.claims if settings.prune or settings.annotations or not self.schedule.jobs else None
        self.total = sum(len(output.paths) for job in self.schedule.jobs for output in job.outputs)
        self._command, self._fields = command, fields

    def skipped(self) -> Iterator[Outcome]:
        for source, output, line in self.schedule.up_to_date:
            outcome = Outcome(source, output, "skipped")
            if record := Record.parse(line):
                outcome = outcome._replace(geometry=record.geometry, orientation=record.orientation, size=record.size)
            elif self.settings.in_place and (file := local.whole(output)):
                outcome = outcome._replace(size=file.size)
            yield outcome

    def events(self) -> Generator[Event, None, None]:
        """Closing this stops the workers."""
        schedule, settings = self.schedule, self.settings
        failed = bool(schedule.failures)
        with closing(self._work()) as events:
            for event in events:
                if isinstance(event, list):
                    if settings.in_place and settings.dry_run:
                        event = list(map(_if_replaceable, event))
                    failed = failed or (settings.prune and any(outcome.error for outcome in event))
                yield event
        pruned = False
        if settings.prune and self.claims and not failed:
            for outcome in prune(schedule.journals[0], self.claims.is_needed, settings.dry_run):
                pruned = True
                yield [outcome]
        if not settings.dry_run:
            for each in schedule.journals:
                each.close(compact=pruned)

    def _work(self) -> Generator[Event, None, None]:
        """The modules for URLs and for shards are loaded only by a run that has some."""
        jobs, settings = self.schedule.jobs, self.settings
        runner = partial(choice.events, self._command, self._fields, settings)
        if jobs and (self.schedule.has_urls or is_url(settings.output or "")):
            from resizecli.batch.carriers.network import with_network

            jobs = with_network(jobs, settings)
        if self.schedule.shards:
            from resizecli.batch.carriers import parts

            return parts.events(runner, settings, jobs, self.schedule.shards)
        return runner(jobs)


def _builder_for(command: Command, out: str) -> type[OutputsBuilder]:
    builder = OutputsBuilder
    if is_url(out):
        from resizecli.batch.schedule.bucket import BucketBuilder  # Only a URL needs it.

        builder = BucketBuilder
    if command.builder_name:  # It decides what is asked of a source, and the other where the results go.
        module, name = command.builder_name.split(".")
        return type(name, (getattr(import_module(f"{__package__}.schedule.{module}"), name), builder), {})
    return builder


def _if_replaceable(outcome: Outcome) -> Outcome:
    """Turn a planned replacement into the failure that delivery would give."""
    try:
        if outcome.status == "planned" and outcome.output:
            access.check_replaceable(outcome.output)
    except (OSError, ResizeError) as error:
        return Outcome.failure(outcome.source, outcome.output, error)
    return outcome


def _check_in_place(command: Command, requests: Requests, settings: Settings) -> None:
    if settings.output is not None:
        raise RequestError("--in-place and -o both say where results go", "give one of them")
    if settings.formats or command.default_suffix or command.names_parts():
        raise RequestError("--in-place keeps each file's name, and so its kind", "pass -o instead")
    if settings.overwrite:
        raise RequestError(
            "--overwrite would make --in-place work on files that it has already changed",
            f"leave it out; to do that on purpose, delete {journal.IN_PLACE_NAME} in the source folder",
        )
    if settings.prune:
        raise RequestError("--prune deletes old outputs, and --in-place has none", "leave it out")
    if any(len(each) > 1 for each in (requests.values() if isinstance(requests, Mapping) else [requests])):
        raise RequestError("--in-place has room for one result of each source, but several are asked for", "pass -o")


def _destination(
    command: Command, requests: Requests, selection: Selection, settings: Settings, numbered: bool, format: str | None
) -> Destination:
    if settings.output is None:
        raise RequestError("no output is given", "pass -o with a file or a folder, or --in-place")
    if shown(settings.output) != settings.output:
        raise RequestError(f"OUT cannot have a query or a password, as {shown(settings.output)} has", "leave it out")
    if settings.output == "-" and not settings.dry_run:
        if sys.stdout.isatty():
            raise RequestError("standard output is a terminal", "redirect it, or give -o a file's name")
        row = format_for_suffix(format or "")
        if settings.scheduler or command.names_parts() or (row and row.is_folder):
            raise RequestError("standard output takes only one file, made on this machine", "give -o a name")

    sample: Sequence = next(iter(requests.values()), ()) if isinstance(requests, Mapping) else requests
    offered = sample[0].fields if sample else ()
    apart = "-{index}" if numbered else "".join(f"-{{{axis}}}" for axis in "xyz" if axis in offered)
    mirror = "{dir}/{stem}" + apart + ".{ext}"
    if len({request.fields.get("size") for request in sample}) > 1:
        mirror = "{size}/" + mirror
    destination = Destination(settings.output, format, command, offered, mirror, selection.sources)
    if len(settings.formats) > 1 and not destination.template.text.endswith("{ext}"):
        raise RequestError("each --format needs a name of its own", "make OUT a folder, or end its template in .{ext}")
    if "-" in selection.sources and not destination.packs("") and destination.kind("")[1] is None:
        raise RequestError("standard input has no suffix to give the output's format", "add --format png, or another")
    if settings.prune:
        _check_prune(selection, settings, destination)
    return destination


def _check_prune(selection: Selection, settings: Settings, destination: Destination) -> None:
    if is_url(settings.output or ""):
        raise RequestError("--prune deletes nothing in a bucket", "leave it out")
    if destination.root is None:
        raise RequestError("--prune goes by a journal, and one file has none", "make OUT a folder or a template")
    partial = {"--shard": settings.shard, "--files-from": selection.files_from, "--include": selection.include}
    if flag := next((flag for flag, value in partial.items() if value), None):
        raise RequestError(
            f"--prune would delete the outputs of the sources that {flag} leaves out", "prune in a run over them all"
        )
