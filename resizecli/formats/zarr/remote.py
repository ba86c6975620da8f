"""A store at a URL. Zarr asks for its chunks one by one, and many at once."""

import asyncio
from typing import Any

from zarr.abc.store import OffsetByteRequest, RangeByteRequest, SuffixByteRequest
from zarr.storage import MemoryStore

from resizecli.locations.remote import RemoteFolder


class RemoteStore(MemoryStore):
    """Unlike Zarr's own, it goes through `locations`, which repeats failed requests and keeps URLs out of errors."""

    def __init__(self, url: str) -> None:
        super().__init__(read_only=True)
        self.folder = RemoteFolder(url)

    async def get(self, key: str, prototype: Any = None, byte_range: Any = None) -> Any:
        start = end = None
        match byte_range:
            case RangeByteRequest():
                start, end = byte_range.start, byte_range.end
            case OffsetByteRequest():
                start = byte_range.offset
            case SuffixByteRequest():
                start = -byte_range.suffix
        data = await asyncio.to_thread(self.folder.content_of, key, start, end)
        return None if data is None else prototype.buffer.from_bytes(data)
