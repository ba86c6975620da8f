"""The reader that formats share if part of a file can be read without the rest."""

from abc import abstractmethod
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cached_property, partial

import numpy as np

from resizecli.formats.catalog import FORMATS
from resizecli.formats.common import levels
from resizecli.formats.common.content import unreadable
from resizecli.formats.reader import Reader
from resizecli.image.lazy import LazyArray, Region, Stored, whole


class RegionReader(Reader):
    streams = True

    @abstractmethod
    def decode(self, series: int, region: Region) -> np.ndarray:
        """Part of the pixels. Any exception is the source's fault."""

    def best_reduction(self, allowed: int) -> int:
        return levels.choose(self, allowed) if self.has_levels else 1

    def stored_levels(self, series: int) -> Iterable[LazyArray]:
        """Arrays that may be lower resolutions of a series. An exception ends the list."""
        return ()

    def levels(self, series: int) -> dict[int, LazyArray]:
        if series not in self._levels:
            header, found = self.headers[series], self._levels.setdefault(series, {})
            with suppress(Exception):
                for level in self.stored_levels(series):
                    if level.dtype == header.dtype and (fit := levels.fitted(level, header.shape)):
                        found.setdefault(*fit)
        return self._levels[series]

    @cached_property
    def _levels(self) -> dict[int, dict[int, LazyArray]]:
        return {}

    def guarded(self, decode: Callable[[Region], np.ndarray]) -> Callable[[Region], np.ndarray]:
        """A writer may be the caller of `decode`, and would take an OSError for its own."""

        def read(region: Region) -> np.ndarray:
            try:
                return decode(region)
            except Exception as error:
                raise unreadable(FORMATS[self.format].title, error) from error

        return read

    def array(self, series: int = 0, reduction: int = 1) -> LazyArray:
        if reduction > 1:
            return self.levels(series)[reduction]
        header = self.headers[series]
        return Stored(self.guarded(partial(self.decode, series)), header.shape, header.dtype, self.grain(series))

    def read(self, series: int = 0, reduction: int = 1) -> np.ndarray:
        array = self.array(series, reduction)
        return array[whole(array.shape)]
