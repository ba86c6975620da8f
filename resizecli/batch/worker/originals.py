"""Lose nothing that was not asked for: pictures that need no change, and sources that --in-place would damage."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from resizecli.backends.base import Array
from resizecli.batch.commands.handler import Result
from resizecli.batch.events import Outcome
from resizecli.batch.job import Output
from resizecli.batch.output import delivery
from resizecli.batch.worker.config import RunConfig
from resizecli.batch.worker.state import JobState
from resizecli.errors import ResizeError
from resizecli.formats.catalog import FORMATS
from resizecli.formats.fit import color
from resizecli.formats.options import Policy, ReadOptions, WriteOptions
from resizecli.formats.reader import Reader
from resizecli.image.header import Header
from resizecli.ops.routine import Routine


def copy_if_possible(reader: Reader, result: Result, config: RunConfig) -> None:
    """Have an unchanged picture's coded pixels copied. It is still decoded, at the least size, to prove it whole."""
    (file,) = result.files
    # Elsewhere a turned picture is set upright, as its readers expect. An original is not spoilt just for that.
    as_stored = config.settings.in_place or all(header.orientation == 1 for header in reader.headers)
    if as_stored and file.format == reader.format and reader.can_copy(file.options(config.command.write)):
        file.encode = lambda _, target, options: reader.copy_coded(target, options)  # type: ignore[arg-type]
        result.compute, result.memory, result.max_reduction = _no_pixels, 0, reader.reductions[-1]
        result.may_cascade, file.is_copy = False, True


def _no_pixels(arrays: Sequence[Array], reduction: int) -> Routine[list[list[Any]]]:
    yield from ()
    return [[]]


def untouched(state: JobState, result: Result, output: Output, config: RunConfig) -> Outcome | None:
    """The outcome of a source that --in-place has no reason to rewrite."""
    read, write = config.command.read, FORMATS[state.reader.format].heeded(config.command.write)
    if write.srgb and all(_is_srgb(state.reader.format, header) for header in state.reader.headers):
        write = replace(write, srgb=False)
    reads_as_it_is = replace(read, labels=False) == ReadOptions(max_pixels=read.max_pixels)
    plain = WriteOptions(metadata=write.metadata, background=write.background, labels=write.labels)
    asks_nothing = replace(write, max_bytes=None) == plain and state.job.source.size <= (write.max_bytes or math.inf)
    if not (result.unchanged and reads_as_it_is and asks_nothing) or write.metadata == "none":
        return None
    strips = config.settings.metadata_given and write.metadata != "all"
    if strips and (_dropped(state.reader, write.metadata) or state.reader.extras()):  # A video has a location too.
        return None
    pending = state.pending(result.files[0], lambda _: ())._replace(notes=())
    return delivery.leave_untouched(state.job, output, pending, config.settings)


def _is_srgb(format: str, header: Header) -> bool:
    if header.color not in ("gray", "rgb"):
        return False
    steps: list[Any] = []
    color.fit_space(FORMATS[format], header, WriteOptions(srgb=True), header.color, steps, [])
    return not steps


def refuse_losses(reader: Reader, result: Result, config: RunConfig) -> None:
    """Raise unless replacing this source loses only what the user has agreed to lose."""
    settings = config.settings
    if not settings.discard_extras:
        policy = config.command.write.metadata
        unkept = _dropped(reader, "all") if policy in ("all", "no-location") else []
        if policy in ("all", "no-location") or not settings.metadata_given:  # Such as positions that cannot be moved.
            before, after = (each[0].metadata.blocks for each in (reader.headers, result.files[0].headers))
            unkept += [block.title for block in after if block not in before]
        if extras := [*reader.extras(), *unkept]:
            raise ResizeError(
                f"it holds {_listed(extras)}, which --in-place would lose for good",
                "pass -o to keep the original, or --discard-extras",
            )
    if not settings.metadata_given and (private := _dropped(reader, "safe")):
        raise ResizeError(
            f"it holds {_listed(private)}, which --in-place neither drops nor keeps unasked",
            "pass --metadata all to keep it, no-location to keep all but any location, or --metadata safe to drop it",
        )


def _dropped(reader: Reader, policy: Policy) -> list[str]:
    from resizecli.formats.fit.losses import dropped_metadata  # Only --in-place needs every metadata parser.

    return dropped_metadata(reader, reader.format, policy)


def _listed(things: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(things[:-1]), things[-1]]))
