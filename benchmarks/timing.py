"""Contenders take turns, and each keeps its best time."""

import functools
import json
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

ROOT = Path(__file__).parents[1]
PEERS = ROOT / ".peers"
SCRIPTS = Path(__file__).with_name("peers")
RESIZECLI = str(Path(sys.executable).with_name("resizecli"))
OURS = "resizecli"

Contender = Callable[[], float]  # Runs once, and gives the seconds that count.


@dataclass
class Section:
    """One table of the page, and the ratios from it that the chart shows."""

    lines: list[str]
    ratios: dict[str, float] = field(default_factory=dict)
    table: str | None = None  # The table that these lines are part of, if other rows share it.


def python(*words: object) -> list[str]:
    """The command that runs a module."""
    return [sys.executable, "-m", *map(str, words)]


def timed(work: Callable[[], object]) -> Contender:
    def contender() -> float:
        start = time.perf_counter()
        work()
        return time.perf_counter() - start

    return contender


def command(*words: object, into: Path | None = None) -> Contender:
    """A whole process. `into` is emptied first."""

    def contender() -> float:
        if into:
            shutil.rmtree(into, ignore_errors=True)
            into.mkdir(parents=True)
        return timed(lambda: subprocess.run([str(word) for word in words], check=True, stdout=subprocess.DEVNULL))()

    return contender


def race(contenders: dict[str, Contender | None], rounds: int = 5, burst: float = 0.02) -> dict[str, float]:
    """Quick work is repeated for `burst` seconds a turn. A peer that is not installed is None."""
    present = {name: contender for name, contender in contenders.items() if contender}
    best = dict.fromkeys(present, float("inf"))
    for _ in range(rounds):
        for name, contender in present.items():
            end = time.perf_counter() + burst
            best[name] = min(best[name], contender())
            while time.perf_counter() < end:
                best[name] = min(best[name], contender())
    return best


def fastest_peer(seconds: dict[str, float]) -> tuple[str, float]:
    """Its name, and how many times faster we are."""
    name = min(seconds.keys() - {OURS}, key=seconds.__getitem__)
    return name, seconds[name] / seconds[OURS]


def duration(seconds: float | None) -> str:
    if seconds is None:
        return "-"
    return (
        f"{seconds:.2f} s"
        if seconds >= 1
        else f"{seconds * 1e3:.3g} ms"
        if seconds < 0.1
        else f"{seconds * 1e3:.0f} ms"
    )


def row(*cells: object) -> str:
    return "| " + " | ".join(map(str, cells)) + " |"


def heading(*cells: str) -> list[str]:
    return [row(*cells), "|---" * len(cells) + "|"]


@functools.cache
def peer_python(environment: str, module: str) -> Path | None:
    python = PEERS / environment / "bin" / "python"
    works = python.exists() and subprocess.run([python, "-c", f"import {module}"], capture_output=True).returncode == 0
    return python if works else None


@functools.cache
def _server(python: Path) -> subprocess.Popen[str]:
    return subprocess.Popen([python, SCRIPTS / "server.py"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def elsewhere(
    python: Path | None, peer: str, pixels: np.ndarray, scratch: Path, *arguments: object
) -> Contender | None:
    """A peer that lives in another environment, and times itself there."""
    if python is None:
        return None
    server = _server(python)

    def ask(*request: object) -> float:
        assert server.stdin and server.stdout
        print(json.dumps(request), file=server.stdin, flush=True)
        return float(server.stdout.readline())

    np.save(scratch / "pixels.npy", pixels)
    ask(peer, str(scratch / "pixels.npy"), *arguments)
    return ask
