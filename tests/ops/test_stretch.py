"""The quick way to plan a new size gives the planner's own plans."""

from dataclasses import replace

import numpy as np
import pytest

from resizecli.filters.curves import CURVES
from resizecli.ops.layout import Layout
from resizecli.ops.resize import planner
from resizecli.ops.resize.requests import COORDS, Region, Resize, Size
from resizecli.ops.resize.stretch import stretch_for


def described(plan):
    (step,) = plan
    tables = [(axis, t.formula, t.source_length, len(t), t.taps, t.is_double) for axis, t in step.tables.items()]
    return tables, step.dtype, step.precision, step.bias, step.light, step.sign


def test_a_stretch_is_the_planners_plan():
    rng, compared = np.random.default_rng(0), 0

    def any_of(*choices):
        return choices[rng.integers(len(choices))]

    for _ in range(600):
        rank, alpha, has_region = any_of(2, 2, 3), any_of(False, True), any_of(False, True)
        shape, lengths = (*rng.integers(1, 60, rank).tolist(), 4), tuple(rng.integers(1, 60, rank).tolist())
        layout = Layout(shape, np.dtype(any_of("u1", "u1", "i2", "u4", "f4", "f8")), -4 if rank == 3 else None, alpha)
        options = Resize(
            fit="fill",
            filter=any_of(None, *CURVES),
            antialias=any_of(None, False),
            cubic_a=any_of(None, -0.75),
            coords=None if has_region else any_of(*COORDS),
            premultiply=alpha,
            linear_light=any_of(False, False, True),
            dtype=any_of(None, None, "float64"),
        )
        corners = np.sort(rng.uniform(0, shape[-2::-1], (2, rank)), axis=0).round(any_of(0, 3)) + any_of(0, 1e-9)
        edges = tuple(map(tuple, corners.tolist())) if has_region else None
        if plan := stretch_for(options, layout).plan(shape, lengths, edges):
            request = replace(options, size=Size(lengths), roi=edges and Region(*edges))
            assert described(plan) == described(planner.plan(request, layout)), (request, layout)
            compared += 1
    assert compared > 400


@pytest.mark.parametrize(
    "option",
    [
        {"fit": "cover"},
        {"like": "pillow"},
        {"filter": "area"},
        {"border": "wrap"},
        {"dtype": "int8"},
        {"range": (0, 9)},
    ],
    ids=str,
)
def test_anything_more_is_left_to_the_planner(option):
    assert stretch_for(Resize(**{"fit": "fill", **option}), Layout((9, 9, 3), np.dtype("u1"))) is None
