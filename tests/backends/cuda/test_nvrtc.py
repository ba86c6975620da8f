"""Every kernel compiles under NVRTC, with CuPy's own flags and no spills. This needs no driver."""

import ctypes
import io
import re
from importlib import metadata

import numpy as np
import pytest

from resizecli.backends.cuda.huffman import HUFFMAN
from resizecli.backends.cuda.sources import POINTWISE, KernelName, elementwise_kernel, read_source
from resizecli.backends.cuda.sums import TALL, WIDE
from resizecli.backends.cuda.tables import BUNDLES

pytestmark = pytest.mark.needs_cupy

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
    "float, float, float, NoOperand, 4, 0",
    "i16, float, float, NoOperand, 8, 0",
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
        name: [KernelName("plane_sum", f"Pass<{kind}>, {tiling}") for kind in FLOAT_PASSES]
        for name, tiling in (("wide", WIDE[0]), ("tall", TALL[0]))
    },
    "small tiles": [KernelName("plane_sum", f"Pass<{FLOAT_PASSES[0]}>, {tiling}") for tiling in (WIDE[1], TALL[1])],
    "direct_sum": [
        *(KernelName("direct_sum", f"u8, {n}, {taps}") for n in (3, 1, 2, 4) for taps in ("4, 1", "4, 0", "2, 0")),
        *(KernelName("direct_sum", arguments) for arguments in ("float, 3, 4, 0", "__half, 4, 2, 0")),
    ],
    "bundles": [BUNDLES],
    "axis_sum": [KernelName("axis_sum", f"Pass<{kind}>") for kind in FLOAT_PASSES + DOUBLE_PASSES],
    "per_pixel": [
        KernelName("per_pixel", f"pixels::Kernel_{name}, 4, 3, float, float, float")
        for name in re.findall(r"Kernel_(\w+)", read_source("pixels.py"))
    ],
    "huffman": [HUFFMAN],
    "gather": [KernelName("gather", unit) for unit in ("u8", "u16", "u32", "u64")],
    "warp": [
        KernelName("warp", arguments)
        for arguments in ("i16, i16, float, 2, 2, 2", "u64, u64, float, 1, 1, 1", "float, __half, float, 4, 4, 4")
    ],
    "extrema": [KernelName("extrema", kind) for kind in ("u8", "i64", "__half", "float", "double")],
}


@pytest.fixture(params=["75", "90"])
def compile_without_spills(monkeypatch, request):
    from cupy._core import core
    from cupy.cuda import compiler

    arch = request.param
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
    names = FAMILIES[family]
    options = tuple({option for name in names for option in name.options})
    compile_without_spills(read_source(f"{names[0].kernel}.cu"), [v.expression for v in names], options)


@pytest.fixture(scope="module")
def nvrtc_12():
    """NVRTC 13 starts at Turing, so owners of older cards install this one."""
    try:
        files = {file.name: str(file.locate()) for file in metadata.files("nvidia-cuda-nvrtc-cu12")}
    except metadata.PackageNotFoundError:
        pytest.skip("nvidia-cuda-nvrtc-cu12 is not installed")
    ctypes.CDLL(next(path for name, path in files.items() if name.startswith("libnvrtc-builtins.so")))
    return ctypes.CDLL(files["libnvrtc.so.12"])


@pytest.mark.parametrize("family", FAMILIES)
def test_raw_kernels_compile_for_pascal(nvrtc_12, family):
    name, program, log = FAMILIES[family][0], ctypes.c_void_p(), ctypes.create_string_buffer(1 << 20)
    nvrtc_12.nvrtcCreateProgram(ctypes.byref(program), read_source(f"{name.kernel}.cu").encode(), None, 0, None, None)
    nvrtc_12.nvrtcAddNameExpression(program, name.expression.encode())
    options = (ctypes.c_char_p * 4)(b"-arch=sm_61", b"--std=c++17", b"-ftz=true", b"--ptxas-options=-v")
    status = nvrtc_12.nvrtcCompileProgram(program, len(options), options)
    nvrtc_12.nvrtcGetProgramLog(program, log)
    assert status == 0, log.value.decode()
    assert set(re.findall(r"(\d+) bytes (?:stack frame|spill \w+)", log.value.decode())) == {"0"}, log.value.decode()


@pytest.mark.parametrize(
    ("name", "types"),
    [
        ("convert", {"T": "f2", "U": "u1"}),
        ("convert", {"T": "i8", "U": "f2"}),
        ("renormalize", {"T": "f4", "U": "f2"}),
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
