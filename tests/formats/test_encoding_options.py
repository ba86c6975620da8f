"""--chroma, --palette and --depth, frames that store only what changed, and JPEG XL."""

import subprocess
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import pyvips
from PIL import Image, ImageSequence, JpegImagePlugin

from resizecli.errors import FormatError
from tests.outside import needs_libjxl
from tests.pictures import DISPLAY_P3, decode, described, encode, error_between, noise, opened, smooth, visible
from tests.shell import run

FAULTS = Path(__file__).parents[1] / "faults"


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("more", [{}, {"progressive": True}, {"compression": "best"}])
@pytest.mark.parametrize(
    ("quality", "chroma", "sampling"), [(None, None, 2), (89, None, 2), (90, None, 0), (50, "444", 0), (95, "420", 2)]
)
def test_jpeg_chroma(quality, chroma, sampling, more):
    image = opened(encode("jpeg", smooth(), quality=quality, chroma=chroma, **more))
    assert JpegImagePlugin.get_sampling(image) == sampling


@pytest.mark.parametrize(("format", "default"), [("avif", "444"), ("heic", "420")])
def test_full_chroma_keeps_red_beside_blue(format, default):
    stripes = np.tile(np.array([[255, 0, 0], [0, 0, 255]], np.uint8), (32, 16, 1))
    full, halved = (decode(encode(format, stripes, chroma=chroma)).pixels for chroma in ("444", "420"))
    assert error_between(full, stripes) < error_between(halved, stripes) / 4
    assert encode(format, stripes) == encode(format, stripes, chroma=default)


def test_an_option_that_does_not_apply_gets_a_note():
    warnings = []
    encode("webp", smooth(), warnings, chroma="444", palette=16)
    assert ["ignored" in warning for warning in warnings] == [True, True]


@pytest.mark.parametrize("format", ["png", "gif"])
@pytest.mark.parametrize("samples", [1, 2, 3, 4])
@pytest.mark.parametrize("colors", [2, 16, 200])
def test_a_palette_has_at_most_that_many_colours(format, samples, colors):
    image = opened(encode(format, smooth(80, 112, samples, np.uint16), palette=colors))
    assert image.mode in ("P", "L", "1")
    assert image.convert("RGBA").getcolors(colors)
    if colors == 200 and samples % 2:
        assert error_between(image.convert("RGB"), smooth(80, 112, samples)) < 8  # Most of it is dither.


def test_a_palette_is_exact_when_the_colours_fit():
    pixels = noise(7, 4)[noise(30, 20) % 7]
    assert np.array_equal(opened(encode("png", pixels, palette=256)).convert("RGBA"), pixels)


def test_a_palette_screenshot_is_as_small_and_as_true_as_with_libvips():
    run(f"resize {FAULTS}/palette-screenshot.png -s 75% -o full.png")
    run(f"resize {FAULTS}/palette-screenshot.png -s 75% -o a.png --palette")
    assert Path("a.png").stat().st_size < 135_000
    assert error_between(Image.open("a.png").convert("RGB"), Image.open("full.png")) < 1


def test_a_screen_recording_stays_small():
    for suffix in "gif", "png", "webp":
        run(f"resize {FAULTS}/screen-recording.gif -s 75% -o a.{suffix}")
    assert [
        Path(f"a.{suffix}").stat().st_size < most for suffix, most in (("gif", 84_000), ("png", 2e5), ("webp", 2e5))
    ] == [True] * 3
    assert error_between(decode("a.gif").pixels, decode("a.png").pixels[..., :3]) < 1


@pytest.mark.parametrize("format", ["gif", "png", "webp"])
@pytest.mark.parametrize("samples", [1, 3, 4])
@pytest.mark.parametrize("seed", range(3))
def test_frames_of_scattered_changes_come_back_exactly(format, samples, seed):
    rng = np.random.default_rng(seed)
    colors = noise(256 if seed else 9, samples, seed=seed)
    if samples == 4:
        colors[:, 3] = 255
        colors[0] = 0 if seed else colors[0]
    ids = np.repeat(rng.integers(0, len(colors), (1, 50, 60)), 5, axis=0)
    for frame in range(1, 5):
        ids[frame:, rng.random((50, 60)) < 0.02 * frame] = rng.integers(len(colors))
    frames = colors[ids]

    data = encode(format, described(frames, delays=[50] * 5), lossless=True)

    expected = np.array([Image.fromarray(frame.squeeze()).convert("RGBA") for frame in frames])
    by_pillow = np.array([np.array(frame.convert("RGBA")) for frame in ImageSequence.Iterator(opened(data))])
    assert np.array_equal(visible(by_pillow), visible(expected))
    if format != "png":
        by_libvips = pyvips.Image.new_from_buffer(data, "", n=-1).numpy()[..., :3].reshape(5, 50, 60, 3)
        assert np.array_equal(by_libvips * (expected[..., 3:] > 0), visible(expected)[..., :3])


@pytest.mark.parametrize(
    ("format", "depth"),
    [("png", 16), ("png", 8), ("avif", 10), ("avif", 12), ("jpeg", 12), ("tiff", 16), ("jxl", 10), ("npy", 8)],
)
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_white_stays_white_at_any_depth(format, depth, dtype):
    header, pixels = decode(encode(format, np.full((16, 16, 3), np.iinfo(dtype).max, dtype), depth=depth))
    assert (header.bits or 8 * header.dtype.itemsize) == depth
    assert pixels.min() >= 0.99 * np.iinfo(pixels.dtype).max


@pytest.mark.parametrize(
    ("format", "dtype", "options"),
    [("png", "u1", {"depth": 10}), ("webp", "u1", {"depth": 16}), ("tiff", "i2", {"depth": 8}),
     ("png", "u1", {"depth": 16, "labels": True}), ("png", "u1", {"depth": 16, "palette": 9})],
)  # fmt: skip
def test_an_impossible_depth_is_refused(format, dtype, options):
    with pytest.raises(FormatError, match=r"depth|bits"):
        encode(format, np.zeros((4, 4, 3), dtype), **options)


@pytest.mark.parametrize("flags", ["--depth 16", "--palette 4"])
def test_an_unchanged_picture_is_encoded_again_for_these(flags):
    Image.fromarray(smooth()).save("a.png")
    run(f"resize a.png -s 100% {flags} -o b.png")
    assert Path("b.png").read_bytes()[24:26] != Path("a.png").read_bytes()[24:26]


@pytest.mark.parametrize("flag", ["--depth", "--palette"])
def test_bands_take_no_depth_or_palette(flag):
    Image.fromarray(smooth()).save("a.png")
    assert flag in run(f"pyramid a.png {flag} 16 -o p.tif", status=1).stderr


def libjxl(*arguments):
    subprocess.run(arguments, check=True, capture_output=True)


@needs_libjxl
@pytest.mark.parametrize("samples", [1, 2, 3, 4])
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_jpeg_xl_agrees_with_its_own_tools(samples, dtype):
    pixels = smooth(samples=samples, dtype=dtype)
    Path("a.png").write_bytes(encode("png", pixels))
    run("resize a.png -s 100% --lossless -o exact.jxl")
    run("resize a.png -s 100% -o lossy.jxl")
    libjxl("djxl", "exact.jxl", "exact.png")
    libjxl("djxl", "lossy.jxl", "lossy.png")
    libjxl("cjxl", "-d", "0", "-e", "1", "a.png", "theirs.jxl")

    assert np.array_equal(decode("exact.png").pixels, pixels)
    rounding = 128 if dtype == np.uint16 and samples % 2 == 0 else 0  # Debian 12's cjxl gives alpha 8 bits.
    np.testing.assert_allclose(decode("theirs.jxl").pixels, pixels.astype(int), atol=rounding)
    for name in "lossy.png", "lossy.jxl":
        assert error_between(decode(name).pixels, pixels) < np.iinfo(dtype).max / 100
    assert decode("lossy.jxl").header.metadata.icc is None


@pytest.mark.parametrize("lossless", [False, True])
def test_jpeg_xl_keeps_its_colours(lossless):
    source = described(smooth(), icc=DISPLAY_P3)
    shown = [
        decode(encode("png", each, srgb=True)).pixels
        for each in (source, decode(encode("jxl", source, lossless=lossless)))
    ]
    assert error_between(*shown) < 2 < error_between(shown[0], source.pixels)


def test_a_lossy_jpeg_xl_with_an_odd_profile_keeps_its_shadows():
    ramp = np.linspace(0, 1, 256)
    curve = ((0.8 * ramp**2.4 + 0.2 * ramp) * 65535).astype(np.uint16)
    primaries = (0.64, 0.33, 1, 0.21, 0.71, 1, 0.15, 0.06, 1)
    icc = imagecodecs.cms_profile("rgb", whitepoint=(0.3127, 0.329, 1), primaries=primaries, transferfunction=curve)
    source = described(smooth() // 6, icc=icc)
    result = decode(encode("jxl", source))
    assert len(np.unique(result.pixels)) > 30
    assert error_between(result.pixels, decode(encode("png", source, srgb=True)).pixels) < 2


@needs_libjxl
def test_jpeg_xl_made_from_a_jpeg_or_an_animation():
    libjxl("cjxl", "--lossless_jpeg=1", FAULTS / "face-region.jpg", "photo.jxl")
    Path("frames.png").write_bytes(encode("png", described(noise(3, 8, 8, 3), delays=[40, 50, 60])))
    libjxl("cjxl", "-d", "0", "frames.png", "frames.jxl")

    photo, frames = decode("photo.jxl"), decode("frames.jxl")

    assert (photo.header.orientation, b"green" in photo.header.metadata.xmp) == (6, True)
    assert error_between(photo.pixels, decode(FAULTS / "face-region.jpg").pixels) < 2
    assert frames.header.animation.delays == (40, 50, 60)
    assert np.array_equal(frames.pixels[..., :3], noise(3, 8, 8, 3))


@pytest.mark.parametrize("lossless", [False, True])
@pytest.mark.parametrize("zeroed", [False, True])
def test_half_a_jpeg_xl_fails(lossless, zeroed):
    data = encode("jxl", noise(300, 300, 3), lossless=lossless)
    with pytest.raises(FormatError, match="damaged"):
        decode(data[: len(data) // 2].ljust(len(data) * zeroed, b"\0"))
