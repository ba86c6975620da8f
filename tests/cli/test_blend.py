import numpy as np
import pytest
from PIL import Image

import resizecli
from tests.cli.test_pyramid import in_tmp_path, load  # noqa: F401
from tests.ops.test_blend import left_half
from tests.ops.test_pyramid import noise
from tests.shell import picture, run

BLEND = "blend a.png b.png --levels 3 -o out.png --mask"
WHITE = left_half((30, 40))


def test_files_blend_as_arrays_do(device):
    a, b = picture("a.png", seed=1), picture("b.png", seed=2)
    Image.fromarray(WHITE).save("mask.png")

    run(f"{BLEND} mask.png --device {device}")

    np.testing.assert_allclose(load("out.png"), resizecli.blend(a, b, WHITE, levels=3), rtol=0, atol=1)


@pytest.mark.parametrize(
    "mask",
    [
        Image.fromarray(WHITE).convert("1"),
        Image.fromarray(WHITE).convert("RGB"),
        Image.fromarray(WHITE).convert("P"),
        Image.fromarray(WHITE.astype(np.uint16) * 257),
        Image.fromarray(WHITE // 255),
        Image.fromarray(np.dstack([np.full((30, 40, 3), 255, np.uint8), WHITE])),
    ],
    ids=["1-bit", "rgb", "palette", "16-bit", "zeros and ones", "white on transparent"],
)
def test_masks_are_read_as_people_save_them(mask):
    a, b = picture("a.png", seed=1), picture("b.png", seed=2)
    mask.save("mask.png")

    run(f"{BLEND} mask.png")

    np.testing.assert_array_equal(load("out.png"), resizecli.blend(a, b, WHITE, levels=3))


def test_a_mask_of_another_size_is_resized(device):
    a, b = picture("a.png", seed=1), picture("b.png", seed=2)
    mask = Image.fromarray(noise((9, 70), "uint8"))
    mask.save("mask.png")

    assert "it was stretched" in run(f"{BLEND} mask.png --device {device}").output

    resized = resizecli.resize(np.asarray(mask) / 255, (30, 40), filter="linear")
    np.testing.assert_allclose(load("out.png"), resizecli.blend(a, b, resized, levels=3), rtol=0, atol=1)
    np.testing.assert_allclose(load("out.png"), resizecli.blend(a, b, np.asarray(mask), levels=3), rtol=0, atol=1)


def test_gray_turned_and_deeper_pictures_meet_on_common_ground():
    a, b = noise((30, 40, 4), "uint8") | 1, noise((40, 30), "uint16")
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(a).save("a.png")
    Image.fromarray(b).save("b.png", exif=exif)
    Image.fromarray(WHITE).save("mask.png")

    run("blend a.png b.png --levels 3 --mask mask.png -o out.npy")

    b = np.dstack([np.rot90(b, -1)] * 3 + [np.full((30, 40), 65535, np.uint16)])
    expected = resizecli.blend(a.astype(np.uint16) * 257, b, WHITE, levels=3, alpha=True)
    np.testing.assert_array_equal(np.load("out.npy"), expected, strict=True)


def test_a_flat_mask_serves_every_slice_of_a_volume():
    a, b = noise((6, 30, 40), "int16", 1), noise((6, 30, 40), "int16", 2)
    np.save("a.npy", a)
    np.save("b.npy", b)
    Image.fromarray(WHITE).save("mask.png")

    run("blend a.npy b.npy --levels 3 --volume --mask mask.png -o out.npy")

    expected = resizecli.blend(a, b, np.stack([WHITE] * 6), levels=3, volume=True)
    np.testing.assert_array_equal(np.load("out.npy"), expected, strict=True)


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("a.png small.png --mask b.png -o out.png", 1, "a.png is 40x30 with 3 channels, and small.png is 20x30"),
        ("a.png b.png --mask absent.png -o out.png", 1, "absent.png: cannot be read"),
        ("a.png b.png --mask a.png -o b.png", 2, "b.png"),
    ],
)
def test_bad_input_names_its_cause(arguments, status, message):
    picture("a.png")
    picture("b.png")
    picture("small.png", width=20)

    assert message in run(f"blend {arguments}", status=status).stderr


def test_no_note_speaks_of_a_policy_that_was_not_asked_for():
    two = [Image.fromarray(picture("b.png")), Image.new("RGB", (8, 8))]
    two[0].save("a.png", "MPO", save_all=True, append_images=two[1:])
    Image.fromarray(WHITE).save("mask.png")

    assert "--metadata" not in run(f"{BLEND} mask.png").output
    assert "a second picture" in run(f"{BLEND} mask.png --metadata all").output


def test_scans_with_different_slopes_blend_in_real_values():
    nibabel = pytest.importorskip("nibabel")
    for name, stored, slope, intercept in [("a", 520, 2, -1000), ("b", 40, 1, 0), ("mask", -100, 0.005, 1)]:
        scan = nibabel.Nifti1Image(np.full((40, 30, 2), stored, np.int16), np.eye(4))
        scan.header.set_slope_inter(slope, intercept)
        scan.to_filename(f"{name}.nii")

    run("blend a.nii b.nii --mask mask.nii -o out.nii")

    np.testing.assert_allclose(nibabel.load("out.nii").get_fdata(), 40, atol=0.01)
