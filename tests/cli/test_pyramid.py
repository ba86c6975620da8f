import base64
import json
import os
import subprocess
import sys
import tempfile
import tracemalloc
from contextlib import chdir
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageCms

import resizecli
from tests.ops.test_pyramid import INTEGERS, noise, opencv_pyramid
from tests.pictures import DISPLAY_P3
from tests.shell import ENVIRONMENT, picture, records, run, statuses, tree

cv2 = pytest.importorskip("cv2")

# OUT, and what reconstruct is then given.
FORMS = {"p.tif": "p.tif", "p.npz": "p.npz"} | {
    f"p/{{level}}.{suffix}": "p/manifest.json" for suffix in ("png", "tif", "npy", "nii.gz")
}
each_form = pytest.mark.parametrize("form", ["p.tif", "p.npz", "p/{level}.png"])


@pytest.fixture(autouse=True)
def in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def load(path):
    with Image.open(path) as image:
        return np.asarray(image)


@pytest.mark.parametrize("form", FORMS)
@settings(max_examples=20, deadline=None, derandomize=True, database=None)
@given(data=st.data())
def test_random_pictures_and_volumes_come_back_exactly(form, data):
    png = form.endswith("png")
    dtype = "uint8" if png else data.draw(st.sampled_from(INTEGERS))
    volume = not png and data.draw(st.booleans())
    sides = data.draw(st.lists(st.integers(1, 14), min_size=2 + volume, max_size=2 + volume))
    channels = 1 if "nii" in form else data.draw(st.sampled_from([1, 3, 4] if png else [1, 3, 5]))
    levels = data.draw(st.integers(1, 1 + (max(sides) - 1).bit_length()))
    arm = dtype == "uint8" and not volume and data.draw(st.booleans())
    pixels = noise((*sides, channels), dtype, data.draw(st.integers(0, 99)))
    flags = f"--levels {levels} --axes {'ZYXC --volume' if volume else 'YXC'} {'--like acl' * arm}"

    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        np.save("a.npy", pixels)
        run(f"pyramid a.npy -o {form} {flags}")
        run(f"reconstruct {FORMS[form]} -o again.npy")
        np.testing.assert_array_equal(np.load("again.npy"), pixels, strict=True)


def test_each_form_holds_opencvs_bands_where_other_programs_look_for_them():
    pixels = picture("a.png", 45, 38)
    bands, low = opencv_pyramid(pixels, 3)

    for form in ("p.tif", "p.npz", "p/{level}.png"):
        run(f"pyramid a.png --levels 3 -o {form}")

    with tifffile.TiffFile("p.tif") as tiff, np.load("p.npz") as npz:
        assert [series.name for series in tiff.series] == npz.files[:-1] == ["band0", "band1", "low"]
        for number, expected in enumerate([*(band.astype(np.int16) for band in bands), low]):
            np.testing.assert_array_equal(tiff.series[number].asarray(), expected, strict=True)
            np.testing.assert_array_equal(npz[npz.files[number]], expected, strict=True)
    scale = 32639 // abs(bands[1]).max()
    np.testing.assert_array_equal(cv2.imread("p/1.png", cv2.IMREAD_UNCHANGED)[..., ::-1], bands[1] * scale + 0x8080)
    np.testing.assert_array_equal(load("p/2.png"), low)


def test_a_folder_is_mirrored_rebuilt_and_then_up_to_date(device):
    sources = {"a": picture("in/a.png", 70, 66), "deep/b": picture("in/deep/b.png", 35, 90)}

    written = records(f"pyramid in -o pyramids --device {device}")
    run(f"reconstruct pyramids -o again --format png --device {device}")

    assert {record["output"] for record in written} == {"pyramids/a.tif", "pyramids/deep/b.tif"}
    assert {record["device"].partition(":")[0] for record in written} == {device}
    for name, pixels in sources.items():
        np.testing.assert_array_equal(load(f"again/{name}.png"), pixels)
    assert set(statuses("pyramid in -o pyramids").values()) == {"skipped"}


def test_a_folder_of_manifests_is_rebuilt_again_when_a_level_changes():
    picture("a.png")
    run("pyramid a.png --levels 2 -o p/{stem}-{level}.tif")
    assert statuses("reconstruct p -o out") == {"out/a-manifest.tif": "written"}
    assert statuses("reconstruct p -o out") == {"out/a-manifest.tif": "skipped"}

    tifffile.imwrite("p/a-0.tif", np.zeros((30, 40, 3), np.int16), photometric="rgb")

    assert statuses("reconstruct p -o out") == {"out/a-manifest.tif": "written"}


def test_pyramids_pass_through_pipes():
    pixels = picture("a.png")

    stored = run("pyramid - --levels 3 -o - --format npz", stdin=Path("a.png").read_bytes()).stdout_bytes
    run("reconstruct - -o again.png", stdin=stored)

    np.testing.assert_array_equal(load("again.png"), pixels)


def edit_npz(**changes):
    with np.load("p.npz") as npz:
        arrays = {**npz, **changes}
    np.savez("p.npz", **{name: array for name, array in arrays.items() if array is not None})


def test_an_edit_in_any_form_equals_the_same_gain():
    picture("a.png")
    for form in ("p.tif", "p.npz", "p/{level}.png"):
        run(f"pyramid a.png --levels 3 -o {form}")
    run("reconstruct p.tif --gains 1,-1 -o expected.png")

    tifffile.memmap("p.tif", series=1)[:] *= -1
    with np.load("p.npz") as npz:
        edit_npz(band1=npz["band1"] * -1.0)
    band = cv2.imread("p/1.png", cv2.IMREAD_UNCHANGED).astype(int) - 0x8080
    cv2.imwrite("p/1.png", (0x8080 - band).astype(np.uint16))

    assert (load("expected.png") != load("a.png")).any()
    for source in ("p.tif", "p.npz", "p/manifest.json"):
        run(f"reconstruct {source} -o edited.png")
        np.testing.assert_array_equal(load("edited.png"), load("expected.png"))


@pytest.mark.parametrize("like", ["opencv", "acl"])
@each_form
def test_transparent_pictures_come_back_with_their_hidden_colours(form, like):
    pixels = noise((21, 30, 4), "uint8")
    Image.fromarray(pixels).save("a.png")

    run(f"pyramid a.png --levels 4 --like {like} -o {form}")
    run(f"reconstruct {FORMS[form]} -o again.png")

    np.testing.assert_array_equal(load("again.png"), pixels)


@each_form
def test_an_animation_keeps_its_frames_and_delays(form):
    frames = [Image.fromarray(noise((12, 14, 3), "uint8", seed)) for seed in range(3)]
    frames[0].save("a.png", save_all=True, append_images=frames[1:], duration=[50, 120, 80])

    run(f"pyramid a.png --levels 5 -o {form}")
    run(f"reconstruct {FORMS[form]} -o again.png")

    with Image.open("again.png") as again:
        for number, delay in enumerate([50, 120, 80]):
            again.seek(number)
            np.testing.assert_array_equal(again.convert("RGB"), frames[number])
            assert again.info["duration"] == delay


def tagged_photo():
    exif = Image.Exif()
    exif[0x0112], exif[0x8298] = 6, "Some rights"
    exif.get_ifd(0x8825)[18] = "SECRET PLACE"
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    pixels = noise((30, 40, 3), "uint8")
    Image.fromarray(pixels).save("a.png", exif=exif, icc_profile=profile)
    return pixels, profile


@each_form
def test_the_picture_is_set_upright_and_keeps_safe_metadata_only(form):
    pixels, profile = tagged_photo()

    run(f"pyramid a.png --levels 3 -o {form}")
    run(f"reconstruct {FORMS[form]} --metadata all -o again.png")

    with Image.open("again.png") as again:
        np.testing.assert_array_equal(again, np.rot90(pixels, -1))
        assert again.info["icc_profile"] == profile
        assert again.getexif()[0x8298] == "Some rights"
        assert again.getexif().get(0x0112, 1) == 1
        assert not again.getexif().get_ifd(0x8825)


@pytest.mark.parametrize(("policy", "kept"), [("all", True), ("none", False)])
def test_other_metadata_policies_apply_to_the_stored_pyramid(policy, kept):
    tagged_photo()

    run(f"pyramid a.png --metadata {policy} -o p.npz")
    run("reconstruct p.npz --metadata all -o again.png")

    with Image.open("again.png") as again:
        assert bool(again.getexif().get_ifd(0x8825)) == bool(again.getexif()) == kept


@pytest.mark.parametrize("form", ["p.tif", "p.npz", "p/{level}.npy"])
@pytest.mark.parametrize("policy", ["safe", "all"])
def test_a_scans_private_notes_need_metadata_all(form, policy):
    nibabel = pytest.importorskip("nibabel")
    planes = noise((2, 9, 10), "uint16")
    tifffile.imwrite(
        "a.tif", planes, imagej=True, metadata={"axes": "ZYX", "Info": "Ward 7", "Labels": ["Ward 7", "Ward 8"]}
    )
    tifffile.imwrite("a.ome.tif", planes, metadata={"Description": "Ward 7"})
    scan = nibabel.Nifti1Image(planes, np.eye(4))
    scan.header.extensions.append(nibabel.nifti1.Nifti1Extension(6, b"Ward 7"))
    scan.to_filename("a.nii")

    for source, note in [("a.tif", b"Ward 7"), ("a.ome.tif", b"Ward 7"), ("a.nii", base64.b64encode(b"Ward 7"))]:
        run(f"pyramid {source} --levels 2 --metadata {policy} -o {form} --overwrite")
        assert (note in Path(FORMS[form]).read_bytes()) == (policy == "all")


@pytest.mark.parametrize("form", ["p.tif", "p.npz", "p/{level}.nii.gz"])
def test_a_scan_keeps_its_affine_and_its_slope(form):
    nibabel = pytest.importorskip("nibabel")
    affine = np.array([[0, -0.5, 0, 10], [0.7, 0, 0, -4], [0, 0, 2, 3], [0, 0, 0, 1]])
    scan = nibabel.Nifti1Image(noise((9, 10, 11), "int16"), affine)
    scan.header.set_slope_inter(2, -1024)
    scan.to_filename("a.nii")

    run(f"pyramid a.nii --volume --levels 3 -o {form}")
    run(f"reconstruct {FORMS[form]} -o again.nii")

    again, source = nibabel.load("again.nii"), nibabel.load("a.nii")
    assert again.get_data_dtype() == np.int16
    np.testing.assert_array_equal(again.get_fdata(), source.get_fdata())
    np.testing.assert_allclose(again.affine, affine, atol=1e-6)


@pytest.mark.parametrize("like", ["opencv", "acl"])
def test_a_gaussian_levels_scale_and_offset_follow_a_spot(like):
    y, x = np.mgrid[:64, :75] + 0.5
    Image.fromarray((255 * np.exp(-((x - 41) ** 2 + (y - 30) ** 2) / 50)).astype(np.uint8)).save("a.png")

    *levels, _ = records(f"pyramid a.png --kind gaussian --like {like} --levels 3 -o p/{{level}}.png")

    for record in levels:
        spot = load(record["output"]).astype(float)
        centre = [np.average(index + 0.5, weights=spot) for index in np.indices(spot.shape)[::-1]]
        np.testing.assert_allclose(centre, np.multiply((41, 30), record["scale"]) + record["offset"], atol=0.03)


def test_gaussian_levels_make_a_multiscale_ome_zarr():
    zarr = pytest.importorskip("zarr")
    voxels = noise((9, 40, 50), "uint16")
    tifffile.imwrite(
        "a.tif", voxels, imagej=True, resolution=(2, 2), metadata={"axes": "ZYX", "spacing": 0.6, "unit": "um"}
    )

    run("pyramid a.tif --kind gaussian --volume --levels 3 -o a.ome.zarr")

    group = zarr.open_group("a.ome.zarr", mode="r")
    datasets = group.attrs["ome"]["multiscales"][0]["datasets"]
    for level, (dataset, expected) in enumerate(
        zip(datasets, resizecli.gaussian_pyramid(voxels, 3, volume=True), strict=True)
    ):
        np.testing.assert_array_equal(group[dataset["path"]][:], expected, strict=True)
        scale, translation = dataset["coordinateTransformations"]
        np.testing.assert_allclose(scale["scale"], np.multiply([0.6, 0.5, 0.5], 2**level))
        # Every level keeps the first voxel's centre.
        assert translation == datasets[0]["coordinateTransformations"][1]


@pytest.mark.parametrize("mode", ["RGB", "LAB", "CMYK"])
def test_the_preview_shows_levels_in_their_true_colours(mode):
    Image.new("RGB", (40, 40), (200, 90, 60)).convert(mode).save("a.tif", icc_profile=DISPLAY_P3 * (mode == "RGB"))

    run("pyramid a.tif --kind gaussian -o p.npz --preview sheet.png")
    run("resize a.tif -s 100% --srgb -o shown.png")

    np.testing.assert_allclose(load("sheet.png")[200, 200], load("shown.png")[0, 0], atol=1)


def test_the_preview_makes_faint_bands_visible():
    Image.fromarray(noise((100, 100), "uint8") // 64 + 120).save("faint.png")

    run("pyramid faint.png --levels 3 -o p.npz --preview sheets/")

    sheet = load("sheets/faint.png")
    for left in (20, 430):
        tile = sheet[50:400, left : left + 380]
        assert tile.min() < 10
        assert tile.max() > 245


@pytest.mark.parametrize(
    ("dtype", "flags"),
    [
        ("uint16", "--volume -o {}.tif"),
        ("uint16", "--volume --compression zstd -o {}.tif"),
        ("float32", "--volume -o {}.npz"),
        ("uint8", "--like acl --fill 9 -o {}/{{level}}.npy"),
        ("uint8", "--kind gaussian --volume -o {}/a.ome.zarr"),
        ("uint8", "--kind gaussian -o {0}/a.tif --preview {0}/a.png"),
    ],
)
def test_a_streamed_pyramid_has_the_same_bytes(dtype, flags):
    if "zarr" in flags:
        pytest.importorskip("zarr")
    voxels = noise((11, 90, 131), dtype)
    if dtype == "float32":
        voxels[3, 4, 5] = np.nan
    np.save("a.npy", voxels)

    run(f"pyramid a.npy --levels 4 {flags.format('whole/p')}")
    run(f"pyramid a.npy --levels 4 --memory 200K {flags.format('blocks/p')}")

    assert tree("blocks") == tree("whole") != {}


def test_streaming_holds_far_less_than_the_picture():
    pixels = noise((3000, 3001), "uint8")
    tifffile.imwrite("a.tif", pixels, extratags=[(274, "H", 1, 6)])
    commands = ["pyramid a.tif --memory 2M -o p.tif", "reconstruct p.tif --memory 2M -o again.tif"]

    for command in commands:
        run(command)  # Imports and tables are not pixels.
        tracemalloc.start()
        run(command)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < 3 << 20
    np.testing.assert_array_equal(tifffile.imread("again.tif"), np.rot90(pixels, -1))


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("a.png --levels 8 -o p.tif", 1, "8 levels are too many for 40x30"),
        ("deep.png --like acl -o p.tif", 1, "takes uint8 samples, but these are uint16"),
        ("deep.png --levels 2 -o p/{level}.png", 1, "PNG would clip the bands"),
        ("a.png -o p/{level}.jpg", 2, "JPEG is lossy"),
        ("a.png -o p/{level}.webp --lossless", 2, "WebP is lossy"),
        ("a.png -o p.tif --compression jpeg", 2, "JPEG compression is lossy"),
        ("a.png -o p/{level}.bmp", 2, "BMP would clip the bands"),
        ("a.png -o p.png", 2, "one PNG file cannot hold a Laplacian pyramid"),
        ("a.png -o p --format png", 2, "{level}"),
        ("a.png --volume -o p.tif", 1, "no depth to halve"),
        ("a.png --border constant -o p.tif", 2, "--like acl"),
        ("a.png -o p.tif --preview a.png", 2, "a.png"),
        ("a.png deep.png -o p --preview sheet.png", 2, "sheet.png"),
    ],
)
def test_bad_requests_name_their_cause_and_write_nothing(arguments, status, message):
    picture("a.png")
    Image.fromarray(noise((30, 40), "uint16")).save("deep.png")
    before = tree(".")

    assert message in run(f"pyramid {arguments}", status=status).stderr
    assert tree(".") == before


def edit_manifest(**changes):
    path = Path("p/manifest.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def drop_tiff_series():
    with tifffile.TiffFile("p.tif") as tiff:
        kept = [(tiff.series[number].asarray(), tiff.shaped_metadata[number]) for number in (0, 2)]
    with tifffile.TiffWriter("p.tif") as writer:
        for array, metadata in kept:
            writer.write(array, photometric="rgb", metadata=metadata)


class Trap:
    def __reduce__(self):
        return os.mkdir, ("unpickled",)


@pytest.mark.parametrize(
    ("form", "spoil", "message"),
    [
        ("p.npz", lambda: edit_npz(band1=None), "band1 is missing"),
        ("p.npz", lambda: edit_npz(band1=np.zeros((15, 21, 3), np.int16)), "band1 is 21x15 with 3 channels, but"),
        ("p.npz", lambda: edit_npz(band1=np.zeros((15, 20, 3), np.uint8)), "lost its negative values"),
        ("p.npz", lambda: edit_npz(band1=np.full((15, 20, 3), Trap())), "band1 holds object"),
        ("p.npz", lambda: edit_npz(manifest=np.array(Trap())), "damaged pyramid"),
        ("p.npz", lambda: edit_npz(manifest=None), "no pyramid"),
        ("p.npz", lambda: os.truncate("p.npz", 5000), "truncated or damaged"),
        ("p.tif", lambda: os.truncate("p.tif", 5000), "cut short"),
        ("p.tif", drop_tiff_series, "band1 is missing"),
        ("p.tif", lambda: picture("p.tif"), "no pyramid"),
        ("p.tif", lambda: os.replace("a.png", "p.tif"), "no pyramid"),
        ("p.tif", lambda: run("pyramid a.png --kind gaussian -o p.tif"), "Gaussian pyramid"),
        ("p/{level}.png", lambda: os.remove("p/1.png"), "band1 is missing: there is no p/1.png"),
        ("p/{level}.png", lambda: Image.new("RGBA", (20, 15)).save("p/1.png"), "p/1.png: it now has transparent"),
        ("p/{level}.png", lambda: picture("p/2.png", 9, 9), "low is 9x9 with 3 channels, but this pyramid needs 10x8"),
        ("p/{level}.png", lambda: os.truncate("p/1.png", 300), "p/1.png: truncated"),
        ("p/{level}.png", lambda: edit_manifest(version=3), "format version is 3"),
        ("p/{level}.png", lambda: edit_manifest(source={}), "manifest is damaged"),
        ("p/{level}.png", lambda: edit_manifest(format="other"), "no pyramid"),
    ],
)
def test_a_spoiled_pyramid_is_refused_by_name(form, spoil, message):
    picture("a.png")
    run(f"pyramid a.png --levels 3 -o {form}")
    spoil()

    assert message in run(f"reconstruct {FORMS[form]} -o again.png", status=1).stderr
    assert not os.path.exists("again.png")
    assert not os.path.exists("unpickled")


def test_reconstruct_never_replaces_a_level_that_it_reads():
    picture("a.png")
    run("pyramid a.png --levels 2 -o p/{level}.png")
    before = tree("p")

    run("reconstruct p/manifest.json -o p/0.png", status=2)

    assert tree("p") == before


def test_the_commands_load_no_array_library_before_they_run():
    script = "import sys, resizecli.cli.pyramid; sys.exit('numpy' in sys.modules)"

    assert subprocess.run([sys.executable, "-c", script], env=ENVIRONMENT).returncode == 0


def test_levels_that_an_editor_saved_with_fewer_channels_are_read():
    Image.fromarray(noise((30, 40), "uint8")).convert("RGBA").save("a.png")
    run("pyramid a.png --levels 2 -o p/{level}.png")
    band = cv2.imread("p/0.png", cv2.IMREAD_UNCHANGED)
    Path("p/0.png").write_bytes(imagecodecs.png_encode(np.ascontiguousarray(band[..., 2:])))
    Image.fromarray(load("p/1.png")[..., 0]).save("p/1.png")

    run("reconstruct p/manifest.json -o again.png")

    np.testing.assert_array_equal(load("again.png"), load("a.png"))
