"""BMP, PNM, PFM, and still GIF and WebP."""

import struct

import numpy as np
import pytest
from PIL import Image

from resizecli.errors import FormatError
from resizecli.formats import files
from resizecli.formats.options import ReadOptions
from resizecli.locations import Piped
from tests.outside import corpus
from tests.pictures import decode, described, encode, error_between, noise, opened, saved, smooth, visible


@corpus("bmp/*")
def test_bmp_corpus_agrees_with_pillow(path):
    picture = decode(path)
    mode = {1: "L", 3: "RGB", 4: "RGBA"}[picture.header.shape[-1]]

    # Pillow rounds 5-bit samples down.
    np.testing.assert_allclose(
        picture.pixels.squeeze(), opened(path.read_bytes()).convert(mode), atol="565" in path.name
    )
    np.testing.assert_array_equal(opened(encode("bmp", picture)), picture.pixels.squeeze())


@corpus("pnm/*")
def test_pnm_corpus_agrees_with_opencv(path, tmp_path):
    cv2 = pytest.importorskip("cv2")
    picture, expected = decode(path), cv2.imread(str(path), cv2.IMREAD_UNCHANGED)
    (tmp_path / path.name).write_bytes(encode("pfm" if path.suffix == ".pfm" else "pnm", picture, suffix=path.suffix))

    np.testing.assert_array_equal(picture.pixels[..., ::-1].squeeze(), expected)
    np.testing.assert_array_equal(cv2.imread(str(tmp_path / path.name), cv2.IMREAD_UNCHANGED), expected)


@pytest.mark.parametrize("width", [1, 2, 3, 5])
@pytest.mark.parametrize("mode", ["1", "L", "P", "RGB"])
def test_bmp_rows_are_padded(mode, width):
    image = Image.fromarray(noise(3, width, 3)).convert(mode)
    picture = decode(saved(image, "BMP"))
    assert opened(encode("bmp", picture)).convert("RGB").tobytes() == image.convert("RGB").tobytes()


def bmp(width, height, depth, coding, extra, pixels):
    info = struct.pack("<IiiHHI20x", 40, width, height, 1, depth, coding)
    return struct.pack("<2s8xI", b"BM", 54 + len(extra)) + info + extra + pixels


def test_bmp_runs_may_skip_and_stop_early():
    grays = b"".join(bytes([value] * 4) for value in range(8))
    runs = bytes([2, 7, 0, 2, 1, 1, 1, 5, 0, 0, 0, 3, 1, 2, 3, 0, 0, 1])
    expected = [[0, 0, 0, 0], [1, 2, 3, 0], [0, 0, 0, 5], [7, 7, 0, 0]]
    assert decode(bmp(4, 4, 8, 1, grays, runs)).pixels[..., 0].tolist() == expected


def test_bmp_fields_of_ten_bits_keep_their_depth():
    data = bmp(1, 1, 32, 3, struct.pack("<3I", 0x3FF00000, 0xFFC00, 0x3FF), struct.pack("<I", 1023 << 20 | 1))
    assert decode(data).pixels.tolist() == [[[65535, 0, 64]]]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (b"P1 # one\r\n# two\n3 1\n0 11", [255, 0, 0]),
        (b"P2\n3 1\n15\n0 # three\n 5\t15", [0, 85, 255]),
        (b"P3 1 1 255 1 2 3\n", [1, 2, 3]),
        (b"P5 2 1 255\n\n ", [10, 32]),
        (b"P5 1 1 1023\n\3\xff\n", [65535]),
        (b"Pf\n1 2\n1.0\n" + struct.pack(">2f", -1.5, 7), [7, -1.5]),
    ],
)
def test_pnm_spellings(text, expected):
    assert decode(text).pixels.ravel().tolist() == expected


@pytest.mark.parametrize("maxval", [1000, 4095])
def test_pnm_keeps_an_unusual_maximum(maxval):
    source = b"P5\n%d 1\n%d\n" % (maxval + 1, maxval) + np.arange(maxval + 1, dtype=">u2").tobytes()
    assert encode("pnm", decode(source)) == source


def test_pnm_labels_are_not_scaled():
    assert decode(b"P2 2 1 3 1 3\n", labels=True).pixels.ravel().tolist() == [1, 3]


def test_a_run_of_pnm_pictures_is_pages():
    with files.open_source(Piped(b"P5 1 1 255\na" + b"P5 2 1 255\nbc"), ReadOptions()) as reader:
        assert [reader.read(index).tobytes() for index in range(len(reader.headers))] == [b"a", b"bc"]


@pytest.mark.parametrize(("suffix", "samples", "magic"), [(".pgm", 3, b"P5"), (".ppm", 1, b"P6"), (".pbm", 1, b"P5")])
def test_the_suffix_chooses_the_kind_of_pnm(suffix, samples, magic):
    assert encode("pnm", smooth(samples=samples), suffix=suffix)[:2] == magic


@pytest.mark.parametrize("samples", [1, 2, 3, 4])
def test_gif_is_exact_when_the_colours_fit(samples):
    pixels = noise(200, samples)[noise(20, 30) % 200]
    if samples % 2 == 0:
        pixels[..., -1] = np.where(pixels[..., -1] > 99, 255, 0)
    warnings = []

    image = opened(encode("gif", pixels, warnings)).convert(["L", "LA", "RGB", "RGBA"][samples - 1])

    np.testing.assert_array_equal(visible(np.atleast_3d(image)), visible(pixels))
    assert not warnings


@pytest.mark.parametrize("samples", [3, 4])
def test_gif_says_when_colours_are_lost_and_refuses_that_for_labels(samples):
    pixels, warnings = smooth(200, 300, samples), []
    pixels[..., 3:], pixels[:9, :, 3:] = 255, 0

    result = decode(encode("gif", pixels, warnings)).pixels

    # Dithering makes each neighbourhood right, rather than each pixel.
    assert error_between(*(Image.fromarray(visible(each)).reduce(4) for each in (result, pixels))) < 3
    np.testing.assert_array_equal(result[..., 3:], pixels[..., 3:])
    assert "256 colours" in warnings[0]
    with pytest.raises(FormatError, match="--labels"):
        encode("gif", pixels, labels=True)


@pytest.mark.parametrize("format", ["gif", "bmp", "png", "tiff"])
def test_palette_labels_keep_their_ids_in_every_format_with_a_palette(format):
    ids, colors = np.array([[[0], [1]], [[7], [255]]], np.uint8), noise(256, 4) | np.uint8([0, 0, 0, 255])

    data = encode(format, described(ids, palette=colors.tobytes()), labels=True)

    np.testing.assert_array_equal(opened(data), ids[..., 0])
    np.testing.assert_array_equal(opened(data).convert("RGBA"), colors[ids[..., 0]])
    np.testing.assert_array_equal(decode(data, labels=True).pixels, ids)


def test_lossless_webp_stays_lossless_unless_a_quality_is_given():
    pixels = noise(20, 30, 4)
    picture = decode(saved(pixels, "WEBP", lossless=True, exact=True))

    np.testing.assert_array_equal(opened(encode("webp", picture)), pixels)
    assert b"VP8 " in encode("webp", picture, quality=80)


@pytest.mark.parametrize("format", ["jpeg", "webp", "avif", "heic"])
@pytest.mark.parametrize("samples", [1, 3])
def test_quality_trades_bytes_for_error(format, samples):
    pixels = smooth(64, 64, samples) + noise(64, 64, samples) // 16
    low, high = (encode(format, pixels, quality=quality, compression="fast") for quality in (20, 90))
    assert len(low) < len(high)
    assert error_between(decode(low).pixels, pixels) > error_between(decode(high).pixels, pixels)
