"""Batches of ordinary JPEG files, decoded and encoded on a GPU by nvImageCodec.

It handles pixels alone: headers, orientation and metadata are dealt with as on the CPU. Whatever it does not take,
and any file in doubt, is left to the ordinary codecs, which also decide whether that file is damaged.
"""

import functools
import itertools
import os
import threading
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np
import simplejpeg

from resizecli.backends.cuda.huffman import Scan
from resizecli.formats.catalog import FORMATS
from resizecli.formats.fit import adapt
from resizecli.formats.jpeg.codec import JpegReader, settings_for
from resizecli.formats.jpeg.segments import END, START, Segments, with_metadata
from resizecli.formats.options import WriteOptions
from resizecli.image.header import Header

if TYPE_CHECKING:
    from resizecli.backends.cuda.backend import CudaBackend

# In pixels. By estimate, the CPU encodes a smaller picture in less time than it takes to hand it to the GPU.
SMALLEST_ENCODED = 200_000
_BASELINE, _HUFFMAN_TABLES, _RESTART_INTERVAL, _ADOBE = 0xC0, 0xC4, 0xDD, 0xEE
_TABLE_SLOTS = {0x00: 0, 0x01: 1, 0x10: 2, 0x11: 3}
_SAMPLINGS = (b"\x11", b"\x11\x11\x11", b"\x21\x11\x11", b"\x22\x11\x11")
_LARGEST_FILE = 1 << 28
_TRIAL_SHAPE = (128, 128, 3)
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
    """Whether the header shows a baseline gray or YCbCr file, in a usual sampling."""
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
    # Searching forwards is slow, so it is done only where the header says that further pictures follow.
    end = data.find(END, start) if data.find(b"MPF\0", 0, start) > 0 else data.rfind(END)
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
    selectors = selectors[:1] * (across * down) + selectors[1:]
    shape = height, width, components
    return Scan(data, shape, start, end, tables=tables, units=units, selectors=selectors, restart_interval=interval)


def _libjpeg_takes_tables(data: bytes, found: Segments, codes_at: int) -> bool:
    """Try the header on a picture of one pixel, so that faults in it are judged as they are on the CPU."""
    segments = [data[start:end] for start, end in found.decoding]
    tiny = [each[:5] + b"\0\1\0\1" + each[9:] if each[1] == _BASELINE else each for each in segments]
    try:
        simplejpeg.decode_jpeg(b"".join([START, *tiny, data[found.scan_at : codes_at], END]), strict=False)
    except ValueError:
        return False
    return True


def header_to_encode(
    format: str, headers: Sequence[Header], options: WriteOptions, warnings: list[str]
) -> Header | None:
    """The header as it will be written, if this result is for the GPU's encoder."""
    if format != "jpeg" or len(headers) != 1 or options.progressive or options.compression == "best":
        return None
    if options.max_bytes or headers[0].shape[-3] * headers[0].shape[-2] < SMALLEST_ENCODED:
        return None
    header, steps = adapt.plan(FORMATS["jpeg"], headers[0], options, warnings)
    if steps or header.dtype != np.uint8 or adapt.is_lossless(FORMATS["jpeg"], header, options):
        return None
    return header if header.color in ("gray", "rgb") else None


class Codec:
    """Decodes and encodes for one thread, which has made the back end's device and `stream` current."""

    def __init__(self, codecs: ModuleType, backend: "CudaBackend", stream: Any, threads: int) -> None:
        self._codecs, self._backend, self._stream, self._threads = codecs, backend, stream, threads
        self._outputs: list[Any] = []  # The encoder's buffers. Without ours, it pins new memory for every file.
        self.decoded_by: Counter[str] = Counter()  # Files, under "hardware" and "hybrid".

    @functools.cached_property
    def decoder(self) -> dict[str, Any] | None:
        """The decoders that work on this card, by name, fastest first; or None. Making them is slow.

        Each has one back end. A decoder with both shares files between them by their place in the batch.
        """
        kinds, working = self._codecs.BackendKind, {}
        for name, kind in (("hardware", kinds.HW_GPU_ONLY), ("hybrid", kinds.HYBRID_CPU_GPU)):
            with suppress(RuntimeError, MemoryError):
                decoder = self._codecs.Decoder(**self._settings(kind), options=":fancy_upsampling=1")
                # A back end starts at its first file, so only a file shows whether it works.
                trial = simplejpeg.encode_jpeg(np.zeros(_TRIAL_SHAPE, np.uint8), colorsubsampling="420")
                self._backend.release_idle_memory()
                if all(self._decode_into(decoder, [trial], self._backend.empty_pictures([_TRIAL_SHAPE]))):
                    working[name] = decoder
        return working or None

    @property
    def has_hardware_decoder(self) -> bool:
        """Whether the card has JPEG engines. Without them, Huffman codes are mostly decoded on the CPU."""
        return "hardware" in (self.decoder or ())

    @functools.cached_property
    def encoder(self) -> Any:
        """nvJPEG's encoder alone, since the library would otherwise fall back to a CPU encoder of its own; or None."""
        with suppress(RuntimeError):
            return self._codecs.Encoder(**self._settings(self._codecs.BackendKind.HYBRID_CPU_GPU))
        return None

    def _settings(self, kind: Any) -> dict[str, Any]:
        backends = [self._codecs.Backend(kind)]
        return {"device_id": self._backend.index, "max_num_cpu_threads": self._threads, "backends": backends}

    def decode(self, scans: Sequence[Scan]) -> list[Any]:
        """Each file's pixels on the device, as stored; or None. They are views of one allocation from CuPy's pool."""
        if not (decoders := self.decoder):
            return [None] * len(scans)
        sound = [i for i, is_sound in enumerate(self._check(scans)) if is_sound]
        targets = dict(zip(sound, self._backend.empty_pictures([scans[i].shape for i in sound]), strict=True))

        def attempt(chosen: list[int]) -> dict[int, Any]:
            done: dict[int, Any] = {}
            for name, decoder in decoders.items():
                if chosen := [i for i in chosen if i not in done]:
                    taken = self._decode_into(decoder, [scans[i].data for i in chosen], [targets[i] for i in chosen])
                    done |= {i: targets[i] for i in itertools.compress(chosen, taken)}
                    self.decoded_by += Counter({name: sum(taken)})
            return done

        decoded = self._in_groups(attempt, targets)
        return [decoded.get(i) for i in range(len(scans))]

    def _check(self, scans: Sequence[Scan]) -> list[bool]:
        """A scan in doubt is tried again if it has an earlier end marker, since cameras append pictures and video."""
        sound = self._backend.check_scans(scans)
        ends = {i: scan.data.find(END, scan.start) for i, scan in enumerate(scans) if not sound[i]}
        shortened = {i: scans[i]._replace(end=end) for i, end in ends.items() if end != scans[i].end}
        for i, is_sound in zip(shortened, self._backend.check_scans(list(shortened.values())), strict=True):
            sound[i] = is_sound
        return sound

    def _decode_into(self, decoder: Any, files: list[bytes], targets: list[Any]) -> list[bool]:
        codecs, stream = self._codecs, self._stream.ptr
        space = codecs.ColorSpec.GRAY if targets[0].shape[-1] == 1 else codecs.ColorSpec.SRGB
        settings = codecs.DecodeParams(apply_exif_orientation=False, color_spec=space)
        images = decoder.decode(files, images=codecs.as_images(targets, stream), params=settings, cuda_stream=stream)
        return [image is not None for image in images]

    def encode(self, arrays: Sequence[Any], options: WriteOptions) -> list[bytes | None]:
        """Each array as a file without metadata, subsampled as on the CPU; or None."""
        if not arrays or not self.encoder:
            return [None] * len(arrays)
        codecs = self._codecs
        quality, chroma = settings_for(options)
        self._outputs += [codecs.CodeStream(0, pin_memory=False) for _ in arrays[len(self._outputs) :]]

        def attempt(chosen: list[int]) -> dict[int, bytes]:
            sampling = "GRAY" if arrays[chosen[0]].shape[-1] == 1 else chroma
            settings = codecs.EncodeParams(
                quality_type=codecs.QualityType.QUALITY,
                quality_value=quality,
                chroma_subsampling=getattr(codecs.ChromaSubsampling, f"CSS_{sampling}"),
            )
            pictures, outputs = [arrays[i] for i in chosen], self._outputs[: len(chosen)]
            files = self.encoder.encode(
                pictures, "jpeg", code_stream_s=outputs, params=settings, cuda_stream=self._stream.ptr
            )
            return {i: bytes(file) for i, file in zip(chosen, files, strict=True) if file is not None}

        encoded = self._in_groups(attempt, dict(enumerate(arrays)))
        return [encoded.get(i) for i in range(len(arrays))]

    def _in_groups(self, attempt: Callable[[list[int]], dict[int, Any]], arrays: dict[int, Any]) -> dict[int, Any]:
        """Run `attempt` on the gray arrays' numbers and on the others', since a call has one colour space.

        The codecs' working memory is not from CuPy's pool, and they do not say when they lack it. So what fails is
        tried once more, after the pool has given back what it does not use.
        """
        done: dict[int, Any] = {}
        for channels in (3, 1):
            if group := [i for i, array in arrays.items() if array.shape[-1] == channels]:
                done |= attempt(group)
            if failed := [i for i in group if i not in done]:
                self._backend.release_idle_memory()
                done |= attempt(failed)
        return done


def finish(encoded: bytes, header: Header, warnings: list[str]) -> bytes:
    return b"".join(with_metadata(encoded, header.metadata, warnings))
