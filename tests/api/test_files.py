"""`load` and `resize_files`."""

import gc
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps

import resizecli
from resizecli.formats.jpeg.codec import JpegReader
from tests import shell
from tests.api.libraries import Tensor

PHOTOS = sorted((Path(__file__).parents[2] / "sample_data/photos").glob("*.jpg"))
NORMALIZED = {"stack": True, "out_layout": "NCHW", "mean": (0.4, 0.5, 0.6), "std": 0.25}


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_load_gives_what_the_command_writes_by_a_reduced_decode(monkeypatch):
    shell.run("resize -s 40x30 --fit cover --format npy -o out/", *PHOTOS)
    reductions, decode = [], JpegReader.decode
    monkeypatch.setattr(JpegReader, "decode", lambda *given: reductions.append(given[2]) or decode(*given))

    loaded = resizecli.load([str(PHOTOS[0]), PHOTOS[1], PHOTOS[2].read_bytes()], (30, 40), fit="cover", threads=2)

    np.testing.assert_array_equal(loaded, [np.load(f"out/{path.stem}.npy") for path in PHOTOS])
    assert len(reductions) == 3 and min(reductions) > 1


@pytest.mark.parametrize("orientation", range(1, 9))
def test_pictures_are_loaded_upright(orientation):
    pixels, exif = shell.picture("a.png"), Image.Exif()
    exif[274] = orientation
    Image.fromarray(pixels).save("a.png", exif=exif)

    np.testing.assert_array_equal(upright := resizecli.load("a.png"), ImageOps.exif_transpose(Image.open("a.png")))
    np.testing.assert_array_equal(resizecli.load("a.png", orient=False), pixels)
    assert upright.flags.writeable


def test_every_kind_of_picture_joins_one_normalised_batch(device):
    names = {"RGB": "a.jpg", "L": "b.jpg", "CMYK": "c.jpg", "RGBA": "d.png", "P": "e.gif"}
    for mode, name in names.items():
        Image.open(PHOTOS[0]).resize((96, 64)).convert(mode).save(name)
    small = [Image.open(name).convert("RGB").resize((60, 50), Image.BILINEAR) for name in names.values()]
    out = np.zeros((5, 3, 50, 60), "f2")

    resizecli.load(list(names.values()), (50, 60), **NORMALIZED, filter="linear", device=device, out=Tensor(out))

    levels = (out.transpose(0, 2, 3, 1) * 0.25 + NORMALIZED["mean"]) * 255
    assert abs(levels - np.stack(small)).max() < 4


def test_a_gpu_decodes_and_keeps_the_results(emulator):
    shell.pictures("in", 3)
    paths = sorted(Path("in").iterdir())
    on_gpu = resizecli.load(paths, (20, 20), **NORMALIZED, device="cuda")
    before = emulator.jpeg_calls.total()
    resizecli.load(paths, (20, 20), device="cuda")

    assert emulator.jpeg_calls.total() >= before + 3
    np.testing.assert_allclose(on_gpu.get(), resizecli.load(paths, (20, 20), **NORMALIZED), atol=0.1)


def test_volumes_and_gray_pictures_have_only_their_own_axes():
    volume = np.random.default_rng(0).integers(0, 999, (6, 2, 8, 10), "u2")
    tifffile.imwrite("a.tif", volume, imagej=True, metadata={"axes": "ZCYX"})
    Image.new("L", (9, 7)).save("b.png")

    np.testing.assert_array_equal(resizecli.load("a.tif", out_layout="DCHW"), volume)
    assert resizecli.load("a.tif", (3, 4, 5)).shape == (3, 4, 5, 2)
    assert (resizecli.load("b.png").shape, resizecli.load("b.png", out_layout="CHW").shape) == ((7, 9), (1, 7, 9))


def test_a_failure_names_its_file():
    Path("cut--short.jpg").write_bytes(PHOTOS[0].read_bytes()[:3000])
    Image.new("L", (9, 9)).save("gray.png")

    with pytest.raises(resizecli.FormatError, match=r"^cut--short\.jpg: truncated"):
        resizecli.load([*PHOTOS, "cut--short.jpg"], (9, 9))
    with pytest.raises(resizecli.FormatError, match=r"^source 1: not an image"):
        resizecli.load([PHOTOS[0], b"text"])
    with pytest.raises(resizecli.RequestError, match=r"^gray\.png: .*color='rgb'"):
        resizecli.load([PHOTOS[0], "gray.png"], (9, 9), stack=True, threads=1)
    with pytest.raises(FileNotFoundError, match=r"absent\.jpg"):
        resizecli.load("absent.jpg")


def test_the_folder_job_gives_the_commands_records_and_leaves_the_process_alone():
    shell.pictures("in", 2)
    Path("in/bad.jpg").write_text("text")
    handler, frozen = signal.getsignal(signal.SIGINT), gc.get_freeze_count()

    records = resizecli.resize_files(
        Path("in"), size=["20", "10x"], output="out/", format="png", no_enlarge=True, antialias=False, orient=True,
        quality=None, device="cpu",
    )  # fmt: skip

    assert signal.getsignal(signal.SIGINT) is handler and gc.get_freeze_count() <= frozen
    assert sorted(record["status"] for record in records) == ["failed"] * 2 + ["written"] * 4
    again = shell.records("resize in -s 20 -s 10x -o out/ --format png --no-enlarge --no-antialias", status=1)
    assert {it["output"]: it["bytes"] for it in again if it["status"] == "skipped"} == {
        it["output"]: it["bytes"] for it in records if it["status"] == "written"
    }


@pytest.mark.parametrize(
    ("flags", "kind", "message"),
    [
        ({"sise": 9}, TypeError, "'sise'"),
        ({"size": (800, 600)}, resizecli.RequestError, "one size or several"),
        ({"size": 9, "fit": "covr"}, resizecli.RequestError, "`fit`.*Did you mean 'cover'"),
        ({"size": 9, "in_place": True}, resizecli.RequestError, "both say where results go"),
    ],
)
def test_the_folder_job_raises_what_the_command_refuses(flags, kind, message):
    with pytest.raises(kind, match=message):
        resizecli.resize_files(PHOTOS, output="out/", **flags)
    assert not os.path.exists("out")


def test_ctrl_c_in_a_script_with_no_main_guard_leaves_no_worker_or_temporary(tmp_path):
    shell.pictures("in", 40)
    Path("script.py").write_text("import resizecli\nresizecli.resize_files('in', size=3000, output='out/', jobs=2)")
    script = subprocess.Popen(
        [sys.executable, "script.py"], env=shell.ENVIRONMENT, stderr=subprocess.PIPE, process_group=0,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )  # fmt: skip
    while not list(Path().glob("out/0*.jpg")):
        assert script.poll() is None
        time.sleep(0.01)

    os.killpg(script.pid, signal.SIGINT)

    assert script.communicate()[1].endswith(b"KeyboardInterrupt\n")
    assert all(name[0] == "0" and shell.size_of(f"out/{name}") == (3000, 2250) for name in shell.tree("out"))
    users = [link for link in Path("/proc").glob("[0-9]*/cwd") if os.path.realpath(link) == str(tmp_path.resolve())]
    assert [link.parent.name for link in users] == [str(os.getpid())]
