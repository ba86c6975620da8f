"""Resize and crop pictures and volumes, and build Laplacian pyramids, on the CPU or a GPU."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from resizecli.errors import DeviceError, FormatError, RequestError, ResizeError

if TYPE_CHECKING:
    from resizecli.api.folders import resize_files
    from resizecli.api.loading import load
    from resizecli.api.pyramids import Pyramid, blend, fuse, gaussian_pyramid, laplacian_pyramid, reconstruct
    from resizecli.api.regridding import regrid
    from resizecli.api.resizing import crop, resize
    from resizecli.api.warming import warm

__version__ = "0.2.0"
__all__ = [
    "DeviceError",
    "FormatError",
    "Pyramid",
    "RequestError",
    "ResizeError",
    "blend",
    "crop",
    "fuse",
    "gaussian_pyramid",
    "laplacian_pyramid",
    "load",
    "reconstruct",
    "regrid",
    "resize",
    "resize_files",
    "warm",
]
_MODULES = {
    "resize": "resizing",
    "crop": "resizing",
    "load": "loading",
    "resize_files": "folders",
    "regrid": "regridding",
    "warm": "warming",
}


def __getattr__(name: str) -> Any:
    """Import the functions on first use, so that `--help` loads no array library."""
    if name not in __all__:
        raise AttributeError(f"module 'resizecli' has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"resizecli.api.{_MODULES.get(name, 'pyramids')}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
