"""Replace an output that is a folder: a Zarr store."""

import json
import os
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

from resizecli.batch.output import temporaries
from resizecli.errors import RequestError
from resizecli.formats.catalog import FOLDER_FORMATS

MARKERS = frozenset(marker for row in FOLDER_FORMATS for marker in row.markers)


def check_replaceable(path: str, new: str) -> None:
    """Raise unless the folder is empty, or holds nothing but an image and the groups that the store `new` has too."""
    names = set(os.listdir(path))
    if names and MARKERS.isdisjoint(names):
        raise RequestError(f"{path} is a folder, but no Zarr store, so it was left alone", "choose another OUT")
    if others := list(islice(_lost_members(path, new), 3)):
        raise RequestError(
            f"{path} is a Zarr group that holds {', '.join(others)}, which the result would delete",
            f"choose another OUT, such as {os.path.join(path, 'new.zarr')}, or delete the group yourself",
        )


def _lost_members(path: str, new: str) -> Iterator[str]:
    names, node = set(os.listdir(path)), _read(path, "zarr.json")
    if ".zarray" in names or node.get("node_type") == "array":
        return
    levels = set()
    with suppress(AttributeError, KeyError, IndexError, TypeError):
        attributes = node.get("attributes") or _read(path, ".zattrs")
        datasets = attributes.get("ome", attributes)["multiscales"][0]["datasets"]
        levels = {dataset["path"].strip("/") for dataset in datasets}
    for name in sorted(name for name in names - MARKERS - levels if not name.startswith(".")):
        old, again = os.path.join(path, name), os.path.join(new, name)
        if _is_group(old) and _is_group(again):
            yield from (f"{name}/{inner}" for inner in _lost_members(old, again))
        else:
            yield name


def _is_group(path: str) -> bool:
    return os.path.exists(os.path.join(path, ".zgroup")) or _read(path, "zarr.json").get("node_type") == "group"


def replace(staged: str, path: str) -> None:
    if not os.path.lexists(path):
        os.rename(staged, path)
        return
    if os.path.isdir(path):
        check_replaceable(path, staged)
    old = temporaries.name_beside(path)
    temporaries.forget(old)  # An interruption must not remove the only copy.
    os.rename(path, old)
    try:
        os.rename(staged, path)
    except OSError:
        os.rename(old, path)
        raise
    temporaries.remove(old)


def _read(folder: str, name: str) -> dict[str, Any]:
    with suppress(OSError, ValueError, TypeError, RecursionError), open(os.path.join(folder, name), "rb") as file:
        return dict(json.load(file))
    return {}
