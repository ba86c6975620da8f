"""No-data and clipping in a plan, on every back end, against tests/reference.py."""

import math

import numpy as np
import pytest

from resizecli.backends import open_backend
from resizecli.backends.plan import Convert, Sum, X, Y
from tests.backends.tables import lanczos, table_of
from tests.backends.test_backends import Z, check, precision_of, run


def holed(shape, dtype, nodata):
    rng = np.random.default_rng(0)
    pixels = (100 + 50 * rng.random(shape)).astype(dtype)
    pixels[rng.random(shape) < 0.2] = nodata
    pixels[..., 5:20, 10:50, :] = nodata
    return pixels


@pytest.mark.parametrize(
    ("dtype", "nodata", "lengths"),
    [
        ("float32", -9999.0, {Y: 17, X: 31}),
        ("float32", -9999.0, {Z: 2, Y: 17, X: 31}),
        ("float16", math.nan, {X: 150}),
        ("uint16", 0.0, {Y: 23, X: 31}),
        ("int32", -(2.0**31), {Y: 90}),
    ],
)
def test_sums_leave_no_data_out(device, dtype, nodata, lengths):
    pixels, precision = holed((3, 40, 70, 2), dtype, nodata), precision_of(dtype)
    tables = {axis: lanczos(pixels.shape[axis], length, precision) for axis, length in lengths.items()}
    plan = (Sum(tables, pixels.dtype, precision, nodata=(nodata, nodata)),)

    first, _ = check(open_backend(device), [plan, plan], [pixels, pixels[::-1]])

    is_valid = (first > 50) & (first < 200)
    assert 0.3 < is_valid.mean() < 0.95
    np.testing.assert_array_equal(first[~is_valid], nodata)


def test_a_valid_result_never_lands_on_the_no_data_value(device):
    pixels = np.array([1, 9, 9, 1], np.uint16).reshape(4, 1, 1)
    table = table_of(4, [0], [[1.5, -0.5, 0, 0]])
    plans = [(Sum({Y: table}, pixels.dtype, nodata=(0.0, 0.0)),)]

    (result,) = run(open_backend(device), plans, [pixels])

    assert result.item() == 1  # The sum is -3.


def test_conversion_clips_colour_and_changes_the_no_data_value(device):
    pixels = np.array([[[-9999, 300], [np.nan, 7], [0.2, 7], [250, 250]]], np.float32)
    step = Convert(np.dtype(np.uint8), clip=(0, 200), alpha=True, nodata=(-9999, 0))
    backend = open_backend(device)

    (result,) = check(backend, [(step,)], [pixels], exact=True)

    assert result.tolist() == [[[0, 255], [0, 7], [1, 7], [200, 250]]]
    assert backend.extrema(*backend.upload([pixels]), -9999) == (np.float32(0.2), 300)
