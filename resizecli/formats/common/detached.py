"""The target of a writer whose header goes in a file of its own."""

from typing import Any, BinaryIO


class Detached:
    """It is written like the data file. The writer sets `header`, which must name that file."""

    stream: BinaryIO
    header: bytes

    def __init__(self, name: str) -> None:
        self.name = name

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "stream"), name)
