"""The work of `blend`."""

from collections.abc import Sequence
from math import isclose, prod

import numpy as np

from resizecli.backends.base import Array
from resizecli.batch.commands.handler import Handler, OutputFile, Result
from resizecli.batch.commands.matched import InputFile, MatchedPictures
from resizecli.batch.commands.pyramid_specs import BlendCommand
from resizecli.batch.job import NamedRequest
from resizecli.errors import FormatError
from resizecli.formats import files
from resizecli.formats.options import ReadOptions
from resizecli.image.calibration import real_header, real_values
from resizecli.image.header import Header, Picture
from resizecli.image.lazy import LazyArray
from resizecli.image.samples import white_of
from resizecli.locations import Location
from resizecli.ops.channels import LUMA
from resizecli.ops.pyramid.blend import blend
from resizecli.ops.pyramid.scheme import Scheme, scheme_for
from resizecli.ops.routine import Extrema, Routine

_FLOAT_COPIES = 6  # Of the picture, at the peak: two pyramids, the mask's, and the mixed one.


class BlendInputs(MatchedPictures):
    def __init__(self, a: Location, command: BlendCommand) -> None:
        super().__init__(a, [command.b], command.read, command.write)
        # One flat mask serves every page, so a choice of page is not for it.
        read = ReadOptions(orient=command.read.orient, stack=command.read.stack, max_pixels=command.read.max_pixels)
        self._mask = InputFile(command.mask, read)
        mask, pictures = self._mask.header, self.headers[0]
        planes = zip(mask.shape[:-3], pictures.shape[:-3], pictures.axes, strict=False)
        if len(mask.shape) not in (3, len(pictures.shape)) or any(
            m not in (1, p) and axis != "Z" for m, p, axis in planes
        ):
            raise FormatError(
                f"the mask is {Scheme.spell(mask.shape)}, but the pictures are {Scheme.spell(pictures.shape)}",
                "give a flat mask, or one with a plane for each of theirs",
            )
        if mask.color == "cmyk":
            raise FormatError(f"{command.mask}: the mask is CMYK", "save it as grey")
        if not isclose(mask.shape[-2] / mask.shape[-3], pictures.shape[-2] / pictures.shape[-3], rel_tol=0.02):
            self.notes.append("the mask has other proportions than the pictures, so it was stretched")

    def load_mask(self) -> Routine[tuple[Array, float]]:
        """The mask in one channel, and the value that is white."""
        mask = yield from self._mask.load(self._shades)
        (least, greatest), dtype = (yield Extrema(mask, skip_alpha=False)), real_header(self._mask.header).dtype
        white = white_of(dtype)
        if white > 1 and greatest == 1:
            self.notes.append("the mask holds only 0 and 1, so 1 was taken for white")
            white = 1
        if least < 0 or greatest > white * (1 + 1e-6):
            raise FormatError(
                f"the mask runs from {least / white:g} to {greatest / white:g}, where black is 0 and white is 1",
                "map it with `resize -s 100% --range auto --dtype float32`",
            )
        if least == greatest and greatest in (0, white):
            self.notes.append("the mask is all of one shade (transparent counts as black), so it selects one picture")
        return mask, white

    def _shades(self, mask: Picture) -> Picture:
        header: Header = (mask := real_values(mask)).header

        def shade(values: np.ndarray) -> np.ndarray:
            colours = values[..., :-1] if header.alpha else values
            shades = np.average(colours, axis=-1, weights=LUMA if header.color == "rgb" else None, keepdims=True)
            if header.alpha:
                shades = shades * (values[..., -1:] / white_of(header.dtype))
            if not np.isfinite(shades).all():
                raise FormatError("the mask holds a NaN or an infinity", "give it values from 0 to 1")
            return shades.astype(np.float32)

        axes = self.headers[0].axes
        mask = mask.mapped(shade, header._replace(shape=(*header.shape[:-1], 1), dtype=np.dtype(np.float32)))
        return mask.arranged([*[None] * (len(axes) - len(header.axes)), *range(len(header.axes))], axes)


class Blender(Handler[BlendCommand, BlendInputs]):
    def open(self, source: Location, request: NamedRequest) -> BlendInputs:
        return BlendInputs(source, self.command)

    def outline(self, reader: BlendInputs, request: NamedRequest, format: str, fields: frozenset[str]) -> Result:
        (header,) = reader.headers
        scheme = scheme_for(self.command.request, files.layout_of(header))
        files.check(format, [header], self.command.write)

        def compute(arrays: Sequence[Array], reduction: int) -> Routine[list[list[Array]]]:
            mask, white = yield from reader.load_mask()
            a, b = (yield from reader.load(0)), (yield from reader.load(1))
            return [[(yield from blend(scheme, a, b, mask, white))]]

        memory = prod(header.shape) * _FLOAT_COPIES * (4 if header.dtype.itemsize < 4 else 8)
        return Result([OutputFile(format, [header], *scheme.placement(0))], compute, memory)

    def arrays(self, reader: BlendInputs, reduction: int) -> list[LazyArray]:
        return []  # The routine loads them.
