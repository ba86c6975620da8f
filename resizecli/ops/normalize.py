"""`mean` and `std`: (value scaled to 0 to 1 - mean) / std, as in torchvision. It comes last, so padding gets it too."""

from dataclasses import replace
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np

from resizecli.backends.base import Array, Backend, ChannelMaps
from resizecli.backends.plan import UNBOUNDED
from resizecli.errors import RequestError
from resizecli.ops.channels import summing_type
from resizecli.ops.layout import Layout
from resizecli.ops.resize.requests import Crop, Request, scaling_of
from resizecli.ops.resize.values import full_span
from resizecli.ops.routine import Pointwise


class Normalization(NamedTuple):
    means: tuple[float, ...]
    deviations: tuple[float, ...]
    white: float
    bounds: tuple[float, float]  # Of the scaled values. A filter's overshoot is cut off where integers would cut it.
    dtype: np.dtype

    @lru_cache(maxsize=64)  # noqa: B019
    def maps(self, channels: int, alpha: bool) -> ChannelMaps:
        """Alpha is only scaled, unless it has a mean of its own."""
        colours, pairs = channels - alpha, list(zip(self.means, self.deviations, strict=True))
        if len(pairs) not in (1, colours, channels):
            raise RequestError(
                f"--mean and --std are for {len(pairs)} channels, but the picture has {colours}",
                hint="give one value for all channels or one for each, or pass --color rgb",
            )
        pairs = (pairs * colours if len(pairs) == 1 else pairs) + [(0, 1)]
        low, high = self.bounds
        return tuple(
            (1 / (self.white * std), -mean / std, (low - mean) / std, (high - mean) / std)
            for mean, std in pairs[:channels]
        )

    def step(self, array: Array, alpha: bool) -> Pointwise:
        return Pointwise(partial(_apply, self.maps(array.shape[-1], alpha), self.dtype), (array,), dtype=self.dtype)


def split(request: Request, layout: Layout) -> tuple[Request, Normalization]:
    """The request without its normalisation, and that. The sums in between are not rounded, except under `like`."""
    scaling = scaling_of(request)
    if scaling.labels or layout.labels or layout.nodata is not None:
        held = "labels" if layout.nodata is None else "a no-data value"
        raise RequestError(f"--mean and --std would change {held}", hint="leave them out")
    *others, stage = scaling.stages
    dtype, count = np.dtype(scaling.dtype or "float32"), len(stage.values) // 2
    working = layout.dtype if scaling.like and not scaling.range else summing_type(layout.dtype, dtype)
    plain = replace(scaling, stages=tuple(others), dtype=None if working == layout.dtype else working.name)
    black, white = (0, 1) if scaling.range else full_span(layout.dtype)
    bounds = UNBOUNDED if layout.dtype.kind == "f" else (black / white, 1)
    normalization = Normalization(stage.values[:count], stage.values[count:], white, bounds, dtype)
    return replace(request, resize=plain) if isinstance(request, Crop) else plain, normalization


def _apply(maps: ChannelMaps, dtype: np.dtype, backend: Backend, array: Array) -> Array:
    out = backend.empty(array.shape, dtype)
    backend.store([array], [out], [maps])
    return out
