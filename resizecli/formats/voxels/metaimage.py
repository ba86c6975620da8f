"""MetaImage: .mha, and .mhd with its data file. Its world is ITK's, in millimetres."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from resizecli.errors import FormatError
from resizecli.formats.common.detached import Detached
from resizecli.formats.nifti import gzipped
from resizecli.formats.options import ReadOptions, WriteOptions
from resizecli.formats.reader import Reader
from resizecli.formats.records import MetaImageRecord, NiftiRecord
from resizecli.formats.voxels import arrays, text
from resizecli.formats.voxels.arrays import LPS, spelled
from resizecli.image.header import Calibration, Header, Picture, TimeStep
from resizecli.image.units import METRES, SECONDS, in_unit, unit_symbol
from resizecli.locations import Location

# Of two names for one type, the later is written.
_TYPES = {
    "LONG": "i4", "ULONG": "u4", "CHAR": "i1", "UCHAR": "u1", "SHORT": "i2", "USHORT": "u2", "INT": "i4", "UINT": "u4",
    "LONG_LONG": "i8", "ULONG_LONG": "u8", "FLOAT": "f4", "DOUBLE": "f8",
}  # fmt: skip
_ORIGIN, _DIRECTION = ("Offset", "Position", "Origin"), ("TransformMatrix", "Rotation", "Orientation")
_SPACING, _BIG_ENDIAN = ("ElementSpacing", "ElementSize"), ("BinaryDataByteOrderMSB", "ElementByteOrderMSB")
_SLOPE, _INTERCEPT = "ElementToIntensityFunctionSlope", "ElementToIntensityFunctionOffset"
_LABELS = "resizecli_labels"
# Fields that are read here, or that a result would make untrue. Any other is a note.
_STRUCTURE = frozenset((
    *_ORIGIN, *_DIRECTION, *_SPACING, *_BIG_ENDIAN, _SLOPE, _INTERCEPT, _LABELS, "", "ObjectType", "NDims", "DimSize",
    "BinaryData", "CompressedData", "CompressedDataSize", "CenterOfRotation", "AnatomicalOrientation", "HeaderSize",
    "ElementType", "ElementNumberOfChannels", "ElementDataFile", "ElementMin", "ElementMax", "DistanceUnits",
    "ITK_InputFilterName", "ITK_original_direction", "ITK_original_spacing",
))  # fmt: skip
_DISPLACEMENTS = 1006  # NIfTI's intent, for vectors in RAS.


class MetaImageReader(arrays.VoxelReader):
    format = "metaimage"

    def read_header(self) -> Header:
        found = text.parse(self._file)
        fields, (count,) = found.fields, found.integers("NDims", 1, 2)

        def first(names: Sequence[str]) -> str:
            return next((name for name in names if name in fields), names[0])

        def is_set(name: str, default: str = "False") -> bool:
            return fields.get(name, default)[:1] in ("T", "t", "1")

        code = _TYPES.get(fields.get("ElementType", "").removeprefix("MET_").removesuffix("_ARRAY"))
        for name, is_sound, wanted in (
            ("ObjectType", fields.get("ObjectType", "Image") == "Image", "Image"),
            ("NDims", count <= 4, "2, 3 or 4"),
            ("ElementType", code, "an integer or a float"),
            ("BinaryData", is_set("BinaryData", "True"), "True"),
        ):
            if not is_sound:
                raise found.wrong(name, wanted)
        sizes = found.integers("ElementNumberOfChannels", 1, 1, 1) + found.integers("DimSize", count, 1)
        stored = np.dtype(f"{'>' if is_set(first(_BIG_ENDIAN)) else '<'}{code}")
        self.follow(found.data_name)
        if (skip := found.integers("HeaderSize", 1, -1, 0)[0]) > 0:
            self._file.seek(skip)
        header = self.find_voxels(
            dict(zip("SXYZT", sizes, strict=False)), stored, min(skip, 0), is_set("CompressedData")
        )

        spacing, direction = found.numbers(first(_SPACING), count, 1), np.eye(count)
        if first(_DIRECTION) in fields:
            direction = np.reshape(found.numbers(first(_DIRECTION), count**2), (count, count))
        origin, unit = found.numbers(first(_ORIGIN), count, 0), unit_symbol(fields.get("DistanceUnits"))
        with np.errstate(all="ignore"):
            steps = direction * np.c_[spacing]
        slope, intercept = *found.numbers(_SLOPE, 1, 1), *found.numbers(_INTERCEPT, 1, 0)
        if not (slope and abs(slope) + abs(intercept) < 1e38):
            raise found.wrong(_SLOPE, "a number other than 0, with a finite offset")
        is_color = header.dtype == np.uint8 and sizes[0] == 3
        notes = tuple(f"{name} = {value}" for name, value in fields.items() if name not in _STRUCTURE)
        return header._replace(
            color="rgb" if is_color else header.color,
            grid=arrays.placed(steps, origin, unit if unit in METRES else "mm", LPS, self.notes),
            calibration=None if (slope, intercept) == (1, 0) else Calibration(slope, intercept),
            time=TimeStep(spacing[3]) if count == 4 and abs(spacing[3]) < 1e30 else None,
            labels=_LABELS in fields,
            records=(MetaImageRecord(self.is_sequential, notes),),
        )


def open_reader(source: Location, options: ReadOptions) -> Reader:
    return MetaImageReader(source)


def check(headers: Sequence[Header], options: WriteOptions) -> None:
    arrays.check("metaimage", headers[0], options)
    if headers[0].record(NiftiRecord).intent_code == _DISPLACEMENTS:
        raise FormatError("its displacements are in RAS, which MetaImage cannot state", "write NIfTI or NRRD")


def _fields(header: Header, axes: dict[str, int | None]) -> Iterator[str]:
    sizes = {axis: 1 if at is None else header.shape[at] for axis, at in axes.items()}
    channels, count = sizes.pop("S", 1), len(sizes)
    steps, origin = np.eye(4), np.zeros(4)
    if grid := header.grid:
        affine = LPS @ grid.affine * in_unit(1, grid.unit, "mm")
        steps[:3, :3], origin[:3] = affine[:3, :3].T, affine[:3, 3]
    if header.time:
        steps[3, 3] = header.time.step * SECONDS.get(header.time.unit or "", 1) or 1
    spacing = np.linalg.norm(steps := steps[:count, :count], axis=1)
    yield from ("ObjectType = Image", f"NDims = {count}", "BinaryData = True", "BinaryDataByteOrderMSB = False")
    yield f"TransformMatrix = {spelled((steps / np.c_[spacing]).ravel())}"
    yield f"Offset = {spelled(origin[:count])}"
    yield f"ElementSpacing = {spelled(spacing)}"
    notes = header.record(MetaImageRecord).notes
    yield from (note for note in notes if note.partition("=")[0].strip() not in _STRUCTURE)
    if header.labels:
        yield f"{_LABELS} = True"
    yield f"DimSize = {spelled(sizes.values())}"
    yield f"ElementNumberOfChannels = {channels}"
    yield "ElementType = MET_" + {code: name for name, code in _TYPES.items()}[header.dtype.str[1:]]


def write(target: Any, pictures: Sequence[Picture], options: WriteOptions) -> list[str]:
    header = pictures[0].header
    check([header], options)
    axes = arrays.stored_axes(header, "MetaImage")
    fields = arrays.lines(_fields(header, axes))
    compression = options.compression or ("fast" if header.record(MetaImageRecord).compressed else "none")
    if isinstance(target, Detached):
        if options.compression not in (None, "none"):
            raise FormatError("the .raw file of a .mhd is not compressed", "write .mha, or leave --compression out")
        # MetaIO would take a name that starts with LIST, or holds a %, for a list of files.
        if "%" in target.name or target.name.startswith(("LIST", " ")):
            raise FormatError(f"a .mhd header cannot name the data file {target.name}", "write .mha, or rename it")
        target.header = fields + arrays.lines(["CompressedData = False", f"ElementDataFile = {target.name}"])
        arrays.write_voxels(target, pictures[0], axes, None)
    elif compression == "none":
        target.write(fields + b"CompressedData = False\nElementDataFile = LOCAL\n")
        arrays.write_voxels(target, pictures[0], axes, None)
    else:
        start, last = (
            target.tell() + len(fields),
            b"CompressedData = True\nCompressedDataSize = %-16d\nElementDataFile = LOCAL\n",
        )
        target.write(fields + last % 0)
        arrays.write_voxels(target, pictures[0], axes, gzipped.LEVELS[compression], as_gzip=False)
        end = target.tell()
        target.seek(start)
        target.write(last % (end - start - len(last % 0)))
        target.seek(end)
    return []
