"""Make a worker for a device. Under `--device auto`, a GPU must first get a real file right."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from resizecli import machine
from resizecli.backends import open_backend
from resizecli.batch.job import Job
from resizecli.batch.worker.admission import open_job
from resizecli.batch.worker.codecs import HostCodecs
from resizecli.batch.worker.config import RunConfig
from resizecli.batch.worker.pipeline import Worker, device_error
from resizecli.errors import DeviceError, Unsuited

_TOLERATED_ERROR = 4 / 255  # Root mean square, of the range. A GPU's decoder differs from libjpeg by a few levels.


def open_worker(config: RunConfig, trial: Sequence[Job] = ()) -> Worker:
    """A worker for the calling thread. Raises DeviceError if its device cannot be used, or fails the trial."""
    if config.device == "cpu":
        machine.keep_freed_memory(config.memory // config.workers)
        return Worker(config, open_backend("cpu", config.threads), HostCodecs(config.command.handler()))

    from resizecli.backends.cuda import open_device
    from resizecli.batch.worker.gpu_codecs import GpuCodecs

    backend = open_device(config.device)
    try:
        codecs = GpuCodecs(config.command.handler(), backend, config.threads)
        worker = Worker(config, backend, codecs)
        if trial:
            with codecs.current():
                if not codecs.codec:
                    raise Unsuited("nvImageCodec is not installed, so a GPU could not decode these files")
                if not codecs.codec.has_hardware_decoder:
                    raise Unsuited(f"{backend.name} has no JPEG engines, so it would not decode these files faster")
                _compare_with_cpu(worker, trial)
    except Exception as error:
        raise device_error(backend.name, error) from None
    return worker


def _compare_with_cpu(worker: Worker, trial: Sequence[Job]) -> None:
    """The first file that the GPU decodes decides. A damaged one is left to the CPU's decoder, and so passed over."""
    on_cpu = open_worker(worker.config._replace(device="cpu"))
    for job in trial:
        with suppress(MemoryError):
            actual = _first_result(worker, job)
            if actual is None or worker.codecs.take_counts()["cpu"] or (expected := _first_result(on_cpu, job)) is None:
                continue
            error = np.sqrt(np.mean((actual.astype(np.float64) - expected) ** 2))
            if not error <= _TOLERATED_ERROR * max(float(expected.max()), 0 if expected.dtype.kind == "f" else 255):
                raise DeviceError(f"{worker.backend.name} and the CPU disagree about {job.source.path}")
            worker.codecs.take_counts()
            return
    raise Unsuited(f"{worker.backend.name} decoded none of the files that it was tried on")


def _first_result(worker: Worker, job: Job) -> np.ndarray | None:
    """Its pixels from a full decode. Nothing is written."""
    state = open_job(worker.handler, worker.config, job)
    if isinstance(state, list):
        return None
    with state.reader:
        state.reduction, due = 1, [result for result in state.due if result.memory][:1]
        worker.compute({state: due}, encode=False)
    return due[0].files[0].pixels[0] if due and due[0].files[0].pixels else None
