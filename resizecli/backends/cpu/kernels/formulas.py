"""A formula's table, by the code of `filters/rows.py`."""

from collections.abc import Callable
from inspect import isfunction
from typing import Any

from llvmlite import ir
from numba import types

from resizecli.backends.cpu.kernels.primitives import inlined, operation, pointer, set_int32
from resizecli.filters.curves import Formula

as_float = operation(types.float64, lambda b, bits: b.bitcast(bits, ir.DoubleType()))
floats = operation(types.CPointer(types.float32), lambda b, address, i: pointer(b, address, ir.FloatType(), i))
doubles = operation(types.CPointer(types.float64), lambda b, address, i: pointer(b, address, ir.DoubleType(), i))


def evaluate(source: str) -> Callable[..., None]:
    names: dict[str, Any] = {"__name__": __name__}
    exec(source, names)
    names |= {name: inlined(value) for name, value in names.items() if isfunction(value)}
    first_sample, fill_row = names["first_sample"], names["fill_row"]

    def kernel(
        curve: int, first_output: int, start: int, length: int,
        slope: int, intercept: int, radius: int, stretch: int, cubic_a: int, sharpening: int,
        outputs: int, taps: int, is_double: int, first: int, weights: int, peak: int,
    ) -> None:  # fmt: skip
        """The formula's floats arrive as their bits. `weights` and `peak` point at zeros."""
        formula = Formula(
            curve, first_output, start, length, as_float(slope), as_float(intercept),
            as_float(radius), as_float(stretch), as_float(cubic_a), as_float(sharpening),
        )  # fmt: skip
        most = 0.0
        for output in range(outputs):
            sample = first_sample(formula, output, taps)
            set_int32(first, output, sample)
            if is_double:
                most = max(most, fill_row(formula, output, sample, taps, doubles(weights, output * taps), 1))
            else:
                most = max(most, fill_row(formula, output, sample, taps, floats(weights, output * taps), 1))
        doubles(peak, 0)[0] = most

    return kernel
