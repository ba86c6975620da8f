"""Find a source among the file names of a table."""

import os
import unicodedata
from collections.abc import Iterable, Sequence

from resizecli.formats.catalog import split_suffix


class TableNames:
    """A Mac's file names are decomposed, and most tables' are not. A mask x.png answers to the name x.jpg."""

    def __init__(self, names: Iterable[str], labels: bool) -> None:
        self._labels = labels
        self._by_stem: dict[str, list[str]] = {}
        for name in filter(None, names):
            self._by_stem.setdefault(_composed(split_suffix(name)[0]), []).append(name)

    def of(self, path: str, names: Sequence[str]) -> list[str]:
        """The table's names for the source at this path, which may go by any of `names`."""
        alike = [self._by_stem.get(_composed(split_suffix(name)[0]), []) for name in names]
        for name, listed in zip(names, alike, strict=True):
            if same := [each for each in listed if _composed(each) == _composed(name)]:
                return [each for each in same if each in names] or same[:1]
        listed = next(filter(None, alike), [])
        # Unless the run is of masks, a file that the table names exactly has the rows to itself.
        if len(listed) == 1 and (
            self._labels or not os.path.lexists(split_suffix(path)[0] + split_suffix(listed[0])[1])
        ):
            return listed
        return []


def _composed(name: str) -> str:
    return unicodedata.normalize("NFC", name)
