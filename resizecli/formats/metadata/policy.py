"""The `--metadata` policy. `safe` is a list of what is kept, so nothing unknown gets through."""

from dataclasses import replace
from typing import Any

from resizecli.formats import records
from resizecli.formats.catalog import Format
from resizecli.formats.metadata import exif
from resizecli.formats.options import WriteOptions
from resizecli.image.header import Block, Header, Metadata

SAFE_TEXT = frozenset(("Author", "Copyright", "Creation Time", "Source", "License", "Disclaimer"))  # PNG's keywords.
_XMP_CREDITS = (b"rights", b"creator", b"licens", b"Licens", b"Copyright", b"UsageTerms", b"WebStatement")


def applied(row: Format, header: Header, options: WriteOptions, recolored: bool, warnings: list[str]) -> Header:
    """The header with only what the policy keeps and the format can hold. The colour space is already settled."""
    if (header.records or header.channels) and options.metadata != "all":
        header = _without_private_notes(header, options.metadata)
    kept = _filtered(row, header, options, recolored, warnings)
    return header if kept is header.metadata else header._replace(metadata=kept)


def _without_private_notes(header: Header, policy: str) -> Header:
    from resizecli.formats.metadata import location

    def kept(record: Any) -> Any:
        if policy != "no-location":
            return records.filtered(record, policy)
        texts = {name: value for name, value in record._asdict().items() if location.is_plain_text(value)}
        return records.filtered(record, "none")._replace(**texts)

    result = header._replace(records=tuple(map(kept, header.records)))
    # ImageJ's slice labels are free text, such as DICOM headers. Only those that repeat along a stack are surely names.
    labels = header.record(records.ImageJRecord).labels
    unnamed = policy == "none" or (policy == "safe" and 0 < len(labels) <= len(header.channels))
    channels = [
        one._replace(name=None) if unnamed or location.is_in(one.name or "") else one for one in header.channels
    ]
    if policy == "none":
        channels = [channel._replace(optics=None) for channel in channels]
    return result._replace(channels=tuple(channels) if any(map(any, channels)) else ())


def _filtered(row: Format, header: Header, options: WriteOptions, recolored: bool, warnings: list[str]) -> Metadata:
    source, carries, policy = header.metadata, row.carries, options.metadata
    dpi = None if policy == "none" else source.dpi
    if options.dpi:
        dpi = options.dpi, options.dpi * (source.aspect or 1)
    dpi_in_exif = dpi is not None and "dpi" not in carries and "exif" in carries
    if options.dpi and not (dpi_in_exif or "dpi" in carries):
        warnings.append(f"{row.title} cannot state a resolution, so --dpi was ignored")
    if header.pixel_aspect != 1 and "aspect" not in carries:
        warnings.append(f"{row.title} cannot say that these pixels are not square; -s 100% makes them square")
    if source.blocks:
        source = replace(source, blocks=_blocks(row, source, policy, warnings))
    if not (source.exif or source.xmp or source.iptc or source.text or dpi_in_exif):
        return source if dpi == source.dpi else replace(source, dpi=dpi)

    tags, xmp, iptc, text = exif.Exif(), None, None, {}
    if policy != "none":
        text = {key: value for key, value in source.text.items() if policy != "safe" or key in SAFE_TEXT}
        if source.exif:
            tags = _exif(source.exif, header, policy != "safe", recolored, warnings)
        if policy == "no-location":
            text = _without_locations(tags, text, warnings)
        moved_credits = [(text.get("Author", ""), text.get("Copyright", ""))] if "keywords" not in carries else []
        if source.xmp:
            from resizecli.formats.metadata.xmp import filtered as filter_xmp

            try:
                xmp = filter_xmp(source.xmp, policy)
            except ValueError:
                warnings.append("the XMP metadata is faulty and was left out")
        if source.iptc:
            from resizecli.formats.metadata.iptc import filtered as filter_iptc

            try:
                iptc, author, rights = filter_iptc(source.iptc, policy)
                moved_credits += [(author, rights)] if "iptc" not in carries or "keywords" in carries else []
            except ValueError:
                warnings.append("the IPTC metadata is faulty and was left out")
        for credits in moved_credits:  # They go to EXIF if their block cannot follow, or is PNG's little-read IPTC.
            for tag, credit in zip((exif.ARTIST, exif.COPYRIGHT), credits, strict=True):
                if credit and not tags.text(tag):
                    tags.set_text(tag, credit)
        if "exif" not in carries:
            in_xmp = any(word in (xmp or b"") for word in _XMP_CREDITS)
            if "xmp" not in carries if in_xmp else tags.text(exif.ARTIST) or tags.text(exif.COPYRIGHT):
                warnings.append(f"{row.title} has no room for the author, copyright or licence, so they were left out")
    if dpi and (dpi_in_exif or tags.main or tags.photo):
        tags.set_dpi(dpi)
    if "keywords" not in carries and not row.volumes:  # JPEG, GIF and PNM hold one comment and no other text.
        text = {key: value for key, value in text.items() if key == "Comment"}
    return Metadata(
        icc=source.icc,
        cicp=source.cicp,
        gamma=source.gamma,
        blocks=source.blocks,
        aspect=source.aspect,
        exif=exif.build(tags) if "exif" in carries else None,
        xmp=xmp if "xmp" in carries else None,
        iptc=iptc if "iptc" in carries else None,
        dpi=dpi,
        text=text if "text" in carries else {},
    )


def _blocks(row: Format, source: Metadata, policy: str, warnings: list[str]) -> tuple[Block, ...]:
    if policy in ("safe", "none"):
        return ()
    from resizecli.formats.metadata.location import OPEN_BLOCKS

    kept = [one for one in source.blocks if one.format == row.name and (policy == "all" or one.title in OPEN_BLOCKS)]
    warnings += [f"--metadata {policy} cannot keep {one.title}" for one in source.blocks if one not in kept]
    return tuple(kept)


def _without_locations(tags: exif.Exif, text: dict[str, str], warnings: list[str]) -> dict[str, str]:
    """Remove them from the tags, and return the text that has none."""
    from resizecli.formats.metadata import location

    if exif.MAKER_NOTE in tags.photo:
        warnings.append("--metadata no-location cannot keep a maker note, which may hold a location")
    location.remove_from_exif(tags)
    return {key: value for key, value in text.items() if not (location.is_name(key) or location.is_in(value))}


def _exif(block: bytes, header: Header, everything: bool, recolored: bool, warnings: list[str]) -> exif.Exif:
    tags = exif.parse(block, None if everything else exif.SAFE)
    if tags.faulty:
        warnings.append(exif.FAULTY)
    if recolored:
        tags.interop.clear()
        for tag in exif.COLOR:
            tags.main.pop(tag, None)
            tags.photo.pop(tag, None)
    if everything:
        tags.set_size(header.shape[-2], header.shape[-3])
        for table in (tags.main, tags.photo):
            for tag, (kind, count, value) in table.items():
                table[tag] = kind, count, _without_previews(value)
    return tags


def _without_previews(value: bytes) -> bytes:
    """Maker notes hold JPEG previews of the whole picture. Blanking one keeps every offset round it true."""
    starts = [at for marker in b"\xdb\xe0\xe1\xc4\xc0" if (at := value.find(b"\xd8\xff" + bytes([marker]))) > 0]
    start, end = min(starts, default=len(value)) - 1, value.rfind(b"\xff\xd9") + 2
    return value[:start] + bytes(end - start) + value[end:] if end > start + 64 else value
