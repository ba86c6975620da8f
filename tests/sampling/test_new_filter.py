"""One row in `CURVES` is all that a new filter takes."""

import subprocess
import sys

import pytest

SCRIPT = """
import numpy as np
from resizecli.filters import curves

source = open(curves.__file__).read()
row = '"welch": Filter(1.5, "1 - squared(d / 1.5)", interpolates=False, smooths=True),'
exec(source.replace("CURVES = {", "CURVES = {" + row), vars(curves))

import resizecli
from resizecli.cli.resize import resize as command
from resizecli.ops.layout import Layout
from resizecli.ops.resize import planner, requests
from tests import emulator

assert "welch" in next(option.help for option in command.params if option.name == "filter")
request = requests.Resize(requests.Size((10, 10)), filter="welch")
assert planner.outline(request, Layout((900, 900, 3), np.dtype("u1"))).max_reduction == 8

pixels = np.random.default_rng(0).random((1, 40), np.float32)
d = (np.arange(40) - ((np.arange(17)[:, None] + 0.5) * 40 / 17 - 0.5)) * 17 / 40
weights = np.maximum(1 - (d / 1.5) ** 2, 0)
expected = weights @ pixels[0] / weights.sum(axis=1)
with emulator.installed():
    for options in ({"device": "cpu"}, {"device": "cuda"}, {"border": "wrap"}):  # Numba, CUDA and NumPy.
        actual = resizecli.resize(pixels, (1, 17), filter="welch", **options)[0]
        np.testing.assert_allclose(actual[2:-2], expected[2:-2], atol=1e-6)
"""


@pytest.mark.emulated
def test_a_new_row_reaches_the_help_the_planner_and_every_back_end(pytestconfig):
    subprocess.run([sys.executable, "-c", SCRIPT], cwd=pytestconfig.rootpath, check=True)
