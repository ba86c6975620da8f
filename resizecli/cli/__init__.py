"""The command line: commands parse, delegate and report. Importing this imports no array library."""

import gc
import signal
import sys
from typing import Any

import click

from resizecli import __version__, signals
from resizecli.batch.events import ClosedPipe, explain
from resizecli.cli.usage import LazyGroup
from resizecli.errors import RequestError

_COMMANDS = {
    "resize": "resizecli.cli.resize",
    "crop": "resizecli.cli.resize",
    "pyramid": "resizecli.cli.pyramid",
    "reconstruct": "resizecli.cli.pyramid",
    "blend": "resizecli.cli.pyramid",
    "fuse": "resizecli.cli.fuse",
    "info": "resizecli.cli.info",
    "devices": "resizecli.cli.devices",
    "warm": "resizecli.cli.warm",
}


class _Program(LazyGroup):
    if sys.platform == "win32":

        def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
            from resizecli.windows import slashed

            return super().parse_args(ctx, list(map(slashed, args)))  # Only a path or a pattern has backslashes.

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (click.ClickException, click.Abort, click.exceptions.Exit):
            raise
        except BrokenPipeError:
            raise ClosedPipe from None
        except Exception as error:
            from resizecli.cli.report import complain

            complain(getattr(error, "filename", None), explain(error))
            ctx.exit(2 if isinstance(error, RequestError) else 1)


@click.group(
    cls=_Program,
    modules=_COMMANDS,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    examples=[
        ("A tree of photos, to fit 1024x1024", "resizecli resize photos/ -s 1024 -o web/"),
        ("One box from one picture", "resizecli crop scan.tif --box 512x512+100+50 -o detail.png"),
        ("Tab completion; zsh and fish work alike", 'eval "$(_RESIZECLI_COMPLETE=bash_source resizecli)"'),
    ],
    epilog="Each command has its own --help.",
)
@click.version_option(__version__, "--version", message="resizecli %(version)s")
def cli() -> None:
    """Resize and crop folders of images and volumes, and build Laplacian pyramids, on the CPU or a GPU."""


def main() -> None:
    ending = 0  # The signal to end by.
    signals.install()
    try:
        cli(prog_name="resizecli", windows_expand_args=False)
    except ClosedPipe:
        ending = getattr(signal, "SIGPIPE", signal.SIGTERM)
    finally:
        if ending := signals.received or ending:
            signals.die(ending)
        gc.freeze()  # Spares the interpreter a last collection, which a process for each file would feel.
