"""Put a result in a bucket. It has no rename, but an object appears whole, and its metadata with it.

So each object carries its own record, and there is no journal to fall out of step.
"""

import io
import mimetypes
import os
from contextlib import suppress
from typing import Any, BinaryIO
from urllib.parse import quote, unquote

from resizecli.batch.events import Outcome
from resizecli.batch.job import Job, Output
from resizecli.batch.output.delivery import not_ours, source_fingerprint
from resizecli.batch.output.records import UNKNOWN, Record, details_of
from resizecli.errors import ResizeError
from resizecli.locations.services import ask, scheme_of

_KEY = "resizecli"
_PIECE = 16 << 20  # A larger file is sent from the disk, in pieces of this size.
FOREIGN = Record("", 0, 0, UNKNOWN, UNKNOWN, UNKNOWN)  # Stands for an object that has no record.


def record_at(url: str) -> Record | None:
    """None if there is no such object."""

    def metadata(fs: Any) -> Any:
        if scheme_of(url) == "s3":
            return fs.metadata(url)
        return info.get("metadata", {}) if (info := fs.info(url))["type"] == "file" else None

    with suppress(FileNotFoundError):
        if (stated := ask(url, metadata)) is not None:
            return Record.parse(unquote(stated.get(_KEY, ""))) or FOREIGN
    return None


def put(job: Job, output: Output, outcome: Outcome, content: BinaryIO) -> None:
    """Unless the output `replaces` what is there, the service refuses it if an object has appeared meanwhile."""
    url, size, geometry = outcome.output or "", outcome.size or 0, outcome.geometry or ((), (), (), ())
    source, details = source_fingerprint(job, geometry), details_of(geometry, outcome.orientation)
    record = Record(UNKNOWN, size, 0, output.quick, UNKNOWN, output.keys, source, job.origin, details)
    names = ("Metadata", "ContentType") if scheme_of(url) == "s3" else ("metadata", "content_type")
    values = {_KEY: quote(record.line())}, mimetypes.guess_type(url)[0] or "application/octet-stream"
    options: dict[str, Any] = dict(zip(names, values, strict=True))
    options["mode"] = "overwrite" if url in output.replaces else "create"

    def send(fs: Any) -> None:
        content.seek(0)
        if size <= _PIECE or isinstance(content, io.BytesIO) or os.name != "posix":
            fs.pipe_file(url, content.read(), **options)
        else:
            content.flush()
            more = {"max_concurrency": 4} if scheme_of(url) == "s3" else {}
            fs.put_file(f"/dev/fd/{content.fileno()}", url, chunksize=_PIECE, **options, **more)

    try:
        ask(url, send)
    except FileExistsError:
        if record_at(url) != record:  # Otherwise an earlier attempt arrived, and only its answer was lost.
            raise not_ours(url) from None
    except FileNotFoundError:
        raise ResizeError(f"cannot write {url}: there is no such bucket", "check its name, or create it") from None
    except ResizeError as error:
        raise ResizeError(f"cannot write {url}: {error.message}", error.hint) from None
