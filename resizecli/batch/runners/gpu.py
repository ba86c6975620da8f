"""Whether a run uses GPUs, and how its jobs are shared out among them.

A lane takes a batch of jobs through every stage on a stream of its own, so while one lane decodes, others copy,
compute and encode. Small runs have lanes as threads. Large ones have a process for each, since the Python spent on
each file is then the limit. Nothing here imports NumPy or CuPy before a GPU is chosen.
"""

import threading
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from typing import TYPE_CHECKING

from resizecli.backends.cuda.devices import count_gpus, driver_is_installed, open_device
from resizecli.batch.events import Event, Outcome, Progress
from resizecli.batch.runners.thread import Emit, on_thread
from resizecli.batch.schedule.job import Job
from resizecli.batch.worker.pipeline import Context
from resizecli.errors import DeviceError
from resizecli.machine import cpu_count

if TYPE_CHECKING:
    from resizecli.batch.worker.gpu_lane import Lane

BATCH_FILES, BATCH_BYTES = 64, 64 << 20
OPEN_FILES = 512  # A job's source is open until its batch is decoded.
THREADS_PER_GPU, PROCESSES_PER_GPU = 3, 6
FILES_PER_PROCESS = 1000  # Fewer do not repay a process's start.

# Estimates. Only JPEG's codec moves to the GPU, and codecs bind every other folder job.
START_SECONDS = 3.0
CPU_BYTES_PER_SECOND = 100e6  # Of JPEG, on one core.
GPU_BYTES_PER_SECOND, GPU_FILES_PER_SECOND = 3e9, 5000


def choose(device: str, context: Context, jobs: Sequence[Job]) -> tuple[list[str], str]:
    """The GPUs to use, or none for the CPU, and the reason."""
    if device == "cuda":
        return working_gpus(), "as asked"
    if device != "auto":
        return [open_device(device).name], "as asked"
    cpus = cpu_count()  # Not -j, which must never change a result.
    if not repays(jobs, cpus):
        return [], f"beside {cpus} CPUs, this job would not repay a GPU's start-up"
    if not driver_is_installed():
        return [], "no NVIDIA driver was found"
    try:
        devices = working_gpus()
    except DeviceError as error:
        return [], error.message
    from resizecli.formats.jpeg import nvjpeg

    if nvjpeg.library() is None:
        return [], "nvImageCodec is not installed, so a GPU could not decode these files"
    return devices, "there is enough JPEG data to repay a GPU's start-up"


def repays(jobs: Sequence[Job], cpus: int) -> bool:
    sizes = [job.stamp[0] for job in jobs if job.source.lower().endswith((".jpg", ".jpeg"))]
    on_gpu = START_SECONDS + max(sum(sizes) / GPU_BYTES_PER_SECOND, len(jobs) / GPU_FILES_PER_SECOND)
    return on_gpu < sum(sizes) / CPU_BYTES_PER_SECOND / cpus


def working_gpus() -> list[str]:
    """At least one, or the first one's DeviceError."""
    names, errors = [], []
    for index in range(count_gpus()):
        try:
            names.append(open_device(f"cuda:{index}").name)
        except DeviceError as error:
            errors.append(error)
    if not names:
        raise errors[0]
    return names


def run(context: Context, jobs: Sequence[Job], devices: Sequence[str]) -> Iterator[Event]:
    count = min(context.workers, PROCESSES_PER_GPU * len(devices), len(jobs) // FILES_PER_PROCESS)
    if count <= len(devices):
        return on_thread(partial(_run_on_threads, context, jobs, devices))

    from resizecli.batch.runners import processes

    # CUDA does not survive a fork.
    crew = processes.Crew(run_jobs=_run_in_worker, devices=devices, start="spawn", chunks=batches)
    return processes.run(context._replace(workers=count, threads=context.workers // count), jobs, crew)


def batches(jobs: Sequence[Job], lanes: int, most: int = BATCH_FILES) -> Iterator[list[Job]]:
    """Runs of jobs, short enough that every lane gets some."""
    most = min(most, -(-len(jobs) // lanes))
    batch: list[Job] = []
    size = 0
    for job in jobs:
        batch.append(job)
        size += job.stamp[0]
        if len(batch) >= most or size >= BATCH_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


class Budget:
    """Host memory, shared by lanes. A need that is larger than the whole is met when it is the only one."""

    def __init__(self, total: int) -> None:
        self._total, self._changed = total, threading.Condition()
        self._held: dict[int, int] = {}

    def reserve(self, lane: int, need: int) -> None:
        """Replace what this lane holds."""
        with self._changed:
            self._held[lane] = 0
            self._changed.notify_all()
            self._changed.wait_for(lambda: not need or sum(self._held.values()) <= max(0, self._total - need))
            self._held[lane] = need


def _run_on_threads(context: Context, jobs: Sequence[Job], devices: Sequence[str], emit: Emit) -> None:
    from concurrent.futures import ThreadPoolExecutor

    from resizecli.batch.worker.gpu_lane import Lane

    count = max(len(devices), min(THREADS_PER_GPU * len(devices), context.workers))
    waiting = list(batches(jobs, count, min(BATCH_FILES, OPEN_FILES // count)))
    # Each lane starts with a batch of its own, so that no GPU is left out for being slow to start.
    firsts, rest, budget = waiting[:count], iter(waiting[count:]), Budget(context.memory)
    share = context._replace(workers=count, threads=max(1, context.workers // count))
    endings: list[BaseException] = []

    def serve(number: int) -> None:
        try:
            lane, batch = Lane(share._replace(device=devices[number % len(devices)]), codec_threads), firsts[number]
            while batch and not endings:
                emit(lane.run(batch, partial(budget.reserve, number), emit))
                batch = next(rest, [])
        except BaseException as error:
            endings.append(error)
        finally:
            budget.reserve(number, 0)

    with ThreadPoolExecutor(context.workers) as codec_threads:
        lanes = [threading.Thread(target=serve, args=(number,), daemon=True) for number in range(len(firsts))]
        for lane in lanes:
            lane.start()
        for lane in lanes:
            lane.join()
    if endings:
        raise endings[0]


@cache
def _lane_of_worker(context: Context) -> "Lane":
    from concurrent.futures import ThreadPoolExecutor

    from resizecli.batch.worker.gpu_lane import Lane

    return Lane(context, ThreadPoolExecutor(context.threads))


def _run_in_worker(
    context: Context, jobs: Sequence[Job], reserve: Callable[[int], None], progress: Callable[[Progress], None]
) -> list[Outcome]:
    return _lane_of_worker(context).run(jobs, reserve, progress)
