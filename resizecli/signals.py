"""How the program ends on a signal: at once, unless a run has files to account for."""

import os
import signal
import sys
from typing import NoReturn

STOPPING = [number for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK") if (number := getattr(signal, name, None))]
_SECONDS_TO_STOP = 5  # After these a run ends wherever it is, as when nobody reads its output.

_deferred = False
received = 0  # The signal that came, if any. Runners poll it.


class Stopped(BaseException):
    """Raised by a run once it has reported all that it wrote before the signal."""


def install() -> None:
    for number in STOPPING:
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, _handle)


def defer() -> None:
    """From now on a signal only sets `received`. An exception at a random line could lose an outcome."""
    global _deferred
    _deferred = True


def die(number: int) -> NoReturn:
    """End by the signal itself, so that the shell reports 128 + its number, and stops a loop that this is part of."""
    if abandon := getattr(sys.modules.get("resizecli.batch.output.temporaries"), "abandon", None):
        abandon()
    if sys.platform != "win32":  # There, every signal would give status 3.
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)
    os._exit(128 + number)  # A container's first process is not ended by its own signals.


def _handle(number: int, _: object) -> None:
    global received
    if not _deferred:
        die(number)
    if received:
        return
    received = number
    if sys.platform == "win32":
        from threading import Timer

        Timer(_SECONDS_TO_STOP, die, [number]).start()
    else:
        signal.signal(signal.SIGALRM, lambda *_: die(number))
        signal.alarm(_SECONDS_TO_STOP)
