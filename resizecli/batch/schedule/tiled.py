"""The schedule of `crop --tile`, whose requests depend on each source's size."""

from collections.abc import Iterable, Sequence

from resizecli.batch.commands.tiling import TileCommand
from resizecli.batch.events import Outcome
from resizecli.batch.job import Output
from resizecli.batch.output.delivery import ALWAYS_HASHED
from resizecli.batch.schedule.builder import Keyed
from resizecli.batch.schedule.keys import hash_of
from resizecli.batch.schedule.outputs import OutputsBuilder
from resizecli.batch.schedule.sources import Source
from resizecli.errors import RequestError
from resizecli.locations import Location, is_url


class TilesBuilder(OutputsBuilder):
    command: TileCommand
    _latest: tuple[object, Keyed] = None, []  # The sources of a data set often have one size, and so share their tiles.

    def add(self, source: Source, requests: Keyed) -> None:
        if self.destination.packs(source.suffix):
            raise RequestError("each picture of a shard must become one file, but --tile gives several", "unpack it")
        named = [request for request, _ in requests]
        try:
            size = self._recorded_size(source, requests) or self.command.handler().size_of(source.location, named[0])
            if self._latest[0] != (named, size):
                self._latest = (named, size), self._keyed(self.command.expand(named, size))
        except Exception as error:
            if self.in_shard:
                self.schedule.failures.append(Outcome.failure(source.location.path, None, error))
        else:
            super().add(source, self._latest[1])

    def add_job(self, source: Location, outputs: Iterable[Output], root: str | None, origin: str) -> None:
        """Tiles do not depend on each other, so those that are up to date are left out."""
        due = [output for output in outputs if output.paths]
        try:
            groups = self.command.handler().divide(source, due)
            if len(groups) > 1 and source.size <= ALWAYS_HASHED and not is_url(source.path):
                source.digest()  # Otherwise each job would read the whole source for the journal.
        except Exception:  # The job will say why.
            groups = [due]
        for group in groups:
            super().add_job(source, group, root, origin)

    def _recorded_size(self, source: Source, requests: Keyed) -> Sequence[int] | None:
        """The journal has it if the first tile is of the source as it is now. A rerun then reads no header."""
        if not (self.journal and self._can_skip):
            return None
        self._place, self._requests = source.place, requests
        quick = hash_of(f"{self._name(source.suffix)[0].quick_text}{source.stem}/{source.location.stamp}")
        return next((tuple(it.geometry[0]) for it in self.journal.with_quick(quick) if it.geometry), None)
