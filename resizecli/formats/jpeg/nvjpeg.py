"""Batches of ordinary JPEG files, decoded and encoded on a GPU by nvImageCodec.

It handles pixels alone: headers, orientation and metadata are dealt with as on the CPU. Whatever it does not take,
and any file in doubt, is left to the ordinary codecs, which also decide whether that file is damaged.
"""

import functools
import os
import threading
from collections.abc import Sequence
from contextlib import suppress
from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np
import simplejpeg

from resizecli.backends.cuda.huffman import Scan
from resizecli.formats.catalog import FORMATS
from resizecli.formats.fit import adapt
from resizecli.formats.jpeg.codec import DEFAULT_QUALITY, JpegReader
from resizecli.formats.jpeg.segments import END, START, Segments, with_metadata
from resizecli.formats.options import WriteOptions
from resizecli.image.header import Header

if TYPE_CHECKING:
    from resizecli.backends.cuda.backend import CudaBackend

# An estimate of where a picture's launches and waits cost the host less than encoding it there.
SMALLEST_ENCODED = 200_000
_BASELINE, _HUFFMAN_TABLES, _RESTART_INTERVAL, _ADOBE = 0xC0, 0xC4, 0xDD, 0xEE
_TABLE_SLOTS = {0x00: 0, 0x01: 1, 0x10: 2, 0x11: 3}
_SAMPLINGS = (b"\x11", b"\x11\x11\x11", b"\x21\x11\x11", b"\x22\x11\x11")
_LARGEST_FILE = 1 << 28
_importing = threading.Lock()


def library() -> ModuleType | None:
    """nvImageCodec, or None if it is not installed. The first call opens the calling thread's GPU, so bind it first."""
    with _importing:  # A second thread would take the redirected standard error for the real one, and restore that.
        return _import_quietly()


@functools.cache
def _import_quietly() -> ModuleType | None:
    """The import complains on standard error about formats that we do not use, and no setting stops that."""
    os.environ.setdefault("PYNVIMGCODEC_VERBOSITY", "0")
    saved = os.dup(2)
    try:
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), 2)
        from nvidia import nvimgcodec
    except ImportError:
        return None
    finally:
        os.dup2(saved, 2)
        os.close(saved)
    return nvimgcodec


def can_decode(reader: Any) -> bool:
    """From the header: baseline gray or YCbCr, in a usual sampling."""
    if not isinstance(reader, JpegReader) or not reader.plain:
        return False
    found, head = reader.segments, reader.content.head
    return (
        found.process == _BASELINE
        and found.frame[7::3] in _SAMPLINGS
        and all(head[start + 1] != _ADOBE or head[start + 15 : end] == b"\1" for start, end in found.decoding)
    )


def read_scan(reader: JpegReader) -> Scan | None:
    """Read the file, and say where its codes and tables are. None unless one whole scan holds every component."""
    data, found = reader.content.whole(), reader.segments
    height, width, components = reader.headers[0].shape
    start = found.scan_at + 8 + 2 * components
    heading = data[found.scan_at + 2 : start]
    if heading[:3] != bytes((0, 6 + 2 * components, components)) or heading[-3:] != b"\0\x3f\0":
        return None
    end = data.rfind(END)  # Searching forwards is slow, and needless unless further pictures follow.
    if not start < end < _LARGEST_FILE or heading[3:-3:2] != found.frame[6::3]:
        return None

    tables, interval = [0] * len(_TABLE_SLOTS), 0
    for at, stop in found.decoding:
        if data[at + 1] == _RESTART_INTERVAL:
            interval = int.from_bytes(data[at + 4 : at + 6])
        elif data[at + 1] == _HUFFMAN_TABLES:
            at += 4
            while at < stop and data[at] in _TABLE_SLOTS:
                tables[_TABLE_SLOTS[data[at]]] = at + 1
                at += 17 + sum(data[at + 1 : at + 17])
            if at != stop:
                return None
    selectors = [divmod(both, 16) for both in heading[4:-3:2]]
    if not all(dc < 2 and ac < 2 and tables[dc] and tables[2 + ac] for dc, ac in selectors):
        return None
    if not _libjpeg_takes_tables(data, found, start):
        return None
    across, down = divmod(found.frame[7], 16)
    units = -(-width // (8 * across)) * -(-height // (8 * down))
    return Scan(data, start, end, tables, units, selectors[:1] * (across * down) + selectors[1:], interval)


def _libjpeg_takes_tables(data: bytes, found: Segments, codes_at: int) -> bool:
    """Try the header on a picture of one pixel, so that faults in it are judged as they are on the CPU."""
    segments = [data[start:end] for start, end in found.decoding]
    tiny = [each[:5] + b"\0\1\0\1" + each[9:] if each[1] == _BASELINE else each for each in segments]
    try:
        simplejpeg.decode_jpeg(b"".join([START, *tiny, data[found.scan_at : codes_at], END]), strict=False)
    except ValueError:
        return False
    return True


def header_to_encode(headers: Sequence[Header], options: WriteOptions, warnings: list[str]) -> Header | None:
    """The header as it will be written, if this result is for the GPU's encoder."""
    if len(headers) != 1 or options.progressive or options.compression == "best":
        return None
    if headers[0].shape[-3] * headers[0].shape[-2] < SMALLEST_ENCODED:
        return None
    header, steps = adapt.plan(FORMATS["jpeg"], headers[0], options, warnings)
    if steps or header.dtype != np.uint8 or adapt.is_lossless(FORMATS["jpeg"], header, options):
        return None
    return header if header.color in ("gray", "rgb") else None


class Codec:
    """For one thread, which has made the back end's device and `stream` current."""

    def __init__(self, codecs: ModuleType, backend: "CudaBackend", stream: Any, threads: int) -> None:
        self._codecs, self._backend, self._stream = codecs, backend, stream
        self._settings = {"device_id": backend.index, "max_num_cpu_threads": threads}

    @functools.cached_property
    def decoder(self) -> Any:
        """Made on first use, since that is slow. None if the library does not work with this driver or card."""
        kinds = self._codecs.BackendKind
        backends = [self._codecs.Backend(kind) for kind in (kinds.HW_GPU_ONLY, kinds.HYBRID_CPU_GPU)]
        with suppress(RuntimeError):
            return self._codecs.Decoder(**self._settings, backends=backends, options=":fancy_upsampling=1")
        return None

    @functools.cached_property
    def encoder(self) -> Any:
        with suppress(RuntimeError):
            return self._codecs.Encoder(**self._settings)
        return None

    def decode(self, scans: Sequence[Scan]) -> list[Any]:
        """Each file's pixels on the device, as stored; or None."""
        codecs, sound = self._codecs, self._check(scans)
        arrays: list[Any] = [None] * len(scans)
        for gray, space in ((False, codecs.ColorSpec.SRGB), (True, codecs.ColorSpec.GRAY)):
            if chosen := [i for i, scan in enumerate(scans) if sound[i] and (len(scan.selectors) == 1) == gray]:
                settings = codecs.DecodeParams(apply_exif_orientation=False, color_spec=space)
                images = self.decoder.decode(
                    [scans[i].data for i in chosen], params=settings, cuda_stream=self._stream.ptr
                )
                for i, image in zip(chosen, images, strict=True):
                    arrays[i] = None if image is None else self._backend.cupy.asarray(image)
        return arrays

    def _check(self, scans: Sequence[Scan]) -> list[bool]:
        """A scan in doubt is tried again up to its first end marker, since cameras append further pictures."""
        sound = self._backend.check_scans(scans)
        doubted = [i for i, is_sound in enumerate(sound) if not is_sound]
        shortened = [scans[i]._replace(end=scans[i].data.find(END, scans[i].start)) for i in doubted]
        for i, is_sound in zip(doubted, self._backend.check_scans(shortened), strict=True):
            sound[i] = is_sound
        return sound

    def encode(self, arrays: Sequence[Any], options: WriteOptions) -> list[bytes | None]:
        """Files without metadata. RGB is subsampled to 4:2:0, as on the CPU."""
        if not arrays or not self.encoder:
            return [None] * len(arrays)
        quality = DEFAULT_QUALITY if options.quality is None else max(options.quality, 1)
        settings = self._codecs.EncodeParams(quality_type=self._codecs.QualityType.QUALITY, quality_value=quality)
        files = self.encoder.encode(list(arrays), "jpeg", params=settings, cuda_stream=self._stream.ptr)
        return [None if file is None else bytes(file) for file in files]


def finish(encoded: bytes, header: Header, warnings: list[str]) -> bytes:
    return b"".join(with_metadata(encoded, header.metadata, warnings))
