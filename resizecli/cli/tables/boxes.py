"""Tables of boxes: CSV as programs and spreadsheets save it, and COCO JSON."""

import json
import math
import posixpath
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from resizecli.cli.tables import boxes_csv
from resizecli.errors import RequestError
from resizecli.ops.resize.parsing import Region

_PADDING = re.compile(r"\x1b\[[\d;]*m|\0+$")  # Colour codes from a terminal, and NULs from a fixed-width export.


class Row(NamedTuple):
    region: Region
    name: str | None  # The table's own text, which may hold anything.
    page: int | None
    line: int  # In COCO, the annotation's place in its list, from 1.


@dataclass
class BoxTable:
    rows: dict[str, list[Row]] = field(default_factory=dict)  # By POSIX path from the source folder, in table order.
    sizes: dict[str, tuple[int, int]] = field(default_factory=dict)  # Likewise: the width and height that COCO states.
    notes: list[str] = field(default_factory=list)  # Warnings for the user.


def read_table(path: str | Path, normalized: bool = False) -> BoxTable:
    table = BoxTable()
    with table_text(path) as text:
        is_json = text.lstrip().startswith("{") or str(path).lower().endswith(".json")
        for file, lo, hi, name, page, line in _coco(text, table) if is_json else boxes_csv.entries(text, normalized):
            name = _PADDING.sub("", name or "").strip() or None
            table.rows.setdefault(file_key(file), []).append(Row(Region(lo, hi, normalized), name, page, line))
        _check_units(table, normalized, "annotation" if is_json else "row")
    return table


@contextmanager
def table_text(path: str | Path) -> Iterator[str]:
    """Decode a table, and name it in any error that reading it raises."""
    from charset_normalizer import from_bytes

    try:
        decoded = from_bytes(Path(path).read_bytes(), threshold=1, cp_isolation=["utf_8", "utf_16", "cp1252"]).best()
        if decoded is None:
            raise RequestError("it is not text", hint="save it as CSV, in UTF-8")
        yield str(decoded)
    except OSError as error:
        raise RequestError(f"{path}: {error.strerror}", hint="name a CSV or COCO JSON file") from None
    except RequestError as error:
        raise RequestError(f"{path}: {error.message}", error.hint) from None


def file_key(file: str) -> str:
    return posixpath.normpath(file.replace("\\", "/"))


def _check_units(table: BoxTable, normalized: bool, noun: str) -> None:
    """Fractions taken for pixels would give crops of one pixel, and pixels taken for fractions, enormous ones."""
    rows = [row for rows in table.rows.values() for row in rows]
    if not rows:
        raise RequestError("it holds no boxes", hint="add one for each crop")
    farthest = max(rows, key=_reach)
    if normalized and _reach(farthest) > 2:
        raise RequestError(
            f"{noun} {farthest.line}: an edge is at {_reach(farthest):g}, but with --normalized the picture ends at 1",
            hint="leave --normalized out for a table in pixels",
        )
    if not normalized and _reach(farthest) <= 1 + 1e-6 and any(edge % 1 for row in rows for edge in _edges(row)):
        raise RequestError("every box lies within the first pixel", hint="pass --normalized for a table of fractions")


def _edges(row: Row) -> tuple[float, ...]:
    return row.region.lo + row.region.hi


def _reach(row: Row) -> float:
    return max(map(abs, _edges(row)))


def _coco(text: str, table: BoxTable) -> Iterator[boxes_csv.Entry]:
    hint = "COCO has `images`, each with `id` and `file_name`, and `annotations`, each with `image_id` and `bbox`"
    try:
        document = json.loads(text)
        files = {str(image["id"]): str(image["file_name"]) for image in document["images"]}
        names = {str(kind["id"]): str(kind["name"]) for kind in document.get("categories") or () if kind.get("name")}
        annotations = list(document["annotations"])
    except (ValueError, RecursionError) as error:
        raise RequestError(f"it is not valid JSON: {error}", hint=hint) from None
    except (KeyError, TypeError, AttributeError) as error:
        lacks = f"`{error.args[0]}` is missing" if isinstance(error, KeyError) else "its layout is not COCO's"
        raise RequestError(lacks, hint=hint) from None
    if len(files) != len(document["images"]):
        raise RequestError("two images have the same id", hint="give each image an id of its own")
    for image in document["images"]:
        with suppress(TypeError, ValueError, OverflowError):  # Some tools leave them out, or write 0 for unknown.
            size = round(float(image.get("width"))), round(float(image.get("height")))
            if min(size) > 0:
                table.sizes[file_key(str(image["file_name"]))] = size

    empty = []
    for number, annotation in enumerate(annotations, 1):
        x, y, width, height = _bbox(annotation, number)
        file = files.get(str(annotation.get("image_id")))
        if file is None:
            raise RequestError(f"annotation {number}: no image has the id {annotation.get('image_id')!r}", hint=hint)
        if x + width == x or y + height == y:  # Published data sets have a few.
            empty.append(number)
        else:
            yield file, (x, y), (x + width, y + height), names.get(str(annotation.get("category_id"))), None, number
    if empty:
        table.notes.append(
            f"boxes with no area are passed over: {len(empty)}, of which the first is annotation {empty[0]}"
        )


def _bbox(annotation: Any, number: int) -> list[float]:
    bbox = annotation.get("bbox") if isinstance(annotation, dict) else None
    try:
        values = [float(value) for value in bbox] if isinstance(bbox, list) else []
    except (TypeError, ValueError, OverflowError):
        values = []
    if len(values) != 4 or not math.isfinite(sum(values)) or min(values[2:]) < 0:
        raise RequestError(
            f"annotation {number}: its bbox is {bbox!r}", hint="give [x, y, width, height], with no negative side"
        )
    return values
