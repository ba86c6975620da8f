"""The work of `resize --reference`: the source is read with its axes in the reference's order, and put on its grid."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from typing import cast

import numpy as np

from resizecli.backends.base import Array
from resizecli.batch.commands.handler import Result, displayed_size
from resizecli.batch.commands.resize import Resizer
from resizecli.batch.job import NamedRequest
from resizecli.errors import FormatError, ResizeError
from resizecli.formats import files
from resizecli.formats.options import ReadOptions
from resizecli.formats.reader import Reader
from resizecli.formats.records import GeoRecord, NiftiRecord
from resizecli.formats.selection import Selection
from resizecli.formats.turning import placed_grid, turned
from resizecli.image.header import Header
from resizecli.image.units import in_unit
from resizecli.locations import Location
from resizecli.ops.resize.onto import align
from resizecli.ops.routine import Call, Routine

_GEOGRAPHIC, _PROJECTED, _USER_DEFINED = 2048, 3072, 32767  # Two of GeoTIFF's keys, and a value of theirs.
_IN_PLANE = 0.5  # How far from a source without depth a reference without depth may lie, in the source's thickness.


class _Aligned(Selection):
    def __init__(self, reader: Reader, reference: Header) -> None:
        if len(reader.headers) > 1:
            raise FormatError(f"it holds {len(reader.headers)} series", "choose one for --reference with --series")
        (header,) = reader.headers
        own, other = placed_grid(header, "--reference"), reference.grid
        assert other
        source, target = _in_one_space(header, reference)
        lengths = (*displayed_size([reference]), 1)[:3]
        if "Z" not in header.axes + reference.axes:
            height = np.linalg.solve(source, target)[2]
            heights = [height @ (x, y, 0, 1) for x in (0, lengths[0] - 1) for y in (0, lengths[1] - 1)]
            if "Z" not in own.known or "Z" not in other.known or max(map(abs, heights)) < _IN_PLANE:
                lengths = lengths[:2]
        for name, grid, depth in (("it", own, header.length("Z")), ("the reference", other, reference.length("Z"))):
            if len(lengths) == 3 and "Z" not in grid.known and (depth > 1 or lengths[2] + header.length("Z") > 2):
                hint = "both need a spacing in x, y and z, which --source-spacing can state; or take one plane of each"
                raise FormatError(f"{name} states no spacing in z", hint)
        order, onto = align(source, target, lengths)
        # The result takes the reference's own numbers and codes, so that other programs find the two grids equal.
        self.onto = onto._replace(grid=other._replace(unit=other.unit or own.unit))
        if (theirs := reference.record(NiftiRecord)) in reference.records:
            spaces = {name: getattr(theirs, name) for name in ("qform_code", "sform_code", "to_qform")}
            header = header.with_record(header.record(NiftiRecord)._replace(**spaces))
        if reference.record(GeoRecord).from_grid:
            header = header.with_record(reference.record(GeoRecord))
        self.is_turned = order != (0, 1, 2)
        super().__init__(reader, [turned(header, 0, order, with_depth=len(lengths) == 3)])
        corners = np.array(onto.matrix) @ np.array([*product(*((0, n - 1) for n in (*lengths, 1)[:3]), [1])]).T
        if any(
            at.max() < -0.5 or at.min() >= n - 0.5 for at, n in zip(corners, displayed_size(self.headers), strict=False)
        ):
            self.notes = [*self.notes, "it lies wholly outside the reference's grid, so the result is all fill"]


class Regridder(Resizer):
    def open(self, source: Location, request: NamedRequest) -> Reader:
        reference = _reference(request.companion, self.command.read.max_pixels)
        reader = super().open(source, request)
        try:
            return _Aligned(reader, reference)
        except BaseException:
            reader.close()
            raise

    def outline(self, reader: Reader, request: NamedRequest, format: str, fields: frozenset[str]) -> Result:
        assert isinstance(reader, _Aligned)
        if not request.request.onto:  # Labels that go with an image have been given that image's.
            request = request._replace(request=replace(request.request, onto=reader.onto))
        result = super().outline(reader, request, format, fields)
        result.unchanged &= not reader.is_turned
        return result

    def run(
        self, due: Sequence[Result], outlined: Sequence[Result], reader: Reader, arrays: Sequence[Array], reduction: int
    ) -> Routine[None]:
        if reader.is_sequential and cast(_Aligned, reader).onto.oblique:
            # Slanted blocks return to the same planes many times, so a gzipped source that streams is inflated once.
            arrays = [(yield Call((), arrays[0], kept=True))]
        yield from super().run(due, outlined, reader, arrays, reduction)


def _in_one_space(source: Header, reference: Header) -> tuple[np.ndarray, np.ndarray]:
    """Their affines: to the map if they are on one, and otherwise to world space in the source's unit."""
    assert source.grid and reference.grid
    own, other = np.array(source.grid.affine), np.array(reference.grid.affine)
    own_map, other_map = source.record(GeoRecord), reference.record(GeoRecord)
    if _map_system(own_map) != _map_system(other_map):
        hint = "bring both into one coordinate system first, as gdalwarp does"
        raise FormatError("it and the reference do not state the same map coordinate system", hint)
    if own_map.from_grid and other_map.from_grid:
        return np.reshape(own_map.from_grid, (4, 4)) @ own, np.reshape(other_map.from_grid, (4, 4)) @ other
    other[:3] *= in_unit(1, reference.grid.unit, source.grid.unit)
    return own, other


def _map_system(record: GeoRecord) -> object:
    """Its EPSG code, or else all that defines it. None if it is on no map."""
    from_grid, keys, numbers, _ = record
    stated = dict(zip(keys[4::4], keys[7::4], strict=False))
    code = stated.get(_PROJECTED) or stated.get(_GEOGRAPHIC, _USER_DEFINED)
    return None if not from_grid else (keys, numbers) if code == _USER_DEFINED else code


def _reference(path: str, max_pixels: int) -> Header:
    """Its first header, with the grid of the picture as displayed."""
    try:
        with files.open_named(path, ReadOptions(max_pixels=max_pixels)) as reader:
            header = reader.headers[0]
        grid = placed_grid(header, "--reference")
    except ResizeError as error:
        hint = "--reference must name a file that exists and states its grid, such as a NIfTI scan"
        raise FormatError(f"the reference {path}: {error.message}", hint) from error
    return header._replace(grid=grid.upright(header.orientation, header.shape[-2], header.shape[-3]))
