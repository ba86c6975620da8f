"""Files that format version 1 wrote. Every release must open them, so they are never written again."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.shell import run

STORED = Path(__file__).parent / "pyramids"


@pytest.mark.parametrize("name", ["v1.tif", "v1.npz", "v1-acl.npz", "v1/manifest.json"])
def test_stored_pyramids_still_give_their_picture(name, tmp_path):
    run("reconstruct", STORED / name, "-o", tmp_path / "again.png")

    with Image.open(tmp_path / "again.png") as again, Image.open(STORED / "source.png") as source:
        np.testing.assert_array_equal(again, source, strict=True)
        assert again.info["Copyright"] == source.info["Copyright"]
        assert again.info["dpi"] == pytest.approx(source.info["dpi"])
