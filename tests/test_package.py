"""The package as users get it: a wheel, unpacked away from the checkout."""

import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from PIL import Image

ROOT = Path(__file__).parents[1]


def test_the_wheel_holds_every_source_file_and_resizes_a_folder(tmp_path):
    builder = pytest.importorskip("hatchling.builders.wheel").WheelBuilder
    (wheel,) = builder(str(ROOT)).build(directory=str(tmp_path), versions=["standard"])
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(tmp_path / "site")
        names = set(archive.namelist())
    sources = {path for path in (ROOT / "resizecli").rglob("*.*") if path.suffix in (".py", ".cu", ".cuh", ".typed")}
    assert any(path.suffix == ".cu" for path in sources)
    assert {path.relative_to(ROOT).as_posix() for path in sources} <= names

    command = [sys.executable, "-m", "resizecli", "resize", ROOT / "sample_data/photos", "-s", "150", "-o", "small/"]
    subprocess.run(command, cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(tmp_path / "site")}, check=True)

    with Image.open(tmp_path / "small/coffee.jpg") as image:
        assert image.size == (150, 100)
