"""Zarr and OME-Zarr."""

import zarr

from resizecli.formats.zarr.reader import open_reader
from resizecli.formats.zarr.writer import check, create, finish, stored_arrays, write, write_pyramid

__all__ = ["check", "create", "finish", "open_reader", "stored_arrays", "write", "write_pyramid"]

# Each chunk in flight is held twice, and each thread keeps what it has freed.
zarr.config.set({"async.concurrency": 3, "threading.max_workers": 3})
