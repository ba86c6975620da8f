"""Data that tests read from outside the checkout. A test that lacks it is skipped."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from benchmarks.inputs import PHOTO_FOLDER

SHARED = Path(os.environ.get("RESIZECLI_TEST_SHARED") or Path(__file__).parents[2] / "shared").resolve()
CORPUS, GOLDEN = SHARED / "corpus", SHARED / "golden"
PHOTOS = sorted(PHOTO_FOLDER.glob("*.jpg"))
IMAGEJ = Path("/usr/share/java/ij.jar")
NOT_SHARED = "set RESIZECLI_TEST_SHARED to a folder that holds"

needs_corpus = pytest.mark.skipif(not CORPUS.is_dir(), reason=f"{NOT_SHARED} corpus/")
needs_golden = pytest.mark.skipif(not GOLDEN.is_dir(), reason=f"{NOT_SHARED} golden/")
needs_imagej = pytest.mark.skipif(not IMAGEJ.exists(), reason="Debian's imagej is not installed")
needs_photos = pytest.mark.skipif(not PHOTOS, reason="Debian's mate-backgrounds is not installed")
needs_exiftool = pytest.mark.skipif(not shutil.which("exiftool"), reason="libimage-exiftool-perl is not installed")
needs_libjxl = pytest.mark.skipif(not shutil.which("djxl"), reason="Debian's libjxl-tools is not installed")
needs_jpegtran = pytest.mark.skipif(not shutil.which("jpegtran"), reason="libjpeg-turbo-progs is not installed")


class Oracle:
    """A library that is imported at its first use, so that a host without it still runs a module's other tests."""

    def __init__(self, name):
        self._name = name

    def __getattr__(self, attribute):
        if attribute.startswith(("_", "pytest")):  # Collection inspects every global.
            raise AttributeError(attribute)
        return getattr(pytest.importorskip(self._name), attribute)


def exiftool(*arguments):
    """The tags of each file, with numbers as numbers."""
    found = subprocess.run(["exiftool", "-json", "-n", *map(str, arguments)], capture_output=True, check=True)
    return json.loads(found.stdout)


def corpus(*patterns):
    """Parametrise `path` over the files of the corpus that match."""
    paths = [pytest.param(path, id=path.name) for pattern in patterns for path in sorted(CORPUS.glob(pattern))]
    return pytest.mark.parametrize("path", paths if CORPUS.is_dir() else [pytest.param(None, marks=needs_corpus)])
