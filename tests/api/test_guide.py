"""docs/training.md, run as written."""

import re
import sys
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import resizecli
from tests.api import libraries

ROOT = Path(__file__).parents[2]


class Tensor(libraries.Tensor):
    __module__ = "torch"
    shape = property(lambda self: self.array.shape)


def DataLoader(samples, batch_size, collate_fn, **_):
    return (collate_fn(samples[start : start + batch_size]) for start in range(0, len(samples), batch_size))


@pytest.fixture
def torch(monkeypatch):
    """PyTorch takes gigabytes, so where it is not installed the guide gets the few names that it uses."""
    if not find_spec("torch"):
        names = {"Tensor": Tensor, "from_numpy": Tensor, "from_dlpack": Tensor, "tensor": np.array}
        module = SimpleNamespace(empty=lambda *shape: Tensor(np.empty(shape, "f4")), **names)
        monkeypatch.setitem(sys.modules, "torch", module)
        monkeypatch.setitem(sys.modules, "torch.utils.data", SimpleNamespace(DataLoader=DataLoader))


def test_the_training_guide_runs(torch, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("sample_data").symlink_to(ROOT / "sample_data")
    names = {}

    exec("\n".join(re.findall(r"```python\n(.*?)```", (ROOT / "docs/training.md").read_text(), re.DOTALL)), names)

    last = [names["paths"][label] for label in names["labels"]]
    expected = resizecli.load(last, (224, 224), fit="cover", stack=True, out_layout="NCHW") / 255
    mean, std = (np.reshape(names[name], (3, 1, 1)) for name in ("MEAN", "STD"))
    np.testing.assert_allclose(np.from_dlpack(names["images"]) * std + mean, expected, atol=1.5 / 255)
