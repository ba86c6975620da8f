"""Taking a picture apart into a pyramid, and putting it together again, as routines."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from resizecli.backends.base import Array, Backend
from resizecli.backends.plan import Convert, Gather, Light, Plan, Precision, Sum, X, Y, identity
from resizecli.errors import RequestError
from resizecli.image.samples import white_of
from resizecli.ops.layout import Layout
from resizecli.ops.pyramid import tables
from resizecli.ops.pyramid.labels import commonest_ids
from resizecli.ops.pyramid.scheme import Scheme
from resizecli.ops.resize import planner
from resizecli.ops.resize.requests import Box, Crop
from resizecli.ops.routine import Call, Level, Pointwise, Routine

Parts = dict[str, Array]  # By `PyramidArray.name`.


def decompose(scheme: Scheme, picture: Array, turn: Plan = ()) -> Routine[Parts]:
    """The arrays of the pyramid of a picture that `turn` sets upright."""
    if turn:
        picture = yield Call(turn, picture)
    if scheme.kind == "gaussian":
        parts = {"level0": picture}
        for level in range(1, scheme.levels):
            parts[f"level{level}"] = picture = yield Call(_down(scheme, level - 1), picture, kept=True)
        return parts
    if scheme.like == "acl":
        return (yield from _arm_bands(scheme, picture))

    parts = {}
    if (nodata := _hidden_nodata(scheme)) is not None:
        picture = yield Call((Convert(scheme.level_type, nodata=(nodata, math.nan)),), picture)
    fine = yield from converted(picture, scheme.level_type)
    # A NaN would spread through the coarse levels and come back over the whole picture, so it stays in the finest band.
    smooth = (yield Pointwise(_without_holes, (fine,))) if scheme.bands and picture.dtype.kind == "f" else fine
    for level in range(scheme.bands):
        coarse = yield Call(_down(scheme, level), smooth, kept=True)
        subtract = _up(scheme, level, coarse.dtype, scheme.band_type, sign=-1)
        parts[f"band{level}"] = yield Call(subtract, coarse, fine)
        fine = smooth = coarse
    return parts | {"low": fine}


def gaussian_levels(scheme: Scheme, picture: Array, turn: Plan = ()) -> Routine[Parts]:
    """As `decompose`, for levels that are results. In blocks, each is made while the one before it is written."""
    if turn:
        picture = yield Call(turn, picture)
    picture = yield Level(picture)
    parts = {"level0": picture}
    for level in range(scheme.levels - 1):
        if scheme.labels:
            coarse = yield from commonest_ids(picture, scheme.halved(level), scheme.centred)
        else:
            coarse = yield Call(_down(scheme, level), picture)
        parts[f"level{level + 1}"] = picture = yield Level(coarse, picture)
    return parts


def rebuild(scheme: Scheme, parts: Mapping[str, Array], gains: Sequence[float] = ()) -> Routine[Array]:
    """The picture, saturated to its type. Without its corrections, Arm's pyramid gives Arm's own lossy result."""
    check_gains(scheme, gains)
    gains = [*gains, *[1.0] * (scheme.bands - len(gains))]
    working = _working_type(scheme, gains)
    picture = yield from converted(parts["low"], working)
    for level in reversed(range(scheme.bands)):
        band = yield from converted(parts[f"band{level}"], working, gains[level])
        if (correction := parts.get(f"correction{level}")) is not None:
            band = yield Call(_add(scheme, level, working, 1), (yield from converted(correction, working)), band)
        dtype = working if level else scheme.level_type
        arm_top = level == scheme.levels - 1
        add = _add(scheme, level, dtype, 1) if arm_top else _up(scheme, level, working, dtype, sign=1)
        picture = yield Call(add, picture, band, kept=level > 0)
    if (nodata := _hidden_nodata(scheme)) is not None:
        return (yield Call((Convert(scheme.dtype, nodata=(math.nan, nodata)),), picture))
    return (yield from converted(picture, scheme.dtype))


def turning(layout: Layout) -> Plan:
    """The plan that sets a stored picture upright: a crop that takes all of it."""
    if layout.orientation == 1:
        return ()
    sides = layout.shape[X], layout.shape[Y]
    return planner.plan(Crop(Box(sides[::-1] if layout.transposed else sides)), layout)


def check_gains(scheme: Scheme, gains: Sequence[float]) -> None:
    if len(gains) > scheme.bands:
        raise RequestError(
            f"{len(gains)} gains are too many for a pyramid of {scheme.bands} band{'s' * (scheme.bands != 1)}",
            "give at most one for each band, finest first",
        )
    if not all(map(math.isfinite, gains)):
        raise RequestError(f"the gains {', '.join(map(str, gains))} are not all finite", "give numbers such as 2,1.5,1")


def converted(array: Array, dtype: np.dtype, scale: float = 1.0) -> Routine[Array]:
    if array.dtype == dtype and scale == 1:
        return array
    return (yield Call((Convert(dtype, scale),), array))


def _hidden_nodata(scheme: Scheme) -> float | None:
    """The value that the bands hold as NaN, since floats would not come back exactly, as integers do."""
    return scheme.nodata if scheme.dtype.kind == "f" else None


def _without_holes(backend: Backend, array: Array) -> Array:
    filled = backend.without_holes(array)
    return array if filled is None else filled


def _arm_bands(scheme: Scheme, fine: Array) -> Routine[Parts]:
    """Arm subtracts the blurred level but adds back the enlarged next one. A correction is the difference."""
    parts = {}
    for level in range(scheme.levels):
        blurred = yield Call(_arm_blur(scheme, level, halving=False), fine)
        parts[f"band{level}"] = yield Call(_add(scheme, level, scheme.band_type, -1), blurred, fine)
        if level < scheme.levels - 1:
            fine = yield Call(_down(scheme, level), fine, kept=True)
            subtract = _up(scheme, level, fine.dtype, scheme.band_type, sign=-1)
            parts[f"correction{level}"] = yield Call(subtract, fine, blurred)
    parts["low"] = yield from converted(blurred, scheme.band_type)
    return parts


# A back end reuses its preparations for a plan that it has seen before.
@tables.cached
def _down(scheme: Scheme, level: int) -> Plan:
    """From this level to the next."""
    shape, precision = scheme.shape_at(level), _precision(scheme.level_type, 4 * len(scheme.axes))
    if scheme.like == "acl":
        return _arm_blur(scheme, level, halving=True)
    weights = {axis: tables.reducing(shape[axis], precision) for axis in scheme.halved(level)}
    return (Sum(weights, scheme.level_type, precision, **_loading(scheme)),)


@tables.cached
def _up(scheme: Scheme, level: int, source: np.dtype, result: np.dtype, sign: int) -> Plan:
    """Enlarge the next level to this one's size, and add it to the operand or take it away."""
    shape = scheme.shape_at(level)
    if scheme.like == "acl":
        return (Sum({axis: tables.arm_expanding(shape[axis]) for axis in scheme.axes}, result, sign=sign),)
    precision = _precision(source, 3 * len(scheme.axes))
    weights = {axis: tables.expanding(shape[axis], precision) for axis in scheme.halved(level)}
    return (Sum(weights, result, precision, sign=sign),)


@tables.cached
def _add(scheme: Scheme, level: int, result: np.dtype, sign: int) -> Plan:
    shape = scheme.shape_at(level)
    return (Sum({axis: identity(shape[axis]) for axis in scheme.axes}, result, sign=sign),)


@tables.cached
def _arm_blur(scheme: Scheme, level: int, halving: bool) -> Plan:
    shape, padded = scheme.shape_at(level), scheme.fill is not None
    weights = {axis: tables.arm_blurring(shape[axis], padded, halving) for axis in scheme.axes}
    blur = Sum(weights, scheme.dtype, bias=0.0, **_loading(scheme))
    if not padded:
        return (blur,)
    fill = np.full(shape[-1], scheme.fill, scheme.dtype)
    return Gather({axis: tables.padding(shape[axis]) for axis in scheme.axes}, fill), blur


def _loading(scheme: Scheme) -> dict[str, Any]:
    """How a blur treats no-data or alpha. Bands filter no-data as any other value, since they give it back exactly."""
    if scheme.nodata is not None and scheme.kind == "gaussian":
        return {"nodata": (scheme.nodata, scheme.nodata)}
    return {"light": Light(white_of(scheme.dtype), alpha=True)} if scheme.alpha else {}


def _precision(dtype: np.dtype, fraction_bits: int) -> Precision:
    """The narrower number type if it holds every sum of these samples exactly."""
    narrow = dtype.itemsize <= 4 if dtype.kind == "f" else 8 * dtype.itemsize + fraction_bits <= 24
    return "float32" if narrow else "float64"


def _working_type(scheme: Scheme, gains: Sequence[float]) -> np.dtype:
    """Wide enough that only the finished picture is saturated."""
    dtype = scheme.band_type
    if dtype.kind == "i" and dtype.itemsize < 8:
        reach = 2 ** (8 * scheme.dtype.itemsize) * (scheme.levels + sum(map(abs, gains)))
        if reach > np.iinfo(dtype).max:
            return np.dtype(f"i{2 * dtype.itemsize}")
    return dtype
