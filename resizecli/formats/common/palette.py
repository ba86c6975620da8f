"""Palettes: expanded for filtering, kept for labels."""

import numpy as np

EXPANDED = "palette pictures are expanded to full colour; pass --labels for masks, to keep the palette and its ids"


def entries(palette: bytes, least: int = 256) -> np.ndarray:
    """RGBA rows, with opaque black up to `least` for ids that the palette lacks."""
    return np.frombuffer(palette + b"\0\0\0\xff" * (least - len(palette) // 4), np.uint8).reshape(-1, 4)


def from_rgb(colors: bytes, alphas: bytes = b"") -> bytes:
    rgb = np.frombuffer(colors, np.uint8).reshape(-1, 3)
    alpha = np.frombuffer(alphas.ljust(len(rgb), b"\xff"), np.uint8, len(rgb))
    return np.column_stack([rgb, alpha]).tobytes()


def is_gray(palette: bytes) -> bool:
    return palette[0::4] == palette[1::4] == palette[2::4]


def expand(ids: np.ndarray, palette: bytes, samples: int) -> np.ndarray:
    """The first `samples` of red, green, blue and alpha for each id, on a new last axis."""
    return np.ascontiguousarray(entries(palette)[:, :samples]).take(ids, axis=0)
