import numpy as np
import pytest

from resizecli.backends.cpu.png_filters import unfilter

png = pytest.importorskip("png")


@pytest.mark.parametrize("step", [1, 3, 8])
@pytest.mark.parametrize("levels", [4, 256])  # Few levels make Paeth's ties common.
def test_every_filter_is_undone_as_pypng_undoes_it(step, levels):
    rng = np.random.default_rng(0)
    reader = png.Reader(bytes=b"")
    reader.psize = step
    for first in range(5):
        rows = rng.integers(0, levels, (60, 1 + step * rng.integers(1, 60)), np.uint8)
        rows[:, 0] = [first, *rng.integers(0, 5, len(rows) - 1)]
        expected = [None]
        for row in rows:
            expected.append(reader.undo_filter(int(row[0]), bytearray(row[1:]), expected[-1]))

        assert unfilter(rows, step).tobytes() == b"".join(expected[1:])
