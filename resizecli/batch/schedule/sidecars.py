"""The files beside a scan that describe it, and that no result takes along."""

import os
from collections.abc import Iterator

from resizecli.formats.catalog import split_suffix
from resizecli.locations import local


def notes_about(path: str, is_left_behind: bool, reorients: bool) -> Iterator[str]:
    folder, name = os.path.split(path)
    stem = local.join(folder, split_suffix(name)[0])
    found = [suffix for suffix in (".bval", ".bvec", ".json") if os.path.isfile(stem + suffix)]
    if found and is_left_behind:
        yield f"the sidecars beside it were left behind: {', '.join(found)}"
    if ".bvec" in found and reorients:
        yield "--reorient does not turn the gradient directions in its .bvec, which are along the old voxel axes"
