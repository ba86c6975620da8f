"""Gather a folder's DICOM files into series. What was found is cached, so a rerun parses nothing."""

import json
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from math import dist

from xxhash import xxh3_64_hexdigest

import resizecli
from resizecli.locations import Location
from resizecli.locations.sets import FileSet
from resizecli.machine import cache_folder

Series = tuple[str, list[int]]  # A label that tells it from its folder's others, and the positions of its files.
_SAME_DIRECTION = 1e-3


def gather(files: Sequence[Location]) -> Iterator[Location]:
    """A series is named after its folder, and numbered if that has several. A lone file keeps its own name."""
    found = _cached(files)
    folder = os.path.dirname(files[0].path)
    if os.path.basename(folder) in ("", ".", ".."):
        folder = os.path.abspath(folder)
    is_only = sum(len(members) > 1 for _, members in found) == 1
    for label, members in found:
        path = folder if is_only else f"{folder}-{label}"
        yield FileSet(path, [files[at] for at in members]) if len(members) > 1 else files[members[0]]


def _cached(files: Sequence[Location]) -> list[Series]:
    stamps = ascii([resizecli.__version__, *((os.path.basename(file.path), file.stamp) for file in files)])
    key = xxh3_64_hexdigest(stamps.encode())
    path = os.path.join(cache_folder(), "series", xxh3_64_hexdigest(os.fsencode(files[0].resolved())))
    with suppress(OSError, ValueError, LookupError), open(path, "rb") as stream:
        return json.load(stream)[key]
    try:
        found, is_complete = _series_of(files)
    except ImportError:  # Opening this says which extra is missing, once for the folder.
        return [("", list(range(len(files))))]
    if is_complete:
        with suppress(OSError):
            os.makedirs(os.path.dirname(path), exist_ok=True)
            with open(path, "w") as out:
                json.dump({key: found}, out)
    return found


def _series_of(files: Sequence[Location]) -> tuple[list[Series], bool]:
    """Also says whether every file could be parsed. One that could not stays alone, and fails when it is opened."""
    from resizecli.formats.dicom.tags import DicomFile

    alone, is_complete = list[Series](), True
    # A series may hold a localiser, or several stacks of slices at different angles.
    stacks: dict[tuple[str, str], dict[tuple[float, ...], list[int]]] = {}
    for at, location in enumerate(files):
        try:
            file = DicomFile(location, identity_only=True)
            uid, direction = file.text("SeriesInstanceUID"), file.numbers("ImageOrientationPatient", 6)
            if not file.numbers("Rows") and not file.should_have_pixels:
                continue
            if uid and direction and file.numbers("Rows") and file.numbers("ImagePositionPatient") and file.count == 1:
                number = f"{file.number('SeriesNumber', 0):.0f}"
                kind = f"{uid} {file.numbers('Rows')} {file.numbers('Columns')} {'LOCALIZER' in file.text('ImageType')}"
                known = stacks.setdefault((number, kind), {})
                alike = next((each for each in known if dist(each, direction) < _SAME_DIRECTION), direction)
                known.setdefault(alike, []).append(at)
                continue
        except Exception:
            is_complete = False
        alone.append(("", [at]))
    found = [(*key, direction, members) for key, known in stacks.items() for direction, members in known.items()]
    uses = Counter(number for number, *_, members in found if len(members) > 1)
    # A hash, unlike a count, still names the same series after others have been added.
    return [
        (number + f"-{xxh3_64_hexdigest(f'{kind}{direction}'.encode())[:6]}" * (uses[number] > 1), members)
        for number, kind, direction, members in found
    ] + alone, is_complete
