"""`make gpu-kit`: gather what a GPU host with no network lacks. `benchmarks.gpu_host` installs it there."""

import shutil
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name, parse_wheel_filename

from benchmarks.gpu_host import KIT, PYTHON
from benchmarks.timing import ROOT
from tests.outside import GOLDEN

LIMIT = 58 << 20  # With the checkout, this stays under 64 MiB.
# A machine-learning image with CuPy has these, and together they would be several times the limit.
HOST_HAS = {
    *("cupy-cuda13x", "nvidia-cuda-nvrtc", "nvidia-cuda-runtime", "numba", "llvmlite", "numpy", "pillow"),
    *("charset-normalizer", "packaging", "rich", "typing-extensions"),
}
ALSO = ["nvidia-nvjpeg==13.0.*"]  # Every CUDA 13 driver runs this release.
PLATFORMS = ["manylinux2014_x86_64", *(f"manylinux_2_{glibc}_x86_64" for glibc in range(17, 35))]


def requirements() -> list[str]:
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    wanted = project["dependencies"] + project["optional-dependencies"]["cuda13"]
    return [line for line in wanted if canonicalize_name(Requirement(line).name) not in HOST_HAS] + ALSO


def gather(kit: Path) -> None:
    target = ["--only-binary=:all:", f"--python-version={PYTHON}", *(f"--platform={name}" for name in PLATFORMS)]
    subprocess.run([sys.executable, "-m", "pip", "download", "-q", "-d", kit, *target, *requirements()], check=True)
    for wheel in list(kit.glob("*.whl")):
        if parse_wheel_filename(wheel.name)[0] in HOST_HAS:
            wheel.unlink()
    for golden in GOLDEN.glob("acl_reference.*"):
        (kit / "golden").mkdir(exist_ok=True)
        shutil.copyfile(golden, kit / "golden" / golden.name)
    if not (kit / "golden").exists():
        print(f"Arm's reference data is not in {GOLDEN}, so the host will skip its tests.")


def main() -> None:
    shutil.rmtree(KIT, ignore_errors=True)
    with tempfile.TemporaryDirectory() as folder:
        gather(Path(folder))
        sizes = {path.name: path.stat().st_size for path in sorted(Path(folder).rglob("*.*"))}
        total = sum(sizes.values())
        for name, size in [*sizes.items(), ("in all", total)]:
            print(f"{size / 2**20:5.1f} MiB  {name}")
        if total >= LIMIT:
            sys.exit(f"the kit must be under {LIMIT >> 20} MiB; if the host has one of these, add it to HOST_HAS")
        shutil.copytree(folder, KIT)


if __name__ == "__main__":
    main()
