"""Halving a label image: each voxel takes the commonest id of its block."""

import math
from functools import partial, reduce

import numpy as np

from resizecli.backends import pixels
from resizecli.backends.base import Array, Backend
from resizecli.backends.plan import Gather
from resizecli.ops.pyramid import tables
from resizecli.ops.routine import Call, Pointwise, Routine

# Along one axis, the share of each member of a block, by its offset from sample 2j. The first wins a tie.
_PAIR = {0: 0.5, 1: 0.5}
_CENTRED = {0: 0.5, -1: 0.25, 1: 0.25}  # What a sample of a Gaussian level covers.


def commonest_ids(ids: Array, axes: tuple[int, ...], centred: bool) -> Routine[Array]:
    members = _CENTRED if centred else _PAIR
    picks = {axis: tables.block_members(ids.shape[axis], tuple(members)) for axis in axes}
    spread = yield Call((Gather(picks),), ids)
    block = tuple(len(members) if axis in axes else 1 for axis in range(-len(ids.shape), 0))
    shares = reduce(np.kron, [np.array([*members.values()])] * len(axes))
    return (yield Pointwise(partial(_vote, block, shares), (spread,), block=block))


def _vote(block: tuple[int, ...], shares: np.ndarray, backend: Backend, spread: Array) -> Array:
    """The members of each block become the channels of one pixel. Ids are compared by their bits."""
    *sides, channels = (length // size for length, size in zip(spread.shape, block, strict=True))
    split = [count for pair in zip(sides, block, strict=False) for count in pair]
    order = *range(0, len(split), 2), *range(1, len(split), 2), len(split)
    bits = np.dtype(f"u{spread.dtype.itemsize}")
    members, shares = backend.upload([spread.view(bits).reshape(*split, channels).transpose(*order), shares])
    form, result = pixels.Form(math.prod(block) * channels, channels), backend.zeros((*sides, channels), bits)
    return backend.per_pixel(pixels.commonest.__name__, form, [result, members, shares]).view(spread.dtype)
