"""What a file holds beside its picture, what a policy would drop from it, and copies of its coded pixels."""

import io
import struct
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image, IptcImagePlugin
from PIL.ExifTags import IFD, Base

from resizecli.formats import files
from resizecli.formats.common.content import Content
from resizecli.formats.fit.losses import dropped_metadata
from resizecli.formats.heif import boxes
from resizecli.formats.jpeg import segments
from resizecli.formats.metadata import iptc, xmp
from resizecli.formats.options import ReadOptions, WriteOptions
from tests.formats.test_damage import MAKERS, made
from tests.formats.test_metadata import CARRIERS, SECRET, camera_jpeg, records
from tests.outside import corpus
from tests.pictures import DISPLAY_P3, decode, described, encode, location, noise, opened, saved, smooth, with_chunks

FAULTS = Path(__file__).parents[1] / "faults"
JPEG, PNG, WEBP, GIF = (saved(smooth(), format) for format in ("JPEG", "PNG", "WEBP", "GIF"))
UNKNOWN = noise(5000).tobytes()
VIDEO = b"\0\0\0\x18ftypmp42" + UNKNOWN
XMP_NAME = b"http://ns.adobe.com/xap/1.0/\0"


def reader_of(source):
    return files.open_source(location(source), ReadOptions())


def extras_of(source):
    """The same before the pixels are read, and after."""
    with reader_of(source) as reader:
        before = reader.extras()
        reader.read()
        assert reader.extras() == before
    return before


def dropped(source, policy):
    with reader_of(source) as reader:
        return dropped_metadata(reader, reader.format, policy)


def copied(source, **options):
    stream = io.BytesIO()
    with reader_of(source) as reader:
        assert reader.can_copy(WriteOptions(**options))
        reader.copy_coded(stream, WriteOptions(**options))
    return stream.getvalue()


def with_segment(marker, payload, data=JPEG):
    return data[:20] + segments.segment(marker, payload) + data[20:]


def with_riff_chunk(name, body, data=WEBP):
    data += name + struct.pack("<I", len(body)) + body + bytes(len(body) % 2)
    return data[:4] + struct.pack("<I", len(data) - 8) + data[8:]


def with_extension(body):
    parts = [body[:11], *(body[at : at + 255] for at in range(11, len(body), 255))]
    return GIF[:-1] + b"\x21\xff" + b"".join(bytes([len(part)]) + part for part in parts) + b"\0;"


def packet(attributes):
    rdf = 'xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#"'
    body = f"<rdf:RDF {rdf}><rdf:Description {attributes}/></rdf:RDF>"
    return f"<x:xmpmeta xmlns:x='adobe:ns:meta/'>{body}</x:xmpmeta>".encode()


def mpo(kind=0):
    data = saved(smooth(), "MPO", save_all=True, append_images=[Image.new("L", (20, 20))])
    second = data.index(b"MPF\0") + 4 + 50 + 16  # Past the table's tags and its first entry.
    return data[:second] + struct.pack("<I", kind) + data[second + 4 :]


@pytest.mark.parametrize("kind", MAKERS)
def test_whatever_follows_a_picture_is_an_extra_unless_it_is_padding(kind, tmp_path):
    for trailer, expected in (b"", ""), (bytes(99), ""), (VIDEO, "a video"), (JPEG, "a second"), (UNKNOWN, "unknown"):
        (tmp_path / "a").write_bytes(made(kind) + trailer)
        found = extras_of(tmp_path / "a")
        assert [expected in name for name in found] == [True] * bool(expected), found


GAIN_MAP = ["an HDR gain map"]
HDR = 'xmlns:hdrgm="http://ns.adobe.com/hdr-gain-map/1.0/"'
DEPTH = 'xmlns:GDepth="http://ns.google.com/photos/1.0/depthmap/" GDepth:Data="AAAA"'
# fmt: off
EXTRAS = {
    "motion photo": (FAULTS / "motion-photo.jpg", ["a video"]),
    "stereo pair": (FAULTS / "stereo.mpo", ["a second picture"]),
    "a camera's preview": (mpo(0x010002), []),
    "a preview and a video": (mpo(0x010002) + VIDEO, ["a video"]),
    "Adobe's gain map": (with_segment(0xE1, XMP_NAME + packet(HDR), mpo()), GAIN_MAP),
    "ISO's gain map": (with_segment(0xE2, b"urn:iso:std:iso:ts:21496:-1\0\0\0\0\0", mpo()), GAIN_MAP),
    "Apple's gain map": (with_segment(0xE0, b"JFIF\0\1\1\0\0\1\0\1\0\0AMPF", mpo()), GAIN_MAP),
    "depth in XMP": (with_segment(0xE1, XMP_NAME + packet(DEPTH)), ["a depth map"]),
    "thermal": (with_segment(0xE1, b"FLIR\0\1\0\0" + UNKNOWN[:99]), ["a thermal map"]),
    "large segment": (with_segment(0xE3, UNKNOWN), ["5,000 bytes of unknown data in APP3 segments"]),
    "picture in a segment": (with_segment(0xE7, JPEG), ["a second picture"]),
    "small segment": (with_segment(0xE7, SECRET), []),
    "empty segment": (with_segment(0xE7, bytes(9000)), []),
    "stray bytes": (JPEG[:20] + SECRET + JPEG[20:], ["11 bytes of unknown data between segments"]),
    "late comment": (JPEG[:-2] + b"\xff\xfe\0\x0d" + SECRET + JPEG[-2:], ["11 bytes of unknown data between scans"]),
    "a second end marker": (JPEG + JPEG[-2:], []),
    "layers in PNG": (with_chunks(PNG, (b"mkBT", UNKNOWN)), ["5,000 bytes of unknown data in mkBT chunks"]),
    "APNG's fallback": (
        saved(smooth(), "PNG", save_all=True, default_image=True, append_images=[Image.new("RGB", (56, 40))]),
        ["a second picture"],
    ),
    "layers in WebP": (with_riff_chunk(b"PSAI", UNKNOWN), ["5,000 bytes of unknown data in private chunks"]),
    "sound in GIF": (with_extension(b"SOUNDGIF1.0" + UNKNOWN), ["5,011 bytes of unknown data in an extension"]),
}
# fmt: on


@pytest.mark.parametrize("kind", EXTRAS)
def test_extras_are_named_and_no_result_holds_them(kind):
    source, expected = EXTRAS[kind]
    assert extras_of(source) == expected
    with reader_of(source) as reader:
        results = [encode(reader.format, decode(source), metadata="all")]
        results += [copied(source, metadata="all")] if reader.can_copy(WriteOptions()) else []
    assert not any(map(extras_of, results))


@pytest.mark.parametrize("container", [False, True])
@pytest.mark.parametrize("frames", [1, 2])
def test_whatever_follows_a_jpeg_xl_is_an_extra(container, frames):
    data = bytes(imagecodecs.jpegxl_encode(np.squeeze([smooth()] * frames), usecontainer=container))

    assert extras_of(data) == extras_of(data + bytes(5)) == []
    assert extras_of(data + VIDEO) == ["a video"]
    assert extras_of(data + b"\xf0" * 300) == ["300 bytes of unknown data after the picture"]


@pytest.mark.parametrize("format", ["avif", "heic"])
def test_every_item_and_byte_of_a_heif_file_is_accounted_for(format):
    data = encode(format, described(smooth(samples=4), dpi=(72, 72)))
    kind = next(box.data[4:] for box in boxes.parse(Content(data)).all(b"meta", b"iprp", b"ipco", b"auxC"))
    depth = kind.replace(b"alpha", b"depth").replace(b"auxid:1", b"auxid:2")
    at = data.rindex(b"mdat") - 4
    longer = data[:at] + (len(data) - at + 11).to_bytes(4) + data[at + 4 :] + SECRET

    assert extras_of(data) == []
    assert reader_of(data.replace(kind, depth)).extras() == ["a depth map"]
    assert extras_of(longer) == ["11 bytes of unknown data beside the picture"]
    assert extras_of(data + (len(VIDEO) + 8).to_bytes(4) + b"mpvd" + VIDEO) == ["a video"]
    if format == "avif":
        assert reader_of(data.replace(b"\0Exif", b"\0tmap", 1)).extras() == GAIN_MAP


@pytest.mark.parametrize("format", CARRIERS)
def test_what_a_policy_drops_is_named(format):
    source = encode(format, decode(camera_jpeg()), metadata="all")

    assert {"a caption", "a comment", "a location", "a serial number"} <= set(dropped(source, "safe"))
    assert dropped(source, "all") == []
    assert dropped(encode(format, decode(source)), "safe") == []


def test_a_scientific_formats_notes_are_named(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", noise(2, 8, 8), imagej=True, metadata={"Info": "x", "Labels": ["a", "b"]})
    assert dropped(tmp_path / "a.tif", "safe") == ["acquisition notes", "slice labels"]
    assert dropped(tmp_path / "a.tif", "all") == []


def test_losses_depend_on_the_format_written():
    with reader_of(camera_jpeg()) as reader:
        assert "a maker note" in dropped_metadata(reader, "tiff", "all")
        assert "credits" in dropped_metadata(reader, "bmp", "all")
        assert "credits" not in dropped_metadata(reader, "webp", "safe")


def tagged(tags):
    block = Image.Exif()
    block.update(tags)
    return saved(smooth(), "JPEG", exif=block)


@pytest.mark.parametrize(
    "source",
    [
        JPEG,
        saved(smooth(), "JPEG", comment="CREATOR: gd-jpeg v1.0 (using IJG JPEG v80), quality = 90\n", dpi=(72, 72)),
        tagged({Base.Orientation: 6, Base.Software: "x", Base.ImageDescription: "   ", IFD.GPSInfo: {0: b"\2\2\0\0"}}),
        tagged({IFD.Exif: {Base.ExifImageWidth: 56, Base.UserComment: b"ASCII\0\0\0  "}}),
        with_segment(0xEC, b"Ducky\0\1\0\4\0\0\0\x3c\0\0"),
        with_chunks(PNG, (b"tEXt", b"Software\0x"), (b"tEXt", b"date:create\0x"), (b"bKGD", bytes(6))),
        b"P5\n# Created by GIMP version 2.10 PNM plug-in\n1 1 255\na",
    ],
    ids=range(7),
)
def test_what_only_describes_the_old_encoding_is_no_loss(source):
    assert dropped(source, "safe") == []


PHOTOSHOP, RATING = b"Photoshop 3.0\0", 'xmlns:xmp="http://ns.adobe.com/xap/1.0/" xmp:Rating="5"'
RAW_IPTC = b"Raw profile type iptc\0\niptc\n16\n" + records((120, SECRET)).hex().encode()
KEPT_BY_ALL = {
    "a rating": with_segment(0xE1, XMP_NAME + packet(RATING + ' xmp:Label="Hiddenville"')),
    "a comment": with_segment(0xFE, SECRET, with_segment(0xFE, b"Lavc58.54.100")),
    "private segments": with_segment(0xE7, SECRET),
    "Photoshop settings": with_segment(0xED, PHOTOSHOP + b"8BIM\4\x0b\0\0\0\0\0\x0b" + SECRET + b"\0"),
    "private chunks": with_chunks(PNG, (b"prVt", SECRET)),
    "private chunks, in WebP": with_riff_chunk(b"note", SECRET),
    "private extensions": with_extension(b"SOMEBODY1.0" + SECRET),
    "a caption, in PNG": with_chunks(PNG, (b"tEXt", RAW_IPTC)),
    "a rating, in GIF": encode(
        "gif", described(smooth(), xmp=packet(RATING + ' xmp:Label="Hiddenville"')), metadata="all"
    ),
    "a comment, in PNM": b"P5\n# Hiddenville\n1 1 255\na",
}


@pytest.mark.parametrize("title", KEPT_BY_ALL)
def test_all_keeps_what_safe_drops(title):
    source = KEPT_BY_ALL[title]
    assert (dropped(source, "safe"), dropped(source, "all")) == ([title.split(",")[0]], [])
    with reader_of(source) as reader:
        for policy in "safe", "all":
            results = [encode(reader.format, decode(source), metadata=policy)]
            results += [copied(source, metadata=policy)] if reader.can_copy(WriteOptions()) else []
            for result in results:
                assert (SECRET in result or SECRET.hex().encode() in result) == (policy == "all")
                assert dropped(result, "safe") == (dropped(source, "safe") if policy == "all" else [])
                opened(result).load()


@pytest.mark.parametrize(
    ("source", "title"),
    [
        (with_chunks(PNG, (b"prVT", SECRET)), "private chunks"),
        (with_segment(0xED, PHOTOSHOP + b"8BIM\7\xd0\0\0\0\0\0\x0b" + SECRET + b"\0"), "Photoshop paths"),
        (with_segment(0xE1, XMP_NAME + b"<a>" + SECRET), "faulty XMP metadata"),
        (with_segment(0xE1, b"http://ns.adobe.com/xmp/extension/\0" + bytes(40) + SECRET), "faulty extended XMP"),
    ],
    ids=range(4),
)
def test_what_even_all_cannot_keep_is_named_and_warned_of(source, title):
    warnings = []
    result = encode(reader_of(source).format, decode(source), warnings, metadata="all")
    assert (dropped(source, "all"), len(warnings), SECRET in result) == ([title], 1, False)


def test_xmp_too_large_for_one_segment_is_extended():
    large = packet(f'{RATING} xmp:Nickname="{"long " * 30_000}" xmp:CreateDate="2020"')
    data = encode("jpeg", described(smooth(), xmp=large), metadata="all")

    assert all(word in opened(data).info["xmp"] for word in (b'Rating="5"', b"HasExtendedXMP"))
    for result in data, copied(data, metadata="all"), encode("png", decode(data), metadata="all"):
        again = decode(result).header.metadata.xmp
        assert sorted(xmp.statements(again)) == sorted(xmp.statements(large))
        assert again.count(b"long ") == 30_000
    assert b"long " not in copied(data)


def test_iptc_stays_readable_beside_photoshops_settings():
    resources = b"8BIM\4\x0a\0\0\0\0\0\1\1\0" + iptc.to_resources(records((120, SECRET)))
    result = copied(with_segment(0xED, PHOTOSHOP + resources), metadata="all")
    assert IptcImagePlugin.getiptcinfo(opened(result)) == {(2, 120): SECRET}
    assert opened(result).info["photoshop"][0x40A] == b"\1"


@pytest.mark.parametrize("kind", [kind for kind in MAKERS if kind.endswith(("jpeg", "restarts", "png", "webp"))])
def test_a_copy_has_the_same_pixels_and_nothing_else(kind):
    before, after = decode(made(kind)), decode(result := copied(made(kind) + VIDEO))

    np.testing.assert_array_equal(after.pixels, before.pixels)
    assert after.header._replace(metadata=None) == before.header._replace(metadata=None)
    assert after.header.metadata.icc == before.header.metadata.icc
    assert len(result) < len(made(kind)) + 99
    if kind != "12-bit jpeg":
        assert opened(result).tobytes() == opened(made(kind)).tobytes()


@corpus("jpeg/*", "webp/*", "png/*")
def test_a_copy_of_a_real_file_has_its_pixels_and_only_safe_metadata(path):
    result = copied(path)
    np.testing.assert_array_equal(decode(result).pixels, decode(path).pixels)
    assert (extras_of(result), dropped(result, "safe")) == ([], [])


@pytest.mark.parametrize("format", ["jpeg", "png", "webp"])
def test_options_that_change_pixels_or_their_coding_forbid_a_copy(format):
    plain, wide = (reader_of(encode(format, described(smooth(), icc=icc))) for icc in (None, DISPLAY_P3))
    for options in (
        {"quality": 50},
        {"progressive": True},
        {"compression": "best"},
        {"lossless": True},
        {"color": "gray"},
    ):
        is_ignored = format == "webp" and "progressive" in options
        assert plain.can_copy(WriteOptions(**options)) == is_ignored
    for options in {"srgb": True}, {"metadata": "none"}:
        assert (plain.can_copy(WriteOptions(**options)), wide.can_copy(WriteOptions(**options))) == (True, False)
    assert decode(copied(encode(format, smooth()), dpi=300)).header.metadata.dpi == (300, 300)
