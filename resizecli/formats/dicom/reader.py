"""The frames of one file, or of a series, as one array in the order of their positions."""

import itertools
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from resizecli.errors import FormatError
from resizecli.formats.common.content import unreadable
from resizecli.formats.common.regions import RegionReader
from resizecli.formats.dicom.pixels import Frames
from resizecli.formats.dicom.tags import DicomFile, Tags
from resizecli.formats.options import ReadOptions
from resizecli.formats.reader import Reader
from resizecli.formats.voxels.arrays import LPS, placed
from resizecli.image.grid import Grid
from resizecli.image.header import Calibration, Header, TimeStep
from resizecli.image.lazy import Region, Shape, extent
from resizecli.locations import Location
from resizecli.locations.local import files_of

_SAME_PLACE = 1e-3  # Millimetres.
_OFF_GRID = 0.1  # Of a step: how far a slice may lie from its place, since scanners round positions.
_COLORS = ("RGB", "YBR_FULL", "YBR_FULL_422", "YBR_ICT", "YBR_RCT", "PALETTE COLOR")
_ORDER = "TemporalPositionIndex TemporalPositionIdentifier EchoNumbers TriggerTime AcquisitionNumber InstanceNumber"
_UNREAD = {
    "ModalityLUTSequence": "its values need a modality lookup table",
    "TotalPixelMatrixColumns": "it holds the tiles of a whole slide",
}
_CONVERT = "convert it with dcm2niix or another tool for its kind"


class _Slice(NamedTuple):
    frames: Frames
    frame: int  # Within its file.
    position: tuple[float, ...]
    direction: tuple[float, ...]  # Along a row, and then down a column.
    spacing: tuple[float, ...]  # x, y
    calibration: Calibration
    order: tuple[float, ...]  # Among slices at one position.

    @property
    def name(self) -> str:
        return os.path.basename(self.frames.location.path) + f" frame {self.frame}" * bool(self.frame)


class DicomReader(RegionReader):
    format = "dicom"

    def __init__(self, source: Location, options: ReadOptions) -> None:
        self.notes, self._is_series = [], len(files_of(source)) > 1
        slices, seen, paddings = list[_Slice](), set[tuple[object, ...]](), set[float | None]()
        for location in files_of(source):
            with self._naming(location):
                file = DicomFile(location)
                own = list(_slices(file))
                if (identity := (file.text("SOPInstanceUID") or location.path, *own[0][2:])) in seen:
                    self.notes.append("a second copy of a slice was left out")
                    continue
                seen.add(identity)
                slices += own
                paddings.add(None if file.has("PixelPaddingRangeLimit") else file.number("PixelPaddingValue", -1))
                if file.text("BurnedInAnnotation") == "YES":
                    self.notes.append("it says that its pixels show text that identifies the patient")
        first = slices[0].frames
        for each in slices:
            if (each.frames.model, each.frames.dtype) != (first.model, first.dtype):
                raise FormatError(f"{each.name} and {slices[0].name} hold different types of pixel", _CONVERT)
        self._slices, lengths, grid = self._arranged(slices, file)
        is_color, dtype = first.model in _COLORS, first.dtype
        if first.model == "PALETTE COLOR":
            dtype = next(first.decoded([0])).dtype
        header = Header(
            (*lengths.values(), first.options["rows"], first.options["columns"], 3 if is_color else 1),
            "".join(lengths) + "YXS",
            dtype,
            "rgb" if is_color else "gray",
            grid=grid,
            labels=file.text("Modality") == "SEG" and file.text("SegmentationType") != "FRACTIONAL",
            time=TimeStep(file.number("FrameTime"), "ms") if "T" in lengths and file.numbers("FrameTime") else None,
        )
        self._inverts = first.model == "MONOCHROME1" and not options.labels and dtype.kind != "f"
        if self._inverts:
            self.notes.append("it is stored with zero as white (MONOCHROME1), so its values were inverted")
        self.headers = [self._with_values(header, paddings.pop() if len(paddings) == 1 else None)]

    @contextmanager
    def _naming(self, location: Location) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            known = unreadable("DICOM", error)
            message = re.sub(r"Unable to decode.*imagecodecs: ", "", known.message, flags=re.DOTALL)
            raise FormatError(f"{os.path.basename(location.path)}: " * self._is_series + message, known.hint) from error

    def _arranged(self, slices: list[_Slice], file: DicomFile) -> tuple[list[_Slice], dict[str, int], Grid | None]:
        """The slices in the array's order, the lengths of its leading axes, and its grid."""
        first = slices[0]
        for each in slices:
            if each[3:5] != first[3:5] and not _close(each.direction + each.spacing, first.direction + first.spacing):
                raise FormatError(f"{each.name} and {first.name} differ in direction or spacing", _CONVERT)
        directions = np.reshape(first.direction or (1, 0, 0, 0, 1, 0), (2, 3))
        if not abs(np.linalg.norm(np.cross(*directions)) - 1) < 0.01:
            raise FormatError("its ImageOrientationPatient is not two directions at a right angle", _CONVERT)
        directions = directions / np.linalg.norm(directions, axis=1, keepdims=True)  # They are rounded.
        steps = list(directions * np.reshape(first.spacing or (1, 1), (2, 1)))
        if not (first.direction and all(each.position for each in slices)):
            lengths = {"T" if file.has("FrameTime") or file.has("FrameTimeVector") else "I": len(slices)}
            if len(slices) > 1 and "I" in lengths:
                self.notes.append("its frames state no positions, so they are pages in their stored order")
            grid = placed(steps, (0, 0), "mm", LPS, self.notes) if first.spacing else None
            return slices, lengths if len(slices) > 1 else {}, grid

        normal, places = np.cross(*directions), list[list[_Slice]]()
        heights = np.array([each.position for each in slices]) @ normal
        for at, before in zip(order := np.argsort(heights), [None, *order], strict=False):
            if before is None or heights[at] - heights[before] > _SAME_PLACE:
                places.append([])
            places[-1].append(slices[at])
        for place in places:
            place.sort(key=lambda each: (each.order, each.frame))
            if len(place) != len(places[0]):
                counts = f"{len(place)} slices lie where {place[0].name} does, and {len(places[0])} where"
                raise FormatError(f"{counts} {places[0][0].name} does", "restore the missing slices, or " + _CONVERT)
        lengths = {axis: length for axis, length in (("T", len(places[0])), ("Z", len(places))) if length > 1}
        if "T" in lengths:
            self.notes.append("its positions repeat, as for times, echoes or gradients; the repeats are along T")
        if "Z" in lengths:
            steps.append(step := _even_step(places))
            if np.linalg.norm(np.cross(step, normal)) > 1e-3 * np.linalg.norm(step):
                self.notes.append("its gantry was tilted, so its grid is sheared; --reference resamples it to another")
        grid = placed(steps, places[0][0].position, "mm", LPS, self.notes) if first.spacing else None
        return [each for volume in zip(*places, strict=True) for each in volume], lengths, grid

    def _with_values(self, header: Header, padding: float | None) -> Header:
        """One slope and intercept stay beside the stored values, unless int16 holds the real ones, as for most CT."""
        calibrations, bits = {each.calibration for each in self._slices}, self._slices[0].frames.options["bits_stored"]
        least = -(1 << bits - 1) * (header.dtype.kind == "i")
        self._white, self._rescales = 2 * least + (1 << bits) - 1, False  # A value and its inverse add up to this.
        if header.color == "rgb":
            return header
        if padding is not None and padding >= 0 and header.dtype.kind != "f":  # It is read as unsigned.
            padding = padding - 65536 * (padding > 32767 and header.dtype.kind == "i")
            if least <= padding < least + (1 << bits) and len(calibrations) == 1:
                header = header._replace(nodata=int(self._white - padding if self._inverts else padding))
        if calibrations == {(1, 0)}:
            return header
        if header.dtype.kind != "f" and all(
            slope == 1 and intercept % 1 == 0 and -32768 <= least + intercept <= 32768 - (1 << bits)
            for slope, intercept in calibrations
        ):
            self._rescales, nodata = True, header.nodata
            nodata = None if nodata is None else nodata + int(self._slices[0].calibration.intercept)
            return header._replace(dtype=np.dtype(np.int16), nodata=nodata)
        if len(calibrations) == 1:
            return header._replace(calibration=calibrations.pop())
        self._rescales = True
        return header._replace(dtype=np.result_type(header.dtype, np.float32))

    def decode(self, series: int, region: Region) -> np.ndarray:
        header = self.headers[0]
        out = np.empty(extent(region), header.dtype)
        wanted = np.arange(len(self._slices)).reshape(header.shape[:-3])[region[:-3]].ravel()
        planes = iter(out.reshape(-1, *out.shape[-3:]))
        for frames, run in itertools.groupby((self._slices[at] for at in wanted), lambda each: each.frames):
            with self._naming(frames.location):
                slices = list(run)
                for each, frame in zip(slices, frames.decoded([each.frame for each in slices]), strict=True):
                    plane, part = next(planes), frame[region[-3:]]
                    plane[...] = self._white - part.astype(frames.dtype) if self._inverts else part
                    if self._rescales:
                        slope, intercept = map(header.dtype.type, each.calibration)
                        if slope != 1:
                            plane *= slope
                        plane += intercept
        return out

    def grain(self, series: int) -> Shape:
        shape = self.headers[0].shape
        return (1,) * (len(shape) - 3) + shape[-3:]


def _close(one: tuple[float, ...], other: tuple[float, ...]) -> bool:
    return len(one) == len(other) and np.allclose(one, other, rtol=1e-3, atol=1e-3)


def _slices(file: DicomFile) -> Iterator[_Slice]:
    frames, offsets = Frames(file), file.numbers("GridFrameOffsetVector")
    reason = next((reason for keyword, reason in _UNREAD.items() if file.has(keyword)), None)
    if "MOSAIC" in file.text("ImageType"):
        reason = "it is a mosaic of slices"
    if frames.model not in (*_COLORS, "MONOCHROME1", "MONOCHROME2"):
        reason = "its PhotometricInterpretation is neither gray nor a usual colour model"
    if file.count > file.location.size or 0 < len(offsets) < file.count:
        reason = f"it states {file.count} frames, and holds fewer"
    every: list[Tags] = [] if reason else file.frames()
    if len(every) > 1 and len({tags.numbers("ReferencedSegmentNumber") for tags in every}) > 1:
        reason = "it holds several segments, each with frames of its own"
    if reason:
        raise FormatError(f"{reason}, which is not read", _CONVERT)
    for number, tags in enumerate(every):
        position, direction = tags.numbers("ImagePositionPatient", 3), tags.numbers("ImageOrientationPatient", 6)
        if offsets and position and direction:  # A dose grid.
            position = tuple(position + np.cross(direction[:3], direction[3:]) * (offsets[number] - offsets[0]))
        elif len(every) > 1 and not file.has("PerFrameFunctionalGroupsSequence") and not file.has("FrameTime"):
            position = ()  # It is that of the first frame only.
        spacing = tags.numbers("PixelSpacing", 2) or tags.numbers("ImagerPixelSpacing", 2)
        slope = tags.number("RescaleSlope", 0) or tags.number("DoseGridScaling", 0) or 1
        calibration = Calibration(slope, tags.number("RescaleIntercept", 0))
        order = tuple(tags.number(keyword, 0) for keyword in _ORDER.split())
        yield _Slice(frames, number, position, direction, spacing[::-1], calibration, order)


def _even_step(places: list[list[_Slice]]) -> np.ndarray:
    positions = np.array([[each.position for each in place] for place in places])
    step = (positions[-1, 0] - positions[0, 0]) / (len(places) - 1)
    expected = positions[0, 0] + np.arange(len(places))[:, None, None] * step
    if np.linalg.norm(positions - expected, axis=-1).max() <= _OFF_GRID * np.linalg.norm(step):
        return step
    gaps = np.linalg.norm(np.diff(positions[:, -1], axis=0), axis=-1)
    usual = np.sort(gaps)[(len(gaps) - 1) // 2]
    at = int(abs(gaps - usual).argmax())
    raise FormatError(
        f"its slices are not evenly spaced: {places[at][-1].name} and {places[at + 1][-1].name} are "
        f"{gaps[at]:.4g} mm apart, and others {usual:.4g} mm",
        "restore any missing slices, or take an even run of them with --include",
    )


def open_reader(source: Location, options: ReadOptions) -> Reader:
    return DicomReader(source, options)
