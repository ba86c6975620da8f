"""Choose where the jobs of a run go."""

import os
from collections.abc import Generator, Iterator, Sequence

from resizecli import machine
from resizecli.batch.commands.base import Command
from resizecli.batch.events import Event
from resizecli.batch.runners.thread import Emit, on_thread
from resizecli.batch.schedule.job import Job
from resizecli.batch.settings import Settings
from resizecli.batch.worker import pipeline
from resizecli.batch.worker.pipeline import Context


class Runner:
    def __init__(self, task: Command, fields: frozenset[str], settings: Settings) -> None:
        self.settings, self.reason = settings, ""
        available = machine.available_memory()
        self.context = Context(
            task,
            fields,
            memory=settings.memory or available // 2,
            memory_limit=max(available, settings.memory or 0),
            workers=settings.jobs or machine.cpu_count(),
            settings=settings,
        )

    def events(self, jobs: Sequence[Job]) -> Generator[Event, None, None]:
        self.jobs = jobs
        context, jobs, settings = self.context, self.jobs, self.settings
        if settings.dry_run:
            yield from (pipeline.foresee(context, job) for job in jobs)
        elif settings.scheduler:
            if jobs:
                from resizecli.batch.runners.dask import driver

                self.reason = f"on the Dask cluster at {settings.scheduler}"
                yield from driver.run(context, jobs, settings)
        elif devices := self._choose_gpus():
            from resizecli.batch.runners import gpu

            yield from gpu.run(context, jobs, devices)
        elif jobs:
            yield from self._on_cpu()

    def _choose_gpus(self) -> list[str]:
        device, jobs = self.settings.device, self.jobs
        if device == "cpu" or (device == "auto" and not jobs):
            self.reason = "on cpu, as asked" if jobs else ""
            return []
        from resizecli.batch.runners import gpu

        devices, reason = gpu.choose(device, self.context, jobs)
        self.reason = f"on {', '.join(devices) or 'cpu'}: {reason}"
        return devices

    def _on_cpu(self) -> Iterator[Event]:
        jobs, cpus = self.jobs, self.context.workers
        workers = min(cpus, len(jobs))
        context = self.context._replace(workers=workers, threads=cpus // workers)
        machine.keep_freed_memory(context.memory // workers)
        if workers == 1:
            return on_thread(lambda emit: _one_by_one(context, jobs, emit))

        from resizecli.backends.cpu.machine_code import preload
        from resizecli.batch.runners import processes

        # What is imported now is shared by every forked worker.
        preload()
        pipeline.foresee(context, jobs[0])
        return processes.run(context, jobs)


def absolute(job: Job) -> Job:
    """The job, for a worker in another working directory."""
    here = os.path.join(os.getcwd(), "")
    outputs = tuple(out._replace(paths=tuple(os.path.join(here, path) for path in out.paths)) for out in job.outputs)
    root = None if job.root is None else os.path.join(here, job.root)
    return job._replace(source=os.path.join(here, job.source), outputs=outputs, root=root)


def _one_by_one(context: Context, jobs: Sequence[Job], emit: Emit) -> None:
    for flock in pipeline.flocks(jobs):
        emit(pipeline.run_jobs(context, flock, progress=emit))
