"""The kernel cache, seen from fresh processes."""

import os
import shutil
import signal
import struct
import subprocess
import sys
import threading
import time

import numpy as np
import pytest
from click.testing import CliRunner
from llvmlite.binding import FeatureMap

import resizecli
from resizecli.api import arrays
from resizecli.backends.cpu import ahead, launch, machine_code, target
from resizecli.cli import cli
from tests import shell

JOB = """
import hashlib, sys, numpy as np, resizecli
from resizecli.backends.cpu import ahead
ahead.compile_for = None  # The kernels of these shapes are enough.
pixels = np.random.default_rng(0).integers(0, 256, (90, 170, 3), np.uint8)
results = [resizecli.resize(pixels, shape, device="cpu") for shape in SHAPES]
print(hashlib.sha256(b"".join(result.tobytes() for result in results)).hexdigest(), "numba" in sys.modules)
"""


def job(cache, shapes=((37, 170),), **settings):
    environment = os.environ | {"RESIZECLI_CACHE_DIR": str(cache)} | settings
    command = [sys.executable, "-c", JOB.replace("SHAPES", repr(shapes))]
    return subprocess.run(command, env=environment, capture_output=True, text=True, check=True).stdout


def contents(cache):
    return {path.name: path.read_bytes() for path in cache.glob("*.kernel")}


@pytest.fixture(scope="module")
def warm(tmp_path_factory):
    cache = tmp_path_factory.mktemp("kernels")
    return cache, job(cache)


def test_a_warm_start_neither_imports_numba_nor_compiles(warm):
    cache, answer = warm
    stamps = {path: path.stat().st_mtime_ns for path in cache.iterdir()}

    assert job(cache) == answer
    assert answer.endswith("False\n")
    assert stamps == {path: path.stat().st_mtime_ns for path in cache.iterdir()}


def test_damaged_code_is_rebuilt_and_numba_settings_do_not_reach_it(warm, tmp_path):
    cache, answer = warm
    for name, code in contents(cache).items():
        middle = len(code) // 2
        (tmp_path / name).write_bytes(code[:middle] + bytes([code[middle] ^ 4]) + code[middle + 1 :])

    assert job(tmp_path, NUMBA_DISABLE_JIT="1", NUMBA_CPU_NAME="generic", NUMBA_BOUNDSCHECK="1") == answer
    assert contents(tmp_path) == contents(cache)


def test_with_nowhere_to_keep_code_it_is_compiled_in_memory(warm, tmp_path):
    (tmp_path / "file").touch()

    assert job(tmp_path / "file" / "cache") == warm[1]


@pytest.mark.parametrize("name", ["baseline", "avx2"])
def test_narrower_vectors_give_the_same_8_bit_pixels(name):
    if name == "avx2" and not target.current().has("avx2"):
        pytest.skip("this processor has no AVX2")
    cache, shapes = machine_code.cache_folder(), ((37, 71), (200, 301))

    assert job(cache, shapes, RESIZECLI_CPU_TARGET=name) == job(cache, shapes)


@pytest.mark.parametrize("count", [0, 7, 9])
def test_a_kernel_refuses_the_wrong_number_of_arguments(count):
    (kernel,) = machine_code.kernels(launch.PACK)

    with pytest.raises(struct.error, match="expected 8 items"):
        launch.start(kernel, *[0] * count)


def test_workers_that_start_together_compile_each_kernel_once(tmp_path):
    counting = "from resizecli.backends.cpu import machine_code as m; save = m._save\n"
    counting += "m._save = lambda spec, code: (print(spec[0]), save(spec, code))\nm.kernels(('tables.pack', ()))"
    environment = os.environ | {"RESIZECLI_CACHE_DIR": str(tmp_path)}
    workers = [
        subprocess.Popen([sys.executable, "-c", counting], env=environment, stdout=subprocess.PIPE) for _ in "abc"
    ]

    assert b"".join(worker.communicate()[0] for worker in workers).split() == [b"tables.pack"]
    assert [worker.returncode for worker in workers] == [0, 0, 0]


def test_after_the_first_call_no_size_needs_another_kernel():
    script = """
import numpy as np, resizecli
from resizecli.backends.cpu import machine_code
rng, pixels = np.random.default_rng(0), np.zeros((400, 400, 3), np.uint8)
resizecli.resize(pixels, (224, 224))
first = len(machine_code._loaded)
for _ in range(600):
    height, width, *shape = rng.choice([1, 3, 9, 40, 41, 100, 224, 400], 4).tolist()
    resizecli.resize(pixels[:height, :width], shape, filter=rng.choice(["linear", "cubic", "lanczos", "nearest"]))
    resizecli.crop(pixels, (height - 1, 0), (0, width - 1), shape=shape)
print(len(machine_code._loaded) - first)"""

    assert subprocess.check_output([sys.executable, "-c", script], env=shell.ENVIRONMENT) == b"0\n"


def test_warm_asks_for_pictures_alpha_and_volumes_of_each_type(monkeypatch):
    asked = set()
    monkeypatch.setattr(ahead, "compile_for", lambda _, array: asked.add((array.dtype.name, array.shape[2:])))
    monkeypatch.setattr(arrays, "_cpu", arrays._cpu.__wrapped__)

    assert CliRunner().invoke(cli, ["warm"]).exit_code == 0
    assert asked >= {("uint8", last) for last in [(1,), (2,), (3,), (4,), (4, 1)]}
    with pytest.raises(resizecli.RequestError, match="complex64"):
        resizecli.warm(["uint8", np.complex64])


def test_a_command_says_once_that_it_compiles(tmp_path):
    shell.pictures(tmp_path / "in", 4)
    command = f"crop {tmp_path}/in --corners 20,20:0,0 -j2 --overwrite -o {tmp_path}/out/"
    environment = shell.ENVIRONMENT | {"RESIZECLI_CACHE_DIR": str(tmp_path / "cache")}

    assert [shell.start(command, env=environment).communicate()[1].count("compiling") for _ in "ab"] == [1, 0]


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_child_that_is_forked_during_a_compilation_can_load_kernels(monkeypatch):
    started, read = threading.Event(), machine_code._read
    monkeypatch.setattr(machine_code, "_read", lambda spec: (started.set(), time.sleep(0.1), read(spec))[-1])
    monkeypatch.setattr(machine_code, "_loaded", {})
    monkeypatch.setattr(machine_code, "_link", bytes)
    threading.Thread(target=machine_code.kernels, args=[launch.PACK]).start()
    started.wait()

    if not (child := os.fork()):
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(60)
        os._exit(len(machine_code.kernels(launch.PACK)) - 1)

    assert os.waitpid(child, 0)[1] == 0


@pytest.mark.skipif(not shutil.which("nm"), reason="needs binutils")
def test_kernels_need_only_the_c_library(tmp_path):
    from resizecli.backends.cpu.sums import _recipe
    from resizecli.backends.plan import Light

    half = np.dtype("float16")
    (variant,) = _recipe(half, half, None, "float32", 1, 1, 4, Light(1, alpha=True), 0.5, 0).passes
    variants = [("passes.horizontal", (variant,)), ("fused.both_axes", ()), ("copies.gather", (0,))]
    machine_code.kernels(*variants)
    for each in variants:
        (tmp_path / "kernel.o").write_bytes(machine_code._read(each)[1:])
        listing = subprocess.run(["nm", "-u", tmp_path / "kernel.o"], capture_output=True, text=True, check=True).stdout

        assert {line.split()[-1] for line in listing.splitlines()} <= {"memmove", "memcpy", "_GLOBAL_OFFSET_TABLE_"}


def test_a_mac_has_neon_though_llvm_reports_no_features(monkeypatch):
    monkeypatch.delenv(target.SETTING, raising=False)
    monkeypatch.setattr("llvmlite.binding.get_process_triple", lambda: "arm64-apple-darwin24.0.0")
    monkeypatch.setattr("llvmlite.binding.get_host_cpu_features", FeatureMap)
    assert target.current.__wrapped__().has("neon")
