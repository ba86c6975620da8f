"""One output's weights. Numba compiles this text for the CPU, and `cuda/translation.py` turns it into CUDA.

So it keeps to scalar arithmetic, `range` loops and one type for each variable. `sampling/windows.py` has the same
windows in NumPy, for the other borders and for libraries whose arithmetic is reproduced.
"""

from math import ceil, exp, floor, pi  # noqa: F401 (A curve may use any of these.)
from typing import Any

from resizecli.filters.curves import Formula


def squared(x: float) -> float:
    return x * x


def where(condition: bool, yes: float, no: float) -> float:
    return yes if condition else no


def sin(angle: float) -> float:
    """Taylor's series, which vectorises and gives the same bits on every device."""
    turns = angle * (0.5 / pi)
    turns = turns - (turns + 6755399441055744.0 - 6755399441055744.0)  # Adding 1.5 * 2^52 rounds to a whole number.
    x = min(max(turns, -0.5 - turns), 0.5 - turns) * (2 * pi)
    s = x * x
    late = 1 / 39916800 - s * (1 / 6227020800 - s * (1 / 1307674368000 - s * (1 / 355687428096000 - s * 8.1229e-18)))
    early = 1 - s * (1 / 6 - s * (1 / 120 - s * (1 / 5040 - s * (1 / 362880))))
    return x * (early - squared(s * s) * s * late)


def cos(angle: float) -> float:
    return sin(angle + pi / 2)


def curve(number: int, d: float, a: float) -> float:
    return NotImplemented  # `rows_source` puts the curves here.


def centre_of(f: Formula, output: int) -> float:
    return (f.first_output + output) * f.slope + f.intercept


def window_start(f: Formula, output: int) -> int:
    """A sample that lies at the filter's very end, give or take rounding, is left out."""
    return floor(centre_of(f, output) + (1 + 1e-9 - f.radius * f.stretch))


def first_sample(f: Formula, output: int, taps: int) -> int:
    """Where this output's window starts, once it is held inside the source."""
    return f.start + min(max(window_start(f, output), 0), f.length - taps)


def distance(f: Formula, output: int, k: int) -> float:
    """How far sample k of the output's window is from its centre, in the curve's units."""
    return max(abs(window_start(f, output) - centre_of(f, output) + k) * (1 / f.stretch), 1e-15)


def fill_row(f: Formula, output: int, heights: Any, first: int, taps: int, row: Any, step: int) -> float:
    """Set `row[t * step]`, which was 0, to the weight of sample `first + t`. Return the sum of absolute weights.

    `heights[k]` is the curve at `distance(f, output, k)`.
    """
    centre = centre_of(f, output)
    start = window_start(f, output)
    count = ceil(centre + (f.radius * f.stretch - 1e-9)) - start
    noise = 1e-12 + 4e-15 * abs(centre)  # Zeros must be exact, to keep a NaN out and to show where a window ends.
    before = 0.0
    here = heights[0]
    folded = 0.0
    last_tap = -1
    for k in range(count):
        after = heights[k + 1] if k + 1 < count else 0.0
        weight = here - f.sharpening * (before + after)
        tap = min(max(f.start + start + k - first, 0), taps - 1)  # Samples past an edge add to the edge's weight.
        folded = (weight if abs(weight) > noise else 0.0) + (folded if tap == last_tap else 0.0)
        row[tap * step] = folded
        before = here
        here = after
        last_tap = tap
    total = 0.0
    peak = 0.0
    for t in range(taps):
        total = total + row[t * step]
    for t in range(taps):
        row[t * step] = row[t * step] / total
        peak = peak + abs(row[t * step])
    return peak
