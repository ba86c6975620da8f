"""How time and memory grow with the job, and what reruns and Dask cost."""

import subprocess
import time
from pathlib import Path

import numpy as np
import psutil

import resizecli
from benchmarks.folders import resize
from benchmarks.inputs import Inputs
from benchmarks.timing import RESIZECLI, Contender, Section, command, duration, heading, race, row, timed


def peak_megabytes(*words: object) -> float:
    """Of a process and its workers together, counting shared pages once."""
    process, peak = psutil.Popen([str(word) for word in words], stdout=subprocess.DEVNULL), 0
    while process.poll() is None:
        try:
            peak = max(peak, sum(each.memory_full_info().pss for each in (process, *process.children(True))))
        except psutil.NoSuchProcess:
            continue
        time.sleep(0.005)
    assert process.returncode == 0
    return peak / 1e6


def _compare(label: str, ours: Contender, other: Contender, rounds: int = 3) -> str:
    a, b = race({"a": ours, "b": other}, rounds).values()
    return row(label, duration(a), duration(b), f"{a / b:.2f}")


def _boxes(inputs: Inputs, count: int, out: Path) -> Contender:
    source, table = inputs.identical(100, 400, 640), inputs.scratch / f"boxes-{count}.csv"
    rows = (f"{i % 100:06}.jpg,{i % 601},{i % 367},24,24\n" for i in range(count))
    table.write_text("file,x,y,width,height\n" + "".join(rows))
    return command(RESIZECLI, "crop", source, "--boxes", table, "-o", out, "--device", "cpu", "-q", into=out)


def growth(inputs: Inputs) -> Section:
    out = inputs.scratch / "growth"
    lines = heading("A against B", "A", "B", "A / B")

    def job(source: Path, size: int, *flags: str) -> Contender:
        return command(*resize(source, out, size), *flags, into=out)

    lines.append(_compare("2,400 files against 240", job(inputs.dataset(2400), 227), job(inputs.dataset(240), 227)))
    volumes = [np.random.default_rng(0).integers(0, 4096, (depth, 512, 512), np.uint16) for depth in (640, 64)]
    large, small = (timed(lambda v=v: resizecli.resize(v, (len(v) // 2, 250, 250), threads=1)) for v in volumes)
    lines.append(_compare("168 million voxels against 17 million", large, small))
    lines.append(_compare("100,000 boxes against 10,000", _boxes(inputs, 100_000, out), _boxes(inputs, 10_000, out), 2))

    icons = inputs.identical(100_000, 32, 32)
    job(icons, 16)()
    find = command("find", icons, out, "-printf", "%p %s %T@\n")
    lines.append(_compare("Rerun over 100,000 current files against `find`", command(*resize(icons, out, 16)), find))

    # The difference between many files and few leaves start-up out of both.
    jobs = {
        f"{count}{flags}": job(inputs.copies(count), 1030, *flags)
        for flags in (("--scheduler", "local"), ())
        for count in (240, 1440)
    }
    few, many, local_few, local_many = race(jobs, 3).values()
    dask, local = many - few, local_many - local_few
    lines.append(
        row("1,200 more *web* files on Dask against no Dask", duration(dask), duration(local), f"{dask / local:.2f}")
    )

    peaks = [
        peak_megabytes(*resize(inputs.identical(n, 3000, 4000), out, 2100), "-j2", "--overwrite") for n in (200, 20)
    ]
    label = "Peak memory, two workers: 200 photos of 12 MP against 20"
    lines.append(row(label, *(f"{peak:.0f} MB" for peak in peaks), f"{peaks[0] / peaks[1]:.2f}"))
    return Section(lines)
