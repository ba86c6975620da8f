import re
from pathlib import Path

import pytest
from click.testing import CliRunner

from resizecli.backends.cuda import open_device, sources
from resizecli.backends.cuda.backend import CudaBackend
from resizecli.cli import cli
from resizecli.formats.jpeg import nvjpeg


def devices(*flags):
    return CliRunner().invoke(cli, ["devices", *flags], catch_exceptions=False)


def test_each_gpu_is_listed(emulator):
    emulator.count = 2
    names = [line.split()[0] for line in devices().stdout.splitlines() if not line.startswith(" ")]
    assert names == ["cpu", "cuda:0", "cuda:1"]


def test_without_a_gpu_it_says_what_to_install(emulator):
    emulator.driver, emulator.status = 0, 35
    result = devices("--check")
    assert result.exit_code == 0
    assert "no NVIDIA driver was found\n        hint: install one" in result.stdout


def test_check_passes(cuda):
    result = devices("--check")
    assert result.exit_code == 0, result.output
    assert re.search(r"(\d\d) of \1 kernel checks agree", result.stdout)


def test_check_runs_every_kernel(emulator):
    devices("--check")
    loaded = {getattr(kernel, "kernel", kernel) for kernel in open_device("cuda")._gpu._kernels}
    files = {path.stem for path in Path(sources.__file__).with_name("kernels").glob("*.cu")}
    assert loaded == files - {"pointwise"} | set(sources.POINTWISE)


@pytest.mark.parametrize(
    ("working", "status", "words"),
    [
        (["hardware", "hybrid", "encoder"], 0, "6 of 6 JPEG checks.*\n.*decoded by the hardware decoder"),
        (["hybrid", "encoder"], 0, "6 of 6 JPEG checks.*\n.*decoded by the hybrid decoder"),
        (["encoder"], 1, "4 of 6 JPEG checks.*\n.*decoding RGB JPEG gives no picture"),
        (["hybrid"], 1, "4 of 6 JPEG checks.*\n.*encoding RGB JPEG gives no file"),
        (None, 0, "no nvImageCodec\n.*\n.*2 of 2 JPEG checks"),
    ],
)
def test_check_runs_the_jpeg_path(emulator, working, status, words):
    emulator.jpeg = working
    result = devices("--check")
    assert result.exit_code == status
    assert re.search(words, result.output)


@pytest.mark.parametrize(
    ("owner", "method", "planted", "words"),
    [
        (CudaBackend, "check_scans", lambda _, scans: [True] * len(scans), "Huffman check passes a damaged file"),
        (CudaBackend, "check_scans", lambda _, scans: [False] * len(scans), "Huffman check doubts a sound file"),
        (nvjpeg.Codec, "_decode_into", lambda _, __, files, ___: [True] * len(files), "decoding RGB JPEG differs"),
    ],
)
def test_check_fails_on_a_faulty_jpeg_path(emulator, monkeypatch, owner, method, planted, words):
    monkeypatch.setattr(owner, method, planted)
    result = devices("--check")
    assert result.exit_code == 1
    assert words in result.stderr


@pytest.mark.parametrize(("switch", "value"), [("compile_error", "huffman"), ("sticky_error_at", 5)])
def test_a_device_error_fails_the_check_without_a_traceback(emulator, switch, value):
    setattr(emulator, switch, value)
    result = devices("--check")
    assert result.exit_code == 1
    assert "cuda:0: the checks stopped: " in result.stderr


def test_check_fails_on_a_wrong_result(emulator, monkeypatch):
    monkeypatch.setattr(CudaBackend, "mix", lambda self, a, b, mask: a)
    result = devices("--check")
    assert result.exit_code == 1
    assert "cuda:0: mix differs from the CPU" in result.stderr
