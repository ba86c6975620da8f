"""The columns and numbers of a CSV table of boxes."""

import csv
import io
import math
import re
from collections.abc import Callable, Iterator
from itertools import chain
from typing import NamedTuple

from resizecli.errors import RequestError

Entry = tuple[str, tuple[float, ...], tuple[float, ...], str | None, int | None, int]  # file, lo, hi, name, page, line

FILE_TITLES = ("file", "filename", "filepath", "path", "image")
_NAME = ("name", "label", "class")
# The columns of x, y and z, as a start and a length or as two edges.
_LENGTHS = [
    (("x", "width"), ("y", "height"), ("z", "depth")),
    (("x", "w"), ("y", "h"), ("z", "d")),
    (("left", "width"), ("top", "height"), ("z", "depth")),
]
_EDGES = [
    (("x0", "x1"), ("y0", "y1"), ("z0", "z1")),
    (("x1", "x2"), ("y1", "y2"), ("z1", "z2")),
    (("xmin", "xmax"), ("ymin", "ymax"), ("zmin", "zmax")),
    (("left", "right"), ("top", "bottom"), ("z0", "z1")),
]
_HEADER_HINT = "start with a row of file,x,y,width,height or file,x0,y0,x1,y1"
_END = "\x03"  # A last row of our own, which a quote left open would swallow.

_PLAIN = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?", re.IGNORECASE)
_THOUSANDS_OR_DECIMAL = re.compile(r"[+-]?[1-9]\d{0,2}([.,])\d{3}")
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}([.,'’\s])\d{3}(?:\1\d{3})*(?:(?!\1)[.,]\d+)?")  # noqa: RUF001


class Columns(NamedTuple):
    titles: list[str]
    file: int
    axes: list[tuple[int, int]]
    lengths: bool  # Each pair is a start and a length.
    name: int | None
    page: int | None


def entries(text: str, normalized: bool) -> Iterator[Entry]:
    columns, delimiter, records = split(text, _columns, "a box", _HEADER_HINT)
    decimal = _decimal_mark(records, columns) or ("." if delimiter == "," and not _commas(records, columns) else None)
    for line, cells in records:
        try:
            yield *_entry(cells, columns, "either" if normalized else decimal), line
        except RequestError as error:
            raise RequestError(f"row {line}: {error.message}", error.hint) from None


def _title(cell: str) -> str:
    return re.sub(r"[(\[](px|pixels?)[)\]]|[\s_\ufeff-]", "", cell.lower())


def split(
    text: str, columns_of: Callable[[list[str], int], Columns | None], what: str, hint: str
) -> tuple[Columns, str, list[tuple[int, list[str]]]]:
    """Find the first row whose columns make `what`, the delimiter, and the numbered rows below. Above it is a title."""
    lines, nearest = io.StringIO(text, newline=None), None
    for number, line in enumerate(lines, 1):
        if len(line) > 10_000 or not any(word in line.lower() for word in FILE_TITLES):
            continue
        try:
            delimiter = csv.Sniffer().sniff(line.replace('"', ""), ",;\t|").delimiter
        except csv.Error:
            continue
        titles = list(map(_title, next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))))
        if any(name in titles for name in FILE_TITLES):
            if columns := columns_of(titles, number):
                return columns, delimiter, _records(lines, delimiter, number, columns)
            nearest = nearest or f"row {number}: the columns {', '.join(filter(None, titles))} do not make {what}"
    raise RequestError(nearest or "no row names a `file` column", hint=hint)


def _columns(titles: list[str], line: int) -> Columns | None:
    def find(*names: str) -> int | None:
        name = next((name for name in names if name in titles), None)
        if name and titles.count(name) > 1:
            raise RequestError(f"row {line}: two columns are called {name}", hint="rename or remove one")
        return titles.index(name) if name else None

    forms = [form for form in _LENGTHS + _EDGES if all(name in titles for name in form[0] + form[1])]
    if not forms:
        return None
    if len(forms) > 1:
        first, second = (",".join(form[0] + form[1]) for form in forms[:2])
        raise RequestError(f"row {line}: both {first} and {second} give a box", hint="rename or remove one set")
    form = forms[0]
    if form[2][0] in titles and form[2][1] not in titles:
        raise RequestError(f"row {line}: there is a column {form[2][0]}, but no {form[2][1]}", hint="give both")
    axes = [(find(start) or 0, find(end) or 0) for start, end in form if start in titles]
    return Columns(titles, find(*FILE_TITLES) or 0, axes, form in _LENGTHS, find(*_NAME), find("page"))


def _records(lines: Iterator[str], delimiter: str, above: int, columns: Columns) -> list[tuple[int, list[str]]]:
    reader = csv.reader(chain(lines, [_END]), delimiter=delimiter, skipinitialspace=True)
    records: list[tuple[int, list[str]]] = []
    line, width = above + 1, len(columns.titles)
    try:
        for raw in reader:
            if raw == [_END]:
                return records
            cells = [cell.strip() for cell in raw] + [""] * (width - len(raw))
            if any(cells[width:]):
                raise RequestError(
                    f"row {line}: it has {len(raw)} cells, but the header has {width}",
                    hint=f"put quotes round any cell that holds {delimiter!r}, such as a number with a decimal comma",
                )
            # Tables joined end to end repeat their header.
            if any(cells) and (cells[columns.axes[0][0]].isdecimal() or list(map(_title, cells)) != columns.titles):
                records.append((line, cells))
            line = above + reader.line_num + 1
    except csv.Error:
        records.append((line, []))
    raise RequestError(
        f"row {records[-1][0]}: a quote is never closed", hint='close it, and write a quote in a cell as ""'
    )


def _numeric(records: list[tuple[int, list[str]]], columns: Columns) -> Iterator[str]:
    positions = [position for pair in columns.axes for position in pair]
    return (cells[position] for _, cells in records for position in positions)


def _commas(records: list[tuple[int, list[str]]], columns: Columns) -> bool:
    return any("," in cell for cell in _numeric(records, columns))


def _decimal_mark(records: list[tuple[int, list[str]]], columns: Columns) -> str | None:
    """The mark that the table's unmistakable numbers use, which settles what 1,234 and 1.234 are."""
    marks = set()
    for cell in _numeric(records, columns):
        if not cell.isdecimal() and not _THOUSANDS_OR_DECIMAL.fullmatch(cell):
            mark = max(".,", key=cell.rfind)
            if cell.count(mark) == 1:
                marks.add(mark)
    return marks.pop() if len(marks) == 1 else None


def _number(cell: str, title: str, decimal: str | None) -> float:
    text = cell.replace("\N{MINUS SIGN}", "-")
    if doubtful := _THOUSANDS_OR_DECIMAL.fullmatch(text):
        if decimal is None:
            raise RequestError(
                f"{title} is {cell!r}, which could be a decimal or have a thousands separator",
                hint="save the table without thousands separators, or with other than three decimals",
            )
        if decimal not in (doubtful[1], "either"):
            text = text.replace(doubtful[1], "")
    elif grouped := _GROUPED.fullmatch(text):
        text = text.replace(grouped[1], "")
    if not _PLAIN.fullmatch(text) or not math.isfinite(number := float(text.replace(",", "."))):
        raise RequestError(f"{title} is {repr(cell) if cell else 'empty'}", hint="give a number")
    return number


def _entry(
    cells: list[str], columns: Columns, decimal: str | None
) -> tuple[str, tuple[float, ...], tuple[float, ...], str | None, int | None]:
    if not cells[columns.file]:
        raise RequestError("its file cell is empty", hint="name the file in every row")
    titles, lo, hi = columns.titles, [], []
    for axis, (first, second) in enumerate(columns.axes):
        if axis == 2 and not cells[first] and not cells[second]:
            continue
        start, end = _number(cells[first], titles[first], decimal), _number(cells[second], titles[second], decimal)
        if columns.lengths and not start < start + end:
            raise RequestError(f"{titles[second]} is {cells[second]}", hint="give a length above 0")
        if not columns.lengths and start == end:
            raise RequestError(
                f"{titles[first]} and {titles[second]} are both {cells[first]}",
                hint="give edges: one pixel runs from 0 to 1",
            )
        lo.append(start)
        hi.append(start + end if columns.lengths else end)
    page = None
    if columns.page is not None and cells[columns.page]:
        page = _number(cells[columns.page], "page", decimal)
        if page < 0 or page % 1:
            raise RequestError(f"page is {cells[columns.page]}", hint="count pages in whole numbers, from 0")
    name = cells[columns.name] if columns.name is not None else ""
    return cells[columns.file], tuple(lo), tuple(hi), name or None, None if page is None else int(page)
