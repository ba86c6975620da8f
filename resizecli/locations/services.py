"""Requests to S3, Google Cloud Storage and web servers, through fsspec. No error from here shows a URL or a key."""

import errno
import logging
import os
import random
import time
from collections.abc import Callable
from contextlib import suppress
from threading import Lock
from typing import Any, TypeVar

from resizecli.errors import RequestError, ResizeError

T = TypeVar("T")
REQUESTS_AT_ONCE = 64  # Of one process.
_PASSING = (408, 429, 500, 502, 503, 504)
_ATTEMPTS, _FIRST_WAIT, _LONGEST_WAIT = 5, 0.25, 30

# By process, since a client does not survive a fork. A child keeps its parent's, because freeing one would close it.
_clients: dict[tuple[int, str], Any] = {}
_opening = Lock()


def scheme_of(url: str) -> str:
    """Return s3, gs or http."""
    scheme = url.partition("://")[0].lower()
    if scheme not in ("s3", "gs", "http", "https"):
        raise RequestError(f"{scheme}:// URLs are not supported", "use s3://, gs:// or https://, or a local path")
    return "http" if scheme == "https" else scheme


def ask(url: str, request: Callable[[Any], T]) -> T:
    """Make a request of a URL's file system. A missing object, or one that is in the way, raises OSError."""
    scheme = scheme_of(url)
    for attempt in range(_ATTEMPTS):
        try:
            return request(_client(scheme))
        except (ResizeError, MemoryError):
            raise
        except Exception as error:
            # The clients of S3 and Google make their own further attempts.
            wait = _wait_after(error.__cause__ or error, attempt) if scheme == "http" else None
            if wait is None or attempt == _ATTEMPTS - 1:
                raise _explained(error, scheme) from None
            time.sleep(wait)
    raise AssertionError


def _client(scheme: str) -> Any:
    with _opening:
        if (key := (os.getpid(), scheme)) not in _clients:
            try:
                _clients[key] = _open(scheme)
            except ImportError:
                raise RequestError("a URL needs the remote extra", "pip install 'resizecli[remote]'") from None
        return _clients[key]


def _open(scheme: str) -> Any:
    for name in ("gcsfs", "google", "asyncio", "aiobotocore"):  # They would print tracebacks, with URLs.
        logging.getLogger(name).addHandler(logging.NullHandler())
    fresh = {"skip_instance_cache": True, "use_listings_cache": False}
    if scheme == "s3":
        from s3fs import S3FileSystem

        client = S3FileSystem(config_kwargs={"max_pool_connections": REQUESTS_AT_ONCE}, max_concurrency=1, **fresh)
        client.connect()  # Or each thread's first request would make a session.
        return client
    if scheme == "gs":
        os.environ.setdefault("GCSFS_NO_TELEMETRY", "1")
        from gcsfs.core import GCSFileSystem  # The package's default adds gRPC, which cannot be forked.

        return GCSFileSystem(**fresh)
    from fsspec.implementations.http import HTTPFileSystem

    headers = {"Accept-Encoding": "identity"}  # Ranges count the bytes as they are sent.
    return HTTPFileSystem(encoded=True, headers=headers, client_kwargs={"trust_env": True}, **fresh)


def _wait_after(error: BaseException, attempt: int) -> float | None:
    """Return the seconds until a web server is asked again. None if that would not help."""
    import aiohttp

    broken = isinstance(error, aiohttp.ClientConnectionError | aiohttp.ClientPayloadError | TimeoutError)
    if isinstance(error, aiohttp.ClientSSLError) or not (broken or getattr(error, "status", 0) in _PASSING):
        return None
    with suppress(AttributeError, KeyError, TypeError, ValueError):
        return min(int(error.headers["Retry-After"]), _LONGEST_WAIT)  # type: ignore[attr-defined]
    return _FIRST_WAIT * 2**attempt * random.uniform(0.5, 1)


def _explained(error: Exception, scheme: str) -> Exception:
    """Only a status or the name of an exception is passed on. Messages may hold signed URLs."""
    cause = error.__cause__ or error
    status = getattr(cause, "status", None) or getattr(cause, "code", None)
    if isinstance(response := getattr(cause, "response", None), dict):
        status = response.get("Error", {}).get("Code")
    # For a web server, fsspec calls every failure to look at a file "not found".
    if isinstance(error, FileNotFoundError) and (scheme != "http" or cause is error or status == 404):
        return FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT))
    if isinstance(error, FileExistsError) or status == "PreconditionFailed":
        return FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST))
    if isinstance(error, PermissionError) or status in (401, 403) or str(error).startswith("Forbidden"):
        return ResizeError("the server refused access", "check your credentials, and that they have not expired")
    if "Credential" in type(cause).__name__:
        return ResizeError("no usable credentials were found", "set them up as for the service's own command line")
    return ResizeError(f"the request failed: {status or type(cause).__name__}", "check the network, and run again")
