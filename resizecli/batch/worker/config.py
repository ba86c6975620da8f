"""What every worker of a run is told."""

from typing import NamedTuple

from resizecli.batch.commands.base import Command
from resizecli.batch.settings import Settings


class RunConfig(NamedTuple):
    command: Command
    fields: frozenset[str]  # Those that the output's template uses.
    settings: Settings
    memory: int  # The budget for pixels in flight, for all workers together.
    memory_limit: int  # The most that a job can have when it runs alone.
    workers: int = 1
    threads: int = 1  # Of each worker.
    device: str = "cpu"

    @property
    def falls_back(self) -> bool:
        """Whether work that fails on a GPU moves to the CPU."""
        return self.settings.device == "auto"
