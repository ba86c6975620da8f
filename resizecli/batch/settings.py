"""The flags that every writing command shares."""

from typing import NamedTuple


class Selection(NamedTuple):
    """Which files to take."""

    sources: tuple[str, ...] = ()
    files_from: str | None = None
    null: bool = False
    root: str | None = None
    include: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()


class Settings(NamedTuple):
    """Where results go, and how the work is run. None of it changes what a result shows."""

    output: str | None = None  # None with `in_place`.
    formats: tuple[str, ...] = ()  # As typed: suffixes, without their dots.
    overwrite: bool = False
    in_place: bool = False
    discard_extras: bool = False  # With `in_place`: content that the result cannot carry may be lost.
    metadata_given: bool = False  # Whether --metadata was typed.
    annotations: tuple[str, str] | None = None  # The COCO files of the sources and of the results.
    prune: bool = False
    keep_times: bool = False
    dry_run: bool = False
    json: bool = False
    shard: tuple[int, int] | None = None
    scheduler: str | None = None
    device: str = "auto"
    jobs: int | None = None
    memory: int | None = None
