"""Pyramid files. Those of each format version must open in every release, so they are never written again."""

import json
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from resizecli.formats.pyramid.listing import level_paths
from resizecli.formats.pyramid.source import described, header_of
from tests.shell import picture, run, spawn

STORED = Path(__file__).parent / "pyramids"


@pytest.mark.parametrize(
    "name", ["v1.tif", "v1.npz", "v1-acl.npz", "v1/manifest.json", "v2.tif", "v2.npz", "v2/manifest.json"]
)
def test_stored_pyramids_still_give_their_picture(name, tmp_path):
    run("reconstruct", STORED / name, "-o", tmp_path / "again.png")

    with Image.open(tmp_path / "again.png") as again, Image.open(STORED / "source.png") as source:
        np.testing.assert_array_equal(again, source, strict=True)
        assert again.info["Copyright"] == source.info["Copyright"]
        assert again.info["dpi"] == pytest.approx(source.info["dpi"])


def test_stored_bands_of_alpha_still_give_their_picture(tmp_path):
    for version in (1, 2):
        run("reconstruct", STORED / f"v{version}-alpha/manifest.json", "-o", tmp_path / "again.png")

        with Image.open(tmp_path / "again.png") as again, Image.open(STORED / "alpha.png") as source:
            np.testing.assert_array_equal(again, source, strict=True)


def edited(folder, edit):
    shutil.copytree(STORED / "v1", folder)
    manifest = json.loads((folder / "manifest.json").read_text())
    edit(manifest)
    (folder / "manifest.json").write_text(json.dumps(manifest))
    return folder / "manifest.json"


@pytest.mark.parametrize("path", ["../2.png", "a/../../2.png", "../17/2.png", "{}/2.png"])
def test_a_manifest_cannot_lead_out_of_its_folder(path, tmp_path):
    (tmp_path / "17").mkdir()
    for folder in (tmp_path, tmp_path / "17"):
        shutil.copy(STORED / "v1/2.png", folder)
    manifest = edited(tmp_path / "16", lambda stated: stated["files"]["low"].update(path=path.format(tmp_path)))

    said = run("reconstruct", manifest, "-o", tmp_path / "out.png", status=1).stderr

    assert "files.low.path" in said
    assert level_paths(str(manifest)) == []
    assert not (tmp_path / "out.png").exists()


@pytest.mark.parametrize("like", ["opencv", "acl"])
@pytest.mark.parametrize("template", ["{level}/x.png", "{width}x{height}/{level}.npy", "a/L{level}/{width}/{stem}.tif"])
def test_a_template_may_give_each_level_a_folder(template, like, tmp_path):
    pixels = picture(tmp_path / "in.png", 45, 37)
    run("pyramid --levels 3 --like", like, tmp_path / "in.png", "-o", f"{tmp_path}/{template}")
    (manifest,) = tmp_path.rglob("*.json")

    run("reconstruct", manifest, "-o", tmp_path / "again.png")

    with Image.open(tmp_path / "again.png") as again:
        np.testing.assert_array_equal(again, pixels)
    assert {*level_paths(str(manifest))} == {str(path) for path in tmp_path.glob(f"*/**/*{Path(template).suffix}")}


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda stated: stated.update(levels="3"), 'levels is "3", not a whole number'),
        (lambda stated: stated["source"]["metadata"].update(dpi="high"), 'source.metadata.dpi is "high"'),
        (lambda stated: stated["source"].pop("alpha"), "source.alpha is missing"),
        (lambda stated: stated["files"]["band1"].update(zero=-1), "files.band1.zero is -1, not from 0 to 65535"),
        (lambda stated: stated["files"]["band1"].update(scale=0), "files.band1.scale is 0, not from 1 to"),
    ],
)
def test_a_wrong_field_is_named(edit, message, tmp_path):
    assert message in run("reconstruct", edited(tmp_path / "p", edit), "-o", tmp_path / "out.png", status=1).stderr


KILLED = """
import os, signal
def fatal(old, new, replace=os.replace):
    if os.path.basename(new) == "1.png":
        os.killpg(os.getpgrp(), signal.SIGKILL)  # The run has a process group of its own.
    replace(old, new)
os.replace = fatal
"""


def test_a_pyramid_killed_over_an_older_one_is_refused_until_it_is_made_again(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    command = "pyramid in.png --levels 3 -o p/{level}.png"
    picture("in.png")
    run(command)
    old = Path("p/0.png").read_bytes(), Path("p/1.png").read_bytes()
    pixels = picture("in.png", seed=1)

    spawn(f"{command} -j1", KILLED, status=-signal.SIGKILL)

    assert (Path("p/0.png").read_bytes() == old[0], Path("p/1.png").read_bytes() == old[1]) == (False, True)
    assert not Path("p/manifest.json").exists()
    run(command)
    run("reconstruct p/manifest.json -o again.png")
    with Image.open("again.png") as again:
        np.testing.assert_array_equal(again, pixels)


def test_a_manifest_spells_a_header_as_version_1_did():
    """Each of these was written under `--metadata all`, by the first release."""
    for manifest in json.loads((STORED / "v1-manifests.json").read_text()):
        assert without_nulls(json.loads(json.dumps(described(header_of(manifest["source"]))))) == without_nulls(
            manifest["source"]
        )


def without_nulls(value):
    if not isinstance(value, dict):
        return value
    return {key: without_nulls(item) for key, item in value.items() if item not in (None, False, 0)}
