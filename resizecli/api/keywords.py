"""Keyword arguments, in NumPy's order, become the parts of a request, which are x first."""

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from numbers import Real
from typing import Any, TypedDict

import numpy as np
from numpy.typing import DTypeLike

from resizecli.errors import RequestError
from resizecli.ops.resize.parsing import Box, Fill, Range, parse_gravity, parse_margin, parse_range
from resizecli.ops.resize.requests import DTYPES, Resize, StageKeywords, stages_for
from resizecli.ops.resize.stretch import Edges


class _ValueKeywords(TypedDict, total=False):
    filter: str | Sequence[str] | None
    down_filter: str | None
    up_filter: str | None
    cubic_a: float | None
    antialias: bool | None
    fill: float | Sequence[float] | str | None
    labels: bool
    dtype: Any  # NumPy's name for a type, or PyTorch's or JAX's.
    range: Sequence[float] | str | None
    clip: bool
    nodata: float | None
    device: str | None
    threads: int | None


class RegridKeywords(_ValueKeywords, total=False):
    alpha: bool


class SamplingKeywords(_ValueKeywords, StageKeywords, total=False):
    """What `resize`, `crop` and `load` all take. Each mirrors the flag of that name."""

    coords: str | None
    rounding: str | None
    border: str | None
    fit: str
    gravity: str | None
    margin: int | str | None
    no_enlarge: bool
    like: str | None
    linear_light: bool
    color: str | None
    out_layout: str | None


class ArrayKeywords(SamplingKeywords, total=False):
    alpha: bool
    layout: str | None


class ResizeKeywords(ArrayKeywords, total=False):
    roi: Sequence[Any] | None
    crop: Sequence[int] | None


class CropKeywords(ArrayKeywords, total=False):
    shape: Sequence[int] | Sequence[Sequence[int]] | None
    overhang: str | None
    at: Sequence[int] | None


class LoadKeywords(SamplingKeywords, total=False):
    roi: Sequence[Any] | None
    crop: Sequence[int] | None
    full_decode: bool
    orient: bool
    page: int | None
    series: int | None
    axes: str | None
    max_pixels: int
    srgb: bool
    background: str


def hashable(options: dict[str, Any], arrays: list[Any]) -> dict[str, Any]:
    """Put the values that can be written in several ways into the form that `resize_from` takes."""
    for name, value in options.items():
        if name in _READERS:
            options[name] = _READERS[name](value)
    if "dtype" in options:
        options["dtype"] = dtype(options["dtype"], arrays)
    return options


def resize_from(**options: Any) -> Resize:
    """`gravity` and `margin` are written as on the command line, and the keywords of stages become stages."""
    given = {name: options[name] for name in options.keys() & Resize.__annotations__.keys()}
    for name, parse in (("gravity", parse_gravity), ("margin", parse_margin)):
        if given.get(name) is not None:
            given[name] = parse(str(given[name]))
    if isinstance(given.get("filter"), tuple | list):  # One for each axis, in NumPy's order.
        given["filter"] = ",".join(map(str, given["filter"][::-1]))
    return Resize(**given, stages=stages_for(options))


def refuse_unknown(function: str, given: Mapping[str, Any], known: frozenset[str]) -> None:
    if not known.issuperset(given):
        raise TypeError(f"{function}() got an unexpected keyword argument {min(given.keys() - known)!r}")


def each(name: str, value: Any, depth: int, count: int) -> list[Any]:
    """A value for each of `count` arrays, from one for all, which is nested `depth` deep, or from a list of them."""
    if value is None or (type(value) is tuple and value and type(value[0]) is int):  # The commonest, kept quick.
        return [value] * count
    inner = value
    for _ in range(depth):
        if not _is_sequence(inner) or not len(inner):
            return [value] * count
        inner = inner[0]
        if inner is None:  # Only a list of regions may leave some out.
            break
    else:
        if not _is_sequence(inner):
            return [value] * count
    if len(value) != count:
        raise RequestError(
            f"`{name}` has {len(value)} entries for {count} array{'s' * (count != 1)}",
            hint="give one for all, or one for each",
        )
    return list(value)


def _is_sequence(value: Any) -> bool:
    return isinstance(value, tuple | list) or (isinstance(value, np.ndarray) and value.ndim > 0)


def integers(name: str, value: Any, count: int | None = None) -> tuple[int, ...]:
    try:
        numbers = tuple(map(operator.index, value))
    except TypeError:
        numbers = ()
    if len(numbers) not in ((count,) if count else (2, 3)):
        raise RequestError(
            f"`{name}` is {value!r}, but must be {count or '2 or 3'} whole numbers",
            hint="give one for each spatial axis, in the order ([depth,] height, width)",
        )
    return numbers


def lengths(name: str, value: Any, count: int | None = None) -> tuple[int, ...]:
    numbers = integers(name, value, count)
    if min(numbers) < 1:
        raise RequestError(f"`{name}` is {numbers}, but no length may be below 1", hint="give each length in pixels")
    return numbers


def box(value: Any, count: int) -> Box | None:
    return None if value is None else Box(lengths("crop", value, count)[::-1])


def edges(value: Any, count: int) -> Edges | None:
    if value is None:
        return None
    try:
        lo, hi = value
        lo, hi = tuple(map(float, lo)), tuple(map(float, hi))
    except (TypeError, ValueError):
        lo = hi = ()
    if not len(lo) == len(hi) == count:
        raise RequestError(
            f"`roi` is {value!r}, but must be (lo, hi), each of {count} numbers",
            hint="give pixel edges in the order of `shape`, such as ((0, 0), (100, 200.5))",
        )
    return lo[::-1], hi[::-1]


def fill(value: Any) -> Fill | None:
    return value if value is None or isinstance(value, str) else tuple(np.ravel(value).tolist())


def nodata(value: Any) -> float | None:
    """NaN is always the same object, so that a cached plan is found again."""
    if value is None:
        return None
    if not isinstance(value, Real):
        raise RequestError(f"`nodata` is {value!r}", hint="give one number, or math.nan")
    return math.nan if math.isnan(value) else np.asarray(value).item()


def dtype(value: DTypeLike | None, arrays: list[Any]) -> str | None:
    """None where nothing changes, so that types which can only be kept, such as int64, may be named."""
    if value is None:
        return None
    try:
        name = np.dtype(value).name
    except TypeError:
        name = str(value).removeprefix("torch.")  # The request refuses any other, and lists the choices.
    return None if name not in DTYPES and arrays and all(array.dtype.name == name for array in arrays) else name


def value_range(value: Any) -> Range | None:
    if value is None:
        return None
    if isinstance(value, str) and (value == "auto" or "%" in value):
        return parse_range(value)
    if not _is_sequence(value) or len(value) != 2:
        raise RequestError(f"`range` is {value!r}", hint="give (lo, hi), 'auto', or percentiles as in '0.5%:99.5%'")
    return float(value[0]), float(value[1])


def _as_tuple(value: Any) -> Any:
    value = value.tolist() if hasattr(value, "tolist") else value
    return tuple(np.ravel(value).tolist()) if isinstance(value, list) else value


_READERS: dict[str, Callable[[Any], Any]] = {"fill": fill, "nodata": nodata, "range": value_range}
_READERS |= dict.fromkeys(("mean", "std", "sharpen", "filter"), _as_tuple)
