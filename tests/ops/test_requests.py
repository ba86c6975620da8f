import pickle

import pytest

from resizecli.errors import RequestError
from resizecli.ops.resize.requests import (
    Box,
    Corners,
    Crop,
    Region,
    Resize,
    Size,
    parse_fill,
    parse_range,
    parse_spacing,
)


@pytest.mark.parametrize(
    ("parse", "text", "expected"),
    [
        (Box.parse, "640x480+10-5", Box((640, 480), (10, -5))),
        (Box.parse, "640X480+-10+0", Box((640, 480), (-10, 0))),
        (Box.parse, "4×5×6+1+2+3", Box((4, 5, 6), (1, 2, 3))),
        (Box.parse, "224", Box((224, 224))),
        (Corners.parse, "9,-2:3,4", Corners((9, -2), (3, 4))),
        (Region.parse, "0.5, 1,2 : 3,4,5e1", Region((0.5, 1, 2), (3, 4, 50))),
        (parse_fill, "255,0,-7.5", (255, 0, -7.5)),
        (parse_fill, "18446744073709551615", (2**64 - 1,)),
        (parse_fill, "#ff8000", "#ff8000"),
        (parse_range, "-1000:400", (-1000, 400)),
        (parse_spacing, "0.5x.5X2", ((0.5, 0.5, 2), None)),
    ],
)
def test_spellings(parse, text, expected):
    assert parse(text) == expected


@pytest.mark.parametrize(
    ("parse", "texts"),
    [
        (Size.parse, ["", "x", "0", "0x5", "-3", "0%", "1.5", "8x6x", "1x2x3x4", "8^!", "big", "50x25%", "9" * 12]),
        (Box.parse, ["", "0x4", "4x4+1", "4x4x4+1+1", "1,2,3,4", "4.5x4"]),
        (Corners.parse, ["1,2", "1,2:3", "1.5,2:3,4", "nan,1:2,3"]),
        (Region.parse, ["1,2:1,5", "0,0:inf,1", "1:2"]),
        (parse_fill, ["", "1,,2", "blurple"]),
        (parse_range, ["5", "a:b", "1:2:3"]),
        (parse_spacing, ["0", "-1", "1x2x3x4", "nan"]),
    ],
)
def test_nonsense_is_refused_with_a_way_out(parse, texts):
    for text in texts:
        with pytest.raises(RequestError) as caught:
            parse(text)
        assert caught.value.hint, text


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"roi": Region((0, 0), (4, 4)), "coords": "align-corners"}, "half-pixel"),
        ({"roi": Region((0, 0), (4, 4)), "like": "tensorrt"}, "asymmetric"),
        ({"labels": True, "filter": "cubic"}, "invent values"),
        ({"labels": True, "range": "auto"}, "keeps every value"),
        ({"size": Size.parse("8"), "spacing": (1,)}, "both set the size"),
        ({"size": Size.parse("8!"), "fit": "cover"}, "--fit fill"),
        ({"range": (3, 3)}, "from 3 to 3"),
        ({"filter": "sinc"}, "choose from nearest"),
        ({"cubic_a": float("nan")}, "--cubic-a"),
    ],
)
def test_contradictions_are_refused_before_any_picture(options, message):
    with pytest.raises(RequestError, match=message):
        Resize(**options)


def test_requests_survive_pickling():
    request = Crop(Box.parse("4x4"), resize=Resize(Size.parse("50%>"), fill="red"))

    assert pickle.loads(pickle.dumps(request)) == request


def test_a_fill_keeps_every_digit_of_a_wide_integer():
    assert parse_fill(f"{2**53 + 1},{-(2**53) - 1}") == (2**53 + 1, -(2**53) - 1)
