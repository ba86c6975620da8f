"""What only the CPU kernels promise. The suite that every back end shares is one folder up."""

import ctypes
import mmap

import numpy as np
import pytest

from resizecli.backends.cpu import CpuBackend, launch, sums
from resizecli.backends.plan import Gather, Light, Picks, Sum, Weights, X, Y
from resizecli.sampling.axis import sample
from resizecli.sampling.coordinates import Span
from resizecli.sampling.windows import Method
from tests.reference import ReferenceBackend


def random_table(rng, length, outputs, taps=None):
    taps = min(length, taps or rng.integers(1, 14))
    first = np.linspace(0, length - taps, outputs).round().astype(np.int32)
    weights = rng.random((outputs, taps)) - 0.1 * (taps > 2)
    weights[:, 0] += 1
    weights /= weights.sum(1, keepdims=True)
    first = rng.choice([first, first, first[::-1], rng.permutation(first)])
    return Weights(length, first, weights.astype(np.float32), length / outputs, abs(weights).sum(1).max())


def random_case(seed, dtype, precision, light=None, largest=300):
    rng = np.random.default_rng(seed)
    height, width, rows, columns = np.exp(rng.uniform(0, np.log(largest), 4)).astype(int)
    channels = rng.choice([2, 4] if light else [1, 2, 3, 4, 5, 37])
    array = rng.integers(0, 256, (rng.integers(1, 3), height, width, channels)).astype(dtype)
    tables = {Y: random_table(rng, height, rows), X: random_table(rng, width, columns)}
    return Sum(tables, np.dtype(dtype), precision, light=light), array


def run(step, array, threads=1):
    return CpuBackend(threads).run([(step,)], [array])[0]


def fenced(array, at_end):
    """A copy that touches an unreadable page, so that a read past it stops the process."""
    pages = -(-array.nbytes // mmap.PAGESIZE)
    memory = np.frombuffer(mmap.mmap(-1, (pages + 2) * mmap.PAGESIZE), np.uint8)
    for page in (0, pages + 1):
        fence = ctypes.c_void_p(memory.ctypes.data + page * mmap.PAGESIZE)
        assert ctypes.CDLL(None).mprotect(fence, mmap.PAGESIZE, 0) == 0
    start = (pages + 1) * mmap.PAGESIZE - array.nbytes if at_end else mmap.PAGESIZE
    copy = memory[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


@pytest.fixture
def fenced_scratch(monkeypatch):
    """Scratch memory of exactly the size asked for, full of NaN."""
    held = []

    def scratch(size):
        held[:] = [fenced(np.full(size, 255, np.uint8), at_end=True)]
        return held[0].ctypes.data

    monkeypatch.setattr(launch, "scratch", scratch)


@pytest.mark.parametrize(
    ("dtype", "precision", "light", "tolerance"),
    [("uint8", "fixed", None, 1), ("float32", "float32", None, 2e-4), ("uint8", "float32", Light(255, True), 1)],
)
def test_any_shape_matches_the_reference_and_stays_in_bounds(fenced_scratch, dtype, precision, light, tolerance):
    for seed in range(120):
        step, array = random_case(seed, dtype, precision, light)
        array[..., -1] = np.maximum(array[..., -1], 100 * bool(light))
        expected = ReferenceBackend().run([(step,)], [array])[0]

        actual = run(step, fenced(array, seed % 2))

        np.testing.assert_allclose(actual, expected.astype(float), rtol=0, atol=tolerance, err_msg=f"seed {seed}")


def test_the_fused_kernel_equals_the_plain_ones_exactly(monkeypatch):
    monkeypatch.setattr(launch, "TILE_BYTES", 512)
    for seed in range(60):
        step, array = random_case(seed, "float32", "float32")
        order = (X, Y) if launch.is_horizontal_first(step.tables[Y], step.tables[X]) else (Y, X)
        plain = tuple(Sum({axis: step.tables[axis]}, step.dtype) for axis in order)

        np.testing.assert_array_equal(run(step, array), CpuBackend().run([plain], [array])[0])


@pytest.mark.parametrize(
    ("dtype", "precision", "light"),
    [("uint8", "fixed", None), ("uint16", "float32", None), ("uint8", "float32", Light(255, True))],
)
def test_the_rolling_kernel_equals_the_tiled_ones_exactly(monkeypatch, fenced_scratch, dtype, precision, light):
    rolled, real = [], launch._rolling_kernels
    monkeypatch.setattr(launch, "_rolling_kernels", lambda variant, live: rolled.append(live) or real(variant, live))
    for seed in range(90):
        rng = np.random.default_rng(seed)
        shape = rng.integers(1, 3), *rng.integers(8, 300, 2).tolist(), rng.choice([2, 4] if light else [1, 3, 4, 7])
        array = fenced(rng.integers(0, np.iinfo(dtype).max, shape, dtype), seed % 2)
        border = rng.choice(["replicate", "renormalize", "reflect"])
        tables = {}
        for axis, least in ((Y, 1.01), (X, 0.3)):
            lo, hi = rng.uniform(0, 2), shape[axis] - rng.uniform(0, 2)
            outputs = max(1, int((hi - lo) / np.exp(rng.uniform(np.log(least), np.log(20)))))
            method = Method(rng.choice(["lanczos", "cubic", "linear"]), axis == Y or seed % 3 > 0, border=border)
            tables[axis] = sample(Span(shape[axis], outputs, lo, hi), method, range(outputs))[1]
        step = Sum(tables, array.dtype, precision, light=light)

        actual = run(step, array)

        with monkeypatch.context() as patch:
            patch.setattr(launch, "MOST_LIVE", -1)
            np.testing.assert_array_equal(actual, run(step, array), err_msg=f"seed {seed}")
    assert len(rolled) > 75 and set(rolled) == {2, 4, 6}


@pytest.mark.parametrize("axes", [(Y,), (X,), (Y, X), (-4, Y, X)])
@pytest.mark.parametrize("outputs", [5, 150])
def test_threads_and_pieces_never_change_a_result(monkeypatch, axes, outputs):
    rng = np.random.default_rng(0)
    array = rng.integers(0, 256, (2, 9, 130, 50, 3), np.uint8)
    tables = {axis: random_table(rng, array.shape[axis], outputs // (1 + 3 * (axis == -4)), 3) for axis in axes}
    step = Sum(tables, array.dtype, "fixed")
    monkeypatch.setattr(sums, "PIECE_BYTES", 1 << 40)
    whole = run(step, array)

    monkeypatch.setattr(sums, "PIECE_BYTES", 1 << 12)
    monkeypatch.setattr("resizecli.backends.cpu.threads.BYTES_PER_THREAD", 1)

    np.testing.assert_array_equal(run(step, array, threads=41), whole)


def test_fixed_point_keeps_every_flat_picture_flat():
    rng = np.random.default_rng(0)
    flats = np.broadcast_to(np.arange(256, dtype=np.uint8)[:, None, None, None], (256, 70, 70, 1))
    for taps in (2, 7, 33, sums.MOST_FIXED_TAPS):
        step = Sum({axis: random_table(rng, 70, 6, taps) for axis in (Y, X)}, flats.dtype, "fixed")
        assert sums._work(step, flats.dtype, None) == "fixed"

        np.testing.assert_array_equal(run(step, flats), flats[:, :6, :6])


def test_gathers_of_any_shape_stay_in_bounds(fenced_scratch):
    for seed in range(150):
        rng = np.random.default_rng(seed)
        array = rng.integers(0, 256, (*rng.integers(1, 80, 2), rng.choice([1, 3, 5, 8])), np.uint8)
        tables = {}
        for axis in rng.choice([Y, X], rng.integers(0, 3), replace=False):
            length, outputs = array.shape[axis], rng.integers(1, 150)
            index = (rng.integers(-5, length) + np.arange(outputs) * rng.choice([1, 1, -1, 0.3, 2.5])).astype(np.int32)
            tables[int(axis)] = Picks(length, np.where((index < 0) | (index >= length), np.int32(-1), index))
        step = Gather(tables, rng.integers(0, 256, array.shape[-1], np.uint8), transpose=seed % 3 == 0)

        np.testing.assert_array_equal(run(step, fenced(array, seed % 2)), ReferenceBackend().run([(step,)], [array])[0])


def test_a_sum_into_int64_is_rounded_before_it_is_subtracted():
    halves = Weights(2, np.zeros(1, np.int32), np.full((1, 2), 0.5), 2, 1)
    step = Sum({X: halves}, np.dtype("int64"), "float64", sign=-1)
    pixels, operand = np.array([[[2**32 - 2], [2**32 - 1]]], np.uint32), np.zeros((1, 1, 1), np.uint32)

    assert CpuBackend().run([(step,)], [pixels], [operand])[0].item() == 1 - 2**32
