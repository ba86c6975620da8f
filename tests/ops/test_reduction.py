"""Decoding JPEGs at reduced size."""

from dataclasses import replace

import numpy as np
import pytest

from resizecli.backends import open_backend
from resizecli.ops.layout import Layout
from resizecli.ops.resize import planner, reduction
from resizecli.ops.resize.requests import Box, Crop, Region, Resize, Size
from tests.outside import PHOTOS, needs_photos

PHOTO = Layout((1600, 2560, 3), np.dtype("uint8"), even_chroma=True)


def run(request, layout, pixels, divisor=1):
    return open_backend("cpu").run([planner.plan(request, layout, divisor)], [pixels])[0].astype(np.float32)


@needs_photos
def test_the_quality_floor_holds_where_it_is_tightest():
    simplejpeg = pytest.importorskip("simplejpeg")
    # The largest size at which each reduction is chosen, for the commonest width and for the most difficult photo.
    limits = [(2560, reduction.EVEN_MARGINS), (1920, reduction.EVEN_MARGINS), (1680, reduction.UNEVEN_MARGINS)]
    sizes = [int(width / divisor / margin) - 1 for width, margins in limits for divisor, margin in margins.items()]
    scores = {size: [] for size in [*sizes, 256, 1024, "50%"]}

    for path in PHOTOS:
        data = path.read_bytes()
        height, width, _, subsampling = simplejpeg.decode_jpeg_header(data)
        layout = PHOTO._replace(shape=(height, width, 3), even_chroma=subsampling != "422")
        decoded = {
            d: simplejpeg.decode_jpeg(data, min_height=-(-height // d), min_width=-(-width // d)) for d in (1, 2, 4, 8)
        }
        for size, found in scores.items():
            request = Resize(Size.parse(str(size)))
            divisor = max(d for d in decoded if d <= planner.outline(request, layout).max_reduction)
            error = run(request, layout, decoded[divisor], divisor) - run(request, layout, decoded[1])
            found.append(10 * np.log10(255**2 / max(np.mean(error**2), 1e-5)))

    for size, found in scores.items():
        assert np.median(found) >= 50, size
        assert min(found) >= 42, size


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("options", [{}, {"fit": "cover"}, {"roi": Region((190, 10.5), (20, 180))}])
def test_a_reduced_decode_does_not_shift_the_picture(orientation, options):
    y, x = np.mgrid[:200, :264].astype(np.float32)
    blocks = np.stack([x, y], axis=-1)
    full, small = blocks[:193, :257].copy(), blocks.reshape(25, 8, 33, 8, 2).mean(axis=(1, 3))
    request, layout = Resize(Size((12, 12)), **options), Layout(full.shape, full.dtype, orientation=orientation)

    difference = run(request, layout, small, 8) - run(request, layout, full)

    assert np.abs(difference[2:-2, 2:-2]).max() < 0.15  # In full-size pixels; a misplaced block would give 7.


@pytest.mark.parametrize(("height", "size", "divisor"), [(1600, "50%", 2), (1600, "1279", 1), (1601, "50%", 1)])
def test_only_exact_halving_needs_no_margin(height, size, divisor):
    layout = PHOTO._replace(shape=(height, 2560, 3))

    assert planner.outline(Resize(Size.parse(size)), layout).max_reduction == divisor


def test_only_plain_shrinking_is_reduced():
    plain = Resize(Size((200, 200)))
    changes = [{"full_decode": True}, {"like": "pillow"}, {"labels": True}, {"filter": "nearest"}, {"antialias": False}]
    changes += [{"linear_light": True}, {"coords": "align-corners"}, {"border": "constant"}, {"range": "auto"}]
    changes += [{"size": Size((200, 1600), fit="fill")}]

    assert planner.outline(plain, PHOTO).max_reduction == 8
    assert planner.outline(Crop(Box((2000, 1500)), resize=plain), PHOTO).max_reduction == 1
    for change in changes:
        assert planner.outline(replace(plain, **change), PHOTO).max_reduction == 1, change
