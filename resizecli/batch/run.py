"""One run of a writing command: plan it, choose where it runs, and yield what happens."""

import gc
import sys
import time
from collections.abc import Generator, Iterator, Mapping, Sequence
from dataclasses import replace

from resizecli.batch.commands.base import Command
from resizecli.batch.events import Event, Outcome
from resizecli.batch.output import journal
from resizecli.batch.runners import choice
from resizecli.batch.schedule.builder import NamedRequests, Planner
from resizecli.batch.schedule.in_place import InPlacePlanner
from resizecli.batch.schedule.naming import Destination
from resizecli.batch.settings import Selection, Settings
from resizecli.errors import RequestError


class Run:
    """Making one plans it, and raises if it must be refused. Nothing is written until `events` is read."""

    def __init__(
        self, task: Command, variants: NamedRequests, selection: Selection, settings: Settings, numbered: bool = False
    ) -> None:
        """`numbered` puts {index} in the names that a folder OUT gives."""
        self.settings, self.began = settings, time.monotonic()
        _check(task, variants, settings)
        fields: frozenset[str] = frozenset()
        if settings.output is None:
            planner: Planner = InPlacePlanner(task, variants, settings, selection.root)
        else:
            destination = _destination(task, variants, selection, settings, numbered)
            planner, fields = Planner(task, variants, settings, destination), destination.template.fields
            if settings.output == "-":
                task = replace(task, write=replace(task.write, suffix=destination.kind("")[0]))

        gc.disable()  # Planning makes millions of objects and no garbage.
        try:
            self.schedule = planner.plan(selection)
        finally:
            gc.freeze()
            gc.enable()
        self.total = sum(len(output.paths) for job in self.schedule.jobs for output in job.outputs)

        self._command, self._fields = task, fields

    def skipped(self) -> Iterator[Outcome]:
        for source, output, entry in self.schedule.up_to_date:
            yield Outcome(source, output, "skipped", None, None if entry is None else journal.geometry_of(entry))

    def events(self) -> Generator[Event, None, None]:
        """Closing this stops the workers."""
        return choice.events(self._command, self._fields, self.settings, self.schedule.jobs)


def _check(task: Command, variants: NamedRequests, settings: Settings) -> None:
    if not settings.in_place:
        if settings.output is None:
            raise RequestError("no output is given", "pass -o with a file or a folder, or --in-place")
        if settings.output == "-" and not settings.dry_run:
            if sys.stdout.isatty():
                raise RequestError("standard output is a terminal", "redirect it, or give -o a file's name")
            if settings.scheduler or task.names_parts() or settings.format in ("zarr", "ome.zarr"):
                raise RequestError("standard output takes only one file, made on this machine", "give -o a name")
        return
    if settings.output is not None:
        raise RequestError("--in-place and -o both say where results go", "give one of them")
    if settings.format or task.default_suffix or task.names_parts():
        raise RequestError("--in-place keeps each file's name, and so its kind", "pass -o instead")
    if settings.overwrite:
        raise RequestError(
            "--overwrite would make --in-place work on files that it has already changed",
            f"leave it out; to do that on purpose, delete {journal.IN_PLACE_NAME} in the source folder",
        )
    if any(len(each) > 1 for each in (variants.values() if isinstance(variants, Mapping) else [variants])):
        raise RequestError("--in-place has room for one result of each source, but several are asked for", "pass -o")


def _destination(
    task: Command, variants: NamedRequests, selection: Selection, settings: Settings, numbered: bool
) -> Destination:
    assert settings.output is not None
    sample: Sequence = next(iter(variants.values()), ()) if isinstance(variants, Mapping) else variants
    several_sizes = len({variant.fields.get("size") for variant in sample}) > 1
    mirror = "{size}/" * several_sizes + "{dir}/{stem}" + "-{index}" * numbered + ".{ext}"
    offered = sample[0].fields if sample else ()
    destination = Destination(settings.output, settings.format, task, offered, mirror, selection.sources)
    if "-" in selection.sources and destination.kind("")[1] is None:
        raise RequestError("standard input has no suffix to give the output's format", "add --format png, or another")
    return destination
