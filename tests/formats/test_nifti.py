"""NIfTI, against nibabel. Whatever is done to the voxels, every structure stays where it was in the world."""

import gzip

import numpy as np
import pytest
import tifffile

from tests.outside import corpus
from tests.volumes import halved, load, noise, run

nibabel = pytest.importorskip("nibabel")

TURN = nibabel.eulerangles.euler2mat(0.3, -0.2, 0.1)
OBLIQUE = nibabel.affines.from_matvec(TURN @ np.diag([-0.8, 1.1, 2.5]), (90, -126, -72))
SCANNER = nibabel.affines.from_matvec(np.diag([0.8, 1.1, 2.5]), (1, 2, 3))


def save(path, voxels, affine=OBLIQUE, **fields):
    image = nibabel.Nifti1Image(voxels, affine)
    for name, value in fields.items():
        image.header[name] = value
    image.to_filename(path)
    return path


def world(affine, shape):
    return nibabel.affines.apply_affine(affine, np.moveaxis(np.indices(shape), 0, -1))


@corpus("nifti/*")
def test_corpus_files_come_back_the_same_at_full_size(path, tmp_path):
    run("resize", path, "-s", "100%", "-o", tmp_path / path.name)

    before, after = nibabel.load(path), nibabel.load(tmp_path / path.name)
    assert type(after) is type(before)
    assert after.get_data_dtype().name == before.get_data_dtype().name
    np.testing.assert_array_equal(after.get_fdata(), before.get_fdata())
    np.testing.assert_allclose(after.affine, before.affine, atol=1e-5)
    np.testing.assert_allclose(after.header.get_zooms(), before.header.get_zooms(), rtol=1e-5)
    for field in ("qform_code", "sform_code", "xyzt_units", "dim_info", "slice_end"):
        assert after.header[field] == before.header[field]


@pytest.mark.parametrize(
    "operation",
    [
        "resize -s 50%x50%x50% --filter linear",
        "resize -s 45x31x29 --filter linear --no-antialias",
        "resize -s 17x13x9 --filter linear --no-antialias --coords align-corners",
        "resize -s 50% --filter linear",
        "resize -s 16x16x8 --roi 20.5,3,14:4.5,19,6 --filter linear --no-antialias",
        "crop --box 9x8x7+3+2+1",
        "crop --corners 20,3,14:5,17,2",
        "crop --box 16x16x12+3+2+1 -s 50%x50%x50% --filter area",
    ],
)
def test_each_voxel_holds_the_value_of_its_place_in_the_world(operation, tmp_path):
    """The voxels hold their own world coordinates, which linear filters reproduce away from the border."""
    shape = (30, 24, 20)
    image = nibabel.Nifti1Image(np.concatenate([world(OBLIQUE, shape), world(SCANNER, shape)], -1), None)
    image.set_sform(OBLIQUE, "mni")
    image.set_qform(SCANNER, "scanner")
    image.to_filename(tmp_path / "in.nii.gz")
    command, *flags = operation.split()

    run(command, tmp_path / "in.nii.gz", *flags, "-o", tmp_path / "out.nii.gz")

    result = nibabel.load(tmp_path / "out.nii.gz")
    assert (result.header["sform_code"], result.header["qform_code"]) == (4, 1)
    expected = np.concatenate([world(form, result.shape[:3]) for form in (result.get_sform(), result.get_qform())], -1)
    np.testing.assert_allclose(result.get_fdata()[1:-1, 1:-1, 1:-1], expected[1:-1, 1:-1, 1:-1], atol=1e-3)


def test_halving_keeps_the_field_of_view_and_does_not_alias(tmp_path):
    voxels = np.zeros((8, 8, 24), np.float32)
    voxels[..., ::2] = 100
    save(tmp_path / "in.nii", voxels, np.eye(4))

    run("resize", tmp_path / "in.nii", "--spacing", "2", "-o", tmp_path / "out.nii")

    result = nibabel.load(tmp_path / "out.nii")
    np.testing.assert_array_equal(result.affine, nibabel.affines.from_matvec(2 * np.eye(3), (0.5, 0.5, 0.5)))
    np.testing.assert_allclose(result.get_fdata()[..., 3:-3], 50, atol=0.01)


@pytest.fixture
def scaled(tmp_path):
    return save(tmp_path / "in.nii", noise((8, 6, 4), "int16"), scl_slope=0.5, scl_inter=-1024)


def test_slope_and_intercept_are_kept(scaled, tmp_path):
    run("resize", scaled, "-s", "50%", "--filter", "area", "-o", tmp_path / "out.nii")

    result = nibabel.load(tmp_path / "out.nii")
    assert (result.get_data_dtype(), result.dataobj.slope, result.dataobj.inter) == (np.int16, 0.5, -1024)
    np.testing.assert_allclose(result.get_fdata(), halved(nibabel.load(scaled).get_fdata(), (0, 1)), atol=0.26)


@pytest.mark.parametrize(("name", "read"), [("out.npy", np.load), ("out.tif", tifffile.imread)])
def test_formats_without_a_slope_get_the_real_values(scaled, name, read, tmp_path):
    run("resize", scaled, "-s", "100%", "-o", tmp_path / name)

    np.testing.assert_array_equal(read(tmp_path / name).T, nibabel.load(scaled).get_fdata())


def test_a_mapped_range_leaves_no_slope(scaled, tmp_path):
    run("resize", scaled, "-s", "100%", "--dtype", "uint8", "--range", "auto", "-o", tmp_path / "out.nii")

    values = nibabel.load(tmp_path / "out.nii").get_fdata()
    assert (values.min(), values.max()) == (0, 255)


@pytest.mark.parametrize("dtype", ["int16", "int32", "float16"])
@pytest.mark.parametrize("memory", ["1G", "1K"])
def test_the_real_values_take_the_type_asked_for(dtype, memory, tmp_path):
    source = save(tmp_path / "in.nii", noise((8, 6, 4), "uint8").astype("int16"), scl_slope=2, scl_inter=-1024)

    flags = "--filter", "area", "--dtype", dtype, "--memory", memory
    run("resize", source, "-s", "50%", *flags, "-o", tmp_path / "out.tif")

    result = tifffile.imread(tmp_path / "out.tif").T
    assert result.dtype == dtype
    np.testing.assert_allclose(result, halved(nibabel.load(source).get_fdata(), (0, 1)), atol=0.5)


def test_it_is_the_real_values_that_must_fit(tmp_path):
    source = save(tmp_path / "in.nii", np.full((4, 4, 4), 200, np.uint8), scl_slope=2, scl_inter=0)

    assert "400" in run("resize", source, "-s", "50%", "--dtype", "uint8", "-o", tmp_path / "out.npy", status=1)


@pytest.mark.parametrize("slope", [2, -2])
@pytest.mark.parametrize("span", ["-300:400", "auto"])
def test_a_range_is_in_real_values(slope, span, tmp_path):
    source = save(tmp_path / "in.nii", noise((8, 6, 4), "uint8"), scl_slope=slope, scl_inter=-100)
    real = nibabel.load(source).get_fdata()

    run("resize", source, "-s", "100%", f"--range={span}", "-o", tmp_path / "out.nii")

    ends = (real.min(), real.max()) if span == "auto" else (-300, 400)
    np.testing.assert_allclose(
        nibabel.load(tmp_path / "out.nii").get_fdata(), np.interp(real, ends, (0, 255)), atol=0.51
    )


def test_slice_timing_goes_when_the_slices_change(tmp_path):
    save(tmp_path / "in.nii", noise((8, 8, 8, 2)), dim_info=3 << 4, slice_code=1, slice_end=7, slice_duration=0.1)

    for size, end in (("50%", 7), ("50%x50%x50%", 0)):
        run("resize", tmp_path / "in.nii", "-s", size, "-o", tmp_path / "out.nii")
        assert nibabel.load(tmp_path / "out.nii").header["slice_end"] == end


def test_free_text_and_extensions_survive_only_on_request(tmp_path):
    image = nibabel.Nifti1Image(noise((4, 4, 4)), np.eye(4))
    image.header["descrip"] = "patient 17"
    image.header.extensions.append(nibabel.nifti1.Nifti1Extension("comment", b"born 1970"))
    image.to_filename(tmp_path / "in.nii")

    for policy in ("safe", "all"):
        run("resize", tmp_path / "in.nii", "-s", "100%", "--metadata", policy, "-o", tmp_path / "out.nii")
        data = (tmp_path / "out.nii").read_bytes()
        assert (b"patient 17" in data) == (b"born 1970" in data) == (policy == "all")
        np.testing.assert_array_equal(nibabel.load(tmp_path / "out.nii").dataobj, image.dataobj)


def test_channels_and_colour_go_where_the_standard_puts_them(tmp_path):
    stack, color = noise((5, 2, 6, 7)), noise((5, 6, 7, 3), "uint8")
    metadata = {"axes": "ZCYX", "spacing": 0.5, "unit": "um"}
    tifffile.imwrite(tmp_path / "stack.tif", stack, imagej=True, resolution=(5, 4), metadata=metadata)
    np.save(tmp_path / "color.npy", color)

    run("resize", tmp_path, "-s", "100%", "--format", "nii.gz", "-o", tmp_path / "out")

    result = nibabel.load(tmp_path / "out/stack.nii.gz")
    np.testing.assert_array_equal(result.dataobj, stack.transpose(3, 2, 0, 1)[:, :, :, None])
    assert result.header.get_zooms()[:3] == pytest.approx((0.2, 0.25, 0.5))
    assert result.header.get_xyzt_units()[0] == "micron"
    np.testing.assert_array_equal(np.asarray(nibabel.load(tmp_path / "out/color.nii.gz").dataobj)["G"], color[..., 1].T)
    np.testing.assert_array_equal(load(tmp_path / "out/color.nii.gz")[1][0], color)


def test_gzip_in_several_members_reads_like_one(tmp_path):
    data = save(tmp_path / "in.nii", noise((20, 20, 20))).read_bytes()

    members = b"".join(gzip.compress(data[start : start + 999]) for start in range(0, len(data), 999))

    np.testing.assert_array_equal(load(members + bytes(64))[1][0], load(data)[1][0])


@pytest.mark.parametrize("memory", ["1G", "4K"])
def test_a_wrong_checksum_fails_even_a_crop_that_ends_before_the_damage(memory, tmp_path):
    data = bytearray(gzip.compress(save(tmp_path / "in.nii", noise((128, 128, 99))).read_bytes(), 0))
    data[-100] ^= 1
    (tmp_path / "in.nii.gz").write_bytes(data)

    said = run(
        "crop", tmp_path / "in.nii.gz", "--box", "4x4x4+0+0+0", "--memory", memory, "-o", tmp_path / "o.nii", status=1
    )

    assert "damaged" in said
    assert not (tmp_path / "o.nii").exists()
