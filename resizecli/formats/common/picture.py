"""The reader that the picture formats share."""

import io
from abc import abstractmethod
from dataclasses import replace
from typing import BinaryIO

import numpy as np

from resizecli.errors import FormatError
from resizecli.formats.catalog import FORMATS
from resizecli.formats.common import extras
from resizecli.formats.common.content import Content, unreadable
from resizecli.formats.fit import adapt
from resizecli.formats.metadata import exif
from resizecli.formats.options import WriteOptions
from resizecli.formats.reader import Reader
from resizecli.image.header import Metadata


class PictureReader(Reader):
    """A format that is decoded whole."""

    def __init__(self, content: Content) -> None:
        self.content, self.notes = content, []
        self.found_extras: list[str] = []  # Those that the headers show.

    @abstractmethod
    def decode(self, series: int, reduction: int) -> np.ndarray:
        """The pixels, with or without axes of length 1. Any exception means a damaged file."""

    def read(self, series: int = 0, reduction: int = 1) -> np.ndarray:
        header = self.headers[series]
        *frames, height, width, samples = header.shape
        height, width = -(-height // reduction), -(-width // reduction)
        try:
            pixels = self.decode(series, reduction)
            if pixels.dtype != header.dtype:
                raise ValueError("its pixels are not of the depth that its header states")
            return pixels.reshape(*frames, height, width, samples)
        except Exception as error:
            raise unreadable(FORMATS[self.format].title, error) from error

    def extras(self) -> list[str]:
        found = self.found_extras + self.later_extras() + extras.in_xmp(self.headers[0].metadata.xmp)
        return found and list(dict.fromkeys(found))

    def later_extras(self) -> list[str]:
        """The extras that only a pass over the coded pixels can find."""
        return []

    def close(self) -> None:
        self.content.close()


class CopyingReader(PictureReader):
    """A format whose coded pixels can be given other metadata."""

    @abstractmethod
    def with_metadata(self, metadata: Metadata, warnings: list[str]) -> bytes:
        """A file of the coded pixels and this metadata, and nothing else."""

    def can_copy(self, options: WriteOptions) -> bool:
        row, source = FORMATS[self.format], self.headers[0]
        options = row.heeded(options)
        encoder = options.lossless, options.progressive, options.compression, options.chroma, options.palette
        if options.quality is not None or any(encoder):
            return False
        if options.depth not in (None, source.bits or 8 * source.dtype.itemsize):
            return False
        try:
            _, steps, _ = adapt.fit_pixels(row, source, options, [])
        except FormatError:
            return False
        if options.max_bytes:
            self.copy_coded(copy := io.BytesIO(), options)
            if copy.tell() > options.max_bytes:
                return False
        # A deep picture has a step even when nothing is asked, so only further steps change pixels.
        plain = replace(options, srgb=False, color=None, metadata="all")
        return not steps or len(steps) == len(adapt.fit_pixels(row, source, plain, [])[1])

    def copy_coded(self, target: BinaryIO, options: WriteOptions) -> list[str]:
        warnings: list[str] = []
        header, _ = adapt.plan(FORMATS[self.format], self.headers[0], options, warnings)
        metadata = header.metadata
        if self.headers[0].orientation != 1:  # The pixels are not turned, so the tag must stay under every policy.
            tags = exif.parse(metadata.exif, None) if metadata.exif else exif.Exif()
            tags.set_orientation(self.headers[0].orientation)
            metadata = replace(metadata, exif=exif.build(tags))
        target.write(self.with_metadata(metadata, warnings))
        return list(dict.fromkeys(warnings))
