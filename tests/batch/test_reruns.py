"""What a rerun does after files were copied, damaged, renamed or deleted."""

import os
import random
import shutil
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest

from resizecli.batch.output import journal
from resizecli.batch.output.records import UNKNOWN, Record
from resizecli.locations.base import Location
from tests.shell import ENVIRONMENT, picture, pictures, records, run, size_of, statuses, tree

JOURNAL = Path("out/.resizecli-journal")


@pytest.fixture(autouse=True)
def in_a_fresh_folder(tmp_path, monkeypatch):
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    pictures("in", 3)


@pytest.fixture(params=["out", "out/{stem}{width}.jpg"], ids=["folder", "named-by-header"])
def command(request):
    return f"resize in -s 20 -o {request.param}"


@pytest.fixture
def hashed(monkeypatch):
    """The paths of the files that are read for their hashes."""
    seen, digest = [], Location._hash
    monkeypatch.setattr(Location, "_hash", lambda self: seen.append(self.path) or digest(self))
    return seen


def kinds(command, **options):
    return sorted(statuses(command, **options).values())


COPIES = {
    "clone": "git init -q && git add . && git -c user.name=a -c user.email=a@a commit -qma && git clone -q . ../copy",
    "cp": "cp -r . ../copy",
    "tar": "mkdir ../copy && tar c . | tar x -C ../copy",
    "links": "cp -al . ../copy",
    "sources": "mv in old && cp -r old in && rm -r old && ln -s work ../copy",
    "outputs": "mv out old && cp -r old out && rm -r old && ln -s work ../copy",
    "chmod": "chmod -R g+w . && ln -s work ../copy",
}


@pytest.mark.parametrize("way", COPIES)
def test_a_copy_is_up_to_date_and_then_takes_the_quick_path(command, way, hashed):
    run(command)
    subprocess.run(COPIES[way], shell=True, check=True)
    os.chdir("../copy")

    assert kinds(command) == ["skipped"] * 3
    hashed.clear()
    assert kinds(command) == ["skipped"] * 3
    assert hashed == []
    picture("in/001.jpg", seed=7)
    assert kinds(command) == ["skipped", "skipped", "written"]


def test_a_copied_store_and_a_copied_blend_are_up_to_date():
    pytest.importorskip("zarr")
    commands = ["resize in -s 9 --format zarr -o z", "blend in/000.jpg in/001.jpg --mask in/002.jpg -o b/"]
    for each in commands:
        run(each)
    shutil.copytree(".", "../copy", copy_function=shutil.copyfile)
    os.chdir("../copy")

    assert [set(kinds(each)) for each in commands] == [{"skipped"}] * 2
    picture("in/002.jpg", seed=7)
    assert kinds(commands[1]) == ["written"]


def overwrite(path, change):
    before = os.stat(path)
    Path(path).write_bytes(change(Path(path).read_bytes()))
    time.sleep(0.02)  # Times of files may advance only every 10 ms.
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


TEARS = {
    "empty": lambda data: b"",
    "short": lambda data: data[:300],
    "zeros": lambda data: bytes(len(data)),
    "zero-tail": lambda data: data[:512].ljust(len(data), b"\0"),
}


@pytest.mark.parametrize("tear", TEARS)
def test_an_output_that_is_not_whole_is_redone(command, tear):
    run(command)
    expected = tree("out")
    overwrite(f"out/{min(expected)}", TEARS[tear])

    assert kinds(command) == ["skipped", "skipped", "written"]
    assert tree("out") == expected


def test_after_a_restart_the_last_outputs_are_checked_by_content(command, monkeypatch):
    run(command)
    expected = tree("out")
    overwrite(f"out/{min(expected)}", TEARS["zeros"])
    os.utime(JOURNAL)  # As after a real power cut, no time shows the damage.
    monkeypatch.setattr(journal.time, "monotonic_ns", lambda: -(10**9))

    assert kinds(command) == ["skipped", "skipped", "written"]
    assert tree("out") == expected


def test_outputs_whose_records_were_lost_are_taken_back_only_if_they_are_the_same(command):
    run(command)
    JOURNAL.write_bytes(b"")
    Path("out", edited := min(tree("out"))).write_text("mine")

    assert kinds(command, status=1) == ["failed", "written", "written"]
    assert tree("out")[edited] == b"mine"


def test_an_edit_that_keeps_an_outputs_size_and_time_is_kept_for_good(command):
    run(command)
    overwrite(f"out/{min(tree('out'))}", lambda data: data[:-3] + b"abc")
    edited = tree("out")

    for _ in range(3):
        assert kinds(command, status=1) == ["failed", "skipped", "skipped"]
    assert tree("out") == edited


def test_another_source_may_not_take_an_output(command):
    run(command)
    expected = tree("out")
    picture("card/000.jpg", seed=5), shutil.copy("in/001.jpg", "card")
    other = command.replace(" in ", " card ")

    errors = run(other, status=1).stderr

    assert "made from another source" in errors and "--overwrite" in errors and "1 up to date, 1 failed" in errors
    assert tree("out") == expected
    assert kinds(other + " --overwrite") == ["written"] * 2


def test_sources_stay_the_same_when_only_the_outputs_move():
    run("resize in -s 20 -o out")
    os.renames("out", "site/pictures")
    picture("in/000.jpg", seed=5)

    assert kinds("resize in -s 20 -o site/pictures") == ["skipped", "skipped", "written"]


@pytest.mark.parametrize("out", ["{name}/{stem}-{width}.png", "{name}/{stem}-{index}.png", "{name}.png"])
def test_any_edit_of_a_table_gives_a_fresh_runs_files(out):
    chance = random.Random(0)
    boxes = [f"{x},{x},{5 + x},6" for x in range(4)]
    for turn in range(8):
        names = chance.sample("abcde", chance.randint(2, 4))
        rows = [f"00{chance.randrange(2)}.jpg,{chance.choice(boxes)},{name}" for name in names]
        Path("t.csv").write_text("\n".join(["file,x,y,width,height,name", *rows]))

        run(f"crop in --boxes t.csv -o out/{out}", *["--prune"] * (turn % 2))
        run(f"crop in --boxes t.csv -o fresh{turn}/{out}")

        assert tree("out").items() >= tree(f"fresh{turn}").items()
        assert turn % 2 == 0 or tree("out") == tree(f"fresh{turn}")


def test_the_journal_follows_the_number_of_outputs():
    run("resize in -s 20 -o out")
    first = JOURNAL.stat().st_size

    for quality in range(30, 50):
        run(f"resize in -s 20 -o out --quality {quality}")
        assert JOURNAL.stat().st_size < 2 * first
    assert kinds("resize in -s 20 -o out --quality 49") == ["skipped"] * 3


def test_compaction_loses_no_record_of_other_writers():
    os.mkdir("out"), JOURNAL.touch()

    def write(writer):
        for number in range(25):
            Path(staged := f"out/.{writer}").write_text(str(number))
            status = os.stat(staged)
            record = Record(f"{writer}-{number}", status.st_size, status.st_mtime_ns, UNKNOWN, UNKNOWN, "key")
            with journal.Locked(str(JOURNAL), exclusive=writer == 0) as descriptor:
                journal.append(descriptor, [record])
                time.sleep(0.0005)
                os.rename(staged, f"out/{record.name}")

    writers = [threading.Thread(target=write, args=[number]) for number in range(3)]
    for writer in writers:
        writer.start()
    compactions = set()
    while any(writer.is_alive() for writer in writers):
        journal.Journal("out/").close(compact=True)
        time.sleep(0.002)
        compactions.add(JOURNAL.stat().st_mtime_ns)

    assert len(compactions) > 1 and set(journal.Journal("out/").by_name()) == set(tree("out"))


def mutated(content, chance):
    data = bytearray(content)
    for _ in range(chance.randint(1, 4)):
        at = chance.randrange(len(data))
        junk = [b"", b"\t", b"\n", b" ", b"\0", b"\xff", b"9" * 5000, b"\n7\t", b"../", chance.randbytes(1)]
        data[at : at + chance.choice([0, 1, 1, 9])] = chance.choice(junk)
    return bytes(data)


def test_a_damaged_journal_gives_the_right_files_and_records(command):
    chance, expected, outputs = random.Random(1), records(command), tree("out")
    whole = JOURNAL.read_bytes() + (Path(__file__).parent / "stored/journal-1.txt").read_bytes()[:200] + b"\n"
    for turn in range(40):
        JOURNAL.write_bytes(mutated(whole, chance))
        if turn % 2:
            run(command + " --prune")
        else:
            found = sorted(records(command), key=lambda record: record["source"])
            assert [record | {"status": "written", "device": "cpu"} for record in found] == expected
        assert tree("out") == outputs


def test_a_damaged_line_is_never_read_as_a_record():
    chance = random.Random(2)
    for name in ("journal-2.txt", "in-place-2.txt", "in-place-1.txt"):
        whole = (Path(__file__).parent / "stored" / name).read_bytes()
        for _ in range(500):
            for line in os.fsdecode(mutated(whole, chance)).split("\n"):
                if record := Record.parse(line):
                    assert record.version == 1 or os.fsencode(line) in whole.split(b"\n")
                    assert record.geometry is None or len(record.geometry) == 4


def test_prune_deletes_only_unedited_outputs_that_are_no_longer_made(command):
    picture("in/sub/gone.jpg")
    command = command.replace("{stem}", "{dir}/{stem}")
    run(command)
    first, second, third, gone = tree("out")
    shutil.rmtree("in/sub"), os.remove("in/000.jpg"), os.remove("in/001.jpg")
    Path("out", second).write_text("edited"), picture("out/mine.jpg")
    before = tree("out")

    assert run(command + " --prune -n").stdout == f"out/{first} (to prune)\nout/{gone} (to prune)\n"
    Path("in/bad.jpg").touch(), run(command + " --prune", status=1), os.remove("in/bad.jpg")
    assert tree("out") == before
    found = statuses(command + " --prune")

    assert found == {f"out/{first}": "pruned", f"out/{gone}": "pruned", f"out/{third}": "skipped"}
    assert sorted(os.listdir("out")) == [JOURNAL.name, second, third, "mine.jpg"]


def test_prune_spares_inputs_and_what_lies_outside():
    run("pyramid in --levels 2 -o out --preview sheets")
    run("resize in -s 20 -o out/{stem}.png")

    run("resize out/000.png -s 9 -o out/{stem}-small.png --prune")

    assert list(tree("out")) == ["000-small.png", "000.png"] and len(tree("sheets")) == 3


@pytest.mark.parametrize("flags", ["--shard 0/2", "--include *.jpg", "--files-from -"])
def test_prune_is_refused_with_a_partial_selection(flags):
    assert flags.split()[0] in run(f"resize in -s 9 -o out --prune {flags}", status=2).stderr


@pytest.mark.parametrize("where", ["-o out", "-o out/000.jpg", "--in-place"])
def test_keep_times(where):
    os.utime("in/000.jpg", ns=(5, 10**18))

    output = records(f"resize in/000.jpg -s 20 --keep-times {where}")[0]["output"]

    assert os.stat(output).st_mtime_ns == 10**18 and size_of(output) == (20, 15)


def test_kept_times_follow_the_source_and_hide_no_change_of_options():
    command = "resize in/000.jpg -s 20 --format bmp --keep-times -o out"
    run(command)
    first = tree("out")
    run(command + " --filter nearest")

    assert kinds(command) == ["written"] and tree("out") == first
    os.utime("in/000.jpg", ns=(5, 10**18))
    assert kinds(command) == ["skipped"] and os.stat("out/000.bmp").st_mtime_ns == 10**18


def test_json_gives_bytes_and_orientation_for_written_and_skipped_outputs(command):
    for _ in range(2):
        assert [(it["bytes"], it["orientation"]) for it in records(command)] == [
            (len(content), 1) for content in tree("out").values()
        ]


def test_a_template_rule_settles_under_make():
    if not shutil.which("make"):
        pytest.skip("make is not installed")
    recipe = f"{sys.executable} -m resizecli resize $< -s 20 -o 'out/{{stem}}.png'"
    Path("Makefile").write_text(f"out/%.png: in/%.jpg Makefile\n\t{recipe}\n")
    run("resize in/000.jpg -s 20 -o out/{stem}.png")
    time.sleep(0.02)
    Path("Makefile").touch()

    made = subprocess.run(["make", "out/000.png"], env=ENVIRONMENT, capture_output=True, text=True)

    assert "1 up to date" in made.stderr
    assert subprocess.run(["make", "-q", "out/000.png"], env=ENVIRONMENT).returncode == 0
    assert kinds("resize in/000.jpg -s 20 -o out/{stem}.png") == ["skipped"]


def test_runs_into_one_tree_see_only_the_originals():
    for _ in range(2):
        for out in ("in/thumbs/", "in/medium/", "in/{stem}-small.jpg", "elsewhere"):
            errors = run(f"resize in -s 20 -o {out}").stderr

    assert len(tree("in")) == 12 and len(tree("elsewhere")) == 3
    assert "passed over 9 from earlier runs" in errors
    assert len(records("resize in/**/*.jpg -s 9 -o matched -n")) == 3


def test_a_new_original_with_a_former_outputs_name_is_done():
    command = "resize in -s 20 -o in/{stem}-small.jpg"
    run(command)
    os.remove("in/000.jpg"), picture("in/000-small.jpg", seed=8), picture("in/001-small.jpg", seed=9)
    before = tree("in")

    found = statuses(command, status=1)

    assert found["in/000-small-small.jpg"] == "written" and found["in/001-small.jpg"] == "failed"
    assert tree("in").items() > before.items()
    assert "is the input" in run(command + " --overwrite", status=2).stderr


@pytest.mark.parametrize("flags", ["-s 50.0%", "-s 50%x50% --filter lanczos", "-s 50% --metadata safe --antialias"])
def test_another_spelling_is_up_to_date(command, flags):
    run(command.replace("-s 20", "-s 50%"))

    assert kinds(command.replace("-s 20", flags)) == ["skipped"] * 3


def test_naming_the_pictures_filter_redoes_a_measurement():
    np.save("a.npy", np.random.default_rng(0).random((30, 40), np.float32))
    run("resize a.npy -s 50% -o out")

    assert kinds("resize a.npy -s 50% -o out --filter lanczos") == ["written"]
