"""What a run tells its caller."""

import errno
import os
from collections.abc import Sequence
from typing import Literal, NamedTuple

from resizecli.errors import ResizeError

Status = Literal["written", "skipped", "planned", "pruned", "failed"]
# The source's size as displayed, the output's size, scale and offset; each x first.
Geometry = tuple[Sequence[int], Sequence[int], Sequence[float], Sequence[float]]

_IF_OPEN = "close any program that has it open, or " if os.name == "nt" else ""
_WAYS_OUT = {
    errno.ENOENT: "check the name; if it was moved during the run, run again",
    errno.EACCES: f"{_IF_OPEN}check its permissions, and its folder's",
    errno.EPERM: "check its permissions, and its folder's",
    errno.EROFS: "choose an output on a disk that can be written",
    errno.ENOSPC: "free some space and run again; finished outputs are kept",
    errno.EDQUOT: "free some space and run again; finished outputs are kept",
    errno.EFBIG: "raise the limit on file size (ulimit -f), or choose another disk",
    errno.ELOOP: "remove the link that leads back to itself",
    errno.ENAMETOOLONG: "choose a shorter name",
    errno.ENOTDIR: "a file stands where a folder is needed; move it, or choose another output",
    errno.EEXIST: "a file stands where a folder is needed; move it, or choose another output",
}


class Outcome(NamedTuple):
    """What became of one output file, or of a source that gave none."""

    source: str  # Empty for a pruned output.
    output: str | None
    status: Status
    device: str | None = None
    geometry: Geometry | None = None
    notes: Sequence[str] = ()
    orientation: int | None = None  # The source's.
    size: int | None = None  # The output's, in bytes.
    error: str | None = None
    hint: str | None = None

    @classmethod
    def failure(cls, source: str, output: str | None, error: Exception) -> "Outcome":
        explained = explain(error)
        return cls(source, output, "failed", error=explained.message, hint=explained.hint)


class Progress(NamedTuple):
    """How far one large source has come."""

    source: str
    fraction: float


class Notice(NamedTuple):
    """News of the run as a whole."""

    text: str
    is_warning: bool = False  # Otherwise it is said only under -v.


class Detail(str):
    """A note on a file that is shown only in its line under -v, such as the filter that was chosen."""


class ClosedPipe(BaseException):
    """Whoever was reading standard output has gone. It is no file's failure, so it passes their handlers."""


Event = list[Outcome] | Progress | Notice  # What runners yield.
HEARTBEAT = 0.1  # Seconds after which a runner with no news yields an empty list, so that the progress bar moves.


def explain(error: Exception, doing: str = "") -> ResizeError:
    """Turn any exception into a cause and a way out. `doing` introduces an error from the operating system."""
    cause = error.__cause__ if doing and isinstance(error.__cause__, OSError) else error
    if isinstance(cause, OSError) and cause.errno:
        return ResizeError(doing + os.strerror(cause.errno), _WAYS_OUT.get(cause.errno, "check the disk and run again"))
    if isinstance(error, ResizeError):
        return error
    if isinstance(error, MemoryError):
        return ResizeError("ran out of memory", "lower -j or --memory")
    if os.environ.get("RESIZECLI_DEBUG"):
        raise error
    return ResizeError(
        f"unexpected {type(error).__name__}: {error}", "please report this; RESIZECLI_DEBUG=1 shows where it happened"
    )
