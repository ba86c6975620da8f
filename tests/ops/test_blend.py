import numpy as np
import pytest

import resizecli
from resizecli.errors import RequestError
from tests.ops.test_pyramid import noise, opencv_pyramid

cv2 = pytest.importorskip("cv2")


def left_half(shape, dtype=np.uint8, white=255):
    mask = np.zeros(shape, dtype)
    mask[:, : shape[1] // 2] = white
    return mask


def test_blend_agrees_with_one_made_from_opencvs_pyramids(device):
    a, b, mask = noise((40, 53, 3), "uint8", 1), noise((40, 53, 3), "uint8", 2), left_half((40, 53))
    (bands_a, low_a), (bands_b, low_b) = (opencv_pyramid(pixels.astype(np.float64), 4) for pixels in (a, b))
    shares = [mask / 255]
    for _ in range(3):
        shares.append(cv2.pyrDown(shares[-1]))
    *bands, expected = (
        share[..., None] * from_a + (1 - share[..., None]) * from_b
        for share, from_a, from_b in zip(shares, [*bands_a, low_a], [*bands_b, low_b], strict=True)
    )
    for band in bands[::-1]:
        expected = band + cv2.pyrUp(expected, dstsize=band.shape[1::-1])

    actual = resizecli.blend(a, b, mask, levels=4, device=device)

    assert actual.dtype == np.uint8
    np.testing.assert_allclose(actual, expected.clip(0, 255), rtol=0, atol=0.501)


@pytest.mark.parametrize("dtype", ["uint8", "int16", "uint32"])
def test_white_selects_a_and_black_selects_b_exactly(dtype):
    a, b = noise((33, 40), dtype, 1), noise((33, 40), dtype, 2)

    np.testing.assert_array_equal(resizecli.blend(a, b, np.ones(a.shape, bool), levels=4), a, strict=True)
    np.testing.assert_array_equal(resizecli.blend(a, b, np.zeros(a.shape, bool), levels=4), b, strict=True)


@pytest.mark.parametrize(("dtype", "white"), [("uint16", 65535), ("float64", 1), ("bool", True)])
def test_a_mask_means_the_same_in_every_type(dtype, white):
    a, b = noise((32, 32), "float32", 1), noise((32, 32), "float32", 2)

    actual = resizecli.blend(a, b, left_half(a.shape, dtype, white))

    np.testing.assert_allclose(actual, resizecli.blend(a, b, left_half(a.shape)), rtol=0, atol=1e-6)


def test_colour_under_zero_alpha_does_not_show_through(device):
    hidden, red = np.full((32, 32, 4), (0, 255, 0, 0), np.uint8), np.full((32, 32, 4), (200, 0, 0, 255), np.uint8)

    mixed = resizecli.blend(hidden, red, left_half((32, 32)), levels=3, alpha=True, device=device)

    assert 100 < mixed[16, 16, 3] < 170
    assert (mixed[mixed[..., 3] > 0][:, :3] == (200, 0, 0)).all()


@pytest.mark.parametrize(
    ("b", "mask", "message"),
    [
        (np.zeros((8, 9), np.uint8), np.zeros((8, 8)), "A is 8x8 with 1 channel, and B is 9x8"),
        (np.zeros((8, 8), np.uint8), np.zeros((8, 8, 2)), "the mask is 8x8 with 2 channels"),
        (np.zeros((8, 8), np.uint16), np.zeros((8, 8)), "A is uint8, and B is uint16"),
    ],
)
def test_pictures_that_do_not_match_are_refused(b, mask, message):
    with pytest.raises(RequestError, match=message):
        resizecli.blend(np.zeros((8, 8), np.uint8), b, mask)
