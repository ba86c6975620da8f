"""The range in which a viewer should first show each channel, taken from the stored levels."""

import math
from collections.abc import Sequence

import numpy as np

from resizecli.image.header import Channel, Header
from resizecli.image.lazy import LazyArray, Region

_PATCHES, _PATCH = 12, {"Z": 16, "Y": 256, "X": 256}
_STRIDES = {"X": 0.5698403, "Y": 0.7548777, "Z": 0.6180340, "T": 0.4142136}  # Their multiples spread evenly.
_CLIPPED = 0.05  # Percent at each end, so that a hot pixel does not darken the rest.


def channels_for(header: Header, letters: str, levels: Sequence[LazyArray]) -> tuple[Channel, ...]:
    """The header's channels, each with a window. `letters` are NGFF's for its axes.

    Patches of the finest level give the range of fine detail, and the coarsest level shows what they missed.
    """
    count = header.shape[letters.index("C")] if "C" in letters else 1
    channels = header.channels if len(header.channels) == count else (Channel(),) * count
    result = []
    for number, channel in enumerate(channels):
        ends = [end for level in (levels[0], levels[-1]) if not channel.window
                for end in _range(level, letters, number, header.nodata)]  # fmt: skip
        if ends:
            channel = channel._replace(window=(min(ends), max(ends) if max(ends) > min(ends) else max(ends) + 1))
        result.append(channel)
    return tuple(result)


def _range(level: LazyArray, letters: str, channel: int, nodata: float | None) -> list[float]:
    patches = {str(patch): patch for patch in (_patch(level, letters, channel, number) for number in range(_PATCHES))}
    values = np.concatenate([level[patch].ravel() for patch in patches.values()])
    values = values[np.isfinite(values) & (values != nodata)] if nodata is not None else values[np.isfinite(values)]
    if not values.size:
        return []
    low, high = np.percentile(values, [_CLIPPED, 100 - _CLIPPED], method="nearest").tolist()
    return [low, high] if high > low else [values.min().item(), values.max().item()]


def _patch(level: LazyArray, letters: str, channel: int, number: int) -> Region:
    parts = []
    for letter, length in zip(letters, level.shape, strict=True):
        side = _PATCH.get(letter, 1)
        start = side * math.floor((0.5 + number * _STRIDES.get(letter, 0)) % 1 * math.ceil(length / side))
        parts.append(slice(channel, channel + 1) if letter == "C" else slice(start, min(start + side, length)))
    return tuple(parts)
