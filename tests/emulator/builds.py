"""CUDA source compiled by g++, and cached on disk by content."""

import ctypes
import functools
import hashlib
import os
import platform
import subprocess
import tempfile
from pathlib import Path

NATIVE = Path(__file__).with_name("native")
CACHE = Path(__file__).parents[2] / ".pytest_cache" / "emulator"
COMMON = ("-std=c++17", "-fPIC", "-shared", "-pipe", "-fcf-protection=none" if platform.machine() == "x86_64" else "-w")
KERNEL = ("-O1", "-fno-strict-aliasing", "-ffp-contract=off", "-fno-gnu-unique", "-fno-stack-protector")
# Without the default libraries, the sanitizers' hooks resolve to runtime.cpp.
LINK = ("-nodefaultlibs", "-lm", "-lc", "-lgcc")
CHECKS = (
    "-fsanitize=thread,alignment,bounds,signed-integer-overflow,integer-divide-by-zero",
    "--param=tsan-instrument-func-entry-exit=0",
)


@functools.cache
def toolchain():
    version = subprocess.run(["g++", "--version"], capture_output=True, check=True).stdout
    return [version, *(path.read_bytes() for path in sorted(NATIVE.iterdir()))]


def build(source, *flags):
    library = CACHE / f"{hashlib.sha256(repr((source, flags, toolchain())).encode()).hexdigest()[:24]}.so"
    if not library.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE) as folder:
            command = ["g++", *COMMON, "-x", "c++", "-", "-x", "none", *flags, "-o", f"{folder}/built.so"]
            done = subprocess.run(command, input=source, text=True, capture_output=True)
            if done.returncode:
                raise RuntimeError(f"g++ failed:\n{done.stderr}")
            os.replace(f"{folder}/built.so", library)
    return str(library)


@functools.cache
def runtime():
    library = ctypes.CDLL(build((NATIVE / "runtime.cpp").read_text(), "-O2"))
    pointer, unsigned, size = ctypes.c_void_p, ctypes.c_uint, ctypes.c_size_t
    library.emulator_launch.argtypes = pointer, pointer, unsigned, unsigned, size, pointer, size, ctypes.c_bool
    library.emulator_launch.restype = ctypes.c_char_p
    return library


@functools.cache
def kernel_library(code, expression, options=(), checked=True):
    """It exports `entry`, which calls the kernel, and `signature`."""
    source = (
        f"{code}\n"
        f'extern "C" void entry(void** arguments) {{ emulator::call(&{expression}, arguments); }}\n'
        f'extern "C" __attribute__((no_sanitize_thread)) const int* signature() {{\n'
        f"  return emulator::signature(&{expression});\n}}\n"
    )
    flags = (*KERNEL, *CHECKS * checked, *options, "-I", str(NATIVE), "-include", "cuda_shim.h", runtime()._name, *LINK)
    library = ctypes.CDLL(build(source, *flags))
    library.signature.restype = ctypes.POINTER(ctypes.c_int)
    return library
