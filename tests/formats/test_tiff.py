"""TIFF as a picture format, against tifffile's stored samples and against Pillow."""

import numpy as np
import pytest
import tifffile
from PIL import Image, ImageCms, ImageOps

from tests.outside import corpus
from tests.volumes import halved, load, noise, run

TYPES = ["uint8", "int8", "uint16", "int16", "uint32", "int32", "uint64", "int64", "float16", "float32", "float64"]


def pictures(path):
    """What each page shows, worked out from its tags, with integers from 0 to 1."""
    with tifffile.TiffFile(path) as tiff:
        tiff.pages.useframes = False
        for page in map(tiff.pages.get, range(len(tiff.pages))):
            stored = page.asarray()
            values = np.atleast_3d(np.moveaxis(stored, 0, -1) if page.axes == "SYX" else stored).astype(np.float64)
            if page.photometric == 3:
                values = (page.colormap.T[stored.astype(int)] >> 8) / 255
            elif stored.dtype.kind in "ub":
                values /= 2**page.bitspersample - 1
            if page.photometric == 0:
                values = 1 - values
            turn = {3: lambda a: a[::-1, ::-1], 6: lambda a: np.rot90(a, -1), 7: lambda a: np.rot90(a, -1)[::-1]}
            yield turn.get(page.tags.valueof(274), np.asarray)(values)


@corpus("tiff/[!g]*", "tiff/gr*", "tiff-stacks/*", "exif-orientation/*.tif")
def test_corpus_files_keep_their_samples_at_full_size(path, tmp_path):
    run("resize", path, "-s", "100%", "-o", tmp_path / "out.tif")

    for expected, actual in zip(pictures(path), pictures(tmp_path / "out.tif"), strict=True):
        # 12 bits are spread over 16.
        np.testing.assert_allclose(
            actual, expected, rtol=0, atol=0.5 / 65535 if "12b" in path.name or "multi_color" in path.name else 0
        )


@corpus("tiff/*jpeg*", "tiff/palette*", "tiff/*g4.tif", "tiff/*fax3*", "tiff/*lzw.tif")
def test_corpus_files_read_as_pillow_reads_them(path):
    (header,), (pixels,) = load(path)
    with Image.open(path) as image:
        expected = np.asarray(image.convert({"gray": "L", "rgb": "RGB", "cmyk": "CMYK"}[header.color]))

    np.testing.assert_allclose(pixels.squeeze(), expected, atol=2 if "jpeg" in path.name else 0)


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("compression", ["none", "deflate", "lzw", "zstd", "packbits"])
def test_every_type_survives_every_lossless_compression(dtype, compression, tmp_path):
    pixels = noise((21, 34, 5), dtype)
    tifffile.imwrite(tmp_path / "in.tif", pixels, byteorder=">", photometric="minisblack", planarconfig="contig")

    run("crop", tmp_path / "in.tif", "--box", "30x17+2+3", "--compression", compression, "-o", tmp_path / "out.tif")

    actual = tifffile.imread(tmp_path / "out.tif")
    assert actual.dtype == dtype
    np.testing.assert_array_equal(actual, pixels[3:20, 2:32])


@pytest.mark.parametrize("compression", ["none", "deflate", "lzw", "packbits", "jpeg"])
@pytest.mark.parametrize("mode", ["L", "RGB"])
def test_libtiff_reads_what_is_written(compression, mode, tmp_path):
    picture = Image.merge("RGB", [Image.radial_gradient("L").rotate(a).resize((701, 403)) for a in (0, 9, 30)]).convert(
        mode
    )
    picture.save(tmp_path / "in.png")

    run("resize", tmp_path / "in.png", "-s", "100%", "--compression", compression, "-o", tmp_path / "out.tif")

    with Image.open(tmp_path / "out.tif") as result:
        assert result.mode == mode
        assert np.abs(np.asarray(result, int) - np.asarray(picture)).mean() <= (compression == "jpeg")


@pytest.mark.parametrize(("dtype", "channels"), [("uint16", 1), ("uint16", 5), ("int16", 1), ("float32", 1)])
def test_big_endian_measurements_are_averaged_as_they_are(dtype, channels, tmp_path):
    pixels = noise((16, 24, channels), dtype).squeeze()
    tifffile.imwrite(tmp_path / "in.tif", pixels, byteorder=">", photometric="minisblack", planarconfig="contig")

    run("resize", tmp_path / "in.tif", "-s", "50%", "--filter", "area", "-o", tmp_path / "out.tif")

    actual = tifffile.imread(tmp_path / "out.tif")
    assert actual.dtype == dtype
    np.testing.assert_allclose(actual, halved(pixels, (0, 1)), atol=0.51)


def test_a_nan_stays_a_nan_and_stays_local(tmp_path):
    pixels = np.ones((16, 16), np.float32)
    pixels[5, 9] = np.nan
    tifffile.imwrite(tmp_path / "in.tif", pixels)

    run("resize", tmp_path / "in.tif", "-s", "50%", "--filter", "area", "-o", tmp_path / "out.tif")

    assert np.argwhere(np.isnan(tifffile.imread(tmp_path / "out.tif"))).tolist() == [[2, 4]]


@pytest.mark.parametrize("orientation", range(1, 9))
def test_orientation_is_applied_and_not_left_behind(orientation, tmp_path):
    tifffile.imwrite(tmp_path / "in.tif", noise((5, 8, 3), "uint8"), extratags=[(274, 3, 1, orientation, True)])
    image = Image.fromarray(noise((5, 8, 3), "uint8"))
    image.getexif()[274] = orientation

    run("resize", tmp_path / "in.tif", "-s", "100%", "-o", tmp_path / "out.tif")

    with tifffile.TiffFile(tmp_path / "out.tif") as tiff:
        assert 274 not in tiff.pages[0].tags
        np.testing.assert_array_equal(tiff.asarray(), ImageOps.exif_transpose(image))


def test_premultiplied_alpha_is_undone_for_other_formats(tmp_path):
    tifffile.imwrite(tmp_path / "in.tif", np.full((4, 4, 4), (50, 20, 0, 51), np.uint8), extrasamples=["assocalpha"])

    run("resize", tmp_path / "in.tif", "-s", "50%", "-o", tmp_path / "out.png")

    assert Image.open(tmp_path / "out.png").getpixel((1, 1)) == (250, 100, 0, 51)


def test_uncompressed_ycbcr_becomes_rgb(tmp_path):
    ycbcr = Image.fromarray(noise((9, 9, 3), "uint8")).convert("YCbCr")
    tifffile.imwrite(tmp_path / "in.tif", np.asarray(ycbcr), photometric="ycbcr", subsampling=(1, 1))

    np.testing.assert_allclose(load(tmp_path / "in.tif")[1][0], np.asarray(ycbcr.convert("RGB"), int), atol=1)


def test_lab_is_filtered_across_its_change_of_sign(tmp_path):
    stored = np.array([[[100, -3, 5], [100, 3, -7]]] * 2, np.int8).view(np.uint8)
    tifffile.imwrite(tmp_path / "in.tif", stored, photometric="cielab")

    run("resize", tmp_path / "in.tif", "-s", "50%", "--filter", "area", "-o", tmp_path / "out.tif")

    with tifffile.TiffFile(tmp_path / "out.tif") as tiff:
        assert tiff.pages[0].photometric == tifffile.PHOTOMETRIC.CIELAB
        assert tiff.asarray().view(np.int8).ravel().tolist() == [100, 0, -1]


def test_labels_keep_their_palette_and_ids(tmp_path):
    ids = np.random.default_rng(0).choice(np.array([0, 1, 7, 255], np.uint8), (12, 12))
    colormap = noise((3, 256), "uint8").astype(np.uint16) * 257
    tifffile.imwrite(tmp_path / "in.tif", ids, colormap=colormap)

    run("resize", tmp_path / "in.tif", "-s", "4x4", "--labels", "-o", tmp_path / "out.tif")

    with tifffile.TiffFile(tmp_path / "out.tif") as tiff:
        np.testing.assert_array_equal(tiff.asarray(), ids[1::3, 1::3])
        np.testing.assert_array_equal(tiff.pages[0].colormap, colormap)


@pytest.fixture
def document(tmp_path):
    pages = [noise((side, side + 2, 3), "uint8", seed) for seed, side in enumerate((8, 8, 16, 8))]
    with tifffile.TiffWriter(tmp_path / "in.tif") as writer:
        for page in pages:
            writer.write(page, metadata=None)
    return tmp_path / "in.tif", pages


def test_pages_of_different_sizes_stay_in_order(document, tmp_path):
    run("resize", document[0], "-s", "100%", "-o", tmp_path / "out.tif")

    with tifffile.TiffFile(tmp_path / "out.tif") as tiff:
        for page, expected in zip(tiff.pages, document[1], strict=True):
            np.testing.assert_array_equal(page.asarray(), expected)


def test_one_page_can_be_taken_and_a_png_needs_that(document, tmp_path):
    assert "--page" in run("resize", document[0], "-s", "100%", "-o", tmp_path / "out.png", status=1)
    assert "0 to 3" in run("resize", document[0], "-s", "100%", "--page", 4, "-o", tmp_path / "out.png", status=1)

    for number, expected in enumerate(document[1]):
        run("resize", document[0], "-s", "100%", "--page", number, "-o", tmp_path / "out.png")
        np.testing.assert_array_equal(Image.open(tmp_path / "out.png"), expected)


def test_a_planar_tiled_file_stays_planar_and_tiled(tmp_path):
    pixels = noise((3, 530, 600), "uint8")
    tifffile.imwrite(tmp_path / "in.tif", pixels, photometric="rgb", planarconfig="separate", tile=(64, 48))

    run("resize", tmp_path / "in.tif", "-s", "100%", "-o", tmp_path / "out.tif")

    with tifffile.TiffFile(tmp_path / "out.tif") as tiff:
        assert tiff.pages[0].is_tiled
        np.testing.assert_array_equal(tiff.asarray(), pixels)


@pytest.mark.parametrize("big", [False, True])
@pytest.mark.parametrize("policy", ["safe", "all"])
def test_metadata_is_kept_and_location_only_on_request(policy, big, tmp_path, monkeypatch):
    exif = Image.Exif()
    exif[0x8298], exif[0x010F] = "(c) the owner", "Maker"
    exif.get_ifd(0x8769)[0x9003] = "2020:01:02 03:04:05"
    exif.get_ifd(0x8769)[0x829A] = 0.25
    exif.get_ifd(0x8825)[2] = (51.0, 30.0, 7.0)
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    Image.new("RGB", (16, 16)).save(tmp_path / "in.jpg", exif=exif, icc_profile=profile, dpi=(300, 300))
    if big:
        monkeypatch.setattr("resizecli.formats.tiff.writer._CLASSIC_LIMIT", 0)
    run("resize", tmp_path / "in.jpg", "-s", "100%", "--metadata", "all", "-o", tmp_path / "in.tif")

    run("resize", tmp_path / "in.tif", "-s", "50%", "--metadata", policy, "-o", tmp_path / "out.tif")

    assert tifffile.TiffFile(tmp_path / "out.tif").is_bigtiff == big
    with Image.open(tmp_path / "out.tif") as result:
        found = result.getexif()
        assert (result.info["icc_profile"], result.info["dpi"]) == (profile, (300, 300))
        assert (found[0x8298], found[0x010F]) == ("(c) the owner", "Maker")
        assert (found.get_ifd(0x8769)[0x9003], found.get_ifd(0x8769)[0x829A]) == ("2020:01:02 03:04:05", 0.25)
        assert found.get_ifd(0x8825).get(2) == ((51, 30, 7) if policy == "all" else None)


def test_a_faulty_profile_is_a_warning(tmp_path):
    tifffile.imwrite(tmp_path / "in.tif", noise((8, 8, 3), "uint8"), iccprofile=bytes(300))
    data = bytearray((tmp_path / "in.tif").read_bytes())
    entry = tifffile.TiffFile(tmp_path / "in.tif").pages[0].tags[34675].offset
    data[entry + 8 : entry + 12] = (1 << 30).to_bytes(4, "little")
    (tmp_path / "in.tif").write_bytes(data)

    assert "faulty" in run("resize", tmp_path / "in.tif", "-s", "100%", "-o", tmp_path / "out.png")
    np.testing.assert_array_equal(Image.open(tmp_path / "out.png"), noise((8, 8, 3), "uint8"))


def test_a_strip_that_was_never_written_is_no_black_band(tmp_path):
    tifffile.imwrite(tmp_path / "in.tif", noise((8, 8)), compression="zlib", rowsperstrip=4)
    with tifffile.TiffFile(tmp_path / "in.tif", mode="r+b") as tiff:
        tiff.pages[0].tags[279].overwrite((tiff.pages[0].databytecounts[0], 0))

    assert "missing" in run("resize", tmp_path / "in.tif", "-s", "50%", "-o", tmp_path / "out.tif", status=1)
    assert not (tmp_path / "out.tif").exists()


@pytest.mark.parametrize("compression", [None, "zlib"])
def test_an_absurd_size_is_refused_from_the_header(compression, tmp_path):
    tifffile.imwrite(tmp_path / "in.tif", noise((8, 8)), metadata=None, compression=compression)
    with tifffile.TiffFile(tmp_path / "in.tif", mode="r+b") as tiff:
        for code in (256, 257, 278):
            tiff.pages[0].tags[code].overwrite(90_000)

    assert "in.tif" in run("info", tmp_path / "in.tif", status=1)


def test_lossy_compression_is_refused_for_labels(tmp_path):
    tifffile.imwrite(tmp_path / "in.tif", noise((8, 8), "uint8"))
    arguments = ("resize", tmp_path / "in.tif", "-s", "50%", "-o", tmp_path / "out.tif", "--compression")

    assert "change values" in run(*arguments, "jpeg", "--labels", status=1)
    assert "lzw" in run(*arguments, "rar", status=1)


@pytest.mark.parametrize("first_code", [258, 300, 511])
def test_an_lzw_code_that_has_no_entry_yet_is_damage(tmp_path, first_code):
    path = tmp_path / "a.tif"
    tifffile.imwrite(path, np.random.default_rng(0).integers(0, 256, (20, 30), np.uint8), compression="lzw")
    with tifffile.TiffFile(path) as tiff, open(path, "r+b") as file:
        file.seek(tiff.pages.first.dataoffsets[0])
        file.write((256 << 15 | first_code << 6).to_bytes(3))

    assert "LZW data is faulty" in run("resize", path, "-s", "50%", "-o", tmp_path / "b.tif", status=1)
