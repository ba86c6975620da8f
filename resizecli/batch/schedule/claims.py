"""Who writes where. Every output is claimed before anything is written, so that a clash can be refused."""

import os
import unicodedata
from collections.abc import Container
from contextlib import suppress
from functools import cached_property

from resizecli.batch.job import NamedRequest
from resizecli.batch.output import temporaries
from resizecli.errors import RequestError
from resizecli.locations import Location, local
from resizecli.locations.local import LocalFile, files_of

Claim = tuple[str, str, NamedRequest]  # The output's path, the source's path and the request.


class OutputFolder:
    def __init__(self, prefix: str) -> None:
        self.real = local.join(local.realpath(prefix), "")
        self.names: list[str] = []  # What it held when it was first met.
        with suppress(OSError):  # It is missing, or unusable in a way that writing will report.
            self.names = os.listdir(self.real)

    @cached_property
    def folded_names(self) -> set[str]:
        return set(map(_fold, self.names))


class Claims:
    def __init__(self) -> None:
        self._folders: dict[str, OutputFolder] = {}
        # By the hash of the folded real path, which takes less memory; or, where that is taken, by the real path.
        self._claims: dict[int | str, Claim] = {}
        self._merges: dict[tuple[str, bool], bool] = {}
        self._replaced: list[LocalFile] = []
        self.inputs: list[Location] = []
        self.clashes: list[tuple[Claim, Claim]] = []

    def folder(self, prefix: str) -> OutputFolder:
        if prefix not in self._folders:
            self._folders[prefix] = OutputFolder(prefix)
        return self._folders[prefix]

    def claim(self, path: str, source: str, request: NamedRequest) -> bool:
        """Claim a path. False if it is taken: by this very result, or by another, which is noted as a clash."""
        parent, slash, name = path.rpartition("/")
        real = (self._folders.get(parent + slash) or self.folder(parent + slash)).real + name
        claim = path, source, request
        first = self._claims.setdefault(hash(_fold(real)), claim)
        if first is not claim and not self._is_one_path(self._real(first[0]), real):
            first = self._claims.setdefault(real, claim)
        if first is not claim and not _is_same_result(first, claim):
            self.clashes.append((first, claim))
        return first is claim

    def existing(self, path: str) -> LocalFile | None:
        """Find the file at an output's path, and note that it must not be an input."""
        prefix = local.prefix_of(path)
        folder = self.folder(prefix)
        found = folder.names and _fold(path[len(prefix) :]) in folder.folded_names and path != "-" and local.whole(path)
        if found:
            self._replaced.append(found)
        return found or None

    def request_at(self, path: str) -> NamedRequest:
        """Find the request that claimed a path."""
        real = self._real(path)
        return (self._claims.get(real) or self._claims[hash(_fold(real))])[2]

    def is_needed(self, file: LocalFile) -> bool:
        """Whether a file is an output or an input of this run."""
        real = self._real(file.path)
        claim = self._claims.get(real) or self._claims.get(hash(_fold(real)))
        return bool(claim and self._is_one_path(self._real(claim[0]), real)) or self._input_at(file) is not None

    def refuse_inputs(self, spared: Container[str]) -> None:
        """Raise if an output would replace an input. The `spared` outputs fail by themselves."""
        for output in self._replaced:
            if output.path not in spared and (found := self._input_at(output)):
                hint = "choose another OUT, or pass --in-place instead of -o to replace the sources"
                if found.resolved().startswith(output.resolved() + "/"):
                    raise RequestError(f"the output {output.path} holds the input {found.path}", "choose another OUT")
                raise RequestError(f"the output {output.path} is the input {found.path}", hint)

    def sweep(self) -> None:
        """Clear what killed runs left in the output folders."""
        for folder in self._folders.values():
            temporaries.sweep(folder.real, folder.names)

    def _input_at(self, file: LocalFile) -> Location | None:
        """Find the input that a file is, or that a store holds."""
        if found := self._inputs_by_identity.get(file.identity):
            return found
        real = self._real(file.path)
        if file.is_folder:
            return self._inputs_by_ancestor.get(file.resolved())
        # exFAT and SMB may give each spelling of a name an inode of its own.
        alike = self._inputs_by_size_and_time.get((file.size, file.modified, _fold(os.path.basename(real))), ())
        return next((each for each in alike if self._is_one_path(each.resolved(), real)), None)

    @cached_property
    def _inputs_by_identity(self) -> dict[object, Location]:
        return {file.identity: file for each in self.inputs for file in files_of(each)}

    @cached_property
    def _inputs_by_size_and_time(self) -> dict[tuple[int, int, str], list[Location]]:
        found: dict[tuple[int, int, str], list[Location]] = {}
        for each in (file for source in self.inputs for file in files_of(source)):
            found.setdefault((each.size, each.modified, _fold(each.path.rpartition("/")[2])), []).append(each)
        return found

    @cached_property
    def _inputs_by_ancestor(self) -> dict[str, Location]:
        found = {}
        for each in {local.prefix_of(each.path): each for each in self.inputs}.values():
            folder = os.path.dirname(each.resolved())
            while folder not in found:
                found[folder], folder = each, os.path.dirname(folder)
        return found

    def _real(self, path: str) -> str:
        prefix = local.prefix_of(path)
        return self.folder(prefix).real + path[len(prefix) :]

    def _is_one_path(self, first: str, second: str) -> bool:
        """Ask the file system whether two real paths are one, where only letter case or composition differs."""
        if first == second or _fold(first) != _fold(second):
            return first == second
        folder = local.slashed(os.path.commonpath([first, second]))
        one, other = (path[len(folder) :].lstrip("/").partition("/")[0] for path in (first, second))
        while not os.path.isdir(folder):
            folder = os.path.dirname(folder)
        question = folder, one.lower() == other.lower()
        if question not in self._merges:
            self._merges[question] = _merges(folder, one, other)
        return self._merges[question]


def _is_same_result(first: Claim, second: Claim) -> bool:
    (_, source, one), (_, other_source, other) = first, second
    same_source = source == other_source or local.realpath(source) == local.realpath(other_source)
    return same_source and (one.request, one.page) == (other.request, other.page)


def _fold(path: str) -> str:
    return path.lower() if path.isascii() else unicodedata.normalize("NFC", path.casefold())


def _merges(folder: str, one: str, other: str) -> bool:
    """Whether a folder takes two names for one. If neither is there, a hidden folder is made to find out."""
    with suppress(OSError):
        if listed := {one, other} & set(os.listdir(folder)):
            return any(os.path.lexists(local.join(folder, name)) for name in {one, other} - listed)
    probe = temporaries.name_beside(local.join(folder, ""))
    try:
        os.makedirs(local.join(probe, one))
        return os.path.lexists(local.join(probe, other))
    except OSError:
        return False  # Nothing can be written there either.
    finally:
        temporaries.remove(probe)
