import json
import tracemalloc

import numpy as np
import pytest

import resizecli
from resizecli.backends import open_backend
from resizecli.errors import RequestError
from tests.outside import GOLDEN, needs_golden

cv2 = pytest.importorskip("cv2")
ndimage = pytest.importorskip("scipy.ndimage")

INTEGERS = ["uint8", "int8", "uint16", "int16", "uint32", "int32"]


def noise(shape, dtype, seed=0):
    """A third of the integers are at the ends of the type, where overflow would show."""
    rng = np.random.default_rng(seed)
    if np.dtype(dtype).kind == "f":
        return rng.random(shape).astype(dtype)
    limits = np.iinfo(dtype)
    reach = (limits.max - limits.min) // 4
    return rng.integers(limits.min - reach, limits.max + reach, shape).clip(limits.min, limits.max).astype(dtype)


def opencv_pyramid(pixels, levels):
    bands = []
    for _ in range(levels - 1):
        coarse = cv2.pyrDown(pixels)
        bands.append(pixels.astype(np.float64) - cv2.pyrUp(coarse, dstsize=pixels.shape[1::-1]))
        pixels = coarse
    return bands, pixels


@pytest.mark.parametrize(("dtype", "band_type"), [("uint8", "int16"), ("uint16", "int32"), ("int16", "int32")])
@pytest.mark.parametrize("shape", [(45, 70), (64, 33, 3)])
def test_integer_bands_equal_opencvs(device, shape, dtype, band_type):
    pixels = noise(shape, dtype)
    bands, low = opencv_pyramid(pixels, 8 - (max(shape) == 64))

    pyramid = resizecli.laplacian_pyramid(pixels, levels=len(bands) + 1, device=device)

    for actual, expected in zip(pyramid.bands, bands, strict=True):
        np.testing.assert_array_equal(actual, expected.astype(band_type), strict=True)
    np.testing.assert_array_equal(pyramid.low, low, strict=True)


def test_a_ragged_batch_of_every_small_size_equals_opencv(device):
    pictures = [noise((height, width), "uint8", width) for height in (1, 2, 3, 4, 7) for width in range(2, 12)]

    pyramids = resizecli.laplacian_pyramid(pictures, levels=2, device=device)

    for pixels, pyramid in zip(pictures, pyramids, strict=True):
        (band,), low = opencv_pyramid(pixels, 2)
        np.testing.assert_array_equal(pyramid.bands[0], band)
        np.testing.assert_array_equal(pyramid.low, low)


def test_members_of_a_batch_may_differ_in_levels_and_type(device):
    pictures = [noise((130, 70), "uint8"), noise((5, 9), "uint8"), noise((40, 33), "uint16")]

    pyramids = resizecli.laplacian_pyramid(pictures, device=device)

    assert [len(pyramid.bands) for pyramid in pyramids] == [2, 0, 1]
    for pixels, again in zip(pictures, resizecli.reconstruct(pyramids, device=device), strict=True):
        np.testing.assert_array_equal(again, pixels, strict=True)


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-6), ("float64", 1e-14)])
def test_float_bands_agree_with_opencvs_and_rebuild(device, dtype, tolerance):
    pixels = noise((37, 50), dtype)
    bands, low = opencv_pyramid(pixels, 4)

    pyramid = resizecli.laplacian_pyramid(pixels, levels=4, device=device)

    for actual, expected in zip([*pyramid.bands, pyramid.low], [*bands, low], strict=True):
        np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance)
    np.testing.assert_allclose(resizecli.reconstruct(pyramid, device=device), pixels, rtol=0, atol=tolerance)


def test_float16_has_float32_bands_and_comes_back(device):
    pixels = noise((20, 31), "float16") + np.float16(0.25)

    pyramid = resizecli.laplacian_pyramid(pixels, levels=3, device=device)

    assert pyramid.bands[0].dtype == np.float32
    np.testing.assert_array_equal(resizecli.reconstruct(pyramid, device=device), pixels, strict=True)


def test_holes_in_float_data_come_back_where_they_were(device):
    pixels = noise((40, 40), "float32")
    pixels[3, 4], pixels[30, 20] = np.nan, -np.inf

    again = resizecli.reconstruct(resizecli.laplacian_pyramid(pixels, levels=5, device=device), device=device)

    np.testing.assert_allclose(again, pixels, rtol=0, atol=1e-6)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_holes_in_an_array_on_the_device_come_back_where_they_were(device, dtype):
    pixels = np.random.default_rng(0).random((40, 50, 1)).astype(dtype)
    pixels[3, 4], pixels[30, 20] = np.nan, -np.inf
    backend = open_backend(device)

    rebuilt = resizecli.reconstruct(resizecli.laplacian_pyramid(backend.upload([pixels])[0], levels=4))

    np.testing.assert_allclose(backend.download([rebuilt])[0], pixels, rtol=0, atol=4 * np.finfo(dtype).eps)


@pytest.mark.parametrize("dtype", INTEGERS)
def test_volumes_are_halved_exactly_and_rebuilt(device, dtype):
    voxels = noise((9, 12, 7), dtype)
    blurred = voxels.astype(np.float64)
    for axis in range(3):
        blurred = ndimage.correlate1d(blurred, np.array([1, 4, 6, 4, 1]) / 16, axis, mode="mirror")

    pyramid = resizecli.laplacian_pyramid(voxels, levels=2, volume=True, device=device)

    np.testing.assert_array_equal(pyramid.low, np.floor(blurred[::2, ::2, ::2] + 0.5).astype(dtype), strict=True)
    np.testing.assert_array_equal(resizecli.reconstruct(pyramid, device=device), voxels, strict=True)


def test_without_volume_each_plane_has_a_pyramid_of_its_own():
    planes = noise((3, 20, 17, 1), "uint8")

    levels = resizecli.gaussian_pyramid(planes, levels=2)

    np.testing.assert_array_equal(levels[1][..., 0], [cv2.pyrDown(plane) for plane in planes])


@needs_golden
@pytest.mark.parametrize("case", range(18))
def test_arms_pyramid_is_reproduced_and_rebuilds_exactly(device, case):
    cases = json.loads((GOLDEN / "acl_reference.json").read_text())["cases"]
    case = [case for case in cases if case["op"] == "pyramid"][case]
    golden = np.load(GOLDEN / "acl_reference.npz")
    pixels, name = golden[case["input"]], case["id"]
    options = {"levels": case["levels"], "like": "acl", "border": case["border"], "device": device}
    if case["border"] == "constant":
        options["fill"] = case["constant"]

    pyramid = resizecli.laplacian_pyramid(pixels, **options)
    levels = resizecli.gaussian_pyramid(pixels, **options)

    assert len(pyramid.bands) == len(levels) == case["levels"]
    for level in range(case["levels"]):
        np.testing.assert_array_equal(pyramid.bands[level], golden[f"{name}_band{level}"], strict=True)
        np.testing.assert_array_equal(levels[level], golden[f"{name}_gauss{level}"], strict=True)
    np.testing.assert_array_equal(pyramid.low, golden[f"{name}_low"], strict=True)
    np.testing.assert_array_equal(resizecli.reconstruct(pyramid, device=device), pixels, strict=True)
    pyramid.corrections.clear()
    np.testing.assert_array_equal(resizecli.reconstruct(pyramid, device=device), golden[f"{name}_recon"])


@pytest.mark.parametrize("like", ["opencv", "acl"])
def test_hidden_colour_stays_out_of_coarse_levels_yet_is_rebuilt(device, like):
    pixels = np.full((24, 24, 4), (0, 255, 0, 0), np.uint8)
    pixels[7:16, 5:18] = (200, 0, 0, 255)
    options = {"levels": 3, "alpha": True, "like": like, "device": device}

    for level in resizecli.gaussian_pyramid(pixels, **options)[1:]:
        visible = level[level[..., 3] > 0]
        assert not visible[:, 1].any()
        assert visible[:, 0].min() >= 198
    again = resizecli.reconstruct(resizecli.laplacian_pyramid(pixels, **options), device=device)
    np.testing.assert_array_equal(again, pixels)


def test_gains_scale_bands_and_only_the_result_saturates(device):
    pixels = noise((33, 40), "uint8")
    bands, expected = opencv_pyramid(pixels, 4)
    for band, gain in zip(bands[::-1], [1, 3, 2], strict=True):
        expected = cv2.pyrUp(expected.astype(np.int16), dstsize=band.shape[::-1]) + gain * band

    actual = resizecli.reconstruct(resizecli.laplacian_pyramid(pixels, levels=4), gains=[2, 3], device=device)

    np.testing.assert_array_equal(actual, expected.clip(0, 255).astype(np.uint8), strict=True)


def test_a_huge_gain_does_not_wrap():
    pyramid = resizecli.laplacian_pyramid(noise((20, 20), "uint8"), levels=2)

    result = resizecli.reconstruct(pyramid, gains=[1000])

    assert (result[pyramid.bands[0] > 0] == 255).all()
    assert (result[pyramid.bands[0] < 0] == 0).all()


def test_bands_edited_into_floats_are_taken():
    pyramid = resizecli.laplacian_pyramid(noise((20, 20), "uint8"), levels=3)
    expected = resizecli.reconstruct(pyramid, gains=[1.5])

    pyramid.bands[0] = pyramid.bands[0] * 1.5

    np.testing.assert_array_equal(resizecli.reconstruct(pyramid), expected, strict=True)


@pytest.mark.parametrize(("side", "levels"), [(1, 1), (30, 1), (31, 2), (512, 6), (3000, 8)])
def test_by_default_the_shorter_side_stays_at_least_16(side, levels):
    assert len(resizecli.gaussian_pyramid(np.zeros((side, side + 20), np.uint8))) == levels


def test_results_never_share_memory_with_their_input():
    pixels = noise((8, 8), "uint8")
    pyramid = resizecli.laplacian_pyramid(pixels)

    assert not np.shares_memory(pyramid.low, pixels)
    assert not np.shares_memory(resizecli.reconstruct(pyramid), pyramid.low)
    assert not np.shares_memory(resizecli.gaussian_pyramid(pixels)[0], pixels)


@pytest.mark.parametrize(
    ("dtype", "options", "message"),
    [
        ("uint8", {"levels": 7}, "7 levels are too many for 20x9.*levels.*6"),
        ("uint8", {"levels": 0}, "at least 1"),
        ("uint16", {"like": "acl"}, "takes uint8 samples, but these are uint16"),
        ("int64", {}, "int64 samples"),
        ("uint8", {"volume": True}, "volume"),
        ("uint8", {"border": "constant"}, "like.*acl"),
        ("uint8", {"like": "acl", "fill": 256}, "0 to 255"),
        ("uint8", {"like": "pillow"}, "opencv, acl"),
    ],
)
def test_impossible_requests_name_their_cause(dtype, options, message):
    with pytest.raises(RequestError, match=message):
        resizecli.laplacian_pyramid(np.zeros((9, 20), dtype), **options)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda band: band[1:], "band1 is 10x9 with 1 channel, but this pyramid needs 10x10"),
        (lambda band: band.astype(np.uint8), "lost its negative values"),
    ],
)
def test_a_spoiled_band_is_refused(edit, message):
    pyramid = resizecli.laplacian_pyramid(noise((20, 20), "uint8"), levels=3)
    pyramid.bands[1] = edit(pyramid.bands[1])

    with pytest.raises(RequestError, match=message):
        resizecli.reconstruct(pyramid)


def test_more_gains_than_bands_are_refused():
    with pytest.raises(RequestError, match="2 gains are too many for a pyramid of 1 band"):
        resizecli.reconstruct(resizecli.laplacian_pyramid(noise((20, 20), "uint8"), levels=2), gains=[1, 1])


def test_an_opaque_picture_has_the_same_bands_with_alpha_as_without(device):
    pixels = noise((60, 70, 4), "uint8")
    pixels[..., 3] = 255

    pyramid = resizecli.laplacian_pyramid(pixels, levels=3, alpha=True, device=device)

    for actual, expected in zip(pyramid.bands, opencv_pyramid(pixels, 3)[0], strict=True):
        np.testing.assert_array_equal(actual, expected)


def test_cupy_arrays_stay_on_the_gpu(cuda):
    import cupy

    pixels, mask = noise((40, 50, 3), "uint8"), np.ones((40, 50), bool)
    on_gpu = cupy.asarray(pixels)

    pyramid = resizecli.laplacian_pyramid(on_gpu, levels=3)
    again = resizecli.reconstruct(pyramid)
    mixed = resizecli.blend(on_gpu, cupy.asarray(255 - pixels), cupy.asarray(mask))

    assert all(isinstance(array, cupy.ndarray) for array in [*pyramid.bands, pyramid.low, again, mixed])
    np.testing.assert_array_equal(again.get(), pixels)
    np.testing.assert_array_equal(mixed.get(), pixels)


def test_building_holds_little_beyond_the_input_and_the_output():
    pixels = noise((900, 1200, 3), "uint8")
    resizecli.laplacian_pyramid(pixels, levels=6, threads=1)

    tracemalloc.start()
    pyramid = resizecli.laplacian_pyramid(pixels, levels=6, threads=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()

    output = sum(array.nbytes for array in [*pyramid.bands, pyramid.low])
    assert pixels.nbytes + peak < 1.25 * (pixels.nbytes + output)
