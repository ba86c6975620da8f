"""The table of `--gravities`: a focal point or a side for some files."""

from resizecli.cli.tables import boxes_csv
from resizecli.cli.tables.boxes import file_key, table_text
from resizecli.errors import RequestError
from resizecli.ops.resize.parsing import Gravity, parse_gravity

_HINT = "start with a row of file,x,y or file,gravity"


def read_gravities(path: str, normalized: bool) -> dict[str, Gravity]:
    """By POSIX path from the source folder. `x` and `y` are percentages, or fractions if `normalized`."""
    found: dict[str, Gravity] = {}
    bare: list[float] = []  # The coordinates that have no percent sign.
    with table_text(path) as text:
        columns, _, records = boxes_csv.split(text, _columns, "a gravity", _HINT)
        for line, cells in records:
            row = dict(zip(columns.titles, cells, strict=False))
            point = [row.get(name, "").replace(",", ".") for name in "xy"]
            if not (row.get("gravity") or any(point)):
                continue
            try:
                gravity = parse_gravity(row.get("gravity") or ",".join(_percent(it, normalized, bare) for it in point))
                if found.setdefault(file_key(cells[columns.file]), gravity) != gravity:
                    raise RequestError(f"{cells[columns.file]} already has another gravity", "keep one row for it")
            except RequestError as error:
                raise RequestError(f"row {line}: {error.message}", error.hint) from None
        if not normalized and max(bare, default=0) <= 1 and any(value % 1 for value in bare):
            raise RequestError("no coordinate is above 1", "pass --normalized for fractions, or write percentages")
    return found


def _columns(titles: list[str], line: int) -> boxes_csv.Columns | None:
    names = ["x", "y"] if "x" in titles and "y" in titles else ["gravity"] * 2 if "gravity" in titles else []
    if not names:
        return None
    file = next(titles.index(name) for name in boxes_csv.FILE_TITLES if name in titles)
    return boxes_csv.Columns(titles, file, [(titles.index(names[0]), titles.index(names[1]))], False, None, None)


def _percent(cell: str, normalized: bool, bare: list[float]) -> str:
    if cell.endswith("%"):
        return cell
    try:
        bare.append(float(cell))
    except ValueError:
        raise RequestError(f"{cell!r} is not a number", "give x and y as percentages, such as 30 and 40") from None
    return f"{bare[-1] * (100 if normalized else 1):f}%"
