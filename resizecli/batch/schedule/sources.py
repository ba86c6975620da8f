"""Find the files that a run takes: folders walked in sorted order, lists, patterns and pipes."""

import os
import re
import sys
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from functools import cache
from glob import glob
from importlib import import_module
from typing import NamedTuple

from resizecli.batch.events import Outcome
from resizecli.batch.output import journal
from resizecli.batch.output.stores import MARKERS
from resizecli.batch.schedule.earlier import EarlierOutputs, Recorded
from resizecli.batch.settings import Selection
from resizecli.errors import RequestError, ResizeError
from resizecli.formats.catalog import FOLDER_SUFFIXES, PICTURE_FORMATS, Format, format_for_suffix, split_suffix
from resizecli.locations import Location, Piped, is_url, local, locate, refuse_url, shown
from resizecli.locations.globs import Globs
from resizecli.locations.local import as_prefix, files_of, prefix_of

IMAGE_SUFFIXES = frozenset(suffix for row in PICTURE_FORMATS for suffix in row.suffixes)
_GATHERED = frozenset(suffix for row in PICTURE_FORMATS if row.gathers for suffix in row.suffixes)
_BY_CONTENT = [row for row in PICTURE_FORMATS if row.by_content]
_HEAD_BYTES = 132  # Enough for their signatures.
EARLIER_OUTPUTS = "from earlier runs"  # Counted beside the suffixes of the files passed over.
_ENDINGS_OF_DOUBLES = {suffix.rpartition(".")[2] for suffix in IMAGE_SUFFIXES if suffix.count(".") > 1}
# Thumbnail caches, snapshots and recycle bins: Synology's, QNAP's, NetApp's, Windows's and those in a Mac's zip files.
_SYSTEM_FOLDERS = frozenset({
    "@eadir", "#recycle", "#snapshot", "@sharesnap", "@recycle", "@recently-snapshot", "@transcode", "~snapshot",
    "$recycle.bin", "recycler", "system volume information", "__macosx", "lost+found",
})  # fmt: skip


class Place(NamedTuple):
    """Where the sources of one folder are."""

    folder: str  # From the source folder: "" or "a/b/".
    real: str  # Without links, as a prefix. Empty for a pipe.
    base: str | None = None  # The source folder, if they were found in one.


class Source(NamedTuple):
    location: Location
    place: Place
    stem: str
    suffix: str


Found = Source | Outcome
_Loose = dict[Format, list[Location]]  # Files of one folder that are still to be gathered into sources.


class _Visit(NamedTuple):
    """A folder that a walk is in."""

    location: Location
    place: Place
    entries: Iterator[tuple[str, bool]]  # Those still to come: a name, and whether it is a folder.
    journals: list[Recorded]
    loose: _Loose


class Finder:
    """With `stack`, a folder that holds pictures is one source."""

    def __init__(
        self,
        selection: Selection,
        stack: bool = False,
        suffixes: Collection[str] = IMAGE_SUFFIXES,
        earlier: EarlierOutputs | None = None,
    ) -> None:
        self._selection, self._stack, self._suffixes, self._earlier = selection, stack, suffixes, earlier
        self._included, self._excluded = Globs(selection.include), Globs(selection.exclude)
        self._place_of, self._remote_place = cache(self._place), cache(Place)
        self._single = set(suffixes) - _GATHERED  # A file with such a suffix is a source by itself.
        self._named: dict[Place, _Loose] = {}
        self._others: set[str] = set()  # Unknown suffixes whose first file was of no format that is found by content.
        self.has_urls = False
        self.passed_over: Counter[str] = Counter()  # Files, by suffix.

    def take_too(self, suffixes: Collection[str]) -> None:
        self._single.update(suffixes)

    def find(self) -> Iterator[Found]:
        """Yield each source in order, or the failure to reach it."""
        selection = self._selection
        if not selection.sources and selection.files_from is None:
            raise RequestError("no SOURCE is given", "name a file or a folder, or pass --files-from")
        if [*selection.sources, selection.files_from].count("-") > 1:
            raise RequestError("standard input is asked for twice", "give - only once")
        refuse_url(selection.files_from or "")
        listed = [] if selection.files_from is None else list(_listed(selection.files_from, selection.null))
        remote = self._look_up([name for name in (*selection.sources, *listed) if "://" in name and is_url(name)])
        for name in map(local.as_typed, selection.sources):
            if name in remote:
                yield from remote[name]
                continue
            is_pattern = re.search(r"[*?[]", name) and not os.path.lexists(name)
            yield from self._expand(name) if is_pattern else self._take(name)
        for name in listed:
            yield from remote[name] if name in remote else self._take("./-" if name == "-" else local.as_typed(name))
        for place, loose in self._named.items():
            yield from self._gather(place, loose)

    def _look_up(self, urls: list[str]) -> dict[str, list[Found]]:
        """Find what each URL gives. They are all asked about at once."""
        if not urls:
            return {}
        if self._stack:
            raise RequestError(f"--stack reads local folders, and {shown(urls[0])} is a URL", "copy the slices here")
        from resizecli.batch.schedule.urls import look_up  # Only a URL needs it.

        self.has_urls, found = True, dict[str, list[Found]]()
        for url, entries in look_up(urls, self._selection.root).items():
            found[url] = [Outcome.failure(shown(url), None, entries)] if isinstance(entries, Exception) else []
            for location, folder, name, is_named in () if isinstance(entries, Exception) else entries:
                (stem, suffix), names = split_suffix(name), folder.split("/")
                if not (is_named or suffix.lower() in self._single):
                    self.passed_over[suffix.lower()] += 1
                elif self._is_wanted(folder + name) and not any(
                    each.lower() in _SYSTEM_FOLDERS or self._excluded.match("/".join(names[: depth + 1]))
                    for depth, each in enumerate(names[:-1])
                ):
                    place = self._remote_place(folder, prefix_of(location.path), None if is_named else shown(url))
                    found[url].append(Source(location, place, stem, suffix))
        return found

    def _expand(self, pattern: str) -> Iterator[Found]:
        """Take what a pattern matches, but not what a walk would pass over."""
        matches = sorted(local.without_slash(local.slashed(path)) for path in glob(pattern, recursive=True))
        if not matches:
            error = ResizeError("no file has that name or matches that pattern", "check the path")
            yield Outcome.failure(pattern, None, error)
        top = prefix_of(re.split(r"[*?[]", pattern)[0])

        @cache
        def journals_for(prefix: str) -> list[Recorded]:
            parent, name = os.path.split(prefix[:-1])
            above = _below(journals_for(as_prefix(parent)), name) if len(prefix) > len(top) else None
            return self._journals_for(_real_prefix(prefix), os.path.exists(prefix + journal.NAME), above)

        walked: set[str] = set()
        for path in matches:
            parent, name = os.path.split(path)
            is_folder = os.path.isdir(path)
            if is_folder:
                walked.add(path)
            # `**` gives a folder and then all that is in it.
            if parent in walked or not _SYSTEM_FOLDERS.isdisjoint(path[len(top) :].lower().split("/")):
                continue
            suffix = split_suffix(name)[1].lower()
            if not (is_folder or suffix in self._single or self._gatherer(path, suffix)):
                self.passed_over[suffix] += 1
            elif not (is_folder and self._is_output_folder(_real_prefix(path))):
                yield from self._take(path, journals_for(prefix_of(path)) if len(path) > len(top) else None)

    def _take(self, path: str, journals: list[Recorded] | None = None) -> Iterator[Found]:
        """Take a path that the user named, whatever its suffix. `journals` are given for the match of a pattern."""
        try:
            location = locate(path)
            parent, name = os.path.split(location.path)
            if location.is_folder and not name.lower().endswith(FOLDER_SUFFIXES):
                if MARKERS.isdisjoint(location.listing()):
                    place = Place(self._under_root(path), _real_prefix(path), as_prefix(path))
                    yield from self._walk(location, place, None if journals is None else _below(journals, name))
                    return
                name += FOLDER_SUFFIXES[0]  # An image within a store, such as plate.zarr/A/1/0, has no suffix.
            if isinstance(location, Piped):
                yield Source(location, Place("", ""), *split_suffix("stdin" if path == "-" else name))
                return
            place = self._place_of(parent)
            if self._is_wanted(place.folder + name) and not self._excluded.match(location.path):
                location = location.stamped() if location.is_folder else location
                if journals and self._is_earlier_output(journals, name, location):
                    return
                stem, suffix = split_suffix(name)
                if suffix.lower() not in self._single and (row := self._gatherer(path, suffix.lower(), named=True)):
                    self._named.setdefault(place, {}).setdefault(row, []).append(location)
                else:
                    yield Source(location, place, stem, suffix)
        except (OSError, RequestError) as error:
            yield Outcome.failure(path, None, error)

    def _walk(self, top: Location, place: Place, journals: list[Recorded] | None) -> Iterator[Found]:
        """A rerun spends much of its time here. There is no recursion, since a tree may be a thousand deep."""
        visits: list[_Visit] = []
        yield from self._enter(top, place, journals, visits)
        filters = bool(self._included or self._excluded)
        known: dict[str, str] = {}  # The wanted suffixes met so far, by what follows their last dot.
        while visits:
            folder, place, entries, journals, loose = visits[-1]
            for name, is_folder in entries:
                stem, _, ending = name.rpartition(".")
                if not (stem and (suffix := known.get(ending))):
                    stem, suffix = split_suffix(name)
                    if suffix.lower() not in self._single:
                        if not is_folder:
                            if suffix.lower() in self._others:
                                self.passed_over[suffix.lower()] += 1
                            else:
                                yield from self._set_aside(name, suffix.lower(), visits[-1])
                            continue
                        suffix = ""
                    elif ending.lower() not in _ENDINGS_OF_DOUBLES:
                        known[ending] = suffix
                try:
                    if is_folder and suffix.lower() not in FOLDER_SUFFIXES:
                        yield from self._descend(name, visits)
                        break
                    if filters and not self._is_wanted(place.folder + name):
                        continue
                    location = folder.child(name).stamped() if is_folder else folder.child(name)
                    if (is_folder or location.is_file) and not (
                        journals and self._is_earlier_output(journals, name, location)
                    ):
                        yield tuple.__new__(Source, (location, place, stem, suffix))  # 0.3 µs less than Source().
                except OSError as error:
                    yield Outcome.failure(as_prefix(folder.path) + name, None, error)
            else:
                visits.pop()
                if loose:
                    yield from self._gather(place, loose)

    def _gatherer(self, path: str, suffix: str, named: bool = False) -> Format | None:
        """Find the format that gathers a file. Scanners give files no suffix, or numbers; of any other suffix, only
        the first file is opened, so that captions and raw photographs do not slow a walk."""
        if suffix in self._suffixes:
            return format_for_suffix(suffix)
        if self._suffixes is not IMAGE_SUFFIXES or (suffix in self._others and not named) or not os.path.isfile(path):
            return None
        with suppress(OSError), open(path, "rb", buffering=0) as file:
            head = file.read(_HEAD_BYTES)
            for row in _BY_CONTENT:
                if re.match(row.signature or b"", head, re.DOTALL):
                    return row
        if suffix[1:2].isalpha():
            self._others.add(suffix)
        return None

    def _set_aside(self, name: str, suffix: str, visit: _Visit) -> Iterator[Found]:
        path = as_prefix(visit.location.path) + name
        if not (row := self._gatherer(path, suffix)):
            self.passed_over[suffix] += 1
        elif not self._excluded.match(visit.place.folder + name):
            try:
                file = visit.location.child(name)
                if file.is_file and not (visit.journals and self._is_earlier_output(visit.journals, name, file)):
                    visit.loose.setdefault(row, []).append(file)
            except OSError as error:
                yield Outcome.failure(path, None, error)

    def _gather(self, place: Place, loose: _Loose) -> Iterator[Found]:
        """--include may choose among the files, or else among the sources that they make."""
        for row, files in loose.items():
            files = list({file.path: file for file in files}.values())
            chosen = [file for file in files if self._is_wanted(place.folder + os.path.basename(file.path))]
            files, folder, taken = chosen or files, prefix_of(files[0].path), set[str]()
            for location in _gathered(row, files):
                taken.update(file.path for file in files_of(location))
                where, name = place, os.path.basename(location.path)
                if prefix_of(location.path) != folder:  # It is named after its folder, and stands in for it.
                    where = Place(prefix_of(place.folder[:-1]), prefix_of(place.real[:-1]), place.base)
                stem, suffix = split_suffix(name)
                if suffix.lower() not in row.suffixes:
                    stem, suffix = name, row.suffixes[0]
                if not self._excluded.match(where.folder + name) and (chosen or self._is_wanted(where.folder + name)):
                    yield Source(location, where, stem, suffix)
            given = {file.path for file in files}
            self.passed_over[f"{row.title} without pixels"] += len(given - taken)
            self.passed_over.subtract(split_suffix(os.path.basename(path))[1].lower() for path in taken - given)

    def _descend(self, name: str, visits: list[_Visit]) -> Iterator[Found]:
        parent, place, _, journals, _ = visits[-1]
        if name.lower() in _SYSTEM_FOLDERS or self._excluded.match(place.folder + name):
            return
        folder, real = parent.child(name), f"{place.real}{name}/"
        if local.islink(folder.path):
            real = _real_prefix(folder.path)
            if any(visit.place.real.startswith(real) for visit in visits):  # It would go round for ever.
                return
        if not self._is_output_folder(real):
            inner = Place(f"{place.folder}{name}/", real, place.base)
            yield from self._enter(folder, inner, _below(journals, name), visits)

    def _enter(
        self, folder: Location, place: Place, above: list[Recorded] | None, visits: list[_Visit]
    ) -> Iterator[Found]:
        """Add a visit of the folder, or yield it as a stack of slices."""
        try:
            listing = folder.listing()
            journals = self._journals_for(place.real, journal.NAME in listing, above)
            names = sorted([name for name in listing if name[0] != "."])
            slices = (
                self._slices(folder, place, [it for it in names if not listing[it]], journals) if self._stack else []
            )
            if not slices:
                entries = zip(names, map(listing.__getitem__, names), strict=True)
                visits.append(_Visit(folder, place, entries, journals, {}))
                return
            parent, name = prefix_of(place.folder[:-1]), os.path.basename(local.abspath(folder.path))
            if not self._excluded.match(parent + name) and any(map(self._is_wanted, [parent + name, *slices])):
                yield Source(folder.stamped(), Place(parent, prefix_of(place.real[:-1]), place.base), name, "")
        except OSError as error:
            yield Outcome.failure(local.join(folder.path, ""), None, error)

    def _slices(self, folder: Location, place: Place, names: list[str], journals: list[Recorded]) -> list[str]:
        return [
            place.folder + name
            for name in names
            if (suffix := split_suffix(name)[1].lower()) in self._suffixes
            and not any(suffix in row.suffixes for row in _BY_CONTENT)  # These say themselves how they stack.
            and not self._excluded.match(place.folder + name)
            and not (journals and self._is_earlier_output(journals, name, folder.child(name)))
        ]

    def _journals_for(self, real: str, has_journal: bool, above: list[Recorded] | None) -> list[Recorded]:
        return self._earlier.journals_for(real, has_journal, above) if self._earlier else []

    def _is_output_folder(self, real: str) -> bool:
        return self._earlier is not None and real == self._earlier.own_folder

    def _is_earlier_output(self, journals: list[Recorded], name: str, file: Location) -> bool:
        found = self._earlier is not None and self._earlier.includes(journals, name, file)
        self.passed_over[EARLIER_OUTPUTS] += found
        return found

    def _is_wanted(self, relative: str) -> bool:
        return not self._excluded.match(relative) and (not self._included or self._included.match(relative))

    def _place(self, folder: str) -> Place:
        return Place(self._under_root(folder), _real_prefix(folder))

    def _under_root(self, folder: str) -> str:
        if (root := self._selection.root) is None:
            return ""
        for form in (local.abspath, local.realpath):
            relative = local.relpath(form(folder), form(root))
            if relative.split("/")[0] != ".." and not os.path.isabs(relative):
                return as_prefix(relative)
        raise RequestError(f"it is outside --root {root}", "give a --root that holds every source")


def with_its_data(file: Location) -> Location:
    """A file that an option names, with any data file that its header names."""
    row = format_for_suffix(split_suffix(file.path)[1])
    return next(iter(_gathered(row, [file]))) if row and row.gathers and not row.by_content else file


def _gathered(row: Format, files: list[Location]) -> Iterable[Location]:
    return import_module(f"resizecli.formats.{row.gathers}").gather(files)


def _below(journals: list[Recorded], name: str) -> list[Recorded]:
    return [each._replace(folder=f"{each.folder}{name}/") for each in journals]


def _real_prefix(folder: str) -> str:
    return local.join(local.realpath(folder), "")


def _listed(path: str, null: bool) -> Iterator[str]:
    try:
        if path == "-":
            content = sys.stdin.buffer.read()
        else:
            with open(path, "rb") as file:
                content = file.read()
    except OSError as error:
        raise RequestError(f"--files-from {path}: {error.strerror}", "check the path") from None
    if content.startswith(b"\xff\xfe") and b"\0" in content and not null:  # As PowerShell's > writes.
        content = content.decode("utf-16", "replace").encode()
    if not null and b"\0" in content:
        raise RequestError(f"--files-from {path} holds NUL bytes", "pass -0 if they separate the names")
    names = content.split(b"\0") if null else content.removeprefix(b"\xef\xbb\xbf").splitlines()
    return map(local.fsdecode, filter(None, names))
