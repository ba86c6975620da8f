"""From the samples that a TIFF stores to a picture's, and back."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from tifffile import EXTRASAMPLE, PHOTOMETRIC

from resizecli.errors import FormatError
from resizecli.formats.fit.depth import white_of
from resizecli.formats.records import TiffRecord
from resizecli.formats.tiff.damage import damaged
from resizecli.image.samples import Color, plain_color, sample_type

_JPEG = (6, 7, 33007, 34892)
_APERIO_YCBCR = 33003
_JPEG_2000 = (_APERIO_YCBCR, 33004, 33005, 34712)
_COLORS: dict[int, tuple[Color, int]] = {
    PHOTOMETRIC.MINISWHITE: ("gray", 1),
    PHOTOMETRIC.MINISBLACK: ("gray", 1),
    PHOTOMETRIC.PALETTE: ("palette", 1),
    PHOTOMETRIC.RGB: ("rgb", 3),
    PHOTOMETRIC.YCBCR: ("rgb", 3),
    PHOTOMETRIC.SEPARATED: ("cmyk", 4),
    PHOTOMETRIC.CIELAB: ("lab", 3),
    PHOTOMETRIC.ICCLAB: ("lab", 3),
}


@dataclass
class Meaning:
    """What a page's samples stand for, and the steps that turn them into a picture's."""

    dtype: np.dtype
    samples: int
    color: Color
    alpha: bool = False
    bits: int | None = None
    palette: bytes | None = None
    expanded: bool = False
    record: TiffRecord = field(default_factory=TiffRecord)  # What the writer needs to store them the same way.
    steps: list[Callable[[np.ndarray], np.ndarray]] = field(default_factory=list)


def meaning_of(page: Any, samples: int, labels: bool, measured: bool) -> Meaning:
    """With `measured`, as in ImageJ, an inverted or tinted display leaves the values themselves alone."""
    dtype = sample_type(page.dtype)
    if page.photometric in (PHOTOMETRIC.CFA, PHOTOMETRIC.LOGL, PHOTOMETRIC.LOGLUV, PHOTOMETRIC.ITULAB):
        raise FormatError(f"its samples are {page.photometric.name}, which is not read", "export it as gray or RGB")
    color, base = _COLORS.get(page.photometric, ("data", samples))
    if samples < base:
        color, base = plain_color(samples), samples
    extras = list(page.extrasamples or [EXTRASAMPLE.UNASSALPHA] * (color == "rgb" and samples == 4))[: samples - base]
    extra = next((one for one in extras if one in (EXTRASAMPLE.ASSOCALPHA, EXTRASAMPLE.UNASSALPHA)), None)
    alpha = extra is not None and (color != "palette" or samples == 2)
    meaning = Meaning(dtype, samples, color if samples == base + alpha else "data", alpha)
    # Several gray samples without alpha are the bands of a measurement, but a pair is a picture with a selection.
    if color not in (meaning.color, "palette") and (color != "gray" or alpha or samples == 2):
        meaning.record = meaning.record._replace(model=color)
    if alpha and (alpha_at := base + extras.index(extra)) < samples - 1:
        meaning.steps.append(partial(move_sample, alpha_at, samples - 1))
        meaning.record = meaning.record._replace(alpha_at=alpha_at)
    # tifffile itself widens mixed depths, such as 5-6-5.
    bits = page.bitspersample if isinstance(page.bitspersample, int) and dtype.kind == "u" else dtype.itemsize * 8

    if meaning.color == "palette":
        table = color_table(page, bits)
        if measured and abs(np.diff(table.astype(int), axis=0)).max() <= 32:
            meaning.color = "gray"
        elif labels and not alpha and dtype == np.uint8:
            meaning.palette = np.pad(table, ((0, 0), (0, 1)), constant_values=255).tobytes()
        elif labels:
            meaning.color = "gray"
        else:
            meaning.steps.append(partial(_look_up, table, bits))
            meaning.dtype, meaning.samples, meaning.color, meaning.expanded = table.dtype, samples + 2, "rgb", True
        return meaning

    if bits < dtype.itemsize * 8 and (bits == 1 or not (labels or measured)):
        meaning.steps.append(partial(_widen, bits))
        meaning.bits = bits
    if page.photometric == PHOTOMETRIC.MINISWHITE:
        if bits == 1 or (dtype.kind == "u" and not (labels or measured)):
            meaning.steps.append(_invert)
        else:
            meaning.record = meaning.record._replace(inverted=True)
    elif color == "rgb" and _decodes_to_ycbcr(page):
        meaning.steps.append(partial(_from_ycbcr, *_ycbcr_of(page, white_of(dtype), 2**bits - 1)))
    elif page.photometric == PHOTOMETRIC.CIELAB and dtype.kind == "u":
        meaning.steps.append(flip_lab_signs)
    if alpha and extra == EXTRASAMPLE.ASSOCALPHA:
        meaning.steps.append(_unpremultiply)
        meaning.record = meaning.record._replace(premultiplied=True)
    return meaning


def _decodes_to_ycbcr(page: Any) -> bool:
    if page.photometric != PHOTOMETRIC.YCBCR and page.compression != _APERIO_YCBCR:
        return False
    if page.planarconfig == 2 or page.compression not in (*_JPEG, *_JPEG_2000):
        return True
    if page.compression in _JPEG:
        return False
    # imagecodecs converts JPEG 2000 itself where it is a whole JP2 file, or its second component is subsampled.
    page.parent.filehandle.seek(next(filter(None, page.dataoffsets), 0))
    head = page.parent.filehandle.read(47)
    return head.startswith(b"\xff\x4f\xff\x51") and head[46:] == b"\x01"


def move_sample(old: int, new: int, block: np.ndarray) -> np.ndarray:
    order = list(range(block.shape[-1]))
    order.insert(new, order.pop(old))
    return block.take(order, axis=-1)


def blank(page: Any, meaning: Meaning) -> Any:
    """The stored samples of a tile that an RGB slide leaves out: transparent, or else the white of bare glass."""
    white = white_of(meaning.dtype)
    if _decodes_to_ycbcr(page) and page.planarconfig == 1 and not meaning.alpha:
        return white, (white + 1) // 2, (white + 1) // 2
    return 0 if meaning.alpha else white


def masked(meaning: Meaning, nodata: float | None) -> float | None:
    """The value for samples that a mask page marks as invalid, or None if the mask becomes a picture's alpha."""
    if nodata is not None:
        return nodata
    if meaning.alpha or meaning.color == "rgb" or (meaning.color == "gray" and meaning.dtype == np.uint8):
        return None
    if meaning.dtype.kind == "f":
        return math.nan
    limits = np.iinfo(meaning.dtype)
    return float(limits.min or min(limits.max, 2**53))


def apply_mask(block: np.ndarray, valid: np.ndarray, nodata: float | None, has_alpha: bool) -> np.ndarray:
    """`nodata` is from `masked`. Without it, the result has alpha."""
    if nodata is not None:
        return np.where(valid, block, block.dtype.type(nodata))
    opacity = block[..., -1:] if has_alpha else block.dtype.type(white_of(block.dtype))
    return np.concatenate([block[..., : block.shape[-1] - has_alpha], opacity * valid], axis=-1)


def color_table(page: Any, bits: int) -> np.ndarray:
    """Return the palette as 8-bit RGB, with a row for each index."""
    table = page.colormap
    if table is None or table.ndim != 2 or table.shape[1] < 2**bits:
        raise damaged("its palette is missing or too short")
    # Some writers put 8-bit values where 16-bit ones belong.
    return np.ascontiguousarray((table >> 8 if table.max() > 255 else table).T[: 2**bits], np.uint8)


def _look_up(table: np.ndarray, bits: int, block: np.ndarray) -> np.ndarray:
    colors = table.take(block[..., 0], axis=0)
    if block.shape[-1] == 1:
        return colors
    return np.concatenate([colors, (block[..., 1:] * (255 / (2**bits - 1)) + 0.5).astype(np.uint8)], axis=-1)


def _widen(bits: int, block: np.ndarray) -> np.ndarray:
    white, top = np.iinfo(block.dtype).max, 2**bits - 1
    if white % top == 0:
        return np.multiply(block, white // top, out=block)
    wide = np.uint32 if block.itemsize < 4 else np.uint64
    return ((block.astype(wide) * white + top // 2) // top).astype(block.dtype)


def _invert(block: np.ndarray) -> np.ndarray:
    np.invert(block[..., 0], out=block[..., 0])
    return block


def _ycbcr_of(page: Any, white: int, top: int) -> tuple[list[float], list[float]]:
    """The shares of red, green and blue in luma, and the codes for each sample's zero and its peak."""

    def stated(code: int, count: int) -> list[float]:
        terms = np.array(page.tags.valueof(code, ()), float).ravel()
        return (terms[::2] / terms[1::2]).tolist() if len(terms) == 2 * count and terms[1::2].all() else []

    shares, codes = stated(529, 3), [code * white / top for code in stated(532, 6)]
    ascends = all(zero < peak for zero, peak in zip(codes[::2], codes[1::2], strict=True))
    if white == 1 or not (codes and ascends and codes[2]):
        codes = [0, white, *[white // 2 + (white > 1), white] * 2]
    return shares if shares and all(shares) else [0.299, 0.587, 0.114], codes


def _from_ycbcr(shares: list[float], codes: list[float], block: np.ndarray) -> np.ndarray:
    white = white_of(block.dtype)
    luma, blue, red = (
        (block[..., channel] - np.float32(zero)) * (((white // 2 or 1) if channel else white) / (peak - zero))
        for channel, (zero, peak) in enumerate(zip(codes[::2], codes[1::2], strict=True))
    )
    red, blue = luma + (2 - 2 * shares[0]) * red, luma + (2 - 2 * shares[2]) * blue
    for channel, values in enumerate((red, (luma - shares[0] * red - shares[2] * blue) / shares[1], blue)):
        block[..., channel] = _stored(values, block.dtype)
    return block


def flip_lab_signs(block: np.ndarray) -> np.ndarray:
    """Convert between TIFF's signed a and b and ICC's, which are offset by half and so can be filtered."""
    signs = np.zeros(block.shape[-1], block.dtype)
    signs[1:3] = 1 << (block.itemsize * 8 - 1)
    return block ^ signs


def _stored(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    return values if dtype.kind == "f" else np.clip(np.floor(values + 0.5), np.iinfo(dtype).min, white_of(dtype))


def _opacity(block: np.ndarray) -> np.ndarray:
    return block[..., -1:].astype(np.result_type(block.dtype, np.float32)) / white_of(block.dtype)


def _unpremultiply(block: np.ndarray) -> np.ndarray:
    opacity = _opacity(block)
    block[..., :-1] = _stored(block[..., :-1] / np.where(opacity > 0, opacity, 1), block.dtype)
    return block


def premultiply(block: np.ndarray) -> np.ndarray:
    result = block.copy()
    result[..., :-1] = _stored(block[..., :-1] * _opacity(block), block.dtype)
    return result
