"""Manifests, NGFF documents and headers, changed at random: each gives a result or a clear error, and says no more."""

import copy
import gzip
import io
import json
import re
import warnings

import nibabel
import numpy as np
import pytest
import tifffile
from PIL import Image

from resizecli.errors import FormatError, ResizeError
from resizecli.formats import files
from resizecli.formats.options import ReadOptions, WriteOptions
from resizecli.formats.pyramid.reader import StoredPyramid
from resizecli.formats.summary import summaries
from resizecli.image.header import Picture
from tests.formats.test_array_extras import COLOR, STACK, npy, tiff
from tests.pictures import location
from tests.volumes import noise, run

GONE = object()
VALUES = (GONE, None, True, -1, 0, 3, 1e300, float("nan"), 10**30, "", "x", "\ud800", [], [1], ["x"] * 3, {}, {"a": 1})
# What Python says of a value of the wrong type, where the message should name a field.
OBSCURE = re.compile(r"object (is|has|can)|unsupported operand|not supported between|argument|structure is broken")


def places(document, path=()):
    children = document.items() if isinstance(document, dict) else enumerate(document[:2])
    for key, value in children:
        yield (*path, key)
        if isinstance(value, dict | list):
            yield from places(value, (*path, key))


def changed(document, path, value):
    document = holder = copy.deepcopy(document)
    for key in path[:-1]:
        holder = holder[key]
    if value is GONE:
        del holder[path[-1]]
    else:
        holder[path[-1]] = value
    return document


def variants(document):
    """Every field in turn, with some of the wrong values."""
    rng = np.random.default_rng(0)
    for path in places(document):
        for number in rng.choice(len(VALUES), 3, replace=False):
            yield f"{path} = {VALUES[number]!r}", changed(document, path, VALUES[number])


def write_everywhere(header, formats):
    for format, suffix in formats:
        picture = Picture(header, np.zeros(header.shape, header.dtype))
        try:
            files.write(io.BytesIO(), format, [picture], WriteOptions(metadata="all", suffix=suffix))
        except FormatError as error:
            assert "encoder failed" not in error.message


ARRAYS = (("tiff", ".tif"), ("tiff", ".ome.tif"), ("nifti", ".nii"), ("npy", ".npy"))


def faults_in(cases, attempt, obscure=OBSCURE):
    faults = []
    for label, case in cases:
        try:
            with warnings.catch_warnings(action="error"):
                attempt(case)
        except ResizeError as error:
            if not error.hint or (obscure and obscure.search(error.message)):
                faults.append(f"{label}: {error}")
        except Exception as error:
            faults.append(f"{label}: {error!r}")
    return faults


def scan(path):
    image = nibabel.Nifti1Image(noise((8, 8, 2), "int16"), np.diag([2, 3, 4, 1]))
    image.header.set_slope_inter(2, -5)
    image.header.set_dim_info(slice=2)
    image.header.extensions.append(nibabel.nifti1.Nifti1Extension(6, b"a note"))
    image.set_qform(image.affine, 1)
    path.write_bytes(image.to_bytes())


def hyperstack(path):
    lut = np.tile(np.arange(256, dtype=np.uint8), (3, 1))
    stated = {"axes": "TCYX", "unit": "um", "finterval": 2, "LUTs": [lut, lut], "Ranges": (0, 9, 1, 8), "Info": "a"}
    tifffile.imwrite(path, noise((2, 2, 8, 8)), imagej=True, resolution=(2, 2), metadata=stated | {"Labels": [*"abab"]})


def ome(path):
    stated = {"axes": "TCYX", "PhysicalSizeX": 2, "TimeIncrement": 3, "Plane": {"DeltaT": [0, 0, 1, 1]}}
    channels = {"Name": ["a", "b"], "Fluor": ["c", "d"], "Color": [255, -1]}
    tifffile.imwrite(path, noise((2, 2, 8, 8)), ome=True, metadata=stated | {"Channel": channels})


def animation(path):
    first, second = Image.fromarray(COLOR[:8, :8]), Image.fromarray(COLOR[8:16, :8])
    first.save(path, "PNG", save_all=True, append_images=[second], duration=40, dpi=(90, 90))


SOURCES = {"a.nii": scan, "b.tif": hyperstack, "c.ome.tif": ome, "d.png": animation}


@pytest.mark.parametrize("name", SOURCES)
def test_a_changed_manifest(name, tmp_path):
    SOURCES[name](tmp_path / name)
    run("pyramid", tmp_path / name, "--levels", 2, "--metadata", "all", "-o", tmp_path / "{level}.npy")
    path = tmp_path / "manifest.json"

    def attempt(manifest):
        path.write_text(json.dumps(manifest))
        pyramid = StoredPyramid(location(str(path)), ReadOptions())
        pyramid.close()
        write_everywhere(pyramid.source, (*ARRAYS, ("png", ".png")))

    assert faults_in(variants(json.loads(path.read_text())), attempt) == []


def read_all(source, formats=ARRAYS):
    with files.open_source(location(source), ReadOptions(max_pixels=10**6)) as reader:
        summaries(reader)
        for series, header in enumerate(reader.headers):
            if np.prod(header.shape, dtype=float) < 1e6:
                assert reader.read(series).shape == header.shape
                write_everywhere(header, formats)


@pytest.fixture
def image(tmp_path):
    pytest.importorskip("zarr")
    ome(tmp_path / "in.ome.tif")
    run("resize", tmp_path / "in.ome.tif", "-s", "50%", "-o", tmp_path / "image.zarr")
    return tmp_path / "image.zarr"


def test_a_changed_ngff_document(image):
    path = image / "zarr.json"
    document = json.loads(path.read_text())

    def attempt(attributes):
        path.write_text(json.dumps(document | {"attributes": attributes}))
        read_all(str(image), ARRAYS[1:3])

    assert faults_in(variants(document["attributes"]), attempt) == []


def test_a_wrong_field_of_ngff_is_named(image):
    document = json.loads((image / "zarr.json").read_text())
    place = ("attributes", "ome", "multiscales", 0, "datasets", 0, "coordinateTransformations", 0, "scale", 1)
    (image / "zarr.json").write_text(json.dumps(changed(document, place, "two")))

    assert 'coordinateTransformations[0].scale[1] is "two", not a number' in run("info", image, status=1)


def written(make, tmp_path):
    make(tmp_path / "made")
    return (tmp_path / "made").read_bytes()


SMALL = STACK[:2, :4, :4]
HEADERS = {
    "nifti": lambda path: written(scan, path),
    "gzipped nifti": lambda path: written(scan, path),
    "npy": lambda path: npy(SMALL),
    "imagej": lambda path: written(hyperstack, path),
    "ome": lambda path: written(ome, path),
    "shaped": lambda path: tiff((SMALL, {"compression": "zlib", "resolution": (3, 3)})),
    "levels": lambda path: tiff((SMALL[0], {"subifds": 1, "metadata": None}), (SMALL[0, :2], {}), bigtiff=True),
}


@pytest.mark.parametrize("kind", HEADERS)
def test_a_changed_header(kind, tmp_path, capfd):
    data, rng = HEADERS[kind](tmp_path), np.random.default_rng(0)

    def cases():
        for _ in range(120):
            at = int(rng.integers(4, min(len(data), 400) if rng.random() < 0.6 else len(data)))
            value = bytes([rng.choice([0, 1, 0x7F, 0xFF, ord("9"), ord("-"), rng.integers(256)])]) * rng.integers(1, 3)
            case = data[:at] + value + data[at + len(value) :]
            yield f"{value} at {at}", gzip.compress(case, 1) if kind.startswith("gzipped") else case

    assert faults_in(cases(), read_all, obscure=None) == []
    assert capfd.readouterr() == ("", "")
