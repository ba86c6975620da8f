"""JPEG through nvImageCodec: its stand-in on the emulator, and its GPU back ends on a real card."""

import io
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import simplejpeg
from PIL import Image, ImageCms, JpegImagePlugin

from resizecli.backends import open_backend
from resizecli.backends.cuda.backend import CudaBackend
from resizecli.formats.files import open_source
from resizecli.formats.jpeg import nvjpeg
from resizecli.formats.options import ReadOptions, WriteOptions
from resizecli.locations import Piped
from tests.shell import run, tree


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
    reader = open_source(Piped(data), ReadOptions())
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


def squared_error(actual, expected):
    return np.mean((np.asarray(actual, float) - np.asarray(expected)) ** 2)


def assert_looks_like_the_cpu(flags):
    """Two sound encoders differ from each other by more than either does from the unencoded result, so that judges."""
    run(f"resize in {flags} -o gpu --device cuda")
    run(f"resize in {flags} -o cpu --device cpu --full-decode")
    run("resize in -s 150 -o exact --format tiff --device cpu --full-decode")
    assert tree("gpu").keys() == tree("cpu").keys()
    for name in tree("cpu"):
        with Image.open(f"gpu/{name}") as actual, Image.open(f"cpu/{name}") as expected:
            assert (actual.size, actual.mode) == (expected.size, expected.mode)
            with Image.open(next(Path("exact").glob(f"{Path(name).stem}.*"))) as exact:
                assert squared_error(actual, exact) < 1.25 * squared_error(expected, exact) + 1, name
            if actual.mode == "RGB":
                assert JpegImagePlugin.get_sampling(actual) == JpegImagePlugin.get_sampling(expected)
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
    for i in range(20):
        Path(f"in/{i}.jpg").write_bytes(encoded(scene(200 + 10 * i, 150, i)))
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


@pytest.fixture
def codec(cuda):
    backend = open_backend(cuda)
    with backend.using(stream := backend.new_stream()):
        yield lambda: nvjpeg.Codec(nvjpeg.library() or pytest.skip("nvImageCodec is not installed"), backend, stream, 2)


def pixels_of(codec, files):
    return [array if array is None else array.get() for array in codec.decode(list(map(scan_of, files)))]


def test_a_small_first_batch_does_not_change_which_decoder_later_files_get(codec):
    files, reused = [encoded(scene(seed=seed)) for seed in range(20)], codec()
    alone = pixels_of(reused, files[-1:])
    together = pixels_of(reused, files)
    np.testing.assert_array_equal(together[-1], alone[0])
    assert reused.decoded_by == {"hardware" if reused.has_hardware_decoder else "hybrid": 21}


@pytest.mark.parametrize(
    ("working", "expected"),
    [(["hardware", "hybrid"], {"hardware": 2, "hybrid": 1}), (["hybrid"], {"hybrid": 3}), ([], {})],
)
@pytest.mark.parametrize("cuda", ["emulator"], indirect=True)
def test_each_file_gets_the_first_decoder_that_takes_it(emulator, codec, working, expected):
    emulator.jpeg, made = working, codec()
    images = [scene(), scene(20, 9), scene().convert("L")]
    decoded = pixels_of(made, list(map(encoded, images)))
    assert (made.decoded_by, bool(made.decoder)) == (expected, bool(working))
    assert made.has_hardware_decoder == ("hardware" in working)
    for pixels, image in zip(decoded, images, strict=True):
        by_libjpeg = np.atleast_3d(Image.open(io.BytesIO(encoded(image)))).astype(int)
        assert abs(pixels - by_libjpeg).max() == 1 if working else pixels is None


@pytest.mark.parametrize(("options", "sampling"), [({}, 2), ({"quality": 90}, 0), ({"chroma": "444"}, 0)])
def test_chroma_is_sampled_as_on_the_cpu(codec, options, sampling):
    made = codec()
    (file,) = made.encode(made.decode([scan_of(encoded(scene()))]), WriteOptions(**options))
    assert JpegImagePlugin.get_sampling(Image.open(io.BytesIO(file))) == sampling


@pytest.mark.parametrize("cuda", ["emulator"], indirect=True)
def test_later_batches_allocate_nothing(emulator, codec):
    made, scans, allocations = codec(), [scan_of(encoded(scene(seed=seed))) for seed in range(5)], []
    for _ in range(3):
        assert all(made.encode(made.decode(scans), WriteOptions()))
        allocations.append(emulator.cards[0].allocations)
    assert allocations[1] == allocations[2]
    assert not emulator.jpeg_calls["allocations"]


@pytest.mark.parametrize("cuda", ["emulator"], indirect=True)
def test_the_codecs_get_the_memory_that_idles_in_the_pool(emulator, codec):
    emulator.memory, emulator.jpeg_scratch, made = 2_000_000, 1_000_000, codec()

    def fill_the_pool():
        open_backend("cuda").empty_pictures([(1_500_000,)])

    fill_the_pool()
    assert made.has_hardware_decoder
    fill_the_pool()
    arrays = made.decode([scan_of(encoded(scene()))])
    fill_the_pool()
    assert made.decoded_by == {"hardware": 1}
    assert all(made.encode(arrays, WriteOptions()))


def test_a_file_is_walked_twice_only_if_it_has_an_earlier_end_that_its_header_does_not_announce(codec, monkeypatch):
    made, data, walks, check = codec(), encoded(scene()), [], CudaBackend.check_scans
    monkeypatch.setattr(CudaBackend, "check_scans", lambda self, scans: walks.extend(scans) or check(self, scans))
    scene().save(with_gain_map := io.BytesIO(), "MPO", save_all=True, append_images=[scene(40, 30)])
    cases = [(data[:-999] + data[-2:], False, 1), (with_gain_map.getvalue(), True, 1), (data + data, True, 2)]
    for file, is_decoded, count in cases:
        walks.clear()
        assert (pixels_of(made, [file])[0] is not None, len(walks)) == (is_decoded, count)


def test_the_real_library_takes_these_calls(monkeypatch):
    """Its CPU back end stands where the GPU's would, and fills host arrays."""
    real = nvjpeg.library() or pytest.skip("nvImageCodec is not installed")
    on_cpu = {"device_id": real.NVIMGCODEC_DEVICE_CPU_ONLY, "backends": [real.Backend(real.BackendKind.CPU_ONLY)]}
    monkeypatch.setattr(nvjpeg.Codec, "_settings", lambda *_: on_cpu)
    host = SimpleNamespace(
        check_scans=lambda scans: [True] * len(scans),
        empty_pictures=lambda shapes: [np.zeros(shape, np.uint8) for shape in shapes],
        release_idle_memory=lambda: None,
    )
    made = nvjpeg.Codec(real, host, SimpleNamespace(ptr=0), 1)
    for width in (200, 41, 300):  # The encoder's buffers are reused for smaller files and for larger ones.
        files = [encoded(scene(width)), encoded(scene(width).convert("L")), encoded(scene(width, seed=1))]
        arrays = made.decode(list(map(scan_of, files)))
        for file, array, again in zip(files, arrays, made.encode(arrays, WriteOptions(quality=80)), strict=True):
            picture = Image.open(io.BytesIO(file))
            np.testing.assert_array_equal(array, np.atleast_3d(picture))
            by_libjpeg = Image.open(io.BytesIO(encoded(picture, quality=80)))
            np.testing.assert_array_equal(Image.open(io.BytesIO(again)), by_libjpeg)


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
