"""Against a real Dask scheduler and workers, in processes of their own, on the loopback address."""

import json
import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest

from tests.batch.test_shards import pack, samples
from tests.shell import ENVIRONMENT, picture, pictures, run, size_of, spawn, start, tree

pytest.importorskip("distributed")

LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
# Planted in a worker: it stops just before it renames this output, with the temporary file written.
STALL = """
import os, time
def stalling(old, new, replace=os.replace):
    if str(new).endswith({name!r}) and not os.path.exists({flag!r}):
        with open({flag!r}, "w") as flag:
            flag.write(str(os.getpid()))
        time.sleep(600)
    replace(old, new)
os.replace = stalling
"""
DEADLY = """
import os
import shutil
def deadly(old, new, replace=os.replace):
    os._exit(1) if str(new).endswith("/001.jpg") else replace(old, new)
os.replace = deadly
"""
WITH_GPU = """
from tests import emulator
def dask_setup(worker):
    worker.emulation = emulator.installed()
    worker.emulation.__enter__()
"""
# As on a machine that does not mount this folder.
BLIND = """
import os
import shutil
def blind(path, *, stat=os.stat, **options):
    if {folder!r} in str(path):
        raise FileNotFoundError(2, "No such file or directory")
    return stat(path, **options)
os.stat = blind
"""


class Cluster(ExitStack):
    def __init__(self, folder, retries=3):
        super().__init__()
        self.folder, self.retries = folder, retries
        self.scheduler = self.launch("scheduler", "--port", "0", "--scheduler-file", "scheduler.json")
        self.address = json.loads(wait_for(folder / "scheduler.json"))["address"]

    def launch(self, *arguments):
        """In another working directory than the command's."""
        command = [sys.executable, "-m", "dask", *arguments, *LOOPBACK]
        settings = {
            "TEMPORARY_DIRECTORY": str(self.folder),
            "DISTRIBUTED__SCHEDULER__ALLOWED_FAILURES": str(self.retries),
        }
        environment = ENVIRONMENT | {f"DASK_{name}": value for name, value in settings.items()}
        process = subprocess.Popen(command, cwd=self.folder, env=environment, stderr=subprocess.DEVNULL)
        self.callback(process.wait)
        self.callback(process.kill)
        return process

    def add_worker(self, planted="pass", threads=1):
        script = self.folder / f"planted{len(os.listdir(self.folder))}.py"
        script.write_text(planted)
        return self.launch("worker", self.address, "--no-nanny", "--nthreads", str(threads), "--preload", str(script))

    def flags(self):
        return f"--scheduler {self.address}"


def wait_for(path):
    deadline = time.monotonic() + 120
    while not (path.exists() and (text := path.read_text())):
        assert time.monotonic() < deadline, f"{path} never appeared"
        time.sleep(0.05)
    return text


@pytest.fixture(autouse=True)
def in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def cluster(tmp_path_factory, request):
    with Cluster(tmp_path_factory.mktemp("cluster"), getattr(request, "param", 3)) as cluster:
        yield cluster


@pytest.fixture(scope="module")
def staffed(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster")) as cluster:
        cluster.add_worker(BLIND.format(folder="/unmounted"), threads=2)
        yield cluster


def lines(text):
    return sorted(map(json.loads, text.splitlines()), key=lambda record: record["source"])


def finish(process, status=0):
    out, err = process.communicate()
    assert process.returncode == status, err
    assert "Traceback" not in err
    return out, err


def big_volume():
    zarr = pytest.importorskip("zarr")
    voxels = np.random.default_rng(0).integers(0, 4096, (80, 300, 600), dtype=np.uint16)
    zarr.create_array("volume.zarr", data=voxels, chunks=(16, 100, 100), dimension_names="zyx", compressors=None)
    return "resize volume.zarr -s 500x280x70 --filter linear --memory 16M"


def test_killed_workers_lose_neither_files_nor_blocks(cluster, tmp_path):
    pictures("in", 24)
    volume = big_volume()
    run("resize in -s 20 -o local/files")
    run(f"{volume} -o local/volume.ome.zarr")
    planted = STALL.format(name="/007.jpg", flag=str(tmp_path / "on-a-file"))
    workers = {process.pid: process for process in (cluster.add_worker(planted), cluster.add_worker(planted))}

    command = start(f"resize in -s 20 -o spread/files --json {cluster.flags()}")
    workers.pop(int(wait_for(tmp_path / "on-a-file"))).kill()
    out, _ = finish(command)

    assert [record["status"] for record in lines(out)] == ["written"] * 24

    workers.popitem()[1].kill()
    planted = STALL.format(name="/c/1/0/1", flag=str(tmp_path / "on-a-block"))
    workers = {process.pid: process for process in (cluster.add_worker(planted), cluster.add_worker(planted))}
    command = start(f"{volume} -o spread/volume.ome.zarr {cluster.flags()}")
    workers.pop(int(wait_for(tmp_path / "on-a-block"))).kill()
    finish(command)

    assert tree("spread") == tree("local")


def test_the_levels_of_a_volume_are_shared_out_in_blocks(staffed):
    np.save("volume.npy", np.random.default_rng(0).integers(0, 4096, (33, 70, 130), dtype=np.uint16))
    pyramid = "pyramid volume.npy --kind gaussian --volume --zarr-chunks 64x64x16 --memory 512K"
    run(f"{pyramid} -o local/a.zarr")
    never_whole = "from resizecli.batch.runners.dask import shares; shares._Files = None"

    spawn(f"{pyramid} -o spread/a.zarr {staffed.flags()}", never_whole)

    assert tree("spread") == tree("local")


def test_records_journal_and_status_are_as_in_a_local_run(staffed):
    pictures("in", 6)
    os.truncate("in/002.jpg", 700)
    local = run("resize in -s 20 -o out --json", status=1).stdout
    os.rename("out", "local")

    spread, _ = spawn(f"resize in -s 20 -o out --json {staffed.flags()}", status=1)

    assert lines(spread) == lines(local)
    assert tree("out") == tree("local")
    assert "5 up to date, 1 failed" in run("resize in -s 20 -o out", status=1).stderr


def test_a_shard_is_shared_out_in_parts(staffed):
    pack("in/a.tar", samples(6) | {"002.jpg": b"damaged"})
    local = run("resize in -s 20 -o out --json", status=1).stdout
    os.rename("out", "local")
    small_parts = "from resizecli.batch.carriers import parts; parts._LEAST_PART = 1"

    spread, _ = spawn(f"resize in -s 20 -o out --json {staffed.flags()}", small_parts, status=1)

    assert spread == local and tree("out") == tree("local")


def test_workers_remember_no_journal_between_runs(staffed):
    pictures("in", 3)
    for sizes in ((20, 21), (22, 23)):
        for size in sizes:
            assert "3 written" in spawn(f"resize in -s {size} -o out {staffed.flags()}")[1]
        shutil.rmtree("out")


def test_a_gzipped_scan_goes_to_one_worker_and_not_out_in_blocks(staffed):
    np.save("in.npy", np.random.default_rng(0).integers(0, 99, (40, 100, 100), np.uint16))
    run("resize in.npy -s 100% -o in.nii.gz")
    run("resize in.nii.gz -s 50% -o local/a.zarr")
    no_blocks = "from resizecli.batch.runners.dask import shares; del shares._Block"

    spawn(f"resize in.nii.gz -s 50% --memory 500K -o spread/a.zarr {staffed.flags()}", no_blocks)

    assert tree("spread") == tree("local")


def test_a_worker_finds_the_reference_of_each_source(staffed):
    for name, shape in (("a", (8, 8, 8)), ("ref/a", (5, 6, 7))):
        Path("ref").mkdir(exist_ok=True)
        np.save(f"{name}.npy", np.arange(np.prod(shape), dtype=np.uint16).reshape(shape))
        run(f"resize {name}.npy --source-spacing {10 / shape[0]} -s 100% -o {name}.nii")
    regrid = "resize a.nii --reference ref/{stem}.nii"
    run(f"{regrid} -o local.zarr")

    spawn(f"{regrid} -o spread.zarr {staffed.flags()}")

    assert tree("spread.zarr") == tree("local.zarr")


def test_a_blend_finds_all_its_inputs(staffed):
    pictures(".", 3, ".png")
    blend = "blend 000.png 001.png --mask 002.png"
    run(f"{blend} -o local.png")

    spawn(f"{blend} -o spread.png {staffed.flags()}")

    assert Path("spread.png").read_bytes() == Path("local.png").read_bytes()


@pytest.mark.parametrize(("source", "out"), [("unmounted", "out"), ("in", "unmounted")])
def test_workers_that_cannot_see_the_files_are_an_error(staffed, source, out):
    picture(f"{source}/a.png")

    _, err = spawn(f"resize {source} -s 20 -o {out} {staffed.flags()}", status=1)

    assert f"cannot see {os.path.abspath('unmounted')}" in err
    assert tree(out) == {}


def test_workers_of_another_version_are_an_error(staffed):
    picture("a.png")
    prelude = "import resizecli; resizecli.__version__ = '99.0'"

    _, err = spawn(f"resize a.png -s 20 -o b.png {staffed.flags()}", prelude, status=1)

    assert "has resizecli" in err
    assert "install resizecli==99.0" in err
    assert list(tree(".")) == ["a.png"]


def test_no_worker_a_worker_without_resizecli_and_a_dead_scheduler_are_errors(cluster):
    picture("in/a.png")
    command = f"resize in -s 20 -o out {cluster.flags()}"

    _, err = spawn(command, status=1, env={**ENVIRONMENT, "RESIZECLI_CLUSTER_TIMEOUT": "2"})
    assert "no worker for 2 s" in err

    worker = cluster.add_worker("import sys; sys.modules['resizecli'] = None")
    assert "has no resizecli" in spawn(command, status=1)[1]

    worker.kill()
    waiting = start(command)
    while not os.listdir("out") and waiting.poll() is None:  # Its marker shows that it has connected.
        time.sleep(0.05)
    cluster.scheduler.kill()
    assert "scheduler has gone away" in finish(waiting, status=1)[1]


@pytest.mark.parametrize("listens", [False, True], ids=["closed", "silent"])
def test_an_unreachable_scheduler_is_an_error(listens):
    picture("a.png")
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        if listens:
            held.listen()
        address = f"tcp://127.0.0.1:{held.getsockname()[1]}"
        environment = {**ENVIRONMENT, "RESIZECLI_CLUSTER_TIMEOUT": "0.5"}

        _, err = spawn(f"resize a.png -s 20 -o b.png --scheduler {address}", status=1, env=environment)

    assert f"no Dask scheduler answered at {address}" in err


def test_a_local_cluster_writes_the_same_pyramids():
    pictures("in", 4, width=70, height=66)
    run("pyramid in -o local")

    _, err = spawn("pyramid in -o spread --scheduler local -j2")

    assert tree("spread") == tree("local")
    assert len(err.splitlines()) == 1


def test_in_place_work_is_done_once(staffed):
    pictures("in", 3)

    spawn(f"resize in -s 50% --in-place {staffed.flags()}")
    run("resize in -s 50% --in-place")

    assert {size_of(f"in/{name}") for name in tree("in")} == {(20, 15)}


@pytest.mark.parametrize("cluster", [0], indirect=True, ids=["no retries"])
def test_only_the_file_that_kills_workers_fails(cluster):
    pictures("in", 12)
    command = start(f"resize in -s 20 -o out {cluster.flags()}")

    while command.poll() is None:
        worker = cluster.add_worker(DEADLY)
        while worker.poll() is None and command.poll() is None:
            time.sleep(0.05)

    assert "in/001.jpg: every worker that had this file died" in finish(command, status=1)[1]
    assert len(tree("out")) == 11


@pytest.mark.emulated
def test_a_worker_with_a_gpu_uses_it(cluster):
    pixels = picture("in/a.png", 70, 66)
    cluster.add_worker(WITH_GPU)

    out, _ = spawn(f"pyramid in -o out --json --device cuda {cluster.flags()}")

    assert json.loads(out)["device"] == "cuda:0"
    run("reconstruct out/a.tif -o again.npy")
    np.testing.assert_array_equal(np.load("again.npy"), pixels)
