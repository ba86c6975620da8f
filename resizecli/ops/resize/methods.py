"""Options and a preset become a method for each axis."""

import numpy as np

from resizecli.backends.plan import Precision
from resizecli.errors import RequestError
from resizecli.ops.resize.requests import ALIASES, Resize
from resizecli.sampling.coordinates import Span
from resizecli.sampling.presets import Preset
from resizecli.sampling.windows import Method

_UINT8 = np.dtype(np.uint8)


def methods_for(
    resize: Resize, preset: Preset, spans: list[Span], precision: Precision, source: np.dtype, result: np.dtype
) -> list[Method]:
    antialias = preset.antialias if resize.antialias is None else resize.antialias
    cubic_a = preset.cubic_a if resize.cubic_a is None else resize.cubic_a
    border = resize.border or preset.border
    border = ALIASES.get(border, border)
    fixed_point = preset.passes if source == result == _UINT8 else None
    recipe = "float64" if preset.passes == "pillow" and source == np.uint16 else preset.nearest
    centres = "exact" if precision == "float64" or fixed_point else preset.centres
    methods = []
    named = (resize.filter or preset.filter).split(",")
    if 1 < len(named) < len(spans):
        hint = "give one for each of x, y and z, as in cubic,cubic,nearest"
        raise RequestError(f"there are 2 filters, {resize.filter}, but 3 axes are resampled", hint=hint)
    for span, given in zip(spans, named * 3, strict=False):
        name = _filter(resize, preset, given, span, spans)
        own_grid = name == "nearest" and not resize.roi and preset.nearest_coords
        coords = resize.coords or own_grid or preset.coords
        rounding = resize.rounding or preset.rounding or ("floor" if coords == "asymmetric" else "half-up")
        method = Method(
            name, antialias, cubic_a, coords, rounding, border,
            nearest=recipe, centres=centres, precision=precision, fixed_point=fixed_point,
            like_library=bool(resize.like),
        )  # fmt: skip
        methods.append(method)
    return methods


def _filter(resize: Resize, preset: Preset, given: str, span: Span, spans: list[Span]) -> str:
    if resize.labels:
        return "nearest"
    shrinks = span.outputs < abs(span.hi - span.lo)
    name = (resize.down_filter if shrinks else resize.up_filter) or given
    name = ALIASES.get(name, name)
    if not preset.stand_ins:
        return name
    own = dict(preset.stand_ins).get(name, name)
    if name == "area":  # These libraries have no regions, and two of them choose a rule for both axes at once.
        steps = [abs(other.step) for other in spans]
        if resize.roi:
            return name
        if own == "opencv-area" and min(steps) < 1:
            return "opencv-enlarging-area"
        if own == "acl-area":
            return "nearest" if max(steps) <= 1 else name
    return own
