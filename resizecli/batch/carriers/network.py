"""Jobs with a URL at either end. A batch's requests are all under way at once, while its pictures are computed."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, nullcontext
from itertools import islice

from resizecli.batch.carriers.holding import Held, Holder
from resizecli.batch.events import Outcome
from resizecli.batch.job import Carrier, Job, Output, Pipeline
from resizecli.batch.output import bucket
from resizecli.batch.settings import Settings
from resizecli.batch.worker.link import Link
from resizecli.errors import ResizeError
from resizecli.formats.catalog import format_for_suffix, split_suffix
from resizecli.locations import is_url
from resizecli.locations.remote import RemoteFile
from resizecli.locations.services import REQUESTS_AT_ONCE
from resizecli.signals import Stopped

_BATCH_FILES, _BATCH_BYTES = 128, 32 << 20
_SMALL = 1 << 20  # Such a file comes sooner whole than by range.
_FILES_AT_ONCE = 16


class Network(Carrier):
    def __eq__(self, other: object) -> bool:
        return isinstance(other, Network)

    def wants_more(self, files: int, size: int) -> bool:
        return files < _BATCH_FILES and size < _BATCH_BYTES

    def carry(self, jobs: Sequence[Job], pipeline: Pipeline, link: Link, settings: Settings) -> None:
        with ThreadPoolExecutor(REQUESTS_AT_ONCE) as fetching, ThreadPoolExecutor(REQUESTS_AT_ONCE) as sending:
            arrived, sent = _fetched(jobs, fetching, link), []
            while group := list(islice(arrived, _FILES_AT_ONCE)):
                if not is_url(settings.output or ""):
                    pipeline(group, link)
                else:
                    held = Holder(link, pipeline).run(group)
                    for job, output in ((it, output) for it in group for output in it.outputs):
                        if results := [held[path] for path in output.paths if path in held]:
                            sent.append(sending.submit(_send, job, output, results, link))
                    while len(sent) > _BATCH_FILES:  # Results must not pile up behind a slow network.
                        sent.pop(0).result()
                link.flush()
            for each in sent:
                each.result()


def with_network(jobs: Sequence[Job], settings: Settings) -> list[Job]:
    """Give the carrier to those that need it."""
    carrier, sends = Network(), is_url(settings.output or "")
    return [it._replace(carrier=carrier) if sends or is_url(it.source.path) else it for it in jobs]


def _fetched(jobs: Sequence[Job], threads: ThreadPoolExecutor, link: Link) -> Iterator[Job]:
    for job in threads.map(_fetch, jobs):
        if isinstance(job, list):
            link.add(job)
        else:
            yield job


def _fetch(job: Job) -> Job | list[Outcome]:
    """A large file in a format that can be read by region is left for its reader to fetch."""
    source = job.source
    if isinstance(source, RemoteFile):
        row = format_for_suffix(split_suffix(source.path.partition("?")[0])[1])
        if source.size <= (_SMALL if row is None or row.reads_regions else _BATCH_BYTES):
            try:
                source = source.fetched()
            except (OSError, ResizeError) as error:
                return job.failures(error)
    return job._replace(source=source, carrier=None)


def _send(job: Job, output: Output, results: Sequence[Held], link: Link) -> None:
    """Send a result's files in order, so that a manifest comes after those that it lists."""
    with ExitStack() as stack:
        for each in results:
            stack.enter_context(each.content or nullcontext())
        for outcome, content in results:
            if content is None:
                link.add([outcome])
                continue
            try:
                link.begin_commit()
            except Stopped:
                return
            try:
                bucket.put(job, output, outcome, content)
                link.add([outcome])
            except (OSError, ResizeError) as error:
                link.add([Outcome.failure(outcome.source, outcome.output, error)])
                return
            finally:
                link.end_commit()
