"""Plans, carried out by the reference back end, against NumPy and Pillow."""

import random
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image, ImageOps

from resizecli.backends import open_backend
from resizecli.backends.plan import Gather, Sum
from resizecli.errors import RequestError
from resizecli.ops import channels
from resizecli.ops.layout import Layout
from resizecli.ops.resize import planner, requests, routine
from resizecli.ops.resize.parsing import GRAVITIES
from resizecli.ops.resize.requests import Box, Corners, Crop, Region, Resize, Size
from resizecli.ops.routine import run_together
from tests.reference import ReferenceBackend

UINT8 = np.dtype("uint8")


def noise(*shape, dtype="float32"):
    return (np.random.default_rng(sum(shape)).random(shape) * 255).astype(dtype)


def sized(text, **options):
    return Resize(Size.parse(text), **options)


def apply(request, pixels, backend=None, **fields):
    backend, layout = backend or ReferenceBackend(), Layout(pixels.shape, pixels.dtype, **fields)
    (array,) = backend.upload([pixels])
    (result,) = backend.download(run_together(backend, [routine.resize(request, layout, array)]))
    outline = planner.outline(request, layout)
    assert (result.shape, result.dtype) == (outline.shape, outline.dtype)
    return result


@pytest.mark.parametrize(
    ("source", "size", "options", "expected"),
    [
        ((30, 60), "20x20", {}, (10, 20)),
        ((30, 60), "20", {}, (10, 20)),
        ((30, 60), "20x", {}, (20, 40)),
        ((30, 60), "X20", {}, (10, 20)),
        ((30, 60), "20×20^", {}, (20, 40)),
        ((30, 60), "20x20!", {}, (20, 20)),
        ((30, 60), "200x200>", {}, (30, 60)),
        ((30, 60), "50%x25%", {}, (15, 15)),
        ((30, 60), "20x20x1", {}, (20, 20)),
        ((30, 60), "20x", {"fit": "cover"}, (20, 40)),
        ((30, 60), "20", {"fit": "cover"}, (20, 20)),
        ((30, 60), "20", {"fit": "contain"}, (20, 20)),
        ((30, 60), "40", {"fit": "cover", "no_enlarge": True}, (30, 40)),
        ((30, 60), "100", {"fit": "contain", "no_enlarge": True}, (100, 100)),
        ((30, 60), "40", {"fit": "fill", "no_enlarge": True}, (30, 40)),
        ((5, 15), "50%", {}, (3, 8)),
        ((45, 15), "70%", {}, (32, 11)),
        ((98, 49), "1x", {}, (1, 1)),
        ((1, 150), "50", {}, (1, 50)),
        ((500, 375), "256", {"fit": "outside", "crop": Box((224, 224))}, (224, 224)),
        ((500, 333), "256", {"fit": "outside", "like": "torchvision"}, (384, 256)),
        ((500, 334), "256", {"fit": "outside", "like": "torchvision"}, (383, 256)),
        ((100, 100), "50%", {"roi": Region((0, 10), (41, 0))}, (21, 5)),
    ],
)
def test_sizes(source, size, options, expected):
    assert planner.outline(sized(size, **options), Layout((*source[::-1], 3), UINT8)).shape == (*expected[::-1], 3)


def test_depth_changes_only_with_a_third_value_or_a_spacing():
    layout = Layout((2, 10, 3, 40, 60, 1), UINT8, depth_axis=-5, spacing=(0.5, 0.5, 2))

    planes = planner.outline(sized("50%"), layout)
    assert (planes.shape, planes.notes) == ((2, 10, 3, 20, 30, 1), (planner.DEPTH_NOTE,))
    assert planner.outline(sized("100%"), layout).notes == ()
    volume = planner.outline(sized("8x9x100%"), layout)
    assert (volume.shape, volume.notes) == ((2, 10, 3, 9, 8, 1), ())
    isotropic = planner.outline(Resize(spacing=(1,)), layout)
    assert (isotropic.shape, isotropic.scale) == ((2, 20, 3, 20, 30, 1), (0.5, 0.5, 2))
    assert planner.outline(Resize(spacing=(1, 2)), layout).shape == (2, 10, 3, 10, 30, 1)


def test_planes_do_not_mix_even_under_a_filter_that_blurs():
    volume = noise(3, 9, 11, 1)

    result = apply(sized("100%", filter="gaussian"), volume, depth_axis=-4)

    np.testing.assert_array_equal(result, [apply(sized("100%", filter="gaussian"), plane) for plane in volume])
    assert np.abs(result - volume).max() > 1


@pytest.mark.parametrize(("gravity", "top"), [(None, 5), ("northeast", 0), ("south", 10), ("west", 5)])
def test_cover_crops_and_contain_pads_at_the_gravity(gravity, top):
    tall, wide = noise(40, 20, 3), noise(20, 40, 3)

    covered = apply(sized("10", fit="cover", gravity=gravity), tall)
    contained = apply(sized("20", fit="contain", gravity=gravity, fill=(1, 2, 3)), wide)

    np.testing.assert_allclose(covered, apply(sized("10x20"), tall)[top : top + 10], atol=1e-4)
    expected = np.tile(np.float32([1, 2, 3]), (20, 20, 1))
    expected[top : top + 10] = apply(sized("20x10"), wide)
    np.testing.assert_array_equal(contained, expected)


def test_common_requests_cost_one_step():
    layout = Layout((375, 500, 3), UINT8)
    box = Box((200, 100), (30, 40))

    for request in (sized("224"), sized("224", fit="cover"), Crop(box, resize=sized("64"))):
        (step,) = planner.plan(request, layout)
        assert (type(step), step.precision) == (Sum, "fixed")
    assert planner.plan(sized("800>"), layout) == ()
    assert [type(step) for step in planner.plan(Crop(box), layout._replace(orientation=6))] == [Gather]
    assert [type(step) for step in planner.plan(sized("224"), layout._replace(orientation=6))] == [Sum, Gather]
    assert [type(step) for step in planner.plan(sized("900"), layout._replace(orientation=6))] == [Gather, Sum]


def random_request(rng):
    def pair(low, high):
        return rng.randint(low, high), rng.randint(low, high)

    def sometimes(value, chance=0.3):
        return value if rng.random() < chance else None

    like = sometimes(rng.choice(requests.LIKES))
    coords = sometimes(rng.choice(requests.COORDS), 0.15)
    roi = Region(*[(rng.uniform(-3, 16), rng.uniform(-3, 16)) for _ in range(2)])
    resize = Resize(
        sometimes(Size(pair(1, 24)), 0.9),
        fit=rng.choice(requests.FITS),
        gravity=rng.choice(GRAVITIES),
        crop=sometimes(Box(pair(1, 12), sometimes(pair(-9, 9), 0.5))),
        roi=None if coords or like == "tensorrt" else sometimes(roi),
        filter=rng.choice(requests.FILTERS),
        down_filter=sometimes("nearest", 0.15),
        coords=coords,
        border=sometimes(rng.choice(requests.BORDERS), 0.5),
        like=like,
        fill=(7, 9),
        dtype=sometimes("float32"),
        range=sometimes((10, 200), 0.15),
    )
    if rng.random() < 0.5:
        return resize
    canvas = sometimes(Box((40, 41), pair(0, 9)), 0.2)
    return Crop(
        corners=Corners(pair(-3, 15), pair(-3, 15)),
        canvas=canvas,
        resize=resize if not canvas else replace(resize, fit="fill"),
    )


def upright(pixels, orientation):
    index = Image.fromarray(np.arange(pixels[..., 0].size, dtype=np.int32).reshape(pixels.shape[:2]))
    index.getexif()[0x0112] = orientation
    return pixels.reshape(-1, pixels.shape[-1])[np.asarray(ImageOps.exif_transpose(index))]


def test_any_request_on_a_turned_picture_is_that_request_on_the_upright_one():
    rng = random.Random(0)

    for _ in range(1200):
        request, orientation = random_request(rng), rng.randint(2, 8)
        stored = noise(rng.randint(1, 14), rng.randint(1, 14), 2, dtype="uint8")
        expected = apply(request, upright(stored, orientation)).astype(float)
        actual = apply(request, stored, orientation=orientation)
        assert np.abs(actual - expected).max() <= (1 if actual.dtype == UINT8 else 1e-3), (request, orientation)


def test_a_device_carries_out_any_plan(device):
    rng, backend = random.Random(1), open_backend(device)

    for _ in range(60):
        request, orientation, stored = random_request(rng), rng.randint(1, 8), noise(11, 13, 2)
        expected = apply(request, stored, orientation=orientation)
        actual = apply(request, stored, backend, orientation=orientation)
        np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-3, err_msg=str(request))


def test_crop_then_resize_is_the_two_done_apart():
    rng, pixels = random.Random(2), noise(12, 13, 2)

    for request in (random_request(rng) for _ in range(600)):
        if isinstance(request, Crop) and not request.canvas:
            resize = replace(request.resize, range=None)
            (left, top), (right, bottom) = request.corners.start, request.corners.end
            padded = np.tile(np.float32([7, 9]), (22, 23, 1))
            padded[5:17, 5:18] = pixels
            rows, columns = (
                np.linspace(a, b, abs(b - a) + 1, dtype=int) + 5 for a, b in ((top, bottom), (left, right))
            )
            expected = apply(resize, padded[np.ix_(rows, columns)])
            np.testing.assert_allclose(apply(replace(request, resize=resize), pixels), expected, atol=1e-3)


def test_scale_and_offset_say_where_each_sample_came_from():
    rng = random.Random(3)
    edges = np.stack(np.meshgrid(np.arange(20) + 0.5, np.arange(20) + 0.5), axis=-1)  # Each pixel holds its own x, y.
    checked = 0

    for request in (random_request(rng) for _ in range(300)):
        plain = {"filter": "linear", "down_filter": None, "antialias": False, "like": None, "range": None}
        plain |= {"border": "constant", "fill": (np.nan,), "dtype": None}
        if isinstance(request, Crop):
            request = replace(request, resize=replace(request.resize, **plain))
        else:
            request = replace(request, **plain)
        result, outline = apply(request, edges), planner.outline(request, Layout(edges.shape, edges.dtype))
        rows, columns = np.nonzero(np.isfinite(result).all(axis=-1))
        if len(set(result[rows, columns, 0])) > 1 and len(set(result[rows, columns, 1])) > 1:
            moved = result[rows, columns] * outline.scale + outline.offset
            np.testing.assert_allclose(moved, np.column_stack([columns, rows]) + 0.5, atol=1e-6, err_msg=str(request))
            checked += 1
    assert checked > 100


@pytest.mark.parametrize("length", [1, 2, 5])
def test_a_tiny_result_with_a_wrapped_border_does_not_pad_the_source(length):
    request, pixels = sized(f"{length}x{length}!", border="wrap"), noise(40, 50, 1)
    tiled = sized(f"{length}x{length}!", roi=Region((150, 120), (200, 160)))

    assert [type(step) for step in planner.plan(request, Layout(pixels.shape, pixels.dtype))] == [Sum]
    np.testing.assert_allclose(apply(request, pixels), apply(tiled, np.tile(pixels, (7, 7, 1))), atol=1e-3)


def test_the_ways_out_of_a_vast_overhang_work():
    pixels, far = np.full((10, 12, 1), 9, np.uint8), 10**5
    box, region = Box((far, far), (5 - far // 4, 5 - far // 4)), Region((0, 0), (far, far))

    assert apply(Crop(box, fill=(1,), resize=sized("2", filter="nearest")), pixels).ravel().tolist() == [9, 1, 1, 1]
    assert (apply(sized("2", roi=region, border="constant", fill=(1,)), pixels) == 1).all()


def test_boxes():
    pixels = noise(10, 12, 1, dtype="uint8")

    np.testing.assert_array_equal(apply(Crop(Box((4, 2))), pixels), pixels[4:6, 4:8])
    np.testing.assert_array_equal(apply(Crop(Box((4, 2)), gravity="southeast"), pixels), pixels[8:, 8:])
    np.testing.assert_array_equal(apply(Crop(Box((9, 4), (5, -2)), overhang="clip"), pixels), pixels[:2, 5:])
    np.testing.assert_array_equal(apply(Crop(Box((2, 3), (50, 50)), fill=(9,)), pixels), np.full((3, 2, 1), 9))
    np.testing.assert_array_equal(apply(Crop(region=Region((1.9, 2), (4.1, 5))), pixels), pixels[2:5, 1:5])
    np.testing.assert_array_equal(
        apply(Crop(region=Region((0.25, 0.1 + 0.2), (1, 0.7), True)), pixels), pixels[3:7, 3:]
    )
    on_canvas = apply(Crop(Box((4, 2), (0, 0)), canvas=Box((7, 5), (1, 2))), pixels)
    np.testing.assert_array_equal(on_canvas, np.pad(pixels[:2, :4], ((2, 1), (1, 2), (0, 0))))


def test_type_keeps_values_and_range_maps_them():
    pixels = np.array([[[100], [1100], [2100], [3000]]], np.uint16)

    assert apply(Resize(dtype="int16"), pixels).ravel().tolist() == [100, 1100, 2100, 3000]
    assert apply(Resize(dtype="uint8", range=(100, 2100)), pixels).ravel().tolist() == [0, 128, 255, 255]
    assert apply(Resize(dtype="int8", range="auto"), pixels).ravel()[[0, 3]].tolist() == [-128, 127]
    assert apply(Resize(dtype="float32", range=(100, 2100)), pixels).ravel()[:3].tolist() == [0, 0.5, 1]
    assert apply(sized("2x1!", filter="area", dtype="uint8", range=(0, 2550)), pixels).ravel().tolist() == [60, 255]
    assert apply(Resize(dtype="uint8", range="auto"), pixels * 0 + 5).ravel().tolist() == [0] * 4
    with pytest.raises(RequestError, match=r"100 to 3000, but uint8 holds 0 to 255.*--range"):
        apply(Resize(dtype="uint8"), pixels)
    with pytest.raises(RequestError, match="float16 holds -2048 to 2048"):
        apply(Resize(dtype="float16", labels=True), pixels)


def test_a_range_leaves_opacity_as_it_was(device):
    pixels = np.array([[[1000, 65535], [2000, 257 * 64], [1200, 0]]], np.uint16)

    result = apply(Resize(dtype="uint8", range="auto"), pixels, open_backend(device), alpha=True)

    assert result.tolist() == [[[0, 255], [255, 64], [51, 0]]]


@pytest.mark.parametrize(
    ("name", "count", "dtype", "fields", "expected"),
    [
        ("red", 3, "uint8", {}, [255, 0, 0]),
        ("red", 1, "uint8", {}, [76]),
        ("red", 4, "uint16", {"alpha": True}, [65535, 0, 0, 65535]),
        ("transparent", 2, "uint8", {"alpha": True}, [0, 0]),
        ("white", 4, "uint8", {"color": "cmyk"}, [0, 0, 0, 0]),
        ("red", 4, "uint8", {"color": "cmyk"}, [0, 255, 255, 0]),
        ("white", 5, "float32", {}, [1] * 5),
    ],
)
def test_a_colour_is_given_in_the_pictures_own_terms(name, count, dtype, fields, expected):
    result = apply(Crop(Box((1, 1), (-1, -1)), fill=name), noise(2, 2, count, dtype=dtype), **fields)

    assert result.ravel().tolist() == expected


@pytest.mark.parametrize("fill", ["red", (255, 0, 0)])
def test_grey_on_its_way_to_rgb_takes_a_coloured_fill(fill):
    result = apply(sized("1x2", fit="contain", color="rgb", fill=fill), np.full((4, 4, 1), 9, np.uint8), color="gray")

    assert result.tolist() == [[[9, 9, 9]], [[255, 0, 0]]]


@pytest.mark.parametrize(
    ("request_", "message"),
    [
        (Crop(Box((8, 4), (5, 0))), "ends at x=13, but the picture is 12 wide.*--overhang fill"),
        (Crop(corners=Corners((3, 4), (3, -1))), "starts at y=-1"),
        (Crop(Box((2, 2), (50, 0)), overhang="clip"), "leaves nothing"),
        (Crop(Box((4, 4)), canvas=Box((5, 5), (2, 0))), "ends at x=6, but canvas"),
        (Crop(Box((2, 2, 2))), "no depth axis.*--axes"),
        (sized("4x4x4"), "no depth axis"),
        (sized("6", crop=Box((6, 6))), "6 high, but the resized picture is 5"),
        (sized("6", fill=(1, 2)), "2 values, but the picture has 3 channels"),
        (sized("6", fill=(256,)), "256 is not a value of uint8"),
        (sized("6", fill=(0.5,)), "whole numbers"),
        (sized("6", roi=Region((0, 0), (1e12, 5))), "overhangs"),
        (sized("600", roi=Region((0, 0), (1e5, 1e5)), border="wrap"), "pad it to 100000x100000, above the limit"),
        (sized("600", roi=Region((0, 0), (1e5, 1e5)), border="reflect"), "pad it to 100000x100000"),
        (Crop(Box((10**5, 10**5)), fill=(0,), resize=sized("6")), "pad it to 100000x100000.*--roi"),
        (Crop(Box((10**7, 1)), fill=(0,), resize=sized("6")), "pad a side"),
        (Resize(spacing=(1,)), "--source-spacing"),
    ],
)
def test_impossible_requests_give_the_value_the_limit_and_a_way_out(request_, message):
    with pytest.raises(RequestError, match=message):
        planner.outline(request_, Layout((10, 12, 3), UINT8))


@pytest.mark.parametrize(
    ("source", "color", "mode"), [("RGB", "gray", "L"), ("RGBA", "gray", "LA"), ("LA", "rgb", "RGBA")]
)
def test_channels_convert_as_pillow_does(device, source, color, mode):
    pixels, backend = noise(5, 7, len(source), dtype="uint8"), open_backend(device)
    plan = channels.plan(color, Layout(pixels.shape, UINT8, alpha=source.endswith("A")))

    (result,) = backend.download(backend.run([plan], backend.upload([pixels])))

    expected = np.atleast_3d(Image.fromarray(pixels).convert(mode))
    np.testing.assert_allclose(result, expected.astype(int), atol=1)
