"""Whole folder jobs on the CUDA back end, with the ordinary codecs."""

from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from resizecli.backends import open_backend
from resizecli.batch.job import Job
from resizecli.batch.runners import gpu
from resizecli.formats.jpeg import nvjpeg
from tests.shell import ENVIRONMENT, picture, records, run, spawn, tree


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(nvjpeg, "library", lambda: None)
    for i in range(14):
        picture(f"in/{i % 3}/{i:02}{('.png', '.jpg', '.tif')[i % 3]}", 60 + 7 * i, 90 - 3 * i, i)


def assert_like_the_cpu(command):
    run(f"{command} -o cpu --device cpu")
    assert tree("gpu").keys() == tree("cpu").keys()
    for name in tree("cpu"):
        actual, expected = (np.asarray(Image.open(f"{side}/{name}"), int) for side in ("gpu", "cpu"))
        assert abs(actual - expected).max() <= 1


@pytest.mark.parametrize("command", ["resize in -s 40 -s 25x --format png", "crop in --box 20x30+5+6 --format png"])
def test_a_folder_matches_the_cpu(cuda, command):
    assert {record["device"] for record in records(f"{command} -o gpu --device cuda:0 -j3")} == {"cuda:0"}
    assert_like_the_cpu(command)


def test_a_batch_shares_its_launches(emulator):
    open_backend("cuda")
    emulator.cards[0].launches = 0
    run("resize in -s 40 -o gpu --device cuda")
    assert 1 <= emulator.cards[0].launches <= 3


def test_bytes_do_not_depend_on_workers_batches_or_memory(cuda, monkeypatch):
    run("resize in -s 40 -o one --device cuda")
    run("resize in -s 40 -o small --device cuda -j2 --memory 200K")
    monkeypatch.setattr(gpu, "BATCH_FILES", 2)
    run("resize in -s 40 -o many --device cuda -j4")
    assert tree("one") == tree("small") == tree("many")


def test_a_batch_that_does_not_fit_is_halved(emulator, monkeypatch):
    backend = open_backend("cuda")
    backend._program.cache_clear()
    emulator.memory = emulator.cards[0].used_bytes() + 150_000
    monkeypatch.setattr(backend, "free_memory", lambda: 1 << 30)  # As when another program takes it meanwhile.
    run("resize in -s 40 --format png -o gpu --device cuda")
    assert emulator.refusals
    assert_like_the_cpu("resize in -s 40 --format png")


def test_batches_are_sized_to_free_memory(emulator):
    open_backend("cuda")._program.cache_clear()
    emulator.memory = emulator.cards[0].used_bytes() + 400_000
    run("resize in -s 40 -o gpu --device cuda")
    assert not emulator.refusals
    assert len(tree("gpu")) == 14


def test_a_file_too_large_for_the_gpu_fails_alone_unless_it_streams(emulator):
    picture("in/big.png", 700, 600)
    np.save("in/big.npy", np.random.default_rng(0).integers(0, 256, (600, 700, 3), np.uint8))
    open_backend("cuda")._program.cache_clear()
    emulator.memory = emulator.cards[0].used_bytes() + 1_000_000
    result = run("resize in -s 40 -o gpu --device cuda", status=1)
    assert "big.png: cuda:0 ran out of memory" in result.stderr
    assert len(tree("gpu")) == 15
    assert np.load("gpu/big.npy").shape == (34, 40, 3)


def test_a_damaged_file_fails_alone(cuda):
    with open("in/1/01.jpg", "r+b") as file:
        file.truncate(1500)
    result = run("resize in -s 40 -o gpu --device cuda", status=1)
    assert "01.jpg: truncated or damaged" in result.stderr
    assert len(tree("gpu")) == 13


def test_two_gpus_share_the_batches(emulator, monkeypatch):
    run("resize in -s 40 -o one --device cuda")
    emulator.count = 2
    monkeypatch.setattr(gpu, "BATCH_FILES", 2)
    assert {record["device"] for record in records("resize in -s 40 -o two --device cuda -j4")} == {"cuda:0", "cuda:1"}
    assert tree("one") == tree("two")
    assert {record["device"] for record in records("resize in -s 40 -o second --device cuda:1")} == {"cuda:1"}


def test_worker_processes_give_the_same_bytes(cuda, request):
    run("resize in --exclude *.jpg -s 40 -o threads --device cuda:0")
    shared = request.getfixturevalue("emulator").share() if request.node.get_closest_marker("emulated") else {}
    prelude = "from resizecli.batch.runners import gpu; gpu.FILES_PER_PROCESS = 2"
    spawn("resize in --exclude *.jpg -s 40 -o processes --device cuda:0 -j2", prelude, env=ENVIRONMENT | shared)
    assert tree("processes") == tree("threads")


def test_a_pyramid_made_on_the_gpu_reconstructs_exactly(cuda):
    run("pyramid in/0 --levels 3 -o levels --device cuda")
    run("reconstruct levels --format png -o again --device cuda")
    assert len(tree("again")) == 5
    for name in tree("again"):
        np.testing.assert_array_equal(Image.open(f"again/{name}"), Image.open(f"in/0/{name}"))


def test_cuda_never_falls_back(emulator):
    emulator.status = 100
    assert "sees no GPU" in run("resize in -s 40 -o gpu --device cuda", status=1).stderr
    assert not tree("gpu")


def jobs(count, size, suffix=".jpg"):
    return [Job(SimpleNamespace(path=f"a{suffix}", size=size), ())] * count


@pytest.mark.parametrize(
    ("work", "cpus", "repays"),
    [
        (jobs(10, 2**22), 2, False),
        (jobs(20_000, 2**20), 4, True),
        (jobs(20_000, 2**20), 128, False),
        (jobs(20_000, 2**20, ".png"), 4, False),
        (jobs(100_000, 2**13), 8, False),
    ],
    ids=["few", "many", "many CPUs", "not JPEG", "tiny"],
)
def test_auto_weighs_the_job_against_the_cpus(work, cpus, repays):
    assert gpu.repays(list(filter(gpu.is_jpeg, work)), cpus) == repays
