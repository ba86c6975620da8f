"""`python -m benchmarks.gpu FOLDER` puts the figures that `benchmarks.gpu_host bench` saved there into docs/gpu.md."""

import sys
from collections import defaultdict
from pathlib import Path

from benchmarks.gpu_results import saved
from benchmarks.page import put_table
from benchmarks.timing import OURS, ROOT, duration, fastest_peer, heading, row

PAGE = ROOT / "docs" / "gpu.md"
PEERS = ("PyTorch", "JAX", "cupyx")

Rows = dict[str, dict[str, dict]]  # By row, then by contender, its figures.


def gathered(records: list[dict], table: str) -> Rows:
    """Of several timings of one contender, the best counts."""
    rows: Rows = defaultdict(lambda: defaultdict(dict))
    for record in records:
        if record.get("table") == table:
            figures = rows[record["row"]][record["who"]]
            times = [each["seconds"] for each in (figures, record) if "seconds" in each]
            figures.update(record, **({"seconds": min(times)} if times else {}))
    return rows


def time_of(figures: dict, key: str = "seconds") -> str:
    return "failed" if "error" in figures else duration(figures.get(key))


def against_the_fastest(contenders: dict[str, dict]) -> str:
    seconds = {who: each["seconds"] for who, each in contenders.items() if "seconds" in each and "error" not in each}
    return f"{fastest_peer(seconds)[1]:.2f}x" if OURS in seconds and len(seconds) > 1 else "-"


def arrays_table(rows: Rows, machine: dict) -> list[str]:
    lines = [
        f"{machine['card']}, on which a device-to-device copy moved {machine['copy'] / 1e12:.2f} TB/s.",
        "",
        *heading("Work", "Call", "Kernels", "Share of copy speed", *PEERS, "Against the fastest"),
    ]
    for name, found in rows.items():
        ours = found[OURS]
        share = f"{ours['bytes'] / machine['copy'] / ours['kernels']:.0%}" if "kernels" in ours else "-"
        peers = (time_of(found[peer]) for peer in PEERS)
        lines.append(row(name, time_of(ours), time_of(ours, "kernels"), share, *peers, against_the_fastest(found)))
    return lines


def published_table(rows: Rows, _: dict) -> list[str]:
    lines = heading("Work", "Kernels", "HQResize, published", "Ratio", "HQResize, scaled", "Ratio")
    for name, found in rows.items():
        ours, cells = found[OURS], []
        for key in ("published", "scaled"):
            cells += [duration(ours[key]), f"{ours[key] / ours['kernels']:.1f}x"] if key in ours else ["-", "-"]
        lines.append(row(name, time_of(ours, "kernels"), *cells))
    return lines


def folders_table(rows: Rows, machine: dict) -> list[str]:
    columns = "`--device cuda`", "`--device cpu`", "torchvision on CUDA", "Against the faster", "Decoded by"
    lines = [f"{machine['card']}, with {machine['cpus']} CPUs ({machine['cpu']}).", "", *heading("Work", *columns)]
    for name, found in rows.items():
        times = (time_of(found[who]) for who in (OURS, "cpu", "torchvision"))
        lines.append(row(name, *times, against_the_fastest(found), found[OURS].get("decoders", "-")))
    return lines


def tables(records: list[dict]) -> dict[str, list[str]]:
    """A run that was cut short gives the tables that it reached."""
    machine = {"card": "An unnamed GPU", "copy": float("nan"), "cpus": "?", "cpu": "?"}
    for record in records:
        if record.get("table") == "machine":
            machine |= record
    makers = {"arrays": arrays_table, "published": published_table, "folders": folders_table}
    return {name: make(rows, machine) for name, make in makers.items() if (rows := gathered(records, name))}


def summarise(folder: Path) -> dict[str, list[str]]:
    found = tables(saved(folder / "bench.jsonl"))
    text = "".join("\n".join(["", *lines, ""]) for lines in found.values())
    (folder / "bench.md").write_text(text, "utf-8")
    print(text)
    return found


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    for name, lines in summarise(Path(sys.argv[1])).items():
        put_table(PAGE, name, lines)
