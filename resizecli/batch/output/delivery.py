"""Put a result in place: encode under hidden names, append to the journal, rename. So it is whole or absent."""

import os
import stat
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import BinaryIO, NamedTuple

from resizecli.batch.events import ClosedPipe, Geometry, Outcome, explain
from resizecli.batch.output import journal, temporaries
from resizecli.batch.schedule.job import Job, Output, Stamp
from resizecli.batch.schedule.sources import STORE_MARKS, status_of
from resizecli.batch.settings import Settings
from resizecli.errors import ResizeError


class PendingFile(NamedTuple):
    """One file of a result, ready to be encoded."""

    path: str
    is_folder: bool  # `encode` then takes a path to make, and otherwise an open file.
    encode: Callable[[BinaryIO | str], Sequence[str]]  # Returns warnings.
    geometry: Geometry
    orientation: int  # The source's.
    notes: Sequence[str]


def deliver(job: Job, output: Output, files: Sequence[PendingFile], settings: Settings, device: str) -> list[Outcome]:
    warnings = _put_in_place(job, output, files, settings)
    return [Outcome(job.source, f.path, "written", device, f.geometry, (*f.notes, *warnings)) for f in files]


def leave_untouched(job: Job, output: Output, file: PendingFile, settings: Settings) -> Outcome:
    """For a source that --in-place would not change. `file.encode` is never called."""
    return Outcome(job.source, file.path, "skipped", None, file.geometry, file.notes)


def _put_in_place(job: Job, output: Output, files: Sequence[PendingFile], settings: Settings) -> list[str]:
    """Returns the encoders' warnings."""
    warnings: list[str] = []
    staged: list[str] = []
    root, path = job.root, files[0].path
    try:
        if path == "-":
            return _to_standard_output(files[0])
        for part in files:
            path = part.path
            staged.append(name := temporaries.name_beside(path))
            if part.is_folder:
                os.makedirs(os.path.dirname(name) or ".", exist_ok=True)
                warnings += part.encode(name)
            else:
                with temporaries.create(name) as file:
                    warnings += part.encode(file)

        if settings.in_place and not _ready_to_replace(job, output, staged[0]):
            return warnings
        if root is not None:
            records = ""
            for part, name in zip(files, staged, strict=True):
                if not (settings.overwrite or settings.in_place):
                    _check_ours(root, part.path)
                known_as, stamp = journal.name_of(root, part.path), stamp_of(name)
                records += journal.record(known_as, stamp, output.key, part.geometry)
                if settings.in_place:
                    content = stamp[0], journal.digest_of(name)
                    records += journal.record(known_as, content, output.key, part.geometry)
            path = root + (journal.IN_PLACE_NAME if settings.in_place else journal.NAME)
            journal.append(path, records, lock=bool(settings.shard or settings.scheduler), sync=settings.in_place)
        for part in files:
            path = part.path
            (_replace_store if part.is_folder else os.replace)(staged[0], path)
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


def _check_ours(root: str, path: str) -> None:
    """Planning saw to this, but a file may have appeared since."""
    if os.access(path, os.F_OK) and not journal.shared(root).wrote(path, stamp_of(path)):
        raise not_ours(path)


def _ready_to_replace(job: Job, output: Output, staged: str) -> bool:
    """Make the new file durable and as accessible as the original. False if another worker has already replaced it."""
    assert job.root is not None
    original = os.stat(output.paths[0])
    if (original.st_size, original.st_mtime_ns) != job.stamp:
        done = journal.Journal(job.root, journal.IN_PLACE_NAME).stamped_keys()
        if f"{original.st_size}\t{original.st_mtime_ns}\t{output.key}" in done:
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


def _to_standard_output(part: PendingFile) -> list[str]:
    """Encoders need to seek, and a failure must leave nothing in the pipe, so the file is finished first."""
    import shutil
    import tempfile

    name = temporaries.name_beside(os.path.join(tempfile.gettempdir(), ""))
    with temporaries.create(name) as file:
        temporaries.remove(name)  # The open file lives on, and keeps the name that some encoders ask for.
        warnings = part.encode(file)
        file.seek(0)
        try:
            shutil.copyfileobj(file, sys.stdout.buffer)
            sys.stdout.buffer.flush()
        except BrokenPipeError:
            raise ClosedPipe from None
    return list(warnings)
