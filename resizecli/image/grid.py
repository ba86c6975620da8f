"""Where samples lie in physical space."""

from itertools import permutations
from typing import NamedTuple

import numpy as np

TRANSPOSING = (5, 6, 7, 8)  # The EXIF orientations whose stored rows are displayed as columns.
_Row = tuple[float, float, float, float]


class Grid(NamedTuple):
    affine: tuple[_Row, _Row, _Row, _Row]  # From the index (x, y, z, 1) of a sample's centre.
    unit: str | None = None
    known: str = "XYZ"  # The axes whose spacing the file really states.

    @classmethod
    def of(cls, affine: np.ndarray, unit: str | None, known: str) -> "Grid":
        x, y, z, last = map(tuple, affine.tolist())
        return cls((x, y, z, last), unit, known)

    @classmethod
    def along_axes(
        cls, spacing: dict[str, float], unit: str | None, corner: dict[str, float] | None = None
    ) -> "Grid | None":
        """A grid along the world's axes. `corner` is where the outer corner of the first sample lies."""
        spacing = {axis: step for axis, step in spacing.items() if 0 < step < np.inf}
        if not spacing:
            return None
        affine = np.eye(4)
        for index, axis in enumerate("XYZ"):
            step = spacing.get(axis, 1.0)
            affine[index, index], affine[index, 3] = step, (corner or {}).get(axis, 0.0) + step / 2
        return cls.of(affine, unit, "".join(axis for axis in "XYZ" if axis in spacing))

    @property
    def spacing(self) -> dict[str, float]:
        lengths = np.linalg.norm(np.array(self.affine)[:3, :3], axis=0)
        return {axis: float(length) for axis, length in zip("XYZ", lengths, strict=True) if axis in self.known}

    @property
    def corner(self) -> dict[str, float]:
        """The least corner of the first sample, along each known axis that runs with the world's."""
        return {
            axis: round(self.affine[index][3] - step / 2, 12)
            for index, axis in enumerate("XYZ")
            if (step := self.spacing.get(axis)) and np.isclose(self.affine[index][index], step, rtol=1e-9, atol=0)
        }

    def upright(self, orientation: int, width: int, height: int) -> "Grid":
        """The grid after a stored picture of this size is turned as its EXIF orientation says."""
        to_stored = np.eye(4)
        if orientation in (2, 3, 7, 8):
            to_stored[0] = -1, 0, 0, width - 1
        if orientation in (3, 4, 6, 7):
            to_stored[1] = 0, -1, 0, height - 1
        known = self.known
        if orientation in TRANSPOSING:
            to_stored = to_stored[:, [1, 0, 2, 3]]
            known = "".join(sorted(known.translate(str.maketrans("XY", "YX"))))
        return Grid.of(np.array(self.affine) @ to_stored, self.unit, known)

    def moved(self, scale: tuple[float, ...], offset: tuple[float, ...]) -> "Grid":
        """The grid after `output = source * scale + offset`, in pixel edges, for x, y and perhaps z."""
        to_source = np.eye(4)
        for axis, (factor, shift) in enumerate(zip(scale, offset, strict=True)):
            to_source[axis, axis], to_source[axis, 3] = 1 / factor, (0.5 - shift) / factor - 0.5
        return Grid.of(np.array(self.affine) @ to_source, self.unit, self.known)


def closest_axes(directions: np.ndarray) -> tuple[int, ...]:
    """For each row of a 3 x 3 matrix, a column of its own, chosen so that these are the largest in their columns."""
    cosines = abs(directions) / np.linalg.norm(directions, axis=0)
    return max(permutations(range(3)), key=lambda order: cosines[range(3), order].sum())


def is_invertible(affine: np.ndarray) -> bool:
    return bool(np.isfinite(affine).all() and np.linalg.det(affine))
