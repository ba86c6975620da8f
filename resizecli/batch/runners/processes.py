"""Worker processes. Each decodes, computes, writes and journals by itself; the parent deals out chunks and memory."""

import gc
import multiprocessing
import os
import signal
import sys
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from threading import Lock
from typing import NamedTuple

from resizecli.batch.events import HEARTBEAT, Event, Outcome, Progress
from resizecli.batch.output import temporaries
from resizecli.batch.schedule.job import Job
from resizecli.batch.worker import pipeline
from resizecli.batch.worker.pipeline import Context
from resizecli.errors import ResizeError

# Forking keeps the parent's imports. It is safe because no thread or GPU has been started.
START = "fork" if sys.platform == "linux" else "spawn"
_CHUNK_BYTES = 3 << 20  # Of source files: some 50 ms of work, beside which a message costs nothing.
_OUTPUT_BYTES = 30 << 10  # What an output costs, however small, in the same unit.
_FREE_SHARE = 256 << 20  # A job that needs more memory asks the parent first.
_STOPPING = {signal.SIGINT, signal.SIGTERM}


def chunks(jobs: Sequence[Job], workers: int, most: int = _CHUNK_BYTES) -> Iterator[list[Job]]:
    """Runs of jobs in order, which get shorter towards the end so that workers finish together."""
    left = sum(map(_cost, jobs))
    chunk: list[Job] = []
    weight = 0
    for job in jobs:
        chunk.append(job)
        weight += _cost(job)
        if weight >= min(most, left / (4 * workers)):
            yield chunk
            chunk, left, weight = [], left - weight, 0
    if chunk:
        yield chunk


class Crew(NamedTuple):
    """What kind of workers to start."""

    run_jobs: Callable[..., list[Outcome]] = pipeline.run_jobs  # Or another picklable function with its parameters.
    devices: Sequence[str] = ("cpu",)  # A new worker gets the one that has fewest.
    start: str = START
    chunks: Callable[[Sequence[Job], int], Iterator[list[Job]]] = chunks


def run(context: Context, jobs: Sequence[Job], crew: Crew | None = None) -> Iterator[Event]:
    pool = _Pool(context, jobs, crew or Crew(start=START))
    try:
        pool.deal()
        while any(worker.chunk for worker in pool.workers):
            events = pool.listen()
            pool.deal()
            yield from events or [[]]
    finally:
        for worker in pool.workers:
            worker.process.kill()
        for worker in pool.workers:
            worker.bury()


class _Worker:
    def __init__(self, context: Context, share: int, crew: Crew) -> None:
        self.device = context.device
        processes = multiprocessing.get_context(crew.start)
        self.connection, far_end = processes.Pipe()
        self.process = processes.Process(  # type: ignore[attr-defined]
            target=_serve, args=(far_end, context, crew.run_jobs, share, os.getpid()), daemon=True
        )
        self.process.start()
        far_end.close()
        self.chunk: list[Job] = []
        self.is_retry = False
        self.holds = self.wants = 0  # Bytes of the budget.

    def send(self, message: object) -> None:
        with suppress(OSError):  # If it is dead, listening will tell.
            self.connection.send(message)

    def bury(self) -> None:
        """Wait for its end, and remove what it was writing."""
        self.process.join()
        self.connection.close()
        temporaries.sweep_beside(path for job in self.chunk for path in job.paths)


class _Pool:
    def __init__(self, context: Context, jobs: Sequence[Job], crew: Crew) -> None:
        self.context, self.crew = context, crew
        self.share = min(context.memory // context.workers, _FREE_SHARE)
        self.fresh = crew.chunks(jobs, context.workers)
        self.retries: deque[Job] = deque()
        self.workers: list[_Worker] = []
        self.waiting: deque[_Worker] = deque()

    def deal(self) -> None:
        """Grant memory in the order it was asked for. Only when none waits do idle workers get more to do."""
        while self.waiting and self._fits(self.waiting[0].wants):
            worker = self.waiting.popleft()
            worker.holds = worker.wants
            worker.send(None)
        while not self.waiting and self._fits(self.share):
            idle = next((worker for worker in self.workers if not worker.chunk), None)
            if idle is None and len(self.workers) == self.context.workers:
                return
            is_retry = bool(self.retries)
            if not (chunk := [self.retries.popleft()] if is_retry else next(self.fresh, [])):
                return
            worker = idle or self._hire()
            worker.chunk, worker.is_retry, worker.holds = chunk, is_retry, self.share
            worker.send(chunk)

    def listen(self) -> list[Event]:
        events: list[Event] = []
        ready = wait([worker.connection for worker in self.workers], HEARTBEAT)
        for worker in [worker for worker in self.workers if worker.connection in ready]:
            try:
                message = worker.connection.recv()
            except (EOFError, OSError):
                events += self._mourn(worker)
                continue
            if isinstance(message, int):
                worker.holds, worker.wants = 0, message
                self.waiting.append(worker)
            else:
                events.append(message)
                if isinstance(message, list):
                    worker.chunk, worker.holds = [], 0
        return events

    def _fits(self, need: int) -> bool:
        held = sum(worker.holds for worker in self.workers)
        return held == 0 or held + need <= self.context.memory

    def _hire(self) -> _Worker:
        gc.freeze()  # Or each worker's collector would touch, and so copy, every page of the parent's objects.
        device = min(self.crew.devices, key=[worker.device for worker in self.workers].count)
        _mask(signal.SIG_BLOCK)
        try:
            self.workers.append(_Worker(self.context._replace(device=device), self.share, self.crew))
        except OSError as error:
            raise ResizeError(f"cannot start a worker: {error.strerror}", "lower -j") from error
        finally:
            _mask(signal.SIG_UNBLOCK)
        return self.workers[-1]

    def _mourn(self, worker: _Worker) -> list[Event]:
        """A dead worker's jobs are tried again, each alone, so that only one that kills its worker twice fails."""
        worker.bury()
        self.workers.remove(worker)
        if worker in self.waiting:
            self.waiting.remove(worker)
        code = worker.process.exitcode
        cause = f"was ended by {signal.Signals(-code).name}" if code < 0 else f"exited with status {code}"
        if not worker.is_retry or not worker.chunk:
            self.retries += worker.chunk
            return [f"a worker {cause}; its files are being done again"]
        hint = (
            "if memory ran out, lower -j or --memory" if code == -9 else "the file may be damaged; please report this"
        )
        error, (job,) = ResizeError(f"the worker that had this file {cause}", hint), worker.chunk
        return [job.failures(error)]


def _serve(
    connection: Connection, context: Context, run_jobs: Callable[..., list[Outcome]], share: int, parent: int
) -> None:
    # The parent ends its workers, and clears up after them. A compiler started here would inherit SIG_IGN.
    signal.signal(signal.SIGINT, lambda *_: None)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    if sys.platform == "linux":
        import ctypes

        signal.signal(signal.SIGHUP, signal.SIG_IGN)
        set_parent_death_signal = 1
        ctypes.CDLL(None).prctl(set_parent_death_signal, ctypes.c_ulong(signal.SIGKILL))
    _mask(signal.SIG_UNBLOCK)
    sending, holds = Lock(), share

    def reserve(need: int) -> None:
        nonlocal holds
        if need > holds:
            connection.send(need)
            connection.recv()
            holds = need

    def progress(event: Progress) -> None:
        with sending:
            connection.send(event)

    with suppress(EOFError, BrokenPipeError):
        while os.getppid() == parent:
            chunk, holds = connection.recv(), share
            connection.send(run_jobs(context, chunk, reserve, progress))


def _mask(how: int) -> None:
    """A worker must not take a signal with its parent's handlers."""
    if sys.platform == "linux":
        signal.pthread_sigmask(how, _STOPPING)


def _cost(job: Job) -> int:
    return job.stamp[0] + _OUTPUT_BYTES * len(job.outputs)
