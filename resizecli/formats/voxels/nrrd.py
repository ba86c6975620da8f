"""NRRD, with its voxels attached or in a file beside it."""

import bz2
import io
import math
import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from resizecli.errors import FormatError
from resizecli.formats.common.detached import Detached
from resizecli.formats.nifti import gzipped
from resizecli.formats.options import ReadOptions, WriteOptions
from resizecli.formats.reader import Reader
from resizecli.formats.records import NiftiRecord, NrrdRecord
from resizecli.formats.voxels import arrays, text
from resizecli.formats.voxels.arrays import LPS, spelled
from resizecli.formats.voxels.text import TextHeader
from resizecli.image.grid import Grid
from resizecli.image.header import Header, Picture, TimeStep
from resizecli.image.units import LONG_NAMES, in_unit, unit_symbol
from resizecli.locations import Location

_TYPES = {
    "i1": "int8|int8_t|signed char",
    "u1": "uint8|uint8_t|uchar|unsigned char",
    "i2": "int16|int16_t|(signed )?short( int)?",
    "u2": "uint16|uint16_t|ushort|unsigned short( int)?",
    "i4": "int32|int32_t|(signed )?int",
    "u4": "uint32|uint32_t|uint|unsigned int",
    "i8": "int64|int64_t|longlong|(signed )?long long( int)?",
    "u8": "uint64|uint64_t|ulonglong|unsigned long long( int)?",
    "f4": "float",
    "f8": "double",
}
_LPS, _RAS = "left-posterior-superior", "right-anterior-superior"
_SPACES = {"lps": _LPS, "ras": _RAS, "las": "left-anterior-superior"}
_TO_WORLD = {_RAS: np.eye(4), _SPACES["las"]: np.diag([-1.0, 1, 1, 1])}  # Any other space is ITK's.
_OTHER_SPACES = ("scanner-xyz", "3d-right-handed", "3d-left-handed")
_SPATIAL = ("domain", "space", "???", "none")
_COLORS = ("rgb-color", "rgba-color")
_DIRECTED = re.compile(r"([234]-|covariant-)?vector|(3-)?normal|3-gradient|point|[23]d-(masked-)?(symmetric-)?matrix")
_PLAIN = re.compile(r"list|time|complex|quaternion|(rgba?|hsv|xyz|[34])-color")
# Key and value pairs that say what the voxels mean, and whose values have no room for private text.
_MEANING = re.compile(
    r"modality:=DWMRI|(DWMRI_(b-value|(gradient|B-matrix|NEX)_\d+)|Segment\d+_(LabelValue|Layer|Color)):=[-+.e\d\s]+"
)
_NAMES = re.compile(r"Segment\d+_(ID|Name)")
_STALE = re.compile(r"Segment\d+_Extent|Segmentation_(ReferenceImageExtentOffset|ConversionParameters)")
_LABELS, _UNIT = "resizecli_labels", "sampleunits"
_DISPLACEMENTS, _VECTORS = 1006, 1007  # NIfTI's intents. ITK takes the first for RAS, and the second as it is.


class NrrdReader(arrays.VoxelReader):
    format = "nrrd"

    def read_header(self) -> Header:
        found = text.parse(self._file)
        fields, (count,) = found.fields, found.integers("dimension", 1, 2)
        sizes = found.integers("sizes", count, 1)
        kinds = _each(found, "kinds", count, r"\S+", "domain")
        steps = _each(found, "spacedirections", count, r"\([^)]*\)|none", "")
        letters = _letters([kind.lower() for kind in kinds], steps)
        self.follow(found.data_name)
        header = self._find(found, dict(zip(letters, sizes, strict=True)))

        space = fields.get("space", "").lower().removesuffix("-time").replace(" ", "-")
        space = _SPACES.get(space.removesuffix("t") if len(space) == 4 else space, space)
        if space and space not in (*_SPACES.values(), *_OTHER_SPACES):
            raise found.wrong("space", "one that NRRD defines")
        grid, time = self._geometry(found, letters, steps, space)
        kind = next((kinds[letters.index(axis)] for axis in "SCT" if axis in letters), "")
        if kind.lower() in _COLORS and header.shape[-1] == len(kind) - len("-color"):
            header = header._replace(color="rgb", alpha=header.shape[-1] == 4)
        header = header.with_record(record := _record(found, space, kind, grid))
        if record.kind.endswith("vector"):
            header = header.with_record(NiftiRecord(intent_code=_VECTORS, qform_code=2, sform_code=2))
        if "oldmin" in fields or "oldmax" in fields:
            self.notes.append("its values were quantised, and the result does not state their old min and old max")
        labels = _LABELS in found.pairs or any(map(_NAMES.fullmatch, found.pairs))
        return header._replace(grid=grid, time=time, labels=labels)

    def _find(self, found: TextHeader, lengths: dict[str, int]) -> Header:
        name, encoding = (found.fields.get(field, "").lower() for field in ("type", "encoding"))
        if not (code := next((code for code, names in _TYPES.items() if re.fullmatch(names, name)), None)):
            raise found.wrong("type", "an integer or a float")
        is_text, endian = encoding in ("ascii", "text", "txt"), found.fields.get("endian", "").lower()
        if endian not in ("little", "big") and not (is_text or code[1] == "1"):
            raise found.wrong("endian", "little or big")
        stored, (skip,) = np.dtype((">" if endian == "big" else "<") + code), found.integers("byteskip", 1, -1, 0)
        for _ in range(*found.integers("lineskip", 1, 0, 0)):
            if not self._file.readline():
                break
        if encoding not in ("raw", "gzip", "gz"):  # These are rare, and cannot be read by region.
            with self._file as file:
                if is_text:
                    data = np.array(file.read().replace(b",", b" ").split()).astype(stored).tobytes()
                elif encoding in ("bzip2", "bz2"):
                    data = bz2.BZ2File(file).read(max(skip, 0) + math.prod(lengths.values()) * stored.itemsize)
                elif encoding == "hex":
                    data = bytes.fromhex("".join(file.read().decode().split()))
                else:
                    raise found.wrong("encoding", "raw, gzip, bzip2, ascii or hex")
            self._file, self.streams = io.BytesIO(data), False
        return self.find_voxels(lengths, stored, skip, deflated=encoding in ("gzip", "gz"))

    def _geometry(
        self, found: TextHeader, letters: str, steps: list[str], space: str
    ) -> tuple[Grid | None, TimeStep | None]:
        spatial, count = [letters.index(axis) for axis in "XYZ" if axis in letters], len(letters)
        spacings = found.numbers("spacings", count, math.nan)
        units = [unit_symbol(name.strip('"')) for name in _each(found, "units", count, r'"[^"]*"', "")]
        if steps[0]:
            size = steps[spatial[0]].count(",") + 1
            rows = np.reshape(
                found._replace(fields={"spacedirections": " ".join(steps).replace("none", "")}).numbers(
                    "spacedirections", size * (count - steps.count("none"))
                ),
                (-1, size),
            )
            origin = np.nan_to_num(found.numbers("spaceorigin", size, 0))
            units_of_space = [unit_symbol(name.strip('"')) for name in _each(found, "spaceunits", size, r'"[^"]*"', "")]
            if len(rows) > 3 and size > 3:
                spacings[letters.index("T")], units[letters.index("T")] = rows[3, 3], units_of_space[3]
            unit = units_of_space[0] or ("mm" if space in _SPACES.values() else None)
            scales = [in_unit(1, each, unit) for each in units_of_space]
            rows, origin = rows * scales, origin * scales
        else:
            unit = units[spatial[0]]
            rows = np.diag([in_unit(spacings[axis], units[axis], unit) for axis in spatial])
            starts, centers = found.numbers("axismins", count, math.nan), _each(found, "centers", count, r"\S+", "")
            centers = centers if centers[0] else _each(found, "centerings", count, r"\S+", "cell")
            origin = np.nan_to_num([starts[axis] + spacings[axis] / 2 * (centers[axis] != "node") for axis in spatial])
        time = None
        if "T" in letters and math.isfinite(step := float(spacings[letters.index("T")])):
            time = TimeStep(step, unit_of_time if (unit_of_time := units[letters.index("T")]) in LONG_NAMES else None)
        if np.isnan(rows).all() or not (steps[0] or "spacings" in found.fields):
            return None, time
        if unit and unit not in LONG_NAMES:
            self.notes.append("its unit of length is not a known one and was left out")
            unit = None
        rows = rows if steps[0] else np.nan_to_num(rows, nan=1)
        return arrays.placed(rows, origin, unit, _TO_WORLD.get(space, LPS), self.notes), time


def _each(found: TextHeader, name: str, count: int, pattern: str, default: str) -> list[str]:
    values = re.findall(pattern, found.fields[name]) if name in found.fields else [default] * count
    if len(values) != count:
        raise found.wrong(name, f"{count} values")
    return values


def _letters(kinds: list[str], steps: list[str]) -> str:
    """Name the axes, fastest first."""
    spatial = [step != "none" if step else kind in _SPATIAL for kind, step in zip(kinds, steps, strict=True)]
    letters, in_space = "", iter("XYZT")
    for kind, is_spatial in zip(kinds, spatial, strict=True):
        choices = next(in_space, "") if is_spatial else "TC" if kind == "time" else "S" if not letters else "CT"
        if kind == "list" and letters:
            choices = "TC"
        letters += next((letter for letter in choices if letter not in letters), "?")
    if "?" in letters or "Y" not in letters:
        message = f"its axes are {' '.join(kinds)[:80]}, with {sum(spatial)} in space, which is no picture or volume"
        raise FormatError(message, "it needs two to four axes in space, and at most two others")
    return letters


def _record(found: TextHeader, space: str, kind: str, grid: Grid | None) -> NrrdRecord:
    frame = found.numbers("measurementframe", 9) if found.fields.get("measurementframe", "").count(",") == 6 else []
    kind = kind.lower() if _DIRECTED.fullmatch(kind.lower()) or _PLAIN.fullmatch(kind.lower()) else ""
    pairs = [f"{key}:={value}" for key, value in found.pairs.items() if key != _LABELS and not _STALE.fullmatch(key)]
    meanings = tuple(filter(_MEANING.fullmatch, pairs))
    names = tuple(pair for pair in pairs if _NAMES.fullmatch(pair.partition(":=")[0]))
    is_turned = (frame and not np.allclose(frame, np.eye(3).ravel())) or space in _TO_WORLD
    unit = found.fields.get(_UNIT, "").strip('"')
    notes = [pair for pair in pairs if pair not in meanings and pair not in names]
    return NrrdRecord(
        space=space if space or grid else _LPS,
        kind=kind,
        frame=tuple(frame),
        own_frame=bool(is_turned and _DIRECTED.fullmatch(kind)),
        meanings=meanings,
        unit=unit if len(unit) <= 16 else "",
        segment_names=names,
        notes=(f"content: {found.fields['content']}", *notes) if "content" in found.fields else tuple(notes),
    )


def open_reader(source: Location, options: ReadOptions) -> Reader:
    return NrrdReader(source)


def check(headers: Sequence[Header], options: WriteOptions) -> None:
    arrays.check("nrrd", headers[0], options)


def _fields(header: Header, axes: dict[str, int | None]) -> Iterator[str]:
    own, intent = header.record(NrrdRecord), header.record(NiftiRecord).intent_code
    sizes = [1 if at is None else header.shape[at] for at in axes.values()]
    kind = own.kind or ("vector" if intent in (_DISPLACEMENTS, _VECTORS) else "list")
    if header.color == "rgb" and header.shape[-1] in (3, 4):
        kind = _COLORS[header.shape[-1] - 3]
    elif kind.endswith("color") and not own.kind.startswith(("hsv", "xyz", "3", "4")):
        kind = "list"
    kinds = {"S": re.sub("rgba?|hsv|xyz|[23]d", lambda name: name[0].upper(), kind), "T": "list"}
    if header.time:
        kinds["T"] = "time"
    yield f"type: {_TYPES[header.dtype.str[1:]].partition('|')[0]}"
    yield f"dimension: {len(axes)}"
    yield f"sizes: {spelled(sizes)}"
    yield "kinds: " + " ".join(kinds.get(axis, "domain") for axis in axes)
    if grid := header.grid:
        space, size = _RAS if intent == _DISPLACEMENTS else own.space, 2 + ("Z" in axes)
        affine = (_TO_WORLD.get(space, LPS) if size == 3 else LPS) @ grid.affine
        steps = {axis: f"({spelled(affine[:size, at], ',')})" for at, axis in enumerate("XYZ")}
        yield f"space: {space.replace('3d', '3D')}" if space and size == 3 else f"space dimension: {size}"
        yield "space directions: " + " ".join(steps.get(axis, "none") for axis in axes)
        yield f"space origin: ({spelled(affine[:size, 3], ',')})"
        if grid.unit in LONG_NAMES:
            yield "space units:" + f' "{grid.unit.replace("µ", "u").replace("Å", "angstrom")}"' * size
        if len(own.frame) == 9 and size == 3:
            yield "measurement frame: " + " ".join(f"({spelled(row, ',')})" for row in np.reshape(own.frame, (3, 3)))
    if header.time and "T" in axes:
        yield "spacings:" + " nan" * (len(axes) - 1) + f" {spelled([header.time.step or math.nan])}"
        yield "units:" + ' ""' * (len(axes) - 1) + f' "{header.time.unit or ""}"'
    if own.unit:
        yield f'sample units: "{own.unit}"'
    if header.labels:
        yield f"{_LABELS}:=true"
    yield from (
        line for line in (*own.meanings, *own.segment_names, *own.notes) if re.match(r"content: |[^:]+:=", line)
    )


def write(target: Any, pictures: Sequence[Picture], options: WriteOptions) -> list[str]:
    header = pictures[0].header
    check([header], options)
    axes, is_detached = arrays.stored_axes(header, "NRRD"), isinstance(target, Detached)
    level = None if options.compression == "none" and not is_detached else gzipped.LEVELS[options.compression]
    start = "NRRD0005", "endian: little", f"encoding: {'raw' if level is None else 'gzip'}"
    if is_detached:
        target.header = arrays.lines(start, _fields(header, axes), [f"data file: ./{target.name}"])
    else:
        target.write(arrays.lines(start, _fields(header, axes), [""]))
    arrays.write_voxels(target, pictures[0], axes, level)
    return []
