"""Levels for viewers: pyramidal OME-TIFF, and OME-Zarr with its labels and plates."""

import itertools
import json
import os
import warnings
from collections import Counter
from importlib.util import find_spec
from pathlib import Path

import cv2
import numpy as np
import pytest
import tifffile

import resizecli
from resizecli.formats.tiff.planes import Planes
from tests.outside import Oracle
from tests.shell import records, run, tree

openslide = Oracle("openslide")
pyvips = Oracle("pyvips")
zarr = Oracle("zarr")
etree = Oracle("lxml.etree")

TESTS = Path(__file__).parents[1]


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def noise(shape, dtype="uint8", top=256, seed=0):
    return np.random.default_rng(seed).integers(0, top, shape).astype(dtype)


def levels(path):
    """Each level's array, scale and translation."""
    group = zarr.open_group(path, mode="r")
    (image,) = group.attrs.get("ome", group.attrs)["multiscales"]
    moves = [(one["path"], *one["coordinateTransformations"]) for one in image["datasets"]]
    return [(group[name][:], scale["scale"], shift["translation"]) for name, scale, shift in moves]


def validated(path, kind):
    from ome_zarr_models import v04, v05

    group = zarr.open_group(path, mode="r")
    with warnings.catch_warnings(action="error"):
        return getattr(v05 if "ome" in group.attrs else v04, kind).from_zarr(group)


def add_image(group, pixels, step=1.0, start=0.0, **more):
    """An image of NGFF 0.4 whose samples are `step` apart along x and y."""
    names = "czyx"[-pixels.ndim :]
    axes = [
        {"name": n, "type": "space", "unit": "micrometer"} if n != "c" else {"name": n, "type": "channel"}
        for n in names
    ]
    lead = pixels.ndim - 2
    moves = [
        {"type": "scale", "scale": [1.0] * lead + [step] * 2},
        {"type": "translation", "translation": [0.0] * lead + [start] * 2},
    ]
    datasets = [{"path": "0", "coordinateTransformations": moves}]
    group.create_array("0", data=pixels)
    group.attrs.update({"multiscales": [{"version": "0.4", "axes": axes, "datasets": datasets}], **more})


def add_labels(image, ids, **placement):
    labels = image.create_group("labels", attributes={"labels": ["cells"]})
    legend = {"image-label": {"colors": [{"label-value": 7, "rgba": [255, 0, 0, 255]}]}}
    add_image(labels.create_group("cells"), ids, **placement, **legend)


def labelled(group=None, seed=0):
    """The picture's values are its ids, in squares of 8."""
    ids = np.kron(noise((1, 6, 8), "uint16", 4, seed) * 7, np.ones((2, 8, 8), "uint16"))
    image = zarr.create_group("a.zarr", zarr_format=2) if group is None else group
    add_image(image, np.stack([ids, ids]))
    add_labels(image, ids)
    return ids


@pytest.mark.parametrize("flags", ["", "--memory 2M"])
def test_a_slide_opens_in_other_programs(flags):
    schema = etree.XMLSchema(file=str(Path(find_spec("ome_types").origin).with_name("ome-2016-06.xsd")))
    pixels = cv2.resize(noise((9, 12, 3)), (1100, 701), interpolation=cv2.INTER_CUBIC)
    tifffile.imwrite("a.tif", pixels, tile=(128, 128), resolution=(40_000, 40_000), resolutionunit="centimeter")

    run(f"pyramid a.tif --kind gaussian -o exact.ome.tif {flags}")
    run(f"pyramid a.tif --kind gaussian --compression jpeg --quality 95 -o a.ome.tif {flags}")

    with tifffile.TiffFile("exact.ome.tif") as exact, tifffile.TiffFile("a.ome.tif") as lossy:
        schema.assertValid(etree.fromstring(lossy.ome_metadata.encode()))
        assert len(lossy.pages) == 1 and len(lossy.pages.first.subifds) == 5
        for number, level in enumerate(exact.series[0].levels):
            np.testing.assert_array_equal(level.asarray(), pixels, strict=True)
            assert level.keyframe.is_tiled and level.keyframe.resolution == (40_000 / 2**number,) * 2
            if number < 3:
                assert cv2.PSNR(pyvips.Image.tiffload("a.ome.tif", subifd=number - 1).numpy(), pixels) > 33
            pixels = cv2.pyrDown(pixels)
    assert float(openslide.OpenSlide("a.ome.tif").properties["openslide.mpp-x"]) == 0.25


def test_every_plane_of_an_ome_tiff_has_its_levels():
    pixels = noise((2, 3, 40, 70), "uint16", 60_000)
    tifffile.imwrite("a.ome.tif", pixels, photometric="minisblack", metadata={"axes": "CZYX", "PhysicalSizeX": 0.5})

    run("pyramid a.ome.tif --kind gaussian -o b.ome.tif")

    np.testing.assert_array_equal(tifffile.imread("b.ome.tif"), pixels)
    np.testing.assert_array_equal(tifffile.imread("b.ome.tif", level=1)[1, 2], cv2.pyrDown(pixels[1, 2]))
    assert "every plane" in run("pyramid a.ome.tif --kind gaussian --volume -o c.ome.tif", status=2).output


@pytest.mark.parametrize("flags", ["--memory 1M", "--memory 1M --labels", "--memory 3M --like acl"])
def test_streaming_decodes_the_source_once(flags, monkeypatch):
    tifffile.imwrite("a.tif", noise((1030, 1283), top=4), tile=(128, 128), compression="zlib")
    run("pyramid a.tif --kind gaussian -o whole.ome.tif", *flags.split()[2:])
    sizes, read_into = [], Planes.read_into
    monkeypatch.setattr(Planes, "read_into", lambda self, out, *at: sizes.append(out.size) or read_into(self, out, *at))

    run(f"pyramid a.tif --kind gaussian -o blocks.ome.tif {flags}")

    assert Path("blocks.ome.tif").read_bytes() == Path("whole.ome.tif").read_bytes()
    assert len(sizes) > 1 and sum(sizes) == 1030 * 1283


def test_the_finest_axes_are_halved_first_and_each_stops_on_its_own():
    tifffile.imwrite(
        "a.ome.tif",
        noise((40, 70, 260)),
        metadata={"axes": "ZYX", "PhysicalSizeX": 0.3, "PhysicalSizeY": 0.3, "PhysicalSizeZ": 1},
    )

    run("pyramid a.ome.tif --kind gaussian --volume -o a.zarr")
    run("pyramid a.ome.tif --volume -o a.npz")
    run("reconstruct a.npz -o again.tif")

    shapes = [(40, 70, 260), (40, 35, 130), (40, 18, 65), (20, 18, 33), (20, 18, 17)]
    assert [array.shape for array, _, _ in levels("a.zarr")] == shapes
    np.testing.assert_allclose(levels("a.zarr")[3][1:], [[2, 1.2, 2.4], [0.5, 0.15, 0.15]])
    assert json.loads(np.load("a.npz")["manifest"].item())["halves"] == ["xy", "xy", "xz", "x"]
    np.testing.assert_array_equal(tifffile.imread("again.tif"), tifffile.imread("a.ome.tif"))


def test_a_shallow_stack_has_levels():
    found = records("pyramid -n --kind gaussian --volume -o {level}.tif", TESTS / "faults/anisotropic.ome.tif")

    assert [record["output_size"][::2] for record in found[:-1]] == [[512 >> level, 24] for level in range(6)]


def test_a_thin_array_comes_back_in_python():
    voxels = noise((5, 64, 64))
    pyramid = resizecli.laplacian_pyramid(voxels, volume=True)

    assert pyramid.low.shape == (5, 16, 16)
    np.testing.assert_array_equal(resizecli.reconstruct(pyramid), voxels)


def test_a_version_1_volume_halved_every_axis():
    run("reconstruct", TESTS / "formats/pyramids/v1-volume.npz", "-o", "a.npy")

    np.testing.assert_array_equal(np.load("a.npy"), np.random.default_rng(0).integers(0, 256, (3, 6, 9), "uint8"))


@pytest.mark.parametrize(("dtype", "channels"), [("uint8", 3), ("int64", 1)])
def test_each_voxel_is_the_commonest_id_of_its_block(device, dtype, channels):
    ids = noise((5, 6, 9, channels), dtype, 4 - channels // 2) + (np.iinfo(dtype).max - 4)

    _, coarse = resizecli.gaussian_pyramid(ids, 2, volume=True, labels=True, device=device)

    assert coarse.dtype == dtype
    for at in itertools.product(*map(range, coarse.shape[:-1])):
        block = ids[tuple(slice(2 * index, 2 * index + 2) for index in at)].reshape(-1, channels)
        assert tuple(coarse[at]) == Counter(map(tuple, block)).most_common(1)[0][0]


def test_label_levels_lie_where_their_blocks_do():
    np.save("a.npy", noise((35, 70, 66), "uint16", 3))

    run("pyramid a.npy --labels --volume --source-spacing 1um -o whole/a.zarr")
    run("pyramid a.npy --labels --volume --source-spacing 1um --memory 200K --zarr-chunks 16x16x8 -o b.zarr")

    validated("b.zarr", "ImageLabel")
    np.testing.assert_equal(levels("b.zarr"), levels("whole/a.zarr"))
    assert [shift for _, _, shift in levels("b.zarr")] == [[0.5] * 3, [1] * 3, [1, 2, 2]]


def test_the_display_range_ignores_a_hot_pixel():
    pixels = np.stack([100 + noise((1, 200, 300), "uint16", 900), 5000 + noise((1, 200, 300), "uint16", 50)])
    pixels[0, 0, 77, 77] = 65535
    add_image(zarr.create_group("a.zarr", zarr_format=2), pixels)

    run("pyramid a.zarr --kind gaussian -o b.zarr")

    windows = [channel.window for channel in validated("b.zarr", "Image").attributes.omero.channels]
    np.testing.assert_allclose([(one.start, one.end) for one in windows], [(100, 1030), (5000, 5049)], atol=40)


def test_chunks_shards_and_version():
    np.save("a.npy", voxels := noise((9, 40, 70)))

    run("resize a.npy -s 100% --zarr-chunks 16x8x2 --zarr-shards 32x16x4 --memory 20K -o a.zarr")
    run("pyramid a.npy --kind gaussian --zarr-chunks 32x16 --ngff 0.4 -o b.zarr")

    sharded, old = zarr.open_array("a.zarr/0"), zarr.open_array("b.zarr/1")
    assert (sharded.chunks, sharded.shards, old.chunks) == ((2, 8, 16), (4, 16, 32), (1, 16, 32))
    assert old.metadata.zarr_format == 2
    np.testing.assert_array_equal(sharded[:], voxels)
    for flags in (
        "--zarr-shards 8x8 --ngff 0.4 -o c.zarr",
        "--zarr-shards 9x9 --zarr-chunks 2x2 -o c.zarr",
        "--ngff 0.5 -o c.tif",
    ):
        run(f"resize a.npy -s 50% {flags}", status=2)


@pytest.mark.parametrize(
    "command",
    [
        "resize a.zarr -s 50% --filter cubic --dtype float32",
        "resize a.zarr -s 64x64 --fit contain --fill 0 --ngff 0.5",
        "resize a.zarr -s 24x24 --fit cover --gravity auto --sharpen 0.1",
        "resize a.zarr -s 100% --trim",
        "crop a.zarr --box 40x24+16+8 --memory 4K",
        "pyramid a.zarr --kind gaussian --levels 3",
    ],
)
def test_labels_come_along_on_the_same_grid(command):
    labelled()

    for _ in range(2):  # The second run replaces the labels that it rewrites.
        assert "label" not in run(f"{command} -o b.zarr").output

    validated("b.zarr", "Image")
    assert validated("b.zarr/labels/cells", "ImageLabel").ome_attributes.image_label.colors[0].label_value == 7
    for (image, *place), (ids, *same) in zip(levels("b.zarr"), levels("b.zarr/labels/cells"), strict=True):
        assert ids.dtype == np.uint16 and set(ids.flat) <= {0, 7, 14, 21}
        assert [each[1:] for each in place] == same
        assert (abs(image[0].astype(float) - ids) < 5).mean() > 0.7


def test_labels_on_another_grid_are_placed_by_their_position():
    image = zarr.create_group("a.zarr", zarr_format=2)
    add_image(image, noise((16, 16)))
    add_labels(image, ids := 1 + noise((3, 3), top=9), step=2.0, start=4.5)

    run("resize a.zarr -s 100% -o b.zarr")

    np.testing.assert_array_equal(levels("b.zarr/labels/cells")[0][0], np.pad(np.kron(ids, np.ones((2, 2))), (4, 6)))


def test_labels_are_not_lost_unasked():
    labelled()
    assert "leaves out label images" in run("resize a.zarr -s 50% -o a.tif").output
    assert "leaves out label images" in run("resize a.zarr -s 50% --axes TZYX -o b.zarr").output
    run("resize a.zarr -s 50% -o b.zarr")
    os.rename("b.zarr/labels/cells", "b.zarr/labels/mine")

    assert "labels/mine" in run("resize a.zarr -s 50% -o b.zarr", status=2).output
    assert levels("b.zarr/labels/mine")[0][0].shape == (2, 24, 32)


@pytest.mark.parametrize("flags", ["--memory 20K", "--ngff 0.5"])
def test_a_plate_is_done_well_by_well(flags):
    wells = [{"path": "A/1", "rowIndex": 0, "columnIndex": 0}, {"path": "B/2", "rowIndex": 1, "columnIndex": 1}]
    rows, columns = ([{"name": name} for name in names] for names in ("AB", "12"))
    stated = {"version": "0.4", "name": "screen", "rows": rows, "columns": columns, "wells": wells}
    plate = zarr.create_group("a.zarr", zarr_format=2, attributes={"plate": stated})
    for seed, well in enumerate(wells):
        group = plate.create_group(well["path"], attributes={"well": {"images": [{"path": "0"}]}})
        labelled(group.create_group("0"), seed)

    assert "leaves out" not in run(f"pyramid a.zarr --kind gaussian -o b.zarr {flags}").output
    run(f"pyramid a.zarr/B/2/0 --kind gaussian -o field.zarr {flags}")

    assert validated("b.zarr", "HCS").ome_attributes.plate.name == "screen"
    assert tree("b.zarr/B/2/0") == tree("field.zarr")
    assert "a.zarr/A/1/0" in run("resize a.zarr -s 50% -o a.tif", status=1).output


def test_levels_and_labels_stream_on_a_gpu(cuda):
    labelled()

    run("pyramid a.zarr --kind gaussian -o cpu.zarr")
    run(f"pyramid a.zarr --kind gaussian --memory 30K --zarr-chunks 32x16 --device {cuda} -o gpu.zarr")

    for image in ("", "/labels/cells"):
        np.testing.assert_equal(levels(f"gpu.zarr{image}"), levels(f"cpu.zarr{image}"))
