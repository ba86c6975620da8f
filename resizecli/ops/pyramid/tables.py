"""The per-axis tables of pyramids. Every weight is a multiple of 1/16, so integer sums are exact."""

from functools import lru_cache

import numpy as np

from resizecli.backends.plan import Picks, Precision, Weights
from resizecli.sampling.tables import fold, inside, picks

BINOMIAL = np.array([1, 4, 6, 4, 1]) / 16
# The binomial's even and odd taps, doubled: what is left of it over a signal with zeros between its samples.
EXPANDING = np.array([[1, 6, 1], [0, 4, 4]]) / 8
RADIUS = 2

cached = lru_cache(maxsize=512)


def half(length: int) -> int:
    return (length + 1) // 2


def arm_phase(length: int) -> int:
    """The first sample that Arm keeps when it halves an axis."""
    return 1 - length % 2


@cached
def reducing(length: int, precision: Precision) -> Weights:
    """OpenCV's pyrDown, which reflects without repeating the edge."""
    first = np.arange(0, length, 2) - RADIUS
    return fold(first, np.tile(BINOMIAL, (len(first), 1)), length, "reflect", 2, precision)


@cached
def expanding(length: int, precision: Precision) -> Weights:
    """OpenCV's pyrUp to `length`, which reflects at the start but repeats the edge at the end."""
    outputs = np.arange(length)
    weights = EXPANDING[outputs % 2]
    weights[0] = 0, 6 / 8, 2 / 8
    return fold(outputs // 2 - 1, weights, half(length), "replicate", 0.5, precision)


@cached
def arm_blurring(length: int, padded: bool, halving: bool) -> Weights:
    """Arm's Gaussian5x5, over an axis that repeats its edges or has been through `padding`."""
    step, margin = 2 if halving else 1, RADIUS if padded else 0
    first = np.arange(arm_phase(length) if halving else 0, length, step) + margin - RADIUS
    return fold(first, np.tile(BINOMIAL, (len(first), 1)), length + 2 * margin, "replicate", step)


@cached
def arm_expanding(length: int) -> Weights:
    """Arm's nearest neighbour. Its float32 arithmetic decides some of the indices."""
    ratio = np.float32(half(length)) / np.float32(length)
    index = ((np.arange(length, dtype=np.float32) + np.float32(0.5)) * ratio).astype(int)
    return fold(index, np.ones((length, 1)), half(length), "replicate", 0.5)


@cached
def block_members(length: int, offsets: tuple[int, ...]) -> Picks:
    """For each sample of the next level, those at these offsets from its place. The edge is repeated."""
    return picks(np.add.outer(np.arange(0, length, 2), offsets).ravel().clip(0, length - 1), length)


@cached
def padding(length: int) -> Picks:
    return picks(inside(np.arange(-RADIUS, length + RADIUS), length, "constant"), length)
