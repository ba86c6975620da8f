"""A plan run in blocks gives exactly what it gives whole."""

import math
from dataclasses import replace

import numpy as np
import pytest

from resizecli.backends import open_backend
from resizecli.backends.plan import X, Y
from resizecli.image.lazy import Stored, block_shape, extent, tiles, whole
from resizecli.ops import blocks
from resizecli.ops.blocks import Computed
from resizecli.ops.layout import Layout
from resizecli.ops.lazily import LazyDriver
from resizecli.ops.resize import planner
from resizecli.ops.resize.requests import Resize, Size
from resizecli.ops.resize.routine import resize
from resizecli.ops.routine import Extrema
from tests.volumes import noise


def recorded(pixels, reads):
    def read(region):
        reads.append(region)
        return pixels[region]

    return Stored(read, pixels.shape, pixels.dtype)


def halving(shape, **options):
    layout = Layout(shape, np.dtype(np.uint16), -4 if len(shape) > 3 else None)
    return planner.plan(Resize(size=Size.parse("50%x50%x50%" if len(shape) > 3 else "50%"), **options), layout)


def unread(shape, grain=None):
    return Stored(None, shape, np.dtype(np.uint16), grain)


@pytest.mark.parametrize("seed", range(24))
def test_any_request_in_any_blocks_is_exact(seed, device):
    rng = np.random.default_rng(seed)
    deep, alpha = rng.random(2) < (0.5, 0.3)
    shape = (*[int(rng.integers(2, 12))] * int(deep), *rng.integers(9, 50, 2).tolist(), 4 if alpha else 1)
    pixels = noise(shape, "uint8" if alpha else rng.choice(["uint8", "uint16", "float32"]), seed)
    size = "x".join(map(str, rng.integers(3, 40, 3 if deep else 2)))
    request = Resize(
        size=Size.parse(size),
        fit=None if deep else str(rng.choice(["fill", "cover", "contain"])),
        filter=str(rng.choice(["lanczos", "linear", "nearest", "area"])),
        border=str(rng.choice(["replicate", "constant", "reflect", "wrap"])),
    )
    plan = planner.plan(
        request, Layout(shape, pixels.dtype, -4 if deep else None, bool(alpha), int(rng.integers(1, 9)))
    )
    backend = open_backend(device)
    (expected,) = backend.download(backend.run([plan], backend.upload([pixels])))

    computed = Computed(recorded(pixels, []), plan, backend, 1 << 30)
    actual = np.empty(computed.shape, computed.dtype)
    for region in tiles(whole(computed.shape), (*(-(-n // 2) for n in expected.shape[:-1]), shape[-1])):
        actual[region] = computed[region]

    np.testing.assert_array_equal(actual, expected, strict=True)


@pytest.mark.parametrize("border", ["replicate", "wrap"])
def test_no_read_exceeds_the_budget_even_in_a_chain(border):
    pixels, reads, backend = noise((300, 400, 1)), [], open_backend("cpu")
    first, second = halving(pixels.shape, border=border), halving((150, 200, 1), border=border)

    chain = Computed(Computed(recorded(pixels, reads), first, backend, 60_000), second, backend, 60_000)

    np.testing.assert_array_equal(chain[whole(chain.shape)], backend.run([first + second], [pixels])[0])
    assert max(pixels[region].nbytes for region in reads) <= 30_000


@pytest.mark.parametrize("shape", [(640, 1024, 1024, 1), (20, 8192, 8192, 1), (30000, 30000, 1), (20000, 200, 200, 1)])
def test_blocks_fit_and_read_little_twice(shape):
    plan = halving(shape)
    computed = Computed(unread(shape), plan, None, 128 << 20)

    block = block_shape(computed, computed.budget)

    assert computed.cost(block)[0] <= computed.budget
    needed = (blocks.narrow(plan, region)[0] for region in tiles(whole(computed.shape), block))
    assert sum(math.prod(extent(region)) for region in needed) <= 1.2 * math.prod(shape)


def test_blocks_follow_the_grain_of_the_source():
    shape = (400, 2048, 2048, 1)
    computed = Computed(unread(shape, (1, 16, 2048, 1)), halving(shape), None, 64 << 20)

    assert block_shape(computed, computed.budget)[X] == 1024


def test_blocks_keep_to_a_unit_or_to_the_order_of_the_file():
    shape = (400, 2048, 2048, 1)
    computed = Computed(unread(shape), halving(shape), None, 256 << 20)

    assert not np.mod(computed.best_block((8, 256, 256, 1), False), (8, 256, 256, 1)).any()
    assert computed.best_block((1, 1, 1, 1), True)[Y:] == (1024, 1024, 1)


def test_extrema_pass_over_blocks_with_no_finite_value():
    pixels = np.full((40, 40, 1), np.nan, np.float32)
    pixels[3, 3], pixels[30, 30], pixels[31, 31] = 5, 7, np.inf

    def routine():
        return (yield Extrema(recorded(pixels, []), skip_alpha=False))

    assert LazyDriver(None, 1000, None, 1, lambda _: None).run(routine()) == (5, 7)


def in_memory_spool(shape, dtype):
    pixels = np.full(shape, 99, dtype)
    return recorded(pixels, []), pixels.__setitem__


STRONG = {  # A source's shape, the result's size, and the block that is decoded whole.
    "volume": ((90, 70, 80), "3x4x2", None),
    "volume of compressed planes": ((150, 40, 50), "2x3x2", (1, 40, 50)),
    "volume of chunks": ((64, 64, 96), "3x2x3", (8, 16, 16)),
    "depth alone": ((400, 30, 40), "40x30x3", (1, 30, 40)),
    "planes alone": ((3, 300, 400), "4x3x3", (1, 4, 400)),
    "planes more than depth": ((8, 200, 300), "4x3x5", (1, 4, 300)),
    "plane": ((600, 700), "5x3", (3, 700)),
    "height alone": ((3000, 150), "150x4", (3, 150)),
    "width, while the height grows": ((8, 40000), "3x13", None),
}


@pytest.mark.parametrize("seed", range(3 * len(STRONG)))
def test_a_strong_shrink_is_exact_within_the_budget_and_two_readings(seed):
    rng, backend, reads = np.random.default_rng(seed), open_backend("cpu"), []
    shape, size, grain = list(STRONG.values())[seed // 3]
    dtype, channels = [("uint16", 1), ("uint8", 4), ("float32", 1)][seed % 3]
    pixels = noise((*shape, channels), dtype, seed)
    if dtype == "float32":
        pixels.flat[0] = np.nan
    request = Resize(
        size=Size.parse(size),
        fit="fill",
        filter=str(rng.choice(["lanczos", "linear"])),
        border=str(rng.choice(["replicate", "reflect", "constant"])),
        linear_light=channels == 4 and seed % 2 == 0,
    )
    layout = Layout(pixels.shape, pixels.dtype, -4 if len(shape) > 2 else None, channels == 4, 1 + seed % 4)
    grain, budget = (*(grain or [1] * len(shape)), channels), pixels.nbytes // 6
    source = replace(recorded(pixels, reads), grain=grain)

    result = LazyDriver(backend, budget, in_memory_spool, 1, lambda _: None).run(resize(request, layout, source))
    actual = np.empty(result.shape, result.dtype)
    for region in tiles(whole(result.shape), result.best_block((1,) * pixels.ndim, in_order=True)):
        actual[region] = result[region]

    np.testing.assert_array_equal(actual, backend.run([planner.plan(request, layout)], [pixels])[0], strict=True)
    assert max(pixels[region].nbytes for region in reads) <= budget // 2
    grains = ([-(-at.stop // n) - at.start // n for at, n in zip(region, grain, strict=True)] for region in reads)
    assert sum(map(math.prod, grains)) * math.prod(grain) <= 2 * pixels.size
