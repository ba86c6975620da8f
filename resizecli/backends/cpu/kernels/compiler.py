"""Pickled variants on standard input become pickled object code on standard output."""

import importlib
import inspect
import pickle
import sys

import llvmlite.binding as llvm
from numba import types

from resizecli.backends.cpu import target
from resizecli.backends.cpu.kernels.primitives import inlined
from resizecli.backends.cpu.variants import Variant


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


def object_code(variant: Variant) -> bytes:
    module_name, factory = variant[0].split(".")
    function = getattr(importlib.import_module(f"{__package__}.{module_name}"), factory)(*variant[1])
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
    tuning.loop_unrolling = tuning.loop_vectorization = tuning.slp_vectorization = False  # Both are done by hand.
    passes = llvm.create_pass_builder(machine, tuning)
    passes.getModulePassManager().run(module, passes)
    return machine.emit_object(module)


if __name__ == "__main__":
    pickle.dump([object_code(variant) for variant in pickle.load(sys.stdin.buffer)], sys.stdout.buffer)
