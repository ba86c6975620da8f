"""The reader that formats share if part of a file can be read without the rest."""

from abc import abstractmethod

import numpy as np

from resizecli.formats.catalog import FORMATS
from resizecli.formats.common.content import unreadable
from resizecli.formats.reader import Reader
from resizecli.image.lazy import LazyArray, Region, Stored, whole


class RegionReader(Reader):
    streams = True

    @abstractmethod
    def decode(self, series: int, region: Region) -> np.ndarray:
        """Part of the pixels. Any exception is the source's fault."""

    def array(self, series: int = 0, reduction: int = 1) -> LazyArray:
        def read(region: Region) -> np.ndarray:
            try:
                return self.decode(series, region)
            except Exception as error:  # A writer may be the caller, and would take an OSError for its own.
                raise unreadable(FORMATS[self.format].title, error) from error

        header = self.headers[series]
        return Stored(read, header.shape, header.dtype, self.grain(series))

    def read(self, series: int = 0, reduction: int = 1) -> np.ndarray:
        return self.array(series)[whole(self.headers[series].shape)]
