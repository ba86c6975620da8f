"""A table that is described by a few numbers, so that planning a new size costs almost nothing."""

from functools import cache
from types import ModuleType
from typing import Any

from resizecli.backends.plan import Weights
from resizecli.filters.curves import Formula


class FormulaWeights(Weights):
    """A GPU works the weights out for itself. On the host they are worked out when they are first read."""

    def __init__(self, formula: Formula, source_length: int, outputs: int, taps: int, is_double: bool) -> None:
        self.formula, self.is_double = formula, is_double
        self.source_length, self.outputs, self.taps = source_length, outputs, taps
        self.stride, self.derived = abs(formula.slope), {}

    first = property(lambda self: self._numbers()[0])
    weights = property(lambda self: self._numbers()[1])
    peak = property(lambda self: self._numbers()[2])

    def _numbers(self) -> tuple[Any, ...]:
        # Kernels hold addresses into these arrays, so two threads that make them at once must keep the same ones.
        return self.derived.get("numbers") or self.derived.setdefault(
            "numbers", _cpu().evaluate(self.formula, self.outputs, self.taps, self.is_double)
        )


@cache
def _cpu() -> ModuleType:
    from resizecli.backends.cpu import formulas

    return formulas
