"""`resizecli info`: what files hold, from their headers alone."""

import json
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import click

from resizecli.batch.events import Outcome
from resizecli.batch.settings import Selection
from resizecli.cli import options, usage
from resizecli.cli.report import complain, showable
from resizecli.errors import ResizeError

if TYPE_CHECKING:
    from resizecli.formats.options import ReadOptions

_COLUMNS = ("FILE", "FORMAT", "SIZE", "AXES", "TYPE", "COLOUR", "SPACING", "PROFILE", "ORIENTATION", "FILTER")
_ROWS_AT_ONCE = 1000  # Columns are fitted to this many rows, so that a huge folder is listed as it is read.


@click.command(
    cls=usage.Command,
    examples=[
        ("Everything in a folder", "resizecli info scans"),
        ("The voxel size of a volume", "resizecli info brain.nii.gz --json | jq .spacing"),
    ],
)
@options.sources
@usage.option("--json", group=usage.EVERYDAY, is_flag=True, help="One line of JSON for each series.")
@options.reading
@options.max_pixels
def info(**flags: Any) -> None:
    """Show each source's format, size, axes, type, spacing, profile, orientation and default filter."""
    rows, failed, any_found = [_COLUMNS], False, False
    for found in _survey(options.gather(Selection, flags), options.read_options(flags)):
        any_found = True
        if isinstance(found, Outcome):
            failed = True
            complain(found.source, ResizeError(found.error or "", found.hint))
            found = {"source": found.source, "error": found.error, "hint": found.hint}
        elif not flags["json"]:
            rows.append(_row(found))
        if flags["json"]:
            sys.stdout.write(json.dumps(found) + "\n")
        if len(rows) > _ROWS_AT_ONCE:
            _print_table(rows)
            rows = [_COLUMNS]
    if not any_found:
        raise ResizeError("no image was found", "check the path, and any --include or --exclude")
    if len(rows) > 1:
        _print_table(rows)
    click.get_current_context().exit(1 if failed else 0)


def _survey(selection: Selection, read: "ReadOptions") -> Iterator[dict[str, Any] | Outcome]:
    from resizecli.batch.schedule.sources import Finder
    from resizecli.formats.files import open_source
    from resizecli.formats.summary import summaries

    for source in Finder(selection, read.stack).find():
        if isinstance(source, Outcome):
            yield source
            continue
        try:
            with open_source(source.location, read) as reader:
                found = summaries(reader)
        except Exception as error:
            yield Outcome.failure(source.location.path, None, error)
        else:
            yield from ({"source": source.location.path, **summary} for summary in found)


def _row(found: dict[str, Any]) -> Any:
    axes = [f"{axis}{length}" for axis, length in zip(found["axes"], found["shape"], strict=True)]
    spacing = "x".join("?" if step is None else f"{step:.6g}" for step in found["spacing"] or ())
    dpi = "x".join(dict.fromkeys(f"{value:.4g}" for value in found["dpi"] or ()))
    return tuple(
        showable(cell)
        for cell in (
            found["source"] + (f" (series {found['series']})" if found["series_count"] > 1 else ""),
            found["format"] + (f" ({found['dialect']})" if found["dialect"] else ""),
            "x".join(map(str, found["size"])),
            " ".join(axes[:-1] if axes[-1] == "S1" else axes),
            found["dtype"] + (f" ({found['bits']}-bit)" if found["bits"] else ""),
            found["color"] + "+alpha" * found["alpha"],
            f"{spacing} {found['unit'] or ''}".strip() if spacing else f"{dpi} dpi" if dpi else "-",
            found["profile"] or "-",
            str(found["orientation"]),
            found["filter"],
        )
    )


def _print_table(rows: list[Any]) -> None:
    from rich.cells import cell_len

    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = (cell + " " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True))
        sys.stdout.write("  ".join(cells).rstrip() + "\n")
