"""Resize and crop pictures and volumes, and build Laplacian pyramids, on the CPU or a GPU."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from resizecli.errors import DeviceError, RequestError, ResizeError

if TYPE_CHECKING:
    from resizecli.api.pyramids import Pyramid, blend, fuse, gaussian_pyramid, laplacian_pyramid, reconstruct
    from resizecli.api.regridding import regrid
    from resizecli.api.resizing import crop, resize
    from resizecli.api.warming import warm

__version__ = "0.1.0"
__all__ = [
    "DeviceError",
    "Pyramid",
    "RequestError",
    "ResizeError",
    "blend",
    "crop",
    "fuse",
    "gaussian_pyramid",
    "laplacian_pyramid",
    "reconstruct",
    "regrid",
    "resize",
    "warm",
]


def __getattr__(name: str) -> Any:
    """Import the functions on first use, so that `--help` loads no array library."""
    if name not in __all__:
        raise AttributeError(f"module 'resizecli' has no attribute {name!r}")
    module = {"resize": "resizing", "crop": "resizing", "warm": "warming", "regrid": "regridding"}.get(name, "pyramids")
    globals()[name] = getattr(import_module(f"resizecli.api.{module}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
