"""Every way of storing an array gives the same regions, and none gives a wrong one when the file is cut short."""

import io

import numpy as np
import pytest
import tifffile

from resizecli.errors import FormatError
from resizecli.formats.files import open_source
from resizecli.formats.nifti import gzipped
from resizecli.formats.options import ReadOptions
from resizecli.locations import Piped
from tests.volumes import load, noise

GRAY, COLOR = noise((5, 37, 41, 1)), noise((2, 37, 41, 3), "uint8")


def tiff(pixels, **arguments):
    stream = io.BytesIO()
    stored = np.moveaxis(pixels, -1, 1) if arguments.get("planarconfig") == "separate" else pixels.squeeze()
    tifffile.imwrite(stream, stored, **arguments)
    return stream.getvalue(), pixels


def npy(pixels, order):
    stream = io.BytesIO()
    np.save(stream, pixels.astype(">u2", order=order))
    return stream.getvalue(), pixels


def nifti(compress):
    import gzip

    data = pytest.importorskip("nibabel").Nifti1Image(GRAY[..., 0].T, np.eye(4)).to_bytes()
    return gzip.compress(data) if compress else data, GRAY


def pillow(pixels, compression):
    """libtiff puts each page's tags after its pixels."""
    from PIL import Image

    stream = io.BytesIO()
    first, *rest = map(Image.fromarray, pixels)
    first.save(stream, "TIFF", save_all=True, append_images=rest, compression=compression)
    return stream.getvalue(), pixels


FILES = {
    "pages": lambda: tiff(GRAY, metadata=None),
    "shaped": lambda: tiff(GRAY, byteorder=">"),
    "imagej": lambda: tiff(GRAY, imagej=True, metadata={"axes": "ZYX"}),
    "imagej-deflate": lambda: tiff(GRAY, imagej=True, compression="zlib", metadata={"axes": "ZYX"}),
    "ome": lambda: tiff(GRAY, ome=True, bigtiff=True, metadata={"axes": "ZYX"}),
    "strips": lambda: tiff(GRAY, compression="lzw", predictor=True, rowsperstrip=7),
    "tiles": lambda: tiff(COLOR, tile=(16, 32)),
    "planar": lambda: tiff(COLOR, photometric="rgb", planarconfig="separate"),
    "planar-tiles": lambda: tiff(COLOR, photometric="rgb", planarconfig="separate", tile=(16, 16), compression="zstd"),
    "libtiff": lambda: pillow(COLOR, "tiff_lzw"),
    "npy": lambda: npy(GRAY, "C"),
    "npy-fortran": lambda: npy(GRAY, "F"),
    "nifti": lambda: nifti(False),
    "nifti-gzip": lambda: nifti(True),
}


@pytest.fixture(params=FILES)
def stored(request):
    return FILES[request.param]()


def test_any_region_is_that_part_of_the_whole(stored):
    data, pixels = stored
    rng = np.random.default_rng(0)
    with open_source(Piped(data), ReadOptions()) as reader:
        assert reader.streams
        np.testing.assert_array_equal(reader.read(), pixels, strict=True)
        for _ in range(30):
            ends = [
                sorted(rng.choice(n + 1, 2, replace=False).tolist()) if rng.random() < 0.7 else (0, n)
                for n in pixels.shape
            ]
            region = tuple(slice(*pair) for pair in ends)
            np.testing.assert_array_equal(reader.array()[region], pixels[region], strict=True)


def test_a_cut_file_fails_or_is_whole(stored):
    data, pixels = stored
    cuts = {
        *np.random.default_rng(0).integers(0, len(data), 60).tolist(),
        *range(0, 400, 7),
        *range(len(data) - 900, len(data), 5),
    }
    for cut in cuts:
        try:
            headers, arrays = load(data[:cut])
        except FormatError:
            continue
        assert len(arrays) == 1, cut
        assert headers[0].axes == load(data)[0][0].axes, cut
        np.testing.assert_array_equal(arrays[0], pixels, strict=True, err_msg=f"cut at {cut}")


def test_a_garbled_header_gives_pixels_or_a_clear_error(stored):
    rng = np.random.default_rng(0)
    for _ in range(60):
        data = np.frombuffer(stored[0], np.uint8).copy()
        data[rng.integers(4, 400, 3)] = rng.integers(0, 256, 3)
        try:
            headers, arrays = load(data.tobytes(), max_pixels=10**6)
        except FormatError as error:
            assert error.hint
        else:
            assert [array.shape for array in arrays] == [header.shape for header in headers]


def test_gzip_seeks_anywhere_with_few_marks(monkeypatch):
    monkeypatch.setattr(gzipped, "_OUTPUT", 1000)
    monkeypatch.setattr(gzipped, "_MOST_MARKS", 8)
    data, packed, rng = (noise(200_000, "uint8") // 32).tobytes(), io.BytesIO(), np.random.default_rng(0)
    gzipped.write(packed, [data], 1)
    stream = gzipped.Inflated(packed)

    for start in rng.integers(0, len(data), 100).tolist():
        stream.seek(start)
        assert stream.read(3000) == data[start : start + 3000]
    assert len(stream._marks) <= 8
