"""One run of a writing command: plan it, choose where it runs, and yield what happens."""

import gc
import os
import sys
import time
from collections.abc import Generator, Iterator, Mapping, Sequence
from dataclasses import replace

from resizecli import machine
from resizecli.batch import journal, stages
from resizecli.batch.in_place import InPlacePlanner
from resizecli.batch.naming import Destination
from resizecli.batch.outcome import Event, Outcome
from resizecli.batch.planning import Planner, Variants
from resizecli.batch.settings import Selection, Settings
from resizecli.batch.stages import Context
from resizecli.batch.task import Job, Task
from resizecli.batch.threads import Emit, on_thread
from resizecli.errors import RequestError


class Run:
    """Making one plans it, and raises if it must be refused. Nothing is written until `events` is read."""

    def __init__(
        self, task: Task, variants: Variants, selection: Selection, settings: Settings, numbered: bool = False
    ) -> None:
        """`numbered` puts {index} in the names that a folder OUT gives."""
        self.settings, self.began = settings, time.monotonic()
        self.reason = ""  # Where the work runs, and why.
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

        available = machine.available_memory()
        self.context = Context(
            task,
            fields,
            memory=settings.memory or available // 2,
            memory_limit=max(available, settings.memory or 0),
            workers=settings.jobs or machine.cpu_count(),
            overwrite=settings.overwrite,
            in_place=settings.in_place,
            spread=bool(settings.shard or settings.scheduler),
        )

    def skipped(self) -> Iterator[Outcome]:
        for source, output, entry in self.schedule.up_to_date:
            yield Outcome(source, output, "skipped", None, None if entry is None else journal.geometry_of(entry))

    def events(self) -> Generator[Event, None, None]:
        """Closing this stops the workers."""
        context, jobs, settings = self.context, self.schedule.jobs, self.settings
        if settings.dry_run:
            yield from (stages.foresee(context, job) for job in jobs)
        elif settings.scheduler:
            if jobs:
                from resizecli.batch import cluster

                self.reason = f"on the Dask cluster at {settings.scheduler}"
                yield from cluster.run(context, jobs, settings)
        elif devices := self._choose_gpus():
            from resizecli.batch import gpu

            yield from gpu.run(context, jobs, devices)
        elif jobs:
            yield from self._on_cpu()

    def _choose_gpus(self) -> list[str]:
        device, jobs = self.settings.device, self.schedule.jobs
        if device == "cpu" or (device == "auto" and not jobs):
            self.reason = "on cpu, as asked" if jobs else ""
            return []
        from resizecli.batch import gpu

        devices, reason = gpu.choose(device, self.context, jobs)
        self.reason = f"on {', '.join(devices) or 'cpu'}: {reason}"
        return devices

    def _on_cpu(self) -> Iterator[Event]:
        jobs, cpus = self.schedule.jobs, self.context.workers
        workers = min(cpus, len(jobs))
        context = self.context._replace(workers=workers, threads=cpus // workers)
        machine.keep_freed_memory(context.memory // workers)
        if workers == 1:
            return on_thread(lambda emit: _one_by_one(context, jobs, emit))

        from resizecli.backends.cpu.machine_code import preload
        from resizecli.batch import pool

        # What is imported now is shared by every forked worker.
        preload()
        stages.foresee(context, jobs[0])
        return pool.run(context, jobs)


def absolute(job: Job) -> Job:
    """The job, for a worker in another working directory."""
    here = os.path.join(os.getcwd(), "")
    outputs = tuple(out._replace(paths=tuple(os.path.join(here, path) for path in out.paths)) for out in job.outputs)
    root = None if job.root is None else os.path.join(here, job.root)
    return job._replace(source=os.path.join(here, job.source), outputs=outputs, root=root)


def _check(task: Task, variants: Variants, settings: Settings) -> None:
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
    task: Task, variants: Variants, selection: Selection, settings: Settings, numbered: bool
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


def _one_by_one(context: Context, jobs: Sequence[Job], emit: Emit) -> None:
    for flock in stages.flocks(jobs):
        emit(stages.run_jobs(context, flock, progress=emit))
