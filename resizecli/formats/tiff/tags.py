"""The profile, resolution, EXIF, XMP and IPTC of a page, which TIFF keeps in tags."""

import io
import struct
from collections.abc import Container
from typing import Any, BinaryIO

import numpy as np
import tifffile

from resizecli.formats.metadata import exif
from resizecli.formats.tiff.damage import complaints
from resizecli.image.header import Metadata

_DESCRIPTION, _XMP, _IPTC, _ICC = 270, 700, 33723, 34675
_PHOTO, _GPS, _INTEROP = 34665, 34853, 40965
_TEXT_TAGS = (269, 271, 272, 285, 305, 306, exif.ARTIST, 316, exif.COPYRIGHT)
# Any other tag of a page describes how it was stored, or is some instrument's own and would be stale.
_DESCRIPTIVE = frozenset((*_TEXT_TAGS, 301, 318, 319, 0x4746, 0x4749, *range(0x9C9B, 0x9CA0)))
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
    return Metadata(
        icc=_raw(page, _ICC),
        exif=first_exif,
        xmp=_raw(page, _XMP),
        iptc=_raw(page, _IPTC),
        dpi=(resolution[0] * per_inch, resolution[1] * per_inch) if resolution and per_inch else None,
        text={"Description": page.description} if plain and page.description else {},
    )


def exif_of(tiff: Any, notes: list[str]) -> bytes | None:
    """The EXIF of the first page."""
    tables, file, layout = exif.Exif(tiff.byteorder), tiff.filehandle, tiff.tiff

    def read(table: exif.Table, start: int, wanted: Container[int]) -> None:
        file.seek(start)
        (count,) = struct.unpack(layout.tagnoformat, file.read(layout.tagnosize))
        for number in range(min(count, 4096)):
            tag = tifffile.TiffTag.fromfile(
                tiff, offset=start + layout.tagnosize + number * layout.tagsize, validate=False
            )
            if tag.code in links:
                file.seek(tag.offset + layout.tagsize - layout.offsetsize)
                size = 8 if tag.dtype >= 16 else 4
                pending.append(
                    (links.pop(tag.code), struct.unpack(tiff.byteorder + "IQ"[size // 8], file.read(size))[0])
                )
            elif tag.code in wanted and 1 <= tag.dtype <= 12 and tag.valueoffset + tag.valuebytecount <= file.size:
                file.seek(tag.valueoffset)
                table[tag.code] = int(tag.dtype), tag.count, file.read(tag.valuebytecount)

    links = {_PHOTO: tables.photo, _GPS: tables.gps, _INTEROP: tables.interop}
    pending: list[tuple[exif.Table, int]] = []
    if any(code in _DESCRIPTIVE or code in links for code in tiff.pages.first.tags.keys()):  # noqa: SIM118
        try:
            read(tables.main, tiff.pages.first.offset, _DESCRIPTIVE)
            for table, start in pending:
                read(table, start, range(1 << 16))
        except (struct.error, ValueError, OverflowError):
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
        tags += [(code - 1, 4, 1, 0, True) for code, table in ((_PHOTO, tables.photo), (_GPS, tables.gps)) if table]
    return tags


def append_exif_tables(target: BinaryIO, metadata: Metadata, big: bool) -> None:
    """Add EXIF's tables to a finished file, and turn the first page's stand-ins into links to them."""
    tables = _little_endian(metadata)
    if not (tables.photo or tables.gps):
        return
    layout = tifffile.TIFF.BIG_LE if big else tifffile.TIFF.CLASSIC_LE
    word, entry = layout.offsetsize, struct.Struct("<HHQ8s" if big else "<HHI4s")

    def append(table: exif.Table) -> exif.Entry:
        end = target.seek(0, io.SEEK_END)
        start = end + end % 2
        entries, values = struct.pack(layout.tagnoformat, len(table)), b""
        values_at = start + len(entries) + entry.size * len(table) + word
        for code, (kind, count, value) in sorted(table.items()):
            if len(value) > word:
                value, values = (
                    (values_at + len(values)).to_bytes(word, "little"),
                    values + value + bytes(len(value) % 2),
                )
            entries += entry.pack(code, kind, count, value)
        target.write(bytes(end % 2) + entries + bytes(word) + values)
        return 16 if big else 4, 1, start.to_bytes(word, "little")

    if tables.photo and tables.interop:
        tables.photo[_INTEROP] = append(tables.interop)
    links = {code: append(table) for code, table in ((_PHOTO, tables.photo), (_GPS, tables.gps)) if table}
    target.seek(0)
    with complaints([]), tifffile.TiffFile(target, name="result") as tiff:
        places = {code: tiff.pages.first.tags[code - 1].offset for code in links}
    for code, link in links.items():
        target.seek(places[code])
        target.write(entry.pack(code, *link))
