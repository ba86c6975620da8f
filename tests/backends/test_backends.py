"""One suite for every back end, against the meaning of a plan in tests/reference.py."""

import numpy as np
import pytest

from resizecli.backends import open_backend
from resizecli.backends.plan import CHANNELS, Convert, Gather, Light, Sum, X, Y
from tests.backends.tables import dyadic, lanczos, noise, picks, table_of
from tests.reference import ReferenceBackend

Z = -4
U8, U16, I16, F32 = map(np.dtype, ("u1", "u2", "i2", "f4"))


@pytest.fixture
def backend(device):
    return open_backend(device)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def run(backend, plans, arrays, operands=()):
    return backend.download(backend.run(plans, backend.upload(arrays), backend.upload(operands)))


def check(backend, plans, arrays, operands=(), exact=False):
    """Integers may be off by one where a sum lies near a half, which few do. Floats differ by their rounding."""
    results = run(backend, plans, arrays, operands)
    for actual, expected, source in zip(results, run(ReferenceBackend(), plans, arrays, operands), arrays, strict=True):
        assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
        if exact:
            np.testing.assert_array_equal(actual, expected)
        elif actual.dtype.kind == "f":
            span = max(1, abs(source[np.isfinite(source)].astype(float)).max())
            np.testing.assert_allclose(
                actual, expected, rtol=0, atol={2: 1e-3, 4: 1e-5, 8: 1e-12}[actual.itemsize] * span
            )
        else:
            error = actual.astype(np.int64) - expected
            assert abs(error).max() <= 1
            assert np.count_nonzero(error) <= 3 + error.size // 20
    return results


def precision_of(dtype):
    return "float64" if np.dtype(dtype).itemsize > (4 if np.dtype(dtype).kind == "f" else 2) else "float32"


def resize(shape, lengths, dtype, precision="float32", light=None, **options):
    axes = range(X - len(lengths) + 1, CHANNELS)
    tables = {axis: lanczos(shape[axis], n, precision, **options) for axis, n in zip(axes, lengths, strict=True) if n}
    return (Sum(tables, np.dtype(dtype), precision, light=light),)


def check_resizes(backend, rng, cases, dtype, target=None, **options):
    arrays = [noise(rng, shape, dtype) for shape, _ in cases]
    plans = [resize(shape, lengths, target or dtype, precision_of(dtype), **options) for shape, lengths in cases]
    return check(backend, plans, arrays)


MIXED = [((37, 53, 3), (11, 17)), ((40, 64, 1), (20, 32)), ((9, 12, 4), (20, 31)), ((1, 1, 2), (3, 2))]


@pytest.mark.parametrize("dtype", ["u1", "i1", "u2", "i2", "u4", "i4", "f2", "f4", "f8"])
def test_every_type_is_summed_and_kept(backend, rng, dtype):
    check_resizes(backend, rng, MIXED, dtype)


@pytest.mark.parametrize(("dtype", "target"), [("u1", "f4"), ("u2", "f4"), ("i2", "u1"), ("f4", "f2")])
def test_a_sum_is_stored_in_another_type(backend, rng, dtype, target):
    check_resizes(backend, rng, MIXED, dtype, target)


@pytest.mark.parametrize("dtype", ["u1", "u2", "f4"])
@pytest.mark.parametrize("flip", [False, True])
def test_ragged_batch_of_random_shapes(backend, rng, dtype, flip):
    cases = [((*rng.integers(1, 70, 2), rng.integers(1, 7)), rng.integers(1, 70, 2)) for _ in range(20)]
    check_resizes(backend, rng, cases, dtype, flip=flip)


@pytest.mark.parametrize("dtype", ["u1", "u2", "f4"])
def test_pictures_that_span_several_tiles(backend, rng, dtype):
    cases = [((70, 801, 3), (35, 400)), ((70, 800, 3), (9, 93)), ((21, 700, 2), (40, 1300)), ((90, 1202, 1), (45, 601))]
    check_resizes(backend, rng, cases, dtype)


def test_extreme_geometries(backend, rng):
    cases = [((3, 4000, 1), (2, 3)), ((4000, 3, 1), (3, 2)), ((2, 300, 3), (90, 4)), ((5, 6, 1100), (3, 4))]
    check_resizes(backend, rng, cases, "u1")


def test_windows_far_apart(backend, rng):
    check_resizes(backend, rng, [((200, 300, 3), (5, 7)), ((20, 300, 1), (15, 7))], "u1", lobes=1, antialias=False)


def test_windows_in_any_order(backend, rng):
    tables = {axis: table_of(n, rng.integers(0, n - 3, 30), rng.random((30, 4)) / 2) for axis, n in ((Y, 50), (X, 900))}
    check(backend, [(Sum(tables, F32),)], [noise(rng, (50, 900, 2), "f4")])


@pytest.mark.parametrize("dtype", ["u2", "f4"])
def test_volumes_and_leading_axes(backend, rng, dtype):
    cases = [
        ((13, 20, 31, 1), (6, 9, 14)),
        ((2, 30, 6, 7, 2), (4, 11, 13)),
        ((2, 3, 12, 16, 3), (7, 9)),
        ((9, 3, 10, 12, 1), (4, None, 5, 6)),
        ((9, 10, 12, 1), (14, None, None)),
        ((10, 12, 3), (None, 5)),
        ((10, 12, 3), (17, None)),
        ((10, 12, 3), (None, None)),
    ]
    check_resizes(backend, rng, cases, dtype)


def test_channels_are_an_axis_like_any_other(backend, rng):
    gray = {CHANNELS: table_of(3, [0], [[0.299, 0.587, 0.114]])}
    plans = [(Sum(gray, U8),), (Sum({**gray, X: lanczos(12, 5), Y: lanczos(9, 4)}, U8),)]
    check(backend, plans, [noise(rng, (9, 12, 3), "u1")] * 2)


def test_fixed_precision_is_within_one(backend, rng):
    plans, arrays = [resize(shape, to, "u1", "fixed") for shape, to in MIXED], [noise(rng, s, "u1") for s, _ in MIXED]
    for actual, expected in zip(run(backend, plans, arrays), run(ReferenceBackend(), plans, arrays), strict=True):
        assert abs(actual.astype(int) - expected).max() <= 1


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("lengths", [(20, 150), (41, 300), (60, 410), (20, None), (None, 150)])
def test_a_nan_reaches_only_the_outputs_that_give_it_weight(backend, rng, dtype, lengths):
    pixels = noise(rng, (41, 300, 2), dtype)
    pixels[0, 0, 0] = pixels[20, 130, 1] = pixels[-1, -1, 1] = np.nan
    pixels[30, 40, 0] = np.inf
    (result,) = check(backend, [resize(pixels.shape, lengths, dtype, precision_of(dtype))], [pixels])
    assert 0 < np.isnan(result).mean() < 0.05


@pytest.mark.parametrize(
    ("dtype", "light"),
    [
        ("u1", Light(255, alpha=True)),
        ("u1", Light(255, linear=True)),
        ("u2", Light(65535, alpha=True)),
        ("f4", Light(1, alpha=True, linear=True)),
        ("f8", Light(1, alpha=True, linear=True)),
    ],
)
def test_light(backend, rng, dtype, light):
    cases = [((30, 140, 4), (13, 67)), ((9, 11, 2), (20, 25)), ((5, 9, 11, 4), (3, 4, 5)), ((9, 11, 4), (None, 5))]
    arrays = [noise(rng, shape, dtype) for shape, _ in cases]
    for array in arrays:
        array[..., -1] = array[..., -1] / 2 + light.white / 2  # Dividing by a faint alpha would magnify rounding.
    check(backend, [resize(s, to, dtype, precision_of(dtype), light, lobes=1) for s, to in cases], arrays)


@pytest.mark.parametrize("light", [Light(255, alpha=True, loads=False), Light(255, alpha=True, stores=False)])
def test_light_on_one_side_of_a_sum(backend, rng, light):
    pixels = noise(rng, (9, 11, 4), "u1") | 128
    check(backend, [resize(pixels.shape, to, "u1", light=light) for to in [(None, None), (4, 5)]], [pixels] * 2)


def test_colour_under_zero_alpha_is_zero_and_does_not_bleed(backend):
    pixels = np.zeros((16, 32, 4), np.uint8)
    pixels[:, :16], pixels[:, 16:] = (200, 10, 10, 255), (0, 255, 0, 0)
    (result,) = run(backend, [resize(pixels.shape, (8, 16), "u1", light=Light(255, alpha=True))], [pixels])
    assert {tuple(pixel) for pixel in result[..., :3].reshape(-1, 3)} == {(200, 10, 10), (0, 0, 0)}
    assert not result[result[..., 3] == 0].any()


@pytest.mark.parametrize("bias", [0.5, 0.0])
@pytest.mark.parametrize(
    ("source", "operand", "target", "sign"),
    [
        ("u1", "u1", "u1", 0),
        ("u1", "u1", "i2", -1),
        ("i2", "i2", "u1", 1),
        ("u2", "u2", "i4", -1),
        ("i8", "i8", "i4", 1),
    ],
)
def test_pyramid_steps_are_exact(backend, rng, bias, source, operand, target, sign):
    cases, precision = [((19, 150, 3), (38, 299)), ((41, 133, 1), (21, 67)), ((1, 2, 1), (1, 3))], precision_of(source)
    plans, arrays, operands = [], [], []
    for shape, (height, width) in cases:
        tables = {Y: dyadic(shape[Y], height, rng, precision), X: dyadic(shape[X], width, rng, precision)}
        plans.append((Sum(tables, np.dtype(target), precision, bias, sign=sign),))
        arrays.append(noise(rng, shape, source) // (2**9 if source == "i8" else 64 if source == "i2" else 1))
        operands.append(noise(rng, (height, width, shape[-1]), operand) // (2**9 if operand == "i8" else 1))
    check(backend, plans, arrays, operands if sign else (), exact=True)


def test_a_float_sum_with_a_sign_is_not_rounded(backend, rng):
    step = Sum({Z: lanczos(3, 6), Y: lanczos(9, 17), X: lanczos(8, 16)}, F32, sign=-1)
    check(backend, [(step,)], [noise(rng, (3, 9, 8, 2), "f4")], [noise(rng, (6, 17, 16, 2), "f4")])


@pytest.mark.parametrize(("dtype", "precision"), [("u1", "fixed"), ("u2", "float32"), ("f4", "float32")])
@pytest.mark.parametrize("lengths", [(5, 21, 40), (20, 70, 150), (4, 60, 9)])
def test_blocks_equal_the_whole(backend, rng, dtype, precision, lengths):
    volume = noise(rng, (11, 45, 90, 3), dtype)
    (step,) = resize(volume.shape, lengths, dtype, precision)
    region = slice(1, 3), slice(6, 19), slice(2, 9)
    windows = [step.tables[axis].window(outputs) for axis, outputs in zip((Z, Y, X), region, strict=True)]
    part = Sum({axis: table for axis, (_, table) in zip((Z, Y, X), windows, strict=True)}, step.dtype, precision)
    whole, block = run(backend, [(step,), (part,)], [volume, volume[tuple(source for source, _ in windows)]])
    np.testing.assert_array_equal(block, whole[region])


@pytest.mark.parametrize("dtype", ["u1", "f2", "f4", "i8"])
@pytest.mark.parametrize("transpose", [False, True])
def test_gather_copies_exactly(backend, rng, dtype, transpose):
    plans, arrays = [], []
    for axes in [(), (X,), (Y, X), (CHANNELS,), (Z, Y, X, CHANNELS), (-5,), (-6, -5, Z, X), (-6, Z)]:
        shape = (2, 3, 2, *rng.integers(1, 24, 2), 3)[min((*axes, Z)) :]
        tables = {axis: picks(shape[axis], rng.integers(-1, shape[axis], 2 * shape[axis] - 1)) for axis in axes}
        fill = noise(rng, len(tables[CHANNELS]) if CHANNELS in tables else 3, dtype)
        plans.append((Gather(tables, fill, transpose),))
        arrays.append(noise(rng, shape, dtype))
    check(backend, plans, arrays, exact=True)


def test_gather_keeps_every_bit_pattern(backend, rng):
    pixels = noise(rng, (20, 30, 1), "u4")
    pixels[0, :3, 0] = 1, 0x7F800001, 0x80000000  # A denormal, a signalling NaN and minus zero.
    (result,) = run(backend, [(Gather({X: picks(30, range(29, -1, -1))}),)], [pixels.view("f4")])
    np.testing.assert_array_equal(result.view("u4"), pixels[:, ::-1])


@pytest.mark.parametrize(
    ("source", "step"),
    [
        ("u1", Convert(F32, 1 / 255)),
        ("u2", Convert(U8, 0.5, -100)),
        ("f4", Convert(I16, 1e5, -4e4)),
        ("f2", Convert(U8, 255)),
        ("f8", Convert(np.dtype("f2"))),
        ("f8", Convert(np.dtype("u4"), 1e10, -1e9)),
        ("i8", Convert(np.dtype("i4"), 2**-8)),
        ("i4", Convert(np.dtype("i8"))),
    ],
)
def test_convert(backend, rng, source, step):
    pixels = noise(rng, (13, 70, 3), source)
    if pixels.dtype.kind == "f":
        pixels[0, 0] = np.nan, np.inf, -np.inf
    with np.errstate(all="ignore"):
        check(backend, [(step,)], [pixels], exact=step.dtype.kind != "f")


def test_plans_of_different_lengths_and_types_share_a_batch(backend, rng):
    flip, (shrink,) = Gather({Y: picks(9, range(8, -1, -1))}), resize((9, 12, 3), (4, 5), "f4")
    plans = [(), (flip,), (flip, Convert(F32), shrink, Convert(F32, 2)), (Convert(F32), flip), (shrink,)]
    check(backend, plans, [noise(rng, (9, 12, 3), dtype) for dtype in ("u2", "f4", "u1", "u1", "f4")])


def test_a_batch_of_hundreds(backend, rng):
    plan = resize((5, 6, 1), (3, 4), "u1")
    check(backend, [plan] * 300, list(noise(rng, (300, 5, 6, 1), "u1")))


def test_an_empty_batch(backend):
    assert run(backend, [], []) == []


def test_upload_takes_any_strides_and_byte_order_and_changes_nothing(backend, rng):
    pixels = noise(rng, (20, 30, 3), "u2")
    frozen = pixels.copy()
    frozen.flags.writeable = False
    arrays = [pixels[::-2, 1::3], np.asfortranarray(pixels), pixels.astype(">u2"), frozen]
    check(backend, [resize(array.shape, (7, 9), "u2") for array in arrays], arrays)
    np.testing.assert_array_equal(pixels, frozen)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("mask_channels", [1, 3])
def test_mix(backend, rng, dtype, mask_channels):
    a, b, mask = (noise(rng, (2, 9, 40, channels), dtype) for channels in (3, 3, mask_channels))
    (result,) = backend.download([backend.mix(*backend.upload([a, b, mask]))])
    assert result.dtype == dtype
    np.testing.assert_allclose(result, b + mask * (a - b), rtol=0, atol=4 * np.finfo(dtype).eps)


@pytest.mark.parametrize("dtype", ["u1", "i4", "f2", "f4"])
def test_extrema_are_finite(backend, rng, dtype):
    arrays = [noise(rng, shape, dtype) for shape in [(1, 1, 1), (70, 90, 3), (2, 2, 1)]]
    if arrays[0].dtype.kind == "f":
        arrays[1][5, 5], arrays[2][:] = (np.nan, np.inf, -np.inf), np.nan
    assert list(map(backend.extrema, backend.upload(arrays))) == list(map(ReferenceBackend().extrema, arrays))
