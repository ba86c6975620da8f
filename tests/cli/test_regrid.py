"""Another grid, an exact spacing, and another order of axes. SimpleITK is the oracle, in world space."""

import itertools
import os
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
import tifffile
from scipy.spatial.transform import Rotation

import resizecli
from tests.cli.test_levels import labelled
from tests.outside import Oracle
from tests.shell import records, run, statuses
from tests.volumes import load, noise

dicom, sitk = Oracle("tests.formats.test_dicom"), Oracle("SimpleITK")

TURNS = {
    "same": np.eye(3),
    "flipped": np.diag([-1.0, -1, 1]),
    "sagittal": np.array([[0.0, 0, -1], [1, 0, 0], [0, -1, 0]]),
    "oblique": Rotation.from_euler("xyz", [11, -7, 23], degrees=True).as_matrix(),
    "oblique coronal": Rotation.from_euler("xyz", [97, 5, 170], degrees=True).as_matrix(),
}
SUFFIXES = [".nii.gz", ".nrrd", ".mha"]


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("resizecli.formats.dicom.series.cache_folder", lambda: str(tmp_path / ".cache"))


def scan(path, size=(19, 16, 11), spacing=(1.1, 0.9, 2.3), turn="same", centre=(3.3, -7.1, 20.4), pixels=None):
    """Written by SimpleITK, whose world is LPS."""
    image = sitk.GetImageFromArray(noise(size[::-1], "float32") if pixels is None else pixels)
    image.SetSpacing(spacing)
    image.SetDirection(TURNS[turn].ravel())
    image.SetOrigin(centre - TURNS[turn] @ ((np.array(image.GetSize()) - 1) / 2 * spacing))
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    sitk.WriteImage(image, path)
    return sitk.ReadImage(path)


def assert_same(path, expected, atol=0.0):
    actual = sitk.ReadImage(path)
    for what in ("Size", "Spacing", "Origin", "Direction"):
        np.testing.assert_allclose(getattr(actual, f"Get{what}")(), getattr(expected, f"Get{what}")(), atol=1e-4)
    np.testing.assert_allclose(sitk.GetArrayFromImage(actual), sitk.GetArrayFromImage(expected), rtol=0, atol=atol)


def resampled(source, reference, how=sitk.sitkLinear, fill=0):
    return sitk.Resample(source, reference, sitk.Transform(), how, fill)


@pytest.mark.parametrize(("own", "other"), [*itertools.product(TURNS, repeat=2)])
def test_a_reference_gives_what_simpleitk_does(own, other):
    source = scan("a.nii", turn=own)
    reference = scan("ref.nii", (23, 14, 17), (0.7, 1.7, 1.3), other, (4.13, -6.07, 21.71))
    run("resize a.nii --reference ref.nii --no-antialias --fill -1000 -o linear.nii")
    assert_same("linear.nii", resampled(source, reference, fill=-1000), atol=0.2)  # Of 3,500: NIfTI holds float32.
    run("resize a.nii --reference ref.nii --labels -o ids.nii")
    assert_same("ids.nii", resampled(source, reference, sitk.sitkNearestNeighbor))


@pytest.mark.parametrize(("own", "other"), [*itertools.product(SUFFIXES, repeat=2)])
@pytest.mark.parametrize("turn", ["sagittal", "oblique"])
def test_every_pair_of_formats_shares_one_world(own, other, turn):
    source, reference = (
        scan(f"a{own}", turn="flipped"),
        scan(f"ref{other}", (9, 14, 17), (0.7, 1.7, 1.3), turn, (4, -6, 21)),
    )
    run(f"resize a{own} --reference ref{other} --no-antialias -o out{own}")
    assert_same(f"out{own}", resampled(source, reference), atol=0.2)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_dicom_series_is_a_source_and_a_reference(suffix):
    dicom.export("dicom/case", direction=TURNS["oblique"])
    series = sitk.Cast(dicom.by_simpleitk("dicom/case"), sitk.sitkFloat32)
    other = scan(f"other/case{suffix}", (9, 8, 7), (0.7, 0.6, 1.3), "sagittal", (-29, 15, 10))
    run(f"resize dicom --reference other/{{stem}}{suffix} --no-antialias --dtype float32 -o there/")
    assert_same("there/case.nii.gz", resampled(series, other), atol=0.2)
    run("resize other --reference dicom/{stem} --no-antialias -o back/")
    assert_same(f"back/case{suffix}", resampled(other, series), atol=0.2)


@pytest.mark.parametrize("suffix", [".mrc", ".ome.tif", ".tif", ".ome.zarr"])
def test_microscopy_formats_are_sources_and_references(suffix):
    """Their axes run along the world's, which is RAS."""
    source, reference = scan("a.nii", turn="flipped"), scan("ref.nii", (9, 14, 17), (0.7, 1.7, 1.3), "oblique")
    run(f"resize a.nii -s 100% -o a{suffix}")
    run(f"resize a{suffix} --reference ref.nii --no-antialias -o there.nii")
    assert_same("there.nii", resampled(source, reference), atol=0.2)
    run(f"resize ref.nii --reference a{suffix} --no-antialias -o back.nii")
    assert_same("back.nii", resampled(reference, source), atol=0.2)


def test_units_are_converted_and_planes_need_no_depth():
    pixels = noise((20, 30), "uint16")
    for name, step, unit in (("a.tif", 500, "nm"), ("ref.tif", 1, "um")):
        part = pixels[:: 1 + (step == 1), :: 1 + (step == 1)]
        tifffile.imwrite(name, part, imagej=True, resolution=(1 / step, 1 / step), metadata={"unit": unit})
    run("resize a.tif --reference ref.tif -o out.tif")
    (header,), (result,) = load("out.tif")
    assert (header.axes, header.grid.unit) == ("YXS", "µm")
    np.testing.assert_array_equal(result[..., 0], resizecli.resize(pixels, (10, 15), filter="linear"))


def test_geotiffs_meet_on_the_map():
    pixels = noise((20, 30), "uint16")
    for name, part, corner, code in (
        ("a.tif", pixels, (500, 900), 32633),
        ("ref.tif", pixels[:8, :9], (540, 870), 32633),
        ("far.tif", pixels, (500, 900), 32634),
    ):
        tags = [
            (33550, 12, (10, 10, 0)),
            (33922, 12, (0, 0, 0, *corner, 0)),
            (34735, 3, (1, 1, 0, 1, 3072, 0, 1, code)),
        ]
        tifffile.imwrite(name, part, extratags=[(tag, kind, len(value), value) for tag, kind, value in tags])
    run("resize a.tif --reference ref.tif -o out.tif")
    with tifffile.TiffFile("out.tif") as result:
        np.testing.assert_array_equal(result.asarray(), pixels[3:11, 4:13])
        assert result.pages.first.tags.valueof(33922)[3:5] == (540, 870)
    assert "coordinate system" in run("resize a.tif --reference far.tif -o out.tif", status=1).output


@pytest.mark.parametrize("turn", ["flipped", "sagittal", "oblique"])
def test_the_labels_of_a_store_follow_their_image(turn):
    ids = labelled()
    scan("ref.nii", (30, 30, 30), (1.3, 1.3, 1.3), turn, (-10, -10, 1))
    run("resize a.zarr --source-spacing 1mm --select c=1 --reference ref.nii --filter nearest -o out.zarr")
    (name,) = (path for path in Path("out.zarr/labels").iterdir() if path.is_dir())
    image, labels = load(Path("out.zarr"))[1][0], load(name)[1][0]
    np.testing.assert_array_equal(image.squeeze(), labels.squeeze())
    assert {0} < set(labels.flat) <= set(ids.flat)


@pytest.mark.parametrize("turn", TURNS)
def test_its_own_grid_changes_no_voxel(turn):
    source = scan("a.nii", turn=turn)
    run("resize a.nii --reorient PIL -o turned.nii")
    run("resize turned.nii --reference a.nii --filter lanczos -o out.nii")
    assert_same("out.nii", source)
    assert statuses("resize a.nii --reference out.nii --in-place") == {"a.nii": "skipped"}


@pytest.mark.parametrize("turn", ["flipped", "oblique"])
@pytest.mark.parametrize("step", [2.7, 5.3])
def test_shrinking_removes_stripes_and_keeps_a_ramp_in_place(turn, step):
    z, y, x = np.indices((48, 48, 48), np.float32)
    ramp = 3 * x + 2 * y - z
    smooth = scan("ramp.nii", spacing=(1, 1, 1), pixels=ramp)
    scan("striped.nii", spacing=(1, 1, 1), pixels=ramp + 100 * (-1) ** x)
    expected = resampled(smooth, scan("ref.nii", (4, 4, 4), (step,) * 3, turn))
    run("resize striped.nii --reference ref.nii -o out.nii")
    assert_same("out.nii", expected, atol=12)  # Stripes of 100 are left at a tenth.
    run("resize ramp.nii --reference ref.nii --filter cubic -o level.nii")
    assert_same("level.nii", expected, atol=0.1)


@pytest.mark.parametrize("turn", ["sagittal", "oblique"])
@pytest.mark.parametrize("step", [0.8, 2.5])
def test_no_data_is_left_out_and_is_the_fill(turn, step):
    scan("a.nii", pixels=np.where(np.indices((11, 16, 19))[2] < 9, -999, 100).astype(np.int16))
    scan("ref.nii", (20, 20, 20), (step,) * 3, turn)
    run("resize a.nii --reference ref.nii --nodata -999 -o out.nii")
    assert set(np.unique(load("out.nii")[1][0])) == {-999, 100}


def test_a_range_comes_before_the_fill_and_clip_holds_a_cubic():
    scan("a.nii", pixels=np.random.default_rng(0).choice([-500, 500], (11, 16, 19)).astype(np.int16))
    scan("ref.nii", (30, 30, 30), (1, 1, 1), "oblique")
    run("resize a.nii --reference ref.nii --filter cubic --clip -o clipped.nii")
    run("resize a.nii --reference ref.nii --filter cubic --range -500:500 --dtype float32 --fill -1 -o mapped.nii")
    clipped, mapped = load("clipped.nii")[1][0], load("mapped.nii")[1][0]
    assert (clipped.min(), clipped.max(), mapped.max(), mapped[0, 0, 0, 0]) == (-500, 500, 1, -1)
    np.testing.assert_allclose(mapped[mapped > 0] * 1000 - 500, clipped[mapped > 0], atol=0.51)


@pytest.mark.parametrize("turn", ["sagittal", "oblique coronal"])
def test_streaming_devices_and_python_agree(turn, device):
    series = noise((60, 50, 40, 2), "int16")
    nib.save(nib.Nifti1Image(series, np.diag([1, 1.5, 2, 1])), "a.nii.gz")
    scan("ref.nii", (45, 50, 30), (1.1, 1.2, 3.5), turn, (-30, -35, 40))
    run(f"resize a.nii.gz --reference ref.nii --device {device} -o whole.nii")
    run(f"resize a.nii.gz --reference ref.nii --device {device} --memory 600K -o blocks.nii")
    whole, blocks, reference = map(nib.load, ("whole.nii", "blocks.nii", "ref.nii"))
    np.testing.assert_array_equal(whole.affine, reference.affine)
    np.testing.assert_allclose(blocks.get_fdata(), whole.get_fdata(), atol=device != "cpu")
    in_python = resizecli.regrid(series, nib.load("a.nii.gz").affine, reference.shape, reference.affine)
    np.testing.assert_allclose(in_python, whole.get_fdata(), atol=1)
    assert whole.get_fdata().std() > 1000


def test_python_turns_a_picture_with_alpha(device):
    picture = np.zeros((20, 20, 4), np.uint8)
    picture[:, :10], picture[:, 10:] = (200, 0, 0, 255), (0, 255, 0, 0)
    turn = Rotation.from_euler("z", 30, degrees=True).as_matrix()
    result = resizecli.regrid(picture, np.eye(3), (20, 20), turn, alpha=True, device=device)
    assert len(np.unique(result[..., 3])) > 5
    np.testing.assert_allclose(result[result[..., 3] > 0][:, :3] - [200, 0, 0], 0, atol=1)
    with pytest.raises(resizecli.RequestError, match="invertible 3 x 3"):
        resizecli.regrid(picture, np.eye(4), (20, 20), turn)


def test_each_source_has_its_reference_and_follows_its_changes():
    for name, turn in (("x/a", "same"), ("y/b", "oblique")):
        scan(f"masks/{name}.nii")
        scan(f"ct/{name}.nii.gz", (8, 9, 10), turn=turn)
    command = "resize masks --reference ct/{dir}/{stem}.nii.gz --labels -o out/"
    first = records(command)
    assert [(record["output_size"], bool(record["scale"])) for record in first] == [
        ([8, 9, 10], True),
        ([8, 9, 10], False),
    ]
    scan("ct/y/b.nii.gz", (7, 7, 7))
    assert statuses(command) == {"out/x/a.nii": "skipped", "out/y/b.nii": "written"}
    os.remove("ct/x/a.nii.gz")
    assert "ct/x/a.nii.gz" in run(command, status=1).output
    run("resize masks/y/b.nii --reference ct/y/b.nii.gz --overwrite -o ct/y/b.nii.gz", status=2)
    assert len(records("resize masks --reference masks/x/a.nii -o both/")) == 2


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        ("a.npy --reference a.nii", 1, "states no spacing"),
        ("a.nii --reference a.npy", 1, "a.npy: it states no spacing"),
        ("bare.nii --reference a.nii", 1, "neither an sform nor a qform"),
        ("a.nii --reference slanted.nii --filter lanczos", 1, "at an angle"),
        ("a.nii --reference far.nii", 0, "wholly outside"),
        ("a.nii --reference a.nii -s 9", 2, "--size cannot apply"),
        ("a.nii --reference missing.nii", 2, "does not exist"),
        ("a.nii --reference {width}.nii", 2, "not a field"),
        ("a.npy --reorient RAS", 1, "states no spacing"),
        ("a.nii --reorient RLS", 2, "orientation"),
        ("a.nii --spacing 1 --filter cubic,nearest", 1, "2 filters"),
        ("a.nii --select z=11", 1, "from 0 to 10"),
        ("a.nii -s 9 --range 5%:101%", 2, "percentiles"),
    ],
)
def test_what_cannot_work_says_why(arguments, status, words):
    scan("a.nii"), scan("slanted.nii", turn="oblique"), scan("far.nii", centre=(500, 0, 0))
    np.save("a.npy", noise((5, 6, 7)))
    nib.save(nib.Nifti1Image(noise((5, 6, 7)), None), "bare.nii")
    assert words in run(f"resize {arguments} -o out.nii", status=status).output


@pytest.mark.parametrize("turn", ["flipped", "oblique"])
def test_spacing_is_exact_about_the_same_centre(turn):
    source = scan("a.nii", turn=turn)
    run("resize a.nii --spacing 1.5 --no-antialias -o out.nii")
    assert_same("out.nii", resampled(source, scan("ref.nii", (14, 10, 17), (1.5,) * 3, turn)), atol=0.2)
    assert nib.load("out.nii").header.get_zooms() == (1.5, 1.5, 1.5)
    run("resize a.nii --spacing 1.5 --fit fill -o stretched.nii")
    run("resize a.nii -s 14x10x17 -o sized.nii")
    assert_same("stretched.nii", sitk.ReadImage("sized.nii"))


@pytest.mark.parametrize(("turn", "letters"), [*itertools.product(TURNS, ["RAS", "LPS", "SLA"])])
def test_reorienting_moves_nothing(turn, letters):
    source = scan("a.nii.gz", turn=turn)
    run(f"resize a.nii.gz --reorient {letters.lower()} -o out.nii")
    run(f"resize a.nii.gz --reorient {letters} --memory 8K -o blocks.nii")
    assert nib.aff2axcodes(nib.load("out.nii").affine) == tuple(letters)
    for name in ("out.nii", "blocks.nii"):
        assert_same(name, sitk.DICOMOrient(source, letters))


def test_each_axis_has_its_filter():
    volume = noise((5, 12, 14), "float32")
    np.save("a.npy", volume)
    run("resize a.npy -s 20x9x11 --filter cubic,linear,nearest -o out.npy")
    expected = volume
    for shape, name in (((5, 12, 20), "cubic"), ((5, 9, 20), "linear"), ((11, 9, 20), "nearest")):
        expected = resizecli.resize(expected, shape, filter=name)
    np.testing.assert_allclose(np.load("out.npy"), expected, atol=0.01)
    in_python = resizecli.resize(volume, (11, 9, 20), filter=["nearest", "linear", "cubic"])
    np.testing.assert_allclose(in_python, expected, atol=0.01)
