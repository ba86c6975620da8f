"""Emulated GPUs: their contexts, memory, streams and events.

Queued work runs only when something waits for it, and memory is poisoned when it is new and when it is freed. So a
missing wait, or a buffer let go too soon, gives wrong pixels.
"""

import ctypes
import itertools
import json
import os
import threading
import weakref
from collections import Counter, defaultdict, deque
from pathlib import Path

import numpy as np

POISON = 0xFF
NO_MEMORY, UNAVAILABLE, ILLEGAL_ADDRESS = 2, 46, 700
MESSAGES = {
    NO_MEMORY: "cudaErrorMemoryAllocation: out of memory",
    UNAVAILABLE: "cudaErrorDevicesUnavailable: CUDA-capable device(s) is/are busy or unavailable",
    ILLEGAL_ADDRESS: "cudaErrorIllegalAddress: an illegal memory access was encountered",
}
SETTINGS_VARIABLE = "RESIZECLI_TEST_EMULATOR"
DEFAULTS = {
    "count": 1, "memory": 1 << 30, "architecture": 90, "driver": 13000, "status": 0, "reverse": False,
    "exclusive": False, "context_limit": None, "taken": (),
    "compile_error": None, "error_at": None, "sticky_error_at": None,
    "jpeg": ("hardware", "hybrid", "encoder"), "jpeg_scratch": 0,
}  # fmt: skip
lock = threading.RLock()


class OutOfMemoryError(MemoryError):
    pass


class CUDARuntimeError(RuntimeError):
    def __init__(self, status):
        super().__init__(MESSAGES.get(status, f"CUDA error {status}"))
        self.status = status


class Current(threading.local):
    def __init__(self):
        self.device, self.streams = 0, defaultdict(list)


current = Current()


def current_card():
    """The calling thread's card, opened, as by any CUDA call that needs a context."""
    return machine.cards[current.device].opened()


def poisoned(size):
    """Aligned as cudaMalloc aligns. The margins keep an overrun from landing in a neighbour."""
    raw = np.full(size + 8192, POISON, np.uint8)
    return raw[4096 - raw.ctypes.data % 512 :][:size]


class Stream:
    """Every stream is independent of every other, as if all were non-blocking."""

    _handles = itertools.count(1000)

    def __init__(self, null=False, non_blocking=False, ptds=False):
        self.ptr, self.device_id = (0, None) if null else (next(self._handles), current_card().index)
        self._queue, self._finished = deque(), 0

    def __enter__(self):
        if self.device_id != current.device:
            raise RuntimeError("this stream belongs to another device")
        current.streams[self.device_id].append(self)
        return self

    def __exit__(self, *_):
        current.streams[self.device_id].pop()

    def _submit(self, work):
        with lock:
            self._queue.append(work)
            machine.busy.add(self)

    def _advance(self, position):
        with lock:
            machine.cards[self.device_id].raise_if_ruined()
            while self._finished < position:
                self._finished += 1
                self._queue.popleft()()
            if not self._queue:
                machine.busy.discard(self)

    def synchronize(self):
        with lock:
            self._advance(self._finished + len(self._queue))

    def record(self, event=None):
        event = event or Event()
        with lock:
            event._stream, event._position = self, self._finished + len(self._queue)
        return event

    def wait_event(self, event):
        stream, position = event._stream, event._position
        self._submit(lambda: stream._advance(position))

    @property
    def done(self):
        return not self._queue


class Event:
    def __init__(self, block=False, disable_timing=False, interprocess=False):
        self._stream = self._position = None

    def synchronize(self):
        self._stream._advance(self._position)

    @property
    def done(self):
        with lock:
            return self._stream._finished >= self._position


class Device:
    def __init__(self, device=None):
        self.id, self._previous = current.device if device is None else device, []

    def __enter__(self):
        previous = current.device
        if self.id != previous:
            self.use()
        self._previous.append(previous)
        return self

    def __exit__(self, *_):
        Device(self._previous.pop()).use()  # As in CuPy, even if that device was never used.

    def use(self):
        """cudaSetDevice, which opens a context at once."""
        if not 0 <= self.id < machine.count:
            raise CUDARuntimeError(101)
        current.device = self.id
        current_card()

    def synchronize(self):
        machine.cards[self.id].synchronize()


def get_current_stream(device_id=-1):
    index = current.device if device_id < 0 else device_id
    return current.streams[index][-1] if current.streams[index] else machine.cards[index].default_stream


class Memory:
    """An allocation. Queued work holds only its bytes, so it is freed when the program lets go, as with CuPy."""

    def __init__(self, card, size):
        stream = get_current_stream()
        self._card, self._bytes = card, card.allocate(size, stream)
        self.ptr, self.size = self._bytes.ctypes.data, size
        weakref.finalize(self, card.freed.append, (stream, self._bytes))


class MemoryPointer:
    def __init__(self, mem, offset):
        self.mem, self.ptr = mem, mem.ptr + offset

    def __add__(self, offset):
        return MemoryPointer(self.mem, self.ptr - self.mem.ptr + offset)


class Card:
    """A device, and CuPy's pool on it: freed memory serves only later work on the stream that allocated it."""

    def __init__(self, index):
        self.default_stream = Stream(null=True)
        self.index = self.default_stream.device_id = index
        self.blocks, self.idle, self.freed = {}, defaultdict(list), deque()
        self.allocations = self.launches = 0
        self.context, self.ruined = None, False

    def opened(self):
        with lock:
            if self.context is None:
                self.context = self._take_a_place()
                with open(machine.folder / "contexts", "a") as log:
                    print(os.getpid(), self.index, file=log)
            self.raise_if_ruined()
            return self

    def _take_a_place(self):
        """A locked file, so that other processes see the place as taken until this one ends."""
        if self.index in machine.taken:
            raise CUDARuntimeError(UNAVAILABLE)
        for place in range(1 if machine.exclusive else 999 if machine.context_limit is None else machine.context_limit):
            file = open(machine.folder / f"place-{self.index}-{place}", "w")  # noqa: SIM115
            try:
                import fcntl  # Windows, where the emulator never runs, lacks it.

                fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                return file
            except OSError:
                file.close()
        raise CUDARuntimeError(UNAVAILABLE if machine.exclusive else NO_MEMORY)

    def ruin(self):
        self.ruined = True
        self.raise_if_ruined()

    def raise_if_ruined(self):
        if self.ruined:
            raise CUDARuntimeError(ILLEGAL_ADDRESS)

    def close(self):
        """Whatever is still queued runs, so that its faults show."""
        try:
            self.free_all_blocks()
        except CUDARuntimeError:
            if not self.ruined:
                raise
        finally:
            if self.context:
                self.context.close()

    def allocate(self, size, stream):
        with lock:
            self._collect()
            if self.idle[stream, size]:
                return self.idle[stream, size].pop()
            if self.total_bytes() + size > machine.memory:
                self.free_all_blocks()
            if self.total_bytes() + size > machine.memory:
                machine.refusals += 1
                raise OutOfMemoryError(f"Out of memory allocating {size:,} bytes")
            block = poisoned(size)
            self.blocks[block.ctypes.data] = block
            self.allocations += 1
            return block

    def _collect(self):
        while self.freed:
            stream, block = self.freed.popleft()
            if stream.done:
                block.fill(POISON)
            else:
                stream._submit(lambda block=block: block.fill(POISON))
            self.idle[stream, block.size].append(block)

    def ranges(self):
        self._collect()
        return [(address, block.size) for address, block in self.blocks.items() if block.size]

    def synchronize(self):
        with lock:
            for stream in [stream for stream in machine.busy if stream.device_id == self.index]:
                stream.synchronize()

    def free_all_blocks(self, stream=None):
        with lock:
            self._collect()
            idle, self.idle = self.idle, defaultdict(list)
            self.synchronize()
            for block in itertools.chain(*idle.values()):
                del self.blocks[block.ctypes.data]

    def total_bytes(self):
        with lock:
            return sum(block.size for block in self.blocks.values())

    def free_bytes(self):
        with lock:
            self._collect()
            return sum(size * len(blocks) for (_, size), blocks in self.idle.items())

    def used_bytes(self):
        return self.total_bytes() - self.free_bytes()

    def get_limit(self):
        return 0


def alloc_pinned_memory(size):
    current_card()
    block = poisoned(size)
    handle = (ctypes.c_uint8 * size).from_buffer(block)
    machine.pinned[block.ctypes.data] = block
    weakref.finalize(handle, lambda: machine.pinned.pop(block.ctypes.data).fill(POISON))
    return handle


def pinned_view(host):
    """The same memory, without keeping its pinned allocation alive; None for ordinary memory."""
    for address, block in machine.pinned.copy().items():
        if 0 <= host.ctypes.data - address < block.size:
            return np.ndarray(host.shape, host.dtype, block, host.ctypes.data - address, host.strides)
    return None


class Machine:
    """The switches, which this package's docstring describes, and what a test may look at afterwards."""

    def __init__(self):
        self.pinned = {}
        self.reset(None)

    def reset(self, folder):
        """`folder` holds what the processes of one test share."""
        vars(self).update(DEFAULTS)
        self.folder, self.cards, self.busy = folder and Path(folder), [Card(0), Card(1)], set()
        self.refusals, self.jpeg_calls = 0, Counter()
        current.__init__()

    def contexts(self):
        """The cards that each process has ever opened, by process id."""
        log, opened = self.folder / "contexts", defaultdict(set)
        for line in log.read_text().splitlines() if log.exists() else ():
            process, index = map(int, line.split())
            opened[process].add(index)
        return dict(opened)

    def share(self, **changes):
        """Give the emulator to every Python process started from now on. Returns the variables that do so."""
        settings = {name: getattr(self, name) for name in DEFAULTS} | changes
        here = Path(__file__).parent
        paths = [str(here / "startup"), str(here.parents[1]), *filter(None, [os.environ.get("PYTHONPATH")])]
        variables = {SETTINGS_VARIABLE: json.dumps([str(self.folder), settings]), "PYTHONPATH": os.pathsep.join(paths)}
        os.environ.update(variables)
        return variables


machine = Machine()
