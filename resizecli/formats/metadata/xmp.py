"""XMP packets under the metadata policy."""

import hashlib
from functools import lru_cache
from html import escape
from typing import Any
from xml.dom import XML_NAMESPACE, XMLNS_NAMESPACE
from xml.dom.minidom import Attr, Element, Text, parseString
from xml.parsers.expat import ExpatError

_RDF = "http://www.w3.org/1999/02/22-rdf-syntax-ns#"
_DC = "http://purl.org/dc/elements/1.1/"
_XMP = "http://ns.adobe.com/xap/1.0/"
_TIFF, _EXIF = "http://ns.adobe.com/tiff/1.0/", "http://ns.adobe.com/exif/1.0/"
_NOTE, _GOOGLE = "http://ns.adobe.com/xmp/note/", "http://ns.google.com/photos/"
_PHOTOSHOP = "http://ns.adobe.com/photoshop/1.0/"
_SYNTAX = (None, _RDF, XML_NAMESPACE, XMLNS_NAMESPACE)
_MAX_DEPTH = 64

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
            "Compression", "PhotometricInterpretation", "SamplesPerPixel", "NativeDigest"},
    _EXIF: {"PixelXDimension", "PixelYDimension", "SubjectArea", "SubjectLocation", "NativeDigest"},
    _XMP: {"Thumbnails", "PageInfo"},
    _PHOTOSHOP: {"ICCProfile", "ColorMode", "LegacyIPTCDigest"},
    _DC: {"format"},
}  # fmt: skip
# Whole namespaces that hold, or point to, further pictures: gain maps, depth maps, originals, motion photos.
_STALE_NAMESPACES = (
    "http://ns.adobe.com/hdr-gain-map/", "http://ns.apple.com/HDRGainMap/", "http://ns.apple.com/pixeldatainfo/",
    _GOOGLE, _NOTE, _XMP + "g/img/",
)  # fmt: skip
# Google's camera namespace mixes settings with pointers to a video. A panorama's fields count pixels.
_GOOGLE_CAMERA, _PANORAMA = _GOOGLE + "1.0/camera/", _GOOGLE + "1.0/panorama/"


@lru_cache(8)
def filtered(packet: bytes, everything: bool) -> bytes | None:
    """The packet to write. Raises ValueError if it is faulty."""
    root = _parse(packet)
    if everything:
        _remove_stale(root)
        return _wrapped(root.toxml())
    kept = _safe_properties(_descriptions(root))
    return _wrapped(_serialise(kept)) if kept else None


def property_names(packet: bytes) -> list[tuple[str, str]]:
    """The namespace and name of each property that has a value and says more than how the pixels were stored."""
    names = [
        (str(node.namespaceURI), str(node.localName))
        for node in _properties(_parse(packet))
        if (node.value if isinstance(node, Attr) else _has_value(node))
    ]
    return [key for key in names if key[0] == _PANORAMA or not _is_stale(*key)]


def joined(packet: bytes, extension: bytes) -> bytes:
    """One packet, from the two that a JPEG holds when one segment is too small. Raises ValueError if faulty."""
    root = _parse(packet)
    for description in _descriptions(_parse(extension)):
        _declare_namespaces(description)
        for rdf in root.getElementsByTagNameNS(_RDF, "RDF")[:1]:
            rdf.appendChild(description)
    return _wrapped(root.toxml())


def split(packet: bytes, limit: int) -> tuple[bytes, bytes, bytes]:
    """For JPEG: a packet within the limit, an extension with the largest properties, and the digest that links them."""
    main, extension = _parse(packet), _parse(packet)
    room = limit - 1024  # For the wrapper and the link.
    pairs = zip(_properties(main), _properties(extension), strict=True)
    for in_main, in_extension in sorted(pairs, key=lambda pair: -_size(pair[0])):
        _remove(in_main if room < _size(main) else in_extension)
    rest = extension.toxml().encode()
    digest = hashlib.md5(rest, usedforsecurity=False).hexdigest().upper()
    for description in _descriptions(main)[:1]:
        description.setAttribute("xmlns:xmpNote", _NOTE)
        description.setAttribute("xmpNote:HasExtendedXMP", digest)
    return _wrapped(main.toxml()), rest, digest.encode()


def _parse(packet: bytes) -> Element:
    try:
        document = parseString(packet[: packet.rfind(b">") + 1])
    except (ExpatError, LookupError) as error:
        raise ValueError(str(error)) from error
    if document.doctype or not document.documentElement:
        raise ValueError("XMP has no document type")
    level = [document.documentElement]
    for _ in range(_MAX_DEPTH):  # minidom recurses.
        if not (level := [child for node in level for child in _elements(node)]):
            return document.documentElement
    raise ValueError("it is nested too deeply")


def _wrapped(body: str) -> bytes:
    return f'<?xpacket begin="\ufeff" id="W5M0MpCehiHzreSzNTczkc9d"?>{body}<?xpacket end="w"?>'.encode()


def _descriptions(root: Element) -> list[Element]:
    return [
        child
        for rdf in ([root] if root.namespaceURI == _RDF else root.getElementsByTagNameNS(_RDF, "RDF"))
        for child in _elements(rdf)
        if child.namespaceURI != _RDF or child.localName == "Description"
    ]


def _attributes(element: Element) -> list[Attr]:
    """Those that hold values rather than syntax."""
    return [node for node in element.attributes.values() if node.namespaceURI not in _SYNTAX]


def _properties(root: Element) -> list[Attr | Element]:
    return [node for find in (_attributes, _elements) for parent in _descriptions(root) for node in find(parent)]


def _has_value(element: Element) -> bool:
    own = _text(element) or _attributes(element) or element.getAttributeNS(_RDF, "resource")
    return bool(own) or any(map(_has_value, _elements(element)))


def _size(node: Attr | Element) -> int:
    return len((node.value if isinstance(node, Attr) else node.toxml()).encode())


def _remove(node: Any) -> None:
    if isinstance(node, Attr) and node.ownerElement:
        node.ownerElement.removeAttribute(node.name)
    else:
        node.parentNode.removeChild(node)


def _declare_namespaces(element: Element) -> None:
    """Copy its ancestors' declarations to it, so that it can move to another document."""
    parent = element.parentNode
    while isinstance(parent, Element):
        for name, value in parent.attributes.items():
            if name.startswith("xmlns") and not element.hasAttribute(name):
                element.setAttribute(name, value)
        parent = parent.parentNode


Value = tuple[str, list[tuple[str, str]]]  # The kind of list ("" for none), and each item's language and text.


def _elements(node: Element) -> list[Element]:
    return [child for child in node.childNodes if isinstance(child, Element)]


def _text(node: Element) -> str:
    return "".join(child.data for child in node.childNodes if isinstance(child, Text)).strip()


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
    if namespace == _GOOGLE_CAMERA:
        return str(name).startswith(("MotionPhoto", "MicroVideo")) or str(name).endswith("Data")
    return namespace is not None and (namespace.startswith(_STALE_NAMESPACES) or name in _STALE.get(namespace, ()))


def _remove_stale(element: Element) -> None:
    for key, value in element.attributes.itemsNS():
        if _is_stale(*key) or (key[0] == XMLNS_NAMESPACE and _is_stale(value, None)):
            element.removeAttributeNS(key[0], key[1])
    for child in _elements(element):
        if _is_stale(child.namespaceURI, child.localName):
            element.removeChild(child)
        else:
            _remove_stale(child)
