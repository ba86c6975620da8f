import itertools
import re
import struct
from functools import partial

import imagecodecs
import numpy as np
import pytest
import simplejpeg
from PIL import Image

from resizecli.errors import FormatError
from resizecli.formats import files
from resizecli.formats.jpeg import scans
from resizecli.formats.options import ReadOptions
from resizecli.locations import Piped
from tests import shell
from tests.outside import corpus
from tests.pictures import DISPLAY_P3, decode, described, encode, error_between, location, noise, opened, saved, smooth


@corpus("jpeg/*", "exif-orientation/*.jpg")
def test_corpus_agrees_with_another_decoder(path):
    picture = decode(path)
    if picture.header.dtype == np.uint16:
        scale = 65535 / (2 ** (picture.header.bits or 16) - 1)
        expected = np.round(imagecodecs.jpeg8_decode(path.read_bytes()) * scale)
    else:
        with Image.open(path) as image:
            expected = np.asarray(image)
            assert picture.header.orientation == image.getexif().get(0x112, 1)
            assert picture.header.metadata.icc == image.info.get("icc_profile")
    np.testing.assert_array_equal(picture.pixels.squeeze(), expected.squeeze())


@pytest.mark.parametrize("reduction", [2, 4, 8])
@pytest.mark.parametrize(("height", "width"), [(1, 33), (67, 131), (64, 32), (35, 3)])
def test_a_reduced_decode_has_the_size_rounded_up(reduction, height, width):
    data = saved(smooth(height, width), "JPEG", quality=95)

    with files.open_source(Piped(data), ReadOptions()) as reader:
        assert reduction in reader.reductions
        assert error_between(reader.read(0, reduction), opened(data).reduce(reduction)) < 4


def eighth(data):
    with files.open_source(Piped(data), ReadOptions()) as reader:
        return reader.read(0, 8)


@pytest.mark.parametrize(("mode", "sampling"), [("RGB", 0), ("RGB", 1), ("RGB", 2), ("L", 0), ("CMYK", 0)])
@pytest.mark.parametrize(("shape", "restarts"), [((67, 131), 1), ((1030, 1024), 0)])  # Over 2**14 blocks.
def test_a_progressive_file_needs_no_detail_at_an_eighth(mode, sampling, shape, restarts):
    image = Image.fromarray(smooth(*shape) // 2 + noise(*shape, 3) // 4).convert(mode)
    data = saved(image, "JPEG", progressive=True, quality=90, subsampling=sampling, restart_marker_rows=restarts)
    with files.open_source(Piped(data), ReadOptions()) as reader:
        coarse = scans.without_detail(data, reader.segments, 8)
    smallest = partial(simplejpeg.decode_jpeg, colorspace="CMYK" if mode == "CMYK" else "RGB", min_width=1)

    assert len(coarse) < 0.7 * len(data)
    assert smallest(coarse).shape[:2] == eighth(data).shape[:2]
    np.testing.assert_array_equal(smallest(coarse), smallest(data))


@pytest.mark.parametrize("place", [0.1, 0.3, 0.5, 0.7, 0.95])
@pytest.mark.parametrize("damage", ["cut", "zeros to the end", "hole", "other bytes"])
def test_a_damaged_progressive_file_fails_at_an_eighth(damage, place):
    data = bytearray(saved(noise(300, 400, 3), "JPEG", progressive=True, quality=90))
    at = int(place * len(data))
    stop = len(data) if damage in ("cut", "zeros to the end") else at + 2048
    data[at:stop] = {"cut": b"", "other bytes": noise(32, 64, 1).tobytes()}.get(damage, bytes(stop - at))

    with pytest.raises(FormatError, match="truncated or damaged"):
        eighth(bytes(data))


@pytest.mark.parametrize("quality", [30, 85, 95])
def test_bytes_are_no_more_than_pillows(quality):
    pixels = smooth(120, 160) + noise(120, 160, 3) // 16
    ours = encode("jpeg", pixels, quality=quality, chroma="420")
    assert len(ours) <= 1.02 * len(saved(pixels, "JPEG", quality=quality))


@pytest.mark.parametrize("progressive", [False, True])
def test_cmyk_stays_cmyk_with_its_resolution(progressive):
    ink = smooth(samples=4)

    image = opened(encode("jpeg", described(ink, "cmyk", dpi=(300, 300)), progressive=progressive))

    assert (image.mode, bool(image.info.get("progressive")), image.info["dpi"]) == ("CMYK", progressive, (300, 300))
    assert error_between(image, ink) < 2


@pytest.mark.parametrize(("bits", "lossless"), [(12, False), (16, True), (8, True)])
@pytest.mark.parametrize("samples", [1, 3])
def test_a_deep_or_lossless_jpeg_stays_so(bits, lossless, samples):
    stored = (smooth(samples=samples, dtype=np.uint16) >> 16 - bits).astype(np.uint16 if bits > 8 else np.uint8)
    source = bytes(imagecodecs.jpeg8_encode(stored, 95, bitspersample=bits, lossless=lossless, optimize=True))
    first = imagecodecs.jpeg8_decode(source)

    again = imagecodecs.jpeg8_decode(encode("jpeg", decode(source)))

    assert again.dtype == stored.dtype
    assert error_between(again, first) <= (0 if lossless else 16)


def test_unusual_sampling_is_read():
    data = bytearray(saved(np.full((16, 16, 3), 128, np.uint8), "JPEG", subsampling=0))
    frame, scan = data.index(b"\xff\xc0"), data.index(b"\xff\xda")
    data[frame + 14] = 0x21  # Blue is sampled more finely than luma.
    blocks = ("001010" + "0000" * 3) * 2  # In the standard tables: no change, and end of block.
    data[scan + 14 :] = int(blocks + "1111", 2).to_bytes(5) + b"\xff\xd9"

    np.testing.assert_array_equal(decode(bytes(data)).pixels, np.asarray(opened(bytes(data))))
    with pytest.raises(FormatError):
        decode(bytes(data[:-4]))


QUIRKS = {
    "padding between segments": lambda data: data[:20] + b"\0\0\0" + data[20:],
    "fill bytes": lambda data: data[:20] + b"\xff\xff" + data[20:],
    "unknown JFIF version": lambda data: data[:11] + b"\3" + data[12:],
    "zeros in the scan header": lambda data: data.replace(b"\x11\0\x3f\0", b"\x11\0\0\0"),
    "padding before the end": lambda data: data[:-2] + bytes(40) + data[-2:],
    "no end marker": lambda data: data[:-2],
    "a trailer": lambda data: data + b"a phone's video",
    "a long header": lambda data: data[:20] + (b"\xff\xe5\xff\xff" + bytes(65533)) * 3 + data[20:],
}


@pytest.mark.parametrize("quirk", QUIRKS)
def test_harmless_quirks_read_like_a_clean_file(quirk, tmp_path):
    clean = saved(noise(40, 56, 3), "JPEG")
    (tmp_path / "a.jpg").write_bytes(QUIRKS[quirk](clean))
    notes = []

    np.testing.assert_array_equal(decode(tmp_path / "a.jpg", notes).pixels, decode(clean).pixels)
    assert QUIRKS[quirk](clean) != clean
    assert not notes


@pytest.mark.parametrize("quirk", ["unknown JFIF version", "padding before the end", "a trailer"])
def test_a_quirk_does_not_hide_a_missing_part(quirk):
    clean = saved(noise(80, 56, 3), "JPEG")
    with pytest.raises(FormatError, match="damaged"):
        decode(QUIRKS[quirk](clean[:1200] + clean[2200:]))


def test_mpo_is_its_first_picture_and_points_to_no_other():
    first, second = Image.fromarray(smooth()), Image.new("RGB", (20, 20))
    picture = decode(saved(first, "MPO", save_all=True, append_images=[second]))

    assert error_between(picture.pixels, first) < 2
    assert b"MPF\0" not in encode("jpeg", picture, metadata="all")


def test_a_profile_of_several_segments_survives():
    size = len(DISPLAY_P3) + 150_000
    icc = struct.pack(">I", size) + DISPLAY_P3[4:] + noise(150_000).tobytes()
    assert opened(encode("jpeg", decode(saved(smooth(), "JPEG", icc_profile=icc)))).info["icc_profile"] == icc


def test_headers_need_only_the_head_of_the_file(tmp_path):
    Image.fromarray(noise(300, 400, 3)).save(tmp_path / "a.jpg", quality=95)
    with files.open_source(location(tmp_path / "a.jpg"), ReadOptions()) as reader:
        assert reader.headers[0].shape == (300, 400, 3)
        assert len(reader.content.head) < reader.content.size / 10


def test_an_ordinary_photo_loads_no_other_codec(tmp_path):
    tags = Image.Exif()
    tags.update({0x112: 6, 0x8298: "(c) nobody"})
    Image.fromarray(smooth()).save(tmp_path / "a.jpg", exif=tags, icc_profile=DISPLAY_P3)
    prelude = "import sys; sys.modules.update(PIL=None, imagecodecs=None, tifffile=None)"

    shell.spawn(f"resize {tmp_path}/a.jpg -s 20 -o {tmp_path}/b.jpg", prelude)

    with Image.open(tmp_path / "b.jpg") as image:
        assert (image.info["icc_profile"], image.getexif()[0x8298]) == (DISPLAY_P3, "(c) nobody")


@pytest.mark.parametrize(("bits", "lossless"), [(12, False), (16, True), (8, True)])
def test_a_gap_in_a_deep_or_lossless_jpeg_fails(bits, lossless):
    stored = (noise(80, 56, 1, dtype=np.uint16) >> 16 - bits).astype(np.uint16 if bits > 8 else np.uint8)
    clean = bytes(imagecodecs.jpeg8_encode(stored, 95, bitspersample=bits, lossless=lossless, optimize=True))

    for start in range(600, len(clean) - 600, 400):
        with pytest.raises(FormatError, match="damaged"):
            decode(clean[:start] + clean[start + 500 :])


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_blocks": 2}], ids=str)
def test_a_gap_is_found_in_any_scan_or_restart_interval(options, monkeypatch):
    monkeypatch.setattr("resizecli.formats.jpeg.codec._USUAL_SAMPLING", ())
    clean = saved(noise(80, 96, 3), "JPEG", subsampling=0, quality=95, **options)
    np.testing.assert_array_equal(decode(clean).pixels, np.asarray(opened(clean)))

    starts = [match.start() for match in re.finditer(b"\xff\xd2", clean)]
    for start, end in [(len(clean) - 900, len(clean) - 400), *itertools.pairwise(starts)]:
        with pytest.raises(FormatError, match="damaged"):
            decode(clean[:start] + clean[end:])


def test_a_deep_jpeg_may_end_in_padding_but_not_in_unused_data():
    stored = noise(40, 56, 1, dtype=np.uint16) >> 4
    clean = bytes(imagecodecs.jpeg8_encode(stored, 95, bitspersample=12, optimize=True))

    for length in (3, 20, 40):
        np.testing.assert_array_equal(decode(clean[:-2] + bytes(length) + clean[-2:]).pixels, decode(clean).pixels)
    with pytest.raises(FormatError, match="damaged"):
        decode(clean[:-2] + bytes(range(100)) + clean[-2:])
