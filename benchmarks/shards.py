"""The row for WebDataset shards."""

import os
from pathlib import Path

import webdataset

from benchmarks.folders import resize
from benchmarks.inputs import Inputs
from benchmarks.timing import OURS, SCRIPTS, Section, command, duration, heading, peer_python, race, row

PICTURES, SIZE = 2400, 227
PEER = "Pillow-SIMD and tarfile"


def _packed(inputs: Inputs, count: int) -> Path:
    """Each sample is a picture of the data set and its class."""
    folder, files = inputs.scratch / f"shards-{count}", sorted(inputs.dataset(PICTURES).iterdir())
    folder.mkdir(exist_ok=True)
    for number in range(count):
        with webdataset.TarWriter(str(folder / f"{number:03}.tar")) as writer:
            for index, file in enumerate(files[number::count]):
                writer.write({"__key__": file.stem, "jpg": file.read_bytes(), "cls": index})
    return folder


def shards(inputs: Inputs) -> Section:
    """The peer has two shards for each core, and so is never idle."""
    count, out, python = 2 * len(os.sched_getaffinity(0)), inputs.scratch / "out-shards", peer_python("simd", "PIL")
    many, one = _packed(inputs, count), _packed(inputs, 1)
    contenders = {
        OURS: command(*resize(many, out, SIZE), into=out),
        "The same as one shard": command(*resize(one, out, SIZE), into=out),
        PEER: command(python, SCRIPTS / "tar_pool.py", many, out, SIZE, into=out) if python else None,
    }
    seconds = race(contenders, rounds=3)
    ratio = seconds.get(PEER, float("nan")) / seconds[OURS]
    times = (duration(seconds.get(name)) for name in contenders)
    line = row(f"{PICTURES:,} JPEGs in {count} shards, into {SIZE}", *times, f"**{ratio:.2f}x**")
    return Section([*heading("Job", *contenders, "Speed / peer"), line], {"shards": ratio})
