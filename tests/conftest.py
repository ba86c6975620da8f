"""The `device` fixture, and the options that pick the CUDA checks or a real GPU."""

import shutil
from importlib.util import find_spec

import pytest

from resizecli.backends.cuda.devices import open_device
from resizecli.errors import DeviceError
from tests import emulator as emulation

MARKERS = {
    "emulated": "runs the CUDA back end on the emulator",
    "needs_cupy": "checks the CUDA code against the real CuPy or NVRTC, with no GPU",
    "gpu": "runs on a real GPU",
}
EMULATED = pytest.param("emulator", id="emulated", marks=pytest.mark.emulated)
REAL = pytest.param("gpu", marks=pytest.mark.gpu)


def pytest_addoption(parser):
    parser.addoption("--cuda-checks", action="store_true", help="only the NVRTC and emulator checks, which must run")
    parser.addoption("--gpu", action="store_true", help="only the tests on a real GPU, which must be there")


def missing_tools():
    """By marker, what its tests lack."""
    needs = {"emulated": ("g++", shutil.which("g++")), "needs_cupy": ("CuPy", find_spec("cupy"))}
    return {marker: name for marker, (name, found) in needs.items() if not found}


def pytest_configure(config):
    for name, meaning in MARKERS.items():
        config.addinivalue_line("markers", f"{name}: {meaning}")
    if config.option.cuda_checks and missing_tools():
        raise pytest.UsageError(f"the CUDA checks need {' and '.join(missing_tools().values())}")
    if config.option.gpu:
        try:
            open_device("cuda")
        except DeviceError as error:
            raise pytest.UsageError(f"no GPU can be used: {error.message}") from error


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """Tests on a real GPU run only when asked for, since a process that has started CUDA must not fork."""
    missing, kept, dropped = missing_tools(), [], []
    for item in items:
        if "emulator" in item.fixturenames:
            item.add_marker("emulated")
        if "gpu" in item.fixturenames:
            item.add_marker("gpu")
        markers = {marker.name for marker in item.iter_markers()} & set(MARKERS)
        for marker in markers & set(missing):
            item.add_marker(pytest.mark.skip(reason=f"{missing[marker]} is not installed"))
        wanted = ("gpu" in markers) == config.option.gpu and (markers or not config.option.cuda_checks)
        (kept if wanted else dropped).append(item)
    config.hook.pytest_deselected(items=dropped)
    items[:] = kept


@pytest.fixture
def emulator():
    """The emulated machine, whose settings a test may change. `import cupy` gives its stand-in."""
    with emulation.installed() as machine:
        yield machine


@pytest.fixture
def gpu():
    import cupy

    yield
    cupy.cuda.Device().synchronize()


@pytest.fixture(params=[EMULATED, REAL])
def cuda(request):
    """The name of a CUDA device, emulated or real."""
    request.getfixturevalue(request.param)
    return "cuda"


@pytest.fixture(params=["cpu", EMULATED, REAL])
def device(request):
    if request.param == "cpu":
        return "cpu"
    request.getfixturevalue(request.param)
    return "cuda"
