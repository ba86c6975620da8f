"""`crop --tile`."""

import os
from pathlib import Path

import nibabel
import numpy as np
import pytest
import tifffile
import zarr
from PIL import Image, ImageOps

from resizecli.batch.commands import tiles
from resizecli.batch.worker import admission
from resizecli.formats.common.regions import RegionReader
from resizecli.formats.png import container, top_down
from resizecli.image.lazy import extent
from tests.shell import picture, records, run, size_of, spawn, statuses, tree


@pytest.fixture(autouse=True)
def _folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def check_tiles(folder, pixels, width, height):
    """Each is what its name says, and together they cover the picture."""
    seen = np.zeros(pixels.shape[:2], bool)
    for path in Path(folder).glob("*.png"):
        x, y = map(int, path.stem.split("-")[-2:])
        np.testing.assert_array_equal(Image.open(path), pixels[y : y + height, x : x + width])
        assert size_of(path) == (width, height)
        seen[y : y + height, x : x + width] = True
    assert seen.all()


def test_the_last_tile_of_each_row_is_moved_in():
    pixels = picture("in/a.png", 50, 30)

    run("crop in --tile 20x16 --overlap 4 -o out")

    assert set(tree("out")) == {f"a-{x}-{y}.png" for x in (0, 16, 30) for y in (0, 12, 14)}
    check_tiles("out", pixels, 20, 16)


def test_a_small_source_is_padded_unless_told_otherwise():
    pixels = picture("a.png", 10, 30)

    run("crop a.png --tile 16x30 --fill 7 -o padded")
    run("crop a.png --tile 16x30 --overhang clip -o clipped")

    np.testing.assert_array_equal(
        Image.open("padded/a-0-0.png"), np.pad(pixels, [(0, 0), (0, 6), (0, 0)], constant_values=7)
    )
    assert size_of("clipped/a-0-0.png") == (10, 30)


def test_a_gpu_gives_the_same_tiles(emulator):
    pixels = picture("a.png", 50, 30)

    assert {line["device"] for line in records("crop a.png --tile 32x16 --device cuda -o out")} == {"cuda:0"}
    check_tiles("out", pixels, 32, 16)


def test_templates_sizes_and_dry_runs():
    picture("a.png", 40, 20)
    command = "crop a.png --tile 20 -s 8 -s 4 -o out/{width}/{index}_{x:03}_{y}"

    planned = statuses(command, "-n")
    assert not os.path.exists("out")
    assert list(statuses(command)) == list(planned)
    assert set(planned) == {f"out/{n}/{name}.png" for n in (4, 8) for name in ("0_000_0", "1_020_0")}
    assert set(statuses(command).values()) == {"skipped"}
    assert "-{x}" in run("crop a.png --tile 20 -o one.png", status=2).stderr


def test_a_rerun_does_only_what_changed_and_opens_nothing_otherwise():
    picture("in/a.png", 40, 20), picture("in/b.png", 40, 20)
    run(command := "crop in --tile 20 -o out")
    os.remove("out/a-20-0.png")
    picture("in/b.png", 20, 20, seed=1)
    Path("in/c.png").write_bytes(b"not a picture")

    expected = {"out/a-0-0.png": "skipped", "out/a-20-0.png": "written", "out/b-0-0.png": "written", None: "failed"}
    assert statuses(command, status=1) == expected
    os.remove("in/c.png")
    assert statuses(command, "--prune")["out/b-20-0.png"] == "pruned"
    spawn(command, "import sys; sys.modules['numpy'] = None")


def test_a_volume_gives_blocks_that_stay_in_place():
    voxels = np.random.default_rng(0).integers(0, 999, (12, 10, 9), np.int16)
    nibabel.save(nibabel.Nifti1Image(voxels, np.diag([1, 2, 3, 1])), "v.nii.gz")

    lines = records("crop v.nii.gz --tile 8x10x4 --overlap 1 -o out")

    assert [line["output"] for line in lines] == [f"out/v-{x}-0-{z}.nii.gz" for z in (0, 3, 5) for x in (0, 4)]
    block = nibabel.load("out/v-4-0-3.nii.gz")
    np.testing.assert_array_equal(block.dataobj, voxels[4:, :, 3:7])
    assert block.affine[:3, 3].tolist() == [4, 0, 9]
    run("crop v.nii.gz --tile 8x10 -o planes/{z}/{x}.npy")
    np.testing.assert_array_equal(np.load("planes/2/4.npy").squeeze(), voxels[4:, :, 2].T)


@pytest.mark.parametrize("kind", ["strips", "tiles", "turned", "zarr"])
def test_a_large_source_is_read_about_once_in_small_blocks(kind, monkeypatch):
    pixels = np.random.default_rng(0).integers(0, 256, (1000, 700), np.uint8)
    name, grain = "a.zarr" if kind == "zarr" else "a.tif", (4, 700) if kind == "strips" else (16, 16)
    if kind == "zarr":
        zarr.create_array(name, data=pixels, chunks=(64, 64))
    else:
        layout = {"rowsperstrip": 4} if kind == "strips" else {"tile": grain}
        tags = [(274, "H", 1, 7)] if kind == "turned" else []
        tifffile.imwrite(name, pixels, compression="zlib", extratags=tags, **layout)
    monkeypatch.setattr(admission, "_LARGE", 1000)
    monkeypatch.setattr(tiles, "AMPLE_BYTES", 50_000)
    guarded, regions = RegionReader.guarded, []
    monkeypatch.setattr(
        RegionReader, "guarded", lambda self, decode: guarded(self, lambda it: regions.append(it) or decode(it))
    )

    run(f"crop {name} --tile 120x100 --overlap 10 --format png -o out")

    check_tiles("out", pixels[::-1, ::-1].T if kind == "turned" else pixels, 120, 100)
    read = [np.prod(extent(region)) for region in regions]
    assert sum(read) < 1.3 * pixels.size
    assert max(read) < pixels.size / 2
    assert kind != "strips" or all(extent(region)[1] == 700 for region in regions)


def test_one_job_reads_overlapping_blocks_without_going_back(monkeypatch):
    pixels = np.random.default_rng(0).integers(0, 256, (400, 60), np.uint8)
    pixels[0, :2] = 0, 255
    tifffile.imwrite("a.tif", pixels, compression="zlib", rowsperstrip=2)
    monkeypatch.setattr(admission, "_LARGE", 1000)

    run("crop a.tif --tile 40 --overlap 8 --range auto --memory 40K --format png -o out")

    check_tiles("out", pixels, 40, 40)


def test_a_large_png_is_held_a_band_at_a_time_and_checked_first(monkeypatch):
    pixels = picture("a.png", 90, 400)
    monkeypatch.setattr(container, "_LARGE", 1000)
    monkeypatch.setattr(top_down, "_BAND_BYTES", 1000)
    monkeypatch.setattr(tiles, "AMPLE_BYTES", 1000)
    monkeypatch.setattr(tiles, "MOST_BYTES", 30_000)
    hold, held = top_down.TopDown._hold, []
    monkeypatch.setattr(top_down.TopDown, "_hold", lambda it, a, b: held.append(b - a) or hold(it, a, b))

    run("crop a.png --tile 40 --overlap 8 --memory 60K -o out")
    Path("b.png").write_bytes(Path("a.png").read_bytes()[:-3000] + bytes(3000))
    run("crop b.png --tile 40 --memory 60K -o none", status=1)

    check_tiles("out", pixels, 40, 40)
    assert 0 < max(held) < 120
    assert not tree("none")


@pytest.mark.parametrize("orientation", [3, 6])
def test_tiles_are_of_the_picture_as_displayed(orientation):
    (exif := Image.Exif())[274] = orientation
    Image.fromarray(picture("a.png")).save("a.png", exif=exif)

    run("crop a.png --tile 16x12 -o out")

    check_tiles("out", np.asarray(ImageOps.exif_transpose(Image.open("a.png"))), 16, 12)


@pytest.mark.parametrize(
    ("flags", "words", "status"),
    [
        ("--tile 8 --overlap 8 -o out", "no step", 2),
        ("--tile 8x8+1+1 -o out", "has an offset", 2),
        ("--tile 8 --box 8 -o out", "one kind of box", 2),
        ("--box 8 --overlap 2 -o out", "--tile is not given", 2),
        ("--box 8 -o out/{x}.png", "has no value", 2),
        ("--tile 8 --in-place", "--tile gives several", 2),
        ("--tile 8 -o out.tar", "--tile gives several", 2),
        ("--tile 8 --trim -o out", "--trim cannot", 2),
        ("--tile 8x8x2 -o out", "no depth axis", 1),
    ],
)
def test_what_cannot_work_says_why(flags, words, status):
    picture("a.png")

    assert words in run(f"crop a.png {flags}", status=status).stderr
    assert list(tree(".")) == ["a.png"]
