"""Loaded by each worker of `--scheduler local` as it starts."""

import signal
from typing import Any


def dask_setup(worker: Any) -> None:
    """Ctrl-C reaches the whole process group. The command stops its workers itself, and clears up after them."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
