"""The schedule of a run with an OUT: name every output, and leave out those that are up to date.

A rerun spends its time in `add`, which reads no file while sizes and times agree with the journal.
"""

import os
import time
from collections.abc import Sequence
from contextlib import suppress
from itertools import product
from typing import NamedTuple

import resizecli
from resizecli.batch.commands.base import Command
from resizecli.batch.events import Outcome
from resizecli.batch.job import NamedRequest, Output
from resizecli.batch.output import stores
from resizecli.batch.output.delivery import not_ours
from resizecli.batch.output.journal import Journal, name_of
from resizecli.batch.output.records import UNKNOWN, Record
from resizecli.batch.schedule.builder import Keyed, Requests, ScheduleBuilder
from resizecli.batch.schedule.claims import Claims
from resizecli.batch.schedule.keys import hash_of
from resizecli.batch.schedule.naming import SHARD_SUFFIX, Destination
from resizecli.batch.schedule.sources import Place, Source
from resizecli.batch.settings import Selection, Settings
from resizecli.errors import RequestError, ResizeError
from resizecli.formats.catalog import FOLDER_SUFFIXES, data_path, format_for_suffix, suffix_for
from resizecli.locations import Location, local
from resizecli.locations.local import LocalFile
from resizecli.ops.resize.requests import Crop


class _Naming(NamedTuple):
    """What the sources of one folder and suffix share, for one request."""

    request: NamedRequest
    key: str
    quick_text: str  # The start of the text that is hashed into a quick key.
    format: str | None
    around_stem: list[str]  # The output's path in pieces, for a stem to join.
    is_shard: bool
    destination: Destination
    by_headers: bool  # Its result's files are named from the source's header, or are several.


class OutputsBuilder(ScheduleBuilder):
    def __init__(
        self, command: Command, requests: Requests, settings: Settings, destinations: list[Destination]
    ) -> None:
        """There is a destination for each --format, and they differ only in that."""
        self.destinations, self.destination, root = destinations, destinations[0], destinations[0].root
        self.journal = None if root is None else Journal(root, check_all=settings.json or bool(settings.annotations))
        super().__init__(command, requests, settings, Claims(), self.journal)
        if self.journal:
            self.journal.check_after_restart()
            self.schedule.journals.append(self.journal)
        if self.destination.holds_shards and len(destinations) == 1 and not settings.annotations:
            self.other_suffixes = (SHARD_SUFFIX,)
        self._can_skip = bool(self.journal and self.journal.exists and not settings.overwrite)
        self._under_make = "MAKELEVEL" in os.environ and not (settings.keep_times or settings.dry_run)
        self._place, self._requests = Place("", "\0"), Keyed()
        self._namings: dict[str, list[_Naming]] = {}  # For that place and those requests, by suffix.
        self._relative: dict[str, str] = {"": ""}  # The real paths of source folders, as seen from the journal's.
        self._contested: dict[str, Record] = {}  # Outputs that another source made, by path.
        self._spared: set[str] = set()  # Outputs whose names new originals have taken.
        self._stores: list[tuple[str, str]] = []  # Folders that stand where outputs go, each with its source.

    def key(self, request: NamedRequest) -> str:
        return hash_of(self.keys.work(request) + resizecli.__version__)

    def add(self, source: Source, requests: Keyed) -> None:
        location, place, stem, suffix = source
        if place is not self._place or requests is not self._requests:
            self._place, self._requests, self._namings = place, requests, {}
        namings = self._namings.get(suffix) or self._name(suffix)
        stamp = location.stamp
        if self.inputs:
            stamp += " ".join(each.stamp for each in self.inputs[location.path])
        if namings[0].by_headers:
            self._add_by_headers(source, namings, stamp)
            return

        outputs, needed = [], False
        for request, key, quick_text, format, around_stem, _, _, _ in namings:
            path = stem.join(around_stem)
            if self.claims.claim(path, location.path, request) and self.in_shard:
                quick = hash_of(f"{quick_text}{stem}/{stamp}")
                if self._can_skip and (line := self._quick_line(path, quick)):
                    self._skip(source, path, line)
                    if len(namings) > 1:
                        outputs.append(Output(request, (), format))
                else:
                    outputs.append(self._examine(source, Output(request, (path,), format, key, quick)))
                    needed = needed or bool(outputs[-1].paths)
        if needed:
            self.add_job(location, outputs, self.destination.root, self._origin(source))
            if namings[0].is_shard:
                self.schedule.shards.add(location.path)

    def finish(self, selection: Selection) -> None:
        if self.claims.clashes:
            from resizecli.batch.schedule.clashes import explain  # Only a run that is refused needs it.

            raise explain(self.claims, self.destination, selection)
        self.claims.refuse_inputs(self._spared)
        for path, source in self._stores if self.journal is None else ():  # In a batch, only that file fails.
            stores.check_replaceable(path, source)
        if self._contested:
            self._settle_contests()
        if self.journal and self.schedule.jobs and not self.settings.dry_run:
            self.journal.make_writable()

    def _name(self, suffix: str) -> list[_Naming]:
        place = self._place
        common = f"{self._from_root(place)}\0{suffix}\0{self.settings.keep_times}\0"
        namings = self._namings[suffix] = []
        row = format_for_suffix(suffix)
        by_headers = any(each.needs_headers or data_path(each.ending(suffix)) for each in self.destinations)
        if is_shard := self.destination.packs(suffix):
            self._check_shard(suffix)
        for (request, key), destination in product(self._requests, self.destinations):
            new_suffix, format = destination.kind(suffix)
            key = hash_of(f"{key}{self.settings.formats}") if is_shard else key  # Its name does not show the format.
            if _names_a_filter(request) and not (row and row.dtypes == ("uint8",)):
                key = hash_of(key + "filter")  # Only for 8-bit pictures is the default filter known without a header.
            pieces, names, fields = [], "", {**request.fields, "file": "\0" + suffix}
            if by_headers:  # Such outputs are found by their quick key, so it stands for their names.
                names = destination.describe(place.folder, new_suffix, request.fields)
            else:
                pieces = destination.template.around_stem(place.folder, new_suffix, fields)
            namings.append(
                _Naming(request, key, key + names + common, format, pieces, is_shard, destination, by_headers)
            )
        return namings

    def _check_shard(self, suffix: str) -> None:
        if format_for_suffix(suffix):
            raise RequestError(f"only a .tar source gives a .tar result, not a {suffix} file", "make OUT a folder")
        if not self.destination.holds_shards:
            hint = "make OUT a folder or a .tar, without fields such as {width}; --format converts its pictures"
            raise RequestError(f"a .tar source gives a .tar result, which {self.settings.output} cannot name", hint)
        if self.settings.annotations:
            raise RequestError("--annotations does not reach the pictures in a shard", "unpack it first")
        suffixes = [suffix_for(name) or "" for name in self.settings.formats]
        if len(suffixes) > 1 or any(each in FOLDER_SUFFIXES or data_path(each) for each in suffixes):
            raise RequestError("each picture of a shard must become one file", "give one --format, such as webp")

    def _quick_line(self, path: str, quick: str) -> str:
        """Find the journal's line for an output that is up to date by sizes and times. Empty if it is not."""
        assert self.journal is not None
        try:
            status = local.stat(path)
        except OSError:
            return ""
        name = name_of(self.journal.root, path)
        line = self.journal.latest(name, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
        if not line and os.path.isdir(path) and (store := local.whole(path)):
            line = self.journal.latest(name, store.size, store.modified, store.changed)
        return line if quick in line else ""

    def _skip(self, source: Source, path: str, line: str) -> None:
        # A rule of make names its source. Its target must end up newer than any prerequisite, the Makefile included.
        if self._under_make and source.place.base is None and (record := Record.parse(line)):
            line = self._renew(path, record, time.time_ns())
        self.schedule.up_to_date.append((source.location.path, path, line))

    def _renew(self, path: str, record: Record, modified: int | None) -> str:
        """Record an output that is up to date again, for the quick path. If `modified` is given, it gets that time."""
        assert self.journal is not None
        if modified and not self.settings.dry_run:
            with suppress(OSError):
                os.utime(path, ns=(time.time_ns(), modified)) if self.settings.keep_times else os.utime(path)
        file = local.whole(path)
        return self.journal.add(record._replace(modified=file.modified) if file else record)

    def _examine(self, source: Source, output: Output) -> Output:
        """Look at the content of what is already at an output's paths. The output keeps them if it is to be written."""
        files = list(filter(None, map(self.claims.existing, output.paths)))
        if not files:
            return output
        self._stores += [(file.path, source.location.path) for file in files if file.is_folder]
        if self.journal is None or self.settings.overwrite:
            # Naming a header replaces its own data file. One that has no such header is somebody else's.
            is_foreign = not self.settings.overwrite and files[0].path == data_path(output.paths[0])
            return self._fail(source, output, not_ours(files[0].path), files[0].path) if is_foreign else output

        records = [self.journal.record_of(name_of(self.journal.root, file.path), file) for file in files]
        known = [(file, record) for file, record in zip(files, records, strict=True) if record]
        doubted = [file for file, record in zip(files, records, strict=True) if not record]
        self._spared.update(file.path for file in doubted if file.identity in self.earlier.lookalikes)
        for file in doubted:
            if file.path in self._spared or not self._may_be_torn(file):
                return self._fail(source, output, not_ours(file.path), file.path)

        origin = self._origin(source)
        same_source = [self._is_made_from(record, source.location) for _, record in known]
        if len(known) == len(output.paths) and all(same_source) and all(it.keys == output.keys for _, it in known):
            for file, record in known:
                record = record._replace(quick=output.quick, origin=origin)
                line = self._renew(file.path, record, self._due_time(source, file))
                self.schedule.up_to_date.append((source.location.path, file.path, line))
            return output._replace(paths=())
        for (file, record), same in zip(known, same_source, strict=True):
            if not same and record.origin != UNKNOWN and _paths_in(record.origin).isdisjoint(_paths_in(origin)):
                self._contested[file.path] = record
        return output._replace(replaces=tuple(file.stamp for file, _ in known), doubted=bool(doubted))

    def _is_made_from(self, record: Record, source: Location) -> bool:
        try:
            return record.source != UNKNOWN and record.is_made_from((source, *self.inputs.get(source.path, ())))
        except OSError:  # Its job will say why.
            return False

    def _due_time(self, source: Source, file: LocalFile) -> int | None:
        """Choose the new time of an output that is up to date. None leaves its time alone."""
        if self.settings.keep_times:
            return None if file.modified == source.location.modified else source.location.modified
        is_stale = source.place.base is None or file.modified < source.location.modified
        return time.time_ns() if self._under_make and is_stale else None

    def _may_be_torn(self, file: LocalFile) -> bool:
        """Whether a crash may have cut a file short or lost its record. Delivery then compares it with the new one."""
        assert self.journal is not None
        if file.is_file:
            with suppress(OSError), file.open() as stream:
                if not stream.read(1 << 16).strip(b"\0"):
                    return True
        records = self.journal.records(name_of(self.journal.root, file.path))
        fits = any(file.size < it.size or file.modified == it.modified or it.content == UNKNOWN for it in records)
        return self.journal.exists and not self.settings.dry_run and (fits or not records)

    def _fail(self, source: Source, output: Output, error: Exception, path: str | None = None) -> Output:
        self.schedule.failures.append(Outcome.failure(source.location.path, path or output.paths[0], error))
        return output._replace(paths=())

    def _settle_contests(self) -> None:
        """Fail the outputs that another source made. Under a table, a name may pass between the run's own sources."""
        own = {path for source in self.table_sources for path in _paths_in(self._origin(source))}
        refused = {path for path, record in self._contested.items() if own.isdisjoint(_paths_in(record.origin))}
        jobs, self.schedule.jobs = self.schedule.jobs, []
        for job in jobs:
            outputs = list(job.outputs)
            for index, output in enumerate(outputs):
                if path := next((path for path in output.paths if path in refused), None):
                    hint = "pass --overwrite to replace it, or choose another OUT"
                    error = ResizeError(f"{path} exists, and was made from another source", hint)
                    self.schedule.failures.append(Outcome.failure(job.source.path, path, error))
                    outputs[index] = output._replace(paths=())
            if any(output.paths for output in outputs):
                self.schedule.jobs.append(job._replace(outputs=tuple(outputs)))

    def _from_root(self, place: Place) -> str:
        if place.real not in self._relative:
            self._relative[place.real] = local.relpath(place.real, self.earlier.own_folder) + "/"
        return self._relative[place.real]

    def _origin(self, source: Source) -> str:
        """Say where a source is. Either hash survives when the other changes: on moving OUT, or moving both."""
        if self.journal is None:
            return UNKNOWN
        relative, name = self._from_root(source.place), source.stem + source.suffix
        side = "out" if relative.startswith("../") or not relative or os.path.isabs(relative) else "in"
        return f"{side},{hash_of(relative + name)[:8]},{hash_of(source.place.real + name)[:8]}"

    def _add_by_headers(self, source: Source, namings: list[_Naming], stamp: str) -> None:
        origin = source.location.path
        quicks = [hash_of(f"{naming.quick_text}{source.stem}/{stamp}") for naming in namings]
        recalled = list(map(self._recall, quicks))
        if all(recalled):
            files = {
                path: (it.request, line) for it, each in zip(namings, recalled, strict=True) for path, line in each
            }
            for path, (request, line) in files.items():
                if self.claims.claim(path, origin, request) and self.in_shard:
                    self._skip(source, path, line)
            return
        outputs = []
        for paths, indices in self._name_from_headers(source, namings):
            request, key, _, format, *_ = namings[indices[0]]
            every = (*paths, *filter(None, map(data_path, paths)))
            if len(set(paths)) < len(paths):
                clash = max(paths, key=paths.count)
                raise RequestError(f"two files of {origin} would be written to {clash}", "choose another name")
            quick = ",".join(f"{quicks[index]}/{len(every)}" for index in indices)
            claimed = [self.claims.claim(path, origin, request) for path in every]
            output = Output(request, every if all(claimed) and self.in_shard else (), format, key, quick)
            output = self._examine(source, output)
            outputs.append(output._replace(paths=output.paths and paths))  # A header's data file goes with it.
            outputs += [Output(namings[index].request, (), format) for index in indices[1:]]
        if any(output.paths for output in outputs):
            self.add_job(source.location, outputs, self.destination.root, self._origin(source))

    def _recall(self, quick: str) -> list[tuple[str, str]]:
        """Find the path and the journal's line of each file of a result, if all are up to date by sizes and times."""
        if not (self.journal and self._can_skip):
            return []
        lines, count = {}, 0
        for record in self.journal.with_quick(quick):
            path = local.join(self.journal.root, record.name)
            path = local.normpath(path) if record.name.startswith("../") else path
            if line := self._quick_line(path, quick):
                lines[path], count = line, int(record.quick.rpartition("/")[2])
        return list(lines.items()) if len(lines) == count else []

    def _name_from_headers(self, source: Source, namings: Sequence[_Naming]) -> list[tuple[tuple[str, ...], list[int]]]:
        """Find the paths of each distinct result, and the positions of the requests that give it."""
        results: dict[object, tuple[tuple[str, ...], list[int]]] = {}
        failures: list[Exception] = []
        location, fields = source.location, self.destination.template.fields
        try:
            handler = self.command.handler()
            reader = handler.open(location, namings[0].request)
        except Exception as error:
            failures.append(error)
        else:
            for index, naming in enumerate(namings):
                try:
                    files = handler.outline_for_naming(
                        reader, naming.request, naming.format or reader.format, fields
                    ).files
                except Exception as error:
                    failures.append(error)
                    continue
                paths = tuple(naming.destination.name_file(source, naming.request.fields, file) for file in files)
                content = tuple((file.scale, file.offset, *(h.shape for h in file.headers)) for file in files)
                results.setdefault((paths, content), (paths, []))[1].append(index)
            reader.close()
        if self.in_shard:
            self.schedule.failures += [Outcome.failure(location.path, None, error) for error in failures]
        return list(results.values())


def _names_a_filter(named: NamedRequest) -> bool:
    resize = named.request.resize if isinstance(named.request, Crop) else named.request
    return bool(resize and resize.filter)


def _paths_in(origin: str) -> set[str]:
    return set(origin.split(",")[1:])
