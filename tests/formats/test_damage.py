"""Cut, fuzzed and absurd files of every picture format."""

import contextlib
import io
import os
import re
import struct
import tracemalloc
import zlib
from functools import cache
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
from PIL import Image

from resizecli.errors import FormatError
from resizecli.formats import files
from resizecli.formats.fit.losses import dropped_metadata
from resizecli.formats.options import ReadOptions, WriteOptions
from resizecli.image.header import Picture
from resizecli.locations import Piped
from tests import shell
from tests.formats.test_metadata import camera_jpeg
from tests.pictures import DISPLAY_P3, decode, described, encode, location, noise, png_chunk, saved, smooth, with_chunks

FAULTS = Path(__file__).parents[1] / "faults"
TAGS = Image.Exif()
TAGS.update({0x10F: "Maker", 0x11A: 72.0})
PIXELS = smooth(24, 32) + noise(24, 32, 3) // 8
STILL = described(PIXELS, exif=TAGS.tobytes()[6:])
MOVING = described(noise(3, 10, 12, 4), delays=[10, 20, 30], plays=2)
RUNS = struct.pack("<2s8xIIiiHHII16x", b"BM", 62, 40, 4, 2, 1, 4, 2, 10) + b"abc\0def\0" + b"\4\1\0\0\0\4\x10\1\0\1"
MAKERS = {
    "jpeg": lambda: encode("jpeg", STILL),
    "progressive jpeg": lambda: encode("jpeg", STILL, progressive=True),
    "jpeg with restarts": lambda: saved(PIXELS, "JPEG", restart_marker_blocks=1),
    "cmyk jpeg": lambda: encode("jpeg", described(noise(16, 16, 4), "cmyk")),
    "12-bit jpeg": lambda: bytes(imagecodecs.jpeg8_encode(PIXELS.astype(np.uint16) * 16, bitspersample=12)),
    "png": lambda: encode("png", STILL),
    "palette png": lambda: saved(Image.fromarray(PIXELS).quantize(9), "PNG", transparency=2, icc_profile=DISPLAY_P3),
    "apng": lambda: encode("png", MOVING),
    "webp": lambda: encode("webp", STILL),
    "lossless webp": lambda: encode("webp", noise(9, 9, 4), lossless=True),
    "animated webp": lambda: encode("webp", MOVING),
    "avif": lambda: encode("avif", STILL),
    "animated avif": lambda: encode("avif", MOVING),
    "heic": lambda: encode("heic", STILL),
    "gif": lambda: encode("gif", PIXELS // 64),
    "animated gif": lambda: encode("gif", MOVING),
    "bmp": lambda: encode("bmp", noise(5, 7, 4)),
    "run-length bmp": lambda: RUNS,
    "ppm": lambda: encode("pnm", noise(5, 7, 3, dtype=np.uint16)),
    "pbm": lambda: saved(noise(5, 19) > 99, "PPM"),
    "plain pgm": lambda: b"P2\n# note\n3 2\n255\n1 22 133\n4 55 166\n",
    "pfm": lambda: encode("pfm", PIXELS[:4, :5]),
}
made = cache(lambda kind: MAKERS[kind]())


@pytest.mark.parametrize("kind", MAKERS)
def test_a_cut_fails_or_gives_the_whole_picture(kind, capfd):
    data = made(kind)
    whole = decode(data).pixels
    ends = {
        *np.random.default_rng(0).integers(0, len(data), 150),
        *range(max(len(data) - 30, 0), len(data)),
        *range(20),
    }
    ends |= {at + step for at in range(len(data)) if data[at : at + 2] == b"\xff\xda" for step in (0, 1, 2)}

    for end in ends:
        with contextlib.suppress(FormatError):
            pixels = decode(data[:end]).pixels
            if kind == "animated gif":  # A cut between frames cannot be told from a missing trailer.
                assert data[end] in b"!;"
            else:
                np.testing.assert_array_equal(pixels, whole, f"cut at {end} of {len(data)}")
    assert capfd.readouterr() == ("", "")


LARGE = smooth(96, 128) + noise(96, 128, 3) // 8
FRAMES = described(np.stack([LARGE, LARGE[::-1]]), delays=[50, 50])
ZEROED = {
    "jpeg": lambda: saved(LARGE, "JPEG"),
    "jpeg with restarts": lambda: saved(LARGE, "JPEG", restart_marker_rows=1),
    "optimised jpeg": lambda: saved(LARGE, "JPEG", optimize=True),
    "progressive jpeg": lambda: saved(LARGE, "JPEG", progressive=True),
    "12-bit jpeg": lambda: bytes(imagecodecs.jpeg8_encode(LARGE.astype(np.uint16) * 16, bitspersample=12)),
    "lossless webp": lambda: encode("webp", LARGE, lossless=True),
    "webp with exif": lambda: encode("webp", described(LARGE, dpi=(72, 72))),
    "avif with exif": lambda: encode("avif", described(LARGE, dpi=(72, 72))),
    **{format: lambda format=format: encode(format, LARGE) for format in ("png", "webp", "avif", "heic", "gif")},
    **{f"animated {format}": lambda format=format: encode(format, FRAMES) for format in ("png", "webp", "avif", "gif")},
}


@pytest.mark.parametrize("kind", ZEROED)
def test_zeros_in_place_of_a_tail_never_give_wrong_pixels(kind):
    data = ZEROED[kind]()
    whole = decode(data).pixels
    shortest = 120 if "webp" in kind else 12  # A few zeros can be just what WebP's decoder expects.
    for length in (shortest, 150, *np.random.default_rng(0).integers(shortest, len(data), 12)):
        damaged = [data[:-length] + bytes(length)]
        if kind in ("jpeg", "jpeg with restarts", "progressive jpeg"):  # A download's last piece may arrive first.
            damaged.append(data[: -length - 50] + bytes(length + 48) + data[-2:])
        for source in damaged:
            with contextlib.suppress(FormatError):
                assert np.array_equal(decode(source).pixels, whole), f"{length} zeros of {len(data)}"


@pytest.mark.parametrize(
    ("format", "options"),
    [("JPEG", {"optimize": True}), ("WEBP", {}), ("WEBP", {"lossless": True}), ("AVIF", {"speed": 10}), ("GIF", {})],
)
def test_a_flat_end_that_is_coded_as_zeros_is_sound(format, options):
    pixels = np.zeros((2400, 640, 3), np.uint8)
    pixels[:16] = noise(16, 640, 3)
    assert decode(saved(pixels, format, **options)).pixels[-999:].max() < 9


def test_half_a_download_fails():
    with pytest.raises(FormatError, match="damaged JPEG"):
        decode(FAULTS / "half-downloaded.jpg")


def test_padding_before_restart_markers_is_harmless():
    np.testing.assert_array_equal(*(decode(FAULTS / f"spare-bytes{end}.jpg").pixels for end in ("", "-clean")))
    pixels = np.repeat(noise(400, 24, 1), 3, axis=2)  # In gray, many intervals really end in a zero.
    clean = saved(pixels, "JPEG", restart_marker_blocks=1)
    at = clean.index(b"\xff\xda")
    assert re.search(rb"[^\xff]\0\xff[\xd0-\xd7]", clean[at:])
    for padding in bytes(9), bytes(40), b"\x55" * 12, b"\xff" * 12:
        padded = clean[:at] + re.sub(rb"(?=\xff[\xd0-\xd9])", padding, clean[at:])
        np.testing.assert_array_equal(decode(padded).pixels, decode(clean).pixels)
        with pytest.raises(FormatError):
            decode(padded[: at + 999] + padded[at + 1500 :])


@pytest.mark.parametrize("start", [b"\0\0\0\x18ftypcrx \0\0\0\1crx isom", b"FUJIFILMCCD-RAW ", b"IIRO", b"IIU\0"])
def test_a_camera_raw_is_refused_by_name(start):
    with pytest.raises(FormatError, match="camera raw"):
        decode(start + bytes(9) + made("jpeg"))


def test_a_gif_needs_no_trailer():
    assert len(decode(FAULTS / "no-trailer.gif").pixels) == 3


@pytest.mark.parametrize("resolution", [(2**32 - 1, 9, 1), (2**31 - 1, 2**31 - 2, 1), (1, 1, 1), (9, 9, 7), (0, 0, 1)])
@pytest.mark.parametrize("format", ["jpeg", "png", "webp", "tiff", "bmp"])
def test_a_png_resolution_is_kept_or_named_as_faulty(resolution, format):
    notes = []
    picture = decode(with_chunks(made("png"), (b"pHYs", struct.pack(">IIB", *resolution))), notes)
    assert decode(encode(format, picture)).pixels.shape == PIXELS.shape
    assert ("resolution" in "".join(notes)) == (resolution[0] >= 2**31 or resolution[2] > 1)


def with_fresh_checksums(png):
    out, at = png[:8], 8
    while at + 12 <= len(png):
        end = at + 8 + int.from_bytes(png[at : at + 4])
        out, at = out + png_chunk(png[at + 4 : at + 8], png[at + 8 : end]), end + 4
    return out


def use_in_every_way(data):
    with files.open_source(Piped(data), ReadOptions(max_pixels=10**5)) as reader:
        reader.extras()
        for policy in "safe", "all":
            dropped_metadata(reader, reader.format, policy)
        picture = Picture(reader.headers[0], reader.read())
        if reader.can_copy(options := WriteOptions(metadata="all")):
            reader.copy_coded(copy := io.BytesIO(), options)
            return picture, copy.getvalue()
    return picture, None


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "kind", [*MAKERS, *(f"{format} of a camera" for format in ("jpeg", "png", "webp", "avif", "gif"))]
)
def test_a_fuzzed_file_fails_cleanly_or_can_be_written_again(kind, capfd):
    data = made(kind) if kind in MAKERS else encode(kind.split()[0], decode(camera_jpeg()), metadata="all")
    rng = np.random.default_rng(1)
    for _ in range(150):
        changed = np.frombuffer(data, np.uint8).copy()
        places = rng.integers(0, min(len(data), rng.choice([40, 300, len(data)])), rng.integers(1, 4))
        changed[places] = rng.choice([0, 1, 127, 255, *rng.integers(0, 256, 4)], len(places))
        try:
            picture, copy = use_in_every_way(with_fresh_checksums(bytes(changed)) if "png" in kind else bytes(changed))
        except FormatError as error:
            assert error.hint
            continue
        if copy:
            np.testing.assert_array_equal(decode(copy).pixels, picture.pixels)
        if picture.pixels.dtype.kind == "u":
            assert decode(encode("png", picture, metadata="all")).pixels.size
    assert capfd.readouterr() == ("", "")


def absurd_jpeg():
    data = made("progressive jpeg")
    at = data.index(b"\xff\xc2") + 5
    return data[:at] + struct.pack(">HH", 65000, 65000) + data[at + 4 :]


def absurd_png(side):
    chunks = (b"IHDR", struct.pack(">IIBB3x", side, side, 8, 2)), (b"IDAT", zlib.compress(bytes(99))), (b"IEND", b"")
    return b"\x89PNG\r\n\x1a\n" + b"".join(png_chunk(*chunk) for chunk in chunks)


def absurd_avif():
    at = made("avif").index(b"ispe") + 8
    return made("avif")[:at] + struct.pack(">II", 90000, 90000) + made("avif")[at + 8 :]


@pytest.mark.parametrize(
    "make",
    [
        absurd_jpeg,
        absurd_avif,
        lambda: absurd_png(90_000),
        lambda: absurd_png(2**31 - 1),
        lambda: made("gif")[:6] + b"\xff" * 4 + made("gif")[10:],
        lambda: made("bmp")[:18] + struct.pack("<ii", 90000, 90000) + made("bmp")[26:],
        lambda: RUNS[:18] + struct.pack("<ii", 90000, 90000) + RUNS[26:],
        lambda: made("animated webp")[:24] + (90000).to_bytes(3, "little") * 2 + made("animated webp")[30:],
        lambda: b"P6 90000 90000 255\n" + bytes(99),
        lambda: b"P5 0 0 255\n",
    ],
)
def test_an_absurd_size_is_refused_before_pixels_are_allocated(make):
    data = make()
    tracemalloc.start()
    try:
        with pytest.raises(FormatError):
            decode(data)
        assert tracemalloc.get_traced_memory()[1] < 20e6
    finally:
        tracemalloc.stop()


def test_the_pixel_limit_names_the_amount_and_the_flag():
    with pytest.raises(FormatError, match=r"768 pixels.* 767.*--max-pixels"):
        decode(made("png"), max_pixels=767)


def test_bad_files_fail_alone_and_content_decides_the_format(tmp_path):
    (tmp_path / "in").mkdir()
    contents = {"cut.jpg": made("jpeg")[:-99], "cut.png": made("png")[:-99], "empty.gif": b"", "text.webp": b"hello"}
    for name, data in (contents | {"png.jpg": made("png")}).items():
        (tmp_path / "in" / name).write_bytes(data)

    said = shell.run(f"resize {tmp_path}/in -s 16 -o {tmp_path}/out/", status=1).stderr

    assert all(name in said for name in contents)
    assert list(shell.tree(tmp_path / "out")) == ["png.jpg"]


@pytest.mark.parametrize("format", ["png", "webp", "avif"])
def test_headers_are_read_without_the_pixels(format, tmp_path, monkeypatch):
    (tmp_path / "a").write_bytes(encode(format, described(noise(300, 300, 3), dpi=(300, 300)), compression="fast"))
    lengths, pread = [], os.pread
    monkeypatch.setattr(os, "pread", lambda file, length, at: lengths.append(length) or pread(file, length, at))

    with files.open_source(location(tmp_path / "a"), ReadOptions()) as reader:
        assert (reader.headers[0].shape, reader.headers[0].metadata.dpi) == ((300, 300, 3), (300, 300))
        assert len(reader.content.head) + sum(lengths) < reader.content.size / 4
