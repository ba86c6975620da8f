"""What a pyramid consists of, which a request and a layout decide without any pixels."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from resizecli.backends.plan import Shape, X, Y
from resizecli.errors import RequestError
from resizecli.ops.layout import Layout
from resizecli.ops.pyramid.request import PyramidRequest
from resizecli.ops.pyramid.tables import arm_phase, half
from resizecli.ops.resize.values import source_nodata

SMALLEST_DEFAULT_SIDE = 16

Role = Literal["level", "band", "low", "correction"]
Halvings = tuple[tuple[int, ...], ...]  # For each level but the last, the axes that are halved to make the next.


@dataclass(frozen=True)
class PyramidArray:
    """One array of a pyramid."""

    role: Role
    level: int  # How often the picture was halved.
    shape: Shape
    dtype: np.dtype

    @property
    def name(self) -> str:
        return self.role if self.role == "low" else f"{self.role}{self.level}"


@dataclass(frozen=True)
class Scheme:
    """A pyramid of one upright array, of this shape and type."""

    shape: Shape
    dtype: np.dtype
    levels: int
    axes: tuple[int, ...] = (X, Y)  # Those that may be halved: x, y and perhaps z.
    kind: str = "laplacian"
    like: str = "opencv"
    alpha: bool = False
    fill: int | None = None  # Arm's constant border.
    nodata: float | None = None
    labels: bool = False
    centred: bool = False  # Labels lie on a Gaussian level's grid, as those that go with a picture must.
    halvings: Halvings | None = None  # None: all of `axes`, each time.

    def halved(self, level: int) -> tuple[int, ...]:
        """The axes along which the next level is shorter than this one."""
        return self.axes if self.halvings is None else self.halvings[level]

    def times_halved(self, axis: int, level: int) -> int:
        return sum(axis in self.halved(finer) for finer in range(level))

    @property
    def level_type(self) -> np.dtype:
        """Of the Gaussian levels. Bands of float16 would lose what they are there to keep."""
        return np.dtype(np.float32) if self.kind == "laplacian" and self.dtype == np.float16 else self.dtype

    @property
    def band_type(self) -> np.dtype:
        return self.level_type if self.dtype.kind == "f" else np.dtype(f"i{2 * self.dtype.itemsize}")

    def shape_at(self, level: int) -> Shape:
        lengths = list(self.shape)
        for axis in self.axes:
            lengths[axis] = -(-lengths[axis] >> self.times_halved(axis, level))
        return tuple(lengths)

    def placement(self, level: int) -> tuple[tuple[float, ...], tuple[float, ...]]:
        """The scale and the offset that take the picture's pixel edges to this level's."""
        scales, offsets = tuple(0.5 ** self.times_halved(axis, level) for axis in self.axes), []
        if self.labels and self.kind == "gaussian" and not self.centred:  # Its blocks begin where the picture does.
            return scales, (0.0,) * len(scales)
        for axis in self.axes:
            offset, length = 0.0, self.shape[axis]
            for _ in range(self.times_halved(axis, level)):
                phase = arm_phase(length) if self.like == "acl" else 0
                offset, length = (offset - phase) / 2 + 0.25, half(length)
            offsets.append(offset)
        return scales, tuple(offsets)

    @property
    def bands(self) -> int:
        if self.kind == "gaussian":
            return 0
        return self.levels if self.like == "acl" else self.levels - 1

    @property
    def parts(self) -> list[PyramidArray]:
        """In the order in which files hold them."""

        def series(role: Role, levels: range, dtype: np.dtype) -> list[PyramidArray]:
            return [PyramidArray(role, level, self.shape_at(level), dtype) for level in levels]

        if self.kind == "gaussian":
            return series("level", range(self.levels), self.dtype)
        arm, top = self.like == "acl", self.levels - 1
        return [
            *series("band", range(self.bands), self.band_type),
            *series("low", range(top, self.levels), self.band_type if arm else self.level_type),
            *series("correction", range(top if arm else 0), self.band_type),
        ]

    def check(self, part: PyramidArray, shape: Shape, dtype: np.dtype) -> None:
        """Refuse an array that cannot stand for this part. An edit may well have changed its type."""
        if tuple(shape) != part.shape:
            raise RequestError(
                f"{part.name} is {self.spell(shape)}, but this pyramid needs {self.spell(part.shape)}",
                "an edited level must keep its size and its channels",
            )
        if dtype.kind not in "iuf":
            raise RequestError(f"{part.name} holds {dtype}, not real numbers", f"save it as {part.dtype}")
        if dtype.kind == "u" and part.role in ("band", "correction"):
            raise RequestError(
                f"{part.name} is {dtype}, so it has lost its negative values", f"save it as {part.dtype} or as floats"
            )

    @staticmethod
    def spell(shape: Shape) -> str:
        *sides, channels = shape or (1,)
        return f"{'x'.join(map(str, sides[::-1])) or 1} with {channels} channel{'s' * (channels != 1)}"


def scheme_for(request: PyramidRequest, layout: Layout) -> Scheme:
    """The pyramid of the picture as it is displayed."""
    shape, dtype = list(layout.shape), layout.dtype
    if layout.transposed:
        shape[X], shape[Y] = shape[Y], shape[X]
    if 0 in shape:
        raise RequestError(f"the array of shape {layout.shape} is empty", "a pyramid needs at least one pixel")
    copies_ids = layout.labels and request.kind == "gaussian"
    if dtype.kind not in "iuf" or dtype.itemsize > (8 if dtype.kind == "f" or copies_ids else 4):
        raise RequestError(
            f"{dtype} samples cannot be filtered exactly", "convert them to floats, or to integers of at most 32 bits"
        )
    if request.like == "acl" and dtype != np.uint8:
        raise RequestError(
            f"Arm's pyramid takes uint8 samples, but these are {dtype}",
            "drop --like acl, or convert them first with `resize -s 100% --dtype uint8 --range auto`",
        )
    axes: tuple[int, ...] = (X, Y)
    if request.volume:
        if layout.depth_axis is None:
            raise RequestError("this picture has no depth to halve", "drop --volume, or name a Z axis with --axes")
        axes += (layout.depth_axis,)
    constant = request.border == "constant" or request.fill is not None
    sides, halvings = {axis: shape[axis] for axis in axes}, None
    if request.volume:
        halvings = _by_voxel_shape(sides, layout, 1 if request.levels else SMALLEST_DEFAULT_SIDE)
    levels = _count_levels(request.levels, list(sides.values()), halvings)
    fill = int(request.fill or 0) if constant else None
    scheme = Scheme(tuple(shape), dtype, levels, axes, request.kind, request.like, layout.alpha, fill)
    return replace(
        scheme, nodata=source_nodata(layout), labels=layout.labels, halvings=halvings and halvings[: levels - 1]
    )


def _by_voxel_shape(sides: Mapping[int, int], layout: Layout, smallest: int) -> Halvings:
    """Halve each axis whose voxels are about the finest, until none can be halved and stay `smallest` long."""
    x, y, z = layout.spacing
    spacing = ((y, x, z) if layout.transposed else (x, y, z)) if x and y and z else (1.0, 1.0, 1.0)
    lengths, steps, halvings = dict(sides), dict(zip(sides, spacing, strict=True)), []
    while free := [axis for axis, length in lengths.items() if length > half(length) >= smallest]:
        finest = min(steps[axis] for axis in free)
        # Beyond this ratio, halving only the finer axis brings the two closer.
        halvings.append(tuple(axis for axis in free if steps[axis] <= finest * math.sqrt(2)))
        for axis in halvings[-1]:
            lengths[axis], steps[axis] = half(lengths[axis]), 2 * steps[axis]
    return tuple(halvings)


def _count_levels(asked: int | None, sides: list[int], halvings: Halvings | None) -> int:
    most = 1 + ((max(sides) - 1).bit_length() if halvings is None else len(halvings))
    if asked is None and halvings is not None:
        return most
    if asked is None:
        levels, side = 1, min(sides)
        while (side := half(side)) >= SMALLEST_DEFAULT_SIDE:
            levels += 1
        return levels
    if asked > most:
        raise RequestError(
            f"{asked} levels are too many for {'x'.join(map(str, sides))}, which is down to one pixel with {most}",
            f"pass --levels {most} or fewer",
        )
    return int(asked)
