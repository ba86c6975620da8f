"""The ordinary codecs, as the pipeline uses them."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial

from resizecli.backends.cpu.machine_code import preload_during
from resizecli.batch.commands.handler import Handler, OutputFile
from resizecli.batch.worker.state import JobState


class HostCodecs:
    """Small files go through each stage together. A codec empties the processor's caches, and Python that runs once
    between two codecs takes twice as long as Python that repeats."""

    most_files, most_bytes, most_memory = 16, 3 << 19, 32 << 20  # Of one batch: sources, their size, their pixels.

    def __init__(self, handler: Handler) -> None:
        self.handler = handler

    def current(self) -> AbstractContextManager[object]:
        """The context in which this worker's back end is used."""
        return nullcontext()

    def within_device(self, memory: int) -> int:
        return memory

    def reduction(self, state: JobState) -> int:
        """The least at which the source may be decoded."""
        return state.reduction

    @contextmanager
    def decoded(self, states: Sequence[JobState]) -> Iterator[None]:
        """Within this, each state has its arrays or has failed."""
        pending = [state for state in states if not state.arrays]
        # LLVM loads while the first photograph decodes. Two threads that both import could deadlock.
        if all(state.reader.decodes_without_imports for state in pending):
            preload_during(partial(self.each, self._decode, pending))
        else:
            self.each(self._decode, pending)
        yield

    def encode(self, files: Sequence[OutputFile]) -> None:
        """Set `encoded` for the files that are best encoded where they were computed. Delivery encodes the rest."""

    def each(self, stage: Callable[[JobState], None], states: Sequence[JobState]) -> None:
        for state in states:
            stage(state)

    def take_counts(self) -> Counter[str]:
        """How many JPEG files each decoder has taken since the last call, where there is a choice."""
        return Counter()

    def _decode(self, state: JobState) -> None:
        try:
            state.arrays = self.handler.decode(state.reader, state.reduction)
        except Exception as error:
            state.fail(error)
