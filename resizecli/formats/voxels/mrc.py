"""MRC2014, the format of electron microscopy. Voxels stay in their stored order, and lengths are in ångströms."""

import math
from collections.abc import Sequence
from typing import Any, BinaryIO

import numpy as np

from resizecli.errors import FormatError
from resizecli.formats import pieces
from resizecli.formats.common.content import DAMAGE_HINT
from resizecli.formats.common.raw import RawArray
from resizecli.formats.options import ReadOptions, WriteOptions
from resizecli.formats.reader import Reader
from resizecli.formats.records import MrcRecord
from resizecli.formats.voxels import arrays
from resizecli.image.grid import Grid
from resizecli.image.header import Header, Picture
from resizecli.image.units import in_unit
from resizecli.locations import Location

_HEADER = np.dtype([
    ("size", "<i4", 3), ("mode", "<i4"), ("start", "<i4", 3), ("sampling", "<i4", 3), ("cell", "<f4", 3),
    ("angles", "<f4", 3), ("axes", "<i4", 3), ("statistics", "<f4", 3), ("group", "<i4"), ("extended", "<i4"),
    ("unused", "V12"), ("version", "<i4"), ("unused too", "V40"), ("maker", "S4"), ("flags", "<i4"), ("last", "V36"),
    ("origin", "<f4", 3), ("map", "S4"), ("stamp", "S4"), ("rms", "<f4"), ("count", "<i4"), ("labels", "S80", 10),
])  # fmt: skip
_MODES = {0: "i1", 1: "i2", 2: "f4", 6: "u2", 12: "f2", 16: "u1"}
_RGB, _STACK, _VOLUME, _VOLUMES = 16, 0, 1, 401  # A mode, and three space groups.
_SIGNED_BYTES, _STANDARD_ORIGIN = 1, 4  # IMOD's flags. Without the second, its origin has the opposite sign.


class MrcReader(arrays.VoxelReader):
    format = "mrc"

    def read_header(self) -> Header:
        block = self._file.read(_HEADER.itemsize)
        order: Any = ">" if block[212] == 0x11 else "<"
        found: Any = np.frombuffer(block, _HEADER.newbyteorder(order), 1)[0]
        (width, height, count), mode, depth = found["size"].tolist(), int(found["mode"]), int(found["sampling"][2])
        if mode not in _MODES:
            what = {3: "complex numbers", 4: "complex numbers", 101: "4 bits a voxel"}.get(mode, "no known type")
            raise FormatError(f"its mode is {mode}, for {what}, which is not read", "save it in mode 0, 1, 2, 6 or 12")
        if min(width, height, count) < 1 or found["extended"] < 0:
            raise FormatError(f"its header states the size {width}x{height}x{count}", DAMAGE_HINT)
        flags = int(found["flags"]) if found["maker"] in (b"IMOD", b"DOMI") else _SIGNED_BYTES | _STANDARD_ORIGIN
        stored = np.dtype(order + ("u1" if mode == 0 and not flags & _SIGNED_BYTES else _MODES[mode]))
        lengths = {"S": 3 if mode == _RGB else 1, "X": width, "Y": height}
        if found["group"] >= _VOLUMES and depth > 0 and count % depth == 0:
            lengths |= {"Z": depth, "T": count // depth}
        elif found["group"] != _STACK or count > 1:
            lengths["I" if found["group"] == _STACK and depth == 1 else "Z"] = count
        self._extended = int(found["extended"])
        header = self.find_voxels(lengths, stored, self._extended)
        labels = (label.decode("latin-1").strip("\0 ") for label in found["labels"][: max(found["count"], 0)])
        record = MrcRecord(not flags & _STANDARD_ORIGIN, tuple(filter(None, labels)))
        grid = self._grid(found, record.imod_origin, "Z" in lengths)
        return header._replace(color="rgb" if mode == _RGB else "gray", grid=grid, records=(record,))

    def _grid(self, found: Any, imod_origin: bool, has_depth: bool) -> Grid | None:
        if not found["cell"].any():
            return None
        axes = found["axes"] - 1 if found["axes"].any() else np.arange(3)
        if sorted(axes) != [0, 1, 2]:
            raise FormatError(f"its header states the order of axes {found['axes'].tolist()}", DAMAGE_HINT)
        with np.errstate(all="ignore"):
            spacing = np.where(found["cell"], found["cell"].astype(float) / found["sampling"], 1)
            # A crystal's cell may be skewed: a lies along x, and b in the plane of x and y.
            alpha, beta, gamma = np.cos(np.radians(np.where(found["angles"], found["angles"], 90), dtype=float)).round(
                12
            )
            sine = np.sqrt(1 - gamma**2)
            lean = (alpha - beta * gamma) / sine
            cell = np.array([[1, 0, 0], [gamma, sine, 0], [beta, lean, np.sqrt(1 - beta**2 - lean**2)]])
            steps = (cell * np.c_[spacing])[axes]
            origin = (
                found["origin"] * (-1.0 if imod_origin else 1.0) if found["origin"].any() else found["start"] @ steps
            )
        return arrays.placed(steps if has_depth else steps[:2], origin, "Å", np.eye(4), self.notes)

    def extras(self) -> list[str]:
        return [f"an extended header of {self._extended:,} bytes"] * bool(self._extended) + super().extras()


def open_reader(source: Location, options: ReadOptions) -> Reader:
    return MrcReader(source)


def _mode(header: Header) -> int:
    """Programs disagree about the sign of bytes, so unsigned ones are widened, as mrcfile does."""
    if header.shape[-1] > 1:
        if header.shape[-1] != 3 or header.dtype != np.uint8:
            raise FormatError(f"MRC cannot hold {header.shape[-1]} channels of {header.dtype}", "write NRRD or TIFF")
        return _RGB
    code = header.dtype.str[1:].replace("u1", "u2")
    if code not in _MODES.values():
        raise FormatError(f"MRC cannot hold {header.dtype}", "pass --dtype float32 or int16, or write NRRD")
    return next(mode for mode, its_code in _MODES.items() if its_code == code)


def check(headers: Sequence[Header], options: WriteOptions) -> None:
    header = headers[0]
    _mode(header)
    others = [axis for axis in header.axes[:-3] if axis != "Z" and header.length(axis) > 1]
    if len(others) > 1 or (others and "Z" in header.axes[: header.axes.index(others[0])] and header.length("Z") > 1):
        raise FormatError(f"MRC cannot hold the axes {header.axes}", "write NRRD, TIFF or .npy")
    if options.compression not in (None, "none"):
        raise FormatError("MRC has no compression", "leave --compression out")


def _set_grid(made: Any, grid: Grid, imod_origin: bool) -> list[str]:
    affine = np.array(grid.affine)[:3] * in_unit(1, grid.unit, "Å")
    spacing, axes = np.linalg.norm(affine[:, :3], axis=0), affine[:, :3].argmax(axis=0)
    is_along_axes = np.allclose(affine[axes, range(3)], spacing, rtol=1e-9, atol=0) and len(set(axes)) == 3
    if is_along_axes and (made["group"] == _VOLUME or axes[2] == 2):
        made["axes"], made["sampling"][axes] = axes + 1, made["sampling"].copy()
        made["cell"][axes], made["origin"] = spacing * made["sampling"][axes], affine[:, 3] * (-1 if imod_origin else 1)
        return []
    made["cell"] = spacing * made["sampling"]
    return ["MRC holds the spacing, but no flipped or oblique position; NIfTI and NRRD do"]


def write(target: BinaryIO, pictures: Sequence[Picture], options: WriteOptions) -> list[str]:
    picture, header = pictures[0], pictures[0].header
    check([header], options)
    own, count, depth = header.record(MrcRecord), math.prod(header.shape[:-3]), header.length("Z")
    made: Any = np.zeros(1, _HEADER)[0]
    made["size"], made["sampling"] = ((*header.shape[-2:-4:-1], last) for last in (count, depth))
    made["mode"], made["angles"], made["axes"], made["version"] = _mode(header), 90, (1, 2, 3), 20141
    made["group"] = _STACK if "Z" not in header.axes else _VOLUME if count == depth else _VOLUMES
    made["map"], made["stamp"], made["count"] = b"MAP ", b"DD", len(own.comments[:10])
    made["labels"][: made["count"]] = [label.encode("latin-1", "replace")[:80] for label in own.comments[:10]]
    if own.imod_origin:
        made["maker"], made["flags"] = b"IMOD", _SIGNED_BYTES
    with np.errstate(over="ignore"):
        warnings = _set_grid(made, header.grid, own.imod_origin) if header.grid else []

    start = target.tell()
    array = RawArray(target, start + _HEADER.itemsize, header.shape, np.dtype("<" + _MODES[int(made["mode"])]))
    least, most, total, squares = math.inf, -math.inf, 0.0, 0.0
    with np.errstate(all="ignore"):
        for region in pieces.regions(picture):
            array.write(region, block := picture.pixels[region])
            least, most, values = min(least, block.min()), max(most, block.max()), block.reshape(-1)
            total += values.sum(dtype=float)
            squares += np.einsum("i,i", values, values, dtype=float)
        mean, mean_square = (each / math.prod(header.shape) for each in (total, squares))
        made["statistics"], made["rms"] = (least, most, mean), np.sqrt(max(mean_square - mean**2, 0))
    target.seek(start)
    target.write(made.tobytes())
    target.seek(array.end)
    return warnings
