"""The pieces in which a run goes out to a cluster: batches of files, and blocks of a large Zarr result."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from math import prod
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

from resizecli.batch.commands.base import JobState, OutputFile, Result, pixel_bytes
from resizecli.batch.commands.resize import ResizeCommand
from resizecli.batch.events import Event, Outcome, Progress
from resizecli.batch.output import temporaries
from resizecli.batch.runners import processes
from resizecli.batch.runners.choice import absolute
from resizecli.batch.runners.dask import worker
from resizecli.batch.runners.dask.worker import Brief, Doubts, cannot_see, is_in_sight
from resizecli.batch.schedule.job import Job
from resizecli.batch.worker import pipeline
from resizecli.errors import ResizeError

if TYPE_CHECKING:
    from resizecli.image.lazy import Region

_BATCH_BYTES = 24 << 20  # Of source files: beside that much work, a Dask task's own cost is small.
_BLOCK_BYTES = 256 << 20  # What computing one block may hold. A larger volume is shared out.
_DEADLY = ResizeError("every worker that had this file died", "if memory ran out, lower --memory")


class Share(ABC):
    """One task of the cluster's. Whatever becomes of it gives events to report, and further shares to send."""

    @abstractmethod
    def call(self) -> tuple[Any, ...]:
        """A function of `cluster_worker`, and its arguments."""

    @abstractmethod
    def answered(self, worker: str, answer: Any) -> "Sequence[Share | Event]": ...

    @abstractmethod
    def lost(self) -> "Sequence[Share | Event]":
        """It kills its workers even when it is the only task."""

    def pieces(self) -> "Sequence[Share]":
        """Smaller shares that do the same work, if there are any."""
        return ()


def shares_of(brief: Brief, jobs: Sequence[Job], threads: int, stack: ExitStack) -> Iterator[Share]:
    """`stack` will remove unfinished stores."""
    files = []
    for job in jobs:
        store = _Store.begin(brief, job, stack) if job.outputs[0].format == "zarr" else None
        if store is None:
            files.append(job)
        else:
            yield from (_Block(store, region) for region in store.regions)
    for chunk in processes.chunks(files, threads, _BATCH_BYTES):
        yield _Files(brief, chunk)


def _refuse_blind(worker: str, jobs: Sequence[Job], doubts: Doubts) -> None:
    """A source that has changed here too is that file's fault alone."""
    for job in jobs:
        if absolute(job).source in doubts.paths and is_in_sight(job):
            error = cannot_see(absolute(job).source)
            raise ResizeError(f"the worker at {worker}: {error.message}", error.hint)


@dataclass
class _Files(Share):
    brief: Brief
    jobs: list[Job]
    wary: bool = True

    def call(self) -> tuple[Any, ...]:
        return worker.run_files, self.brief, list(map(absolute, self.jobs)), self.wary

    def answered(self, worker: str, answer: list[Outcome] | Doubts) -> Sequence[Share | Event]:
        if isinstance(answer, Doubts):
            _refuse_blind(worker, self.jobs, answer)
            return [replace(self, wary=False)]
        here = os.getcwd()
        paths = [path for job in self.jobs for path in (job.source, *job.paths)]
        as_typed: dict[Any, Any] = {os.path.join(here, path): path for path in paths}
        return [[each._replace(source=as_typed[each.source], output=as_typed.get(each.output)) for each in answer]]

    def lost(self) -> Sequence[Share | Event]:
        return [job.failures(_DEADLY) for job in self.jobs]

    def pieces(self) -> Sequence[Share]:
        return [replace(self, jobs=[job]) for job in self.jobs] if len(self.jobs) > 1 else ()


class _Store:
    """A Zarr result that workers fill under a hidden name. It is put in place here, as any other result is."""

    @classmethod
    def begin(cls, brief: Brief, job: Job, stack: ExitStack) -> "_Store | None":
        """None where the job is better done, or its fault told, by one worker."""
        if type(brief.context.task) is not ResizeCommand or job.data is not None:
            return None
        work, budget = pipeline.begin(brief.context, job), min(_BLOCK_BYTES, brief.memory or _BLOCK_BYTES)
        try:
            if work.outcomes or len(work.results) != 1 or not work.reader.streams or len(work.reader.headers) != 1:
                return None
            (part,) = work.results[0].parts
            # For a range, every worker would look through the whole source.
            if part.detail[0][1].needs_extrema or pixel_bytes([*work.reader.headers, *part.headers]) <= budget:
                return None
            return cls(brief, work, budget, stack)
        except (ResizeError, OSError):
            return None
        finally:
            pipeline.end(work)

    def __init__(self, brief: Brief, work: JobState, budget: int, stack: ExitStack) -> None:
        from resizecli.formats import pieces
        from resizecli.formats.files import module_of

        zarr, path = module_of("zarr"), work.results[0].parts[0].path
        self.brief, self.work, self.warnings = brief, work, list[str]()
        self.name = temporaries.name_beside(os.path.join(os.getcwd(), path))
        stack.callback(temporaries.remove, self.name)
        picture = worker.lazy_result(brief.context, work, budget, self.warnings)
        self.warnings += zarr.create(self.name, [picture.header], brief.context.task.options_for(path))
        self.warnings += zarr.fill(self.name, 0, picture, regions=[])
        self.regions = list(pieces.regions(picture, zarr.chunk_shape(picture.header)))
        self.samples = self.left = prod(picture.header.shape)

    def filled(self, region: "Region", device: str) -> Sequence[Event]:
        self.left -= prod(part.stop - part.start for part in region)
        if not self.work.results:
            return []
        if self.left:
            return [Progress(self.work.job.source, 1 - self.left / self.samples)]
        for partial in Path(self.name).rglob("*.partial"):  # A chunk that a killed worker was writing.
            partial.unlink()
        task = _Filled(store=self.name, warnings=tuple(self.warnings))
        pipeline.write(self.brief.context._replace(task=task), self.work, device)
        return [self.work.outcomes]

    def failed(self, error: ResizeError) -> Sequence[Event]:
        if not self.work.results:
            return []
        self.work.fail(error)
        return [self.work.outcomes]


@dataclass(frozen=True, kw_only=True)
class _Filled(ResizeCommand):
    store: str
    warnings: tuple[str, ...]

    def encode(self, work: JobState, result: Result, part: OutputFile, target: BinaryIO | str) -> Sequence[str]:
        assert isinstance(target, str)
        os.rename(self.store, target)
        return self.warnings


@dataclass
class _Block(Share):
    store: _Store
    region: "Region"

    def call(self) -> tuple[Any, ...]:
        return worker.fill_block, self.store.brief, absolute(self.store.work.job), self.store.name, self.region

    def answered(self, worker: str, answer: str | list[Outcome] | Doubts) -> Sequence[Share | Event]:
        if isinstance(answer, Doubts):
            _refuse_blind(worker, [self.store.work.job], answer)
            return self.store.failed(ResizeError("it changed during the run", "run again"))
        if isinstance(answer, list):
            return self.store.failed(ResizeError(answer[0].error or "", answer[0].hint))
        return self.store.filled(self.region, answer)

    def lost(self) -> Sequence[Share | Event]:
        return self.store.failed(_DEADLY)
