"""The compiler's process. It answers each pickled list of specs on standard input with a list of their code."""

import gc
import importlib
import inspect
import os
import pickle
import sys

import llvmlite.binding as llvm
from numba import types

from resizecli.backends.cpu import target
from resizecli.backends.cpu.kernels.primitives import inlined
from resizecli.backends.cpu.specs import KernelSpec


def entry_point(name: str, arguments: int) -> str:
    """IR that unpacks a buffer of arguments into Numba's calling convention, leaving its runtime out."""
    loads = "".join(
        f"%p{i} = getelementptr i64, ptr %buffer, i64 {i}\n%a{i} = load i64, ptr %p{i}\n" for i in range(arguments)
    )
    values = "".join(f", i64 %a{i}" for i in range(arguments))
    return f"""
        declare i32 @"{name}"(ptr, ptr{", i64" * arguments})
        define void @entry(ptr %buffer) nounwind {{
            %result = alloca ptr
            %error = alloca ptr
            {loads}
            call i32 @"{name}"(ptr %result, ptr %error{values})
            ret void
        }}"""


def object_code(spec: KernelSpec) -> bytes:
    """One byte that holds the kernel's number of arguments, then an object file that exports `entry`."""
    name, choices = spec
    module_name, factory = name.split(".")
    function = getattr(importlib.import_module(f"{__package__}.{module_name}"), factory)(*choices)
    signature = (types.int64,) * len(inspect.signature(function).parameters)
    dispatcher = inlined(function)
    dispatcher.compile(signature)
    compiled = dispatcher.overloads[signature]

    module = llvm.parse_assembly(compiled.library.get_llvm_str())
    module.link_in(llvm.parse_assembly(entry_point(compiled.fndesc.mangled_name, len(signature))))
    for symbol in (*module.functions, *module.global_variables):
        if not symbol.is_declaration and symbol.name != "entry":
            symbol.linkage = "internal"

    cpu, features = target.current()
    machine = llvm.Target.from_default_triple().create_target_machine(cpu=cpu, features=features, opt=3, jit=True)
    tuning = llvm.create_pipeline_tuning_options(speed_level=2)
    # The kernels are unrolled and vectorised by hand, except for a few plain loops.
    tuning.slp_vectorization, tuning.loop_unrolling = False, module_name == "per_pixel"
    tuning.loop_vectorization = module_name in ("formulas", "per_pixel", "stores")
    passes = llvm.create_pass_builder(machine, tuning)
    passes.getModulePassManager().run(module, passes)
    return bytes([len(signature)]) + machine.emit_object(module)


if __name__ == "__main__":
    gc.set_threshold(100_000)  # Numba makes many small objects, and frees few.
    while sys.stdin.buffer.peek():  # type: ignore[union-attr]
        pickle.dump([object_code(spec) for spec in pickle.load(sys.stdin.buffer)], sys.stdout.buffer)
        sys.stdout.flush()
    os._exit(0)  # The caller is waiting, so Numba's objects are not torn down.
