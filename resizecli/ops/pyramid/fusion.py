"""Merging aligned pictures through their Laplacian pyramids, one picture at a time.

By exposure, each band is a weighted mean (Mertens, Kautz and Van Reeth, 2007). By focus, each sample of a band comes
from the picture that is sharpest around it (Burt and Kolczynski, 1993).
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from math import prod

import numpy as np

from resizecli.backends import pixels
from resizecli.backends.base import Array
from resizecli.backends.plan import Convert, Plan, Sum, X, Y
from resizecli.errors import RequestError
from resizecli.image.samples import white_of
from resizecli.ops.channels import summing_type
from resizecli.ops.layout import Layout
from resizecli.ops.pyramid import tables
from resizecli.ops.pyramid.per_pixel import Kernel, accumulated, mapped
from resizecli.ops.pyramid.request import FUSIONS, PyramidRequest
from resizecli.ops.pyramid.routines import converted, decompose, rebuild
from resizecli.ops.pyramid.scheme import Scheme, scheme_for
from resizecli.ops.routine import Call, Nested, Pointwise, Routine
from resizecli.ops.strips import in_strips
from resizecli.sampling.tables import fold

Loader = Callable[[], Routine[Array]]  # Reads one picture.
_SECOND_DIFFERENCE = (1.0, -2.0, 1.0)
_NEIGHBOURHOOD = tuple(np.convolve(tables.BINOMIAL, tables.BINOMIAL))  # Over which sharpness is judged.


def fusion_scheme(by: str, layout: Layout) -> Scheme:
    if by not in FUSIONS:
        raise RequestError(f"pictures cannot be fused by {by!r}", f"choose from {', '.join(FUSIONS)}")
    if layout.labels:
        raise RequestError("it is declared a label image, and fusing would invent ids", "fuse the pictures instead")
    shortest = min(layout.shape[X], layout.shape[Y])
    return scheme_for(PyramidRequest(levels=shortest.bit_length() if by == "exposure" else None), layout)


def peak_bytes(scheme: Scheme) -> int:
    """The totals, a picture's coarse levels, and the result."""
    return prod(scheme.shape[:-1]) * (scheme.shape[-1] + 1) * summing_type(scheme.dtype).itemsize * 9 // 4


def fuse(by: str, scheme: Scheme, pictures: Sequence[Loader]) -> Routine[Array]:
    """The pictures have the shape and type of `scheme`, and so does the result."""
    fusion = _Fusion(scheme)
    return (yield Nested((fusion.by_exposure if by == "exposure" else fusion.by_focus)(pictures), in_strips))


class _FloatBands(Scheme):
    """Bands that are mixed are rebuilt in floats, so they must not be rounded as those of integers are."""

    @property
    def band_type(self) -> np.dtype:
        return summing_type(self.dtype)


class _Fusion:
    def __init__(self, scheme: Scheme) -> None:
        *sides, channels = scheme.shape
        self.result, self.real, self.colours = scheme, summing_type(scheme.dtype), channels - scheme.alpha
        self.stored_form = pixels.Form(channels, self.colours, white_of(scheme.dtype))
        # Pictures that may have gaps are worked on as floats with alpha.
        self.has_gaps = scheme.alpha or scheme.dtype.kind == "f" or scheme.nodata is not None
        self.nodata = None if scheme.alpha else scheme.nodata
        self.form = self.stored_form._replace(channels=self.colours + self.has_gaps)
        self.scheme: Scheme = _FloatBands(**vars(scheme))
        if self.has_gaps:
            self.scheme = replace(scheme, shape=(*sides, self.colours + 1), dtype=self.real, alpha=True, nodata=None)
        self.planes = replace(self.scheme, shape=(*sides, 1), dtype=self.real, alpha=False, kind="gaussian")
        self.totals: dict[str, Array] = {}  # For each part of the pyramid, and "coverage".

    def by_exposure(self, pictures: Sequence[Loader]) -> Routine[Array]:
        """A picture's share of a pixel is known only when all have been weighed, so each is read twice."""
        for add in (self._add_finest, self._add_coarser) if self.scheme.bands else (self._add_finest,):
            for load in pictures:
                yield from add(load)
        return (yield from self._finish(pixels.weighted_mean))

    def by_focus(self, pictures: Sequence[Loader]) -> Routine[Array]:
        for load in pictures:
            yield from self._add_sharper(load)
        return (yield from self._finish(pixels.colours_of))

    def _add_finest(self, load: Loader) -> Routine[None]:
        picture, name = (yield from self._read(load)), self.scheme.parts[0].name
        parts = yield from decompose(replace(self.scheme, levels=min(2, self.scheme.levels)), picture)
        yield from self._add(pixels.add_weighted, name, parts[name], (yield from self._weights(picture)))

    def _add_coarser(self, load: Loader) -> Routine[None]:
        picture = yield from self._read(load)
        share = yield self._plane(pixels.share_of_total, (yield from self._weights(picture)), self.totals["band0"])
        shares = yield from decompose(self.planes, share)
        parts = yield from decompose(self.scheme, picture)
        for part in self.scheme.parts[1:]:
            yield from self._add(pixels.add_weighted, part.name, parts[part.name], shares[f"level{part.level}"])

    def _add_sharper(self, load: Loader) -> Routine[None]:
        picture = yield from self._read(load)
        parts = yield from decompose(self.scheme, picture)
        if self.has_gaps:
            opacities = yield from decompose(self.planes, (yield self._plane(pixels.greatest_opacity, picture)))
        for level in range(self.scheme.bands):
            band = parts[name := f"band{level}"]
            blur = _filter(_NEIGHBOURHOOD, tuple((axis, band.shape[axis]) for axis in (X, Y)), self.real)
            sharpness = yield Call(blur, (yield self._plane(pixels.amplitude, band)))
            if self.has_gaps:
                sharpness = yield self._plane(pixels.product, sharpness, opacities[f"level{level}"])
            yield from self._add(pixels.keep_sharper, name, band, sharpness)
        opacity = yield self._plane(pixels.greatest_opacity, parts["low"])
        yield from self._add(pixels.add_weighted, "low", parts["low"], opacity)

    def _read(self, load: Loader) -> Routine[Array]:
        picture = yield from load()
        if not self.has_gaps:
            return picture
        if self.nodata is not None:
            picture = yield Call((Convert(self.real, nodata=(self.nodata, np.nan)),), picture)
        elif picture.dtype == np.float16:
            picture = yield from converted(picture, self.real)
        picture = yield mapped(
            pixels.with_opacity, self.stored_form, picture, channels=self.colours + 1, dtype=self.real
        )
        yield from self._add(pixels.greatest_opacity, "coverage", picture)
        return picture

    def _weights(self, picture: Array) -> Routine[Array]:
        grey = yield self._plane(pixels.grey, picture)
        across = yield Call(_filter(_SECOND_DIFFERENCE, ((X, grey.shape[X]),), self.real), grey)
        contrast = yield Call(_filter(_SECOND_DIFFERENCE, ((Y, grey.shape[Y]),), self.real, sign=1), grey, across)
        return (yield self._plane(pixels.exposure_weight, picture, contrast))

    def _finish(self, to_band: Kernel) -> Routine[Array]:
        parts = {}
        for part in self.scheme.parts:
            kernel = pixels.weighted_mean if part.role == "low" else to_band
            parts[part.name] = yield mapped(
                kernel, self.form, self.totals.pop(part.name), channels=self.colours, dtype=self.real
            )
        colours = replace(self.planes, shape=(*self.planes.shape[:-1], self.colours), kind="laplacian")
        picture = yield from rebuild(colours, parts)
        if self.has_gaps:
            arrays = picture, self.totals.pop("coverage")
            picture = yield mapped(
                pixels.with_coverage, self.stored_form, *arrays, channels=self.result.shape[-1], dtype=self.real
            )
        if self.nodata is not None:
            return (yield Call((Convert(self.result.dtype, nodata=(np.nan, self.nodata)),), picture))
        return (yield from converted(picture, self.result.dtype))

    def _plane(self, kernel: Kernel, *arrays: Array) -> Pointwise:
        return mapped(kernel, self.form, *arrays, channels=1, dtype=self.real)

    def _add(self, kernel: Kernel, name: str, *arrays: Array) -> Routine[None]:
        channels = 1 if name == "coverage" else self.colours + 1
        self.totals[name] = yield accumulated(
            kernel, self.form, self.totals.get(name), *arrays, channels=channels, dtype=self.real
        )


@tables.cached
def _filter(taps: tuple[float, ...], lengths: tuple[tuple[int, int], ...], dtype: np.dtype, sign: int = 0) -> Plan:
    """A centred filter along each of these axes, which reflects at their ends as OpenCV does."""
    weights = {
        axis: fold(np.arange(length) - len(taps) // 2, np.tile(taps, (length, 1)), length, "reflect", 1, dtype)
        for axis, length in lengths
    }
    return (Sum(weights, dtype, "float64" if dtype == np.float64 else "float32", sign=sign),)
