"""Start a function in a child, with channels to it. A child is a forked process, a spawned one, or a thread.

Importing multiprocessing would add a tenth to a run of one small file, so Linux uses it only to spawn.
"""

import gc
import os
import pickle
import select
import signal
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from importlib import import_module
from typing import Any, Literal, Protocol
from weakref import WeakSet

from resizecli import signals

if sys.platform == "win32":
    from resizecli.windows import children_ignore_ctrl_c
else:
    children_ignore_ctrl_c = nullcontext

Start = Literal["fork", "spawn", "thread"]
# Forking keeps the parent's imports. It is safe because the parent starts no thread and opens no GPU.
START: Start = "fork" if sys.platform == "linux" else "spawn"


class Channel(Protocol):
    """One end of a two-way connection. `recv` raises EOFError once the other end is closed."""

    def send(self, message: Any, /) -> None: ...
    def recv(self) -> Any: ...
    def fileno(self) -> int: ...
    def close(self) -> None: ...


class _Pipes:
    def __init__(self, reading: int, writing: int) -> None:
        self._reading, self._writing = open(reading, "rb", buffering=0), open(writing, "wb")  # noqa: SIM115
        _open_pipes.add(self)

    def send(self, message: Any) -> None:
        data = pickle.dumps(message)
        self._writing.write(len(data).to_bytes(8) + data)
        self._writing.flush()

    def recv(self) -> Any:
        return pickle.loads(self._read(int.from_bytes(self._read(8))))

    def _read(self, count: int) -> bytearray:
        data = bytearray()
        while len(data) < count:
            if not (piece := self._reading.read(min(count - len(data), 1 << 16))):
                raise EOFError
            data += piece
        return data

    def fileno(self) -> int:
        return self._reading.fileno()

    def close(self) -> None:
        self._reading.close()
        with suppress(OSError):  # What a dead reader did not take.
            self._writing.close()


_open_pipes: WeakSet[_Pipes] = WeakSet()


def _pipes() -> tuple[Channel, Channel]:
    (near_in, far_out), (far_in, near_out) = os.pipe(), os.pipe()
    return _Pipes(near_in, near_out), _Pipes(far_in, far_out)


class Child:
    """Runs `function(channels, is_process, *arguments)`, where the channels are the far ends of `self.channels`."""

    def __init__(self, start: Start, channels: int, function: Callable[..., None], *arguments: Any) -> None:
        self._pid = 0
        self._spawned: Any = None
        if uses_library := start == "spawn" or sys.platform != "linux":
            import multiprocessing
        pairs = [multiprocessing.Pipe() if uses_library else _pipes() for _ in range(channels)]
        self.channels: list[Channel] = [near for near, _ in pairs]
        far = [end for _, end in pairs]
        if start == "thread":
            threading.Thread(target=function, args=(far, False, *arguments), daemon=True).start()
            return
        if start == "spawn":
            spawning = multiprocessing.get_context("spawn")
            self._spawned = spawning.Process(target=_as_process, args=(far, function, arguments), daemon=True)
            with children_ignore_ctrl_c():
                self._spawned.start()
        else:
            sys.stdout.flush()
            gc.freeze()  # Or the child's collector would touch, and so copy, every page of the parent's objects.
            self._pid = os.fork()
            if not self._pid:
                for inherited in set(_open_pipes).difference(far):
                    inherited.close()
                _as_process(far, function, arguments)
        for end in far:
            end.close()

    @classmethod
    def start(cls, start: Start, channels: int, function: Callable[..., None], *arguments: Any) -> "Child":
        """Like making one, but it uses the child that was started ahead, if that will do."""
        if not (_ahead and start == "fork" and channels == 2):
            return cls(start, channels, function, *arguments)
        with suppress(OSError):  # If it is dead, listening will tell.
            _ahead[0].channels[1].send((function, arguments))
        return _ahead.pop()

    def end(self) -> int:
        """Kill it if it is alive, and return its exit status, which is negative for a signal."""
        for channel in self.channels:
            channel.close()
        if self._spawned:
            self._spawned.kill()
            self._spawned.join()
            return self._spawned.exitcode
        if not self._pid:
            return 0
        with suppress(ProcessLookupError, ChildProcessError):  # Where SIGCHLD is ignored, it has been reaped.
            os.kill(self._pid, signal.SIGKILL)
            return os.waitstatus_to_exitcode(os.waitpid(self._pid, 0)[1])
        return 0


_ahead: list[Child] = []


def start_ahead(module: str) -> None:
    """Fork a child that imports a module, while this process finds out what there is for it to do."""
    with suppress(OSError):
        _ahead.extend([Child("fork", 2, _await_function, module)] if START == "fork" else [])


def end_unused() -> None:
    while _ahead:
        _ahead.pop().end()


def _await_function(channels: Sequence[Channel], is_process: bool, module: str) -> None:
    with suppress(Exception):  # The function will meet the same fault, and report it.
        import_module(module)
    try:
        function, arguments = channels[1].recv()
    except EOFError:
        return
    function(channels, is_process, *arguments)


def readable(channels: Sequence[Channel], seconds: float) -> list[Channel]:
    """Those that have a message or are closed, after waiting up to `seconds` for one."""
    if sys.platform != "linux":
        from multiprocessing.connection import wait

        groups = [channels[start : start + 60] for start in range(0, len(channels), 60)]  # Windows's most at once.
        with suppress(InterruptedError):  # By Ctrl-C.
            return [channel for group in groups for channel in wait(group, seconds if len(groups) == 1 else 0.005)]
        return []
    by_descriptor, poll = {channel.fileno(): channel for channel in channels}, select.poll()
    for descriptor in by_descriptor:
        poll.register(descriptor, select.POLLIN)
    return [by_descriptor[descriptor] for descriptor, _ in poll.poll(1000 * seconds)]


def _as_process(channels: Sequence[Channel], function: Callable[..., None], arguments: tuple[Any, ...]) -> None:
    try:
        for number in signals.STOPPING:  # The parent stops its children. A compiler started here would inherit SIG_IGN.
            signal.signal(number, lambda *_: None)
        function(channels, True, *arguments)
        os._exit(0)
    except BaseException as error:
        sys.excepthook(type(error), error, error.__traceback__)
    finally:
        os._exit(1)
