"""Sizes, boxes and regions as people type them, x first. No array library is imported here."""

import math
import re
from dataclasses import dataclass
from typing import Self

from resizecli.errors import RequestError

MAX_LENGTH = 2**31 - 1  # Tables index with 32 bits.

Fill = tuple[float, ...] | str  # One number, one for each channel, or a colour's name.
Range = tuple[float, float] | str  # Two values, "auto", or percentiles as in "0.5%:99.5%".
Gravity = str | tuple[float, float]  # One of GRAVITIES, or a focal point as fractions of the width and the height.
Margin = tuple[float, bool]  # A width, and whether it is a percentage.

GRAVITIES: tuple[str, ...] = ("centre", "center", "auto", "north", "south", "east", "west")
GRAVITIES += ("northeast", "northwest", "southeast", "southwest")

_NUMBER = r"(?:\d+\.?\d*|\.\d+)"


def _plain(text: str) -> str:
    return "".join(text.split()).lower().replace("×", "x")


def _joined(numbers: tuple[float, ...]) -> str:
    return ",".join(f"{number:.12g}" for number in numbers)


def _numbers(text: str, separator: str) -> tuple[float, ...]:
    """Finite numbers, or none at all if any is something else."""
    try:
        numbers = tuple(float(part) for part in text.split(separator))
    except ValueError:
        return ()
    return numbers if all(map(math.isfinite, numbers)) else ()


def _pair(text: str, what: str, example: str) -> tuple[tuple[float, ...], tuple[float, ...]]:
    first, _, second = text.partition(":")
    start, end = _numbers(first, ","), _numbers(second, ",")
    if len(start) not in (2, 3) or len(start) != len(end):
        raise RequestError(f"cannot read {text!r} as {what}", hint=f"write X0,Y0:X1,Y1, such as {example}")
    return start, end


@dataclass(frozen=True)
class Size:
    """Width, height and perhaps depth. A side that is None follows from the aspect ratio."""

    values: tuple[float | None, ...]
    percent: tuple[bool, ...] = (False, False, False)
    fit: str | None = None  # From a `^` or `!` suffix.
    no_enlarge: bool = False  # From a `>` suffix.
    name: str = ""  # As typed, less any suffix: what `{size}` stands for.

    def __post_init__(self) -> None:
        for value in self.values:
            if value is not None and not 0 < value <= MAX_LENGTH:
                raise RequestError(
                    f"size {self} has a side of {value:.12g}, but each must be above 0 and at most {MAX_LENGTH}",
                    hint="give a size such as 800x600, or 800x to let the height follow",
                )

    def __str__(self) -> str:
        return self.name or "x".join(
            "" if value is None else f"{value:.12g}{'%' * percent}"
            for value, percent in zip(self.values, self.percent, strict=False)
        )

    @classmethod
    def parse(cls, text: str) -> Self:
        plain = re.sub(r"(?<=\d)px", "", _plain(text))
        name = plain.rstrip(">^!")
        suffix, sides = plain[len(name) :], name.split("x")
        if len(sides) == 1:
            sides *= 2
        given = [side for side in sides if side]
        if (
            not given
            or (len(sides) > 2 and (len(sides), len(given)) != (3, 3))
            or not all(re.fullmatch(rf"-?\d{{1,18}}|-?{_NUMBER}%", side) for side in given)
            or ("^" in suffix and "!" in suffix)
        ):
            hint = "write it like 800x600, 800, 800x, x600, 50% or 256x256x64"
            if re.fullmatch(r"[^,]+(,[^,]+)+", name):
                hint = f"for several sizes, repeat the flag: -s {' -s '.join(name.split(','))}; a box is like 800x600"
            raise RequestError(f"cannot read {text!r} as a size", hint=hint)
        percent = tuple(side.endswith("%") for side in sides)
        if len(sides) == len(given) == 2 and percent[0] != percent[1]:  # ImageMagick would take both as percentages.
            raise RequestError(
                f"size {text!r} mixes pixels and a percentage",
                hint="give both sides in pixels, as in 800x600, or both with %, as in 50%x25%",
            )
        values = tuple(float(side[:-1]) if side.endswith("%") else int(side) if side else None for side in sides)
        fit = "outside" if "^" in suffix else "fill" if "!" in suffix else None
        return cls(values, percent, fit, ">" in suffix, name)


@dataclass(frozen=True)
class Box:
    """Whole pixels. With no offset, it sits where gravity puts it."""

    lengths: tuple[int, ...]
    offset: tuple[int, ...] | None = None

    def __post_init__(self) -> None:
        for length in self.lengths:
            if not 0 < length <= MAX_LENGTH:
                raise RequestError(
                    f"box {self} has a side of {length}, but each must be from 1 to {MAX_LENGTH}",
                    hint="give its width and height in pixels",
                )

    def __str__(self) -> str:
        return "x".join(map(str, self.lengths)) + "".join(f"{offset:+d}" for offset in self.offset or ())

    @classmethod
    def parse(cls, text: str) -> Self:
        if match := re.fullmatch(r"(\d{1,18}(?:x\d{1,18}){0,2})((?:(?:\+|\+?-)\d{1,18})*)", _plain(text)):
            lengths = tuple(map(int, match[1].split("x")))
            lengths *= 2 if len(lengths) == 1 else 1
            offset = tuple(map(int, re.findall(r"-?\d+", match[2])))
            if len(offset) in (0, len(lengths)):
                return cls(lengths, offset or None)
        raise RequestError(
            f"cannot read {text!r} as a box", hint="write WxH, WxH+X+Y or WxHxD+X+Y+Z, such as 640x480+100+50"
        )


@dataclass(frozen=True)
class Corners:
    """The first pixel and the last, both included. A reversed pair flips that axis."""

    start: tuple[int, ...]
    end: tuple[int, ...]

    def __str__(self) -> str:
        return f"{_joined(self.start)}:{_joined(self.end)}"

    @classmethod
    def parse(cls, text: str) -> Self:
        start, end = _pair(text, "two corners", "10,20:73,83")
        if not all(value.is_integer() for value in start + end):
            raise RequestError(f"corners {text} are not whole pixels", hint="for fractional edges, use resize --roi")
        return cls(tuple(map(int, start)), tuple(map(int, end)))


@dataclass(frozen=True)
class Region:
    """Pixel edges, which may be fractional. A reversed pair flips that axis."""

    lo: tuple[float, ...]
    hi: tuple[float, ...]
    normalized: bool = False  # The edges are fractions of the picture's sides.

    def __post_init__(self) -> None:
        for lo, hi in zip(self.lo, self.hi, strict=True):
            if not math.isfinite(hi - lo):
                raise RequestError(f"a region runs from {lo} to {hi}", hint="give finite edges")
            if lo == hi:
                raise RequestError(
                    f"a region runs from {lo:.12g} to {hi:.12g}, so it has no extent",
                    hint="give two different edges on each axis; one pixel runs from 0 to 1",
                )

    def __str__(self) -> str:
        return f"{_joined(self.lo)}:{_joined(self.hi)}"

    @classmethod
    def parse(cls, text: str) -> Self:
        return cls(*_pair(text, "a region", "10.5,0:200,120"))


def parse_gravity(text: str) -> Gravity:
    """A side, as a compass point or as in `top-left`; `auto`; or a focal point, as in `30%,40%`."""
    plain = _plain(text)
    if re.fullmatch(rf"{_NUMBER}%,{_NUMBER}%", plain):
        x, y = _numbers(plain.replace("%", ""), ",")
        if max(x, y) > 100:
            raise RequestError(f"focal point {text} is outside the picture", hint="give percentages from 0 to 100")
        return x / 100, y / 100
    name = re.sub("[-_]", "", plain)
    for word, side in {"top": "north", "bottom": "south", "left": "west", "right": "east", "middle": "centre"}.items():
        name = name.replace(word, side)
    name = re.sub("^(east|west)(north|south)$", r"\2\1", name)
    if name not in GRAVITIES:
        hint = "give centre, a side such as north or top-left, auto, or a focal point such as 30%,40%"
        raise RequestError(f"unknown gravity {text!r}", hint=hint)
    return name


def parse_margin(text: str) -> Margin:
    if not re.fullmatch(rf"\d{{1,9}}|{_NUMBER}%", plain := _plain(text).removesuffix("px")):
        raise RequestError(f"cannot read {text!r} as a margin", hint="give pixels or a percentage, as in 20 or 5%")
    return float(plain.rstrip("%")), plain.endswith("%")


def parse_fill(text: str) -> Fill:
    try:
        # Whole numbers stay exact, for the sake of 64-bit ids.
        return tuple(int(part) if part.strip().lstrip("+-").isdecimal() else float(part) for part in text.split(","))
    except ValueError:
        rgba_of(text)
        return text


def rgba_of(name: str) -> tuple[int, ...]:
    """A CSS colour, in 8 bits."""
    from PIL import ImageColor

    if name.lower() in ("transparent", "none"):
        return (0, 0, 0, 0)
    try:
        return (*ImageColor.getrgb(name), 255)[:4]
    except ValueError:
        raise RequestError(
            f"fill {name!r} is neither numbers nor a colour", hint="write it like 0, 255,128,0, white or '#ff8000'"
        ) from None


def parse_range(text: str) -> Range:
    if text.lower() == "auto":
        return "auto"
    in_percent = re.fullmatch(rf"{_NUMBER}%:{_NUMBER}%", _plain(text))
    ends = _numbers(text.replace("%", "") if in_percent else text, ":")
    if len(ends) != 2:
        hint = "write LO:HI, such as 0:4095; two percentiles, such as 0.5%:99.5%; or auto"
        raise RequestError(f"cannot read {text!r} as a range", hint=hint)
    if in_percent and (max(ends) > 100 or ends[0] == ends[1]):
        raise RequestError(f"{text} is no range of percentiles", hint="give two different ones, from 0% to 100%")
    return "{}%:{}%".format(*ends) if in_percent else (ends[0], ends[1])


def parse_orientation(text: str) -> str:
    letters = text.strip().upper()
    if sorted(letters.translate(str.maketrans("LPI", "RAS"))) != sorted("RAS"):
        hint = "name the sides that x, y and z run toward, with R or L, A or P, and S or I, as in RAS or LPS"
        raise RequestError(f"cannot read {text!r} as an orientation", hint=hint)
    return letters


def parse_positions(text: str) -> tuple[tuple[str, int], ...]:
    """Axes by their capital letters, each with an index."""
    parts = "".join(text.split()).upper().split(",")
    if not all(re.fullmatch(r"[A-WZ]=\d{1,18}", part) for part in parts) or len({p[0] for p in parts}) < len(parts):
        hint = "give each axis once, with a position from 0, as in t=3,c=0; for x and y, use crop"
        raise RequestError(f"cannot read {text!r} as positions", hint=hint)
    return tuple(sorted((part[0], int(part[2:])) for part in parts))


def parse_spacing(text: str) -> tuple[tuple[float, ...], str | None]:
    """The steps, and any unit. A number that has no unit takes the last one that is given, as in `0.5x0.5x2um`."""
    from resizecli.image import units  # A plain resize does not load it.

    parts = [re.findall(r"^(.*[\d.])(\D*)$", part) or [("", "")] for part in _plain(text).split("x")]
    numbers, names = zip(*(part[0] for part in parts), strict=True)
    steps, given = _numbers("x".join(numbers), "x"), [units.unit_symbol(name.replace("å", "Å")) for name in names]
    if not 1 <= len(steps) <= 3 or min(steps) <= 0 or not {*given} <= {None, *units.METRES}:
        hint = "write one to three numbers above 0, with or without a unit of length, such as 0.5, 1mm or 0.5x0.5x2um"
        raise RequestError(f"cannot read {text!r} as a spacing", hint=hint)
    unit = next(filter(None, reversed(given)), None)
    return tuple(units.in_unit(step, own, unit) for step, own in zip(steps, given, strict=True)), unit
