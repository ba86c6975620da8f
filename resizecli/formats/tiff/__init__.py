"""TIFF, with BigTIFF, ImageJ and OME. tifffile parses and lays out the container; what it means is decided here."""

from resizecli.formats.tiff.reader import open_reader
from resizecli.formats.tiff.writer import check, write, write_pyramid

__all__ = ["check", "open_reader", "write", "write_pyramid"]
