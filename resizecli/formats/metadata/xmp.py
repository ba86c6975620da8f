"""XMP packets under the metadata policy."""

from functools import lru_cache
from html import escape
from typing import Any
from xml.dom import XML_NAMESPACE, XMLNS_NAMESPACE
from xml.dom.minidom import Attr, Element, Text, parseString
from xml.parsers.expat import ExpatError

from resizecli.formats.metadata import location

_RDF = "http://www.w3.org/1999/02/22-rdf-syntax-ns#"
_DC = "http://purl.org/dc/elements/1.1/"
_XMP = "http://ns.adobe.com/xap/1.0/"
_TIFF, _EXIF = "http://ns.adobe.com/tiff/1.0/", "http://ns.adobe.com/exif/1.0/"
_NOTE, _GOOGLE = "http://ns.adobe.com/xmp/note/", "http://ns.google.com/photos/"
_PHOTOSHOP = "http://ns.adobe.com/photoshop/1.0/"
_GOOGLE_CAMERA, PANORAMA = _GOOGLE + "1.0/camera/", _GOOGLE + "1.0/panorama/"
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
    "http://creativecommons.org/ns#": ("cc", {"license", "attributionName", "attributionURL", "morePermissions"}),
    "http://purl.org/dc/terms/": ("dcterms", {"license", "rightsHolder"}),
    "http://ns.useplus.org/ldf/xmp/1.0/": ("plus", {
        "CopyrightOwner", "CopyrightOwnerName", "ImageCreator", "ImageCreatorName", "Licensor", "LicensorName",
        "LicensorURL", "TermsAndConditionsURL", "DataMining"}),
    "http://iptc.org/std/Iptc4xmpCore/1.0/xmlns/": ("Iptc4xmpCore", {"AltTextAccessibility"}),
    "http://iptc.org/std/Iptc4xmpExt/2008-02-29/": ("Iptc4xmpExt", {"DigitalSourceType"}),
    PANORAMA: ("GPano", {  # Not its compass headings.
        "ProjectionType", "UsePanoramaViewer", "FullPanoWidthPixels", "FullPanoHeightPixels", "CroppedAreaLeftPixels",
        "CroppedAreaTopPixels", "CroppedAreaImageWidthPixels", "CroppedAreaImageHeightPixels", "PosePitchDegrees",
        "PoseRollDegrees", "InitialViewPitchDegrees", "InitialViewRollDegrees", "InitialHorizontalFOVDegrees"}),
}  # fmt: skip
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


@lru_cache(8)
def filtered(packet: bytes, policy: str) -> bytes | None:
    """The packet to write under `safe`, `all` or `no-location`. Raises ValueError if it is faulty."""
    root = parse(packet)
    if policy != "safe":
        _remove_stale(root)
        if policy == "no-location":
            _remove_locations(root)
        return wrapped(root.toxml())
    if not (body := _safe_fields(properties(root))):
        return None
    names = "".join(f' xmlns:{prefix}="{name}"' for name, (prefix, _) in _SAFE.items() if f"<{prefix}:" in body)
    return wrapped(
        f'<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="{_RDF}">'
        f'<rdf:Description rdf:about=""{names}>{body}</rdf:Description></rdf:RDF></x:xmpmeta>'
    )


def statements(packet: bytes) -> list[tuple[str, str]]:
    """The name of a property, with each value in it. What only says how the pixels were stored is left out."""
    root = parse(packet)
    _remove_stale(root)
    return [(str(node.localName), text) for node in properties(root) for part in within(node) if (text := value(part))]


def within(node: Attr | Element) -> list[Attr | Element]:
    """The node, and all the values and structures inside it."""
    if isinstance(node, Attr):
        return [node]
    return [node, *_attributes(node), *(part for child in _elements(node) for part in within(child))]


def value(node: Attr | Element) -> str:
    return node.value if isinstance(node, Attr) else _text(node) or node.getAttributeNS(_RDF, "resource")


def set_value(node: Any, text: str) -> None:
    (node if isinstance(node, Attr) else node.firstChild or Text()).nodeValue = text


def joined(packet: bytes, extension: bytes) -> bytes:
    """One packet, from the two that a JPEG holds when one segment is too small. Raises ValueError if faulty."""
    root = parse(packet)
    for description in _descriptions(parse(extension)):
        _declare_namespaces(description)
        for rdf in root.getElementsByTagNameNS(_RDF, "RDF")[:1]:
            rdf.appendChild(description)
    return wrapped(root.toxml())


def split(packet: bytes, limit: int) -> tuple[bytes, bytes, bytes]:
    """For JPEG: a packet within the limit, an extension with the largest properties, and the digest that links them."""
    main, extension = parse(packet), parse(packet)
    room = limit - 1024  # For the wrapper and the link.
    pairs = zip(properties(main), properties(extension), strict=True)
    for in_main, in_extension in sorted(pairs, key=lambda pair: -_size(pair[0])):
        remove(in_main if room < _size(main) else in_extension)
    rest = extension.toxml().encode()
    import hashlib  # Loading OpenSSL takes 2 ms, and few packets are this long.

    digest = hashlib.md5(rest, usedforsecurity=False).hexdigest().upper()
    for description in _descriptions(main)[:1]:
        description.setAttribute("xmlns:xmpNote", _NOTE)
        description.setAttribute("xmpNote:HasExtendedXMP", digest)
    return wrapped(main.toxml()), rest, digest.encode()


def parse(packet: bytes) -> Element:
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


def wrapped(body: str) -> bytes:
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


def properties(root: Element) -> list[Attr | Element]:
    return [node for find in (_attributes, _elements) for parent in _descriptions(root) for node in find(parent)]


def _size(node: Attr | Element) -> int:
    return len((node.value if isinstance(node, Attr) else node.toxml()).encode())


def remove(node: Any) -> None:
    if isinstance(node, Attr) and node.ownerElement:
        node.ownerElement.removeAttribute(node.name)
    else:
        node.parentNode.removeChild(node)


def _declare_namespaces(element: Element) -> None:
    """Copy its ancestors' declarations to it, so that it can move to another document."""
    parent = element.parentNode
    while isinstance(parent, Element):
        for name, text in parent.attributes.items():
            if name.startswith("xmlns") and not element.hasAttribute(name):
                element.setAttribute(name, text)
        parent = parent.parentNode


def _elements(node: Element) -> list[Element]:
    return [child for child in node.childNodes if isinstance(child, Element)]


def _text(node: Element) -> str:
    return "".join(child.data for child in node.childNodes if isinstance(child, Text)).strip()


def _safe_fields(nodes: list[Attr | Element]) -> str:
    """Listed properties are written anew from their text, so nothing else can ride along inside them."""
    written = {}
    for node in nodes:
        prefix, names = _SAFE.get(str(node.namespaceURI), ("", ()))
        if node.localName in names and (xml := _safe_element(f"{prefix}:{node.localName}", node)):
            written[prefix, node.localName] = xml
    return "".join(written.values())


def _safe_element(tag: str, node: Attr | Element) -> str:
    """A text, a list or a structure. Empty if nothing of it is kept."""
    extra, body = "", escape(value(node))
    if isinstance(node, Element):
        if language := node.getAttribute("xml:lang"):
            extra = f' xml:lang="{escape(language)}"'
        lists = [child for child in _elements(node) if child.localName in ("Alt", "Bag", "Seq")]
        if lists:
            items = "".join(_safe_element("rdf:li", item) for item in _elements(lists[0]))
            body = items and f"<rdf:{lists[0].localName}>{items}</rdf:{lists[0].localName}>"
        elif not body:
            holder = next((child for child in _elements(node) if child.localName == "Description"), node)
            extra, body = ' rdf:parseType="Resource"', _safe_fields([*_attributes(holder), *_elements(holder)])
    return body and f"<{tag}{extra}>{body}</{tag}>"


def _remove_locations(element: Element) -> None:
    nodes: list[Any] = [*element.attributes.values(), *element.childNodes]
    for node in nodes:
        if not isinstance(node, Attr | Element | Text):  # A comment or an instruction, which may hold anything.
            remove(node)
        elif isinstance(node, Text) or node.namespaceURI == XMLNS_NAMESPACE:
            continue
        elif location.is_name(str(node.localName)) or location.is_in(value(node)):
            remove(node)
        elif isinstance(node, Element):
            _remove_locations(node)


def _is_stale(namespace: str | None, name: str | None) -> bool:
    if namespace == PANORAMA:
        return False
    if namespace == _GOOGLE_CAMERA:  # It mixes settings with pointers to a video.
        return str(name).startswith(("MotionPhoto", "MicroVideo")) or str(name).endswith("Data")
    return namespace is not None and (namespace.startswith(_STALE_NAMESPACES) or name in _STALE.get(namespace, ()))


def _remove_stale(element: Element) -> None:
    for key, text in element.attributes.itemsNS():
        if _is_stale(*key) or (key[0] == XMLNS_NAMESPACE and _is_stale(text, None)):
            element.removeAttributeNS(key[0], key[1])
    for child in _elements(element):
        if _is_stale(child.namespaceURI, child.localName):
            element.removeChild(child)
        else:
            _remove_stale(child)
