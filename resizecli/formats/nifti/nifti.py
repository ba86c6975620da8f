"""NIfTI-1 and NIfTI-2, in one file, gzipped or not. Voxels stay in their stored order; only the affine moves."""

import io
import itertools
import os
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, BinaryIO

import numpy as np
from nibabel import nifti1, nifti2
from nibabel.spatialimages import HeaderDataError

from resizecli.errors import FormatError
from resizecli.formats import pieces
from resizecli.formats.common import extras
from resizecli.formats.common.axes import named_axes
from resizecli.formats.common.content import DAMAGE_HINT
from resizecli.formats.common.raw import RawArray, bytes_of, stream_for_reader, truncated, unknown_bytes
from resizecli.formats.common.regions import RegionReader
from resizecli.formats.nifti import gzipped
from resizecli.formats.options import ReadOptions, WriteOptions
from resizecli.formats.reader import Reader
from resizecli.formats.records import NiftiRecord
from resizecli.image import units
from resizecli.image.grid import Grid, is_invertible
from resizecli.image.header import Calibration, Header, Metadata, Picture, TimeStep
from resizecli.image.lazy import Region, Shape, whole
from resizecli.image.samples import sample_type
from resizecli.locations import Location

_AXES = "XYZTCUV"  # Fastest first.
_HEADERS = {348: nifti1.Nifti1Header, 540: nifti2.Nifti2Header}
_COLOR_TYPES = {3: 128, 4: 2304}
_SPACE_UNITS, _TIME_UNITS = {1: "m", 2: "mm", 3: "µm"}, {8: "s", 16: "ms", 24: "µs", 32: "Hz", 40: "ppm", 48: "rad/s"}
_KEPT = ("intent_code", "intent_p1", "intent_p2", "intent_p3", "dim_info", "toffset")
_SLICE_TIMING = ("slice_start", "slice_end", "slice_code", "slice_duration")
_ALIGNED = 2
_LABEL_INTENTS, _CIFTI_INTENTS = (1002, 1003), range(3000, 3100)


class NiftiReader(RegionReader):
    format = "nifti"

    def __init__(self, file: BinaryIO) -> None:
        self._file, self.notes = file, []
        size = file.seek(0, os.SEEK_END)
        file.seek(0)
        self._gzipped = file.read(2) == b"\x1f\x8b"
        self._unverified = gzipped.Inflated(file) if self._gzipped else None
        stream, self.is_sequential = self._unverified or file, self._gzipped
        found, self._extras = _read_header(stream)
        if found["intent_code"] in _CIFTI_INTENTS:
            raise FormatError(
                "this is CIFTI, which lists values on a brain's surface and holds no grid of voxels",
                "resample it with Connectome Workbench's wb_command",
            )
        stored, lengths = found.get_data_dtype(), tuple(map(int, found.get_data_shape()))
        lengths += (1,) * (2 - len(lengths))
        if min(lengths) < 1:
            raise FormatError(f"its header states the size {lengths}", DAMAGE_HINT)
        samples = len(stored.names or "1")
        stored = stored[0] if stored.names else stored
        shape, dtype = (*lengths[::-1], samples), sample_type(stored)
        offset = max(int(found["vox_offset"]), found.single_vox_offset)
        self._array = RawArray(stream, offset, shape, stored)
        if not self._gzipped:
            self._array.check_size()
        elif self._array.end > size * gzipped.MOST_INFLATION:
            raise truncated(size, self._array.end)
        grid = _grid(found, self.notes)
        description = found["descrip"].item().partition(b"\0")[0].decode(errors="replace")
        step, time_unit = found["pixdim"][4].item(), _TIME_UNITS.get(int(found["xyzt_units"]) & 56)
        header = Header(
            shape,
            _AXES[: len(lengths)][::-1] + "S",
            dtype,
            color="rgb" if samples > 1 else "gray",
            alpha=samples == 4,
            grid=grid,
            metadata=Metadata(text={"Description": description} if description else {}),
            calibration=_calibration(found, self.notes),
            labels=found["intent_code"] in _LABEL_INTENTS,
            time=TimeStep(step, time_unit) if np.isfinite(step) else None,
            records=(_record(found, grid),),
        )
        self.headers = [header]

    def decode(self, series: int, region: Region) -> np.ndarray:
        array = self._array
        if self._gzipped and region == whole(array.shape):
            aligned = array.dtype.isnative and array.offset % 16 == 0
            if aligned and (data := gzipped.inflate_whole(self._file, array.end)) is not None:
                return data[array.offset :].view(array.dtype).reshape(array.shape)
        pixels = array.read(region)
        self.postpone_check()()
        return pixels

    def postpone_check(self) -> Callable[[], None]:
        stream, self._unverified = self._unverified, None
        return cache(stream.verify) if stream else super().postpone_check()

    def grain(self, series: int) -> Shape:
        return self._array.grain(gzipped.mark_gap(self._array.end)) if self._gzipped else self._array.grain()

    def extras(self) -> list[str]:
        end = self._array.end
        if self._gzipped and gzipped.states_length(self._file, end):
            return self._extras
        return self._extras + unknown_bytes(self._array.stream, end)

    def close(self) -> None:
        self._file.close()


def _read_header(stream: Any) -> tuple[Any, list[str]]:
    """nibabel's header, and what else lies before the voxels."""
    stream.seek(0)
    block = stream.read(4)
    order = "<" if int.from_bytes(block, "little") in _HEADERS else ">"
    length = int.from_bytes(block, "little" if order == "<" else "big")
    if length not in _HEADERS:
        raise FormatError("it is gzipped, but holds no NIfTI", "decompress it first")
    if len(block := block + stream.read(length - 4)) < length:
        raise FormatError("the file ends inside its NIfTI header", DAMAGE_HINT)
    found = _HEADERS[length](block, order, check=False)
    if not found["magic"].item().startswith(b"n+"):
        raise FormatError("it is a header without its voxels, or no NIfTI at all", "save it as one .nii file")
    if not 1 <= found["dim"][0] <= 7:
        raise FormatError(f"its header states {found['dim'][0]} axes", DAMAGE_HINT)
    is_extended = stream.read(4)[:1] not in (b"", b"\0")
    block = stream.read(min(max(0, int(found["vox_offset"]) - length - 4), 1 << 26))
    if not is_extended:
        return found, extras.describe(block, "before the voxels")
    try:
        swapped = not np.dtype(order + "i4").isnative
        found.extensions = nifti1.Nifti1Extensions.from_fileobj(io.BytesIO(block), len(block), swapped)
    except (HeaderDataError, ValueError):
        return found, ["faulty header extensions"]
    return found, []


def _grid(found: Any, notes: list[str]) -> Grid | None:
    stated = found["pixdim"][1:4] != 0
    found["pixdim"][:4] = -1 if found["pixdim"][0] < 0 else 1, *np.where(stated, abs(found["pixdim"][1:4]), 1)
    unit = _SPACE_UNITS.get(int(found["xyzt_units"]) & 7)
    for form in ("sform", "qform"):
        try:
            sound = not found[f"{form}_code"] or is_invertible(getattr(found, f"get_{form}")())
        except ValueError:
            sound = False
        if not sound:
            notes.append(f"its {form} is faulty and was left out")
            found[f"{form}_code"] = 0
    # Without either form, the standard has the voxels run along the world's axes from 0. nibabel would mirror x.
    affine = (
        found.get_best_affine() if found["sform_code"] or found["qform_code"] else np.diag([*found["pixdim"][1:4], 1.0])
    )
    known = "".join(axis for axis, given in zip("XYZ", stated, strict=True) if given or found["sform_code"])
    return Grid.of(affine, unit, known) if is_invertible(affine) else None


def _record(found: Any, grid: Grid | None) -> NiftiRecord:
    to_qform = None
    # Forms that differ only by their rounding are one, or that rounding would show in an exact spacing.
    if grid and found["qform_code"] and not np.allclose(found.get_qform(), grid.affine, rtol=1e-6, atol=1e-6):
        to_qform = found.get_qform() @ np.linalg.inv(grid.affine)
    return NiftiRecord(
        **{name: found[name].item() for name in (*_KEPT, *_SLICE_TIMING, "qform_code", "sform_code")},
        intent_name=found["intent_name"].item().decode("latin-1"),
        version=2 if isinstance(found, nifti2.Nifti2Header) else 1,
        dtype=found.get_data_dtype().name,
        display=(found["cal_min"].item(), found["cal_max"].item()),
        lengths=tuple(map(int, found.get_data_shape()[:3])),
        directions=np.array(grid.affine)[:3, :3].tolist() if grid else None,
        to_qform=None if to_qform is None else to_qform.tolist(),
        extensions=tuple((one.get_code(), one.content) for one in found.extensions),
    )


def _calibration(found: Any, notes: list[str]) -> Calibration | None:
    slope, intercept = found["scl_slope"].item(), found["scl_inter"].item()
    if not (np.isfinite(slope) and slope) or found.get_data_dtype().names:
        return None
    if not np.isfinite(intercept):
        notes.append("its intercept is not a number and was taken as 0")
        intercept = 0.0
    return None if (slope, intercept) == (1, 0) else Calibration(slope, intercept)


def open_reader(source: Location, options: ReadOptions) -> Reader:
    with stream_for_reader(source) as stream:
        return NiftiReader(stream)


def check(headers: Sequence[Header], options: WriteOptions) -> None:
    header = headers[0]
    if header.dtype == np.float16:
        raise FormatError("NIfTI cannot hold float16", "pass --dtype float32")
    if options.compression not in gzipped.LEVELS:
        raise FormatError(
            f"NIfTI has no compression {options.compression!r}", "give fast, best or 0 to 9, with .nii.gz"
        )
    _order(header)


def _is_color(header: Header) -> bool:
    return header.color == "rgb" and header.dtype == np.uint8


def _order(header: Header) -> list[int | None]:
    """For each of NIfTI's axes, slowest first, the header's. Channels go on the fifth, as the standard has it."""
    letters = named_axes(header, _AXES[2:], "NIfTI") + "YXS"
    if header.shape[-1] > 1 and not _is_color(header):
        free = [letter for letter in _AXES[4:] if letter not in letters]
        if not free:
            raise FormatError(f"NIfTI cannot hold the axes {header.axes}", "write TIFF or .npy")
        letters = letters[:-1] + free[0]
    count = max(_AXES.find(letter) for letter in letters) + 1
    return [letters.index(letter) if letter in letters else None for letter in _AXES[:count][::-1] + "S"]


def _header_block(header: Header) -> bytes:
    own, lengths = header.record(NiftiRecord), header.shape[-2::-1]
    made: Any = (
        nifti2.Nifti2Header(endianness="<")
        if own.version == 2 or max(lengths) > 32767
        else nifti1.Nifti1Header(endianness="<")
    )
    made.set_data_dtype(_COLOR_TYPES.get(header.shape[-1], header.dtype))
    made.set_data_shape(lengths)
    made["scl_slope"], made["scl_inter"] = header.calibration or (1, 0)
    for name in _KEPT:
        made[name] = getattr(own, name)
    if header.labels and not own.intent_code:
        made["intent_code"] = _LABEL_INTENTS[0]
    made["intent_name"] = own.intent_name.encode("latin-1", "replace")
    made["descrip"] = header.metadata.text.get("Description", "").encode(errors="replace")[:79]
    if own.dtype == header.dtype.name:
        made["cal_min"], made["cal_max"] = own.display
    if header.grid:
        _set_grid(made, header.grid, own, from_nifti=own in header.records)
    if header.time:
        step, unit = header.time
        if unit in units.SECONDS and unit not in _TIME_UNITS.values():
            step, unit = step * units.SECONDS[unit], "s"
        made["pixdim"][4] = step
        made["xyzt_units"] |= next((code for code, name in _TIME_UNITS.items() if name == unit), 0)
    made.extensions += itertools.starmap(nifti1.Nifti1Extension, own.extensions)
    block = io.BytesIO()
    made.write_to(block)
    return block.getvalue().ljust(int(made["vox_offset"]), b"\0")


def _set_grid(made: Any, grid: Grid, own: NiftiRecord, from_nifti: bool) -> None:
    affine, unit = np.array(grid.affine), grid.unit
    if unit in units.METRES and unit not in _SPACE_UNITS.values():
        unit = "µm" if units.METRES[unit] < 1e-6 else "mm"
        affine[:3] *= units.in_unit(1, grid.unit, unit)
    made["xyzt_units"] = next((code for code, name in _SPACE_UNITS.items() if name == unit), 0)
    codes = [code if 0 <= code <= 5 else _ALIGNED for code in (own.qform_code, own.sform_code)]
    if any(codes) or not from_nifti:
        qform_code, sform_code = codes if any(codes) else (_ALIGNED, _ALIGNED)
        made.set_qform(np.array(own.to_qform or np.eye(4)) @ affine, qform_code)
        made.set_sform(affine, sform_code)
        if not any(codes) and not np.allclose(made.get_qform(), affine, atol=1e-3 * abs(affine[:3, :3]).max()):
            made["qform_code"] = 0  # It cannot hold a shear, such as a tilted gantry's.
    else:  # A source that states no position gives a result that states none.
        made["pixdim"][1:4] = np.linalg.norm(affine[:3, :3], axis=0)
    # Slice timing holds only while the slices are the ones that were acquired.
    axis = (own.dim_info >> 4 & 3) - 1
    if (
        own.directions
        and 0 <= axis < len(own.lengths)
        and own.lengths[axis] == made["dim"][axis + 1]
        and np.allclose(np.array(own.directions)[:, axis], affine[:3, axis])
    ):
        for name in _SLICE_TIMING:
            made[name] = getattr(own, name)


def write(target: BinaryIO, pictures: Sequence[Picture], options: WriteOptions) -> list[str]:
    check([picture.header for picture in pictures], options)
    order = _order(pictures[0].header)
    picture = pictures[0].arranged(order, _AXES[: len(order) - 1][::-1] + "S")
    header = picture.header
    try:
        with np.errstate(all="raise", under="ignore"):
            block = _header_block(header)
    except (ArithmeticError, HeaderDataError, np.linalg.LinAlgError) as error:
        raise FormatError(f"a NIfTI header cannot hold the source's numbers: {error}", "write TIFF") from error
    if options.suffix.endswith(".gz"):
        rows = max(1, (1 << 20) // (header.shape[-2] * header.shape[-1] * header.dtype.itemsize))
        parts = map(bytes_of, pieces.bands(picture, rows))
        gzipped.write(target, itertools.chain([memoryview(block)], parts), gzipped.LEVELS[options.compression])
    else:
        target.write(block)
        target.seek(pieces.write_raw(picture, target, target.tell()))
    return []
