"""A filter reads what lies outside the picture from a padded copy, whose size the request alone decides."""

import math

from resizecli.errors import RequestError
from resizecli.ops.layout import Layout
from resizecli.ops.resize.geometry import MAX_OVERHANG, Axis
from resizecli.sampling.axis import copies
from resizecli.sampling.coordinates import Span
from resizecli.sampling.windows import Method

# A padded copy may have this many samples, or be as large as the source or the result with its like on every side.
_MAX_SAMPLES, _MAX_GROWTH = 2**27, 9


def check(layout: Layout, axes: list[Axis], spans: list[Span], methods: list[Method]) -> None:
    """Refuse a small result that would need a vast padded copy."""
    if all(map(copies, spans, methods)):
        return
    padded = list(map(_padded_length, axes, spans, methods))
    source, result = (math.prod(lengths) for lengths in zip(*((a.length, a.total) for a in axes), strict=True))
    per_position = math.prod(layout.shape) // source
    limit = max(_MAX_SAMPLES // per_position, _MAX_GROWTH * max(source, result))
    if math.prod(padded) > limit:
        problem = f"would pad it to {'x'.join(map(str, padded))}, above the limit of {limit:,} pixels"
    elif any(span.length > axis.length + 2 * MAX_OVERHANG for axis, span in zip(axes, spans, strict=True)):
        problem = f"would pad a side by more than {2 * MAX_OVERHANG:,} pixels"
    else:
        return
    raise RequestError(
        f"filtering so far outside the picture {problem}",
        hint="overhang less, use --filter nearest, or resize a region with --roi and --border constant",
    )


def _padded_length(axis: Axis, span: Span, method: Method) -> int:
    if copies(span, method):
        return len(axis.rows)
    if span.overhangs and method.border in ("wrap", "reflect"):
        return math.ceil(abs(span.step) * len(axis.rows))
    return span.length
