"""The schedule of --in-place, where doing a file twice would shrink it twice."""

import os
from contextlib import suppress
from functools import cached_property

from resizecli.batch.commands.base import Command
from resizecli.batch.events import Outcome
from resizecli.batch.job import NamedRequest, Output
from resizecli.batch.output.journal import IN_PLACE_NAME, Journal
from resizecli.batch.output.records import UNKNOWN, Record, version_1_digest
from resizecli.batch.schedule.builder import Keyed, Requests, ScheduleBuilder
from resizecli.batch.schedule.claims import Claims
from resizecli.batch.schedule.keys import hash_of
from resizecli.batch.schedule.sources import Source
from resizecli.batch.settings import Selection, Settings
from resizecli.errors import RequestError
from resizecli.locations import local
from resizecli.locations.local import LocalFile, as_prefix, prefix_of

_DONE_OTHERWISE = "it was already resized in place like this, with other options; -s 100% applies only those"


class _History:
    """An in-place journal, which knows a file by its content, whatever its name and time."""

    def __init__(self, journal: Journal) -> None:
        self.journal = journal

    @cached_property
    def _records(self) -> dict[int, dict[str, list[Record]]]:
        """By size, and then by hash; or by time, for version 1's records that have none."""
        found: dict[int, dict[str, list[Record]]] = {}
        for record in filter(None, map(Record.parse, self.journal.lines)):
            known_by = str(record.modified) if record.content == UNKNOWN else record.content
            found.setdefault(record.size, {}).setdefault(known_by, []).append(record)
        return found

    @cached_property
    def _has_version_1(self) -> bool:
        return any(line.startswith("1\t") for line in self.journal.lines)

    def keys_of(self, name: str, file: LocalFile) -> set[str]:
        """Find the keys of all the work that a file has been through."""
        if not (records := self._records.get(file.size)):
            return set()
        versions = [file.digest(), *([str(file.modified), version_1_digest(file)] if self._has_version_1 else [])]
        matches = [record for version in versions for record in records.get(version, ())]
        keys = {key for record in matches for key in record.keys.split(",")}
        for record in matches:
            keys |= self._earlier_steps(record) if record.version == 1 else set()
        if matches and not self.journal.latest(name, file.size, file.modified, file.changed):
            content, listed = file.digest(), ",".join(sorted(keys))
            self.journal.add(Record(name, file.size, file.modified, UNKNOWN, content, listed))
        return keys

    def _earlier_steps(self, last: Record) -> set[str]:
        """Version 1 recorded only a file's last step. An earlier one has its name, and gave the size it took."""
        records = [record for record in self.journal.records(last.name) if record.version == 1]
        keys = set()
        for record in records[records.index(last) + 1 :]:
            if record.geometry and last.geometry and record.geometry[1] == last.geometry[0]:
                keys.add(record.keys)
                last = record
        return keys


class InPlaceBuilder(ScheduleBuilder):
    """Each source is its own output. It is up to date if a journal in or above its folder records this work."""

    def __init__(self, command: Command, requests: Requests, settings: Settings, root: str | None) -> None:
        super().__init__(command, requests, settings, Claims(), None)
        self._listed_root = None if root is None else as_prefix(root)
        self._histories: dict[str, list[_History]] = {}
        self._journals: dict[str, Journal] = {}
        self._to_write: set[str] = set()
        self._steps: dict[str, set[str]] = {}  # By key, as are the next.
        self._version_1: dict[str, set[str]] = {}

    def key(self, request: NamedRequest) -> str:
        companion = local.whole(request.companion) if request.companion else None
        return hash_of(f"{self.keys.work(request)}{self.settings.metadata_given}{companion.stamp if companion else ''}")

    def add(self, source: Source, requests: Keyed) -> None:
        file = source.location
        if not (isinstance(file, LocalFile) and file.is_file):
            if file.is_file:
                error = RequestError("--in-place cannot replace the files of this source as one", "pass -o instead")
                self.schedule.failures += [Outcome.failure(file.path, None, error)] * self.in_shard
                return
            raise RequestError(f"--in-place replaces only files, and {file.path} is not one", "pass -o instead")
        path = file.resolved() if local.islink(file.path) else file.path
        request, key = requests[0]
        if not (self.claims.claim(path, file.path, request) and self.in_shard):
            return
        prefix = prefix_of(path)
        folder = self.claims.folder(prefix).real
        real, done = folder + path[len(prefix) :], set()
        for history in self._histories_above(folder):
            name = real[len(history.journal.root) :]
            if key in history.journal.latest(name, file.size, file.modified, file.changed):
                self.schedule.up_to_date.append((file.path, path, ""))
                return
            with suppress(OSError):  # Its job will say why.
                done |= history.keys_of(name, file)
        if key not in self._steps:
            self._steps[key] = self.keys.steps(request)
        if done and key not in self._version_1:
            self._version_1[key] = self.keys.of_version_1(request)
        steps = self._steps[key]
        if done and done & {key, *steps, *self._version_1[key]}:
            self.schedule.up_to_date.append((file.path, path, ""))
            if key not in done and (steps & done or len(steps) > 1):  # Several steps mean finishing options.
                self.schedule.notes.append((file.path, _DONE_OTHERWISE))
            return
        root = self._listed_root if source.place.base is None else source.place.base
        if root is None or not folder.startswith(self.claims.folder(root).real):
            root = prefix
        self._to_write.add(self.claims.folder(root).real)
        keys, step = ",".join(sorted({*done, key})), ",".join(sorted(steps))
        output = Output(request, (path,), None, keys=keys, quick=UNKNOWN, step=step)
        self.add_job(file, [output], root, UNKNOWN)

    def finish(self, selection: Selection) -> None:
        for folder, journal in self._journals.items():
            if folder in self._to_write and not self.settings.dry_run:
                journal.make_writable()
            if folder in self._to_write or journal.exists:
                self.schedule.journals.append(journal)

    def _histories_above(self, folder: str) -> list[_History]:
        unread = []
        above = folder
        while above and above not in self._histories:
            unread.append(above)
            above = "" if above[:-1] == os.path.splitdrive(above)[0] else prefix_of(above[:-1])
        for each in reversed(unread):
            journal = self._journals[each] = Journal(each, IN_PLACE_NAME)
            own = [_History(journal)] if journal.exists else []
            self._histories[each], above = own + self._histories.get(above, []), each
        return self._histories[folder]
