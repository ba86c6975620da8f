"""The stages that every runner takes a job through: begin, decode, compute, download, write, end.

None of them raises for a file's fault: that becomes an Outcome in the JobState, and later stages pass over it.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple

from resizecli.backends import open_backend
from resizecli.batch.commands.base import Command, JobState, OutputFile, Result, displayed_size
from resizecli.batch.events import Geometry, Outcome, Progress
from resizecli.batch.output import delivery
from resizecli.batch.schedule.job import Job
from resizecli.batch.settings import Settings
from resizecli.errors import RequestError
from resizecli.machine import format_bytes

if TYPE_CHECKING:
    from resizecli.backends.base import Backend

RESULTS_AT_ONCE = 64  # Of one source: a table may hold thousands of boxes for it.
TABLE_BYTES = 200  # For each pixel of a side, at the peak of making its table.
FLOCK_FILES, FLOCK_FILE_BYTES, FLOCK_MEMORY = 16, 1 << 20, 32 << 20


class Context(NamedTuple):
    """What a worker needs beside its jobs. It is picklable."""

    task: Command
    fields: frozenset[str]  # Those that the output's template uses.
    memory: int  # The budget for pixels in flight, for all workers together.
    memory_limit: int  # The most that a job can have, alone.
    device: str = "cpu"
    workers: int = 1
    threads: int = 1  # Of each worker.
    settings: Settings = Settings()


def begin(context: Context, job: Job) -> JobState:
    """Read the headers, and outline the results."""
    task, work = context.task, JobState(job)
    try:
        work.reader = reader = task.open(job.source if job.data is None else job.data, job.outputs[0].variant)
    except Exception as error:
        work.outcomes = job.failures(error)
        return work

    # Outputs that are up to date have their say too, so that a resumed run decodes as the first one did.
    allowed = reader.reductions[-1]
    for output in job.outputs:
        try:
            format = output.format or reader.format
            parts = task.outline(reader, output.variant, format, context.fields)
            for part in parts:
                _check_pixels(part, task.read.max_pixels)
                allowed, part.format = min(allowed, part.max_reduction), part.format or format
            work.outlined.append(result := Result(output, parts))
            if output.paths:
                if len(parts) != len(output.paths):
                    raise RequestError("it changed during the run", "run again")
                for part, path in zip(parts, output.paths, strict=True):
                    part.path = path
                work.results.append(result)
        except Exception as error:
            if output.paths:
                work.outcomes.append(Outcome.failure(job.source, output.paths[0], error))
    if allowed > 1:
        work.reduction = max(reduction for reduction in reader.reductions if reduction <= allowed)
    return work


def size_up(context: Context, work: JobState) -> tuple[int, bool]:
    """The bytes that the work will hold, and whether it must stream. It fails if the machine cannot hold them."""
    if not work.results:
        return 0, False
    task, streams = context.task, False
    try:
        need = max(map(task.memory, _pieces(work)))
        if (need > context.memory or task.reads_little(work)) and (whole := task.streamed_memory(work)) is not None:
            need, streams = whole, True
    except Exception as error:
        work.fail(error)
        return 0, False
    if streams or need * TABLE_BYTES > context.memory_limit:  # Tables outweigh pixels when a picture is very thin.
        headers = [*work.reader.headers, *(h for result in work.results for p in result.parts for h in p.headers)]
        need += TABLE_BYTES * max(max(header.shape[-3:-1]) for header in headers)
    if need > context.memory_limit:
        message = f"it needs {format_bytes(need)} of memory, but {format_bytes(context.memory_limit)} is available"
        hint = f"TIFF, NIfTI, .npy and Zarr stream in blocks; or pass --memory {format_bytes(need * 1.1)} to try anyway"
        work.fail(RequestError(message, hint))
        return 0, False
    return (need + context.memory // context.workers if streams else need), streams


def decode(context: Context, work: JobState) -> None:
    if work.results:
        try:
            context.task.decode(work)
        except Exception as error:
            work.fail(error)


def compute(context: Context, backend: "Backend", works: Sequence[JobState]) -> None:
    """Compute a batch. If that fails, its halves are tried, so that a fault or a lack of memory costs only one file."""
    works = [work for work in works if work.results]
    try:
        if works:
            context.task.compute(backend, works)
        return
    except Exception as error:
        if len(works) == 1:
            works[0].fail(error)
            return
    # Not while the exception is alive, since its traceback holds the failed batch's memory.
    compute(context, backend, works[: len(works) // 2])
    compute(context, backend, works[len(works) // 2 :])


def download(backend: "Backend", works: Sequence[JobState]) -> None:
    """Bring to the host the pixels of every part that is not encoded yet."""
    parts = [part for work in works for result in work.results for part in result.parts if part.encoded is None]
    try:
        arrays = iter(backend.download([array for part in parts for array in part.pixels]))
    except Exception as error:
        for work in works:
            work.fail(error)
        return
    for part in parts:
        part.pixels = [next(arrays) for _ in part.pixels]


def write(context: Context, work: JobState, device: str) -> None:
    """Encode each result, record it, and put it in place. Threads may do this for different works at once."""
    for result in work.results:
        try:
            files = [_pending(context, work, result, part) for part in result.parts]
            work.outcomes += delivery.deliver(work.job, result.output, files, context.settings, device)
        except Exception as error:
            work.fail(error, result)
            continue
        for part in result.parts:
            part.pixels, part.encoded = [], None
    work.results = []


def end(work: JobState) -> list[Outcome]:
    """Release the source, and say what became of its outputs."""
    if work.reader is not None:
        work.reader.close()
    work.arrays = []
    return work.outcomes


def finish(
    context: Context,
    work: JobState,
    backend: "Backend",
    reserve: Callable[[int], None] | None = None,
    progress: Callable[[Progress], None] | None = None,
) -> list[Outcome]:
    """Every stage after `begin`, for one work. `reserve` is told the bytes needed, and may wait for them."""
    need, streams = size_up(context, work)
    if reserve:
        reserve(need)
    if streams:

        def advance(fraction: float) -> None:
            if progress:
                progress(Progress(work.job.source, fraction))

        try:
            context.task.stream(work, backend, context.memory // context.workers, advance)
        except Exception as error:
            work.fail(error)
        write(context, work, backend.name)
        return end(work)

    # A plain JPEG's decoder imports nothing. Two threads that both import could deadlock.
    if backend.name == "cpu" and getattr(work.reader, "plain", False):
        from resizecli.backends.cpu.machine_code import preload_during

        preload_during(lambda: decode(context, work))
    else:
        decode(context, work)
    for piece in _pieces(work):
        compute(context, backend, [piece])
        download(backend, [piece])
        write(context, piece, backend.name)
        if piece is not work:
            work.outcomes += piece.outcomes
    return end(work)


def run_jobs(
    context: Context,
    jobs: Sequence[Job],
    reserve: Callable[[int], None] | None = None,
    progress: Callable[[Progress], None] | None = None,
) -> list[Outcome]:
    """Do these jobs in order. A thread, a process and a Dask worker all run this.

    Small ones go through each stage together. A codec empties the processor's caches, and Python that runs once
    between two codecs takes twice as long as Python that repeats.
    """
    backend = shared_backend(context.device, context.threads)
    room = min(FLOCK_MEMORY, context.memory // context.workers)
    outcomes: list[Outcome] = []
    for flock in flocks(jobs):
        works = [begin(context, job) for job in flock]
        needs = [size_up(context, work) for work in works] if len(works) > 1 else []
        simple = all(len(work.results) <= RESULTS_AT_ONCE for work in works)
        if not needs or not simple or any(streams for _, streams in needs) or sum(need for need, _ in needs) > room:
            for work in works:
                outcomes += finish(context, work, backend, reserve, progress)
            continue
        for work in works:
            decode(context, work)
        compute(context, backend, works)
        download(backend, works)
        for work in works:
            write(context, work, backend.name)
            outcomes += end(work)
    return outcomes


def flocks(jobs: Sequence[Job]) -> Iterator[list[Job]]:
    """Runs of small files, and each large one alone."""
    flock: list[Job] = []
    size = 0
    for job in jobs:
        size += job.stamp[0]
        if flock and (size > FLOCK_FILE_BYTES or len(flock) == FLOCK_FILES):
            yield flock
            flock, size = [], job.stamp[0]
        flock.append(job)
    if flock:
        yield flock


def foresee(context: Context, job: Job) -> list[Outcome]:
    """What the job would write, from headers alone."""
    work = begin(context, job)
    size_up(context, work)
    for result in work.results:
        for part in result.parts:
            notes = (*work.reader.notes, *part.notes)
            work.outcomes.append(Outcome(job.source, part.path, "planned", None, geometry(work, part), notes))
    return end(work)


shared_backend = cache(open_backend)


def geometry(work: JobState, part: OutputFile) -> Geometry:
    return displayed_size(work.reader.headers), displayed_size(part.headers), part.scale, part.offset


def _check_pixels(part: OutputFile, limit: int) -> None:
    for header in part.headers:
        height, width = header.shape[-3:-1]
        if width * height > limit:
            raise RequestError(
                f"the result would be {width}x{height}, which is {width * height:,} pixels; the limit is {limit:,}",
                "ask for a smaller size, or raise --max-pixels",
            )


def _pieces(work: JobState) -> list[JobState]:
    if len(work.results) <= RESULTS_AT_ONCE:
        return [work]
    starts = range(0, len(work.results), RESULTS_AT_ONCE)
    return [replace(work, results=work.results[start : start + RESULTS_AT_ONCE], outcomes=[]) for start in starts]


def _pending(context: Context, work: JobState, result: Result, part: OutputFile) -> delivery.PendingFile:
    def encode(target: Any) -> Sequence[str]:
        if part.encoded is None:
            return context.task.encode(work, result, part, target)
        target.write(part.encoded)
        return ()

    orientation, notes = work.reader.headers[0].orientation, (*work.reader.notes, *part.notes)
    return delivery.PendingFile(part.path, part.format == "zarr", encode, geometry(work, part), orientation, notes)
