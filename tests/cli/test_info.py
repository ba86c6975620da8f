import json

import pytest
import tifffile
from PIL import Image, ImageCms

from tests.outside import CORPUS, needs_corpus
from tests.volumes import noise, run


@pytest.fixture
def folder(tmp_path):
    metadata = {"axes": "ZCYX", "spacing": 0.5, "unit": "um"}
    tifffile.imwrite(tmp_path / "cells.tif", noise((8, 2, 30, 40)), imagej=True, resolution=(5, 5), metadata=metadata)
    exif = Image.Exif()
    exif[274] = 6
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    Image.new("RGB", (20, 10)).save(tmp_path / "photo.jpg", exif=exif, icc_profile=profile)
    return tmp_path


def test_json_describes_each_source(folder):
    cells, photo = map(json.loads, run("info", folder, "--json").splitlines())

    expected = {"format": "tiff", "size": [40, 30, 8], "axes": "ZCYXS", "dtype": "uint16", "unit": "µm"}
    assert cells.items() >= expected.items()
    assert cells["spacing"] == pytest.approx([0.2, 0.2, 0.5])
    assert photo.items() >= {"format": "jpeg", "size": [10, 20], "orientation": 6, "spacing": None}.items()
    assert "sRGB" in photo["profile"]


def test_the_table_lines_up(folder):
    title, cells, photo = run("info", folder).splitlines()

    assert cells[title.index("SIZE") :].startswith("40x30x8 ")
    assert cells[title.index("SPACING") :].startswith("0.2x0.2x0.5 µm ")
    assert photo[title.index("ORIENTATION") :].split(" " * 12) == ["6", "lanczos"]


def test_no_pixel_is_read(tmp_path):
    tifffile.imwrite(tmp_path / "in.tif", noise((30, 40)), compression="zlib")
    (tmp_path / "in.tif").write_bytes((tmp_path / "in.tif").read_bytes()[:-500] + bytes(500))

    assert "40x30" in run("info", tmp_path / "in.tif")
    assert "damaged" in run("resize", tmp_path / "in.tif", "-s", "50%", "-o", tmp_path / "out.tif", status=1)


def test_a_bad_file_fails_alone(folder):
    (folder / "empty.tif").touch()

    said = run("info", folder, status=1)

    assert "empty.tif: the file is empty" in said
    assert "photo.jpg" in said


def test_text_from_a_file_cannot_drive_the_terminal(tmp_path):
    metadata = {"unit": "\\u001B[2J[red]"}
    tifffile.imwrite(tmp_path / "[b]\x1b.tif", noise((4, 4)), imagej=True, resolution=(2, 2), metadata=metadata)

    said = run("info", tmp_path)

    assert "[b]\\x1b.tif" in said
    assert "\\x1b[2J[red]" in said


@needs_corpus
def test_the_whole_corpus_is_described():
    pytest.importorskip("pillow_heif")

    assert len({json.loads(line)["source"] for line in run("info", CORPUS, "--json").splitlines()}) == 245
