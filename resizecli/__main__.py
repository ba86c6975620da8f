"""The `resizecli` program, which has its process to itself."""

import atexit
import os
import sys
from contextlib import suppress

from resizecli import signals


def program() -> None:
    """Ends without taking the interpreter apart, which a process for each file would feel."""
    signals.install()  # Before the imports, which take long enough for a Ctrl-C to land in them.
    from resizecli.cli import main

    status = None

    @atexit.register  # The first to be registered runs last, after every library's handler.
    def leave() -> None:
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
