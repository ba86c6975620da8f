"""Presets against the libraries themselves, on seeded geometries."""

import itertools

import numpy as np
import pytest
from PIL import Image

from resizecli import resize

PAIRS = list(itertools.product(range(1, 49), repeat=2))
PILLOW_FILTERS = {"linear": "BILINEAR", "cubic": "BICUBIC", "lanczos": "LANCZOS", "box": "BOX", "hamming": "HAMMING"}


def samples(dtype, channels=(), count=30, long=False):
    """Noise, and a shape to resize it to: mostly anything, with whole ratios and the extremes mixed in."""
    rng = np.random.default_rng(count)
    sizes = [((1, 1), (5, 3)), ((7, 9), (1, 1)), ((24, 36), (12, 12)), ((9, 8), (18, 24)), ((20, 9), (20, 4))]
    sizes += [((5, 4000), (3, 1777))] * long
    sizes += [tuple(map(tuple, rng.integers(1, 70, (2, 2)).tolist())) for _ in range(count)]
    white = 1 if np.dtype(dtype).kind == "f" else np.iinfo(dtype).max + 1
    return [((rng.random((*source, *channels)) * white).astype(dtype), shape) for source, shape in sizes]


def assert_close(actual, expected, context, floats=1e-5):
    assert actual.shape == expected.shape, context
    assert np.abs(actual.astype(float) - expected).max() <= (floats if actual.dtype.kind == "f" else 1), context


def assert_same_picks(theirs, dtype=np.float32, **keywords):
    ramps = [np.arange(n, dtype=dtype)[None] for n, _ in PAIRS]
    ours = resize(ramps, [(1, m) for _, m in PAIRS], filter="nearest", **keywords)
    for ramp, (n, m), picked in zip(ramps, PAIRS, ours, strict=True):
        assert np.array_equal(picked, theirs(ramp, m)), (n, m)


def pillow(pixels, shape, name, box=None):
    return np.asarray(Image.fromarray(pixels).resize(shape[::-1], Image.Resampling[name], box))


@pytest.mark.parametrize("name", ["linear", "cubic", "lanczos", "hamming"])
def test_renormalize_border_agrees_with_pillow(name):
    for pixels, shape in samples(np.float32):
        expected = pillow(pixels, shape, PILLOW_FILTERS[name])
        assert_close(resize(pixels, shape, filter=name, border="renormalize"), expected, (pixels.shape, shape), 1e-6)


@pytest.mark.parametrize("name", PILLOW_FILTERS)
@pytest.mark.parametrize(("dtype", "channels"), [("uint8", (3,)), ("uint8", ()), ("float32", ())])
def test_like_pillow(name, dtype, channels):
    for pixels, shape in samples(dtype, channels):
        expected = pillow(pixels, shape, PILLOW_FILTERS[name])
        assert_close(resize(pixels, shape, filter=name, like="pillow"), expected, (pixels.shape, shape), 1e-6)


@pytest.mark.parametrize("channels", [2, 4])
def test_like_pillow_with_alpha(device, channels):
    for pixels, shape in samples("uint8", (channels,), count=8):
        expected = pillow(pixels, shape, "BICUBIC").copy()
        expected[expected[..., -1] == 0] = 0  # Pillow leaves whatever ringing put under full transparency.
        assert_close(resize(pixels, shape, like="pillow", alpha=True, device=device), expected, (pixels.shape, shape))


@pytest.mark.parametrize("name", ["linear", "lanczos"])
def test_like_pillow_in_16_bits(name):
    for pixels, shape in samples("uint16"):
        error = resize(pixels, shape, filter=name, like="pillow") - pillow(pixels, shape, PILLOW_FILTERS[name]).astype(
            int
        )

        # Where both passes meet an exact half, the last bit of a float64 sum decides each.
        assert np.abs(error).max() <= 2
        assert np.mean(np.abs(error) > 1) < 0.01


@pytest.mark.parametrize("name", ["cubic", "nearest"])
def test_a_region_is_pillows_box(name):
    pixels = np.random.default_rng(0).random((40, 50), np.float32)
    expected = pillow(pixels, (11, 47), PILLOW_FILTERS.get(name, "NEAREST"), box=(3.25, 7.5, 41.75, 33))

    assert_close(resize(pixels, (11, 47), filter=name, like="pillow", roi=((7.5, 3.25), (33, 41.75))), expected, name)


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "int32"])
def test_pillows_nearest(dtype):
    assert_same_picks(lambda ramp, m: pillow(ramp, (1, m), "NEAREST"), dtype, like="pillow")


@pytest.mark.parametrize("name", ["linear", "cubic", "lanczos4", "area"])
@pytest.mark.parametrize(("dtype", "channels"), [("uint8", (3,)), ("uint16", ()), ("float32", ())])
def test_like_opencv(name, dtype, channels):
    cv2 = pytest.importorskip("cv2")

    for pixels, shape in samples(dtype, channels, long=True):
        expected = cv2.resize(pixels, shape[::-1], interpolation=getattr(cv2, f"INTER_{name.upper()}"))
        assert_close(resize(pixels, shape, filter=name, like="opencv"), expected, (pixels.shape, shape))


@pytest.mark.parametrize(("coords", "flag"), [(None, "INTER_NEAREST"), ("half-pixel", "INTER_NEAREST_EXACT")])
def test_opencvs_nearest(coords, flag):
    cv2 = pytest.importorskip("cv2")
    if coords and int(cv2.__version__.split(".")[0]) < 5:
        pytest.skip("the recipe for NEAREST_EXACT is OpenCV 5's")

    assert_same_picks(
        lambda ramp, m: cv2.resize(ramp, (m, 1), interpolation=getattr(cv2, flag)), like="opencv", coords=coords
    )


def onnx_resize(dtype="float32", **attributes):
    onnx, runtime = pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")
    make, kind = onnx.helper, onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    graph = make.make_graph(
        [make.make_node("Resize", ["x", "", "", "sizes"], ["y"], **attributes)],
        "resize",
        [
            make.make_tensor_value_info("x", kind, None),
            make.make_tensor_value_info("sizes", onnx.TensorProto.INT64, [4]),
        ],
        [make.make_tensor_value_info("y", kind, None)],
    )
    model = make.make_model(graph, opset_imports=[make.make_opsetid("", 19)], ir_version=9)
    options = runtime.SessionOptions()
    options.intra_op_num_threads = 1
    session = runtime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    return lambda plane, shape: session.run(None, {"x": plane[None, None], "sizes": np.array([1, 1, *shape])})[0][0, 0]


COORDS = ["half-pixel", "asymmetric", "align-corners", "pytorch-half-pixel"]
ONNX_ROUNDINGS = {"half-down": "round_prefer_floor", "half-up": "round_prefer_ceil", "floor": "floor", "ceil": "ceil"}


@pytest.mark.parametrize("coords", COORDS)
@pytest.mark.parametrize("antialias", [False, True])
@pytest.mark.parametrize(
    ("name", "border", "dtype"),
    [
        ("linear", "replicate", "float32"),
        ("linear", "replicate", "uint8"),
        ("cubic", "replicate", "float32"),
        ("cubic", "renormalize", "float32"),
    ],
)
def test_like_onnx(name, border, dtype, antialias, coords):
    theirs = onnx_resize(
        dtype,
        mode=name,
        coordinate_transformation_mode=coords.replace("-", "_"),
        antialias=int(antialias),
        exclude_outside=int(border == "renormalize"),
    )

    for pixels, shape in samples(dtype, count=12):
        ours = resize(pixels, shape, like="onnx", filter=name, coords=coords, antialias=antialias, border=border)
        assert_close(ours, theirs(pixels, shape), (pixels.shape, shape))


@pytest.mark.parametrize("coords", COORDS[:3])
@pytest.mark.parametrize("rounding", ONNX_ROUNDINGS)
def test_onnx_runtimes_nearest(coords, rounding):
    theirs = onnx_resize(coordinate_transformation_mode=coords.replace("-", "_"), nearest_mode=ONNX_ROUNDINGS[rounding])

    assert_same_picks(lambda ramp, m: theirs(ramp, (1, m)), like="onnx", coords=coords, rounding=rounding)


@pytest.mark.parametrize("name", ["linear", "cubic"])
def test_tensorrts_defaults_are_onnxs_asymmetric_mode(name):
    theirs = onnx_resize(mode=name, coordinate_transformation_mode="asymmetric")

    for pixels, shape in samples("float32", count=12):
        assert_close(resize(pixels, shape, like="tensorrt", filter=name), theirs(pixels, shape), (pixels.shape, shape))
