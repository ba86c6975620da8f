"""Replace an output that is a folder: a Zarr store."""

import json
import os
from contextlib import suppress
from typing import Any

from resizecli.batch.output import temporaries
from resizecli.errors import RequestError
from resizecli.formats.catalog import FOLDER_FORMATS

MARKERS = frozenset(marker for row in FOLDER_FORMATS for marker in row.markers)


def check_replaceable(path: str) -> None:
    """Raise unless the folder is empty, or holds one image and nothing else."""
    names = set(os.listdir(path))
    if names and MARKERS.isdisjoint(names):
        raise RequestError(f"{path} is a folder, but no Zarr store, so it was left alone", "choose another OUT")
    node = _read(path, "zarr.json")
    if ".zarray" in names or node.get("node_type") == "array":
        return
    levels = set()
    with suppress(AttributeError, KeyError, IndexError, TypeError):
        attributes = node.get("attributes") or _read(path, ".zattrs")
        datasets = attributes.get("ome", attributes)["multiscales"][0]["datasets"]
        levels = {dataset["path"].strip("/") for dataset in datasets}
    if others := sorted(name for name in names - MARKERS - levels if not name.startswith(".")):
        raise RequestError(
            f"{path} is a Zarr group that holds {', '.join(others[:3])}, which the result would delete",
            f"choose another OUT, such as {os.path.join(path, 'new.zarr')}, or delete the group yourself",
        )


def replace(staged: str, path: str) -> None:
    if not os.path.lexists(path):
        os.rename(staged, path)
        return
    if os.path.isdir(path):
        check_replaceable(path)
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
