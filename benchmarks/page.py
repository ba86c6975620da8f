"""Puts tables between their markers in the docs, and draws the chart."""

import json
import re
from pathlib import Path

from benchmarks.timing import ROOT, Section

PAGE = ROOT / "docs" / "benchmarks.md"
CHART = ROOT / "docs" / "pictures" / "speed.png"
RATIOS = ROOT / "benchmarks" / "ratios.json"  # So that the chart stays whole when only some rows are run.


def put_table(page: Path, name: str, lines: list[str]) -> None:
    text = "\n".join([f"<!-- {name} -->", *lines, "<!-- end -->"])
    page.write_text(re.sub(f"<!-- {name} -->.*?<!-- end -->", lambda _: text, page.read_text(), count=1, flags=re.S))


def write(name: str, section: Section) -> None:
    lines = section.lines
    if section.table:  # A line replaces the one with the same first cell.
        (old,) = re.findall(f"<!-- {section.table} -->(.*?)<!-- end -->", PAGE.read_text(), flags=re.S)
        lines = list({line.split("|")[1]: line for line in (*old.strip().splitlines(), *lines)}.values())
    put_table(PAGE, section.table or name, lines)
    if section.ratios:
        ratios = json.loads(RATIOS.read_text()) | {label: round(ratio, 2) for label, ratio in section.ratios.items()}
        RATIOS.write_text(json.dumps(ratios, indent=2) + "\n")
        _draw(ratios)


def _draw(ratios: dict[str, float]) -> None:
    from matplotlib.figure import Figure

    figure = Figure((7, 0.9 + 0.28 * len(ratios)), layout="constrained")
    axes = figure.subplots()
    axes.bar_label(axes.barh(list(ratios), list(ratios.values()), color="#3b7dbf"), fmt="%.2fx", padding=3)
    axes.axvline(1, color="black", linewidth=1)
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    axes.set_xlabel("CPU speed, as a multiple of the row's peer (the line)")
    figure.savefig(CHART, dpi=100)
