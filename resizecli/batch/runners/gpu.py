"""Whether a run uses GPUs, and with how many workers. Only children start CUDA, so the parent may always fork."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from typing import NamedTuple

from resizecli.backends.cuda.devices import count_gpus, driver_is_installed
from resizecli.batch.events import Event, Notice
from resizecli.batch.job import Job
from resizecli.batch.runners import children
from resizecli.batch.runners.children import Channel, Child
from resizecli.batch.runners.pool import PoolSpec
from resizecli.batch.worker import batching
from resizecli.batch.worker.config import RunConfig
from resizecli.errors import DeviceError, Unsuited
from resizecli.formats.catalog import FORMATS

BATCH_FILES, BATCH_BYTES = 64, 64 << 20
# Each worker has its own stream, so while one decodes, others copy, compute and encode.
WORKERS_PER_PROCESS, PROCESSES_PER_GPU = 3, 6
FILES_PER_PROCESS = 1000  # Fewer do not repay a process's start.
SAMPLED_FILES = 16

# Estimates for a card with JPEG engines. Only JPEG's codec moves to the GPU, and codecs bind every other folder job.
START_SECONDS = 3.0
CPU_BYTES_PER_SECOND = 100e6  # Of JPEG, on one core.
GPU_BYTES_PER_SECOND, GPU_FILES_PER_SECOND = 3e9, 5000


class Verdict(NamedTuple):
    """What `auto` makes of a run before it opens any GPU."""

    trial: list[Job]  # Real files that a GPU should decode. None: the run stays on the CPU.
    reason: str


def is_jpeg(job: Job) -> bool:
    return job.source.path.lower().endswith(FORMATS["jpeg"].suffixes)


def judge(config: RunConfig, jobs: Sequence[Job], cpus: int, is_local: bool = True) -> Verdict:
    """The cheapest reasons come first: a small job imports nothing."""
    jpegs = list(filter(is_jpeg, jobs))
    if not repays(jpegs, cpus):
        return Verdict([], f"beside {cpus} CPUs, this job would not repay a GPU's start-up")
    if is_local and not driver_is_installed():
        return Verdict([], "no NVIDIA driver was found")
    from resizecli.batch.worker.gpu_codecs import would_decode

    sample = jpegs[:: max(1, len(jpegs) // SAMPLED_FILES)]
    taken = [job for job in sample if would_decode(config, job)]
    if not taken or not repays(
        jpegs, cpus, sum(job.source.size for job in taken) / sum(job.source.size for job in sample)
    ):
        return Verdict([], "with this command and these options, a GPU would decode too few of the files")
    return Verdict(taken, "there is enough JPEG data to repay a GPU's start-up")


def repays(jpegs: Sequence[Job], cpus: int, share: float = 1.0) -> bool:
    """`share` is the part of the bytes that a GPU would decode."""
    size = share * sum(job.source.size for job in jpegs)
    on_gpu = START_SECONDS + max(size / GPU_BYTES_PER_SECOND, len(jpegs) / GPU_FILES_PER_SECOND)
    return on_gpu < size / CPU_BYTES_PER_SECOND / cpus


def devices_for(device: str) -> list[str]:
    """The GPUs that a value of --device stands for, whether or not they work. Raises DeviceError if there is none."""
    if ":" in device:
        return [device]
    child = Child(children.START, 1, _count)
    try:
        answer = child.channels[0].recv()
    except EOFError:
        answer = DeviceError("CUDA crashed as it started", "check nvidia-smi, or pass --device cpu")
    child.end()
    if isinstance(answer, DeviceError):
        raise answer
    return [f"cuda:{index}" for index in range(answer)]


def staff(
    config: RunConfig, jobs: Sequence[Job], devices: Sequence[str], trial: Sequence[Job]
) -> tuple[RunConfig, Iterator[list[Job]], PoolSpec]:
    """A small run has one process for each GPU. A large one has more, since Python for each file is then the limit."""
    cpus = config.workers
    each = max(1, min(PROCESSES_PER_GPU, min(cpus, len(jobs) // FILES_PER_PROCESS) // len(devices)))
    per_process = max(1, min(WORKERS_PER_PROCESS, cpus // (each * len(devices))))
    workers = each * len(devices) * per_process
    return (
        config._replace(workers=workers, threads=max(1, cpus // workers)),
        batching.batches(jobs, BATCH_BYTES, min(BATCH_FILES, -(-len(jobs) // workers))),
        PoolSpec(children.START, dict.fromkeys(devices, each), per_process, trial),
    )


def gpu_note(fault: DeviceError) -> Event:
    """A GPU that merely does not suit the job is no news."""
    if isinstance(fault, Unsuited):
        return Notice(f"running on cpu: {fault.message}")
    return Notice(f"{fault.message}; that work moves to the CPU", is_warning=True)


def _count(channels: Sequence[Channel], is_process: bool) -> None:
    with closing(channels[0]) as parent:
        try:
            parent.send(count_gpus())
        except DeviceError as error:
            parent.send(error)
