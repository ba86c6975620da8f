"""An account of every item, track and byte of an AVIF or HEIC, to find what its reader leaves behind."""

from typing import NamedTuple

from resizecli.formats.common import extras
from resizecli.formats.common.content import Content
from resizecli.formats.heif import boxes
from resizecli.formats.heif.boxes import Box, Extents
from resizecli.image.header import Block

AVIF_ALPHA = b"urn:mpeg:mpegB:cicp:systems:auxiliary:alpha"
# Part of the name that an auxiliary picture gives its kind, and its title. Alpha is read.
_AUXILIARY = {
    AVIF_ALPHA: "",
    b"hevc:2015:auxid:1": "",
    b"hevc:2015:auxid:2": extras.DEPTH_MAP,
    b"depth": extras.DEPTH_MAP,
    b"gainmap": extras.GAIN_MAP,
    b"matte": "a matte",
}
_CODED = (b"av01", b"hvc1")
_PICTURES = (*_CODED, b"grid", b"iden", b"iovl", b"jpeg", b"avc1", b"vvc1", b"unci", b"j2k1")
_PROPERTIES = {b"udes": "a caption", b"altt": "a caption", b"clli": "HDR light levels", b"mdcv": "HDR light levels"}
_ZEROS = bytes(8)  # AV1 and HEVC end their data with a set bit.


class Survey(NamedTuple):
    extras: list[str]
    blocks: tuple[Block, ...]
    coded: Extents  # Of the pixels that are read.

    def refuse_zeroed(self, data: bytes) -> None:
        """Both decoders take zeros for pixels."""
        if any(data.endswith(_ZEROS, start, start + length) for start, length in self.coded):
            raise EOFError("it has zeros in place of its last pixels")


def survey(content: Content, root: Box, read_tracks: list[Box], reads_all_pictures: bool) -> Survey:
    found = Survey([], (), [])
    used, blocks = list[tuple[int, int]](), list[Block]()
    for meta in root.all(b"meta") + root.all(b"moov", b"trak", b"meta"):
        places = boxes.locations(meta) if meta.all(b"iloc") else {}
        in_file = {item: extents for item, (inside, extents) in places.items() if not inside}
        # A length of 0 means the rest of the file.
        used += [(start, length or content.size) for extents in in_file.values() for start, length in extents]
        kinds = boxes.item_types(meta)
        titles = _item_titles(meta, kinds, reads_all_pictures)
        for item, kind in kinds.items():
            if titles.get(item):
                found.extras.append(titles[item])
            elif kind.startswith(_CODED):
                found.coded.extend(in_file.get(item, [])[-1:])
            elif not (kind.startswith((*_PICTURES, b"Exif")) or b"application/rdf+xml" in kind or item not in places):
                data = boxes.item_data(content, meta, item)
                if extras.is_content(data):
                    found.extras.extend(extras.describe(data, "in a private item"))
                else:
                    blocks.append(Block("private items"))
        listed = [box.kind for parent in meta.all(b"iprp", b"ipco") for box in parent.children]
        blocks += [Block(_PROPERTIES[kind]) for kind in listed if kind in _PROPERTIES]

    for track in root.all(b"moov", b"trak"):
        if track in read_tracks:
            found.coded.extend(boxes.track_extents(track))
        else:
            sound = any(box.data[8:12] == b"soun" for box in track.all(b"mdia", b"hdlr"))
            found.extras.append("a sound track" if sound else extras.VIDEO)
            used += [box.span for box in root.all(b"mdat")]
    for box in root.children:
        if box.kind in (b"ftyp", b"meta", b"moov"):
            used.append(box.span)
        elif box.kind in (b"mdat", b"free", b"skip"):  # Only the header, which is longer if it states a size of 1.
            at = box.span[0]
            used.append((at, 16 if content.part(at, at + 4) == b"\0\0\0\1" else 8))
    unused = extras.outside(content, 0, content.size, used + found.coded)
    found.extras.extend(extras.describe(unused, "beside the picture"))
    return found._replace(blocks=tuple(blocks))


def _item_titles(meta: Box, kinds: dict[int, bytes], reads_all_pictures: bool) -> dict[int, str]:
    """A title for each picture item that is not read and is no thumbnail. Tiles go with the picture they make up."""
    inputs, auxiliary, thumbnails = (boxes.references(meta, kind) for kind in (b"dimg", b"auxl", b"thmb"))
    primary = boxes.primary_item(meta) if meta.all(b"pitm") else None
    tiles = {tile for sources in inputs.values() for tile in sources}
    titles = {}
    for item, kind in kinds.items():
        if kind.startswith(b"tmap"):
            titles[item] = extras.GAIN_MAP
        elif item in auxiliary:
            name = b"".join(box.data for box in boxes.properties(meta, item) if box.kind == b"auxC")
            titles[item] = next((title for part, title in _AUXILIARY.items() if part in name), extras.SECOND_PICTURE)
        elif kind.startswith(_PICTURES) and item != primary and item not in tiles and item not in thumbnails:
            titles[item] = "" if reads_all_pictures and item not in boxes.hidden_items(meta) else extras.SECOND_PICTURE
    return titles
