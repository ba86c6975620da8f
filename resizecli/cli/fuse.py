"""The `fuse` command."""

from typing import Any

import click

from resizecli.batch.commands.pyramid_specs import FuseCommand
from resizecli.batch.events import Outcome
from resizecli.batch.schedule.earlier import EarlierOutputs
from resizecli.batch.schedule.sources import Finder
from resizecli.batch.settings import Selection
from resizecli.cli import options
from resizecli.cli.usage import EVERYDAY, Choice, Command, option
from resizecli.errors import ResizeError
from resizecli.locations import Piped, local
from resizecli.locations.local import prefix_of
from resizecli.ops.pyramid.request import FUSIONS


@click.command(
    cls=Command,
    examples=[
        ("The best of three exposures", "resizecli fuse dark.jpg middle.jpg bright.jpg -o fused.jpg"),
        ("A folder of frames, sharp throughout", "resizecli fuse frames/ --by focus -o sharp.tif"),
    ],
)
@option("--by", group=EVERYDAY, type=Choice(FUSIONS), default="exposure", metavar="exposure|focus",
        help="Take what is best exposed, or what is sharpest.  [default: exposure]")  # fmt: skip
@options.sources
@options.reading
@options.writing()
def fuse(by: str, **flags: Any) -> None:
    """Merge aligned pictures of one scene into one.

    A folder stands for the pictures directly in it. A single stack stands for its planes.
    """
    if flags["in_place"]:
        raise click.UsageError("--in-place would replace one of the pictures that are fused; pass -o")
    first, *others = _pictures(options.gather(Selection, flags), flags["stack"])
    if flags["scheduler"]:  # Workers have working directories of their own.
        others = list(map(local.abspath, others))
    read, write = options.read_options(flags), options.write_options(flags)
    only_first = Selection((first,), root=flags["root"])._asdict()
    options.execute(FuseCommand(read=read, write=write, others=tuple(others), by=by), flags | only_first)


def _pictures(selection: Selection, stack: bool) -> list[str]:
    """A folder's subfolders are left out, since they would hold other scenes."""
    paths = []
    for found in Finder(selection, stack, earlier=EarlierOutputs(None)).find():
        if isinstance(found, Outcome):
            raise ResizeError(f"{found.source}: {found.error}", found.hint)
        if isinstance(found.location, Piped):
            raise click.UsageError("fuse reads each picture more than once, so none may be a pipe; give files")
        if stack or found.place.base in (None, prefix_of(found.location.path)):
            paths.append(found.location.path)
    if not paths:
        raise ResizeError("no picture was found to fuse", "a folder gives the pictures directly in it")
    return list(dict.fromkeys(paths))
