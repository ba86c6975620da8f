"""The pieces in which a run goes out to a cluster: batches of files, and blocks of a large Zarr result."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from math import prod
from pathlib import Path
from typing import Any

from resizecli.backends import open_backend
from resizecli.batch.commands.handler import pixel_bytes
from resizecli.batch.events import Event, Progress
from resizecli.batch.job import Job
from resizecli.batch.output import delivery, temporaries
from resizecli.batch.runners.dask.worker import (
    Answer,
    ClusterConfig,
    cannot_see,
    fill_block,
    is_visible,
    lazy_pictures,
    run_files,
)
from resizecli.batch.worker.admission import open_job
from resizecli.batch.worker.batching import batches
from resizecli.batch.worker.codecs import HostCodecs
from resizecli.batch.worker.pipeline import Worker, source_changed
from resizecli.batch.worker.state import JobState
from resizecli.batch.worker.streaming import bytes_read
from resizecli.errors import ResizeError, changed_during_run
from resizecli.formats import files, pieces
from resizecli.formats.catalog import FORMATS
from resizecli.image.lazy import Region, extent
from resizecli.locations import Piped, local
from resizecli.ops.levels import level_behind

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
            yield from store.next_round()
        else:
            whole.append(job)
    for batch in batches(whole, _BATCH_BYTES, workers=max(threads, 2)):
        yield _Files(cluster, batch)


def absolute(job: Job) -> Job:
    """The job, for a worker in another working directory."""
    here = local.join(os.getcwd(), "")
    outputs = tuple(out._replace(paths=tuple(local.join(here, path) for path in out.paths)) for out in job.outputs)
    root = None if job.root is None else local.join(here, job.root)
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
        as_typed: dict[Any, Any] = {local.join(os.getcwd(), path): path for path in paths}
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
    """A result that workers fill under a hidden name. It is put in place here, as any other result is.

    Its arrays are filled in rounds: one that is made from another comes a round later, and reads it from the store.
    """

    @classmethod
    def begin(cls, cluster: ClusterConfig, job: Job, stack: ExitStack) -> "_Store | None":
        """None where the job is better done, or its fault told, by one worker."""
        budget, handler = min(_BLOCK_BYTES, cluster.memory or _BLOCK_BYTES), cluster.run.command.handler()
        state = [] if isinstance(job.source, Piped) else open_job(handler, cluster.run, job)
        if isinstance(state, list):
            return None
        stack.enter_context(state.reader)
        outputs = [file for result in state.due for file in result.files]
        try:
            by_region = state.reader.streams and not state.reader.is_sequential
            one_store = not state.outcomes and len(outputs) == 1 and by_region
            # A routine that needs a pass of its own, as for a range, would make that pass on every worker.
            is_large = one_store and pixel_bytes([*state.reader.headers, outputs[0].headers[0]]) > budget
            if is_large and bytes_read(handler, state, budget):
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
        self.name = temporaries.name_beside(local.join(os.getcwd(), self._file.path))
        stack.callback(temporaries.remove, self.name)
        pictures, writer = lazy_pictures(worker, state, self._warnings), files.module_of(self._file.format)
        headers, options = [one.header for one in pictures], self._file.options(cluster.run.command.write)
        self._warnings += writer.create(self.name, headers, options)
        self._finish = partial(writer.finish, self.name, headers, options)
        self._rounds: dict[int, list[_Block]] = {}
        for number, array in enumerate(writer.stored_arrays(self.name, headers, options)):
            if level := level_behind(self._file.pixels[number]):
                level.detach(None)  # So that its blocks are sized for computing it.
            blocks = [_Block(self, number, region) for region in pieces.regions(pictures[number], array.grain)]
            self._rounds.setdefault(level.depth if level else 0, []).extend(blocks)
            if level:
                level.detach(array)
        self._samples = self._left = sum(prod(header.shape) for header in headers)

    def next_round(self) -> "list[_Block]":
        blocks = self._rounds.pop(min(self._rounds))
        self._unanswered = len(blocks)
        return blocks

    def filled(self, region: Region, device: str) -> Sequence[Share | Event]:
        state = self.state
        self._left -= prod(extent(region))
        self._unanswered -= 1
        if not state.due:
            return []
        if self._left:
            progress = Progress(state.job.source.path, 1 - self._left / self._samples)
            return [progress, *(() if self._unanswered else self.next_round())]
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
        for chunk in Path(self.name).rglob("*.partial"):  # A chunk that a killed worker was writing.
            chunk.unlink()
        self._finish()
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
    number: int  # Of the array.
    region: Region

    def call(self) -> tuple[Any, ...]:
        store = self.store
        return fill_block, store.cluster, absolute(store.state.job), store.name, self.number, self.region

    def answered(self, worker: str, answer: Answer) -> Sequence[Share | Event]:
        if answer.unseen:
            _refuse_blind(worker, [self.store.state.job], answer.unseen)
            return self.store.failed(changed_during_run())
        if answer.outcomes:
            return self.store.failed(ResizeError(answer.outcomes[0].error or "", answer.outcomes[0].hint))
        return self.store.filled(self.region, answer.device)

    def lost(self) -> Sequence[Share | Event]:
        return self.store.failed(_DEADLY)
