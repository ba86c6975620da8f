"""How the steps of `benchmarks.gpu_host` save each result as it comes: one line of JSON, appended to a file."""

import json
import os
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

RESULTS = "RESIZECLI_GPU_RESULTS"  # The variable that names the file.
TINY = "RESIZECLI_GPU_TINY"  # The variable that is set in a rehearsal.

failures: list[Exception] = []  # Of this process's `saving` blocks.


def save(**record: Any) -> None:
    with open(os.environ[RESULTS], "a") as file:
        file.write(json.dumps(record) + "\n")


@contextmanager
def saving(**place: str) -> Iterator[dict[str, Any]]:
    """Save the figures that the block puts in the dictionary. If the block fails, save why, and go on."""
    figures: dict[str, Any] = {}
    try:
        yield figures
    except Exception as error:
        traceback.print_exc()
        figures["error"] = f"{type(error).__name__}: {error}"
        failures.append(error)
    save(**place, **figures)


def saved(path: Path) -> list[dict[str, Any]]:
    return [json.loads(line) for line in path.read_text().splitlines()]


def pytest_runtest_logreport(report: Any) -> None:
    """This module is also a plugin of pytest, which would otherwise print failures only at the end."""
    if report.when == "call" or not report.passed:
        save(test=report.nodeid, outcome=report.outcome, seconds=round(report.duration, 2), why=report.longreprtext)


def pytest_collectreport(report: Any) -> None:
    if not report.passed:
        save(test=report.nodeid, outcome=report.outcome, why=report.longreprtext)
