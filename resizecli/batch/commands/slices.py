"""A result as a file for each position on the axes that the output's template names, as with {z}."""

from collections.abc import Iterable, Sequence
from itertools import product
from typing import Any

from resizecli.backends.base import Array
from resizecli.batch.commands.handler import OutputFile, Result
from resizecli.errors import RequestError
from resizecli.formats.selection import View
from resizecli.formats.turning import held, positions_on
from resizecli.image.lazy import Arranged, LazyArray, Stored, whole
from resizecli.ops.routine import Routine


def split(result: Result, fields: Iterable[str]) -> None:
    """The first file describes the whole result. Files that an earlier guess at it made are kept, with their paths."""
    first, names = result.files[0], sorted(fields, key="tzc".index)
    if len(first.headers) > 1:
        raise RequestError(f"it holds {len(first.headers)} series", f"choose one for {{{names[0]}}} with --series")
    everything, offset = View.of(first.headers[0], 0), first.offset
    places = list(product(*(range(positions_on(everything.header, name.upper())) for name in names)))
    result.files += [OutputFile(first.format, []) for _ in places[len(result.files) :]]
    slicing = _Slicing(result.compute)  # type: ignore[arg-type]
    slicing.render, slicing.views = result.compute, []
    for file, place in zip(result.files, places, strict=True):
        index = dict(zip(map(str.upper, names), place, strict=True))
        slicing.views.append(view := held(everything, index))
        file.headers, file.fields = [view.header], dict(zip(names, map(str, place), strict=True))
        file.scale, file.offset = first.scale, (*offset[:2], *(z - index.get("Z", 0) for z in offset[2:]))
    result.compute, result.unchanged, result.may_cascade = slicing, False, False


class _Slicing(tuple[Any, ...]):
    """A result's `compute`. It holds the same scenes as the one that it replaces, so that they can still be revised."""

    render: Any
    views: list[View]

    def __call__(self, arrays: Sequence[Array], reduction: int) -> Routine[list[list[Array]]]:
        ((array,),) = yield from self.render(arrays, reduction)
        if isinstance(array, LazyArray):
            return [[Arranged(array, view.order, view.start)] for view in self.views]
        parts = (Arranged(Stored(array.__getitem__, array.shape, array.dtype), it.order, it.start) for it in self.views)
        return [[part[whole(part.shape)].copy()] for part in parts]
