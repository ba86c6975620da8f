"""Planning for --in-place, where doing a file twice would shrink it twice."""

import os

from resizecli.batch.commands.base import Command
from resizecli.batch.output import journal
from resizecli.batch.schedule import sources
from resizecli.batch.schedule.builder import Described, NamedRequests, Planner
from resizecli.batch.schedule.job import Output
from resizecli.batch.schedule.sources import Source
from resizecli.batch.settings import Settings
from resizecli.errors import RequestError
from resizecli.formats.catalog import format_for_suffix


class InPlacePlanner(Planner):
    """Each source is its own output. It is up to date if a journal in a folder above it records these options."""

    def __init__(self, task: Command, variants: NamedRequests, settings: Settings, root: str | None) -> None:
        super().__init__(task, variants, settings, None)
        self.listed_root = None if root is None else sources.as_prefix(root)
        self.done: dict[str, list[set[str]]] = {}

    def add(self, source: Source, identity: str, described: Described) -> None:
        if source.data is not None or os.path.isdir(source.path):
            raise RequestError(f"--in-place replaces only files, and {source.path} is not one", "pass -o instead")
        path = os.path.realpath(source.path) if os.path.islink(source.path) else source.path
        prefix = path[: path.rfind("/") + 1]
        for variant, key in described:
            if not self.claims.claim(path, source.path, variant) or not self.ours:
                continue
            real = self.claims.folder(prefix).real
            if self._is_done(path, source.status, key, real):
                self.schedule.up_to_date.append((source.path, path, None))
                continue
            root = self.listed_root if source.base is None else source.base
            if root is None or not os.path.join(real, "").startswith(os.path.join(self.claims.folder(root).real, "")):
                root = prefix
            row = format_for_suffix(source.suffix)
            self.add_job(source, [Output(variant, (path,), row.name if row else None, key)], root)

    def finish(self) -> None:
        if not self.settings.dry_run:
            self.claims.sweep()

    def _is_done(self, path: str, status: os.stat_result, key: str, folder: str) -> bool:
        """The file is read only if it has a result's size but not its time."""

        def recorded(version: int | str) -> bool:
            return any(f"{status.st_size}\t{version}\t{key}" in marks for marks in self._done_above(folder))

        try:
            return recorded(status.st_mtime_ns) or (recorded("") and recorded(journal.digest_of(path)))
        except OSError:  # Its job will say why.
            return False

    def _done_above(self, folder: str) -> list[set[str]]:
        if folder not in self.done:
            parent = os.path.dirname(folder)
            marks = journal.Journal(os.path.join(folder, ""), journal.IN_PLACE_NAME).stamped_keys()
            self.done[folder] = ([] if parent == folder else self._done_above(parent)) + [marks] * bool(marks)
        return self.done[folder]
