"""An operation is written once, as a routine: a generator that yields each step it wants and is sent the result.

`run_together` drives routines on arrays in memory, and `lazily.LazyDriver` on arrays that are read in blocks.
"""

from collections.abc import Callable, Generator, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from resizecli.backends.base import Array, Backend
from resizecli.backends.plan import Plan
from resizecli.image.lazy import LazyArray, Region, whole


class Call(NamedTuple):
    """The result of a plan."""

    plan: Plan
    array: Array
    operand: Array = None
    kept: bool = False  # Later calls build on the result, so it is worth storing even when working in blocks.


class Extrema(NamedTuple):
    """The least and the greatest finite value other than `nodata`, or (0, 0) if there is none."""

    array: Array
    skip_alpha: bool
    nodata: float | None = None


class Pointwise(NamedTuple):
    """`function(backend, *arrays)`, in which each pixel depends on that pixel alone."""

    function: Callable[..., Array]
    arrays: tuple[Array, ...]
    channels: int | None = None  # Of the result, if not the first array's.
    dtype: np.dtype | None = None  # Likewise.
    kept: bool = False  # As in Call.
    overwrites: bool = False  # The result takes the place of the first array, which an earlier step kept.
    block: tuple[int, ...] | None = None  # Each pixel of the result depends on a block of this shape instead.


class Level(NamedTuple):
    """The same array, as one of a series of halvings that are all written, finest first."""

    array: Array
    finer: Array = None  # The level that it is made from.


class Input(NamedTuple):
    """An array that is read only now, and let go when the routine drops it, so that many need the memory of one."""

    open: Callable[[], LazyArray]


class Nested(NamedTuple):
    """The result of another routine. Where arrays are in memory, `driver(backend, routine)` drives it."""

    routine: "Routine[Array]"
    driver: Callable[[Backend, "Routine[Array]"], Array]


class Scan(NamedTuple):
    """Show an array to `take(region, block)` on the host, in blocks that cover it once and keep channels together."""

    array: Array
    take: Callable[[Region, Any], None]


Step = Call | Extrema | Pointwise | Scan | Input | Nested | Level
T = TypeVar("T")
Routine = Generator[Step | list[Step], Any, T]  # A list of steps is answered with a list.


def together(routines: Sequence[Routine[T]]) -> Routine[list[T]]:
    """Advance the routines in rounds, so that the steps of each round can share a launch."""
    if len(routines) == 1:
        return [(yield from routines[0])]
    results: dict[int, T] = {}
    replies: dict[int, Any] = dict.fromkeys(range(len(routines)))
    while True:
        asked = {}
        for index, reply in replies.items():
            try:
                asked[index] = routines[index].send(reply)
            except StopIteration as finished:
                results[index] = finished.value
        if not asked:
            return [results[index] for index in range(len(routines))]
        answers = iter((yield [step for each in asked.values() for step in _listed(each)]))
        replies = {
            i: [next(answers) for _ in each] if type(each) is list else next(answers) for i, each in asked.items()
        }


def fetch(array: Array) -> Routine[np.ndarray]:
    """Bring a small array to the host."""
    blocks: list[tuple[Region, np.ndarray]] = []
    yield Scan(array, lambda region, block: blocks.append((region, block)))
    pixels = np.empty(array.shape, blocks[0][1].dtype)
    for region, block in blocks:
        pixels[region] = block
    return pixels


def drive(routine: Routine[T], answer: Callable[[list[Step]], list[Any]]) -> T:
    reply = None
    while True:
        try:
            asked = routine.send(reply)
        except StopIteration as finished:
            return finished.value
        reply = answer(asked) if isinstance(asked, list) else answer([asked])[0]


def as_plan(start: Callable[[Array], Routine[Array]]) -> Plan | None:
    """The one plan that a routine on one array amounts to, or None. The routine is run on stand-ins, with no pixels."""
    plan: Plan = ()
    routine = start(latest := object())
    try:
        step = next(routine)
        while isinstance(step, Call) and step.array is latest and step.operand is None:
            plan += step.plan
            step = routine.send(latest := object())
    except StopIteration as finished:
        if finished.value is latest:
            return plan
    return None


def run_together(backend: Backend, routines: Sequence[Routine[T]]) -> list[T]:
    """Run routines whose arrays are on the back end. It waits for the device only for extrema and scans."""

    def answer(steps: list[Step]) -> list[Any]:
        calls = [step for step in steps if isinstance(step, Call)]
        operands = [call.array if call.operand is None else call.operand for call in calls]
        if all(call.operand is None for call in calls):
            operands = []
        results = iter(calls and backend.run([call.plan for call in calls], [call.array for call in calls], operands))
        return [next(results) if isinstance(step, Call) else _at_once(backend, step) for step in steps]

    return drive(together(routines), answer)


def _at_once(backend: Backend, step: Extrema | Pointwise | Scan | Input | Nested | Level) -> Any:
    if isinstance(step, Level):
        return step.array
    if isinstance(step, Input):
        array = step.open()
        return backend.upload([array[whole(array.shape)]])[0]
    if isinstance(step, Nested):
        return step.driver(backend, step.routine)
    if isinstance(step, Scan):
        return step.take(whole(step.array.shape), backend.download([step.array])[0])
    if isinstance(step, Pointwise):
        return step.function(backend, *step.arrays)
    array = backend.upload([step.array[..., :-1]])[0] if step.skip_alpha else step.array
    return backend.extrema(array, step.nodata)


def _listed(asked: Step | list[Step]) -> list[Step]:
    return asked if isinstance(asked, list) else [asked]
