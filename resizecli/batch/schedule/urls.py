"""Find the sources that URLs give."""

import re
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from fnmatch import fnmatchcase
from urllib.parse import unquote

from resizecli.batch.output.stores import MARKERS
from resizecli.errors import RequestError, ResizeError
from resizecli.formats.catalog import FOLDER_SUFFIXES
from resizecli.locations import remote
from resizecli.locations.remote import Remote, RemoteFile, RemoteFolder
from resizecli.locations.services import REQUESTS_AT_ONCE, scheme_of

# A source, its folder from the source folder, its name, and whether it was named itself.
Entry = tuple[Remote, str, str, bool]


def look_up(urls: Sequence[str], root: str | None) -> dict[str, list[Entry] | Exception]:
    """Return the entries that each URL gives, or its error."""

    def one(url: str) -> list[Entry] | Exception:
        try:
            return list(_entries(url, root))
        except (OSError, ResizeError) as error:
            return error

    with ThreadPoolExecutor(REQUESTS_AT_ONCE) as threads:
        return dict(zip(urls, threads.map(one, urls), strict=True))


def _entries(url: str, root: str | None) -> Iterator[Entry]:
    is_web = scheme_of(url) == "http"
    pattern = None if is_web else re.search(r"[^/]*\*.*", url)
    found = remote.at(url[: pattern.start()] if pattern else url)
    address = found.path.partition("?")[0] if is_web else found.path
    parent, _, name = address.rpartition("/")
    if is_web:  # Decoding may give a name a slash.
        name = re.sub(r"[/\\\x00-\x1f]|^\.", "_", unquote(name)) or "index"
    if not isinstance(found, RemoteFolder):
        yield found, _below(root, parent), name, True
        return
    files = list(found.files())
    if not files:
        raise FileNotFoundError(2, "No such file or directory")
    if not pattern and any(path in MARKERS for path, _ in files):
        name += "" if name.lower().endswith(FOLDER_SUFFIXES) else FOLDER_SUFFIXES[0]
        yield found.holding(files), _below(root, parent), name, True
        return
    top = _below(root, address)
    for path, location in sorted(_with_stores(found, files).items(), key=lambda item: item[0].split("/")):
        *folders, name = filter(None, path.split("/"))
        # Hidden names include "..", which is an ordinary name in a bucket.
        if not any(it[0] == "." for it in (*folders, name)) and (not pattern or _matches(path, pattern[0])):
            yield location, top + "".join(f"{each}/" for each in folders), name, False


def _with_stores(top: RemoteFolder, files: list[tuple[str, RemoteFile]]) -> dict[str, Remote]:
    """Put one folder for all the files of each Zarr store."""
    found: dict[str, Remote] = {}
    stores: dict[str, list[tuple[str, RemoteFile]]] = {}
    for path, file in files:
        if match := re.match(r"(.*?\.zarr)/(.*)", path, re.IGNORECASE | re.DOTALL):
            stores.setdefault(match[1], []).append((match[2], file))
        else:
            found[path] = file
    return found | {path: RemoteFolder(f"{top.path}/{path}").holding(held) for path, held in stores.items()}


def _matches(path: str, pattern: str) -> bool:
    if "**" in pattern:
        return fnmatchcase(path, pattern.replace("**/", "*"))
    return path.count("/") == pattern.count("/") and fnmatchcase(path, pattern)


def _below(root: str | None, folder: str) -> str:
    if root is None:
        return ""
    top = root.rstrip("/") + "/"
    names = f"{folder}/"[len(top) :].split("/")
    if not f"{folder}/".startswith(top) or ".." in names:
        raise RequestError("it is outside --root", "give a --root that holds every source")
    return "".join(f"{name}/" for name in names if name)
