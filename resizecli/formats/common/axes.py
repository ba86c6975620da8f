"""Names for the axes of arrays, as formats that store any number of them need."""

from resizecli.errors import FormatError
from resizecli.image.header import Header
from resizecli.image.lazy import Shape


def guess_axes(shape: Shape) -> str:
    """The axes of an array that does not name them."""
    if not 2 <= len(shape) <= 6 or 0 in shape:
        raise FormatError(f"an array of shape {shape} is no picture or volume", "it needs 2 to 6 axes, none empty")
    narrow = shape[-1] <= 4
    return ("YX", "YXS" if narrow else "ZYX", "ZYXS", "TZYXS" if narrow else "TCZYX", "TCZYXS")[len(shape) - 2]


def named_axes(header: Header, letters: str, format_name: str) -> str:
    """The leading axes as some of `letters`. Pages and other axes take the letters left over, in that order."""
    lead = header.axes[:-3]
    free = [letter for letter in letters if letter not in lead]
    if sum(axis not in letters for axis in lead) > len(free):
        raise FormatError(
            f"{format_name} cannot hold the axes {header.axes}", "write plain TIFF or .npy, or name them with --axes"
        )
    return "".join([axis if axis in letters else free.pop(0) for axis in reversed(lead)][::-1])
