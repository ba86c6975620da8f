"""A mark in every field of text, in every format, reaches no result unless the policy lists that field."""

import gzip
import json
import re
import shutil
import struct
import subprocess
import zlib
from base64 import b64decode
from contextlib import suppress
from pathlib import Path

import mrcfile
import nibabel
import numpy as np
import pydicom
import pytest
import tifffile
import zarr
from PIL import Image

from resizecli.formats.jpeg import segments
from resizecli.formats.metadata import exif, iptc, location
from tests.outside import exiftool, needs_exiftool
from tests.pictures import decode, described, encode, saved, smooth, with_chunks
from tests.shell import run, tree

FAULTS = Path(__file__).parents[1] / "faults"
# What `safe` lists in docs/formats.md, among the fields that are marked here.
LISTED = {
    *(f"exif{tag:x}" for tag in (0x10F, 0x110, 0x132, 0x13B, 0x8298, 0x9003, 0x9004, 0x9010, 0x9011, 0x9012)),
    *(f"exif{tag:x}" for tag in (0x9290, 0x9291, 0x9292, 0x9C9D, 0xA433, 0xA434, 0xA437)),
    *(f"iptc{number}" for number in (55, 60, 62, 63, 80, 110, 116)),
    *("xmprights", "xmplicensorurl", "pngAuthor", "pngCopyright", "pngSource", "pngDisclaimer"),
    *("omename", "omedate", "omechannel", "omefluor", "zarrname", "zarrchannel", "niftiintent"),
    *("nrrdsegment", "samp"),
}
EXIF_TEXT = (0x10D, 0x10E, 0x10F, 0x110, 0x11D, 0x131, 0x132, 0x13B, 0x13C, 0x8298, *range(0x9C9B, 0x9CA0), 0xC000)
PHOTO_TEXT = (0x9003, 0x9004, 0x9010, 0x9011, 0x9012, 0x927C, 0x9286, 0x9290, 0x9291, 0x9292, 0xA004, 0xA420)
PHOTO_TEXT += (0xA430, 0xA431, *range(0xA433, 0xA43D), 0xC001)


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def mark(field):
    return f"QZ{field}ZQ"


def marked_exif():
    def table(tags, kind="exif"):
        return {tag: (2, len(text), text) for tag in tags for text in [mark(f"{kind}{tag:x}").encode() + b"\0"]}

    return exif.build(exif.Exif("<", table(EXIF_TEXT), table(PHOTO_TEXT), table([8, 18, 27, 28], "gps")))


def marked_xmp():
    return f"""<x:xmpmeta xmlns:x="adobe:ns:meta/" x:xmptk="{mark("toolkit")}"><!-- {mark("comment")} -->
    <rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#"><rdf:Description rdf:about="{mark("about")}"
    xmlns:dc="http://purl.org/dc/elements/1.1/" xmlns:p="http://ns.useplus.org/ldf/xmp/1.0/" xmlns:o="{mark("space")}"
    xmlns:g="http://ns.google.com/photos/1.0/panorama/" g:CaptureSoftware="{mark("pano")}" o:any="{mark("attribute")}">
    <dc:title>{mark("title")}</dc:title><dc:rights><rdf:Alt><rdf:li o:at="{mark("item")}">{mark("xmprights")}</rdf:li>
    </rdf:Alt><o:in>{mark("inner")}</o:in></dc:rights><p:Licensor><rdf:Seq><rdf:li><rdf:Description
    p:LicensorEmail="{mark("email")}"><p:LicensorURL>{mark("xmplicensorurl")}</p:LicensorURL>
    <p:LicensorCity>{mark("city")}</p:LicensorCity></rdf:Description></rdf:li></rdf:Seq></p:Licensor>
    </rdf:Description></rdf:RDF></x:xmpmeta>""".encode()


def marked_iptc():
    texts = {number: mark(f"iptc{number}").encode() for number in range(1, 256)}
    return b"".join(struct.pack(">BBBH", 0x1C, 2, number, len(text)) + text for number, text in texts.items())


def make_jpeg(path):
    data = saved(smooth(), "JPEG", exif=b"Exif\0\0" + marked_exif(), xmp=marked_xmp(), comment=mark("com"))
    resources = iptc.to_resources(marked_iptc()) + b"8BIM\4\x0b\0\0\0\0\0\x08" + mark("urls").encode()
    extra = segments.segment(0xED, b"Photoshop 3.0\0" + resources) + segments.segment(0xE7, mark("app7").encode())
    path.write_bytes(data[:20] + extra + data[20:] + mark("trailer").encode())


def make_png(path):
    keys = ("Title", "Author", "Description", "Copyright", "Software", "Disclaimer", "Source", "Comment", mark("key"))
    chunks = [
        (b"tEXt", f"{key}\0{mark('png' + key[:1] * (key[0] == 'Q') + key * (key[0] != 'Q'))}".encode()) for key in keys
    ]
    chunks += [(b"prVt", mark("chunk").encode()), (b"eXIf", marked_exif())]
    chunks += [(b"iTXt", b"XML:com.adobe.xmp\0\0\0\0\0" + marked_xmp())]
    chunks += [(b"sPLT", mark("splt").encode() + b"\0\x08" + bytes(6))]
    path.write_bytes(with_chunks(saved(smooth(), "PNG"), *chunks))


def make_by_our_writer(path):
    picture = described(smooth(), exif=marked_exif(), xmp=marked_xmp(), text={"Comment": mark("comment")})
    path.write_bytes(encode(path.suffix[1:], picture, metadata="all"))
    assert b"QZ" in path.read_bytes()


def make_tiff(path):
    tags = [(tag, 2, 0, mark(f"exif{tag:x}")) for tag in (*EXIF_TEXT, 65000) if tag not in (0x10E, 0x131)]
    tags += [(700, 1, len(marked_xmp()), marked_xmp()), (33723, 7, len(marked_iptc()), marked_iptc())]
    tifffile.imwrite(path, smooth(), description=mark("text"), software=mark("soft"), metadata=None, extratags=tags)


def make_imagej(path):
    notes = {
        "Labels": [mark(f"label{n}") for n in range(2)],
        "Info": mark("info"),
        "Properties": {"a": mark("property")},
    }
    notes |= {key: mark(key) for key in ("mode", "loop", "min", "cf", "other")}
    tifffile.imwrite(path, np.zeros((2, 16, 16), "u2"), imagej=True, metadata={"axes": "CYX", **notes})


def make_ome(path):
    notes = {"Name": mark("omename"), "AcquisitionDate": mark("omedate"), "Description": mark("text")}
    notes |= {"Creator": mark("creator"), "CommentAnnotation": mark("annotation"), "axes": "TCYX"}
    notes |= {"Channel": {"Name": [mark("omechannel")] * 2, "Fluor": [mark("omefluor")] * 2}}
    notes |= {"Plane": {"DeltaT": [mark("delta")] * 4}}
    tifffile.imwrite(path, np.zeros((2, 2, 16, 16), "u2"), ome=True, metadata=notes)


def make_shaped(path):
    tifffile.imwrite(path, np.zeros((2, 16, 16), "u2"), metadata={"axes": "ZYX", "name": mark("name"), "a": mark("a")})


def make_nifti(path):
    image = nibabel.Nifti1Image(np.zeros((16, 16, 4), "u1"), np.eye(4))
    for field in "descrip", "aux_file", "db_name", "data_type":
        image.header[field] = mark(field[:4])
    image.header["intent_name"] = mark("niftiintent")
    image.header.extensions.append(nibabel.nifti1.Nifti1Extension(6, mark("extension").encode()))
    nibabel.save(image, path)


def make_zarr(path):
    axes = [{"name": "c", "type": "channel"}, {"name": "y", "type": "space"}, {"name": "x", "type": "space"}]
    level = {"path": "0", "coordinateTransformations": [{"type": "scale", "scale": [1, 1, 1]}]}
    image = {"version": "0.4", "name": mark("zarrname"), "axes": axes, "datasets": [level], "type": mark("type")}
    omero = {"name": mark("omero"), "channels": [{"label": mark("zarrchannel"), "color": "FF0000"}] * 2}
    group = zarr.create_group(path, zarr_format=2, attributes={"multiscales": [image], "omero": omero, "a": mark("a")})
    group.create_array("0", shape=(2, 16, 16), dtype="u1", attributes={"b": mark("b")})


def make_nrrd(path):
    lines = [f"{name}: {mark(name[:4])}" for name in ("content", "# a comment", "sample units")]
    lines += [f"{name}:={mark('pair')}" for name in ("patient", "modality", "DWMRI_b-value", mark("key"))]
    lines += [f"{name}: " + f'"{mark(name[-6:].strip())}" ' * 3 for name in ("labels", "units", "space units")]
    lines += [f"Segment0_Name:={mark('nrrdsegment')}", f"kinds: domain domain {mark('kind')}", "space dimension: 3"]
    lines += ["type: uchar", "dimension: 3", "sizes: 16 16 4", "space directions: (1,0,0) (0,1,0) (0,0,1)"]
    path.write_bytes("\n".join(["NRRD0005", *lines, "encoding: raw\n\n"]).encode() + bytes(1024))


def make_metaimage(path):
    lines = [f"{name} = {mark(name[:4])}" for name in ("Comment", "Name", "Modality", "DistanceUnits", mark("key"))]
    lines += ["NDims = 3", "DimSize = 16 16 4", "ElementType = MET_UCHAR", "ElementDataFile = LOCAL\n"]
    path.write_bytes("\n".join(lines).encode() + bytes(1024))


def make_mrc(path):
    with mrcfile.new(path, np.zeros((4, 16, 16), "i2")) as made:
        made.add_label(mark("label"))
        made.set_extended_header(np.frombuffer(mark("extended").encode(), "V1"))


def make_dicom(path):
    made = pydicom.dcmread(Path(pydicom.__file__).parent / "data/test_files/MR_small.dcm")
    for element in made:
        if element.VR in ("PN", "LO", "SH", "LT", "ST"):
            element.value = mark("dicom")
    made.PixelRepresentation = 0
    made.save_as(path)


SOURCES = {
    "a.jpg": make_jpeg, "a.png": make_png, "a.tif": make_tiff, "imagej.tif": make_imagej, "a.ome.tif": make_ome,
    "shaped.tif": make_shaped, "a.nii": make_nifti, "a.ome.zarr": make_zarr, "a.nrrd": make_nrrd,
    "a.mha": make_metaimage, "a.mrc": make_mrc, "a.dcm": make_dicom,
} | {f"a.{name}": make_by_our_writer for name in ("webp", "avif", "heic", "jxl", "gif", "pnm")}  # fmt: skip


def marks_in(folder):
    """In names and bytes, also as UTF-16, deflated, or in base64 or hexadecimal."""
    texts = [part for name, data in tree(folder).items() for part in (name.encode(), data)]
    for data in texts[:]:
        with suppress(OSError):
            texts.append(gzip.decompress(data))
        for start in re.finditer(rb"\x78[\x01\x5e\x9c\xda]", data):
            with suppress(zlib.error):
                texts.append(zlib.decompressobj().decompress(data[start.start() :]))
    for data in texts[:]:
        texts += [b64decode(word[: len(word) // 4 * 4]) for word in re.findall(rb"[A-Za-z0-9+/]{24,}", data)]
        texts += [bytes.fromhex(word.decode()) for word in re.findall(rb"(?:[0-9a-f]{2}){12,}", data)]
    return {field.decode() for data in texts for field in re.findall(rb"QZ(\w+?)ZQ", data.replace(b"\0", b""))}


@pytest.mark.parametrize("name", SOURCES)
@pytest.mark.parametrize("policy", ["safe", "none", "all"])
def test_only_listed_fields_reach_a_result(name, policy):
    SOURCES[name](Path(name))
    is_flat = len(decode(name).header.shape) == 3
    suffixes = ["tif", "ome.tif", "nii.gz", "ome.zarr", "npy", "nrrd", "mhd"] + ["mrc"] * (name != "a.ome.tif")
    suffixes += ["jpg", "png", "webp", "avif", "heic", "jxl", "gif", "bmp", "ppm"] * is_flat
    common = f"{name} --metadata {policy} -o"
    run(f"resize -s 100% {common} out/same/")
    for suffix in suffixes if policy != "all" else ["tif"]:
        run(f"resize -s 8x8 {common} out/b.{suffix}")
    for output in "p.tif", "p.npz", "p-{level}.tif":
        run(f"pyramid --levels 2 {common} out/{output}")
    run(f"reconstruct out/p.tif --metadata {policy} -o out/again.tif")

    found = marks_in("out")

    if name == "a.dcm":
        assert not found
    elif policy == "all":  # Or the search would prove nothing.
        assert found - LISTED or name in ("a.ome.zarr", "shaped.tif")
    else:
        assert found <= (LISTED if policy == "safe" else set())


@pytest.mark.parametrize("policy", ["safe", "none"])
@pytest.mark.parametrize("suffix", ["tif", "ome.tif", "zarr"])
def test_dicom_headers_in_slice_labels_go(policy, suffix):
    run(f"resize {FAULTS}/imagej-labels.tif -s 50% --metadata {policy} -o out/a.{suffix}")
    assert not any(b"PRIVATE-MARK" in data.replace(b"\0", b"") for data in tree("out").values())


PLACES = [
    "-GPSLatitude=48.8584", "-XMP-exif:GPSLongitude=2.2945", "-XMP-photoshop:City=Hiddenville",
    "-XMP-photoshop:State=Hiddenville", "-XMP-iptcCore:Location=Hiddenville", "-IPTC:Sub-location=Hiddenville",
    "-XMP-iptcExt:LocationShownCity=Hiddenville", "-XMP-iptcCore:CreatorAddress=Hiddenville",
    "-XMP-drone-dji:GPSLongtitude=2.2945", "-XMP-dc:Coverage=Hiddenville", "-UserComment=Hiddenville lat=48.85",
    "-XPComment=Hiddenville 48.8584, 2.2945", "-Comment=Hiddenville 48 deg 51' N",
    "-XMP-dc:Subject=geo:lon=2 Hiddenville", "-IPTC:City=Hiddenville", "-IPTC:Keywords=geo:lat=48 Hiddenville",
]  # fmt: skip
OTHERS = {
    "ImageDescription": "A tower",
    "Rating": 4,
    "SerialNumber": "S123",
    "Title": "Replace opacity",
    "Headline": "Up",
}


@pytest.fixture(scope="module")
def located(tmp_path_factory):
    path = tmp_path_factory.mktemp("located") / "a.jpg"
    tags = Image.Exif()
    tags[0x8769] = {0x927C: b"Hiddenville, in a maker note"}
    Image.fromarray(smooth()).save(path, exif=tags)
    others = [f"-{name}={value}" for name, value in OTHERS.items()]
    subprocess.run(["exiftool", "-q", "-m", *PLACES, *others, "-XMP-dc:Subject=iron", path], check=True)
    data = path.read_bytes()
    path.write_bytes(data[:20] + segments.segment(0xE7, b"Hiddenville") + data[20:])
    return path


@needs_exiftool
def test_no_location_keeps_all_but_the_place(located):
    for suffix in "jpg", "png", "webp", "avif", "tif", "jxl":
        run(f"resize {located} -s 50% --metadata no-location -o out/a.{suffix}")
    run(f"resize {located} -s 100% --metadata no-location -o out/copy.jpg")

    for tags in exiftool(*Path("out").glob("*.*[gpfl]")):
        if ".resizecli" not in tags["SourceFile"]:
            assert not re.search("GPS|Hiddenville", json.dumps(tags))
            assert {name: tags[name] for name in OTHERS if name != "Headline"}.items() <= OTHERS.items()
            assert tags["Subject"] == "iron"
    assert not any(b"Hiddenville" in data.replace(b"\0", b"") for data in tree("out").values())


@needs_exiftool
def test_no_location_in_place_rewrites_only_a_file_with_a_place(located):
    shutil.copy(located, "a.jpg")
    assert "no-location" in run("resize a.jpg -s 50% --in-place", status=1).stderr
    run("resize a.jpg -s 500 --no-enlarge --in-place --metadata no-location")
    cleaned = Path("a.jpg").read_bytes()
    Path("b.jpg").write_bytes(cleaned)

    assert b"Hiddenville" not in cleaned.replace(b"\0", b"")
    assert b"A tower" in cleaned
    assert "skipped" in run("resize b.jpg -s 500 --no-enlarge --in-place --metadata no-location --json").stdout


def test_a_video_is_not_left_behind_with_its_location():
    shutil.copyfile(FAULTS / "motion-photo.jpg", "a.jpg")
    assert "a video" in run("resize a.jpg -s 100% --in-place --metadata no-location", status=1).stderr


def test_coordinates_are_told_from_other_numbers():
    places = ["48.8584,2.2945", "+48.8584-002.2945/", "Lat: -33", "48°51'30\"N", "33.9 S", "GPS N48", "geo:48,2"]
    others = ["0.1250, 0.3750, 0.25, 0.25", "flat 3", "f/2.8 1/250 s", "version 13.1.0", "2020:01:02", "along 5 roads"]
    assert [text for text in places + others if location.is_in(text)] == places
