"""A small job for each pixel kernel, whose results on one back end are compared with the CPU's."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from resizecli.backends.base import Backend
from resizecli.backends.formula_weights import FormulaWeights
from resizecli.backends.pixels import Form
from resizecli.backends.plan import (
    POSITION_BITS,
    Convert,
    Gather,
    Light,
    Picks,
    Plan,
    Precision,
    Sum,
    Warp,
    Weights,
    X,
    Y,
)
from resizecli.filters.curves import CURVES, NUMBERS, Formula

Z = -4


class Check(NamedTuple):
    name: str
    fault: str | None  # What went wrong, as the rest of a sentence that starts with the name.

    @classmethod
    def within(cls, name: str, error: float, tolerance: float) -> "Check":
        fault = f"differs from the CPU by {error:g}, where {tolerance:g} is allowed"
        return cls(name, None if error <= tolerance else fault)


class Case(NamedTuple):
    name: str
    plan: Plan
    pixels: np.ndarray
    tolerance: float
    operand: np.ndarray | None = None


def _binomial(length: int, outputs: int, precision: Precision = "float32") -> Weights:
    first = np.linspace(0, length - 5, outputs).round().astype(np.int32)
    weights = np.tile(np.array([1, 4, 6, 4, 1], precision) / 16, (outputs, 1))
    return Weights(length, first, weights, length / outputs, 1.0)


def _halving(name: str, length: int, stretch: int) -> Weights:
    """A table that the back end works out for itself."""
    radius = CURVES[name].radius
    formula = Formula(NUMBERS[name], 0, 0, length, 2.0, 0.5, radius, stretch, -0.5, 0.0)
    return FormulaWeights(formula, length, length // 2, int(2 * radius * stretch), False)


def probe(backend: Backend) -> None:
    """Shrink a small flat picture with the kernels that photographs use. Raises whatever goes wrong."""
    flat = np.full((16, 16, 3), 99, np.uint8)
    plan = (Sum(dict.fromkeys((Y, X), _halving("lanczos", 16, 2)), flat.dtype),)
    (result,) = backend.download(backend.run([plan], backend.upload([flat])))
    if (result != 99).any():
        raise RuntimeError("a test picture came out wrong")


def _cases() -> Iterator[Case]:
    noise = np.random.default_rng(0).random((6, 40, 300, 4))
    picture = (noise[0] * 256).astype(np.uint8)
    down, up = {Y: _binomial(40, 20), X: _binomial(300, 150)}, {Y: _binomial(40, 61), X: _binomial(300, 451)}
    for name, scale, tolerance in (("uint8", 256, 0), ("uint16", 65536, 0), ("float16", 1, 1e-3), ("float32", 1, 1e-5)):
        pixels = (noise[0] * scale).astype(name)
        yield Case(f"shrink {name}", (Sum(down, pixels.dtype),), pixels, tolerance)
    yield Case("enlarge", (Sum(up, picture.dtype),), picture[..., :3], 0)
    for name, stretch in (("linear", 1), ("cubic", 1), ("lanczos", 2)):
        halving = {Y: _halving(name, 40, stretch), X: _halving(name, 300, stretch)}
        yield Case(f"{name} filter", (Sum(halving, picture.dtype, "fixed"),), picture[..., :3], 1)
    volume = noise.astype(np.float32)
    yield Case("volume", (Sum({**down, Z: _binomial(6, 3)}, volume.dtype),), volume, 1e-5)
    yield Case("float64", (Sum({X: _binomial(300, 99, "float64")}, noise.dtype, "float64"),), noise[0], 1e-12)
    yield Case("alpha and linear light", (Sum(down, picture.dtype, light=Light(255, True, True)),), picture, 1)
    yield Case("pyramid band", (Sum(up, np.dtype(np.int16), sign=-1),), picture, 0, np.resize(picture, (61, 451, 4)))
    flip = {X: Picks(300, np.arange(299, -2, -1, dtype=np.int32))}
    yield Case("gather", (Gather(flip, np.arange(4, dtype=np.uint8), transpose=True),), picture, 0)
    yield Case("no-data", (Sum(down, picture.dtype, nodata=(0.0, 0.0)),), picture // 128 * picture, 1)
    slant = np.array([[0.9, 0.3, 0, -2], [-0.05, 1, 0.2, 3], [0.01, -0.03, 1, 0]]) * 2**POSITION_BITS
    matrix = tuple(map(tuple, slant.astype(np.int64).tolist()))
    for name, taps in (("nearest", 1), ("linear", 2), ("cubic", 4)):
        warp = Warp(matrix, (300, 40, 6), (90, 20, 5), Z, (taps,) * 3, volume.dtype, (7,) * 4)
        yield Case(f"oblique {name}", (warp,), volume, 1e-5)
    yield Case("convert", (Convert(np.dtype(np.int16), 100.5, -3000),), picture, 0)


def _results(backend: Backend) -> Iterator[tuple[str, np.ndarray, float]]:
    for case in _cases():
        operands = backend.upload([] if case.operand is None else [case.operand])
        (result,) = backend.download(backend.run([case.plan], backend.upload([case.pixels]), operands))
        yield case.name, result, case.tolerance
    a, b, mask = backend.upload(list(np.random.default_rng(0).random((3, 40, 300, 3), np.float32)))
    yield "mix", backend.download([backend.mix(a, b, mask)])[0], 1e-5
    yield (
        "per pixel",
        backend.download([backend.per_pixel("grey", Form(3, 3), [backend.zeros((40, 300, 1), a.dtype), a])])[0],
        0,
    )
    (holed,) = backend.upload([np.array([0.5, np.nan, np.inf, -np.inf], np.float32)])
    yield "holes", backend.download([backend.without_holes(holed)])[0], 0
    yield "extrema", np.array(backend.extrema(a)), 0


def kernel_checks(backend: Backend, cpu: Backend) -> Iterator[Check]:
    for (name, actual, tolerance), (_, expected, _) in zip(_results(backend), _results(cpu), strict=True):
        yield Check.within(name, abs(actual.astype(np.float64) - expected).max(), tolerance)
