import os
import tracemalloc

import numpy as np
import pytest
import tifffile
from PIL import Image

import resizecli
from resizecli.batch.worker.pipeline import Worker
from tests.cli.test_pyramid import in_tmp_path, load  # noqa: F401
from tests.ops.test_fusion import each_way, exposures, focus_stack, photo
from tests.ops.test_pyramid import noise
from tests.shell import picture, pictures, run, statuses, tree


def peak_of(command):
    tracemalloc.start()
    try:
        run(command)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@each_way
def test_a_folder_fuses_as_its_arrays_do(by, device):
    arrays = [picture(f"in/{seed}.png", seed=seed) for seed in range(3)]
    picture("in/another scene/a.png", width=9)

    run(f"fuse in --by {by} -o out.png --device {device}")

    np.testing.assert_allclose(load("out.png"), resizecli.fuse(arrays, by), rtol=0, atol=device != "cpu")


def test_one_stack_stands_for_its_planes():
    planes = np.stack(focus_stack(photo()))
    tifffile.imwrite("stack.tif", planes, imagej=True, metadata={"axes": "ZYXS"})

    run("fuse stack.tif --by focus -o out.png")

    np.testing.assert_array_equal(load("out.png"), resizecli.fuse(planes, "focus"))


def test_no_data_is_filled_from_the_other_pictures():
    a, b = np.full((2, 40, 40), 700, np.int16)
    a[5:15, 5:15] = b[10:20, 10:20] = -9999
    for name, values in (("a.tif", a), ("b.tif", b)):
        tifffile.imwrite(name, values)

    run("fuse a.tif b.tif --by focus --nodata -9999 -o out.tif")

    np.testing.assert_array_equal(tifffile.imread("out.tif"), np.maximum(a, b), strict=True)


def test_every_picture_and_the_method_count_for_the_journal():
    pictures("in", 3, ".png")
    command, output = "fuse in -o in/{stem}-fused.png", "in/000-fused.png"

    assert [statuses(command)[output] for _ in range(2)] == ["written", "skipped"]
    picture("in/002.png", seed=7)
    assert statuses(command) == {output: "written"}
    os.remove("in/001.png")
    assert statuses(command) == statuses(f"{command} --by focus") == {output: "written"}


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("in small.png -o out.png", 1, "in/002.png and 1 more are 40x30 with 3 channels, and small.png is 20x30"),
        ("in absent.png -o out.png", 1, "absent.png"),
        ("in cut.png -o out.png", 1, "cut.png: truncated"),
        ("small.png -o out.png", 1, "only one picture"),
        ("in -o in/002.png --overwrite", 2, "is the input in/002.png"),
        ("in --in-place", 2, "pass -o"),
        ("in - -o out.png", 2, "pipe"),
    ],
)
def test_bad_input_names_its_cause_and_loses_nothing(arguments, status, message):
    pictures("in", 4, ".png")
    picture("small.png", width=20)
    picture("cut.png")
    os.truncate("cut.png", 2000)
    before = tree(".")

    assert message in run(f"fuse {arguments}", status=status, stdin=b"x").stderr
    assert tree(".") == before


@each_way
def test_memory_does_not_grow_with_the_number_of_pictures(by):
    pictures("few", 3, ".bmp", 300, 200)
    pictures("many", 12, ".bmp", 300, 200)
    run(f"fuse few --by {by} -o warm.bmp")

    few, many = (peak_of(f"fuse {folder} --by {by} -o {folder}.bmp") for folder in ("few", "many"))

    assert many - few < 300 * 200 * 3


@pytest.mark.parametrize(
    "command", ["fuse 0.tif 1.npy 2.tif", "fuse 0.tif 1.npy --by focus", "blend 0.tif 1.npy --mask m.png"]
)
def test_streaming_gives_the_same_result_in_less_memory(command, monkeypatch):
    first, second, third = exposures(photo(600, 500))
    tifffile.imwrite("0.tif", first, rowsperstrip=8)
    np.save("1.npy", second)
    tifffile.imwrite("2.tif", third, tile=(64, 64))
    Image.fromarray(noise((6, 5), "uint8")).save("m.png")
    run(f"{command} -o whole.tif")
    monkeypatch.delattr(Worker, "compute")

    peak = peak_of(f"{command} -o streamed.tif --memory 2M")

    np.testing.assert_array_equal(tifffile.imread("streamed.tif"), tifffile.imread("whole.tif"))
    assert peak < 3 << 20


@each_way
def test_a_gpu_streams_too(by, cuda, monkeypatch):
    for seed in range(2):
        tifffile.imwrite(f"{seed}.tif", noise((40, 40, 3), "uint8", seed), rowsperstrip=2)
    run(f"fuse 0.tif 1.tif --by {by} --device cuda -o whole.tif")
    monkeypatch.delattr(Worker, "compute")

    run(f"fuse 0.tif 1.tif --by {by} --device cuda -o streamed.tif --memory 60K")

    np.testing.assert_array_equal(tifffile.imread("streamed.tif"), tifffile.imread("whole.tif"))
