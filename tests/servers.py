"""S3, Google Cloud Storage and a web server, all on the loopback address, with made-up keys."""

import json
import os
import re
import socket
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit

import fsspec.config
import pytest

from resizecli.locations import services

KEY, SECRET = "AKIAMADEUPKEY", "made-up-secret"
NO_LOOKUPS = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_ACCESS_KEY_ID": KEY,
    "AWS_SECRET_ACCESS_KEY": SECRET,
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    "NO_GCE_CHECK": "true",
    "GCSFS_NO_TELEMETRY": "1",
    "FSSPEC_GCS_TOKEN": "anon",
    "FSSPEC_GS_TOKEN": "anon",
    "NETRC": os.devnull,
}


class Server(ThreadingHTTPServer):
    """It serves `objects` under /files/, and as the bucket "bucket" through a little of Google's JSON interface."""

    request_queue_size = 256

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.reset()

    def reset(self):
        self.objects, self.metadata, self.generations = {}, {}, {}
        self.sent = []  # The name and size of each piece of content.
        self.faults = []  # Statuses to answer the next requests with.
        self.ranges, self.before_content = True, lambda: None

    def put(self, name, data, metadata=None):
        self.objects[name], self.metadata[name] = data, metadata or {}
        self.generations[name] = self.generations.get(name, 0) + 1

    def describe(self, name):
        stated = {"name": name, "bucket": "bucket", "size": str(len(self.objects[name]))}
        return stated | {"generation": str(self.generations[name]), "metadata": self.metadata[name]}

    def handle_error(self, *_):
        """A client may hang up."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def log_message(self, *_):
        pass

    def answer(self, status, body=b"", **headers):
        body = json.dumps(body).encode() if isinstance(body, dict) else body
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)

    def do_GET(self):
        server, url = self.server, urlsplit(self.path)
        query, name = dict(parse_qsl(url.query)), unquote(re.sub(r"^/files/|^.*?/b/bucket/o/?", "", url.path))
        if server.faults:
            self.answer(server.faults.pop(0), Retry_After=0)
        elif url.path.endswith("/b/bucket/o"):
            prefix, items, folders = query.get("prefix", ""), [], set()
            for key in sorted(key for key in server.objects if key.startswith(prefix)):
                first, slash, _ = key[len(prefix) :].partition("/")
                folders.add(f"{prefix}{first}/") if slash and query.get("delimiter") else items.append(key)
            self.answer(
                200,
                {"kind": "storage#objects", "items": list(map(server.describe, items)), "prefixes": sorted(folders)},
            )
        elif name not in server.objects:
            self.answer(404)
        elif url.path.startswith("/storage/") and query.get("alt") != "media":
            self.answer(200, server.describe(name))
        else:
            data, asked = server.objects[name], server.ranges and self.headers["Range"]
            if asked:
                first, last = asked.removeprefix("bytes=").split("-")
                data = data[int(first) : int(last) + 1 if last else None] if first else data[-int(last) :]
            if self.command == "GET":
                server.before_content()
                server.sent.append((name, len(data)))
            self.answer(206 if asked else 200, data, ETag=f'"{server.generations[name]}"')

    do_HEAD = do_GET

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        boundary = body.partition(b"\n")[0].strip()
        stated, data = (part.partition(b"\n\n")[2].removesuffix(b"\n") for part in body.split(boundary)[1:3])
        stated = json.loads(stated)
        self.server.before_content()
        if "ifGenerationMatch=0" in self.path and stated["name"] in self.server.objects:
            self.answer(412)
        else:
            self.server.put(stated["name"], data, stated.get("metadata"))
            self.answer(200, self.server.describe(stated["name"]))


@contextmanager
def running():
    """Start both servers, and point every client at them. Look-ups of instance metadata are off before that."""
    with pytest.MonkeyPatch.context() as patch:
        for name in os.environ.copy():
            if re.match(r"(?i)AWS_|GOOGLE_|GCE_|GCSFS_|FSSPEC_|.*_proxy$", name):
                patch.delenv(name)
        for name, value in NO_LOOKUPS.items():
            patch.setenv(name, value)
        patch.setattr(services, "_clients", {})
        patch.setattr(socket.socket, "connect", _only_loopback(socket.socket.connect))
        for protocol in ("gs", "gcs"):  # fsspec may have read the environment already.
            patch.setitem(fsspec.config.conf, protocol, {"token": "anon"})
        from moto.server import ThreadedMotoServer

        web, s3 = Server(), ThreadedMotoServer("127.0.0.1", 0, verbose=False)
        threading.Thread(target=web.serve_forever, args=(0.02,), daemon=True).start()
        s3.start()
        patch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{s3.get_host_and_port()[1]}")
        patch.setenv("STORAGE_EMULATOR_HOST", web.url)
        try:
            yield web
        finally:
            s3.stop()
            web.shutdown()
            web.server_close()


def _only_loopback(connect):
    def checked(self, address):
        assert self.family == socket.AF_UNIX or address[0] == "127.0.0.1", address
        return connect(self, address)

    return checked
