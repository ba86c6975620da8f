"""The three files of a blend, brought to one orientation, colour space, type and set of channels."""

from contextlib import ExitStack

import numpy as np

from resizecli.backends import open_backend
from resizecli.batch.commands.pyramid import only_header, upright
from resizecli.errors import RequestError
from resizecli.formats import files
from resizecli.formats.options import ReadOptions, WriteOptions
from resizecli.formats.pyramid.arrays import naming
from resizecli.formats.pyramid.manifest import fit_header, fit_picture
from resizecli.formats.reader import Reader
from resizecli.image.calibration import real_header, real_values
from resizecli.image.header import Color, Header, Picture
from resizecli.image.samples import white_of
from resizecli.locations import Location
from resizecli.ops.channels import LUMA
from resizecli.ops.pyramid.blend import check_shapes
from resizecli.ops.pyramid.routines import turning


class BlendInputs(Reader):
    """Its one header is the result's, which has A's metadata."""

    def __init__(self, a: Location, b: str, mask: str, options: ReadOptions, write: WriteOptions) -> None:
        self._names = b, mask
        with ExitStack() as opened:
            self._a = opened.enter_context(files.open_source(a, options))
            with naming(b):
                self._b = opened.enter_context(files.open_named(b, options))
                second = upright(only_header(self._b))
            with naming(mask):
                # One flat mask serves every page, so a choice of page is not for it.
                self._mask = opened.enter_context(files.open_named(mask, _whole_file(options)))
                shares = upright(only_header(self._mask))
            first = upright(only_header(self._a))
            self.format, self.notes = self._a.format, [*self._a.notes, *self._b.notes]
            # Stored values can be mixed only where they have one slope and intercept.
            self._real = first.calibration != second.calibration
            if self._real:
                floats = np.result_type(first.dtype, second.dtype, np.float32)
                first, second = (real_header(each)._replace(dtype=floats) for each in (first, second))
            first = first._replace(nodata=_common_nodata(first.nodata, second.nodata))
            self._options = WriteOptions(metadata=write.metadata, srgb=_colours_differ(first, second))
            first, second = (fit_header(each, self._options, self.notes) for each in (first, second))
            alpha = first.alpha or second.alpha
            color: Color = "rgb" if {first.color, second.color} == {"gray", "rgb"} else first.color
            a_shape, b_shape = (
                (
                    *each.shape[:-1],
                    (3 if color == "rgb" and each.color == "gray" else each.shape[-1] - each.alpha) + alpha,
                )
                for each in (first, second)
            )
            check_shapes(a_shape, b_shape, (*(shares.shape[:-3] or a_shape[:-3]), *shares.shape[-3:-1], 1))
            dtype = _common_type(first.dtype, second.dtype)
            bits = first.bits if first.bits == second.bits else None
            self.headers = [first._replace(shape=a_shape, dtype=dtype, color=color, alpha=alpha, bits=bits)]
            self._opened = opened.pop_all()

    def read(self, series: int = 0, reduction: int = 1) -> np.ndarray:
        return self._conformed(self._a)

    def read_b(self) -> np.ndarray:
        with naming(self._names[0]):
            return self._conformed(self._b)

    def read_shares(self) -> np.ndarray:
        """The mask, from 0 to 1."""
        with naming(self._names[1]):
            return np.broadcast_to(self._shares(), (*self.headers[0].shape[:-1], 1))

    def extras(self) -> list[str]:
        return self._a.extras()

    def close(self) -> None:
        self._opened.close()

    def _conformed(self, reader: Reader) -> np.ndarray:
        picture, wanted = _upright_picture(reader), self.headers[0]
        picture = fit_picture(real_values(picture) if self._real else picture, self._options)
        pixels = picture.array.astype(wanted.dtype, copy=False)
        if wanted.dtype.kind == "u" and picture.header.dtype != wanted.dtype:
            pixels *= int(white_of(wanted.dtype) // white_of(picture.header.dtype))
        if (picture.header.color, wanted.color) == ("gray", "rgb"):
            pixels = pixels[..., [0, 0, 0, 1][: 3 + picture.header.alpha]]
        if wanted.alpha and not picture.header.alpha:
            pixels = np.concatenate([pixels, np.full_like(pixels[..., :1], white_of(wanted.dtype))], axis=-1)
        return pixels

    def _shares(self) -> np.ndarray:
        picture = real_values(_upright_picture(self._mask))
        header, values = picture.header, picture.array.astype(np.float32)
        colours = values[..., :-1] if header.alpha else values
        if header.color == "cmyk":
            raise RequestError("the mask is CMYK", "save it as grey")
        if header.dtype.kind != "f" and colours.max() == 1:
            self.notes.append("the mask holds only 0 and 1, so 1 was taken for white")
        else:
            colours /= white_of(header.dtype)
        shares = np.average(colours, axis=-1, weights=LUMA if header.color == "rgb" else None, keepdims=True)
        if header.alpha:
            shares *= values[..., -1:] / white_of(header.dtype)
        if not 0 <= shares.min() <= shares.max() <= 1 + 1e-6:
            raise RequestError(
                f"the mask runs from {shares.min():g} to {shares.max():g}, where black is 0 and white is 1",
                "map it with `resize -s 100% --range auto --dtype float32`",
            )
        if shares.min() == shares.max() and shares.max() in (0, 1):
            self.notes.append("the mask is all of one shade (transparent counts as black), so it selects one picture")
        return shares


def _whole_file(options: ReadOptions) -> ReadOptions:
    return ReadOptions(orient=options.orient, stack=options.stack, max_pixels=options.max_pixels)


def _upright_picture(reader: Reader) -> Picture:
    header, pixels = reader.headers[0], reader.read()
    if turn := turning(files.layout_of(header)):
        host = open_backend("cpu")
        (pixels,) = host.run([turn], host.upload([pixels]))
    return Picture(upright(header), pixels)


def _colours_differ(a: Header, b: Header) -> bool:
    """Numbers can be mixed only where they mean the same colours in both pictures."""
    if "data" in (a.color, b.color):
        return False
    return (a.color, a.metadata.icc, a.metadata.cicp) != (b.color, b.metadata.icc, b.metadata.cicp)


def _common_nodata(a: float | None, b: float | None) -> float | None:
    if a is not None and b is not None and not np.array_equal(a, b, equal_nan=True):
        raise RequestError(f"the no-data values differ: A's is {a:g}, and B's is {b:g}", "give both the same one first")
    return b if a is None else a


def _common_type(a: np.dtype, b: np.dtype) -> np.dtype:
    if a != b and not (a.kind == b.kind and a.kind in "uf"):
        raise RequestError(
            f"the pictures differ in type: A is {a}, and B is {b}",
            "convert one first, with `resize -s 100% --dtype TYPE` and perhaps --range",
        )
    return np.promote_types(a, b)
