"""XMP packets under the metadata policy."""

from functools import lru_cache
from html import escape
from xml.dom.minidom import Element, Node, parseString
from xml.parsers.expat import ExpatError

_RDF = "http://www.w3.org/1999/02/22-rdf-syntax-ns#"
_DC = "http://purl.org/dc/elements/1.1/"
_XMP = "http://ns.adobe.com/xap/1.0/"
_TIFF, _EXIF = "http://ns.adobe.com/tiff/1.0/", "http://ns.adobe.com/exif/1.0/"
_PHOTOSHOP = "http://ns.adobe.com/photoshop/1.0/"

# By namespace: the usual prefix, and the properties that `safe` keeps.
_SAFE = {
    _DC: ("dc", {"creator", "rights"}),
    _XMP: ("xmp", {"CreateDate"}),
    _XMP + "rights/": ("xmpRights", {"Marked", "Owner", "UsageTerms", "WebStatement"}),
    _PHOTOSHOP: ("photoshop", {"Credit", "DateCreated"}),
    _TIFF: ("tiff", {"Make", "Model", "Artist", "Copyright"}),
    _EXIF: ("exif", {"DateTimeOriginal"}),
    _EXIF + "aux/": ("aux", {"Lens"}),
    "http://creativecommons.org/ns#": ("cc", {"license", "attributionName", "attributionURL"}),
}
_STALE = {
    _TIFF: {"Orientation", "ImageWidth", "ImageLength", "XResolution", "YResolution", "ResolutionUnit", "BitsPerSample",
            "Compression", "PhotometricInterpretation", "SamplesPerPixel"},
    _EXIF: {"PixelXDimension", "PixelYDimension", "SubjectArea", "SubjectLocation"},
    _XMP: {"Thumbnails", "PageInfo"},
    _PHOTOSHOP: {"ICCProfile", "ColorMode"},
}  # fmt: skip
# Whole namespaces that hold, or point to, further pictures: gain maps, depth maps, originals, motion photos.
_STALE_NAMESPACES = (
    "http://ns.adobe.com/hdr-gain-map/", "http://ns.apple.com/HDRGainMap/", "http://ns.apple.com/pixeldatainfo/",
    "http://ns.google.com/photos/", "http://ns.adobe.com/xmp/note/", _XMP + "g/img/",
)  # fmt: skip


@lru_cache(8)
def filtered(packet: bytes, everything: bool) -> bytes | None:
    """The packet to write. Raises ValueError if it is faulty."""
    try:
        document = parseString(packet[: packet.rfind(b">") + 1])
        if document.doctype:
            raise ValueError("XMP has no document type")
        descriptions = [
            child
            for root in document.getElementsByTagNameNS(_RDF, "RDF")
            for child in _elements(root)
            if child.namespaceURI != _RDF or child.localName == "Description"
        ]
        kept = _safe_properties(descriptions)
        if everything and document.documentElement:
            _remove_stale(document.documentElement)
            body = document.documentElement.toxml()
        else:
            body = _serialise(kept) if kept else ""
    except (ExpatError, LookupError, RecursionError) as error:
        raise ValueError(str(error)) from error
    wrapped = f'<?xpacket begin="\ufeff" id="W5M0MpCehiHzreSzNTczkc9d"?>{body}<?xpacket end="w"?>'
    return wrapped.encode() if body else None


Value = tuple[str, list[tuple[str, str]]]  # The kind of list ("" for none), and each item's language and text.


def _elements(node: Element) -> list[Element]:
    return [child for child in node.childNodes if isinstance(child, Element)]


def _text(node: Element) -> str:
    return "".join(child.nodeValue or "" for child in node.childNodes if child.nodeType == Node.TEXT_NODE).strip()


def _is_safe(namespace: str | None, name: str | None) -> bool:
    return namespace in _SAFE and name in _SAFE[namespace][1]


def _safe_properties(descriptions: list[Element]) -> dict[tuple[str, str], Value]:
    """Only text is copied, so nothing can ride along inside a property that is kept."""
    kept: dict[tuple[str, str], Value] = {}
    for description in descriptions:
        for (namespace, name), text in description.attributes.itemsNS():
            if _is_safe(namespace, name):
                kept[str(namespace), str(name)] = "", [("", text)]
        for element in _elements(description):
            if not _is_safe(element.namespaceURI, element.localName):
                continue
            key = str(element.namespaceURI), element.localName
            lists = [child for child in _elements(element) if child.localName in ("Alt", "Bag", "Seq")]
            if lists:
                items = [(item.getAttribute("xml:lang"), _text(item)) for item in _elements(lists[0])]
                kept[key] = lists[0].localName, items
            elif text := _text(element) or element.getAttributeNS(_RDF, "resource"):
                kept[key] = "", [("", text)]
    return kept


def _serialise(properties: dict[tuple[str, str], Value]) -> str:
    body, namespaces = "", {}
    for (namespace, name), (kind, items) in properties.items():
        prefix = _SAFE[namespace][0]
        namespaces[prefix] = f' xmlns:{prefix}="{namespace}"'
        if kind:
            listed = "".join(
                (f'<rdf:li xml:lang="{escape(language)}">' if language else "<rdf:li>") + f"{escape(text)}</rdf:li>"
                for language, text in items
            )
            value = f"<rdf:{kind}>{listed}</rdf:{kind}>"
        else:
            value = escape(items[0][1])
        body += f"<{prefix}:{name}>{value}</{prefix}:{name}>"
    return (
        f'<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="{_RDF}">'
        f'<rdf:Description rdf:about=""{"".join(namespaces.values())}>{body}</rdf:Description></rdf:RDF></x:xmpmeta>'
    )


def _is_stale(namespace: str | None, name: str | None) -> bool:
    return namespace is not None and (namespace.startswith(_STALE_NAMESPACES) or name in _STALE.get(namespace, ()))


def _remove_stale(element: Element) -> None:
    for key, value in element.attributes.itemsNS():
        if _is_stale(*key) or value.startswith(_STALE_NAMESPACES):  # The second is a namespace's declaration.
            element.removeAttributeNS(key[0], key[1])
    for child in _elements(element):
        if _is_stale(child.namespaceURI, child.localName):
            element.removeChild(child)
        else:
            _remove_stale(child)
