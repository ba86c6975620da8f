"""PyTorch and JAX where they are installed, and a stand-in for them that speaks DLPack."""

from importlib import import_module
from importlib.util import find_spec

import numpy as np
import pytest


class Tensor:
    """It offers DLPack and nothing else, so nothing else can be relied on."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return (1, 0) if isinstance(self.array, np.ndarray) else (2, self.array.device.id)


def from_dlpack(array):
    return Tensor(array)


@pytest.fixture(params=["stand-in", *(name for name in ("torch", "jax") if find_spec(name))])
def wrap(request, monkeypatch):
    """Makes a NumPy array one of another library."""
    monkeypatch.setattr(import_module("tests"), "from_dlpack", from_dlpack, raising=False)
    if request.param == "stand-in":
        return Tensor
    return import_module({"jax": "jax.numpy"}.get(request.param, request.param)).asarray
