"""Checking JPEG scans with huffman.cu."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from resizecli.backends.cuda.gpu import Gpu
from resizecli.backends.cuda.sources import Variant
from resizecli.backends.cuda.tasks import descriptor_layout
from resizecli.backends.cuda.transfers import download_packed, upload_packed

THREADS, SHARED_BYTES = 512, 22528
HUFFMAN = Variant("huffman", str(THREADS))
SCAN = descriptor_layout("6i8 4i4")


class Scan(NamedTuple):
    """The one scan of a baseline file. Positions are in `data`."""

    data: bytes
    shape: tuple[int, int, int]  # Of the picture.
    start: int
    end: int  # Of the codes, where the end-of-image marker is.
    tables: Sequence[int]  # Of the counts of DC tables 0 and 1, then AC tables 0 and 1; 0 where there is none.
    units: int
    selectors: Sequence[tuple[int, int]]  # For each block of a unit, its DC table and its AC table.
    restart_interval: int  # In units.


def check_scans(gpu: Gpu, scans: Sequence[Scan]) -> list[bool]:
    if not scans:
        return []
    files = upload_packed(gpu, [np.frombuffer(scan.data, np.uint8, scan.end + 2) for scan in scans])
    rows = [
        (
            *(file.data.ptr + scan.start, scan.end - scan.start),
            *(table and table - scan.start for table in scan.tables),
            *(len(scan.selectors) * count for count in (scan.units, 1, scan.restart_interval)),
            sum((dc | ac << 1) << 2 * block for block, (dc, ac) in enumerate(scan.selectors)),
        )
        for scan, file in zip(scans, files, strict=True)
    ]
    (descriptors,) = upload_packed(gpu, [np.array(rows, SCAN).view(np.uint8)])
    verdicts = gpu.cupy.empty(len(scans), np.uint8)
    gpu.kernel(HUFFMAN)((len(scans),), (THREADS,), (descriptors, verdicts), shared_mem=SHARED_BYTES)
    return download_packed(gpu, [verdicts])[0].astype(bool).tolist()
