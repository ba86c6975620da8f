"""What a Dask worker runs: the same stages as a local worker, on its own device and within its own memory."""

import os
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache, partial
from threading import Lock, get_ident
from typing import TYPE_CHECKING, Any

from resizecli import machine
from resizecli.backends import open_backend
from resizecli.batch.commands.base import JobState
from resizecli.batch.events import Outcome, Progress, explain
from resizecli.batch.runners import gpu
from resizecli.batch.schedule.job import Job
from resizecli.batch.worker import pipeline
from resizecli.batch.worker.pipeline import Context
from resizecli.errors import DeviceError, ResizeError

if TYPE_CHECKING:
    from resizecli.image.header import Picture
    from resizecli.image.lazy import Region

_PROGRESS_SECONDS = 0.5
_budget = cache(gpu.Budget)
_setting_up = Lock()
_on_gpu = Lock()  # The GPU's runner has threads of its own, and sizes its batches to all the free memory.


@dataclass(frozen=True)
class Brief:
    """What every worker of a run is told."""

    context: Context
    device: str  # As the flag spells it.
    memory: int | None  # For each worker process.
    marker: str  # A file that the workers must be able to see.
    topic: str  # Of Dask's events, for progress.


@dataclass(frozen=True)
class Doubts:
    """Sources that a worker does not find as they were planned. Nothing was done."""

    paths: list[str]


def run_files(brief: Brief, jobs: Sequence[Job], wary: bool) -> list[Outcome] | Doubts | ResizeError:
    if isinstance(context := _own_context(brief), ResizeError):
        return context
    if wary and (unseen := [job.source for job in jobs if not is_in_sight(job)]):
        return Doubts(unseen)
    report, reserve = _reporter(brief), partial(_budget(context.memory).reserve, get_ident())
    if context.device == "cpu":
        try:
            return pipeline.run_jobs(context, jobs, reserve, report)
        finally:
            reserve(0)
    outcomes: list[Outcome] = []
    with _on_gpu:
        for event in gpu.run(context, jobs, [context.device]):
            if isinstance(event, Progress):
                report(event)
            elif isinstance(event, list):
                outcomes += event
    return outcomes


def fill_block(brief: Brief, job: Job, store: str, region: "Region") -> str | list[Outcome] | Doubts | ResizeError:
    """Compute one region of a job's Zarr result into its unfinished store. Returns the device, or the failure."""
    from resizecli.formats.files import module_of

    if isinstance(context := _own_context(brief), ResizeError):
        return context
    if not is_in_sight(job):
        return Doubts([job.source])
    work = pipeline.begin(context, job)
    try:
        if work.results:
            module_of("zarr").fill(
                store, 0, lazy_result(context, work, context.memory // context.workers, []), [region]
            )
    except Exception as error:
        work.fail(explain(error, f"cannot write {work.results[0].parts[0].path}: "))
    return pipeline.end(work) or pipeline.shared_backend(context.device, context.threads).name


def lazy_result(context: Context, work: JobState, memory: int, warnings: list[str]) -> "Picture":
    """The one picture of a work that goes to Zarr, of which nothing is computed yet."""
    from resizecli.formats.catalog import FORMATS
    from resizecli.formats.fit import adapt
    from resizecli.image.header import Picture

    (part,) = work.results[0].parts
    context.task.stream(work, pipeline.shared_backend(context.device, context.threads), memory, lambda _: None)
    picture = Picture(part.headers[0], part.pixels[0])
    return adapt.apply(FORMATS["zarr"], picture, context.task.options_for(part.path), warnings)


def is_in_sight(job: Job) -> bool:
    try:
        return job.data is not None or os.path.getsize(job.source) == job.stamp[0] or os.path.isdir(job.source)
    except OSError:
        return False


def _own_context(brief: Brief) -> Context | ResizeError:
    with _setting_up:
        try:
            return brief.context._replace(**_resources(brief.marker, brief.device, brief.memory))
        except ResizeError as error:
            return error


@lru_cache(maxsize=16)
def _resources(marker: str, device: str, asked: int | None) -> dict[str, Any]:
    """This worker's fields of the context, settled once a run."""
    from distributed import get_worker

    if not os.path.exists(marker):
        raise cannot_see(os.path.dirname(marker))
    worker = get_worker()
    threads = worker.state.nthreads
    limit = min(machine.available_memory(), worker.memory_manager.memory_limit or float("inf"))
    memory = asked or int(limit) // 2
    machine.keep_freed_memory(memory // threads)
    return {
        "device": _own_device(device, worker.name),
        "workers": threads,
        "threads": 1,
        "memory": memory,
        "memory_limit": max(int(limit), memory),
    }


def cannot_see(path: str) -> ResizeError:
    return ResizeError(
        f"it cannot see {path} as this machine does", "put sources and outputs on a file system that all of them mount"
    )


def _own_device(device: str, name: object) -> str:
    """Workers that are numbered, as those of one `dask worker --nworkers` are, take their machine's GPUs in turn."""
    if device == "cpu":
        return device
    try:
        devices = gpu.working_gpus() if device in ("auto", "cuda") else [open_backend(device).name]
    except DeviceError:
        if device == "auto":
            return "cpu"
        raise
    number = str(name).rpartition("-")[2]
    return devices[(int(number) if number.isdigit() else os.getpid()) % len(devices)]


def _reporter(brief: Brief) -> Callable[[Progress], None]:
    from distributed import get_worker

    worker, last = get_worker(), time.monotonic()

    def report(progress: Progress) -> None:
        nonlocal last
        if time.monotonic() - last > _PROGRESS_SECONDS:
            last = time.monotonic()
            worker.log_event(brief.topic, list(progress))

    return report
