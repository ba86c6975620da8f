"""Choose where the jobs of a run go: nowhere in a dry run, or to a cluster, to GPUs or to the CPU."""

import os
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing

from resizecli import machine, signals
from resizecli.batch.commands.base import Command
from resizecli.batch.events import Event, Notice
from resizecli.batch.job import Job
from resizecli.batch.settings import Settings
from resizecli.batch.worker.config import RunConfig
from resizecli.errors import ResizeError


def events(
    command: Command, fields: frozenset[str], settings: Settings, jobs: Sequence[Job]
) -> Generator[Event, None, None]:
    """Do the jobs. Closing this stops the workers. After a signal it reports what was written, and raises Stopped."""
    available = machine.available_memory()
    memory, cpus = settings.memory or available // 2, settings.jobs or machine.cpu_count()
    config = RunConfig(command, fields, settings, memory, max(available, memory), cpus)
    signals.defer()
    if jobs or settings.device not in ("auto", "cpu"):
        yield from _run(config, jobs)
    if signals.received:
        raise signals.Stopped


def _run(config: RunConfig, jobs: Sequence[Job]) -> Iterator[Event]:
    """A run with nothing to do never comes here, and each runner's imports are paid only by the runs that use it."""
    if config.settings.dry_run:
        from resizecli.batch.worker.admission import dry_run

        yield from (dry_run(config, job) for job in jobs if not signals.received)
    elif config.settings.scheduler:
        try:
            from resizecli.batch.runners.dask import driver
        except ImportError as error:
            raise ResizeError("--scheduler needs the dask extra", "pip install 'resizecli[dask]'") from error
        yield Notice(f"running on the Dask cluster at {config.settings.scheduler}")
        yield from driver.run(config, jobs) if jobs else ()
    else:
        from resizecli.batch.runners import local
        from resizecli.batch.runners.jobserver import Slots

        with closing(Slots("" if config.settings.jobs else os.environ.get("MAKEFLAGS", ""))) as slots:
            yield from local.run(config, jobs, slots)
