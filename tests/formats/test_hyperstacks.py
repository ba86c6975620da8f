"""ImageJ and OME stacks keep their planes, axes, spacing and channels."""

from xml.etree import ElementTree

import numpy as np
import pytest
import tifffile

from tests.volumes import halved, load, noise, run

STACK = noise((8, 2, 64, 64))
LUTS = [np.outer(color, np.arange(256)).astype(np.uint8) for color in ((0, 1, 0), (1, 0, 1))]
NAMES = ['GFP <b> & "µ"', "DAPI"]


@pytest.fixture
def imagej(tmp_path):
    metadata = {"axes": "ZCYX", "spacing": 0.5, "unit": "micron", "LUTs": LUTS, "Ranges": (0, 9, 1, 99)}
    metadata |= {"mode": "composite", "Info": "patient 17", "Labels": NAMES * 8}
    tifffile.imwrite(tmp_path / "in.tif", STACK, imagej=True, resolution=(5, 5), metadata=metadata, byteorder=">")
    return tmp_path / "in.tif"


@pytest.fixture
def ome(tmp_path):
    metadata = {"axes": "ZCYX", "PhysicalSizeX": 0.2, "PhysicalSizeY": 0.2, "PhysicalSizeZ": 500}
    metadata |= {"PhysicalSizeZUnit": "nm", "Description": "patient 17"}
    metadata["Channel"] = {"Name": NAMES, "Color": [0x00FF00FF, -0xFF0001], "EmissionWavelength": [510, 460]}
    tifffile.imwrite(tmp_path / "in.ome.tif", STACK, metadata=metadata)
    return tmp_path / "in.ome.tif"


def pixels_element(path):
    with tifffile.TiffFile(path) as tiff:
        return ElementTree.fromstring(tiff.ome_metadata).find("{*}Image/{*}Pixels")


def check_halved(path):
    with tifffile.TiffFile(path) as tiff:
        assert tiff.series[0].axes == "ZCYX"
        np.testing.assert_allclose(tiff.asarray(), halved(STACK, (2, 3)), atol=0.5)


def test_imagej_stays_imagej(imagej, tmp_path):
    assert "depth is left alone" in run("resize", imagej, "-s", "50%", "--filter", "area", "-o", tmp_path / "out.tif")

    check_halved(tmp_path / "out.tif")
    with tifffile.TiffFile(tmp_path / "out.tif") as tiff:
        found = tiff.imagej_metadata
        assert tiff.pages[0].resolution == (2.5, 2.5)
    assert (found["spacing"], found["unit"], found["mode"], found["images"]) == (0.5, "um", "composite", 16)
    assert (found["Ranges"], found["Labels"]) == ((0, 9, 1, 99), NAMES * 8)
    np.testing.assert_array_equal(found["LUTs"], LUTS)


@pytest.mark.parametrize("source", ["imagej", "ome"])
def test_ome_states_the_new_size_spacing_and_channels(source, request, tmp_path):
    run("resize", request.getfixturevalue(source), "-s", "50%", "--filter", "area", "-o", tmp_path / "out.ome.tif")

    check_halved(tmp_path / "out.ome.tif")
    pixels = pixels_element(tmp_path / "out.ome.tif")
    assert [pixels.get(f"Size{axis}") for axis in "XYZCT"] == ["32", "32", "8", "2", "1"]
    assert [float(pixels.get(f"PhysicalSize{axis}")) for axis in "XYZ"] == [0.4, 0.4, 0.5]
    assert {pixels.get(f"PhysicalSize{axis}Unit") for axis in "XYZ"} == {"µm"}
    channels = pixels.findall("{*}Channel")
    assert [(one.get("Name"), int(one.get("Color"))) for one in channels] == [
        (NAMES[0], 0x00FF00FF),
        (NAMES[1], -0xFF0001),
    ]


@pytest.mark.parametrize("source", ["imagej", "ome"])
def test_free_text_survives_only_on_request(source, request, tmp_path):
    for policy in ("safe", "all"):
        run("resize", request.getfixturevalue(source), "-s", "50%", "--metadata", policy, "-o", tmp_path / "out.tif")
        assert (b"patient17" in (tmp_path / "out.tif").read_bytes().replace(b"\0", b"").replace(b" ", b"")) == (
            policy == "all"
        )


def test_spacing_asks_for_a_voxel_size(imagej, tmp_path):
    run("resize", imagej, "--spacing", "0.4", "-o", tmp_path / "out.tif")

    with tifffile.TiffFile(tmp_path / "out.tif") as tiff:
        assert tiff.series[0].shape == (10, 2, 32, 32)
        assert tiff.imagej_metadata["spacing"] == pytest.approx(0.4)


def test_a_crop_keeps_its_place(imagej, ome, tmp_path):
    run("crop", imagej, "--box", "10x10x3+20+30+2", "-o", tmp_path / "out.tif")
    run("crop", ome, "--box", "10x10x3+20+30+2", "-o", tmp_path / "out.ome.tif")

    found = tifffile.TiffFile(tmp_path / "out.tif").imagej_metadata
    assert [found[f"{axis}origin"] for axis in "xyz"] == [-20, -30, -2]
    plane = pixels_element(tmp_path / "out.ome.tif").find("{*}Plane")
    assert [float(plane.get(f"Position{axis}")) for axis in "XYZ"] == [4, 6, 1]
    assert load(tmp_path / "out.tif")[0][0].grid.affine == pytest.approx(
        np.array(load(tmp_path / "out.ome.tif")[0][0].grid.affine)
    )


def test_a_page_of_a_hyperstack_keeps_its_own_channel(ome, tmp_path):
    run("resize", ome, "-s", "100%", "--page", 5, "-o", tmp_path / "out.ome.tif")

    np.testing.assert_array_equal(tifffile.imread(tmp_path / "out.ome.tif"), STACK[2, 1])
    assert pixels_element(tmp_path / "out.ome.tif").find("{*}Channel").get("Name") == "DAPI"


def test_series_are_all_kept_or_one_is_chosen(tmp_path):
    arrays = [noise((3, 8, 10)), noise((2, 6, 6, 3), "uint8")]
    with tifffile.TiffWriter(tmp_path / "in.ome.tif") as writer:
        writer.write(arrays[0], photometric="minisblack", metadata={"axes": "ZYX"})
        writer.write(arrays[1], metadata={"axes": "TYXS", "TimeIncrement": 2.5})

    run("resize", tmp_path / "in.ome.tif", "-s", "100%", "-o", tmp_path / "all.ome.tif")
    run("resize", tmp_path / "in.ome.tif", "-s", "100%", "--series", 1, "-o", tmp_path / "one.ome.tif")

    with tifffile.TiffFile(tmp_path / "all.ome.tif") as tiff:
        assert [series.axes for series in tiff.series] == ["ZYX", "TYXS"]
        for series, expected in zip(tiff.series, arrays, strict=True):
            np.testing.assert_array_equal(series.asarray(), expected)
    np.testing.assert_array_equal(tifffile.imread(tmp_path / "one.ome.tif"), arrays[1])
    assert pixels_element(tmp_path / "one.ome.tif").get("TimeIncrement") == "2.5"


@pytest.mark.parametrize("arguments", [{"photometric": "miniswhite"}, {"colormap": LUTS[0].astype(np.uint16) * 256}])
def test_a_display_table_does_not_change_measurements(arguments, tmp_path):
    pixels = noise((8, 8), "uint8")
    tifffile.imwrite(tmp_path / "in.tif", pixels, imagej=True, **arguments)

    run("resize", tmp_path / "in.tif", "-s", "50%", "--filter", "area", "-o", tmp_path / "out.tif")

    with tifffile.TiffFile(tmp_path / "in.tif") as before, tifffile.TiffFile(tmp_path / "out.tif") as after:
        assert after.pages[0].photometric == before.pages[0].photometric
        np.testing.assert_allclose(after.asarray(), halved(pixels, (0, 1)), atol=1)


def test_an_imagej_stack_with_one_page_entry_is_read_whole(tmp_path):
    """ImageJ saves stacks over 4 GB so."""
    tifffile.imwrite(tmp_path / "in.tif", STACK, imagej=True, truncate=True, metadata={"axes": "ZCYX"})

    np.testing.assert_array_equal(load(tmp_path / "in.tif")[1][0][..., 0], STACK)


@pytest.mark.parametrize(
    ("shape", "arguments", "halves"),
    [
        ((6, 8, 10), {}, (0, 1, 2)),
        ((6, 8, 10), {"metadata": None}, (0, 1, 2)),
        ((6, 8, 10, 1), {}, (0, 1, 2)),
        ((4, 8, 10), {"metadata": {"axes": "ZYX"}, "photometric": "rgb", "planarconfig": "separate"}, (0, 1, 2)),
        ((6, 8, 10, 2), {"metadata": {"axes": "ZYXC"}, "planarconfig": "contig"}, (0, 1, 2)),
        ((2, 6, 8, 10), {"metadata": {"axes": "CZYX"}}, (1, 2, 3)),
        ((6, 32, 32), {"volumetric": True, "tile": (4, 16, 16), "compression": "zlib"}, (0, 1, 2)),
    ],
)
def test_volumes_as_tifffile_saves_them_have_a_depth(shape, arguments, halves, tmp_path):
    pixels = noise(shape)
    tifffile.imwrite(tmp_path / "in.tif", pixels, **arguments)

    run("resize", tmp_path / "in.tif", "-s", "50%x50%x50%", "--filter", "area", "-o", tmp_path / "out.tif")

    np.testing.assert_allclose(tifffile.imread(tmp_path / "out.tif"), halved(pixels, halves).squeeze(), atol=0.51)


def test_channels_stated_last_are_not_taken_for_width(tmp_path):
    pixels = noise((8, 10, 6))
    tifffile.imwrite(tmp_path / "in.tif", pixels, metadata={"axes": "YXC"})

    run("resize", tmp_path / "in.tif", "-s", "50%", "--filter", "area", "-o", tmp_path / "out.tif")

    np.testing.assert_allclose(tifffile.imread(tmp_path / "out.tif"), halved(pixels, (0, 1)), atol=0.51)


@pytest.mark.parametrize("shape", [(3, 2, 9, 1), (3, 2, 1, 1), (1, 2, 1, 9)])
def test_a_stack_one_pixel_wide_keeps_its_axes(shape, tmp_path):
    tifffile.imwrite(tmp_path / "in.tif", noise(shape), photometric="minisblack", metadata={"axes": "ZCYX"})

    (header,), (pixels,) = load(tmp_path / "in.tif")

    assert header.axes == "ZCYXS"
    np.testing.assert_array_equal(pixels[..., 0], noise(shape), strict=True)


def test_one_file_of_an_ome_data_set_gives_its_own_pages(tmp_path):
    data = "".join(
        f'<TiffData FirstZ="{z}" PlaneCount="1"><UUID FileName="z{z}.ome.tif">urn:uuid:{z}</UUID></TiffData>'
        for z in (0, 1)
    )
    for z in (0, 1):
        xml = (
            f'<?xml version="1.0"?><OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" UUID="urn:uuid:{z}">'
            '<Image ID="Image:0"><Pixels ID="Pixels:0" DimensionOrder="XYZCT" Type="uint16" SizeX="64" SizeY="64" '
            f'SizeZ="2" SizeC="1" SizeT="1" PhysicalSizeX="2" PhysicalSizeY="2">{data}</Pixels></Image></OME>'
        )
        tifffile.imwrite(tmp_path / f"z{z}.ome.tif", STACK[z, 0], description=xml, metadata=None)

    (header,), (pixels,) = load(tmp_path / "z1.ome.tif")

    assert header.grid.spacing == {"X": 2, "Y": 2}
    np.testing.assert_array_equal(pixels[..., 0], STACK[1, 0])


@pytest.mark.parametrize(
    ("description", "said"),
    [
        ('{"shape": [2, 64, 64]}', ""),
        ('<?xml version="1.0"?><OME><Image></OME>', "faulty"),
        (
            '<?xml version="1.0"?><OME><Image><Pixels DimensionOrder="XYZCT" Type="uint16" SizeX="64" SizeY="64" '
            'SizeZ="2" SizeC="1" SizeT="1" PhysicalSizeX="2"><TiffData/></Pixels></Image></OME>',
            "another size",
        ),
    ],
)
def test_a_description_that_another_tool_left_stale_is_passed_over(description, said, tmp_path):
    pixels = noise((2, 32, 32))
    tifffile.imwrite(tmp_path / "in.tif", pixels, description=description, metadata=None)

    assert said in run("resize", tmp_path / "in.tif", "-s", "100%", "-o", tmp_path / "out.tif")

    np.testing.assert_array_equal(tifffile.imread(tmp_path / "out.tif"), pixels)
    assert load(tmp_path / "out.tif")[0][0].grid is None


def test_a_slide_keeps_its_spacing_and_loses_its_label(tmp_path):
    slide = noise((64, 64, 3), "uint8")
    with tifffile.TiffWriter(tmp_path / "in.tif") as writer:
        writer.write(slide, tile=(16, 16), description="Aperio Image Library v1\n64x64|MPP = 0.25", metadata=None)
        writer.write(slide[:8, :8], description="Aperio Image Library v1\n64x64 -> 8x8", metadata=None)
        writer.write(slide[:9, :7], description="Aperio Image Library v1\nlabel 7x9", subfiletype=1, metadata=None)

    run("resize", tmp_path / "in.tif", "-s", "50%", "-o", tmp_path / "out.tif")

    (header,), _ = load(tmp_path / "out.tif")
    assert (header.grid.spacing, header.grid.unit) == ({"X": 0.5, "Y": 0.5}, "µm")
