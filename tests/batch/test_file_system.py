"""Links, pipes, rights and letter case: what a replaced file keeps, and what is never replaced."""

import os
import shutil
import stat
import struct
import threading
from io import BytesIO
from pathlib import Path

import numpy as np
import pytest

from resizecli.batch.output import access
from resizecli.batch.schedule import claims
from tests.batch.test_faults import obey_permissions
from tests.shell import ENVIRONMENT, picture, pictures, records, run, size_of, spawn, tree

ACL = "system.posix_acl_access"


@pytest.fixture(autouse=True)
def in_a_fresh_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pictures("in", 2)


def acl(user, rights, mask):
    """As Linux stores it: the owner, one user, the group, the mask and others."""
    entries = [(1, 6, -1), (2, rights, user), (4, 0, -1), (16, mask, -1), (32, 0, -1)]
    return struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)


def access_of(path):
    status = os.stat(path)
    return status.st_uid, status.st_gid, status.st_mode, {name: os.getxattr(path, name) for name in os.listxattr(path)}


def test_in_place_keeps_access_and_never_widens_it(monkeypatch):
    try:
        os.setxattr("in/000.jpg", ACL, acl(1234, 6, 6)), os.setxattr("in/000.jpg", "user.tag", b"red")
        os.setxattr("in", "system.posix_acl_default", acl(4321, 6, 6))
    except OSError:
        pytest.skip("this file system has no ACLs")
    os.chmod("in/001.jpg", 0o640)
    if os.geteuid() == 0:
        os.chown("in/000.jpg", 1000, 1001)
    before, modes, copy = [access_of(f"in/00{n}.jpg") for n in (0, 1)], [], access.copy_access
    monkeypatch.setattr(access, "copy_access", lambda old, new: (modes.append(os.stat(new).st_mode), copy(old, new)))

    run("resize in -s 50% --in-place")

    assert [access_of(f"in/00{n}.jpg") for n in (0, 1)] == before
    assert list(map(stat.S_IMODE, modes)) == [0o600] * 2 and size_of("in/000.jpg") == (20, 15)


@pytest.mark.parametrize("flags", ["", "-n"])
def test_in_place_refuses_hard_links_and_read_only_files(flags):
    os.link("in/000.jpg", "backup.jpg"), os.chmod("in/001.jpg", 0o444)
    before = tree("in")

    errors = spawn(f"resize in -s 50% --in-place {flags}", status=1, preexec_fn=obey_permissions)[1]

    assert "000.jpg: it has 2 hard links" in errors and "001.jpg: it is not yours to write" in errors
    assert tree("in") == before


def test_in_place_keeps_the_real_format():
    picture("a.png"), os.rename("a.png", "a.jpg")

    run("resize a.jpg -s 50% --in-place")

    assert Path("a.jpg").read_bytes().startswith(b"\x89PNG") and size_of("a.jpg") == (20, 15)


def test_a_script_of_in_place_steps_changes_nothing_when_rerun():
    steps = ["resize {} -s 100 --no-enlarge", "resize {} -s 400%", "crop {} --box 100x80+5+5", "resize {} -s 75%"]
    for step in steps:
        run(step.format("in") + " --in-place")
    done = tree("in")
    shutil.copytree("in", "copy", copy_function=shutil.copyfile)

    for folder in ("in", "copy", "copy"):
        for step in steps:
            run(step.format(folder) + " --in-place")
        assert tree(folder) == done
    assert size_of("in/000.jpg") == (75, 60)


@pytest.mark.parametrize("work", ["resize -s 50%", "crop --box 20x10+5+5 --fill 0", "resize -s 100% --range 20:200"])
@pytest.mark.parametrize("added", ["--sharpen 1", "--trim", "--quality 60"])
@pytest.mark.parametrize("order", [1, -1])
def test_in_place_does_work_once_whatever_is_added_or_taken_away(work, added, order):
    first, second = [work, f"{work} {added}"][::order]
    run(f"{first} in --in-place")
    done = tree("in")

    assert "already resized" in run(f"{second} in --in-place").stderr
    assert tree("in") == done


def test_in_place_finishes_a_halved_picture_at_its_own_size():
    run("resize in -s 50% --in-place")
    done = tree("in")

    run("resize in -s 100% --sharpen 1 --in-place")

    assert tree("in") != done and size_of("in/000.jpg") == (20, 15)


@pytest.mark.parametrize("flags", ["50.0%", "50%x50%", "50% --fit inside", "50% --metadata all", "50% --quality 60"])
def test_in_place_halves_once_however_it_is_asked(flags):
    run("resize in -s 50% --in-place")
    done = tree("in")

    errors = run(f"resize in --in-place -s {flags}").stderr

    assert tree("in") == done
    assert ("in/000.jpg and 1 more: it was already resized" in errors) == ("--metadata" in flags or "60" in flags)


def test_a_colleagues_journal_is_taken_over_or_named_once():
    run("resize in -s 20 -o out")
    os.chmod("out/.resizecli-journal", 0o444), os.chmod("out", 0o555)

    _, errors = spawn("resize in -s 9 -o out", status=1, preexec_fn=obey_permissions)
    assert errors.count("out/.resizecli-journal") == 1 and errors.count("\n") == 2

    os.chmod("out", 0o775)
    assert "2 written" in spawn("resize in -s 9 -o out", preexec_fn=obey_permissions)[1]
    assert stat.S_IMODE(os.stat("out/.resizecli-journal").st_mode) == 0o664


def test_a_named_output_goes_through_a_link_and_keeps_its_mode():
    picture("real/a.png"), os.chmod("real/a.png", 0o640), os.symlink("real/a.png", "link.png")

    run("resize in/000.jpg -s 20 -o link.png")

    assert os.path.islink("link.png") and size_of("real/a.png") == (20, 15)
    assert stat.S_IMODE(os.stat("real/a.png").st_mode) == 0o640


@pytest.mark.parametrize("out", ["pipe.png", "pipe --format png"])
def test_a_named_output_may_be_a_pipe(out):
    os.mkfifo(name := out.split()[0])
    received = []
    reader = threading.Thread(target=lambda: received.append(Path(name).read_bytes()), daemon=True)
    reader.start()

    (record,) = records(f"resize in/000.jpg -s 20 -o {out}")

    reader.join()
    assert Path(name).is_fifo() and size_of(BytesIO(received[0])) == (20, 15) and record["bytes"] == len(received[0])


@pytest.mark.parametrize("version", [2, 3])
def test_a_zarr_group_and_labels_are_never_deleted(version):
    zarr = pytest.importorskip("zarr")
    zarr.open_group("exp.zarr", mode="w", zarr_format=version).create_array("0", data=np.ones((4, 4), "u1"))
    run("pyramid in/000.jpg --kind gaussian --levels 2 -o a.ome.zarr")
    run("resize in/000.jpg -s 9 -o a.ome.zarr")  # An image's own levels are rewritten.
    zarr.open_group("a.ome.zarr/labels", mode="w", zarr_format=version)
    before = tree(".")

    for out in ("exp.zarr/", "a.ome.zarr"):
        assert "which the result would delete" in run(f"resize in/000.jpg -s 9 --overwrite -o {out}", status=2).stderr
    assert tree(".") == before


@pytest.mark.parametrize("merges", [False, True])
def test_the_file_system_decides_whether_letter_case_tells_outputs_apart(merges, monkeypatch):
    if merges:
        monkeypatch.setattr(claims, "_merges", lambda *_: True)
    picture("in/a.jpg"), picture("in/A.png")

    errors = run("resize in -s 9 --format png -o out", status=2 if merges else 0).stderr

    assert ("would both be written" in errors) == merges and len(tree("out")) == (0 if merges else 4)


def test_an_input_is_known_where_each_spelling_has_its_own_inode(monkeypatch):
    """As on exFAT through FUSE."""
    shutil.copy2("in/000.jpg", "in/000.JPG")
    run("resize in/000.JPG -s 9 -o in/000.jpg -n")
    monkeypatch.setattr(claims, "_merges", lambda *_: True)

    assert "is the input" in run("resize in/000.JPG -s 9 -o in/000.jpg", status=2).stderr


@pytest.mark.parametrize(
    "line",
    [
        "resize --files-from s3://bucket/list -s 9 -o out",
        "resize s3://bucket/slices --stack -s 9 -o out",
        "pyramid in -o out --preview s3://bucket/",
    ],
)
def test_a_url_is_never_a_local_path(line):
    assert "is a URL" in run(line, status=2).stderr
    assert os.listdir() == ["in"]


def test_walks_pass_over_system_folders_and_count_other_files():
    for folder in ("@eaDir/000.jpg", "#recycle", "sub/$RECYCLE.BIN", "System Volume Information"):
        picture(f"in/{folder}/thumb.jpg")
    for name in ("a.MOV", "sub/b.mov", "notes.txt", ".hidden"):
        Path("in", name).touch()

    assert "2 written; passed over 2 .mov, 1 .txt (" in run("resize in -s 9 -o out").stderr
    assert len(records("resize in/**/*.jpg -s 9 -o matched")) == 2


def test_a_tree_1100_deep():
    folders = ["d/" * depth for depth in range(1, 1101)]
    for folder in folders:
        os.mkdir(folder)
    shutil.copy("in/000.jpg", folders[-1])
    try:
        assert [records("resize d -s 20 -o out")[0]["status"] for _ in range(2)] == ["written", "skipped"]
        assert size_of(f"out/{folders[-2]}000.jpg") == (20, 15)
    finally:
        os.system("rm -rf d out")  # Python's own removal recurses.


def test_a_table_matches_a_decomposed_name():
    picture("mac/cafe\u0301.jpg")
    Path("t.csv").write_text("file,x,y,width,height\ncaf\u00e9.jpg,0,0,5,4\n", encoding="utf-8")

    run("crop mac --boxes t.csv -o out")

    assert list(tree("out")) == ["cafe\u0301-0.jpg"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("-o a -o b", "--output is given twice"),
        ("-o a --quality 5 --quality=6", "--quality is given twice"),
        ("-o a --antialias --no-antialias", "--antialias is given twice"),
        ("-o a -q 60", "--quality 60"),
        ("-o a -q60", "--quality 60"),
    ],
)
def test_slips_with_options_are_usage_errors(flags, message):
    assert message in run(f"resize in -s 9 -s 10 {flags}", status=2).stderr
    assert os.listdir() == ["in"]


@pytest.mark.parametrize("line", ["info names", "resize names -s 9 -o out -n"])
def test_a_terminal_that_cannot_show_a_name(line):
    picture("names/\u732b.jpg")

    out, _ = spawn(line, env=ENVIRONMENT | {"PYTHONIOENCODING": "latin-1"})

    assert "names/\\u732b.jpg" in out
