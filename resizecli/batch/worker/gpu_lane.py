"""One stream on one GPU, and the way a batch of jobs goes through the stages on it."""

from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from functools import partial

from resizecli.backends.cuda import open_device
from resizecli.batch.commands.base import JobState
from resizecli.batch.commands.resize import ResizeCommand
from resizecli.batch.events import Outcome, Progress
from resizecli.batch.schedule.job import Job
from resizecli.batch.worker import pipeline
from resizecli.batch.worker.pipeline import Context
from resizecli.formats.jpeg import nvjpeg


class Lane:
    """What a file goes through depends on that file and the options alone, so batching never changes its bytes."""

    def __init__(self, context: Context, codec_threads: Executor) -> None:
        self.context, self.codec_threads = context, codec_threads
        self.backend = open_device(context.device)
        self.stream = self.backend.new_stream()
        codecs = nvjpeg.library() if isinstance(context.task, ResizeCommand) else None
        self.codec = codecs and nvjpeg.Codec(codecs, self.backend, self.stream, context.threads)

    def run(
        self, jobs: Sequence[Job], reserve: Callable[[int], None], progress: Callable[[Progress], None]
    ) -> list[Outcome]:
        with self.backend.using(self.stream):
            # Half is left for sums in float32 between passes. What does not fit streams, if it can.
            context = self.context._replace(memory=min(self.context.memory, self.backend.free_memory() // 2))
            room = context.memory // context.workers
            works = [pipeline.begin(context, job) for job in jobs]
            batch: list[JobState] = []
            held = 0
            for work in works:
                need, streams = self._size_up(context, work)
                if batch and held + need > room:
                    reserve(held)
                    self._process(batch)
                    batch, held = [], 0
                if streams or len(work.results) > pipeline.RESULTS_AT_ONCE:
                    pipeline.finish(context, work, self.backend, reserve, progress)
                elif work.results:
                    batch.append(work)
                    held += need
            reserve(held)
            self._process(batch)
            return [outcome for work in works for outcome in pipeline.end(work)]

    def _size_up(self, context: Context, work: JobState) -> tuple[int, bool]:
        if self._decodes(work):
            work.reduction = 1
        return pipeline.size_up(context, work)

    def _decodes(self, work: JobState) -> bool:
        """A GPU's pixels differ from libjpeg's by a few levels, so requests for exact ones are left to the CPU."""
        if not self.codec or not nvjpeg.can_decode(work.reader):
            return False
        requests = (getattr(output.variant.request, "resize", output.variant.request) for output in work.job.outputs)
        exact = any(request and (request.like or request.full_decode or request.labels) for request in requests)
        return not exact and self.codec.decoder is not None

    def _process(self, works: list[JobState]) -> None:
        if self._try(works):
            self._each(partial(pipeline.write, self.context, device=self.backend.name), works)
            for work in works:
                pipeline.end(work)
        else:
            self._process(works[: len(works) // 2])
            self._process(works[len(works) // 2 :])

    def _try(self, works: list[JobState]) -> bool:
        """Bring the results to the host. If that fails for several works, none keeps anything on the device."""
        on_device = [work for work in works if work.results and not work.arrays and self._decodes(work)]
        try:
            self._decode(on_device)
            self._each(partial(pipeline.decode, self.context), [work for work in works if not work.arrays])
            self.context.task.compute(self.backend, [work for work in works if work.results])
            self._encode(works)
        except Exception as error:
            if len(works) > 1:
                for part in (part for work in works for result in work.results for part in result.parts):
                    part.pixels, part.encoded = [], None
                return False
            for work in works:
                work.fail(error)
        else:
            pipeline.download(self.backend, works)
        finally:
            self.stream.synchronize()  # The decoder's buffers are not CuPy's, and nothing else guards their reuse.
            for work in on_device:
                work.arrays = []
        return True

    def _decode(self, works: list[JobState]) -> None:
        if self.codec and works:
            scans = [(work, scan) for work in works if (scan := nvjpeg.read_scan(work.reader))]
            for (work, _), pixels in zip(scans, self.codec.decode([scan for _, scan in scans]), strict=True):
                if pixels is not None and pixels.shape == work.reader.headers[0].shape:
                    work.arrays = [pixels]

    def _encode(self, works: list[JobState]) -> None:
        if not self.codec:
            return
        chosen, options = [], self.context.task.write
        for part in (part for work in works for result in work.results for part in result.parts):
            notes = list(part.notes)
            if part.format == "jpeg" and (header := nvjpeg.header_to_encode(part.headers, options, notes)):
                chosen.append((part, header, notes))
        files = self.codec.encode([part.pixels[0] for part, _, _ in chosen], options)
        for (part, header, notes), file in zip(chosen, files, strict=True):
            if file is not None:
                part.encoded, part.notes = nvjpeg.finish(file, header, notes), notes

    def _each(self, stage: Callable[[JobState], None], works: list[JobState]) -> None:
        list(self.codec_threads.map(stage, works))
