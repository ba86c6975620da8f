"""Where plans are carried out."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from resizecli.backends.base import Backend


def open_backend(device: str, threads: int = 1) -> "Backend":
    """The back end for `cpu`, `cuda` or `cuda:N`. Raises DeviceError, saying what is missing, rather than fall back.

    The calling thread's current GPU stays as it was. Threads that are the program's own use `cuda.open_device`.
    """
    if device == "cpu":
        from resizecli.backends.cpu import CpuBackend

        return CpuBackend(threads)

    from resizecli.backends.cuda import open_device

    return open_device(device, bind=False)
