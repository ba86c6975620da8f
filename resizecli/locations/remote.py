"""Objects in buckets and files on web servers. Their entity tags stand for their content."""

import io
import os
import re
from collections.abc import Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from copy import copy
from datetime import datetime
from email.utils import parsedate_to_datetime
from typing import Any, BinaryIO, Self
from urllib.parse import quote

from xxhash import xxh3_64_hexdigest

from resizecli.errors import RequestError, ResizeError, changed_during_run
from resizecli.locations.base import Location, shown
from resizecli.locations.ranges import RangeReader
from resizecli.locations.services import ask, scheme_of

_LEAST_READ = 64 << 10
_BLOCK, _BLOCKS_AHEAD, _BLOCKS_BEHIND = 4 << 20, 4, 4  # Of a file that is read in order.
_STORE_FILES = ("zarr.json", ".zgroup", ".zarray", ".zattrs")


class Remote(Location):
    __slots__ = ("_url", "tag")
    cheap_bytes = 1 << 20

    def __init__(self, url: str, size: int = 0, modified: int = 0, tag: str = "") -> None:
        self._url, self.path, self.size, self.modified, self.tag = url, shown(url), size, modified, tag
        self.identity, self.known_digest = self.path, xxh3_64_hexdigest(f"{size}/{tag}".encode())

    def note_content(self, content: bytes) -> None:
        """The tag serves instead, since a rerun learns it without fetching the content."""

    def _compared(self, now: "Remote") -> Self:
        """Times are in whole seconds, so a new tag is made to show as a new time."""
        if (now.size, now.tag) == (self.size, self.tag):
            return self
        changed = copy(self)
        changed.size, changed.tag, changed.known_digest, changed.modified = now.size, now.tag, now.known_digest, -1
        return changed


class RemoteFile(Remote):
    __slots__ = ("_content", "_is_read_in_pieces")
    is_file = True

    def __init__(self, url: str, info: Mapping[str, Any]) -> None:
        time = info.get("LastModified") or info.get("mtime") or info.get("Last-Modified")
        with suppress(ValueError):
            time = parsedate_to_datetime(time) if isinstance(time, str) else time
        modified = int(time.timestamp()) * 10**9 if isinstance(time, datetime) else 0
        # Google's tag changes with the metadata too, and its generation only with the content.
        tag = info.get("ETag") or info.get("generation") or info.get("Last-Modified") or ""
        size = info["size"]
        if size is None or not tag:  # Only the content can say.
            content = ask(url, lambda fs: fs.cat_file(url))
            size, tag = len(content), xxh3_64_hexdigest(content)
        super().__init__(url, size, modified, str(tag))
        self._content: bytes | None = None
        self._is_read_in_pieces = False

    def fetched(self) -> Self:
        """Return a copy that holds the whole content, from one request."""
        whole = copy(self)
        whole._content = ask(self._url, lambda fs: fs.cat_file(self._url))
        return whole

    def open(self, buffered: bool = True) -> BinaryIO:
        if self._content is not None:
            return io.BytesIO(self._content)
        return io.BufferedReader(RangeReader(self._read, self.size), _LEAST_READ)

    def open_in_order(self) -> BinaryIO:
        return io.BufferedReader(_ReadingAhead(self))

    def _read(self, start: int, end: int) -> bytes:
        if self._content is None:
            self._is_read_in_pieces = True
            data = ask(self._url, lambda fs: fs.cat_file(self._url, start=start, end=end))
            if len(data) == end - start:
                return data
            if len(data) != self.size:
                raise changed_during_run()
            self._content = data  # This server knows no ranges.
        return self._content[start:end]

    def stamped(self) -> Self:
        """Only pieces can be of two versions, so a file that was not read in pieces costs no request."""
        try:
            return self._compared(at(self._url)) if self._is_read_in_pieces else self
        except ResizeError as error:
            raise OSError(error.message) from None


class _ReadingAhead(RangeReader):
    def __init__(self, file: RemoteFile) -> None:
        super().__init__(self._from_blocks, file.size)
        self._file, self._threads = file, ThreadPoolExecutor(_BLOCKS_AHEAD)
        self._blocks: dict[int, Future[bytes]] = {}

    def _from_blocks(self, start: int, end: int) -> bytes:
        """It stops at the end of a block, as a raw stream may."""
        index, within = divmod(start, _BLOCK)
        for number in range(index, min(index + _BLOCKS_AHEAD, -(-self._size // _BLOCK))):
            if number not in self._blocks:
                span = number * _BLOCK, min((number + 1) * _BLOCK, self._size)
                self._blocks[number] = self._threads.submit(self._file._read, *span)
                if number == 0:  # If the server sends the whole file, it is asked only once.
                    self._blocks[0].result()
        for number in [it for it in self._blocks if not -_BLOCKS_BEHIND <= it - index <= 2 * _BLOCKS_AHEAD]:
            del self._blocks[number]
        return self._blocks[index].result()[within : within + end - start]

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        self._blocks = {}
        super().close()


class RemoteFolder(Remote):
    """A prefix in a bucket, or a Zarr store on a web server. Once `stamped`, its tag covers the files within it."""

    __slots__ = ()
    is_folder = True

    def files(self) -> Iterator[tuple[str, RemoteFile]]:
        """Yield each file at any depth with its relative path. A web server has no list, and gives only metadata."""
        url = self._url
        if scheme_of(url) == "http":
            for name in (*_STORE_FILES, "labels/zarr.json", "labels/.zattrs"):
                if info := _if_there(url, lambda fs: fs.info(f"{url}/{name}")):  # noqa: B023
                    yield name, RemoteFile(f"{url}/{name}", info)
            return
        start = len(url.partition("://")[2]) + 1
        for key, info in ask(url, lambda fs: fs.find(url + "/", detail=True)).items():
            if info["type"] == "file" and (name := key[start:]) and not name.endswith("/"):
                yield name, RemoteFile(f"{url}/{name}", info)

    def listing(self) -> dict[str, bool]:
        if scheme_of(url := self._url) == "http":
            return {name.partition("/")[0]: "/" in name for name, _ in self.files()}
        found = ask(url, lambda fs: fs.ls(url, detail=True))
        start = len(url.partition("://")[2]) + 1
        return {name: info["type"] != "file" for info in found if (name := info["name"][start:].strip("/"))}

    def content_of(self, name: str, start: int | None = None, end: int | None = None) -> bytes | None:
        """Fetch a file within it, or a slice of one. None if it is not there."""
        url = f"{self._url}/{quote(name) if scheme_of(self._url) == 'http' else name}"
        data = _if_there(url, lambda fs: fs.cat_file(url, start=start, end=end))
        asked = None if start is None else -start if start < 0 else end and end - start
        return data[start:end] if data and asked and len(data) > asked else data  # Its server knows no ranges.

    def holding(self, files: list[tuple[str, RemoteFile]]) -> Self:
        tags = ascii(sorted((name, file.tag) for name, file in files))
        modified = max((file.modified for _, file in files), default=0)
        return type(self)(self._url, sum(file.size for _, file in files), modified, xxh3_64_hexdigest(tags.encode()))

    def stamped(self) -> Self:
        try:
            now = self.holding(list(self.files()))
        except ResizeError as error:
            if not self.tag:
                raise
            raise OSError(error.message) from None
        return self._compared(now) if self.tag else now


def _if_there(url: str, request: Any) -> Any:
    with suppress(FileNotFoundError):
        return ask(url, request)


def at(url: str) -> Remote:
    """Find what a URL stands for. Raises OSError if nothing is there."""
    scheme, _, rest = url.partition("://")
    url = f"{scheme.lower()}://{rest}"
    if scheme_of(url) == "http":
        url = quote(os.fsencode(url.partition("#")[0]), safe="%/:=&?~+!$,;'@()*[]")
        if re.search(r"://[^/]*/[^?]*\.zarr(/|\?|$)", url, re.IGNORECASE):
            if shown(url) != url:
                raise RequestError("a store's URL cannot have a query or a password", "use its s3:// or gs:// URL")
            return RemoteFolder(url.rstrip("/"))
    else:
        check_bucket(url)
        if url.endswith("/") or "/" not in rest:
            return RemoteFolder(url.rstrip("/"))
    info = ask(url, lambda fs: fs.info(url))
    return RemoteFile(url, info) if info["type"] == "file" else RemoteFolder(url)


def check_bucket(url: str) -> None:
    if shown(url) != url or not re.match(r"\w+://[\w.-]+(/|$)", url):
        hint = "write SCHEME://BUCKET/PATH, and give credentials as for the service's own command line"
        raise RequestError(f"{shown(url)} is more or less than a bucket and a path", hint)
