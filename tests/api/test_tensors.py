"""Layouts, stacking, normalisation, and the arrays of other libraries."""

import itertools
import sys
import tracemalloc
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

import resizecli
from resizecli import RequestError
from tests import shell
from tests.api import libraries
from tests.api.libraries import wrap  # noqa: F401

MEAN, STD = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])


def noise(*shape, dtype=np.uint8):
    return np.random.default_rng(0).integers(0, 256, shape).astype(dtype)


def arranged(array, old, new):
    return np.ascontiguousarray(array.transpose([old.index(letter) for letter in new]))


def by_pillow(picture, shape):
    """Lanczos, unrounded."""
    planes = [
        Image.fromarray(plane.astype("f4")).resize(shape[::-1], Image.LANCZOS) for plane in picture.transpose(2, 0, 1)
    ]
    return np.stack(planes, -1)


@pytest.mark.parametrize("options", [{}, {"filter": "nearest"}, {"fit": "contain", "fill": 7}, {"clip": True}])
def test_every_layout_gives_the_same_pictures(options):
    batch = noise(2, 21, 17, 3, dtype="f4")
    expected = np.stack(resizecli.resize(list(batch), (9, 30), **options))
    layouts = ["".join(letters) for letters in itertools.permutations("NHWC")]

    for layout, out_layout in zip(layouts, [None, *layouts[:0:-1]], strict=True):
        actual = resizecli.resize(
            arranged(batch, "NHWC", layout), (9, 30), layout=layout, out_layout=out_layout, **options
        )

        assert actual.flags.c_contiguous
        np.testing.assert_allclose(actual, arranged(expected, "NHWC", out_layout or layout), atol=1e-3, rtol=0)


@pytest.mark.parametrize("layout", ["NCDHW", "NDHWC", "NWHDC", "DHCWN"])
def test_volumes_in_any_layout(device, layout):
    batch = noise(2, 7, 12, 11, 2, dtype="f4")
    expected = np.stack(resizecli.resize(list(batch), (4, 15, 6)))

    actual = resizecli.resize(arranged(batch, "NDHWC", layout), (4, 15, 6), layout=layout, device=device)

    np.testing.assert_allclose(actual, arranged(expected, "NDHWC", layout), atol=1e-3, rtol=0)


@pytest.mark.parametrize("in_memory", ["NCHW", "NHWC"])
def test_the_source_is_not_copied(in_memory):
    batch = arranged(noise(2, 3, 600, 600), "NCHW", in_memory).transpose([in_memory.index(it) for it in "NCHW"])
    resizecli.resize(batch, (20, 20), layout="NCHW", mean=MEAN, threads=1)

    tracemalloc.start()
    resizecli.resize(batch, (20, 20), layout="NCHW", mean=MEAN, threads=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()

    assert peak < batch.nbytes / 10


@pytest.mark.parametrize(
    "options", [{"alpha": True}, {"fit": "contain", "fill": (1, 2, 3, 4)}, {"alpha": True, "color": "gray"}]
)
def test_planes_that_depend_on_each_other(options):
    picture = noise(20, 30, 4)
    actual = resizecli.resize(arranged(picture, "HWC", "CHW"), (9, 9), layout="CHW", **options)
    np.testing.assert_array_equal(actual, arranged(resizecli.resize(picture, (9, 9), **options), "HWC", "CHW"))


def test_a_batch_takes_a_region_or_corner_for_each_picture():
    batch, regions = noise(2, 3, 20, 30), [((0, 0), (10, 10)), ((5.5, 3), (20, 30))]

    resized = resizecli.resize(batch, (8, 8), layout="NCHW", roi=regions)
    cropped = resizecli.crop(batch, [(0, 9), (2, 3)], [(4, 0), (6, 12)], layout="NCHW")

    for picture, region, actual in zip(batch, regions, resized, strict=True):
        np.testing.assert_array_equal(actual, resizecli.resize(picture, (8, 8), layout="CHW", roi=region))
    np.testing.assert_array_equal(cropped, [batch[0, :, :5, 9::-1], batch[1, :, 2:7, 3:13]])


def test_a_crop_is_pasted_in_its_layout():
    picture, sheet = noise(3, 20, 30), np.zeros((3, 9, 9), "f4")
    assert resizecli.crop(picture, (1, 2), (4, 6), layout="CHW", out=sheet, at=(5, 0)) is sheet
    np.testing.assert_array_equal(sheet, np.pad(picture[:, 1:5, 2:7], [(0, 0), (5, 0), (0, 4)]))


@pytest.mark.parametrize(("dtype", "tolerance"), [(None, 1e-4), ("float16", 2e-3), ("float64", 1e-5)])
@pytest.mark.parametrize("out_layout", ["NCHW", "NHWC"])
def test_a_list_is_stacked_and_normalised(device, dtype, tolerance, out_layout):
    pictures = [noise(40, 50, 3), noise(13, 31, 3)]
    expected = (np.stack([by_pillow(each, (24, 37)) for each in pictures]).clip(0, 255) / 255 - MEAN) / STD

    actual = resizecli.resize(
        pictures, (24, 37), stack=True, out_layout=out_layout, dtype=dtype, mean=MEAN, std=list(STD),
        border="renormalize", device=device,
    )  # fmt: skip

    assert actual.dtype == (dtype or "float32")
    np.testing.assert_allclose(actual, arranged(expected, "NHWC", out_layout), atol=tolerance, rtol=0)


@pytest.mark.parametrize(
    ("pixels", "options", "scaled"),
    [
        (np.uint16(13107), {}, 0.2),
        (np.float32(1.5), {}, 1.5),
        (np.True_, {}, 1),
        (np.int16(-100), {"range": (-200, 200)}, 0.25),
        (np.uint8(51), {"like": "pillow"}, 0.2),
        (np.uint8(51), {"color": "rgb"}, 0.2),
        (np.uint8(0), {"fit": "contain", "fill": 51}, 0.2),
    ],
)
def test_what_is_scaled_to_1(pixels, options, scaled):
    actual = resizecli.resize(np.full((4, 8), pixels), (5, 5), mean=0.5, std=0.25, **options)
    np.testing.assert_allclose(actual[0, 0], (scaled - 0.5) / 0.25, atol=1e-5)


def test_percentiles_come_before_normalising():
    planes, options = noise(2, 20, 30, dtype="i2"), {"layout": "CHW", "range": "5%:95%", "filter": ["linear", "cubic"]}
    expected = resizecli.resize(planes, (9, 9), dtype="f4", **options) * 2 - 1
    np.testing.assert_allclose(resizecli.resize(planes, (9, 9), mean=0.5, std=0.5, **options), expected, atol=1e-6)


def test_results_go_into_part_of_an_array(device):
    pictures, whole = [noise(20, 30, 3), noise(9, 9, 3)], np.zeros((3, 3, 8, 16), "f2")
    out = whole[1:, :, :, ::-2]

    assert resizecli.resize(pictures, (8, 8), out=out, out_layout="NCHW", std=0.5, device=device) is out

    expected = np.stack(resizecli.resize(pictures, (8, 8), dtype="f4")).clip(0, 255) / 127.5
    np.testing.assert_allclose(out, arranged(expected, "NHWC", "NCHW"), atol=2e-3)
    assert not whole[0].any() and not whole[..., ::2].any()


def test_a_result_never_shares_its_sources_memory():
    masks = noise(2, 6, 6) > 99
    same = resizecli.resize(masks, (6, 6), layout="NHW")
    assert same.dtype == bool and np.array_equal(same, masks) and not np.shares_memory(same, masks)
    picture = noise(3, 6, 6)
    assert not np.shares_memory(resizecli.resize(picture, (6, 6), layout="CHW"), picture)


@pytest.mark.parametrize(
    ("pixels", "options", "message"),
    [
        (noise(3, 20, 17), {}, "looks channels-first.*layout='CHW'"),
        ([noise(3, 20, 17)], {"stack": True}, "looks channels-first"),
        (noise(2, 3, 20, 17), {}, "`layout`"),
        (noise(3, 20, 17), {"layout": "NCHW"}, "names 4 axes, but the array has 3"),
        (noise(3, 20, 17), {"layout": "DHW"}, "must have each of HW once"),
        ([noise(2, 9, 9)], {"layout": "NHW"}, "so has a list"),
        (noise(9, 9, 3), {"out_layout": "HW"}, "has no C"),
        ([noise(9, 9, 3)], {"out_layout": "NCHW"}, "stack=True"),
        ([noise(9, 9, 3), noise(9, 9)], {"stack": True}, "cannot be stacked"),
        ([], {"stack": True}, "no arrays"),
        (noise(9, 9, 3), {"out": np.zeros((3, 5, 5))}, r"`out` is \(3, 5, 5\).*\(5, 5, 3\)"),
        (noise(9, 9), {"out": np.broadcast_to(0.0, (5, 5))}, "cannot be written"),
        (noise(9, 9), {"mean": MEAN}, "for 3 channels, but the picture has 1"),
        (noise(9, 9), {"std": 0}, "above 0"),
        (noise(9, 9), {"mean": 0, "dtype": "uint8"}, "give floats"),
        (noise(9, 9), {"mean": 0, "labels": True}, "would change labels"),
        (noise(9, 9), {"mean": 0, "nodata": 0}, "no-data"),
    ],
)
def test_mistakes_are_named(pixels, options, message):
    with pytest.raises(RequestError, match=message):
        resizecli.resize(pixels, (5, 5), **options)


def test_many_channels_can_be_declared():
    assert resizecli.resize(noise(3, 20, 17), (5, 5), layout="HWC").shape == (5, 5, 17)


def test_another_librarys_array_gives_its_own_kind_back(wrap):  # noqa: F811
    batch = noise(2, 3, 20, 30)
    tensor, expected = wrap(batch), resizecli.resize(batch, (8, 8), layout="NCHW")

    whole = resizecli.resize(tensor, (8, 8), layout="NCHW")
    stacked = resizecli.resize([wrap(each) for each in batch], (8, 8), layout="CHW", stack=True)
    plane, plain = resizecli.crop([wrap(batch[0, 0]), batch[0, 0]], (0, 0), (3, 3))

    assert type(whole) is type(stacked) is type(plane) is type(tensor) and type(plain) is np.ndarray
    np.testing.assert_array_equal([np.from_dlpack(whole), np.from_dlpack(stacked)], [expected, expected])


def test_pyramids_give_the_same_kind_too(wrap):  # noqa: F811
    tensor = wrap(picture := noise(40, 50, 3))
    pyramid = resizecli.laplacian_pyramid(tensor, 2)
    results = [resizecli.reconstruct(pyramid), resizecli.gaussian_pyramid([tensor], 2)[0][0]]

    assert {type(each) for each in (*pyramid.bands, pyramid.low, *results)} == {type(tensor)}
    np.testing.assert_array_equal(list(map(np.from_dlpack, results)), [picture, picture])


def test_another_librarys_array_is_written_in_place(wrap):  # noqa: F811
    picture, out = noise(20, 30), wrap(np.zeros((8, 8), "u1"))
    if "jax" in type(out).__module__:
        with pytest.raises(RequestError, match="cannot be written"):
            resizecli.resize(picture, (8, 8), out=out)
    else:
        assert resizecli.resize(picture, (8, 8), out=out) is out
        np.testing.assert_array_equal(np.from_dlpack(out), resizecli.resize(picture, (8, 8)))


def test_work_on_a_pytorch_tensor_is_queued_on_pytorchs_stream(emulator, monkeypatch):
    import cupy

    stream, batch = cupy.cuda.Stream(), noise(2, 3, 20, 30)
    cuda = SimpleNamespace(current_stream=lambda _: SimpleNamespace(cuda_stream=stream.ptr))
    tensor_type = type("Tensor", (libraries.Tensor,), {"__module__": "torch"})
    monkeypatch.setitem(sys.modules, "torch", SimpleNamespace(Tensor=tensor_type, cuda=cuda, from_dlpack=tensor_type))
    monkeypatch.setattr(cupy, "from_dlpack", lambda tensor: tensor.array, raising=False)
    streams = {(0, stream.ptr): stream}
    monkeypatch.setattr(cupy.cuda.Stream, "from_external", lambda it: streams[it.__cuda_stream__()], raising=False)
    resizecli.resize(batch, (9, 9), layout="NCHW", device="cuda")  # Opening the card waits for it.
    cupy.cuda.get_current_stream().synchronize()
    with stream:
        tensor = tensor_type(cupy.asarray(batch))  # The emulator does this only when the stream is waited for.

    result = resizecli.resize(tensor, (8, 8), layout="NCHW", mean=MEAN)

    assert type(result) is tensor_type and emulator.busy == {stream}
    np.testing.assert_allclose(
        result.array.get(stream), resizecli.resize(batch, (8, 8), layout="NCHW", mean=MEAN), atol=1e-5
    )


def test_the_flags_normalise_as_python_does(tmp_path, monkeypatch, device):
    monkeypatch.chdir(tmp_path)
    pixels = shell.picture("in/a.png")
    Image.fromarray(pixels[..., 0]).save("in/gray.png")
    Image.fromarray(np.zeros((30, 40, 4), "u1")).save("in/clear.png")
    command = f"resize in -s 20x20 --fit contain --color rgb --format npy -o out/ --device {device} --std 0.5 --mean"

    shell.run(command, "0.1,0.2,0.3")

    for name, source in {"a": pixels, "gray": pixels[..., 0], "clear": np.full_like(pixels, 255)}.items():
        expected = resizecli.resize(source, (20, 20), fit="contain", color="rgb", mean=(0.1, 0.2, 0.3), std=0.5)
        np.testing.assert_allclose(np.load(f"out/{name}.npy"), expected, atol=1e-5)
    assert set(shell.statuses(command, "0.10,.2,.3").values()) == {"skipped"}
    assert set(shell.statuses(command, "0.1,0.2,0.4").values()) == {"written"}


def test_a_streamed_file_is_normalised_alike(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("a.npy", pixels := noise(300, 400))
    shell.run("resize a.npy -s 200x150 --color rgb --filter linear --mean 0.1,0.2,0.3 --memory 200K -o b.npy")
    expected = resizecli.resize(pixels, (150, 200), color="rgb", filter="linear", mean=(0.1, 0.2, 0.3))
    np.testing.assert_allclose(np.load("b.npy"), expected, atol=1e-6)


def test_a_channels_first_file_needs_its_axes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("a.npy", noise(3, 20, 40))
    assert "--axes CYX" in shell.run("resize a.npy -s 50% -o b.npy", status=1).output
    shell.run("resize a.npy -s 50% --axes CYX -o b.npy")
    assert np.load("b.npy").shape == (3, 10, 20)
