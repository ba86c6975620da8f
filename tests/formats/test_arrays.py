""".npy, --axes, --source-spacing and --stack."""

import numpy as np
import pytest
import tifffile
from PIL import Image

from resizecli.errors import FormatError
from tests.volumes import halved, load, noise, run


@pytest.mark.parametrize(
    ("shape", "axes", "size", "halves"),
    [
        ((8, 10), None, "50%", (0, 1)),
        ((8, 10, 1), None, "50%", (0, 1)),
        ((8, 10, 4), None, "50%", (0, 1)),
        ((8, 10, 6), None, "50%x50%x50%", (0, 1, 2)),
        ((8, 10, 6, 5), None, "50%x50%x50%", (0, 1, 2)),
        ((8, 10, 6), "YXC", "50%", (0, 1)),
        ((3, 10, 6), "CYX", "50%", (1, 2)),
        ((8, 10, 4), "ZYX", "50%x50%x50%", (0, 1, 2)),
        ((8, 10, 6), "XYZ", "50%x100%x100%", (0,)),
        ((2, 3, 4, 6, 8), "TCZYX", "100%x50%x50%", (2, 3)),
    ],
)
@pytest.mark.parametrize("order", "CF")
def test_an_array_comes_back_with_its_axes_in_their_own_order(shape, axes, size, halves, order, tmp_path):
    pixels = noise(shape, "float32")
    np.save(tmp_path / "in.npy", pixels.astype(">f4", order=order))

    run(
        "resize",
        tmp_path / "in.npy",
        "-s",
        size,
        "--filter",
        "area",
        *["--axes", axes] * bool(axes),
        "-o",
        tmp_path / "o.npy",
    )

    np.testing.assert_allclose(np.load(tmp_path / "o.npy"), halved(pixels, halves), atol=1e-3)


def test_a_mask_of_booleans_is_zeros_and_ones(tmp_path):
    mask = noise((9, 9), "uint8") > 127
    np.save(tmp_path / "in.npy", mask)

    run("resize", tmp_path / "in.npy", "-s", "3x3", "--labels", "--dtype", "uint8", "-o", tmp_path / "out.npy")

    np.testing.assert_array_equal(np.load(tmp_path / "out.npy"), mask[1::3, 1::3].astype(np.uint8), strict=True)


@pytest.mark.parametrize(
    "array", [np.array([[{}, []]], object), np.zeros((4, 4), complex), np.zeros(5), np.zeros((0, 4))]
)
def test_what_is_no_picture_is_refused_without_unpickling(array, tmp_path, monkeypatch):
    np.save(tmp_path / "in.npy", array)
    monkeypatch.delattr("pickle.load")

    with pytest.raises(FormatError, match=r"not integers or floats|no picture"):
        load(tmp_path / "in.npy")


@pytest.mark.parametrize(
    ("axes", "complaint"), [("TZCYX", "has 3"), ("ZYY", "does not name"), ("ZCT", "does not name")]
)
def test_axes_that_do_not_fit_are_explained(axes, complaint, tmp_path):
    np.save(tmp_path / "in.npy", noise((6, 7, 8)))

    assert complaint in run(
        "resize", tmp_path / "in.npy", "-s", "4", "--axes", axes, "-o", tmp_path / "o.npy", status=1
    )


def test_axes_can_turn_time_into_depth(tmp_path):
    tifffile.imwrite(tmp_path / "in.tif", noise((6, 8, 8)), imagej=True, metadata={"axes": "TYX"})

    run("resize", tmp_path / "in.tif", "-s", "4x4x3", "--axes", "ZYX", "-o", tmp_path / "out.tif")

    assert tifffile.TiffFile(tmp_path / "out.tif").series[0].sizes == {"depth": 3, "height": 4, "width": 4}


def test_unknown_spacing_can_be_supplied(tmp_path):
    np.save(tmp_path / "in.npy", noise((6, 8, 10)))
    arguments = ("resize", tmp_path / "in.npy", "--spacing", "1", "-o", tmp_path / "out.tif")

    assert "--source-spacing" in run(*arguments, status=1)
    run(*arguments, "--source-spacing", "0.5x0.25x2")

    assert tifffile.imread(tmp_path / "out.tif").shape == (12, 2, 5)
    assert load(tmp_path / "out.tif")[0][0].grid.spacing == {"X": 1, "Y": 1, "Z": 1}


def slices(folder, names, shape=(6, 8)):
    folder.mkdir(parents=True, exist_ok=True)
    volume = noise((len(names), *shape))
    for name, plane in zip(names, volume, strict=True):
        Image.fromarray(plane).save(folder / name)
    return volume


@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_slices_stack_in_the_order_of_their_numbers(suffix, tmp_path):
    volume = slices(tmp_path / "scan", [f"day2_z{number}.{suffix}" for number in range(1, 13)])
    (tmp_path / "scan/notes.txt").write_text("not a slice")

    run("resize", tmp_path / "scan", "--stack", "-s", "50%x50%x50%", "--filter", "area", "-o", tmp_path / "out.tif")

    np.testing.assert_allclose(tifffile.imread(tmp_path / "out.tif"), halved(volume, (0, 1, 2)), atol=0.51)


@pytest.mark.parametrize(
    ("names", "complaint"),
    [
        (["z1.png", "z2.png", "z4.png"], "skips from z2.png to z4.png"),
        (["c0z0.png", "c0z1.png", "c1z0.png"], "2 numbers vary"),
        (["z1.png", "z01.png"], "same number"),
        (["z1.png", "overview.png"], "more than a number"),
    ],
)
def test_an_unclear_order_is_refused(names, complaint, tmp_path):
    slices(tmp_path / "scan", names)

    assert complaint in run("resize", tmp_path / "scan", "--stack", "-s", "50%", "-o", tmp_path / "out.tif", status=1)


def test_an_odd_or_damaged_slice_is_named(tmp_path):
    arguments = ("resize", tmp_path / "scan", "--stack", "-s", "50%", "-o", tmp_path / "out.tif")
    slices(tmp_path / "scan", ["z0.png", "z1.png"])
    slices(tmp_path / "scan", ["z2.png"], (6, 9))
    assert "z2.png is 9x6" in run(*arguments, status=1)

    (tmp_path / "scan/z2.png").write_bytes((tmp_path / "scan/z1.png").read_bytes()[:-40])
    assert "z2.png" in run(*arguments, status=1)


@pytest.mark.parametrize("flags", ["--include *_C0*", "--exclude *_c1* --exclude overview.png"])
@pytest.mark.parametrize("source", ["", "scan"])
def test_globs_choose_the_slices(flags, source, tmp_path):
    names = [f"z{z}_c{c}.png" for c in range(2) for z in range(3)]
    volume = slices(tmp_path / "in/scan", [*names, "overview.png"])

    run("resize", tmp_path / "in" / source, "--stack", *flags.split(), "-s", "100%", "-o", tmp_path / "out.tif")

    np.testing.assert_array_equal(tifffile.imread(tmp_path / "out.tif"), volume[:3])


def test_a_glob_may_name_the_folder_of_slices(tmp_path):
    volume = slices(tmp_path / "in/first", ["z0.png", "z1.png"])
    slices(tmp_path / "in/second", ["z0.png", "z1.png", "z2.png"])

    run("resize", tmp_path / "in", "--stack", "--include", "first", "-s", "100%", "-o", tmp_path / "out.tif")

    np.testing.assert_array_equal(tifffile.imread(tmp_path / "out.tif"), volume)


def test_a_glob_for_slices_does_not_match_the_folders_above_them(tmp_path):
    (folder := tmp_path / "run_ch1_b" / "slices").mkdir(parents=True)
    for name in ("z0_ch0", "z1_ch0", "z0_ch1", "z1_ch1"):
        np.save(folder / f"{name}.npy", np.full((4, 4), int(name[-1]), np.uint8))

    for slices, value in ((((), ("*_ch1*",)), 0), ((("*_ch1*",), ()), 1), ((("slices/*_ch0*",), ()), 0)):
        np.testing.assert_array_equal(load(folder, stack=True, slices=slices)[1], np.full((1, 2, 4, 4, 1), value))
