"""The commands for a GPU host, whose time is too scarce to find their faults there."""

import itertools
import sys
import time

import pytest

from benchmarks import gpu, gpu_arrays, gpu_folders, gpu_host, gpu_results
from benchmarks.gpu_host import Sitting, Step
from resizecli.formats.jpeg import nvjpeg


@pytest.fixture
def results(tmp_path, monkeypatch):
    monkeypatch.setenv(gpu_results.RESULTS, str(tmp_path / "bench.jsonl"))
    monkeypatch.setattr(gpu_results, "failures", [])
    return tmp_path / "bench.jsonl"


def step(code, seconds=60, is_peer=False):
    return Step(code, [sys.executable, "-uc", code], seconds, is_peer)


def test_a_peer_that_crashes_or_hangs_costs_only_its_own_step(tmp_path, results):
    sitting = Sitting(tmp_path / "log", time.monotonic() + 200, tmp_path)
    peers = [step("import os; os.kill(os.getpid(), 9)", is_peer=True), step("import time; time.sleep(99)", 0.1, True)]

    assert sitting.run_all([*peers, step("print(6 * 7)")], at_once=1)
    assert not sitting.run(step("1 / 0"))
    sitting.deadline = time.monotonic()
    assert not sitting.run(step("print(1)"))

    assert [record["ending"] for record in gpu_results.saved(results)] == [
        "failed with status -9",
        "stopped at its time limit",
        "ok",
        "failed with status 1",
        "not started, for lack of time",
    ]
    assert "\n42\n" in (tmp_path / "log").read_text()


def test_tables_show_the_best_time_the_decoders_and_a_failed_peer(tmp_path, results):
    place = {"table": "folders", "row": "files"}
    gpu_results.save(**place, who="resizecli", decoders="hardware 3")
    for who, seconds in [("resizecli", 2), ("cpu", 6), ("resizecli", 4), ("cpu", 5)]:
        gpu_results.save(**place, who=who, seconds=seconds)
    with gpu_results.saving(**place, who="torchvision"):
        raise MemoryError

    assert gpu.summarise(tmp_path)["folders"][-1] == "| files | 2.00 s | 5.00 s | failed | 2.50x | hardware 3 |"


def test_ragged_rows_never_need_the_same_table_twice():
    batches = itertools.islice(gpu_arrays.unseen_sizes(64, (1080, 1920), 200, (224, 224)), 70)
    pairs = [pair for sizes, shape in batches for size in sizes for pair in zip(size, shape, strict=True)]

    assert len(set(pairs)) == len(pairs) == 70 * 64 * 2


def test_a_folder_row_is_large_enough_for_the_gpus_encoder():
    row = gpu_folders.ROWS["web"]

    assert row.size * (row.size * row.height // row.width) >= nvjpeg.SMALLEST_ENCODED


def test_the_files_that_are_to_run_first_exist():
    first = gpu_host.test_steps()[: len(gpu_host.FIRST_TESTS)]

    assert [each.name.rpartition("/")[2] for each in first] == gpu_host.FIRST_TESTS
