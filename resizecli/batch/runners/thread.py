"""Work on a thread of this process, as a runner's events."""

from collections.abc import Callable, Iterator
from queue import Empty, SimpleQueue
from threading import Thread

from resizecli.batch.events import HEARTBEAT, Event

Emit = Callable[[Event], None]


def on_thread(work: Callable[[Emit], None]) -> Iterator[Event]:
    """Signals reach only the main thread, and only between calls to a codec, so that thread just waits."""
    events: SimpleQueue[Event] = SimpleQueue()
    ending: SimpleQueue[BaseException | None] = SimpleQueue()

    def main() -> None:
        try:
            work(events.put)
            ending.put(None)
        except BaseException as error:
            ending.put(error)

    Thread(target=main, daemon=True).start()
    while True:
        # Waking for each small file would cost the worker its hold on the interpreter.
        try:
            error, ended = ending.get(timeout=HEARTBEAT), True
        except Empty:
            error, ended = None, False
        yield from [events.get() for _ in range(events.qsize())] or [[]]
        if error:
            raise error
        if ended:
            return
