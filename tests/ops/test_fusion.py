from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import resizecli
from resizecli.errors import RequestError
from resizecli.ops import strips
from tests.ops.test_pyramid import noise

cv2 = pytest.importorskip("cv2")
each_way = pytest.mark.parametrize("by", ["exposure", "focus"])


def photo(height=90, width=131):
    with Image.open(Path(__file__).parents[2] / "sample_data/photos/coffee.jpg") as image:
        return np.asarray(image.resize((width, height)))


def exposures(scene):
    return [((scene / 255 * 2 ** (stops / 2.2)).clip(0, 1) * 255).round().astype(np.uint8) for stops in (-2, 0, 2)]


def focus_stack(scene):
    """Each third is sharp in one picture."""
    pictures, third = [cv2.GaussianBlur(scene, (0, 0), 2) for _ in range(3)], -(-scene.shape[1] // 3)
    for number, picture in enumerate(pictures):
        picture[:, number * third :][:, :third] = scene[:, number * third :][:, :third]
    return pictures


def decibels(actual, expected):
    return 10 * np.log10(255**2 / np.mean((actual.astype(float) - expected) ** 2))


def mertens(pictures):
    return cv2.createMergeMertens(1, 1, 1).process(pictures).clip(0, 1) * 255


def test_exposure_fusion_agrees_with_opencv(device):
    pictures = exposures(photo())

    fused = resizecli.fuse(pictures, device=device)

    assert fused.dtype == np.uint8
    assert decibels(fused, mertens(pictures)) > 50  # What is left is rounding to 8 bits.


@pytest.mark.parametrize(("dtype", "white"), [("uint16", 65535), ("float32", 1)])
def test_deeper_types_agree_with_opencv(dtype, white):
    pictures = exposures(photo())

    fused = resizecli.fuse([(picture * (white / 255)).astype(dtype) for picture in pictures])

    assert fused.dtype == dtype
    assert decibels((fused / white).clip(0, 1) * 255, mertens(pictures)) > 60


def test_neutral_pictures_in_three_channels_agree_with_opencv():
    pictures = exposures(photo()[..., [1, 1, 1]])

    assert decibels(resizecli.fuse(pictures), mertens(pictures)) > 45


@pytest.mark.parametrize("shape", [(64, 63), (1, 9), (2, 2), (5, 40)])
def test_grey_pictures_of_any_size_agree_with_opencv(shape):
    pictures = [noise(shape, "uint8", seed) for seed in range(3)]

    assert decibels(resizecli.fuse(pictures), mertens(pictures)) > 45


def test_focus_stacking_takes_what_is_sharp(device):
    pictures = focus_stack(scene := photo())

    fused = resizecli.fuse(pictures, "focus", device=device)

    assert decibels(fused, scene) > 38 > 10 + max(decibels(picture, scene) for picture in pictures)


@each_way
def test_copies_of_one_picture_give_that_picture(by):
    picture = noise((40, 37, 3), "uint8")

    np.testing.assert_array_equal(resizecli.fuse([picture] * 3, by), picture, strict=True)


@each_way
def test_strips_and_threads_change_nothing(by, monkeypatch):
    pictures = exposures(photo())
    expected = resizecli.fuse(pictures, by, threads=1)
    monkeypatch.setattr(strips, "_STRIP_BYTES", 200_000)

    np.testing.assert_array_equal(resizecli.fuse(pictures, by, threads=3), expected)


@each_way
def test_alpha_weighs_each_pixel_and_hidden_colour_has_no_part(by, device):
    left, right = noise((40, 70, 4), "uint8", 1), noise((40, 70, 4), "uint8", 2)
    left[..., 3] = right[..., 3] = 0
    left[:, :30], right[:, 20:60] = (90, 120, 150, 255), (90, 120, 150, 100)

    fused = resizecli.fuse([left, right], by, alpha=True, device=device)

    assert (fused[:, :60, :3] == (90, 120, 150)).all()
    np.testing.assert_array_equal(fused[..., 3], np.maximum(left, right)[..., 3])


def test_a_fainter_picture_counts_for_less():
    dark, light = np.full((8, 8, 4), (0, 0, 0, 255), np.uint8), np.full((8, 8, 4), (200, 200, 200, 85), np.uint8)

    assert (resizecli.fuse([dark, light], alpha=True) == (50, 50, 50, 255)).all()


@each_way
def test_a_nan_is_filled_from_the_other_pictures(by):
    a, b = np.full((2, 40, 40, 3), 0.25, np.float32)
    a[5:15, 5:15], b[10:20, 10:20] = np.nan, np.inf

    fused = resizecli.fuse([a, b], by)

    np.testing.assert_allclose(fused, np.where(np.isnan(a) & np.isinf(b), np.nan, 0.25), atol=1e-6)


@pytest.mark.parametrize(
    ("shapes", "by", "message"),
    [
        ([], "focus", "no pictures"),
        ([(8, 8), (8, 9), (8, 8)], "focus", "picture 0, picture 2 are 8x8 with 1 channel, and picture 1 is 9x8"),
        ([(8, 8)], "depth", "cannot be fused by 'depth'"),
    ],
)
def test_what_cannot_be_fused_is_refused(shapes, by, message):
    with pytest.raises(RequestError, match=message):
        resizecli.fuse([np.zeros(shape) for shape in shapes], by)
