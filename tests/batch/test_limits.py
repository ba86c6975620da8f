import os
import resource
import shutil
import struct
import tracemalloc
import zlib
from pathlib import Path

import numpy as np
import pytest

from resizecli import machine
from tests.shell import picture, pictures, run, spawn, tree


@pytest.fixture(autouse=True)
def in_a_fresh_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


# Each worker logs when it starts to decode and when it has written, and lingers so that overlaps show.
LOGGED = """
import time
from resizecli.batch.worker import admission, pipeline
def log(text):
    with open("log", "a") as file:
        file.write(text)
process = pipeline.Worker._process
def planted(self, states, link):
    needs = [admission.measure(self.handler, self.config, state, 1).memory for state in states]
    log("".join(f"{need} " for need in needs))
    time.sleep(0.05)
    process(self, states, link)
    log("".join(f"-{need} " for need in needs))
pipeline.Worker._process = planted
"""


def test_workers_wait_for_the_budget_and_a_larger_file_runs_alone():
    for seed, side in enumerate([100, 200, 200, 200, 400, 100, 200, 100, 100, 100]):
        picture(f"in/{seed}.png", side, side, seed)  # These need 75, 300 and 1,200 kB.

    spawn("resize in -s 50% -o out -j 4 --memory 500K", LOGGED)

    changes = np.array(Path("log").read_text().split(), int)
    held, running = np.cumsum(changes), np.cumsum(np.sign(changes))
    assert np.all((held <= 500 * 1024) | (running == 1))
    assert held.max() == 1_200_000 and len(tree("out")) == 10


def test_the_bytes_do_not_depend_on_the_workers():
    pictures("in", 6, width=300, height=200), pictures("in", 3, ".png")

    run("resize in -s 70 -s 250 -o one")
    spawn("resize in -s 70 -s 250 -o three -j 3")
    spawn(
        "resize in -s 70 -s 250 -o spawned -j 2",
        "from resizecli.batch.runners import children; children.START = 'spawn'",
    )

    assert tree("one") == tree("three") == tree("spawned")


def test_a_stack_larger_than_the_budget_streams_to_the_same_bytes():
    os.mkdir("in")
    for seed in range(2):
        np.save(f"in/{seed}.npy", np.random.default_rng(seed).integers(0, 4096, (32, 128, 128), dtype=np.uint16))

    run("resize in -s 50%x50%x50% -o whole")
    spawn(
        "resize in -s 50%x50%x50% -o streamed -j 2 --memory 1M",
        "from resizecli.batch.worker.pipeline import Worker; del Worker.compute",
    )

    assert tree("whole") == tree("streamed")


def test_what_cannot_stream_or_fit_is_refused_from_its_header():
    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", 30000, 30000, 8, 2, 0, 0, 1))  # Interlaced.
    Path("huge.png").write_bytes(b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", bytes(3 << 20)) + chunk(b"IEND", b""))

    def cap():
        resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30))

    _, errors = spawn("resize huge.png -s 100 -o small.png", status=1, preexec_fn=cap)

    assert "huge.png: it needs 5G of memory, but 2G is available" in errors and "--memory" in errors
    assert os.listdir() == ["huge.png"]

    picture("one.png")
    _, errors = spawn("resize one.png -s 100000000x1! -o thin.npy", status=1, preexec_fn=cap)

    assert "one.png: it needs 19.2G of memory" in errors  # Nearly all of it for the table.


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("-s 10 --max-pixels 1000", "1,200 pixels"),
        ("-s 400 --max-pixels 1e4", "400x300"),
        ("-s 200000", "10,000,000,000"),
    ],
)
def test_max_pixels_holds_for_inputs_and_outputs(flags, message):
    picture("a.png")

    errors = run(f"resize a.png -o b.npy {flags}", status=1).stderr

    assert message in errors and "--max-pixels" in errors
    assert os.listdir() == ["a.png"]


def test_a_dry_run_holds_about_a_kilobyte_a_name():
    picture("few/a.jpg")
    os.mkdir("many")
    for index in range(2000):
        os.link("few/a.jpg", f"many/a-name-of-ordinary-length-{index:08}.jpg")

    peaks = []
    for folder in ("few", "few", "many"):
        tracemalloc.start()
        run(f"resize {folder} -s 9 -o out -n -q")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()

    assert (peaks[2] - peaks[1]) / 2000 < 1100


VERSION_2 = {
    "proc/self/cgroup": "0::/jobs/7\n",
    "sys/fs/cgroup/jobs/memory.max": "1048576\n",
    "sys/fs/cgroup/jobs/7/memory.max": "max\n",
    "sys/fs/cgroup/jobs/cpu.max": "max 100000\n",
    "sys/fs/cgroup/jobs/7/cpu.max": "250000 100000\n",
}
VERSION_1 = {
    "proc/self/cgroup": "5:memory:/docker/abc\n3:cpu,cpuacct:/docker/abc\n",
    "sys/fs/cgroup/memory/memory.limit_in_bytes": "1048576\n",
    "sys/fs/cgroup/cpu/cpu.cfs_quota_us": "300000\n",
    "sys/fs/cgroup/cpu/cpu.cfs_period_us": "100000\n",
}
THROTTLED = VERSION_2 | {"sys/fs/cgroup/jobs/memory.high": "max\n", "sys/fs/cgroup/jobs/7/memory.high": "4096\n"}


@pytest.mark.parametrize(
    ("files", "expected"),
    [(VERSION_2, (3, 1 << 20)), (VERSION_1, (3, 1 << 20)), (THROTTLED, (3, 4096)), ({}, (64, 4 << 20))],
)
def test_a_containers_limits_count_as_the_machines(files, expected, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64))
    for name, content in {"proc/meminfo": "MemTotal: 9999 kB\nMemAvailable:    4096 kB\n", **files}.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(content)

    assert (machine.cpu_count(str(Path.cwd())), machine.available_memory(".")) == expected


@pytest.mark.parametrize(
    ("text", "count"), [("512M", 512 << 20), ("1.5g", 3 << 29), ("2 GiB", 2 << 30), ("64kb", 65536)]
)
def test_amounts_of_memory(text, count):
    assert machine.parse_bytes(text) == count == machine.parse_bytes(machine.format_bytes(count))


@pytest.mark.parametrize(
    ("name", "free", "fits"), [("b.npy", 90, 0), ("b.npy", 110, 1), ("b.nii.gz", 90, 1), ("b.nii.gz", 0.05, 0)]
)
def test_a_result_that_cannot_fit_the_disk_is_refused_from_the_plan(name, free, fits, monkeypatch):
    np.save("a.npy", np.zeros((10, 10, 10), np.uint8))
    usage = shutil.disk_usage(".")._replace(free=free * 10**6)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)

    errors = run(f"resize a.npy -s 1000x1000x100! --axes ZYX -n -o new/{name}", status=1 - fits).stderr

    assert ("would hold 95.4M of pixels" in errors) != fits
