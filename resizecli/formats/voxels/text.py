"""The text headers of NRRD and MetaImage, and the data file that one may name. NumPy is not imported."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import BinaryIO, NamedTuple

from resizecli.errors import FormatError
from resizecli.locations import Location, local
from resizecli.locations.sets import FileSet

HINT = "restore the file from its source, or export it again"
_LONGEST = 1 << 24  # Bytes. A diffusion scan lists every gradient, and a segmentation every segment.


class TextHeader(NamedTuple):
    fields: dict[str, str]  # NRRD's names are in lower case, without spaces.
    pairs: dict[str, str]  # NRRD's `key:=value` lines.
    data_name: str | None  # None if the voxels follow the header.

    def numbers(self, name: str, count: int, default: float | None = None) -> list[float]:
        if name not in self.fields and default is not None:
            return [default] * count
        with suppress(ValueError):
            if len(found := [float(word) for word in re.findall(r"[^\s(),]+", self.fields.get(name, ""))]) == count:
                return found
        raise self.wrong(name, f"{count} numbers" if count > 1 else "a number")

    def integers(self, name: str, count: int, least: int, default: int | None = None) -> list[int]:
        found = self.numbers(name, count, default)
        if not all(least <= number < 2**53 and number % 1 == 0 for number in found):
            raise self.wrong(name, f"whole and at least {least}")
        return list(map(int, found))

    def wrong(self, name: str, wanted: str) -> FormatError:
        stated = repr(self.fields[name][:80]) if name in self.fields else "missing"
        return FormatError(f"its header's {name} is {stated}, and should be {wanted}", HINT)


def parse(stream: BinaryIO) -> TextHeader:
    """Read either kind of header, and leave the stream at its end."""
    fields, pairs = dict[str, str](), dict[str, str]()
    is_nrrd = stream.read(4) == b"NRRD"
    stream.readline(80) if is_nrrd else stream.seek(0)
    while "ElementDataFile" not in fields and (raw := stream.readline(_LONGEST)):
        if stream.tell() > _LONGEST or b"\0" in raw:
            raise FormatError("its header has no end", HINT)
        line = raw.decode(errors="surrogateescape").removeprefix("\ufeff").rstrip("\r\n")
        if not is_nrrd:
            name, _, value = line.partition("=")
            fields[name.strip()] = value.strip()
        elif not line:
            break
        elif match := re.fullmatch(r"([^#].*?):(=| )(.*)", line):
            if match[2] == "=":
                pairs[match[1]] = match[3]
            else:
                fields[match[1].lower().replace(" ", "")] = match[3].strip()
    if not is_nrrd and "ElementDataFile" not in fields:
        raise FormatError("its header ends before ElementDataFile", HINT)
    data_name = fields.get("datafile" if is_nrrd else "ElementDataFile")
    return TextHeader(fields, pairs, None if not is_nrrd and str(data_name).upper() == "LOCAL" else data_name)


def data_file(source: Location, name: str) -> local.LocalFile:
    """A header comes from anywhere, so it may not have just any file of this machine read into a result."""
    if re.fullmatch(r"LIST( .*)?|.*%\d*d.*( +-?\d+){3,4}", name):
        raise FormatError("its voxels are spread over a list of files, which is not read", "save it as one file")
    if not source.is_file:
        raise FormatError(f"its voxels are in {name}, which a pipe cannot bring", "name the header file instead")
    path = local.join(os.path.dirname(source.path), name)
    folders = (local.realpath(os.path.dirname(source.path)), os.path.dirname(source.resolved()))
    if not local.realpath(path).startswith(tuple(local.join(folder, "") for folder in folders)):
        raise FormatError(
            f"its data file {name} is outside the header's folder",
            "move the data beside the header, and correct the name there",
        )
    if not os.path.isfile(path):
        raise FormatError(f"its data file {name} is missing", "keep a header and its data together")
    return local.at(path)


def gather(files: Sequence[Location]) -> Iterator[Location]:
    """Each header with any data file. A faulty header stays alone, and fails when it is opened."""
    for file in files:
        with suppress(OSError, FormatError), file.open() as stream:
            if name := parse(stream).data_name:
                file = FileSet(file.path, (file, data_file(file, name)))
        yield file
