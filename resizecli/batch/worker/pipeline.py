"""The one sequence that writes files: open, admit, decode, compute, encode, deliver.

A file's fault becomes an outcome, and later stages pass over that file. A device's fault is raised as DeviceError.
"""

import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import groupby, islice
from operator import attrgetter
from typing import Any

from resizecli.backends.base import Array, Backend
from resizecli.batch.commands.handler import OutputFile, Result
from resizecli.batch.events import HEARTBEAT, Progress
from resizecli.batch.job import Job
from resizecli.batch.output import delivery
from resizecli.batch.worker.admission import RESULTS_AT_ONCE, Need, least_memory, measure, open_job
from resizecli.batch.worker.batching import batches
from resizecli.batch.worker.codecs import HostCodecs
from resizecli.batch.worker.config import RunConfig
from resizecli.batch.worker.link import Link
from resizecli.batch.worker.state import JobState, parts_of
from resizecli.errors import DeviceError, ResizeError, changed_during_run
from resizecli.image.lazy import LazyArray
from resizecli.ops.routine import run_together

_LEVEL_BUDGET = 12 << 20


class Worker:
    """Serves one thread."""

    def __init__(self, config: RunConfig, backend: Backend, codecs: HostCodecs) -> None:
        self.config, self.backend, self.codecs, self.handler = config, backend, codecs, codecs.handler
        self._all_fitted = True

    def run(self, jobs: Sequence[Job], link: Link) -> bool:
        """False if the run falls back and some jobs were too large for the device. Those have no outcome."""
        self._all_fitted = True
        try:
            with self.codecs.current():
                for carrier, alike in groupby(jobs, attrgetter("carrier")):
                    if carrier:
                        carrier.carry(list(alike), self._run_plain, link, self.config.settings)
                    else:
                        self._run_plain(list(alike), link)
        except Exception as error:
            raise device_error(self.backend.name, error) from error.__cause__
        return self._all_fitted

    def _run_plain(self, jobs: Sequence[Job], link: Link) -> None:
        flushed = time.monotonic()
        for group in batches(jobs, self.codecs.most_bytes, self.codecs.most_files):
            self._run_group(group, link)
            if time.monotonic() - flushed > HEARTBEAT:
                link.flush()
                flushed = time.monotonic()

    def _run_group(self, jobs: Sequence[Job], link: Link) -> None:
        states = []
        try:
            for job in jobs:
                opened = open_job(self.handler, self.config, job)
                if isinstance(opened, list):
                    link.add(opened)
                else:
                    states.append(opened)
            for batch, need in self._admit(states):
                link.reserve(need.memory)
                if need.streams:
                    self._stream(batch[0], link)
                else:
                    self._process(batch, link)
                for state in batch:
                    state.arrays = []
                    state.reader.close()
        finally:
            for state in states:
                state.reader.close()
                link.add(state.outcomes)

    def _admit(self, states: Sequence[JobState]) -> Iterator[tuple[list[JobState], Need]]:
        """Batches that fit this worker's share of memory. A larger job is a batch of one."""
        config = self.config._replace(memory=self.codecs.within_device(self.config.memory))
        room = min(config.memory // config.workers, self.codecs.most_memory)
        batch: list[JobState] = []
        held = 0
        for state in states:
            need = measure(self.handler, config, state, self.codecs.reduction(state))
            if batch and (need.streams or held + need.memory > room):
                yield batch, Need(held, False)
                batch, held = [], 0
            if need.streams:
                yield [state], need
            else:
                batch.append(state)
                held += need.memory
        yield batch, Need(held, False)

    def _process(self, states: list[JobState], link: Link) -> None:
        """If a batch fails, its halves are tried, so that a fault or a lack of memory costs only one file."""
        while states := [state for state in states if state.due]:
            due = {state: list(islice(state.due, RESULTS_AT_ONCE)) for state in states}
            if not self._try_to_compute(due):
                # Not within the handler, since a traceback holds the failed batch's memory.
                self._process(states[: len(states) // 2], link)
                self._process(states[len(states) // 2 :], link)
                return
            self.codecs.each(partial(self._deliver_all, due, link), states)

    def _try_to_compute(self, due: dict[JobState, list[Result]]) -> bool:
        try:
            self.compute(due)
        except Exception as error:
            for file in (file for state in due for result in state.outlined for file in result.files):
                file.pixels, file.encoded = [], None
            if len(due) > 1:
                return False
            self._blame(next(iter(due)), error)
        return True

    def compute(self, due: dict[JobState, list[Result]], encode: bool = True) -> None:
        """Give each file of these results its pixels on the host, or its encoded bytes."""
        with self.codecs.decoded(list(due)):
            states = [state for state in due if state.due]
            uploaded = iter(self.backend.upload([array for state in states for array in state.arrays]))
            routines = [
                self.handler.run(due[s], s.outlined, s.reader, [next(uploaded) for _ in s.arrays], s.reduction)
                for s in states
            ]
            run_together(self.backend, routines)
            files = [file for state in states for result in due[state] for file in result.files]
            if encode:
                self.codecs.encode(files)
            arrays: Iterator[Array] = iter(self.backend.download([array for file in files for array in file.pixels]))
            for file in files:
                file.pixels = [next(arrays) for _ in file.pixels]

    def _stream(self, state: JobState, link: Link) -> None:
        if self.config.falls_back and self.backend.name != "cpu":
            state.due, self._all_fitted = {}, False
            return
        try:
            self.stream(state, lambda fraction: link.progress(Progress(state.job.source.path, fraction)))
        except Exception as error:
            self._blame(state, error)
        self._deliver_all({state: list(state.due)}, link, state)

    def stream(self, state: JobState, progress: Callable[[float], None]) -> None:
        """Instead of `compute`: give each file pixels that are computed as its writer asks for them."""
        from resizecli.batch.worker.streaming import stream

        share = self.config.memory // self.config.workers
        if state.reduction > 1 and state.reader.has_levels:  # Larger blocks would save a small result no time.
            share = min(share, max(_LEVEL_BUDGET, 2 * sum(result.memory for result in state.due)))
        budget = self.codecs.within_device(max(share, least_memory(state)) if state.reader.streams else share)
        stream(self.handler, state, self.backend, budget, progress)

    def _deliver_all(self, due: dict[JobState, list[Result]], link: Link, state: JobState) -> None:
        for result in due[state]:
            if result in state.due:
                deliver(self.config, state, result, self.backend.name, link)

    def _blame(self, state: JobState, error: Exception) -> None:
        """Fail the job, leave it for the CPU, or raise because the device cannot be trusted with any other."""
        if isinstance(error, DeviceError) and isinstance(error, MemoryError) and self.config.falls_back:
            state.due, self._all_fitted = {}, False
        elif isinstance(error, MemoryError | OSError) or not isinstance(
            device_error(self.backend.name, error), DeviceError
        ):
            state.fail(source_changed(state) or error)
        else:
            raise error


def device_error(device: str, error: Exception) -> Exception:
    """Readers and writers explain their own faults. On a GPU, anything else is the device's."""
    if isinstance(error, ResizeError | OSError) or device == "cpu":
        return error
    reason = str(error).strip().partition("\n")[0]
    return DeviceError(f"{device} failed: {reason}", "run `resizecli devices --check`, or pass --device cpu")


def deliver(config: RunConfig, state: JobState, result: Result, device: str, link: Link) -> None:
    """Encode a result and put it in place. Threads may do this for different jobs at once."""
    committing, streamed = False, any(isinstance(array, LazyArray) for array in result.files[0].pixels)

    def encode(file: OutputFile, target: Any) -> Sequence[str]:
        nonlocal committing
        if file.encoded is None:
            warnings = file.encode(file, target, file.options(config.command.write))
        else:
            warnings = ()
            target.write(file.encoded)
        if file is parts[-1]:
            if error := source_changed(state):
                raise error
            if config.settings.in_place:
                state.reader.close()  # Windows cannot replace a file that is open.
            link.begin_commit()
            committing = True
        return warnings

    try:
        if result.error:
            raise result.error
        parts = [part for file in result.files for part in parts_of(file)]
        files = [state.pending(file, partial(encode, file)) for file in parts]
        link.add(delivery.deliver(state.job, state.due[result], files, config.settings, device))
        del state.due[result]
        if config.settings.in_place:  # After a crash, a replaced file must not be taken for one that is still due.
            link.flush()
    except Exception as error:
        if streamed and not isinstance(error, MemoryError) and isinstance(device_error(device, error), DeviceError):
            raise
        state.fail(source_changed(state) or error, result)
    finally:
        if committing:
            link.end_commit()
    for file in result.files:
        file.pixels, file.encoded = [], None


def source_changed(state: JobState) -> ResizeError | None:
    """A source that is read piece by piece may have been rewritten between two pieces."""
    source = state.job.source
    if not state.reader.streams or any(path.startswith(source.path + "/") for path in state.job.paths):
        return None
    try:
        now = source.stamped()
        if (now.size, now.modified) == (source.size, source.modified):
            return None
    except OSError:
        pass
    return changed_during_run()
