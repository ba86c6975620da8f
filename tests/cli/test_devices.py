from click.testing import CliRunner

from resizecli.backends.cuda.backend import CudaBackend
from resizecli.cli import cli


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


def test_check_runs_every_kernel(cuda):
    result = devices("--check")
    assert result.exit_code == 0, result.output
    assert "14 of 14 kernel checks agree" in result.stdout


def test_check_fails_on_a_wrong_result(emulator, monkeypatch):
    monkeypatch.setattr(CudaBackend, "mix", lambda self, a, b, mask: a)
    result = devices("--check")
    assert result.exit_code == 1
    assert "cuda:0: mix differs from the CPU" in result.stderr
