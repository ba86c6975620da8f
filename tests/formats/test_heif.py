"""AVIF and HEIC."""

import struct
import sys

import imagecodecs
import numpy as np
import pytest
from PIL import Image, ImageOps

from resizecli.errors import FormatError
from resizecli.formats import files
from resizecli.formats.fit.depth import rescale
from resizecli.formats.heif import avif
from tests import shell
from tests.outside import corpus
from tests.pictures import DISPLAY_P3, decode, described, encode, error_between, noise, opened, saved, smooth


@corpus("avif/*")
def test_avif_corpus_agrees_with_pillow(path):
    picture, image = decode(path), opened(path.read_bytes())
    frames = picture.pixels.reshape(-1, *picture.pixels.shape[-3:])

    assert (len(frames), picture.header.orientation) == (image.n_frames, image.getexif().get(0x112, 1))
    assert picture.header.metadata.icc == image.info.get("icc_profile")
    assert picture.header.metadata.xmp == image.info.get("xmp")
    assert error_between(frames[0] / np.iinfo(frames.dtype).max * 255, image) < 0.6


@corpus("heic/*")
def test_heic_corpus_gives_the_primary_picture_at_full_depth(path):
    primary = pytest.importorskip("pillow_heif").open_heif(path, convert_hdr_to_8bit=False)
    picture = decode(path)

    assert (picture.header.bits or 8) == primary.info["bit_depth"]
    assert error_between(picture.pixels.squeeze(), primary) <= (
        64 if picture.header.bits else 0
    )  # It shifts; we scale.


@pytest.mark.parametrize("format", ["avif", "heic"])
@pytest.mark.parametrize("bits", [8, 10, 12])
@pytest.mark.parametrize("samples", [1, 2, 3, 4])
def test_depth_and_channels_are_kept(format, bits, samples):
    white = 255 if bits == 8 else 65535
    pixels = rescale(smooth(18, 22, samples, np.uint16) >> 16 - bits, 2**bits - 1, white).astype(
        np.min_scalar_type(white)
    )
    picture, warnings = described(pixels, bits=bits if bits > 8 else None), []

    lossy, exact = (decode(encode(format, picture, warnings, lossless=lossless)) for lossless in (False, True))

    if (format, samples) == ("heic", 2):  # libheif decodes gray with alpha as RGBA.
        pixels = pixels[..., [0, 0, 0, 1]]
    assert (lossy.header.bits or 8, lossy.header.shape, warnings) == (bits, pixels.shape, [])
    assert error_between(lossy.pixels, pixels) < white / 80
    np.testing.assert_array_equal(exact.pixels, pixels)


@pytest.mark.parametrize("frames", [1, 3])
def test_deep_avif_keeps_its_profile_and_metadata_too(frames):
    tags = Image.Exif()
    tags[0x8298] = "(c) nobody"
    pixels = np.array([smooth(dtype=np.uint16)] * frames).squeeze()
    extras = {"icc": DISPLAY_P3, "exif": tags.tobytes()[6:], "delays": [40] * frames if frames > 1 else None}

    data = encode("avif", described(pixels, bits=10, **extras))

    assert (opened(data).info["icc_profile"], opened(data).getexif()[0x8298]) == (DISPLAY_P3, "(c) nobody")
    assert error_between(imagecodecs.avif_decode(data), pixels / 65535 * 1023) < 8
    assert decode(data).header.metadata.icc == DISPLAY_P3


@pytest.mark.parametrize("format", ["avif", "heic", "png"])
def test_hdr_colour_tags_are_kept(format):
    data = encode(format, described(smooth(dtype=np.uint16), bits=10, cicp=(9, 16, 9, 1)))
    assert decode(data).header.metadata.cicp[:2] == (9, 16)


@pytest.mark.parametrize("mode", ["L", "LA", "RGB"])
def test_limited_range_is_expanded(mode):
    image = Image.fromarray(smooth(samples=4)).convert(mode)
    data = saved(image, "AVIF", range="limited", quality=95)
    actual = decode(data).pixels
    assert error_between(actual[..., 0], np.atleast_3d(image)[..., 0]) < 1.5


def test_a_container_that_misstates_the_depth_fails():
    data = bytearray(encode("avif", described(smooth(dtype=np.uint16), bits=10)))
    data[data.index(b"av1C") + 6] &= ~0x40
    data[data.index(b"pixi") + 9 : data.index(b"pixi") + 12] = b"\x08" * 3
    with pytest.raises(FormatError, match="damaged"):
        decode(bytes(data))


def test_a_clean_aperture_is_the_middle_moved_by_its_offsets():
    assert avif._clean_aperture(struct.pack(">iIiIiIiI", 6, 1, 4, 1, -1, 1, 1, 2), 10, 9) == [(1, 6), (3, 4)]


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("format", ["jpg", "png", "webp", "avif", "heic"])
def test_orientation_is_applied_once_and_leaves_no_tag(format, orientation, tmp_path):
    image = Image.fromarray(smooth())
    tags = image.getexif()
    tags.update({0x112: orientation, 0x10F: "Maker"})
    if format == "heic":
        heif = pytest.importorskip("pillow_heif").from_bytes("RGB", image.size, image.tobytes())
        heif.save(tmp_path / "a.heic", exif=tags.tobytes(), quality=80, enc_params={"preset": "ultrafast"})
    else:
        image.save(tmp_path / f"a.{format}", exif=tags.tobytes(), quality=95, speed=10)

    shell.run(f"resize {tmp_path}/a.{format} -s 100% --metadata all -o {tmp_path}/b.png")

    with Image.open(tmp_path / "b.png") as result:
        assert error_between(result, ImageOps.exif_transpose(image)) < 2.5
        assert (result.getexif().get(0x112), result.getexif()[0x10F]) == (None, "Maker")


def test_a_heic_collection_is_kept_or_gives_its_primary_picture(tmp_path):
    collection = pytest.importorskip("pillow_heif").HeifFile()
    for width in (32, 48):
        collection.add_frombytes("RGB", (width, 16), noise(16, width, 3).tobytes())
    collection.save(tmp_path / "a.heic", primary_index=1)

    shell.run(f"resize {tmp_path}/a.heic -s 50% -o {tmp_path}/b.heic")
    said = shell.run(f"resize {tmp_path}/a.heic -s 50% -o {tmp_path}/b.png").stderr

    assert [image.size for image in sys.modules["pillow_heif"].open_heif(tmp_path / "b.heic")] == [(24, 8), (16, 8)]
    assert shell.size_of(tmp_path / "b.png") == (24, 8)
    assert "--page" in said


def test_heic_without_its_extra_names_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    monkeypatch.delitem(sys.modules, "resizecli.formats.heif.heic", raising=False)
    files.module_of.cache_clear()
    with pytest.raises(FormatError, match=r"resizecli\[heic\]"):
        decode(b"\0\0\0\x18ftypheic\0\0\0\0mif1heic")
