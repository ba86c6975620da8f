"""`--annotations`, and tables that drive masks. pycocotools draws and measures what is written."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageOps
from pycocotools import mask as masks
from pycocotools.coco import COCO

from resizecli.cli.tables import shapes
from tests.shell import picture, run, size_of, spawn, tree

pytestmark = pytest.mark.filterwarnings("ignore:__array__ implementation:DeprecationWarning")  # From pycocotools.

WIDTH, HEIGHT = 160, 120
HOOK = [20, 15, 90, 15, 90, 35, 45, 35, 45, 80, 70, 100, 20, 100]  # It is concave.
POINTS = {"left_eye": (30.5, 25.5), "right_eye": (80.5, 25.5), "tail": (30.5, 90.5)}
BOTH = "--annotations in.json out.json"


@pytest.fixture(autouse=True)
def _folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def data_set(orientation=1, names=("a",)):
    """Pictures whose red is a polygon, green a run-length mask and blue a box; and masks that hold those as bits."""
    y, x = np.mgrid[:HEIGHT, :WIDTH]
    hook = masks.frPyObjects([HOOK], HEIGHT, WIDTH)[0]
    ring = masks.encode(np.asfortranarray(abs(np.hypot(x - 115, y - 70) - 22) < 9, np.uint8))
    layers = np.dstack([masks.decode(hook), masks.decode(ring), (abs(x - 119.5) < 20) & (abs(y - 21.5) < 10)])
    keypoints = [value for point in POINTS.values() for value in (*point, 2)]
    found = [
        {"segmentation": [HOOK], "bbox": [20, 15, 70, 85], "keypoints": keypoints, "num_keypoints": 3},
        {"segmentation": ring | {"counts": ring["counts"].decode()}, "bbox": masks.toBbox(ring).tolist(), "iscrowd": 1},
        {"bbox": [100, 12, 40, 20]},
    ]
    os.makedirs("images"), os.makedirs("masks")
    (exif := Image.Exif())[274] = orientation
    for name in names:
        Image.fromarray(layers * np.uint8(255)).save(f"images/{name}.tif", exif=exif)
        Image.fromarray(layers @ np.uint8([1, 2, 4])).save(f"masks/{name}.png", exif=exif)
    document = {
        "info": {"description": "ünï"},
        "categories": [{"id": 0, "name": "hook", "keypoints": list(POINTS)}, {"id": 1}, {"id": 2}],
        "images": [
            {"id": 7 + n, "file_name": f"{it}.tif", "width": WIDTH, "height": HEIGHT} for n, it in enumerate(names)
        ],
        "annotations": [
            each | {"id": 10 * n + kind, "image_id": 7 + n, "category_id": kind, "area": int(layers[..., kind].sum())}
            for n in range(len(names))
            for kind, each in enumerate(found)
        ],
    }
    save(document)
    return document


def save(document):
    Path("in.json").write_text(json.dumps(document))


def written():
    return json.loads(Path("out.json").read_text())


def check_against_pixels(folder, layers_of, exact):
    coco = COCO("out.json")
    assert {image["file_name"] for image in coco.imgs.values()} == set(tree(folder))
    for image in coco.imgs.values():
        path = f"{folder}/{image['file_name']}"
        assert size_of(path) == (image["width"], image["height"])
        layers, own = layers_of(np.asarray(Image.open(path))), coco.imgToAnns[image["id"]]
        assert {each["category_id"] for each in own} >= {kind for kind in range(3) if layers[kind].sum() > 8}
        for each in own:
            layer = layers[each["category_id"]]
            rim = (layer != np.roll(layer, 1, 0)).sum() + (layer != np.roll(layer, 1, 1)).sum()
            slack = 0.75 * rim + (8 if layer.any() else max(layer.shape))  # A shift of one pixel would cost `rim`.
            assert abs(each["area"] - layer.sum()) <= slack
            if layer.sum() > 8:
                box = masks.toBbox(masks.encode(np.asfortranarray(layer, np.uint8)))
                np.testing.assert_allclose(each["bbox"], box, atol=1.6 if exact else 2.6)
            if "segmentation" in each:
                assert (coco.annToMask(each) != layer).sum() <= (0 if exact and each.get("iscrowd") else slack)
            if each.get("iscrowd"):
                assert (each["area"], each["bbox"]) == (
                    masks.area(rle := each["segmentation"]),
                    masks.toBbox(rle).tolist(),
                )
            seen = [point for point in np.reshape(each.get("keypoints", []), (-1, 3)) if point[2]]
            assert len(seen) == each.get("num_keypoints", 0)
            assert all(layer[min(int(y), len(layer) - 1), min(int(x), layer.shape[1] - 1)] for x, y, _ in seen)


@pytest.mark.parametrize(
    ("command", "orientation"),
    [
        ("resize -s 100 -s 50% -s 200x200!", 1),
        ("resize -s 90 --fit cover --gravity east", 1),
        ("resize -s 130 --fit contain --margin 7", 1),
        ("resize --roi 150.5,10:25,110 -s 77x", 1),
        ("resize --trim -s 100 --margin 5", 1),
        ("resize -s 80 --fit cover --gravity auto", 1),
        ("crop --corners 130,109:40,20", 1),
        ("crop --corners 139,109:40,20 -s 50%", 1),
        ("resize --roi 150,110:30,10 -s 50%", 8),
        ("crop --box 60x80+60+10 -s 140 --fit contain", 1),
        ("crop --box 60x60+50+20 --canvas 150x150+45+45", 1),
        ("crop --box 100x100-30+50 --fill 0", 1),
        ("crop --tile 64x50 --overlap 9", 1),
        ("crop --boxes in.json -s 48", 1),
        *(("crop --tile 70 -s 91", orientation) for orientation in range(5, 9)),
    ],
)
def test_pictures_masks_and_annotations_stay_on_one_grid(command, orientation):
    data_set(orientation)

    run(f"{command} images {BOTH} -o out")
    check_against_pixels("out", lambda pixels: np.moveaxis(pixels > 127, 2, 0), exact=False)
    of_pictures = written()
    run(f"{command} masks --labels {BOTH} -o ids")
    check_against_pixels("ids", lambda ids: [ids & bit > 0 for bit in (1, 2, 4)], exact=True)

    assert "auto" in command or written()["annotations"] == of_pictures["annotations"]


@pytest.mark.parametrize("command", ["--trim -s 70", "--trim -s 64 --fit contain", "-s 50 --fit cover --gravity auto"])
def test_the_report_of_the_pictures_drives_masks_where_content_chose_the_crop(command):
    data_set()
    Image.fromarray(np.asarray(Image.open("masks/a.png")) & 2).save("masks/a.png")  # Its own content would mislead.

    Path("run.jsonl").write_text(run(f"resize images {command} {BOTH} -o out --json").stdout)
    run("resize masks --rois run.jsonl --labels -o ids")

    coco = COCO("out.json")
    np.testing.assert_array_equal(Image.open("ids/a.png"), 2 * coco.annToMask(coco.anns[1]))


def test_ids_and_other_keys_are_kept_and_a_mirror_swaps_left_and_right():
    document = data_set()
    document["annotations"].append({"id": 99, "image_id": 7, "caption": "a hook"})
    save(document)

    run(f"crop images/a.tif --corners 159,0:0,59 {BOTH} -o sub/b.png")

    assert written()["images"] == [{"id": 7, "file_name": "b.png", "width": 160, "height": 60}]
    assert (written()["info"], written()["categories"]) == (document["info"], document["categories"])
    hook, _, box, caption = written()["annotations"]
    assert (hook["keypoints"], hook["num_keypoints"]) == ([79.5, 25.5, 2, 129.5, 25.5, 2, 0, 0, 0], 2)
    assert box == document["annotations"][2] | {"bbox": [20, 12, 40, 20]}
    assert caption == document["annotations"][3]


def test_annotations_of_the_displayed_picture_are_not_turned():
    document = data_set(orientation=6)
    document["images"][0] |= {"width": HEIGHT, "height": WIDTH}
    save(document | {"annotations": document["annotations"][2:]})

    run(f"resize images -s 50% {BOTH} -o out")

    assert size_of("out/a.tif") == tuple(side // 2 for side in ImageOps.exif_transpose(Image.open("masks/a.png")).size)
    assert written()["annotations"][0]["bbox"] == [50, 6, 10, 10]


def test_a_rerun_and_a_cluster_write_the_same_file_and_failures_are_left_out():
    data_set(names="abc")
    run(command := f"crop images --tile 100 -s 50 -s 30 {BOTH} -o out")
    first, modified = written(), os.stat("out.json").st_mtime_ns

    assert "24 up to date" in run(command).stderr
    assert os.stat("out.json").st_mtime_ns == modified
    os.remove("out.json"), os.remove("out/50/b-0-0.tif")
    run(command, "-n")
    assert not os.path.exists("out.json")
    spawn(f"{command} --scheduler local -j1")
    assert written() == first
    assert [image["id"] for image in first["images"]] == list(range(1, 25))

    Path("images/b.tif").write_bytes(b"broken")
    run(command, status=1)
    assert {image["source_id"] for image in written()["images"]} == {7, 9}
    assert {each["image_id"] for each in written()["annotations"]} == set(range(1, 17))


@pytest.mark.parametrize(
    ("image", "annotation", "words"),
    [
        ({"width": 99}, {}, "in.json says 99x120"),
        ({}, {"segmentation": {"size": [120, 160], "counts": [5, 5]}}, "annotation 0 of in.json cannot be moved"),
        ({}, {"segmentation": [[1, 2, 3]]}, "groups of 2"),
        ({}, {"bbox": [1, 2, "wide", 4]}, "annotation 0"),
        ({}, {"segments_info": []}, "panoptic"),
    ],
)
def test_a_picture_whose_annotations_cannot_be_moved_fails_by_name(image, annotation, words):
    document = data_set(names="ab")
    document["images"][0] |= image
    document["annotations"][0] |= annotation
    save(document)

    assert words in run(f"resize images -s 50 {BOTH} -o out", status=1).stderr
    assert [image["file_name"] for image in written()["images"]] == ["b.tif"]


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("images -o out --annotations in.json ./in.json", "is the input"),
        ("images -o out --annotations in.json link.json", "is the input"),
        ("images -o out --rois other.json --annotations in.json other.json", "is the input"),
        ("images -o out --annotations in.json images/a.tif", "no JSON file"),
        ("images -o out --annotations missing.json out.json", "missing.json"),
        (f"images --in-place {BOTH}", "names of their own"),
        (f"images -o out --shard 0/2 {BOTH}", "without --shard"),
        (f"strange.png -o b.png {BOTH}", "names none of the sources"),
    ],
)
def test_what_cannot_work_is_refused_before_anything_is_written(flags, words):
    Path("other.json").write_text(json.dumps(data_set()))
    os.symlink("in.json", "link.json")
    picture("strange.png")
    before = tree(".")

    assert words in run(f"resize -s 50 {flags}", status=2).stderr
    assert tree(".") == before


def test_a_name_drives_another_suffix_only_for_masks_or_where_its_own_file_is_absent():
    picture("in/x.jpg"), picture("in/x.png"), picture("in/y.png")
    Path("t.csv").write_text("file,x,y,w,h\nx.jpg,0,0,9,9\ny.jpg,0,0,5,5\n")

    run("crop in --boxes t.csv -o plain")
    run("crop in --boxes t.csv --labels --include *.png -o ids")

    assert (list(tree("plain")), list(tree("ids"))) == (["x-0.jpg", "y-0.png"], ["x-0.png", "y-0.png"])


@pytest.mark.parametrize("seed", range(8))
def test_run_lengths_are_read_and_written_as_pycocotools_does(seed):
    rng = np.random.default_rng(seed)
    mask = np.repeat(rng.random(40) < 0.5, rng.integers(1, 900, 40))[:6000].reshape(-1, 60).astype(np.uint8).T
    text, size = masks.encode(mask)["counts"].decode(), np.array(mask.shape[::-1])
    same = shapes.Movement(False, np.ones(2), np.zeros(2), np.zeros(2), size, size.tolist())

    for counts in (text, shapes._decode(text)):
        annotation = {"segmentation": {"size": list(mask.shape), "counts": counts}}
        assert shapes.Shape(annotation, size.tolist(), ()).moved(same) == annotation
    assert masks.frPyObjects(annotation["segmentation"], *mask.shape)["counts"].decode() == text


def test_a_polygon_that_wraps_round_a_corner_outside_does_not_widen_the_box():
    hook = [2, 2, 4, 2, 4, -5, 15, -5, 15, 20, 18, 20, 18, -8, 2, -8]
    frame = shapes.Movement(False, np.ones(2), np.zeros(2), np.zeros(2), np.full(2, 10), [10, 10])

    moved = shapes.Shape({"segmentation": [hook], "bbox": [2, -8, 16, 28]}, (30, 30), ()).moved(frame)

    assert moved["bbox"] == [2, 0, 2, 2]
