"""XMP that describes positions in the picture. It is moved with the pixels, or dropped."""

import math
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple
from xml.dom.minidom import Attr, Element

from resizecli.formats.metadata import xmp
from resizecli.image.grid import TRANSPOSING
from resizecli.image.header import Block, Metadata

Node = Attr | Element
Rectangle = tuple[float, float, float, float]  # Left, top, right and bottom, as fractions of the picture.

_MWG, _MICROSOFT = "http://www.metadataworkinggroup.com/schemas/regions/", "http://ns.microsoft.com/photo/1.2/"
_CAMERA_RAW = "http://ns.adobe.com/camera-raw-settings/1.0/"
_WHOLE = (0, 0, 1, 1)
_RAW_POSITIONS = ("Crop", "HasCrop", "Retouch", "RedEye", "Mask", "Paint", "Gradient", "CircularGradient")


class Move(NamedTuple):
    """The stored picture is set upright, and then `result = upright * scale + offset`. Pairs are x and y."""

    stored: tuple[int, ...]
    result: tuple[int, ...]
    orientation: int
    scale: tuple[float, ...]
    offset: tuple[float, ...]

    def of(self, box: Rectangle) -> Rectangle:
        """Where a rectangle of the stored picture lies in the result, perhaps outside it."""
        xs, ys = box[::2], box[1::2]
        xs = (1 - xs[0], 1 - xs[1]) if self.orientation in (2, 3, 7, 8) else xs
        ys = (1 - ys[0], 1 - ys[1]) if self.orientation in (3, 4, 6, 7) else ys
        axes = list(zip((xs, ys), self.stored, strict=True))[:: -1 if self.orientation in TRANSPOSING else 1]
        (left, right), (top, bottom) = (
            sorted((edge * length * scale + offset) / total for edge in edges)
            for (edges, length), scale, offset, total in zip(axes, self.scale, self.offset, self.result, strict=True)
        )
        return left, top, right, bottom

    @property
    def turns(self) -> bool:
        return self.orientation != 1 or min(self.scale) < 0


def moved(metadata: Metadata, move: Move) -> Metadata:
    """What could not be moved is left as a block that no format keeps, so that it is reported."""
    try:
        packet, lost = _moved(metadata.xmp or b"", move)
    except ValueError:  # The policy leaves a faulty packet out, and says so.
        return metadata
    return replace(metadata, xmp=packet, blocks=(*metadata.blocks, *map(Block, lost)))


@lru_cache(8)
def _moved(packet: bytes, move: Move) -> tuple[bytes, tuple[str, ...]]:
    root, lost = xmp.parse(packet), list[str]()
    same_view = not move.turns and math.dist(move.of(_WHOLE), _WHOLE) < 1e-6
    properties = xmp.properties(root)
    panorama = {str(node.localName): node for node in properties if node.namespaceURI == xmp.PANORAMA}
    if panorama and not _move_panorama(panorama, move, same_view):
        lost.append("a panorama's projection")
        for node in panorama.values():
            xmp.remove(node)
    applied = any(node.localName == "AlreadyApplied" and xmp.value(node) == "True" for node in properties)
    for node in properties:
        name = str(node.localName)
        if node.namespaceURI in (_MWG, _MICROSOFT) and name in ("Regions", "RegionInfo"):
            stays_true = _move_regions(node, move)
        elif name in ("ImageRegion", "Regions"):  # IPTC's and ACDSee's.
            in_pixels = any(part.localName == "rbUnit" and xmp.value(part) == "pixel" for part in xmp.within(node))
            stays_true = same_view and (move.stored == move.result or not in_pixels)
        else:
            stays_true = same_view or applied or node.namespaceURI != _CAMERA_RAW or not name.startswith(_RAW_POSITIONS)
        if not stays_true:
            lost.append("marked regions")
            xmp.remove(node)
    return xmp.wrapped(root.toxml()), tuple(dict.fromkeys(lost))


def _move_panorama(fields: dict[str, Node], move: Move, same_view: bool) -> bool:
    """Google's Photo Sphere counts the pixels of the whole sphere, and of the part that the picture shows."""
    left, top, right, bottom = move.of(_WHOLE)
    if move.turns or max(left, top) > 1e-6 or min(right, bottom) < 1 - 1e-6:  # Padding is no part of the sphere.
        return False
    for axis, (side, edge) in enumerate((("Width", "Left"), ("Height", "Top"))):
        names = f"FullPano{side}Pixels", f"CroppedAreaImage{side}Pixels", f"CroppedArea{edge}Pixels"
        try:
            full, shown, start = (float(xmp.value(fields[name])) for name in names)
            factor = move.scale[axis] * move.stored[axis] / shown  # An editor may have left the old counts.
            counts = round(full * factor), move.result[axis], round(start * factor - move.offset[axis])
        except (KeyError, ValueError, ArithmeticError):
            return same_view and not any(name.endswith("Pixels") for name in fields)
        for name, count in zip(names, counts, strict=True):
            xmp.set_value(fields[name], str(count))
    for name in [name for name in fields if name.startswith("LargestValidInteriorRect")]:
        xmp.remove(fields.pop(name))
    return True


def _move_regions(regions: Node, move: Move) -> bool:
    """Faces and the like, as the Metadata Working Group and Windows mark them. Those out of view are removed."""
    for node in xmp.within(regions):
        fields = {part.localName: part for part in xmp.within(node)}
        try:
            if node.localName == "AppliedToDimensions":
                for name, length in zip("wh", move.result, strict=True):
                    xmp.set_value(fields[name], str(length))
            elif node.localName == "Rectangle":
                x, y, width, height = map(float, xmp.value(node).split(","))
                if box := _visible(node, move.of((x, y, x + width, y + height))):
                    xmp.set_value(node, ", ".join(f"{number:.6g}" for number in box))
            elif node.localName == "Area":
                if "d" in fields or ("unit" in fields and xmp.value(fields["unit"]) != "normalized"):
                    return False
                x, y = (float(xmp.value(fields[name])) for name in "xy")  # The centre. A point has no sides.
                width, height = (float(xmp.value(fields[name])) if name in fields else 0 for name in "wh")
                if box := _visible(node, move.of((x - width / 2, y - height / 2, x + width / 2, y + height / 2))):
                    for name, number in zip("xywh", (box[0] + box[2] / 2, box[1] + box[3] / 2, *box[2:]), strict=True):
                        if name in fields:
                            xmp.set_value(fields[name], f"{number:.6g}")
        except (KeyError, ValueError):
            return False
    return True


def _visible(node: Node, box: Rectangle) -> tuple[float, float, float, float] | None:
    """The corner and sides of what shows of the box. If nothing does, the region that holds the node is removed."""
    left, top, right, bottom = (min(max(edge, 0), 1) for edge in box)
    if max(left, top) < 1 and min(right, bottom) > 0:
        return left, top, right - left, bottom - top
    holder = node.ownerElement if isinstance(node, Attr) else node.parentNode
    while isinstance(holder, Element) and holder.localName != "li":
        holder = holder.parentNode
    xmp.remove(holder if isinstance(holder, Element) else node)
    return None
