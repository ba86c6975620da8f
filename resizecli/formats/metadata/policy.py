"""The `--metadata` policy. `safe` is a list of what is kept, so nothing unknown gets through."""

from dataclasses import replace

from resizecli.formats.catalog import Format
from resizecli.formats.metadata import exif
from resizecli.formats.options import WriteOptions
from resizecli.image.header import Header, Metadata

SAFE_TEXT = frozenset(("Author", "Copyright", "Creation Time", "Source", "License", "Disclaimer"))  # PNG's keywords.


def filtered(row: Format, header: Header, options: WriteOptions, recolored: bool, warnings: list[str]) -> Metadata:
    """What to write with these pixels. The profile and colour tags are already settled, and pass through."""
    source, carries = header.metadata, row.carries
    nothing, everything = options.metadata == "none", options.metadata == "all"
    dpi = (options.dpi, options.dpi) if options.dpi else None if nothing else source.dpi
    dpi_in_exif = dpi is not None and "dpi" not in carries and "exif" in carries
    if options.dpi and not (dpi_in_exif or "dpi" in carries):
        warnings.append(f"{row.title} cannot state a resolution, so --dpi was ignored")
    if source.blocks:
        kept = tuple(block for block in source.blocks if everything and block.format == row.name)
        if everything and (lost := [block.title for block in source.blocks if block not in kept]):
            warnings += [f"--metadata all cannot keep {title}" for title in lost]
        source = replace(source, blocks=kept)
    if not (source.exif or source.xmp or source.iptc or source.text or dpi_in_exif):
        return source if dpi == source.dpi else replace(source, dpi=dpi)

    tags, xmp, iptc, text = exif.Exif(), None, None, {}
    if not nothing:
        text = {key: value for key, value in source.text.items() if everything or key in SAFE_TEXT}
        if source.exif:
            tags = _exif(source.exif, header, everything, recolored, warnings)
        moved_credits = [(text.get("Author", ""), text.get("Copyright", ""))] if "keywords" not in carries else []
        if source.xmp:
            from resizecli.formats.metadata.xmp import filtered as filter_xmp

            try:
                xmp = filter_xmp(source.xmp, everything)
            except ValueError:
                warnings.append("the XMP metadata is faulty and was left out")
        if source.iptc:
            from resizecli.formats.metadata.iptc import filtered as filter_iptc

            try:
                iptc, author, rights = filter_iptc(source.iptc, everything)
                moved_credits += [(author, rights)] if "iptc" not in carries or "keywords" in carries else []
            except ValueError:
                warnings.append("the IPTC metadata is faulty and was left out")
        for credits in moved_credits:  # They go to EXIF if their block cannot follow, or is PNG's little-read IPTC.
            for tag, credit in zip((exif.ARTIST, exif.COPYRIGHT), credits, strict=True):
                if credit and not tags.text(tag):
                    tags.set_text(tag, credit)
    if dpi and (dpi_in_exif or tags.main or tags.photo):
        tags.set_dpi(dpi)
    if "keywords" not in carries and not row.volumes:  # JPEG, GIF and PNM hold one comment and no other text.
        text = {key: value for key, value in text.items() if key == "Comment"}
    return Metadata(
        icc=source.icc,
        cicp=source.cicp,
        gamma=source.gamma,
        blocks=source.blocks,
        exif=exif.build(tags) if "exif" in carries else None,
        xmp=xmp if "xmp" in carries else None,
        iptc=iptc if "iptc" in carries else None,
        dpi=dpi,
        text=text if "text" in carries else {},
    )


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
