"""The schedule of a run whose OUT is in a bucket. Each object that is already there is asked for its record."""

from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor

from resizecli.batch.commands.base import Command
from resizecli.batch.job import Job, NamedRequest, Output
from resizecli.batch.output import bucket
from resizecli.batch.output.delivery import not_ours
from resizecli.batch.output.records import UNKNOWN, Record
from resizecli.batch.schedule.builder import Keyed, Requests
from resizecli.batch.schedule.claims import Claim, Claims
from resizecli.batch.schedule.keys import hash_of
from resizecli.batch.schedule.naming import Destination
from resizecli.batch.schedule.outputs import OutputsBuilder
from resizecli.batch.schedule.sources import Place, Source
from resizecli.batch.settings import Selection, Settings
from resizecli.errors import RequestError, ResizeError
from resizecli.formats.catalog import FOLDER_SUFFIXES, data_path
from resizecli.locations import Location, is_url
from resizecli.locations.remote import check_bucket
from resizecli.locations.services import REQUESTS_AT_ONCE, scheme_of


class _Keys(Claims):
    """Two keys are one only if they are the same text."""

    def __init__(self) -> None:
        super().__init__()
        self.taken: dict[str, Claim] = {}

    def claim(self, path: str, source: str, request: NamedRequest) -> bool:
        first = self.taken.setdefault(path, claim := (path, source, request))
        if (first[1], first[2].request, first[2].page) != (source, request.request, request.page):
            self.clashes.append((first, claim))
        return first is claim

    def request_at(self, path: str) -> NamedRequest:
        return self.taken[path][2]

    def existing(self, path: str) -> None:
        return None


class BucketBuilder(OutputsBuilder):
    def __init__(
        self, command: Command, requests: Requests, settings: Settings, destinations: list[Destination]
    ) -> None:
        if scheme_of(settings.output or "") == "http":
            raise RequestError("a web server cannot be written to", "give -o an s3:// or gs:// URL, or a local path")
        check_bucket(settings.output or "")
        if settings.keep_times:
            raise RequestError("--keep-times cannot set the time of an object in a bucket", "leave it out")
        if settings.scheduler:
            raise RequestError("--scheduler needs OUT on a shared file system", "share the work out with --shard")
        super().__init__(command, requests, settings, destinations)
        self.claims = self._keys = _Keys()

    def add(self, source: Source, requests: Keyed) -> None:
        """A walk passes over this run's output folder, if that lies below the source folder."""
        root, base = self.destination.template.root, source.place.base
        is_below = base and self.destination.template.fields and not f"{base}/".startswith(root)
        if is_below and source.location.path.startswith(root):
            self.claims.inputs.pop()
        else:
            super().add(source, requests)

    def finish(self, selection: Selection) -> None:
        super().finish(selection)
        for path in self._keys.taken.keys() & {each.path for each in self.claims.inputs}:
            raise RequestError(f"the output {path} is an input", "choose another OUT")
        for path in self._keys.taken:
            if not is_url(path):
                raise RequestError(f"OUT is in a bucket, and {path} is not", "write both to this machine")
            if path.lower().endswith(FOLDER_SUFFIXES) or data_path(path):
                hint = "write a format that is one file, such as .ome.tif; or write to a disk and copy it"
                raise RequestError(f"{path} would be several objects, which cannot appear at once", hint)
        jobs, self.schedule.jobs = self.schedule.jobs, []
        found: dict[str, Record | None] = {}
        if self.destination.template.fields and not self.settings.overwrite:
            paths = [path for job in jobs for path in job.paths]
            try:
                with ThreadPoolExecutor(REQUESTS_AT_ONCE) as threads:
                    found = dict(zip(paths, threads.map(bucket.record_at, paths), strict=True))
            except ResizeError as error:
                raise ResizeError(f"cannot look in {self.settings.output}: {error.message}", error.hint) from None
        for job in jobs:
            outputs = tuple(self._judge(job, output, found) for output in job.outputs)
            if any(output.paths for output in outputs):
                self.schedule.jobs.append(job._replace(outputs=outputs))

    def add_job(self, source: Location, outputs: Iterable[Output], root: str | None, origin: str) -> None:
        """A dry run too needs the keys, since nothing has been judged yet."""
        self.schedule.jobs.append(Job(source, tuple(outputs), None, self.inputs.get(source.path, ()), origin))

    def _judge(self, job: Job, output: Output, found: Mapping[str, Record | None]) -> Output:
        """The output keeps its paths if it is to be written, and `replaces` lists those that may be taken."""
        if not found:
            return output._replace(replaces=output.paths)
        records = {path: record for path in output.paths if (record := found[path])}
        current = 0
        for path, record in records.items():
            is_same = record.quick == output.quick or self._is_made_from(record, job.source)
            if record is bucket.FOREIGN:
                return self._refuse(job, output, path, not_ours(path))
            if not is_same and record.origin not in (UNKNOWN, job.origin):
                error = ResizeError(f"{path} exists, and was made from another source", not_ours(path).hint)
                return self._refuse(job, output, path, error)
            current += is_same and record.keys == output.keys
        if current < len(output.paths):
            return output._replace(replaces=tuple(records))
        self.schedule.up_to_date += [(job.source.path, path, record.line()) for path, record in records.items()]
        return output._replace(paths=())

    def _refuse(self, job: Job, output: Output, path: str, error: ResizeError) -> Output:
        self.schedule.failures += job._replace(outputs=(output._replace(paths=(path,)),)).failures(error)
        return output._replace(paths=())

    def _from_root(self, place: Place) -> str:
        return place.real

    def _origin(self, source: Source) -> str:
        return f"out,{hash_of(source.place.real + source.stem + source.suffix)[:8]}"
