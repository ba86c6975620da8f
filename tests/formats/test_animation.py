import struct

import numpy as np
import pytest
from PIL import Image, ImageSequence

from resizecli.errors import FormatError
from resizecli.formats.common.animation import ticks
from tests import shell
from tests.outside import corpus
from tests.pictures import decode, described, encode, error_between, noise, opened, saved, visible

FORMATS = ["gif", "png", "webp", "avif"]
DELAYS = [50, 100, 300, 20]


def moving_square(samples=3):
    """The last frame repeats the one before."""
    frames = np.zeros((4, 24, 32, 4), np.uint8)
    frames[...] = (40, 90, 200, 0)
    for frame, left in zip(frames, (1, 9, 17, 17), strict=True):
        frame[5:14, left : left + 9] = (250, 200, 10, 255)
    return frames[..., :samples]


def by_pillow(data):
    image, frames, delays = opened(data), [], []
    for frame in ImageSequence.Iterator(image):
        frames.append(np.asarray(frame.convert("RGBA")))
        delays.append(frame.info.get("duration"))
    skip = image.info.get("default_image", 0) or getattr(image, "default_image", 0)
    return np.array(frames[skip:]), delays[skip:]


def rgba(pixels):
    frames = pixels.reshape(-1, *pixels.shape[-3:])
    return np.array(
        [Image.fromarray(frame.squeeze(-1) if frame.shape[-1] == 1 else frame).convert("RGBA") for frame in frames]
    )


@corpus("gif/*", "webp/*", "exif-orientation/*.webp")
def test_corpus_agrees_with_libvips(path):
    pyvips = pytest.importorskip("pyvips")
    picture, image = decode(path), pyvips.Image.new_from_file(str(path), n=-1)
    ours = rgba(picture.pixels)
    theirs = rgba(image.numpy().reshape(*ours.shape[:3], -1))

    if path.name == "dispose_bgnd.gif":  # libvips clears to the background colour; browsers and ImageMagick do not.
        theirs[ours[..., 3] == 0] = 0
    assert np.abs(visible(ours).astype(int) - visible(theirs)).max() <= 1
    if picture.header.animation:
        assert picture.header.animation.plays == image.get("loop")
        assert [delay or 100 for delay in picture.header.animation.delays] == [d or 100 for d in image.get("delay")]


@corpus("apng/*")
def test_apng_corpus_agrees_with_pillow(path):
    picture, (frames, delays) = decode(path), by_pillow(path.read_bytes())
    ours = picture.pixels.reshape(frames.shape) / np.iinfo(picture.pixels.dtype).max * 255

    if picture.header.animation:
        assert list(picture.header.animation.delays) == delays
    # Pillow blends alpha as if it were a colour, so it is an oracle only where its result is opaque or clear.
    sure = frames[..., 3] % 255 == 0
    np.testing.assert_allclose(visible(ours)[sure], visible(frames)[sure], atol=1)
    if "16bit" in path.name:  # Half-clear black over opaque blue.
        np.testing.assert_allclose(ours[-1, 32, 64], (0, 0, 127.5, 255), atol=1)


@pytest.mark.parametrize("samples", [3, 4])
@pytest.mark.parametrize("format", FORMATS)
def test_frames_and_delays_reach_another_reader(format, samples):
    frames = moving_square(samples)
    data = encode(format, described(frames, delays=DELAYS), lossless=True)

    actual, delays = by_pillow(data)

    assert delays == DELAYS
    np.testing.assert_array_equal(visible(actual), visible(rgba(frames)))
    np.testing.assert_array_equal(visible(decode(data).pixels), visible(frames))


@pytest.mark.parametrize("format", ["webp", "avif"])
def test_lossy_frames_are_close(format):
    frames = moving_square()
    assert error_between(by_pillow(encode(format, described(frames, delays=DELAYS)))[0], rgba(frames)) < 6


@pytest.mark.parametrize("plays", [0, 1, 2, 7])
@pytest.mark.parametrize("format", FORMATS)
def test_the_loop_count_is_kept(format, plays):
    data = encode(format, described(moving_square(), delays=DELAYS, plays=plays))

    assert decode(data).header.animation.plays == plays
    if format != "avif":  # GIF counts the repeats after the first showing.
        expected = {0: 0, 1: None}.get(plays, plays - 1) if format == "gif" else plays
        assert opened(data).info.get("loop") == expected


@pytest.mark.parametrize("disposal", [0, 1, 2])
@pytest.mark.parametrize("blend", [0, 1])
def test_apng_disposal_and_blending_agree_with_pillow(disposal, blend):
    first, *rest = map(Image.fromarray, moving_square(4)[:3])
    data = saved(first, "PNG", save_all=True, append_images=rest, disposal=disposal, blend=blend, duration=10)
    np.testing.assert_array_equal(visible(decode(data).pixels), visible(by_pillow(data)[0]))


@pytest.mark.parametrize("format", FORMATS)
def test_the_command_resizes_every_frame(format, tmp_path):
    first, *rest = map(Image.fromarray, noise(3, 24, 32, 3))
    first.save(tmp_path / f"a.{format}", save_all=True, append_images=rest, duration=DELAYS[:3], loop=2)

    shell.run(f"resize {tmp_path}/a.{format} -s 50% -o {tmp_path}/b.{format}")

    result = (tmp_path / f"b.{format}").read_bytes()
    frames, delays = by_pillow(result)
    assert (frames.shape, delays) == ((3, 12, 16, 4), DELAYS[:3])
    assert opened(result).info.get("loop") == (None if format == "avif" else 2)


def test_a_still_format_refuses_frames_until_one_is_chosen(tmp_path):
    (tmp_path / "a.gif").write_bytes(encode("gif", described(moving_square(), delays=DELAYS)))
    command = f"resize {tmp_path}/a.gif -s 100% -o {tmp_path}/b.bmp"

    assert "--page" in shell.run(command, status=1).stderr
    assert [path.name for path in tmp_path.iterdir()] == ["a.gif"]
    shell.run(f"{command} --page 1")
    np.testing.assert_array_equal(decode(tmp_path / "b.bmp").pixels, moving_square()[1])


def test_slices_are_not_an_animation():
    with pytest.raises(FormatError, match="--page"):
        encode("gif", moving_square())


def test_rounding_delays_keeps_the_pace():
    assert ticks([1000 / 30] * 6, 10, 0xFFFF) == [3, 4, 3, 3, 4, 3]


@pytest.mark.parametrize(("disposal", "left_behind"), [(0, "G"), (1, "G"), (2, "."), (3, "R")])
def test_a_gif_frame_is_kept_cleared_or_undone(disposal, left_behind):
    def frame(left, ids, disposal):
        """Codes of three bits: a clear code before each id, so that they never grow, and then the end code."""
        codes = [code for id in ids for code in (4, id)] + [5]
        data = sum(code << 3 * index for index, code in enumerate(codes)).to_bytes(4, "little")
        control = struct.pack("<3sBHBx", b"\x21\xf9\4", disposal << 2 | 1, 10, 3)
        return control + struct.pack("<cHHHHx", b",", left, 0, len(ids), 1) + b"\2\4" + data + b"\0"

    start = struct.pack("<6sHHB2x", b"GIF89a", 3, 1, 0x81) + bytes([255, 0, 0, 0, 255, 0, 0, 0, 255, 0, 0, 0])
    data = start + frame(0, [0, 0, 0], 1) + frame(1, [1], disposal) + frame(1, [3, 2], 1) + b";"

    pixels = rgba(decode(data).pixels)[:, 0]

    shown = ["".join("RGB"[pixel[:3].argmax()] if pixel[3] else "." for pixel in row) for row in pixels]
    assert shown == ["RRR", "RGR", f"R{left_behind}B"]
