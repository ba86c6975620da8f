import io
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image, ImageCms, ImageOps

from resizecli.errors import FormatError
from resizecli.formats import catalog, files
from resizecli.formats.fit import profiles
from resizecli.formats.options import WriteOptions
from resizecli.image.header import Calibration, Grid, Picture
from resizecli.image.lazy import Stored
from tests import shell
from tests.pictures import (
    DISPLAY_P3,
    decode,
    described,
    encode,
    error_between,
    noise,
    opened,
    saved,
    smooth,
    with_chunks,
)

PICTURE_FORMATS = ["jpeg", "png", "webp", "avif", "heic", "gif", "bmp", "pnm", "pfm"]
SWOP = Path("/usr/share/color/icc/ghostscript/default_cmyk.icc")


def in_srgb(image, icc):
    return ImageCms.profileToProfile(image, io.BytesIO(icc), ImageCms.createProfile("sRGB"), outputMode="RGB")


def as_shown(data):
    image = opened(data)
    return in_srgb(image, image.info["icc_profile"]) if image.info.get("icc_profile") else image.convert("RGB")


@pytest.mark.parametrize("format", PICTURE_FORMATS)
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.uint32])
@pytest.mark.parametrize("samples", [1, 2, 3, 4])
def test_any_unsigned_picture_looks_the_same_in_any_format(format, dtype, samples):
    pixels = smooth(17, 23, samples, dtype)
    colors = 1 if samples < 3 else 3
    pixels[..., colors:] = np.iinfo(dtype).max
    data = encode(format, pixels, compression="fast")

    result = decode(data).pixels

    white = 1 if format == "pfm" else np.iinfo(result.dtype).max
    assert error_between(result[..., :colors] / white, pixels[..., :colors] / np.iinfo(dtype).max) < 0.015
    assert encode(format, pixels, compression="fast") == data


@pytest.mark.parametrize("format", PICTURE_FORMATS)
@pytest.mark.parametrize("size", [(1, 1), (1, 5), (5, 1), (3, 4)])
def test_a_sliver_cut_from_a_larger_array_is_written(format, size):
    pixels = smooth()[: size[0], : size[1]]
    assert decode(encode(format, pixels, compression="fast")).header.shape == pixels.shape


@pytest.mark.parametrize("background", ["white", "black", "#ff8000", "10,20,30"])
@pytest.mark.parametrize("mode", ["RGBA", "LA"])
def test_flattening_agrees_with_pillow(background, mode):
    image = Image.fromarray(noise(9, 11, 4)).convert(mode)
    behind = Image.new("RGBA", image.size, f"rgb({background})" if "," in background else background)

    result = opened(encode("pnm", np.asarray(image), background=background)).convert("RGB")

    np.testing.assert_allclose(result, Image.alpha_composite(behind, image.convert("RGBA")).convert("RGB"), atol=1)


def test_transparency_is_white_in_a_jpeg(tmp_path):
    Image.new("RGBA", (32, 32), (0, 0, 0, 0)).save(tmp_path / "a.png")
    shell.run(f"resize {tmp_path}/a.png -s 50% -o {tmp_path}/b.jpg")
    assert decode(tmp_path / "b.jpg").pixels.min() == 255


@pytest.mark.parametrize("suffix", [".png", ".webp", ".gif"])
def test_the_colour_under_clear_pixels_does_not_bleed(suffix, tmp_path):
    pixels = np.full((64, 64, 4), (0, 255, 0, 0), np.uint8)
    pixels[13:43, 13:43] = 255, 0, 0, 255
    Image.fromarray(pixels).save(tmp_path / f"a{suffix}", lossless=True, exact=True)
    shell.run(f"resize {tmp_path}/a{suffix} -s 9 -o {tmp_path}/b.png")
    result = decode(tmp_path / "b.png").pixels
    assert result[result[..., 3] > 0][:, 1].max() == 0


def test_depth_is_scaled_with_a_warning():
    ramp, warnings = np.arange(65536, dtype=np.uint16).reshape(256, 256, 1), []
    np.testing.assert_array_equal(opened(encode("bmp", ramp, warnings)), np.floor(ramp[..., 0] / 257 + 0.5))
    assert warnings == ["16-bit samples were scaled to 8 bits for BMP"]


@pytest.mark.parametrize("suffix", [".png", ".ppm", ".tif"])
def test_16_bit_colour_goes_through_the_command_whole(suffix, tmp_path):
    pixels = noise(9, 11, 3, dtype=np.uint16)
    (tmp_path / "a.png").write_bytes(encode("png", pixels))
    shell.run(f"resize {tmp_path}/a.png -s 100% -o {tmp_path}/b{suffix}")
    np.testing.assert_array_equal(decode(tmp_path / f"b{suffix}").pixels, pixels)


@pytest.mark.parametrize("mode", ["1", "P"])
def test_palette_and_1_bit_pictures_are_filtered(mode, tmp_path):
    Image.fromarray(np.indices((32, 32)).sum(0) % 2 == 0).convert("L").convert(mode).save(tmp_path / "a.png")
    shell.run(f"resize {tmp_path}/a.png -s 50% -o {tmp_path}/b.png")
    shell.run(f"resize {tmp_path}/a.png -s 50% --linear-light -o {tmp_path}/c.png")
    np.testing.assert_allclose(decode(tmp_path / "b.png").pixels[3:-3, 3:-3], 127.5, atol=1)
    np.testing.assert_allclose(decode(tmp_path / "c.png").pixels[3:-3, 3:-3], 188, atol=1)


def test_a_palette_mask_keeps_its_ids_through_the_command(tmp_path):
    mask = Image.fromarray(np.array([0, 1, 7, 255], np.uint8)[noise(30, 30) % 4], "P")
    mask.putpalette(noise(256, 3).tobytes())
    mask.save(tmp_path / "a.png")
    shell.run(f"resize {tmp_path}/a.png -s 10 --labels -o {tmp_path}/b.png")
    result = opened((tmp_path / "b.png").read_bytes())
    np.testing.assert_array_equal(result, np.asarray(mask)[1::3, 1::3])
    assert result.getpalette() == mask.getpalette()


@pytest.mark.parametrize(
    ("format", "picture", "options", "way_out"),
    [
        ("png", np.zeros((2, 2, 1), np.int16), {}, "--range"),
        ("jpeg", np.zeros((2, 2, 3), np.float32), {}, "--range"),
        ("pfm", np.zeros((2, 2, 1), np.float64), {}, "--dtype"),
        ("png", described(noise(2, 2, 5), "data"), {}, "TIFF"),
        ("jpeg", described(noise(2, 2, 4), "data"), {}, "TIFF"),
        ("png", [described(noise(2, 2, 1))] * 2, {}, "--page"),
        ("webp", noise(1, 16384, 3), {}, "16383"),
        ("jpeg", noise(2, 2, 1), {"labels": True}, "PNG"),
        ("webp", noise(2, 2, 1), {"labels": True}, "--lossless"),
        ("bmp", noise(2, 2, 1, dtype=np.uint16), {"labels": True}, "--dtype"),
        ("pnm", noise(2, 2, 4), {"labels": True}, "PNG"),
        ("jpeg", noise(2, 2, 3), {"lossless": True}, "--format"),
        ("png", noise(2, 2, 3), {"compression": "lzw"}, "best"),
        ("jpeg", noise(2, 2, 4), {"background": "transparent"}, "opaque"),
    ],
)
def test_what_a_format_cannot_hold_is_refused_from_headers(format, picture, options, way_out):
    pictures = (
        picture if isinstance(picture, list) else [picture if isinstance(picture, Picture) else described(picture)]
    )
    with pytest.raises(FormatError, match=way_out):
        files.check(format, [each.header for each in pictures], WriteOptions(**options))


@pytest.mark.parametrize("format", ["jpeg", "png", "webp", "avif", "heic", "tiff"])
def test_a_profile_is_kept_and_the_pixels_left_alone(format):
    result = decode(encode(format, described(smooth(), icc=DISPLAY_P3)))
    assert result.header.metadata.icc == DISPLAY_P3
    assert error_between(result.pixels, smooth()) < 2.5


@pytest.mark.parametrize(
    ("format", "options"),
    [("png", {"srgb": True}), ("png", {"metadata": "none"}), ("tiff", {"srgb": True}), ("bmp", {})],
)
def test_colours_are_converted_before_a_profile_is_dropped(format, options):
    pixels, warnings = noise(9, 11, 4), []

    image = opened(encode(format, described(pixels, icc=DISPLAY_P3), warnings, **options))

    assert "icc_profile" not in image.info
    np.testing.assert_allclose(image.convert("RGB"), in_srgb(Image.fromarray(pixels[..., :3]), DISPLAY_P3), atol=1)
    np.testing.assert_array_equal(image.getchannel("A"), pixels[..., 3])
    assert bool(warnings) == (not options)


def test_display_p3_from_colour_tags_has_the_published_matrix():
    linear = np.linalg.solve(
        profiles._to_xyz(profiles.SRGB_CHROMATICITIES), profiles._to_xyz(profiles._CHROMATICITIES[12])
    )
    np.testing.assert_allclose(linear[0], (1.2249, -0.2249, 0), atol=5e-4)
    data = encode("webp", described(np.full((4, 4, 3), (200, 100, 50), np.uint8), cicp=(12, 13, 0, 1)), lossless=True)
    np.testing.assert_allclose(as_shown(data).getpixel((0, 0)), (215, 93, 31), atol=1)


@pytest.mark.parametrize(("transfer", "signal"), [(16, 0.38), (18, 0.38)])
def test_hdr_mid_gray_looks_the_same_in_sdr(transfer, signal):
    """ITU-R BT.2408 puts an 18% card at 38% of either signal, and 26 cd/m² against a white of 203."""
    pixels, warnings = np.array([[[0] * 3, [signal * 65535] * 3, [65535] * 3]], np.uint16), []

    black, card, peak = np.asarray(opened(encode("bmp", described(pixels, cicp=(9, transfer, 9, 1)), warnings)))[0]

    np.testing.assert_allclose([black, card, peak], [[0] * 3, [100] * 3, [254] * 3], atol=2)
    assert "tone-mapped" in warnings[0]


@pytest.mark.parametrize("format", ["jpeg", "webp", "gif", "bmp", "pnm"])
@pytest.mark.parametrize("shape", [(8, 8), (8, 8, 3)])
def test_png_gamma_still_looks_the_same_elsewhere(format, shape):
    linear = with_chunks(saved(np.full(shape, 55, np.uint8), "PNG"), (b"gAMA", (100_000).to_bytes(4)))
    np.testing.assert_allclose(as_shown(encode(format, decode(linear))), 128, atol=2)


def test_untagged_cmyk_follows_the_stated_rule():
    ink, warnings = noise(9, 11, 4), []
    expected = (255 - ink[..., :3].astype(float)) * (255 - ink[..., 3:]) / 255
    np.testing.assert_allclose(opened(encode("png", described(ink, "cmyk"), warnings)), expected, atol=0.51)
    assert "no profile" in warnings[0]


@pytest.mark.skipif(not SWOP.exists(), reason="Ghostscript's CMYK profile is not installed")
def test_cmyk_goes_through_its_profile():
    ink, icc = smooth(samples=4), SWOP.read_bytes()
    expected = in_srgb(Image.frombytes("CMYK", ink.shape[1::-1], ink.tobytes()), icc)

    assert error_between(opened(encode("png", described(ink, "cmyk", icc=icc))), expected) < 1
    assert opened(encode("jpeg", described(ink, "cmyk", icc=icc))).info["icc_profile"] == icc
    assert opened(encode("jpeg", described(ink, "cmyk", icc=icc), srgb=True)).mode == "RGB"


def test_lab_becomes_srgb():
    red = np.array([[[round(54.29 * 2.55), 128 + 81, 128 + 70]]], np.uint8)
    np.testing.assert_allclose(opened(encode("png", described(red, "lab"))).getpixel((0, 0)), (255, 0, 0), atol=4)


@pytest.mark.parametrize(("icc", "color"), [(DISPLAY_P3, "cmyk"), (DISPLAY_P3[:200], "rgb"), (b"junk", "rgb")])
def test_a_profile_that_is_faulty_or_does_not_fit_is_dropped_with_a_warning(icc, color):
    warnings = []
    data = encode("jpeg", described(smooth(samples=4 if color == "cmyk" else 3), color, icc=icc), warnings)
    assert "icc_profile" not in opened(data).info
    assert "profile" in warnings[0]


@pytest.mark.parametrize("mode", ["L", "LA", "RGB", "RGBA"])
@pytest.mark.parametrize(("color", "wanted"), [("rgb", "RGB"), ("gray", "L")])
def test_color_forces_the_channels(mode, color, wanted):
    image = Image.fromarray(noise(9, 11, 3)).convert(mode)
    result = opened(encode("png", np.atleast_3d(image), color=color))
    assert result.mode == wanted
    np.testing.assert_allclose(result, image.convert(wanted), atol=1)


def test_pixels_given_by_region_are_converted_by_region():
    ink = described(noise(9, 11, 4), "cmyk")
    lazy = ink._replace(pixels=Stored(ink.pixels.__getitem__, ink.pixels.shape, ink.pixels.dtype))
    np.testing.assert_array_equal(
        tifffile.imread(io.BytesIO(encode("tiff", lazy, srgb=True))), opened(encode("png", lazy))
    )


def test_arrays_keep_their_values_whatever_the_profile():
    pixels = noise(4, 5, 3)
    np.testing.assert_array_equal(np.load(io.BytesIO(encode("npy", described(pixels, icc=DISPLAY_P3)))), pixels)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_turned_grid_keeps_each_sample_in_its_place(orientation):
    stored = Image.fromarray(np.arange(15, dtype=np.uint8).reshape(3, 5))
    stored.getexif()[0x112] = orientation
    turned = np.asarray(ImageOps.exif_transpose(stored))
    grid = Grid(tuple(map(tuple, np.eye(4)))).upright(orientation, 5, 3)

    for (y, x), value in np.ndenumerate(turned):
        assert tuple((np.array(grid.affine) @ (x, y, 0, 1))[:2]) == (value % 5, value // 5)


@pytest.mark.parametrize(
    ("name", "parts"),
    [
        ("a.b.JPG", ("a.b", ".JPG")),
        ("t1.NII.gz", ("t1", ".NII.gz")),
        ("c.ome.tif", ("c", ".ome.tif")),
        (".png", (".png", "")),
    ],
)
def test_suffixes(name, parts):
    assert catalog.split_suffix(name) == parts


@pytest.mark.parametrize(("format", "options"), [("pfm", {}), ("tiff", {"srgb": True}), ("tiff", {"metadata": "none"})])
def test_a_colour_conversion_never_clips_floats_away(format, options):
    values = smooth().astype(np.float32)
    assert decode(encode(format, described(values / 255, icc=DISPLAY_P3), **options)).pixels.std() > 0.1
    with pytest.raises(FormatError, match="clip"):
        encode(format, described(values, icc=DISPLAY_P3), **options)


def test_float_lab_is_in_its_own_units(tmp_path):
    colours = np.array([[[54.29, 80.8, 69.89], [50, 0, 0]]], np.float32)  # Red, and a gray.
    tifffile.imwrite(tmp_path / "a.tif", colours, photometric="cielab")

    shell.run(f"resize {tmp_path}/a.tif -s 100% --srgb -o {tmp_path}/b.tif")
    mapped = shell.run(f"resize {tmp_path}/a.tif -s 100% --dtype uint8 --range auto -o {tmp_path}/b.png", status=1)

    np.testing.assert_allclose(tifffile.imread(tmp_path / "b.tif"), [[[1, 0, 0], [0.466] * 3]], atol=0.02)
    assert "--srgb" in mapped.output


def test_a_picture_never_gets_stored_values_without_their_slope():
    stored = noise(5, 6, 1, dtype=np.uint16)
    scan = described(stored)
    scan = scan._replace(header=scan.header._replace(calibration=Calibration(2, -1024)))

    np.testing.assert_array_equal(decode(encode("pfm", scan)).pixels, stored * 2.0 - 1024)
    with pytest.raises(FormatError) as refusal:
        encode("png", scan)
    assert "--range" in refusal.value.hint
