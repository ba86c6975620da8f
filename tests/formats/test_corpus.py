"""Every file of the corpus through the command line, as a user would run it."""

import importlib.util
from math import prod
from pathlib import Path

import numpy as np
import pytest

from resizecli.formats import files
from resizecli.formats.options import ReadOptions
from tests import shell
from tests.outside import CORPUS, needs_corpus
from tests.pictures import location

pytestmark = needs_corpus


def planes(path):
    """The format, and each plane's header: like pages may be read as one array or as several."""
    with files.open_source(location(path), ReadOptions()) as reader:
        counts = [prod(reader.read(series).shape[:-3]) for series in range(len(reader.headers))]
        return reader.format, [one for one, count in zip(reader.headers, counts, strict=True) for _ in range(count)]


def test_every_file_is_halved_and_keeps_its_kind(tmp_path):
    if not all(map(importlib.util.find_spec, ("pillow_heif", "nibabel"))):
        pytest.skip("the corpus needs pillow-heif and nibabel")
    pictures = {path for path in CORPUS.rglob("*.*") if path.suffix not in (".md", ".txt")}

    records = shell.records("resize -s 50%", CORPUS, "-o", tmp_path)

    assert {Path(record["source"]) for record in records if record["status"] == "written"} == pictures
    assert len(pictures) >= 245
    for record in records:
        format, sources = planes(record["source"])
        written, results = planes(record["output"])
        assert written == format, record
        for source, result in zip(sources, results, strict=True):
            stretch = max(1 / source.pixel_aspect, 1), max(source.pixel_aspect, 1)
            plane = (np.array(source.shape[-3:-1]) * stretch)[:: -1 if source.orientation > 4 else 1]
            assert result.shape[-3:-1] == tuple((plane + 1) // 2), record
            assert (result.dtype, result.orientation) == (source.dtype, 1), record
            if source.animation:
                assert result.animation.plays == source.animation.plays, record
                is_gif = record["output"].endswith(".gif")
                delays = [100 if is_gif and delay <= 10 else delay for delay in source.animation.delays]
                assert result.animation.delays == pytest.approx(delays, abs=1), record
