"""What a pyramid consists of, which a request and a layout decide without any pixels."""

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
    axes: tuple[int, ...] = (X, Y)  # Those that are halved: x, y and perhaps z.
    kind: str = "laplacian"
    like: str = "opencv"
    alpha: bool = False
    fill: int | None = None  # Arm's constant border.
    nodata: float | None = None
    labels: bool = False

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
            lengths[axis] = -(-lengths[axis] >> level)
        return tuple(lengths)

    def placement(self, level: int) -> tuple[tuple[float, ...], tuple[float, ...]]:
        """The scale and the offset that take the picture's pixel edges to this level's."""
        offsets = []
        for axis in self.axes:
            offset, length = 0.0, self.shape[axis]
            for _ in range(level):
                phase = arm_phase(length) if self.like == "acl" else 0
                offset, length = (offset - phase) / 2 + 0.25, half(length)
            offsets.append(offset)
        return (0.5**level,) * len(self.axes), tuple(offsets)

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
    if dtype.kind not in "iuf" or dtype.itemsize > (8 if dtype.kind == "f" else 4):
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
    levels = _count_levels(request.levels, [shape[axis] for axis in axes])
    fill = int(request.fill or 0) if constant else None
    scheme = Scheme(tuple(shape), dtype, levels, axes, request.kind, request.like, layout.alpha, fill)
    return replace(scheme, nodata=source_nodata(layout), labels=layout.labels)


def _count_levels(asked: int | None, sides: list[int]) -> int:
    if asked is None:
        levels, side = 1, min(sides)
        while (side := half(side)) >= SMALLEST_DEFAULT_SIDE:
            levels += 1
        return levels
    most = 1 + (max(sides) - 1).bit_length()
    if asked > most:
        raise RequestError(
            f"{asked} levels are too many for {'x'.join(map(str, sides))}, which is down to one pixel with {most}",
            f"pass --levels {most} or fewer",
        )
    return int(asked)
