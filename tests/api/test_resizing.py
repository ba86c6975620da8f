import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from resizecli import RequestError, crop, resize
from resizecli.ops.resize import requests

FILTERS = [name for name in requests.FILTERS if name not in requests.ALIASES]


def noise(*shape, dtype="float32"):
    return (np.random.default_rng(sum(shape)).random(shape) * 255).astype(dtype)


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "int32", "float16"])
def test_flat_stays_flat_under_every_filter(device, dtype):
    value = 1000 if dtype == "float16" else np.iinfo(dtype).max - 1
    shapes = [(1, 1), (3, 41), (17, 9), (31, 52)]

    for name in FILTERS:
        for result in resize([np.full((31, 37, 3), value, dtype)] * 4, shapes, filter=name, device=device):
            assert result.dtype == dtype
            assert (result == value).all(), (name, result.shape)


@pytest.mark.parametrize(("name", "radius"), [("lanczos", 3), ("cubic", 2), ("linear", 1)])
@pytest.mark.parametrize("length", [10, 13, 30, 90])
def test_a_nan_reaches_only_the_outputs_that_give_it_weight(device, name, radius, length):
    pixels = noise(30, 30)
    pixels[16, 16] = np.nan
    distance = np.abs((np.arange(length) + 0.5) * 30 / length - 16.5) / max(30 / length, 1)
    on_a_zero = np.isclose(distance, np.rint(distance)) & (distance > 0.5)
    reached = (distance < radius) & ~on_a_zero

    result = resize(pixels, (length, length), filter=name, device=device)

    np.testing.assert_array_equal(np.isnan(result), reached[:, None] & reached)


def test_wide_integers_keep_their_precision(device):
    pixels = np.array([[2**32 - 1, 2**32 - 3, 2**24 + 1, 2**24 + 3]], np.uint32)
    ids = np.array([[2**63 - 1, -(2**63) + 1]], np.int64)

    assert resize(pixels, (1, 2), filter="area", device=device).tolist() == [[2**32 - 2, 2**24 + 2]]
    np.testing.assert_array_equal(resize(ids, (1, 4), labels=True, device=device), ids.repeat(2, axis=1))
    assert crop(ids, (0, 1), (0, -1), fill=2**62 + 1, device=device).tolist() == [[-(2**63) + 1, 2**63 - 1, 2**62 + 1]]
    assert resize(ids // 2**60, (1, 1), dtype="float64", device=device).item() == pytest.approx(-0.5)
    with pytest.raises(RequestError, match="int64 values cannot be filtered"):
        resize(ids, (1, 4), device=device)


def test_hidden_colour_stays_hidden_only_with_alpha(device):
    pixels = np.array([[[200, 0, 0, 255], [0, 255, 0, 0]]], np.uint8)

    assert resize(pixels, (1, 1), filter="area", alpha=True, device=device).ravel().tolist() == [200, 0, 0, 128]
    assert resize(pixels, (1, 1), filter="area", device=device).ravel().tolist() == [100, 128, 0, 128]


def test_linear_light_keeps_the_brightness_of_fine_detail(device):
    stripes = np.array([[0, 255]], np.uint8)

    assert resize(stripes, (1, 1), filter="area", linear_light=True, device=device).item() == 188


def test_color_forces_the_channels(device):
    pixels = noise(8, 10, 3)
    gray = resize(pixels, (4, 5), color="gray", device=device)

    np.testing.assert_allclose(gray, resize(pixels, (4, 5)) @ [0.299, 0.587, 0.114], atol=1e-3)
    assert np.array_equal(crop(gray, (0, 0), (3, 4), color="rgb", device=device), np.dstack([gray] * 3))
    assert crop(gray, (-1, 0), (-1, 0), color="rgb", fill=(1, 2, 3), device=device).tolist() == [[[1, 2, 3]]]
    with pytest.raises(RequestError, match="color='gray' needs a grey or RGB picture, but this has 5"):
        resize(noise(8, 10, 5), (4, 5), color="gray")


def test_each_crop_of_a_batch_may_have_its_own_shape():
    pixels, shapes = noise(8, 10, 3), [(2, 3), (9, 4)]

    for result, shape in zip(crop([pixels, pixels], (1, 2), (6, 8), shape=shapes), shapes, strict=True):
        np.testing.assert_allclose(result, resize(pixels[1:7, 2:9], shape), atol=1e-3)


@pytest.mark.parametrize("dtype", ["int64", "bool"])
def test_an_arrays_own_type_may_always_be_named(dtype):
    mask = np.eye(4, dtype=dtype)

    result = resize(mask, (2, 2), labels=True, dtype=mask.dtype)

    assert result.dtype == dtype and np.array_equal(result, np.eye(2))
    assert np.array_equal(crop(mask, (0, 0), (3, 3), out=np.zeros_like(mask)), mask)


def test_a_mask_stays_boolean():
    mask = noise(8, 8) > 128

    for labels in (True, False):
        result = resize(mask, (24, 24), labels=labels)
        assert result.dtype == bool
        np.testing.assert_array_equal(result[1::3, 1::3], mask)


def test_a_ragged_batch_is_its_members(device):
    volumes = [noise(5, 9, 7), noise(4, 4, 11, 6), noise(3, 8, 8, 1, dtype="uint16")]
    shapes, regions = [(3, 4, 5), (6, 2, 2), (3, 8, 8)], [((0, 1, 2), (4.5, 8, 6)), None, ((3, 0, 0), (0, 8, 8))]

    results = resize(volumes, shapes, roi=regions, device=device)

    for volume, shape, region, result in zip(volumes, shapes, regions, results, strict=True):
        np.testing.assert_array_equal(result, resize(volume, shape, roi=region, device=device))
    assert [result.shape for result in results] == [(3, 4, 5), (6, 2, 2, 6), (3, 8, 8, 1)]
    np.testing.assert_array_equal(results[2], volumes[2][::-1])
    assert resize([], (4, 4), device=device) == []


def test_any_view_will_do_and_is_left_alone(device):
    pixels = noise(14, 12, 3, dtype="uint16")
    frozen, fortran = pixels.copy(), np.asfortranarray(pixels)
    frozen.flags.writeable = False
    spread = np.zeros((28, 12, 3), np.uint16)
    spread[::-2] = pixels
    unaligned = np.frombuffer(b"\0" + pixels.tobytes(), np.uint16, offset=1).reshape(pixels.shape)

    for view in (frozen, fortran, spread[::-2], pixels.astype(">u2"), unaligned):
        np.testing.assert_array_equal(resize(view, (5, 17), device=device), resize(pixels, (5, 17), device=device))
        np.testing.assert_array_equal(crop(view, (9, 2), (1, 4), device=device), pixels[9:0:-1, 2:5])
        np.testing.assert_array_equal(view, pixels)


def test_a_result_is_never_the_input(device):
    pixels = noise(6, 7)

    for result in (resize(pixels, (6, 7), device=device), crop(pixels, (1, 0), (4, 6), device=device)):
        assert not np.shares_memory(result, pixels)
        assert result.flags.writeable


def test_crop_into_out_leaves_the_rest_untouched(device):
    pixels, out = noise(6, 7, 2, dtype="uint8"), np.full((9, 9, 2), -1, np.float32)
    expected = out.copy()
    expected[4:7, 1:5] = pixels[1:4, 5:1:-1]

    assert crop(pixels, (1, 5), (3, 2), out=out, at=(4, 1), device=device) is out
    np.testing.assert_array_equal(out, expected)
    with pytest.raises(RequestError, match=r"\(3, 4, 2\) at \(7, 1\) does not fit"):
        crop(pixels, (1, 5), (3, 2), out=out, at=(7, 1), device=device)
    np.testing.assert_array_equal(out, expected)


def test_cupy_arrays_stay_on_the_gpu(device):
    if device == "cpu":
        pytest.skip("this needs a GPU or the emulator")
    import cupy

    pixels = noise(9, 11, 3)
    on_gpu, out = cupy.asarray(pixels), cupy.asarray(np.zeros((5, 5, 3), np.float32))

    small, same = resize(on_gpu, (4, 5)), resize(on_gpu, (9, 11))
    crop(on_gpu, (0, 0), (1, 2), out=out, at=(3, 1))
    on_gpu[:] = cupy.asarray(pixels * 0)

    assert isinstance(small, cupy.ndarray)
    np.testing.assert_allclose(small.get(), resize(pixels, (4, 5)), atol=1e-3)
    np.testing.assert_array_equal(same.get(), pixels)
    np.testing.assert_array_equal(out.get(), np.pad(pixels[:2, :3], ((3, 0), (1, 1), (0, 0))))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: resize(x, (0, 4)), r"`shape` is \(0, 4\)"),
        (lambda x: resize(x, 4), "2 or 3 whole numbers"),
        (lambda x: resize(x, (4.5, 4)), "whole numbers"),
        (lambda x: resize(x[None], (4, 4)), "pass a batch as a list"),
        (lambda x: resize([x, x], [(4, 4)] * 3), "3 entries for 2 arrays"),
        (lambda x: resize(x[:0], (4, 4)), "no pixels"),
        (lambda x: resize(x.astype(complex), (4, 4)), "complex128"),
        (lambda x: resize(x, (4, 4), roi=(0, 0, 3, 3)), r"\(lo, hi\)"),
        (lambda x: resize(x, (4, 4), roi=((1, 0), (1, 3))), "no extent"),
        (lambda x: resize(x, (4, 4), roi=((0, 0), (3, 3)), coords="asymmetric"), "coords='half-pixel'"),
        (lambda x: resize(x * 9, (4, 4), dtype="uint8"), r"range=\(lo, hi\) or range='auto'"),
        (lambda x: resize(x, (4, 4), dtype="int64"), "choose from uint8"),
        (lambda x: resize(x, (4, 4), device="gpu"), "cuda:N"),
        (lambda x: resize(x, (4, 4), threads=0), "at least 1"),
        (lambda x: crop(x, (0, 0), (2, 7)), "x=8, but the picture is 7 wide.*overhang='fill'"),
        (lambda x: crop(x, (0, 0), (2, 2, 2)), "must be 2 whole"),
        (lambda x: crop(x, (0, 0), (2, 2), at=(1, 1)), "`out`"),
    ],
)
def test_errors_speak_python(call, message):
    with pytest.raises(RequestError, match=message) as caught:
        call(noise(6, 7, 3))
    assert "--" not in str(caught.value)


def test_nothing_heavy_is_imported_before_it_is_needed():
    script = """
import sys, resizecli, resizecli.ops.resize.requests
assert "numpy" not in sys.modules
import numpy
resizecli.resize(numpy.zeros((9, 9), "uint8"), (4, 4))
assert not {"cupy", "PIL"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_the_manuals_examples_run():
    page = (Path(__file__).parents[2] / "docs" / "python.md").read_text()
    names = {}

    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), names)

    assert (names["imagenet"].shape, names["second"].shape) == ((224, 224, 3), (32, 64, 64))
    assert (names["sheet"][10:15, 100:164] == 0.5).all()
