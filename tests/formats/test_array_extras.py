"""What TIFF, NIfTI, .npy and Zarr hold beside their pixels is named, and a file with nothing more says nothing."""

import gzip
import io
import itertools
import os
import shutil
import time
import tracemalloc
from pathlib import Path

import nibabel
import numpy as np
import pytest
import tifffile
from PIL import Image

from resizecli.errors import FormatError
from resizecli.formats.common.raw import RawArray
from resizecli.formats.files import open_source
from resizecli.formats.options import ReadOptions
from tests.pictures import location
from tests.volumes import load, noise, run

FAULTS = Path(__file__).parents[1] / "faults"
GRAY, COLOR, STACK = noise((40, 48), "uint8"), noise((40, 48, 3), "uint8"), noise((6, 16, 24))
BULK = noise(6000, "uint8").tobytes()


def opened(source, **options):
    return open_source(location(source), ReadOptions(**options))


def extras(source, **options):
    with opened(source, **options) as reader:
        return reader.extras()


def tiff(*pages, **for_file):
    """Each page is its pixels and the arguments to write them with."""
    stream = io.BytesIO()
    with tifffile.TiffWriter(stream, **for_file) as writer:
        for pixels, arguments in pages:
            writer.write(pixels, **arguments)
    return stream.getvalue()


def tagged(code, value, kind=7):
    return {"extratags": [(code, kind, len(value), value, True)], "metadata": None}


def npy(array):
    stream = io.BytesIO()
    np.save(stream, array)
    return stream.getvalue()


def nifti():
    return nibabel.Nifti1Image(STACK, np.eye(4)).to_bytes()


def ome_with(element):
    data = tiff((STACK, {"metadata": {"axes": "ZYX"}}), ome=True)
    xml = tifffile.TiffFile(io.BytesIO(data)).ome_metadata
    return tiff((STACK, {"description": xml.replace(*element), "metadata": None}))


def with_hidden_bytes():
    """An editor pointed a tag elsewhere, and left what it held."""
    data = bytearray(tiff((GRAY, tagged(65001, BULK))))
    entry = tifffile.TiffFile(io.BytesIO(data)).pages.first.tags[65001].offset
    data[entry + 4 : entry + 8] = (1).to_bytes(4, "little")
    return bytes(data)


PLAIN = {"metadata": None}
WITH_EXTRAS = {
    "layers": lambda: tiff((COLOR, tagged(37724, b"Adobe Photoshop Document Data Block\0"))),
    "Photoshop paths": lambda: tiff((COLOR, tagged(34377, b"8BIM\x07\xd0\0\0\0\0\0\2ab", 1))),
    "map coordinates": lambda: tiff((GRAY, tagged(33550, (30.0, 30.0, 0.0), 12))),
    "unknown data in TIFF tag 65001": lambda: tiff((GRAY, PLAIN), (GRAY, tagged(65001, BULK))),
    "bytes of unknown data after": lambda: tiff((GRAY, {})) + BULK[:300],
    "bytes of unknown data": with_hidden_bytes,
    "stored levels": lambda: tiff((GRAY, {"subifds": 1}), (GRAY[::2, ::2], {"subfiletype": 1}), bigtiff=True),
    "a transparency mask": lambda: tiff((GRAY, PLAIN), (GRAY[::2] > 9, {"subfiletype": 4, "photometric": 4, **PLAIN})),
    "overlays": lambda: tiff((GRAY, {"metadata": {"Overlays": [b"Iout" + bytes(60)]}}), imagej=True),
    "ROIs": lambda: ome_with(("</OME>", '<ROI ID="ROI:0"><Union/></ROI></OME>')),
    "further arrays": lambda: npy(GRAY) + npy(COLOR),
    "300 bytes of unknown data after the pixels": lambda: nifti() + BULK[:300],
    "6,000 bytes of unknown data after the pixels": lambda: gzip.compress(nifti() + BULK),
}


@pytest.mark.parametrize("name", WITH_EXTRAS)
def test_further_content_is_named_and_the_pixels_are_still_read(name):
    with opened(WITH_EXTRAS[name]()) as reader:
        (found,) = reader.extras()
        pixels = reader.read().squeeze()

    assert name in found
    assert any(np.array_equal(pixels, expected) for expected in (GRAY, COLOR, [GRAY, GRAY], STACK, STACK.T))


def test_ordinary_files_have_no_extras():
    many = noise((300, 8, 8, 3), "uint8")
    layouts = ({}, {"compression": "zlib"}, {"tile": (16, 16)}, {"rowsperstrip": 3, "resolution": (3, 7)})
    kinds = ({}, {"bigtiff": True}, {"byteorder": ">"}, {"ome": True}, {"imagej": True})
    files = [tiff((pixels, layout), **kind) for pixels, layout, kind in itertools.product((GRAY, many), layouts, kinds)]
    for compression in ("raw", "tiff_lzw", "jpeg"):
        stream, exif = io.BytesIO(), Image.Exif()
        exif[315] = "An artist"
        page = Image.fromarray(COLOR)
        page.save(stream, "TIFF", compression=compression, exif=exif, save_all=True, append_images=[page] * 3)
        files.append(stream.getvalue())
    files += [npy(GRAY), nifti(), nifti() + bytes(160), gzip.compress(nifti())]
    files.append(gzip.compress(nifti()[:900]) + gzip.compress(nifti()[900:]))

    assert [extras(data) for data in files] == [[]] * len(files)


@pytest.mark.parametrize("suffix", [".tif", ".ome.tif", ".nii", ".nii.gz", ".npy", ".ome.zarr"])
def test_results_have_no_extras(suffix, tmp_path):
    nibabel.save(nibabel.Nifti1Image(STACK, np.diag([2, 3, 4, 1])), tmp_path / "in.nii")

    run("resize", tmp_path / "in.nii", "-s", "50%", "-o", tmp_path / f"out{suffix}")

    assert extras(tmp_path / f"out{suffix}") == []


def test_what_a_choice_leaves_out_is_an_extra():
    two = tiff((STACK, {}), (COLOR, {}))

    assert extras(two, series=1) == ["other series"]
    assert extras(tiff((STACK, {})), page=2) == ["other pages"]
    assert extras(tiff((GRAY, {})), page=0, series=0) == []
    assert extras(WITH_EXTRAS["map coordinates"](), axes="XY") == ["map coordinates"]


def test_a_stack_has_the_extras_of_its_slices(tmp_path):
    (tmp_path / "0.tif").write_bytes(tiff((GRAY, {})))
    (tmp_path / "1.tif").write_bytes(WITH_EXTRAS["map coordinates"]())

    assert extras(tmp_path, stack=True) == ["map coordinates"]


def test_pyramids_are_more_than_their_first_picture(tmp_path):
    np.save(tmp_path / "in.npy", GRAY)
    run("pyramid", tmp_path / "in.npy", "-o", tmp_path / "bands.tif")
    run("pyramid", tmp_path / "in.npy", "--kind", "gaussian", "-o", tmp_path / "levels.ome.zarr")
    (tmp_path / "levels.ome.zarr/labels").mkdir()
    (tmp_path / "levels.ome.zarr/tables").mkdir()

    assert extras(tmp_path / "bands.tif") == ["a pyramid manifest"]
    assert extras(tmp_path / "levels.ome.zarr") == ["stored levels", "label images", "the member 'tables'"]


def raw_in(where, **arguments):
    """As cameras write it: a preview comes first."""
    preview = (COLOR, {"subfiletype": 1, **PLAIN} | ({"subifds": 1} if where == "sub-page" else {}))
    return tiff(preview, (STACK[0], arguments | PLAIN))


def with_compression(data, code):
    data = bytearray(data)
    at = tifffile.TiffFile(io.BytesIO(data)).pages[1].tags[259].valueoffset
    data[at : at + 2] = code.to_bytes(2, "little")
    return bytes(data)


RAWS = {
    "DNG": lambda: (FAULTS / "raw.dng").read_bytes(),
    "a colour filter array in a sub-page": lambda: raw_in("sub-page", photometric="cfa"),
    "a colour filter array in a later page": lambda: raw_in("page", photometric="cfa"),
    "Nikon's compression": lambda: with_compression(raw_in("page"), 34713),
    "CR2": lambda: (lambda data: b"II*\0\x10\0\0\0CR\2\0\0\0\0\0" + data[8:])(tiff((GRAY, PLAIN))),
    "ORF": lambda: b"IIRO" + tiff((GRAY, PLAIN))[4:],
}


@pytest.mark.parametrize("kind", RAWS)
def test_a_camera_raw_is_refused_under_any_suffix(kind, tmp_path):
    (tmp_path / "in.tif").write_bytes(data := RAWS[kind]())

    assert "camera raw" in run("resize", tmp_path / "in.tif", "-s", "50%", "--in-place", status=1)
    assert (tmp_path / "in.tif").read_bytes() == data


def test_a_description_that_libvips_copied_onto_levels_is_ignored():
    with opened(FAULTS / "stale-description-pyramid.tif") as reader:
        assert ([header.shape for header in reader.headers], reader.notes) == ([(450, 600, 3)], [])
        assert reader.extras() == ["stored levels"]
        with Image.open(FAULTS / "stale-description-pyramid.tif") as expected:
            np.testing.assert_array_equal(reader.read(), expected)


@pytest.mark.parametrize("dialect", [{}, {"imagej": True}, {"ome": True}])
def test_so_is_a_description_in_any_dialect(dialect):
    stated = {"description": tifffile.TiffFile(io.BytesIO(tiff((GRAY, {}), **dialect))).pages.first.description}
    levels = [
        (GRAY[::step, ::step], {"subfiletype": int(step > 1), "tile": (16, 16), **stated, **PLAIN})
        for step in (1, 2, 4)
    ]

    (pixels,) = load(tiff(*levels))[1]

    np.testing.assert_array_equal(pixels[..., 0], GRAY)


@pytest.mark.parametrize("change", [('SizeZ="6"', 'SizeZ="99999999"'), ('PlaneCount="6"', 'PlaneCount="99999999"')])
def test_an_absurd_ome_size_is_refused_before_anything_is_allocated(change):
    data = ome_with(change)
    tracemalloc.start()
    try:
        with pytest.raises(FormatError, match=r"99999999.* 6 pages"):
            load(data)
        assert tracemalloc.get_traced_memory()[1] < 50e6
    finally:
        tracemalloc.stop()


def test_a_boolean_array_stays_boolean(tmp_path):
    mask = np.zeros((8, 8), np.uint8)
    mask[2:6, :4] = 255  # As C programs may write True.
    np.save(tmp_path / "in.npy", mask.view(bool))

    run("resize", tmp_path / "in.npy", "-s", "50%", "-o", tmp_path / "out.npy")
    run("resize", tmp_path / "in.npy", "-s", "100%", "--range", "0:1", "--dtype", "uint8", "-o", tmp_path / "bytes.npy")

    np.testing.assert_array_equal(np.load(tmp_path / "out.npy"), mask[::2, ::2] > 0, strict=True)
    np.testing.assert_array_equal(np.load(tmp_path / "bytes.npy"), mask, strict=True)


@pytest.mark.parametrize("what", ["store", "chunks"])
def test_chunks_that_vanish_are_not_taken_for_blank_ones(what, tmp_path):
    zarr = pytest.importorskip("zarr")
    pixels = STACK.copy()
    pixels[0] = 0  # This chunk is never stored.
    zarr.create_array(tmp_path / "in.zarr", data=pixels, chunks=(1, 16, 24))

    with opened(tmp_path / "in.zarr") as reader:
        np.testing.assert_array_equal(reader.read()[..., 0], pixels)
        if what == "store":
            (tmp_path / "in.zarr").rename(tmp_path / "moved.zarr")
        else:
            shutil.rmtree(tmp_path / "in.zarr/c/3")
            os.utime(
                tmp_path / "in.zarr/c", ns=(0, time.time_ns())
            )  # The file system's clock ticks too slowly for a test.
        with pytest.raises(FormatError, match="changed during the run"):
            reader.read()


def test_a_read_error_while_streaming_is_the_sources(tmp_path, monkeypatch):
    def fail(*_):
        raise OSError(5, "Input/output error")

    np.save(tmp_path / "in.npy", noise((900, 900)))
    monkeypatch.setattr(RawArray, "read", fail)

    said = run("resize", tmp_path / "in.npy", "-s", "50%", "--memory", "1M", "-o", tmp_path / "out.npy", status=1)

    assert "cannot be read: Input/output error" in said
    assert "cannot write" not in said
