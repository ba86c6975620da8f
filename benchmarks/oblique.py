"""A volume onto a grid at an angle to its own, on one thread."""

from functools import partial

import numpy as np

import resizecli
from benchmarks.inputs import Inputs
from benchmarks.timing import OURS, Section, duration, heading, race, row, timed

SHAPE = (225, 320, 320)  # 23 million voxels.


def oblique(_: Inputs) -> Section:
    import SimpleITK
    from scipy.spatial.transform import Rotation

    SimpleITK.ProcessObject.SetGlobalDefaultNumberOfThreads(1)
    turn, centre = Rotation.from_euler("xyz", [7, 5, 12], degrees=True).as_matrix(), (np.array(SHAPE) - 1) / 2
    affine = np.eye(4)
    affine[:3] = np.column_stack([turn, centre - turn @ centre])
    grid = affine[2::-1, 3].tolist(), (1, 1, 1), turn[::-1, ::-1].ravel().tolist()  # SimpleITK's axes are x first.
    section = Section(heading("Samples", OURS, "SimpleITK", "Speed / peer"))
    for dtype in ("int16", "float32"):
        volume = np.random.default_rng(0).integers(-1000, 3000, SHAPE, np.int16).astype(dtype)
        ours = partial(resizecli.regrid, volume, np.eye(4), SHAPE, affine, device="cpu", threads=1)
        image = SimpleITK.GetImageFromArray(volume)
        theirs = partial(SimpleITK.Resample, image, SHAPE[::-1], SimpleITK.Transform(), SimpleITK.sitkLinear, *grid)
        # SimpleITK truncates integers, and a voxel on the very edge may fall on either side of it.
        assert np.count_nonzero(abs(ours() - SimpleITK.GetArrayFromImage(theirs())) > 1) < 100
        seconds = race({OURS: timed(ours), "SimpleITK": timed(theirs)})
        ratio = seconds["SimpleITK"] / seconds[OURS]
        section.ratios.setdefault("oblique", ratio)
        section.lines.append(row(dtype, *map(duration, seconds.values()), f"**{ratio:.1f}x**"))
    return section
