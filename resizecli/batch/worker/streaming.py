"""A job that is larger than the memory budget: its results become lazy arrays, which their writers pull in blocks."""

import math
import sys
import tempfile
import weakref
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from resizecli.backends import open_backend
from resizecli.backends.base import Backend
from resizecli.batch.commands.handler import Handler
from resizecli.batch.worker.state import JobState
from resizecli.formats.common.raw import RawArray
from resizecli.formats.reader import Reader
from resizecli.image.lazy import LazyArray, Region, Shape, Stored
from resizecli.ops import lazily
from resizecli.ops.routine import together

_BAND_BUDGET = 16 << 20


def stream(handler: Handler, state: JobState, backend: Backend, budget: int, progress: Callable[[float], None]) -> None:
    """Give each file that is due lazy pixels, of which no block needs more than `budget` bytes."""
    files = [file for result in state.due for file in result.files]
    samples = sum(math.prod(header.shape) for file in files if file.template is None for header in file.headers)
    if all(sizes := [result.block_bytes for result in state.due]):
        budget = min(budget, max(sizes))
    elif is_read_in_bands(state.reader):
        budget = min(budget, _BAND_BUDGET)
    driver = lazily.LazyDriver(backend, budget, partial(_spool, files[0].path), samples, progress)
    arrays, check = handler.arrays(state.reader, state.reduction), state.reader.postpone_check()
    driver.run(handler.run(list(state.due), state.outlined, state.reader, arrays, state.reduction))
    for file in files:
        file.pixels = [driver.for_writing(array, check) for array in file.pixels]


def is_read_in_bands(reader: Reader) -> bool:
    """Whether it is one picture that is decoded from the top, for which large blocks would gain nothing."""
    return reader.is_sequential and [len(header.shape) for header in reader.headers] == [3]


def bytes_read(handler: Handler, state: JobState, budget: int = sys.maxsize) -> int | None:
    """What streaming would read of the source. None if it would need a pass of its own, as for a range."""
    arrays = handler.arrays(state.reader, state.reduction)
    routines = [result.compute(arrays, state.reduction) for result in state.due]
    return lazily.bytes_read(together(routines), arrays, open_backend("cpu"), budget)


def _spool(output: str, shape: Shape, dtype: np.dtype) -> tuple[LazyArray, Callable[[Region, np.ndarray], None]]:
    """A nameless file beside the output, since the system's temporary folder is often small, or is itself memory."""
    folder = None if output == "-" else next(filter(Path.is_dir, Path(output).absolute().parents))
    file = tempfile.TemporaryFile(buffering=4096, dir=folder)  # noqa: SIM115  Python 3.14 would take 128K for each.
    raw = RawArray(file, 0, shape, dtype)
    weakref.finalize(raw, file.close)
    return Stored(raw.read, shape, dtype, raw.grain()), raw.write
