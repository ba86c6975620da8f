"""A large PNG's rows, decoded a band at a time, so that neither its coded bytes nor all its pixels need be held."""

from collections.abc import Callable, Iterator

import numpy as np
from isal import isal_zlib

from resizecli.backends.cpu.png_filters import unfilter
from resizecli.formats.common.content import unreadable
from resizecli.image.header import Header
from resizecli.image.lazy import Region

_BAND_BYTES = 1 << 19


class TopDown:
    """Regions cost least in order. One at the top starts again; any other step back decodes and keeps every row."""

    def __init__(self, parts: Callable[[], Iterator[memoryview]], header: Header) -> None:
        """`parts` gives the data of the image's chunks, which are 8 or 16 bits deep and not interlaced."""
        self._parts, self._header = parts, header
        self._height, self._band_rows = header.shape[0], max(1, _BAND_BYTES // (header.shape[1] * header.shape[2]))
        self._restart()

    def _restart(self) -> None:
        self._bands, self._top = self._decode(), 0
        self._held = np.empty((0, *self._header.shape[1:]), self._header.dtype)  # From row `_top` to the last decoded.

    def read(self, region: Region) -> np.ndarray:
        start, stop = region[0].start, region[0].stop
        if start < self._top:
            self._restart()
            self._hold(0, self._height if start else stop)
        elif stop > self._top + len(self._held):
            self._hold(start, stop)
        return self._held[start - self._top : stop - self._top, region[1], region[2]]

    def verify(self) -> None:
        """Decode to the end, where damage may lie."""
        if self._top + len(self._held) < self._height:
            self._hold(self._height - 1, self._height)

    def _hold(self, start: int, stop: int) -> None:
        stop = min(-(-stop // self._band_rows) * self._band_rows, self._height)
        rows, band, at = np.empty((stop - start, *self._held.shape[1:]), self._held.dtype), self._held, self._top
        try:
            while True:
                wanted = band[max(start - at, 0) :]
                rows[max(at - start, 0) :][: len(wanted)] = wanted
                if (at := at + len(band)) >= stop:
                    break
                band = next(self._bands)
        except Exception as error:  # A writer may be the caller, and would take an OSError for its own.
            self._restart()
            raise unreadable("PNG", error) from error
        self._held, self._top = rows, start

    def _decode(self) -> Iterator[np.ndarray]:
        (height, width, samples), dtype = self._header.shape, self._header.dtype
        pixel_bytes, above = samples * dtype.itemsize, None
        length, inflater = 1 + width * pixel_bytes, isal_zlib.decompressobj()
        pieces = (part[at : at + _BAND_BYTES] for part in self._parts() for at in range(0, len(part), _BAND_BYTES))
        for top in range(0, height, self._band_rows):
            lines, size = bytearray(), min(self._band_rows, height - top) * length
            while len(lines) < size:
                coded = inflater.unconsumed_tail or next(pieces, b"")
                lines += (more := inflater.decompress(coded, size - len(lines)))
                if not more and (inflater.eof or not coded):
                    raise EOFError("its rows end too soon")
            rows = unfilter(np.frombuffer(lines, np.uint8).reshape(-1, length), pixel_bytes, above)
            if top + len(rows) == height:
                for _ in pieces:  # Each chunk has a checksum.
                    pass
            above = rows[-1]
            yield rows.view(dtype.newbyteorder(">")).reshape(-1, width, samples)
