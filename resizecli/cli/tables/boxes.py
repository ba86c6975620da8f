"""Tables of boxes: CSV as programs and spreadsheets save it, COCO JSON, and the --json report of an earlier run."""

import json
import math
import os
import posixpath
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from resizecli.cli.tables import boxes_csv
from resizecli.errors import RequestError
from resizecli.formats.catalog import split_suffix
from resizecli.ops.resize.parsing import Region

_PADDING = re.compile(r"\x1b\[[\d;]*m|\0+$")  # Colour codes from a terminal, and NULs from a fixed-width export.


class Row(NamedTuple):
    region: Region
    name: str | None  # The table's own text, which may hold anything.
    page: int | None
    line: int  # In COCO, the annotation's place in its list, from 1.
    size: tuple[int, ...] | None = None  # Of the result, in the report of an earlier run.


@dataclass
class BoxTable:
    rows: dict[str, list[Row]] = field(default_factory=dict)  # By POSIX path from the source folder, in table order.
    sizes: dict[str, tuple[int, int]] = field(default_factory=dict)  # Likewise: the width and height that COCO states.
    notes: list[str] = field(default_factory=list)  # Warnings for the user.


def read_table(path: str | Path, normalized: bool = False) -> BoxTable:
    table = BoxTable()
    with table_text(path) as text:
        if text.startswith('{"source": '):
            return _report(text)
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


def _report(text: str) -> BoxTable:
    """The region that each result shows. Sources are named from the deepest folder that holds them all."""
    table = BoxTable()
    for number, line in enumerate(text.split("\n"), 1):
        try:
            result = json.loads(line) if line.strip() else {}
            if result and result["scale"]:
                size, scale, offset = result["output_size"], result["scale"], result["offset"]
                lo = tuple(-shift / by for shift, by in zip(offset, scale, strict=True))
                hi = tuple(start + length / by for start, length, by in zip(lo, size, scale, strict=True))
                name, file = split_suffix(posixpath.basename(result["output"]))[0], file_key(result["source"])
                table.rows.setdefault(file, []).append(Row(Region(lo, hi), name, None, number, tuple(size)))
                table.sizes[file] = tuple(result["source_size"][:2])
        except (ValueError, KeyError, TypeError, ZeroDivisionError):
            raise RequestError(f"line {number} is not a result", "save the whole output of --json") from None
    if not table.rows:
        raise RequestError("it holds no results", "save the output of a run with --json")
    folder = os.path.commonprefix([file.split("/")[:-1] for file in table.rows])  # noqa: RUF071
    names = {file: "/".join(file.split("/")[len(folder) :]) for file in table.rows}
    return BoxTable({names[it]: rows for it, rows in table.rows.items()}, {names[it]: table.sizes[it] for it in names})


def read_coco(text: str) -> dict[str, Any]:
    """A COCO document in which each image has an id and a name, and each annotation an image."""
    hint = "COCO has `images`, each with `id` and `file_name`, and `annotations`, each with `image_id` and `bbox`"
    try:
        document: dict[str, Any] = json.loads(text)
        files = {str(image["id"]): image["file_name"] for image in document["images"]}
        _category_names(document)
        owners = [each.get("image_id") if isinstance(each, dict) else None for each in document["annotations"]]
    except (ValueError, RecursionError) as error:
        raise RequestError(f"it is not valid JSON: {error}", hint=hint) from None
    except (KeyError, TypeError, AttributeError) as error:
        lacks = f"`{error.args[0]}` is missing" if isinstance(error, KeyError) else "its layout is not COCO's"
        raise RequestError(lacks, hint=hint) from None
    if len(files) != len(document["images"]):
        raise RequestError("two images have the same id", hint="give each image an id of its own")
    for number, owner in enumerate(owners, 1):
        if owner is None or str(owner) not in files:
            raise RequestError(f"annotation {number}: no image has the id {owner!r}", hint=hint)
    return document


def stated_size(image: dict[str, Any]) -> tuple[int, int] | None:
    with suppress(KeyError, TypeError, ValueError, OverflowError):  # Some tools leave it out, or write 0 for unknown.
        size = round(float(image["width"])), round(float(image["height"]))
        return size if min(size) > 0 else None
    return None


def _category_names(document: dict[str, Any]) -> dict[str, str]:
    return {str(kind["id"]): str(kind["name"]) for kind in document.get("categories") or () if kind.get("name")}


def _coco(text: str, table: BoxTable) -> Iterator[boxes_csv.Entry]:
    document = read_coco(text)
    files, names = (
        {str(image["id"]): str(image["file_name"]) for image in document["images"]},
        _category_names(document),
    )
    for image in document["images"]:
        if size := stated_size(image):
            table.sizes[file_key(str(image["file_name"]))] = size

    empty = []
    for number, annotation in enumerate(document["annotations"], 1):
        x, y, width, height = _bbox(annotation, number)
        file = files[str(annotation["image_id"])]
        if x + width == x or y + height == y:  # Published data sets have a few.
            empty.append(number)
        else:
            yield file, (x, y), (x + width, y + height), names.get(str(annotation.get("category_id"))), None, number
    if empty:
        table.notes.append(
            f"boxes with no area are passed over: {len(empty)}, of which the first is annotation {empty[0]}"
        )


def _bbox(annotation: dict[str, Any], number: int) -> list[float]:
    bbox = annotation.get("bbox")
    try:
        values = [float(value) for value in bbox] if isinstance(bbox, list) else []
    except (TypeError, ValueError, OverflowError):
        values = []
    if len(values) != 4 or not math.isfinite(sum(values)) or min(values[2:]) < 0:
        raise RequestError(
            f"annotation {number}: its bbox is {bbox!r}", hint="give [x, y, width, height], with no negative side"
        )
    return values
