"""Install the kit on a GPU host, and run the tests or the benchmarks there within a time limit.

Each step is a process of its own, so a crash, a hang or a CUDA error that
sticks costs only that step. The most telling steps come first, and results are saved as they come.
"""

import argparse
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.gpu import summarise
from benchmarks.gpu_results import RESULTS, TINY, save, saved
from benchmarks.timing import OURS, ROOT, python

KIT, PYTHON = ROOT / ".gpu-kit", "3.12"
CLOSING_SECONDS = 15  # Kept back for the summary and for deleting the scratch files.
FIRST_TESTS = ["test_nvjpeg.py", "test_backends.py", "test_gpu.py", "test_backend.py", "test_goldens.py"]


class Step(NamedTuple):
    name: str
    command: list[str]
    seconds: float  # Its own limit, so that a hang leaves time for the rest.
    is_peer: bool = False  # A peer's failure does not fail the run.
    needs_card: bool = True  # If not, it gets the real CuPy even in a rehearsal.


def test_steps(under: tuple[str, ...] = ()) -> list[Step]:
    """A step for each file that has a test on a device."""
    on_device = re.compile(r"def \w+\([^)]*\b(device|cuda|gpu)\b|mark\.gpu")
    files = [path for path in sorted(ROOT.glob("tests/**/test_*.py")) if on_device.search(path.read_text())]
    files.sort(key=lambda path: [*FIRST_TESTS, path.name].index(path.name))
    pytest = python("pytest", "-q", "-ra", "-p", "benchmarks.gpu_results", "--gpu")
    return [Step(str(path.relative_to(ROOT)), [*under, *pytest, str(path)], 420) for path in files]


def steps_of(task: str) -> list[Step]:
    check = python("resizecli", "devices", "--check")
    if task == "tests":
        photos = Step("photographs", python("benchmarks.gpu_folders", "photographs"), 120)
        return [Step("devices --check", check, 180), photos, *test_steps()]
    if task == "sanitize":
        # Libraries probe the driver with calls that fail, and those are no faults.
        tool = ("compute-sanitizer", "--error-exitcode=99", "--report-api-errors=no", "--tool")
        checks = [Step(f"{name} of devices --check", [*tool, name, *check], 300) for name in ("memcheck", "racecheck")]
        return checks + test_steps((*tool, "memcheck"))

    def arrays(who: str, seconds: float) -> Step:
        return Step(f"arrays, {who}", python("benchmarks.gpu_arrays", who), seconds, is_peer=who != OURS)

    def folder(row: str, who: str = OURS) -> Step:
        return Step(f"{row}, {who}", python("benchmarks.gpu_folders", row, who), 120, is_peer=who != OURS)

    return [
        arrays(OURS, 120),
        folder("thumbnails"),
        folder("web"),
        arrays("PyTorch", 60),
        Step("host time", python("benchmarks.host_time", "gpu"), 40, needs_card=False),
        folder("dataset"),
        folder("thumbnails", "torchvision"),
        arrays("JAX", 90),
        arrays("cupyx", 60),
        folder("web", "torchvision"),
        folder("dataset", "torchvision"),
    ]


class Sitting:
    """Runs steps until a deadline, and logs what each printed and how it ended."""

    def __init__(self, log: Path, deadline: float, site: Path) -> None:
        self.log, self.deadline, self.site = log, deadline, site
        self.path_before_emulator = os.environ.get("PYTHONPATH")
        self.running: set[int] = set()
        self.writing = threading.Lock()

    def run(self, step: Step) -> bool:
        """Whether all is well with our own code."""
        start = time.monotonic()
        with tempfile.TemporaryFile("w+", errors="replace") as output:
            ending = self._execute(step, output, min(step.seconds, self.deadline - start))
            output.seek(0)
            text = output.read()
        seconds = round(time.monotonic() - start, 1)
        with self.writing, self.log.open("a") as log:
            print(f"=== {step.name}: {ending}, {seconds} s\n{text}", file=log)
            last_line = text.strip().rpartition("\n")[2][:120]
            print(f"{step.name}: {ending}, {seconds} s. {last_line}", flush=True)
            save(step=step.name, ending=ending, seconds=seconds)
        return ending == "ok" or step.is_peer

    def _execute(self, step: Step, output: Any, seconds: float) -> str:
        if seconds <= 0:
            return "not started, for lack of time"
        if not shutil.which(step.command[0]):
            return f"not started, since {step.command[0]} is missing"
        # The kit's `nvidia` package would hide the one in which peers find their libraries. The emulator needs the kit.
        folders = [ROOT] if step.is_peer and TINY not in os.environ else [ROOT, self.site]
        inherited = os.environ.get("PYTHONPATH") if step.needs_card else self.path_before_emulator
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(str(path) for path in [*folders, inherited] if path)}
        streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
        with subprocess.Popen(step.command, cwd=ROOT, env=environment, process_group=0, **streams) as process:
            self.running.add(process.pid)
            try:
                status = process.wait(seconds)
            except subprocess.TimeoutExpired:
                return "stopped at its time limit"
            finally:
                self._kill(process.pid)
        no_tests = status == 5 and "pytest" in step.command
        return "ok" if status == 0 or no_tests else f"failed with status {status}"

    def _kill(self, group: int) -> None:
        self.running.discard(group)
        with suppress(ProcessLookupError):
            os.killpg(group, signal.SIGKILL)

    def run_all(self, steps: list[Step], at_once: int) -> bool:
        with ThreadPoolExecutor(at_once) as threads:
            try:
                return all(list(threads.map(self.run, steps)))
            except KeyboardInterrupt:
                self.deadline = 0
                for group in self.running.copy():
                    self._kill(group)
                return False


def install_step(site: Path) -> Step:
    """The kit goes into a scratch folder, and the host's own packages stay as they are."""
    options = (
        "--quiet",
        "--root-user-action=ignore",
        "--no-index",
        "--no-deps",
        "--no-cache-dir",
        "--upgrade",
        "--target",
        site,
    )
    return Step("install the kit", python("pip", "install", *options, *sorted(KIT.glob("*.whl"))), 90)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python3 -m benchmarks.gpu_host", description=__doc__.partition("\n")[0])
    parser.add_argument("task", choices=["tests", "bench", "sanitize"])
    parser.add_argument("folder", type=Path, help="gets TASK.log and TASK.jsonl, which replace those of an earlier run")
    parser.add_argument("--minutes", type=float, default=9, help="end within this time (default: 9)")
    parser.add_argument("--only", metavar="REGEX", default="", help="run only the steps whose names match")
    parser.add_argument("--no-kit", action="store_true", help="use this Python's packages as they are")
    parser.add_argument("--emulate", action="store_true", help="rehearse with no GPU, on the emulator, at tiny sizes")
    arguments = parser.parse_args()
    if not arguments.no_kit and not KIT.is_dir():
        parser.error(f"{KIT} is missing; run `make gpu-kit` where there is a network, or pass --no-kit")
    if not arguments.no_kit and not sys.version.startswith(f"{PYTHON}."):
        parser.error(f"the kit is for Python {PYTHON}, and this is {sys.version.split()[0]}")
    return arguments


def main() -> int:
    arguments = parse_arguments()
    deadline = time.monotonic() + 60 * arguments.minutes - CLOSING_SECONDS
    steps = [step for step in steps_of(arguments.task) if re.search(arguments.only, step.name)]
    if not steps:
        sys.exit(f"no step's name matches {arguments.only}")
    folder = arguments.folder.resolve()
    folder.mkdir(parents=True, exist_ok=True)
    log, results = folder / f"{arguments.task}.log", folder / f"{arguments.task}.jsonl"
    log.write_text("")
    results.write_text("")

    with ExitStack() as stack:
        scratch = stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
        site = Path(scratch, "site")
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        os.environ.update({RESULTS: str(results), "TMPDIR": scratch, "PYTHONUNBUFFERED": "1"})
        sitting = Sitting(log, deadline, site)
        if not arguments.no_kit:
            if not sitting.run(install_step(site)):
                return 1
            os.environ["RESIZECLI_TEST_SHARED"] = str(KIT)
        sitting.run(Step("list the packages", python("pip", "list", "--disable-pip-version-check"), 20))
        if arguments.emulate:
            sys.path.insert(0, str(site))
            from tests import emulator

            stack.enter_context(emulator.installed()).share()
            os.environ[TINY] = "1"
        at_once = 1 if arguments.task == "bench" else max(1, min(8, len(os.sched_getaffinity(0)) // 2))
        is_well = sitting.run_all(steps, at_once)
        if arguments.task == "bench":
            summarise(folder)
        else:
            outcomes = [record.get("outcome") for record in saved(results)]
            print(", ".join(f"{outcomes.count(outcome)} {outcome}" for outcome in ("passed", "failed", "skipped")))
    return 0 if is_well else 1


if __name__ == "__main__":
    sys.exit(main())
