"""Changes of colour model and colour space, and flattening. Each returns the new header and adds its step."""

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache, partial

import numpy as np

from resizecli.errors import FormatError
from resizecli.formats.catalog import FORMATS, Format
from resizecli.formats.fit import profiles
from resizecli.formats.fit.depth import from_unit, to_unit, white_of
from resizecli.formats.metadata import exif
from resizecli.formats.options import WriteOptions
from resizecli.image.header import Color, Gamma, Header, Metadata
from resizecli.ops.layout import Layout

Step = Callable[[np.ndarray], np.ndarray]  # Works on any region that has every sample.

RANGE_HINT = "map the values with --dtype uint8 (or uint16) --range auto (or LO:HI), or write TIFF"

_PNG_UNIT = 100_000
_TITLES = {"cmyk": "CMYK", "lab": "Lab"}


def with_samples(header: Header, color: Color, alpha: bool) -> Header:
    samples = {"gray": 1, "palette": 1, "cmyk": 4}.get(color, 3) + alpha
    return header._replace(shape=(*header.shape[:-1], samples), color=color, alpha=alpha)


def _untagged(metadata: Metadata, icc: bytes | None = None) -> Metadata:
    return replace(metadata, icc=icc, cicp=None, gamma=None)


def _implied_profile(header: Header) -> bytes | None:
    """The profile that CICP tags, or PNG's gAMA and cHRM, amount to. None is sRGB."""
    metadata, tags = header.metadata, header.metadata.gamma or Gamma()
    if header.color not in ("gray", "rgb", "palette"):
        return None
    if metadata.cicp:
        return profiles.from_cicp(metadata.cicp, header.color)
    if tags.intent is not None:
        return None
    gamma = _PNG_UNIT / tags.gamma if tags.gamma else 2.2
    points = tuple(value / _PNG_UNIT for value in tags.chromaticities or ())
    return profiles.synthesise(_unusual(points), None if abs(gamma - 2.2) < 0.05 else gamma, header.color == "gray")


def _unusual(points: tuple[float, ...]) -> tuple[float, ...] | None:
    """The chromaticities, if they are possible and are not sRGB's."""
    sound = len(points) == 8 and all(0 < value < 1 for value in points)
    return points if sound and not np.allclose(points, profiles.SRGB_CHROMATICITIES, rtol=0, atol=0.002) else None


def _exif_profile(header: Header) -> bytes | None:
    """The profile that EXIF amounts to, where a file has nothing else to go by. Cameras state Adobe RGB so."""
    block = header.metadata.exif
    if not block or header.color != "rgb" or (header.coding and FORMATS[header.coding.format].own_color):
        return None
    points, gamma = exif.color_space(block)
    return profiles.synthesise(points, gamma, gray=False) if _unusual(points) else None


def fit_space(
    row: Format, header: Header, options: WriteOptions, model: Color, steps: list[Step], warnings: list[str]
) -> Header:
    """Keep the colour space if the format can state it for pixels of the `model` they will have; else go to sRGB."""
    metadata = header.metadata
    if metadata.icc and not profiles.checked(metadata.icc, header.color, warnings):
        metadata = replace(metadata, icc=None)
        header = header._replace(metadata=metadata)
    if not (metadata.icc or metadata.cicp or metadata.gamma) and (stated := _exif_profile(header)):
        metadata = replace(metadata, icc=stated)
        header = header._replace(metadata=metadata)
    foreign = header.color in _TITLES and model != header.color
    if not (foreign or metadata.icc or metadata.cicp or metadata.gamma):
        return header
    asked = options.srgb or options.metadata == "none" or (options.color is not None and model != header.color)
    hdr = profiles.is_hdr(metadata.cicp)
    if not asked and "icc" in row.carries and not foreign:
        tags_fit = "cicp" in row.carries if metadata.cicp else "gamma" in row.carries or not metadata.gamma
        if model == header.color and tags_fit:
            return header
        if tags_fit and metadata.cicp and not metadata.icc:  # Colour tags suit gray and RGB alike.
            return header
        if model == header.color and not hdr:
            return header._replace(metadata=_untagged(metadata, metadata.icc or _implied_profile(header)))

    icc = metadata.icc or (profiles.lab() if header.color == "lab" else _implied_profile(header))
    header = header._replace(metadata=_untagged(metadata))
    if options.labels or header.color == "data" or (row.colors is None and not options.srgb and not foreign):
        return header  # Ids and measurements keep their values.
    only_gamma = icc and not (metadata.icc or metadata.cicp or foreign)
    stays_deep = header.dtype.itemsize > 1 and row.dtypes != ("uint8",)  # Likely measurements, whose values must stay.
    if only_gamma and stays_deep and not asked and "icc" not in row.carries:
        warnings.append(f"{row.title} cannot hold PNG's gamma and chromaticity tags; --srgb applies them")
        return header

    differs = profiles.differs_from_srgb(icc) if icc and not hdr else False
    if differs is None:
        warnings.append("the colour profile is faulty and was left out")
    if not (hdr or differs or foreign):
        return header
    if header.dtype.kind == "i":
        raise FormatError(f"the colours of {header.dtype} samples cannot be converted", RANGE_HINT)
    if hdr and metadata.cicp:
        convert: Step = partial(profiles.tone_map, cicp=metadata.cicp)
        warnings.append("HDR colours were tone-mapped to sRGB; AVIF, HEIC and PNG can keep them")
    elif icc and differs:
        convert = partial(profiles.to_srgb, icc=icc)
        if not asked:
            space = _TITLES.get(header.color, "this colour profile")
            warnings.append(f"{row.title} cannot hold {space}, so colours were converted to sRGB")
    else:
        convert = _cmyk_to_rgb
        warnings.append("CMYK with no profile was converted to RGB as red = (1 - cyan) x (1 - black), and so on")
    if header.dtype.kind == "f":
        convert = partial(_within_range, convert, header.color)
    steps.append(partial(_beside_alpha, convert) if header.alpha else convert)
    return with_samples(header, "rgb", header.alpha) if foreign else header


def _beside_alpha(convert: Step, pixels: np.ndarray) -> np.ndarray:
    return np.concatenate([convert(pixels[..., :-1]), pixels[..., -1:]], axis=-1)


def _within_range(convert: Step, color: Color, pixels: np.ndarray) -> np.ndarray:
    """Colour conversions clip floats to 0..1, which must cost no more than a filter's overshoot."""
    if color == "lab":  # In floats it is in its own units.
        pixels = ((pixels + (0, 128, 128)) / (100, 255, 255)).astype(pixels.dtype)  # noqa: RUF005
    if (abs(pixels - 0.5) > 1).any():
        raise FormatError(
            "converting the colours would clip float samples that lie far outside 0 to 1",
            "map the values with --range auto (or LO:HI), or write TIFF with its profile",
        )
    return convert(pixels)


def _cmyk_to_rgb(pixels: np.ndarray) -> np.ndarray:
    paper = 1 - to_unit(pixels)
    return from_unit(paper[..., :3] * paper[..., 3:], pixels.dtype)


def change_model(header: Header, model: Color, steps: list[Step]) -> Header:
    """Convert gray to RGB, or RGB to gray."""
    from resizecli.backends import open_backend
    from resizecli.ops import channels

    plan = channels.plan(model, Layout(header.shape, header.dtype, alpha=header.alpha))

    def convert(pixels: np.ndarray) -> np.ndarray:
        backend = open_backend("cpu")
        return backend.download(backend.run([plan], backend.upload([pixels])))[0]

    steps.append(convert)
    return with_samples(header, model, header.alpha)


@lru_cache(4)
def background_of(name: str) -> tuple[int, ...]:
    """`--background` in 8-bit sRGB: a colour's name, one number or three."""
    if name == "white":  # The default, for which Pillow's names need not be loaded.
        return 255, 255, 255
    from resizecli.ops.resize.parsing import parse_fill, rgba_of

    fill = parse_fill(name)
    values = rgba_of(fill) if isinstance(fill, str) else (*(fill * 3 if len(fill) == 1 else fill), 255)
    if len(values) != 4 or values[3] != 255 or not all(0 <= value <= 255 for value in values):
        raise FormatError(f"--background {name} is not an opaque colour", "write it like black, '#ff8000' or 255,128,0")
    return tuple(round(value) for value in values[:3])


def flatten(header: Header, options: WriteOptions, steps: list[Step], warnings: list[str]) -> Header:
    if header.dtype.kind == "i":
        raise FormatError(f"{header.dtype} samples cannot be flattened on a background", RANGE_HINT)
    rgb, icc = background_of(options.background), header.metadata.icc
    if header.color == "gray":
        behind = rgb[:1]
    elif header.color == "lab" or (icc and rgb != (255, 255, 255)):
        behind = profiles.from_srgb(rgb, icc or profiles.lab())
    else:
        behind = (*(255 - value for value in rgb), 0) if header.color == "cmyk" else rgb

    def convert(pixels: np.ndarray) -> np.ndarray:
        white = white_of(pixels.dtype)
        if pixels[..., -1].min() >= white:
            return pixels[..., :-1]
        if options.background == "white":
            warnings.append("transparency was flattened on white; --background chooses another colour")
        result = np.empty((*pixels.shape[:-1], len(behind)), pixels.dtype)
        wide = np.dtype(f"u{2 * pixels.itemsize}" if pixels.dtype.kind == "u" and pixels.itemsize < 8 else float)
        alpha = pixels[..., -1].astype(wide)
        for channel, value in enumerate(behind):  # One at a time, as NumPy is slow along a short last axis.
            if wide.kind == "u":
                mixed = pixels[..., channel] * alpha + (white - alpha) * (value * (white // 255))
                result[..., channel] = (mixed + white // 2) // white
            else:
                result[..., channel] = pixels[..., channel] * (alpha / white) + (white - alpha) * (value / 255)
        return result

    steps.append(convert)
    return with_samples(header, header.color, False)
