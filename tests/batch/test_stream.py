"""Within a small --memory, a file goes in blocks and comes out byte for byte as it does whole."""

import errno
import os
import subprocess
import sys
import zlib

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image

from resizecli.batch.worker import admission, streaming
from resizecli.formats.common.raw import RawArray
from resizecli.formats.nifti import gzipped
from resizecli.formats.png import container, scanlines, top_down
from tests.shell import tree
from tests.volumes import noise, run

VOLUME = noise((24, 60, 80))


@pytest.fixture
def fractions(monkeypatch):
    """The progress that streaming reports."""
    seen, original = [], streaming.stream
    monkeypatch.setattr(streaming, "stream", lambda *given: original(*given[:-1], seen.append))
    return seen


def contents(path):
    return path.read_bytes() if path.is_file() else tree(path)


def compare(fractions, source, output, operation, memory="200K"):
    command, *flags = operation.split()
    run(command, source, *flags, "-o", output)
    expected = contents(output)
    assert not fractions

    run(command, source, *flags, "--memory", memory, "-o", output)

    assert contents(output) == expected
    assert fractions == sorted(fractions)
    assert fractions[-1] == 1


@pytest.mark.parametrize(
    "output", ["a.npy", "a.nii", "a.nii.gz", "a.tif", "a.ome.tif", "a.tif --compression zstd", "a.ome.zarr"]
)
def test_every_format_is_written_in_blocks(output, fractions, tmp_path):
    pytest.importorskip("zarr" if "zarr" in output else "nibabel" if "nii" in output else "numpy")
    name, *flags = output.split()
    tifffile.imwrite(tmp_path / "in.tif", noise((24, 2, 60, 80)), imagej=True, metadata={"axes": "ZCYX"})

    compare(fractions, tmp_path / "in.tif", tmp_path / name, " ".join(["resize -s 50x41x17", *flags]))

    assert len(fractions) > 4


@pytest.mark.parametrize("source", ["in.nii", "in.nii.gz", "in.tif", "in.zarr"])
def test_every_format_is_read_in_blocks(source, fractions, tmp_path):
    pytest.importorskip("zarr" if "zarr" in source else "nibabel" if "nii" in source else "numpy")
    np.save(tmp_path / "in.npy", VOLUME)
    run("resize", tmp_path / "in.npy", "-s", "100%", "--compression", "fast", "-o", tmp_path / source)

    compare(fractions, tmp_path / source, tmp_path / "out.npy", "resize -s 90x70x30")


@pytest.mark.parametrize(("size", "output"), [("3x2x2", "out.npy"), ("4x4x60", "out.nii.gz"), ("60x50x2", "out.tif")])
def test_a_strong_shrink_reads_the_file_at_most_twice(size, output, fractions, tmp_path, monkeypatch):
    pixels, source, counts, read = noise((120, 100, 120)), tmp_path / "in.npy", [], RawArray.read
    np.save(source, pixels)

    def counting(array, *arguments):
        block = read(array, *arguments)
        counts.append(block.nbytes * (array.stream.name == str(source)))
        return block

    monkeypatch.setattr(RawArray, "read", counting)
    compare(fractions, source, tmp_path / output, f"resize -s {size}", "400K")

    assert 2 * pixels.nbytes <= sum(counts) <= 3 * pixels.nbytes  # The run in memory read it once.


@pytest.mark.parametrize("operation", ["resize -s 50%", "crop --box 80x60x12+0+0+0"])
def test_a_gzipped_source_is_inflated_once_and_its_checksum_heeded(operation, tmp_path, monkeypatch):
    source, counts, inflate = tmp_path / "in.nii.gz", [], gzipped.Inflated._next
    np.save(tmp_path / "in.npy", VOLUME)
    run("resize", tmp_path / "in.npy", "-s", "100%", "-o", source)
    monkeypatch.setattr(gzipped.Inflated, "_next", lambda *given: counts.append(inflate(*given)) or counts[-1])

    run(*operation.split(), source, "--memory", "100K", "-o", tmp_path / "out.npy")

    assert VOLUME.nbytes < sum(map(len, counts)) < 1.1 * VOLUME.nbytes
    data = bytearray(source.read_bytes())
    data[-6] ^= 1
    source.write_bytes(data)
    assert "damaged" in run(*operation.split(), source, "--memory", "100K", "-o", tmp_path / "bad.npy", status=1)
    assert not (tmp_path / "bad.npy").exists()


@pytest.mark.parametrize(
    "operation",
    [
        "resize -s 50%x50%x50% --border wrap",
        "resize -s 40x40x10 --roi 70,-5,2:3,50.5,20 --border constant --fill 9",
        "resize -s 30% --dtype uint8 --range auto",
        "resize -s 30x30x7 --labels",
        "crop --box 90x50x20+-5+20+10 --fill 7",
        "crop --corners 70,50,20:3,4,5",
    ],
)
def test_every_operation_streams(operation, fractions, device, tmp_path):
    np.save(tmp_path / "in.npy", VOLUME // 2 + 99)

    compare(fractions, tmp_path / "in.npy", tmp_path / "out.npy", f"{operation} --device {device}", "400K")


@pytest.mark.parametrize("output", ["out.tif", "out.png", "out.jpg"])
@pytest.mark.parametrize("planar", [False, True])
def test_one_large_turned_plane_streams(output, planar, fractions, tmp_path):
    pixels = noise((4, 300, 410) if planar else (300, 410, 4), "uint8")
    arguments = {"planarconfig": "separate" if planar else "contig", "extratags": [(274, 3, 1, 6, True)]}
    tifffile.imwrite(tmp_path / "in.tif", pixels, photometric="rgb", tile=(32, 32), compression="zlib", **arguments)

    compare(fractions, tmp_path / "in.tif", tmp_path / output, "resize -s 60%")

    assert len(fractions) > 4


@pytest.fixture
def banded_png(monkeypatch, tmp_path):
    """A PNG that counts as large, and the heights of the bands that are decoded from it."""
    monkeypatch.setattr(container, "_LARGE", 0)
    monkeypatch.setattr(top_down, "_BAND_BYTES", 5000)
    heights, unfilter = [], top_down.unfilter
    monkeypatch.setattr(top_down, "unfilter", lambda rows, *more: heights.append(len(rows)) or unfilter(rows, *more))
    return tmp_path / "in.png", heights


@pytest.mark.parametrize(("dtype", "samples"), [("uint8", 3), ("uint16", 4)])
@pytest.mark.parametrize(
    ("operation", "passes"),
    [("resize -s 40%", 1), ("resize -s 3", 1), ("crop --box 90x50+5+120", 1), ("crop --corners 209,399:0,0", 2)],
)
def test_a_large_png_is_read_from_the_top(operation, passes, dtype, samples, banded_png, fractions, tmp_path):
    (source, heights), pixels = banded_png, noise((400, 210, samples), dtype)
    source.write_bytes(imagecodecs.png_encode(pixels))
    run("resize", source, "-s", "100%", "-o", tmp_path / "whole.npy")
    np.testing.assert_array_equal(np.load(tmp_path / "whole.npy"), pixels)

    compare(fractions, source, tmp_path / "out.tif", operation)

    assert sum(heights) == 400 * (2 + passes)


def test_a_large_png_streams_into_one_size_even_if_it_would_fit(banded_png, fractions, tmp_path, monkeypatch):
    monkeypatch.setattr(admission, "_LARGE", 0)
    source, heights = banded_png
    source.write_bytes(imagecodecs.png_encode(noise((400, 210, 3), "uint8")))

    run("resize", source, "-s", "50", "-s", "70", "-o", f"{tmp_path}/two/")
    assert not fractions
    run("resize", source, "-s", "50", "-o", tmp_path / "a.jpg")

    assert fractions
    assert sum(heights) == 2 * 400


@pytest.mark.parametrize("damage", ["checksum", "rows"])
def test_damage_below_a_crop_of_a_large_png_is_found(damage, banded_png, tmp_path):
    source, _ = banded_png
    rows = zlib.compress(bytes(301 * (399 if damage == "rows" else 400)), 0)
    parts = [*scanlines.image_header(100, 400, 8, scanlines.RGB, 0), *scanlines.chunk(b"IDAT", rows[:60000])]
    data = bytearray(b"".join([*parts, *scanlines.chunk(b"IDAT", rows[60000:]), *scanlines.chunk(b"IEND")]))
    data[-99] ^= damage == "checksum"
    source.write_bytes(data)

    assert "damaged" in run("crop", source, "--box", "9x9+0+0", "--memory", "50K", "-o", tmp_path / "a.tif", status=1)
    assert not (tmp_path / "a.tif").exists()


def test_a_small_picture_streams_into_a_large_one(fractions, tmp_path):
    Image.fromarray(noise((30, 40, 3), "uint8")).save(tmp_path / "in.png")

    compare(fractions, tmp_path / "in.png", tmp_path / "out.tif", "resize -s 600")


def test_a_folder_of_slices_streams(fractions, tmp_path):
    (tmp_path / "scan").mkdir()
    for number, plane in enumerate(VOLUME):
        tifffile.imwrite(tmp_path / f"scan/{number}.tif", plane)

    compare(fractions, tmp_path / "scan", tmp_path / "out.tif", "resize --stack -s 50%x50%x50%")


def test_values_that_do_not_fit_are_found_before_anything_is_written(tmp_path):
    pixels = np.zeros_like(VOLUME)
    pixels[-1, -1, -1] = 300
    np.save(tmp_path / "in.npy", pixels)

    said = run(
        "resize",
        tmp_path / "in.npy",
        "-s",
        "50%",
        "--dtype",
        "uint8",
        "--memory",
        "50K",
        "-o",
        tmp_path / "o.npy",
        status=1,
    )

    assert "--range" in said
    assert not (tmp_path / "o.npy").exists()


@pytest.mark.skipif(sys.platform != "linux", reason="the peak is in kilobytes only on Linux")
@pytest.mark.parametrize("shape", [(200, 1000, 1000), (14000, 14000)])
def test_the_peak_is_the_budget_and_not_the_file(shape, tmp_path):
    np.lib.format.open_memmap(tmp_path / "in.npy", "w+", np.uint16, shape).flush()  # 400 MB, but sparse.
    size = "25%x25%x25%" if len(shape) > 2 else "25%"
    script = (
        "import atexit, resource, resizecli.cli\n"
        "atexit.register(lambda: print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss))\n"
        "resizecli.cli.main()"
    )
    flags = ["-s", size, "--memory", "32M", "-j", "1", "--device", "cpu", "-o", tmp_path / "out.tif"]

    done = subprocess.run(
        [sys.executable, "-c", script, "resize", tmp_path / "in.npy", *flags], capture_output=True, check=True
    )

    assert 32 * 10**6 < int(done.stdout) * 1024 < (32 + 200) * 10**6


def test_a_small_crop_of_a_large_file_reads_only_its_box(fractions, tmp_path):
    volume = np.lib.format.open_memmap(tmp_path / "in.npy", "w+", np.uint16, (100, 500, 500))
    volume[50:74, 100:160, 200:280] = VOLUME
    volume.flush()

    run("crop", tmp_path / "in.npy", "--box", "80x60x24+200+100+50", "-o", tmp_path / "out.npy")

    assert fractions == [1]
    np.testing.assert_array_equal(np.load(tmp_path / "out.npy"), VOLUME)


@pytest.mark.parametrize("meddle", [lambda path: np.save(path, VOLUME[::-1]), lambda path: path.rename(f"{path}.old")])
@pytest.mark.parametrize("memory", ["100K", "1G"])
def test_a_source_that_changes_while_it_is_read_fails(meddle, memory, monkeypatch, tmp_path):
    np.save(source := tmp_path / "in.npy", VOLUME)
    os.utime(source, ns=(0, 0))
    read, meddling = RawArray.read, [meddle]
    monkeypatch.setattr(RawArray, "read", lambda *given: (read(*given), meddling and meddling.pop()(source))[0])

    said = run("resize", source, "-s", "50%", "--memory", memory, "-o", tmp_path / "out.npy", status=1)

    assert "it changed during the run" in said and not (tmp_path / "out.npy").exists()


def test_a_read_error_while_streaming_is_blamed_on_the_source(monkeypatch, tmp_path):
    def failing(*_):
        raise OSError(errno.EIO, "Input/output error")

    np.save(tmp_path / "in.npy", VOLUME)
    monkeypatch.setattr(RawArray, "read", failing)

    said = run("resize", tmp_path / "in.npy", "-s", "50%", "--memory", "100K", "-o", tmp_path / "out.npy", status=1)

    assert "in.npy: cannot be read: Input/output error" in said
