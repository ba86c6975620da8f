"""NRRD, MetaImage and MRC, against SimpleITK and mrcfile."""

import bz2
import gzip
import itertools
import os
from pathlib import Path

import mrcfile
import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
from scipy.spatial.transform import Rotation

from tests.formats.test_mutations import ARRAYS, faults_in, read_all
from tests.shell import run, statuses, tree
from tests.volumes import halved, load, noise

SUFFIXES = ("nrrd", "nhdr", "mha", "mhd", "nii.gz")
DIRECTIONS = {
    "flipped": np.array([[0, 0, -1], [-1, 0, 0], [0, -1, 0]], float),
    "oblique": Rotation.from_euler("xyz", [20, -35, 110], degrees=True).as_matrix(),
}
VOXELS = noise((4, 6, 8), "int16")
RAW = VOXELS.tobytes()
HALF = "-s 50%x50%x50% --filter area"


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def scan(path, voxels=VOXELS, direction="oblique", compressed=False):
    image = sitk.GetImageFromArray(voxels)
    image.SetSpacing((0.5, 0.75, 2))
    image.SetOrigin((-30, 12.5, 7))
    image.SetDirection(DIRECTIONS[direction].ravel())
    Path(path).parent.mkdir(exist_ok=True)
    sitk.WriteImage(image, path, compressed)
    return image


def assert_alike(path, expected, tolerance=0):
    found = sitk.ReadImage(path)
    for what in ("GetOrigin", "GetSpacing", "GetDirection"):
        np.testing.assert_allclose(getattr(found, what)(), getattr(expected, what)(), atol=1e-4)
    np.testing.assert_allclose(sitk.GetArrayFromImage(found), sitk.GetArrayFromImage(expected), atol=tolerance)


def nrrd(path, *lines, data=RAW):
    fields = {"type": "short", "dimension": "3", "sizes": "8 6 4", "endian": "little", "encoding": "raw"}
    kept = [f"{name}: {value}" for name, value in fields.items() if not any(it.startswith(name) for it in lines)]
    Path(path).write_bytes("\n".join(["NRRD0005", *kept, *lines, "", ""]).encode() + data)


@pytest.mark.parametrize("direction", DIRECTIONS)
@pytest.mark.parametrize("source", SUFFIXES)
def test_every_pair_of_formats_agrees_with_simpleitk_in_world_space(source, direction):
    image = scan(f"a.{source}", direction=direction, compressed=direction == "flipped")
    for suffix in SUFFIXES:
        run(f"resize a.{source} {HALF} -o b.{suffix}")
        assert_alike(f"b.{suffix}", sitk.BinShrink(sitk.Cast(image, sitk.sitkFloat32), (2, 2, 2)), 0.51)


@pytest.mark.parametrize("suffix", ["nrrd", "nhdr", "mha", "mhd", "mrc"])
def test_streaming_gives_the_same_files(suffix):
    scan("made.mha", noise((40, 128, 160), "int16"), compressed=True)
    run(f"resize made.mha -s 100% -o a.{suffix}")
    run(f"resize a.{suffix} -s 70%x70%x70% -o whole/")
    run(f"resize a.{suffix} -s 70%x70%x70% --memory 1M -o blocks/")
    np.testing.assert_array_equal(load(f"whole/a.{suffix}")[1][0], load(f"blocks/a.{suffix}")[1][0])


@pytest.mark.parametrize("space", ["RAS", "left-anterior-superior", "LPS"])
def test_each_anatomical_space(space):
    nrrd("a.nrrd", f"space: {space}", "space directions: (0,1,0) (2,0,0) (0,0,3)", "space origin: (4,5,6)")
    for suffix in "nrrd", "mha", "nii":
        run(f"resize a.nrrd -s 100% -o b.{suffix}")
        assert_alike(f"b.{suffix}", sitk.ReadImage("a.nrrd"))


@pytest.mark.parametrize("shape", [(6, 8), (4, 6, 8, 2), (6, 8, 3), (3, 4, 6, 8)])
def test_planes_vectors_and_time(shape):
    image = sitk.GetImageFromArray(noise(shape, "float32"), isVector=shape[-1] < 4)
    image.SetSpacing((0.5, 2, 3, 1.5)[: image.GetDimension()])
    for source, suffix in itertools.product(("nrrd", "mha"), repeat=2):
        sitk.WriteImage(image, f"a.{source}")
        run(f"resize a.{source} -s 100% -o b.{suffix}")
        if len(shape) == 4 and shape[-1] > 4 and suffix == "nrrd":  # Time is not an axis of space, as it is to ITK.
            (header,), (voxels,) = load("b.nrrd")
            assert (header.axes, header.time.step) == ("TZYXS", 1.5)
            np.testing.assert_array_equal(voxels[..., 0], sitk.GetArrayFromImage(image))
        else:
            assert_alike(f"b.{suffix}", image)


def test_vectors_stay_vectors_through_nifti():
    image = scan("a.nrrd", noise((4, 6, 8, 3), "float32"))
    run("resize a.nrrd -s 100% -o b.nii")
    run("resize b.nii -s 100% -o c.nrrd")
    assert_alike("b.nii", image)
    assert_alike("c.nrrd", image)


@pytest.mark.parametrize(
    ("lines", "data"),
    [
        (["encoding: bzip2"], bz2.compress(VOXELS.tobytes())),
        (["encoding: ascii"], " ".join(map(str, VOXELS.ravel())).encode()),
        (["encoding: hex"], VOXELS.tobytes().hex("\n", 31).encode()),
        (["endian: big", "encoding: gz"], gzip.compress(VOXELS.byteswap().tobytes(), mtime=0)),
        (["byte skip: -1"], b"odd" + VOXELS.tobytes()),
        (["line skip: 1", "byte skip: 2"], b"a line\nab" + VOXELS.tobytes()),
    ],
    ids=range(6),
)
def test_nrrd_encodings(lines, data):
    nrrd("a.nrrd", *lines, data=data)
    np.testing.assert_array_equal(load("a.nrrd")[1][0][..., 0], VOXELS)


def test_gradients_and_their_frame_are_kept_or_refused():
    place = "space: RAS", "space directions: none (1,0,0) (0,1,0) (0,0,1)", "dimension: 4", "sizes: 2 4 6 4"
    meaning = "measurement frame: (-1,0,0) (0,1,0) (0,0,1)", "modality:=DWMRI", "DWMRI_gradient_0001:=0 0.6 0.8"
    nrrd("dwi.nrrd", *place, *meaning, "kinds: list space space space")
    nrrd("field.nrrd", *place, "kinds: vector space space space")

    run("resize dwi.nrrd -s 50% --metadata none -o b.nrrd")

    assert all(line.encode() in Path("b.nrrd").read_bytes() for line in meaning)
    assert "gradients" in run("resize dwi.nrrd -s 50% -o b.nii").stderr
    assert "frame of these vector components" in run("resize field.nrrd -s 50% -o b.mha", status=1).stderr


def test_a_segmentation_stays_labels():
    ids = np.random.default_rng(0).choice(np.array([0, 10, 200], "i2"), VOXELS.shape)
    nrrd("a.seg.nrrd", "Segment0_Name:=liver", "Segment0_LabelValue:=10", "Segment0_Extent:=0 7", data=ids.tobytes())
    for source, result in itertools.pairwise(["a.seg.nrrd", "b.nrrd", "c.mha", "d.nii", "e.nrrd"]):
        run(f"resize {source} -s 130% -o {result}")
        assert set(load(result)[1][0].ravel()) == {0, 10, 200}
    assert b"Segment0_Name:=liver" in Path("b.nrrd").read_bytes()
    assert b"Extent" not in Path("b.nrrd").read_bytes()


def test_a_slope_is_applied():
    image = nibabel.Nifti1Image(VOXELS, np.eye(4))
    image.header.set_slope_inter(0.5, -3)
    Path("a.nii").write_bytes(image.to_bytes())
    for suffix in "nrrd", "mha", "mrc":
        run(f"resize a.nii -s 100% -o b.{suffix}")
        np.testing.assert_array_equal(load(f"b.{suffix}")[1][0][..., 0].T, nibabel.load("a.nii").get_fdata())


@pytest.mark.parametrize("dtype", ["int8", "int16", "uint16", "float16", "float32", ">f4"])
def test_mrc_agrees_with_mrcfile(dtype):
    voxels = noise((4, 6, 8), "int8").clip(0).astype(dtype)
    with mrcfile.new("a.mrc", voxels) as made:
        made.voxel_size, made.header.origin = (1, 2, 3), (10, 20, 30)

    run(f"resize a.mrc {HALF} -o b.mrc")
    run("resize b.mrc -s 100% -o c.nrrd --dtype float32")
    run("resize c.nrrd -s 100% -o d.mrc")

    for path in "b.mrc", "d.mrc":
        assert dtype == "float16" or mrcfile.validate(path)  # It sums halves in their own precision.
        with mrcfile.open(path) as found:
            assert (found.voxel_size.item(), found.header.origin.item()) == ((2, 4, 6), (10.5, 21, 31.5))
            np.testing.assert_allclose(found.data, halved(voxels, (0, 1, 2)), atol=0.51)


def test_mrc_with_its_axes_in_another_order_and_stacks():
    with mrcfile.new("a.mrc", VOXELS) as made:
        made.header.mapc, made.header.mapr, made.header.maps = 3, 1, 2
        made.header.mx, made.header.my, made.header.mz, made.header.cella = 6, 4, 8, (6, 8, 24)
        made.header.nxstart = -2
    with mrcfile.new("a.mrcs", VOXELS) as made:
        made.set_image_stack()
    run("resize a.mrc a.mrcs -s 100% -o out/")

    expected = [[0, 1, 0, 0], [0, 0, 2, 0], [3, 0, 0, -6], [0, 0, 0, 1]]
    np.testing.assert_allclose([load(path)[0][0].grid.affine for path in ("a.mrc", "out/a.mrc")], [expected] * 2)
    assert load("out/a.mrcs")[0][0].axes == "IYXS"


@pytest.mark.parametrize("name", ["../other.raw", "{here}/other.raw", "link.raw"])
def test_a_header_may_not_point_outside_its_folder(name):
    scan("in/good.mhd")
    Path("other.raw").write_bytes(VOXELS.tobytes())
    os.symlink("../other.raw", "in/link.raw")
    name = name.format(here=os.getcwd())
    Path("in/a.mhd").write_text(Path("in/good.mhd").read_text().replace("good.raw", name))
    nrrd("in/b.nhdr", f"data file: {name}", data=b"")

    assert run("resize in -s 50% -o out/", status=1).stderr.count("outside the header's folder") == 2
    assert set(tree("out")) == {"good.mhd", "good.raw"}


def test_a_data_file_is_an_input_and_an_output():
    scan("in/a.mhd")
    scan("in/b.nhdr")
    names = ["out/a.mhd", "out/a.raw", "out/b.nhdr", "out/b.raw.gz"]
    command = "resize in -s 50% -o out/ --prune"
    assert statuses(command, "-n") == dict.fromkeys(names, "planned")
    assert "passed over" not in run(command).stderr
    assert statuses(command) == dict.fromkeys(names, "skipped")

    Path("in/a.raw").write_bytes(VOXELS[::-1].tobytes())
    os.remove("out/b.raw.gz")
    assert statuses(command) == dict.fromkeys(names, "written")

    Path("out/a.raw").write_bytes(b"somebody's own")
    assert "out/a.raw exists" in run(command, status=1).stderr
    os.remove("in/b.nhdr")
    run(command, "--overwrite")
    assert set(tree("out")) == {"a.mhd", "a.raw"}
    assert "is the input in/a.raw" in run("resize in/a.mhd -s 50% -o in/a.MHD", status=2).stderr
    assert "--in-place cannot" in run("resize in -s 50% --in-place", status=1).stderr


@pytest.mark.parametrize(("header", "data"), [("b.mhd", "b.raw"), ("b.nhdr", "b.raw.gz")])
def test_naming_a_header_does_not_replace_an_unrelated_data_file(header, data):
    scan("a.mha")
    Path(data).write_bytes(b"somebody's own")

    assert f"{data} exists" in run(f"resize a.mha -s 50% -o {header}", status=1).stderr
    assert Path(data).read_bytes() == b"somebody's own"
    run(f"resize a.mha -s 50% -o {header} --overwrite")
    run(f"resize a.mha -s 75% -o {header}")


def test_a_failure_leaves_the_old_pair_and_never_a_mixed_one(monkeypatch):
    scan("a.mha")
    run("resize a.mha -s 50% -o out/b.mhd")
    before, rename = tree("out"), os.replace
    Path("cut.mha").write_bytes(Path("a.mha").read_bytes()[:-9])
    assert "cut short" in run("resize cut.mha -s 75% -o out/b.mhd", status=1).stderr
    assert tree("out") == before

    monkeypatch.setattr(os, "replace", lambda old, new: rename(old, "missing/" * new.endswith(".mhd") + new))
    run("resize a.mha -s 75% -o out/b.mhd", status=1)
    assert set(tree("out")) == {"b.raw"}


def test_sidecars_that_stay_behind_are_named():
    scan("in/dwi.nii.gz")
    for suffix in "bval", "bvec":
        Path(f"in/dwi.{suffix}").write_text("0")
    assert "does not turn the gradient" in run("resize in/dwi.nii.gz -s 4 --reorient RAS -o a.nii").stderr
    assert (
        "in/dwi.nii.gz: the sidecars beside it were left behind: .bval, .bvec" in run("resize in -s 4 -o out/").stderr
    )


@pytest.mark.parametrize("name", ["a.nrrd", "b.nrrd", "a.mha", "b.mha", "a.mrc"])
def test_a_changed_header(name):
    scan("made.mha", noise((2, 3, 4, 2)[: 3 + (name[0] == "b")], "int16"))
    run(f"resize made.mha -s 100% -o {name} --compression {'none' if name[0] == 'a' else 'fast'}")
    data, rng = Path(name).read_bytes(), np.random.default_rng(0)
    values = [b"", b"0", b"-", b"9", b"e99", b"e999", b"nan", b" ", b"\n", b"(", b",", b"\xff", b"\x7f", b"\0"]

    def cases():
        for _ in range(150):
            at, value = int(rng.integers(min(len(data), 224 if "mrc" in name else 400))), rng.choice(len(values))
            yield f"{values[value]} at {at}", data[:at] + values[value] + data[at + 1 :]

    formats = (*ARRAYS[2:3], ("nrrd", ".nrrd"), ("metaimage", ".mha"), ("mrc", ".mrc"))
    assert faults_in(cases(), lambda case: read_all(case, formats)) == []
