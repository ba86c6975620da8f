"""The step that samples at an angle, on every back end and in blocks."""

import math

import numpy as np
import pytest

from resizecli.backends import open_backend
from resizecli.backends.plan import POSITION_BITS, Warp
from resizecli.image.lazy import Stored, whole
from resizecli.ops.blocks import Computed
from tests.backends.tables import noise
from tests.backends.test_backends import check, precision_of

FORMS = [((7, 9, 21, 1), -4), ((2, 5, 2, 6, 7, 3), -5), ((13, 17, 2), None), ((3, 2, 2, 1), -4)]


def slanted(rng, shape, depth_axis, taps, dtype, **options):
    source = (shape[-2], shape[-3], shape[depth_axis] if depth_axis else 1)
    matrix = np.hstack([np.eye(3) * 0.8 + rng.uniform(-0.2, 0.2, (3, 3)), rng.uniform(-1, 0, (3, 1))])
    matrix[2] *= bool(depth_axis)
    rows = tuple(map(tuple, np.rint(matrix * 2**POSITION_BITS).astype(np.int64).tolist()))
    lengths = tuple(n + 3 * (n > 1) for n in source)
    fill = tuple(range(1, shape[-1] + 1))
    return Warp(rows, source, lengths, depth_axis, taps, np.dtype(dtype), fill, precision_of(dtype), **options)


@pytest.mark.parametrize(
    ("taps", "dtype", "nodata"),
    [
        ((1, 1, 1), "i8", None),
        ((2, 2, 2), "i2", None),
        ((2, 2, 2), "f4", None),
        ((2, 2, 1), "f8", None),
        ((4, 4, 1), "u1", None),
        ((2, 2, 2), "u1", (0, 0)),
    ],
)
def test_back_ends_follow_the_definition(device, taps, dtype, nodata):
    rng = np.random.default_rng(0)
    arrays = [noise(rng, shape, dtype) for shape, _ in FORMS]
    for array in arrays:
        array[rng.random(array.shape) < 0.1] = math.nan if dtype[0] == "f" else 0
    plans = [(slanted(rng, *form, taps, dtype, nodata=nodata, cubic_a=-0.75),) for form in FORMS]
    check(open_backend(device), plans, arrays, exact=taps == (1, 1, 1))


@pytest.mark.parametrize(("taps", "dtype"), [((1, 1, 1), "i8"), ((2, 2, 2), "i2"), ((4, 4, 1), "u1")])
def test_blocks_give_exactly_the_whole(taps, dtype):
    rng, cpu = np.random.default_rng(1), open_backend("cpu")
    for shape, depth_axis in FORMS[:3]:
        array, plan = noise(rng, shape, dtype), (slanted(rng, shape, depth_axis, taps, dtype, cubic_a=-0.75),)
        lazy = Computed(Stored(array.__getitem__, shape, array.dtype), plan, cpu, array.nbytes * 2)
        assert lazy.cost(lazy.shape)[0] > lazy.budget
        np.testing.assert_array_equal(lazy[whole(lazy.shape)], cpu.run([plan], [array])[0])
