"""The codecs of a worker on a GPU: nvImageCodec for the JPEG files that it takes, and the ordinary ones for the rest.

Which codec a file gets depends on that file and the options alone, so batching never changes its bytes.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager

from resizecli.backends.cuda.backend import CudaBackend
from resizecli.batch.commands.handler import Handler, OutputFile
from resizecli.batch.job import Job
from resizecli.batch.worker.admission import open_job
from resizecli.batch.worker.codecs import HostCodecs
from resizecli.batch.worker.config import RunConfig
from resizecli.batch.worker.state import JobState
from resizecli.formats.jpeg import nvjpeg


class GpuCodecs(HostCodecs):
    most_files, most_bytes, most_memory = 64, 1 << 62, 1 << 62

    def __init__(self, handler: Handler, backend: CudaBackend, threads: int) -> None:
        super().__init__(handler)
        self._backend, self._stream, self._threads = backend, backend.new_stream(), ThreadPoolExecutor(threads)
        library = nvjpeg.library() if handler.uses_gpu_codecs else None
        self.codec = nvjpeg.Codec(library, backend, self._stream, threads) if library else None
        self._left_to_cpu = 0

    def current(self) -> AbstractContextManager[object]:
        return self._backend.using(self._stream)

    def within_device(self, memory: int) -> int:
        """Half of what is free is left for sums in float32 between passes."""
        return min(memory, self._backend.free_memory() // 2)

    def reduction(self, state: JobState) -> int:
        return 1 if self._takes(state) else state.reduction

    @contextmanager
    def decoded(self, states: Sequence[JobState]) -> Iterator[None]:
        on_device = {}  # With the reduction that the CPU would use.
        try:
            taken = [state for state in states if not state.arrays and self._takes(state)]
            scans = {state: scan for state in taken if (scan := _scan_of(state))}
            for state, pixels in zip(
                scans, self.codec.decode(list(scans.values())) if self.codec and scans else (), strict=True
            ):
                if pixels is not None:
                    on_device[state], state.arrays, state.reduction = state.reduction, [pixels], 1
            pending = [state for state in states if not state.arrays]
            self._left_to_cpu += sum(isinstance(state.reader, nvjpeg.JpegReader) for state in pending)
            self.each(self._decode, pending)
            yield
        finally:
            for state, reduction in on_device.items():
                state.arrays, state.reduction = [], reduction

    def encode(self, files: Sequence[OutputFile]) -> None:
        if not self.codec:
            return
        chosen, options = [], self.handler.command.write.for_format("jpeg")
        for file in files:
            notes = list(file.notes)
            if file.pixels and (header := nvjpeg.header_to_encode(file.format, file.headers, options, notes)):
                chosen.append((file, header, notes))
        streams = self.codec.encode([file.pixels[0] for file, _, _ in chosen], options)
        for (file, header, notes), stream in zip(chosen, streams, strict=True):
            if stream is not None:
                file.encoded, file.notes, file.pixels = nvjpeg.finish(stream, header, notes), notes, []

    def each(self, stage: Callable[[JobState], None], states: Sequence[JobState]) -> None:
        list(self._threads.map(stage, states))

    def take_counts(self) -> Counter[str]:
        counts, self._left_to_cpu = Counter(cpu=self._left_to_cpu), 0
        if self.codec:
            counts += self.codec.decoded_by
            self.codec.decoded_by.clear()
        return +counts

    def _takes(self, state: JobState) -> bool:
        return bool(self.codec and _suits(self.handler, state) and self.codec.decoder)


def would_decode(config: RunConfig, job: Job) -> bool:
    """Whether a GPU's decoder would be given this job, judged from its header and without opening any GPU."""
    handler = config.command.handler()
    state = open_job(handler, config, job) if handler.uses_gpu_codecs else []
    if isinstance(state, list):
        return False
    with state.reader:
        return any(result.memory for result in state.due) and _suits(handler, state)


def _suits(handler: Handler, state: JobState) -> bool:
    exact = any(handler.needs_exact_decode(output.asked) for output in state.job.outputs)
    return not exact and nvjpeg.can_decode(state.reader)


def _scan_of(state: JobState) -> nvjpeg.Scan | None:
    try:
        return nvjpeg.read_scan(state.reader)  # type: ignore[arg-type]
    except OSError:  # The ordinary decoder will say so, as the file's fault and not the device's.
        return None
