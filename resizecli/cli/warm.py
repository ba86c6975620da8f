"""`resizecli warm`: fill the kernel cache."""

import click

from resizecli.cli import usage
from resizecli.ops.resize.requests import DTYPES


@click.command(
    cls=usage.Command,
    examples=[("For photographs", "resizecli warm"), ("For scans too", "resizecli warm uint8 int16 float32")],
)
@click.argument("types", nargs=-1, type=click.Choice(DTYPES), metavar="[TYPE]...")
def warm(types: tuple[str, ...]) -> None:
    """Compile the CPU kernels now, for a container image or a CI cache.

    Each TYPE is a type of sample, such as uint16 or float32. The default is uint8.
    """
    import resizecli
    from resizecli.backends.cpu import machine_code

    for name in types or ["uint8"]:
        click.echo(f"resizecli: compiling any kernels for {name} that the cache lacks", err=True)
        resizecli.warm(name)
    machine_code.check_cache()
    click.echo(f"resizecli: the kernels are in {machine_code.cache_folder()}", err=True)
