"""Sharpening, trimming, margins and focal points, from the command line."""

from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps
from scipy.ndimage import gaussian_filter

import resizecli
from tests.shell import picture, records, run, size_of, statuses

PHOTOS = Path(__file__).parents[2] / "sample_data/photos"


@pytest.fixture(autouse=True)
def _scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(path):
    return tifffile.imread(path) if str(path).endswith(".tif") else np.asarray(Image.open(path))


def unsharp(pixels, amount, sigma=0.6):
    values = pixels.astype(np.float64)
    return values + amount * (values - gaussian_filter(values, sigma, mode="nearest", axes=(0, 1)))


def framed(path, colour=(250, 240, 230), **options):
    """Dark noise of 37x21 at +50+13, in a plain picture of 120x90."""
    pixels = np.full((90, 120, len(colour)), colour, np.uint8)
    pixels[13:34, 50:87] = np.random.default_rng(0).integers(60, 128, (21, 37, len(colour)))
    Image.fromarray(pixels).save(path, **options)
    return pixels[13:34, 50:87]


@pytest.mark.parametrize(("amount", "sigma"), [(0.5, 0.6), (1, 1.5), (4, 0.6), (0.7, 30)])
def test_sharpening_agrees_with_scipy(amount, sigma):
    picture("a.png", 131, 77)
    run("resize a.png -s 60 -o plain.png")

    run(f"resize a.png -s 60 --sharpen {amount},{sigma} -o sharp.png")

    # The blur and the result are each rounded once.
    np.testing.assert_allclose(read("sharp.png"), unsharp(read("plain.png"), amount, sigma).clip(0, 255), atol=1.1)


@pytest.mark.parametrize(("dtype", "tolerance"), [("uint16", 0.51), ("int16", 0.51), ("float32", 1e-3)])
def test_other_types_are_sharpened_within_their_rounding(dtype, tolerance):
    pixels = np.random.default_rng(0).integers(1000, 2000, (30, 41)).astype(dtype)
    tifffile.imwrite("a.tif", pixels)

    run("resize a.tif -s 100% --sharpen 0.8 -o b.tif")

    np.testing.assert_allclose(read("b.tif"), unsharp(pixels, 0.8), rtol=0, atol=tolerance)


def test_padding_follows_sharpening_and_a_flat_picture_stays_flat():
    Image.new("RGB", (90, 30), (101, 7, 254)).save("a.png")

    run("resize a.png -s 40 --fit contain --margin 5 --fill gray --sharpen 1 -o b.png")

    expected = np.full((40, 40, 3), 128)
    expected[15:25, 5:35] = 101, 7, 254
    np.testing.assert_array_equal(read("b.png"), expected)


def test_alpha_is_not_sharpened_and_hidden_colour_gives_no_halo():
    pixels = np.zeros((20, 20, 4), np.uint8)
    pixels[5:15, 5:15], pixels[8:12, 8:12, 3] = (100, 150, 200, 255), 90
    Image.fromarray(pixels).save("a.png")

    run("resize a.png -s 100% --sharpen 2 -o b.png")

    np.testing.assert_array_equal(read("b.png"), pixels)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_trimming_is_exact_and_its_offset_true_in_every_orientation(orientation):
    exif = Image.Exif()
    exif[274] = orientation
    framed("a.png", exif=exif)
    upright = np.asarray(ImageOps.exif_transpose(Image.open("a.png")))
    rows, columns = np.nonzero(upright[..., 0] < 200)

    (record,) = records("resize a.png --trim -o b.png")

    np.testing.assert_array_equal(
        read("b.png"), upright[rows.min() : rows.max() + 1, columns.min() : columns.max() + 1]
    )
    assert record["offset"] == [-columns.min(), -rows.min()]


def test_trimming_copes_with_jpeg_noise_transparency_nan_and_blank_pictures():
    Path("in").mkdir()
    framed("in/noisy.jpg", quality=85)
    framed("in/clear.png", (9, 200, 9, 0))
    Image.new("L", (12, 9), 255).save("in/blank.png")
    tifffile.imwrite("in/holes.tif", np.pad(np.ones((3, 4), np.float32), 5, constant_values=np.nan))

    run("resize in --trim -o out")

    np.testing.assert_allclose(size_of("out/noisy.jpg"), (37, 21), atol=3)
    assert [size_of(f"out/{name}") for name in ("clear.png", "blank.png", "holes.tif")] == [(37, 21), (12, 9), (4, 3)]


def test_a_faint_frame_and_a_soft_shadow_are_not_taken_for_ringing():
    Path("in").mkdir()
    square = np.pad(np.zeros((30, 30), np.uint8), 6, constant_values=255)
    Image.fromarray(np.pad(np.pad(square, 1, constant_values=225), 9, constant_values=255)).save("in/frame.png")
    shadow = gaussian_filter(np.pad(square, 20, constant_values=255), 5)
    Image.fromarray(shadow).save("in/shadow.png")

    run("resize in --trim -o out")

    assert size_of("out/frame.png") == (44, 44)
    assert size_of("out/shadow.png")[0] == (shadow < 243).any(axis=0).sum()


def test_the_tolerance_decides_what_is_border():
    Image.fromarray(np.pad(np.pad(np.zeros((4, 4), np.uint8), 3, constant_values=230), 2, constant_values=255)).save(
        "a.png"
    )

    sizes = [records(f"resize a.png --trim-tolerance {percent} -o b.png")[0]["output_size"] for percent in (9, "10%")]

    assert sizes == [[10, 10], [4, 4]]


def test_names_and_dry_runs_know_the_trimmed_size():
    framed("a.png")
    command = "resize a.png --trim -s 74x -o out/{stem}-{width}x{height}.png"

    (planned,), (written,) = records(command, "-n"), records(command)

    assert planned["output"] == written["output"] == "out/a-74x42.png"
    for record in (planned, written):
        assert (record["output_size"], record["scale"], record["offset"]) == ([74, 42], [2, 2], [-100, -26])


def test_a_box_is_cut_from_the_trimmed_picture():
    content = framed("a.png")

    run("crop a.png --trim --box 10x10+30+2 --background red -o b.png")

    np.testing.assert_array_equal(read("b.png")[:, :7], content[2:12, 30:])
    assert (read("b.png")[:, 7:] == (255, 0, 0)).all()


def test_in_place_leaves_a_picture_with_no_border_alone_and_sharpens_only_once():
    Path("in").mkdir()
    framed("in/a.png")
    picture("in/b.jpg")

    assert statuses("resize in --trim --in-place") == {"in/a.png": "written", "in/b.jpg": "skipped"}
    run("resize in -s 100% --sharpen 1 --in-place")
    assert set(statuses("resize in -s 100% --sharpen 1,0.6 --quality 90 --in-place").values()) == {"skipped"}


@pytest.mark.parametrize(
    ("flags", "size", "shown"),
    [
        ("-s 100 --fit contain --margin 10%", (100, 100), (10, 30, 90, 70)),
        ("-s 100 --margin 10", (100, 60), (10, 10, 90, 50)),
        ("-s 100x --margin 10px", (100, 60), (10, 10, 90, 50)),
        ("-s 100x50 --fit cover --margin 10%", (100, 50), (5, 5, 95, 45)),
        ("-s 50% --margin 10", (80, 50), (10, 10, 70, 40)),
        ("--margin 3", (206, 106), (3, 3, 203, 103)),
    ],
)
def test_a_margin_lies_inside_the_size(flags, size, shown):
    Image.new("L", (200, 100), 200).save("a.png")

    run(f"resize a.png {flags} -o b.png")

    assert (size_of("b.png"), Image.open("b.png").getbbox()) == (size, shown)


@pytest.mark.parametrize(
    ("gravity", "left"), [("30%,50%", 35), ("5%,0%", 0), ("100%,9%", 150), ("top-right", 150), ("left", 0)]
)
def test_a_focal_point_is_as_near_the_centre_as_the_picture_allows(gravity, left):
    pixels = picture("a.png", 200, 50)

    run(f"resize a.png -s 50 --fit cover --gravity {gravity} -o b.png")
    run(f"crop a.png --box 50x50 --gravity {gravity} -o c.png")

    for name in ("b.png", "c.png"):
        np.testing.assert_array_equal(read(name), pixels[:, left : left + 50])


@pytest.mark.parametrize("orientation", [1, 2, 6, 7])
def test_automatic_gravity_finds_the_subject_with_one_window_for_every_size(orientation):
    wide = Image.new("RGB", (1200, 300), (90, 110, 130))
    wide.paste(Image.open(PHOTOS / "coffee.jpg").resize((240, 160)), (880, 70))
    exif = Image.Exif()
    exif[274] = orientation
    wide.save("a.jpg", exif=exif)
    axis, centre = int(orientation > 4), 200 if orientation in (2, 7) else 1000

    found = [records(f"resize a.jpg -s {size} --fit cover --gravity auto -o b.png")[0] for size in (50, 290)]

    centres = [(it["output_size"][axis] / 2 - it["offset"][axis]) / it["scale"][axis] for it in found]
    assert abs(centres[1] - centre) < 30
    assert abs(centres[0] - centres[1]) <= 3.6  # Half a pixel of each result.


def test_streaming_gives_the_same_pixels():
    pixels = np.pad(np.random.default_rng(0).integers(0, 200, (300, 500), np.uint8), (70, 33), constant_values=255)
    tifffile.imwrite("a.tif", pixels, tile=(64, 64))
    command = "resize a.tif --trim -s 200 --fit cover --gravity auto --margin 7 --sharpen 0.5"

    whole, streamed = records(command, "-o", "b.tif")[0], records(command, "--memory", "200K", "-o", "c.tif")[0]

    np.testing.assert_array_equal(read("b.tif"), read("c.tif"))
    assert whole["offset"] == streamed["offset"]


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--sharpen 1,0", "sigma from 0.1"),
        ("--sharpen nan", "amount from 0"),
        ("--trim-tolerance 100", "below 100"),
        ("--margin -1", "pixels or a percentage"),
        ("--margin 4 --crop 8", "--fit cover"),
        ("--gravity 120%,0%", "outside the picture"),
        ("--gravity 3,4", "30%,40%"),
    ],
)
def test_bad_values_are_usage_errors(flags, words):
    assert words in run(f"resize a.png -s 9 {flags} -o b.png", status=2).output


def test_what_cannot_work_on_a_picture_says_why():
    picture("a.png")

    assert "would change labels" in run("resize a.png -s 9 --labels --sharpen 1 -o b.png", status=1).output
    assert "leaves no room" in run("resize a.png -s 9 --margin 5 -o b.png", status=1).output


def test_python_finishes_a_picture_as_the_command_does_on_each_device(device):
    pixels = np.pad(read(PHOTOS / "coffee.jpg")[::4, ::4], [(9, 30), (40, 5), (0, 0)], constant_values=255)
    Image.fromarray(pixels).save("a.png")
    flags = "--trim --fit cover --gravity auto --margin 10% --fill white --sharpen 0.5,0.8"
    run(f"resize a.png -s 40x60 {flags} -o b.png")

    keywords = {"trim": True, "gravity": "auto", "margin": "10%", "fill": "white", "sharpen": (0.5, 0.8)}
    result = resizecli.resize(pixels, (60, 40), fit="cover", device=device, **keywords)

    # Each device may round the resize its own way, and sharpening magnifies that.
    np.testing.assert_allclose(result, read("b.png"), atol=3)


def test_python_names_its_own_keywords():
    with pytest.raises(ValueError, match="`sharpen` cannot be -1"):
        resizecli.resize(np.zeros((4, 4)), (2, 2), sharpen=-1)
    with pytest.raises(TypeError, match="sharpn"):
        resizecli.resize(np.zeros((4, 4)), (2, 2), sharpn=1)
