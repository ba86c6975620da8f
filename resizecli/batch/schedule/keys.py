"""The keys by which the journal knows a piece of work.

Options are spelled out under stable names, so that renaming a field changes no key. Never change a name in quotes here:
--in-place would shrink files a second time. Add each new option, with None for its default.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import is_dataclass
from functools import lru_cache
from itertools import product
from typing import Any

from xxhash import xxh3_64_hexdigest

from resizecli.batch.commands.base import Command
from resizecli.batch.job import NamedRequest
from resizecli.formats.options import ReadOptions, WriteOptions
from resizecli.ops.pyramid.request import PyramidRequest
from resizecli.ops.resize.parsing import Box, Corners, Region, Size
from resizecli.ops.resize.requests import ALIASES, Crop, Resize
from resizecli.sampling.presets import preset_for

_COMPOUNDING = {"crop", "roi", "range", "resize", "margin", "stages"}  # These change their own result again.
_EXTENTS = ("size", "spacing", "crop", "roi", "box", "corners", "region", "canvas")
_FINISHING = ("gravity", "range", "margin", "stages")

Spelled = dict[str, Any]  # By stable name. Options that have their defaults are left out.


def _unless(default: Any, value: Any) -> Any:
    return None if value == default else value


# fmt: off
def _options_of(it: Any) -> Spelled:
    match it:
        case ReadOptions():  # `max_pixels` changes no result.
            return {"labels": it.labels or None, "orient": _unless(True, it.orient), "axes": it.axes, "page": it.page,
                    "series": it.series, "stack": it.stack or None, "slices": _unless(((), ()), it.slices),
                    "source_spacing": it.source_spacing, "source_unit": it.source_unit, "nodata": it.nodata,
                    "select": it.select, "reorient": it.reorient}
        case WriteOptions():
            return {"quality": it.quality, "qualities": it.qualities or None, "max_bytes": it.max_bytes,
                    "lossless": it.lossless or None, "progressive": it.progressive or None,
                    "compression": it.compression, "dpi": it.dpi, "metadata": _unless("safe", it.metadata),
                    "srgb": it.srgb or None, "color": it.color, "background": _unless("white", it.background),
                    "labels": it.labels or None, "suffix": it.suffix or None, "chroma": it.chroma,
                    "palette": it.palette, "depth": it.depth, "zarr_chunks": it.zarr_chunks,
                    "zarr_shards": it.zarr_shards, "ngff": it.ngff}
        case Resize():
            return {"size": it.size, "spacing": it.spacing, "fit": it.fit, "gravity": it.gravity,
                    "no_enlarge": it.no_enlarge or None, "crop": it.crop, "roi": it.roi, "filter": it.filter,
                    "down_filter": it.down_filter, "up_filter": it.up_filter, "cubic_a": it.cubic_a,
                    "antialias": it.antialias, "coords": it.coords, "rounding": it.rounding, "border": it.border,
                    "fill": it.fill, "color": it.color, "like": it.like, "premultiply": it.premultiply,
                    "full_decode": it.full_decode or None, "labels": it.labels or None,
                    "margin": it.margin, "stages": it.stages or None,
                    "linear_light": it.linear_light or None, "dtype": it.dtype, "range": it.range,
                    "clip": it.clip or None, "spacing_unit": it.spacing_unit, "onto": it.onto}
        case Crop():
            return {"box": it.box, "corners": it.corners, "region": it.region, "gravity": it.gravity,
                    "overhang": it.overhang, "fill": it.fill, "canvas": it.canvas, "resize": it.resize}
        case Size():
            return {"values": it.values, "percent": _unless((False,) * 3, it.percent), "fit": it.fit,
                    "no_enlarge": it.no_enlarge or None, "name": it.name or None}
        case Box():
            return {"lengths": it.lengths, "offset": it.offset}
        case Corners():
            return {"start": it.start, "end": it.end}
        case Region():
            return {"lo": it.lo, "hi": it.hi, "normalized": it.normalized or None}
        case PyramidRequest():
            return {"kind": _unless("laplacian", it.kind), "levels": it.levels, "like": _unless("opencv", it.like),
                    "volume": it.volume or None, "border": it.border, "fill": it.fill}
    own = vars(it).get  # A command.
    return {"read": it.read, "write": it.write, "request": own("request"), "preview": own("preview"),
            "gains": own("gains") or None, "b": own("b"), "mask": own("mask"),
            "reference": own("reference"), "others": own("others"), "by": _unless("exposure", own("by"))}
# fmt: on


def spell(options: Any, canonical: bool = True) -> Spelled:
    """Spell out a record of options. If `canonical`, all the ways to ask for one thing come out the same."""
    given = {name: value for name, value in _options_of(options).items() if value is not None}
    given |= {name: _spell_inner(value, canonical) for name, value in given.items() if is_dataclass(value)}
    if canonical and isinstance(options, Resize | Crop | PyramidRequest):
        _drop_defaults(given)
    return given


# The boxes of a table share their other options.
_spell_inner: Callable[[Any, bool], Spelled] = lru_cache(maxsize=64)(spell)


def _drop_defaults(given: Spelled) -> None:
    for name in given.keys() & {"filter", "down_filter", "up_filter", "border"}:
        each = [ALIASES.get(one, one) for one in given[name].split(",")]
        given[name] = ",".join(each if len(set(each)) > 1 else each[:1])
    if "stages" in given:
        given["stages"] = tuple((stage.name, *stage.values) for stage in given["stages"])
    defaults: Spelled = {"margin": (0, False), "overhang": "error", "gravity": "centre"}
    if given.get("gravity") == "center":
        del given["gravity"]
    if "fill" in given and given.keys() & {"box", "corners", "region"}:
        given.setdefault("overhang", "fill")
    if "like" not in given:
        defaults |= {"coords": "half-pixel", "rounding": "half-up"}
    preset = preset_for(given.get("like"), given.get("antialias"), given.get("coords"))
    defaults |= {"border": preset.border, "antialias": preset.antialias, "cubic_a": preset.cubic_a}
    # A measurement has another default, so for such formats OutputsBuilder marks a named filter in the key.
    defaults["filter"] = "nearest" if "labels" in given else preset.filter
    if size := given.get("size"):
        values, percent = size["values"], size.get("percent", ())
        sides = [(value, "%" if percent[i : i + 1] == (True,) else "") for i, value in enumerate(values)]
        distinct = {side for side in sides if side[0]}
        if len(sides) == 2 and len(distinct) == 1 and any(percent):  # One factor, under which every fit is the same.
            sides = [*distinct] * 2
            given.pop("fit", None)
        elif "fit" in size:
            given.setdefault("fit", size["fit"])
        given["size"] = "x".join(f"{value:.12g}{unit}" if value else "" for value, unit in sides)
        defaults["fit"] = "fill" if len(sides) == 3 or any(percent) else "inside"
        if "no_enlarge" in size:
            given["no_enlarge"] = True
    for name in [name for name, value in defaults.items() if given.get(name) == value]:
        given.pop(name, None)


def _text(value: Any, show: Callable[[Any], str]) -> str:
    if isinstance(value, dict):
        return f"({','.join(sorted(f'{name}={_text(each, show)}' for name, each in value.items()))})"
    return show(value)


def _plain(value: Any) -> str:
    """Show 2 and 2.0 alike."""
    if isinstance(value, tuple):
        return f"[{','.join(map(_plain, value))}]"
    return repr(int(value) if isinstance(value, float) and value.is_integer() else value)


def hash_of(text: str) -> str:
    return xxh3_64_hexdigest(text.encode("utf-8", "surrogatepass"))


class Keys:
    """The keys of one command's requests."""

    def __init__(self, command: Command) -> None:
        self._command = spell(command)
        self._as_typed = spell(command, canonical=False)
        self._text = _text(self._command, _plain)

    def work(self, named: NamedRequest) -> str:
        """Stands for every option."""
        request = _text(named.request and spell(named.request), _plain)
        return hash_of(f"{self._text}{request}{named.page}{named.source_size or ''}")

    def step(self, named: NamedRequest) -> str:
        """Stands for only the options that would lose more if they were applied to their own result. Empty if none."""
        if named.request is None:
            return hash_of(_text({**self._command, "read": None, "write": None}, _plain))
        return _step_key(_only_geometry(spell(named.request)))

    def steps(self, named: NamedRequest) -> set[str]:
        """The step, and the parts of it that are done only once, whatever is added to them or taken away."""
        whole = _only_geometry(spell(named.request)) if named.request else {}
        span = {name: value for name, value in whole.get("resize", whole).items() if name == "range"}
        return {self.step(named), _step_key(_unfinished(whole)), _step_key(span)} - {""}

    def of_version_1(self, named: NamedRequest) -> set[str]:
        """The keys under which a version 1 journal may have this work. They told spellings apart."""
        from hashlib import blake2b  # It would add 2 ms to every start.

        commands, requests = [self._as_typed], [named.request and spell(named.request, canonical=False)]
        requests += (spaced := _former_spacings(requests[0] or {}))
        if spaced or self.step(named):
            commands = [{**self._as_typed, "write": write} for write in _with_fewer(self._as_typed["write"])]
        if isinstance(named.request, Resize) and (size := (canonical := spell(named.request)).get("size")):
            side = size.partition("x")[0]
            if canonical.get("fill") == (0,):  # It was the default then.
                del canonical["fill"]
            for typed in [size, *([side, side.replace("%", ".0%")] if size == f"{side}x{side}" else [])]:
                with suppress(ValueError):
                    requests.append({**canonical, "size": spell(Size.parse(typed), canonical=False)})
        if named.request and _step_key(_unfinished(spell(named.request))):
            requests = [fewer for each in requests for fewer in _with_fewer(each or {})]
        spellings = ({_text(each, repr) for each in group} for group in (commands, requests))
        texts = (f"{one}{other}{named.page}" for one, other in product(*spellings))
        return {blake2b(text.encode("utf-8", "surrogateescape")).hexdigest()[:20] for text in texts}


def _with_fewer(options: Spelled) -> list[Spelled]:
    """These options with any of them left out, except the size and the box. An upgrade may have added them."""
    found: list[Spelled] = [{}]
    for name, value in options.items():
        values = _with_fewer(value) if name == "resize" else [value]
        without = [] if name in _EXTENTS or name == "resize" else found
        found = without + [each | {name: one} for each in found for one in values]
    return found


def _former_spacings(request: Spelled) -> list[Spelled]:
    """The ways in which a request with --spacing may have been typed, before it gained the options of its upgrade.

    Its result then only came near that spacing, and would now be resampled a second time.
    """
    if "resize" in request:
        return [{**request, "resize": each} for each in _former_spacings(request["resize"])]
    steps = request.get("spacing", ())
    spellings = [steps[:1] * count for count in (1, 2, 3)] if len(set(steps)) == 1 else [steps] * bool(steps)
    return [
        {name: value for name, value in request.items() if name not in (*added, "spacing_unit")} | {"spacing": each}
        for added in ((), ("fit",), ("filter",), ("fit", "filter"))
        for each in spellings
    ]


def _step_key(step: Spelled) -> str:
    shrinks = "%" in step.get("size", "").replace("100%", "")
    return hash_of(_text(step, _plain)) if shrinks or step.keys() & _COMPOUNDING else ""


def _unfinished(request: Spelled) -> Spelled:
    """The request without the options that only finish or place its result."""
    kept = {name: value for name, value in request.items() if name not in _FINISHING}
    return kept | {"resize": _unfinished(kept["resize"])} if "resize" in kept else kept


def _only_geometry(request: Spelled) -> Spelled:
    kept = {name: request[name] for name in (*_EXTENTS, "fit", *_FINISHING) if name in request}
    return kept | {"resize": _only_geometry(request["resize"])} if "resize" in request else kept
