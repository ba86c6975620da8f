import multiprocessing
import os
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pytest

from resizecli import crop, resize
from resizecli.backends import open_backend
from resizecli.backends.cuda import count_gpus, open_device
from resizecli.errors import DeviceError
from resizecli.formats.jpeg import nvjpeg
from tests import emulator as emulation
from tests.emulator import cupy
from tests.emulator.kernels import CompileException
from tests.shell import ENVIRONMENT, pictures, spawn


@pytest.mark.parametrize(
    ("driver", "status", "words"),
    [
        (0, 35, "no NVIDIA driver was found"),
        (12040, 35, r"supports CUDA 12\.4.*resizecli\[cuda12\]"),
        (13000, 100, "sees no GPU.*CUDA_VISIBLE_DEVICES"),
        (13000, 999, "CUDA does not start.*999"),
    ],
)
def test_what_the_driver_lacks_is_named(emulator, driver, status, words):
    emulator.driver, emulator.status = driver, status
    with pytest.raises(DeviceError, match=f"{words}.*--device cpu"):
        open_backend("cuda")


def test_missing_cupy_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(DeviceError, match=r"CuPy is not installed.*resizecli\[cuda13\]"):
        open_backend("cuda")


def test_a_missing_compiler_is_found_on_opening(emulator, monkeypatch):
    def refuse(**_):
        raise RuntimeError("libnvrtc.so.13: cannot open shared object file\nand much more")

    monkeypatch.setattr(emulation.cupy, "RawModule", refuse)
    with pytest.raises(DeviceError, match=r"cannot compile and run kernels: libnvrtc.*file; install"):
        open_backend("cuda")


@pytest.mark.parametrize(
    ("switch", "value", "words"),
    [
        ("compile_error", "plane_sum", "cannot compile and run kernels: plane_sum.*; install"),
        ("error_at", 1, "cannot compile and run kernels: CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES"),
        ("sticky_error_at", 1, "cannot compile and run kernels: cudaErrorIllegalAddress"),
        ("memory", 100, "has no free memory"),
        ("context_limit", 0, "has no free memory"),
        ("taken", [0], "is busy.*nvidia-smi"),
    ],
)
def test_a_card_that_cannot_resize_is_found_on_opening(emulator, switch, value, words):
    setattr(emulator, switch, value)
    with pytest.raises(DeviceError, match=f"cuda:0 {words}"):
        open_device("cuda")


@pytest.mark.parametrize(("switch", "recovers"), [("error_at", True), ("sticky_error_at", False)])
def test_only_a_sticky_error_outlasts_its_launch(emulator, switch, recovers):
    backend = open_device("cuda")
    (pixels,) = backend.upload([np.arange(5, dtype=np.uint8)])
    setattr(emulator, switch, emulator.cards[0].launches + 1)
    for _ in range(1 if recovers else 2):
        with pytest.raises(RuntimeError):
            backend.extrema(pixels)
    assert not recovers or backend.extrema(pixels) == (0, 4)


def test_an_old_card_refuses_what_nvrtc_refuses_for_it(emulator):
    module = cupy.RawModule(code='extern "C" __global__ void idle(const __grid_constant__ int n) {}')
    emulator.architecture = 70
    module.get_function("idle")
    emulator.architecture = 61
    with pytest.raises(CompileException, match="compute_70_or_later"):
        module.get_function("idle")


def test_an_exclusive_card_refuses_a_spawned_worker(emulator):
    emulator.count, emulator.exclusive = 2, True
    open_device("cuda:0")
    emulator.share()
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert "cuda:0 is busy" in str(pool.submit(open_device, "cuda:0").exception())
        pool.submit(exec, "from resizecli.backends.cuda import open_device; open_device('cuda:1')", {}).result()
    assert list(emulator.contexts().values()) == [{0}, {1}]


def test_a_bound_thread_opens_only_its_own_card(emulator):
    def lane():
        open_device(backend.name)
        nvjpeg.library()
        return backend.extrema(backend.upload([np.arange(5, dtype=np.uint8)])[0])

    emulator.count = 2
    backend = open_device("cuda:1")
    with ThreadPoolExecutor(1) as thread:
        assert thread.submit(lane).result() == (0, 4)
    assert emulator.contexts() == {os.getpid(): {1}}


def test_a_run_on_the_second_card_works_while_the_first_is_taken_and_keeps_standard_error(emulator, tmp_path):
    """Three lanes import nvImageCodec at once, which redirects standard error for a while."""
    pictures(tmp_path / "in", 6)
    (tmp_path / "in/cut.jpg").write_bytes((tmp_path / "in/000.jpg").read_bytes()[:900])
    environment = ENVIRONMENT | emulator.share(count=2, taken=[0])
    _, errors = spawn("resize in -s 20 -o out --device cuda:1 -j3", status=1, cwd=tmp_path, env=environment)
    assert "cut.jpg: truncated or damaged" in errors
    assert "nvtiff" not in errors
    assert len(list(tmp_path.glob("out/*.jpg"))) == 6


def test_the_python_api_works_on_the_arrays_card_and_leaves_the_current_one(emulator):
    emulator.count = 2
    pixels = np.arange(30, dtype=np.uint8).reshape(5, 6)
    with cupy.cuda.Device(1):
        there, mask, out = map(cupy.asarray, (pixels, pixels > 9, pixels * 0))

    results = [resize(there, (5, 6)), resize(mask, (5, 6)), crop(there, (0, 0), (4, 5), out=out)]

    assert cupy.cuda.runtime.getDevice() == 0
    for result, expected in zip(results, (pixels, pixels > 9, pixels), strict=True):
        assert result.device.id == 1
        np.testing.assert_array_equal(result.get(), expected)


def test_gpus_are_numbered(emulator):
    emulator.count = 2
    assert count_gpus() == 2
    assert [open_backend(name).name for name in ("cuda", "cuda:1")] == ["cuda:0", "cuda:1"]
    with pytest.raises(DeviceError, match="there is no cuda:2: the GPUs are cuda:0 to cuda:1"):
        open_backend("cuda:2")
    with pytest.raises(DeviceError, match="'cuda:x' is not a device"):
        open_backend("cuda:x")


def test_choosing_the_cpu_for_a_small_job_imports_no_array_library():
    script = (
        "import sys; from resizecli.batch.runners import gpu; from resizecli.batch import job;"
        "from resizecli.locations import Piped; source = Piped(bytes(10**6), 'a.jpg');"
        "print(gpu.judge(None, [job.Job(source, ())], 2).trial, {'numpy', 'cupy'} & set(sys.modules))"
    )
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "[] set()\n"
