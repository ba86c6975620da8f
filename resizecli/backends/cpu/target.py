"""The processor that kernels are compiled for. One setting drives the compiler and the cache's key."""

import functools
import os
from typing import NamedTuple

from resizecli.errors import DeviceError

SETTING = "RESIZECLI_CPU_TARGET"
AVX2_FEATURES = ("avx2", "bmi", "bmi2", "f16c", "fma")


class Target(NamedTuple):
    cpu: str
    features: str  # As LLVM spells them: "+avx2,-sse4a".

    def has(self, feature: str) -> bool:
        return f"+{feature}" in self.features.split(",")

    @property
    def register_bytes(self) -> int:
        return 64 if self.has("avx512bw") else 32 if self.has("avx2") else 16

    @property
    def converts_float16(self) -> bool:
        return self.has("f16c") or self.has("neon")


@functools.cache
def current() -> Target:
    import llvmlite.binding as llvm

    # Every 64-bit Arm has NEON, but on macOS LLVM reports no features.
    least = "+neon" if llvm.get_process_triple().startswith(("aarch64", "arm64")) else ""
    host = Target(llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten() or least)
    choices = {"native": host, "baseline": Target("generic", least)}
    if all(map(host.has, AVX2_FEATURES)):
        choices["avx2"] = Target("x86-64-v3", ",".join(f"+{feature}" for feature in AVX2_FEATURES))
    name = os.environ.get(SETTING) or "native"
    if name not in choices:
        raise DeviceError(f"{SETTING} is {name!r}", hint=f"this processor runs {', '.join(choices)}")
    return choices[name]
