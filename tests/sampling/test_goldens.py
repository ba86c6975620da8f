"""Presets against outputs recorded from the libraries themselves."""

import itertools
import json
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest

from resizecli import crop, resize
from tests import outside

GOLDEN = Path(__file__).parent / "golden"


def load(folder, name):
    with np.load(folder / f"{name}.npz") as arrays:
        return json.loads((folder / f"{name}.json").read_text()), dict(arrays)


def grouped(cases, *keys):
    """Cases that can share a call, as a ragged batch."""
    groups = defaultdict(list)
    for case in cases:
        groups[tuple(case[key] for key in keys)].append(case)
    return groups.items()


def assert_within(actual, expected, tolerance, case):
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype), case
    assert np.abs(actual.astype(float) - expected).max() <= tolerance, case


def test_hqresize_matches_dali(device):
    recorded, arrays = load(GOLDEN, "dali_resize")
    assert len(recorded["cases"]) == 486

    for (down, up, antialias, dtype), cases in grouped(recorded["cases"], "min", "mag", "antialias", "out_dtype"):
        results = resize(
            [arrays[case["input"]] for case in cases],
            [case["out_size"] for case in cases],
            roi=[case["roi_lo"] and (case["roi_lo"], case["roi_hi"]) for case in cases],
            down_filter=down,
            up_filter=up,
            antialias=antialias,
            dtype=dtype,
            like="hqresize",
            device=device,
        )
        for case, result in zip(cases, results, strict=True):
            source = arrays[case["input"]].dtype
            span = 1 if source.kind == "f" else 2.0 ** (8 * source.itemsize)
            tolerance = 0 if down == up == "nearest" else 5e-6 * span if dtype == "float32" else 1
            assert_within(result, arrays[case["id"]], tolerance, case)


def arm_cases(op):
    recorded, arrays = load(outside.GOLDEN, "acl_reference")
    return [case for case in recorded["cases"] if case["op"] == op], arrays


def arm_tolerance(policy, expected):
    """Arm truncates integers, and sums floats in two dimensions at once, so their last bit may differ."""
    if policy != "bilinear":
        return 0
    return 1 if expected.dtype.kind != "f" else 2 * np.spacing(np.abs(expected).max())


@outside.needs_golden
def test_acl_matches_arm_scale(device):
    cases, arrays = arm_cases("scale")
    # Arm's area reduction is not an average over the area, and is not reproduced.
    cases = [
        case
        for case in cases
        if case["policy"] != "area" or np.all(np.greater_equal(case["out_size"], arrays[case["input"]].shape))
    ]
    assert len(cases) > 140

    for (policy, sampling, corners, border, fill), group in grouped(
        cases, "policy", "sampling", "align_corners", "border", "constant"
    ):
        results = resize(
            [arrays[case["input"]] for case in group],
            [case["out_size"] for case in group],
            filter=policy,
            coords="align-corners" if corners else {"center": "half-pixel", "top_left": "asymmetric"}[sampling],
            border=border,
            fill=fill,
            like="acl",
            device=device,
        )
        for case, result in zip(group, results, strict=True):
            assert_within(result, arrays[case["id"]], arm_tolerance(policy, arrays[case["id"]]), case)


@outside.needs_golden
def test_crop_matches_arm_crop(device):
    cases, arrays = arm_cases("crop")

    for case in cases:
        pixels, start, end = arrays[case["input"]][case["batch_index"]], case["start_xy"][::-1], case["end_xy"][::-1]
        result = crop(pixels, start, end, fill=case["extrapolation"], dtype="float32", device=device)
        assert_within(result, arrays[case["id"]], 0, case)


@outside.needs_golden
def test_crop_then_resize_matches_arm_crop_resize(device):
    cases, arrays = arm_cases("crop_resize")

    for case in cases:
        pixels, expected = arrays[case["input"]][case["batch_index"]], arrays[case["id"]]
        last = np.array(pixels.shape[:2], np.float32) - 1
        start, end = np.floor(np.array(case["box_y0x0y1x1"], np.float32).reshape(2, 2) * last + 0.5).astype(int)
        result = crop(
            pixels,
            start,
            end,
            shape=case["out_size"],
            fill=case["extrapolation"],
            dtype="float32",
            like="acl",
            filter=case["policy"],
            coords="asymmetric",
            border="constant",
            device=device,
        )
        assert_within(result, expected, arm_tolerance(case["policy"], expected), case)


@pytest.mark.parametrize("like", ["torch", "torchvision", "tensorflow"])
def test_frameworks_match_their_recordings(device, like):
    recorded, arrays = load(GOLDEN, like)

    for case in recorded["cases"]:
        keywords = {key: value for key, value in case.items() if key not in ("id", "input")}
        expected = arrays[case["id"]]
        nearest = case.get("filter", "nearest" if like == "torch" else "linear") == "nearest"
        result = resize(arrays[case["input"]], like=like, device=device, **keywords)
        assert_within(result, expected, 0 if nearest else 1 if expected.dtype == np.uint8 else 5e-6, case)


@pytest.mark.parametrize("like", ["torch", "tensorflow"])
def test_frameworks_nearest_is_exact_at_every_tie(like):
    recorded, arrays = load(GOLDEN, like)

    for case in recorded["nearest"]:
        pairs = list(itertools.product(range(1, case["longest"] + 1), repeat=2))
        ramps = [np.arange(n, dtype=np.uint8)[None] for n, _ in pairs]
        results = resize(ramps, [(1, m) for _, m in pairs], filter="nearest", like=like, coords=case.get("coords"))
        np.testing.assert_array_equal(np.concatenate(results, axis=1)[0], arrays[case["id"]], str(case))
