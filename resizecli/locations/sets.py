"""Several files that are one source: a header and its data, or a series of slices."""

import os
from collections.abc import Sequence
from typing import BinaryIO, Self

from xxhash import xxh3_64_hexdigest

from resizecli.locations import local
from resizecli.locations.base import Location


class FileSet(Location):
    """It opens as its first file, which so decides the format. It has their total size and latest time."""

    __slots__ = ("members",)
    is_file = True

    def __init__(self, path: str, members: Sequence[Location]) -> None:
        self.path, self.members, self.identity, self.known_digest = path, tuple(members), members[0].identity, None
        self.size, self.modified = sum(each.size for each in members), max(each.modified for each in members)

    @property
    def stamp(self) -> str:
        return xxh3_64_hexdigest(" ".join([each.stamp for each in self.members]).encode())

    def open(self, buffered: bool = True) -> BinaryIO:
        return self.members[0].open(buffered)

    def stamped(self) -> Self:
        return type(self)(self.path, [each.stamped() for each in self.members])

    def absolute(self) -> Self:
        return type(self)(local.join(os.getcwd(), self.path), [each.absolute() for each in self.members])

    def resolved(self) -> str:
        return self.members[0].resolved()

    def note_content(self, content: bytes) -> None:
        """The content of one file says too little."""

    def _hash(self) -> str:
        return xxh3_64_hexdigest(" ".join([each.digest() for each in self.members]).encode())
