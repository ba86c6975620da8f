"""The `resizecli` program, which has its process to itself."""

import atexit
import gc
import os
import sys
from contextlib import suppress
from importlib import import_module

from resizecli import machine, signals

_READING_ONLY = ("info", "devices", "warm")
_NO_WORK = {"-h", "--help", "--version", "-n", "--dry-run", "--scheduler"}
_BOTH_NEED = ("batch.runners.serving", "batch.output.delivery", "ops.resize.requests")  # So they are imported once.


def program() -> None:
    """Ends without taking the interpreter apart, which a process for each file would feel."""
    signals.install()  # Before the imports, which take long enough for a Ctrl-C to land in them.
    # No matrix product here is large enough for threads, which are slow to start and unsafe to fork.
    os.environ.update(OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1", VECLIB_MAXIMUM_THREADS="1")
    gc.set_threshold(40_000)  # Importing makes many objects and no garbage.
    for stream in ("stdin", "stdout", "stderr"):
        if getattr(sys, stream) is None:  # Closed, as by 2>&-.
            setattr(sys, stream, open(os.devnull, "r+"))  # noqa: SIM115
    from resizecli.batch.runners import children

    # An idle CPU can load NumPy while the arguments are parsed. Under make -j there is none.
    writes = sys.argv[1:2] and sys.argv[1] not in _READING_ONLY and _NO_WORK.isdisjoint(sys.argv)
    if writes and "jobserver" not in os.environ.get("MAKEFLAGS", "") and machine.cpu_count() > 1:
        for module in _BOTH_NEED:
            import_module(f"resizecli.{module}")
        children.start_ahead("resizecli.batch.worker.opening")
    from resizecli.cli import main

    status = None

    @atexit.register  # The first to be registered runs last, after every library's handler.
    def leave() -> None:
        children.end_unused()
        with suppress(OSError, ValueError):  # If output cannot be written, the interpreter says so.
            sys.stdout.flush()
            sys.stderr.flush()
            if isinstance(status, int):
                os._exit(status)

    try:
        main()
    except SystemExit as end:
        status = end.code
        raise


if __name__ == "__main__":
    program()
