"""--select, a file for each position, and ranges in percentiles."""

import nibabel as nib
import numpy as np
import pytest
import tifffile
from PIL import Image

import resizecli
from tests.shell import picture, run, statuses, tree
from tests.volumes import noise


@pytest.fixture
def cells(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pixels = noise((3, 4, 2, 20, 30))
    tifffile.imwrite("cells.tif", pixels, imagej=True, metadata={"axes": "TZCYX"})
    return pixels


def test_select_takes_one_position_and_drops_its_axis(cells):
    run("resize cells.tif --select t=2,c=1 -o out.tif")
    np.testing.assert_array_equal(tifffile.imread("out.tif"), cells[2, :, 1])
    assert "--select leaves out" in run("resize cells.tif --select t=2 --in-place", status=1).output
    colour = picture("a.png")
    run("resize a.png --select c=2,t=0 -o blue.png")
    np.testing.assert_array_equal(Image.open("blue.png"), colour[..., 2])


@pytest.mark.parametrize("options", ["", "--memory 8K", "--range 0%:100% --dtype float32"])
def test_a_template_gives_a_file_for_each_position(cells, device, options):
    run(f"resize cells.tif -s 50% --device {device} {options} -o whole.tif")
    command = f"resize cells.tif -s 50% --device {device} {options} -o out/{{stem}}-t{{t}}-z{{z:02}}-c{{c}}.tif"
    assert set(statuses(command).values()) == {"written"}
    assert len(tree("out")) == 24
    whole = tifffile.imread("whole.tif")
    for t, z, c in np.ndindex(3, 4, 2):
        np.testing.assert_array_equal(tifffile.imread(f"out/cells-t{t}-z{z:02}-c{c}.tif"), whole[t, z, c])
    assert list(statuses(command).values()) == ["skipped"] * 24


def test_slices_keep_their_place_and_may_be_pictures(cells):
    volume, affine = noise((6, 5, 4, 2), "uint8"), np.diag([1.0, 2, 3, 1])
    nib.save(nib.Nifti1Image(volume, affine), "a.nii")
    run("resize a.nii -o t/{t}.nii")
    np.testing.assert_array_equal(nib.load("t/1.nii").dataobj, volume[..., 1])
    run("resize a.nii --select t=1 -o z/{z}.nii")
    np.testing.assert_array_equal(nib.load("z/3.nii").affine[:, 3], [0, 0, 9, 1])
    run("resize a.nii --select t=0 -o png/{z}.png")
    np.testing.assert_array_equal(Image.open("png/2.png"), volume[:, :, 2, 0].T)


@pytest.mark.parametrize("dtype", ["u1", "i2", "f2", "f4", "i4", "f8"])
def test_percentiles_are_numpys(dtype):
    pixels = noise((30, 40), dtype)
    pixels[0] = np.nan if dtype[0] == "f" else 7
    valid = pixels[(pixels != 7) & ~np.isnan(pixels)].astype(float)
    options = {"dtype": "float64", "nodata": 7}
    expected = resizecli.resize(pixels, (30, 40), range=np.percentile(valid, [2.5, 99.5]), **options)
    np.testing.assert_allclose(resizecli.resize(pixels, (30, 40), range="2.5%:99.5%", **options), expected, atol=1e-12)


@pytest.mark.parametrize("memory", ["1G", "20K"])
def test_percentiles_are_of_real_values_and_stream(cells, memory):
    image = nib.Nifti1Image(noise((40, 30, 20), "int16"), np.eye(4))
    image.header.set_slope_inter(-0.5, 100)
    nib.save(image, "a.nii")
    low, high = np.percentile(nib.load("a.nii").get_fdata(), [1, 90])
    run(f"resize a.nii -s 50% --dtype uint8 --range {low}:{high} -o expected.nii")
    run(f"resize a.nii -s 50% --dtype uint8 --range 1%:90% --memory {memory} -o out.nii")
    np.testing.assert_array_equal(nib.load("out.nii").dataobj, nib.load("expected.nii").dataobj)
