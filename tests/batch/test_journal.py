import os
import re
import shutil
from pathlib import Path

import pytest

import resizecli
from tests.shell import picture, pictures, records, run, size_of, spawn, statuses, tree

STORED = Path(__file__).parent / "stored"


@pytest.fixture(autouse=True)
def in_a_fresh_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pictures("in", 3)


@pytest.fixture(params=["out", "out/{stem}{width}.jpg"], ids=["folder", "named-by-header"])
def command(request):
    return f"resize in -s 20 -o {request.param}"


def by_source(command, **options):
    return [record["status"] for record in sorted(records(command, **options), key=lambda record: record["source"])]


def test_a_rerun_does_only_what_changed(command):
    run(command)
    assert by_source(command) == ["skipped"] * 3

    picture("in/000.jpg", seed=9), picture("in/003.jpg")
    os.remove("out/" + list(tree("out"))[2])

    assert by_source(command) == ["written", "skipped", "written", "written"]


def test_an_edit_that_keeps_size_and_time_is_noticed():
    picture("flat/a.bmp", seed=1)
    before = os.stat("flat/a.bmp")
    run("resize flat -s 20 -o out")

    picture("flat/a.bmp", seed=2)
    os.utime("flat/a.bmp", ns=(before.st_atime_ns, before.st_mtime_ns))

    assert by_source("resize flat -s 20 -o out") == ["written"]


def test_options_and_the_version_count_but_the_way_of_running_does_not(command, monkeypatch):
    run(command)

    assert by_source(command + " -j 3 --memory 1G --max-pixels 1e6 -v") == ["skipped"] * 3
    for flags in (" --quality 50", " --filter cubic", ""):
        assert by_source(command + flags) == ["written"] * 3
    monkeypatch.setattr(resizecli, "__version__", "99")
    assert by_source(command) == ["written"] * 3


def test_skipped_results_still_give_their_scale_and_offset(command):
    geometry = ["source_size", "output_size", "scale", "offset"]

    first, again = (records(command + " --fit cover")[0] for _ in range(2))

    assert again["status"] == "skipped"
    assert [again[name] for name in geometry] == [first[name] for name in geometry]


def test_a_rerun_opens_no_picture_and_imports_no_array_library(command):
    run(command)
    prelude = """
import atexit, sys
sys.addaudithook(lambda event, args: event == "open" and str(args[0]).endswith(".jpg") and print(args[0]))
atexit.register(lambda: print(*{"numpy", "PIL", "rich", "multiprocessing"} & set(sys.modules), end=""))
"""
    out, err = spawn(command + " --device auto", prelude)

    assert out == ""
    assert "3 up to date" in err


def test_an_edited_output_is_kept_until_overwrite(command):
    run(command)
    edited = Path("out", next(iter(tree("out"))))
    edited.write_text("retouched")

    errors = run(command + " --quality 50", status=1).stderr

    assert f"{edited} exists" in errors and "--overwrite" in errors and "2 written, 1 failed" in errors
    assert edited.read_text() == "retouched"
    assert by_source(command + " --overwrite") == ["written"] * 3
    assert by_source(command) == ["skipped"] * 3


def test_without_the_journal_nothing_is_replaced(command):
    run(command)
    os.remove("out/.resizecli-journal")

    assert by_source(command, status=1) == ["failed"] * 3


def test_the_journal_holds_no_source_path():
    picture("private/secret-name.jpg")
    run("resize private -s 20 -o out/{size}.jpg")
    first = Path("out/.resizecli-journal").read_text()

    run("resize private -s 10 -o out/{size}.jpg")

    shape = re.sub(r"\b[0-9a-f]{8,19}\b", "#", first.replace(f"\t{os.path.getsize('out/20.jpg')}\t", "\tSIZE\t"))
    assert shape == "\n2\t20.jpg\tSIZE\t#\t# # # # out,#,# [[40,30],[20,15],[0.5,0.5],[0.0,0.0],1] #\n"
    assert first.strip() in Path("out/.resizecli-journal").read_text()


def test_a_torn_last_line_costs_only_its_own_record(command):
    run(command)
    journal, outputs = Path("out/.resizecli-journal"), tree("out")
    whole = journal.read_bytes()
    start = whole.rindex(b"\n2\t")

    for end in range(start, len(whole) - 1, 7):
        journal.write_bytes(whole[:end])
        os.remove(f"out/{list(outputs)[-1]}")  # A record comes before the rename.
        assert by_source(command) == ["skipped", "skipped", "written"]
        assert by_source(command) == ["skipped"] * 3
    assert tree("out") == outputs


def test_a_resumed_run_writes_the_same_bytes():
    picture("big/a.jpg", 800, 600)
    command = "resize big -s 700 -s 40 -o out"
    run(command)
    expected = tree("out")

    os.remove("out/40/a.jpg")  # Alone, this size would be decoded at an eighth.

    assert statuses(command) == {"out/700/a.jpg": "skipped", "out/40/a.jpg": "written"}
    assert tree("out") == expected


def test_a_dry_run_creates_nothing_and_foresees_the_run(command):
    Path("in/empty.jpg").touch()

    planned = records(command + " -n", status=1)
    listing = run(command + " -n", status=1).stdout

    assert os.listdir() == ["in"]
    assert re.match(r"in/000.jpg -> out/000(20)?.jpg \(20x15\)\n", listing)
    done = records(command, status=1)
    unknown = {"status": "planned", "device": None, "bytes": None}
    foreseen = [r | unknown if r["status"] == "written" else r for r in done]
    assert sorted(foreseen, key=str) == sorted(planned, key=str)


def test_in_place_shrinks_once_however_the_files_are_reached(monkeypatch):
    picture("in/sub/a.jpg")
    os.chmod("in/000.jpg", 0o640), os.symlink("000.jpg", "in/link.jpg")

    run("resize in -s 50% --in-place")
    shrunk = tree("in")
    monkeypatch.setattr(resizecli, "__version__", "99")
    for sources in ("in", "in/sub", "in/sub/a.jpg", "."):
        run(f"resize {sources} -s 50% --in-place")

    assert tree("in") == shrunk
    assert {size_of(f"in/{name}") for name in shrunk} == {(20, 15)}
    assert os.stat("in/000.jpg").st_mode & 0o777 == 0o640 and os.path.islink("in/link.jpg")


def test_in_place_follows_a_renamed_file_and_takes_a_new_one():
    run("resize in/000.jpg -s 50% --in-place")
    os.rename("in/000.jpg", "in/renamed.jpg")

    run("resize . -s 50% --in-place")
    run("resize in -s 50% --in-place")

    assert [size_of(f"in/{name}") for name in tree("in")] == [(20, 15)] * 3


def test_in_place_knows_its_results_in_a_copy_without_their_times():
    picture("in/a.bmp"), picture("in/b.bmp")
    run("resize in -s 50% --in-place")
    shutil.copytree("in", "copy", copy_function=shutil.copyfile)
    picture("copy/b.bmp", 20, 15)  # A new picture, of a result's very size in bytes.
    assert os.path.getsize("copy/b.bmp") == os.path.getsize("in/b.bmp")

    run("resize copy -s 50% --in-place")

    assert size_of("copy/b.bmp") == (10, 8)
    assert tree("copy") | {"b.bmp": b""} == tree("in") | {"b.bmp": b""}


def test_in_place_leaves_a_damaged_file_alone():
    Path("in/001.jpg").write_bytes(half := Path("in/001.jpg").read_bytes()[:900])

    run("resize in -s 50% --in-place", status=1)

    assert tree("in")["001.jpg"] == half and len(tree("in")) == 3


def restore(stored, journal):
    """Put a stored journal in place, and files with the sizes and times that it records."""
    Path(journal).parent.mkdir()
    shutil.copy(STORED / stored, journal)
    for line in Path(journal).read_text().split("\n"):
        if line.endswith("]]"):
            _, name, size, modified, _ = line.split("\t")
            (path := Path(journal).parent / name).write_bytes(bytes(int(size)))
            os.utime(path, ns=(int(modified), int(modified)))


def test_a_stored_journal_of_format_1_is_still_understood():
    restore("journal-1.txt", "out/.resizecli-journal")

    assert by_source("resize in -s 20 -o out") == ["written"] * 3


def test_stored_records_of_in_place_work_still_prevent_a_second_shrink():
    restore("in-place-1.txt", "old/.resizecli-in-place")

    assert by_source("resize old -s 50% --in-place") == ["skipped"] * 3


def test_a_newer_format_is_refused():
    Path("in/.resizecli-in-place").write_text("3\tsomething new\n")

    assert "upgrade resizecli" in run("resize in -s 50% --in-place", status=1).stderr
    assert size_of("in/000.jpg") == (40, 30)


def test_a_stored_journal_of_version_2_is_still_understood(monkeypatch):
    shutil.copytree(STORED / "run-2", "old", copy_function=shutil.copyfile)
    shutil.copyfile(STORED / "journal-2.txt", "old/out/.resizecli-journal")

    monkeypatch.setattr(resizecli, "__version__", "0.1.0")
    assert by_source("resize old/in -s 50% -o old/out") == ["skipped"]
    assert by_source("resize old/in -s 4 -o old/out") == ["written"]


@pytest.mark.parametrize("stored", ["two-steps-1.txt", "in-place-2.txt"])
def test_stored_steps_are_never_done_again_however_they_are_spelled(stored):
    os.mkdir("old")
    shutil.copyfile(STORED / stored, "old/.resizecli-in-place"), shutil.copyfile(STORED / "two-steps.pgm", "old/a.pgm")
    done = ["50%", "75%", "50.0%", "75%x75% --fit inside", "50% --metadata all --discard-extras"]
    done += ["50% --sharpen 1 --trim", "75% --margin 1 --gravity top"]

    for new_step in ("200%", "300%"):
        assert [by_source(f"resize old --in-place -s {flags}") for flags in done] == [["skipped"]] * len(done)
        assert by_source(f"resize old --in-place -s {new_step}") == ["written"]
