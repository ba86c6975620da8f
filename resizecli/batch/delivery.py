"""Put a result in place: encode under hidden names, append to the journal, rename. So it is whole or absent."""

import os
import stat
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, BinaryIO

from resizecli.batch import journal, temporaries
from resizecli.batch.outcome import ClosedPipe, Geometry, explain
from resizecli.batch.sources import STORE_MARKS, status_of
from resizecli.batch.task import Part, Result, Stamp, Work
from resizecli.errors import ResizeError

if TYPE_CHECKING:
    from resizecli.batch.stages import Context


def deliver(context: "Context", work: Work, result: Result, geometries: Sequence[Geometry]) -> list[str]:
    """Returns the encoders' warnings."""
    warnings: list[str] = []
    staged: list[str] = []
    root, path = work.job.root, result.parts[0].path
    try:
        if path == "-":
            return _to_standard_output(context, work, result)
        for part in result.parts:
            path = part.path
            staged.append(name := temporaries.name_beside(path))
            if part.format == "zarr":
                os.makedirs(os.path.dirname(name) or ".", exist_ok=True)
                warnings += context.task.encode(work, result, part, name)
            else:
                with temporaries.create(name) as file:
                    warnings += _encode(context, work, result, part, file)

        if context.in_place and not _ready_to_replace(work, result, staged[0]):
            return warnings
        if root is not None:
            records = ""
            for part, name, geometry in zip(result.parts, staged, geometries, strict=True):
                if not (context.overwrite or context.in_place):
                    _check_ours(root, part.path)
                known_as, stamp = journal.name_of(root, part.path), stamp_of(name)
                records += journal.record(known_as, stamp, result.output.key, geometry)
                if context.in_place:
                    content = stamp[0], journal.digest_of(name)
                    records += journal.record(known_as, content, result.output.key, geometry)
            path = root + (journal.IN_PLACE_NAME if context.in_place else journal.NAME)
            journal.append(path, records, lock=context.spread, sync=context.in_place)
        for part in result.parts:
            path = part.path
            (_replace_store if part.format == "zarr" else os.replace)(staged[0], path)
            temporaries.forget(staged.pop(0))
    except OSError as error:
        raise explain(error, f"cannot write {path}: ") from error
    finally:
        for name in staged:
            temporaries.remove(name)
    return warnings


def stamp_of(path: str) -> Stamp:
    status = status_of(path)
    return status.st_size, status.st_mtime_ns


def not_ours(path: str) -> ResizeError:
    return ResizeError(
        f"{path} exists, and resizecli did not write it or it was changed since",
        "pass --overwrite to replace it, or choose another OUT",
    )


def _encode(context: "Context", work: Work, result: Result, part: Part, file: BinaryIO) -> Sequence[str]:
    if part.encoded is None:
        return context.task.encode(work, result, part, file)
    file.write(part.encoded)
    return ()


def _check_ours(root: str, path: str) -> None:
    """Planning saw to this, but a file may have appeared since."""
    if os.access(path, os.F_OK) and not journal.shared(root).wrote(path, stamp_of(path)):
        raise not_ours(path)


def _ready_to_replace(work: Work, result: Result, staged: str) -> bool:
    """Make the new file durable and as accessible as the original. False if another worker has already replaced it."""
    assert work.job.root is not None
    original = os.stat(result.parts[0].path)
    if (original.st_size, original.st_mtime_ns) != work.job.stamp:
        done = journal.Journal(work.job.root, journal.IN_PLACE_NAME).stamped_keys()
        if f"{original.st_size}\t{original.st_mtime_ns}\t{result.output.key}" in done:
            return False
        raise ResizeError("it changed during the run, and was left alone", "run again")
    with open(staged, "rb+") as file:
        with suppress(OSError, AttributeError):
            os.chown(staged, original.st_uid, original.st_gid)
        with suppress(PermissionError):  # FAT has no modes.
            os.chmod(staged, stat.S_IMODE(original.st_mode))
        os.fsync(file.fileno())
    return True


def _replace_store(staged: str, path: str) -> None:
    if not os.path.lexists(path):
        os.rename(staged, path)
        return
    if os.path.isdir(path) and (names := os.listdir(path)) and STORE_MARKS.isdisjoint(names):
        raise ResizeError(f"{path} is a folder, but no Zarr store, so it was left alone", "choose another OUT")
    old = temporaries.name_beside(path)
    temporaries.forget(old)  # An interruption must not remove the only copy.
    os.rename(path, old)
    try:
        os.rename(staged, path)
    except OSError:
        os.rename(old, path)
        raise
    temporaries.remove(old)


def _to_standard_output(context: "Context", work: Work, result: Result) -> list[str]:
    """Encoders need to seek, and a failure must leave nothing in the pipe, so the file is finished first."""
    import shutil
    import tempfile

    name = temporaries.name_beside(os.path.join(tempfile.gettempdir(), ""))
    with temporaries.create(name) as file:
        temporaries.remove(name)  # The open file lives on, and keeps the name that some encoders ask for.
        warnings = _encode(context, work, result, result.parts[0], file)
        file.seek(0)
        try:
            shutil.copyfileobj(file, sys.stdout.buffer)
            sys.stdout.buffer.flush()
        except BrokenPipeError:
            raise ClosedPipe from None
    return list(warnings)
