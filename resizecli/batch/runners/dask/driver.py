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

import resizecli
from resizecli.batch.events import Event, Progress, explain
from resizecli.batch.output import temporaries
from resizecli.batch.runners import gpu
from resizecli.batch.runners.dask.shares import Share, shares_of
from resizecli.batch.runners.dask.worker import Brief
from resizecli.batch.runners.processes import HEARTBEAT
from resizecli.batch.schedule.job import Job
from resizecli.batch.settings import Settings
from resizecli.batch.worker.pipeline import Context
from resizecli.errors import RequestError, ResizeError

_QUEUED_PER_THREAD = 3  # Enough that no worker waits for the next; the rest of a huge job stays here.
_CENSUS_SECONDS = 1.0


def run(context: Context, jobs: Sequence[Job], settings: Settings) -> Iterator[Event]:
    with ExitStack() as stack:
        distributed = _import_dask()
        stack.callback(temporaries.sweep_beside, (path for job in jobs for path in job.paths))
        address, device, memory = settings.scheduler or "local", settings.device, settings.memory
        if address == "local":
            gpus = [] if device == "cpu" else gpu.choose(device, context, jobs)[0]
            workers = min(context.workers, gpu.PROCESSES_PER_GPU * len(gpus) or context.workers)
            address = _start_local(distributed, stack, workers, context.workers // workers)
            device, memory = device if gpus else "cpu", context.memory // workers
        client = _connect(distributed, stack, address)
        brief = Brief(context, device, memory, _leave_marker(stack, jobs), topic=f"resizecli-{uuid4().hex}")
        yield from _Feeder(client, brief, jobs, stack).events()


def _patience(default: float) -> float:
    text = os.environ.get("RESIZECLI_CLUSTER_TIMEOUT", default)
    try:
        return float(text)
    except ValueError:
        raise RequestError(f"RESIZECLI_CLUSTER_TIMEOUT is {text!r}", "give a number of seconds") from None


def _import_dask() -> Any:
    try:
        import distributed
    except ImportError as error:
        raise ResizeError("--scheduler needs the dask extra", "pip install 'resizecli[dask]'") from error

    # Faults are told here, once each and without a traceback.
    if not os.environ.get("RESIZECLI_DEBUG"):
        for name in list(logging.root.manager.loggerDict):
            if name.partition(".")[0] in ("distributed", "tornado", "asyncio"):
                logger = logging.getLogger(name)
                logger.handlers, logger.propagate = [logging.NullHandler()], False
    warnings.filterwarnings("ignore", module="distributed")
    return distributed


def _start_local(distributed: Any, stack: ExitStack, workers: int, threads: int) -> str:
    import dask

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


def _connect(distributed: Any, stack: ExitStack, address: str) -> Any:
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
    marker = temporaries.name_beside(os.path.join(os.getcwd(), place))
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
        function, *arguments = pickle.loads(call)
        return get_worker().address, found, pickle.dumps(function(*arguments))

    return enter


class _Feeder:
    def __init__(self, client: Any, brief: Brief, jobs: Sequence[Job], stack: ExitStack) -> None:
        self.client, self.brief, self.jobs, self.stack = client, brief, jobs, stack
        self.enter = _entry(resizecli.__version__)
        self.pending: dict[Any, Share] = {}
        self.again: deque[Share] = deque()
        # Dask blames every task that a dead worker held, so each of those is given a last try, alone.
        self.suspects: deque[Share] = deque()
        self.on_trial: Share | None = None
        self.arrivals: SimpleQueue[Any] = SimpleQueue()  # Finished futures, and progress.
        self.threads, self.counted, self.staffed = 0, -_CENSUS_SECONDS, time.monotonic()

    def events(self) -> Iterator[Event]:
        self.client.subscribe_topic(self.brief.topic, lambda event: self.arrivals.put(Progress(*event[1])))
        while not self._count_threads():
            time.sleep(HEARTBEAT)
            yield []
        fresh = shares_of(self.brief, self.jobs, self.threads, self.stack)
        while True:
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

    def _submit(self, share: Share) -> None:
        future = self.client.submit(self.enter, pickle.dumps(share.call()), key=f"resizecli-{uuid4().hex}")
        self.pending[future] = share
        future.add_done_callback(self.arrivals.put)

    def _collect(self, future: Any) -> Sequence[Share | Event]:
        from distributed import KilledWorker

        async def fetch() -> Any:  # The timeout of `Future.result` does not cover the transfer.
            return await self.client.gather(future, asynchronous=True)

        try:
            worker, version, answer = self.client.sync(fetch, callback_timeout=5 * _CENSUS_SECONDS)
        except TimeoutError:  # Its worker died holding the answer, and Dask is having it done again.
            self.arrivals.put(future)
            return ()
        except KilledWorker:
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
        if isinstance(result := pickle.loads(answer), ResizeError):
            raise ResizeError(f"the worker at {worker}: {result.message}", result.hint)
        return self.pending.pop(future).answered(worker, result)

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
