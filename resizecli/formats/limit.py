"""`--max-bytes`: find the highest quality whose file fits, in about four encodes."""

import io
import math
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from typing import BinaryIO, cast

import numpy as np

from resizecli.errors import FormatError
from resizecli.formats import files
from resizecli.formats.catalog import FORMATS
from resizecli.formats.fit import adapt
from resizecli.formats.options import WriteOptions
from resizecli.image.header import Picture

# How the logarithm of a photograph's bytes grows with each quality from 0 to 100, averaged over the lossy formats.
_GROWTH = np.interp(
    range(101), (0, 10, 25, 40, 55, 70, 78, 85, 92, 100), (0, 0.5, 1, 1.3, 1.5, 1.75, 1.9, 2.1, 2.5, 3.4)
)
_GUESSES = 6  # After so many, the search halves what is left.


def write_within(target: BinaryIO | str, format: str, pictures: Sequence[Picture], options: WriteOptions) -> list[str]:
    """Like `files.write`. A file that has no quality can only be written as it is, and measured."""
    row, limit = FORMATS[format], options.max_bytes or 0
    if isinstance(target, str):
        raise FormatError(f"--max-bytes limits one file, and {row.title} is a folder", "leave it out")
    if options.lossless or not row.lossy:
        warnings = files.write(target, format, pictures, options)
        if (size := target.seek(0, io.SEEK_END)) > limit:
            raise _too_large(f"as {row.title}", size, format, pictures, options)
        return warnings

    top = options.quality or files.module_of(format).DEFAULT_QUALITY
    notes: list[str] = []
    # Converting colours and flattening alpha take longer than an encode, so they are done once.
    pictures = [adapt.apply(row, picture, replace(options, quality=top), notes) for picture in pictures]
    sizes: dict[int, int] = {}
    best, fits, too_large, quality = None, 0, top + 1, top
    while too_large - fits > 1:
        warnings = files.write(encoded := io.BytesIO(), format, pictures, replace(options, quality=quality))
        sizes[quality] = encoded.getbuffer().nbytes
        if sizes[quality] <= limit:
            best, fits = (encoded, warnings), quality
        else:
            too_large = quality
        guess = _guess(sizes, limit) if len(sizes) < _GUESSES else (fits + too_large) // 2
        quality = min(max(guess, fits + 1), too_large - 1)
    if best is None:
        raise _too_large("even at quality 1", sizes[1], format, pictures, replace(options, quality=1))
    target.write(best[0].getbuffer())
    return notes + best[1]


def _guess(sizes: dict[int, int], limit: int) -> int:
    """Follow the usual curve, scaled to pass through the two tries that came nearest."""
    near, *others = sorted(sizes, key=lambda quality: abs(math.log(sizes[quality] / limit)))
    slope = math.log(sizes[others[0]] / sizes[near]) / (_GROWTH[others[0]] - _GROWTH[near]) if others else 1
    return int(_GROWTH.searchsorted(_GROWTH[near] + math.log(limit / sizes[near]) / max(slope, 0.05), "right")) - 1


def _too_large(how: str, size: int, format: str, pictures: Sequence[Picture], options: WriteOptions) -> FormatError:
    """Say what limit would do, and what size in pixels. Headers and metadata take as many bytes at any size."""
    row, limit, header = FORMATS[format], options.max_bytes or 0, pictures[0].header
    dot = header._replace(shape=(*header.shape[:-3], 1, 1, header.shape[-1]))
    with tempfile.NamedTemporaryFile() as file:  # Some encoders ask a file for its name.
        files.write(cast(BinaryIO, file.file), format, [Picture(dot, np.zeros(dot.shape, dot.dtype))], options)
        fixed = file.seek(0, io.SEEK_END)
    if fixed < limit:
        shrink = 0.95 * ((limit - fixed) / (size - fixed)) ** 0.7  # A smaller picture has more detail in each pixel.
        height, width = (max(int(side * shrink), 1) for side in header.shape[-3:-1])
        other = f"resize to about {width}x{height}"
    else:
        other = f"try --metadata none: headers and metadata alone take {fixed:,} bytes"
    if options.lossless or not row.lossy:
        other += ", or write a lossy format such as jpg"
    return FormatError(
        f"{how} it takes {size:,} bytes, and the limit is {limit:,}",
        f"raise --max-bytes to {math.ceil(size / 1000)}k, or {other}",
    )
