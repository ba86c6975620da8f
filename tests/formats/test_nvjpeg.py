"""JPEG through nvImageCodec: its stand-in on the emulator, and its GPU back ends on a real card."""

import io
from pathlib import Path

import numpy as np
import pytest
import simplejpeg
from PIL import Image, ImageCms

from resizecli.backends import open_backend
from resizecli.formats.files import open_source
from resizecli.formats.jpeg import nvjpeg
from resizecli.formats.options import ReadOptions
from tests.shell import run, tree

CPU_ONLY_DEVICE = -99999


def scene(width=200, height=150, seed=0, grain=6):
    rng = np.random.default_rng(seed)
    smooth = Image.fromarray(rng.integers(0, 256, (4, 5, 3), np.uint8)).resize(
        (width, height), Image.Resampling.BICUBIC
    )
    return Image.fromarray(np.clip(smooth + rng.normal(0, grain, (height, width, 1)), 0, 255).astype(np.uint8))


def encoded(image, **options):
    image.save(file := io.BytesIO(), "JPEG", **{"quality": 90, **options})
    return file.getvalue()


def scan_of(data):
    reader = open_source(data, ReadOptions())
    return nvjpeg.read_scan(reader) if nvjpeg.can_decode(reader) else None


@pytest.fixture
def counts(cuda, monkeypatch, tmp_path):
    """How many files nvImageCodec has decoded and encoded."""
    codecs = nvjpeg.library()
    if codecs is None:
        pytest.skip("nvImageCodec is not installed")
    monkeypatch.chdir(tmp_path)
    Path("in").mkdir()
    monkeypatch.setattr(nvjpeg, "SMALLEST_ENCODED", 0)
    done = {"decode": 0, "encode": 0}

    def counting(name, method):
        def counted(*arguments):
            results = method(*arguments)
            done[name] += sum(result is not None for result in results)
            return results

        return counted

    for name in done:
        monkeypatch.setattr(nvjpeg.Codec, name, counting(name, getattr(nvjpeg.Codec, name)))
    return done


def assert_looks_like_the_cpu(flags):
    run(f"resize in {flags} -o gpu --device cuda")
    run(f"resize in {flags} -o cpu --device cpu --full-decode")
    assert tree("gpu").keys() == tree("cpu").keys()
    for name in tree("cpu"):
        with Image.open(f"gpu/{name}") as actual, Image.open(f"cpu/{name}") as expected:
            assert (actual.size, actual.mode) == (expected.size, expected.mode)
            assert np.mean((np.asarray(actual, float) - np.asarray(expected)) ** 2) < 4, name
            for key in ("exif", "icc_profile", "dpi"):
                assert actual.info.get(key) == expected.info.get(key)


def test_ordinary_files_stay_on_the_device(counts):
    for i, options in enumerate(
        [{}, {"subsampling": 0}, {"subsampling": 1}, {"optimize": True}, {"restart_marker_rows": 1}]
    ):
        Path(f"in/{i}.jpg").write_bytes(encoded(scene(201 + i, 149 - i, i), **options))
    Path("in/gray.jpg").write_bytes(encoded(scene().convert("L")))
    Path("in/with preview.jpg").write_bytes(encoded(scene()) + encoded(scene(40, 30)))
    assert_looks_like_the_cpu("-s 150")
    assert counts == {"decode": 7, "encode": 7}


def test_orientation_and_metadata_are_as_on_the_cpu(counts):
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    for orientation in range(1, 9):
        exif = Image.Exif()
        exif[0x0112], exif[0x013B] = orientation, "An author"
        exif.get_ifd(0x8825)[1] = "N"
        Path(f"in/{orientation}.jpg").write_bytes(encoded(scene(), exif=exif, icc_profile=profile, dpi=(300, 300)))
    assert_looks_like_the_cpu("-s 150")
    assert counts == {"decode": 8, "encode": 8}
    with Image.open("gpu/6.jpg") as result:
        assert (result.size, result.info["icc_profile"]) == ((113, 150), profile)
        assert result.getexif()[0x013B] == "An author"
        assert not result.getexif().get_ifd(0x8825)


def test_other_files_use_the_ordinary_codecs(counts):
    Path("in/progressive.jpg").write_bytes(encoded(scene(), progressive=True))
    Path("in/cmyk.jpg").write_bytes(encoded(scene().convert("CMYK")))
    Path("in/rgb.jpg").write_bytes(encoded(scene(), keep_rgb=True))
    scene().convert("RGBA").save("in/alpha.png")
    assert_looks_like_the_cpu("-s 150 --progressive")
    assert counts == {"decode": 0, "encode": 0}


@pytest.mark.parametrize("flag", ["--full-decode", "--like pillow"])
def test_exact_pixels_come_from_libjpeg(counts, flag):
    Path("in/a.jpg").write_bytes(encoded(scene()))
    run(f"resize in -s 150 {flag} -o gpu --device cuda")
    assert counts["decode"] == 0


def test_bytes_do_not_depend_on_the_batch(counts):
    for i in range(9):
        Path(f"in/{i}.jpg").write_bytes(encoded(scene(200 + 40 * i, 150, i)))
    run("resize in -s 150 -o together --device cuda")
    run("resize in -s 150 -o apart --device cuda -j3 --memory 100K")
    assert tree("together") == tree("apart")


def test_damaged_files_fail(counts):
    data = encoded(scene())
    middle = len(data) // 2
    files = {
        "good": data,
        "cut": data[:middle],
        "closed": data[:middle] + data[-2:],
        "hole": data[:middle] + data[middle + 999 :],
    }
    for name, content in files.items():
        Path(f"in/{name}.jpg").write_bytes(content)
    assert run("resize in -s 150 -o gpu --device cuda", status=1).stderr.count("truncated or damaged JPEG") == 3
    assert list(tree("gpu")) == ["good.jpg"]
    assert counts["decode"] == 1


VARIETIES = [{}, {"subsampling": 0}, {"optimize": True}, {"restart_marker_blocks": 1}, {"restart_marker_blocks": 7}]


def test_sound_scans_pass_the_check(cuda):
    images = [scene(1, 1), scene(97, 61).convert("L"), scene(300, 200, grain=60), Image.new("RGB", (900, 700), "red")]
    files = [encoded(image, quality=q, **options) for image in images for options in VARIETIES for q in (30, 100)]
    files.append(encoded(scene()) + b"and a trailer")
    assert open_backend(cuda).check_scans(list(map(scan_of, files))) == [True] * len(files)


@pytest.mark.parametrize(("marker", "offset"), [(b"\xff\xc0", 12), (b"\xff\xc4", 21), (b"\xff\xdb", 4)])
def test_a_file_with_faulty_tables_is_left_to_libjpeg(marker, offset):
    data = bytearray(encoded(scene()))
    assert scan_of(bytes(data))
    data[data.index(marker) + offset] = 0x33
    assert scan_of(bytes(data)) is None


@pytest.mark.parametrize("options", VARIETIES, ids=str)
def test_whatever_passes_the_check_libjpeg_reads_without_a_warning(cuda, options):
    rng, data, files = np.random.default_rng(1), encoded(scene(120, 90), **options), []
    for _ in range(150):
        at = int(rng.integers(scan_of(data).start, len(data) - 2))
        removed, added = [(1, 1), (rng.integers(1, 200), 0), (0, rng.integers(1, 20))][rng.integers(3)]
        files.append(data[:at] + rng.bytes(added) + data[min(at + removed, len(data) - 2) :])
    verdicts = open_backend(cuda).check_scans(list(map(scan_of, files)))
    assert sum(verdicts) < len(files) / 2
    for file, sound in zip(files, verdicts, strict=True):
        if sound:
            assert simplejpeg.decode_jpeg(file, strict=True).shape == (90, 120, 3)
