"""OME-Zarr. What is written is read back from its files by the Zarr specification alone, without the zarr package."""

import itertools
import json

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image

from resizecli.formats.files import module_of
from resizecli.formats.options import WriteOptions
from resizecli.image.header import Header, Picture
from tests.volumes import halved, load, noise, run

zarr = pytest.importorskip("zarr")

VOLUME = noise((2, 40, 20, 300))


def read_v3(folder):
    stated = json.loads((folder / "zarr.json").read_text())
    chunk = stated["chunk_grid"]["configuration"]["chunk_shape"]
    assert [codec["name"] for codec in stated["codecs"]] == ["bytes", "zstd"]
    counts = [-(-length // side) for length, side in zip(stated["shape"], chunk, strict=True)]
    array = np.zeros(np.multiply(counts, chunk), stated["data_type"])
    for index in itertools.product(*map(range, counts)):
        data = imagecodecs.zstd_decode(folder.joinpath("c", *map(str, index)).read_bytes())
        at = tuple(slice(i * side, (i + 1) * side) for i, side in zip(index, chunk, strict=True))
        array[at] = np.frombuffer(data, array.dtype).reshape(chunk)
    return array[tuple(map(slice, stated["shape"]))], stated["dimension_names"]


def make(path, version):
    space = [{"name": name, "type": "space", "unit": "micrometer"} for name in "zyx"]
    moves = [{"type": "scale", "scale": [1, 1, 0.1, 0.1]}, {"type": "translation", "translation": [0, 5, 10, 20]}]
    multiscale = {
        "axes": [{"name": "c", "type": "channel"}, *space],
        "datasets": [{"path": "s0", "coordinateTransformations": moves}],
        "coordinateTransformations": [{"type": "scale", "scale": [1, 2, 2, 2]}],
    }
    window = {"min": 0, "max": 65535, "start": 3, "end": 900}
    channels = [
        {"label": label, "color": color, "window": window} for label, color in (("GFP", "00FF00"), ("DAPI", "0000FF"))
    ]
    image = {"multiscales": [multiscale | {"version": version}], "omero": {"channels": channels}}
    attributes = image if version == "0.4" else {"ome": {"version": version, **image}}
    group = zarr.create_group(path, zarr_format=2 if version == "0.4" else 3, attributes=attributes)
    group.create_array("s0", data=VOLUME, chunks=(1, 16, 16, 128))
    return path


@pytest.mark.parametrize("version", ["0.4", "0.5"])
def test_an_image_keeps_its_version_axes_place_and_channels(version, tmp_path):
    source = make(tmp_path / "in.ome.zarr", version)

    run("resize", source, "-s", "50%x50%x50%", "--filter", "area", "-o", tmp_path / "out.ome.zarr")

    if version == "0.5":
        image = json.loads((tmp_path / "out.ome.zarr/zarr.json").read_text())["attributes"]["ome"]
        pixels, names = read_v3(tmp_path / "out.ome.zarr/0")
        assert (image["version"], names) == ("0.5", list("czyx"))
    else:
        image = json.loads((tmp_path / "out.ome.zarr/.zattrs").read_text())
        pixels = zarr.open_array(tmp_path / "out.ome.zarr/0")[:]
        assert image["multiscales"][0]["version"] == "0.4"
        assert (tmp_path / "out.ome.zarr/0/1/0/0/0").is_file()
    np.testing.assert_allclose(pixels, halved(VOLUME, (1, 2, 3)), atol=0.51)
    multiscale = image["multiscales"][0]
    assert [axis.get("unit") for axis in multiscale["axes"]] == [None, *["micrometer"] * 3]
    scale, translation = multiscale["datasets"][0]["coordinateTransformations"]
    assert scale["scale"] == pytest.approx([1, 4, 0.4, 0.4])
    assert translation["translation"] == pytest.approx([0, 11, 20.1, 40.1])
    channels = [(one["label"], one["color"], one["window"]["end"]) for one in image["omero"]["channels"]]
    assert channels == [("GFP", "00FF00", 900), ("DAPI", "0000FF", 900)]


def test_a_hyperstack_is_put_in_the_order_that_ngff_asks_for(tmp_path):
    stack = noise((3, 5, 2, 6, 7))
    metadata = {"axes": "TZCYX", "spacing": 2, "unit": "nm", "finterval": 1.5}
    tifffile.imwrite(tmp_path / "in.tif", stack, imagej=True, resolution=(2, 2), metadata=metadata)

    run("resize", tmp_path / "in.tif", "-s", "100%", "-o", tmp_path / "out.ome.zarr")

    pixels, names = read_v3(tmp_path / "out.ome.zarr/0")
    assert names == list("tczyx")
    np.testing.assert_array_equal(pixels, stack.swapaxes(1, 2))
    (header,), _ = load(tmp_path / "out.ome.zarr")
    assert (header.grid.spacing, header.grid.unit) == ({"X": 0.5, "Y": 0.5, "Z": 2}, "nm")
    assert header.time == (1.5, "s")


@pytest.mark.parametrize("compression", ["none", "zstd", "blosc"])
def test_a_colour_picture_goes_there_and_back(compression, tmp_path):
    Image.fromarray(noise((9, 11, 3), "uint8")).save(tmp_path / "in.png")

    run("resize", tmp_path / "in.png", "-s", "100%", "--compression", compression, "-o", tmp_path / "middle.zarr")
    run("resize", tmp_path / "middle.zarr", "-s", "100%", "-o", tmp_path / "out.png")

    np.testing.assert_array_equal(Image.open(tmp_path / "out.png"), Image.open(tmp_path / "in.png"))


@pytest.mark.parametrize(("flags", "halves"), [((), (1, 2)), (("--axes", "YXC"), (0, 1)), (("--axes", "YZX"), (0, 2))])
def test_a_bare_array_is_read_like_npy(flags, halves, tmp_path):
    zarr.create_array(tmp_path / "in.zarr", data=noise((6, 8, 10)))

    run("resize", tmp_path / "in.zarr", "-s", "50%", "--filter", "area", *flags, "-o", tmp_path / "out.npy")

    expected = halved(noise((6, 8, 10)), halves)
    np.testing.assert_allclose(
        np.load(tmp_path / "out.npy"), expected.swapaxes(0, 1) if "YZX" in flags else expected, atol=0.51
    )


def test_an_image_inside_a_store_can_be_named(tmp_path):
    zarr.create_group(tmp_path / "plate.zarr")
    make(tmp_path / "plate.zarr/A/1/0", "0.5")

    assert "inside it" in run("resize", tmp_path / "plate.zarr", "-s", "100%", "-o", tmp_path / "out.npy", status=1)
    run("resize", tmp_path / "plate.zarr/A/1/0", "-s", "100%", "-o", tmp_path / "out.npy")

    np.testing.assert_array_equal(np.load(tmp_path / "out.npy"), VOLUME)


def test_levels_become_one_multiscale_image(tmp_path):
    arrays = [noise((side, side, 1)) for side in (9, 5, 3)]
    levels = [Picture(Header(array.shape, "YXS", array.dtype, "gray"), array) for array in arrays]

    module_of("zarr").write_pyramid(str(tmp_path / "out"), dict(zip("012", levels, strict=False)), {}, WriteOptions())

    datasets = json.loads((tmp_path / "out/zarr.json").read_text())["attributes"]["ome"]["multiscales"][0]["datasets"]
    assert [one["coordinateTransformations"][0]["scale"] for one in datasets] == [[1, 1], [2, 2], [4, 4]]
    for dataset, array in zip(datasets, arrays, strict=True):
        np.testing.assert_array_equal(read_v3(tmp_path / "out" / dataset["path"])[0], array[..., 0])


@pytest.mark.parametrize("memory", ["1G", "100K"])
@pytest.mark.parametrize("kept", [0, 100])
def test_a_cut_chunk_fails_and_leaves_no_store(memory, kept, tmp_path):
    chunk = make(tmp_path / "in.ome.zarr", "0.5") / "s0/c/1/2/1/2"
    chunk.write_bytes(chunk.read_bytes()[:kept])

    said = run(
        "resize", tmp_path / "in.ome.zarr", "-s", "50%", "--memory", memory, "-o", tmp_path / "out.zarr", status=1
    )

    assert "damaged" in said
    assert [path.name for path in tmp_path.iterdir()] == ["in.ome.zarr"]
