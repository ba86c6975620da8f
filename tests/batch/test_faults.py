"""After any fault, every output is whole or absent, no original is harmed, and the message names the cause."""

import ctypes
import json
import os
import random
import resource
import shutil
import signal
import time
from pathlib import Path

import pytest

from tests.shell import picture, pictures, run, size_of, spawn, start, tree

COMMAND = "resize in -s 50% -o out -j 2"
ALONE = "resize in -s 50% -o out"


@pytest.fixture(autouse=True)
def originals(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pictures("in", 24)
    before = tree("in")
    yield before
    assert tree("in") == before


@pytest.fixture
def expected():
    run("resize in -s 50% -o expected")
    return tree("expected")


def before_encoding(statement):
    """A prelude that runs `statement` while an output's temporary file is open."""
    return f"""
import os, signal, time
from resizecli.batch.worker.state import JobState
pending = JobState.pending
def planted(state, file, encode):
    def planted_encode(target):
        source = state.job.source.path
        {statement}
        return encode(target)
    return pending(state, file, planted_encode)
JobState.pending = planted
"""


def wait_until(condition):
    while not condition():
        time.sleep(0.005)


def members(group):
    """The live processes of a process group."""
    found = []
    for path in Path("/proc").glob("[0-9]*/stat"):
        try:
            state, _, its_group = path.read_text().rpartition(")")[2].split()[:3]
        except OSError:
            continue
        found += [path] * (state != "Z" and int(its_group) == group)
    return found


def killed_at(call):
    """A prelude that kills the whole run before or after some step of writing."""
    return f"""
import itertools, os, signal
from resizecli.batch.output import journal
from resizecli.batch.output import temporaries
calls = itertools.count()
def fatal(function):
    def planted(*arguments, **options):
        next(calls) == {call} and os.killpg(0, signal.SIGKILL)
        result = function(*arguments, **options)
        next(calls) == {call} and os.killpg(0, signal.SIGKILL)
        return result
    return planted
temporaries.create, journal.append, os.replace = map(fatal, (temporaries.create, journal.append, os.replace))
"""


def test_sigkill_at_random_moments_and_then_a_rerun(expected):
    for call in random.Random(0).sample(
        range(6, 12), 6
    ):  # Each point of a file's writing; the other worker is anywhere.
        process = start(COMMAND, killed_at(call))
        process.communicate()
        assert process.returncode == -signal.SIGKILL
        wait_until(lambda process=process: not members(process.pid))
        assert {name: data for name, data in tree("out").items() if name[0] != "."}.items() <= expected.items()

    run(ALONE)

    assert tree("out") == expected


@pytest.mark.parametrize("call", [7, 9, 10, 11])
def test_sigkill_during_in_place_work_never_shrinks_twice(expected, call):
    pictures("own", 24)
    process = start("resize own -s 50% --in-place -j 2", killed_at(call))
    process.communicate()
    wait_until(lambda: not members(process.pid))

    run("resize own -s 50% --in-place")

    assert process.returncode == -signal.SIGKILL
    assert tree("own") == expected


def test_workers_do_not_outlive_a_killed_parent():
    process = start(COMMAND, before_encoding("time.sleep(600)"))
    wait_until(lambda: len(tree("out")) == 2)

    process.kill()

    wait_until(lambda: not members(process.pid))
    assert "Traceback" not in process.communicate()[1]


@pytest.mark.parametrize(("workers", "number"), [(1, signal.SIGINT), (2, signal.SIGINT), (2, signal.SIGTERM)])
def test_ctrl_c_leaves_no_worker_and_no_temporary(expected, workers, number):
    stuck = before_encoding("source > 'in/009' and (open(source[3:], 'w'), time.sleep(600))")
    process = start(f"{ALONE} -j {workers}", stuck, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
    wait_until(lambda: len(list(Path().glob("*.jpg"))) == workers)

    os.killpg(process.pid, number)
    errors = process.communicate()[1]

    assert process.returncode == -number  # Which a shell reports as 128 + number.
    assert errors.startswith("resizecli: stopped: ") and errors.count("\n") == 1
    assert not members(process.pid)
    assert tree("out").items() < expected.items()


def test_a_full_disk_keeps_the_old_outputs(expected):
    run(ALONE)
    full = before_encoding("os.dup2(os.open('/dev/full', os.O_RDWR), target.fileno())")

    _, errors = spawn(COMMAND + " --quality 50", full, status=1)

    assert "in/000.jpg: cannot write out/000.jpg: No space left on device" in errors
    assert tree("out") == expected


def test_a_disk_that_fills_within_the_journal(expected):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1500, 1500))

    _, errors = spawn(COMMAND, status=1, preexec_fn=limit)

    assert "cannot write out/.resizecli-journal: File too large" in errors
    assert {}.items() < tree("out").items() < expected.items()
    run(ALONE)
    assert tree("out") == expected


def obey_permissions():
    """Even as root."""
    drop_capability, override, read_search = 24, 1, 2
    for capability in (override, read_search):
        ctypes.CDLL(None).prctl(drop_capability, capability, 0, 0, 0)


def test_an_unwritable_folder_and_an_unreadable_one():
    picture("few/a.jpg"), picture("few/locked/b.jpg"), picture("few/private/c.jpg")
    os.makedirs("out/locked", mode=0o555), os.chmod("few/private", 0)

    _, errors = spawn("resize few -s 50% -o out", status=1, preexec_fn=obey_permissions)

    os.chmod("few/private", 0o755)
    assert "few/locked/b.jpg: cannot write out/locked/b.jpg: Permission denied" in errors
    assert "few/private/: Permission denied" in errors
    assert list(tree("out")) == ["a.jpg"]


def test_a_source_that_vanishes_and_an_output_that_appears_mid_run():
    pictures("few", 20)  # Small files are read several at a time, so the one that vanishes comes well after the first.
    meddle = "source == 'few/000.jpg' and (os.remove('few/018.jpg'), open('out/002.jpg', 'w').write('mine'))"

    _, errors = spawn("resize few -s 50% -o out -j 1", before_encoding(meddle), status=1)

    assert "few/018.jpg: cannot be read: No such file" in errors and "out/002.jpg exists" in errors
    assert list(tree("out")) == [f"{i:03}.jpg" for i in range(20) if i != 18] and tree("out")["002.jpg"] == b"mine"


@pytest.mark.parametrize("where", ["-o own-out", "--in-place"])
def test_a_worker_that_dies_once_loses_nothing(expected, where):
    pictures("own", 24)
    once = "source == 'own/002.jpg' and not os.path.exists('died') and (open('died', 'w'), os.kill(os.getpid(), 9))"

    _, errors = spawn(f"resize own -s 50% -j 2 {where}", before_encoding(once))

    assert "a worker was ended by SIGKILL" in errors and "24 written" in errors
    assert tree("own" if where == "--in-place" else "own-out") == expected


@pytest.mark.parametrize("workers", [1, 2])
def test_a_file_that_crashes_its_worker_fails_alone_and_again_on_a_rerun(expected, workers):
    crash = before_encoding("source == 'in/001.jpg' and os.kill(os.getpid(), signal.SIGSEGV)")

    for summary in ("23 written, 1 failed", "23 up to date, 1 failed"):
        _, errors = spawn(f"resize in -s 50% -o out -j {workers}", crash, status=1)

        assert "in/001.jpg: the worker that had this file was ended by SIGSEGV" in errors and summary in errors
        assert tree("out") == {name: data for name, data in expected.items() if name != "001.jpg"}


def test_a_file_that_would_crash_a_decoder_fails_as_damaged():
    shutil.copyfile(Path(__file__).parents[1] / "faults/lzw-crash.tif", "crash.tif")

    _, errors = spawn("resize crash.tif in/000.jpg -s 50% -o out -j 1", status=1)

    assert "crash.tif: the TIFF is cut short or damaged: its LZW" in errors and list(tree("out")) == ["000.jpg"]


@pytest.mark.parametrize("where", ["-o own-out", "--in-place"])
@pytest.mark.parametrize(("workers", "call"), [(1, 8), (1, 9), (2, 5)])
def test_after_a_signal_the_report_has_every_file_that_was_written(originals, where, workers, call):
    pictures("own", 24)
    # The signal comes just before or just after a rename, which then takes its time.
    prelude = f"""
import itertools, os, signal, time
calls, replace = itertools.count(), os.replace
def interrupt():
    if next(calls) == {call}:
        os.killpg(0, signal.SIGTERM)
        time.sleep(0.3)
os.replace = lambda old, new: (interrupt(), replace(old, new), interrupt())
"""
    out, errors = spawn(f"resize own -s 50% {where} -j {workers} --json", prelude, status=-signal.SIGTERM)

    folder = "own" if where == "--in-place" else "own-out"
    changed = {f"{folder}/{name}" for name, data in tree(folder).items() if data != originals.get(name)}
    assert 0 < len(changed) < 24
    assert sorted(json.loads(line)["output"] for line in out.splitlines()) == sorted(changed)
    assert errors.startswith(f"resizecli: stopped: {len(changed)} written")


def test_ctrl_c_during_the_imports_prints_nothing():
    script = """
import os, signal, sys
sys.addaudithook(lambda event, given: event == "import" and given[0] == "click" and os.kill(os.getpid(), signal.SIGINT))
from resizecli.__main__ import program
program()
"""
    default = {"preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)}
    assert spawn(COMMAND, script, status=-signal.SIGINT, **default) == ("", "")


@pytest.mark.parametrize("flags", [["", ""], ["--shard 0/2", "--shard 1/2"]])
def test_two_runs_share_an_output_folder(expected, flags):
    meet = "os.makedirs(f'here/{os.getpgrp()}', exist_ok=True)"
    meet += "\n        while len(os.listdir('here')) < 2: time.sleep(0.01)"
    processes = [start(f"{COMMAND} {each}", before_encoding(meet)) for each in flags]

    errors = [process.communicate()[1] for process in processes]

    assert [process.returncode for process in processes] == [0, 0], errors
    assert tree("out") == expected
    assert "24 up to date" in run(COMMAND).stderr


def test_bad_files_fail_alone_by_name():
    picture("mixed/good.jpg", 200, 100)
    Path("mixed/half.jpg").write_bytes(Path("mixed/good.jpg").read_bytes()[:4000])
    Path("mixed/empty.png").touch(), Path("mixed/text.jpg").write_text("hello")

    _, errors = spawn("resize mixed missing.jpg -s 50% -o out -j 2 -q", status=1)

    named = sorted(line.split(": ")[1] for line in errors.splitlines()[::2])
    assert named == ["missing.jpg", "mixed/empty.png", "mixed/half.jpg", "mixed/text.jpg"]
    assert all(line.startswith("  hint: ") for line in errors.splitlines()[1::2])
    assert list(tree("out")) == ["good.jpg"] and size_of("out/good.jpg") == (100, 50)


@pytest.mark.parametrize("command", [COMMAND + " --json", "resize in/000.jpg -s 9 -o - --format png"])
def test_a_closed_pipe_ends_the_run_quietly(expected, command):
    reading, writing = os.pipe()
    os.close(reading)

    _, errors = spawn(command, status=-signal.SIGPIPE, stdout=writing)

    os.close(writing)
    assert errors == ""
    assert tree("out").items() <= expected.items()
