"""What the user asks for, x first. An option that is None is left to `like`. No array library is imported here.

A request that is impossible for any picture raises RequestError as it is made.
"""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypedDict

from resizecli.errors import RequestError
from resizecli.filters.curves import NAMES
from resizecli.ops.resize.parsing import (
    Box,
    Corners,
    Fill,
    Gravity,
    Margin,
    Range,
    Region,
    Size,
    parse_fill,
    parse_range,
    parse_spacing,
)
from resizecli.sampling.presets import PRESETS, preset_for

__all__ = ["Box", "Corners", "Crop", "Region", "Request", "Resize", "Size"]
__all__ += ["parse_fill", "parse_range", "parse_spacing"]

ALIASES = {"bilinear": "linear", "bicubic": "cubic", "lanczos3": "lanczos", "undefined": "replicate"}
FILTERS = (*NAMES, "lanczos3", "bilinear", "bicubic")
FITS = ("inside", "outside", "cover", "contain", "fill")
COORDS = ("half-pixel", "align-corners", "asymmetric", "pytorch-half-pixel")
ROUNDINGS = ("half-up", "half-down", "floor", "ceil")
BORDERS = ("replicate", "constant", "renormalize", "reflect", "wrap", "undefined")
LIKES = tuple(PRESETS)
DTYPES = ("uint8", "int8", "uint16", "int16", "uint32", "int32", "float16", "float32", "float64")
OVERHANGS = ("error", "fill", "clip")

_CHOICES = {
    "fit": FITS,
    "filter": FILTERS,
    "down_filter": FILTERS,
    "up_filter": FILTERS,
    "coords": COORDS,
    "rounding": ROUNDINGS,
    "border": BORDERS,
    "like": LIKES,
    "color": ("rgb", "gray"),
    "dtype": DTYPES,
    "overhang": OVERHANGS,
}


def _check_choices(request: "Request") -> None:
    for name, value in vars(request).items():
        if value is not None and name in _CHOICES and value not in _CHOICES[name]:
            if (
                name == "filter"
                and isinstance(value, str)
                and value.count(",") < 3
                and {*value.split(",")} <= {*FILTERS}
            ):
                continue
            raise RequestError(f"unknown {name} {value!r}", hint=f"choose from {', '.join(_CHOICES[name])}")


class Stage(NamedTuple):
    """A further operation, which `routine` runs before or after the resize. Its name and values are its journal key."""

    name: str  # Of its module in `ops`.
    values: tuple[float, ...] = ()
    chooses: bool = False  # It comes first, and decides from the whole source, exactly decoded, what the result shows.
    resizes: bool = False  # Its choice may change the size of the result.


class Onto(NamedTuple):
    """Another grid. The source's axes are already in the order that lies nearest to its own."""

    lengths: tuple[int, ...]
    matrix: tuple[tuple[float, ...], ...]  # 3 x 4, from the index of one of its samples to the source's.
    oblique: bool
    grid: Any = None  # As the result is to state it.

    def footprint(self, axis: int) -> float:
        """How far one of its samples extends along this axis of the source."""
        return math.hypot(*(slope for slope, n in zip(self.matrix[axis], self.lengths, strict=False) if n > 1))


class StageKeywords(TypedDict, total=False):
    """The options of stages, as the Python API takes them."""

    trim: bool
    trim_tolerance: float | None
    sharpen: float | tuple[float, float] | None
    mean: float | Iterable[float] | None
    std: float | Iterable[float] | None


def stages_for(options: Mapping[str, Any]) -> tuple[Stage, ...]:
    """The stages that these flags or keywords ask for, in the order in which they run."""
    stages = []
    if isinstance(span := options.get("range"), str) and "%" in span:
        stages.append(Stage("percentiles", tuple(map(float, span.replace("%", "").split(":"))), chooses=True))
    if (tolerance := options.get("trim_tolerance")) is not None or options.get("trim"):
        hint = "give a percentage from 0 to below 100, such as 10"
        values = _values("--trim-tolerance", 5 if tolerance is None else tolerance, [(0, 99.99)], hint)
        stages.append(Stage("trim", values, chooses=True, resizes=True))
    if options.get("gravity") == "auto":
        stages.append(Stage("attention", chooses=True))
    if (sharpen := options.get("sharpen")) is not None:
        hint = "give an amount from 0 to 20, such as 0.5, and perhaps a sigma from 0.1 to 50 pixels"
        amount, sigma, *_ = *_values("--sharpen", sharpen, [(0, 20), (0.1, 50)], hint), 0.6
        stages += [Stage("sharpen", (amount, sigma))] if amount else []
    if options.get("mean") is not None or options.get("std") is not None:
        stages.append(_normalizing(options.get("mean"), options.get("std"), options.get("dtype")))
    return tuple(stages)


def _normalizing(mean: Any, std: Any, dtype: str | None) -> Stage:
    if dtype and not dtype.startswith("float"):
        raise RequestError(f"--mean and --std give floats, but the type is {dtype}", hint="pass --dtype float32")
    hint, most = "give one number{}, or one for each channel, for values that run from 0 to 1", 4096
    means = _values("--mean", 0 if mean is None else mean, [(-1e30, 1e30)] * most, hint.format(""))
    deviations = _values("--std", 1 if std is None else std, [(1e-30, 1e30)] * most, hint.format(" above 0"))
    count = max(len(means), len(deviations))
    if {len(means), len(deviations)} - {1, count}:
        raise RequestError(f"--mean has {len(means)} values, but --std has {len(deviations)}", hint.format(""))
    return Stage("normalize", means * (count // len(means)) + deviations * (count // len(deviations)))


def _values(flag: str, given: Any, limits: list[tuple[float, float]], hint: str) -> tuple[float, ...]:
    """Read a number, a sequence of them, or text with commas between them. Later ones may be left out."""
    parts = given.removesuffix("%").split(",") if isinstance(given, str) else given
    try:
        values = tuple(map(float, parts if isinstance(parts, list | tuple) else [parts]))
    except (TypeError, ValueError):
        values = ()
    within = all(low <= value <= high for value, (low, high) in zip(values, limits, strict=False))
    if not (within and 0 < len(values) <= len(limits)):
        raise RequestError(f"{flag} cannot be {given!r}", hint=hint)
    return values


@dataclass(frozen=True)
class Resize:
    """With neither a size nor a spacing, nothing is scaled, and the other options still apply."""

    size: Size | None = None
    spacing: tuple[float, ...] | None = None
    spacing_unit: str | None = None  # None is the file's own.
    onto: Onto | None = None  # Instead of a size, and of all other geometry.
    fit: str | None = None
    gravity: Gravity | None = None
    margin: Margin | None = None
    stages: tuple[Stage, ...] = ()
    no_enlarge: bool = False
    crop: Box | None = None
    roi: Region | None = None
    filter: str | None = None  # One name, or one for each axis with commas between them.
    down_filter: str | None = None
    up_filter: str | None = None
    cubic_a: float | None = None
    antialias: bool | None = None
    coords: str | None = None
    rounding: str | None = None
    border: str | None = None
    fill: Fill | None = None
    color: str | None = None  # What the caller will turn the result into, and so what the fill is given in.
    like: str | None = None
    premultiply: bool | None = None  # Of a layout with alpha.
    full_decode: bool = False
    labels: bool = False
    linear_light: bool = False
    dtype: str | None = None
    range: Range | None = None
    clip: bool = False  # Hold the result to the source's least and greatest values.

    def __post_init__(self) -> None:
        _check_choices(self)
        if self.size and self.spacing:
            raise RequestError("--size and --spacing both set the size", hint="give one of them")
        if self.margin and self.crop:
            raise RequestError("--crop would cut off what --margin adds", hint="use --fit cover with --margin")
        implied = self.size and self.size.fit
        if implied and self.fit not in (None, implied) and (implied, self.fit) != ("outside", "cover"):
            raise RequestError(
                f"the suffix of size {self.size} means --fit {implied}, but --fit {self.fit} is given",
                hint="leave one of them out",
            )
        if self.cubic_a is not None and not -3 <= self.cubic_a <= 1:
            raise RequestError(f"--cubic-a is {self.cubic_a}, outside -3 to 1", hint="usual values are -0.5 and -0.75")
        if isinstance(self.range, tuple) and not 0 < abs(self.range[1] - self.range[0]) < math.inf:
            raise RequestError(
                f"--range runs from {self.range[0]:g} to {self.range[1]:g}", hint="give two different, finite ends"
            )
        if self.roi:
            coords = self.coords or preset_for(self.like, self.antialias, None).coords
            if coords != "half-pixel":
                raise RequestError(
                    f"--roi needs half-pixel coordinates, but these are {coords}",
                    hint="pass --coords half-pixel, or crop to whole pixels instead",
                )
        if self.labels:
            self._check_labels()

    @property
    def normalizes(self) -> bool:
        return bool(self.stages) and self.stages[-1].name == "normalize"

    def _check_labels(self) -> None:
        for name in (*(self.filter or "nearest").split(","), self.down_filter, self.up_filter):
            if name not in (None, "nearest"):
                raise RequestError(
                    f"--labels samples with nearest, but the filter is {name}, which would invent values",
                    hint="leave the filter out",
                )
        if self.range:
            raise RequestError("--labels keeps every value, but --range would change them", hint="leave one out")


@dataclass(frozen=True)
class Crop:
    """One of `box`, `corners` and `region` says where. `resize` follows, and holds any change of type."""

    box: Box | None = None
    corners: Corners | None = None
    region: Region | None = None  # Rounded outward to whole pixels.
    gravity: Gravity | None = None
    overhang: str | None = None  # None is "fill" if there is a fill, and otherwise "error".
    fill: Fill | None = None
    canvas: Box | None = None
    resize: Resize | None = None

    def __post_init__(self) -> None:
        _check_choices(self)
        if (given := 3 - [self.box, self.corners, self.region].count(None)) != 1:
            raise RequestError(f"a crop needs one box, but has {given}", hint="give --box, --corners or --boxes")


Request = Resize | Crop

_UNSCALED = Resize()


def scaling_of(request: Request) -> Resize:
    return (request.resize or _UNSCALED) if isinstance(request, Crop) else request


def with_gravity(request: Request, gravity: Gravity) -> Request:
    scaling = replace(scaling_of(request), gravity=gravity)
    return replace(request, gravity=gravity, resize=scaling) if isinstance(request, Crop) else scaling
