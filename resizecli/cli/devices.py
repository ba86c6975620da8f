"""`resizecli devices`: where work can run."""

import click

from resizecli.cli import options, usage
from resizecli.cli.report import complain
from resizecli.errors import DeviceError


@click.command(
    cls=usage.Command,
    examples=[("What is here", "resizecli devices"), ("Test each GPU after an update", "resizecli devices --check")],
)
@usage.option("--check", group=options.EVERYDAY, is_flag=True, help="Run every kernel on each GPU against the CPU.")
def devices(check: bool) -> None:
    """List the CPU and each GPU, or why none can be used."""
    from resizecli.backends import cpu, cuda
    from resizecli.machine import cpu_count

    _show("cpu", f"{cpu.describe()}, {cpu_count()} threads")
    try:
        names = [f"cuda:{index}" for index in range(cuda.count_gpus())]
    except DeviceError as error:
        _show_unusable("cuda", error)
        if check:
            _show("", "there is no GPU to check")
        return
    verdicts = [_show_gpu(name, check) for name in names]
    click.get_current_context().exit(1 if check and not all(verdicts) else 0)


def _show_gpu(name: str, check: bool) -> bool:
    from resizecli.backends import cuda, open_backend
    from resizecli.backends.cuda.selfcheck import disagreements
    from resizecli.formats.jpeg import nvjpeg

    try:
        backend = cuda.open_device(name)
    except DeviceError as error:
        _show_unusable(name, error)
        return False
    _show(name, backend.describe())
    codecs = nvjpeg.library()
    _show(
        "", f"JPEG by nvImageCodec {codecs.__version__}" if codecs else "JPEG on the CPU: no nvImageCodec is installed"
    )
    if not check:
        return True
    count, faults = disagreements(backend, open_backend("cpu"))
    _show("", f"{count - len(faults)} of {count} kernel checks agree with the CPU")
    for fault in faults:
        complain(name, DeviceError(fault, "pass --device cpu, and please report this"))
    return not faults


def _show_unusable(name: str, error: DeviceError) -> None:
    _show(name, f"cannot be used: {error.message}")
    _show("", f"hint: {error.hint}")


def _show(name: str, text: str) -> None:
    click.echo(f"{name:8}{text}")
