"""The further images of a store: the labels of an image, and the fields of a plate's wells."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from resizecli.formats.common.documents import typed, untyped, wrong
from resizecli.formats.reader import Members

LABELS, FIELDS = "label images", "the other images of its plate"  # As `Reader.extras` names them.


class _Named(NamedTuple):
    name: str


class _Well(NamedTuple):
    path: str
    rowIndex: int | None = None
    columnIndex: int | None = None


class _Acquisition(NamedTuple):
    id: int
    name: str | None = None
    maximumfieldcount: int | None = None
    starttime: int | None = None
    endtime: int | None = None


class _Plate(NamedTuple):
    rows: tuple[_Named, ...]
    columns: tuple[_Named, ...]
    wells: tuple[_Well, ...]
    name: str | None = None
    field_count: int | None = None
    acquisitions: tuple[_Acquisition, ...] | None = None


class _Field(NamedTuple):
    path: str
    acquisition: int | None = None


class _WellImages(NamedTuple):
    images: tuple[_Field, ...]


Attributes = Callable[[str], Mapping[str, Any]]  # Of the group at a path, and empty if there is none.


def labels_of(path: str, attributes: Attributes) -> Members | None:
    """Those that the image at this path lists and holds. This and the next function raise FieldError."""
    listed = typed(attributes("labels").get("labels", []), tuple[str, ...], "labels")
    names = [name for name in dict.fromkeys(listed) if "multiscales" in attributes(f"labels/{_inner(name, 'labels')}")]
    return Members(path, [f"labels/{name}" for name in names], {"labels": {"labels": names}}, LABELS) if names else None


def fields_of(path: str, attributes: Attributes) -> Members:
    """Every image of the plate at this path."""
    plate = typed(attributes("")["plate"], _Plate, "plate")
    rows, columns = ([one.name for one in each] for each in (plate.rows, plate.columns))
    groups: dict[str, Any] = {}
    wells, images = [], []
    for well in plate.wells:
        row, _, column = _inner(well.path, "plate.wells").partition("/")
        if row not in rows or column not in columns or "well" not in attributes(well.path):
            raise wrong("plate.wells", well.path, "the row and column of a well that it holds")
        fields = typed(attributes(well.path)["well"], _WellImages, f"the well {well.path}")
        wells.append(_Well(well.path, rows.index(row), columns.index(column)))
        images += [f"{well.path}/{_inner(field.path, 'well.images')}" for field in fields.images]
        groups |= {row: {}, well.path: {"well": untyped(fields)}}
    if not images:
        raise wrong("plate.wells", [], "a list of wells with images")
    groups = {"": {"plate": untyped(plate._replace(wells=tuple(wells)))}, **groups}
    return Members(path, list(dict.fromkeys(images)), groups, FIELDS)


def _inner(path: str, field: str) -> str:
    if {"", ".", ".."} & {*path.split("/")} or "\\" in path or "\0" in path:
        raise wrong(field, path, "a path inside the group")
    return path


def group_attributes(stated: Mapping[str, Any], version: str, keeps_names: bool) -> dict[str, Any]:
    """One of `Members.groups`, as this version of NGFF states it."""
    result = {key: value if key == "labels" else {**value, "version": version} for key, value in stated.items()}
    if (plate := result.get("plate")) and not keeps_names:
        plate.pop("name", None)
        if "acquisitions" in plate:
            plate["acquisitions"] = [{"id": one["id"]} for one in plate["acquisitions"]]
    return {"ome": {"version": version, **result}} if result and version != "0.4" else result
