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
    """Taylor's series, which is quicker than the C library and gives the same bits on every device."""
    turns = floor(angle * (1 / pi) + 0.5)
    x = angle - turns * pi
    s = x * x
    late = 1 / 39916800 - s * (1 / 6227020800 - s * (1 / 1307674368000 - s * (1 / 355687428096000 - s * 8.1229e-18)))
    early = 1 - s * (1 / 6 - s * (1 / 120 - s * (1 / 5040 - s * (1 / 362880))))
    return (1 - 2 * (turns & 1)) * x * (early - squared(s * s) * s * late)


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


def fill_row(f: Formula, output: int, first: int, taps: int, row: Any, step: int) -> float:
    """Set `row[t * step]`, which was 0, to the weight of sample `first + t`. Return the sum of absolute weights."""
    centre = centre_of(f, output)
    start = window_start(f, output)
    stop = max(ceil(centre + (f.radius * f.stretch - 1e-9)), start + 1)
    per_sample = 1 / f.stretch
    noise = 1e-12 + 4e-15 * abs(centre)  # Zeros must be exact, to keep a NaN out and to show where a window ends.
    before = 0.0
    here = 0.0
    folded = 0.0
    last_tap = -1
    for i in range(start, stop + 1):  # Sharpening needs both neighbours, so sample i - 1 is stored.
        after = curve(f.curve, max(abs(i - centre) * per_sample, 1e-15), f.cubic_a) if i < stop else 0.0
        after = after if abs(after) > noise else 0.0
        if i > start:
            tap = min(max(f.start + i - 1 - first, 0), taps - 1)
            folded = here - f.sharpening * (before + after) + (folded if tap == last_tap else 0.0)
            row[tap * step] = folded
            last_tap = tap
        before = here
        here = after
    total = 0.0
    peak = 0.0
    for t in range(taps):
        total = total + row[t * step]
    for t in range(taps):
        row[t * step] = row[t * step] / total
        peak = peak + abs(row[t * step])
    return peak
