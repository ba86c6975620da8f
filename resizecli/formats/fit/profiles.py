"""Colour spaces: ICC profiles, CICP colour tags (ITU-T H.273), and conversion from either to sRGB."""

import struct
from collections.abc import Sequence
from functools import cache, lru_cache

import numpy as np

from resizecli.errors import FormatError
from resizecli.formats.fit.depth import from_unit, packed, to_unit

Cicp = tuple[int, int, int, int]

_SPACES = {b"GRAY": "gray", b"RGB ": "rgb", b"CMYK": "cmyk", b"Lab ": "lab"}
_D65, _ILLUMINANT_C = (0.3127, 0.3290), (0.310, 0.316)
_P3, _SMPTE_170 = (0.680, 0.320, 0.265, 0.690, 0.150, 0.060), (0.630, 0.340, 0.310, 0.595, 0.155, 0.070)
SRGB_CHROMATICITIES = (*_D65, 0.640, 0.330, 0.300, 0.600, 0.150, 0.060)
# The x and y of white, red, green and blue.
_CHROMATICITIES = {
    4: (*_ILLUMINANT_C, 0.67, 0.33, 0.21, 0.71, 0.14, 0.08),
    5: (*_D65, 0.64, 0.33, 0.29, 0.60, 0.15, 0.06),
    6: (*_D65, *_SMPTE_170),
    7: (*_D65, *_SMPTE_170),
    8: (*_ILLUMINANT_C, 0.681, 0.319, 0.243, 0.692, 0.145, 0.049),
    9: (*_D65, 0.708, 0.292, 0.170, 0.797, 0.131, 0.046),
    11: (0.314, 0.351, *_P3),
    12: (*_D65, *_P3),
    22: (*_D65, 0.630, 0.340, 0.295, 0.605, 0.155, 0.077),
}
_GAMMAS = {4: 2.2, 5: 2.8, 8: 1.0, 17: 2.6}  # Viewers show the other SDR curves as sRGB's.
_PQ, _HLG = 16, 18
_PAPER_WHITE = 203  # cd/m², by ITU-R BT.2408.
_KNEE = 0.75  # Linear light above this is compressed, to make room for highlights.


def checked(icc: bytes | None, color: str, notes: list[str]) -> bytes | None:
    """The profile, if it is sound and describes pixels of this colour."""
    if not icc:
        return None
    space = _space_of(icc)
    if space is None:
        notes.append("the colour profile is faulty and was left out")
    elif space == ("rgb" if color == "palette" else color) or color == "data":
        return icc
    else:
        notes.append(f"the colour profile is for {space} pixels, not {color}, and was left out")
    return None


@lru_cache(16)
def _space_of(icc: bytes) -> str | None:
    size, count = int.from_bytes(icc[:4]), int.from_bytes(icc[128:132])
    if icc[36:40] != b"acsp" or not count or not 132 + 12 * count <= size <= len(icc):
        return None
    if any(start + length > size for _, start, length in struct.iter_unpack(">III", icc[132 : 132 + 12 * count])):
        return None
    return _SPACES.get(icc[16:20], "other")


def notable(cicp: Cicp) -> Cicp | None:
    """The tags, unless they say only sRGB or nothing."""
    return None if max(cicp) > 255 or (cicp[0] in (0, 1, 2) and cicp[1] in (0, 2, 13)) else cicp


def is_hdr(cicp: Cicp | None) -> bool:
    return cicp is not None and cicp[1] in (_PQ, _HLG)


def from_cicp(cicp: Cicp, color: str) -> bytes | None:
    """A profile that says what these SDR colour tags say, or None if that is sRGB."""
    return synthesise(_CHROMATICITIES.get(cicp[0]), _GAMMAS.get(cicp[1]), color == "gray")


@lru_cache(16)
def synthesise(chromaticities: tuple[float, ...] | None, gamma: float | None, gray: bool) -> bytes | None:
    """A matrix profile. Either part is sRGB's when it is None, and the result is None when both are."""
    if gamma is None and (chromaticities is None or gray):
        return None
    import imagecodecs

    points = chromaticities or SRGB_CHROMATICITIES
    ramp = np.linspace(0, 1, 1024)
    curve = np.where(ramp <= 0.04045, ramp / 12.92, ((ramp + 0.055) / 1.055) ** 2.4)
    profile = imagecodecs.cms_profile(
        "gray" if gray else "rgb",
        whitepoint=(*points[:2], 1),
        primaries=None if gray else (*points[2:4], 1, *points[4:6], 1, *points[6:8], 1),
        gamma=gamma,
        transferfunction=None if gamma else (curve * 65535).round().astype(np.uint16),
    )
    # A fixed creation date, so that a rerun gives the same bytes.
    return profile[:24] + struct.pack(">6H", 2000, 1, 1, 0, 0, 0) + profile[36:]


@cache
def _srgb() -> bytes:
    import imagecodecs

    return imagecodecs.cms_profile("srgb")


@cache
def lab() -> bytes:
    import imagecodecs

    return imagecodecs.cms_profile("lab4")


def _transform(pixels: np.ndarray, source: bytes, target: bytes) -> np.ndarray:
    import imagecodecs

    spaces = _space_of(source), _space_of(target)
    row = packed(pixels).reshape(-1, *pixels.shape[-2:])
    result = imagecodecs.cms_transform(
        row[..., 0] if spaces[0] == "gray" else row, source, target, colorspace=spaces[0], outcolorspace=spaces[1],
        intent=imagecodecs.CMS.INTENT.PERCEPTUAL,
    )  # fmt: skip
    return result.reshape(*pixels.shape[:-1], -1)


@lru_cache(16)
def differs_from_srgb(icc: bytes) -> bool | None:
    """Whether converting would change any 8-bit colour by more than rounding. None if the profile cannot be used."""
    samples = {"gray": 1, "cmyk": 4}.get(_space_of(icc) or "", 3)
    probe = np.random.default_rng(0).integers(0, 256, (1, 512, samples), np.uint8)
    try:
        converted = _transform(probe, icc, _srgb())
    except (RuntimeError, ValueError):
        return None
    return samples == 4 or bool(np.abs(converted - probe.astype(np.int16)).max() > 2)


def to_srgb(pixels: np.ndarray, icc: bytes) -> np.ndarray:
    """Colour samples, without alpha, in sRGB and in the same type. Gray stays gray."""
    if pixels.dtype == np.uint16 or (pixels.dtype == np.uint8 and _space_of(icc) != "lab"):  # 8-bit Lab is coarse.
        result = _transform(pixels, icc, _srgb())
    else:
        deep = from_unit(to_unit(pixels), np.dtype(np.uint16))
        result = from_unit(to_unit(_transform(deep, icc, _srgb())), pixels.dtype)
    return result[..., 1:2] if pixels.shape[-1] == 1 else result


def from_srgb(color: Sequence[int], icc: bytes) -> tuple[int, ...]:
    """One 8-bit colour in the profile's space."""
    try:
        return tuple(_transform(np.array([[color]], np.uint8), _srgb(), icc).ravel().tolist())
    except RuntimeError as error:
        raise FormatError("the colour profile cannot express --background", "pass --srgb") from error


def tone_map(pixels: np.ndarray, cicp: Cicp) -> np.ndarray:
    """PQ or HLG colour samples as sRGB, in the same type. Mid-tones keep their brightness."""
    signal = np.clip(to_unit(pixels), 0, 1)
    to_xyz = _to_xyz(_CHROMATICITIES.get(cicp[0], SRGB_CHROMATICITIES))
    gray = pixels.shape[-1] == 1
    if cicp[1] == _PQ:  # SMPTE ST 2084.
        root = signal ** (32 / 2523)
        nits = 10000 * (np.maximum(root - 107 / 128, 0) / (2413 / 128 - 2392 / 128 * root)) ** (8192 / 1305)
    else:  # ITU-R BT.2100, on a display of 1000 cd/m².
        scene = np.where(signal <= 0.5, signal**2 / 3, (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12)
        nits = 1000 * scene * (scene if gray else scene @ to_xyz[1:2].T) ** 0.2
    light = nits / _PAPER_WHITE
    if not gray:
        light = np.maximum(light @ np.linalg.solve(_to_xyz(SRGB_CHROMATICITIES), to_xyz).T, 0)
    peak = np.maximum(light.max(axis=-1, keepdims=True), _KNEE)
    light *= (1 - (1 - _KNEE) ** 2 / (peak + 1 - 2 * _KNEE)) / peak
    return from_unit(np.where(light <= 0.0031308, light * 12.92, 1.055 * light ** (1 / 2.4) - 0.055), pixels.dtype)


def _to_xyz(chromaticities: tuple[float, ...]) -> np.ndarray:
    x, y = np.array(chromaticities, np.float32).reshape(4, 2).T
    points = np.stack([x / y, np.ones_like(x), (1 - x - y) / y])
    return points[:, 1:] * np.linalg.solve(points[:, 1:], points[:, 0])
