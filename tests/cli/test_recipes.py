"""docs/recipes.md, run as written."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import ExifTags, Image

from tests.shell import ENVIRONMENT, picture, run, size_of, tree

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs" / "recipes.md").read_text()
needs_make = pytest.mark.skipif(not shutil.which("make"), reason="make is not installed")


@pytest.fixture(autouse=True)
def in_a_fresh_folder(tmp_path, monkeypatch):
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    program = tmp_path / "resizecli"
    program.write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} -m resizecli "$@"\n')
    program.chmod(0o755)
    picture("in.jpg", 120, 90), picture("photos/a.jpg", 1000, 50), picture("photos/trip/b.jpg", 500, 100)


def follow(heading, status=0, **environment):
    kind, text = re.search(rf"## {heading}\n.*?```(\w+)\n(.*?)```", PAGE, re.DOTALL).groups()
    if kind == "make" and not os.path.exists("Makefile"):
        Path("Makefile").write_text(text)
    environment |= {"PATH": f"{Path.cwd().parent}:{os.environ['PATH']}", "MAKEFLAGS": ""}
    command = ["make", "-k", "-j", "4"] if kind == "make" else ["sh", "-ec", text]
    result = subprocess.run(command, env=ENVIRONMENT | environment, capture_output=True, text=True)
    assert result.returncode == status, result.stderr
    return result


def test_responsive_sizes():
    follow("Responsive sizes for the web")

    assert {name: size_of(f"web/{name}") for name in tree("web")} == {
        "a-480.webp": (480, 24),
        "a-960.webp": (960, 48),
        "a-1000.webp": (1000, 50),
        "trip/b-480.webp": (480, 96),
        "trip/b-500.webp": (500, 100),
    }


def test_a_training_set():
    picture("images/x.jpg", 192, 128)
    mask = np.zeros((128, 192), np.uint8)
    mask[30:70, 60:100] = 7
    os.mkdir("masks"), Image.fromarray(mask).save("masks/x.png")
    coco = {
        "images": [{"id": 1, "file_name": "x.jpg", "width": 192, "height": 128}],
        "categories": [{"id": 7, "name": "cat"}],
        "annotations": [{"id": 1, "image_id": 1, "category_id": 7, "bbox": [60, 30, 40, 40]}],
    }
    Path("coco.json").write_text(json.dumps(coco))

    follow("A training set with masks and boxes")

    move = json.loads(Path("moves.jsonl").read_text())
    moved = np.array([[60, 30], [100, 70]]) * move["scale"] + move["offset"]
    assert Image.open("train/masks/x.png").getbbox() == tuple(moved.ravel())
    assert set(np.unique(Image.open("train/masks/x.png"))) == {0, 7}
    assert size_of("train/images/x.jpg") == (224, 224) and size_of("objects/cat/x-0.png") == (64, 64)


def test_a_microscopy_stack():
    os.mkdir("slices")
    for z in range(1, 12):
        tifffile.imwrite(f"slices/z{z}.tif", np.random.default_rng(z).integers(0, 4096, (32, 64), dtype=np.uint16))

    follow("A microscopy stack")

    with tifffile.TiffFile("stack.ome.tif") as stack:
        assert (stack.series[0].shape, stack.series[0].dtype) == ((22, 16, 32), np.uint16)
        assert re.findall(r'PhysicalSize[XYZ]="([\d.]+)"', stack.ome_metadata) == ["0.5"] * 3
    assert (size_of("plane.png"), Image.open("plane.png").mode) == ((512, 256), "L")


@needs_make
def test_make_j_on_a_cold_kernel_cache_and_a_failed_recipe_leaves_no_target(tmp_path):
    picture("photos/c.jpg", 300, 300)
    Path("photos/cut.jpg").write_bytes(Path("in.jpg").read_bytes()[:3000])

    errors = follow("A pattern rule for make", status=2, RESIZECLI_CACHE_DIR=str(tmp_path / "cache")).stderr

    assert "resizecli: photos/cut.jpg: " in errors and tree(tmp_path / "cache")
    assert {name: size_of(f"thumbs/{name}") for name in tree("thumbs")} == dict.fromkeys(
        ["a.webp", "c.webp", "trip/b.webp"], (256, 256)
    )
    os.remove("photos/cut.jpg")
    assert "resizecli" not in follow("A pattern rule for make").stdout


@needs_make
def test_a_pyramid_with_grouped_targets():
    first, again = (follow("A pyramid with grouped targets").stdout for _ in range(2))

    assert (first.count("resizecli pyramid"), again.count("resizecli")) == (1, 0)
    assert list(tree("levels")) == ["0.png", "1.png", "2.png", "manifest.json"]
    assert size_of("sharp.png") == (120, 90)


def test_in_a_pipe():
    follow("In a pipe")

    assert list(tree("recent")) == ["a.jpg", "trip/b.jpg"] and size_of("small.png") == (200, 150)


ROWS = re.findall(r"^\| ([\w ]+) \| (.*?) \|.*`resizecli (.*)` \|$", PAGE, re.MULTILINE)


@pytest.mark.parametrize(("magick", "command"), [pytest.param(*row[1:], id=row[0]) for row in ROWS])
def test_the_table_of_other_tools(magick, command):
    """Noise written as PNG tells filters apart. Where a codec's loss would hide that, a photograph is used."""
    is_lossy = re.search("-quality|-strip|mogrify|50%", magick)  # Halving a JPEG is left to its decoder.
    result = "out.jpg" if is_lossy else "out.png"
    if is_lossy:
        exif = Image.Exif()
        exif[ExifTags.Base.Copyright] = "the owner"
        for name in ("in.jpg", "photos/a.jpg"):
            Image.open(ROOT / "sample_data/photos/cat.jpg").resize((120, 90)).save(name, exif=exif, quality=95)
    shutil.copytree(".", "../theirs")

    run(command.replace("out.jpg", result))

    if not shutil.which("mogrify"):
        pytest.skip("ImageMagick is not installed")
    arguments = magick.strip("`")
    if "photos/" in command:
        result = "out/a.webp" if "webp" in command else "photos/a.jpg"
        script = f"cd photos && mkdir out && {arguments} && mv out .."
    else:
        resizing = "" if re.search("-resize|-crop", arguments) else "-resize 80x80"
        script = f"convert in.jpg {arguments} {resizing} {result}"
    subprocess.run(script, shell=True, cwd="../theirs", check=True)
    ours, theirs = Image.open(result), Image.open(f"../theirs/{result}")
    assert (ours.format, ours.size) == (theirs.format, theirs.size)
    difference = np.abs(np.asarray(ours.convert("RGB"), float) - np.asarray(theirs.convert("RGB"))).mean()
    assert difference < (5 if is_lossy else 1)
    if "-quality" in magick:
        assert ours.quantization == theirs.quantization
    if ours.format == "JPEG":
        assert ours.getexif().get(ExifTags.Base.Copyright) == theirs.getexif().get(ExifTags.Base.Copyright)
