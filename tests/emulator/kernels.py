"""Kernel launches on an emulated device. Unlike CuPy, they check each argument against its parameter."""

import ctypes
import re

import numpy as np

from tests.emulator.arrays import ndarray
from tests.emulator.builds import kernel_library, runtime
from tests.emulator.model import current, current_card, get_current_stream, machine

MAX_BLOCKS, MAX_THREADS, MAX_SHARED, MAX_ARGUMENT_BYTES = 2**31 - 1, 1024, 48 << 10, 4096

# As CuPy spells them in an ElementwiseKernel.
C_TYPES = {
    "i1": "signed char", "i2": "short", "i4": "int", "i8": "long long",
    "u1": "unsigned char", "u2": "unsigned short", "u4": "unsigned int", "u8": "unsigned long long",
    "b1": "bool", "f2": "__half", "f4": "float", "f8": "double",
}  # fmt: skip


class KernelFault(RuntimeError):
    pass


class CompileException(Exception):
    pass


class CUDADriverError(RuntimeError):
    pass


def compiled(name, code, expression, options=(), checked=True):
    current_card()
    if machine.compile_error is not None and re.search(machine.compile_error, name):
        raise CompileException(f"{name}: a planted compile error\n1 error detected in the compilation")
    if machine.architecture < 70:
        code = f"#undef __grid_constant__\n#define __grid_constant__ only_allowed_for_compute_70_or_later\n{code}"
    try:
        return kernel_library(code, expression, (*options, f"-D__CUDA_ARCH__={machine.architecture}0"), checked)
    except RuntimeError as error:
        raise CompileException(str(error)) from None


def queue_launch(run):
    card = current_card()
    card.launches += 1
    if card.launches == machine.error_at:
        raise CUDADriverError("CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES: too many resources requested for launch")
    get_current_stream()._submit(card.ruin if card.launches == machine.sticky_error_at else run)


def pointers_to(values):
    return np.array([value.ctypes.data for value in values], np.uint64)


class Function:
    """Grids and blocks have one dimension."""

    def __init__(self, library):
        self._library, self._device = library, current.device

    def __call__(self, grid, block, args, shared_mem=0):
        (blocks,), (threads,) = grid, block
        if not (0 < blocks <= MAX_BLOCKS and 0 < threads <= MAX_THREADS and shared_mem <= MAX_SHARED):
            raise KernelFault("invalid launch configuration")
        if self._device != current.device:
            raise KernelFault("this kernel was loaded on another device")
        values, card, reverse = self._checked(args), machine.cards[current.device], machine.reverse

        def run():
            pointers = pointers_to(values)
            allowed = card.ranges() + [(array.ctypes.data, array.nbytes) for array in (*values, pointers)]
            ranges = np.array(sorted(allowed), np.uint64)
            entry = ctypes.cast(self._library.entry, ctypes.c_void_p)
            launch = runtime().emulator_launch
            if fault := launch(
                entry, pointers.ctypes, blocks, threads, shared_mem, ranges.ctypes, len(ranges), reverse
            ):
                raise KernelFault(fault.decode())

        queue_launch(run)

    def _checked(self, args):
        values, codes = [], self._library.signature()
        for i, argument in enumerate(args):
            is_pointer = isinstance(argument, ndarray)
            value = np.array(argument._here().ctypes.data, np.uint64) if is_pointer else np.array(argument)
            if value.size != 1 or codes[i] != value.itemsize << 8 | ord("p" if is_pointer else value.dtype.kind):
                raise KernelFault(f"argument {i} does not match the kernel's parameter")
            values.append(value)
        if codes[len(args)] or sum(value.nbytes for value in values) > MAX_ARGUMENT_BYTES:
            raise KernelFault("too few arguments, or too many bytes of them")
        return values


class RawModule:
    def __init__(self, *, code=None, options=(), name_expressions=None):
        if not isinstance(options, tuple):
            raise TypeError("options must be a tuple")
        self._code, self._options, self._names = code, options, name_expressions or ()

    def get_function(self, name):
        if "<" in name and name not in self._names:
            raise KernelFault(f"{name} is not in name_expressions")
        return Function(compiled(name, self._code, name, self._options))


class ElementwiseKernel:
    """One output, which must be given. A type is a dtype's name, or a single letter that stands for any."""

    def __init__(self, in_params, out_params, operation, name="kernel", *, preamble=""):
        self._parameters = [parameter.split() for parameter in f"{in_params}, {out_params}".split(",")]
        self._name, self._operation, self._preamble = name, operation, preamble

    def __call__(self, *args):
        arrays = [argument._here() if isinstance(argument, ndarray) else np.array(argument) for argument in args]
        if np.broadcast_shapes(*(array.shape for array in arrays)) != arrays[-1].shape:
            raise ValueError("the output's shape does not match")
        library = compiled(self._name, self._source([array.dtype for array in arrays]), "each", checked=False)

        def run():
            flat = [np.array(np.broadcast_to(array, arrays[-1].shape), order="C") for array in arrays]
            values = [*(np.array(array.ctypes.data) for array in flat), np.array(flat[-1].size)]
            library.entry(pointers_to(values).ctypes)
            arrays[-1][...] = flat[-1]

        queue_launch(run)
        return args[-1]

    def _source(self, dtypes):
        types = {}
        for (kind, name), dtype in zip(self._parameters, dtypes, strict=True):
            if types.setdefault(kind, dtype if len(kind) == 1 else np.dtype(kind)) != dtype:
                raise TypeError(f"{name} is {dtype}, but {kind} is {types[kind]}")
        typedefs = "".join(f"typedef {C_TYPES[dtype.str[1:]]} {kind};\n" for kind, dtype in types.items())
        pointers = "".join(f"{kind}* all_{name}, " for kind, name in self._parameters)
        elements = "".join(f"{kind}& {name} = all_{name}[i]; " for kind, name in self._parameters)
        loop = f"for (long i = 0; i < size; i++) {{ {elements}{self._operation}; }}"
        return f"#include <cuda_fp16.h>\n{typedefs}{self._preamble}\nvoid each({pointers}long size) {{ {loop} }}"
