"""OME-XML: spacing, position, time and channels. It is written afresh, so nothing in it can be stale."""

import itertools
import math
import re
from collections.abc import Sequence
from functools import lru_cache
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, ParseError, SubElement

from resizecli.errors import FormatError
from resizecli.formats.common.axes import named_axes
from resizecli.formats.records import OmeRecord
from resizecli.formats.tiff.damage import damaged
from resizecli.image.grid import Grid
from resizecli.image.header import Channel, Header, TimeStep
from resizecli.image.units import METRES, SECONDS, in_unit, unit_symbol

_SCHEMA = "http://www.openmicroscopy.org/Schemas/OME/2016-06"
_TYPES = {name: name for name in ("int8", "int16", "int32", "uint8", "uint16", "uint32")} | {
    "float32": "float",
    "float64": "double",
}
_OPTICS = (
    "AcquisitionMode", "ContrastMethod", "EmissionWavelength", "EmissionWavelengthUnit", "ExcitationWavelength",
    "ExcitationWavelengthUnit", "Fluor", "IlluminationType", "NDFilter", "PinholeSize", "PinholeSizeUnit",
)  # fmt: skip
_PLAUSIBLE_PLANES = 1 << 16  # Pages may hold several planes each. So many are quick to list and then to refuse.
_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


@lru_cache(1)
def _root(xml: str) -> Element:
    return ElementTree.fromstring(xml)


def images_of(xml: str) -> list[Element]:
    return [image for image in _root(xml).findall("{*}Image") if image.find("{*}Pixels") is not None]


def spans_files(xml: str) -> bool:
    root = _root(xml)
    files = {root.get("UUID"), *(uuid.text for uuid in root.iterfind(".//{*}UUID"))} - {None}
    return root.find("{*}BinaryOnly") is not None or len(files) > 1


def own_part(xml: str, file_name: str) -> str | None:
    """The XML of the images that lie wholly in this file, without links to files. None if there are none."""
    if _root(xml).find(".//{*}UUID") is None:
        return None if spans_files(xml) else xml
    root = ElementTree.fromstring(xml)
    links = root.findall(".//{*}UUID")
    # Micro-Manager gives the file itself no UUID, and the file may have been renamed since.
    named = [link.text for link in links if link.get("FileName") == file_name or not spans_files(xml)]
    own = root.get("UUID") or next(iter(named), None)
    for image in root.findall("{*}Image"):
        if any(link.text != own for link in image.iterfind(".//{*}UUID")):
            root.remove(image)
    for data in root.iterfind(".//{*}TiffData"):
        del data[:]
    return None if root.find("{*}Image") is None else ElementTree.tostring(root, "unicode")


def refuse_absurd(xml: str, pages: int) -> None:
    """tifffile makes a list as long as the XML says before it looks for the pages."""
    for element in _root(xml).iter():
        tag, stated = element.tag.rpartition("}")[2], element.attrib
        if tag == "Pixels" and element.find("{*}TiffData") is not None:
            names = ["SizeZ", "SizeC", "SizeT"]
            planes = math.prod(_number(stated, name) for name in names)
        elif tag == "TiffData":
            names = ["PlaneCount", "NumPlanes"]
            planes = max(_number(stated, name) for name in names)
        elif tag.startswith("ModuloAlong"):
            names = ["Start", "End", "Step"]
            planes = (_number(stated, "End") - _number(stated, "Start")) / (_number(stated, "Step") or math.nan)
        else:
            continue
        if not planes <= max(4 * pages, _PLAUSIBLE_PLANES):
            sizes = ", ".join(f"{name}={stated[name]}" for name in names if name in stated)
            raise damaged(f"its OME-XML states {sizes}, and it holds {pages} pages")


def _number(attributes: dict[str, str], name: str) -> float:
    try:
        return float(attributes.get(name, 1))
    except ValueError:
        raise damaged(f"{name} in its OME-XML is {attributes[name]!r}, not a number") from None


def extras(xml: str) -> list[str]:
    try:
        root = _root(xml)
    except ParseError:
        return ["a faulty OME description"]
    found = {
        "ROIs": root.find("{*}ROI") is not None,
        "a plate's layout": root.find("{*}Plate") is not None,
        "attached files": root.find(".//{*}BinaryFile") is not None,
        "links to the other files of an OME data set": spans_files(xml),
    }
    return [title for title, is_there in found.items() if is_there]


def has_further_metadata(xml: str) -> bool:
    """Whether it says more than `description` would write again."""
    return any(
        element.tag.rpartition("}")[2] not in ("Image", "ROI", "Plate") and len(element) for element in _root(xml)
    )


def described(header: Header, image: Element) -> Header:
    """The header, with what its Image element adds."""
    pixels = image.findall("{*}Pixels")[0]
    if (pixels.get("SizeY"), pixels.get("SizeX")) != tuple(map(str, header.shape[-3:-1])):
        raise ValueError("its OME-XML describes a picture of another size")
    units = {axis: unit_symbol(pixels.get(f"PhysicalSize{axis}Unit", "µm")) for axis in "XYZ"}
    unit = units["X"]
    spacing = {axis: in_unit(float(pixels.get(f"PhysicalSize{axis}", 0)), units[axis], unit) for axis in "XYZ"}
    planes = pixels.findall("{*}Plane")
    firsts = [plane for plane in planes if plane.get("TheZ") == plane.get("TheC") == "0"]
    corner = {
        axis: in_unit(float(position), unit_symbol(firsts[0].get(f"Position{axis}Unit")), unit)
        for axis in "XYZ"
        if firsts and (position := firsts[0].get(f"Position{axis}"))
    }
    step = float(pixels.get("TimeIncrement", 0))
    times: dict[str, dict[str, str]] = {
        plane.get("TheT", "0"): {key: plane.attrib[key] for key in ("DeltaT", "DeltaTUnit") if key in plane.attrib}
        for plane in firsts
        if re.fullmatch(r"[-+\d.eE]+", plane.get("DeltaT", ""))  # It is kept under every policy, so it may not be text.
    }
    record = OmeRecord(image.get("Name"), image.findtext("{*}AcquisitionDate"), image.findtext("{*}Description"), times)
    channels = tuple(map(_channel, pixels.findall("{*}Channel")))
    return header._replace(
        grid=Grid.along_axes(spacing, unit, corner),
        channels=channels if any(map(any, channels)) else (),
        time=TimeStep(step, unit_symbol(pixels.get("TimeIncrementUnit", "s"))) if step else None,
    ).with_record(record)


def _channel(element: Element) -> Channel:
    red, green, blue, _ = (int(element.get("Color") or 0) % 2**32).to_bytes(4)
    optics = {key: element.attrib[key] for key in _OPTICS if key in element.attrib}
    return Channel(
        element.get("Name") or None, (red, green, blue) if element.get("Color") else None, optics=optics or None
    )


def can_hold(header: Header) -> bool:
    return header.dtype.name in _TYPES and len(header.axes) <= 6


def check(header: Header) -> None:
    if header.dtype.name not in _TYPES:
        raise FormatError(f"OME-TIFF cannot hold {header.dtype}", "pass --dtype, or write plain .tif")
    named_axes(header, "ZTC", "OME-TIFF")


def _add(parent: Element, tag: str, text: str | None = None, **attributes: object) -> Element:
    element = SubElement(parent, tag, {key: _NOT_XML.sub("", str(v)) for key, v in attributes.items() if v is not None})
    element.text = text and _NOT_XML.sub("", text)
    return element


def description(headers: Sequence[Header]) -> str:
    """The XML for these images, whose planes follow each other in the file. It is ASCII, as the tag must be."""
    root = Element("OME", {"xmlns": _SCHEMA, "xmlns:xsi": "http://www.w3.org/2001/XMLSchema-instance"})
    root.attrib |= {"xsi:schemaLocation": f"{_SCHEMA} {_SCHEMA}/ome.xsd", "Creator": "resizecli"}
    first_page = 0
    for index, header in enumerate(headers):
        own = header.record(OmeRecord)
        image = _add(root, "Image", ID=f"Image:{index}", Name=own.name)
        if own.date:
            _add(image, "AcquisitionDate", own.date)
        if own.description:
            _add(image, "Description", own.description)
        _add_pixels(image, index, header, first_page)
        first_page += math.prod(header.shape[:-3])
    return '<?xml version="1.0" encoding="UTF-8"?>' + ElementTree.tostring(root, "us-ascii").decode()


def _add_pixels(image: Element, index: int, header: Header, first_page: int) -> None:
    lead = named_axes(header, "ZTC", "OME-TIFF")
    sizes = dict.fromkeys("ZCT", 1) | dict(zip(lead + "YXS", header.shape, strict=True))
    order = "XY" + lead[::-1] + "".join(axis for axis in "CZT" if axis not in lead)
    attributes: dict[str, object] = {f"Size{axis}": sizes[axis] for axis in "XYZCT"} | {
        "SizeC": sizes["C"] * sizes["S"]
    }
    if sizes["S"] > 1:
        attributes["Interleaved"] = "false" if header.planar else "true"
    spacing, corner, unit = {}, {}, None
    if header.grid:
        spacing, corner = header.grid.spacing, header.grid.corner
        unit = header.grid.unit if header.grid.unit in METRES else None
    for axis, step in spacing.items():
        attributes |= {f"PhysicalSize{axis}": f"{step:.15g}", f"PhysicalSize{axis}Unit": unit}
    if "T" in lead and (time := header.time) and time.step > 0 and time.unit in SECONDS:
        attributes |= {"TimeIncrement": time.step, "TimeIncrementUnit": time.unit}
    pixels = _add(
        image, "Pixels", None, ID=f"Pixels:{index}", DimensionOrder=order, Type=_TYPES[header.dtype.name], **attributes
    )

    for number, channel in enumerate(header.known_channels or [Channel()] * sizes["C"]):
        color = int.from_bytes(bytes([*channel.color, 255]), signed=True) if channel.color else None
        known = {"Name": channel.name, "Color": color, **(channel.optics or {})}
        _add(pixels, "Channel", None, ID=f"Channel:{index}:{number}", SamplesPerPixel=sizes["S"], **known)
    _add(pixels, "TiffData", IFD=first_page, PlaneCount=math.prod(header.shape[:-3]))

    times = header.record(OmeRecord).times if "T" in lead else {}
    if times or any(corner.values()):
        for t, z, c in itertools.product(*(range(sizes[axis]) for axis in "TZC")):
            place: dict[str, object] = dict(times.get(str(t), {}))
            for axis, start in corner.items():
                position = start + (z * spacing["Z"] if axis == "Z" else 0)
                place |= {f"Position{axis}": f"{position:.15g}", f"Position{axis}Unit": unit}
            _add(pixels, "Plane", None, TheZ=z, TheT=t, TheC=c, **place)
