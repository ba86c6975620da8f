"""The files that a pyramid's manifest lists. NumPy is not imported, since planning asks too."""

import json
import os
import re
from collections.abc import Mapping
from typing import Annotated, Any, NamedTuple

from resizecli.formats.catalog import split_suffix
from resizecli.formats.common.documents import typed, wrong
from resizecli.locations import local, refuse_url

MANIFEST = "manifest"  # Its value of {level}.


class LevelFile(NamedTuple):
    path: str
    zero: Annotated[int, range(2**16)]  # The stored value that means zero.
    scale: Annotated[int, range(1, 2**15)] = 1  # Stored values for each step of a band. Version 1 has none.


class _Source(NamedTuple):
    shape: tuple[int, ...]


class _Manifest(NamedTuple):
    source: _Source
    files: Mapping[str, LevelFile]


def level_paths(path: str) -> list[str]:
    """The paths of the files that the manifest at this path lists. None if it is faulty, as opening it will say."""
    refuse_url(path)
    with open(path, "rb") as stream:
        try:
            return [file.path for file in level_files(json.load(stream), path).values()]
        except (ValueError, RecursionError):
            return []


def level_files(manifest: Any, path: str) -> dict[str, LevelFile]:
    """By each array's name, with paths that start where the manifest's `path` does. Raises FieldError."""
    stated, files = typed(manifest, _Manifest), {}
    for number, (name, file) in enumerate(stated.files.items()):
        found = local.normpath(local.join(os.path.dirname(path), file.path))
        leaves = local.normpath(file.path).partition("/")[0] == os.pardir
        level = name if name.startswith("correction") else str(number)
        if (
            local.slashed(file.path).startswith("/")
            or os.path.splitdrive(file.path)[0]
            or "\0" in found
            or (leaves and not _fills_template(found, path, level, stated.source))
        ):
            raise wrong(f"files.{name}.path", file.path, "a file in the manifest's folder")
        files[name] = file._replace(path=found)
    return files


def _fills_template(found: str, manifest: str, level: str, source: _Source) -> bool:
    """Whether one template, such as `{level}/x.png` or `{width}/{level}.png`, names both a level and its manifest."""
    choices = {MANIFEST: [re.escape(level)]}
    for side in source.shape[-3:-1]:
        choices[str(side)] = [str(-(-side >> halvings)) for halvings in range(1, side.bit_length() + 1)]
    own, other = (split_suffix(local.abspath(path))[0] for path in (manifest, found))
    parts = re.split(f"({MANIFEST}|[0-9]+)", own)
    pattern = "".join(f"(?:{'|'.join([re.escape(part), *choices.get(part, ())])})" for part in parts)
    return re.fullmatch(pattern, other) is not None
