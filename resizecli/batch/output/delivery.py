"""Put a result in place: encode under hidden names, append to the journal, rename. So it is whole or absent."""

import os
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from math import prod
from typing import BinaryIO, NamedTuple

from resizecli.batch.events import ClosedPipe, Geometry, Outcome, explain
from resizecli.batch.job import Job, Output
from resizecli.batch.output import access, journal, stores, temporaries
from resizecli.batch.output.records import LARGEST_HASHED, UNKNOWN, Record, details_of, fingerprint
from resizecli.batch.settings import Settings
from resizecli.errors import ResizeError
from resizecli.locations import local
from resizecli.locations.local import LocalFile, LocalFolder

if sys.platform == "win32":
    from resizecli import windows

_SECTOR = 512  # A power cut loses whole sectors.
_READ_AT_ONCE = 1 << 20  # Bytes. A smaller output is hashed through the open file, which saves 5 system calls.
ALWAYS_HASHED = 64 << 20  # Bytes. A larger source is not read to its end for the sake of a small crop.


class PendingFile(NamedTuple):
    """One file of a result, ready to be encoded."""

    path: str
    is_folder: bool  # `encode` then takes a path to make, and otherwise an open file.
    encode: Callable[[BinaryIO | str], Sequence[str]]  # Returns warnings.
    geometry: Geometry
    orientation: int | None  # The source's.
    notes: Sequence[str]
    is_manifest: bool = False


class _Staged(NamedTuple):
    file: PendingFile
    target: str  # Its path, or where a link of that name leads.
    new: LocalFile


def deliver(job: Job, output: Output, files: Sequence[PendingFile], settings: Settings, device: str) -> list[Outcome]:
    """Encode every file of a result, and then put them all in place."""
    warnings: list[str] = []
    names: list[str] = []
    staged: list[_Staged] = []
    sizes, path = [], files[0].path
    may_exist = job.root is None or settings.in_place or settings.overwrite or output.replaces or output.doubted
    try:
        if settings.in_place:
            access.check_replaceable(path)
        for file in files:
            path = file.path
            if job.sink:
                size, said = job.sink(file)
                sizes.append(size)
                warnings += said
                continue
            if job.root is None and (path == "-" or is_stream(path)):
                sizes.append(_into_stream(file, warnings))
                continue
            target = local.realpath(path) if job.root is None and os.path.islink(path) else path
            names.append(temporaries.name_beside(target))
            old = target if may_exist and os.access(target, os.F_OK) else None
            new, said = _stage(job, file, names[-1], old, settings)
            warnings += said
            staged.append(_Staged(file, target, new))
            sizes.append(new.size)

        if job.root is None:
            _remove_old_manifest(staged)
            for each in staged:
                path = each.file.path
                _rename(each)
        elif records := _records(job, output, staged, settings):
            path = job.root + (journal.IN_PLACE_NAME if settings.in_place else journal.NAME)
            with journal.Locked(path, exclusive=bool(settings.shard or settings.scheduler)) as descriptor:
                journal.append(descriptor, records, sync=settings.in_place)
                _remove_old_manifest(staged)
                for each in staged:
                    path = each.file.path
                    _rename(each)
    except OSError as error:
        raise explain(error, f"cannot write {path}: ") from error
    finally:
        temporaries.remove_unless_forgotten(names)
    return [
        Outcome(job.source.path, it.path, "written", device, it.geometry, (*it.notes, *warnings), it.orientation, size)
        for it, size in zip(files, sizes, strict=True)
    ]


def leave_untouched(job: Job, output: Output, file: PendingFile, settings: Settings) -> Outcome:
    """Record a source that --in-place would not change, so that a rerun need not open it. `encode` is never called."""
    if not settings.dry_run:
        _record_untouched(job, output, file)
    return Outcome(
        job.source.path, file.path, "skipped", None, file.geometry, file.notes, file.orientation, job.source.size
    )


def _record_untouched(job: Job, output: Output, file: PendingFile) -> None:
    assert job.root is not None
    source, details = job.source, details_of(file.geometry, file.orientation)
    with suppress(OSError):
        record = Record(journal.name_of(job.root, file.path), source.size, source.modified, "", "", output.keys)
        record = record._replace(quick=UNKNOWN, content=source.digest(), details=details)
        if source.stamped().stamp == source.stamp:
            with journal.Locked(job.root + journal.IN_PLACE_NAME, exclusive=True) as descriptor:
                journal.append(descriptor, [record])


def not_ours(path: str) -> ResizeError:
    return ResizeError(
        f"{path} exists, and resizecli did not write it or it was changed since",
        "pass --overwrite to replace it, or choose another OUT",
    )


def is_stream(path: str) -> bool:
    """Whether a path leads to a named pipe or a device."""
    return os.path.exists(path) and not (os.path.isfile(path) or os.path.isdir(path))


def _stage(
    job: Job, file: PendingFile, name: str, old: str | None, settings: Settings
) -> tuple[LocalFile, Sequence[str]]:
    """Encode a file under a hidden name, with the access of any `old` one. Return it, and the encoder's warnings."""
    content = None
    if file.is_folder:
        temporaries.make_folders(os.path.dirname(name))
        warnings = file.encode(name)
        if old and os.path.isdir(old):
            access.copy_mode(old, name)
    else:
        with temporaries.create(name, private=old is not None) as stream:
            warnings = file.encode(stream)
            if job.root is not None and (size := stream.seek(0, os.SEEK_END)) <= _READ_AT_ONCE:
                stream.seek(0)
                content = stream.read(size)
            if old:
                stream.flush()
                (access.copy_access if settings.in_place else access.copy_mode)(old, name)
            if settings.in_place:
                os.fsync(stream.fileno())
    if settings.keep_times and job.source.modified:
        os.utime(name, ns=(time.time_ns(), job.source.modified))
    new = local.at(name).stamped() if file.is_folder else local.at(name)
    if content is not None:
        new.note_content(content)
    return new, warnings


def _remove_old_manifest(staged: list[_Staged]) -> None:
    """The new one comes after the files that it lists, so a killed run leaves none over a mixture of old and new."""
    for each in staged[1:]:
        if each.file.is_manifest:
            with suppress(FileNotFoundError):
                os.remove(each.target)


def _rename(staged: _Staged) -> None:
    replace = stores.replace if staged.file.is_folder else os.replace
    if sys.platform == "win32" and not staged.file.is_folder:
        replace = windows.replace
    replace(staged.new.path, staged.target)
    temporaries.forget(staged.new.path)


def _records(job: Job, output: Output, staged: list[_Staged], settings: Settings) -> list[Record]:
    """Check that the targets may be replaced, and describe the new files. None are left if the work is already done."""
    assert job.root is not None
    keys = f"{output.keys},{output.step}" if output.step else output.keys
    source = UNKNOWN if settings.in_place else source_fingerprint(job, staged[0].file.geometry)
    records = []
    for file, target, new in staged:
        name = journal.name_of(job.root, file.path)
        content = new.digest() if new.size <= LARGEST_HASHED or settings.in_place else UNKNOWN
        details = details_of(file.geometry, file.orientation)
        records.append(Record(name, new.size, new.modified, output.quick, content, keys, source, job.origin, details))
        old = local.whole(target) if os.access(target, os.F_OK) else None
        if settings.in_place:
            if old is None or (old.size, old.modified) != (job.source.size, job.source.modified):
                done = old and journal.Journal(job.root, journal.IN_PLACE_NAME).record_of(name, old)
                if done and done.keys == keys:  # By another run, or by a worker that was taken for dead.
                    return []
                raise ResizeError("it changed during the run, and was left alone", "run again")
        elif old:
            if not (settings.overwrite or old.stamp in output.replaces or _is_part_of(old, new)):
                # Another run may have written it since this one was scheduled.
                found = None if output.doubted else journal.Journal(job.root).record_of(name, old)
                if found is None or found.origin != job.origin:
                    raise not_ours(file.path)
            if (old.size, old.modified) == (new.size, new.modified) and not old.is_folder:
                with suppress(OSError):
                    os.utime(target)  # If the rename never came, the old file would pass for the new one.
    return records


def source_fingerprint(job: Job, geometry: Geometry) -> str:
    inputs = job.source, *job.inputs
    if job.source.known_digest and not job.inputs:  # Of the very bytes that were decoded.
        return fingerprint(inputs, by_content=True)
    size = sum(each.size for each in inputs)
    by_content = size <= ALWAYS_HASHED or (size <= LARGEST_HASHED and _share_shown(geometry) > 1 / 4)
    with suppress(OSError):
        found = fingerprint(inputs, by_content)
        if not by_content or all(each.stamped().stamp == each.stamp for each in inputs):
            return found
    job.source.known_digest = None  # It may be of newer content than was decoded.
    return UNKNOWN


def _share_shown(geometry: Geometry) -> float:
    """Estimate how much of the source a result shows. A shard has no geometry, and is not read twice."""
    axes = zip(*geometry[:3], strict=False)
    return prod(result / abs(scale * source) for source, result, scale in axes if scale) if geometry[0] else 0


def _is_part_of(old: LocalFile, new: LocalFile) -> bool:
    """Whether replacing a file loses nothing: it is the new one, perhaps cut short or with zeros for lost sectors."""
    if isinstance(old, LocalFolder) and isinstance(new, LocalFolder):
        new_files = dict(new.files())
        return all(name in new_files and _is_part_of(file, new_files[name]) for name, file in old.files())
    if not (old.is_file and new.is_file):
        return False
    with old.open() as first, new.open() as second:
        while sector := first.read(_SECTOR):
            if not second.read(_SECTOR).startswith(sector.rstrip(b"\0")):
                return False
    return True


def _into_stream(file: PendingFile, warnings: list[str]) -> int:
    """Return the size. The file is finished first: encoders seek, and a failure must leave nothing in the pipe."""
    import shutil  # It would add 2 ms to every start.

    with temporaries.unnamed() as finished:
        warnings += file.encode(finished)
        finished.seek(0)
        try:
            with nullcontext(sys.stdout.buffer) if file.path == "-" else open(file.path, "wb") as stream:
                shutil.copyfileobj(finished, stream)
                stream.flush()
        except BrokenPipeError:
            raise ClosedPipe from None
        return finished.tell()
