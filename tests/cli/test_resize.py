import os
import pty
import re
import termios
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image

import resizecli
from resizecli.cli import cli
from tests.shell import ENVIRONMENT, picture, pictures, records, run, size_of, spawn, start

HEAVY = {"numpy", "PIL", "rich", "numba", "cupy", "tifffile", "imagecodecs", "multiprocessing", "concurrent.futures"}
LIST_IMPORTS = f"import atexit, sys; atexit.register(lambda: print('heavy:', *sorted({HEAVY} & set(sys.modules))))"
LIST_IMPORTS += "\nfrom resizecli.cli import main; main()"  # The program itself would end before that handler.


@pytest.fixture(autouse=True)
def pixels(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return picture("a.png", 60, 40)


@pytest.mark.parametrize(
    ("flags", "size"),
    [
        ("resize -s 30", (30, 20)),
        ("resize -s x10", (15, 10)),
        ("resize -s 50%x25%", (30, 10)),
        ("resize -s 20 --fit cover --gravity West", (20, 20)),
        ("resize -s 20 --fit contain --fill white", (20, 20)),
        ("resize -s 600 --no-enlarge", (60, 40)),
        ("resize -s 32 --fit outside --crop 28x28", (28, 28)),
        ("resize -s 10 --roi 40,0:0,20", (10, 5)),
        ("crop --box 20x10", (20, 10)),
        ("crop --box 20x10+50+0 --overhang clip", (10, 10)),
        ("crop --corners 9,0:0,4 --canvas 16x16+1+1 --fill 7", (16, 16)),
        ("crop --box 20x10+1+1 -s 40", (40, 20)),
    ],
)
def test_sizes(flags, size):
    run(f"{flags} a.png -o b.png")

    assert size_of("b.png") == size


@pytest.mark.parametrize(
    ("flags", "keywords"),
    [
        ("", {}),
        ("--filter cubic --cubic-a -0.75 --no-antialias", {"filter": "cubic", "cubic_a": -0.75, "antialias": False}),
        ("--down-filter area --up-filter linear", {"down_filter": "area", "up_filter": "linear"}),
        ("--like opencv", {"like": "opencv"}),
        ("--like torch --antialias --filter linear", {"like": "torch", "antialias": True, "filter": "linear"}),
        ("--filter nearest --rounding ceil", {"filter": "nearest", "rounding": "ceil"}),
        ("--coords asymmetric", {"coords": "asymmetric"}),
        ("--border constant --fill 9 --dtype float32", {"border": "constant", "fill": 9, "dtype": "float32"}),
        ("--linear-light", {"linear_light": True}),
        ("--labels", {"labels": True}),
    ],
)  # fmt: skip
def test_flags_mean_what_the_keywords_do(pixels, flags, keywords):
    run(f"resize a.png -s 25x47! -o b.npy {flags}")

    np.testing.assert_array_equal(np.load("b.npy"), resizecli.resize(pixels, (47, 25), device="cpu", **keywords))


def test_flags_reach_the_reader_and_the_encoder():
    exif = Image.Exif()
    exif[0x112] = 6
    Image.open("a.png").save("turned.jpg", exif=exif)

    (line,) = records("resize turned.jpg -s 50% -o b.jpg --progressive --dpi 300 --color gray")
    run("resize turned.jpg -s 50% -o c.jpg --no-orient")

    written = Image.open("b.jpg")
    assert (written.size, written.mode, written.info["progressive"], written.info["dpi"]) == (
        (20, 30),
        "L",
        1,
        (300, 300),
    )
    assert line["source_size"] == [40, 60] and size_of("c.jpg") == (30, 20)


@pytest.mark.parametrize(
    ("mode", "flags", "padding"),
    [
        ("RGB", "--fill transparent -o b.png", (0, 0, 0, 0)),
        ("RGB", "--fill #ff000080 -o b.tif", (255, 0, 0, 128)),
        ("L", "--fill transparent -o b.png", (0, 0)),
        ("RGB", "--fill transparent -o b.bmp --color rgb", (255, 255, 255)),
        ("CMYK", "--fill transparent -o b.tif", (0, 0, 0, 0)),
        ("L", "--fill red --color rgb -o b.png", (255, 0, 0)),
    ],
)
def test_a_picture_gains_the_channels_that_its_fill_needs(mode, flags, padding):
    source = Image.open("a.png").convert(mode)
    source.save("a.tif")

    run(f"resize a.tif -s 60 --fit contain {flags}")

    result = Image.open(next(Path().glob("b.*")))
    assert result.getpixel((0, 0)) == padding
    assert np.array_equal(result.crop((0, 10, 60, 50)), source.convert(result.mode))


def test_json_moves_an_annotation():
    dot = np.zeros((40, 60), np.uint8)
    dot[20:24, 32:36] = 255
    Image.fromarray(dot).save("dot.png")

    (line,) = records("crop dot.png --box 20x16+24+12 -s 50% --labels -o b.png")

    (x0, y0), (x1, y1) = np.array([[32, 20], [36, 24]]) * line["scale"] + line["offset"]
    assert Image.open("b.png").getbbox() == (x0, y0, x1, y1)
    assert (line["source"], line["output"], line["status"], line["device"]) == ("dot.png", "b.png", "written", "cpu")


def test_a_note_is_said_once_a_run_and_quiet_says_nothing():
    os.mkdir("in")
    for name in "abc":
        np.save(f"in/{name}.npy", np.zeros((6, 8, 8), np.uint8))

    loud, quiet = run("resize in -s 4 -o out"), run("resize in -s 4 -o other -q")

    assert loud.stderr.count("note:") == 1 and loud.stdout == ""
    assert re.fullmatch(r"resizecli: 3 written \(.* on cpu\)", loud.stderr.splitlines()[-1])
    assert quiet.output == ""


def test_verbose_names_each_file_and_the_device():
    lines = run("resize a.png -s 30 -o b.png -v").stderr.splitlines()

    assert lines[:2] == ["resizecli: running on cpu, as asked", "a.png -> b.png (30x20, cpu, lanczos)"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("resize a.png -o b.png -s 9 --filter lancos", "Did you mean 'lanczos'?"),
        ("resize a.png -o b.png -s 9 --qualty 9", "--quality"),
        ("resze a.png", "Did you mean 'resize'?"),
        ("resize a.png -o b.png -s 0", "above 0"),
        ("resize a.png -o b.png -s big", "800x600"),
        ("resize a.png -o b.png", "no size"),
        ("resize a.png -o b.png -s 9 --shard 4/4", "from 0 to N-1"),
        ("resize a.png -o b.png -s 9 --memory 512", "give a unit"),
        ("resize a.png -o b.png -s 9 --device gpu", "cuda:N"),
        ("resize a.png -o b.png -s 9 --background whte", "whte"),
        ("resize a.png -o b.png -s 9 --labels --filter cubic", "invent values"),
        ("crop a.png -o b.png", "--box"),
    ],
)
def test_bad_usage_says_the_way_out(arguments, message):
    assert message in run(arguments, status=2).stderr
    assert os.listdir() == ["a.png"]


def test_closed_streams_do_not_stop_the_work():
    spawn("resize a.png -s 30 -o b.png --json", preexec_fn=lambda: os.closerange(0, 3))

    assert size_of("b.png") == (30, 20)


def test_cuda_never_falls_back():
    hidden = {**ENVIRONMENT, "CUDA_VISIBLE_DEVICES": "", "RESIZECLI_DEVICE": "cuda"}

    _, errors = spawn("resize a.png -s 9 -o b.png", status=1, env=hidden)

    assert "hint:" in errors and os.listdir() == ["a.png"]


@pytest.mark.parametrize("command", ["resize", "crop"])
def test_help_has_examples_and_then_the_everyday_flags(command):
    text = CliRunner().invoke(cli, [command, "--help"], terminal_width=110).output

    assert re.findall(r"^(\w+):$", text, re.MULTILINE)[:3] == ["Examples", "Everyday", "Geometry"]


def test_help_and_completion_import_nothing_heavy():
    completing = {"_RESIZECLI_COMPLETE": "bash_complete", "COMP_WORDS": "resizecli resize --fit co", "COMP_CWORD": "3"}

    assert spawn("--help", LIST_IMPORTS)[0].endswith("heavy:\n")
    assert spawn("", LIST_IMPORTS, env=ENVIRONMENT | completing)[0] == "plain,cover\nplain,contain\nheavy:\n"


def test_one_jpeg_needs_only_numpy():
    picture("a.jpg")
    run("resize a.jpg -s 9 -o b.jpg")

    command = "resize a.jpg -s 9 -o b.jpg --device auto"
    in_one_process = "from resizecli.batch.runners import children; children.START = 'thread'\n"

    assert spawn(command, LIST_IMPORTS)[0] == "heavy:\n"
    assert spawn(command, in_one_process + LIST_IMPORTS)[0] == "heavy: numpy\n"


def on_a_terminal(command, columns, **environment):
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, columns))
    at_once = "from resizecli.cli import report; report._PATIENCE = 0"
    environment = {**ENVIRONMENT, "TERM": "xterm", "NO_COLOR": "", **environment}
    process = start(command, at_once, stderr=theirs, env=environment)
    os.close(theirs)
    shown = b""
    with suppress(OSError):
        while data := os.read(ours, 4096):
            shown += data
    process.communicate()
    os.close(ours)
    return shown.decode()


@pytest.mark.parametrize("columns", [24, 120])
def test_the_bar_fits_one_line_and_names_stay_text(columns):
    pictures("in", 4)
    Path("in/scan[red]\x1b[2J.jpg").touch()

    shown = on_a_terminal("resize in -s 9 -o out", columns)

    bars = [re.sub(r"\x1b\[[\d;]*m", "", line) for line in shown.split("\r\x1b[2K") if "/5" in line]
    assert bars and all(len(bar) < columns and "\n" not in bar for bar in bars)
    assert r"in/scan[red]\x1b[2J.jpg: " in shown and "\x1b[31m" in shown


def test_no_color():
    shown = on_a_terminal("resize a.png missing.png -s 9 -o out", 80, NO_COLOR="1")

    assert "missing.png" in shown and not re.search(r"\x1b\[[\d;]*m", shown)
