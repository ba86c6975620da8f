"""What Windows does differently. Everything here also holds elsewhere, except the tests marked `only_windows`."""

import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

import resizecli
from tests.shell import picture, pictures, records, run, size_of, spawn, start, statuses, tree

only_windows = pytest.mark.skipif(sys.platform != "win32", reason="this needs Windows")
NAMES = ["été/Ελλάδα.jpg", "写真/猫 [1].jpg", "📷.jpg"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_absolute_paths_and_names_in_any_script_are_mirrored_skipped_and_pruned(tmp_path):
    for name in NAMES:
        picture(f"in/{name}")
    paths = tmp_path / "in", "-o", f"{tmp_path / 'out'}{os.sep}"

    assert list(statuses("resize -s 20", *paths)) == [(tmp_path / "out" / name).as_posix() for name in NAMES]
    assert set(statuses("resize -s 20 in -o out").values()) == {"skipped"}
    assert b"\r" not in Path("out/.resizecli-journal").read_bytes()
    os.remove(f"in/{NAMES[0]}")
    run("resize -s 20 --prune", *paths)
    assert list(tree("out")) == NAMES[1:]
    assert Path("out/.resizecli-journal").read_text("utf-8").count(".jpg") == 2


def test_a_pattern_is_expanded_and_keeps_its_folders_under_a_root():
    for name in ("in/a/1.jpg", "in/b/c/2.jpg", "in/b/3.png"):
        picture(name)
    run("resize -s 20 -o out --root in", os.path.join(".", "in", "**", "*.jpg"))
    assert list(tree("out")) == ["a/1.jpg", "b/c/2.jpg"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_list_of_files_is_read_as_windows_saves_it(encoding):
    picture("in/été.jpg")
    Path("list.txt").write_bytes(f"in{os.sep}été.jpg\r\n".encode(encoding))
    run("resize -s 20 -o out --files-from list.txt")
    assert list(tree("out")) == ["été.jpg"]


def test_an_edit_that_keeps_size_and_time_is_noticed():
    picture("in/a.ppm")
    run("resize in -s 20 -o out")
    before = os.stat("in/a.ppm")
    time.sleep(0.02)  # Times of files may advance only every 16 ms.
    picture("in/a.ppm", seed=1)
    os.utime("in/a.ppm", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert statuses("resize in -s 20 -o out") == {"out/a.ppm": "written"}


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif"])
def test_in_place_is_done_once(suffix):
    picture(f"in/a/1{suffix}")
    for source in ("in", os.path.abspath("in/a")):
        run("resize -s 50% --in-place", source)
    assert list(tree("in")) == [f"a/1{suffix}"]
    assert size_of(f"in/a/1{suffix}") == (20, 15)


def test_spawned_workers_share_a_journal():
    pictures("in", 60)
    spawn("resize in -s 20 -o out -j2", "from resizecli.batch.runners import children; children.START = 'spawn'")
    assert list(statuses("resize in -s 20 -o out").values()) == 60 * ["skipped"]


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp", "avif", "gif", "bmp", "npy", "zarr"])
def test_each_format_is_written_replaced_and_read(suffix):
    picture("in/a.png")
    for size in (30, 20):
        run(f"resize in -s {size} -o out --format {suffix}")
    run("resize out -s 100% -o back --format png")
    assert sorted(os.listdir("out")) == [".resizecli-journal", f"a.{suffix}"]
    assert size_of("back/a.png") == (20, 15)


@pytest.mark.parametrize("out", ["p.tif", "p.npz", os.path.join("p", "{stem}", "{level}.png")])
def test_a_pyramid_gives_its_picture_back(out):
    picture("a.png")
    written = records("pyramid a.png -o", out)[-1]["output"]
    run("reconstruct -o back.png", os.path.abspath(written))
    run("resize a.png back.png -s 100% -o same --format ppm")
    assert tree("same")["a.ppm"] == tree("same")["back.ppm"]


def test_standard_streams_are_binary_and_leave_no_temporary(tmp_path):
    picture("a.ppm", 200, 100)
    (tmp_path / "temp").mkdir()
    prelude = "import tempfile; tempfile.tempdir = 'temp'"
    with start("resize - -s 100% -o - --format ppm", prelude, text=False, stdin=subprocess.PIPE) as process:
        assert process.communicate(Path("a.ppm").read_bytes())[0] == Path("a.ppm").read_bytes()
    assert not os.listdir("temp")


@only_windows
@pytest.mark.parametrize("out", ["IN\\000.JPG", "in\\..\\in\\000.jpg", "In\\", "\\\\?\\{here}\\in", "{drive}in"])
def test_no_spelling_of_an_input_is_an_output(out):
    pictures("in", 1)
    before = tree("in")
    out = out.format(here=os.getcwd(), drive=os.getcwd()[:2])
    assert "is the input" in run("resize in\\000.jpg -s 20 --overwrite -o", out, status=2).stderr
    assert tree("in") == before


@only_windows
def test_sources_may_be_on_another_drive():
    photos = Path(__file__).parents[1] / "sample_data/photos"  # Under Wine, this is on Z: and the output on C:.
    for status in ("written", "skipped"):
        assert statuses("resize -s 20 -o out --include coffee.*", photos) == {"out/coffee.jpg": status}
    assert "outside --root" in run("resize -s 20 -o out --root .", photos / "coffee.jpg", status=1).stderr


@only_windows
def test_an_in_place_journal_is_heeded_though_a_line_is_damaged():
    picture("in/猫.jpg")
    run("resize in -s 50% --in-place")
    with open("in/.resizecli-in-place", "ab") as journal:
        journal.write(b"2\t\xff\xfe\n")
    assert statuses("resize in -s 50% --in-place") == {"in/猫.jpg": "skipped"}


@only_windows
def test_the_other_commands_take_backslashes():
    pictures("in", 3, ".png")
    run("blend in\\000.png in\\001.png --mask in\\002.png -o out\\blend.png")
    run("fuse in\\*.png -o out\\fused.png")
    run("resize in\\ --stack -s 50% -o out\\stack.tif")
    run("crop in\\000.png --box 9x9+1+1 -o out\\crop.png")
    assert list(tree("out")) == ["blend.png", "crop.png", "fused.png", "stack.tif"]
    assert "out/blend.png" in spawn("info out\\*.png")[0]
    assert "cpu" in spawn("devices")[0]


@only_windows
def test_python_may_give_path_objects():
    picture("in/a/1.jpg")
    (record,) = resizecli.resize_files(Path("in/a"), size="20", output=Path("out/b"), root=Path("in").absolute())
    assert record["output"] == "out/b/a/1.jpg"


@only_windows
def test_a_table_cannot_name_a_device_or_a_stream():
    picture("in/a.png")
    names = {"CON": "_CON", "nul.x": "_nul.x", "a:b*?": "a_b__", "end.": "end_", "console": "console"}
    Path("t.csv").write_text("file,x,y,width,height,name\n" + "".join(f"a.png,0,0,9,9,{name}\n" for name in names))
    run("crop in --boxes t.csv -o out\\{name}\\{stem}.png")
    assert set(tree("out")) == {f"{name}/a.png" for name in names.values()}


@only_windows
def test_a_file_that_another_program_has_open_fails_alone_and_is_done_later():
    pictures("in", 2)
    with open("in/000.jpg", "rb"):
        assert "has it open" in run("resize in -s 50% --in-place", status=1).stderr
    run("resize in -s 50% --in-place")
    assert [size_of(f"in/{name}") for name in tree("in")] == [(20, 15), (20, 15)]


@only_windows
@pytest.mark.parametrize("count", [1, 300])
def test_ctrl_c_stops_a_run_and_leaves_no_temporary(count):
    pictures("in", count)
    interrupt = """
import os, signal, threading, time
def interrupt():
    while not (os.path.isdir("out") and os.listdir("out")):
        time.sleep(0.001)
    signal.raise_signal(signal.SIGINT)
threading.Thread(target=interrupt, daemon=True).start()
"""
    _, said = spawn("resize in -s 4000% -o out --format png -j2", interrupt, status=130)
    assert "stopped" in said
    assert all(size_of(f"out/{name}") == (1600, 1200) for name in tree("out"))
