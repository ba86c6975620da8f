"""Who writes where. Every output is claimed before anything is written, so that a clash can be refused."""

import os
import stat
import sys
from contextlib import suppress
from typing import NamedTuple

from resizecli.batch.output import temporaries
from resizecli.batch.schedule.job import NamedRequest
from resizecli.batch.schedule.sources import status_of
from resizecli.errors import RequestError

_IGNORES_CASE = sys.platform in ("darwin", "win32")


class Folder(NamedTuple):
    real: str
    present: set[str]  # What it held when it was first met.
    claimed: dict[str, tuple[str, NamedRequest]]


class Claims:
    def __init__(self, one_file: bool) -> None:
        self._one_file = one_file
        self._spelled: dict[str, Folder] = {}
        self._real: dict[str, Folder] = {}
        # By device and inode, which see through links.
        self._inputs: dict[int, str] = {}
        self._existing: dict[int, str] = {}
        self._stores: list[str] = []

    def add_input(self, path: str, status: os.stat_result) -> None:
        self._inputs[status.st_dev << 64 | status.st_ino] = path

    def add_slices(self, folder: str) -> None:
        with suppress(OSError), os.scandir(folder) as entries:  # Reading the stack will report a failure.
            for entry in entries:
                if entry.is_file():
                    self.add_input(entry.path, entry.stat())

    def folder(self, prefix: str) -> Folder:
        if prefix not in self._spelled:
            real = os.path.realpath(prefix)
            if real not in self._real:
                try:
                    names = os.listdir(real)
                except OSError:  # Missing, or unusable in a way that writing will report.
                    names = []
                self._real[real] = Folder(real, {*map(str.casefold, names)} if _IGNORES_CASE else set(names), {})
            self._spelled[prefix] = self._real[real]
        return self._spelled[prefix]

    def claim(self, path: str, source: str, variant: NamedRequest) -> os.stat_result | bool:
        """The status of the file already there; else True; or False if this very result is claimed already."""
        parent, slash, name = path.rpartition("/")
        if _IGNORES_CASE:
            name = name.casefold()
        _, present, claimed = self._spelled.get(parent + slash) or self.folder(parent + slash)
        if name in claimed:
            self._refuse_unless_same(path, claimed[name], (source, variant))
            return False
        claimed[name] = source, variant
        if name not in present or path == "-":
            return True
        try:
            status = os.stat(path)
            if stat.S_ISDIR(status.st_mode):
                self._stores.append(path)
                status = status_of(path)
        except OSError:
            return True
        self._existing[status.st_dev << 64 | status.st_ino] = path
        return status

    def refuse_inputs(self) -> None:
        hint = "choose another OUT, or pass --in-place instead of -o to replace the sources"
        for node in sorted(self._existing.keys() & self._inputs.keys())[:1]:
            raise RequestError(f"the output {self._existing[node]} is the input {self._inputs[node]}", hint)
        if self._stores:
            stores = {os.path.realpath(path): path for path in self._stores}
            for path in {os.path.dirname(path): path for path in self._inputs.values()}.values():
                folder = os.path.realpath(path)
                while folder != (folder := os.path.dirname(folder)):
                    if folder in stores:
                        raise RequestError(f"the output {stores[folder]} holds the input {path}", "choose another OUT")

    def sweep(self) -> None:
        """Clear what killed runs left in the output folders."""
        for folder in self._real.values():
            temporaries.sweep(os.path.join(folder.real, ""), folder.present)

    def _refuse_unless_same(self, path: str, first: tuple[str, NamedRequest], second: tuple[str, NamedRequest]) -> None:
        same_source = first[0] == second[0] or os.path.realpath(first[0]) == os.path.realpath(second[0])
        if same_source and (first[1].request, first[1].page) == (second[1].request, second[1].page):
            return
        differing = [name for name, value in first[1].fields.items() if value != second[1].fields.get(name)]
        if self._one_file:
            hint = "for several results, make OUT a folder or a template such as 'out/{stem}-{width}.jpg'"
        elif same_source:
            hint = f"put {' or '.join(f'{{{name}}}' for name in differing or ['width'])} in OUT"
        elif os.path.basename(first[0]) == os.path.basename(second[0]):
            hint = "keep their folders apart with --root, and with {dir} in a template"
        else:
            hint = "rename one, leave one out with --exclude, or use both {stem} and {ext} in a template"
        a, b = (
            source + "".join(f" ({name} {variant.fields[name]})" for name in differing[:1] if same_source)
            for source, variant in (first, second)
        )
        where = "standard output" if path == "-" else path
        raise RequestError(f"{a} and {b} would both be written to {where}", hint)
