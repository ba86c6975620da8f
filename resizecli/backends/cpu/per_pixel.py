"""The kernels of `backends/pixels.py` on the CPU."""

import functools
import math
import struct
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from resizecli.backends import pixels
from resizecli.backends.cpu import threads
from resizecli.backends.cpu.launch import address
from resizecli.backends.cpu.machine_code import Kernel, kernels

ARGUMENTS = struct.Struct("2q d 3q")


@functools.cache
def _kernel(name: str, channels: int, colours: int, dtypes: tuple[np.dtype, ...]) -> Kernel:
    source = Path(pixels.__file__).read_text(encoding="utf-8")
    return kernels(("per_pixel.loop", (source, name, channels, colours, tuple(dtype.name for dtype in dtypes))))[0]


def run(name: str, form: pixels.Form, arrays: Sequence[np.ndarray], cores: int) -> None:
    kernel = _kernel(name, form.channels, form.colours, tuple(array.dtype for array in arrays))
    addresses = [address(arrays[index]) for index in (0, 1, -1)]
    cores = threads.worth(cores, arrays[0].nbytes)

    def apply(span: slice) -> None:
        kernel.call(ARGUMENTS.pack(span.start, span.stop, form.white, *addresses))

    threads.each(apply, threads.spans(math.prod(arrays[0].shape[:-1]), cores), cores)
