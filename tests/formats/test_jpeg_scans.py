"""Progressive JPEGs that are decoded at 1/4 from only their first scans."""

import io
import subprocess
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import simplejpeg
from PIL import Image

from resizecli.errors import FormatError
from resizecli.formats import files
from resizecli.formats.jpeg import scans
from resizecli.formats.options import ReadOptions
from resizecli.locations import Piped
from resizecli.ops.resize import planner
from resizecli.ops.resize.requests import Resize, Size
from tests import shell
from tests.ops.test_reduction import run
from tests.outside import PHOTOS, needs_jpegtran, needs_photos


def refinements(last, bits):
    return "".join(f"0: 1 {last} {left} {left - 1};" for left in range(bits, 0, -1))


CHROMA = "0 1 2: 0 0 0 0; 1: 1 63 0 0; 2: 1 63 0 0;"
SCRIPTS = {  # Each scan is "component: first last bits-before bits-after". With each: whether any can be left out.
    "mozjpeg": (CHROMA + "0: 1 8 0 2; 0: 9 63 0 2; 0: 1 63 2 1; 0: 1 63 1 0;", True),
    "a narrow first band": (CHROMA + "0: 1 1 0 0; 0: 2 2 0 0; 0: 3 9 0 0; 0: 10 63 0 0;", True),
    "detail first": (CHROMA + "0: 6 63 0 0; 0: 1 5 0 0;", True),
    "a coarse first pass": (CHROMA + "0: 1 5 0 6; 0: 6 63 0 0;" + refinements(5, 6), True),
    "refined together": (CHROMA + "0: 1 5 0 5; 0: 6 63 0 5;" + refinements(63, 5), True),
    "one band": (CHROMA + "0: 1 63 0 0;", False),
}  # fmt: skip


@cache
def photographs():
    return [Image.open(path).convert("RGB").crop((500, 300, 1140, 780)) for path in PHOTOS]


def progressive(image, **options):
    image.save(file := io.BytesIO(), "JPEG", progressive=True, **options)
    return file.getvalue()


def noisy():
    return progressive(Image.fromarray(np.random.default_rng(0).integers(0, 256, (300, 400, 3), np.uint8)), quality=90)


def check_floor(encoded, is_cut):
    """At exactly 8 source pixels to each of the result's, where the cut begins."""
    scores, request = [], Resize(Size((80, 60)))
    for data in encoded:
        with files.open_source(Piped(data), ReadOptions()) as reader:
            layout = files.layout_of(reader.headers[0], reader)
            assert reader.best_reduction(planner.outline(request, layout).max_reduction) == 4
            assert bool(scans.without_detail(data, reader.segments, 4)) == is_cut
            error = run(request, layout, reader.read(0, 4), 4) - run(request, layout, reader.read())
            plain = simplejpeg.decode_jpeg(
                data, "RGB" if layout.shape[-1] == 3 else "GRAY", min_width=160, min_height=120
            )
            assert is_cut or np.array_equal(reader.read(0, 4), plain)
        scores.append(10 * np.log10(255**2 / max(np.mean(error**2), 1e-5)))
    assert np.median(scores) >= 50
    assert min(scores) >= 42


@needs_photos
@pytest.mark.parametrize(
    ("quality", "sampling", "is_cut"), [(92, 2, True), (80, 2, True), (80, 0, True), (60, 2, True), (30, 2, False)]
)
def test_the_floor_holds_at_every_quality(quality, sampling, is_cut):
    check_floor([progressive(each, quality=quality, subsampling=sampling) for each in photographs()], is_cut)


@needs_photos
@needs_jpegtran
@pytest.mark.parametrize("name", SCRIPTS)
def test_the_floor_holds_for_every_scan_script(name, tmp_path):
    script, is_cut = SCRIPTS[name]
    (tmp_path / "script").write_text(script)
    command = ["jpegtran", "-scans", tmp_path / "script", "-restart", "2"]
    check_floor([subprocess.check_output(command, input=progressive(it, quality=85)) for it in photographs()], is_cut)


@pytest.mark.parametrize(("flags", "is_cut"), [("-s 48", True), ("-s 52", False), ("-s 48 --full-decode", False)])
def test_scans_are_left_out_only_from_eight_times(flags, is_cut, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("a.jpg").write_bytes(data := noisy())
    decode, given = simplejpeg.decode_jpeg, []
    monkeypatch.setattr(simplejpeg, "decode_jpeg", lambda d, *a, **k: given.append(len(d)) or decode(d, *a, **k))

    shell.run(f"resize a.jpg {flags} -o a.png")

    assert len(given) == 1
    assert given[0] < 0.7 * len(data) if is_cut else given[0] == len(data)


@pytest.mark.parametrize("place", [0.1, 0.3, 0.5, 0.7, 0.95])
@pytest.mark.parametrize("damage", ["cut", "zeros to the end", "hole", "other bytes"])
def test_a_damaged_file_still_fails(damage, place):
    data = bytearray(noisy())
    at = int(place * len(data))
    stop = at + 2048 if damage in ("hole", "other bytes") else len(data)
    others = {"cut": b"", "other bytes": np.random.default_rng(1).bytes(2048)}
    data[at:stop] = others.get(damage, bytes(stop - at))

    with files.open_source(Piped(bytes(data)), ReadOptions()) as reader, pytest.raises(FormatError, match="damaged"):
        reader.read(0, reader.best_reduction(6))


@pytest.mark.parametrize("place", [0.1, 0.3, 0.5, 0.7, 0.95])
def test_a_cut_file_with_an_end_marker_fails_unless_only_unused_bytes_are_missing(place):
    def quarter(data):
        with files.open_source(Piped(data), ReadOptions()) as reader:
            return reader.read(0, reader.best_reduction(6))

    data = noisy()
    cut = data[: int(place * len(data))] + b"\xff\xd9"
    if len(cut) > data.rfind(b"\xff\xda"):
        np.testing.assert_array_equal(quarter(cut), quarter(data))
    else:
        with pytest.raises(FormatError, match="damaged"):
            quarter(cut)
