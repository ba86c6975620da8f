"""A run on this machine: on its GPUs where they are wanted, and then on its CPUs for whatever is left."""

from collections.abc import Generator, Iterator, Sequence
from functools import partial

from resizecli import machine, signals
from resizecli.batch.events import Event, Notice
from resizecli.batch.job import Job
from resizecli.batch.runners import children, gpu
from resizecli.batch.runners.jobserver import Slots
from resizecli.batch.runners.pool import Pool, PoolSpec
from resizecli.batch.worker.batching import batches
from resizecli.batch.worker.config import RunConfig
from resizecli.errors import DeviceError

_BATCH_BYTES = 3 << 20  # Of source files: some 50 ms of work, beside which a message costs nothing.


def run(config: RunConfig, jobs: Sequence[Job], slots: Slots) -> Iterator[Event]:
    device = config.settings.device
    if device == "cpu":
        yield Notice("running on cpu, as asked")
    elif device == "auto":
        jobs = yield from _try_gpus(config, jobs, slots)
    else:
        yield from _on_gpus(config, jobs, gpu.devices_for(device), "as asked", (), slots)
        return
    if jobs and not signals.received:
        yield from _on_cpu(config, jobs, slots)


def _try_gpus(config: RunConfig, jobs: Sequence[Job], slots: Slots) -> Generator[Event, None, Sequence[Job]]:
    """Returns the jobs that are left for the CPU."""
    trial, reason = gpu.judge(config, jobs, machine.cpu_count())  # Not -j, which must never change a result.
    try:
        devices = gpu.devices_for("auto") if trial else []
    except DeviceError as error:
        devices, reason = [], error.message
    if not devices:
        yield Notice(f"running on cpu: {reason}")
        return jobs
    pool = yield from _on_gpus(config, list(filter(gpu.is_jpeg, jobs)), devices, reason, trial, slots)
    if pool.leftover and pool.fault and not signals.received:
        yield gpu.gpu_note(pool.fault)
    return [*pool.leftover, *(job for job in jobs if not gpu.is_jpeg(job))]


def _on_gpus(
    config: RunConfig, jobs: Sequence[Job], devices: list[str], reason: str, trial: Sequence[Job], slots: Slots
) -> Generator[Event, None, Pool]:
    yield Notice(f"running on {', '.join(devices)}: {reason}")
    pool = Pool(*gpu.staff(config, jobs, devices, trial), slots)
    yield from pool.events()
    if pool.decoded_by:
        yield Notice("JPEG decoded by " + ", ".join(f"{name} {count}" for name, count in pool.decoded_by.most_common()))
    return pool


def _on_cpu(config: RunConfig, jobs: Sequence[Job], slots: Slots) -> Iterator[Event]:
    workers = min(config.workers, len(jobs))
    config = config._replace(workers=workers, threads=1 if slots.shared else config.workers // workers)
    start = children.START
    if start == "spawn" and len(jobs) == 1:  # A second interpreter would double the time of one file.
        start = "thread"
    shared = partial(_import_for, config, jobs[0]) if start == "fork" and workers > 2 else None
    spec = PoolSpec(start, {"cpu": workers}, import_shared=shared)
    return Pool(config, batches(jobs, _BATCH_BYTES, workers=workers), spec, slots).events()


def _import_for(config: RunConfig, job: Job) -> None:
    """Import what such a job needs, so that the workers that are forked next share it."""
    from resizecli.backends.cpu.machine_code import preload
    from resizecli.batch.worker.admission import dry_run

    preload()
    dry_run(config, job)
