"""Decoding a JPEG at reduced size, or reading a stored level: how far it may go, and where the picture then lies."""

from resizecli.filters.curves import CURVES
from resizecli.ops.layout import Layout
from resizecli.ops.resize.requests import Resize
from resizecli.sampling.coordinates import Span
from resizecli.sampling.windows import Method

# By reduction: the reduced pixels that each output pixel needs, for a median of 50 dB and a worst of 42 dB against a
# full decode. libjpeg reduces 4:2:2 colour as much as it does brightness, which leaves it twice as coarse.
# JPEG has no reduction of 6. It stands for 4, from only the first scans of a progressive file.
EVEN_MARGINS = {8: 1.33, 6: 4 / 3, 4: 1.17, 2: 1.05}
UNEVEN_MARGINS = {8: 2.6, 4: 3.25, 2: 1.05}
LEVEL_MARGIN = (
    1.75  # The same for a stored level that is the exact mean of blocks. Its reader checks how near it comes.
)

_SMOOTHING = {name for name, row in CURVES.items() if row.smooths}


def max_reduction(resize: Resize, layout: Layout, spans: list[Span], methods: list[Method]) -> int:
    """A reduced decode averages stored values over blocks, so it suits only plain, antialiased shrinking."""
    if resize.full_decode or resize.like or resize.linear_light or resize.range or layout.alpha or layout.labels:
        return 1
    for span, method in zip(spans[:2], methods, strict=False):
        plain = method.antialias and method.coords == "half-pixel" and method.border in ("replicate", "renormalize")
        smooths = method.filter in _SMOOTHING or (layout.has_levels and method.filter == "linear")
        if not plain or not smooths or span.overhangs:
            return 1
    step = min(abs(spans[0].step), abs(spans[1].step))
    if layout.has_levels:
        return max(1, int(step / LEVEL_MARGIN))
    # Exact halving needs no margin: the reduced pixels are the result, and no second filter blurs them.
    if all(abs(span.step) == 2 and span.lo % 2 == span.length % 2 == 0 for span in spans[:2]):
        return 2
    margins = EVEN_MARGINS if layout.even_chroma else UNEVEN_MARGINS
    return next((reduction for reduction, margin in margins.items() if step >= reduction * margin), 1)


def reduced(span: Span, method: Method, reduction: int, flipped: bool) -> tuple[Span, Method]:
    """The same sampling of the reduced picture. Its last stored pixel is only partly picture."""
    length = -(-span.length // reduction)
    shift = length - span.length / reduction if flipped else 0
    block_variance = (1 - 1 / reduction**2) / 12
    span = Span(length, span.outputs, span.lo / reduction + shift, span.hi / reduction + shift)
    if method.filter not in _SMOOTHING:  # Measurements must not ring.
        return span, method
    # Three taps of the opposite variance undo the blur of averaging each block.
    return span, method._replace(sharpening=block_variance / 2 / (1 + block_variance))
