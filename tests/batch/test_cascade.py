import os
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from resizecli.batch.commands import cascade
from tests.outside import PHOTOS, needs_photos
from tests.shell import run, tree

PHOTO = next((Path(__file__).parents[2] / "sample_data").rglob("coffee.jpg"))
SIZES = ["480", "400", "250", "120x30!", "60"]


@pytest.fixture(autouse=True)
def links(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    seen, follow = [], cascade.follow

    def spy(links):
        seen.extend(tuple(part.headers[0].shape[-2] for part in link) for link in links)
        return follow(links)

    monkeypatch.setattr(cascade, "follow", spy)
    return seen


def several(flags):
    run(f"resize a.jpg -s {' -s '.join(SIZES)} --format png {flags}")


@pytest.mark.parametrize("orientation", [1, 6])
def test_each_size_keeps_the_quality_floor(links, orientation):
    exif = Image.Exif()
    exif[0x112] = orientation
    Image.open(PHOTO).save("a.jpg", exif=exif, quality=92)

    several("-o exact --full-decode")
    assert not links
    several("-o quick")

    expected = {1: [(60, 250), (120, 250), (250, 400)], 6: [(40, 167), (120, 267), (167, 267)]}
    assert links == expected[orientation]
    for name in tree("exact"):
        error = np.asarray(Image.open(f"quick/{name}"), float) - np.asarray(Image.open(f"exact/{name}"))
        assert np.mean(error**2) <= 255**2 / 10 ** (50 / 10)


@needs_photos
@pytest.mark.parametrize("sizes", [(540, 358, 237, 157), (239, 158, 104, 68)])
def test_the_floor_holds_for_the_closest_steps_from_the_most_reduced_decode(links, sizes):
    for flags in ("-o quick", "-o exact --full-decode"):
        run(f"resize -s {' -s '.join(map(str, sizes))} --format ppm {flags}", *PHOTOS)

    assert len(links) >= 2 * len(PHOTOS)
    for size in sizes:
        names = [f"{size}/{photo.stem}.ppm" for photo in PHOTOS]
        errors = [np.asarray(Image.open(f"quick/{name}"), float) - Image.open(f"exact/{name}") for name in names]
        scores = [10 * np.log10(255**2 / max(np.mean(error**2), 1e-5)) for error in errors]
        assert np.median(scores) >= 50 and min(scores) >= 42, size


def test_a_resumed_run_goes_through_the_same_sizes():
    Image.open(PHOTO).save("a.jpg")
    several("-o out")
    expected = tree("out")

    os.remove("out/60/a.png")
    several("-o out")

    assert tree("out") == expected


@pytest.mark.parametrize("flags", ["--fit cover", "--fit contain", "--filter linear", "--like pillow", "--format npy"])
def test_anything_but_a_plain_size_comes_from_the_source(links, flags):
    Image.open(PHOTO).save("a.jpg")

    run(f"resize a.jpg -s 300 -s 100 -o out {flags}")

    assert len(tree("out")) == 2 and not links
