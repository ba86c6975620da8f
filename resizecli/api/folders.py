"""`resize_files`. The job runs in a process of its own, so the caller's threads, GPU and signals are left alone."""

import json
import os
import subprocess
import sys
from collections.abc import Iterable
from typing import Any, NotRequired, TypedDict

from resizecli import errors

Path = str | os.PathLike[str]


class Record(TypedDict):
    """What became of one output, as `--json` prints it. Sizes are width first."""

    source: str | None
    output: str | None
    status: str  # "written", "skipped", "planned", "pruned" or "failed".
    device: str | None
    source_size: list[int] | None
    output_size: list[int] | None
    scale: list[float] | None
    offset: list[float] | None
    orientation: int | None
    bytes: int | None
    notes: list[str]
    error: NotRequired[str]
    hint: NotRequired[str | None]


def resize_files(sources: Path | Iterable[Path] = (), **flags: object) -> list[Record]:
    """Run `resizecli resize` over files and folders. A rerun does only what has changed.

    >>> resize_files("photos/", size="1024", output="web/", format=["webp", "jpg"], no_enlarge=True)

    Args:
        sources: A file or a folder, or several.
        **flags: Any long flag of the command, with `_` for `-`. Values are written as on the command line, so sizes
            are width first. A switch takes True, a list repeats a flag, and None leaves it out.

    Returns:
        A record for each output. A file that fails raises nothing: its record has the status "failed".

    Raises:
        TypeError: A keyword is no flag.
        RequestError: The request is impossible, and nothing was written.
        ResizeError: The run as a whole could not go on.
    """
    paths = [sources] if isinstance(sources, str | os.PathLike) else sources
    request = json.dumps([[os.fspath(path) for path in paths], flags], default=_plain)
    package_parent = os.path.dirname(os.path.dirname(os.path.abspath(errors.__file__)))
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([*filter(None, sys.path), package_parent])}
    command, pipe = [sys.executable, "-P", "-m", "resizecli.cli.called"], subprocess.PIPE
    # In a session of its own it misses the terminal's Ctrl-C, so the caller's handler decides what that means.
    with subprocess.Popen(
        command, stdin=pipe, stdout=pipe, stderr=pipe, env=environment, start_new_session=True
    ) as job:  # fmt: skip
        try:
            lines, complaints = job.communicate(request.encode())
        except BaseException:
            job.terminate()  # It stops its workers and removes their temporary files.
            job.communicate()
            raise
    *records, ending = [json.loads(line) for line in lines.split(b"\n")[:-1]] or [{}]
    if "raises" not in ending:
        said = complaints.decode(errors="replace").strip().rpartition("\n")[2]
        raise errors.ResizeError(f"the job ended with status {job.returncode} {said}".strip(), "run it again to resume")
    if kind := ending["raises"]:
        if kind == "TypeError":
            raise TypeError(ending["message"])
        raise getattr(errors, kind, errors.ResizeError)(ending["message"], ending["hint"])
    return records


def _plain(value: Any) -> Any:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, type):  # Such as np.float16.
        return value.__name__
    return value.tolist() if hasattr(value, "tolist") else str(value)
