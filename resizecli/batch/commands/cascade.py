"""Several sizes of one JPEG. A pass costs in proportion to its input, so a size is made from a larger one.

This is a shortcut of the same kind as decoding at reduced size, and any option but the size and the fit turns it off.
"""

from functools import lru_cache

from resizecli.backends.base import Backend
from resizecli.batch.commands.base import JobState, OutputFile, Result, displayed_size
from resizecli.formats.catalog import FORMATS
from resizecli.ops.layout import Layout
from resizecli.ops.resize import planner
from resizecli.ops.resize.requests import Request, Resize, Size

MARGIN = 1.5  # How many times larger that one must be for the second pass to cost almost no sharpness.

Link = tuple[OutputFile, OutputFile]  # A part, and the one that it is made from.


def split(work: JobState) -> tuple[list[Result], list[Link]]:
    """The results to make from the source, and how to make the rest.

    A larger result counts even if it is up to date, so that a resumed run writes the same bytes.
    """
    if not _is_plain(work.results[0].output.variant.request):
        return work.results, []
    source = displayed_size(work.reader.headers)
    whole = [
        r
        for r in work.outlined
        if _shows_all(r, source) and displayed_size(r.parts[0].headers)[0] * work.reduction < source[0]
    ]
    whole.sort(key=lambda result: displayed_size(result.parts[0].headers))
    direct, links = {id(result): result for result in work.results}, []
    for result in whole:
        if id(result) in direct and (larger := next((r for r in whole if _is_well_larger(r, result)), None)):
            del direct[id(result)]
            direct[id(larger)] = larger
            links.append((result.parts[0], larger.parts[0]))
    return list(direct.values()), links


def follow(backend: Backend, links: list[Link]) -> None:
    """Make these parts, in as few batches as their order allows."""
    while links:
        unmade = {id(part) for part, _ in links}
        ready = [link for link in links if id(link[1]) not in unmade]
        links = [link for link in links if id(link[1]) in unmade]
        plans = [
            planner.plan(
                _stretch_to(displayed_size(part.headers)), Layout(larger.headers[0].shape, larger.headers[0].dtype)
            )
            for part, larger in ready
        ]
        for (part, _), pixels in zip(ready, backend.run(plans, [larger.pixels[0] for _, larger in ready]), strict=True):
            part.pixels = [pixels]


@lru_cache(maxsize=64)
def _is_plain(request: Request) -> bool:
    return isinstance(request, Resize) and request == Resize(
        request.size, fit=request.fit, no_enlarge=request.no_enlarge
    )


@lru_cache(maxsize=64)
def _stretch_to(size: tuple[int, ...]) -> Resize:
    return Resize(Size(size), fit="fill")


def _shows_all(result: Result, source: tuple[int, ...]) -> bool:
    """Neither cropped nor padded; nor in a format that may stream, which must give the same pixels either way."""
    part = result.parts[0]
    covered = tuple(round(length * scale, 6) for length, scale in zip(source, part.scale, strict=False))
    return (
        not any(part.offset)
        and covered == displayed_size(part.headers)
        and not FORMATS[part.format or ""].writes_regions
    )


def _is_well_larger(a: Result, b: Result) -> bool:
    return all(
        long >= MARGIN * short
        for long, short in zip(displayed_size(a.parts[0].headers), displayed_size(b.parts[0].headers), strict=True)
    )
