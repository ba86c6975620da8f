"""Turn sources into jobs: name every output, refuse clashes, and leave out what is up to date.

A rerun spends all its time here, so the loop over files is kept short and reads no picture.
"""

import os
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from hashlib import blake2b

import resizecli
from resizecli.batch.commands.base import Command
from resizecli.batch.events import Outcome
from resizecli.batch.output import journal
from resizecli.batch.output.delivery import not_ours, stamp_of
from resizecli.batch.schedule import sources
from resizecli.batch.schedule.claims import Claims
from resizecli.batch.schedule.job import Job, NamedRequest, Output
from resizecli.batch.schedule.naming import Destination
from resizecli.batch.schedule.sources import Source
from resizecli.batch.settings import Selection, Settings
from resizecli.errors import RequestError, ResizeError
from resizecli.formats.options import ReadOptions

NamedRequests = (
    Sequence[NamedRequest] | Mapping[str, Sequence[NamedRequest]]
)  # For every source, or by its relative path.
Described = list[tuple[NamedRequest, str]]  # With the text that stands for each in a key.


@dataclass
class Schedule:
    jobs: list[Job] = field(default_factory=list)
    failures: list[Outcome] = field(default_factory=list)
    up_to_date: list[tuple[str, str, str | None]] = field(default_factory=list)  # Source, output, journal entry.


class Planner:
    """For a run with an OUT."""

    def __init__(
        self, task: Command, variants: NamedRequests, settings: Settings, destination: Destination | None
    ) -> None:
        self.task, self.variants, self.settings = task, variants, settings
        self.schedule = Schedule()
        self.claims = Claims(one_file=destination is not None and destination.root is None)
        self.unmatched = set(variants) if isinstance(variants, Mapping) else set()
        self.ours = True  # Whether the source in hand is in this run's shard.
        # By suffix, what the sources of one folder share: each variant, its text, its format and its path in pieces.
        self.lanes: dict[str, list[tuple[NamedRequest, str, str | None, list[str]]]] = {}
        self.lanes_for: tuple[str, Described] = "", []
        self.options = journal.describe(replace(task, read=replace(task.read, max_pixels=ReadOptions.max_pixels)))
        self.root: str | None = None
        if destination is not None:
            self.destination, self.root = destination, destination.root
            self.options += resizecli.__version__
            if destination.needs_headers:  # Such outputs are found by their key, so it must stand for their name too.
                self.options += f"{destination.template.text[len(self.root or '') :]} {settings.format}"
        journal.shared.cache_clear()
        self.journal = None if self.root is None else journal.shared(self.root)
        self.real_root = None if self.root is None else os.path.realpath(self.root)

    def plan(self, selection: Selection) -> Schedule:
        task, schedule, add_input = self.task, self.schedule, self.claims.add_input
        share, shares = self.settings.shard or (0, 1)
        common = None if isinstance(self.variants, Mapping) else [self._describe(self.variants)]
        suffixes = task.source_suffixes or sources.IMAGE_SUFFIXES
        found: Iterable[sources.Found] = sources.find(selection, task.read.stack, suffixes, self._unwanted)
        inputs: dict[str, str] = {}
        if type(task).inputs is not Command.inputs:
            found = list(self._with_inputs(found, inputs))

        position = -1
        for source in found:
            if isinstance(source, Outcome):
                self.unmatched.discard(os.path.basename(source.source))
                position += 1
                if position % shares == share:
                    schedule.failures.append(source)
                continue
            path, folder, stem, suffix, status, _, _ = source
            add_input(path, status)
            if task.read.stack:
                self.claims.add_slices(path)
            if groups := common or self._rows_of(source):
                position += 1
                self.ours = position % shares == share
            identity = f"{folder}{stem}{suffix}/{status.st_size}/{status.st_mtime_ns}/{status.st_ctime_ns}"
            if inputs:
                identity += inputs.get(path, "")
            for described in groups:
                self.add(source, identity, described)

        if self.unmatched and share == 0 and not (selection.include or selection.exclude):
            self._report_unmatched(selection)
        if position < 0 and not schedule.failures:
            places = ", ".join([*selection.sources, selection.files_from or ""][:3]).removesuffix(", ")
            raise ResizeError(
                f"no image was found in {places}",
                "a folder gives the files whose suffix is a known format's, but not hidden ones or this run's outputs",
            )
        self.finish()
        return schedule

    def finish(self) -> None:
        self.claims.refuse_inputs()
        if not self.settings.dry_run:
            self.claims.sweep()

    def add(self, source: Source, identity: str, described: Described) -> None:
        origin, folder, stem, suffix, _, _, _ = source
        if self.destination.needs_headers:
            self._add_by_headers(source, identity, described, self.destination.kind(suffix)[1])
            return
        if folder != self.lanes_for[0] or described is not self.lanes_for[1]:
            self.lanes, self.lanes_for = {}, (folder, described)
        if suffix not in self.lanes:
            new_suffix, format = self.destination.kind(suffix)
            pieces = self.destination.template.around_stem
            self.lanes[suffix] = [(v, text, format, pieces(folder, new_suffix, v.fields)) for v, text in described]

        outputs, pending = [], False
        for variant, text, format, around_stem in self.lanes[suffix]:
            path = stem.join(around_stem)
            status = self.claims.claim(path, origin, variant)
            if status is False or not self.ours:
                continue
            key = _hash(text + identity)
            needed = status is True or self._must_replace(origin, path, status, key)
            outputs.append((variant, (path,) if needed else (), format, key))
            pending |= needed
        if pending:
            self.add_job(source, [Output(*output) for output in outputs], self.root)

    def add_job(self, source: Source, outputs: list[Output], root: str | None) -> None:
        stamp = source.status.st_size, source.status.st_mtime_ns
        if self.settings.dry_run:  # What only writing needs is a third of a job's memory.
            stamp, outputs = (0, 0), [output._replace(key="") for output in outputs]
        self.schedule.jobs.append(Job(source.path, tuple(outputs), stamp, root, source.data))

    def _must_replace(self, source: str, path: str, status: os.stat_result, key: str | None) -> bool:
        """Of an output that exists. Where the answer is no, the schedule says why."""
        if self.journal is None or self.settings.overwrite:
            return True
        stamp = status.st_size, status.st_mtime_ns
        entry = self.journal.entries.get(journal.label(journal.name_of(self.journal.root, path), stamp))
        if key and entry and entry.startswith(key):
            self.schedule.up_to_date.append((source, path, entry))
        elif entry or self.journal.wrote(path, stamp):
            return True
        else:
            self.schedule.failures.append(Outcome.failure(source, path, not_ours(path)))
        return False

    def _add_by_headers(self, source: Source, identity: str, described: Described, format: str | None) -> None:
        keys = [_hash(text + identity) for _, text in described]
        recalled = [self._recall(key) for key in keys]
        outputs: list[Output] = []
        done: dict[str, tuple[NamedRequest, str]] = {}
        if all(recalled):
            for (variant, _), files in zip(described, recalled, strict=True):
                done |= {path: (variant, entry) for path, entry in files.items()}
        else:
            for paths, indices in self._name_from_headers(source, [variant for variant, _ in described], format):
                variant = described[indices[0]][0]
                key = ",".join(f"{keys[index]}/{len(paths)}" for index in indices)
                if all(recalled[index].keys() == set(paths) for index in indices):
                    done |= {path: (variant, recalled[indices[0]][path]) for path in paths}
                    paths = ()
                if len(set(paths)) < len(paths):
                    clash = max(paths, key=paths.count)
                    raise RequestError(f"two files of {source.path} would be written to {clash}", "choose another name")
                claims = [self.claims.claim(path, source.path, variant) for path in paths]
                allowed = self.ours and all(
                    status if isinstance(status, bool) else self._must_replace(source.path, path, status, None)
                    for path, status in zip(paths, claims, strict=True)
                )
                outputs.append(Output(variant, paths if allowed else (), format, key))
                outputs += [Output(described[index][0], (), format, "") for index in indices[1:]]
        for path, (variant, entry) in done.items():
            if self.claims.claim(path, source.path, variant) and self.ours:
                self.schedule.up_to_date.append((source.path, path, entry))
        if any(output.paths for output in outputs):
            self.add_job(source, outputs, self.root)

    def _recall(self, key: str) -> dict[str, str]:
        """The journal's entry for each file of a result, if all are as they were written."""
        if self.journal is None or self.settings.overwrite:
            return {}
        files, expected = {}, 0
        for path, stamp, count, entry in self.journal.recall(key):
            try:
                if stamp_of(path) == stamp:
                    files[path], expected = entry, count
            except OSError:
                continue
        return files if len(files) == expected else {}

    def _name_from_headers(
        self, source: Source, variants: list[NamedRequest], format: str | None
    ) -> list[tuple[tuple[str, ...], list[int]]]:
        """The paths of each distinct result, and the positions of the variants that give it."""
        results: dict[object, tuple[tuple[str, ...], list[int]]] = {}
        failures: list[Exception] = []
        try:
            reader = self.task.open(source.path if source.data is None else source.data, variants[0])
        except Exception as error:
            failures.append(error)
        else:
            for index, variant in enumerate(variants):
                try:
                    parts = self.task.outline(
                        reader, variant, format or reader.format, self.destination.template.fields
                    )
                except Exception as error:
                    failures.append(error)
                    continue
                paths = tuple(self.destination.name_part(source, variant.fields, part) for part in parts)
                content = tuple((part.scale, part.offset, *(h.shape for h in part.headers)) for part in parts)
                results.setdefault((paths, content), (paths, []))[1].append(index)
            reader.close()
        if self.ours:
            self.schedule.failures += [Outcome.failure(source.path, None, error) for error in failures]
        return list(results.values())

    def _describe(self, variants: Sequence[NamedRequest]) -> Described:
        return [(v, _hash(f"{self.options}{journal.describe(v.request)}{v.page}")) for v in variants]

    def _rows_of(self, source: Source) -> list[Described]:
        """A table's variants for this source, by page."""
        assert isinstance(self.variants, Mapping)
        name = source.folder + source.stem + source.suffix
        if source.base is None and os.path.normpath(source.path) in self.variants:
            name = os.path.normpath(source.path)
        self.unmatched.discard(name)
        pages: dict[int | None, list[NamedRequest]] = {}
        for variant in self.variants.get(name, ()):
            pages.setdefault(variant.page, []).append(variant)
        return [self._describe(variants) for variants in pages.values()]

    def _report_unmatched(self, selection: Selection) -> None:
        """Where files were named one by one, as by make, the table's other rows are no concern of this run."""
        assert isinstance(self.variants, Mapping)
        if len(self.unmatched) == len(self.variants) or any(map(os.path.isdir, selection.sources)):
            error = ResizeError(
                "the table names it, but no source has that path",
                "write names relative to the source folder, or to --root",
            )
            self.schedule.failures += [Outcome.failure(name, None, error) for name in sorted(self.unmatched)]

    def _with_inputs(self, found: Iterable[sources.Found], stamps: dict[str, str]) -> Iterator[sources.Found]:
        """Note each source's other inputs in `stamps`, and pass over files of a folder that are such inputs."""
        checked, others = [], set()
        for source in found:
            if isinstance(source, Source):
                try:
                    for path in self.task.inputs(source.path):
                        others.add(os.path.normpath(path))
                        if os.path.exists(path):  # If not, the task says so when it opens the source.
                            self.claims.add_input(path, status := sources.status_of(path))
                            stamp = f" {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
                            stamps[source.path] = stamps.get(source.path, "") + stamp
                except (OSError, ResizeError) as error:
                    source = Outcome.failure(source.path, None, error)
            checked.append(source)
        for source in checked:
            if isinstance(source, Outcome) or source.base is None or os.path.normpath(source.path) not in others:
                yield source

    def _unwanted(self, folder: str) -> Collection[str]:
        """This run's output folder and its journalled outputs, among the names in a source folder."""
        if self.journal is None or self.real_root is None:
            return ()
        if folder == self.real_root or folder.startswith(os.path.join(self.real_root, "")):
            return self.journal.names_in(folder[len(self.real_root) :].lstrip("/"))
        parent, name = os.path.split(self.real_root)
        return (name,) if parent == folder else ()


def _hash(text: str) -> str:
    return blake2b(text.encode("utf-8", "surrogateescape")).hexdigest()[:20]
