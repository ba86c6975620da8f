"""Frames that cover part of the canvas, composed as libvips composes them."""

import struct

import numpy as np
import pytest
from PIL import GifImagePlugin, Image

from tests.pictures import decode, saved, visible

pyvips = pytest.importorskip("pyvips")

HEIGHT, WIDTH, FRAMES = 14, 18, 8
KEEP, CLEAR, RESTORE = 1, 2, 3


def patches(rng):
    """The left, top and palette ids of each frame. Id 0 is clear."""
    for _ in range(FRAMES):
        height, width = rng.integers(2, 11, 2)
        ids = rng.integers(0, 4, (height, width), np.uint8)
        yield int(rng.integers(WIDTH - width)), int(rng.integers(HEIGHT - height)), ids


def assert_composed_as_by_libvips(data):
    theirs = pyvips.Image.new_from_buffer(data, "", n=-1).numpy().reshape(FRAMES, HEIGHT, WIDTH, 4)
    np.testing.assert_array_equal(visible(decode(data).pixels), visible(theirs))


@pytest.mark.parametrize("seed", range(10))
def test_gif_disposals(seed):
    rng = np.random.default_rng(seed)
    parts = [b"GIF89a", struct.pack("<HHBBB", WIDTH, HEIGHT, 0xF7, 0, 0), rng.bytes(3 * 256)]
    for (left, top, ids), disposal in zip(patches(rng), rng.choice([KEEP, CLEAR, RESTORE], FRAMES), strict=True):
        parts += GifImagePlugin.getdata(
            Image.fromarray(ids), (left, top), disposal=disposal, transparency=0, duration=50
        )

    assert_composed_as_by_libvips(b"".join([*parts, b";"]))


def riff_chunk(name, data):
    return name + struct.pack("<I", len(data)) + data + bytes(len(data) % 2)


def three_bytes_each(*numbers):
    return b"".join(number.to_bytes(3, "little") for number in numbers)


@pytest.mark.parametrize("seed", range(10))
def test_webp_blending_and_disposal(seed):
    rng = np.random.default_rng(seed)
    palette = np.array([(0, 0, 0, 0), (250, 10, 10, 255), (10, 250, 10, 255), (10, 10, 250, 255)], np.uint8)
    has_alpha_and_frames = b"\x12\0\0\0"
    parts = [riff_chunk(b"VP8X", has_alpha_and_frames + three_bytes_each(WIDTH - 1, HEIGHT - 1))]
    parts.append(riff_chunk(b"ANIM", bytes(6)))
    for left, top, ids in patches(rng):
        place = three_bytes_each(left // 2, top // 2, ids.shape[1] - 1, ids.shape[0] - 1, 50)
        blend_and_dispose = bytes([rng.integers(4)])
        parts.append(riff_chunk(b"ANMF", place + blend_and_dispose + saved(palette[ids], "webp", lossless=True)[12:]))

    assert_composed_as_by_libvips(riff_chunk(b"RIFF", b"".join([b"WEBP", *parts])))
