"""A formula's table, by the code of `filters/rows.py`."""

from collections.abc import Callable
from inspect import isfunction
from typing import Any

from llvmlite import ir
from numba import types

from resizecli.backends.cpu.kernels.primitives import Compiled, inlined, operation, pointer, set_int32
from resizecli.filters.curves import CURVES, Formula

as_float = operation(types.float64, lambda b, bits: b.bitcast(bits, ir.DoubleType()))
floats = operation(types.CPointer(types.float32), lambda b, address, i: pointer(b, address, ir.FloatType(), i))
doubles = operation(types.CPointer(types.float64), lambda b, address, i: pointer(b, address, ir.DoubleType(), i))


def _heights_from(curve: Compiled, number: int) -> Compiled:
    """A function that turns distances into heights. Each curve from `number` on has a loop, which LLVM vectorises."""
    if number == len(CURVES):
        return inlined(lambda formula, values, count: None)
    other = _heights_from(curve, number + 1)

    def heights(formula: Formula, values: Any, count: int) -> None:
        if formula.curve == number:
            for i in range(count):
                values[i] = curve(number, values[i], formula.cubic_a)
        else:
            other(formula, values, count)

    return inlined(heights)


def functions_in(source: str) -> dict[str, Any]:
    """The names that a module's text defines, with its functions compiled."""
    names: dict[str, Any] = {"__name__": __name__}
    exec(source, names)
    names |= {name: inlined(value) for name, value in names.items() if isfunction(value)}
    return names


def evaluate(source: str) -> Callable[..., None]:
    names = functions_in(source)
    first_sample, distance, fill_row = names["first_sample"], names["distance"], names["fill_row"]
    to_heights = _heights_from(names["curve"], 0)

    def kernel(
        curve: int, first_output: int, start: int, length: int,
        slope: int, intercept: int, radius: int, stretch: int, cubic_a: int, sharpening: int,
        outputs: int, taps: int, is_double: int, first: int, weights: int, scratch: int, pitch: int, group: int,
    ) -> None:  # fmt: skip
        """The formula's floats arrive as their bits, and `weights` points at zeros.

        `scratch` has `pitch` doubles for each of a `group` of outputs. The table's peak is left in the first.
        """
        formula = Formula(
            curve, first_output, start, length, as_float(slope), as_float(intercept),
            as_float(radius), as_float(stretch), as_float(cubic_a), as_float(sharpening),
        )  # fmt: skip
        peak = 0.0
        for top in range(0, outputs, group):
            count = min(group, outputs - top)
            for i in range(count):
                for k in range(pitch):
                    doubles(scratch, i * pitch)[k] = distance(formula, top + i, k)
            to_heights(formula, doubles(scratch, 0), count * pitch)
            for output in range(top, top + count):
                sample, heights = first_sample(formula, output, taps), doubles(scratch, (output - top) * pitch)
                set_int32(first, output, sample)
                if is_double:
                    total = fill_row(formula, output, heights, sample, taps, doubles(weights, output * taps), 1)
                else:
                    total = fill_row(formula, output, heights, sample, taps, floats(weights, output * taps), 1)
                peak = max(peak, total)
        doubles(scratch, 0)[0] = peak

    return kernel
