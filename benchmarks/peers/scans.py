"""scans.py SOURCE OUT SPACING: resample a folder of scans or series with SimpleITK, with a process for each core."""

import multiprocessing
import os
import sys

import SimpleITK as sitk

source, out, spacing = sys.argv[1], sys.argv[2], float(sys.argv[3])


def resample(name: str) -> None:
    path = f"{source}/{name}"
    image = sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(path) if os.path.isdir(path) else path)
    name = name.removesuffix(".nii.gz") + ".nii.gz"
    size = [round(length * step / spacing) for length, step in zip(image.GetSize(), image.GetSpacing(), strict=True)]
    grid = image.GetOrigin(), [spacing] * 3, image.GetDirection()
    sitk.WriteImage(sitk.Resample(image, size, sitk.Transform(), sitk.sitkLinear, *grid), f"{out}/{name}")


sitk.ProcessObject.SetGlobalDefaultNumberOfThreads(1)
with multiprocessing.get_context("fork").Pool(len(os.sched_getaffinity(0))) as pool:
    pool.map(resample, sorted(os.listdir(source)))
