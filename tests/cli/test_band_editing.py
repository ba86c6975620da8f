"""PNG bands, as people look at them and edit them."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.cli.test_pyramid import in_tmp_path, load  # noqa: F401
from tests.ops.test_pyramid import noise
from tests.shell import picture, run, statuses

cv2 = pytest.importorskip("cv2")


def bands_of(channels):
    pixels = noise((30, 40, channels), "uint8")
    if channels % 2 == 0:
        pixels[..., -1] = 255
    Image.fromarray(pixels.squeeze()).save("a.png")
    run("pyramid a.png --levels 3 -o p/{level}.png")


@pytest.mark.parametrize("contrast", [1, 8, 64])
def test_a_band_fills_its_bits_and_comes_back_exactly(contrast, device):
    pixels = noise((30, 40, 3), "uint8") // contrast
    Image.fromarray(pixels).save("a.png")

    run(f"pyramid a.png --levels 3 -o p/{{level}}.png --device {device}")
    run("reconstruct p/manifest.json -o again.png")

    for level in (0, 1):
        assert abs(cv2.imread(f"p/{level}.png", cv2.IMREAD_UNCHANGED).astype(int) - 0x8080).max() > 32000
    np.testing.assert_array_equal(load("again.png"), pixels)


@pytest.mark.skipif(not shutil.which("mogrify"), reason="ImageMagick is not installed")
@pytest.mark.parametrize("channels", [1, 2, 3, 4])
@pytest.mark.parametrize("saving", ["", "-depth 8", "-alpha on -define png:format=png64"])
def test_a_band_painted_mid_grey_adds_nothing(channels, saving):
    bands_of(channels)
    run("reconstruct p/manifest.json --gains 0 -o expected.png")

    subprocess.run(
        ["mogrify", "-fill", "#808080", "-draw", "rectangle 0,0 99,99", *saving.split(), "p/0.png"], check=True
    )
    run("reconstruct p/manifest.json -o edited.png")

    np.testing.assert_array_equal(load("edited.png"), load("expected.png"))


def test_a_band_saved_with_8_bits_is_near_and_says_so():
    bands_of(3)
    cv2.imwrite("p/0.png", (cv2.imread("p/0.png", cv2.IMREAD_UNCHANGED) / 257).round().astype(np.uint8))

    assert "p/0.png now has 8 bits" in run("reconstruct p/manifest.json -o again.png").output
    np.testing.assert_allclose(load("again.png"), load("a.png"), rtol=0, atol=1)


def test_new_bands_always_come_with_their_own_scales():
    bands_of(3)
    old = json.loads(Path("p/manifest.json").read_text())["files"]["band0"]["scale"]
    Image.fromarray(load("a.png") // 4).save("a.png")

    run("pyramid a.png --levels 3 -o p/{level}.png")
    os.remove("p/1.png")
    run("pyramid a.png --levels 3 -o p/{level}.png")
    run("reconstruct p/manifest.json -o again.png")

    assert json.loads(Path("p/manifest.json").read_text())["files"]["band0"]["scale"] > 3 * old
    np.testing.assert_array_equal(load("again.png"), load("a.png"))


def test_a_preview_needs_no_output():
    picture("in/a.png")
    run("pyramid in/a.png --levels 3 -o p.tif --preview beside.png")

    run("pyramid in/a.png --levels 3 --preview alone.png")

    np.testing.assert_array_equal(load("alone.png"), load("beside.png"))
    assert sorted(os.listdir()) == ["alone.png", "beside.png", "in", "p.tif"]
    for status in ("written", "skipped"):
        assert statuses("pyramid in --preview sheets") == {"sheets/a.png": status}
