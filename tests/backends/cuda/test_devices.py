import subprocess
import sys

import pytest

from resizecli.backends import open_backend
from resizecli.backends.cuda import count_gpus, devices
from resizecli.errors import DeviceError
from tests import emulator as emulation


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
    monkeypatch.setattr(devices, "_open", devices._open.__wrapped__)
    with pytest.raises(DeviceError, match=r"cannot compile and run kernels: libnvrtc.*file; install"):
        open_backend("cuda")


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
        "import sys; from resizecli.batch.runners import gpu; from resizecli.batch.schedule import job;"
        "print(gpu.choose('auto', None, [job.Job('a.jpg', (), (10**6, 0))])[0], {'numpy', 'cupy'} & set(sys.modules))"
    )
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "[] set()\n"
