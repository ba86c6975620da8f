"""The `device` fixture, and the options that forbid skips or pick a real GPU."""

import shutil
import sys
from importlib.util import find_spec

import pytest

from resizecli.backends import cpu
from resizecli.backends.cpu import ahead, machine_code
from resizecli.backends.cuda.devices import open_device
from resizecli.batch.runners import children, serving
from resizecli.errors import DeviceError
from resizecli.locations import services
from tests import emulator as emulation
from tests.outside import NOT_SHARED

children.START = (
    "thread"  # Commands run in this process share its patches and its emulator. `spawn` gives real workers.
)

MARKERS = {
    "emulated": "runs the CUDA back end on the emulator",
    "needs_cupy": "checks the CUDA code against the real CuPy or NVRTC, with no GPU",
    "gpu": "runs on a real GPU",
}
EMULATED = pytest.param("emulator", id="emulated", marks=pytest.mark.emulated)
REAL = pytest.param("gpu", marks=pytest.mark.gpu)
# Reasons that no installed package can remove. `--no-skips` fails a test that is skipped for any other.
EXPECTED_SKIPS = (NOT_SHARED, "this processor has no", "this needs a GPU", "this needs Windows", "GiB of GPU memory")


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="fail a test that lacks a tool, a package or photographs")
    parser.addoption("--gpu", action="store_true", help="only the tests on a real GPU, which must be there")


def pytest_report_header():
    return f"CPU kernels: {cpu.describe()}"


def pytest_configure(config):
    for name, meaning in MARKERS.items():
        config.addinivalue_line("markers", f"{name}: {meaning}")
    if config.option.no_skips:
        config.pluginmanager.register(NoSkips())
    if config.option.gpu:
        try:
            open_device("cuda")
        except DeviceError as error:
            raise pytest.UsageError(f"no GPU can be used: {error.message}") from error


class NoSkips:
    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self):
        report = yield
        if report.skipped and not hasattr(report, "wasxfail"):
            reason = report.longrepr[-1]
            if not any(expected in reason for expected in EXPECTED_SKIPS):
                report.outcome, report.longrepr = "failed", f"--no-skips: {reason}"
        return report

    pytest_make_collect_report = pytest_runtest_makereport  # A whole module may be skipped.


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """Tests on a real GPU run only when asked for, since a process that has started CUDA must not fork."""
    has_cupy = "cupy" in sys.modules or find_spec("cupy")
    tools = {"emulated": ("g++", shutil.which("g++")), "needs_cupy": ("CuPy", has_cupy)}
    kept, dropped = [], []
    for item in items:
        if "emulator" in item.fixturenames:
            item.add_marker("emulated")
        if "gpu" in item.fixturenames:
            item.add_marker("gpu")
        for marker, (name, found) in tools.items():
            if not found and item.get_closest_marker(marker):
                item.add_marker(pytest.mark.skip(reason=f"{name} is not installed"))
        (kept if bool(item.get_closest_marker("gpu")) == config.option.gpu else dropped).append(item)
    config.hook.pytest_deselected(items=dropped)
    items[:] = kept


@pytest.fixture(scope="session", autouse=True)
def quick_compiling():
    """On a cold cache, compile only the kernels that tests run, in one process, and leave that out of what runs say."""
    with pytest.MonkeyPatch.context() as patch, machine_code.one_compiler():
        patch.setattr(ahead, "compile_for", None)
        patch.setattr(serving._ChannelLink, "say_compiling", None)
        yield


@pytest.fixture(scope="session", autouse=True)
def no_network():
    """No test can make a client for a URL, except while `servers.running` points every client at its own servers."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(services, "_clients", None)
        yield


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
