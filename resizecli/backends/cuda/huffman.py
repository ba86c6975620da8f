"""Checking JPEG scans with huffman.cu."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from resizecli.backends.cuda.descriptors import Descriptor
from resizecli.backends.cuda.gpu import Gpu
from resizecli.backends.cuda.sources import KernelName
from resizecli.backends.cuda.transfers import download_packed, upload_packed

THREADS, SHARED_BYTES = 512, 22528
HUFFMAN = KernelName("huffman", str(THREADS))
SCAN = Descriptor(int64="codes length tables[4]", int32="blocks unit_blocks restart_blocks selectors")


class Scan(NamedTuple):
    """The one scan of a baseline file. Positions are in `data`."""

    data: bytes
    shape: tuple[int, int, int]  # The picture's height, width and channels.
    start: int
    end: int  # Where the codes end, at the end-of-image marker.
    tables: Sequence[int]  # Where DC tables 0 and 1, then AC tables 0 and 1, start; 0 for one that is absent.
    units: int  # How many minimum coded units the header promises.
    selectors: Sequence[tuple[int, int]]  # For each block of a unit, its DC table and its AC table.
    restart_interval: int  # In units.


def _descriptor(scan: Scan, address: int) -> bytes:
    """The fields of huffman.cu's `Scan`, for a file that has been uploaded to `address`."""
    codes, length = address + scan.start, scan.end - scan.start
    tables = (table - scan.start if table else 0 for table in scan.tables)
    unit_blocks = len(scan.selectors)
    blocks, restart_blocks = scan.units * unit_blocks, scan.restart_interval * unit_blocks
    selectors = sum((dc | ac << 1) << 2 * block for block, (dc, ac) in enumerate(scan.selectors))
    return SCAN.pack(codes, length, *tables, blocks, unit_blocks, restart_blocks, selectors)


def check_scans(gpu: Gpu, scans: Sequence[Scan]) -> list[bool]:
    if not scans:
        return []
    files = upload_packed(gpu, [np.frombuffer(scan.data, np.uint8, scan.end + 2) for scan in scans])
    rows = [_descriptor(scan, file.data.ptr) for scan, file in zip(scans, files, strict=True)]
    (descriptors,) = upload_packed(gpu, [np.frombuffer(b"".join(rows), np.uint8)])
    verdicts = gpu.cupy.empty(len(scans), np.uint8)
    gpu.kernel(HUFFMAN)((len(scans),), (THREADS,), (descriptors, verdicts), shared_mem=SHARED_BYTES)
    return download_packed(gpu, [verdicts])[0].astype(bool).tolist()
