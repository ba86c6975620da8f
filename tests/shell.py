"""Run the command line, in this process or in its own, on small pictures made for the purpose."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
from click.testing import CliRunner
from PIL import Image

from resizecli.cli import cli

ENVIRONMENT = {**os.environ, "RESIZECLI_DEVICE": "cpu"}
ENVIRONMENT["PYTHONPATH"] = os.pathsep.join(filter(None, [str(Path(__file__).parents[1]), os.getenv("PYTHONPATH")]))
ENVIRONMENT.pop("MAKELEVEL", None)  # Under make, outputs that are up to date are touched.


def run(command, *more, status=0, stdin=None):
    """In this process, with one worker unless -j is given. `command` is split at spaces, and `more` is not."""
    name, *arguments = command.split()
    arguments += map(str, more)
    jobs = [] if any(word.startswith(("-j", "--jobs")) for word in arguments) else ["-j1"]
    environment = {"RESIZECLI_DEVICE": "cpu", "MAKELEVEL": None}
    result = CliRunner().invoke(cli, [name, *jobs, *arguments], stdin, environment, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def records(command, *more, **options):
    return [json.loads(line) for line in run(command, *more, "--json", **options).stdout.splitlines()]


def statuses(command, *more, **options):
    return {record["output"]: record["status"] for record in records(command, *more, **options)}


def start(command, prelude="", **options):
    """In a process group of its own, after `prelude`, which may plant a fault."""
    script = f"{prelude}\nfrom resizecli.__main__ import program\nprogram()"
    defaults = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, "env": ENVIRONMENT}
    defaults["process_group"] = 0 if os.name == "posix" else None
    return subprocess.Popen([sys.executable, "-c", script, *command.split()], **defaults | options)


def spawn(command, prelude="", status=0, **options):
    process = start(command, prelude, **options)
    out, err = process.communicate()
    assert process.returncode == status, err
    assert "Traceback" not in err
    return out, re.sub(".*compiling kernels.*\n", "", err)  # That depends on which tests ran before.


def picture(path, width=40, height=30, seed=0):
    pixels = np.random.default_rng(seed).integers(0, 256, (height, width, 3), dtype=np.uint8)
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path)
    return pixels


def pictures(folder, count, suffix=".jpg", width=40, height=30):
    for seed in range(count):
        picture(f"{folder}/{seed:03}{suffix}", width, height, seed)


def size_of(path):
    with Image.open(path) as image:
        image.load()
        return image.size


def tree(folder):
    """Every file's bytes by relative path, temporaries included and journals not."""
    paths = [Path(parent, name) for parent, _, names in os.walk(folder) for name in names]
    journals = (".resizecli-journal", ".resizecli-in-place")
    return {
        path.relative_to(folder).as_posix(): path.read_bytes() for path in sorted(paths) if path.name not in journals
    }
