"""Rows that time the whole command line."""

import shutil
import sys
from collections.abc import Callable
from pathlib import Path

from benchmarks.inputs import Inputs
from benchmarks.timing import (
    OURS,
    PEERS,
    RESIZECLI,
    SCRIPTS,
    Contender,
    Section,
    command,
    duration,
    fastest_peer,
    heading,
    peer_python,
    race,
    row,
)

FLOOR = "Codec floor"


def resize(source: Path, out: Path, *sizes: object) -> list[object]:
    flags = [word for size in sizes for word in ("-s", size)]
    return [RESIZECLI, "resize", source, *flags, "-o", out, "--device", "cpu", "-q"]


def _contenders(source: Path, scratch: Path, sizes: list[int]) -> dict[str, Contender | None]:
    def pool(name: str, python: object, peer: str) -> Contender | None:
        out = scratch / name
        return command(python, SCRIPTS / "pool.py", peer, source, out, *sizes, into=out) if python else None

    modules, out = PEERS / "node_modules", scratch / "sharp"
    sharp = command("node", SCRIPTS / "sharp.cjs", modules, source, out, *sizes, into=out)
    return {
        OURS: command(*resize(source, scratch / OURS, *sizes), into=scratch / OURS),
        "Pillow-SIMD": pool("Pillow-SIMD", peer_python("simd", "PIL"), "pillow"),
        "libvips": pool("libvips", sys.executable, "libvips"),
        "sharp": sharp if (modules / "sharp").exists() else None,
        FLOOR: pool(FLOOR, sys.executable, "floor") if next(source.iterdir()).suffix == ".jpg" else None,
    }


def _bytes(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("[!.]*.*"))


JOBS: dict[str, tuple[Callable[[Inputs], Path], list[int]]] = {
    "thumbnails": (lambda inputs: inputs.copies(240), [250]),
    "web": (lambda inputs: inputs.copies(240), [1030]),
    "responsive": (lambda inputs: inputs.copies(240), [1270, 650, 330]),
    "dataset": (lambda inputs: inputs.dataset(2400), [227]),
    "png": (lambda inputs: inputs.pngs(72, (1600, 1000)), [800]),
}


def folder(job: str, inputs: Inputs) -> Section:
    """All run once. Those that could be the fastest then race, so that a slow peer costs little time."""
    (make, sizes), scratch = JOBS[job], inputs.scratch / "out"
    contenders = _contenders(make(inputs), scratch, sizes)
    seconds = race(contenders, rounds=1)
    best = min(time for name, time in seconds.items() if name not in (OURS, FLOOR))
    close = {name: contenders[name] for name, time in seconds.items() if time < 1.25 * best or name == OURS}
    seconds |= {name: min(time, seconds[name]) for name, time in race(close, rounds=3).items()}
    peer, ratio = fastest_peer({name: time for name, time in seconds.items() if name != FLOOR})
    names = [OURS, "Pillow-SIMD", "libvips", "sharp", FLOOR]
    over_floor = f"{seconds[OURS] / seconds[FLOOR]:.2f}" if FLOOR in seconds else "-"
    times = (duration(seconds.get(name)) for name in names)
    size = _bytes(scratch / OURS) / _bytes(scratch / peer)
    lines = heading("Row", "Into", *names, "Speed / fastest peer", "Time / floor", "Bytes / that peer's")
    lines.append(row(job, ", ".join(map(str, sizes)), *times, f"**{ratio:.2f}x**", over_floor, f"{size:.2f}"))
    return Section(lines, {job: ratio}, table="folders")


def one_file(inputs: Inputs) -> Section:
    out, cache = inputs.scratch / "one.jpg", inputs.scratch / "cold-cache"
    magick, vips = shutil.which("magick") or shutil.which("convert"), shutil.which("vipsthumbnail")
    names = [OURS, "`convert -resize`", "with `jpeg:size`", "vipsthumbnail", "Importing NumPy and Pillow", "First run"]
    section = Section(heading("Picture", *names, "Speed / `convert`"))
    for label, shape, size in (("12 MP into 1030", (3000, 4000), 1030), ("640x400 into 250", (400, 640), 250)):
        source = next(inputs.identical(1, *shape).iterdir())
        rest = source, "-resize", f"{size}x{size}", "-quality", 85, out
        contenders = [
            command(*resize(source, out, size)),
            command(magick, *rest) if magick else None,
            command(magick, "-define", f"jpeg:size={2 * size}x{size * 3 // 2}", *rest) if magick else None,
            command(vips, source, "-s", size, "-o", f"{out}[Q=85]") if vips else None,
            command("env", "OPENBLAS_NUM_THREADS=1", sys.executable, "-c", "import numpy, PIL.Image"),
        ]
        seconds = race(dict(zip(names, contenders, strict=False)), rounds=15)
        seconds["First run"] = command("env", f"RESIZECLI_CACHE_DIR={cache}", *resize(source, out, size), into=cache)()
        ratio = seconds.get(names[1], float("nan")) / seconds[OURS]
        section.lines.append(row(label, *(duration(seconds.get(name)) for name in names), f"**{ratio:.2f}x**"))
        section.ratios.setdefault("one file", ratio)
    return section
