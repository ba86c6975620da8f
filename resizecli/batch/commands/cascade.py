"""Several sizes of one JPEG. A pass costs in proportion to its input, so a size is made from a larger one.

This is a shortcut of the same kind as decoding at reduced size, and any option but the size and the fit turns it off.
"""

from collections.abc import Sequence
from dataclasses import fields
from functools import lru_cache
from operator import attrgetter

from resizecli.batch.commands.handler import OutputFile, Result, displayed_size
from resizecli.formats.catalog import FORMATS
from resizecli.image.header import Header
from resizecli.ops.layout import Layout
from resizecli.ops.resize import planner
from resizecli.ops.resize.requests import Request, Resize, Size
from resizecli.ops.routine import Call, Routine

MARGIN = 1.5  # How many times larger that one must be for the second pass to cost almost no sharpness.

Link = tuple[OutputFile, OutputFile]  # A file, and the one that it is made from.

_other_options = attrgetter(*(each.name for each in fields(Resize) if each.name not in ("size", "fit", "no_enlarge")))
_DEFAULTS = _other_options(Resize())


def is_plain(request: Request) -> bool:
    return isinstance(request, Resize) and _other_options(request) == _DEFAULTS


def split(
    due: Sequence[Result], outlined: Sequence[Result], headers: Sequence[Header], reduction: int
) -> tuple[Sequence[Result], list[Link]]:
    """The results to make from the source, and how to make the rest.

    A larger result counts even if it is up to date, so that a resumed run writes the same bytes.
    """
    if len(outlined) == 1 or not (due and due[0].may_cascade):
        return due, []
    source = displayed_size(headers)
    sizes = {result: displayed_size(result.files[0].headers) for result in outlined if result.may_cascade}
    smaller = [each for each, size in sizes.items() if size[0] * reduction < source[0] and _shows_all(each, source)]
    smaller.sort(key=sizes.__getitem__)
    direct, links = dict.fromkeys(due), []
    for result in smaller:
        larger = next((each for each in smaller if _is_well_larger(sizes[each], sizes[result])), None)
        if result in direct and larger:
            del direct[result]
            direct[larger] = None
            links.append((result.files[0], larger.files[0]))
    return list(direct), links


def follow(links: list[Link]) -> Routine[None]:
    """Make these files, in as few rounds as their order allows."""
    while links:
        unmade = {file for file, _ in links}
        ready = [(file, larger) for file, larger in links if larger not in unmade]
        links = [(file, larger) for file, larger in links if larger in unmade]
        asked = [(larger, displayed_size(file.headers)) for file, larger in ready]
        distinct = dict.fromkeys(asked)  # One size may be wanted in several formats.
        made = dict(zip(distinct, (yield [_shrink(*each) for each in distinct]), strict=True))
        for (file, _), each in zip(ready, asked, strict=True):
            file.pixels = [made[each]]


def _shrink(larger: OutputFile, size: tuple[int, ...]) -> Call:
    (header,), (pixels,) = larger.headers, larger.pixels
    return Call(planner.plan(_stretch_to(size), Layout(header.shape, header.dtype)), pixels)


@lru_cache(maxsize=64)
def _stretch_to(size: tuple[int, ...]) -> Resize:
    return Resize(Size(size), fit="fill")


def _shows_all(result: Result, source: tuple[int, ...]) -> bool:
    """Neither cropped nor padded; nor in a format that may stream, which must give the same pixels either way."""
    (file,) = result.files
    covered = tuple(round(length * scale, 6) for length, scale in zip(source, file.scale, strict=False))
    return not any(file.offset) and covered == displayed_size(file.headers) and not FORMATS[file.format].writes_regions


def _is_well_larger(a: tuple[int, ...], b: tuple[int, ...]) -> bool:
    return all(long >= MARGIN * short for long, short in zip(a, b, strict=True))
