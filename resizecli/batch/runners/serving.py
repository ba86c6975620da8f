"""The child's side of a pool: a worker on each channel, and the messages that they send to the parent."""

import os
import threading
from collections import Counter
from collections.abc import Sequence
from contextlib import closing, suppress
from typing import NamedTuple

from resizecli.batch.events import ClosedPipe, Notice, Progress, explain
from resizecli.batch.job import Job
from resizecli.batch.output import temporaries
from resizecli.batch.runners.children import Channel
from resizecli.batch.worker.config import RunConfig
from resizecli.batch.worker.link import Link
from resizecli.errors import DeviceError
from resizecli.signals import Stopped

SECONDS_TO_COMMIT = 2.0  # How long a stopping worker waits for a result that is being put in place.
_COMPILING = Notice("compiling kernels for this and later runs; `resizecli warm` does that ahead", is_warning=True)


class Started(NamedTuple):
    """The worker has opened its device."""


class Reserve(NamedTuple):
    """The worker waits for this much memory. The parent answers True."""

    need: int


class Finished(NamedTuple):
    """The batch is over. Outputs that have no outcome were too large for the device."""

    decoded_by: Counter[str]
    too_large: bool


class Failed(NamedTuple):
    """The worker cannot go on."""

    error: BaseException


class _ChannelLink(Link):
    def __init__(self, channel: Channel, share: int) -> None:
        super().__init__()
        self.channel, self.share, self._holds = channel, share, share
        self._sending = threading.RLock()

    def send(self, message: object) -> None:
        with self._sending:
            self.channel.send(message)

    def next_batch(self) -> list[Job] | None:
        self._holds = self.share
        return self.channel.recv()

    def reserve(self, need: int) -> None:
        if need > self._holds:
            self.send(Reserve(need))
            if not self.channel.recv():
                raise Stopped
            self._holds = need

    def progress(self, progress: Progress) -> None:
        self.send(progress)

    def say_compiling(self) -> None:
        with suppress(OSError, ValueError):  # In a thread, this link's run may be over.
            self.send(_COMPILING)

    def flush(self) -> None:
        with self._sending:
            if outcomes := self.take():
                self.send(outcomes)


def serve(channels: Sequence[Channel], is_process: bool, config: RunConfig, share: int, trial: Sequence[Job]) -> None:
    """The first channel is a lifeline: the parent closes it, or dies, to end the child."""
    lifeline, *others = channels
    links = [_ChannelLink(channel, share) for channel in others]
    watcher = threading.Thread(target=_watch, args=(lifeline, links, is_process), daemon=True)
    watcher.start()
    for link in links[1:]:
        threading.Thread(target=_work, args=(link, config, trial), daemon=True).start()
    _work(links[0], config, trial)
    watcher.join()


def _watch(lifeline: Channel, links: Sequence[_ChannelLink], is_process: bool) -> None:
    with closing(lifeline), suppress(EOFError, OSError):
        lifeline.recv()
    for link in links:
        link.close(0)
    for link in links:
        link.close(SECONDS_TO_COMMIT)
        with suppress(OSError, ValueError):
            link.flush()
    if is_process:
        temporaries.abandon()
        os._exit(0)


def _work(link: _ChannelLink, config: RunConfig, trial: Sequence[Job]) -> None:
    with closing(link.channel), suppress(EOFError, BrokenPipeError, ConnectionResetError, Stopped):
        try:
            from resizecli.backends.cpu import machine_code  # These import NumPy, which a parent may not need.
            from resizecli.batch.worker.opening import open_worker

            machine_code.on_compile = link.say_compiling
            worker = open_worker(config, trial)
            link.send(Started())
            while batch := link.next_batch():
                with machine_code.one_compiler():
                    too_large = not worker.run(batch, link)
                link.flush()
                link.send(Finished(worker.codecs.take_counts(), too_large))
        except (EOFError, BrokenPipeError, ConnectionResetError):
            raise
        except (Exception, ClosedPipe) as error:
            link.flush()
            link.send(Failed(error if isinstance(error, DeviceError | ClosedPipe) else explain(error)))
            while link.channel.recv():  # Until the parent, which may be sending a batch, says to stop.
                pass
        finally:
            link.flush()
