"""Stored levels as reduced decodes, against decoding the full picture."""

from pathlib import Path

import numpy as np
import pytest
import pyvips
import tifffile
import zarr
from PIL import Image

from resizecli.formats import files
from resizecli.formats.options import ReadOptions
from tests.outside import PHOTOS, needs_photos
from tests.volumes import run

TILE = (64, 64)


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def scene(seed=0):
    coarse = np.random.default_rng(seed).integers(0, 256, (40, 50, 3), np.uint8)
    return np.asarray(Image.fromarray(coarse).resize((803, 645), Image.Resampling.BICUBIC))


def mean_of(pixels, factor):
    return np.asarray(Image.fromarray(pixels).reduce(factor))


def write_tiff(name, full, levels, sub_pages=False, **options):
    options = {"tile": TILE, "photometric": "rgb" if full.shape[-1] == 3 else "minisblack"} | options
    with tifffile.TiffWriter(name) as writer:
        writer.write(full, subifds=len(levels) * sub_pages, **options)
        for level in levels:
            writer.write(level, subfiletype=1, **options)
    return name


def write_zarr(full, levels):
    datasets = [{"path": str(number)} for number in range(len(levels) + 1)]
    image = {"axes": [{"name": axis} for axis in "cyx"], "datasets": datasets}
    group = zarr.create_group("a.zarr", attributes={"ome": {"version": "0.5", "multiscales": [image]}})
    for number, level in enumerate((full, *levels)):
        group.create_array(str(number), data=level.transpose(2, 0, 1), chunks=(3, 128, 128))
    return "a.zarr"


def chosen(name, allowed, **options):
    with files.open_named(name, ReadOptions(**options)) as reader:
        return reader.best_reduction(allowed)


def decibels(name, *options):
    """Of the result against a full decode's. It is infinite where the two are the same."""
    for out, more in (("a.npy", ()), ("b.npy", ("--full-decode",))):
        Path(out).unlink(missing_ok=True)
        run("resize", name, *options, *more, "-o", out)
    error = np.mean((np.load("a.npy") - np.load("b.npy").astype(float)) ** 2)
    return 10 * np.log10(255**2 / error) if error else np.inf


WRITERS = {
    "pages": lambda full, levels: write_tiff("a.tif", full, levels, metadata=None),
    "sub-pages": lambda full, levels: write_tiff("a.tif", full, levels, sub_pages=True, metadata=None),
    "OME": lambda full, levels: write_tiff("a.ome.tif", full, levels, sub_pages=True),
    "Zarr": write_zarr,
}


@pytest.mark.parametrize("kind", WRITERS)
@pytest.mark.parametrize("factors", [(2, 4), (3, 9)])
def test_the_coarsest_level_that_is_allowed_is_read(kind, factors):
    name = WRITERS[kind](scene(), [mean_of(scene(), factor) for factor in factors])

    assert [chosen(name, allowed) for allowed in (1, factors[0], 12)] == [1, *factors]
    assert 44 < decibels(name, "-s", "100") < np.inf


@pytest.mark.parametrize("orientation", [1, 3, 6])
@pytest.mark.parametrize("options", ["-s 90", "-s 70x40 --fit cover", "-s 90 --memory 1M"])
def test_a_level_that_is_rounded_down_lies_where_the_picture_does(orientation, options):
    levels = [mean_of(scene(), 4)[:-1, :-1]]
    name = write_tiff("a.tif", scene(), levels, metadata=None, extratags=[(274, 3, 1, orientation)])

    assert 44 < decibels(name, *options.split()) < np.inf


def test_an_aperio_slide_is_read_from_its_level():
    options = {"description": "Aperio Image Library v0|MPP = 0.5", "metadata": None}
    with tifffile.TiffWriter("a.svs") as writer:
        writer.write(scene(), tile=TILE, **options)
        writer.write(scene()[:20, :30], **options)  # The thumbnail comes second.
        writer.write(mean_of(scene(), 4), tile=TILE, **options)

    assert 44 < decibels("a.svs", "-s", "100") < np.inf


def test_one_plane_of_a_stack_is_read_from_its_level():
    full, level = (pixels.transpose(2, 0, 1) for pixels in (scene(), mean_of(scene(), 4)))
    name = write_tiff("a.ome.tif", full, [level], sub_pages=True)

    assert 44 < decibels(name, "-s", "100", "--page", "2") < np.inf


@pytest.mark.parametrize("kind", WRITERS)
@pytest.mark.parametrize(
    "level", [mean_of(scene(1), 4), scene()[::4, ::4], scene()[:100, :300]], ids=["stale", "picked", "odd"]
)
def test_a_level_that_is_not_the_pictures_mean_is_passed_over(kind, level):
    assert chosen(WRITERS[kind](scene(), [level]), 4) == 1


@pytest.mark.parametrize("options", ["--labels", "--nodata 0", "--filter nearest", "--like pillow"])
def test_exact_work_reads_the_full_picture(options):
    name = write_tiff("a.tif", scene(), [mean_of(scene(), 4)], metadata=None)

    assert decibels(name, "-s", "100", *options.split()) == np.inf


def test_a_damaged_level_is_passed_over():
    name = write_tiff("a.tif", scene(), [mean_of(scene(), 4)], metadata=None, compression="zlib")
    with tifffile.TiffFile(name) as tiff, open(name, "r+b") as file:
        for offset in tiff.pages[1].dataoffsets:
            file.seek(offset)
            file.write(bytes(20))

    assert decibels(name, "-s", "100") == np.inf


@needs_photos
@pytest.mark.parametrize("options", [{"compression": "lzw", "subifd": True}, {"compression": "jpeg", "Q": 90}])
def test_libvips_pyramids_keep_the_quality_floor(options):
    for photo in PHOTOS[::4]:
        pyvips.Image.new_from_file(photo).crop(0, 0, 1203, 901).tiffsave("a.tif", tile=True, pyramid=True, **options)

        assert 42 < decibels("a.tif", "-s", "130") < np.inf
