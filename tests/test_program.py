"""The installed program ends early, and must lose nothing by it."""

import subprocess
import sys

import pytest

from tests.shell import ENVIRONMENT

# A library that registers its handler during the run, and leaves its output in the buffer.
SCRIPT = """
import atexit, resizecli.cli, resizecli.__main__ as entry
main = resizecli.cli.main
resizecli.cli.main = lambda: (atexit.register(print, "tidied", end=""), main())
entry.program()
"""


@pytest.mark.parametrize(("word", "status"), [("--version", 0), ("--nonsense", 2)])
def test_exit_handlers_run_and_output_is_flushed(word, status):
    buffered = {name: value for name, value in ENVIRONMENT.items() if name != "PYTHONUNBUFFERED"}

    done = subprocess.run([sys.executable, "-c", SCRIPT, word], capture_output=True, text=True, env=buffered)

    assert done.returncode == status
    assert done.stdout.endswith("tidied")
