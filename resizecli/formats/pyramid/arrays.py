"""What each kind of pyramid file gives its reader, and how an array that was saved again is fitted to its place."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from resizecli.errors import FormatError, RequestError, ResizeError
from resizecli.formats.catalog import FORMATS
from resizecli.formats.common.content import unreadable
from resizecli.formats.common.documents import FieldError
from resizecli.formats.reader import Reader
from resizecli.image.lazy import Arranged, LazyArray, Stored
from resizecli.ops.pyramid.scheme import PyramidArray, Scheme


class Container(NamedTuple):
    """An open pyramid. A row of the catalogue that holds only pyramids gives one from `open_pyramid`."""

    manifest: Any  # As JSON gave it.
    find: Callable[[Scheme, PyramidArray, str], LazyArray]  # Its last argument is the source's axes.
    streaming: Sequence[bool]  # Once the arrays are found: whether each of their files is read by region.
    notes: Sequence[str] = ()  # Once the arrays are found: warnings for the user.


def fitted(reader: Reader, series: int, part: PyramidArray, axes: str) -> LazyArray:
    """A series with the part's axes, if it has its size. Formats drop, add, rename and reorder axes as they must."""
    header = reader.headers[series]
    # A fresh array for each read, so that a picture that is decoded whole is not kept.
    array = Stored(lambda region: reader.array(series)[region], header.shape, header.dtype, reader.grain(series))
    found = [axis for axis, length in enumerate(header.shape) if length > 1]
    wanted = [axis for axis, length in enumerate(part.shape) if length > 1]
    if FORMATS[reader.format].names_axes:
        letters = header.axes if "C" in axes or header.shape[-1] > 1 else header.axes.replace("C", "S")
        by_letter = {letters[axis]: axis for axis in found}
        if by_letter.keys() == {axes[axis] for axis in wanted}:
            found = [by_letter[axes[axis]] for axis in wanted]
    if [header.shape[axis] for axis in found] != [part.shape[axis] for axis in wanted]:
        return array
    return Arranged(array, tuple(map(dict(zip(wanted, found, strict=True)).get, range(len(axes)))))


def missing(part: PyramidArray, detail: str = "") -> FormatError:
    return FormatError(f"{part.name} is missing{detail}", "put it back; to leave a band out, give it a gain of 0")


@contextmanager
def reading() -> Iterator[None]:
    """Blame the pyramid for whatever goes wrong."""
    try:
        yield
    except RequestError as error:
        raise FormatError(error.message, error.hint) from error
    except FieldError as error:
        raise damaged(str(error)) from error
    except Exception as error:
        raise unreadable("pyramid", error) from error


def damaged(cause: str) -> FormatError:
    return FormatError(f"the pyramid's manifest is damaged: {cause}", "undo the edit, or make the pyramid again")


@contextmanager
def naming(path: str) -> Iterator[None]:
    """Say which file is at fault, where it is not the source."""
    try:
        yield
    except ResizeError as error:
        raise FormatError(f"{path}: {error.message}", error.hint) from error
