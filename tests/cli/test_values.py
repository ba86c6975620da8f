"""What values mean: no-data, labels, measurements, real fills, units and long sums."""

import json
import math
from pathlib import Path

import nibabel
import numpy as np
import pytest
import tifffile
from click.testing import CliRunner
from PIL import Image

import resizecli
from resizecli.backends import open_backend
from resizecli.cli import cli
from resizecli.errors import FormatError, RequestError
from resizecli.formats import files
from resizecli.formats.options import WriteOptions
from resizecli.image.calibration import real_values
from resizecli.image.header import Calibration, Header, Picture
from resizecli.ops.pyramid.request import PyramidRequest
from resizecli.ops.pyramid.routines import gaussian_levels
from resizecli.ops.pyramid.scheme import scheme_for
from resizecli.ops.resize import planner
from resizecli.ops.resize.requests import Box, Crop, Resize, Size
from resizecli.ops.routine import run_together
from tests.outside import Oracle
from tests.reference import ReferenceBackend
from tests.shell import picture, records, run, statuses

rasterio = Oracle("rasterio")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def info(source):
    return [json.loads(line) for line in CliRunner().invoke(cli, ["info", source, "--json"]).stdout.splitlines()]


def heights(shape=(60, 80), nodata=-9999):
    """From 440 to 540, with a lake and specks of no data."""
    rng = np.random.default_rng(0)
    pixels = (440 + 100 * rng.random(shape)).astype(np.float32)
    pixels[rng.random(shape) < 0.1] = nodata
    pixels[11:40, 21:50] = nodata
    return pixels


def volume(name, pixels, slope=1.0, intercept=0.0, unit="mm"):
    image = nibabel.Nifti1Image(pixels, np.diag([2.0, 2.0, 2.0, 1.0]))
    image.header.set_slope_inter(slope, intercept)
    image.header.set_xyzt_units(unit)
    nibabel.save(image, name)


def test_no_data_is_left_out_as_gdal_leaves_it_out():
    pixels = heights()
    profile = {"width": 80, "height": 60, "count": 1, "dtype": "float32", "transform": rasterio.Affine.scale(2, -2)}
    with rasterio.open("dem.tif", "w", nodata=-9999, **profile) as file:
        file.write(pixels, 1)
    with rasterio.open("dem.tif") as file:
        expected = file.read(1, out_shape=(15, 20), resampling=rasterio.enums.Resampling.average)

    actual = resizecli.resize(pixels, (15, 20), filter="area", nodata=-9999)

    # GDAL keeps an output that has any valid sample at all.
    has_half = (pixels != -9999).reshape(15, 4, 20, 4).mean((1, 3)) >= 0.5
    np.testing.assert_allclose(actual, np.where(has_half, expected, -9999), rtol=1e-6)


@pytest.mark.parametrize("nodata", [0, math.nan])
def test_a_flat_picture_with_holes_stays_flat(device, nodata):
    pixels = np.where(heights() > 0, 2000, nodata).astype(np.uint16 if nodata == 0 else np.float32)

    result = resizecli.resize(pixels, (23, 31), nodata=nodata, fit="contain", device=device)

    is_hole = np.isnan(result) | (result == 0)
    np.testing.assert_allclose(result[~is_hole], 2000, rtol=1e-6)
    assert is_hole[10, 13] and 0.1 < is_hole.mean() < 0.25


@pytest.mark.parametrize(
    ("options", "nodata", "low", "high"),
    [
        ({}, -9999, 440, 540),
        ({"dtype": "int16"}, -9999, 440, 540),
        ({"dtype": "uint16"}, 65535, 440, 540),
        ({"dtype": "uint8", "range": "auto"}, 0, 1, 255),
        ({"dtype": "uint8", "range": (500, 600)}, 0, 1, 102),
        ({"range": (480, 500)}, -9999, 0, 1),
    ],
)
@pytest.mark.parametrize("geometry", [{"shape": (60, 80)}, {"shape": (70, 70), "fit": "contain", "border": "constant"}])
def test_no_data_survives_a_change_of_type_and_fills_the_padding(options, nodata, low, high, geometry):
    pixels = heights()
    is_hole = resizecli.resize(pixels, nodata=-9999, filter="linear", **geometry) == -9999

    result = resizecli.resize(pixels, nodata=-9999, filter="linear", **geometry, **options)

    assert np.array_equal(result == nodata, is_hole)
    assert low <= result[~is_hole].min() < result[~is_hole].max() <= high
    assert "fit" not in geometry or is_hole[:8].all()


def test_a_crop_pads_with_no_data_unless_it_is_given_a_fill():
    pixels = heights()
    assert (resizecli.crop(pixels, (-2, 0), (5, 5), nodata=-9999, overhang="fill")[:2] == -9999).all()
    assert (resizecli.crop(pixels, (-2, 0), (5, 5), nodata=-9999, fill=0)[:2] == 0).all()


def test_a_no_data_value_that_cannot_work_is_refused():
    with pytest.raises(RequestError, match="`nodata` is -9999, which is not a value of uint8"):
        resizecli.resize(np.zeros((4, 4), np.uint8), (2, 2), nodata=-9999)
    with pytest.raises(RequestError, match="but uint8 holds 0 to 254"):
        resizecli.resize(np.array([[255, -1]], np.int16), (1, 2), nodata=-1, dtype="uint8")
    with pytest.raises(RequestError, match="`linear_light` cannot leave out"):
        resizecli.resize(heights(), (2, 2), nodata=-9999, linear_light=True)


@pytest.mark.parametrize("flags", ["-s 45%", "-s 4x3", "-s 5% --range auto --dtype uint16 --filter lanczos --clip"])
def test_no_data_streams_to_the_same_result(flags):
    np.save("dem.npy", heights((300, 400)))
    run(f"resize dem.npy --nodata -9999 {flags} -o whole.npy")
    run(f"resize dem.npy --nodata -9999 {flags} -o streamed.npy --memory 200K")
    assert np.array_equal(np.load("streamed.npy"), np.load("whole.npy"))
    assert np.load("whole.npy").max() > 440


def test_pyramids_keep_no_data_apart():
    pixels = heights()
    for level in resizecli.gaussian_pyramid(pixels, 3, nodata=-9999):
        assert level[level != -9999].min() >= 440 and (level == -9999).any()

    np.save("dem.npy", pixels := heights(nodata=np.finfo(np.float32).min))
    run(f"pyramid dem.npy --nodata {pixels.min()} -o bands.npz")
    run("reconstruct bands.npz -o back.npy")
    np.testing.assert_allclose(np.load("back.npy"), pixels, rtol=1e-6)


def test_a_blend_takes_data_from_whichever_picture_has_it():
    a, b = np.full((2, 64, 64), 500, np.float32)
    a[:, 20:40], b[30:50] = -9999, -9999
    for name, pixels in (("a", a), ("b", b), ("mask", np.tri(64, dtype=np.float32))):
        np.save(f"{name}.npy", pixels)
    run("blend a.npy b.npy --mask mask.npy --nodata -9999 -o both.npy")
    np.testing.assert_allclose(np.load("both.npy"), np.maximum(a, b), rtol=1e-5)


def test_no_data_follows_a_slope_and_intercept_that_are_applied():
    header = Header((1, 1, 1), "YXS", np.dtype(np.int16), calibration=Calibration(0.1, -7), nodata=-32768)
    real = real_values(Picture(header, np.full((1, 1, 1), -32768, np.int16)))
    assert real.header.nodata == real.array.item() == pytest.approx(-3283.8)


def test_declared_labels_keep_their_ids():
    ids = np.random.default_rng(0).choice(np.array([0, 7, 200], np.uint8), (40, 40, 1))
    header = Header(ids.shape, "YXS", ids.dtype, "gray", labels=True)
    layout, backend = files.layout_of(header), ReferenceBackend()

    for request in (Resize(Size((13, 13))), Crop(Box((20, 20)), resize=Resize(Size((55, 55))))):
        assert set(backend.run([planner.plan(request, layout)], [ids])[0].flat) == {0, 7, 200}
        assert planner.outline(request, layout).notes == (planner.LABELS_NOTE,)
    (levels,) = run_together(
        open_backend("cpu"), [gaussian_levels(scheme_for(PyramidRequest("gaussian", 2), layout), ids)]
    )
    assert levels["level1"].shape == (20, 20, 1) and set(levels["level1"].flat) == {0, 7, 200}
    with pytest.raises(RequestError, match="declared a label image"):
        planner.outline(Resize(Size((13, 13)), filter="cubic"), layout)
    with pytest.raises(FormatError, match="would change the labels"):
        files.check("jpeg", [header], WriteOptions())
    with pytest.raises(FormatError, match="would change the labels"):
        files.write("ids.webp", "webp", [Picture(header, ids)], WriteOptions())


def test_measurements_default_to_a_filter_that_does_not_ring():
    gray, rgb = np.zeros((8, 8), np.uint8), np.zeros((8, 8, 3), np.uint8)
    Path("in").mkdir()
    picture("in/photo.jpg")
    Image.fromarray(gray).save("in/gray.png")
    Image.fromarray(gray.astype(np.uint16)).save("in/deep.png")
    tifffile.imwrite("in/deep-rgb.tif", rgb.astype(np.uint16))
    tifffile.imwrite("in/float-rgb.tif", rgb.astype(np.float32), photometric="rgb")
    tifffile.imwrite("in/imagej.tif", gray, imagej=True)
    tifffile.imwrite("in/ome-rgb.tif", rgb, ome=True)
    np.save("in/array.npy", gray)

    shown = {Path(each["source"]).stem: each["filter"] for each in info("in")}

    assert {name for name in shown if shown[name] == "linear"} == {"deep", "float-rgb", "imagej", "array"}
    for line in run("resize in -s 5 -o out -v").stderr.splitlines():
        assert " -> " not in line or line.endswith(f", {shown[Path(line.split()[0]).stem]})")
    tifffile.imwrite("pages.tif", np.zeros((6, 8, 8), np.uint8), metadata=None)
    assert "lanczos)" in run("resize pages.tif --axes ZYX -s 4x4 -o flat.tif -v").stderr
    assert "linear)" in run("resize pages.tif --axes ZYX -s 4x4x4 -o deep.tif -v").stderr


def test_lanczos_on_a_measurement_is_other_work_and_can_be_clipped():
    np.save("chance.npy", pixels := (heights() > 490).astype(np.float32))
    ends = []
    for flags in ("", "--filter lanczos", "--filter lanczos --clip"):
        assert statuses(f"resize chance.npy -s 150% -o out.npy {flags}") == {"out.npy": "written"}
        ends.append((np.load("out.npy").min(), np.load("out.npy").max()))
    assert ends[0] == pytest.approx((0, 1)) and ends[1][0] < -0.1 and ends[2] == (0, 1)
    assert resizecli.resize(pixels, (90, 120)).min() < -0.1


def test_clip_spares_alpha_and_the_fill(device):
    pixels = np.dstack([np.where(heights() > 490, 100, 50), np.full((60, 80), 255)]).astype(np.uint8)

    result = resizecli.resize(pixels, (120, 120), alpha=True, clip=True, fit="contain", fill=(9, 255), device=device)

    assert (result[..., 1] == 255).all() and (result[:15, :, 0] == 9).all()
    assert (result[15:105, :, 0].min(), result[..., 0].max()) == (50, 100)


@pytest.mark.parametrize(("flags", "real"), [("", 0), ("--fill -1024", -1024), ("--fill -1000 --dtype float32", -1000)])
def test_a_fill_is_a_real_value(flags, real):
    volume("ct.nii", np.full((4, 4, 4), 600, np.uint16), slope=2, intercept=-1024)
    run(f"resize ct.nii -s 4x8x4 --fit contain {flags} -o out.nii")
    assert set(nibabel.load("out.nii").get_fdata().flat) == {real, 176}


def test_a_fill_that_the_slope_and_intercept_cannot_reach_is_refused():
    volume("ct.nii", np.zeros((4, 4, 4), np.uint16), intercept=-1024)
    assert "holds -1024 to 64511" in run("resize ct.nii -s 8 --fill -2000 -o out.nii", status=1).stderr


def test_spacings_take_a_unit():
    volume("scan.nii", np.zeros((4, 4, 4), np.uint8))
    np.save("bare.npy", np.zeros((40, 40), np.uint8))

    def size(command):
        return records(f"resize {command} -n -o out.tif")[0]["output_size"]

    assert size("scan.nii --spacing 500um") == size("scan.nii --spacing 0.5") == [16, 16, 16]
    assert size("scan.nii --spacing 1mmx0.2cmx4000µm") == [8, 4, 2]
    assert size("scan.nii --source-spacing 1x1um --spacing 0.001x0.002x1mm") == [4, 2, 8]
    assert size("bare.npy --source-spacing 250nm --spacing 1micron") == [10, 10]
    run("resize bare.npy --source-spacing 0.5um -s 50% -o half.ome.tif")
    assert [info("half.ome.tif")[0][key] for key in ("spacing", "unit")] == [[1, 1], "µm"]
    assert "has no unit" in run("resize bare.npy --source-spacing 1 --spacing 2mm -o out.tif", status=1).stderr
    assert "as a spacing" in run("resize bare.npy --spacing 2s -o out.tif", status=2).stderr


@pytest.mark.parametrize(("value", "dtype"), [(65000, "uint16"), (-32000, "int16"), (251, "uint8"), (0.7, "float32")])
@pytest.mark.parametrize("filter", ["area", "lanczos"])
def test_a_long_flat_column_stays_flat(value, dtype, filter):
    pixels = np.full((1_000_000 if dtype == "uint16" else 200_000, 1), value, dtype)
    assert resizecli.resize(pixels, (1, 1), filter=filter) == pixels[0]


@pytest.mark.parametrize(("border", "last"), [("wrap", 1), ("reflect", 3), ("constant", 0), ("replicate", 4)])
def test_nearest_heeds_the_border_as_box_does(border, last):
    row, options = np.array([[1, 2, 3, 4]], np.uint8), {"coords": "asymmetric", "border": border}
    nearest = resizecli.resize(row, (1, 12), filter="nearest", **options)
    assert nearest[0, -1] == last
    assert np.array_equal(nearest, resizecli.resize(row, (1, 12), filter="box", **options))


@pytest.mark.parametrize(
    ("suffix", "declares"), [("tif", 0), ("mrc", 0), ("npy", 0), ("nii", 1), ("nrrd", 1), ("mha", 1)]
)
def test_a_format_that_cannot_declare_labels_says_so(suffix, declares):
    said = run(f"resize -s 50% -o ids.{suffix}", Path(__file__).parents[1] / "faults/intent-label.nii.gz").stderr

    assert ("cannot say that the values are labels" in said) != declares
