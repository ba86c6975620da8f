import struct
import zlib

import numpy as np
import pytest
from PIL import Image, IptcImagePlugin
from PIL.ExifTags import IFD, Base

from resizecli.formats.jpeg import segments
from resizecli.formats.metadata import exif, iptc
from tests import shell
from tests.pictures import DISPLAY_P3, decode, described, encode, noise, opened, saved, smooth, with_chunks

CARRIERS = ["jpeg", "png", "webp", "avif", "heic", "tiff"]
SECRET = b"Hiddenville"
THUMBNAIL = saved(noise(16, 16, 3), "JPEG")
XMP = b"""<?xpacket begin="" id="W5M0MpCehiHzreSzNTczkc9d"?><x:xmpmeta xmlns:x="adobe:ns:meta/">
<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#"><rdf:Description rdf:about="Hiddenville"
 xmlns:d="http://purl.org/dc/elements/1.1/" xmlns:exif="http://ns.adobe.com/exif/1.0/" xmlns:o="http://example.org/"
 xmlns:tiff="http://ns.adobe.com/tiff/1.0/" xmlns:xmp="http://ns.adobe.com/xap/1.0/"
 xmlns:hdrgm="http://ns.adobe.com/hdr-gain-map/1.0/" hdrgm:Version="1.0"
 exif:GPSLatitude="Hiddenville" tiff:Orientation="6" exif:PixelXDimension="56" xmp:CreateDate="2020-01-02">
<!-- Hiddenville --><d:rights><rdf:Alt>
<rdf:li xml:lang="x-default" o:at="Hiddenville">A &amp; B &lt;c&gt;</rdf:li></rdf:Alt>
<o:place>Hiddenville</o:place></d:rights><d:description>Hiddenville</d:description><o:creator>Hiddenville</o:creator>
<xmp:Thumbnails>preview</xmp:Thumbnails></rdf:Description></rdf:RDF></x:xmpmeta><?xpacket end="w"?>\0"""


def records(*pairs):
    return b"".join(struct.pack(">BBBH", 0x1C, 2, number, len(value)) + value for number, value in pairs)


def camera_exif(order="<"):
    tags = Image.Exif()
    tags.endian = order
    tags.update({Base.Make: "Maker", Base.Copyright: "(c) nobody", Base.ImageDescription: SECRET.decode()})
    tags[IFD.GPSInfo] = {2: (48.0, 51.0, 30.0), 28: SECRET}
    tags[IFD.Exif] = {
        Base.DateTimeOriginal: "2020:01:02 03:04:05",
        Base.ExifImageWidth: 56,
        Base.FNumber: 2.5,
        Base.UserComment: SECRET,
        Base.BodySerialNumber: SECRET.decode(),
        Base.MakerNote: b"note " + SECRET + THUMBNAIL,
    }
    block = bytearray(tags.tobytes()[6:])
    next_at = 10 + 12 * struct.unpack_from(order + "H", block, 8)[0]
    struct.pack_into(order + "I", block, next_at, len(block))
    block += struct.pack(order + "HHHIIHHII4x", 2, 0x201, 4, 1, len(block) + 30, 0x202, 4, 1, len(THUMBNAIL))
    return bytes(block) + THUMBNAIL


def camera_jpeg(order="<"):
    data = saved(smooth(), "JPEG", exif=b"Exif\0\0" + camera_exif(order), xmp=XMP, comment=SECRET, dpi=(300, 300))
    block = iptc.to_resources(records((80, b"Somebody"), (90, SECRET))) + b"8BIM\4\x0c\0\0\0\0\0\4prev"
    return data[:20] + segments.segment(0xED, b"Photoshop 3.0\0" + block) + data[20:]


def exif_of(data, format):
    if format != "heic":
        return opened(data).getexif()
    tags = Image.Exif()
    tags.load(pytest.importorskip("pillow_heif").open_heif(data).info["exif"])
    return tags


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("format", CARRIERS)
def test_safe_keeps_credit_and_time_but_no_place(format, order):
    data = encode(format, decode(camera_jpeg(order)))
    tags = exif_of(data, format)

    assert SECRET not in data
    assert THUMBNAIL[-99:] not in data
    assert IFD.GPSInfo not in tags
    assert (tags[Base.Make], tags[Base.Copyright]) == ("Maker", "(c) nobody")
    assert tags.get_ifd(IFD.Exif) == {Base.DateTimeOriginal: "2020:01:02 03:04:05", Base.FNumber: 2.5}
    assert all(kept in data for kept in (b"A &amp; B &lt;c&gt;", b"2020-01-02", b"Somebody"))
    assert decode(data).header.metadata.dpi == (300, 300)


@pytest.mark.parametrize("format", CARRIERS)
def test_all_keeps_the_place_but_nothing_stale(format, tmp_path):
    (tmp_path / "a.jpg").write_bytes(camera_jpeg())
    encode(format, smooth())  # Skips where the codec is missing.

    shell.run(f"crop {tmp_path}/a.jpg --box 20x10+0+0 --metadata all -o {tmp_path}/b.{format}")

    data = (tmp_path / f"b.{format}").read_bytes()
    tags = exif_of(data, format)
    assert tags.get_ifd(IFD.GPSInfo)[2] == (48, 51, 30)
    assert tags.get_ifd(IFD.Exif)[Base.ExifImageWidth] == 20
    assert format == "tiff" or tags.get_ifd(IFD.Exif)[Base.MakerNote].startswith(b"note " + SECRET)
    assert b"GPSLatitude" in data
    for stale in THUMBNAIL[-99:], b"Orientation", b"PixelXDimension", b"preview", b"hdr-gain-map", b"8BIM\4\x0c":
        assert stale not in data


@pytest.mark.parametrize("format", CARRIERS)
def test_none_keeps_nothing(format):
    data = encode(format, decode(camera_jpeg()), metadata="none")
    assert not any(word in data for word in (SECRET, b"Maker", b"nobody", b"Somebody", b"xmpmeta"))
    assert decode(data).header.metadata.dpi is None


def test_a_place_goes_even_when_no_pixel_changes(tmp_path):
    (tmp_path / "a.jpg").write_bytes(camera_jpeg())
    shell.run(f"resize {tmp_path}/a.jpg -s 500 --no-enlarge -o {tmp_path}/b.jpg")
    assert SECRET not in (tmp_path / "b.jpg").read_bytes()


def test_iptc_is_still_iptc():
    assert IptcImagePlugin.getiptcinfo(opened(encode("jpeg", decode(camera_jpeg())))) == {(2, 80): b"Somebody"}


def test_a_maker_note_stays_where_its_offsets_expect():
    before, after = camera_exif(), decode(encode("jpeg", decode(camera_jpeg()), metadata="all")).header.metadata.exif
    assert before.index(b"note ") == after.index(b"note ")


@pytest.mark.parametrize("title", [b"exif", b"generic profile", b""])
def test_png_text_is_filtered_and_hexadecimal_exif_is_understood(title):
    block = b"Exif\0\0" + camera_exif()
    raw = b"Raw profile type exif\0\0" + zlib.compress(b"\n%b\n%8d\n%b\n" % (title, len(block), block.hex().encode()))
    chunks = [
        (b"tEXt", b"Comment\0" + SECRET),
        (b"iTXt", "Author\0\0\0\0\0Zoë".encode()),
        (b"zTXt", raw),
        (b"prVt", SECRET),
    ]
    picture = decode(with_chunks(saved(smooth(), "PNG"), *chunks))

    safe, everything = (opened(encode("png", picture, metadata=policy)) for policy in ("safe", "all"))

    assert (safe.text, safe.getexif()[Base.Make], IFD.GPSInfo in safe.getexif()) == ({"Author": "Zoë"}, "Maker", False)
    assert everything.text == {"Author": "Zoë", "Comment": SECRET.decode()}
    assert "Zoë".encode() in encode("jpeg", picture)


@pytest.mark.parametrize("format", [*CARRIERS, "bmp"])
def test_resolution_is_kept_or_set_and_never_invented(format):
    source = decode(saved(smooth(), "PNG", dpi=(72, 72)))
    assert decode(encode(format, source)).header.metadata.dpi == (72, 72)
    assert decode(encode(format, source, dpi=254, metadata="none")).header.metadata.dpi == (254, 254)
    assert decode(encode(format, smooth())).header.metadata.dpi is None


def test_dpi_replaces_every_copy():
    image = opened(encode("jpeg", decode(camera_jpeg()), dpi=150))
    assert (image.info["dpi"], image.getexif()[Base.XResolution]) == ((150, 150), 150)


@pytest.mark.parametrize(
    "faulty",
    [
        {"exif": b"junk"},
        {"exif": camera_exif()[:60]},
        {"xmp": XMP[:500]},
        {"xmp": b'<!DOCTYPE x [<!ENTITY e "Hiddenville">]><x>&e;</x>'},
        {"iptc": b"\x1c\2\x50\0\x40short"},
    ],
)
def test_faulty_metadata_is_a_warning(faulty):
    warnings = []
    data = encode("jpeg", described(smooth(), icc=DISPLAY_P3, **faulty), warnings, metadata="all")
    assert "faulty" in warnings[0]
    assert opened(data).info["icc_profile"] == DISPLAY_P3


def test_overlapping_exif_entries_cannot_multiply_its_size():
    entries = b"".join(struct.pack("<HHII", 0x6000 + tag, 7, 20_000, 8) for tag in range(2000))
    block = b"II*\0\x08\0\0\0" + struct.pack("<H", 2000) + entries
    assert len(exif.build(exif.parse(block))) < 3 * len(block)


@pytest.mark.parametrize("field", ["exif", "xmp", "iptc", "icc"])
def test_fuzzed_metadata_never_fails_a_picture(field):
    rng = np.random.default_rng(0)
    block = {"exif": camera_exif()[:400], "xmp": XMP, "iptc": records((80, b"a"), (116, b"b")), "icc": DISPLAY_P3[:]}[
        field
    ]
    pixels = smooth(8, 8)
    for attempt in range(300):
        changed = np.frombuffer(block, np.uint8).copy()
        changed[rng.integers(0, min(len(block), 600), 2)] = rng.choice([0, 1, 255, *rng.integers(0, 256, 3)], 2)
        picture = described(pixels, **{field: changed.tobytes()})
        data = encode("jpeg", picture, metadata=("safe", "all", "none")[attempt % 3])
        assert decode(data).pixels.shape == pixels.shape
