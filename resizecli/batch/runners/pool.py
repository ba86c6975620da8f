"""Workers in child processes. Each reads, computes, writes and journals; the parent deals out batches and memory."""

import signal
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from resizecli import signals
from resizecli.batch.events import HEARTBEAT, Event, Notice, Progress
from resizecli.batch.job import Job
from resizecli.batch.output import temporaries
from resizecli.batch.runners import children
from resizecli.batch.runners.children import Channel, Child, Start
from resizecli.batch.runners.jobserver import Slots
from resizecli.batch.runners.serving import SECONDS_TO_COMMIT, Failed, Finished, Reserve, Started, serve
from resizecli.batch.worker.batching import unfinished
from resizecli.batch.worker.config import RunConfig
from resizecli.errors import DeviceError, ResizeError

_FREE_SHARE = 256 << 20  # A job that needs more memory asks the parent first.


class PoolSpec(NamedTuple):
    start: Start
    children: dict[str, int]  # The most for each device.
    workers_per_child: int = 1
    trial: Sequence[Job] = ()  # Files that a GPU must get right before it is given any work.
    import_shared: Callable[[], None] | None = None  # Called once the first child is at work.


class _Worker:
    """The parent's record of one."""

    def __init__(self, child: Child, channel: Channel, device: str) -> None:
        self.child, self.channel, self.device = child, channel, device
        self.started = self.is_retry = False
        self.batch: list[Job] = []
        self.reported: set[str | None] = set()  # The paths of the batch that have an outcome.
        self.holds = self.wants = 0  # Bytes of the budget.

    def send(self, message: object) -> None:
        with suppress(OSError):  # If it is dead, listening will tell.
            self.channel.send(message)


class Pool:
    """Where the run falls back, what its GPUs could not do ends up in `leftover`, and the first cause in `fault`."""

    def __init__(self, config: RunConfig, batches: Iterator[list[Job]], spec: PoolSpec, slots: Slots) -> None:
        self.leftover: list[Job] = []
        self.fault: DeviceError | None = None
        self.decoded_by: Counter[str] = Counter()
        self._config, self._fresh, self._spec, self._slots = config, batches, spec, slots
        self._share = min(config.memory // config.workers, _FREE_SHARE)
        self._allowed = Counter(spec.children)
        self._children: dict[Child, str] = {}
        self._workers: dict[Channel, _Worker] = {}
        self._again: deque[tuple[list[Job], bool]] = deque()  # With whether the batch has killed a worker.
        self._waiting: deque[_Worker] = deque()
        self._ending: BaseException | None = None

    def events(self) -> Iterator[Event]:
        try:
            while not (self._ending or signals.received):
                self._deal()
                if not any(worker.batch for worker in self._workers.values()):
                    break
                yield from self._listen() or [[]]
            yield from self._stop(list(self._children))
        finally:
            for child in list(self._children):
                self._remove(child)
        if self._ending:
            raise self._ending
        undone = [job for batch in (*(batch for batch, _ in self._again), *self._fresh) for job in batch]
        if undone and self.fault and not self._config.falls_back:
            raise self.fault
        self.leftover += undone

    def _deal(self) -> None:
        """Grant memory in the order it was asked for. Only when none waits do idle workers get more to do."""
        while self._waiting and self._fits(self._waiting[0].wants):
            worker = self._waiting.popleft()
            worker.holds = worker.wants
            worker.send(True)
        while not self._waiting and self._fits(self._share):
            if not self._again:
                if not (batch := next(self._fresh, None)):
                    return
                self._again.append((batch, False))
            idle = next((worker for worker in self._workers.values() if not worker.batch), None)
            if idle is None and (idle := self._start_child()) is None:
                return
            (idle.batch, idle.is_retry), idle.holds = self._again.popleft(), self._share
            idle.send(idle.batch)

    def _fits(self, need: int) -> bool:
        held = sum(worker.holds for worker in self._workers.values())
        return held == 0 or held + need <= self._config.memory

    def _start_child(self) -> _Worker | None:
        room = self._allowed - Counter(self._children.values())
        if not room or (self._children and not self._slots.take(len(self._children) + 1)):
            return None
        device, spec = max(room, key=room.__getitem__), self._spec
        if self._children and spec.import_shared:
            spec.import_shared()
            self._spec = spec._replace(import_shared=None)
        try:
            config = self._config._replace(device=device)
            child = Child.start(spec.start, 1 + spec.workers_per_child, serve, config, self._share, spec.trial)
        except OSError as error:
            self._allowed[device] -= room[device]
            if not self._children:
                self._ending = ResizeError(f"cannot start a worker: {error.strerror}", "end some other programs")
            return None
        self._children[child] = device
        self._workers |= {channel: _Worker(child, channel, device) for channel in child.channels[1:]}
        return self._workers[child.channels[1]]

    def _listen(self) -> list[Event]:
        events: list[Event] = []
        for channel in children.readable(list(self._workers), HEARTBEAT):
            if worker := self._workers.get(channel):  # It may have gone with another worker of its child.
                try:
                    events += self._take(worker, channel.recv())
                except (EOFError, OSError):
                    events += self._handle_loss(worker, None)
        return events

    def _take(self, worker: _Worker, message: object) -> list[Event]:
        match message:
            case Started():
                worker.started = True
            case Reserve(need):
                worker.holds, worker.wants = 0, need
                self._waiting.append(worker)
            case Finished(decoded_by, too_large):
                self.decoded_by += decoded_by
                if too_large:
                    self.leftover += unfinished(worker.batch, worker.reported)
                    self.fault = self.fault or DeviceError(f"a file is too large for {worker.device}")
                worker.batch, worker.reported, worker.holds = [], set(), 0
            case Failed(error):
                return self._handle_loss(worker, error)
            case Progress() | Notice():
                return [message]
            case list():
                worker.reported.update(outcome.output for outcome in message)
                return [message]
        return []

    def _handle_loss(self, worker: _Worker, error: BaseException | None) -> list[Event]:
        """End the child of a worker that has failed with this error, or has died, and decide about its jobs."""
        lost = [each for each in self._workers.values() if each.child is worker.child]
        events = self._stop([worker.child])
        status = self._remove(worker.child)
        cause = f"was ended by {signal.Signals(-status).name}" if status < 0 else f"exited with status {status}"
        left = [(unfinished(each.batch, each.reported), each.is_retry) for each in lost]
        falls_back = self._config.falls_back and worker.device != "cpu"
        if error is None and worker.started and not falls_back:
            return events + self._retry(left, cause, status)

        error = error or DeviceError(f"a worker on {worker.device} {cause}", "run `resizecli devices --check`")
        if not isinstance(error, DeviceError) or worker.device == "cpu" or (worker.started and not falls_back):
            self._ending = self._ending or error
            return events
        # Children that did start on this device carry on: a card may admit only one process.
        self._allowed[worker.device] = list(self._children.values()).count(worker.device)
        self.fault = self.fault or error
        if worker.started:
            self.leftover += [job for jobs, _ in left for job in jobs]
        else:
            self._again += [(jobs, is_retry) for jobs, is_retry in left if jobs]
        return events

    def _retry(self, left: list[tuple[list[Job], bool]], cause: str, status: int) -> list[Event]:
        """A dead child's jobs are tried again, each alone in its child, so only one that kills it twice fails."""
        left = [(jobs, is_retry) for jobs, is_retry in left if jobs]
        if len(left) == 1 and left[0][1]:
            killed = status == -9  # SIGKILL, which Windows lacks.
            hint = (
                "if memory ran out, lower -j or --memory" if killed else "the file may be damaged; please report this"
            )
            return [left[0][0][0].failures(ResizeError(f"the worker that had this file {cause}", hint))]
        self._again += [([job], True) for jobs, _ in left for job in jobs]
        self._spec = self._spec._replace(workers_per_child=1)
        return [Notice(f"a worker {cause}; its files are being done again", is_warning=True)] if left else []

    def _stop(self, stopping: Sequence[Child]) -> list[Event]:
        """Tell these children to end, and hear the outcome of every file that they have written."""
        for child in stopping:
            child.channels[0].close()
        open_workers = {channel: worker for channel, worker in self._workers.items() if worker.child in stopping}
        for worker in open_workers.values():
            worker.send(None)
        events: list[Event] = []
        deadline = time.monotonic() + SECONDS_TO_COMMIT + 1
        while open_workers and (seconds := deadline - time.monotonic()) > 0:
            for channel in children.readable(list(open_workers), seconds):
                try:
                    if isinstance(message := channel.recv(), list):
                        events += self._take(open_workers[channel], message)
                except (EOFError, OSError):
                    del open_workers[channel]
        return events

    def _remove(self, child: Child) -> int:
        """End it, remove what it was writing, and return its exit status."""
        status = child.end()
        del self._children[child]
        for channel in child.channels[1:]:
            worker = self._workers.pop(channel)
            temporaries.sweep_beside(path for job in worker.batch for path in job.paths)
            if worker in self._waiting:
                self._waiting.remove(worker)
        return status
