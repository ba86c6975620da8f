"""--prune: delete the outputs that a command no longer makes."""

import os
from collections.abc import Callable, Iterator
from contextlib import suppress

from resizecli.batch.events import Outcome, explain
from resizecli.batch.output import temporaries
from resizecli.batch.output.journal import Journal
from resizecli.locations.local import LocalFile, join, realpath


def prune(journal: Journal, is_needed: Callable[[LocalFile], bool], dry_run: bool) -> Iterator[Outcome]:
    """Only files below the journal's folder are deleted, and only if they are as they were written."""
    top = join(realpath(journal.root), "")
    for name, file in journal.files():
        if is_needed(file) or not file.resolved().startswith(top) or not journal.record_of(name, file):
            continue
        try:
            if not dry_run:
                _delete(file, top)
        except OSError as error:
            yield Outcome.failure(file.path, file.path, explain(error, "cannot delete it: "))
        else:
            yield Outcome("", file.path, "pruned", size=file.size)


def _delete(file: LocalFile, top: str) -> None:
    folder = realpath(os.path.dirname(file.path))
    if file.is_folder:  # Renamed first, so that it is whole or absent.
        os.rename(file.path, doomed := temporaries.name_beside(file.path))
        temporaries.remove(doomed)
    else:
        os.remove(file.path)
    with suppress(OSError):
        while folder.startswith(top):
            os.rmdir(folder)
            folder = os.path.dirname(folder)
