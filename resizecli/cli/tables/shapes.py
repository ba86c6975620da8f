"""One COCO annotation, moved to a result: its box, polygons, run-length mask, keypoints and area."""

import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

Annotation = dict[str, Any]
_SLIVER = 1e-6  # Pixels. An overlap as thin as this is a rounding error.
_BAND = 1 << 20  # Pixels of a mask that are sampled at a time.
_SIDES = {"left": "right", "right": "left", "l": "r", "r": "l"}


class Movement(NamedTuple):
    """From the annotated picture's pixel edges to a result's: swap x and y if asked, scale, then shift. x is first."""

    swaps: bool
    scale: np.ndarray
    offset: np.ndarray
    lo: np.ndarray  # With `hi`: the part of the result that shows the picture, without padding.
    hi: np.ndarray
    size: Sequence[int]  # The result's.
    ties: Sequence[int] = (
        1,
        1,
    )  # Which of two pixels is sampled on the edge between them: 1 the later, -1 the earlier.

    def __call__(self, points: np.ndarray) -> np.ndarray:
        return (points[..., ::-1] if self.swaps else points) * self.scale + self.offset

    @property
    def mirrors(self) -> bool:
        return bool(self.scale.prod() < 0) != self.swaps


class Shape:
    """An annotation, read once for all the results of its picture. A malformed one raises ValueError or TypeError."""

    def __init__(self, annotation: Annotation, size: Sequence[int], keypoint_names: Sequence[str]) -> None:
        self.annotation, self._names, self._size = annotation, keypoint_names, size
        if "segments_info" in annotation:
            raise ValueError("its `segments_info` describes a panoptic mask, which cannot be measured here")
        self._keypoints = _numbers(annotation.get("keypoints") or [], 3, "keypoints")
        self._polygons: list[np.ndarray] = []
        self._ends: np.ndarray | None = None  # Of the runs of a mask, which go down each column.
        outline = annotation.get("segmentation") or []
        if isinstance(outline, dict):
            counts = outline["counts"]
            self._ends = np.cumsum(_decode(counts) if isinstance(counts, str) else counts, dtype=np.int64)
            if list(outline.get("size") or ()) != [size[1], size[0]] or self._ends[-1] != size[0] * size[1]:
                raise ValueError(f"its run-length mask does not cover the picture's {size[0]}x{size[1]} pixels")
        else:
            nested = outline if not outline or isinstance(outline[0], list) else [outline]
            self._polygons = [_numbers(each, 2, "segmentation") for each in nested if each]
        box = _numbers(annotation.get("bbox") or [], 2, "bbox")
        if len(box) not in (0, 2) or (box[1:] < 0).any():
            raise ValueError("its bbox is not [x, y, width, height]")
        self._area = float(annotation.get("area") or 0)
        self._box = box.cumsum(0)
        points = np.concatenate([self._box, *self._polygons, self._keypoints[self._keypoints[:, 2] > 0, :2]])
        self._is_placed = len(points) > 0 or self._ends is not None  # A caption is not, and goes with every result.
        self.reach = _extent(points) if len(points) else np.array([[0, 0], size], float)

    def moved(self, move: Movement) -> Annotation | None:
        """None if the result shows none of it."""
        moved = dict(self.annotation)
        if not self._is_placed:
            return moved
        full = _extent(move(self._box if len(self._box) else self.reach))
        box = full.clip(move.lo, move.hi)
        is_cut = bool(abs(box - full).max() > _SLIVER)
        area = self._area * abs(move.scale.prod())
        polygons = [move(each) for each in self._polygons]
        if self._ends is not None:
            starts, stops = self._runs(move)
            if not len(starts):
                return None
            width, height = move.size
            counts = np.diff([0, *np.column_stack([starts, stops]).ravel(), width * height]).tolist()
            counts = counts if counts[-1] else counts[:-1]
            is_text = isinstance(moved["segmentation"]["counts"], str)
            moved["segmentation"] = {"size": [height, width], "counts": _encode(counts) if is_text else counts}
            (x, y), (last_x, last_y) = divmod(starts, height), divmod(stops - 1, height)
            top, bottom = (0, height) if (x != last_x).any() else (y.min(), last_y.max() + 1)
            box, area = np.array([[x[0], top], [last_x[-1] + 1, bottom]]), (stops - starts).sum()
        elif whole := sum(map(_area, polygons)):
            kept = [part for each in polygons if _area(part := _clipped(each, move.lo, move.hi)) > _SLIVER]
            if not kept:
                return None
            moved["segmentation"] = list(map(_listed, kept))
            box = _extent(np.concatenate(kept)) if is_cut else box
            area *= sum(map(_area, kept)) / whole
        else:
            if is_cut and np.ptp(box, axis=0).min() <= _SLIVER:
                return None
            if polygons:  # They are lines or points.
                moved["segmentation"] = [_listed(each.clip(move.lo, move.hi)) for each in polygons]
            area *= np.ptp(box, axis=0).prod() / np.ptp(full, axis=0).prod() if is_cut else 1
        if len(self._box):
            moved["bbox"] = _listed(np.array([box[0], box[1] - box[0]]))
        if "area" in moved:
            (moved["area"],) = _listed(np.array(area))
        if len(self._keypoints):
            moved["keypoints"] = _listed(keypoints := self._moved_keypoints(move))
            if "num_keypoints" in moved:
                moved["num_keypoints"] = int(np.count_nonzero(keypoints[:, 2]))
        return moved

    def _moved_keypoints(self, move: Movement) -> np.ndarray:
        points, visibility = move(self._keypoints[:, :2]), self._keypoints[:, 2:]
        inside = (abs(points.clip(move.lo, move.hi) - points) <= _SLIVER).all(1, keepdims=True)
        moved = np.where(inside & (visibility > 0), np.hstack([points, visibility]), 0)
        return moved[_mirrored(self._names)] if move.mirrors and len(self._names) == len(moved) else moved

    def _runs(self, move: Movement) -> tuple[np.ndarray, np.ndarray]:
        """Where the result's runs of mask start and stop. Its pixels are sampled as --labels samples a picture's."""
        assert self._ends is not None
        lengths = self._size[::-1] if move.swaps else self._size
        strides = (1, self._size[1]) if move.swaps else (self._size[1], 1)
        shown, places = [], []
        for axis in (0, 1):
            centres = np.arange(move.size[axis]) + 0.5
            shown.append(np.flatnonzero((centres >= move.lo[axis]) & (centres <= move.hi[axis])))
            index = np.floor((centres[shown[-1]] - move.offset[axis]) / move.scale[axis] + 1e-9 * move.ties[axis])
            places.append(index.clip(0, lengths[axis] - 1).astype(np.int64) * strides[axis])
        edges = [np.zeros(0, np.int64)]
        step = max(_BAND // move.size[1], 1)
        for at in range(0, len(shown[0]) if len(shown[1]) else 0, step):
            band = np.searchsorted(self._ends, places[0][at : at + step, None] + places[1], "right") % 2 == 1
            x, y = np.nonzero(np.diff(band, prepend=False, append=False))
            edges.append(shown[0][at + x] * move.size[1] + shown[1][0] + y)
        found, counts = np.unique(np.concatenate(edges), return_counts=True)
        found = found[counts == 1]  # A run may go on from the foot of one column to the head of the next.
        return found[::2], found[1::2]


def _numbers(values: Any, columns: int, key: str) -> np.ndarray:
    found = np.array(values, float)
    if found.ndim != 1 or found.size % columns or not np.isfinite(found).all():
        raise ValueError(f"its {key} is not a list of numbers in groups of {columns}")
    return found.reshape(-1, columns)


def _listed(values: np.ndarray) -> list[float]:
    return [int(value) if value % 1 == 0 else value for value in values.round(3).ravel().tolist()]


def _extent(points: np.ndarray) -> np.ndarray:
    return np.array([points.min(0), points.max(0)])


def _area(polygon: np.ndarray) -> float:
    x, y = (polygon - polygon[:1]).T
    return float(abs(x[:-1] @ y[1:] - y[:-1] @ x[1:]) / 2)


def _clipped(polygon: np.ndarray, lo: np.ndarray, hi: np.ndarray) -> np.ndarray:
    """Sutherland and Hodgman's method, one side of the frame at a time."""
    if ((polygon >= lo) & (polygon <= hi)).all():
        return polygon
    points = polygon.tolist()
    sides = [(axis, float(edges[axis]), sign) for axis in (0, 1) for edges, sign in ((lo, 1), (hi, -1))]
    for axis, edge, sign in sides:
        kept = []
        for before, point in zip(points[-1:] + points, points, strict=False):
            if (before[axis] - edge) * (point[axis] - edge) < 0:
                share = (edge - before[axis]) / (point[axis] - before[axis])
                other = before[1 - axis] + share * (point[1 - axis] - before[1 - axis])
                kept.append([other, edge] if axis else [edge, other])
            if (point[axis] - edge) * sign >= 0:
                kept.append(point)
        points = kept
    # The method leaves spikes of no area along the frame, which would widen the box.
    at = 0
    while at < len(points) > 2:
        trio = points[at - 2], points[at - 1], points[at]
        if trio[0] == trio[1] or any(all(it[axis] == edge for it in trio) for axis, edge, _ in sides):
            del points[at - 1]
            at = 0
        else:
            at += 1
    return np.array(points).reshape(-1, 2)


def _mirrored(names: Sequence[str]) -> list[int]:
    """For each keypoint, the one that a mirror shows in its place: left_eye for right_eye."""
    words = [[word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+", str(name))] for name in names]
    swapped = [[_SIDES.get(word, word) for word in each] for each in words]
    return [words.index(each) if each != words[at] and each in words else at for at, each in enumerate(swapped)]


def _decode(text: str) -> list[int]:
    """COCO writes signed numbers, five bits to a letter. From the fourth on, each adds to the last but one."""
    counts: list[int] = []
    value = shift = 0
    for code in (ord(letter) - 48 for letter in text):
        value, shift = value | (code & 31) << shift, shift + 5
        if not code & 32:
            counts.append(value - (1 << shift if code & 16 else 0) + (counts[-2] if len(counts) > 2 else 0))
            value = shift = 0
    return counts


def _encode(counts: Sequence[int]) -> str:
    def codes(value: int) -> Iterable[int]:
        while not -16 <= value < 16:
            yield value & 31 | 32
            value >>= 5
        yield value & 31

    values = (count - (counts[at - 2] if at > 2 else 0) for at, count in enumerate(counts))
    return "".join(chr(48 + code) for value in values for code in codes(value))
