"""Every kernel compiles under NVRTC, with CuPy's own flags and no spills. This needs no driver."""

import io
import re

import numpy as np
import pytest

from resizecli.backends.cuda.huffman import HUFFMAN
from resizecli.backends.cuda.sources import POINTWISE, Variant, elementwise_kernel, read_source
from resizecli.backends.cuda.sums import TILINGS

pytestmark = [pytest.mark.needs_cupy, pytest.mark.parametrize("arch", ["75", "90"])]

# Between them, these take every branch that the templates have.
FLOAT_PASSES = [
    "u8, float, u8, NoOperand, 0, 0",
    "u16, float, float, NoOperand, 0, 0",
    "i16, float, i16, NoOperand, 0, 0",
    "i8, float, i8, NoOperand, 0, 0",
    "__half, float, __half, NoOperand, 0, 0",
    "float, float, float, NoOperand, 0, 0",
    "u8, float, u8, NoOperand, 1, 1",
    "u16, float, u16, NoOperand, 2, 2",
    "__half, float, __half, NoOperand, 3, 3",
    "u8, float, i16, u8, 0, 0",
    "u16, float, i32, u16, 0, 0",
    "float, float, float, float, 0, 0",
]
DOUBLE_PASSES = [
    "u32, double, u32, NoOperand, 0, 0",
    "double, double, double, NoOperand, 3, 3",
    "double, double, i64, i32, 0, 0",
    "i64, double, double, NoOperand, 0, 0",
]
FAMILIES = {
    **{
        name: [Variant("plane_sum", f"Pass<{kind}>, {tiling}") for kind in FLOAT_PASSES]
        for name, tiling in TILINGS.items()
    },
    "axis_sum": [Variant("axis_sum", f"Pass<{kind}>") for kind in FLOAT_PASSES + DOUBLE_PASSES],
    "huffman": [HUFFMAN],
    "gather": [Variant("gather", unit) for unit in ("u8", "u16", "u32", "u64")],
    "extrema": [Variant("extrema", kind) for kind in ("u8", "i64", "__half", "float", "double")],
}


@pytest.fixture
def compile_without_spills(monkeypatch, arch):
    from cupy._core import core
    from cupy.cuda import compiler

    # CuPy asks for the current device only to choose these two.
    monkeypatch.setattr(compiler, "_get_arch_for_options_for_nvrtc", lambda arch: (f"-arch=sm_{arch}", "cubin"))

    def compile_source(source, names=None, options=()):
        log = io.StringIO()
        options = (*core.assemble_cupy_compiler_options((*options, "--ptxas-options=-v")), "-ftz=true")
        compiler.compile_using_nvrtc(source, options, arch, name_expressions=names, log_stream=log)
        spills = re.findall(r"(\d+) bytes (?:stack frame|spill \w+)", log.getvalue())
        assert len(spills) >= 3 * len(names or [1]), log.getvalue()
        assert set(spills) == {"0"}, log.getvalue()

    return compile_source


@pytest.mark.parametrize("family", FAMILIES)
def test_raw_kernels_compile(compile_without_spills, family):
    variants = FAMILIES[family]
    options = tuple({option for variant in variants for option in variant.options})
    compile_without_spills(read_source(f"{variants[0].kernel}.cu"), [v.expression for v in variants], options)


@pytest.mark.parametrize(
    ("name", "types"),
    [
        ("convert", {"T": "f2", "U": "u1"}),
        ("convert", {"T": "i8", "U": "f2"}),
        ("fill_holes", {"T": "f2"}),
        ("fill_holes", {"T": "f8"}),
        ("mix", {"T": "f2"}),
        ("mix", {"T": "f4"}),
    ],
)
def test_elementwise_kernels_compile(compile_without_spills, name, types):
    import cupy
    from cupy._core import _carray, _kernel

    kernel = elementwise_kernel(cupy, name)
    kinds = [parameter.split()[0] for parameter in ",".join(POINTWISE[name][:2]).split(",")]
    arguments = (
        *(_kernel._ArgInfo(1, cupy.ndarray, np.dtype(types.get(kind, kind)), 1, True, True) for kind in kinds),
        _kernel._ArgInfo(2, _carray.Indexer, None, 1, True, True),
    )
    type_map = _kernel._TypeMap(tuple((letter, np.dtype(dtype)) for letter, dtype in types.items()))
    body = _kernel._get_elementwise_kernel_code(
        arguments, type_map, kernel.params, kernel.operation, kernel.name, kernel.preamble
    )
    compile_without_spills(f"#include <cupy/complex.cuh>\n#include <cupy/carray.cuh>\n{body}")
