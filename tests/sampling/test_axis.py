"""Tables against the definitions of the filters, borders and grids, written out slowly."""

import math
from fractions import Fraction

import numpy as np
import pytest

from resizecli.filters.curves import CURVES
from resizecli.ops.resize import requests
from resizecli.sampling.axis import sample
from resizecli.sampling.coordinates import Span
from resizecli.sampling.windows import Method

FILTERS = [name for name in requests.FILTERS if name not in requests.ALIASES]
BORDERS = [name for name in requests.BORDERS if name not in requests.ALIASES]


def matrix(span, method):
    """Outputs by source samples, with a last column for the fill."""
    picks, table = sample(span, method, range(span.outputs))
    result = np.eye(span.length + 1)[picks.index if picks else np.arange(span.length)]
    if table:
        assert table.source_length == len(result)
        assert 0 <= table.first.min() <= table.first.max() <= table.source_length - table.taps
        assert (table.first.dtype, table.weights.flags.c_contiguous) == (np.int32, True)
        assert np.abs(table.weights).sum(axis=1).max() <= table.peak * (1 + 1e-6)
        result = np.einsum("jt,jti->ji", table.weights, result[table.first[:, None] + np.arange(table.taps)])
    return result


def spans(count=60):
    rng = np.random.default_rng(1)
    yield from (Span(n, m, 0, n) for n, m in [(1, 1), (1, 7), (7, 1), (2, 9), (30, 10), (10, 30), (16, 8), (9, 9)])
    for n, m in rng.integers(1, 40, (count, 2)).tolist():
        yield Span(n, m, 0, n)
        yield Span(n, m, *rng.uniform(-0.5 * n, 1.5 * n, 2).tolist())


@pytest.mark.parametrize("name", FILTERS)
@pytest.mark.parametrize("border", BORDERS)
def test_weights_add_up_to_one(name, border):
    for i, span in enumerate(spans(15)):
        method = Method(name, antialias=i % 3 > 0, border=border, precision=("fixed", "float32")[i % 5 > 1])
        np.testing.assert_allclose(matrix(span, method).sum(axis=1), 1, atol=2e-6, err_msg=str(span))


@pytest.mark.parametrize(
    ("border", "mode"), [("replicate", "edge"), ("reflect",) * 2, ("wrap",) * 2, ("constant",) * 2]
)
@pytest.mark.parametrize(("precision", "tolerance"), [("fixed", 2e-6), ("float32", 1e-7), ("float64", 1e-11)])
def test_lanczos_is_its_definition_on_a_padded_source(border, mode, precision, tolerance):
    for span in spans():
        index = np.arange(-400, span.length + 400)
        centres = span.lo + (np.arange(span.outputs) + 0.5) * span.step - 0.5
        t = (index - centres[:, None]) / max(abs(span.step), 1)
        weights = np.sinc(t) * np.sinc(t / 3) * (np.abs(t) < 3)
        padded = np.pad(np.arange(span.length), 400, mode, **({"constant_values": -1} if mode == "constant" else {}))
        expected = weights / weights.sum(axis=1, keepdims=True) @ np.eye(span.length + 1)[padded]

        actual = matrix(span, Method("lanczos", border=border, precision=precision))

        np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance, err_msg=str(span))


def test_area_is_the_mean_over_each_output_pixel():
    for n, m in [(7, 3), (12, 4), (5, 8), (3, 1), (2, 7)]:
        expected = np.eye(n).repeat(m, axis=0).reshape(m, n, n).mean(axis=1)
        np.testing.assert_allclose(matrix(Span(n, m, 0, n), Method("area"))[:, :-1], expected, atol=1e-7)


@pytest.mark.parametrize("name", [name for name in FILTERS if name not in ("nearest", "box")])
def test_filters_are_symmetric(name):
    for n, m in [(9, 9), (30, 10), (10, 30), (16, 8), (23, 7)]:
        weights = matrix(Span(n, m, 0, n), Method(name))[:, :-1]
        np.testing.assert_allclose(weights, weights[::-1, ::-1], atol=1e-7)


@pytest.mark.parametrize(
    ("name", "n", "m", "taps"),
    [
        ("lanczos", 200, 100, 12),
        ("lanczos", 300, 100, 17),
        ("lanczos", 500, 224, 14),
        ("linear", 10, 37, 2),
        ("area", 90, 30, 3),
    ],
)
def test_tables_have_no_spare_taps(name, n, m, taps):
    for precision in ("fixed", "float32"):
        assert sample(Span(n, m, 0, n), Method(name, precision=precision), range(m))[1].taps == taps


@pytest.mark.parametrize("coords", requests.COORDS)
@pytest.mark.parametrize("rounding", requests.ROUNDINGS)
def test_nearest_is_exact_arithmetic(coords, rounding):
    half = Fraction(1, 2)
    rounded = {
        "half-up": lambda c: math.floor(c + half),
        "half-down": lambda c: math.ceil(c - half),
        "floor": math.floor,
        "ceil": math.ceil,
    }[rounding]

    def centre(j, n, m):
        if coords == "align-corners":
            return Fraction(j * (n - 1), max(m - 1, 1))
        if coords == "asymmetric" or (coords == "pytorch-half-pixel" and m == 1):
            return Fraction(j * n, m)
        return (j + half) * n / m - half

    for n, m in [*np.random.default_rng(0).integers(1, 50, (100, 2)).tolist(), (8, 1), (10**9, 98), (49, 1470)]:
        picks, _ = sample(Span(n, m, 0, n), Method("nearest", coords=coords, rounding=rounding), range(m))
        expected = [min(max(rounded(centre(j, n, m)), 0), n - 1) for j in range(m)]
        assert (picks.index.tolist() if picks else list(range(n))) == expected, (n, m)


@pytest.mark.parametrize("name", CURVES)
def test_the_compiled_rows_are_numpys(name):
    for i, span in enumerate(spans(20)):
        sharpening = 0.04 * (i % 4 == 1 and CURVES[name].smooths and abs(span.step) > 1)
        method = Method(name, i % 3 > 0, -0.75, requests.COORDS[i % 4 * (span.lo == 0)], precision="float64")
        method = method._replace(sharpening=sharpening)
        expected = matrix(span, method._replace(like_library=True))
        np.testing.assert_allclose(matrix(span, method), expected, rtol=0, atol=1e-11, err_msg=str(span))
