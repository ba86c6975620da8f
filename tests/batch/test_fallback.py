"""`--device auto` never costs a file, and `--device cuda` fails once."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from resizecli.batch.runners import gpu
from resizecli.formats.jpeg import nvjpeg
from tests.shell import ENVIRONMENT, records, run, spawn, tree

PHOTOS = sorted((Path(__file__).parents[2] / "sample_data/photos").glob("*.jpg"))
AUTO = "resize in -s 40 -o out --device auto"
REPAYS = "from resizecli.batch.runners import gpu; gpu.repays = lambda *_: True; gpu.FILES_PER_PROCESS = 2"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(gpu, "repays", lambda jpegs, cpus, share=1: share > 0.5)
    monkeypatch.setattr(gpu, "BATCH_FILES", 2)
    os.mkdir("in")
    for i in range(8):
        Image.open(PHOTOS[0]).resize((160 + 8 * i, 128)).save(f"in/{i}.jpg", quality=90)


def assert_like_the_cpu(flags="-s 40"):
    run(f"resize in {flags} -o cpu --device cpu --full-decode --overwrite")
    assert tree("out").keys() == tree("cpu").keys()
    for name in tree("cpu"):
        actual, expected = (np.asarray(Image.open(f"{side}/{name}"), float) for side in ("out", "cpu"))
        assert np.sqrt(np.mean((actual - expected) ** 2)) < 6, name


def devices(output):
    return [json.loads(line)["device"] for line in output.splitlines()]


def test_real_photographs_and_a_damaged_one_on_cuda(cuda, request):
    shutil.rmtree("in"), os.mkdir("in")
    for photo in PHOTOS:
        shutil.copy(photo, "in")
    Path("in/cut.jpg").write_bytes(PHOTOS[0].read_bytes()[:20_000])
    shared = request.getfixturevalue("emulator").share() if request.node.get_closest_marker("emulated") else {}

    out, err = spawn("resize in -s 256 -o out --device cuda --json -v", status=1, env=ENVIRONMENT | shared)

    found = {line["source"]: (line["status"], line["device"]) for line in map(json.loads, out.splitlines())}
    assert found == {f"in/{photo.name}": ("written", "cuda:0") for photo in PHOTOS} | {"in/cut.jpg": ("failed", None)}
    assert "in/cut.jpg: truncated or damaged JPEG" in err and f"{len(PHOTOS)} written, 1 failed" in err
    assert "JPEG decoded by h" in err
    os.remove("in/cut.jpg")
    assert_like_the_cpu("-s 256")


def test_auto_gives_the_gpu_the_jpeg_files_alone(emulator):
    Image.open("in/0.jpg").save("in/other.png")

    found = {record["source"]: record["device"] for record in records(AUTO)}

    assert found == {f"in/{i}.jpg": "cuda:0" for i in range(8)} | {"in/other.png": "cpu"}
    assert_like_the_cpu()


@pytest.mark.parametrize(
    "command", ["pyramid in --levels 2", *(f"resize in -s 40 {f}" for f in ("--full-decode", "--like pillow"))]
)
def test_auto_opens_no_gpu_for_work_that_it_would_not_decode(emulator, command):
    result = run(f"{command} -o out --device auto -v")

    assert "would decode too few" in result.stderr and not any(emulator.contexts().values())


def test_auto_opens_no_gpu_for_progressive_files(emulator):
    for i in range(1, 8):
        Image.open(f"in/{i}.jpg").save(f"in/{i}.jpg", progressive=True)

    assert {record["device"] for record in records(AUTO)} == {"cpu"}
    assert not any(emulator.contexts().values())


@pytest.mark.parametrize(
    ("switch", "value", "reason"),
    [("jpeg", None, "not installed"), ("jpeg", ["hybrid"], "no JPEG engines"), ("status", 100, "sees no GPU")],
)
def test_a_gpu_that_does_not_suit_is_passed_over_without_a_note(emulator, switch, value, reason):
    setattr(emulator, switch, value)

    result = run(AUTO + " -v --json")

    assert reason in result.stderr and "note:" not in result.stderr
    assert devices(result.stdout) == ["cpu"] * 8


@pytest.mark.parametrize(
    ("switch", "value"),
    [("compile_error", "huffman"), ("compile_error", "sum"), ("taken", [0]), ("sticky_error_at", 3)],
)
def test_a_gpu_that_fails_its_trial_costs_one_note(emulator, switch, value):
    setattr(emulator, switch, value)

    result = run(AUTO + " -j3 --json")

    assert result.stderr.count("note:") == 1 and "moves to the CPU" in result.stderr
    assert devices(result.stdout) == ["cpu"] * 8
    assert_like_the_cpu()


def test_a_decoder_that_gives_wrong_pixels_is_found_out(emulator, monkeypatch):
    decode = nvjpeg.Codec.decode

    def swapped(self, scans):
        return [self._backend.upload([each.get()[..., ::-1]])[0] for each in decode(self, scans)]

    monkeypatch.setattr(nvjpeg.Codec, "decode", swapped)

    assert "disagree about in/0.jpg" in run(AUTO).stderr
    assert_like_the_cpu()


def test_a_damaged_first_file_does_not_rule_out_the_gpu(emulator):
    os.truncate("in/0.jpg", 3000)

    assert devices(run(AUTO + " --json", status=1).stdout).count("cuda:0") == 7


def launches_of(emulator, command):
    run(command + " --overwrite")
    return emulator.cards[0].launches


def test_a_later_error_moves_the_rest_to_the_cpu(emulator):
    emulator.sticky_error_at = launches_of(emulator, AUTO) + 10

    result = run(AUTO + " --overwrite --json")

    assert set(devices(result.stdout)) == {"cuda:0", "cpu"} and len(devices(result.stdout)) == 8
    assert result.stderr.count("note:") == 1
    assert_like_the_cpu()


def test_an_error_that_does_not_come_again_costs_nothing(emulator):
    emulator.error_at = launches_of(emulator, "resize in -s 40 -o out --device cuda") + 3

    assert devices(run("resize in -s 40 -o out --device cuda --overwrite --json").stdout) == ["cuda:0"] * 8


def test_a_file_too_large_for_the_card_goes_to_the_cpu(emulator):
    Image.open(PHOTOS[0]).resize((1400, 1000)).save("in/big.jpg", quality=10)
    emulator.memory = 3_000_000

    result = run(AUTO + " --json")

    assert sorted(devices(result.stdout)) == ["cpu"] + ["cuda:0"] * 8
    assert result.stderr.count("note:") == 1 and "too large" in result.stderr


def test_a_file_that_the_gpu_does_not_decode_keeps_its_reduced_decode(emulator, monkeypatch):
    monkeypatch.setattr(nvjpeg.Codec, "decode", lambda self, scans: [None] * len(scans))
    seen, read = [], nvjpeg.JpegReader.read
    monkeypatch.setattr(nvjpeg.JpegReader, "read", lambda self, *given: seen.append(given[1]) or read(self, *given))

    assert "JPEG decoded by cpu 8" in run("resize in -s 40 -o out --device cuda -v").stderr
    assert min(seen) > 1


@pytest.mark.parametrize(("switch", "value"), [("compile_error", "huffman"), ("taken", [0]), ("sticky_error_at", 6)])
def test_cuda_fails_once_and_never_falls_back(emulator, switch, value):
    setattr(emulator, switch, value)

    result = run("resize in -s 40 -o out --device cuda -j3 --json", status=1)

    assert result.stderr.count("hint:") == 1 and "resizecli: cuda:0 " in result.stderr
    assert devices(result.stdout) == ["cuda:0"] * len(tree("out")) and len(tree("out")) < 8


@pytest.mark.parametrize("device", ["cuda", "auto"])
def test_a_card_that_admits_one_process_does_all_the_work(emulator, device):
    emulator.exclusive = True

    out, err = spawn(f"{AUTO[:-5]} {device} -j3 --json", REPAYS, env=ENVIRONMENT | emulator.share())

    assert devices(out) == ["cuda:0"] * 8 and err.count("\n") == 1
    assert sum(map(bool, emulator.contexts().values())) == 1  # Not the parent, and not the two that were refused.


def test_a_crash_on_the_gpu_moves_its_work_to_the_cpu(emulator):
    crash = (
        "\nimport os; from resizecli.batch.worker.gpu_codecs import GpuCodecs; GpuCodecs.encode = lambda *_: os.abort()"
    )

    out, err = spawn(AUTO + " -j2 --json", REPAYS + crash, env=ENVIRONMENT | emulator.share())

    assert devices(out) == ["cpu"] * 8 and err.count("note:") == 1 and "SIGABRT" in err
