"""The table in docs/other-tools.md, run as written and compared with ImageMagick."""

import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image

from tests.shell import picture, run

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs" / "other-tools.md").read_text()


@pytest.fixture(autouse=True)
def in_a_fresh_folder(tmp_path, monkeypatch):
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    picture("in.jpg", 120, 90), picture("photos/a.jpg", 1000, 50), picture("photos/trip/b.jpg", 500, 100)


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
