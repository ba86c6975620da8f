"""The `device` fixture, and the options that pick the CUDA checks or a real GPU."""

import pytest


def pytest_addoption(parser):
    parser.addoption("--cuda-checks", action="store_true", help="only the NVRTC and emulator checks; none may skip")
    parser.addoption("--gpu", action="store_true", help="only the tests on a real GPU; fail if there is none")


@pytest.fixture(params=["cpu"])
def device(request):
    return request.param
