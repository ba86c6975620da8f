"""A worker's link to its runner, through which it asks for memory and reports. No array library is imported here."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from threading import Condition

from resizecli.batch.events import Outcome, Progress
from resizecli.signals import Stopped


class Link(ABC):
    """It keeps outcomes until they are taken, and can be closed at a moment when they match the disk."""

    def __init__(self) -> None:
        self._outcomes: list[Outcome] = []
        self._commits = 0  # Results that are being renamed into place, and have no outcome yet.
        self._closed = False
        self._changed = Condition()

    @abstractmethod
    def reserve(self, need: int) -> None:
        """Wait until this many bytes of the budget are this worker's."""

    @abstractmethod
    def progress(self, progress: Progress) -> None: ...

    @abstractmethod
    def flush(self) -> None:
        """Pass on the outcomes so far, if the runner can take them now."""

    def add(self, outcomes: Iterable[Outcome]) -> None:
        with self._changed:
            self._outcomes += outcomes

    def take(self) -> list[Outcome]:
        with self._changed:
            outcomes, self._outcomes = self._outcomes, []
        return outcomes

    def begin_commit(self) -> None:
        with self._changed:
            if self._closed:
                raise Stopped
            self._commits += 1

    def end_commit(self) -> None:
        with self._changed:
            self._commits -= 1
            if self._closed:
                self._changed.notify_all()

    def close(self, seconds: float) -> None:
        """Let no further result be put in place, and wait for those that are under way."""
        with self._changed:
            self._closed = True
            self._changed.wait_for(lambda: not self._commits, seconds)
