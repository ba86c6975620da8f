"""A plan run in blocks gives exactly what it gives whole."""

import math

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
