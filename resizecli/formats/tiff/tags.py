"""The profile, resolution, EXIF, XMP and IPTC of a page, which TIFF keeps in tags."""

import io
import struct
from typing import Any, BinaryIO

import numpy as np
import tifffile

from resizecli.formats.metadata import exif, iptc
from resizecli.formats.metadata.resolution import aspect_of
from resizecli.formats.tiff import gdal
from resizecli.formats.tiff.damage import complaints
from resizecli.image.header import Block, Metadata

_DESCRIPTION, _XMP, _IPTC, _ICC = 270, 700, 33723, 34675
_TEXT_TAGS = (269, 271, 272, 285, 305, 306, exif.ARTIST, 316, exif.COPYRIGHT)
# Any other tag of a page describes how it was stored, or is some instrument's own and would be stale.
_DESCRIPTIVE = frozenset((*_TEXT_TAGS, 301, 318, 319, 0x4746, 0x4749, *range(0x9C9B, 0x9CA0)))
PHOTOSHOP, EXIF_LINKS = 34377, (exif.PHOTO, exif.GPS, exif.INTEROP)
# TIFF's own tags but for sub-pages, SGI's for volumes, ImageJ's, and those that are carried.
UNDERSTOOD = (
    frozenset(range(254, 600)) - {330}
    | {*range(32995, 32999), 50838, 50839, _XMP, _IPTC, _ICC, *EXIF_LINKS, gdal.NODATA}
    | _DESCRIPTIVE
)
CONTENT = {
    **dict.fromkeys((37724, 50784), "layers"),
    **dict.fromkeys((32932, 50255), "annotations"),
    **dict.fromkeys((*gdal.MAP_TAGS, 33920, 50844), "map coordinates"),
}
_WORD_SIZES = {3: 2, 4: 4, 5: 4, 8: 2, 9: 4, 10: 4, 11: 4, 12: 8}


def _raw(page: Any, code: int) -> bytes | None:
    if (tag := page.tags.get(code)) is None:
        return None
    page.parent.filehandle.seek(tag.valueoffset)
    return page.parent.filehandle.read(tag.valuebytecount) or None


def resolution_of(page: Any) -> tuple[float, float] | None:
    """Pixels per unit along X and Y."""
    ratios = [page.tags.valueof(code) for code in (exif.X_RESOLUTION, exif.Y_RESOLUTION)]
    if all(isinstance(ratio, tuple) and len(ratio) == 2 and min(ratio) > 0 for ratio in ratios):
        return ratios[0][0] / ratios[0][1], ratios[1][0] / ratios[1][1]
    return None


def metadata_of(page: Any, first_exif: bytes | None, plain: bool) -> Metadata:
    """Only in a `plain` TIFF is the description a caption."""
    resolution, per_inch = resolution_of(page), {2: 1, 3: 2.54}.get(page.resolutionunit)
    photoshop, blocks = _raw(page, PHOTOSHOP) or b"", []
    if {number for number, _, _ in iptc.resources(photoshop)} - iptc.NOT_SETTINGS:
        blocks.append(Block("Photoshop's settings"))
    if {tag.code for tag in page.tags} - UNDERSTOOD - {330, PHOTOSHOP, *CONTENT}:
        blocks.append(Block("private TIFF tags"))
    return Metadata(
        icc=_raw(page, _ICC),
        exif=first_exif,
        xmp=_raw(page, _XMP),
        iptc=_raw(page, _IPTC) or iptc.from_resources(photoshop),
        blocks=tuple(blocks),
        dpi=(resolution[0] * per_inch, resolution[1] * per_inch) if resolution and per_inch else None,
        aspect=aspect_of(*resolution[::-1]) if resolution and plain and not _is_measurement(page) else None,
        text={"Description": page.description} if plain and page.description else {},
    )


def _is_measurement(page: Any) -> bool:
    return page.sampleformat != 1 or (page.samplesperpixel == 1 and page.bitspersample > 8)


class _FileBytes:
    """An open TIFF, sliced like bytes."""

    def __init__(self, file: tifffile.FileHandle) -> None:
        self._file = file

    def __len__(self) -> int:
        return self._file.size

    def __getitem__(self, span: slice) -> bytes:
        self._file.seek(span.start or 0)
        return self._file.read(span.stop - (span.start or 0))


def exif_of(tiff: Any, notes: list[str]) -> bytes | None:
    """The EXIF of the first page."""
    codes = tiff.pages.first.tags.keys()
    if not any(code in _DESCRIPTIVE or code in (exif.PHOTO, exif.GPS) for code in codes):
        return None
    tables = exif.parse(_FileBytes(tiff.filehandle), in_main=_DESCRIPTIVE)
    if tables.faulty:
        notes.append(exif.FAULTY)
    return exif.build(tables)


def _little_endian(metadata: Metadata) -> exif.Exif:
    tables = exif.parse(metadata.exif) if metadata.exif else exif.Exif()
    tables.photo.pop(exif.MAKER_NOTE, None)  # Its offsets would no longer hold.
    for table in (tables.main, tables.photo, tables.gps, tables.interop):
        for code, (kind, count, value) in table.items():
            if size := _WORD_SIZES.get(kind):
                value = np.frombuffer(value, f"{tables.order}u{size}").astype(f"<u{size}").tobytes()
            table[code] = kind if kind < 13 else 2, count, value
    return tables


def caption(metadata: Metadata) -> str:
    return metadata.text.get("Description") or _little_endian(metadata).text(_DESCRIPTION)


def extra_tags(metadata: Metadata, with_exif_tables: bool) -> list[tuple]:
    """For tifffile's `extratags`. It will not write links to EXIF's tables, so the codes before theirs stand in."""
    tables = _little_endian(metadata)
    for code, key in ((exif.ARTIST, "Author"), (exif.COPYRIGHT, "Copyright")):
        if code not in tables.main and key in metadata.text:
            tables.set_text(code, metadata.text[key])
    tags: list[tuple] = []
    for code, (kind, count, value) in tables.main.items():
        if code in _DESCRIPTIVE:
            words = np.frombuffer(value, f"<u{_WORD_SIZES[kind]}").tolist() if kind in (3, 4, 5) else value
            tags.append((code, kind, count, words, True))
    tags += [
        (code, kind, len(block), block, True)
        for code, kind, block in ((_XMP, 1, metadata.xmp), (_IPTC, 7, metadata.iptc))
        if block
    ]
    if with_exif_tables:
        tags += [
            (code - 1, 4, 1, 0, True) for code, table in ((exif.PHOTO, tables.photo), (exif.GPS, tables.gps)) if table
        ]
    return tags


def append_exif_tables(target: BinaryIO, metadata: Metadata, big: bool) -> None:
    """Add EXIF's tables to a finished file, and turn the first page's stand-ins into links to them."""
    tables = _little_endian(metadata)
    if not (tables.photo or tables.gps):
        return
    word = 8 if big else 4

    def append(table: exif.Table) -> exif.Entry:
        end = target.seek(0, io.SEEK_END)
        start = end + end % 2
        target.write(bytes(end % 2) + exif.directory(table, start, "<", word))
        return 16 if big else 4, 1, start.to_bytes(word, "little")

    if tables.photo and tables.interop:
        tables.photo[exif.INTEROP] = append(tables.interop)
    links = {code: append(table) for code, table in ((exif.PHOTO, tables.photo), (exif.GPS, tables.gps)) if table}
    target.seek(0)
    with complaints([]), tifffile.TiffFile(target, name="result") as tiff:
        places = {code: tiff.pages.first.tags[code - 1].offset for code in links}
    for code, link in links.items():
        target.seek(places[code])
        target.write(struct.pack("<HHQ8s" if big else "<HHI4s", code, *link))
