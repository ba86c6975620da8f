"""`resize` and `crop` on a source, or into a result, that is larger than the memory budget."""

import math
from collections.abc import Callable

from resizecli.backends.base import Backend
from resizecli.batch.commands.base import JobState, pixel_bytes
from resizecli.errors import ResizeError
from resizecli.formats.catalog import FORMATS
from resizecli.formats.reader import Reader
from resizecli.image.lazy import Region, extent, whole
from resizecli.ops import blocks
from resizecli.ops.blocks import Computed
from resizecli.ops.layout import Layout
from resizecli.ops.resize import planner
from resizecli.ops.resize.requests import Crop, Request

_GRAINS_AT_ONCE = 4  # A budget below a few strips or chunks would decode each of them many times over.
_WORTH_SKIPPING = 1 << 25


def least_memory(reader: Reader, reduction: int = 1) -> int:
    """The bytes that reading by region holds, however small the regions are."""
    if not reader.streams:
        return 2 * pixel_bytes(reader.headers) // reduction**2
    grains = (math.prod(reader.grain(series)) * header.dtype.itemsize for series, header in enumerate(reader.headers))
    return _GRAINS_AT_ONCE * max(grains)


def block_budget(reader: Reader, backend: Backend, memory: int) -> int:
    """The bytes for one block: this worker's share, within what a GPU has free."""
    budget = max(memory, least_memory(reader)) if reader.streams else memory
    return budget if backend.name == "cpu" else min(budget, backend.free_memory() // 2)  # type: ignore[attr-defined]


class Meter:
    """Turns finished regions into the fraction of all the samples that is done."""

    def __init__(self, samples: int, report: Callable[[float], None]) -> None:
        self._samples, self._report, self._done = samples, report, 0

    def __call__(self, region: Region) -> None:
        self._done += math.prod(extent(region))
        self._report(min(1.0, self._done / self._samples))


def streamed_memory(work: JobState) -> int | None:
    """The bytes that must be held whole even so; None if that is everything."""
    parts = [result.parts[0] for result in work.results]
    held = [part for part in parts if not FORMATS[part.format or ""].writes_regions]
    if not work.reader.streams and len(held) == len(parts):
        return None
    # Results are written one after another.
    return least_memory(work.reader, work.reduction) + 2 * max((pixel_bytes(part.headers) for part in held), default=0)


def reads_little(work: JobState) -> bool:
    """Whether the results need so little of a large source, as a crop may, that it is best read by region."""
    reader = work.reader
    if not reader.streams or (size := pixel_bytes(reader.headers)) < _WORTH_SKIPPING:
        return False
    needed = 0
    for result in work.results:
        for series, (layout, outline) in enumerate(result.parts[0].detail):
            if outline.needs_extrema or needed > size // 2:
                return False
            plan = planner.plan(result.output.variant.request, layout, work.reduction, None)
            region, _ = blocks.narrow(plan, whole(outline.shape))
            needed += reader.array(series).cost(extent(region))[1]
    return needed <= size // 2


def _skips_alpha(request: Request, layout: Layout) -> bool:
    """Alpha has no part in a range."""
    resize = request.resize if isinstance(request, Crop) else request
    return bool(layout.alpha and resize and resize.range)


def stream_resize(work: JobState, backend: Backend, memory: int, progress: Callable[[float], None]) -> None:
    """Give each result pixels that are computed as its writer asks for them."""
    reader = work.reader
    budget = block_budget(reader, backend, memory)
    sources = [reader.array(series, work.reduction) for series in range(len(reader.headers))]
    # What to look through first: a series, and whether to leave out its alpha.
    surveys = {
        (series, _skips_alpha(result.output.variant.request, layout))
        for result in work.results
        for series, (layout, outline) in enumerate(result.parts[0].detail)
        if outline.needs_extrema
    }
    shapes = [header.shape for result in work.results for header in result.parts[0].headers]
    meter = Meter(sum(map(math.prod, shapes + [sources[series].shape for series, _ in surveys])), progress)
    extrema = {survey: blocks.extrema(sources[survey[0]], budget, survey[1], meter) for survey in surveys}

    for result in work.results:
        request, part = result.output.variant.request, result.parts[0]
        try:
            for series, (layout, outline) in enumerate(part.detail):
                found = extrema[series, _skips_alpha(request, layout)] if outline.needs_extrema else None
                plan = planner.plan(request, layout, work.reduction, found)
                part.pixels.append(Computed(sources[series], plan, backend, budget, finished=meter))
        except ResizeError as error:
            work.fail(error, result)
