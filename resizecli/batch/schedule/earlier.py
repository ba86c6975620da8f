"""Tell the outputs of earlier runs from originals, during a walk."""

from contextlib import suppress
from typing import NamedTuple

from resizecli.batch.output.journal import NAME, Journal
from resizecli.errors import ResizeError
from resizecli.locations import Location
from resizecli.locations.local import LocalFile, join, realpath


class Recorded(NamedTuple):
    """A journal, as seen from a folder at or below it."""

    journal: Journal
    folder: str  # From the journal's: "" or "a/b/".
    all_count: bool  # False: only outputs count whose sources were below the journal too.


class EarlierOutputs:
    """Outputs are known by journals: this run's, and any that a walk comes upon.

    A folder of outputs may itself be named as a SOURCE. So of a journal at the top of a walk, only those outputs are
    passed over that were made from files in the same tree.
    """

    def __init__(self, own: Journal | None) -> None:
        self._own = own
        self.own_folder = None if own is None else join(realpath(own.root), "")
        self.lookalikes: set[object] = set()  # The identities of files that only have the name of an output.

    def journals_for(self, real: str, has_journal: bool, inherited: list[Recorded] | None) -> list[Recorded]:
        """List the journals that speak of a folder, just after it was listed. At the top, `inherited` is None."""
        journals = [each for each in inherited or () if each.journal is not self._own]
        if self._own and self.own_folder and real.startswith(self.own_folder):
            journals.append(Recorded(self._own, real[len(self.own_folder) :], True))
        for each in journals:
            each.journal.refresh()
        if has_journal and real != self.own_folder:
            with suppress(ResizeError):
                journals.append(Recorded(Journal(real, NAME), "", inherited is not None))
        return journals

    def includes(self, journals: list[Recorded], name: str, file: Location) -> bool:
        for journal, folder, all_count in journals:
            records = [it for it in journal.records(folder + name) if all_count or it.origin.startswith("in,")]
            if records and isinstance(file, LocalFile):
                # An output that a power cut damaged has its recorded time, or is empty.
                if not file.size or any(it.modified == file.modified for it in records):
                    return True
                if journal.record_of(folder + name, file):
                    return True
                self.lookalikes.add(file.identity)
        return False
