import gc
import io
import sys
import zlib

import imagecodecs
import numpy as np
import pytest
from PIL import Image, ImageDraw

from resizecli.errors import FormatError
from resizecli.formats.common import palette
from resizecli.formats.png import scanlines
from tests.outside import corpus
from tests.pictures import decode, described, encode, noise, opened, png_chunk, saved, smooth, with_chunks

pypng = pytest.importorskip("png")


def by_pypng(data):
    """Expanded, and scaled to fill 8 or 16 bits."""
    reader = pypng.Reader(bytes=data)
    reader.preamble()
    reader.sbit = None
    width, height, rows, info = reader.asDirect()
    pixels = np.array(list(map(list, rows))).reshape(height, width, -1)
    return pixels * (255 // (2 ** info["bitdepth"] - 1) or 1)


@corpus("png/*")
def test_corpus_is_read_and_written_sample_for_sample(path):
    if path.stat().st_size > 20_000:  # Too slow in pure Python.
        expected = np.asarray(opened(path.read_bytes()).convert("RGBA"))
        check = lambda data: np.asarray(opened(data))  # noqa: E731
    else:
        expected, check = by_pypng(path.read_bytes()), by_pypng
    picture = decode(path)

    np.testing.assert_array_equal(picture.pixels, expected)
    np.testing.assert_array_equal(check(encode("png", picture)), expected)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize("samples", [1, 2, 3, 4])
@pytest.mark.parametrize("size", [(1, 1), (1, 9), (9, 1), (23, 31)])
@pytest.mark.parametrize("progressive", [False, True])
def test_every_layout_is_exact(dtype, samples, size, progressive):
    for pixels in noise(*size, samples, dtype=dtype), smooth(*size, samples, dtype):
        data = encode("png", pixels, progressive=progressive)
        assert bool(opened(data).info.get("interlace")) == progressive
        np.testing.assert_array_equal(by_pypng(data), pixels)
        np.testing.assert_array_equal(decode(data).pixels, pixels)


def test_paeth_is_right_for_every_three_neighbours():
    left, above = (axis.ravel() for axis in np.mgrid[:256, :256])
    for corner in range(256):
        rows = np.array([np.r_[np.full(65536, corner), above], np.r_[left, np.zeros(65536)]], np.uint8)
        a, b, c = (np.abs(left + above - corner - each) for each in (left, above, corner))
        expected = np.where((a <= b) & (a <= c), left, np.where(b <= c, above, corner))
        assert (-scanlines._filter(rows, 65536, 4)[1, 65537:] == expected).all()


def test_photographs_and_screenshots_are_both_small():
    photo = smooth(300, 400) + noise(300, 400, 3) // 32
    screenshot = Image.new("RGB", (600, 400), "white")
    for line in range(24):
        ImageDraw.Draw(screenshot).text((8, 16 * line), f"{line**7} quick brown foxes " * 3, "navy", font_size=13)

    for pixels in photo, np.asarray(screenshot):
        assert len(encode("png", pixels)) < 1.08 * len(saved(pixels, "PNG"))
    sizes = [len(encode("png", photo, compression=name)) for name in ("none", "fast", "best")]
    assert sizes[0] > photo.size > sizes[1] > sizes[2]


@pytest.mark.parametrize("bits", [1, 2, 4, 8])
def test_labels_keep_palette_and_ids(bits):
    ids = noise(13, 17) >> 8 - bits
    image = Image.fromarray(ids, "P")
    image.putpalette(noise(2**bits, 3).tobytes())
    source = saved(image, "PNG", bits=bits, transparency=1)
    notes = []

    result = opened(encode("png", decode(source, notes, labels=True), labels=True))

    np.testing.assert_array_equal(result, ids)
    assert (result.getpalette(), result.info["transparency"], notes) == (image.getpalette(), 1, [])
    np.testing.assert_array_equal(decode(source, notes).pixels, opened(source).convert("RGBA"))
    assert notes == [palette.EXPANDED]


def test_shallow_gray_labels_are_stored_as_they_were():
    ids, stream = noise(5, 7) >> 4, io.BytesIO()
    pypng.Writer(7, 5, greyscale=True, bitdepth=4).write(stream, ids.tolist())

    rows = pypng.Reader(bytes=encode("png", decode(stream.getvalue(), labels=True), labels=True)).read()[2]

    assert list(map(list, rows)) == ids.tolist()


def test_a_flipped_bit_in_the_pixels_fails_and_in_metadata_is_a_note():
    data = bytearray(with_chunks(saved(noise(9, 9, 3), "PNG"), (b"tEXt", b"Author\0nobody")))
    data[45] ^= 1
    notes = []
    assert not decode(bytes(data), notes).header.metadata.text
    assert "tEXt" in notes[0]

    data[-30] ^= 1
    with pytest.raises(FormatError, match="checksum"):
        decode(bytes(data))


def test_surplus_rows_are_forgiven_and_missing_ones_are_not(capfd):
    start = saved(noise(4, 3), "PNG")[:33]
    whole, short = (start + png_chunk(b"IDAT", zlib.compress(b"\0abc" * n)) + png_chunk(b"IEND", b"") for n in (5, 3))

    assert decode(whole).pixels.tobytes() == b"abc" * 4
    with pytest.raises(FormatError):
        decode(short)
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("rows", [b"\1abc" * 3, b"\x09abc" * 4])
@pytest.mark.parametrize("large", [False, True])
def test_damaged_rows_fail_and_leave_python_sound(rows, large, monkeypatch):
    if large:
        monkeypatch.setattr(scanlines, "_MAX_INFLATED", 0)
    data = saved(noise(4, 3), "PNG")[:33] + png_chunk(b"IDAT", zlib.compress(rows)) + png_chunk(b"IEND", b"")
    gc.collect()
    before = sys.getrefcount(None)
    for _ in range(300):
        with pytest.raises(FormatError, match="damaged"):
            decode(data)
    gc.collect()
    assert sys.version_info >= (3, 12) or sys.getrefcount(None) > before - 150  # From 3.12 on, None is immortal.


def test_colour_chunks_are_kept():
    chunks = [(b"cICP", bytes([9, 16, 0, 1])), (b"gAMA", (100_000).to_bytes(4)), (b"cHRM", bytes(range(32)))]
    result = encode("png", decode(with_chunks(saved(smooth(), "PNG"), *chunks)))
    assert all(png_chunk(*chunk) in result for chunk in chunks)


def test_a_16_bit_animation_keeps_its_depth():
    frames = noise(3, 9, 11, 4, dtype=np.uint16)
    np.testing.assert_array_equal(imagecodecs.apng_decode(encode("png", described(frames, delays=[9] * 3))), frames)


@pytest.mark.parametrize(("own", "expected"), [({}, (300, 300)), ({"dpi": (96, 96)}, (96, 96))])
def test_exif_gives_the_resolution_where_png_does_not(own, expected):
    tags = Image.Exif()
    tags.update({0x11A: 300, 0x11B: 300, 0x128: 2})
    assert opened(encode("jpeg", decode(saved(smooth(), "PNG", exif=tags, **own)))).info["dpi"] == expected
