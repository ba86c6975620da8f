"""`warm`."""

from itertools import product
from typing import Any

import numpy as np

from resizecli.api import pyramids, regridding, resizing
from resizecli.backends.cpu import machine_code, png_filters
from resizecli.errors import RequestError
from resizecli.ops.pyramid.request import FUSIONS
from resizecli.ops.resize.requests import DTYPES


def warm(*dtypes: Any) -> None:
    """Compile the CPU kernels for pictures, volumes and pyramids of these types, by default uint8, into the cache.

    Each argument is a type or a list of types.
    """
    names = [_name(one) for each in dtypes for one in (each if isinstance(each, list | tuple) else [each])]
    with machine_code.one_compiler():
        for name in names or ["uint8"]:
            for channels in (1, 2, 3, 4):
                picture = np.zeros((80, 80, channels), name)
                resizing.resize(picture, (9, 9), alpha=channels % 2 == 0, device="cpu")
                for layout, floats in product(("HWC", "CHW"), ("float32", "float16")) if channels % 2 else ():
                    resizing.resize(picture, (9, 9), mean=0, dtype=floats, out_layout=layout, device="cpu")
                pyramids.reconstruct(pyramids.laplacian_pyramid(picture, levels=3, device="cpu"), device="cpu")
                for by in FUSIONS if channels % 2 else ():
                    pyramids.fuse([picture], by, device="cpu")
                if name in ("uint8", "uint16"):
                    png_filters.unfilter(np.zeros((1, 1 + picture[0].nbytes), np.uint8), picture[0, 0].nbytes)
            resizing.resize(np.zeros((4, 4, 4), name), (3, 3, 3), device="cpu")
            for filter, step in product(
                ("nearest", "linear", "cubic"), (0.5, 2)
            ):  # At an angle; a shrink reads floats.
                slant = np.array([[step, 0.1, 0, 0], [0, step, 0, 0], [0, 0, step, 0], [0, 0, 0, 1]])
                regridding.regrid(np.zeros((4, 4, 4), name), np.eye(4), (3, 3, 3), slant, filter=filter, device="cpu")


def _name(dtype: Any) -> str:
    try:
        name = np.dtype(dtype).name
    except TypeError:
        name = str(dtype)
    if name not in DTYPES:
        raise RequestError(f"there are no kernels for the type {name!r}", hint=f"choose from {', '.join(DTYPES)}")
    return name
