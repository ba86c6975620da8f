import os
from pathlib import Path

import numpy as np
import pytest
import tifffile

from tests.shell import picture, pictures, records, run, size_of, tree


@pytest.fixture(autouse=True)
def in_a_fresh_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def taken(*arguments, **options):
    return [record["source"] for record in records("resize -s 10 -o out -n", *arguments, **options)]


def test_a_folder_gives_its_pictures_in_sorted_order():
    for name in ["b.PNG", "a/z.jpeg", "a/b/c.JPG", "c.jpg", ".hidden.jpg", ".cache/d.jpg", "album.jpg/e.png"]:
        picture(f"in/{name}")
    Path("in/notes.txt").write_text("no picture")
    os.mkfifo("in/pipe.jpg")

    assert taken("in") == ["in/a/b/c.JPG", "in/a/z.jpeg", "in/album.jpg/e.png", "in/b.PNG", "in/c.jpg"]


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("--include *.jpg", ["a.jpg", "raw/c.jpg", "sub/D.JPG", "sub/raw/e.jpg"]),
        ("--exclude raw", ["a.jpg", "b.png", "sub/D.JPG"]),
        ("--exclude raw/ --exclude *.png", ["a.jpg", "sub/D.JPG"]),
        ("--include sub/* --exclude e.*", ["sub/D.JPG"]),
        ("--include **/a.jpg", ["a.jpg"]),
    ],
)
def test_include_and_exclude(flags, expected):
    for name in ["a.jpg", "b.png", "raw/c.jpg", "sub/D.JPG", "sub/raw/e.jpg"]:
        picture(f"in/{name}")

    assert taken("in", *flags.split()) == [f"in/{name}" for name in expected]


def test_a_pattern_is_expanded_only_if_it_names_no_file():
    for name in ["a.jpg", "b.jpg", "[ab].jpg", "sub/deep/c.jpg"]:
        picture(name)

    assert taken("?.jpg") == ["a.jpg", "b.jpg"]
    assert taken("[ab].jpg") == ["[ab].jpg"]
    assert taken("sub/**/*.jpg") == taken("sub/**") == ["sub/deep/c.jpg"]
    assert "x*.jpg: no file has that name" in run("resize x*.jpg -s 10 -o out", status=1).stderr


@pytest.mark.parametrize(
    ("content", "flags"),
    [
        (b"in/a b.jpg\nin/x/c.jpg", []),
        (b"\xef\xbb\xbfin/a b.jpg\r\n\r\nin/x/c.jpg\r\n", []),
        (b"in/a b.jpg\0in/x/c.jpg\0", ["-0"]),
    ],
)
def test_listed_files_are_mirrored_from_the_root(content, flags):
    picture("in/a b.jpg"), picture("in/x/c.jpg"), picture("in/unlisted.jpg")

    run("resize --files-from - --root in -s 10 -o out", *flags, stdin=content)

    assert list(tree("out")) == ["a b.jpg", "x/c.jpg"]


def test_a_file_outside_the_root_fails():
    picture("in/a.jpg"), picture("b.jpg")

    assert "b.jpg: it is outside --root in" in run("resize in/a.jpg b.jpg --root in -s 9 -o out", status=1).stderr
    assert list(tree(".")) == ["b.jpg", "in/a.jpg", "out/a.jpg"]


ODD = [
    "a b",
    "[red]x[0]",
    "{stem}{0}{",
    "50%done %s",
    "-d",
    "new\nline\ttab\\n",
    "é\u2028\r",
    os.fsdecode(b"\xff\xfe"),
    "x]]",
]


@pytest.mark.parametrize("out", ["out", "out/{dir}/{stem}.{ext}", "out/{dir}/{stem}{width}.{ext}"])
def test_names_are_only_names(out):
    for name in ODD:
        picture(f"in/{name}/{name}.jpg")

    run("resize in -s 10 -v -o", out)

    assert set(tree("out")) == {f"{name}/{name}{'10' * ('width' in out)}.jpg" for name in ODD}
    assert {record["status"] for record in records("resize in -s 10 -o", out)} == {"skipped"}


def test_a_leading_dash_follows_two_dashes():
    picture("./-d.jpg")

    run("resize -s 20 -o out -- -d.jpg")

    assert size_of("out/-d.jpg") == (20, 15)


def test_a_link_loop_is_walked_once_and_other_links_are_followed():
    picture("in/sub/a.jpg"), picture("elsewhere/b.jpg")
    os.symlink("..", "in/sub/up"), os.symlink("../elsewhere", "in/linked"), os.symlink("../in", "elsewhere/back")
    os.symlink("self", "in/self")

    assert taken("in") == ["in/linked/b.jpg", "in/sub/a.jpg"]


def test_broken_links_fail_by_name():
    picture("in/a.jpg")
    os.symlink("loop.jpg", "in/loop.jpg"), os.symlink("nowhere", "in/gone.jpg")

    errors = run("resize in -s 10 -o out", status=1).stderr

    assert "in/loop.jpg: Too many levels of symbolic links" in errors
    assert "in/gone.jpg: No such file" in errors
    assert list(tree("out")) == ["a.jpg"]


@pytest.mark.parametrize(
    ("out", "expected"),
    [
        ("in/web", "web/000.jpg"),
        ("in/web/{stem}-{width}.jpg", "web/000-10.jpg"),
        ("in/{stem}-small.jpg", "000-small.jpg"),
        ("in/{size}/{stem}.jpg", "10/000.jpg"),
    ],
)
def test_outputs_inside_the_source_folder_never_become_sources(out, expected):
    pictures("in", 1)

    for _ in range(3):
        run("resize in -s 10 -o", out)

    assert set(tree("in")) == {"000.jpg", expected}


def test_another_runs_outputs_are_sources():
    pictures("in", 2)

    run("resize in -s 20 -o web"), run("resize web -s 10 -o web/thumbs")

    assert list(tree("web/thumbs")) == ["000.jpg", "001.jpg"]


def test_finding_nothing_is_an_error():
    os.mkdir("in")

    assert "no image was found in in" in run("resize in -s 10 -o out", status=1).stderr
    assert not os.path.exists("out")


def test_content_decides_how_a_file_is_read_and_a_named_file_needs_no_suffix():
    picture("a.png")
    os.link("a.png", "misnamed.jpg"), os.link("a.png", "download")

    run("resize misnamed.jpg download -s 20 -o out")

    assert tree("out")["misnamed.jpg"].startswith(b"\xff\xd8")
    assert tree("out")["download"].startswith(b"\x89PNG")


def test_each_folder_of_slices_is_a_stack():
    for name in "ab":
        pictures(f"scans/{name}", 4, ".png")

    run("resize scans --stack -s 20x15x2 -o out")

    assert [tifffile.imread(f"out/{name}.tif").shape for name in "ab"] == [(2, 15, 20, 3)] * 2
    assert "is the input" in run("resize scans/a --stack -s 20 --page 0 -o scans/a/001.png", status=2).stderr
    picture("scans/b/004.png")
    assert [record["status"] for record in records("resize scans --stack -s 20x15x2 -o out")] == ["skipped", "written"]


def test_a_zarr_store_is_one_file():
    pytest.importorskip("zarr")
    volume = np.arange(5 * 6 * 8, dtype=np.uint16).reshape(5, 6, 8)
    np.save("v.npy", volume)

    for _ in range(2):
        run("resize v.npy -s 100% -o in/v.ome.zarr/")
    first, again = (records("resize in -s 100% -o out") for _ in range(2))
    run("resize out/v.ome.zarr -s 100% -o back.npy")

    assert [(r["output"], r["status"]) for r in first + again] == [
        ("out/v.ome.zarr", s) for s in ("written", "skipped")
    ]
    assert os.listdir("in") == ["v.ome.zarr"]
    np.testing.assert_array_equal(np.load("back.npy").squeeze(), volume)
    assert [record["output"] for record in records("resize in/v.ome.zarr/0 -s 50% -o inner")] == ["inner/0.zarr"]
    picture("own.zarr/keep.png")
    assert "no Zarr store" in run("resize v.npy -s 50% -o own.zarr", status=2).stderr
    assert "holds the input" in run("resize own.zarr/keep.png -s 50% -o own.zarr", status=2).stderr
    assert list(tree("own.zarr")) == ["keep.png"]


def test_shards_are_disjoint_and_cover_everything():
    pictures("in", 7)

    shares = [taken("in", "--shard", f"{k}/3") for k in range(3)]

    assert sorted(name for share in shares for name in share) == taken("in")
    assert [len(share) for share in shares] == [3, 2, 2]
