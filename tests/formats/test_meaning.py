"""What scientific files declare, checked in the programs that people open them in."""

import json
import shutil
import subprocess
from pathlib import Path

import imagecodecs
import nibabel
import numpy as np
import openslide
import pytest
import rasterio
import tifffile
import zarr
from PIL import Image
from rasterio.transform import Affine

from tests.outside import IMAGEJ, needs_imagej
from tests.volumes import halved, load, noise, run

FAULTS = Path(__file__).parents[1] / "faults"
SHOW = """class Show {
    public static void main(String[] paths) {
        for (String path : paths) {
            ij.ImagePlus image = new ij.io.Opener().openTiff("./", path);
            image.getProcessor().setCalibrationTable(image.getCalibration().getCTable());
            System.out.println(image.getProcessor().getPixelValue(5, 3));
        }
    }
}"""
pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def half(source, out, *more, status=0):
    return run("resize", source, "-s", "50%", "-o", out, *more, status=status)


def header_of(path, **options):
    return load(path, **options)[0][0]


def ngff(path):
    """The image's attributes, once ome-zarr-models has accepted them."""
    from ome_zarr_models import v04, v05

    group = zarr.open_group(path, mode="r")
    attributes = dict(group.attrs.get("ome", group.attrs))
    models = v05 if "ome" in group.attrs else v04
    (models.ImageLabel if "image-label" in attributes else models.Image).from_zarr(group)
    return attributes


def placement(path):
    (image,) = ngff(path)["multiscales"]
    scale, translation = image["datasets"][0]["coordinateTransformations"]
    return [axis.get("unit") for axis in image["axes"]], scale["scale"], translation["translation"]


def edited(name, change):
    shutil.copytree(FAULTS / name, name)
    document = json.loads(Path(name, "zarr.json").read_text())
    change(document["attributes"]["ome"])
    Path(name, "zarr.json").write_text(json.dumps(document))
    return name


@pytest.mark.parametrize("name", ["mm.ome.tif", "renamed.tif"])
def test_micro_manager_keeps_its_channels(name):
    shutil.copy(FAULTS / "mm.ome.tif", name)

    half(name, "out.ome.tif", "--filter", "area")

    assert [channel.name for channel in header_of("out.ome.tif").channels] == ["DAPI", "GFP"]
    expected = halved(tifffile.imread(FAULTS / "mm.ome.tif"), (2, 3))
    np.testing.assert_allclose(tifffile.imread("out.ome.tif"), expected, atol=0.5)


def test_one_position_of_a_data_set_keeps_its_axes_and_a_guess_is_named():
    xml = tifffile.tiffcomment(FAULTS / "mm.ome.tif")
    image = xml[xml.index("<Image") : xml.index("</OME>")]
    other = image.replace("mm.ome", "other.ome").replace("uuid:1", "uuid:9")
    shutil.copyfile(FAULTS / "mm.ome.tif", "mm.ome.tif")
    tifffile.tiffcomment("mm.ome.tif", xml.replace(image, other + image))
    shutil.copy("mm.ome.tif", "renamed.tif")

    assert header_of("mm.ome.tif").shape == (4, 2, 16, 16, 1)
    assert "guess" not in half("mm.ome.tif", "a.tif")
    assert "axes are a guess" in half("renamed.tif", "b.tif")


def test_pages_that_a_description_does_not_fit_are_named_as_a_guess():
    tifffile.imwrite("a.tif", noise((2, 2, 8, 8)), imagej=True)
    tifffile.imwrite("a.tif", noise((8, 8)), append="force", metadata=None)

    assert "axes are a guess" in half("a.tif", "b.tif")


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("v06.ome.zarr", ([None, "micrometer", "micrometer"], [1, 1, 1], [0, 10.25, 20.25])),
        ("days.ome.zarr", (["day", "foot", "foot"], [2, 6, 6], [14, 1.5, 1.5])),
        ("unitless.ome.zarr", ([None, None], [2, 2], [0.5, 0.5])),
        ("cells.ome.zarr/1", ([None, *["micrometer"] * 3], [1, 1, 0.4, 0.4], [0, 0, 0.1, 0.1])),
    ],
)
def test_ngff_results_lie_over_their_sources(name, expected):
    half(FAULTS / name, "out.ome.zarr")

    assert placement("out.ome.zarr") == expected


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda ome: ome.update(version="0.7"), "OME-NGFF 0.7"),
        (lambda ome: ome.update(version="1.0"), "OME-NGFF 1.0"),
        (lambda ome: ome["multiscales"][0].pop("coordinateSystems"), "coordinateSystems"),
        (
            lambda ome: ome["multiscales"][0]["datasets"][0]["coordinateTransformations"][0].update(type="affine"),
            "affine",
        ),
    ],
)
def test_ngff_that_is_not_understood_is_refused_by_name(change, message):
    store = edited("v06.ome.zarr", change)

    assert message in half(store, "out.zarr", status=1)
    assert "bare array" in half(f"{store}/0", "out.zarr")


def test_omero_settings_are_kept_and_the_first_slice_shown_moves():
    source = json.loads((FAULTS / "omero.ome.zarr/.zattrs").read_text())["omero"]

    run("crop", FAULTS / "omero.ome.zarr", "--box", "8x8x2+0+0+1", "-o", "out.ome.zarr")

    assert ngff("out.ome.zarr")["omero"] == source | {"rdefs": {"model": "greyscale", "defaultZ": 1}}


def test_three_channels_named_for_colours_are_a_picture():
    for out in ("out.png", "out.ome.zarr"):
        half(FAULTS / "rgb.ome.zarr", out, "--filter", "area")

    expected = halved(zarr.open(FAULTS / "rgb.ome.zarr/0", mode="r")[:], (1, 2)).transpose(1, 2, 0)
    np.testing.assert_allclose(Image.open("out.png"), expected, atol=1)
    assert [channel["label"] for channel in ngff("out.ome.zarr")["omero"]["channels"]] == ["Red", "Green", "Blue"]


@pytest.mark.parametrize(
    "name", ["cells.ome.zarr/labels/nuclei", "cells.ome.zarr/labels/nuclei/1", "intent-label.nii.gz"]
)
def test_declared_labels_keep_their_ids_and_stay_declared(name):
    ids = np.unique(load(FAULTS / name)[1][0])

    for out in ("out.ome.zarr", "out.nii"):
        half(FAULTS / name, out)
        assert set(np.unique(load(out)[1][0])) <= set(ids)

    assert nibabel.load("out.nii").header.get_intent()[0] == "label"
    colors = [{"label-value": 7, "rgba": [255, 0, 0, 255]}] if "zarr" in name else None
    assert ngff("out.ome.zarr")["image-label"].get("colors") == colors


def test_the_properties_of_labels_are_kept_unless_no_metadata_is():
    legend = {"properties": [{"label-value": 1, "class": "nucleus"}]}
    store = edited("unitless.ome.zarr", lambda ome: ome.update({"image-label": legend}))

    half(store, "a.zarr")
    half(store, "b.zarr", "--metadata", "none")

    assert ngff("a.zarr")["image-label"]["properties"] == legend["properties"]
    assert "properties" not in ngff("b.zarr")["image-label"]


def test_no_data_stays_declared_through_tiff_and_zarr():
    half(FAULTS / "nodata.tif", "a.zarr")
    half("a.zarr", "b.tif")

    with rasterio.open("b.tif") as result:
        heights = result.read(masked=True)
    assert result.nodata == -9999 and heights.mask.any() and 440 <= heights.min() < heights.max() <= 540
    assert "cannot declare the no-data value -9999" in half("b.tif", "c.npy")


@pytest.mark.parametrize(
    ("stated", "expected"),
    [({"_FillValue": "AAAAAICHw8A="}, -9999), ({"missing_value": -1}, -1), ({"nodata": "nan"}, np.nan), ({}, None)],
)
def test_zarr_attributes_declare_no_data(stated, expected):
    zarr.create_array("a.zarr", data=noise((8, 8), "float32"), attributes=stated)

    half("a.zarr", "b.zarr")

    np.testing.assert_equal(header_of("b.zarr").nodata, expected)


def write_map(values, mask=None, scale=None, tags=None, **profile):
    count, height, width = values.shape
    with rasterio.open("map.tif", "w", "GTiff", width, height, count, dtype=values.dtype, **profile) as file:
        file.write(values)
        file.update_tags(**tags or {})
        if mask is not None:
            file.write_mask(mask)
        if scale:
            file.scales, file.offsets = scale[:1] * count, scale[1:] * count


@pytest.mark.parametrize(("dtype", "bands"), [("uint8", 3), ("uint8", 1), ("uint16", 1), ("int16", 2), ("float32", 1)])
def test_a_mask_page_keeps_invalid_pixels_out(dtype, bands):
    valid = np.zeros((32, 32), bool)
    valid[:, :16] = True
    write_map(np.where(valid, 100, 7).astype(dtype)[None].repeat(bands, 0), valid)

    said = half("map.tif", "out.tif", "--filter", "area")
    half("map.tif", "wide.tif", "--filter", "linear")

    assert "validity mask became" in said and "leaves out" not in said
    with rasterio.open("out.tif") as result, rasterio.open("wide.tif") as wide:
        assert np.array_equal(result.dataset_mask() > 0, valid[::2, ::2])
        assert (wide.read(1)[:, :8] == 100).all()


@pytest.mark.parametrize("point", ["Area", "Point"])
@pytest.mark.parametrize("turn", [0, 20])
@pytest.mark.parametrize(
    ("command", "moved"),
    [
        ("resize -s 50%x25%", Affine.scale(2, 4)),
        ("crop --box 8x8+5+3", Affine.translation(5, 3)),
        ("crop --box 8x8+5+3 -s 4x4", Affine.translation(5, 3) @ Affine.scale(2)),
    ],
)
def test_a_map_stays_where_it_was(point, turn, command, moved):
    to_map = Affine.translation(500000, 4100000) @ Affine.rotation(turn) @ Affine.scale(30, -20)
    write_map(noise((1, 32, 32)), tags={"AREA_OR_POINT": point}, crs="EPSG:32633", transform=to_map)

    said = run(*command.split(), "map.tif", "-o", "out.tif")

    with rasterio.open("out.tif") as result:
        assert result.crs.to_epsg() == 32633 and result.transform.almost_equals(to_map @ moved, 1e-6)
    assert "map coordinates" not in said


@pytest.mark.parametrize("policy", ["none", "no-location"])
def test_a_map_loses_its_place_on_request_or_with_a_note(policy):
    write_map(noise((1, 32, 32)), crs="EPSG:32633", transform=Affine(30, 0, 500000, 0, -30, 4100000))

    half("map.tif", "out.tif", "--metadata", policy)

    with rasterio.open("out.tif") as result:
        assert result.crs is None and abs(result.transform.c) < 100
    assert "no map coordinates" in half("map.tif", "out.png")


def test_gdals_scale_and_no_data_stay_true():
    values = np.full((1, 8, 8), 200, np.int16)
    values[..., 4:] = -1
    write_map(values, scale=(0.5, 10), nodata=-1)

    half("map.tif", "out.tif")
    half("map.tif", "out.zarr")

    with rasterio.open("out.tif") as result:
        assert (result.scales, result.offsets, result.nodata, result.dtypes) == ((0.5,), (10,), -1, ("int16",))
    (header,), (pixels,) = load("out.zarr")
    assert pixels[0, :, 0].tolist() == [110, 110, header.nodata, header.nodata]


def test_imagejs_calibration_reaches_nifti():
    import SimpleITK

    half(FAULTS / "imagej-ct.tif", "out.nii")

    assert np.unique(SimpleITK.GetArrayFromImage(SimpleITK.ReadImage("out.nii"))).tolist() == [40]


def test_a_nifti_without_codes_gains_none():
    import SimpleITK

    half(FAULTS / "no-codes.nii", "out.nii")

    header, before, after = (
        nibabel.load("out.nii").header,
        *map(SimpleITK.ReadImage, (FAULTS / "no-codes.nii", "out.nii")),
    )
    assert header["qform_code"] == header["sform_code"] == 0 and after.GetSpacing() == (4, 4, 2)
    assert (after.GetDirection(), after.GetOrigin()) == (before.GetDirection(), before.GetOrigin())


def test_cifti_is_refused_by_name():
    assert "CIFTI" in half(FAULTS / "cifti.dtseries.nii", "out.nii", status=1)


@needs_imagej
def test_imagej_reads_the_values_that_were_written():
    expected = {}
    sources = [FAULTS / "imagej-float-lzw.tif", FAULTS / "imagej-ct.tif"]
    for dtype, samples in (("uint8", 1), ("uint16", 1), ("int16", 1), ("uint16", 3), ("int32", 1), ("float32", 1)):
        sources.append(Path(f"{dtype}-{samples}.npy"))
        np.save(sources[-1], noise((16, 16, samples), dtype).squeeze())
    for source in sources:
        for compression in ("lzw", "deflate"):
            half(source, out := f"{source.stem}-{compression}.tif", "--compression", compression)
            (header,), (pixels,) = load(out)
            slope, intercept = header.calibration or (1, 0)
            expected[out] = float(pixels.reshape(-1, *pixels.shape[-3:])[0, 3, 5, 0]) * slope + intercept
    Path("Show.java").write_text(SHOW)

    command = ["java", "-Djava.awt.headless=true", "-XX:TieredStopAtLevel=1", "-cp", IMAGEJ, "Show.java", *expected]
    shown = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()

    assert dict(zip(expected, map(float, shown), strict=True)) == pytest.approx(expected, rel=1e-3, abs=1e-3)


@pytest.mark.parametrize("name", ["aperio-j2k.svs", "missing-tiles.tif", "half-micron.tif"])
def test_slides_look_as_they_do_in_openslide(name):
    with openslide.OpenSlide(FAULTS / name) as slide:
        shown = slide.read_region((0, 0), 0, slide.dimensions)
    expected = Image.alpha_composite(Image.new("RGBA", shown.size, "white"), shown).convert("RGB")

    np.testing.assert_allclose(load(FAULTS / name)[1][0], expected, atol=2)
    assert ("taken as white" in half(FAULTS / name, "out.png")) == ("missing" in name)


def test_aperio_tiles_that_the_codec_converts_are_not_converted_twice():
    ycbcr = np.full((32, 32, 3), (143, 142, 168), np.uint8)
    tile = bytearray(imagecodecs.jpeg2k_encode(ycbcr, codecformat="j2k", mct=False))
    tile[46] = tile[49] = 2  # Flat colour reads nearly the same when it is marked as subsampled.
    tifffile.imwrite("a.svs", iter([bytes(tile)]), shape=ycbcr.shape, dtype="uint8", tile=(32, 32), compression=33003)

    np.testing.assert_allclose(load("a.svs")[1][0][0, 0], (199, 110, 168), atol=10)


def test_folders_find_slides_and_results_state_their_microns():
    Path("in").mkdir()
    for name in ("aperio-j2k.svs", "half-micron.tif"):
        shutil.copy(FAULTS / name, "in")

    half("in", "out/")
    run("crop", "in/half-micron.tif", "--box", "64x64+10+20", "-o", "part.tif")

    for name in ("aperio-j2k.svs", "half-micron.tif"):
        with openslide.OpenSlide(f"out/{name}") as slide:
            assert float(slide.properties["openslide.mpp-x"]) == header_of(f"out/{name}").grid.spacing["X"] == 1
    assert header_of("part.tif").grid.corner == pytest.approx({"X": 5, "Y": 10})


def test_a_spot_colour_stays_beside_cmyk_or_is_dropped_with_a_note():
    half(FAULTS / "cmyk-spot.tif", "out.tif", "--filter", "area")
    said = half(FAULTS / "cmyk-spot.tif", "out.jpg")

    with tifffile.TiffFile("out.tif") as tiff:
        assert (tiff.pages.first.photometric, tiff.pages.first.extrasamples) == (5, (0,))
        np.testing.assert_allclose(tiff.asarray(), halved(tifffile.imread(FAULTS / "cmyk-spot.tif"), (0, 1)), atol=1)
    assert "extra channels" in said and Image.open("out.jpg").mode == "CMYK"


def test_white_padding_has_no_ink_and_no_spot_colour():
    run("resize", FAULTS / "cmyk-spot.tif", "-s", "50x50", "--fit", "contain", "--fill", "white", "-o", "out.tif")

    assert tifffile.imread("out.tif")[0, 0].tolist() == [0] * 5


def test_a_saved_selection_is_not_transparency():
    assert "extra channels" in half(FAULTS / "saved-selection.tif", "out.png")
    assert Image.open("out.png").mode == "RGB"


@pytest.mark.parametrize("extras", [(2, 0), (0, 2), (0, 2, 0)])
@pytest.mark.parametrize(("model", "count"), [("minisblack", 1), ("rgb", 3), ("separated", 4)])
def test_alpha_among_extra_channels_keeps_its_place_and_its_meaning(model, count, extras):
    pixels, at = np.full((8, 8, count + len(extras)), 200, np.uint8), count + extras.index(2)
    pixels[:, ::2], pixels[:, 1::2, at] = 0, 255
    tifffile.imwrite("a.tif", pixels, photometric=model, planarconfig="contig", extrasamples=extras, metadata=None)

    for out in ("b.tif", "b.png"):
        half("a.tif", out, "--filter", "area")

    with tifffile.TiffFile("b.tif") as tiff:
        assert tiff.pages.first.extrasamples == extras and tiff.pages.first.photometric.name == model.upper()
        assert tiff.asarray()[0, 0, [0, at]].tolist() == [200, 128]
    assert np.asarray(Image.open("b.png"))[0, 0, -1] == 128
