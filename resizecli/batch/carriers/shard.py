"""A WebDataset shard in a worker: its pictures go through the pipeline, and its other members are copied in order."""

import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, BinaryIO

from resizecli.batch.carriers.holding import Held, Holder
from resizecli.batch.events import Outcome, Progress, explain
from resizecli.batch.job import Carrier, Job, Output, Pipeline
from resizecli.batch.output import delivery, temporaries
from resizecli.batch.output.records import UNKNOWN
from resizecli.batch.settings import Settings
from resizecli.batch.worker.link import Link
from resizecli.errors import DeviceError, ResizeError, changed_during_run
from resizecli.formats.catalog import data_path, format_for_suffix, split_suffix, suffix_for
from resizecli.locations import is_url, tar
from resizecli.locations.tar import Member

_MEMBERS_AT_ONCE, _BYTES_AT_ONCE = 128, 8 << 20
_COPY_BYTES = 1 << 20


@dataclass(frozen=True)
class Shard(Carrier):
    name: str  # As the user wrote it.
    format: str | None  # As typed after --format.
    span: tuple[int, int] | None = None  # The offsets of one part. Its result has no end marker.

    def carry(self, jobs: Sequence[Job], pipeline: Pipeline, link: Link, settings: Settings) -> None:
        for job in jobs:
            self._carry(job, pipeline, link, settings)
            link.flush()

    def _carry(self, job: Job, pipeline: Pipeline, link: Link, settings: Settings) -> None:
        with ExitStack() as stack:
            try:
                packers = [_Packer(output, stack) for output in job.outputs if output.paths]
                self._pack(job, packers, Holder(link, pipeline, scratch_beside(job.paths[0])), link)
            except DeviceError:
                raise
            except (OSError, ResizeError) as error:
                link.add(job.failures(explain(error, f"cannot make {job.paths[0]}: " * (not self.span))))
                return
            for packer in packers:
                link.begin_commit()
                try:
                    link.add(finish(job, packer.output, [packer.file], packer.report, settings, not self.span))
                finally:
                    link.end_commit()

    def _pack(self, job: Job, packers: list["_Packer"], holder: Holder, link: Link) -> None:
        source = job.source
        with source.open_in_order() as stream:
            for group in _groups(tar.members(self.name, stream, *self.span or (0, source.size))):
                inner = {member: self._job_of(member, job, str(number)) for number, member in enumerate(group)}
                held = holder.run([each for each, _ in inner.values() if each])
                for member, (each, name) in inner.items():
                    results = [held[path] for path in each.paths] if each else [None] * len(packers)
                    for packer, result in zip(packers, results, strict=True):
                        packer.add(member, name, result)
                if not self.span:
                    link.progress(Progress(self.name, group[-1].offset / source.size))

    def _job_of(self, member: Member, job: Job, tag: str) -> tuple[Job | None, str]:
        """Return the job of a member that is a picture, and its name in the result."""
        if self.format and member.is_link:
            member.headers = member.headers_of_link(self._renamed)
        if not (member.is_file and member.sample and _picture_format(member.name)):
            return None, member.name
        name = self._renamed(member.name)
        # These paths only tell results apart. No part of a member's name but its known suffix is used in one.
        ending, row = f"-{tag}{_suffix(name)}", format_for_suffix(_suffix(name))
        format = row.name if row else None
        outputs = [Output(it.asked, tuple(path + ending for path in it.paths), format) for it in job.outputs]
        return Job(member, tuple(outputs)), name

    def _renamed(self, name: str) -> str:
        if self.format is None or _picture_format(name) in (None, self.format):
            return name
        return name.removesuffix(_suffix(name)) + (suffix_for(self.format) or "")


def _suffix(name: str) -> str:
    return split_suffix(name.rpartition("/")[2])[1]


def _picture_format(name: str) -> str | None:
    """In a shard, a .npy member is more often a label or an embedding than a picture."""
    row = format_for_suffix(suffix := _suffix(name))
    return row.name if row and row.names_axes and not (row.is_folder or data_path(suffix)) else None


def _groups(members: Iterable[Member]) -> Iterator[list[Member]]:
    group: list[Member] = []
    for member in members:
        group.append(member)
        if len(group) == _MEMBERS_AT_ONCE or member.offset + member.size - group[0].offset > _BYTES_AT_ONCE:
            yield group
            group = []
    if group:
        yield group


class _Packer:
    """Writes one result's members to a nameless file. When a picture fails, its sample is cut off again."""

    def __init__(self, output: Output, stack: ExitStack) -> None:
        self.output, self.file = output, stack.enter_context(temporaries.unnamed(scratch_beside(output.paths[0])))
        self.report = Report()
        self._sample: str | None = None
        self._start, self._dropped = 0, False
        self._names: dict[str, str] = {}  # The sample's pictures, by their new names.

    def add(self, member: Member, name: str, result: Held | None) -> None:
        if (sample := member.sample) and sample != self._sample:
            self._sample, self._start, self._dropped, self._names = sample, self.file.tell(), False, {}
        if result is None:
            if not (self._dropped and sample):
                self.file.write(member.headers)
                for start in range(0, member.size, _COPY_BYTES):
                    self.file.write(member.read(start, min(start + _COPY_BYTES, member.size)))
                self.file.write(tar.padding(member.size))
            return
        outcome, content = result
        if content is None:
            self._drop(outcome)
            return
        with content:
            if (other := self._names.setdefault(name, member.name)) != member.name:
                error = ResizeError(f"it and {other} would both be named {name}", "leave --format out")
                self._drop(Outcome.failure(member.path, None, error))
            elif not self._dropped:
                size = outcome.size or 0
                self.file.write(member.headers_for(name, size))
                content.seek(0)
                shutil.copyfileobj(content, self.file)
                self.file.write(tar.padding(size))
                self.report.take(outcome)

    def _drop(self, failure: Outcome) -> None:
        self.report.take(failure._replace(error=f"{failure.error}; its sample is left out"))
        self.file.truncate(self.file.seek(self._start))
        self._dropped = True


class Report:
    """What the pictures of one result have to say."""

    def __init__(self) -> None:
        self.failures: list[Outcome] = []
        self.notes: dict[str, None] = {}
        self.device: str | None = None  # None until a picture is written.

    def take(self, outcome: Outcome) -> None:
        if outcome.error:
            self.failures.append(outcome)
        elif len(self.notes) < 100:
            self.notes |= dict.fromkeys(outcome.notes)
        self.device = outcome.device or self.device


def finish(
    job: Job, output: Output, parts: Iterable[BinaryIO], report: Report, settings: Settings, is_whole: bool = True
) -> list[Outcome]:
    """Join the parts of a result and put it in place. Return its pictures' failures, and then its own outcome."""

    def encode(target: Any) -> Sequence[str]:
        for part in parts:
            part.seek(0)
            shutil.copyfileobj(part, target, _COPY_BYTES)
        target.write(tar.END if is_whole else b"")
        if job.source.stamped().stamp != job.source.stamp:
            raise changed_during_run()
        return ()

    (path,) = output.paths
    failures = [each._replace(output=path) for each in report.failures]
    if failures:  # It never counts as up to date, so that each run tries those samples again and reports them.
        output = output._replace(keys=UNKNOWN, quick=UNKNOWN)
    try:
        if is_whole and failures and report.device is None:
            raise ResizeError("every sample with a picture failed, so no shard is written", failures[0].hint)
        file = delivery.PendingFile(path, False, encode, ((), (), (), ()), None, tuple(report.notes))
        if is_url(path):
            outcome = _upload(job, output, file)
        else:
            (outcome,) = delivery.deliver(job, output, [file], settings, report.device or "")
        return [*failures, outcome._replace(device=report.device)]
    except (OSError, ResizeError) as error:
        return [*failures, Outcome.failure(job.source.path, path, error)]


def _upload(job: Job, output: Output, file: delivery.PendingFile) -> Outcome:
    from resizecli.batch.output import bucket  # Only a URL needs it.

    with temporaries.unnamed() as whole:
        file.encode(whole)
        outcome = Outcome(job.source.path, file.path, "written", notes=file.notes, size=whole.tell())
        bucket.put(job, output, outcome, whole)
    return outcome


def scratch_beside(path: str) -> str:
    """Choose where the unfinished pieces of an output go."""
    return temporaries.system_folder() if path == "-" or "://" in path or delivery.is_stream(path) else path
