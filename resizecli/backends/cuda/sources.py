"""The kernels' source text, and its compilation through CuPy."""

import functools
import re
from importlib import resources
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from resizecli.backends.cuda.translation import pixels_in_cuda, rows_in_cuda
from resizecli.backends.plan import MOST_MISSING

THREADS = 256
_NODATA = "float64 nodata, float64 below, float64 above"

# Name: inputs, output, and a body that calls pointwise.cu.
POINTWISE = {
    "convert": (  # Every `period`-th sample is alpha, unless that is 0.
        f"T sample, float64 scale, float64 offset, int64 period, float64 low, float64 high, float64 source, {_NODATA}",
        "U result",
        "bool clips = !period || (i + 1) % period;"
        "result = converted<U>(sample, scale, offset, clips, low, high, source, nodata, below, above)",
    ),
    "renormalize": (
        f"T total, T missing, {_NODATA}",
        "U result",
        f"result = marked<U>(total / (1 - missing), missing > {MOST_MISSING}, nodata, below, above)",
    ),
    "fill_holes": ("T sample", "T result", "result = finite_or_zero<T>(sample)"),
    "mix": ("T a, T b, T mask", "T result", "result = mixed<T>(a, b, mask)"),
}


class KernelName(NamedTuple):
    """One instance of a kernel template, which lives in the file of the same name."""

    kernel: str
    arguments: str

    @property
    def expression(self) -> str:
        return f"{self.kernel}<{self.arguments}>"

    @property
    def options(self) -> tuple[str, ...]:
        return ("-DWITH_HALF",) if "__half" in self.arguments else ()


def c_type(dtype: np.dtype) -> str:
    if dtype.kind == "f":
        return {2: "__half", 4: "float", 8: "double"}[dtype.itemsize]
    return f"{'i' if dtype.kind == 'i' else 'u'}{8 * dtype.itemsize}"


@functools.cache
def read_source(name: str) -> str:
    """A file's text with our own headers pasted in, since CuPy's cache does not notice a change to those."""
    if name.endswith(".py"):
        return rows_in_cuda() if name == "rows.py" else pixels_in_cuda()
    text = (resources.files(__package__) / "kernels" / name).read_text()
    return re.sub(r'#include "(.+)"', lambda include: read_source(include[1]), text)


def raw_kernel(cupy: ModuleType, name: KernelName) -> Any:
    code = read_source(f"{name.kernel}.cu")
    module = cupy.RawModule(code=code, options=name.options, name_expressions=[name.expression])
    return module.get_function(name.expression)


def elementwise_kernel(cupy: ModuleType, name: str) -> Any:
    return cupy.ElementwiseKernel(*POINTWISE[name], f"resizecli_{name}", preamble=read_source("pointwise.cu"))
