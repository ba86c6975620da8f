"""The kernels' source text, and its compilation through CuPy."""

import functools
import re
from importlib import resources
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from resizecli.backends.cuda.translation import rows_in_cuda

THREADS = 256

# Name: inputs, output, and a body that calls pointwise.cu.
POINTWISE = {
    "convert": ("T sample, float64 scale, float64 offset", "U result", "result = converted<U>(sample, scale, offset)"),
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
    if name == "rows.py":
        return rows_in_cuda()
    text = (resources.files(__package__) / "kernels" / name).read_text()
    return re.sub(r'#include "(.+)"', lambda include: read_source(include[1]), text)


def raw_kernel(cupy: ModuleType, name: KernelName) -> Any:
    code = read_source(f"{name.kernel}.cu")
    module = cupy.RawModule(code=code, options=name.options, name_expressions=[name.expression])
    return module.get_function(name.expression)


def elementwise_kernel(cupy: ModuleType, name: str) -> Any:
    return cupy.ElementwiseKernel(*POINTWISE[name], f"resizecli_{name}", preamble=read_source("pointwise.cu"))
