"""Several formats, a limit on bytes, tables of gravities, and the hints for wrong guesses."""

import os
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image

from resizecli.backends.cpu import CpuBackend
from resizecli.cli import cli
from resizecli.formats import webp
from resizecli.formats.jpeg import codec
from tests.shell import picture, records, run, statuses, tree

PHOTOS = Path(__file__).parents[2] / "sample_data/photos"


@pytest.fixture(autouse=True)
def _scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(PHOTOS, "in")


@pytest.fixture
def count(monkeypatch):
    def count(owner, name):
        calls, original = [], getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *args: calls.append(args) or original(*args))
        return calls

    return count


@pytest.mark.parametrize("flags", ["", "--trim --gravity auto --fit cover"])
def test_every_size_in_every_format_takes_one_decode_and_one_resize(flags, count):
    command = f"resize in/cat.jpg -s 40x30 -s 80x60 {flags} -o out/{{stem}}-{{width}}.{{ext}}"
    decodes, runs = count(codec.JpegReader, "read"), count(CpuBackend, "run")

    run(command, *["--format", "webp:30", "--format", "jpg", "--format", "png", "--quality", "70"])

    assert len(decodes) == 1
    assert sum(hasattr(plan[-1], "precision") for _, plans, *_ in runs for plan in plans) == 2
    for alone in ("webp --quality 30", "jpg --quality 70", "png"):
        run(f"{command.replace('out/', 'apart/')} --format {alone}")
    assert tree("out") == tree("apart") and len(tree("out")) == 6


def test_a_format_can_be_added_and_pruned_without_redoing_the_others():
    command = "resize in/cat.jpg -s 20x --prune -o out/{stem}-{width}.{ext} --format jpg"
    run(command, "--format", "png")

    found = statuses(command, "--format", "webp")

    assert found == {"out/cat-20.jpg": "skipped", "out/cat-20.webp": "written", "out/cat-20.png": "pruned"}


@pytest.mark.parametrize(("suffix", "module"), [("jpg", codec), ("webp", webp)])
def test_the_highest_quality_that_fits_is_found_in_about_four_encodes(suffix, module, count):
    encodes, tries = count(module, "write"), []
    for name, quality in [("cat", 30), ("cat", 77), ("coffee", 8), ("coffee", 60), ("rocket", 50), ("rocket", 84)]:
        command = f"resize in/{name}.jpg -s 300"
        (limit,) = records(f"{command} --quality {quality} -o exact.{suffix}")
        encodes.clear()

        run(f"{command} --max-bytes {limit['bytes']} -o fitted.{suffix}")

        tries.append(len(encodes))
        # A WebP sometimes shrinks a little as its quality rises, so a neighbour may be found.
        assert (1 if suffix == "jpg" else 0.97) <= os.path.getsize(f"fitted.{suffix}") / limit["bytes"] <= 1
    assert np.mean(tries) < 5


@pytest.mark.parametrize(("suffix", "limit"), [("jpg", "3k"), ("png", "50k"), ("tif", "50k")])
def test_what_cannot_fit_fails_with_sizes_that_would(suffix, limit):
    (record,) = records(f"resize in/coffee.jpg -s 100% --max-bytes {limit} -o a.{suffix}", status=1)
    assert not os.path.exists(f"a.{suffix}")

    more, smaller = (part.split()[-1] for part in record["hint"].split(", ")[:2])
    run(f"resize in/coffee.jpg -s 100% --max-bytes {more} -o a.{suffix}")
    run(f"resize in/coffee.jpg -s {smaller} --max-bytes {limit} -o a.{suffix}")


def test_no_size_is_suggested_where_headers_alone_are_too_large():
    assert "alone take" in run("resize in/cat.jpg -s 50 --max-bytes 100 -o a.jpg", status=1).stderr


def test_each_device_finishes_a_picture_in_several_formats(device):
    command = "resize in/rocket.jpg --trim -s 60x90 --fit cover --gravity auto --margin 4 --sharpen 0.5 --max-bytes 15k"
    command += " --format jpg:60 --format png"

    found, expected = records(command, "--device", device, "-o", "a"), records(command, "-o", "b")

    assert [it["offset"] for it in found] == [it["offset"] for it in expected]
    np.testing.assert_allclose(Image.open("a/rocket.png"), np.asarray(Image.open("b/rocket.png"), int), atol=3)


def test_in_place_spares_the_files_that_already_fit():
    limit = os.path.getsize("in/cat.jpg")

    found = statuses(f"resize in -s 100% --max-bytes {limit} --metadata all --in-place")

    assert (found["in/cat.jpg"], found["in/coffee.jpg"]) == ("skipped", "written")
    assert max(map(len, tree("in").values())) == limit


@pytest.mark.parametrize(
    "table", ["file,x,y\na.png,0,50\nsub/b.png,100%,0%\n", "File;Gravity\na.png;left\nsub\\b.png;East\nc.png;\n"]
)
def test_a_table_gives_exceptions_to_the_gravity(table):
    for name in ("a", "sub/b", "c"):
        pixels = picture(f"wide/{name}.png", 90, 10)
    Path("t.csv").write_text(table)

    run("resize wide -s 10 --fit cover --gravity 50%,0% --gravities t.csv -o out")

    for name, left in (("a", 0), ("sub/b", 80), ("c", 40)):
        np.testing.assert_array_equal(Image.open(f"out/{name}.png"), pixels[:, left : left + 10])


@pytest.mark.parametrize(
    ("rows", "status", "words"),
    [
        ("cat.jpg,0.3,0.5", 2, "--normalized"),
        ("cat.jpg,300,20", 2, "t.csv: row 2: focal point"),
        ("cat.jpg,30,", 2, "not a number"),
        ("cat.jpg,3,4\ncat.jpg,5,6", 2, "row 3"),
        ("dog.jpg,30,40", 1, "no source has that path"),
    ],
)
def test_a_faulty_table_of_gravities_is_explained(rows, status, words):
    Path("t.csv").write_text(f"file,x,y\n{rows}\n")

    assert words in run("resize in -s 10 --fit cover --gravities t.csv -o out", status=status).stderr


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("resize in --width 800 -o out", "pass -s 800x."),
        ("resize in -s 9 --strip -o out", "--metadata none"),
        ("resize in -s 9 -strip -o out", "--metadata none"),
        ("resize in -s 9 -quality 80 -o out", "Did you mean --quality?"),
        ("resize in -s 9 --force -o out", "--overwrite"),
        ("resize in -s 400,800 -o out", "-s 400 -s 800"),
        ("resize in -s 9 -o tn_%s.jpg", "-o 'tn_{stem}.jpg'"),
        ("in/cat.jpg -s 9 -o a.jpg", "resizecli resize in/cat.jpg -s 9 -o a.jpg"),
        ("-s 9 in -o out", "resizecli resize -s 9 in -o out"),
        ("resize in -s 9 --format png:50 -o out", "png has none"),
        ("resize in -s 9 --format jpg:50 --format jpeg -o out", "two qualities"),
        ("resize in -s 9 --format jpg --format png -o out/{stem}.jpg", ".{ext}"),
        ("resize in -s 9 --max-bytes lots -o out", "200k"),
    ],
)
def test_a_wrong_guess_gets_the_right_hint(line, words):
    result = CliRunner().invoke(cli, line.split(), catch_exceptions=False)

    assert result.exit_code == 2 and words in result.stderr
    assert os.listdir() == ["in"]


def test_other_spellings_are_the_same_request():
    run("resize in -s 20x9 --fit cover --gravity north --color gray -o out")

    assert set(statuses("resize in -s 20x9px --fit cover --gravity top --color grey -o out").values()) == {"skipped"}


@pytest.mark.parametrize(
    ("flags", "pairs"),
    [
        ("in -s 9 --format webp --format png -o out", 4),
        ("in -s 9 -o out/{stem}.jpg", 3),
        ("in/sub in/cat.jpg -s 9 -o out", 1),
        ("in/cat.jpg in/rocket.jpg -s 9 -s 8 -o out.png", 2),
    ],
)
def test_a_clash_lists_every_pair_and_a_template_that_works(flags, pairs):
    for name in ("cat.png", "coffee.png", "sub/cat.jpg"):
        picture(f"in/{name}")

    *lines, hint = run(f"resize {flags}", status=2).stderr.splitlines()

    assert len(lines) == pairs and all("would both be written" in line for line in lines)
    run(f"resize {flags.partition(' -o')[0]}", *shlex.split(hint.partition("differ: ")[2]))
