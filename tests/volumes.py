"""Helpers for the tests of scientific formats and of streaming."""

import numpy as np
from click.testing import CliRunner

from resizecli.cli import cli
from resizecli.formats.files import open_source
from resizecli.formats.options import ReadOptions
from tests.pictures import location


def run(*arguments, status=0):
    """The command line, in this process. Returns all that it printed."""
    words = [str(argument) for argument in arguments]
    if words[0] != "info":
        words += ["-j", "1"] + ["--device", "cpu"] * ("--device" not in words)
    result = CliRunner().invoke(cli, words, catch_exceptions=False)
    assert result.exit_code == status, result.output
    assert "unexpected" not in result.output, result.output
    return result.output


def noise(shape, dtype="uint16", seed=0):
    rng, dtype = np.random.default_rng(seed), np.dtype(dtype)
    if dtype.kind == "f":
        return rng.uniform(-500, 3000, shape).astype(dtype)
    return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def load(source, **options):
    """The headers and arrays of a path, or of bytes."""
    with open_source(location(source), ReadOptions(**options)) as reader:
        return reader.headers, [reader.read(series) for series in range(len(reader.headers))]


def halved(array, axes):
    """Means of pairs, as `--filter area` gives at 50%."""
    values = array.astype(np.float64)
    for axis in axes:
        values = (
            values.take(range(0, values.shape[axis], 2), axis) + values.take(range(1, values.shape[axis], 2), axis)
        ) / 2
    return values
