"""--in-place loses nothing but the pixels that it was asked to lose, and an unchanged picture is never coded again."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.pictures import DISPLAY_P3
from tests.shell import picture, records, run, size_of

FAULTS = Path(__file__).parents[1] / "faults"
CAPTION, ARTIST, ORIENTATION, GPS = 0x10E, 0x13B, 0x112, 0x8825


@pytest.fixture(autouse=True)
def in_a_fresh_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def photo(name, private=True, orientation=1):
    exif = Image.Exif()
    exif[ARTIST], exif[ORIENTATION] = "An author", orientation
    if private:
        exif[CAPTION] = "At home"
        exif.get_ifd(GPS)[1] = "N"
    Image.fromarray(picture(name)).save(name, exif=exif, quality=95)
    return Path(name).read_bytes()


def pixels(name):
    return np.asarray(Image.open(name))


@pytest.mark.parametrize(("name", "content"), [("motion-photo.jpg", "video"), ("stereo.mpo", "second picture")])
def test_extras_are_refused_in_place_and_noted_elsewhere(name, content):
    shutil.copyfile(FAULTS / name, name)
    width, height = size_of(name)

    errors = run(f"resize {name} -s 50% --in-place --metadata safe", status=1).stderr

    assert content in errors and "--discard-extras" in errors
    assert Path(name).read_bytes() == (FAULTS / name).read_bytes()
    assert content in run(f"resize {name} -s 50% --in-place -n", status=1).stderr
    assert content in records(f"resize {name} -s 50% -o small.jpg")[0]["notes"][0]
    run(f"resize {name} -s 50% --in-place --metadata safe --discard-extras")
    assert size_of(name) == (width // 2, height // 2)


@pytest.mark.parametrize("name", ["a.gif", "a.tif", "a.webp", "a.png"])
def test_page_does_not_cut_frames_out_of_an_original(name):
    frames = [Image.new("RGB", (20, 10), colour) for colour in ("red", "blue")]
    frames[0].save(name, save_all=True, append_images=frames[1:])
    before = Path(name).read_bytes()

    for size in ("50%", "100%"):
        assert "--discard-extras" in run(f"resize {name} -s {size} --page 0 --in-place", status=1).stderr
    assert Path(name).read_bytes() == before


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.webp", "a.tif"])
@pytest.mark.parametrize("policy", ["all", "safe"])
def test_private_metadata_is_neither_dropped_nor_kept_unasked(name, policy):
    before = tiff_with_caption() if name == "a.tif" else photo(name)

    errors = run(f"resize {name} -s 50% --in-place", status=1).stderr

    assert "caption" in errors and "--metadata all" in errors and "--metadata safe" in errors
    assert Path(name).read_bytes() == before
    run(f"resize {name} -s 50% --in-place --metadata {policy}")
    assert (b"At home" in Path(name).read_bytes()) == (policy == "all")
    assert size_of(name) == (20, 15)


def tiff_with_caption():
    Image.fromarray(picture("a.tif")).save("a.tif", description="At home")
    return Path("a.tif").read_bytes()


def test_metadata_that_safe_keeps_is_no_obstacle():
    photo("a.jpg", private=False, orientation=6)

    run("resize a.jpg -s 50% --in-place")

    assert size_of("a.jpg") == (15, 20) and Image.open("a.jpg").getexif()[ARTIST] == "An author"


@pytest.mark.parametrize("orientation", [1, 6])
@pytest.mark.parametrize(
    "request_", ["resize -s 1024 --no-enlarge", "resize -s 100% --metadata all", "resize -s 100% --discard-extras"]
)
def test_a_source_that_needs_no_change_is_left_alone(orientation, request_):
    before, inode = photo("a.jpg", orientation=orientation), os.stat("a.jpg").st_ino

    assert [record["status"] for record in records(f"{request_} a.jpg --in-place")] == ["skipped"]
    assert (Path("a.jpg").read_bytes(), os.stat("a.jpg").st_ino) == (before, inode)


def test_a_dry_run_records_nothing_so_later_work_is_still_done():
    photo("a.jpg")

    assert [record["status"] for record in records("resize a.jpg -s 1024 --no-enlarge --in-place -n")] == ["skipped"]
    assert os.listdir() == ["a.jpg"]

    run("resize a.jpg -s 20 --in-place --metadata safe")
    assert size_of("a.jpg") == (20, 15) and GPS not in Image.open("a.jpg").getexif()


@pytest.mark.parametrize("flags", ["--quality 50", "--filter gaussian", "--color gray", "--roi 40,0:0,30"])
def test_the_same_size_is_not_always_the_same_picture(flags):
    photo("a.jpg", private=False)
    before = pixels("a.jpg")

    run(f"resize a.jpg -s 40x30 --in-place {flags}")

    assert not np.array_equal(pixels("a.jpg"), before)


@pytest.mark.parametrize("orientation", [1, 6])
def test_metadata_is_filtered_in_place_without_coding_the_picture_again(orientation):
    photo("a.jpg", orientation=orientation)
    before = pixels("a.jpg")

    run("resize a.jpg -s 1024 --no-enlarge --in-place --metadata safe")

    np.testing.assert_array_equal(pixels("a.jpg"), before)
    assert b"At home" not in Path("a.jpg").read_bytes()
    assert Image.open("a.jpg").getexif().get(ORIENTATION, 1) == orientation


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.webp"])
def test_an_unchanged_picture_keeps_its_coded_pixels_and_loses_its_location(name, device):
    photo(name)

    run(f"resize {name} -s 1024 -s 20 --no-enlarge -o out --device {device}")

    np.testing.assert_array_equal(pixels(f"out/1024/{name}"), pixels(name))
    assert size_of(f"out/20/{name}") == (20, 15)
    exif = Image.open(f"out/1024/{name}").getexif()
    assert exif[ARTIST] == "An author" and CAPTION not in exif and not exif.get_ifd(GPS)


@pytest.mark.parametrize("name", ["a.jpg", "a.webp"])
@pytest.mark.parametrize("flags", ["--trim", "--gravity auto", "--palette 16"])
def test_an_option_that_changes_nothing_does_not_code_a_picture_again(name, flags):
    photo(name)

    run(f"resize {name} -s 1024 --no-enlarge {flags} -o out/")

    np.testing.assert_array_equal(pixels(f"out/{name}"), pixels(name))


def test_a_picture_that_is_only_trimmed_is_not_copied():
    Image.fromarray(np.pad(picture("a.png"), ((4, 4), (4, 4), (0, 0)), constant_values=255)).save("a.png")

    run("resize a.png -s 1024 --no-enlarge --trim -o out/")

    assert size_of("out/a.png") == (40, 30)


@pytest.mark.parametrize(("name", "flags"), [("a.jpg", "--palette 16"), ("a.webp", "--progressive --chroma 444")])
def test_an_option_that_the_format_ignores_leaves_an_original_alone(name, flags):
    before = photo(name)

    assert [record["status"] for record in records(f"resize {name} -s 100% {flags} --in-place")] == ["skipped"]
    assert Path(name).read_bytes() == before


@pytest.mark.parametrize("name", ["a.jpg", "a.avif"])
@pytest.mark.parametrize(("profile", "status"), [(None, "skipped"), (DISPLAY_P3, "written")], ids=["sRGB", "P3"])
def test_srgb_replaces_only_the_originals_that_it_converts(name, profile, status):
    Image.fromarray(picture("a.png")).save(name, icc_profile=profile)

    assert [record["status"] for record in records(f"resize {name} -s 100% --srgb --in-place")] == [status]


@pytest.mark.parametrize("flags", ["", "-n"])
def test_a_copied_palette_is_not_said_to_be_expanded(flags):
    Image.fromarray(picture("a.png")).quantize(16).save("a.png")

    found = records(f"resize a.png -s 20 -s 1024 --no-enlarge -o out/ {flags}")

    assert {record["output"]: len(record["notes"]) for record in found} == {"out/20/a.png": 1, "out/1024/a.png": 0}


def test_a_damaged_picture_is_not_copied():
    Path("cut.jpg").write_bytes(photo("a.jpg")[:-600])

    assert "damaged" in run("resize cut.jpg -s 100% -o b.jpg", status=1).stderr
    assert not os.path.exists("b.jpg")
