"""python -m benchmarks [ROW...]"""

import os
import platform
import re
import tempfile
from functools import partial
from importlib.metadata import version
from pathlib import Path

import click
import llvmlite.binding as llvm

from benchmarks import (
    arrays,
    compactness,
    folders,
    growth,
    host_time,
    large,
    loading,
    oblique,
    page,
    publishing,
    shards,
    streaming,
    sweep,
)
from benchmarks.inputs import PHOTO_FOLDER, Inputs
from benchmarks.timing import Section
from resizecli.backends.cpu import describe, target


def machine(_: Inputs) -> Section:
    listing = Path("/proc/cpuinfo").read_text()
    model = re.findall(r"model name\s*: (.*)", listing) or [platform.machine()]
    cores = len(os.sched_getaffinity(0))
    versions = ", ".join(f"{name} {version(name)}" for name in ("numpy", "numba", "pyvips-binary", "cykooz.resizer"))
    host = llvm.get_host_cpu_name()
    return Section(
        [
            f"{model[0]} ({host}), {cores} cores; kernels built for {describe()}.",
            f"Python {platform.python_version()}, {versions}.",
        ]
    )


ROWS = {
    "machine": machine,
    **{job: partial(folders.folder, job) for job in folders.JOBS},
    "publishing": publishing.publishing,
    "shards": shards.shards,
    "one-file": folders.one_file,
    "progressive": large.progressive,
    "slide": large.slide,
    "multiscale": large.multiscale,
    "scans": large.scans,
    "dicom": partial(large.scans, label="DICOM series"),
    "fusion": large.fusion,
    "strong-shrink": large.strong_shrink,
    "memory": large.memory,
    "fresh": lambda _: host_time.cpu(),
    "load": loading.loading,
    "planes": arrays.planes,
    "volumes": arrays.volumes_and_pyramids,
    "oblique": oblique.oblique,
    "sweep": sweep.sweep,
    "formats": sweep.formats,
    "compactness": compactness.compactness,
    "growth": growth.growth,
    "streaming": lambda inputs: Section(streaming.measure(inputs.scratch)),
}
FOLDER = click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path)


@click.command()
@click.argument("rows", nargs=-1, type=click.Choice(list(ROWS)))
@click.option("--photos", type=FOLDER, default=PHOTO_FOLDER, help="JPEGs; by default, Debian's mate-backgrounds.")
@click.option("--scratch", type=FOLDER, help="Keep the inputs here between runs.")
def main(rows: tuple[str, ...], photos: Path, scratch: Path | None) -> None:
    """Time ROWS, or all of them, and rewrite their tables in docs/benchmarks.md."""
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # An installed package has its bytecode.
    if target.current().has("avx2"):  # What most machines run.
        os.environ.setdefault(target.SETTING, "avx2")
        target.current.cache_clear()
    with tempfile.TemporaryDirectory() as temporary:
        inputs = Inputs(photos, scratch or Path(temporary))
        for name in rows or ROWS:
            section = ROWS[name](inputs)
            print(*section.lines, "", sep="\n", flush=True)
            page.write(name, section)


main()
