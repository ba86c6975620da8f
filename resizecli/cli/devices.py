"""`resizecli devices`: where work can run."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

import click

from resizecli.cli import options, usage
from resizecli.cli.report import complain
from resizecli.errors import DeviceError

if TYPE_CHECKING:
    from resizecli.backends.cuda.selfcheck import Check

FAULT_HINT = "pass --device cpu, and please report this"


@click.command(
    cls=usage.Command,
    examples=[("What is here", "resizecli devices"), ("Test each GPU after an update", "resizecli devices --check")],
)
@usage.option("--check", group=options.EVERYDAY, is_flag=True, help="Test each GPU's kernels and JPEG codecs.")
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
    from resizecli.backends.cuda.selfcheck import kernel_checks
    from resizecli.formats.jpeg import nvjpeg
    from resizecli.formats.jpeg.nvjpeg_check import jpeg_checks

    try:
        backend = cuda.open_device(name)
    except DeviceError as error:
        _show_unusable(name, error)
        return False
    _show(name, backend.describe())
    codecs = nvjpeg.library()
    _show("", f"nvImageCodec {codecs.__version__} is installed" if codecs else "JPEG on the CPU: no nvImageCodec")
    if not check:
        return True
    try:
        kernels_agree = _show_checks(name, "kernel", kernel_checks(backend, open_backend("cpu")))
        with backend.using(stream := backend.new_stream()):
            codec = nvjpeg.Codec(codecs, backend, stream, threads=1) if codecs else None
            jpeg_agrees = _show_checks(name, "JPEG", jpeg_checks(backend, codec))
    except Exception as error:  # CuPy's compiler, driver and runtime errors have no other common base.
        complain(name, DeviceError(f"the checks stopped: {cuda.first_line(error)}", FAULT_HINT))
        return False
    if codec and codec.decoded_by:
        _show("", f"JPEG was decoded by the {' and the '.join(codec.decoded_by)} decoder")
    return kernels_agree and jpeg_agrees


def _show_checks(name: str, kind: str, checks: Iterable["Check"]) -> bool:
    checks = list(checks)
    faults = [f"{check.name} {check.fault}" for check in checks if check.fault]
    _show("", f"{len(checks) - len(faults)} of {len(checks)} {kind} checks agree with the CPU")
    for fault in faults:
        complain(name, DeviceError(fault, FAULT_HINT))
    return not faults


def _show_unusable(name: str, error: DeviceError) -> None:
    _show(name, f"cannot be used: {error.message}")
    _show("", f"hint: {error.hint}")


def _show(name: str, text: str) -> None:
    click.echo(f"{name:8}{text}")
