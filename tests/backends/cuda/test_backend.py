"""What the CUDA back end promises beyond the results: shared launches, streams, and memory."""

import re
from dataclasses import replace

import numpy as np
import pytest

import resizecli
from resizecli.backends import open_backend
from resizecli.backends.cuda import sums, transfers
from resizecli.backends.cuda.backend import CudaBackend
from resizecli.backends.cuda.gathers import GATHER
from resizecli.backends.cuda.huffman import SCAN
from resizecli.backends.cuda.sources import read_source
from resizecli.backends.cuda.tables import BUNDLING, Tables
from resizecli.backends.plan import Gather, Light, Sum, Weights, X, Y
from resizecli.errors import DeviceError
from resizecli.filters.curves import CURVES, Formula
from resizecli.ops.blocks import narrow
from resizecli.sampling.axis import formula_weights
from resizecli.sampling.coordinates import Span
from resizecli.sampling.tables import shifted
from resizecli.sampling.windows import Method
from tests.backends.tables import lanczos, noise, picks
from tests.backends.test_backends import check, resize, run
from tests.emulator import cupy
from tests.reference import ReferenceBackend

rng = np.random.default_rng(0)


def kernels_of(plan, pixels):
    tables = Tables(open_backend("cuda")._gpu)
    return [work.kernel.name.kernel for work in sums.sum_work(tables, plan[0], pixels.shape, pixels.dtype, None)]


@pytest.mark.parametrize(
    ("dtype", "light"), [("u1", None), ("u2", None), ("f4", None), ("u1", Light(255, alpha=True))], ids=str
)
def test_fused_and_plain_kernels_give_the_same_bits(cuda, monkeypatch, dtype, light):
    arrays = [noise(rng, (*rng.integers(20, 150, 2), 4 if light else 3), dtype) for _ in range(8)]
    lengths = rng.integers(10, 150, (8, 2))

    def plans():
        return [resize(array.shape, to, dtype, light=light) for array, to in zip(arrays, lengths, strict=True)]

    assert {kernel for pair in zip(plans(), arrays, strict=True) for kernel in kernels_of(*pair)} >= {"plane_sum"}
    fused = run(open_backend(cuda), plans(), arrays)
    monkeypatch.setattr(sums, "plane_work", lambda *_: None)
    for actual, expected in zip(fused, run(open_backend(cuda), plans(), arrays), strict=True):
        np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize(("channels", "result"), [(1, "u1"), (2, "u1"), (3, "u1"), (4, "u1"), (3, "f4")])
@pytest.mark.parametrize("lobes", [1, 2])
def test_the_direct_kernel_gives_the_same_bits(cuda, monkeypatch, channels, result, lobes):
    backend, shapes = open_backend(cuda), [(2, *rng.integers(40, 90, 2).tolist(), channels) for _ in range(8)]
    # Each array starts at another place in a word, and ends where its allocation does.
    flat = [backend.upload([noise(rng, -(-np.prod(shape) // 256) * 256, "u1")])[0] for shape in shapes]
    arrays = [memory[-np.prod(shape) :].reshape(shape) for memory, shape in zip(flat, shapes, strict=True)]

    def table(length, flip):
        return lanczos(length, length * (4 if channels > 2 else 2) // 9, lobes=lobes, antialias=False, flip=flip)

    def plans():
        return [
            (Sum({Y: table(shape[Y], i % 2), X: table(shape[X], i % 3 == 0)}, np.dtype(result)),)
            for i, shape in enumerate(shapes)
        ]

    assert {kernel for pair in zip(plans(), arrays, strict=True) for kernel in kernels_of(*pair)} == {"direct_sum"}
    direct = backend.download(backend.run(plans(), arrays))
    monkeypatch.setattr(sums, "direct_work", lambda *_: None)
    for actual, expected in zip(direct, backend.download(backend.run(plans(), arrays)), strict=True):
        np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize("channels", [3, 4])
@pytest.mark.parametrize("cubic_a", [-0.5, -3, 1])
def test_fixed_point_is_within_one_and_the_same_in_any_block(cuda, channels, cubic_a):
    backend, method = open_backend(cuda), Method("cubic", antialias=False, cubic_a=cubic_a, precision="fixed")
    for height, width in [(61, 83), (3, 90), (70, 2), (9, 5)]:
        pixels = rng.choice(np.array([0, 255, 77], np.uint8), (2, height, width, channels))
        pixels[1] = 201
        spans = {Y: Span(height, height * 4 // 9, 0, height), X: Span(width, width // 2, 0, width)}
        tables = {axis: formula_weights(span, method, range(span.outputs)) for axis, span in spans.items()}
        plan = (Sum(tables, pixels.dtype, "fixed"),)
        assert kernels_of(plan, pixels) == ["direct_sum"]

        (whole,), (exact,) = (run(each, [plan], [pixels]) for each in (backend, ReferenceBackend()))

        assert abs(whole.astype(int) - exact).max() <= 1
        assert np.count_nonzero(whole != exact) <= 2 + whole.size / 100
        assert (whole[1] == 201).all()
        corner = (slice(0, 1), *(slice(length - 1, length) for length in whole.shape[1:3]), slice(0, channels))
        needed, part = narrow(plan, corner)
        np.testing.assert_array_equal(run(backend, [part], [pixels[needed]])[0], whole[corner])


def formula_plans(count, dtype, precision):
    """Every curve, on random regions that may be flipped or overhang, and on parts of a longer source."""
    for i in range(count):
        shape, tables = (*rng.integers(1, 70, 2).tolist(), 3), {}
        method = Method(list(CURVES)[i % len(CURVES)], i % 4 > 0, precision=precision, sharpening=0.03 * (i % 5 == 0))
        for axis in (Y, X):
            outputs, length = int(rng.integers(1, 50)), int(rng.integers(shape[axis] // 2, shape[axis])) + 1
            edges = (0, length) if i % 2 else rng.uniform(-0.2 * length, 1.2 * length, 2).tolist()
            table = formula_weights(Span(length, outputs, *edges), method, range(outputs // 4, outputs))
            tables[axis] = shifted(table, shape[axis] - length, shape[axis])
        yield (Sum(tables, np.dtype(dtype), precision),), noise(rng, shape, dtype)


@pytest.mark.parametrize(("dtype", "precision"), [("u1", "fixed"), ("f4", "float32"), ("f8", "float64")])
def test_the_device_works_out_the_weights_that_the_host_does(cuda, dtype, precision):
    plans, arrays = zip(*formula_plans(54, dtype, precision), strict=True)
    results = run(open_backend(cuda), plans, arrays)
    assert not any("numbers" in table.derived for (step,) in plans for table in step.tables.values())

    for (step,), pixels, actual in zip(plans, arrays, results, strict=True):
        stored = {
            axis: Weights(t.source_length, t.first, t.weights, t.stride, t.peak) for axis, t in step.tables.items()
        }
        (expected,) = run(open_backend(cuda), [(replace(step, tables=stored),)], [pixels])
        # Only `exp` may differ between a card and the host, in the last bit of a double.
        np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-14)


def test_a_batch_of_new_sizes_takes_one_launch_for_its_tables(emulator):
    frames = open_backend("cuda").upload([noise(rng, (*rng.integers(30, 60, 2), 3), "u1") for _ in range(20)])
    emulator.cards[0].launches = 0
    resizecli.resize(frames, (17, 19))
    assert emulator.cards[0].launches == 2


@pytest.mark.parametrize("width", [40, 300, 900])
def test_small_tiles_give_the_same_bits(emulator, width):
    pixels, results, tile_bytes = noise(rng, (30, 700, 3), "u1"), [], []
    for emulator.architecture in (90, 75):
        backend, plan = CudaBackend(cupy, 0), resize(pixels.shape, (20, width), "u1")
        results += run(backend, [plan], [pixels])
        (work,) = sums.sum_work(Tables(backend._gpu), plan[0], pixels.shape, pixels.dtype, None)
        tile_bytes.append(work.kernel.shared_bytes)
    np.testing.assert_array_equal(*results)
    assert [size >> 10 for size in tile_bytes] == [32, 32 if width == 40 else 16]


@pytest.mark.parametrize(
    ("file", "struct", "descriptor"),
    [
        ("axis_sum", "AxisSum", sums.AXIS_SUM[sums.FLOAT32]),
        ("plane_sum", "PlaneSum", sums.PLANE_SUM),
        ("direct_sum", "DirectSum", sums.DIRECT_SUM),
        ("gather", "Gather", GATHER),
        ("bundles", "Bundling", BUNDLING),
        ("huffman", "Scan", SCAN),
    ],
)
def test_descriptors_name_the_fields_of_their_structs(file, struct, descriptor):
    body = re.search(rf"alignas\(16\) {struct} {{(.*?)}};", re.sub("//.*", "", read_source(f"{file}.cu")), re.S)[1]
    fields = " ".join(re.findall(r"(\w+)(?:\[\w+\])?[,;]", re.sub("<.*>", "", body)))
    assert (
        fields.replace("levels", sums.LEVELS).replace("formula", " ".join(Formula._fields)).split() == descriptor.names
    )


def test_results_do_not_depend_on_the_order_of_blocks_and_threads(emulator):
    pixels = noise(rng, (70, 400, 3), "u1")
    plans = [resize(pixels.shape, to, "u1") for to in [(35, 200), (90, 500), (35, None)]]
    forwards = run(open_backend("cuda"), plans, [pixels] * 3)
    emulator.reverse = True
    assert all(map(np.array_equal, forwards, run(open_backend("cuda"), plans, [pixels] * 3)))


def test_a_ragged_batch_of_volumes_shares_its_launches(emulator):
    backend = open_backend("cuda")
    arrays = [noise(rng, (*rng.integers(12, 20, 3), 1), "u2") for _ in range(10)]
    emulator.cards[0].launches = 0
    check(backend, [resize(array.shape, (9, 7, 8), "u2") for array in arrays], arrays)
    assert emulator.cards[0].launches == 3  # One for the tables, one for Y and X, and one for Z.


@pytest.mark.parametrize("dtype", ["u1", "u2"])
def test_device_arrays_are_used_in_place_at_any_alignment(cuda, dtype):
    backend, flat = open_backend(cuda), noise(rng, 30 * 200 * 3 + 3, dtype)
    (memory,) = backend.upload([flat])
    for start, shape in [(1, (30, 200, 3)), (2, (30, 199, 3)), (3, (30, 200, 3))]:
        view, host = (each[start : start + np.prod(shape)].reshape(shape) for each in (memory, flat))
        assert backend.upload([view])[0] is view
        plan = resize(shape, (11, 90), dtype)
        np.testing.assert_array_equal(backend.download(backend.run([plan], [view])), run(backend, [plan], [host]))


def test_strided_device_arrays(cuda):
    backend, pixels = open_backend(cuda), noise(rng, (30, 40, 3), "u1")
    view, plan = backend.upload([pixels])[0][::-2, 3:], resize((15, 37, 3), (7, 9), "u1")
    expected = run(backend, [plan], [pixels[::-2, 3:]])
    np.testing.assert_array_equal(run(backend, [plan], [view]), expected)
    np.testing.assert_array_equal(backend.download(backend.run([plan], [view])), expected)


def test_work_is_queued_on_the_current_stream_without_waiting(emulator):
    backend, pixels = open_backend("cuda"), noise(rng, (5, 30, 40, 3), "u1")
    plan, stream = resize(pixels.shape, (3, 7, 9), "u1"), backend.new_stream()
    emulator.cards[0].synchronize()
    with stream:
        results = backend.run([plan], backend.upload([pixels]))
    assert not stream.done
    assert emulator.cards[0].default_stream.done
    assert (results[0].get() == 0xFF).all()  # Read from another stream, nothing has been written yet.
    stream.synchronize()
    assert abs(results[0].get().astype(int) - run(ReferenceBackend(), [plan], [pixels])[0]).max() <= 1


def test_one_plan_serves_several_streams(cuda):
    backend, pixels = open_backend(cuda), noise(rng, (30, 40, 3), "u1")
    plan, streams, queued = resize(pixels.shape, (7, 9), "u1"), [backend.new_stream() for _ in range(3)], []
    for stream in streams:
        with stream:
            queued.append(backend.run([plan], backend.upload([pixels])))
    for stream, results in reversed(list(zip(streams, queued, strict=True))):
        with stream:
            np.testing.assert_array_equal(backend.download(results), run(backend, [plan], [pixels]))


def test_a_steady_loop_allocates_nothing_new(cuda):
    backend = open_backend(cuda)
    arrays = backend.upload([noise(rng, (9, 20 + i, 30, 1), "u2") for i in range(4)])
    plans, totals = [resize(array.shape, (4, 9, 11), "u2") for array in arrays], []
    for _ in range(5):
        backend.run(plans, arrays)
        totals.append(backend.cupy.get_default_memory_pool().total_bytes())
    assert len(set(totals[1:])) == 1


def test_transfers_in_many_pieces(cuda, monkeypatch):
    monkeypatch.setattr(transfers, "STAGING_BYTES", 1024)
    backend = open_backend(cuda)
    arrays = [noise(rng, shape, "u2") for shape in [(3, 1), (2000, 3), (0, 3), (512, 1), (7, 7), (5000,)]]
    originals, uploaded = [array.copy() for array in arrays], backend.upload(arrays)
    for array in arrays:
        array[...] = 0
    for order in (slice(None), slice(None, None, -1), slice(None, None, 2)):
        assert all(map(np.array_equal, backend.download(uploaded[order]), originals[order]))


def test_running_out_of_memory_is_a_clear_error(emulator):
    backend = open_backend("cuda")
    emulator.memory = emulator.cards[0].total_bytes() + 100_000
    with pytest.raises(DeviceError, match=r"cuda:0 ran out of memory.*--device cpu") as raised:
        run(backend, [resize((10, 10, 3), (400, 400), "u1")], [np.zeros((10, 10, 3), np.uint8)])
    assert isinstance(raised.value, MemoryError)


def test_a_second_gpu_takes_arrays_from_the_first(emulator):
    emulator.count = 2
    first, second, pixels = open_backend("cuda:0"), open_backend("cuda:1"), noise(rng, (30, 40, 3), "u1")
    plan = resize(pixels.shape, (7, 9), "u1")
    (result,) = second.run([plan], second.upload(first.upload([pixels])))
    assert isinstance(second, CudaBackend)
    assert result.device.id == 1
    np.testing.assert_array_equal(second.download([result]), run(first, [plan], [pixels]))


def test_offsets_past_four_gigabytes(gpu):
    backend, (height, width) = open_backend("cuda"), (70_000, 65_000)
    if backend.free_memory() < 24 << 30:
        pytest.skip("this needs 24 GiB of GPU memory")
    corner, huge = noise(rng, (200, 200, 1), "u1"), backend.cupy.zeros((height, width, 1), np.uint8)
    huge[-200:, -200:] = backend.cupy.asarray(corner)

    def steps(rows, columns):
        tables = {Y: lanczos(rows, rows), X: lanczos(columns, columns)}
        yield Sum(tables, corner.dtype)
        yield Sum({Y: tables[Y]}, corner.dtype)
        yield Gather({X: picks(columns, range(columns))})

    for step in steps(height, width):
        np.testing.assert_array_equal(backend.run([(step,)], [huge])[0][-200:, -200:].get(), corner)
    assert backend.extrema(huge) == (0, corner.max())
    del huge
    backend.cupy.get_default_memory_pool().free_all_blocks()
