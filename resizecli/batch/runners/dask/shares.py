"""The pieces in which a run goes out to a cluster: batches of files, and blocks of a large Zarr result."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from math import prod
from pathlib import Path
from typing import Any

from resizecli.backends import open_backend
from resizecli.batch.commands.handler import pixel_bytes
from resizecli.batch.events import Event, Progress
from resizecli.batch.output import delivery, temporaries
from resizecli.batch.runners.dask.worker import (
    Answer,
    ClusterConfig,
    cannot_see,
    fill_block,
    is_visible,
    lazy_picture,
    run_files,
)
from resizecli.batch.schedule.job import Job
from resizecli.batch.worker.admission import open_job
from resizecli.batch.worker.batching import batches
from resizecli.batch.worker.codecs import HostCodecs
from resizecli.batch.worker.pipeline import Worker, source_changed
from resizecli.batch.worker.state import JobState
from resizecli.batch.worker.streaming import bytes_read
from resizecli.errors import ResizeError
from resizecli.formats import files, pieces
from resizecli.formats.catalog import FORMATS
from resizecli.image.lazy import Region, extent
from resizecli.locations import Piped

_BATCH_BYTES = 24 << 20  # Of source files: beside that much work, a Dask task's own cost is small.
_BLOCK_BYTES = 256 << 20  # What computing one block may hold. A larger volume is shared out.
_DEADLY = ResizeError("every worker that had this file died", "if memory ran out, lower --memory")


class Share(ABC):
    """One task of the cluster's. Whatever becomes of it gives events to report, and further shares to send."""

    @abstractmethod
    def call(self) -> tuple[Any, ...]:
        """A function of the `worker` module, and its arguments."""

    @abstractmethod
    def answered(self, worker: str, answer: Answer) -> "Sequence[Share | Event]": ...

    @abstractmethod
    def lost(self) -> "Sequence[Share | Event]":
        """It kills its workers even when it is the only task."""

    def pieces(self) -> "Sequence[Share]":
        """Smaller shares that do the same work, if there are any."""
        return ()


def shares_of(cluster: ClusterConfig, jobs: Sequence[Job], threads: int, stack: ExitStack) -> Iterator[Share]:
    """`stack` will remove unfinished stores."""
    whole = []
    for job in jobs:
        format = job.outputs[0].format
        if format and FORMATS[format].is_folder and (store := _Store.begin(cluster, job, stack)):
            yield from (_Block(store, region) for region in store.regions)
        else:
            whole.append(job)
    for batch in batches(whole, _BATCH_BYTES, workers=max(threads, 2)):
        yield _Files(cluster, batch)


def absolute(job: Job) -> Job:
    """The job, for a worker in another working directory."""
    here = os.path.join(os.getcwd(), "")
    outputs = tuple(out._replace(paths=tuple(os.path.join(here, path) for path in out.paths)) for out in job.outputs)
    root = None if job.root is None else os.path.join(here, job.root)
    inputs = tuple(each.absolute() for each in job.inputs)
    return job._replace(source=job.source.absolute(), outputs=outputs, root=root, inputs=inputs)


def _refuse_blind(worker: str, jobs: Sequence[Job], unseen: Sequence[str]) -> None:
    """A source that has changed here too is that file's fault alone."""
    for job in jobs:
        if job.source.absolute().path in unseen and is_visible(job):
            error = cannot_see(job.source.absolute().path)
            raise ResizeError(f"the worker at {worker}: {error.message}", error.hint)


@dataclass
class _Files(Share):
    cluster: ClusterConfig
    jobs: list[Job]
    check_sources: bool = True

    def call(self) -> tuple[Any, ...]:
        return run_files, self.cluster, list(map(absolute, self.jobs)), self.check_sources

    def answered(self, worker: str, answer: Answer) -> Sequence[Share | Event]:
        if answer.unseen:
            _refuse_blind(worker, self.jobs, answer.unseen)
            return [replace(self, check_sources=False)]
        paths = [path for job in self.jobs for path in (job.source.path, *job.paths)]
        as_typed: dict[Any, Any] = {os.path.join(os.getcwd(), path): path for path in paths}
        outcomes = [
            each._replace(source=as_typed.get(each.source, each.source), output=as_typed.get(each.output))
            for each in answer.outcomes
        ]
        return [*answer.notes, outcomes]

    def lost(self) -> Sequence[Share | Event]:
        return [job.failures(_DEADLY) for job in self.jobs]

    def pieces(self) -> Sequence[Share]:
        return [replace(self, jobs=[job]) for job in self.jobs] if len(self.jobs) > 1 else ()


class _Store:
    """A result that workers fill under a hidden name. It is put in place here, as any other result is."""

    @classmethod
    def begin(cls, cluster: ClusterConfig, job: Job, stack: ExitStack) -> "_Store | None":
        """None where the job is better done, or its fault told, by one worker."""
        budget, handler = min(_BLOCK_BYTES, cluster.memory or _BLOCK_BYTES), cluster.run.command.handler()
        state = open_job(handler, cluster.run, job) if handler.streams and not isinstance(job.source, Piped) else []
        if isinstance(state, list):
            return None
        stack.enter_context(state.reader)
        headers = [header for result in state.due for file in result.files for header in file.headers]
        try:
            by_region = state.reader.streams and not state.reader.is_sequential
            one_array = not state.outcomes and len(headers) == 1 and by_region
            # A routine that needs a pass of its own, as for a range, would make that pass on every worker.
            is_large = pixel_bytes([*state.reader.headers, *headers]) > budget
            if one_array and is_large and bytes_read(handler, state, budget):
                config = cluster.run._replace(memory=budget, workers=1)
                return cls(cluster, Worker(config, open_backend("cpu"), HostCodecs(handler)), state, stack)
        except (ResizeError, OSError):
            pass
        state.reader.close()
        return None

    def __init__(self, cluster: ClusterConfig, worker: Worker, state: JobState, stack: ExitStack) -> None:
        self.cluster, self.state = cluster, state
        ((result, self._output),) = state.due.items()
        (self._file,), self._warnings = result.files, list[str]()
        self.name = temporaries.name_beside(os.path.join(os.getcwd(), self._file.path))
        stack.callback(temporaries.remove, self.name)
        picture, writer = lazy_picture(worker, state, self._warnings), files.module_of(self._file.format)
        self._warnings += writer.create(self.name, [picture.header], self._file.options(cluster.run.command.write))
        self._warnings += writer.fill(self.name, 0, picture, regions=[])
        self.regions = list(pieces.regions(picture, writer.chunk_shape(picture.header)))
        self._samples = self._left = prod(picture.header.shape)

    def filled(self, region: Region, device: str) -> Sequence[Event]:
        state = self.state
        self._left -= prod(extent(region))
        if not state.due or self._left:
            return [Progress(state.job.source.path, 1 - self._left / self._samples)] if state.due else []
        try:
            pending = state.pending(self._file, self._move_to)
            outcomes = delivery.deliver(state.job, self._output, [pending], self.cluster.run.settings, device)
        except ResizeError as error:
            return self.failed(error)
        state.reader.close()
        return [outcomes]

    def _move_to(self, target: Any) -> Sequence[str]:
        if error := source_changed(self.state):
            raise error
        for partial in Path(self.name).rglob("*.partial"):  # A chunk that a killed worker was writing.
            partial.unlink()
        os.rename(self.name, target)
        return self._warnings

    def failed(self, error: ResizeError) -> Sequence[Event]:
        if not self.state.due:
            return []
        self.state.fail(error)
        return [self.state.outcomes]


@dataclass
class _Block(Share):
    store: _Store
    region: Region

    def call(self) -> tuple[Any, ...]:
        return fill_block, self.store.cluster, absolute(self.store.state.job), self.store.name, self.region

    def answered(self, worker: str, answer: Answer) -> Sequence[Share | Event]:
        if answer.unseen:
            _refuse_blind(worker, [self.store.state.job], answer.unseen)
            return self.store.failed(ResizeError("it changed during the run", "run again"))
        if answer.outcomes:
            return self.store.failed(ResizeError(answer.outcomes[0].error or "", answer.outcomes[0].hint))
        return self.store.filled(self.region, answer.device)

    def lost(self) -> Sequence[Share | Event]:
        return self.store.failed(_DEADLY)
