"""Pyramids of pictures larger than the memory budget.

Each level below the first is computed in blocks into a nameless file beside the output, so that the next need not go
back to the source. Everything else is computed as its writer asks for it.
"""

import math
import tempfile
import weakref
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from resizecli.backends.base import Backend
from resizecli.batch.commands.base import JobState, pixel_bytes
from resizecli.batch.worker import stream
from resizecli.formats.catalog import FORMATS
from resizecli.formats.common.raw import RawArray
from resizecli.formats.files import layout_of
from resizecli.formats.options import WriteOptions
from resizecli.formats.pyramid.manifest import settled
from resizecli.image.header import Picture
from resizecli.image.lazy import LazyArray, Mapped, Stored, block_shape, tiles, whole
from resizecli.ops.blocks import Computed
from resizecli.ops.pyramid.routines import Parts, Result, Routine, decompose, rebuild, turning
from resizecli.ops.pyramid.scheme import Scheme


def unstreamed_memory(work: JobState) -> int:
    """What the largest file holds whose format takes its pixels whole. Files are written one after another."""
    whole_files = [
        part for part in work.results[0].parts if (row := FORMATS.get(part.format or "")) and not row.writes_regions
    ]
    return 2 * max((pixel_bytes(part.headers) for part in whole_files), default=0)


def stream_pyramid(
    work: JobState, options: WriteOptions, backend: Backend, memory: int, progress: Callable[[float], None]
) -> Parts:
    """The parts, as lazy arrays. `options` are those that may change the source's colours."""
    header, scheme = work.reader.headers[0], work.results[0].parts[0].detail.scheme
    source = settled(Picture(header, work.reader.array()), options).pixels
    assert isinstance(source, LazyArray)
    filled = (
        Mapped(source, partial(np.nan_to_num, posinf=0, neginf=0), source.dtype) if scheme.dtype.kind == "f" else None
    )
    budget = stream.block_budget(work.reader, backend, memory)
    worker = _BlockWorker(work, scheme, backend, budget, progress)
    parts = worker.run(decompose(scheme, source, filled, turning(layout_of(header))))
    return {name: worker.metered(part) for name, part in parts.items()}


def stream_rebuilt(
    work: JobState, gains: Sequence[float], backend: Backend, memory: int, progress: Callable[[float], None]
) -> LazyArray:
    pyramid = work.reader
    worker = _BlockWorker(work, pyramid.scheme, backend, stream.block_budget(pyramid, backend, memory), progress)
    return worker.metered(worker.run(rebuild(pyramid.scheme, pyramid.parts, gains)))


class _BlockWorker:
    def __init__(
        self, work: JobState, scheme: Scheme, backend: Backend, budget: int, progress: Callable[[float], None]
    ) -> None:
        # A band is computed from a block of another lazy array, which has the other half.
        self._backend, self._budget = backend, budget // 2
        files = work.results[0].parts
        written = [header.shape for file in files for header in file.headers if file.template is None]
        kept = [scheme.shape_at(level) for level in range(1, scheme.levels)]
        self._meter = stream.Meter(sum(map(math.prod, written + kept)), progress)
        # The system's temporary folder is often small, or is itself memory.
        folders = () if files[0].path == "-" else Path(files[0].path).absolute().parents
        self._folder = next(filter(Path.is_dir, folders), None)

    def run(self, routine: Routine[Result]) -> Result:
        reply: LazyArray | None = None
        while True:
            try:
                call = routine.send(reply)
            except StopIteration as finished:
                return finished.value
            reply = Computed(call.array, call.plan, self._backend, self._budget, call.operand)
            if call.kept:
                reply = self._spooled(self.metered(reply))

    def metered(self, array: LazyArray) -> Computed:
        computed = array if isinstance(array, Computed) else Computed(array, (), self._backend, self._budget)
        return replace(computed, finished=self._meter)

    def _spooled(self, array: LazyArray) -> Stored:
        file = tempfile.TemporaryFile(dir=self._folder)  # noqa: SIM115
        raw = RawArray(file, 0, array.shape, array.dtype)
        weakref.finalize(raw, file.close)
        for region in tiles(whole(array.shape), block_shape(array, self._budget)):
            raw.write(region, array[region])
        return Stored(raw.read, array.shape, array.dtype, raw.grain())
