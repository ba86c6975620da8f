"""Share out a large shard among workers: cut it between samples, and join the results of its parts."""

from collections.abc import Callable, Container, Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from typing import BinaryIO

from resizecli import machine, signals
from resizecli.batch.carriers.shard import Report, Shard, finish, scratch_beside
from resizecli.batch.events import Event, Outcome, Progress
from resizecli.batch.job import Job, Output
from resizecli.batch.output import temporaries
from resizecli.batch.settings import Settings
from resizecli.errors import ResizeError
from resizecli.locations import tar
from resizecli.locations.local import LocalFile

Runner = Callable[[Sequence[Job]], Generator[Event, None, None]]

_LEAST_PART = 1 << 20
_PARTS_PER_WORKER = 8
_CLUSTER_WORKERS = 32  # A guess, since the parts are cut before the cluster is asked.


class _Joined:
    """One result of a shard, while its parts are being made."""

    def __init__(self, job: Job, output: Output, count: int) -> None:
        self.job, self.output, self.left = job, output, count
        self.names = [temporaries.name_beside(scratch_beside(output.paths[0])) for _ in range(count)]
        self.heard: dict[str | None, list[Outcome]] = {name: [] for name in self.names}

    def take(self, outcome: Outcome, settings: Settings) -> Iterator[Event]:
        self.heard[outcome.output].append(outcome)
        if outcome.source == self.job.source.path:  # Otherwise it is a member's.
            self.left -= 1
            yield Progress(outcome.source, 1 - self.left / len(self.names)) if self.left else self._join(settings)

    def _join(self, settings: Settings) -> list[Outcome]:
        report = Report()
        try:
            for outcome in (outcome for part in self.heard.values() for outcome in part):
                if outcome.error and outcome.source == self.job.source.path:
                    path = self.output.paths[0]
                    return [outcome._replace(output=path, error=outcome.error.replace(outcome.output or path, path))]
                report.take(outcome)
            return finish(self.job, self.output, self._parts(), report, settings)
        finally:
            temporaries.remove_unless_forgotten(self.names)

    def _parts(self) -> Iterator[BinaryIO]:
        for name in self.names:
            with open(name, "rb") as part:
                yield part
            temporaries.remove(name)


def events(
    runner: Runner, settings: Settings, jobs: Sequence[Job], shards: Container[str]
) -> Generator[Event, None, None]:
    """Run the jobs. `shards` are the sources that are tar files."""
    format = next(iter(settings.formats), None)
    jobs = [it._replace(carrier=Shard(it.source.path, format)) if it.source.path in shards else it for it in jobs]
    if settings.dry_run:
        yield from (_plan(job) for job in jobs if isinstance(job.carrier, Shard))
        yield from runner([job for job in jobs if not isinstance(job.carrier, Shard)])
        return
    workers = settings.jobs or max(machine.cpu_count(), _CLUSTER_WORKERS if settings.scheduler else 1)
    part_size = max(_LEAST_PART, sum(job.source.size for job in jobs) // (_PARTS_PER_WORKER * workers))
    owners: dict[str | None, _Joined] = {}
    shared = [part for job in jobs for part in _cut(job, part_size, owners)] if workers > 1 else jobs
    try:
        with closing(runner(shared)) as running:
            for event in running:
                if not isinstance(event, list):
                    yield event
                    continue
                yield [outcome for outcome in event if outcome.output not in owners]
                for outcome in event:
                    if outcome.output in owners and not signals.received:
                        yield from owners[outcome.output].take(outcome, settings)
    finally:
        temporaries.remove_unless_forgotten(filter(None, owners))


def _cut(job: Job, part_size: int, owners: dict[str | None, _Joined]) -> list[Job]:
    """Only a local file is cut, since finding the samples of any other would fetch all of it."""
    shard, source = job.carrier, job.source
    if not (isinstance(shard, Shard) and isinstance(source, LocalFile) and source.size > 2 * part_size):
        return [job]
    cuts, sample = [0], None
    try:
        with source.open(buffered=False) as stream:
            for member in tar.members(source.path, stream, 0, source.size):
                if (key := member.sample) and key != sample:
                    sample, start = key, member.offset - len(member.headers)
                    cuts += [start] * (start - cuts[-1] >= part_size)
    except (OSError, ResizeError):  # Its worker will say what is wrong.
        return [job]
    results = [_Joined(job, output, len(cuts)) if output.paths else None for output in job.outputs]
    owners.update({name: result for result in results if result for name in result.names})
    parts = []
    for index, span in enumerate(zip(cuts, [*cuts[1:], source.size], strict=True)):
        paths = [(result.names[index],) if result else () for result in results]
        outputs = tuple(Output(it.asked, path, None) for it, path in zip(job.outputs, paths, strict=True))
        parts.append(Job(source, outputs, carrier=replace(shard, span=span)))
    return parts


def _plan(job: Job) -> list[Outcome]:
    """Only a shard's first header is read."""
    try:
        with job.source.open() as stream:
            next(tar.members(job.source.path, stream, 0, job.source.size), None)
    except (OSError, ResizeError) as error:
        return job.failures(error)
    return [Outcome(job.source.path, path, "planned") for path in job.paths]
