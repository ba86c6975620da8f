"""What the schedule knows of a command. No array library is imported here, so that a rerun with no work stays quick."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any, ClassVar

from resizecli.formats.options import ReadOptions, WriteOptions


@dataclass(frozen=True, kw_only=True)
class Command:
    """Its fields are its options: they are pickled for workers, and they are part of the journal's key."""

    read: ReadOptions = field(default_factory=ReadOptions)
    write: WriteOptions = field(default_factory=WriteOptions)

    handler_name: ClassVar[str]  # The module in this package, and the Handler in it, that do the work.
    builder_name: ClassVar[str | None] = None  # Likewise in `schedule`, if its requests depend on each source.
    part_fields: ClassVar[tuple[str, ...]] = ()  # The template fields that its output files supply.
    default_suffix: ClassVar[str | None] = None  # Of outputs in a folder, without --format. None keeps the source's.
    source_suffixes: ClassVar[tuple[str, ...] | None] = None  # The files a folder gives. None: every format's.
    output_suffixes: ClassVar[Mapping[str, str]] = {}  # Beyond the picture formats', with a format name for each.

    def names_parts(self) -> bool:
        """Whether a result has several files even under a plain name. The schedule then reads headers to name them."""
        return False

    def companion(self) -> str | None:
        """A template for one more input of each source. Requests carry its path, and it may be a source itself."""
        return None

    def inputs(self, source: str) -> Sequence[str]:
        """Other files that the results depend on. No output may replace one, and a change to one redoes the work."""
        return ()

    def handler(self) -> Any:
        """Its Handler. This imports NumPy."""
        module, name = self.handler_name.split(".")
        return getattr(import_module(f"{__package__}.{module}"), name)(self)


class ResizeCommand(Command):
    """`resize` and `crop`, which differ only in their requests."""

    handler_name = "resize.Resizer"
    part_fields = ("z", "t", "c")
