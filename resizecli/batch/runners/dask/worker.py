"""What a Dask worker runs: the same pipeline as a local worker, on its own device and within its own memory."""

import os
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

from distributed import get_worker

from resizecli import machine
from resizecli.backends.cuda.devices import count_gpus
from resizecli.batch.events import Event, Outcome, Progress, explain
from resizecli.batch.job import Job
from resizecli.batch.runners.gpu import gpu_note, is_jpeg
from resizecli.batch.worker.admission import open_job
from resizecli.batch.worker.batching import unfinished
from resizecli.batch.worker.config import RunConfig
from resizecli.batch.worker.link import Link
from resizecli.batch.worker.opening import open_worker
from resizecli.batch.worker.pipeline import Worker, device_error
from resizecli.batch.worker.state import JobState
from resizecli.errors import DeviceError, ResizeError, Unsuited
from resizecli.formats import files
from resizecli.image.header import Picture
from resizecli.image.lazy import Region
from resizecli.ops.levels import level_behind
from resizecli.signals import Stopped

_PROGRESS_SECONDS = 0.5
_setting_up = threading.Lock()


class ClusterConfig(NamedTuple):
    """What every worker of a run is told."""

    run: RunConfig  # Each worker replaces its memory, workers and device.
    memory: int | None  # For each worker process.
    trial: Sequence[Job]  # For `auto`: files that a GPU must get right. With none, it stays on the CPU.
    marker: str  # A file that the workers must be able to see. Removing it stops the run.
    topic: str  # Of Dask's events, for progress.


class Answer(NamedTuple):
    outcomes: Sequence[Outcome] = ()
    notes: Sequence[Event] = ()
    unseen: Sequence[str] = ()  # Sources that the worker does not find as they were planned. Nothing was done.
    device: str = "cpu"  # That filled a block.


def run_files(cluster: ClusterConfig, jobs: Sequence[Job], check_sources: bool) -> Answer:
    host = _host(cluster)
    if check_sources and (unseen := [job.source.path for job in jobs if not is_visible(job)]):
        return Answer(unseen=unseen)
    link, outcomes, notes = _DaskLink(cluster, host), list[Outcome](), list[Event]()
    try:
        with suppress(Stopped):
            if host.config.falls_back and cluster.trial and not host.fault:
                try:
                    if not host.worker(on_gpu=True).run(list(filter(is_jpeg, jobs)), link):
                        notes.append(gpu_note(DeviceError("a file is too large for the GPU")))
                except DeviceError as error:
                    host.fault = error
                    notes.append(gpu_note(error))
                outcomes += link.take()
                jobs = unfinished(jobs, {outcome.output for outcome in outcomes})
            host.worker().run(jobs, link)
    finally:
        link.reserve(0)
    return Answer(outcomes + link.take(), notes)


def fill_block(cluster: ClusterConfig, job: Job, store: str, number: int, region: Region) -> Answer:
    """Compute one region of this array of a job's result into its unfinished store. Only a failure has outcomes."""
    worker = _host(cluster).worker()
    if not is_visible(job):
        return Answer(unseen=[job.source.path])
    state = open_job(worker.handler, worker.config, job)
    if isinstance(state, list):
        return Answer(state)
    with state.reader, worker.codecs.current():
        try:
            for result in state.due:
                file, options = result.files[0], result.files[0].options(worker.config.command.write)
                pictures = lazy_pictures(worker, state, [])
                stored = files.module_of(file.format).stored_arrays(store, [one.header for one in pictures], options)
                for index, level in enumerate(map(level_behind, file.pixels)):
                    if level:
                        level.detach(stored[index] if index < number else None)
                stored[number][region] = pictures[number].pixels[region]
        except Exception as error:
            state.fail(explain(device_error(worker.backend.name, error), f"cannot write {job.paths[0]}: "))
    return Answer(state.outcomes, device=worker.backend.name)


def lazy_pictures(worker: Worker, state: JobState, warnings: list[str]) -> list[Picture]:
    """The pictures of a job's one file, as its format will hold them. Nothing of them is computed yet."""
    worker.stream(state, lambda _: None)
    (result,) = state.due
    if result.error:
        raise result.error
    (file,) = result.files
    return file.fitted(file.options(worker.config.command.write), warnings)


def is_visible(job: Job) -> bool:
    try:
        return os.path.isdir(job.source.path) if job.source.is_folder else job.source.stamped().size == job.source.size
    except OSError:
        return False


def cannot_see(path: str) -> ResizeError:
    return ResizeError(
        f"it cannot see {path} as this machine does", "put sources and outputs on a file system that all of them mount"
    )


class _Host:
    """A worker process's share in one run. Its threads keep their workers, since a GPU's decoders are slow to make."""

    def __init__(self, cluster: ClusterConfig) -> None:
        process = get_worker()
        limit = int(min(machine.available_memory(), process.memory_manager.memory_limit or float("inf")))
        memory = cluster.memory or limit // 2
        self.config = cluster.run._replace(
            workers=process.state.nthreads, threads=1, memory=memory, memory_limit=max(limit, memory)
        )
        self.fault: DeviceError | None = None  # Why `auto` has given up the GPU.
        self._trial, self._name = cluster.trial, str(process.name)
        self._workers: dict[tuple[int, bool], Worker] = {}
        self._held: dict[int, int] = {}
        self._changed = threading.Condition()

    def worker(self, on_gpu: bool = False) -> Worker:
        """The calling thread's. Under --device cuda it is always on a GPU."""
        key = threading.get_ident(), on_gpu or self.config.settings.device.startswith("cuda")
        if key not in self._workers:
            self._workers[key] = self._open_gpu() if key[1] else open_worker(self.config)
        return self._workers[key]

    def _open_gpu(self) -> Worker:
        """Numbered workers, as those of one `dask worker --nworkers` are, take their machine's GPUs in turn."""
        if ":" in (device := self.config.settings.device):
            return open_worker(self.config._replace(device=device))
        try:
            number, count = self._name.rpartition("-")[2], count_gpus()
        except DeviceError as error:  # Under `auto`, a machine with no GPU is no news.
            raise Unsuited(error.message, error.hint) from None
        first = int(number) if number.isdigit() else os.getpid()
        for turn in range(count - 1):
            with suppress(DeviceError):
                return open_worker(self.config._replace(device=f"cuda:{(first + turn) % count}"), self._trial)
        return open_worker(self.config._replace(device=f"cuda:{(first - 1) % count}"), self._trial)

    def reserve(self, need: int) -> None:
        """Replace what this thread holds. A need that exceeds the whole budget is met when it is the only one."""
        with self._changed:
            self._held[threading.get_ident()] = 0
            self._changed.notify_all()
            self._changed.wait_for(lambda: not need or sum(self._held.values()) <= max(0, self.config.memory - need))
            self._held[threading.get_ident()] = need


@lru_cache(maxsize=4)
def _hosts(marker: str) -> list[_Host]:
    return []


def _host(cluster: ClusterConfig) -> _Host:
    if not os.path.exists(cluster.marker):
        raise cannot_see(os.path.dirname(cluster.marker))
    with _setting_up:
        if not (hosts := _hosts(cluster.marker)):
            hosts.append(_Host(cluster))
        return hosts[0]


class _DaskLink(Link):
    def __init__(self, cluster: ClusterConfig, host: _Host) -> None:
        super().__init__()
        self._cluster, self._host, self._process, self._reported = cluster, host, get_worker(), time.monotonic()

    def reserve(self, need: int) -> None:
        self._host.reserve(need)

    def progress(self, progress: Progress) -> None:
        if time.monotonic() - self._reported > _PROGRESS_SECONDS:
            self._reported = time.monotonic()
            self._process.log_event(self._cluster.topic, list(progress))

    def flush(self) -> None:
        """Outcomes travel with the task's answer."""

    def begin_commit(self) -> None:
        if not os.path.exists(self._cluster.marker):
            raise Stopped
        super().begin_commit()
