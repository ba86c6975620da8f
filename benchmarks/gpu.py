"""The GPU rows beside their peers: `python -m benchmarks.gpu [arrays] [folders] [page]`.

The figures go to benchmarks/gpu.json, and from there into docs/gpu.md. `page` does only the latter.
"""

import json
import sys

from benchmarks.page import put_table
from benchmarks.timing import OURS, ROOT, duration, fastest_peer, heading, row
from resizecli.errors import DeviceError

FIGURES, PAGE = ROOT / "benchmarks" / "gpu.json", ROOT / "docs" / "gpu.md"


def arrays_table(figures: dict) -> list[str]:
    lines = [
        f"{figures['card']}, on which a device-to-device copy moved {figures['copy'] / 1e12:.2f} TB/s.",
        "",
        *heading("Work", "Call", "Kernels", "Share of copy speed", "PyTorch", "JAX", "cupyx", "Against the fastest"),
    ]
    for name, found in figures["rows"].items():
        seconds = found["seconds"]
        peers = [duration(seconds.get(peer)) for peer in ("PyTorch", "JAX", "cupyx")]
        ratio = f"{fastest_peer(seconds)[1]:.1f}x" if len(seconds) > 1 else "-"
        share = found["bytes"] / figures["copy"] / found["kernels"]
        lines.append(row(name, duration(seconds[OURS]), duration(found["kernels"]), f"{share:.0%}", *peers, ratio))
    return lines


def published_table(figures: dict) -> list[str]:
    lines = heading("Work", "Kernels", "HQResize, published", "Ratio", "HQResize, scaled", "Ratio")
    for name, found in figures["published"].items():
        theirs = (
            cell
            for key in ("published", "scaled")
            for cell in (duration(found[key]), f"{found[key] / found['kernels']:.1f}x")
        )
        lines.append(row(name, duration(found["kernels"]), *theirs))
    return lines


def folders_table(figures: dict) -> list[str]:
    lines = [
        f"{figures['card']}, with {figures['cpus']} CPUs ({figures['cpu']}).",
        "",
        *heading("Work", "`--device cuda`", "`--device cpu`", "torchvision on CUDA", "Against the faster"),
    ]
    for name, seconds in figures["rows"].items():
        times = (duration(seconds.get(key)) for key in (OURS, "cpu", "torchvision"))
        lines.append(row(name, *times, f"{fastest_peer(seconds)[1]:.2f}x"))
    return lines


def write_page(figures: dict) -> None:
    tables = {
        "arrays": ("arrays", arrays_table),
        "published": ("arrays", published_table),
        "folders": ("folders", folders_table),
    }
    for marker, (part, table) in tables.items():
        if part in figures:
            lines = table(figures[part])
            put_table(PAGE, marker, lines)
            print(*lines, "", sep="\n")


def main(parts: list[str]) -> None:
    if set(parts) - {"arrays", "folders", "page"}:
        sys.exit(__doc__)
    figures = json.loads(FIGURES.read_text()) if FIGURES.exists() else {}
    if "folders" in parts:
        from benchmarks import gpu_folders

        figures["folders"] = gpu_folders.measure()
    if "arrays" in parts:
        from benchmarks import gpu_arrays

        figures["arrays"] = gpu_arrays.measure()
    FIGURES.write_text(json.dumps(figures, indent=1) + "\n")
    write_page(figures)


if __name__ == "__main__":
    try:
        main(sys.argv[1:] or ["arrays", "folders"])
    except DeviceError as error:
        sys.exit(f"no GPU can be used: {error.message}")
