"""Under make -j, workers take their slots from the jobserver, and give them back."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.shell import ENVIRONMENT, pictures, spawn, tree

# Each worker leaves its mark, and there seem to be six CPUs.
MARKED = """
import os
from resizecli import machine
from resizecli.batch.worker.link import Link
machine.cpu_count = lambda: 6
begin = Link.begin_commit
Link.begin_commit = lambda self: (open(f"worker-{os.getpid()}", "w").close(), begin(self))
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pictures("in", 12)


def workers():
    return len(list(Path().glob("worker-*")))


@pytest.mark.parametrize(("tokens", "flags", "expected"), [(b"", "", 1), (b"+-", "", 3), (b"", "-j 2", 2)])
def test_a_named_pipe_of_slots(tokens, flags, expected):
    os.mkfifo("slots")
    with open("slots", "r+b", buffering=0) as slots:
        slots.write(tokens)

        spawn(
            f"resize in -s 9 -o out {flags}", MARKED, env=ENVIRONMENT | {"MAKEFLAGS": "-j3 --jobserver-auth=fifo:slots"}
        )

        slots.write(b".")
        assert slots.read(99) == tokens + b"."
    assert workers() == expected and len(tree("out")) == 12


@pytest.mark.skipif(not shutil.which("make"), reason="make is not installed")
def test_real_make_lends_its_slots_and_gets_them_back():
    Path("program.py").write_text(f"{MARKED}\nfrom resizecli.cli import main\nmain()")
    Path("Makefile").write_text(f"all:\n\t+{sys.executable} program.py resize in -s 9 -o out -q\n")

    done = subprocess.run(["make", "-s", "-j2"], env=ENVIRONMENT, capture_output=True, text=True)

    assert (done.returncode, done.stderr, workers()) == (0, "", 2)  # make complains of a token that is missing.


def test_a_jobserver_that_make_has_closed_is_ignored():
    spawn("resize in -s 9 -o out", MARKED, env=ENVIRONMENT | {"MAKEFLAGS": " -j2 --jobserver-auth=3,4"})

    assert workers() == 6
