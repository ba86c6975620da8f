"""Steps that work across the channels of each pixel."""

import numpy as np

from resizecli.backends.plan import CHANNELS, Convert, Gather, Plan, Sum
from resizecli.errors import RequestError
from resizecli.image.samples import white_of
from resizecli.ops.layout import Layout
from resizecli.sampling.tables import fold, picks

LUMA = (0.299, 0.587, 0.114)  # ITU-R BT.601, as in JPEG, Pillow and OpenCV.


def summing_type(*dtypes: np.dtype) -> np.dtype:
    """float32, unless it would lose some of these types' precision."""
    return np.result_type(np.float32, *dtypes)


def plan(color: str, layout: Layout) -> Plan:
    """Grey to `rgb`, or RGB to `gray`. Alpha is kept."""
    channels = layout.shape[CHANNELS]
    colours = channels - layout.alpha
    if colours not in (1, 3):
        raise RequestError(
            f"--color {color} needs a grey or RGB picture, but this has {colours} channels", hint="leave out --color"
        )
    if colours == (3 if color == "rgb" else 1):
        return ()
    if color == "rgb":
        return (widen(layout, layout._replace(shape=(3 + layout.alpha,))),)
    matrix = np.array([[*LUMA, 0], [0, 0, 0, 1]])[: 1 + layout.alpha, :channels]
    return (_mix(matrix, summing_type(layout.dtype), layout.dtype),)


def widen(source: Layout, target: Layout) -> Gather:
    """Repeat grey for each of the target's colours, and add opaque alpha if only the target has alpha."""
    channels = source.shape[CHANNELS]
    index = [colour % (channels - source.alpha) for colour in range(target.shape[CHANNELS] - target.alpha)]
    if source.alpha or not target.alpha:
        return Gather({CHANNELS: picks(np.array(index + [channels - 1] * source.alpha), channels)})
    opaque = white_of(source.dtype)
    return Gather({CHANNELS: picks(np.array([*index, -1]), channels)}, np.full(len(index) + 1, opaque, source.dtype))


def rescale(scales: list[float], offsets: list[float], working: np.dtype, dtype: np.dtype) -> Plan:
    """`sample * scale + offset`, each channel with its own. The offsets ride on an added channel of ones."""
    channels = len(scales)
    with_ones = Gather({CHANNELS: picks(np.array([*range(channels), -1]), channels)}, np.ones(channels + 1, working))
    return Convert(working), with_ones, _mix(np.column_stack([np.diag(scales), offsets]), working, dtype)


def _mix(matrix: np.ndarray, working: np.dtype, dtype: np.dtype) -> Sum:
    outputs, inputs = matrix.shape
    table = fold(np.zeros(outputs, np.int32), matrix, inputs, "replicate", inputs / outputs, working)
    return Sum({CHANNELS: table}, dtype, "float64" if working == np.float64 else "float32")
