"""Results whose geometry depends on pixels, as after --trim. Until those are seen, a result's outline is a guess."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import lru_cache

import numpy as np

from resizecli.backends import open_backend
from resizecli.backends.base import Array
from resizecli.backends.plan import X, Y
from resizecli.batch.commands.handler import Result, alike
from resizecli.errors import RequestError, ResizeError
from resizecli.formats.reader import Reader
from resizecli.image.lazy import LazyArray, Region, Shape, Stored
from resizecli.ops import lazily
from resizecli.ops.resize import routine
from resizecli.ops.resize.requests import scaling_of
from resizecli.ops.resize.routine import Scene
from resizecli.ops.routine import Routine, together

_BUDGET = 64 << 20  # Bytes, for a look at the pixels before a job is admitted.


def settle(results: Sequence[Result], arrays: Sequence[Array]) -> Routine[None]:
    """Make the choices of these results, and correct them or give them their errors."""
    yield from together([_settle_alike(group, arrays) for group in alike(results)])


def settle_now(reader: Reader, result: Result) -> None:
    driver = lazily.LazyDriver(open_backend("cpu"), _BUDGET, _spool, samples=1, progress=lambda _: None)
    driver.run(settle([result], _arrays(reader)))
    if result.error:
        raise result.error


def may_change(scene: Scene, fields: Iterable[str]) -> bool:
    """Whether a choice could change one of these template fields. The extremes are one row and one column."""
    if not any(stage.resizes for stage in scaling_of(scene.request).stages):
        return False
    *frames, height, width, channels = scene.layout.shape
    axes = [axis for name, axis in (("width", X), ("height", Y)) if name in fields]
    with suppress(RequestError):
        parts = [scene.layout._replace(shape=(*frames, *sides, channels)) for sides in ((1, width), (height, 1))]
        shapes = [routine.outline(scene._replace(layout=layout)).shape for layout in (scene.layout, *parts)]
        return any(shape[axis] != shapes[0][axis] for shape in shapes for axis in axes)
    return bool(axes)


def _spool(shape: Shape, dtype: np.dtype) -> tuple[LazyArray, Callable[[Region, np.ndarray], None]]:
    """Choosing keeps only small arrays, so they stay in memory."""
    held = np.empty(shape, dtype)
    return Stored(held.__getitem__, shape, dtype), held.__setitem__


@lru_cache(maxsize=1)  # A source's results are outlined one after another, and share a decode.
def _arrays(reader: Reader) -> list[LazyArray]:
    return [reader.array(series) for series in range(len(reader.headers))]


def _settle_alike(results: Sequence[Result], arrays: Sequence[Array]) -> Routine[None]:
    guesses: Sequence[Scene] = results[0].compute  # type: ignore[assignment]
    scenes = yield from together([routine.choose(*each) for each in zip(guesses, arrays, strict=True)])
    for result in results:
        assert result.revise
        try:
            result.revise(result, tuple(scenes))
            result.revise = None
        except ResizeError as error:
            result.error = error
