"""What is decided about a job from its headers alone: its results, and whether memory and the disk can hold them."""

import os
from collections.abc import Iterator
from math import prod
from typing import NamedTuple

from resizecli.batch.commands.handler import Handler, OutputFile, pixel_bytes
from resizecli.batch.events import Outcome
from resizecli.batch.job import Job, Output
from resizecli.batch.worker import originals
from resizecli.batch.worker.config import RunConfig
from resizecli.batch.worker.state import JobState, parts_of
from resizecli.errors import RequestError, changed_during_run
from resizecli.formats.catalog import FORMATS
from resizecli.machine import format_bytes

RESULTS_AT_ONCE = 64  # Of one source: a table may hold thousands of boxes for it.
TABLE_BYTES = 200  # For each pixel of a side, at the peak of making its table.
_GRAINS_AT_ONCE = 4  # A budget below a few strips or chunks would decode each of them many times over.
_LARGE = 32 << 20  # Bytes of pixels, below which no disk is asked for its space and no source is read in part.


class Need(NamedTuple):
    memory: int
    streams: bool


def open_job(handler: Handler, config: RunConfig, job: Job) -> JobState | list[Outcome]:
    """Read the headers and outline the results. A source that cannot be opened gives its failures instead."""
    try:
        reader = handler.open(job.source, job.outputs[0].asked)
    except Exception as error:
        return job.failures(error)
    state = JobState(job, reader)
    for output in job.outputs:
        try:
            _outline(handler, config, state, output)
        except Exception as error:
            if output.paths:
                state.outcomes.append(Outcome.failure(job.source.path, output.paths[0], error))
    # Results that are up to date count too, so that a resumed run decodes as the first one did.
    allowed = min((result.max_reduction for result in state.outlined), default=1)
    state.reduction = reader.best_reduction(allowed)
    return state


def _outline(handler: Handler, config: RunConfig, state: JobState, output: Output) -> None:
    outline = handler.outline_members if state.reader.members else handler.outline
    result = outline(state.reader, output.asked, output.format or state.reader.format, config.fields)
    if result.revise and (config.settings.dry_run or config.settings.in_place):
        handler.settle(state.reader, result)
    for file in result.files:
        file.check_pixels(config.command.read.max_pixels)
    if result.unchanged:
        originals.copy_if_possible(state.reader, result, config)
    state.outlined.append(result)
    if not output.paths:
        return
    if len(result.files) != len(output.paths):
        raise changed_during_run()
    for file, path in zip(result.files, output.paths, strict=True):
        file.path = path
    if config.settings.in_place:
        if outcome := originals.untouched(state, result, output, config):
            state.outcomes.append(outcome)
            return
        originals.refuse_losses(state.reader, result, config)
    if result.memory > _LARGE:
        _check_disk(state, result.files, config)
    state.due[result] = output


def measure(handler: Handler, config: RunConfig, state: JobState, reduction: int) -> Need:
    """The bytes that the job will hold, and whether it must stream. It fails if the machine cannot hold them."""
    if not state.due:
        return Need(0, False)
    source = pixel_bytes(state.reader.headers)
    results = sum(sorted(result.memory for result in state.due)[-RESULTS_AT_ONCE:])
    need, streams = 2 * source // reduction**2 + results, False  # A codec may hold a second copy.
    if need > config.memory or (
        state.reader.streams and max(source, need // 4) > min(_LARGE, state.job.source.cheap_bytes)
    ):
        try:
            need, streams = _measure_large(handler, config, state, need)
        except Exception as error:
            state.fail(error)
            return Need(0, False)
    if streams or need * TABLE_BYTES > config.memory_limit:  # Tables outweigh pixels when a picture is very thin.
        headers = [*state.reader.headers, *(header for file in _files(state) for header in file.headers)]
        need += TABLE_BYTES * max(max(header.shape[-3:-1]) for header in headers)
    if need > config.memory_limit:
        message = f"it needs {format_bytes(need)} of memory, but {format_bytes(config.memory_limit)} is available"
        hint = f"TIFF, NIfTI, .npy and Zarr stream in blocks; or pass --memory {format_bytes(need * 1.1)} to try anyway"
        state.fail(RequestError(message, hint))
        return Need(0, False)
    return Need(need + config.memory // config.workers if streams else need, streams)


def _measure_large(handler: Handler, config: RunConfig, state: JobState, in_memory: int) -> Need:
    from resizecli.batch.worker.streaming import bytes_read, is_read_in_bands

    whole_files = [pixel_bytes(file.headers) for file in _files(state) if not FORMATS[file.format].writes_regions]
    if not (state.reader.streams or len(whole_files) < len([*_files(state)])):
        return Need(in_memory, False)
    in_blocks = all(result.block_bytes for result in state.due) and not (whole_files or state.reader.is_sequential)
    if in_memory <= config.memory and not (in_blocks or state.reader.is_shared):
        # A small crop of a large file is best read by region even so.
        read = bytes_read(handler, state)
        is_one_pass = len(state.outlined) == 1 and is_read_in_bands(state.reader)  # That is as quick, in less memory.
        if not read or (read > pixel_bytes(state.reader.headers) // 2 and not is_one_pass):
            return Need(in_memory, False)
    return Need(least_memory(state) + 2 * max(whole_files, default=0), True)  # Files are written one after another.


def least_memory(state: JobState) -> int:
    """The bytes that reading by region holds, however small the regions are."""
    reader = state.reader
    if not reader.streams:
        return 2 * pixel_bytes(reader.headers) // state.reduction**2
    return _GRAINS_AT_ONCE * max(prod(reader.grain(i)) * each.dtype.itemsize for i, each in enumerate(reader.headers))


def dry_run(config: RunConfig, job: Job) -> list[Outcome]:
    """What the job would write."""
    handler = config.command.handler()
    state = open_job(handler, config, job)
    if isinstance(state, list):
        return state
    with state.reader:
        measure(handler, config, state, state.reduction)
        for file in (part for each in _files(state) for part in parts_of(each)):
            notes = file.notes_with(state.reader)  # Finding extras would read the whole file.
            geometry, orientation = state.geometry(file), state.reader.headers[0].orientation
            state.outcomes.append(Outcome(job.source.path, file.path, "planned", None, geometry, notes, orientation))
    return state.outcomes


def _files(state: JobState) -> Iterator[OutputFile]:
    return (file for result in state.due for file in result.files)


def _check_disk(state: JobState, files: list[OutputFile], config: RunConfig) -> None:
    """Compressed files are given the benefit of the doubt: a ratio four times the source's, from 8 to 1,000."""
    import shutil  # With bz2 and lzma, it would add 2 ms to every start.

    row, options, folder = FORMATS[files[0].format], files[0].options(config.command.write), files[0].path
    if folder == "-" or not row.writes_regions:  # Such a result is held in memory, which is the tighter limit.
        return
    while not os.path.isdir(folder := os.path.dirname(folder) or "."):
        pass
    raw, disk = sum(pixel_bytes(file.headers) for file in files), shutil.disk_usage(folder)
    ratio = min(1000, 4 * max(2, pixel_bytes(state.reader.headers) / max(state.job.source.size, 1)))
    is_raw = options.compression == "none" or (options.suffix in row.raw_suffixes and not options.compression)
    if disk.total and raw / (1 if is_raw else ratio) > disk.free:  # Some network file systems state no size.
        raise RequestError(
            f"the result would hold {format_bytes(raw)} of pixels, and {folder} has {format_bytes(disk.free)} free",
            "check the size or the spacing and its unit, or choose another disk",
        )
