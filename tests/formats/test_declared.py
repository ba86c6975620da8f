"""What a picture says of its colours, its timing, its rights and the shape of its pixels is heeded."""

import json
import shutil
import struct
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image, ImageSequence

from tests.outside import exiftool, needs_exiftool
from tests.pictures import decode, described, encode, error_between, noise, saved, smooth, with_chunks
from tests.shell import run, size_of

FAULTS = Path(__file__).parents[1] / "faults"


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def with_xmp(path, body, **settings):
    packet = (
        '<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">'
        f"{body}</rdf:RDF></x:xmpmeta>"
    )
    Image.fromarray(smooth(40, 80)).save(path, xmp=packet.encode(), **settings)


@pytest.mark.parametrize("source", ["jpg", "png", "webp", "tif"])
@pytest.mark.parametrize("flags", ["--srgb", "--metadata none", ""])
def test_adobe_rgb_by_exif_is_as_by_profile(source, flags):
    with Image.open(FAULTS / "adobe-by-exif.jpg") as image:
        tags = image.getexif()
        tags = {code: tags[code] for code in (318, 319)}  # A TIFF has these two of its own.
        extra = (
            {"tiffinfo": tags} if source == "tif" else {"exif": image.info["exif"], "lossless": True, "quality": 100}
        )
        image.save(f"a.{source}", **extra)
    run(f"resize a.{source} -s 50% {flags} -o b.png")
    run("resize b.png -s 100% --srgb -o ours.png")
    run(f"resize {FAULTS}/adobe-by-profile.jpg -s 50% --srgb -o right.png")
    run(f"resize {FAULTS}/adobe-by-profile.jpg -s 50% -o unconverted.png")

    ours, right, unconverted = (Image.open(f"{name}.png") for name in ("ours", "right", "unconverted"))
    assert error_between(ours, right) < 2 < error_between(unconverted, right) / 2


@pytest.mark.parametrize("name", ["narrow-range.png", "studio-range.tif"])
@pytest.mark.parametrize("size", ["50%", "100%"])
def test_a_narrow_range_reaches_black_and_white(name, size):
    run(f"resize {FAULTS}/{name} -s {size} --filter box -o a.png")
    pixels = np.asarray(Image.open("a.png"))
    assert (pixels.min(), pixels.max()) == (0, 255)


def test_a_deep_narrow_range_leaves_alpha_alone():
    data = encode("png", np.array([[[16 << 8, 16 << 8], [235 << 8, 235 << 8]]], np.uint16))
    assert decode(with_chunks(data, (b"cICP", b"\1\x0d\0\0"))).pixels.tolist() == [[[0, 16 << 8], [65535, 235 << 8]]]


def test_tiff_ycbcr_is_as_libtiff_reads_it():
    tags = [(529, 5, 3, (2126, 10000, 7152, 10000, 722, 10000)), (532, 5, 6, (16, 1, 235, 1, *(128, 1, 240, 1) * 2))]
    tifffile.imwrite("a.tif", smooth(), photometric="ycbcr", subsampling=(1, 1), compression="lzw", extratags=tags)
    assert error_between(decode("a.tif").pixels, Image.open("a.tif").convert("RGB")) < 1


def test_no_gif_frame_is_too_short_for_browsers():
    assert "50 frames a second" in run(f"resize {FAULTS}/60fps.webp -s 50% -o a.gif").stderr
    delays = [frame.info["duration"] for frame in ImageSequence.Iterator(Image.open("a.gif"))]
    assert min(delays) == 20
    assert abs(sum(delays) - sum(decode(FAULTS / "60fps.webp").header.animation.delays)) <= 20


@pytest.mark.parametrize("seed", range(20))
def test_any_pace_is_kept_in_gif(seed):
    delays = np.random.default_rng(seed).uniform(10.1, 35, 12).tolist()
    written = decode(encode("gif", described(noise(12, 4, 4, 3), delays=delays))).header.animation.delays
    assert min(written) >= 20
    assert abs(sum(written) - sum(delays)) <= 20


@needs_exiftool
def test_rights_are_kept_in_every_format_with_room():
    with_xmp(
        "a.jpg",
        '<rdf:Description xmlns:c="http://iptc.org/std/Iptc4xmpCore/1.0/xmlns/"'
        ' xmlns:d="http://purl.org/dc/elements/1.1/"'
        ' xmlns:e="http://iptc.org/std/Iptc4xmpExt/2008-02-29/" e:DigitalSourceType="made"><d:rights><rdf:Alt>'
        '<rdf:li xml:lang="x-default"><![CDATA[A & <B>]]></rdf:li></rdf:Alt></d:rights><c:AltTextAccessibility>'
        '<rdf:Alt><rdf:li xml:lang="x-default">Waves</rdf:li></rdf:Alt></c:AltTextAccessibility></rdf:Description>',
    )
    for suffix in "jpg", "png", "webp", "avif", "tif", "jxl":
        run(f"resize a.jpg {FAULTS}/licensor.jpg {FAULTS}/photoshop-iptc.tif -s 50% --format {suffix} -o out/")

    for tags in exiftool(*Path("out").glob("a.*")):
        assert (tags["Rights"], tags["AltTextAccessibility"], tags["DigitalSourceType"]) == ("A & <B>", "Waves", "made")
    for tags in exiftool(*Path("out").glob("licensor.*")):
        assert (tags["CopyrightOwnerName"], tags["LicensorURL"]) == ("RIGHTS-MARK", "https://example.com/buy")
    for tags in exiftool(*Path("out").glob("photoshop-iptc.*")):
        assert "RIGHTSMARK" in (tags.get("Copyright"), tags.get("CopyrightNotice"))


@pytest.mark.parametrize(("name", "suffix"), [("licensor.jpg", "bmp"), ("photoshop-iptc.tif", "gif")])
def test_rights_with_no_room_get_a_note(name, suffix):
    assert "no room for the author" in run(f"resize {FAULTS}/{name} -s 50% -o a.{suffix}").stderr


@needs_exiftool
def test_a_panorama_counts_its_new_pixels():
    run(f"resize {FAULTS}/panorama.jpg -s 50% -o a.jpg")
    run(f"crop {FAULTS}/panorama.jpg --box 200x100+40+60 -s 50% --metadata all -o b.webp")
    run(f"resize {FAULTS}/panorama.jpg -s 100 --fit contain -o c.jpg")

    half, part, padded = exiftool("-XMP-GPano:all", "a.jpg", "b.webp", "c.jpg")
    names = ["FullPanoWidth", "FullPanoHeight", "CroppedAreaImageWidth", "CroppedAreaImageHeight"]
    names += ["CroppedAreaLeft", "CroppedAreaTop"]
    assert half["ProjectionType"] == "equirectangular"
    assert [half[f"{name}Pixels"] for name in names] == [320, 160, 320, 160, 0, 0]
    assert [part[f"{name}Pixels"] for name in names] == [320, 160, 100, 50, 20, 30]
    assert list(padded) == ["SourceFile"]


def test_in_place_does_not_lose_a_panorama_unasked():
    shutil.copyfile(FAULTS / "panorama.jpg", "a.jpg")
    assert "panorama" in run("resize a.jpg -s 100 --fit contain --in-place", status=1).stderr
    run("resize a.jpg -s 50% --in-place")
    assert b"equirectangular" in Path("a.jpg").read_bytes()


@needs_exiftool
def test_a_face_stays_on_its_pixels():
    """The face is a white box, so the result's own pixels say where it has gone."""
    pixels = np.zeros((40, 80, 3), np.uint8)
    pixels[10:20, 8:40] = 255
    for orientation in range(1, 9):
        with_xmp(
            "a.webp",
            '<rdf:Description xmlns:r="http://www.metadataworkinggroup.com/schemas/regions/"'
            ' xmlns:MP="http://ns.microsoft.com/photo/1.2/" xmlns:MPRI="http://ns.microsoft.com/photo/1.2/t/RegionInfo#"'
            ' xmlns:MPReg="http://ns.microsoft.com/photo/1.2/t/Region#" xmlns:a="http://ns.adobe.com/xmp/sType/Area#">'
            '<r:Regions rdf:parseType="Resource"><r:RegionList><rdf:Bag><rdf:li rdf:parseType="Resource">'
            '<r:Area a:x="0.3" a:y="0.375" a:w="0.4" a:h="0.25"/></rdf:li></rdf:Bag></r:RegionList></r:Regions>'
            '<MP:RegionInfo rdf:parseType="Resource"><MPRI:Regions><rdf:Bag>'
            '<rdf:li MPReg:Rectangle="0.1, 0.25, 0.4, 0.25"/>'
            "</rdf:Bag></MPRI:Regions></MP:RegionInfo></rdf:Description>",
        )
        tags = Image.Exif()
        tags[274] = orientation
        Path("a.webp").write_bytes(
            saved(pixels, "WEBP", lossless=True, exif=tags, xmp=Image.open("a.webp").info["xmp"])
        )
        box = "32x60" if orientation > 4 else "60x32"
        run(f"crop a.webp --box {box}+4+2 -s 200% --filter nearest --metadata all -o {orientation}.png")

    for tags in exiftool(*(f"{orientation}.png" for orientation in range(1, 9))):
        image = Image.open(tags["SourceFile"])
        left, top, right, bottom = np.array(image.getbbox()) / (*image.size, *image.size)
        centred = [(left + right) / 2, (top + bottom) / 2, right - left, bottom - top]
        assert [tags[f"RegionArea{name}"] for name in "XYWH"] == pytest.approx(centred, abs=1e-5)
        assert json.loads(f"[{tags['RegionRectangle']}]") == pytest.approx([left, top, *centred[2:]], abs=1e-5)


@needs_exiftool
def test_a_face_turns_with_the_picture_and_goes_when_it_is_cut_away():
    run(f"resize {FAULTS}/face-region.jpg -s 50% --metadata all -o a.jpg")
    run(f"crop {FAULTS}/face-region.jpg --box 50x50+0+200 --metadata all -o b.jpg")
    turned, cut = exiftool("a.jpg", "b.jpg")
    assert (turned["RegionAreaX"], turned["RegionAppliedToDimensionsW"]) == (0.875, 120)
    assert "RegionName" not in cut


def test_positions_that_cannot_be_moved_are_dropped_with_a_note():
    with_xmp(
        "a.jpg",
        '<rdf:Description xmlns:e="http://iptc.org/std/Iptc4xmpExt/2008-02-29/"><e:ImageRegion><rdf:Bag>'
        '<rdf:li e:rbUnit="relative" e:rbX="0.25"/></rdf:Bag></e:ImageRegion></rdf:Description>',
    )
    run("resize a.jpg -s 50% --metadata all -o whole.jpg")
    assert "marked regions" in run("crop a.jpg --box 9x9+0+0 --metadata all -o part.jpg").stderr
    assert [b"rbX" in Path(name).read_bytes() for name in ("whole.jpg", "part.jpg")] == [True, False]


def test_a_fax_is_sized_as_it_is_displayed():
    assert "not square" in run(f"resize {FAULTS}/fax.tif -s 600 -o a.png").stderr
    run(f"crop {FAULTS}/fax.tif --box 100x100+0+0 -o b.tif")
    assert (size_of("a.png"), Image.open("a.png").info["dpi"]) == ((462, 600), pytest.approx((204, 204), abs=0.1))
    assert (size_of("b.tif"), Image.open("b.tif").info["dpi"]) == ((100, 100), (204, 98))


@pytest.mark.parametrize("suffix", ["jpg", "png", "gif", "tif", "avif", "heic"])
@pytest.mark.parametrize("turned", [False, True])
def test_a_crop_keeps_the_aspect_and_a_size_makes_it_square(suffix, turned):
    tags = Image.Exif()
    tags[274] = 6 if turned else 1
    wide = with_chunks(saved(smooth(), "PNG", exif=tags), (b"pHYs", struct.pack(">IIB", 1, 2, 0)))
    Path("a.png").write_bytes(wide)

    run(f"crop a.png --box 32x32+0+0 --metadata none -o b.{suffix}")
    run(f"resize b.{suffix} -s 100% -o c.png")

    assert decode(f"b.{suffix}").header.shape[:2] == (32, 32)
    assert size_of("c.png") == ((32, 64) if turned else (64, 32))
    assert decode("c.png").header.metadata.aspect is None


def test_jfif_densities_are_the_inverse_of_the_sides():
    data = saved(smooth(), "JPEG")
    Path("a.jpg").write_bytes(data[:14] + struct.pack(">HH", 2, 1) + data[18:])
    Path("near.jpg").write_bytes(data[:14] + struct.pack(">HH", 100, 104) + data[18:])
    run("resize a.jpg near.jpg -s 100% -o out/")
    assert (size_of("out/a.jpg"), size_of("out/near.jpg")) == ((56, 80), (56, 40))


@pytest.mark.parametrize("settings", [{"imagej": True, "metadata": {"unit": "um"}}, {"dtype": "f4", "metadata": None}])
def test_measurements_keep_their_spacing(settings):
    settings = dict(settings)
    tifffile.imwrite("a.tif", np.zeros((20, 20), settings.pop("dtype", "u1")), resolution=(2, 1), **settings)
    run("resize a.tif -s 10 -o b.tif")
    assert size_of("b.tif") == (10, 10)


@pytest.mark.parametrize(
    ("size", "flags", "message"),
    [
        ((240, 320), "", None),
        ((0, None), "", None),
        ((320, 240), "--no-orient", None),
        ((320, 240), "", "pass --no-orient"),
        ((240, 320), "--no-orient", "leave out --no-orient"),
        ((480, 640), "", "it is 240x320, but the table says 480x640"),
    ],
)
def test_a_coco_size_is_checked(size, flags, message):
    Path("in").mkdir()
    shutil.copy(FAULTS / "face-region.jpg", "in/a.jpg")
    image = {"id": 1, "file_name": "a.jpg", "width": size[0], "height": size[1]}
    Path("t.json").write_text(json.dumps({"images": [image], "annotations": [{"image_id": 1, "bbox": [0, 0, 9, 9]}]}))

    result = run(f"crop in --boxes t.json {flags} -o out/", status=1 if message else 0)

    assert (message or "1 written") in result.stderr
