"""A run on a Dask cluster. Dask schedules, and repeats the work of a worker that dies; this only feeds it."""

import asyncio
import logging
import os
import pickle
import sys
import time
import warnings
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from queue import Empty, SimpleQueue
from typing import Any
from uuid import uuid4

import dask
import distributed

import resizecli
from resizecli import machine, signals
from resizecli.batch.events import HEARTBEAT, Event, Notice, Progress, explain
from resizecli.batch.job import Job
from resizecli.batch.output import temporaries
from resizecli.batch.runners import gpu
from resizecli.batch.runners.dask.shares import Share, absolute, shares_of
from resizecli.batch.runners.dask.worker import ClusterConfig
from resizecli.batch.worker.config import RunConfig
from resizecli.errors import DeviceError, RequestError, ResizeError
from resizecli.locations import local

_QUEUED_PER_THREAD = 3  # Enough that no worker waits for the next; the rest of a huge job stays here.
_CENSUS_SECONDS = 1.0
_SECONDS_TO_STOP = 2.5


def run(config: RunConfig, jobs: Sequence[Job]) -> Iterator[Event]:
    _silence_dask()
    with ExitStack() as stack:
        stack.callback(temporaries.sweep_beside, (path for job in jobs for path in job.paths))
        address, memory = config.settings.scheduler or "local", config.settings.memory
        if address == "local":
            workers = _local_gpus(config, jobs) or config.workers
            address, memory = _start_local(stack, workers, max(1, config.workers // workers)), config.memory // workers
        client = _connect(stack, address)
        cluster = ClusterConfig(config, memory, (), _leave_marker(stack, jobs), topic=f"resizecli-{uuid4().hex}")
        yield from _Feeder(client, cluster, jobs, stack).events()


def _local_gpus(config: RunConfig, jobs: Sequence[Job]) -> int:
    """How many the run will use. Each gets one process, which even a card in exclusive mode allows."""
    device = config.settings.device
    if device == "cpu" or (device == "auto" and not gpu.judge(config, jobs, machine.cpu_count()).trial):
        return 0
    with suppress(DeviceError):  # A worker will say what is wrong, or fall back.
        return len(gpu.devices_for(device))
    return 0


def _patience(default: float) -> float:
    text = os.environ.get("RESIZECLI_CLUSTER_TIMEOUT", default)
    try:
        return float(text)
    except ValueError:
        raise RequestError(f"RESIZECLI_CLUSTER_TIMEOUT is {text!r}", "give a number of seconds") from None


def _silence_dask() -> None:
    """Faults are told here, once each and without a traceback."""
    if not os.environ.get("RESIZECLI_DEBUG"):
        for name in list(logging.root.manager.loggerDict):
            if name.partition(".")[0] in ("distributed", "tornado", "asyncio"):
                logger = logging.getLogger(name)
                logger.handlers, logger.propagate = [logging.NullHandler()], False
    warnings.filterwarnings("ignore", module="distributed")


def _start_local(stack: ExitStack, workers: int, threads: int) -> str:
    # The profiler serves only the dashboard, and takes the interpreter from a worker a hundred times a second.
    stack.enter_context(dask.config.set({"distributed.worker.profile.enabled": False}))
    cluster = distributed.LocalCluster(
        n_workers=workers,
        threads_per_worker=threads,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},  # Its health pages are served even so.
        memory_limit=0,
        silence_logs=logging.CRITICAL + 1,
        preload=["resizecli.batch.runners.dask.preload"],
    )
    stack.callback(_close, cluster)
    return cluster.scheduler_address


def _connect(stack: ExitStack, address: str) -> Any:
    patience = _patience(10)

    async def knock() -> None:
        """A Client would wait for ever on a port that accepts and then says nothing."""
        security = distributed.Security().get_connection_args("client")
        (await distributed.comm.connect(address, patience, **security)).abort()

    try:
        asyncio.run(asyncio.wait_for(knock(), patience))
        client = distributed.Client(address, timeout=patience, set_as_default=False)
    except (ValueError, TypeError) as error:
        raise RequestError(f"--scheduler {address} is no address: {error}", "give local, or tcp://HOST:PORT") from error
    except OSError as error:
        raise ResizeError(
            f"no Dask scheduler answered at {address} within {patience:g} s",
            "check the address that `dask scheduler` printed, or pass --scheduler local",
        ) from error
    stack.callback(_close, client)
    _check_python(client)
    return client


def _close(connection: Any) -> None:
    with suppress(OSError):
        connection.close(timeout=5)


def _check_python(client: Any) -> None:
    """Functions travel as byte code, which another release of Python cannot run."""
    versions, ours = client.get_versions(), "{}.{}".format(*sys.version_info)
    for name, found in {"the scheduler": versions["scheduler"], **versions["workers"]}.items():
        if not (theirs := found["packages"]["python"]).startswith(f"{ours}."):
            raise ResizeError(f"{name} runs Python {theirs}, and this is {ours}", "start it from the same environment")


def _leave_marker(stack: ExitStack, jobs: Sequence[Job]) -> str:
    """A hidden file among the outputs. A worker that does not find it would write them to some other disk."""
    place = jobs[0].root if jobs[0].root is not None else jobs[0].paths[0]
    marker = temporaries.name_beside(local.join(os.getcwd(), place))
    stack.callback(temporaries.remove, marker)
    try:
        temporaries.create(marker).close()
    except OSError as error:
        raise explain(error, f"cannot write {place or '.'}: ") from error
    return marker


def _entry(version: str) -> Callable[[bytes], tuple[str, str | None, bytes]]:
    """What workers are asked to run. A nested function travels whole, so it can tell that resizecli is not there."""

    def enter(call: bytes) -> tuple:
        import pickle

        from distributed import get_worker

        try:
            from resizecli import __version__ as found
        except ImportError:
            return get_worker().address, None, b""
        if found != version:
            return get_worker().address, found, b""
        from resizecli.errors import ResizeError

        function, *arguments = pickle.loads(call)
        try:
            return get_worker().address, found, pickle.dumps(function(*arguments))
        except ResizeError as error:
            return get_worker().address, found, pickle.dumps(error)

    return enter


class _Feeder:
    def __init__(self, client: Any, cluster: ClusterConfig, jobs: Sequence[Job], stack: ExitStack) -> None:
        self.client, self.cluster, self.jobs, self.stack = client, cluster, jobs, stack
        self.enter = _entry(resizecli.__version__)
        self.pending: dict[Any, Share] = {}
        self.again: deque[Share] = deque()
        # Dask blames every task that a dead worker held, so each of those is given a last try, alone.
        self.suspects: deque[Share] = deque()
        self.on_trial: Share | None = None
        self.arrivals: SimpleQueue[Any] = SimpleQueue()  # Finished futures, and progress.
        self.threads, self.counted, self.staffed = 0, -_CENSUS_SECONDS, time.monotonic()

    def events(self) -> Iterator[Event]:
        self.client.subscribe_topic(self.cluster.topic, lambda event: self.arrivals.put(Progress(*event[1])))
        while not self._count_threads():
            if signals.received:
                return
            time.sleep(HEARTBEAT)
            yield []
        if self.cluster.run.falls_back:
            trial, reason = gpu.judge(self.cluster.run, self.jobs, self.threads, is_local=False)
            self.cluster = self.cluster._replace(trial=list(map(absolute, trial[:3])))
            yield Notice(f"workers {'may use their GPUs' if trial else 'use their CPUs'}: {reason}")
        fresh = shares_of(self.cluster, self.jobs, self.threads, self.stack)
        while not signals.received:
            room = _QUEUED_PER_THREAD * max(self._count_threads(), 1) - len(self.pending)
            for _ in range(room):
                if (share := self.again.popleft() if self.again else next(fresh, None)) is None:
                    break
                self._submit(share)
            if not self.pending:
                if not self.suspects:
                    return
                self.on_trial = self.suspects.popleft()
                self._submit(self.on_trial)
            try:
                arrival = self.arrivals.get(timeout=HEARTBEAT)
            except Empty:
                yield []
                continue
            for item in [arrival] if isinstance(arrival, Progress) else self._collect(arrival):
                if isinstance(item, Share):
                    self.again.append(item)
                else:
                    yield item
        yield from self._stop()

    def _stop(self) -> Iterator[Event]:
        """Without the marker, workers put nothing more in place. Hear what they have written so far."""
        temporaries.remove(self.cluster.marker)
        deadline = time.monotonic() + _SECONDS_TO_STOP
        while self.pending and time.monotonic() < deadline:
            with suppress(Empty, ResizeError):
                if not isinstance(arrival := self.arrivals.get(timeout=HEARTBEAT), Progress):
                    yield from (item for item in self._collect(arrival) if isinstance(item, list))

    def _submit(self, share: Share) -> None:
        future = self.client.submit(self.enter, pickle.dumps(share.call()), key=f"resizecli-{uuid4().hex}")
        self.pending[future] = share
        future.add_done_callback(self.arrivals.put)

    def _collect(self, future: Any) -> Sequence[Share | Event]:
        async def fetch() -> Any:  # The timeout of `Future.result` does not cover the transfer.
            return await self.client.gather(future, asynchronous=True)

        try:
            worker, version, answer = self.client.sync(fetch, callback_timeout=5 * _CENSUS_SECONDS)
        except TimeoutError:  # Its worker died holding the answer, and Dask is having it done again.
            self.arrivals.put(future)
            return ()
        except distributed.KilledWorker:
            share = self.pending.pop(future)
            if share is self.on_trial:
                return share.lost()
            if not (pieces := share.pieces()):
                self.suspects.append(share)
            return pieces
        except Exception as error:
            self._check_connection()
            raise ResizeError(
                f"a worker failed with {type(error).__name__}: {error}", "see the worker's log"
            ) from error
        if version != resizecli.__version__:
            raise ResizeError(
                f"the worker at {worker} has {f'resizecli {version}' if version else 'no resizecli'}, "
                f"and this is {resizecli.__version__}",
                f"install resizecli=={resizecli.__version__} where the workers run, and restart them",
            )
        share, result = self.pending.pop(future), pickle.loads(answer)
        if isinstance(result, ResizeError):
            raise ResizeError(f"the worker at {worker}: {result.message}", result.hint)
        return share.answered(worker, result)

    def _count_threads(self) -> int:
        now = time.monotonic()
        if now - self.counted >= (_CENSUS_SECONDS if self.threads else 0):
            self._check_connection()
            try:
                self.threads = sum(self.client.nthreads(callback_timeout=_patience(30)).values())
            except OSError as error:
                raise self._lost_scheduler() from error
            self.counted = now
            if self.threads:
                self.staffed = now
            elif now - self.staffed > _patience(30):
                raise ResizeError(
                    f"the cluster has had no worker for {_patience(30):g} s",
                    "start some with `dask worker ADDRESS`, or wait longer with RESIZECLI_CLUSTER_TIMEOUT=SECONDS",
                )
        return self.threads

    def _check_connection(self) -> None:
        if self.client.status != "running":
            raise self._lost_scheduler()

    def _lost_scheduler(self) -> ResizeError:
        return ResizeError("the Dask scheduler has gone away", "restart it and run again; finished outputs are kept")
