"""DICOM as scanners export it, against SimpleITK, and the real files that pydicom and nibabel ship."""

import gzip
import os
import shutil
from pathlib import Path

import imagecodecs
import nibabel
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from pydicom import uid
from pydicom.encaps import encapsulate

from resizecli.formats.dicom import series as gathering
from tests.formats.test_mutations import ARRAYS, faults_in, read_all
from tests.formats.test_voxel_files import DIRECTIONS, HALF, assert_alike
from tests.shell import run, spawn, statuses, tree
from tests.volumes import load

SHIPPED = Path(pydicom.__file__).parent / "data/test_files"
NIBABELS = Path(nibabel.__file__).parent / "nicom/tests/data"
VOXELS = np.random.default_rng(0).integers(0, 4096, (4, 6, 8), np.uint16)
CODECS = {
    uid.JPEGLosslessSV1: lambda plane: imagecodecs.jpeg8_encode(plane, lossless=True, bitspersample=12),
    uid.JPEGLSLossless: imagecodecs.jpegls_encode,
    uid.JPEG2000Lossless: lambda plane: imagecodecs.jpeg2k_encode(plane, codecformat="j2k", reversible=True),
}


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(gathering, "cache_folder", lambda: str(tmp_path / ".cache"))


def export(folder, voxels=VOXELS, number=2, direction=np.identity, heights=None, tilt=0, syntax=None, **fields):
    """A CT series under shuffled names with no suffix. A field's value may be a function of the slice's index."""
    axes = direction(3) if callable(direction) else direction
    Path(folder).mkdir(parents=True, exist_ok=True)
    paths = [f"{folder}/IM{number}{at:03}" for at in np.random.default_rng(1).permutation(len(voxels))]
    for at, (plane, path) in enumerate(zip(voxels, paths, strict=True)):
        made = pydicom.Dataset()
        made.SOPClassUID, made.SOPInstanceUID = uid.CTImageStorage, f"1.2.3.{number}.{at + 1}"
        made.set_pixel_data(plane, "MONOCHROME2", 12, generate_instance_uid=False)
        made.SeriesInstanceUID, made.SeriesNumber, made.InstanceNumber = f"1.2.3.{number}", number, 100 - at
        position = [-30, 12.5, 7] + (axes[:, 2] + tilt * axes[:, 1]) * (2 * at if heights is None else heights[at])
        made.ImagePositionPatient = list(position.round(6))
        made.ImageOrientationPatient, made.PixelSpacing = list(axes.T[:2].ravel().round(9)), [0.75, 0.5]
        made.Modality, made.RescaleSlope, made.RescaleIntercept = "CT", 1, -1024
        made.update({name: value(at) if callable(value) else value for name, value in fields.items()})
        if syntax == uid.RLELossless:
            made.compress(syntax, generate_instance_uid=False)
        elif syntax:
            made.file_meta.TransferSyntaxUID = syntax
            if syntax in CODECS:
                made.PixelData = encapsulate([bytes(CODECS[syntax](plane))])
        made.save_as(path, enforce_file_format=True)
    return paths


def by_simpleitk(folder):
    return sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(folder)))


def real_values(path):
    return nibabel.load(path).get_fdata().T


@pytest.mark.parametrize("direction", DIRECTIONS)
def test_a_series_agrees_with_simpleitk_in_every_format(direction):
    export("dicom/case", direction=DIRECTIONS[direction])
    expected = sitk.BinShrink(sitk.Cast(by_simpleitk("dicom/case"), sitk.sitkFloat32), (2, 2, 2))
    run(f"resize dicom {HALF} -o out/")
    run(f"resize dicom {HALF} --format nrrd --format mhd -o out/")
    for suffix in "nii.gz", "nrrd", "mhd":
        assert_alike(f"out/case.{suffix}", expected, 0.51)


@pytest.mark.parametrize(
    "syntax", [*CODECS, uid.RLELossless, uid.ImplicitVRLittleEndian, uid.DeflatedExplicitVRLittleEndian]
)
def test_the_usual_compressions(syntax):
    export("a", syntax=syntax)
    run("resize a -s 100% -o a.nii")
    np.testing.assert_array_equal(real_values("a.nii"), VOXELS - 1024.0)


def test_several_series_a_localiser_and_a_directory_in_one_folder():
    export("disc/study")
    export("disc/study", VOXELS[:3], number=5)
    export("disc/study", VOXELS[:1], number=7, direction=DIRECTIONS["flipped"], SeriesInstanceUID="1.2.3.5")
    shutil.copy(SHIPPED / "dicomdirtests/DICOMDIR", "disc")
    shutil.copy(SHIPPED / "test-SR.dcm", "disc/study")
    shutil.copy("disc/study/IM2000", "disc/study/IM2000 copy")
    Path("disc/study/README").write_text("not DICOM")

    said = run("resize disc -s 100% -o out/").stderr

    assert set(tree("out")) == {"study-2.nii.gz", "study-5.nii.gz", "study/IM7000.nii.gz"}
    assert "2 DICOM without pixels" in said
    np.testing.assert_array_equal(real_values("out/study-2.nii.gz"), VOXELS - 1024.0)
    assert list(statuses("resize disc -s 4 --include study-5 -o one/")) == ["one/study-5.nii.gz"]
    assert list(statuses("resize disc/study/IM5* -s 4 -o named/")) == ["named/study.nii.gz"]


def test_two_patients_with_one_series_number_are_kept_apart():
    export("flat")
    export("flat", VOXELS[::-1], number=3, SeriesNumber=2)
    run("resize flat -s 100% -o out/")
    assert {real_values(f"out/{name}")[0, 0, 0] + 1024 for name in tree("out")} == set(VOXELS[[0, -1], 0, 0])


def test_a_slope_for_each_slice():
    export("pet", RescaleSlope=lambda at: 0.25 * (at + 1), RescaleIntercept=lambda at: at)
    run("resize pet -s 100% -o a.nii")
    np.testing.assert_array_equal(
        real_values("a.nii"), [plane * 0.25 * (at + 1) + at for at, plane in enumerate(VOXELS)]
    )


@pytest.mark.parametrize("fields", [{"PhotometricInterpretation": "MONOCHROME1"}, {"RescaleSlope": 0.5}], ids=str)
def test_values_are_simpleitks(fields):
    export("a", **fields)
    run("resize a -s 100% -o a.nii")
    assert_alike("a.nii", by_simpleitk("a"))


def test_padding_is_no_data():
    (path,) = export("a", np.where(np.arange(8) < 3, 0, np.full((1, 6, 8), 1100)).astype("u2"), PixelPaddingValue=0)
    run(f"resize {path} -s 50% -o a.nii")
    assert set(real_values("a.nii").ravel()) == {-1024, 76}


def test_repeated_positions_are_time():
    export("a", heights=[0, 2, 0, 2], AcquisitionNumber=lambda at: at // 2)
    run("resize a -s 100% -o a.nii")
    np.testing.assert_array_equal(real_values("a.nii"), VOXELS.reshape(2, 2, 6, 8) - 1024.0)


def test_a_tilted_gantry_is_placed_truly():
    paths = export("a", tilt=0.3)
    assert "sheared" in run("resize a -s 100% -o a.nii").stderr
    result = nibabel.load("a.nii")
    assert result.header["qform_code"] == 0
    for at, path in enumerate(paths):
        position = (result.affine @ [0, 0, at, 1])[:3] * [-1, -1, 1]
        np.testing.assert_allclose(position, pydicom.dcmread(path).ImagePositionPatient, atol=1e-4)


def test_masks_go_onto_the_results_and_back_onto_the_series():
    export("dicom/case", direction=DIRECTIONS["oblique"])
    native = by_simpleitk("dicom/case")
    os.mkdir("masks")
    sitk.WriteImage(native > 1000, "masks/case.mhd")

    run("resize dicom/ --spacing 0.25 --reorient RAS -o ct/")
    run("resize masks/ --reference ct/{stem}.nii.gz --labels -o fine/")
    run("resize fine/ --reference dicom/{stem} --labels -o back/")

    assert nibabel.aff2axcodes(nibabel.load("ct/case.nii.gz").affine) == ("R", "A", "S")
    assert_alike("back/case.mhd", native > 1000)


def test_a_faulty_series_fails_alone_and_by_name():
    export("in/good")
    gap = export("in/gap", heights=[0, 2, 6, 8])
    export("in/uneven", heights=[0, 2, 4, 7])
    os.truncate(cut := export("in/cut")[1], os.path.getsize(cut) - 9)
    export("in/torn")
    Path("in/torn/IM2000").write_bytes(Path("in/good/IM2000").read_bytes()[:200])

    said = run("resize in -s 50% -o out/", status=1).stderr

    assert f"in/gap: its slices are not evenly spaced: {gap[1][-6:]} and {gap[2][-6:]} are 4 mm apart" in said
    assert "in/uneven: its slices are not evenly" in said
    assert f"in/cut: {cut[-6:]}: the file is cut short" in said
    assert "in/torn/IM2000: " in said
    assert "good.nii.gz" in tree("out")


def test_a_rerun_parses_nothing_and_a_changed_slice_is_noticed():
    paths = export("in/a")
    run("resize in -s 50% -o out/")
    prelude = "import sys; sys.modules.update(numpy=None, pydicom=None)\nimport resizecli.formats.dicom.series as it\n"
    assert "1 up to date" in spawn("resize in -s 50% -o out/", prelude + "it.cache_folder = lambda: '.cache'")[1]

    os.remove(paths[-1])
    assert statuses("resize in -s 50% -o out/") == {"out/a.nii.gz": "written"}
    assert nibabel.load("out/a.nii.gz").shape == (4, 3, 3)


def test_it_is_not_written():
    (path,) = export("a", VOXELS[:1])
    assert "DICOM is read, but not written" in run(f"resize {path} -s 4 -o b.dcm", status=1).stderr
    assert "DICOM is read, but not written" in run("resize a -s 4 --in-place", status=1).stderr


@pytest.mark.parametrize(
    "name",
    [
        *("CT_small", "MR_small_bigendian", "MR_small_RLE", "MR_small_jp2klossless", "MR_small_jpeg_ls_lossless"),
        *("JPEG2000", "JPGExtended", "SC_rgb_jpeg_gdcm", "SC_rgb_rle_2frame", "examples_ybr_color", "image_dfl"),
    ],
)
def test_real_files_have_simpleitks_values(name):
    run(f"resize {SHIPPED}/{name}.dcm -s 100% -o a.nrrd")
    expected = sitk.GetArrayFromImage(sitk.ReadImage(SHIPPED / f"{name}.dcm"))
    np.testing.assert_allclose(load("a.nrrd")[1][0].reshape(expected.shape), expected, atol=name == "JPGExtended")


@pytest.mark.parametrize("name", ["rtdose", "rtdose_expb", "SC_rgb_rle_16bit_2frame", "examples_palette"])
def test_real_files_that_simpleitk_reads_otherwise_have_pydicoms_values(name):
    data = pydicom.dcmread(SHIPPED / f"{name}.dcm")
    expected = pydicom.pixels.apply_color_lut(data.pixel_array, data) if "palette" in name else data.pixel_array
    (header,), (found,) = load(str(SHIPPED / f"{name}.dcm"))
    np.testing.assert_array_equal(found.reshape(expected.shape), expected)
    assert header.calibration == ((1e-6, 0) if "dose" in name else None)


def test_a_real_enhanced_file_is_placed_as_simpleitk_does():
    Path("a").write_bytes(gzip.decompress((NIBABELS / "philips_mprage.dcm.gz").read_bytes()))
    found, expected = load("a")[0][0], sitk.ImageFileReader()
    expected.SetFileName("a")
    expected.ReadImageInformation()
    affine = np.c_[np.reshape(expected.GetDirection(), (3, 3)) * expected.GetSpacing(), expected.GetOrigin()]
    np.testing.assert_allclose(np.array(found.grid.affine)[:3] * [[-1], [-1], [1]], affine, atol=1e-3)


def test_a_mosaic_is_refused():
    assert "mosaic" in run(f"resize {NIBABELS}/0.dcm -s 50% -o a.nii", status=1).stderr


def test_a_changed_header():
    data, rng = Path(export("a", VOXELS[:1])[0]).read_bytes(), np.random.default_rng(0)
    places = rng.integers(132, len(data) - 96, 150)
    cases = [(at, data[:at] + bytes([rng.choice([0, 1, 45, 57, 255])]) + data[at + 1 :]) for at in places]
    assert faults_in(cases, lambda case: read_all(case, ARRAYS[2:3]), obscure=None) == []
