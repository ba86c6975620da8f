"""The back-end suite fails on the emulator when a fault is planted in the kernels or the host code."""

import inspect

import numpy as np
import pytest

from resizecli.backends.cuda import backend as backend_module
from resizecli.backends.cuda import sources, transfers
from resizecli.backends.cuda.backend import CudaBackend
from resizecli.backends.cuda.gpu import Gpu
from tests.backends.test_backends import check_resizes
from tests.emulator import KernelFault, cupy

pytestmark = pytest.mark.usefixtures("emulator")


def resize_a_picture():
    """On a new back end, which compiles its own kernels. The result fills its allocation to the last byte."""
    check_resizes(CudaBackend(cupy, 0), np.random.default_rng(0), [((40, 512, 4), (18, 256))], "u1")


def test_nothing_is_reported_without_a_fault():
    resize_a_picture()


@pytest.mark.parametrize(
    ("right", "wrong", "fault"),
    [
        ("  __syncthreads();", "", "shared"),
        ("  __syncthreads();", "if (threadIdx.x < 99) __syncthreads(); __syncthreads();", "divergent|shared"),
        ("if (row < count) *target", "if (row <= count) *target", "out-of-bounds write"),
        ("+ channel - origin", "+ channel - origin - 1", "out-of-bounds read"),
        ("reach <= s.source_size", "true", "out-of-bounds read"),
        ("(const u32*)source", "(const u32*)(source + 1)", "misaligned"),
        ("tile + band * T::PITCH", "tile + 1999 + band * T::PITCH", "out-of-bounds shared"),
    ],
)
def test_a_fault_in_a_kernel_is_reported(monkeypatch, right, wrong, fault):
    read = sources.read_source
    assert right in read("plane_sum.cu")
    monkeypatch.setattr(sources, "read_source", lambda name: read(name).replace(right, wrong))
    with pytest.raises(KernelFault, match=fault):
        resize_a_picture()


def test_a_missing_wait_gives_wrong_pixels(monkeypatch):
    source, names = inspect.getsource(transfers), {}
    assert "event.synchronize()" in source
    exec(source.replace("event.synchronize()", "pass"), names)
    monkeypatch.setattr(backend_module, "download_packed", names["download_packed"])
    with pytest.raises(AssertionError):
        resize_a_picture()


def test_a_pinned_buffer_let_go_too_soon_gives_wrong_pixels(monkeypatch):
    monkeypatch.setattr(Gpu, "hold", lambda *_: None)
    backend, pixels = CudaBackend(cupy, 0), np.arange(100, dtype=np.uint8)
    assert not np.array_equal(backend.download(backend.upload([pixels]))[0], pixels)


@pytest.mark.parametrize("count", [np.int32(4), np.float64(4), None], ids=["int", "float", "array"])
def test_an_argument_of_the_wrong_type_is_reported(count):
    count = count or cupy.empty(1, np.int64)
    kernel = sources.raw_kernel(cupy, sources.KernelName("extrema", "u8"))
    with pytest.raises(KernelFault, match="argument 1"):
        kernel(
            (1,), (256,), (cupy.empty(4, np.uint8), count, np.float64(0), cupy.empty(2, np.float64)), shared_mem=4096
        )
